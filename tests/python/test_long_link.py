"""Transfers over a link with a long round trip."""

import asyncio
import contextlib
import subprocess
import threading

import numpy as np
import pytest
import scipy.sparse as sp
from servers import BIN, NO_LANES

import matlane

MIB = 1 << 20


class Direction:
    """Bytes on their way, each for `delay` seconds."""

    def __init__(self, delay):
        self.delay = delay
        self.in_flight = 0
        self.most_in_flight = 0

    async def carry(self, reader, writer):
        arriving = asyncio.Queue()
        clock = asyncio.get_running_loop().time

        async def deliver():
            while item := await arriving.get():
                await asyncio.sleep(item[0] - clock())
                self.in_flight -= len(item[1])
                writer.write(item[1])
            writer.close()

        delivery = asyncio.create_task(deliver())
        with contextlib.suppress(ConnectionError):
            while data := await reader.read(MIB):
                self.in_flight += len(data)
                self.most_in_flight = max(self.most_in_flight, self.in_flight)
                arriving.put_nowait((clock() + self.delay, data))
        arriving.put_nowait(None)
        await delivery


@contextlib.contextmanager
def long_link(address, round_trip):
    """Gives a loopback address that leads to `address`, and the directions up and down."""
    up, down = Direction(round_trip / 2), Direction(round_trip / 2)
    host, port = address.split(":")

    async def relay(reader, writer):
        far_reader, far_writer = await asyncio.open_connection(host, port, limit=MIB)
        await asyncio.gather(up.carry(reader, far_writer), down.carry(far_reader, writer))

    with asyncio.Runner() as runner:
        proxy = runner.run(asyncio.start_server(relay, "127.0.0.1", 0, limit=MIB))
        loop = runner.get_loop()
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        try:
            yield f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}", up, down
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            proxy.close()


def test_several_mib_travel_in_one_round_trip(serve, random):
    x = random.integers(-128, 128, 32 * MIB + 1, "int8")
    with (
        long_link(serve().address, round_trip=0.2) as (address, up, down),
        matlane.connect(address, timeout=60) as ml,
    ):
        assert np.array_equal(ml.get(ml.put(x)), x)
    assert up.most_in_flight > 2 * MIB
    assert down.most_in_flight > 2 * MIB


def test_the_cpp_client_does_the_same(serve, random, tmp_path):
    x = random.random(8 * MIB + 1, "float32")
    np.save(tmp_path / "x.npy", x)
    with long_link(serve(*NO_LANES).address, round_trip=0.2) as (address, up, down):
        command = [BIN / "matlane", "relu", "x.npy", "-o", "y.npy", "--server", address]
        subprocess.run(command, cwd=tmp_path, check=True, timeout=60)
    assert np.array_equal(np.load(tmp_path / "y.npy"), x)
    assert up.most_in_flight > 2 * MIB
    assert down.most_in_flight > 2 * MIB


def test_parts_may_end_within_any_array_or_element(serve, random):
    strided = random.random((1501, 1003))[::-1, 1:].T
    sparse = sp.diags_array(random.random(700_001), format="csr")
    with (
        long_link(serve().address, round_trip=0.01) as (address, _, _),
        matlane.connect(address, timeout=60) as ml,
    ):
        assert np.array_equal(ml.get(ml.put(strided)), strided)
        product = ml.sparse_matmul(ml.put(sparse), np.ones(sparse.shape[1]))
        assert np.array_equal(product, sparse.diagonal())


def test_a_refusal_reaches_the_caller_and_leaves_nothing(serve):
    server = serve("--memory-limit", "64MiB")
    with (
        long_link(server.address, round_trip=0.01) as (address, _, _),
        matlane.connect(address, timeout=60) as ml,
    ):
        with pytest.raises(matlane.ResourceExhausted, match="--memory-limit"):
            ml.put(np.zeros(50 * MIB, "int8"))
        assert ml.put(np.zeros(47 * MIB, "int8")).shape == (47 * MIB,)
