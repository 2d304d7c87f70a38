"""The asyncio client."""

import asyncio
import functools
import time

import numpy as np
import pytest
import torch
from servers import NO_LANES
from tensors import assert_close, scipy_sparse

import matlane


@pytest.fixture(params=[(), NO_LANES], ids=["lane", "gRPC"])
def serve(serve, request):
    return functools.partial(serve, *request.param)


def asynchronous(test):
    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(asyncio.wait_for(test(*arguments, **fixtures), 120))

    return run


@asynchronous
async def test_each_of_many_calls_gets_its_own_outcome(serve):
    async with matlane.aio.connect(serve().address) as ml:
        b = np.ones((32, 32), np.float32)
        calls = [
            ml.gemm(np.full((32, 31 if i % 100 == 7 else 32), i, "f4"), b) for i in range(1000)
        ]
        for i, outcome in enumerate(await asyncio.gather(*calls, return_exceptions=True)):
            if i % 100 == 7:
                assert isinstance(outcome, matlane.InvalidArgument)
            else:
                assert (outcome == 32 * i).all()


@asynchronous
async def test_handles_programs_and_large_tensors(serve, random):
    ml = await matlane.aio.connect(serve("--max-message-size", "64KiB").address)
    x, mask = random.standard_normal((200, 2)), scipy_sparse(random, 200, 200, 0.01)
    w = await ml.put(x)
    big = await ml.gemm(x, w, trans_b=True)
    assert_close(big, x @ x.T)
    assert_close(await ml.relu(big), big.clip(0))
    assert_close(await ml.masked_matmul(x, x.T, mask), big * (mask != 0).toarray())
    assert matlane.last_stats().batch_size == 1
    assert_close((await ml.sparse_matmul_grad(mask, x, x))[1], mask.T @ x)
    p = ml.program()
    kept = await p.run(x=x, outputs=p.add(p.input("x"), w), keep=True)
    assert_close(await ml.get(kept), 2 * x)
    await ml.release(kept)
    await ml.release(await ml.borrow(w.token))
    await ml.release(w)
    assert (await ml.info()).resident_bytes == 0
    with pytest.raises(matlane.LostHandle):
        await ml.relu(w)
    await ml.close()
    with pytest.raises(matlane.FailedPrecondition):
        await ml.relu(x)


@asynchronous
async def test_autograd(address):
    x = torch.tensor([[3.0]], requires_grad=True)
    async with matlane.aio.connect(address) as ml:
        (await ml.gemm(x, x)).backward()
        assert x.grad == 6
        with pytest.raises(matlane.Unimplemented):
            await ml.put(x)
        with torch.no_grad():
            assert not (await ml.gemm(x, await ml.put(x))).requires_grad


@asynchronous
async def test_timeout_and_cancellation(serve):
    # A batch here waits until it has two calls.
    server = serve("--max-batch", "2", "--max-batch-delay", "10s")
    async with matlane.aio.connect(server.address) as ml:
        with pytest.raises(matlane.DeadlineExceeded):
            await ml.relu([1], timeout=0.05)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ml.relu([1]), 0.05)
        assert await asyncio.gather(*(ml.relu([i]) for i in range(4))) == [0, 1, 2, 3]


@asynchronous
async def test_calls_outlive_a_replica_and_an_idle_stream(serve):
    servers = serve(), serve()
    async with matlane.aio.connect(f"ipv4:{servers[0].address},{servers[1].address}") as ml:
        w = await ml.put([[2.0]], restore=True)

        async def work(i):
            for j in range(20):
                assert await ml.gemm([[i + j]], w if j % 2 else [[2]]) == 2 * (i + j)
                if (i, j) == (0, 5):
                    next(s for s in servers if s.address == w._lease.place.replica.address).kill()

        await asyncio.gather(*map(work, range(20)))
        while any(stream.open for stream in ml._streams.values()):
            await asyncio.sleep(0.05)
        assert await ml.relu(w) == 2


@asynchronous
async def test_connections_that_age_lose_no_call_and_no_handle(serve):
    address = serve("--max-connection-age", "1s").address
    async with matlane.aio.connect(address) as ml:
        w = await ml.put([2.0])
        end = time.monotonic() + 3
        while time.monotonic() < end:
            assert await asyncio.gather(ml.relu(w), ml.get(w)) == [2, 2]
