"""Large arrays are copied whole, whatever their strides and whichever threads can run."""

import os
import threading

import numpy as np
import pytest

from matlane._arrays import threaded_copy


@pytest.fixture(autouse=True)
def _small_parts_and_many_cores(monkeypatch):
    monkeypatch.setattr(threaded_copy, "_LEAST_PART_BYTES", 16)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(8))


@pytest.mark.parametrize("shape", [(), (0, 9), (9,), (101,), (1, 101), (3, 5, 7), (11, 13)])
@pytest.mark.parametrize("view", [np.asarray, np.transpose, np.flip, lambda x: x.astype(">f4")])
def test_any_layout(random, shape, view):
    source = np.asarray(view(random.random(shape, np.float32)))
    target = np.zeros(source.shape, np.float32)
    assert threaded_copy.copy_into(target, source) is target
    assert np.array_equal(target, source)


def test_a_helper_that_comes_late_writes_nothing(monkeypatch):
    late = []

    def submit(work):
        late.append(work)
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threaded_copy._helpers(os.getpid()), "submit", submit)
    target = threaded_copy.copy_into(np.zeros(100), np.ones(100))
    assert target.all()
    target[...] = 0
    helper = threading.Thread(target=late[0])
    helper.start()
    helper.join()
    assert not target.any()
