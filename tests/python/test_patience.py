"""Clients of a server that is full, or silent."""

import asyncio
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from servers import eventually

import matlane
from matlane._transport import wire
from matlane._transport.deadline import Deadline

# Its square takes 26 MiB.
COLUMN = np.ones((2600, 1), np.float32)


def operand_in_transit(ml, size):
    """Takes memory as a call does whose operand has been uploaded ahead of it."""
    replica, x = ml._session.replicas.home(), wire.to_inline(np.ones(size, np.uint8))
    return ml._session._adopt(replica, replica.upload(x, Deadline(60), size))


def under_asyncio(method):
    async def call(address, options, *arguments):
        async with matlane.aio.connect(address, **options) as ml:
            return await getattr(ml, method)(*arguments)

    return lambda address, options, *arguments: asyncio.run(call(address, options, *arguments))


def blocking(method):
    def call(address, options, *arguments):
        with matlane.connect(address, **options) as ml:
            return getattr(ml, method)(*arguments)

    return call


@pytest.mark.parametrize("style", [blocking, under_asyncio])
@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("gemm", (COLUMN, COLUMN.T)),
        ("put", (np.ones((2600, 2600), np.float32),)),
        ("relu", (np.ones((2200, 2600), np.float32),)),
    ],
    ids=["small request", "put", "uploaded operand"],
)
def test_a_call_waits_for_room_within_retry_for(serve, style, method, arguments):
    address, call = serve("--memory-limit", "64MiB").address, style(method)
    with matlane.connect(address) as ml, ThreadPoolExecutor(1) as pool:
        with operand_in_transit(ml, 44 << 20):
            start = time.monotonic()
            with pytest.raises(matlane.ResourceExhausted) as refusal:
                call(address, {"retry_for": 0.3}, *arguments)
            assert refusal.value.retry_after > 0 and time.monotonic() - start > 0.25
            assert len(refusal.value.request_id) == 16
            waiting = pool.submit(call, address, {}, *arguments)
            time.sleep(0.3)
            assert not waiting.done()
        assert waiting.result().shape[1] == 2600


def test_a_call_that_can_never_fit_does_not_wait(serve):
    x = np.ones(10 << 20, np.float32)
    with matlane.connect(serve("--memory-limit", "64MiB").address, retry_for=600) as ml:
        for call in lambda: ml.relu(x, timeout=30), lambda: ml.add(x, x, timeout=30):
            with pytest.raises(matlane.ResourceExhausted) as refusal:
                call()
            assert refusal.value.retry_after is None


def test_many_threads_on_a_small_server_all_pass(serve):
    x = np.ones((1024, 1), np.float32)
    with (
        matlane.connect(serve("--memory-limit", "32MiB").address, retry_for=120) as ml,
        ThreadPoolExecutor(48) as pool,
    ):
        sums = pool.map(lambda i: ml.gemm(i * x, x.T)[-1, -1], range(96))
        assert list(sums) == list(range(96))


def test_a_suspended_replica_is_left_out_and_keeps_its_handles(serve):
    servers = {server.address: server for server in (serve(), serve())}
    with matlane.connect(f"ipv4:{','.join(servers)}") as ml, ThreadPoolExecutor(2) as pool:
        eventually(lambda: all(replica.up for replica in ml._session.replicas.listed()))
        handle = ml.put([7.0])
        holder = servers[handle._lease.place.replica.address].process
        holder.send_signal(signal.SIGSTOP)
        # One of these goes to the silent replica. Half a lease is ample to notice that.
        patient = [pool.submit(ml.relu, [1], timeout=30) for _ in range(2)]
        eventually(lambda: any(call.done() for call in patient))
        late = 0
        for _ in range(10):
            try:
                ml.relu([1], timeout=2)
            except matlane.DeadlineExceeded:
                late += 1
        assert late <= 1
        assert [call.result() for call in patient] == [1, 1]
        holder.send_signal(signal.SIGCONT)
        assert ml.get(handle) == 7


def test_a_lone_server_that_is_away_has_not_lost_a_handle(serve):
    server = serve()
    with matlane.connect(server.address, retry_for=0) as ml:
        handle = ml.put([7.0])
        server.kill()
        with pytest.raises(matlane.Unavailable):
            ml.get(handle)
