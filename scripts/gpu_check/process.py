"""Child processes that write to logs, and cannot outlast their step."""

import contextlib
import dataclasses
import math
import os
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Self

POLL_SECONDS = 0.05
# A process that is stuck in the driver ignores even SIGKILL, and is left behind after this long.
SECONDS_TO_DIE = 2


class Failure(Exception):
    """Fails a step, for the reason given."""


@dataclasses.dataclass(frozen=True)
class Deadline:
    """A time on the monotonic clock, which an interruption brings forward to now."""

    end: float
    interrupted: threading.Event

    def seconds_left(self) -> float:
        return 0 if self.interrupted.is_set() else max(self.end - time.monotonic(), 0)

    def within(self, seconds: float) -> "Deadline":
        return Deadline(min(self.end, time.monotonic() + seconds), self.interrupted)

    def reason(self) -> str:
        return "was interrupted" if self.interrupted.is_set() else "ran out of time"


class Process:
    """At the end of its `with`, it is killed with all that it started."""

    def __init__(self, command: list[str], log: Path, environment: Mapping[str, str]) -> None:
        self.log = log
        header = f"$ {shlex.join(command)}\n".encode(errors="replace")
        self._header_bytes = len(header)
        log.write_bytes(header)
        with log.open("ab") as output:
            self._child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
                process_group=0,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._child.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(SECONDS_TO_DIE)

    @property
    def exit_code(self) -> int | None:
        return self._child.poll()

    def output(self) -> str:
        return self.log.read_bytes()[self._header_bytes :].decode(errors="replace")

    def terminate(self) -> None:
        self._child.terminate()

    def wait(self, deadline: Deadline, patience: float = math.inf) -> str | None:
        """Gives what went wrong, if anything did. Silence for `patience` seconds is a hang."""
        while (code := self.exit_code) is None:
            if not deadline.seconds_left():
                return deadline.reason()
            if time.time() - self.log.stat().st_mtime > patience:
                return f"hung for {patience:.0f} s"
            time.sleep(POLL_SECONDS)
        if code < 0:
            return f"died of signal {-code} ({signal.strsignal(-code)})"
        return f"exited with {code}" if code else None
