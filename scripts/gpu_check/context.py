"""What a step is given, and what it gives back."""

import contextlib
import dataclasses
import enum
import re
import time
from collections.abc import Iterator
from pathlib import Path

from . import layout
from .machine import Machine
from .process import POLL_SECONDS, Deadline, Failure, Process

# The server gives its calls 10 s to drain, and a driver may take seconds more to let go.
SECONDS_TO_STOP = 30


class Verdict(enum.StrEnum):
    PASSED = "passed"
    FAILED = "FAILED"
    NOT_RUN = "NOT RUN"


@dataclasses.dataclass
class Outcome:
    verdict: Verdict
    detail: str = ""
    # What became of each case that did not pass.
    cases: dict[str, str] = dataclasses.field(default_factory=dict)
    # Whether running those cases again would repeat all that went wrong.
    only_cases: bool = False
    seconds: float = 0


@dataclasses.dataclass(frozen=True)
class Context:
    machine: Machine
    data: Path
    # The step's own folder.
    logs: Path
    deadline: Deadline
    # How many processes may share the card, where nothing is timed.
    jobs: int
    # Patterns for the cases to run. None picks them all.
    picks: list[str] | None

    def start(self, log: str, command: list[str]) -> Process:
        return Process(command, self.logs / f"{log}.log", self.machine.environment)

    def run(self, log: str, command: list[str]) -> str:
        """Gives the command's output, if it succeeds in time."""
        with self.start(log, command) as process:
            if problem := process.wait(self.deadline):
                raise Failure(f"{log} {problem}")
            return process.output()

    @contextlib.contextmanager
    def server(self, log: str) -> Iterator[str]:
        """The shipped server's address. It must start on the GPU, refuse no route and stop well."""
        flags = ["--device", "cuda", "--listen", "127.0.0.1:0", "--metrics-listen", "off"]
        with self.start(log, self.machine.command(layout.SERVER, *flags)) as server:
            while not (address := re.search(r"listening on (\S+)\s", server.output())):
                if server.exit_code is not None or not self.deadline.seconds_left():
                    raise Failure(f"the server {server.wait(self.deadline)} before it listened")
                time.sleep(POLL_SECONDS)
            yield address[1]
            server.terminate()
            if problem := server.wait(self.deadline.within(SECONDS_TO_STOP)):
                raise Failure(f"the server, told to stop, {problem}")
            if refusal := re.search(r"route \S+ was refused", server.output()):
                raise Failure(refusal[0])
