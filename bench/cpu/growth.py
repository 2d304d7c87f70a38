"""Checks how each operator's time and memory grow with its work, and times it on fewer threads."""

import re
import resource
import timeit
from collections.abc import Sequence
from pathlib import Path

import growth_cases
import numpy as np
import torch
from figures import Cells, Table, microseconds
from growth_cases import Case, Sample
from measure import TOLERANCES, Contender, check, medians
from ours import Backend, Call

BOUND = 12
ROUNDS = 5
MIB = 1 << 20
BALLAST_BYTES = 256 * MIB


def _status_bytes(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10


def _peak_bytes(call: Call) -> int:
    """The operands, and how far a first call raises the process's resident memory."""
    fresh = call.on(call.backend)
    call.backend.library.bench_release_memory()
    Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM.
    before = _status_bytes("VmRSS")
    fresh.whole()
    return call.operand_bytes + max(_status_bytes("VmHWM") - before, 0)


def _page_faults(call: Call) -> int:
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    call.whole()
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before


def _cold_seconds(calls: Sequence[Call]) -> list[float]:
    """Medians with the caches flushed before each call, so that no size fits in them."""
    ballast = np.ones(BALLAST_BYTES // 8, np.int64)

    def once(call: Call) -> float:
        ballast.max()
        return timeit.timeit(call.whole, number=1)

    return list(np.median([[once(call) for call in calls] for _ in range(ROUNDS)], axis=0))


def _checked(name: str, sample: Sample) -> Call:
    result = sample.call.whole().result()
    check(name, result, sample.expected, TOLERANCES[result.dtype])
    return sample.call


def _measure(case: Case, backends: Sequence[Backend]) -> Cells:
    torch.manual_seed(0)
    usual, tenfold = case.make(backends[-1], 1), case.make(backends[-1], 10)
    small, large = _checked(case.name, usual), _checked(case.name, tenfold)
    # A pattern ten times as large has only about ten times the entries.
    per_tenfold = 10 * usual.work / tenfold.work
    memory = _peak_bytes(small), _peak_bytes(large)
    calls: dict[str, Contender] = {str(b.threads): small.on(b).whole for b in backends}
    seconds = medians({**calls, "large": large.whole}, rounds=ROUNDS)
    time = seconds[str(backends[-1].threads)], seconds["large"]
    growth = {
        "Time": time[1] / time[0] * per_tenfold,
        "Memory": memory[1] / memory[0] * per_tenfold,
    }
    cold = _cold_seconds([small, large])
    broken = " and ".join(title.lower() for title, ratio in growth.items() if ratio > BOUND)
    return {
        "Operator": case.name,
        "µs": " → ".join(map(microseconds, time)),
        "MiB": " → ".join(f"{size / MIB:,.0f}" for size in memory),
        **{title: f"{ratio:.1f}×" for title, ratio in growth.items()},
        f"Within {BOUND}×": f"no: {broken}" if broken else "yes",
        "Time, cold": f"{cold[1] / cold[0] * per_tenfold:.1f}×",
        "Page faults": f"{_page_faults(large):,}",
        **{f"{n} threads": f"{seconds['1'] / seconds[n]:.2f}×" for n in calls if n != "1"},
    }


def _three_entries(backend: Backend) -> str:
    call = _checked("softmax", growth_cases.huge_coo_softmax(backend, 3, shuffled=True))
    seconds = medians({"": call.whole})[""]
    return (
        f"Softmax of a 2⁴⁰ × 2⁴⁰ COO tensor with three entries takes {microseconds(seconds)} µs "
        f"and {_peak_bytes(call) / 1024:,.0f} KiB."
    )


def run(build: Path, backend: Backend, wanted: re.Pattern[str]) -> None:
    """Prints the table for the cases that match."""
    cases = [case for case in growth_cases.CASES if wanted.search(case.name)]
    if not cases:
        raise SystemExit(f"no row matches {wanted.pattern!r}")
    fewer = [1 << power for power in range((backend.threads - 1).bit_length())]
    backends = [*(Backend(build, threads) for threads in fewer), backend]
    table = Table(
        {"Operator": "<40", "µs": ">19", "Time": ">6", "MiB": ">10", "Memory": ">6"}
        | {f"Within {BOUND}×": "<10", "Time, cold": ">10", "Page faults": ">11"}
        | {f"{b.threads} threads": ">10" for b in backends[1:]}
    )
    table.print_heading()
    rows = []
    for case in cases:
        rows.append(_measure(case, backends))
        table.print(rows[-1])
    within = sum(row[f"Within {BOUND}×"] == "yes" for row in rows)
    print(f"\n{within} of {len(rows)} rows are within the bound. {_three_entries(backend)}")
