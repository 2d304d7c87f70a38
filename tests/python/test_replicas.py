"""Connecting, balancing over replicas, and surviving their loss."""

import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from servers import NO_LANES, eventually, run_in_fork

import matlane
from matlane._transport import replicas as discovery


def joined(servers):
    return "ipv4:" + ",".join(server.address for server in servers)


def holder(servers, handle):
    return next(s for s in servers if s.address == handle._lease.place.replica.address)


@pytest.fixture
def marked(serve, tmp_path):
    """Starts a server whose preloaded "mark" tells it from the others."""

    def start(number):
        (folder := tmp_path / str(number)).mkdir()
        np.save(folder / "mark.npy", np.float64(number))
        return serve("--preload", folder)

    return start


def any_mark(ml):
    """A handle that means whichever version its replica has."""
    mark = ml.preloaded("mark")
    mark.version = ""
    return mark


def marks_seen(ml):
    mark = any_mark(ml)
    return {ml.relu(mark).item() for _ in range(6)}


@pytest.mark.parametrize("listening", [False, True])
def test_an_unreachable_server_is_named(listening):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listening:
            silent.listen()
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(matlane.Unavailable, match=re.escape(address)):
            matlane.connect(address, timeout=0.3)


@pytest.mark.parametrize("address", ["", "127.0.0.1", "http://127.0.0.1:1", "127.0.0.1:99999"])
def test_a_malformed_address(address):
    with pytest.raises(matlane.InvalidArgument, match="HOST:PORT"):
        matlane.connect(address)


def test_other_forms_of_address(serve, address, tmp_path, monkeypatch):
    by_name = address.replace("127.0.0.1", "localhost")
    monkeypatch.setenv("MATLANE_SERVER", address)
    for form in None, by_name, f"dns:///{by_name}", serve(listen=f"unix:{tmp_path}/s").address:
        with matlane.connect(form) as ml:
            assert ml.relu([1]) == 1


def test_calls_take_turns_and_handles_stay_together(marked):
    servers = [marked(number) for number in range(3)]
    with matlane.connect(joined(servers)) as ml:
        eventually(lambda: marks_seen(ml) == {0, 1, 2})
        mark = any_mark(ml)
        handles = [ml.put(0.0), ml.add(0, 0, keep=True), ml.put(0.0)]
        home = servers.index(holder(servers, handles[0]))
        assert {ml.add(handle, mark).item() for handle in handles * 2} == {home}

        # Another client's handle is found, and can meet one of ours, wherever it is.
        with matlane.connect(servers[home - 1].address) as other:
            theirs = other.put(5.0)
            assert ml.add(ml.put(2.0), ml.borrow(theirs.token)) == 7


def test_new_replicas_are_found(marked, monkeypatch):
    servers = [marked(0)]
    resolve = discovery.resolve
    monkeypatch.setattr(discovery, "resolve", lambda name: resolve(joined(servers)))
    monkeypatch.setattr(discovery, "_REFRESH_SECONDS", 0.1)
    with matlane.connect("localhost:1") as ml:
        handle = ml.put([7.0])
        servers.append(marked(1))
        eventually(lambda: marks_seen(ml) == {0, 1})
        del servers[0]
        eventually(lambda: marks_seen(ml) == {1})
        assert ml.get(handle) == 7


@pytest.mark.parametrize("stop", ["stop", "kill"])
def test_no_call_fails_in_a_rolling_restart(serve, stop):
    servers = [serve("--max-message-size", "64KiB", *flags) for flags in ((), NO_LANES, ())]
    done = threading.Event()
    with matlane.connect(joined(servers), retry_for=60) as ml, ThreadPoolExecutor(3) as pool:
        two = ml.put(2.0, restore=True)
        answered = [0, 0, 0]

        def work(kind):
            # Inline, uploaded and downloaded, and with a handle.
            x, factor = np.arange(20_000.0 if kind == 1 else 4.0), two if kind == 2 else 2
            while not done.is_set():
                np.testing.assert_array_equal(ml.multiply(x, factor), 2 * x)
                answered[kind] += 1

        workers = [pool.submit(work, kind) for kind in range(3)]
        try:
            for server in servers:
                getattr(server, stop)()
                server.start()
                enough = np.add(answered, 5)
                eventually(lambda n=enough: (answered >= n).all() or any(w.done() for w in workers))
        finally:
            done.set()
        for worker in workers:
            worker.result()


def test_a_restart_loses_handles_unless_they_are_restored(serve):
    server = serve()
    with matlane.connect(server.address, retry_for=60) as ml:
        x = np.array([1.0, 2])
        plain, restored = ml.put(x), ml.put(x, restore=True)
        x[:] = 0
        for use in ml.relu, ml.get:
            server.kill()
            server.start()
            assert use(restored).tolist() == [1, 2]
            with pytest.raises(matlane.LostHandle):
                use(plain)
        restored.release()
        assert ml.info().resident_bytes == 0


def test_a_replica_that_stays_away(serve):
    servers = [serve(), serve()]
    with matlane.connect(joined(servers), retry_for=0.5) as ml:
        eventually(lambda: all(replica.up for replica in ml._session.replicas.listed()))
        handle = ml.put([1.0])
        holder(servers, handle).kill()
        with pytest.raises(matlane.LostHandle, match="replica is gone"):
            ml.relu(handle)
        assert ml.relu(ml.put([2.0])) == 2
        for server in servers:
            server.kill()
        with pytest.raises(matlane.Unavailable, match=re.escape(joined(servers))):
            ml.relu([1])


def test_replays_end_with_the_timeout(serve):
    server = serve()
    with matlane.connect(server.address, retry_for=600) as ml:
        server.kill()
        with pytest.raises(matlane.DeadlineExceeded, match=re.escape(server.address)):
            ml.relu([1], timeout=0.5)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_refused_and_harms_nothing(ml):
    handle = ml.put([1.0])

    def child():
        with pytest.raises(matlane.FailedPrecondition, match="fork"):
            ml.relu([1])
        handle.release()
        ml.close()

    run_in_fork(child)
    assert ml.get(handle) == 1
