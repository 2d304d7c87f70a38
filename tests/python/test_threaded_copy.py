"""Large arrays are copied whole, whatever their strides and whichever threads can run."""

import os
import threading

import numpy as np
import pytest

from matlane._arrays import threaded_copy


@pytest.fixture(autouse=True)
def _small_parts_and_many_cores(monkeypatch):
    monkeypatch.setattr(threaded_copy, "_LEAST_SHARE_BYTES", 16)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(8))


@pytest.mark.parametrize("shape", [(), (0, 9), (9,), (101,), (1, 101), (3, 5, 7), (11, 13)])
@pytest.mark.parametrize("view", [np.asarray, np.transpose, np.flip, lambda x: x.astype(">f4")])
def test_any_layout(random, shape, view):
    source = np.asarray(view(random.random(shape, np.float32)))
    target = np.zeros(source.shape, np.float32)
    threaded_copy.copy_all([(target, source)])
    assert np.array_equal(target, source)


def test_several_arrays_are_shared_evenly_and_copied_whole(random):
    for _ in range(200):
        sizes = random.integers(0, 200, random.integers(1, 7))
        sources = [random.random(2 * size)[:: random.integers(1, 3)] for size in sizes]
        copies = [(np.zeros(x.shape), x) for x in sources]
        total = sum(x.nbytes for x in sources)
        shares = [share.copies for share in threaded_copy._divide(copies, total, 4)]
        assert len(shares) <= 4
        assert all(sum(x.nbytes for x, _ in share) <= total / 4 + 32 for share in shares)
        threaded_copy.copy_all(copies)
        assert all(np.array_equal(*pair) for pair in copies)


def test_a_helper_that_comes_late_writes_nothing(monkeypatch):
    late = []

    def submit(work):
        late.append(work)
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threaded_copy._helpers(os.getpid()), "submit", submit)
    target = np.zeros(100)
    threaded_copy.copy_all([(target, np.ones(100))])
    assert target.all()
    target[...] = 0
    helper = threading.Thread(target=late[0])
    helper.start()
    helper.join()
    assert not target.any()
