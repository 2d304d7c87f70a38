"""The same-host lane, from the client's side."""

import asyncio
import contextlib
import gc
import json
import mmap
import os
import signal
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
import torch
from mock_lanes import PROOF, MockServer, read_frame, reply_frame, reply_of
from probes import metric, watched
from servers import NO_LANES, eventually, run_in_fork
from tensors import scipy_sparse

import matlane
from matlane._transport import wire
from matlane._transport.over_grpc.channel import Channel
from matlane._transport.over_lane import connection, pool

LANES = 'matlane_connections{port="lanes"}'
# A batch waits until it has two calls.
HOLDING = "--max-batch", "2", "--max-batch-delay", "10s"
LARGE = np.arange(-50_000, 50_000, dtype=np.float32)


@pytest.fixture
def rpcs(monkeypatch):
    """The names of the gRPC calls that carry work or tensors, or ask for a lane."""
    names, start = [], Channel.start

    def spy(channel, rpc, *arguments, **keywords):
        if rpc not in ("GetInfo", "HoldLeases", "RenewLeases", "Release"):
            names.append(rpc)
        return start(channel, rpc, *arguments, **keywords)

    monkeypatch.setattr(Channel, "start", spy)
    return names


@pytest.fixture(params=["blocking", "asyncio"])
def relu(request):
    """Calls it with either kind of client."""
    if request.param == "blocking":
        return lambda ml, x, **options: ml.relu(x, **options)
    return lambda ml, x, **options: asyncio.run(matlane.aio.Client(ml).relu(x, **options))


def memories():
    """This process's mappings and descriptors of lanes' memories."""
    names = Path("/proc/self/maps").read_text().splitlines()
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            names.append(os.readlink(descriptor))
    return sum("memfd:matlane-lane" in name for name in names)


def sockets():
    """This process's descriptors that are connected to a lane."""
    count = 0
    for number in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/self/fd/{number}").startswith("socket:"):
                with socket.fromfd(number, socket.AF_UNIX, socket.SOCK_STREAM) as copy:
                    count += "matlane-lane" in str(copy.getpeername())
    return count


@pytest.fixture
def held():
    """Counts the sockets and memories that the test itself holds."""
    gc.collect()
    before = sockets(), memories()
    return lambda: (sockets() - before[0], memories() - before[1])


def is_queued(server, calls=1):
    return eventually(lambda: metric(server, "matlane_queue_depth") == calls)


@contextlib.contextmanager
def on_alarm(seconds, handler):
    previous = signal.signal(signal.SIGALRM, lambda *_: handler())
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def test_it_is_taken_with_no_setting_and_shows_in_the_metrics(serve, rpcs, relu, held):
    server = watched(serve)
    with matlane.connect(server.address) as ml:
        for x in LARGE[-3:], LARGE, LARGE[:3]:
            assert np.array_equal(relu(ml, x), x.clip(0))
        assert matlane.last_stats().batch_size == 1
        with pytest.raises(matlane.InvalidArgument, match="priority") as refusal:
            relu(ml, LARGE, priority=11)
        assert len(refusal.value.request_id) == 16
        assert rpcs == ["OpenLane"]
        assert metric(server, LANES) == held()[0] == 1
        calls = 'matlane_calls_total{operator="Elementwise",status="OK"}'
        eventually(lambda: metric(server, calls) == 3)
    assert held() == (0, 0)
    eventually(lambda: metric(server, LANES) == 0)


