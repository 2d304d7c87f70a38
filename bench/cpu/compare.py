"""Times Matlane's CPU backend beside its peers, in one process and on the same data.

A ratio is the fastest peer's median time over Matlane's, so above 1 Matlane is faster. Matlane's
time includes allocating the result. Where the peers prepare an operand beforehand, Matlane's is
resident. "New operands" is then the ratio if every call checks and lowers them anew.
A row's floor is the least time that the machine's measured limits allow, and its share is the floor
over Matlane's time.
"""

import argparse
import os
import re
import warnings
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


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
        default=os.environ.get("MATLANE_DATA_DIR", ROOT.parent / "shared/data"),
        help="the folder of cora.mtx, pubmed.mtx and bcsstk13.mtx",
    )
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the build folder")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--growth", action="store_true", help="time each operator at tenfold work instead"
    )
    mode.add_argument(
        "--families",
        type=int,
        nargs="+",
        metavar="SEED",
        help="time the sparse operators as whole calls, on patterns from these seeds, instead",
    )
    mode.add_argument(
        "--server", metavar="ADDRESS", help="time attention from Python on this server instead"
    )
    parser.add_argument(
        "--eager-peers",
        action="store_true",
        help="with --families, leave out the peers that take minutes to compile",
    )
    parser.add_argument(
        "--report", action="store_true", help="rewrite the tables of docs/performance.md"
    )
    arguments = parser.parse_args()
    if arguments.report and arguments.filter:
        parser.error("--report needs every row, so it takes no filter")
    return arguments


def _configure_peers(threads: int) -> None:
    """The libraries read these when they load."""
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ[name] = str(threads)
    # Their threads spin between the calls of a burst, but not for the default 100-200 ms after it.
    os.environ["KMP_BLOCKTIME"] = "3"
    os.environ["OPENBLAS_THREAD_TIMEOUT"] = "23"
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(ROOT / "build/inductor"))
    warnings.filterwarnings("ignore", message="Sparse .*(beta state|invariant checks)")


def _processor() -> str:
    match = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return match[1] if match else os.uname().machine


def main() -> None:
    arguments = _parse_arguments()
    _configure_peers(arguments.threads)
    import figures
    import growth
    import kernel_run
    import ours
    import patterns

    backend = ours.Backend(arguments.build, arguments.threads)
    machine = f"{_processor()}; Matlane on {backend.description}"
    print(machine)
    wanted = re.compile(arguments.filter, re.IGNORECASE)
    if arguments.growth:
        growth.run(arguments.build, backend, wanted)
        blocks = {}
    elif arguments.families:
        import family_run

        blocks = family_run.run(arguments, backend, wanted)
    elif arguments.server:
        import remote

        makers = patterns.standard(arguments.data)
        blocks = {"attention": remote.run(arguments.server, backend, makers, wanted)}
    else:
        blocks = kernel_run.run(arguments, backend, machine, wanted)
    if arguments.report:
        for name, text in blocks.items():
            figures.publish(name, text)


if __name__ == "__main__":
    main()
