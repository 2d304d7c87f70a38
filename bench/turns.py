"""Times contenders in turns."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import TypeAlias

# Works for about so many seconds, and gives the seconds that each unit of its work took.
Contender: TypeAlias = Callable[[float], list[float]]

_WARM_UP_SECONDS = 0.06
_TURN_SECONDS = 0.2


def back_to_back(
    call: Callable[[], object], between: Callable[[], None] = lambda: None
) -> Contender:
    """`between` follows each call, and is not timed."""

    def contender(seconds: float) -> list[float]:
        times = []
        end = time.perf_counter() + seconds
        while (start := time.perf_counter()) < end:
            call()
            times.append(time.perf_counter() - start)
            between()
        return times

    return contender


def wait_for_idle_threads() -> None:
    """This process's threads spin for a while after their work. The server's do so for far less."""
    nap, patience = 0.005, 1000
    for _ in range(patience):
        before = time.process_time()
        time.sleep(nap)
        if time.process_time() - before < nap / 10:
            return
    raise RuntimeError("threads keep spinning while idle; unset OMP_WAIT_POLICY")


def medians(contenders: Mapping[str, Contender], rounds: int) -> dict[str, float]:
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            wait_for_idle_threads()
            contender(_WARM_UP_SECONDS)
            samples[name] += contender(_TURN_SECONDS)
    return {name: statistics.median(seconds) for name, seconds in samples.items()}