def test_results_are_those_of_grpc(serve, ml, rpcs, random):
    x = random.standard_normal((300, 70)).astype(np.float32)
    mask = scipy_sparse(random, 300, 300, 0.2)

    def program(ml):
        p = ml.program()
        y = p.gemm(p.input("x"), x.T)
        kept, *others = p.run(x=x, outputs=[y, p.argmax(y, 1), p.relu(y)], keep=[y])
        return kept.shape, *others

    def gradient(ml):
        h = torch.tensor(x, requires_grad=True)
        ml.sparse_attention(h, h, h, mask).sum().backward()
        return [h.grad]

    cases = [
        lambda ml: [ml.relu(x[::-1, ::2]), ml.relu(x.astype(">f8")), ml.relu(x.T)],
        lambda ml: [ml.relu(np.broadcast_to(x[0], x.shape))],
        lambda ml: [ml.relu(torch.tensor(x).bfloat16())],
        lambda ml: [ml.where(x > 0, x, 2.5), ml.less(x, 0), ml.sum(x)],
        lambda ml: [ml.concat([x, x[:0], x[:1]]), ml.gemm(x[:, :0], x[:, :0].T)],
        lambda ml: [ml.masked_matmul(x, x.T, mask), ml.convert(mask, "coo")],
        lambda ml: [ml.convert(x, "nz"), ml.gemm(x.T, matlane.compress(x))],
        lambda ml: ml.top_k(x, 50),
        gradient,
    ]
    on_lane = [y for case in cases for y in case(ml)]
    shape, *outputs = program(ml)
    assert rpcs == ["OpenLane"]
    with matlane.connect(serve(*NO_LANES).address) as plain:
        over_grpc = [y for case in cases for y in case(plain)] + list(program(plain)[1:])
    assert rpcs.count("OpenLane") == 1 and shape == (300, 300)
    for ours, theirs in zip(on_lane + outputs, over_grpc, strict=True):
        assert type(ours) is type(theirs) and wire.to_inline(ours).equals(wire.to_inline(theirs))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_results_outlast_later_calls_a_fork_and_the_client(address, rpcs, held):
    with matlane.connect(address) as ml:
        first, second = ml.negative(LARGE), ml.abs(LARGE)
        assert held()[1] > 0

        def child():
            assert (sockets(), memories()) == (0, 0) and np.array_equal(first, -LARGE)
            first[:] = 0
            ml.close()

        run_in_fork(child)
        assert np.array_equal(ml.relu(LARGE), LARGE.clip(0)) and rpcs == ["OpenLane"]
    assert held() == (0, 0)
    first += 1
    assert np.array_equal(first, 1 - LARGE) and np.array_equal(second, abs(LARGE))


def test_a_client_that_is_dropped_leaves_nothing(address, held):
    matlane.connect(address).relu(LARGE)
    eventually(lambda: (gc.collect(), held())[1] == (0, 0))


def test_memory_that_is_taken_back_or_outgrown_is_replaced(serve, rpcs, held):
    with matlane.connect(serve().address) as ml:
        idle = ml.info().memory_in_use_bytes
        assert np.array_equal(ml.negative(LARGE), -LARGE)
        holding = held()
        eventually(lambda: ml.info().memory_in_use_bytes < idle + LARGE.nbytes)
        for x in LARGE, np.tile(LARGE, 3), LARGE:
            assert np.array_equal(ml.negative(x), -x)
        assert held() == holding and rpcs == ["OpenLane"]


def test_only_what_is_too_large_to_share_is_uploaded(serve, rpcs):
    flags = "--memory-limit", "64MiB", "--max-message-size", "64KiB"
    with matlane.connect(serve(*flags).address) as ml:
        assert np.array_equal(ml.negative(LARGE), -LARGE) and rpcs == ["OpenLane"]
        x = np.tile(LARGE, 25)
        assert np.array_equal(ml.negative(x), -x)
        assert list(dict.fromkeys(rpcs)) == ["OpenLane", "Upload", "Elementwise", "Download"]
        rpcs.clear()
        assert ml.gemm(x[:1600, None], x[None, :1600]).shape == (1600, 1600)
        assert rpcs == ["Download"]


def test_a_message_past_the_limit_goes_over_grpc(serve, rpcs):
    with matlane.connect(serve("--max-message-size", "64KiB").address) as ml:
        p = ml.program()
        y = p.input("x")
        for _ in range(300):
            y = p.negative(y, name="n" * 250)
        with pytest.raises(matlane.ResourceExhausted, match="--max-message-size"):
            p.run(x=[1.0], outputs=y)
        assert rpcs[-1] == "RunProgram"
        assert ml.relu([1]) == 1 and rpcs[-1] == "RunProgram"


def test_each_thread_in_a_call_has_a_lane_and_spare_ones_go(serve, rpcs, held, monkeypatch):
    server = serve("--max-batch", "3", "--max-batch-delay", "10s", "--max-lanes", "2")
    with matlane.connect(server.address) as ml, ThreadPoolExecutor(3) as threads:
        results = threads.map(lambda i: ml.relu([i]).item(), range(3))
        assert list(results) == [0, 1, 2]
        assert rpcs.count("Elementwise") == 1 and held()[0] == 2
        monkeypatch.setattr(pool, "_SPARE_SECONDS", 0)
        with pytest.raises(matlane.InvalidArgument):
            ml.relu([1], priority=11)
        assert held()[0] == 1


def test_tasks_share_one_lane_even_past_the_sockets_room(address, rpcs):
    async def crowd():
        async with matlane.aio.connect(address) as ml:
            return await asyncio.gather(*(ml.add(LARGE, i) for i in range(20)))

    assert all(np.array_equal(y, LARGE + i) for i, y in enumerate(asyncio.run(crowd())))
    assert rpcs == ["OpenLane"]


