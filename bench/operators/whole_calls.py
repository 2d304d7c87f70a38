"""Times each operator of models and graphs as a whole call on resident tensors, beside a peer.

The server must be on this machine, with as many threads as --threads. SciPy has one thread, and so
meets a private server with one.
"""

import argparse
import os
import re
import statistics
from typing import Any

import figures
import numpy as np
import scipy.sparse
import torch
import turns
from rows import FAMILIES, Row

import matlane

TOLERANCE = 1e-4
COLUMNS = {
    "Work": "<48",
    "Peer": "<24",
    "Peer, ms": ">9",
    "Matlane, ms": ">11",
    "Kernels, ms": ">11",
    "Ratio": ">5",
}
ROWS = figures.Table(COLUMNS)
SUMMARY = figures.Table(
    {"Operators": "<", "Rows": ">", "Geometric mean": ">", "Lowest": "<", "Highest": "<"}
)


def resident(ml: matlane.Client, x: Any) -> Any:
    if isinstance(x, list):
        return [resident(ml, each) for each in x]
    return ml.put(x) if hasattr(x, "shape") else x


def comparable(x: Any) -> Any:
    if isinstance(x, matlane.SparseTensor):
        x = x.to_scipy()
    return scipy.sparse.csr_array(x) if scipy.sparse.issparse(x) else np.asarray(x, np.float64)


def measure(ml: matlane.Client, row: Row, rounds: int) -> float:
    """Prints the row, and gives its ratio."""
    arguments = resident(ml, list(row.arguments))
    computing: list[float] = []

    def call() -> Any:
        results = getattr(ml, row.method)(*arguments, keep=True, **row.keywords)
        return results[0] if isinstance(results, tuple) else results

    def note_computing() -> None:
        stats = matlane.last_stats()
        assert stats
        computing.append(stats.compute_seconds)

    actual = ml.get(call())
    expected = comparable(row.expected(actual) if row.expected else row.theirs())
    actual = comparable(actual)
    if (
        actual.shape != expected.shape
        or not abs(actual - expected).max() <= TOLERANCE * abs(expected).max()
    ):
        raise SystemExit(f"{row.name} is wrong")
    contenders = {
        "ours": turns.back_to_back(call, note_computing),
        "theirs": turns.back_to_back(row.theirs),
    }
    ours, theirs = turns.medians(contenders, rounds).values()
    times = (f"{seconds * 1e3:.2f}" for seconds in (theirs, ours, statistics.median(computing)))
    cells = row.name, row.peer, *times, figures.ratio(theirs / ours)
    ROWS.print(dict(zip(COLUMNS, cells, strict=True)))
    return theirs / ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("rows", nargs="?", default="", help="a regular expression for their names")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)
    ROWS.print_heading()
    summary = []
    with matlane.connect(arguments.server) as ml, matlane.serve(device="cpu", threads=1) as single:

        def ratio_of(row: Row) -> float:
            return measure(single if row.peer == "SciPy" else ml, row, arguments.rounds)

        for family in FAMILIES:
            rows = (row for row in family() if re.search(arguments.rows, row.name))
            if ratios := sorted((ratio_of(row), row.name) for row in rows):
                lowest, highest = (
                    f"{figures.ratio(x)}, {name}" for x, name in (ratios[0], ratios[-1])
                )
                mean = figures.ratio(statistics.geometric_mean(x for x, _ in ratios))
                name = family.__name__.replace("_", " ")
                summary.append(
                    {
                        "Operators": name,
                        "Rows": str(len(ratios)),
                        "Geometric mean": mean,
                        "Lowest": lowest,
                        "Highest": highest,
                    }
                )
    print(f"\n{SUMMARY.markdown(summary)}")


if __name__ == "__main__":
    main()
