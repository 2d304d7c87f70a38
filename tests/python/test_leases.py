"""Leases, when the client's process or the server's is stopped."""

import json
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import scipy.sparse as sp
from servers import ROOT, eventually

import matlane

MIB = 1 << 20
LEASE_SECONDS = 1

# Prints its handle's token and stops, and then says whether it still has the tensor.
PAUSING_CLIENT = """
import os, signal, sys
import numpy as np
import matlane

ml = matlane.connect(sys.argv[1], timeout=60)
handle = ml.put(np.full(16 << 20, 7, "int8"))
print(handle.token, flush=True)
os.kill(os.getpid(), signal.SIGSTOP)
print(ml.get(handle)[-1])
"""


@pytest.fixture
def paused(serve):
    """A server, a client's process that has been stopped for two leases, and its handle's token."""
    server = serve("--lease", f"{LEASE_SECONDS}s", "--memory-limit", "32MiB")
    command = [sys.executable, "-c", PAUSING_CLIENT, server.address]
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "client/python")}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            token = process.stdout.readline().strip()
            time.sleep(2 * LEASE_SECONDS)
            with matlane.connect(server.address, timeout=60) as ml:
                assert ml.borrow(token).shape == (16 * MIB,)
                yield ml, process, token
        finally:
            process.kill()


def test_a_paused_client_keeps_its_handles(paused):
    _, process, _ = paused
    process.send_signal(signal.SIGCONT)
    assert process.stdout.read() == "7\n"


def test_a_paused_client_loses_its_handles_to_a_call_that_needs_the_memory(paused):
    ml, _, token = paused
    ml.put(np.ones(16 * MIB, "int8"))
    with pytest.raises(matlane.NotFound, match="lapsed"):
        ml.borrow(token)


def test_a_killed_clients_memory_comes_back(paused):
    ml, process, _ = paused
    process.kill()
    eventually(lambda: ml.info().resident_bytes == 0)


def test_a_suspended_server_keeps_its_handles(serve):
    lease_seconds = 3
    server = serve("--lease", f"{lease_seconds}s")
    with matlane.connect(server.address, timeout=60) as ml:
        handle = ml.put(np.float32([7]))
        server.suspend()
        time.sleep(lease_seconds + 0.5)
        server.process.send_signal(signal.SIGCONT)
        time.sleep(0.5)
        assert ml.get(handle).tolist() == [7]


def test_held_leases_do_not_delay_a_stop(serve):
    server = serve("--drain-timeout", "10m")
    with matlane.connect(server.address, timeout=60) as ml, ml.put(np.float32([7])):
        server.process.terminate()
        assert server.process.wait(timeout=60) == 0


def test_a_borrower_leaves_the_owners_quota_alone(serve, tmp_path):
    teams = [{"name": name, "tokens": [name * 16], "memory_quota": "8MiB"} for name in "ab"]
    (tmp_path / "tokens.json").write_text(json.dumps({"teams": teams}))
    server = serve("--token-file", tmp_path / "tokens.json")
    rows = 1 << 16
    with (
        matlane.connect(server.address, token="a" * 16, retry_for=0) as owner,
        matlane.connect(server.address, token="b" * 16, retry_for=0) as borrower,
    ):
        graph = owner.put(sp.eye_array(rows, dtype="float32", format="csr"))
        rest = 8 * MIB - owner.info().resident_bytes - MIB - MIB // 4
        product = borrower.sparse_matmul(
            borrower.borrow(graph.token), np.ones(rows, "f4"), trans_a=True
        )
        assert product.min() == 1
        dense = owner.put(np.ones(rest, "int8"))
        graph.release()
        dense.release()

        dense = owner.put(np.ones(5 * MIB, "int8"))
        view = borrower.reshape(borrower.borrow(dense.token), (5, MIB), keep=True)
        dense.release()
        owner.put(np.zeros(5 * MIB, "int8"))
        assert borrower.get(view).min() == 1


def test_closing_waits_for_the_release_of_a_handle_that_was_just_dropped(serve, monkeypatch):
    server = serve()
    ml = matlane.connect(server.address)
    handle = ml.put(np.ones(MIB, "int8"))
    replica, token = handle._lease.place
    call, releasing = replica.transport.call, threading.Event()

    def slow_call(*arguments):
        releasing.set()
        time.sleep(0.2)
        return call(*arguments)

    monkeypatch.setattr(replica.transport, "call", slow_call)
    del handle
    assert releasing.wait(60)
    ml.close()
    with matlane.connect(server.address) as other, pytest.raises(matlane.LostHandle):
        other.borrow(token)
