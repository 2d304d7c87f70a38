"""Times whole calls of the Python client beside eager PyTorch on the same device.

Each case is timed with resident operands and a kept result, beside tensors on the device. Those in
float32 are also timed with everything sent and fetched, beside PyTorch making the same copies. The
marks around a case are GoogleTest's, and the lines of timings are gpu_bench's.
"""

import argparse
import statistics
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from attention_cases import attention_cases
from pytorch_cases import Case, Problem, all_cases

import matlane

SECONDS_PER_ROUND = 0.01
# An element may be off by this share of its own size plus the typical one.
TOLERANCES = {
    torch.float64: 2.0**-40,
    torch.float32: 2.0**-12,
    torch.float16: 2.0**-8,
    torch.bfloat16: 2.0**-6,
}
# PyTorch rounds between its steps, so a peer is dropped only if it computes something else.
PEER_TOLERANCE = 2.0**-2


def values_of(result: Any) -> torch.Tensor:
    """A dense result, or a sparse one's values."""
    if isinstance(result, matlane.SparseTensor):
        return torch.as_tensor(result.values)
    return result if result.layout == torch.strided else result.values()


def compare(result: Any, expected: torch.Tensor, tolerance: float) -> None:
    actual = values_of(result).to(expected.device, torch.float64).reshape(expected.shape)
    bound = tolerance * (expected.abs().mean() + expected.abs())
    if wrong := int((~((actual - expected).abs() <= bound)).sum()):
        raise ValueError(f"{wrong} of {expected.numel()} elements stray from float64's")


def medians(calls: list[Callable[[], object]], rounds: int) -> list[float]:
    """Seconds for each call, over rounds in which they take turns."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, samples in zip(calls, times, strict=True):
            start, count = time.perf_counter(), 0
            while count == 0 or time.perf_counter() - start < SECONDS_PER_ROUND:
                call()
                count += 1
            samples.append((time.perf_counter() - start) / count)
    return [statistics.median(samples) for samples in times]


class Bench:
    def __init__(self, client: matlane.Client, device: torch.device, rounds: int) -> None:
        self._client, self._device, self._rounds = client, device, rounds

    def run(self, case: Case) -> None:
        torch.manual_seed(1)
        problem = case.make()
        on_host = problem.operands
        expected = problem.exact(*(x.to(self._device).double() for x in on_host))
        peer_name, peer = self._best_peer(problem, expected)

        def report(way: str, ours: Callable[[], object], theirs: Callable[[], object]) -> None:
            times = medians([ours, theirs] if peer_name else [ours], self._rounds)
            ours_us, peer_us = (f"{seconds * 1e6:.2f}" for seconds in [*times, 0][:2])
            fields = (f"{case.group} beside PyTorch", way, case.name, ours_us, peer_us, peer_name)
            print("timing", *fields, case.target if way == "resident" else 0, sep="\t")

        handles = [self._client.put(x) for x in on_host]
        tolerance = TOLERANCES.get(problem.result_dtype, 0)
        # The second call measures the routes, and may take another.
        for _ in range(2):
            kept = problem.ours(self._client, *handles, keep=True)
            compare(self._client.get(kept), expected, tolerance)
        on_device = [x.to(self._device) for x in on_host]
        report(
            "resident",
            lambda: problem.ours(self._client, *handles, keep=True),
            self._awaited(peer(*on_device)),
        )
        if on_host[0].dtype == torch.float32:
            compare(problem.ours(self._client, *on_host), expected, tolerance)
            report(
                "sent and fetched",
                lambda: problem.ours(self._client, *on_host),
                lambda: peer(*(x.to(self._device) for x in on_host))().cpu(),
            )

    def wait(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize()

    def _awaited(self, call: Callable[[], object]) -> Callable[[], None]:
        def call_and_wait() -> None:
            call()
            self.wait()

        return call_and_wait

    def _best_peer(self, problem: Problem, expected: torch.Tensor) -> tuple[str, Any]:
        """The fastest that PyTorch can run and gets right. Its name is empty if there is none."""
        operands = [x.to(self._device) for x in problem.operands]
        times = {}
        for name, prepare in problem.peers.items():
            try:
                call = prepare(*operands)
                compare(call(), expected, PEER_TOLERANCE)
            except (ImportError, RuntimeError, ValueError) as error:
                print(f"peer {name} is left out: {error}")
                continue
            times[name] = medians([self._awaited(call)], rounds=1)[0]
            print(f"peer {name} takes {times[name] * 1e6:.1f} us")
        name = min(times, key=times.__getitem__, default="")
        return name, problem.peers.get(name, lambda *_: None)


def main() -> int:
    parser = argparse.ArgumentParser(prog="beside_pytorch", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with the real matrices")
    parser.add_argument("--server")
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--tiny", action="store_true", help="only show that the program works")
    parser.add_argument("--attention", action="store_true", help="the cases that compile a peer")
    parser.add_argument("--list", action="store_true")
    parser.add_argument("--cases", nargs="+")
    arguments = parser.parse_args()
    tiny = arguments.tiny
    listed = attention_cases(tiny) if arguments.attention else all_cases(arguments.data, tiny)
    cases = {case.identifier: case for case in listed}
    if arguments.list:
        print("PyTorch.", *(name.removeprefix("PyTorch.") for name in cases), sep="\n  ")
        return 0

    warnings.filterwarnings("ignore", "Sparse")
    # Idle OpenMP threads would spin on the cores that the server needs.
    torch.set_num_threads(1)
    failures = 0
    with matlane.connect(arguments.server, retry_for=0) as client:
        bench = Bench(client, arguments.device, rounds=1 if tiny else 5)
        print(f"PyTorch {torch.__version__} on {torch.zeros(1, device=arguments.device).device}")
        for name in arguments.cases or cases:
            print(f"[ RUN      ] {name}")
            try:
                bench.run(cases[name])
                print(f"[       OK ] {name}")
            except (RuntimeError, ValueError, matlane.Error):
                traceback.print_exc(file=sys.stdout)
                print(f"[  FAILED  ] {name}")
                failures += 1
                # These end the process if either side's device is poisoned.
                bench.wait()
                client.relu([1.0])
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
