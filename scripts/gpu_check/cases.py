"""Runs a program's cases so that one which crashes, hangs or poisons the card costs only itself.

The program lists its cases, and marks the start and the end of each, as GoogleTest does.
"""

import fnmatch
import itertools
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager

from .context import Context, Outcome, Verdict
from .process import Failure, Process

# Starts a process for some cases, under a log's name.
Launch = Callable[[str, list[str]], AbstractContextManager[Process]]

MARK = re.compile(r"\[ +(RUN|OK|FAILED|SKIPPED) +\] ([^\s,]+)")
PASSED = "passed"
SKIPPED = "skipped itself"
UNREACHED = "was not reached"


def parse_listing(listing: str) -> list[str]:
    """A suite's name ends in a full stop, and its cases are indented below it."""
    suite, names = "", []
    for line in listing.splitlines():
        if heading := re.match(r"(\S+\.)(  #|$)", line):
            suite = heading[1]
        elif suite and (case := re.match(r"  (\S+)", line)):
            names.append(suite + case[1])
    return names


def parse_marks(output: str, names: list[str], ending: str | None) -> dict[str, str]:
    """What became of the cases that a process began. One that it left open gets its `ending`."""
    fates: dict[str, str] = {}
    for mark, name in MARK.findall(output):
        if name not in names:
            continue
        if mark == "RUN":
            fates[name] = ending or "ended its process"
        elif mark == "SKIPPED" and "failed" in fates.values():
            # After a failure the program gives up on the rest, which get a fresh process.
            fates.pop(name, None)
        else:
            fates[name] = {"OK": PASSED, "FAILED": "failed", "SKIPPED": SKIPPED}[mark]
    return fates


class CaseRun:
    def __init__(self, context: Context, launch: Launch) -> None:
        self._context = context
        self._launch = launch
        # One hang leaves time for the other cases.
        self._patience = context.deadline.seconds_left() / 3
        self._fates: dict[str, str] = {}
        # Those that no case accounts for, such as compute-sanitizer's verdict on a whole process.
        self._problems: list[str] = []

    def run(self, names: list[str], jobs: int) -> Outcome:
        if (picks := self._context.picks) is not None:
            for pick in picks:
                if not fnmatch.filter(names, pick):
                    self._problems.append(f"no case matches {pick}")
            names = [name for name in names if any(fnmatch.fnmatchcase(name, p) for p in picks)]
        elif not names:
            self._problems.append("there are no cases")
        with ThreadPoolExecutor(jobs) as pool:
            list(pool.map(self._run_shard, range(jobs), [names[i::jobs] for i in range(jobs)]))
        return self._outcome({name: self._fates.get(name, UNREACHED) for name in names})

    def _run_shard(self, shard: int, names: list[str]) -> None:
        deadline = self._context.deadline
        for attempt in itertools.count(1):
            if not names or not deadline.seconds_left():
                return
            log = f"shard{shard + 1}-process{attempt}"
            fates: dict[str, str] = {}
            try:
                with self._launch(log, names) as process:
                    ending = process.wait(deadline, self._patience)
                    fates = parse_marks(process.output(), names, ending)
                    if ending and set(fates.values()) <= {PASSED, SKIPPED}:
                        raise Failure(ending)
            except Failure as failure:
                self._problems.append(f"{log}: {failure}")
            if not fates:
                return
            self._fates.update(fates)
            names = [name for name in names if name not in fates]

    def _outcome(self, fates: dict[str, str]) -> Outcome:
        if self._context.machine.rehearsal:
            # Some cases are too long for the emulation. Running none of them is still no pass.
            fates = {name: fate for name, fate in fates.items() if fate != SKIPPED} or fates
        others = {name: fate for name, fate in fates.items() if fate != PASSED}
        verdict = Verdict.NOT_RUN if others else Verdict.PASSED
        if self._problems or set(others.values()) - {SKIPPED}:
            verdict = Verdict.FAILED
        count = f"{len(fates) - len(others)} of {len(fates)} cases passed"
        return Outcome(verdict, "; ".join([count, *self._problems]), others, not self._problems)
