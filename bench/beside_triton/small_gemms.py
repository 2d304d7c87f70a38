"""Times 32 x 32 x 32 Gemms on Matlane and on NVIDIA's Triton server with dynamic batching.

Each server has a process of its own on loopback, and is called by its own Python client, from NumPy
arrays to a NumPy array. They take turns, every result is checked, and figures are medians.
"""

import argparse
import asyncio
import queue
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import loopback_servers
import numpy as np
import tritonclient.grpc as triton
import tritonclient.grpc.aio as triton_aio
from loopback_servers import Model, Server

import matlane

SIZE = 32
ROUNDS, TURN_SECONDS = 7, 0.3
# Small whole numbers, so that every product is exact.
PAIR = np.random.default_rng(0).integers(-8, 8, (1, 2, SIZE, SIZE)).astype(np.float32)
A, B = PAIR[0]
PRODUCT = (A @ B).tobytes()
# Triton's settings, of which the best counts: instances of the model, and how many microseconds a
# batch waits to fill. The operands travel as one tensor, which costs Triton less than two.
MODELS = {
    f"{instances}x_{delay}us": Model(
        "gemm_model.py",
        f"""
        max_batch_size: 1024
        input {{ name: "ab" data_type: TYPE_FP32 dims: [2, {SIZE}, {SIZE}] }}
        output {{ name: "y" data_type: TYPE_FP32 dims: [{SIZE}, {SIZE}] }}
        instance_group {{ kind: KIND_CPU count: {instances} }}
        dynamic_batching {{ max_queue_delay_microseconds: {delay} }}
        """,
    )
    for instances, delay in ((1, 0), (1, 2000), (2, 0))
}


class Turn:
    """Gathers the latencies of the calls that start before it is over."""

    def __init__(self, callers: int) -> None:
        self.callers = callers
        self.latencies: list[float] = []
        self._end = time.perf_counter() + TURN_SECONDS

    def is_over(self) -> bool:
        return time.perf_counter() > self._end

    def record(self, start: float, y: Any) -> None:
        self.latencies.append(time.perf_counter() - start)
        if y.tobytes() != PRODUCT:
            raise AssertionError("a result is wrong")


@dataclass(frozen=True)
class Contender:
    name: str
    server: Server
    load: Callable[[Turn], None]

    def take_turn(self, callers: int) -> list[float]:
        """Calls a second; then in µs the median, the p99, and the client's and server's CPU."""
        clocks = time.perf_counter, time.process_time, self.server.processor_seconds
        before = np.array([clock() for clock in clocks])
        self.load(turn := Turn(callers))
        wall, *busy = (np.array([clock() for clock in clocks]) - before) / len(turn.latencies)
        return [1 / wall, *(1e6 * x for x in (*np.quantile(turn.latencies, (0.5, 0.99)), *busy))]


def _blocking(call: Callable[[], Any], turn: Turn) -> None:
    while not turn.is_over():
        turn.record(time.perf_counter(), call())


def _tasks(runner: asyncio.Runner, call: Callable[[], Awaitable[Any]], turn: Turn) -> None:
    async def caller() -> None:
        while not turn.is_over():
            turn.record(time.perf_counter(), await call())

    async def crowd() -> None:
        await asyncio.gather(*(caller() for _ in range(turn.callers)))

    runner.run(crowd())


def _triton_inputs() -> list[Any]:
    return [triton.InferInput("ab", PAIR.shape, "FP32").set_data_from_numpy(PAIR)]


def _triton_blocking(client: Any, model: str) -> Any:
    return client.infer(model, _triton_inputs()).as_numpy("y")


async def _triton_awaited(client: Any, model: str) -> Any:
    return (await client.infer(model, _triton_inputs())).as_numpy("y")


def _triton_stream(client: Any, model: str, turn: Turn) -> None:
    """Each reply's callback sends the next request, whose id is the time."""
    endings: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

    def send() -> None:
        start = repr(time.perf_counter())
        client.async_stream_infer(model, _triton_inputs(), request_id=start)

    def receive(result: Any, error: Exception | None) -> None:
        try:
            if error:
                raise error
            turn.record(float(result.get_response().id), result.as_numpy("y"))
            endings.put(None) if turn.is_over() else send()
        except Exception as failure:
            endings.put(failure)

    client.start_stream(receive)
    for _ in range(turn.callers):
        send()
    for _ in range(turn.callers):
        if failure := endings.get():
            raise failure
    client.stop_stream()


def _compare(callers: int, contenders: list[Contender], details: bool) -> None:
    """Prints the first contender, which is Matlane, and the fastest of the others."""
    rounds = [[each.take_turn(callers) for each in contenders] for _ in range(1 + ROUNDS)]
    medians = np.median(rounds[1:], axis=0)
    best = 1 + medians[1:, 0].argmax()
    for i in range(len(contenders)) if details else (0, best):
        figures = " | ".join(f"{x:,.0f}" for x in medians[i])
        ratio = f"{medians[0, 0] / medians[i, 0]:.2f}" if i else ""
        print(f"| {callers} | {contenders[i].name} | {figures} | {ratio} |", flush=True)


def _mean_batch(client: Any, model: str) -> float:
    counts = client.get_inference_statistics(model).model_stats[0]
    return float(counts.inference_count / counts.execution_count)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench --triton", description=__doc__)
    parser.add_argument("--callers", type=int, default=64, help="calls under way, under load")
    parser.add_argument("--details", action="store_true", help="print every setting of Triton")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        ours = stack.enter_context(loopback_servers.matlane())
        theirs = stack.enter_context(loopback_servers.triton(MODELS))
        runner = stack.enter_context(asyncio.Runner())

        async def connect() -> Any:
            ml = await matlane.aio.connect(ours.address)
            return ml, triton_aio.InferenceServerClient(theirs.address)

        ml = stack.enter_context(matlane.connect(ours.address))
        peer = stack.enter_context(triton.InferenceServerClient(theirs.address))
        ml_aio, peer_aio = runner.run(connect())
        stack.callback(lambda: runner.run(ml_aio.close()))
        stack.callback(lambda: runner.run(peer_aio.close()))

        alone = [Contender("Matlane, blocking", ours, partial(_blocking, lambda: ml.gemm(A, B)))]
        crowd = [
            Contender("Matlane, asyncio", ours, partial(_tasks, runner, lambda: ml_aio.gemm(A, B)))
        ]
        for model in MODELS:
            blocking = partial(_blocking, partial(_triton_blocking, peer, model))
            tasks = partial(_tasks, runner, partial(_triton_awaited, peer_aio, model))
            stream = Contender(
                f"Triton {model}, stream", theirs, partial(_triton_stream, peer, model)
            )
            alone += [Contender(f"Triton {model}, blocking", theirs, blocking), stream]
            crowd += [Contender(f"Triton {model}, asyncio", theirs, tasks), stream]

        print(f"Triton {peer.get_server_metadata().version}\n")
        print("| Callers | Server and client | Calls/s | Median, µs | p99, µs ", end="")
        print("| Client's CPU, µs | Server's CPU, µs | Ratio |\n|--:|---" + "|--:" * 6 + "|")
        _compare(arguments.callers, crowd, arguments.details)
        batches = ", ".join(f"{_mean_batch(peer, model):.1f} in {model}" for model in MODELS)
        _compare(1, alone, arguments.details)
        print(f"\nTriton's mean batch under load: {batches}")


if __name__ == "__main__":
    main()
