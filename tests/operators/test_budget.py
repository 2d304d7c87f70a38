"""What the operators keep and need, on a server with little memory."""

import numpy as np
import pytest
import scipy.sparse
from servers import Server

import matlane


@pytest.fixture
def small():
    server = Server("--memory-limit", "64MiB")
    with matlane.connect(server.address, timeout=60, retry_for=0, use_environment=False) as client:
        yield client
    server.kill()


def test_a_resident_index_keeps_its_analysis_for_only_a_few_sizes(small):
    index, x = small.put([0, 1]), np.ones(2, np.float32)
    # Each analysis takes 2 MiB.
    for size in range(2**18, 2**18 + 24):
        assert small.segment_reduce(x, index, size).sum() == 2
    assert small.put(np.zeros(20 << 20, np.uint8)).nbytes == 20 << 20


def test_a_call_does_not_wait_for_the_memory_that_it_holds_itself(small):
    # Its scratch and indices take 48 MiB, and its result 16 MiB more.
    sparse = scipy.sparse.coo_array((np.float32([1]), ([0], [0])), (2048, 2048))
    with pytest.raises(matlane.ResourceExhausted, match="limit is 64 MiB") as refusal:
        small.add(sparse, np.ones(2048, np.float32), keep=True)
    assert not refusal.value.retry_after
