"""A real server's memory and host threads, shared among callers."""

import re
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from servers import eventually

import matlane

MIB = 1 << 20


def floats(mebibytes):
    return np.ones(mebibytes * MIB // 4, np.float32)


@pytest.mark.parametrize("held, operand", [(0, 140), (100, 90)])
def test_a_call_that_can_never_fit_is_not_retried(serve, held, operand):
    server = serve("--memory-limit", "256MiB")
    # A hint would have it tried again until the timeout.
    with matlane.connect(server.address, retry_for=600, timeout=60) as ml:
        resident = ml.put(floats(held))
        with pytest.raises(matlane.ResourceExhausted, match="--memory-limit") as refusal:
            ml.relu(floats(operand))
        assert refusal.value.retry_after is None
        assert ml.relu(floats(60)).all()
        del resident


def test_callers_that_wait_for_room_all_pass(serve):
    server = serve("--memory-limit", "256MiB")
    ones = np.ones((1024, 1024), np.float32)
    with matlane.connect(server.address, retry_for=300) as ml, ThreadPoolExecutor(48) as pool:
        right = pool.map(lambda i: (ml.gemm(ones, ones, alpha=i) == 1024 * i).all(), range(96))
        assert all(right)


def test_small_host_work_passes_a_backlog_of_sorts_that_counts_as_waiting(serve, random):
    server = serve("--memory-limit", "4GiB", metrics="127.0.0.1:0")
    port = re.search(r"metrics on port (\d+)", server.log())[1]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def depth():
        text = direct.open(f"http://127.0.0.1:{port}/metrics").read().decode()
        return float(re.search(r"^matlane_queue_depth (\S+)", text, re.MULTILINE)[1])

    count = 1_000_000
    with matlane.connect(server.address) as ml, ThreadPoolExecutor(32) as pool:
        indices = ml.put(random.integers(1_000_000, size=(2, count), dtype=np.int32))
        values = ml.put(np.ones(count, np.float32))
        sorts = [pool.submit(ml.sparse_coo_tensor, indices, values, keep=True) for _ in range(32)]
        eventually(lambda: depth() >= 16)
        small = ml.convert(np.eye(3, dtype=np.float32), "csr", keep=True)
        assert ml.get(ml.put(floats(2))).all()
        assert small.nnz == 3
        assert not all(sort.done() for sort in sorts)
        assert all(sort.result().nnz > count - 10 for sort in sorts)
