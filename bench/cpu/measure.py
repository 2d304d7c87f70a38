"""Checks Matlane and its peers against one reference, then times them in turns."""

import statistics
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import torch
from limits import Cost, Limits
from ours import Call
from turns import wait_for_idle_threads

# Gives a Call, an array, a tensor or a list of tensors.
Contender = Callable[[], object]

ROUNDS = 9
# A virtual machine takes milliseconds to give an idle core back.
WARM_UP_SECONDS = 0.012
BURST_SECONDS = 0.012
NEEDS_NO_WARM_UP_SECONDS = 0.1
# A peer this many times slower than the best one in the first round is not timed again.
HOPELESS = 2.5
CHECKED_AT_ONCE = 1 << 18

# The largest error allowed, relative to the largest element of the result.
TOLERANCES = {
    torch.float64: 1e-12,
    torch.float32: 2e-5,
    torch.float16: 2e-3,
    torch.bfloat16: 2e-2,
    torch.int32: 0.0,
}


@dataclass(frozen=True)
class Contest:
    ours: Call
    peers: Mapping[str, Contender]
    # The result's values in order, computed in float64.
    expected: torch.Tensor
    cost: Cost
    # Whether the operands stay from call to call, as the peers' prepared ones do. The time for new
    # operands is then given apart.
    resident: bool = False
    # For each of Matlane's values, its index among the expected ones, if their orders differ.
    order: torch.Tensor | None = None


@dataclass(frozen=True)
class Row:
    # The table of docs/performance.md that it belongs in.
    section: str
    group: str
    name: str
    # Makes the data only when the row is run.
    make: Callable[[], Contest]
    # The least ratio that Matlane aims for.
    target: float | None = None


@dataclass(frozen=True)
class Outcome:
    """Median seconds per call."""

    ours: float
    when_new: float | None
    best_peer: str
    peer: float
    cost: Cost


def _flatten(result: object) -> torch.Tensor:
    if isinstance(result, Call):
        return result.result()
    if isinstance(result, list):
        return torch.cat([_flatten(part) for part in result])
    tensor = torch.as_tensor(result)
    return (tensor if tensor.layout == torch.strided else tensor.values()).flatten()


def check(name: str, result: object, expected: torch.Tensor, tolerance: float) -> None:
    # In parts that stay in the cache.
    parts = zip(
        _flatten(result).split(CHECKED_AT_ONCE),
        expected.flatten().split(CHECKED_AT_ONCE),
        strict=True,
    )
    errors, sizes = zip(*(((x - y).abs().max(), y.abs().max()) for x, y in parts), strict=True)
    error = torch.stack(errors).max() / torch.stack(sizes).max()
    if not error <= tolerance:
        raise AssertionError(f"{name} is wrong: relative error {error:.3g} exceeds {tolerance:g}")


def _burst(contender: Contender) -> list[float]:
    """Times calls back to back, after some that wake the threads and warm the caches."""
    wait_for_idle_threads()
    end = time.perf_counter() + WARM_UP_SECONDS
    while (start := time.perf_counter()) < end:
        contender()
        if (taken := time.perf_counter() - start) > NEEDS_NO_WARM_UP_SECONDS:
            return [taken]
    seconds: list[float] = []
    end = time.perf_counter() + BURST_SECONDS
    while (start := time.perf_counter()) < end:
        contender()
        seconds.append(time.perf_counter() - start)
    return seconds


def medians(
    contenders: Mapping[str, Contender],
    rivals: Collection[str] = (),
    rounds: int = ROUNDS,
    between_rounds: Callable[[], None] = lambda: None,
) -> dict[str, float]:
    """Seconds per call. Of the `rivals` only the fastest counts, so hopeless ones are left out."""
    samples = {name: _burst(contender) for name, contender in contenders.items()}
    limit = HOPELESS * min((min(samples[name]) for name in rivals), default=0)
    for name in rivals:
        if min(samples[name]) > limit:
            del samples[name]
    for _ in range(rounds - 1):
        wait_for_idle_threads()
        between_rounds()
        for name, seconds in samples.items():
            seconds += _burst(contenders[name])
    return {name: statistics.median(seconds) for name, seconds in samples.items()}


def measure(contest: Contest, limits: Limits) -> Outcome:
    contenders: dict[str, Contender] = {"whole": contest.ours.whole}
    if contest.resident:
        contenders["steady"] = contest.ours.steady
    contenders.update(contest.peers)
    tolerance = TOLERANCES[contest.ours.whole().result().dtype]
    for name, contender in contenders.items():
        ours = name not in contest.peers
        reorder = ours and contest.order is not None
        expected = contest.expected[contest.order] if reorder else contest.expected
        check("Matlane" if ours else name, contender(), expected, tolerance)

    seconds = medians(contenders, contest.peers, between_rounds=lambda: limits.probe(contest.cost))
    best = min(seconds.keys() & contest.peers.keys(), key=seconds.__getitem__)
    return Outcome(
        ours=seconds["steady" if contest.resident else "whole"],
        when_new=seconds["whole"] if contest.resident else None,
        best_peer=best,
        peer=seconds[best],
        cost=contest.cost,
    )
