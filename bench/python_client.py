"""Times the Python client beside plain grpcio calls and a local copy, against a running server.

A ratio is the peer's median time over Matlane's. The targets are for a server on this machine.
"""

import argparse
import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import figures
import grpc
import numpy as np
import turns

import matlane
from matlane._schema import DTYPES, message

GEMM = "/matlane.v1.TensorService/Gemm"
CODEC: dict[str, Any] = {"response_deserializer": message("OperatorReply").FromString}
ROUNDS = 7


def whole_numbers(*shape: int) -> Any:
    """Small ones, whose products are exact."""
    return np.random.default_rng(0).integers(-8, 8, shape).astype(np.float32)


SMALL = whole_numbers(32, 32)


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


def check(name: str, actual: Any, expected: Any) -> None:
    if not np.array_equal(actual, expected):
        raise SystemExit(f"{name} is wrong")


def compare(
    label: str,
    ours: Callable[[], Any],
    peer_name: str,
    peer: Callable[[], Any],
    target: float | None = None,
    calls: int = 1,
) -> None:
    """Each contender makes `calls` calls."""
    contenders = {"Matlane": turns.back_to_back(ours), peer_name: turns.back_to_back(peer)}
    own, other = (each / calls for each in turns.medians(contenders, ROUNDS).values())
    figures.print_comparison(label, own, peer_name, other, target)


def blocking(address: str) -> None:
    options = [("grpc.max_receive_message_length", -1)]
    with matlane.connect(address) as ml, grpc.insecure_channel(address, options) as channel:
        stub = channel.unary_unary(GEMM, **CODEC)

        def gemm(label: str, a: Any, target: float | None = None) -> None:
            def plain() -> Any:
                return plain_result(plain_call(stub, a, SMALL))

            check("Matlane", ml.gemm(a, SMALL), a @ SMALL)
            check("plain grpcio", plain(), a @ SMALL)
            compare(label, lambda: ml.gemm(a, SMALL), "plain grpcio", plain, target)

        gemm("32 x 32 x 32, one caller", SMALL, target=3)
        gemm("8 MiB each way, one caller", whole_numbers(65536, 32))
        x = whole_numbers(4 << 20)
        check("Matlane", ml.relu(x), x.clip(0))
        compare("ReLU of 16 MiB", lambda: ml.relu(x), "copying it", x.copy, target=0.25)


def concurrent(address: str, tasks: int = 64, each: int = 10) -> None:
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
        check("Matlane", runner.run(ml.gemm(SMALL, SMALL)), SMALL @ SMALL)
        check("plain grpcio", runner.run(plain()), SMALL @ SMALL)
        compare(
            f"32 x 32 x 32, {tasks} asyncio tasks",
            lambda: runner.run(crowd(lambda: ml.gemm(SMALL, SMALL))),
            "plain grpcio",
            lambda: runner.run(crowd(plain)),
            calls=tasks * each,
        )
        runner.run(ml.close())
        runner.run(channel.close())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", default="127.0.0.1:50051")
    server = parser.parse_args().server
    figures.print_comparison_heading()
    blocking(server)
    concurrent(server)
