"""Sparse attention as a user feels it: from the Python client, against computing it locally."""

import re
from collections.abc import Callable, Mapping
from statistics import geometric_mean

import torch
from figures import Table, microseconds, ratio
from measure import TOLERANCES, Contender, check, medians
from ours import Backend
from patterns import Pattern
from sparse_rows import Problem, attention

import matlane

WAYS = ("Resident, result kept", "Resident, result fetched", "All sent and fetched")
TARGET = 1.2
TABLE = Table({"Pattern": "<14", "Local, µs": ">9"} | dict.fromkeys(WAYS, ">24"))


def _measure(ml: matlane.Client, p: Problem) -> tuple[float, dict[str, float]]:
    """Seconds for the best local chain, and for each way to call the server."""
    local = attention(p)
    operands = p.q, p.k, p.v, p.csr(p.values)
    handles = [ml.put(x) for x in operands]
    calls: list[Contender] = [
        # The handle is dropped at once, so each call also pays for a release.
        lambda: ml.sparse_attention(*handles, keep=True),
        lambda: ml.sparse_attention(*handles),
        lambda: ml.sparse_attention(*operands),
    ]
    contenders = {**dict(zip(WAYS, calls, strict=True)), **local.peers}
    for name, contender in contenders.items():
        y = contender()
        y = ml.get(y) if isinstance(y, matlane.Handle) else y
        check(name, y, local.expected, TOLERANCES[torch.float32])
    seconds = medians(contenders, rivals=local.peers)
    best_local = min(seconds[name] for name in seconds.keys() & local.peers.keys())
    return best_local, {way: seconds[way] for way in WAYS}


def run(
    address: str,
    backend: Backend,
    makers: Mapping[str, Callable[[], Pattern]],
    wanted: re.Pattern[str],
) -> str:
    """Prints the table, and gives it as Markdown."""
    names = list(filter(wanted.search, makers))
    if not names:
        raise SystemExit(f"no row matches {wanted.pattern!r}")
    print("Sparse attention from Python. A ratio is the local time over the call's.")
    TABLE.print_heading()
    rows = []
    ratios: dict[str, list[float]] = {way: [] for way in WAYS}
    with matlane.connect(address) as ml:
        for name in names:
            local, remote = _measure(ml, Problem(backend, makers[name](), 64, torch.float32))
            rows.append({"Pattern": name, "Local, µs": microseconds(local)})
            for way, seconds in remote.items():
                ratios[way].append(local / seconds)
                rows[-1][way] = f"{microseconds(seconds)} µs, {ratio(local / seconds)}×"
            TABLE.print(rows[-1])
    means = {way: f"{ratio(geometric_mean(ratios[way]))}×" for way in WAYS}
    rows.append({"Pattern": "geometric mean", **means})
    TABLE.print(rows[-1])
    sent = geometric_mean(ratios[WAYS[-1]])
    print(f"The last mean is {sent:.2f}×. On the server's machine its target is {TARGET:g}×.")
    return TABLE.markdown(rows)
