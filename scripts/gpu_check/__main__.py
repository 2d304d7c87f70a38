"""Tests and times the CUDA backend on device 0, and leaves one archive of all logs and timings.

Exits with 0 if every step passed, 1 if one failed or there is no GPU, and 2 if none failed but one
could not run. A missed speed target is shown, and is not a failure.
"""

import argparse
import concurrent.futures
import os
import signal
import sys
import tempfile
import threading
import time
import traceback
from pathlib import Path

from . import layout
from .context import Context, Outcome, Verdict
from .machine import Machine
from .pack import pack
from .process import Deadline, Failure
from .report import Report
from .steps import STEPS, Lacking, NoGpu, Step

# Leaves 20 s of 9 minutes for unpacking, for killing what still runs, and for the archive.
DEFAULT_SECONDS = 520
SECONDS_BETWEEN_SAVES = 5

# Each chosen step, with the patterns for its cases, or None for all of them.
Picks = dict[Step, list[str] | None]


def parse_arguments() -> tuple[argparse.Namespace, Picks]:
    parser = argparse.ArgumentParser(prog="gpu-check", description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, help="the folder for the archive; by default the build folder")
    add(
        "--steps",
        nargs="+",
        metavar="STEP[:CASE]",
        help=f"run only these of: {' '.join(step.name for step in STEPS)}. CASE may hold a *",
    )
    add("--seconds", type=float, default=DEFAULT_SECONDS, help="for all steps (%(default)s)")
    jobs = min(len(os.sched_getaffinity(0)), 8)
    add("--jobs", type=int, default=jobs, help="test processes that share the card (%(default)s)")
    add("--rehearse", action="store_true", help="use the emulation in place of a GPU")
    add("--pack", action="store_true", help="pack the check for another machine instead")
    add("--build", type=Path, default=layout.SOURCE / "build", help="the build folder")
    arguments = parser.parse_args()
    if not (arguments.seconds > 0 and arguments.jobs > 0):
        parser.error("--seconds and --jobs must be positive")

    steps = {step.name: step for step in STEPS if step.rehearsed or not arguments.rehearse}
    cases: dict[str, list[str]] = {}
    for pick in arguments.steps or steps:
        name, _, case = pick.partition(":")
        if name not in steps:
            parser.error(f"there is no step {name!r}; the steps are {' '.join(steps)}")
        if case and not steps[name].has_cases:
            parser.error(f"the step {name} has no cases")
        cases.setdefault(name, []).append(case)
    # A benchmark leaves a missing matrix out, which must show whichever steps run.
    if any(steps[name].uses_matrices for name in cases):
        cases["matrices"] = [""]
    return arguments, {
        step: cases[name] if all(cases[name]) else None
        for name, step in steps.items()
        if name in cases
    }


def time_for(step: Step, later: list[Step], seconds_left: float) -> float:
    """Up to twice its share of what is left, which never leaves the later steps with nothing."""
    return seconds_left * 2 * step.share / (2 * step.share + sum(other.share for other in later))


def attempt(step: Step, context: Context, report: Report) -> Outcome:
    """Keeps the archive fresh meanwhile, in case the check itself is killed."""
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        running = pool.submit(step.run, context)
        while not running.done():
            report.save()
            concurrent.futures.wait([running], SECONDS_BETWEEN_SAVES)
    try:
        return running.result()
    except NoGpu as failure:
        # As after an interruption, no later step starts.
        context.deadline.interrupted.set()
        return Outcome(Verdict.FAILED, str(failure))
    except Failure as failure:
        return Outcome(Verdict.FAILED, str(failure))
    except Lacking as lack:
        return Outcome(Verdict.NOT_RUN, str(lack))
    except Exception as error:
        (context.logs / "traceback.log").write_text(traceback.format_exc())
        return Outcome(Verdict.FAILED, f"the check itself failed: {error!r}")


def check(arguments: argparse.Namespace, picks: Picks, scratch: Path) -> int:
    deadline = Deadline(time.monotonic() + arguments.seconds, threading.Event())
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: deadline.interrupted.set())
    steps = list(picks)
    logs = scratch / "logs"
    report = Report(logs, arguments.out, [step.name for step in steps], arguments.rehearse)
    # A folder that cannot be written shows before any time is spent.
    report.save()
    machine = Machine(arguments.build, scratch, arguments.rehearse)
    data = layout.data_folder()
    for index, step in enumerate(steps):
        if not deadline.seconds_left():
            break
        own = deadline.within(time_for(step, steps[index + 1 :], deadline.seconds_left()))
        context = Context(machine, data, logs / step.name, own, arguments.jobs, picks[step])
        context.logs.mkdir(parents=True)
        start = time.monotonic()
        report.outcomes[step.name] = Outcome(Verdict.FAILED, "the check was killed during it")
        outcome = report.outcomes[step.name] = attempt(step, context, report)
        outcome.seconds = time.monotonic() - start
        report.save()
        print(report.line(step.name))
    print(f"\n{report.summary()}Logs and timings: {report.archive}")
    return report.exit_code()


def main() -> int:
    arguments, picks = parse_arguments()
    build = arguments.build = arguments.build.resolve()
    arguments.out = (arguments.out or build).resolve()
    needed = list(layout.BINARIES)
    if arguments.rehearse or arguments.pack:
        needed += [f"{layout.REHEARSAL}/{name}" for name in layout.STAND_INS]
    for name in needed:
        if not (build / name).exists():
            sys.exit(f"gpu-check: there is no {build / name}: build the tests with CUDA 13")
    try:
        if arguments.pack:
            return pack(build, layout.data_folder(), arguments.out)
        with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as folder:
            return check(arguments, picks, Path(folder))
    except OSError as error:
        sys.exit(f"gpu-check: {error}")


sys.exit(main())
