"""What the client remembers of a call never changes a later one."""

import weakref

import numpy as np
import pytest
import scipy.sparse
import torch

import matlane
from matlane._calls import call as calls
from matlane._calls import call_encoder
from matlane._transport import wire

X = np.arange(-4.0, 5, dtype=np.float32).reshape(3, 3)
T = torch.from_numpy(X)
MASK = scipy.sparse.csr_array(X)


def under_autocast(call):
    with torch.autocast("cpu"):
        return call()


def near_misses(ml, handle):
    """Calls that differ from a neighbour in one respect."""
    others = [X, X.T, X[::-1], X[:2].T, X[:, :2].T, X.astype("f2"), X.astype(">f4"), X.astype("u2")]
    others += [X.tolist(), [[1e300] * 3] * 3, T, T.T, T.bfloat16(), handle, MASK]
    yield from (lambda b=b: ml.gemm(X, b) for b in others)
    yield from (lambda b=b: under_autocast(lambda: ml.gemm(T, b)) for b in others)
    yield from (lambda b=b: ml.gemm(T, b) for b in others)
    yield from (lambda a=a: ml.gemm(X, X, alpha=a) for a in (0.0, -0.0, 2, 2.0, np.float32(3)))
    yield from (lambda a=a: ml.softmax(X, a) for a in (1, 1.0, True, 0))
    yield from (lambda s=s: ml.reshape(X, s) for s in ([9], [9.0], [1, 9], (9, 1)))
    yield from (lambda n=n: ml.add(X.astype("i4"), n) for n in (1, 1.0, True, [1], 2**70))
    yield from (lambda i=i: ml.take(X, i) for i in ([], [0.5], [1], np.zeros(0)))
    yield from (lambda n=n: ml.gemm(X, X, **{n: X[0]}) for n in ("bias", "scale", "c"))
    yield from (lambda m=m: ml.sparse_attention(X, X, X, m) for m in (abs(MASK), MASK * 0, MASK))
    yield from (lambda b=b: ml.masked_matmul(X, X, MASK, beta=b) for b in (0.0, 1.0))
    yield from (lambda o=o: ml.relu(X, **o) for o in ({}, {"priority": 11}, {"nonsense": 1}))


def outcome(call):
    try:
        y = call()
    except (matlane.Error, TypeError) as error:
        return type(error), str(error)
    return type(y), b"".join(wire.encode(wire.to_inline(y)))


def test_each_call_gives_what_it_would_if_it_were_the_first(ml):
    cases, firsts = list(near_misses(ml, ml.put(X))), []
    for case in cases:
        call_encoder._encodings.clear()
        firsts.append(outcome(case))
    assert [outcome(case) for case in cases * 2] == firsts * 2
    call_encoder._encodings.clear()
    assert [outcome(case) for case in reversed(cases)] == firsts[::-1]


@pytest.mark.parametrize("library", [np.array, torch.tensor])
def test_a_repeated_call_is_not_worked_out_again_but_reads_its_operands(ml, library, monkeypatch):
    x = library(X)
    ml.gemm(x, x.T)
    monkeypatch.setattr(calls, "prepare", None)
    x[0] = 1
    assert (ml.gemm(x, x.T, priority=1) == x @ x.T).all()
    alive = weakref.ref(x)
    del x
    assert alive() is None


def test_grad_mode_counts_at_each_call(ml):
    x = T.clone().requires_grad_()
    for enabled in False, True, False, True:
        with torch.set_grad_enabled(enabled):
            assert ml.relu(x).requires_grad == enabled


def test_only_so_many_calls_are_remembered(ml, monkeypatch):
    monkeypatch.setattr(call_encoder, "_CACHE_ENTRIES", 4)
    assert [ml.relu([-1.0], slope) for slope in range(10)] == list(range(0, -10, -1))
    assert len(call_encoder._encodings) <= 4
