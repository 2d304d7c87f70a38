"""Tables for the terminal, and the generated parts of docs/performance.md."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs/performance.md"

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


def publish(name: str, text: str) -> None:
    """Prints `text`, and puts it between the page's comments "NAME" and "end"."""
    print(f"\n{text}")
    block = re.compile(f"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    page, found = block.subn(lambda _: f"\n{text}\n\n", PAGE.read_text(), count=1)
    if not found:
        raise SystemExit(f"{PAGE} has no <!-- {name} --> followed by <!-- end -->")
    PAGE.write_text(page)
