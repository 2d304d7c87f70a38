"""Tables for the terminal, and the generated parts of docs/performance.md and of the README.

As a program, it reads a benchmark's output, and publishes its table's rows under the given name.
"""

import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGE, README = ROOT / "docs/performance.md", ROOT / "README.md"

# The README's rows: the work and the peer; then the page's block, a pattern for its rows, and
# their column.
HEADLINES = (
    (
        "GAT and `TransformerConv` layers on a million edges, accelerated",
        "compiled PyG",
        "graph",
        "Conv.*accelerated",
        "Ratio",
    ),
    ("an epoch of GAT on Cora, accelerated", "PyG", "graph", "Cora", "Ratio"),
    (
        "a sentence encoder under `torch.compile`",
        "PyTorch, eager or compiled",
        "compiled",
        r"^\| \d+ x .*(PyTorch|Inductor)",
        "Ratio",
    ),
    ("the same", "ONNX Runtime", "compiled", r"^\| \d+ x .*ONNX", "Ratio"),
    ("a LoRA step on that encoder", "PyTorch", "compiled", "LoRA", "Ratio"),
    (
        "that encoder exported, for 16 callers",
        "Triton with ONNX Runtime",
        "served",
        "Triton",
        "Ratio",
    ),
    (
        "top-10 search of 100,000 documents",
        "`sparse_dot_topn`",
        "search",
        "sparse_dot_topn",
        "Ratio",
    ),
    (
        "sparse attention, on random patterns of 10⁴ to 10⁷ entries",
        "the best of PyTorch, MKL and PyG",
        "families",
        "SparseAttention",
        "All draws",
    ),
    (
        "sparse × dense, on the same",
        "MKL, PyTorch or SciPy",
        "families",
        r"SparseMatmul \|",
        "All draws",
    ),
    ("the same with 1 to 8 columns", "MKL or SciPy", "families", "1 to 8", "All draws"),
    ("a sampled product, on the same", "PyTorch", "families", "MaskedMatmul", "All draws"),
    (
        "sparse softmax, on the same",
        "PyTorch, PyG or NumPy",
        "families",
        "SparseSoftmax",
        "All draws",
    ),
    (
        "sparse attention with every operand sent",
        "PyTorch and MKL",
        "attention",
        "geometric mean",
        "All sent and fetched",
    ),
)

# By their columns' titles. A missing one is empty.
Cells = Mapping[str, str]


class Table:
    def __init__(self, columns: Mapping[str, str], unpublished: Sequence[str] = ()) -> None:
        """Takes each column's title and its format in the terminal, such as "<20" or ">8"."""
        self._columns, self._unpublished = columns, unpublished

    def print_heading(self) -> None:
        print()
        self.print({title: title for title in self._columns})

    def print(self, cells: Cells) -> None:
        line = "  ".join(format(cells.get(title, ""), f) for title, f in self._columns.items())
        print(line.rstrip(), flush=True)

    def markdown(self, rows: Sequence[Cells]) -> str:
        """Leaves out the columns that are empty."""
        titles = [title for title in self._columns if any(row.get(title) for row in rows)]
        titles = [title for title in titles if title not in self._unpublished]
        rule = ["--:" if self._columns[title].startswith(">") else "---" for title in titles]
        lines = [titles, rule, *([row.get(title, "") for title in titles] for row in rows)]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.0f}"


def ratio(value: float) -> str:
    """In two digits, which is all that the machine's noise leaves."""
    return f"{value:.0f}" if value >= 9.95 else f"{value:.1f}" if value >= 0.995 else f"{value:.2f}"


def _duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} µs"
    return f"{seconds * 1e3:.1f} ms" if seconds < 0.1 else f"{seconds * 1e3:,.0f} ms"


def print_comparison_heading() -> None:
    print("| Work | Matlane | Peer | Its time | Ratio |\n|---|--:|---|--:|--:|")


def print_comparison(
    work: str, ours: float, peer: str, theirs: float, target: float | None = None
) -> None:
    """A row of times in seconds. The target is for the terminal, and is not published."""
    cells = work, _duration(ours), peer, _duration(theirs), ratio(theirs / ours)
    aim = f" {theirs / ours:.2f}, target {target:g}" if target else ""
    print(f"| {' | '.join(cells)} |{aim}", flush=True)


def _block(name: str) -> re.Pattern[str]:
    """What lies between the comments "NAME" and "end"."""
    return re.compile(f"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)


def _replace(path: Path, name: str, text: str) -> None:
    page, found = _block(name).subn(lambda _: f"\n{text}\n\n", path.read_text(), count=1)
    if not found:
        raise SystemExit(f"{path} has no <!-- {name} --> followed by <!-- end -->")
    path.write_text(page)


def headlines() -> str:
    """The README's table, from the page's. Several rows give a range."""
    page, rows = PAGE.read_text(), []
    for work, peer, name, pattern, column in HEADLINES:
        titles, _, *lines = _block(name).findall(page)[0].strip().splitlines()
        place = [title.strip() for title in titles.split("|")].index(column)
        found = [float(x.split("|")[place].strip(" ×")) for x in lines if re.search(pattern, x)]
        if not found:
            raise SystemExit(f"no row of <!-- {name} --> matches {pattern!r}")
        ends = dict.fromkeys(map(ratio, (min(found), max(found))))
        rows.append({"work": work, "peer": peer, "ratio": "–".join(ends) + "×"})
    return Table({"work": "<", "peer": "<", "ratio": ">"}).markdown(rows)


def publish(name: str, text: str) -> None:
    """Makes `text` one of the page's blocks, and brings the README up to date."""
    _replace(PAGE, name, text)
    _replace(README, "headlines", headlines())


def _publish_output(name: str) -> None:
    rows = [line[: line.rindex("|") + 1] for line in sys.stdin if line.startswith("|")]
    if len(rows) <= 2:
        raise SystemExit("the benchmark gave no rows")
    publish(name, "\n".join(rows))


if __name__ == "__main__":
    _publish_output(sys.argv[1])
