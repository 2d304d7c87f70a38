"""Runs the sparse operators on the families' draws and the named patterns, and sums them up."""

import re
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import geometric_mean

import families
import patterns
from families import Draw
from family_rows import TARGETS, Contests, Result, Servers
from figures import Table, microseconds, ratio
from limits import Limits
from ours import Backend

import matlane

NAMED = "named"
# Draws of more entries than this should each reach the least ratio.
LARGE, LEAST_RATIO = 100_000, 1.2

ROWS = Table(
    {
        "Work": "<28",
        "Draw": "<19",
        "Rows": ">9",
        "Entries": ">10",
        "Width": ">5",
        "µs": ">7",
        "Kept": ">7",
        "Kernels": ">7",
        "Floor": ">12",
        "Analysis": ">8",
        "Fastest peer": "<25",
        "Ratio": ">5",
    }
)
MEANS = Table(
    {
        "Work": "<28",
        "All draws": ">9",
        "By seed": ">14",
        "Over 10⁵ entries": ">16",
        "Lowest of those": ">15",
        "Result kept": ">11",
        "Kernels alone": ">13",
        "Named patterns": ">14",
    }
)
BY_FAMILY = Table({"Work": "<28"} | dict.fromkeys(families.FAMILIES, ">12"))

# A result with its draw's seed, family and entries.
Scored = tuple[int | None, str, int, Result]


def _named(make: Callable[[], patterns.Pattern]) -> Draw:
    return Draw(NAMED, make(), width=64, vectors=1)


def _draws(arguments: Namespace) -> Iterator[tuple[int | None, str, Callable[[], Draw]]]:
    for name, make in patterns.standard(arguments.data).items():
        yield None, f"{NAMED} {name}", partial(_named, make)
    for seed in arguments.families:
        for name, draw in families.draws(seed):
            yield seed, f"{seed}: {name}", draw


def _mean(ratios: Sequence[float]) -> str:
    return ratio(geometric_mean(ratios)) if ratios else ""


def _summarize(scored: Sequence[Scored]) -> dict[str, str]:
    means, by_family = [], []
    for work in TARGETS:
        groups: dict[object, list[float]] = defaultdict(list)
        for seed, family, entries, result in scored:
            if result.work != work:
                continue
            groups[family].append(result.ratio)
            if seed is not None:
                groups["kept"].append(result.theirs / result.kept)
                groups["kernels"].append(result.theirs / result.kernels)
                for group in ("all", seed, "large") if entries > LARGE else ("all", seed):
                    groups[group].append(result.ratio)
        seeds = [group for group in groups if isinstance(group, int)]
        means.append(
            {
                "Work": work,
                "All draws": _mean(groups["all"]),
                "By seed": ", ".join(_mean(groups[seed]) for seed in seeds),
                "Over 10⁵ entries": _mean(groups["large"]),
                "Lowest of those": _mean(sorted(groups["large"])[:1]),
                "Result kept": _mean(groups["kept"]),
                "Kernels alone": _mean(groups["kernels"]),
                "Named patterns": _mean(groups[NAMED]),
            }
        )
        by_family.append({"Work": work} | {f: _mean(groups[f]) for f in families.FAMILIES})
    for table, rows in ((BY_FAMILY, by_family), (MEANS, means)):
        table.print_heading()
        for row in rows:
            table.print(row)
    print("\nTargets:", "; ".join(f"{work} {target:g}×" for work, target in TARGETS.items()))
    print(f"No draw of over {LARGE:,} entries should be below {LEAST_RATIO:g}×.")
    return {"families": MEANS.markdown(means), "by family": BY_FAMILY.markdown(by_family)}


def run(arguments: Namespace, backend: Backend, wanted: re.Pattern[str]) -> dict[str, str]:
    """Prints the rows that match, and gives the page's blocks by name."""
    limits, scored = Limits(backend), []
    ROWS.print_heading()
    with (
        matlane.serve(device="cpu", threads=arguments.threads) as threaded,
        matlane.serve(device="cpu", threads=1) as single,
    ):
        for seed, name, make in _draws(arguments):
            if not any(wanted.search(f"{work}/{name}") for work in TARGETS):
                continue
            draw = make()
            servers = Servers(threaded, single)
            for work, contest in Contests(backend, servers, draw, not arguments.eager_peers):
                if not wanted.search(f"{work}/{name}"):
                    continue
                result = contest()
                scored.append((seed, draw.family, draw.pattern.nnz, result))
                limits.probe(result.cost)
                floor, limit = limits.floor(result.cost)
                ROWS.print(
                    {
                        "Work": work,
                        "Draw": name,
                        "Rows": f"{draw.pattern.shape[0]:,}",
                        "Entries": f"{draw.pattern.nnz:,}",
                        "Width": str(result.width or ""),
                        "µs": microseconds(result.ours),
                        "Kept": microseconds(result.kept),
                        "Kernels": microseconds(result.kernels),
                        "Floor": f"{microseconds(floor)} {limit}",
                        "Analysis": microseconds(result.analysis),
                        "Fastest peer": result.peer,
                        "Ratio": ratio(result.ratio),
                    }
                )
    if not scored:
        raise SystemExit(f"no row matches {wanted.pattern!r}")
    return _summarize(scored)