def test_tasks_that_get_no_lane_share_a_stream(serve, rpcs):
    server = serve("--max-lanes", "1")

    async def crowd():
        async with matlane.aio.connect(server.address) as ml:
            return await asyncio.gather(*(ml.relu([i]) for i in range(20)))

    with matlane.connect(server.address) as other:
        other.relu([1])
        assert asyncio.run(crowd()) == list(range(20))
    assert set(rpcs) == {"OpenLane", "Execute"}


def test_an_idle_lane_that_has_ended_costs_only_a_new_one(serve, rpcs, relu, held):
    server = serve()
    with matlane.connect(server.address) as ml:
        assert relu(ml, LARGE)[-1] == LARGE[-1]
        server.kill()
        server.start()
        ml.info()
        assert relu(ml, LARGE)[-1] == LARGE[-1]
        assert rpcs == ["OpenLane"] * 2 and held()[0] == 1


def test_a_withdrawn_token_ends_the_lane(serve, tmp_path, relu):
    def allow(token):
        (tmp_path / "new").write_text(json.dumps({"teams": [{"name": "a", "tokens": [token]}]}))
        (tmp_path / "new").rename(tmp_path / "tokens.json")

    allow("0123456789abcdef-old")
    server = watched(serve, "--token-file", tmp_path / "tokens.json", *HOLDING)
    with (
        matlane.connect(server.address, token="0123456789abcdef-old") as ml,
        ThreadPoolExecutor(1) as thread,
    ):
        call = thread.submit(relu, ml, [1])
        is_queued(server)
        assert metric(server, LANES) == 1
        allow("0123456789abcdef-new")
        assert isinstance(call.exception(), matlane.Unauthenticated)
        with pytest.raises(matlane.Unauthenticated):
            relu(ml, [1])
        eventually(lambda: metric(server, LANES) == 0)


def test_a_deadline_holds_even_if_the_server_is_frozen(serve, relu, rpcs):
    server = watched(serve, *HOLDING)
    with matlane.connect(server.address) as ml:
        with pytest.raises(matlane.DeadlineExceeded):
            relu(ml, LARGE, timeout=0.1)
        is_queued(server, 0)
        with pytest.raises(matlane.InvalidArgument):
            relu(ml, [1], priority=11)
        server.suspend()
        with pytest.raises(matlane.DeadlineExceeded, match="0.1 s"):
            relu(ml, [1], timeout=0.1)
        server.process.send_signal(signal.SIGCONT)
    assert set(rpcs) == {"OpenLane"}


def test_ctrl_c_cancels_the_call(serve, held):
    def press():
        is_queued(server)
        raise KeyboardInterrupt

    server = watched(serve, *HOLDING)
    with matlane.connect(server.address) as ml:
        with pytest.raises(matlane.InvalidArgument):
            ml.relu(LARGE, priority=11)
        with on_alarm(0.2, press), pytest.raises(KeyboardInterrupt):
            ml.relu(LARGE)
        assert held() == (0, 0)
        eventually(lambda: metric(server, LANES) == 0)
        assert metric(server, 'matlane_calls_total{operator="Elementwise",status="CANCELLED"}') == 1


def test_closing_the_client_ends_another_threads_call(serve, relu, held):
    server = watched(serve, *HOLDING)
    with matlane.connect(server.address) as ml, ThreadPoolExecutor(1) as thread:
        call = thread.submit(relu, ml, LARGE)
        is_queued(server)
        ml.close()
        assert isinstance(call.exception(), matlane.FailedPrecondition)
    is_queued(server, 0)
    assert held() == (0, 0)


def test_a_frozen_server_is_noticed(serve, monkeypatch, held):
    server = serve()
    with matlane.connect(server.address, retry_for=0) as ml:
        assert ml.relu([1]) == 1
        monkeypatch.setattr(connection, "TICK_SECONDS", 0.01)
        server.suspend()
        with pytest.raises(matlane.Unavailable, match="stopped answering"):
            ml.relu([1])
        assert held() == (0, 0)


def test_a_client_that_was_suspended_does_not_blame_the_server(serve, monkeypatch, rpcs):
    def suspension():
        time.sleep(0.05 * connection.SILENT_TICKS + 0.05)
        threading.Timer(0.02, server.process.send_signal, [signal.SIGCONT]).start()

    server = serve()
    with matlane.connect(server.address, retry_for=0) as ml:
        assert ml.relu([1]) == 1
        monkeypatch.setattr(connection, "TICK_SECONDS", 0.05)
        server.suspend()
        with on_alarm(0.02, suspension):
            assert ml.relu([2]) == 2 and rpcs == ["OpenLane"]


# A mock gives 7 over gRPC, and 8 on its lane.


