"""Times the installed Python client beside plain grpcio calls, against a running server."""

import argparse
import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
import numpy as np

import matlane
from matlane._schema import DTYPES, message

GEMM = "/matlane.v1.TensorService/Gemm"
CODEC: dict[str, Any] = {"response_deserializer": message("OperatorReply").FromString}
SMALL = np.ones((32, 32), np.float32)


def plain_call(stub: Any, a: Any, b: Any) -> Any:
    """As a generated client would make it."""
    operands = {
        name: {"dense": {"dtype": DTYPES.numbers["float32"], "shape": x.shape, "data": x.tobytes()}}
        for name, x in (("a", a), ("b", b))
    }
    request = message("GemmRequest")(**operands).SerializeToString()
    return stub(request, metadata=[("matlane-request-bytes", str(len(request)))])


def plain_result(reply: Any) -> Any:
    y = reply.results[0].dense
    return np.frombuffer(y.data, np.float32).reshape(y.shape).copy()


def compare(label: str, calls: int, ours: Callable[[], Any], plain: Callable[[], Any]) -> None:
    """Prints the best of seven alternating rounds, each of which makes `calls` calls."""
    best = [0.0, 0.0]
    for _ in range(7):
        for i, work in enumerate((ours, plain)):
            start = time.perf_counter()
            work()
            best[i] = max(best[i], calls / (time.perf_counter() - start))
    print(f"{label:40} {best[0]:7.0f} calls/s, plain {best[1]:6.0f}: {best[0] / best[1]:.2f}x")


def blocking(address: str) -> None:
    options = [("grpc.max_receive_message_length", -1)]
    with matlane.connect(address) as ml, grpc.insecure_channel(address, options) as channel:
        stub = channel.unary_unary(GEMM, **CODEC)

        def case(label: str, calls: int, a: Any) -> None:
            compare(
                label,
                calls,
                lambda: [ml.gemm(a, SMALL).shape for _ in range(calls)],
                lambda: [plain_result(plain_call(stub, a, SMALL)).shape for _ in range(calls)],
            )

        case("32 x 32 x 32, one caller", 500, SMALL)
        case("8 MiB each way, one caller", 8, np.ones((65536, 32), np.float32))


def concurrent(address: str, tasks: int = 64, each: int = 20) -> None:
    async def connect() -> Any:
        return await matlane.aio.connect(address), grpc.aio.insecure_channel(address)

    async def crowd(call: Callable[[], Awaitable[Any]]) -> None:
        async def caller() -> None:
            for _ in range(each):
                await call()

        await asyncio.gather(*(caller() for _ in range(tasks)))

    async def plain() -> Any:
        return plain_result(await plain_call(stub, SMALL, SMALL))

    with asyncio.Runner() as runner:
        ml, channel = runner.run(connect())
        stub = channel.unary_unary(GEMM, **CODEC)
        compare(
            f"32 x 32 x 32, {tasks} asyncio tasks",
            tasks * each,
            lambda: runner.run(crowd(lambda: ml.gemm(SMALL, SMALL))),
            lambda: runner.run(crowd(plain)),
        )
        runner.run(ml.close())
        runner.run(channel.close())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", default="127.0.0.1:50051")
    server = parser.parse_args().server
    blocking(server)
    concurrent(server)
