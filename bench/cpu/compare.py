"""Times Matlane's CPU backend beside its peers, in one process and on the same data.

A ratio is the fastest peer's median time over Matlane's, so above 1 Matlane is faster. Matlane's
time includes allocating the result. For sparse operators it is given twice: on a pattern that is
already checked and lowered, as the peers' are, and "+analysis", which does both in every call.
"""

import argparse
import os
import re
import statistics
import warnings
from itertools import groupby
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
COLUMNS = "  {:<24}{:>10}{:>10}{:>8}  {:<21}{:>10}{:>8}{:>9}{:>12}"


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regular expression for GROUP/ROW")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument(
        "--variants", action="store_true", help="add widths 16 and 256, and float16"
    )
    parser.add_argument(
        "--data",
        type=Path,
        default=ROOT.parent / "shared/data",
        help="the folder of cora.mtx, pubmed.mtx and bcsstk13.mtx",
    )
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the build folder")
    return parser.parse_args()


def _configure_peers(threads: int) -> None:
    """The libraries read these when they load."""
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ[name] = str(threads)
    # Their threads spin between the calls of a burst, but not for the default 100-200 ms after it.
    os.environ["KMP_BLOCKTIME"] = "3"
    os.environ["OPENBLAS_THREAD_TIMEOUT"] = "23"
    warnings.filterwarnings("ignore", message="Sparse .*(beta state|invariant checks)")


def _processor() -> str:
    match = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return match[1] if match else os.uname().machine


def main() -> None:
    arguments = _parse_arguments()
    _configure_peers(arguments.threads)
    import blas
    import dense_rows
    import numpy
    import ours
    import patterns
    import scipy
    import sparse_rows
    import torch
    from measure import measure

    backend = ours.Backend(arguments.build, arguments.threads)
    libraries = blas.Libraries(arguments.build, arguments.threads)
    versions = [f"{module.__name__} {module.__version__}" for module in (torch, numpy, scipy)]
    print(f"{_processor()}; Matlane on {backend.description}")
    print("Peers:", ", ".join(versions + libraries.versions))
    rows = [
        *sparse_rows.rows(backend, patterns.standard(arguments.data), arguments.variants),
        *dense_rows.rows(backend, libraries),
    ]
    rows = [r for r in rows if re.search(arguments.filter, f"{r.group}/{r.name}", re.IGNORECASE)]
    if not rows:
        raise SystemExit(f"no row matches {arguments.filter!r}")

    print(
        "\n"
        + COLUMNS.format(
            "",
            "ours, us",
            "peer, us",
            "ratio",
            "fastest peer",
            "+analysis",
            "ratio",
            "GFLOP/s",
            "direct MKL",
        )
    )
    for group, members in groupby(rows, lambda row: row.group):
        print(group)
        ratios, whole_ratios, direct_ratios = [], [], []
        for row in members:
            torch.manual_seed(0)
            contest = row.make()
            outcome = measure(contest)
            ratios.append(outcome.peer / outcome.ours)
            cells = [f"{outcome.ours * 1e6:.0f}", f"{outcome.peer * 1e6:.0f}", f"{ratios[-1]:.2f}"]
            cells += [outcome.best_peer, "", "", "", ""]
            if outcome.with_analysis:
                whole_ratios.append(outcome.peer / outcome.with_analysis)
                cells[4:6] = f"{outcome.with_analysis * 1e6:.0f}", f"{whole_ratios[-1]:.2f}"
            if outcome.direct:
                direct_ratios.append(outcome.direct / outcome.ours)
                cells[7] = f"{direct_ratios[-1]:.2f}"
            if contest.flops:
                cells[6] = f"{contest.flops / outcome.ours / 1e9:.0f}"
            print(COLUMNS.format(row.name, *cells).rstrip(), flush=True)
        if len(ratios) > 1:
            mean, whole, direct = (
                f"{statistics.geometric_mean(r):.2f}" if r else ""
                for r in (ratios, whole_ratios, direct_ratios)
            )
            print(
                COLUMNS.format("geometric mean", "", "", mean, "", "", whole, "", direct).rstrip()
            )


if __name__ == "__main__":
    main()