def answering(lane, before=lambda: None):
    lane.sendall(PROOF)
    read_frame(lane)
    before()
    lane.sendall(reply_frame(reply_of(8)))


@pytest.mark.parametrize(
    ("options", "offers", "connections", "result"),
    [
        ({}, 1, 1, 8),
        ({"lane_host": ""}, 0, 0, 7),
        ({"lane_host": "another net:[1]"}, 0, 0, 7),
        ({"host": "another net:[1]"}, 1, 0, 7),
        ({"prefix": "matlane-test-"}, 1, 0, 7),
        ({"proof": b""}, 1, 0, 7),
        ({"refusal": grpc.StatusCode.UNIMPLEMENTED}, 1, 0, 7),
    ],
)
def test_only_a_sound_offer_is_taken_up(options, offers, connections, result):
    with MockServer(answering, **options) as mock, matlane.connect(mock.address) as ml:
        assert ml.relu([1.0]) == result
    assert (mock.offers, mock.connections) == (offers, connections)


@pytest.mark.parametrize("proof", [b"q" * 32, PROOF[:31]])
def test_a_false_proof_gets_no_call_and_is_not_soon_tried_again(proof, monkeypatch):
    def impostor(lane):
        lane.sendall(proof)
        lane.shutdown(socket.SHUT_WR)
        received.append(lane.recv(1))

    received = []
    monkeypatch.setattr(pool, "_FIRST_PAUSE_SECONDS", 60)
    with MockServer(impostor) as mock, matlane.connect(mock.address) as ml:
        assert [ml.relu([1.0]) for _ in range(3)] == [7] * 3
    assert received == [b""] and mock.offers == 1


def test_a_call_whose_lane_ends_goes_over_grpc_and_the_lane_is_tried_again(relu):
    def ending_once(lane):
        if mock.connections > 1:
            return answering(lane)
        lane.sendall(PROOF)
        read_frame(lane)
        lane.sendall(reply_frame(reply_of(9))[:-1])

    with MockServer(ending_once) as mock, matlane.connect(mock.address, retry_for=0) as ml:
        assert relu(ml, [1.0]) in (7, 8)
        eventually(lambda: ml.relu([1.0]) == 8)


def test_a_lane_that_reads_no_more_raises_no_signal(relu):
    def deaf(lane):
        lane.shutdown(socket.SHUT_RD)
        lane.sendall(PROOF)

    signals = []
    previous = signal.signal(signal.SIGPIPE, lambda *_: signals.append(1))
    try:
        with MockServer(deaf) as mock, matlane.connect(mock.address) as ml:
            assert relu(ml, [1.0]) == 7 and mock.connections
    finally:
        signal.signal(signal.SIGPIPE, previous)
    assert not signals


def test_heartbeats_keep_a_long_call_alive(relu, monkeypatch):
    def slow(lane):
        def beat():
            for _ in range(2 * connection.SILENT_TICKS + 4):
                lane.sendall(struct.pack("<II", 0, 2))
                time.sleep(connection.TICK_SECONDS / 2)

        answering(lane, beat)

    monkeypatch.setattr(connection, "TICK_SECONDS", 0.04)
    with MockServer(slow) as mock, matlane.connect(mock.address, retry_for=0) as ml:
        assert relu(ml, [1.0]) == 8 and mock.connections == 1


def test_tasks_leave_a_silent_lane(monkeypatch):
    def silent(lane):
        lane.sendall(PROOF)
        while lane.recv(1024):
            pass

    monkeypatch.setattr(connection, "TICK_SECONDS", 0.01)
    monkeypatch.setattr(pool, "_FIRST_PAUSE_SECONDS", 60)
    with MockServer(silent) as mock, matlane.connect(mock.address) as ml:
        assert asyncio.run(matlane.aio.Client(ml).relu([1.0])) == 7 and mock.connections == 1


@pytest.mark.parametrize(("alive", "result"), [(1, 8), (0, 7)])
def test_results_count_only_if_their_memory_is_alive(alive, result, tmp_path):
    def sharing(lane):
        lane.sendall(PROOF)
        read_frame(lane)
        socket.send_fds(lane, [reply_frame(reply_of(offset=64))], [memory.fileno()])

    with open(tmp_path / "memory", "w+b", buffering=0) as memory:
        memory.write(bytes([alive, 1]).ljust(64, b"\0") + struct.pack("<d", 8))
        with MockServer(sharing) as mock, matlane.connect(mock.address) as ml:
            assert ml.relu([1.0]) == result
        with mmap.mmap(memory.fileno(), 0) as header:
            assert header[1] == 0, "the claim is cleared"
