"""sum, mean, max, min, argmax, top_k, rms_norm and log_softmax, of dense tensors."""

import itertools
import math

import numpy as np
import pytest
import torch
from dense_samples import DTYPES, FLOATS, assert_identical, random_shape, sample

import matlane


def with_specials(random, x):
    """Replaces about a third of the elements by a few values, which makes ties too."""
    if x.is_floating_point():
        values = torch.tensor([0.0, -0.0, 1, 1, math.inf, -math.inf, math.nan, -math.nan])
    else:
        limits = torch.iinfo(torch.uint8 if x.dtype == torch.bool else x.dtype)
        values = torch.tensor([limits.min, limits.max, 0, 1])
    chosen = values.to(x.dtype)[torch.tensor(random.integers(len(values), size=x.shape))]
    return torch.where(torch.tensor(random.random(x.shape)) < 1 / 3, chosen, x)


def reductions(random, dtypes):
    """Tensors, the axes to ask for, the same as a tuple, and keepdims."""
    for dtype, rank in itertools.product(dtypes, (0, 1, 2, 3, 4, 4, 5, 5)):
        x = sample(random, random_shape(random, rank), dtype)
        axes = tuple(int(a) for a in random.permutation(rank) if random.random() < 0.6)
        asked = [axis - rank * int(random.integers(2)) for axis in axes]
        if random.random() < 0.2:
            asked, axes = None, tuple(range(rank))
        yield x, asked, axes, bool(random.integers(2))


def widest(x):
    return (x.double() if x.is_floating_point() else x.long()).numpy()


def assert_rounded(actual, exact, dtype, error):
    """Allows `error` roundoffs of the arithmetic, and then one rounding to the dtype."""
    roundoff = 2.0**-53 if dtype == torch.float64 else 2.0**-24
    assert actual.dtype == dtype
    assert actual.shape == np.shape(exact)
    limits = torch.finfo(dtype)
    atol = error * roundoff + limits.tiny * limits.eps
    np.testing.assert_allclose(widest(actual), exact, limits.eps / 2, atol)


def test_sum(ml, random):
    for x, asked, axes, keepdims in reductions(random, DTYPES):
        if x.is_floating_point():
            # Multiples of 1/64, whose sums float32 holds and the half types do not.
            x = torch.tensor(random.integers(-255, 256, x.shape) / 64).to(x.dtype)
        exact = torch.tensor(np.sum(widest(x), axes, keepdims=keepdims))
        expected = exact.to(x.dtype) if x.is_floating_point() else exact
        assert_identical(ml.sum(x, asked, keepdims=keepdims), expected)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_mean(ml, random):
    for x, asked, axes, keepdims in reductions(random, FLOATS * 2):
        exact = np.mean(widest(x), axes, keepdims=keepdims)
        assert_rounded(ml.mean(x, asked, keepdims=keepdims), exact, x.dtype, error=16)


def test_the_mean_of_equal_elements_is_exact_where_their_sum_overflows_a_half(ml):
    for dtype in FLOATS:
        for shape, axes in ((49,), 0), ((7, 2, 7), (0, 2)):
            x = torch.full(shape, 4096, dtype=dtype)
            assert_identical(ml.mean(x, axes), x.double().mean(axes).to(dtype))


def test_sums_follow_ieee_754(ml):
    x = np.float32([[1, np.inf, 2], [np.inf, -np.inf, 0], [np.nan, 1, 1], [1, 2, 3]])
    for given, axis in (x, 1), (x.T.copy(), 0):
        np.testing.assert_array_equal(ml.sum(given, axis), [np.inf, np.nan, np.nan, 6])


@pytest.mark.parametrize("shape", [(10**7,), (5 * 10**6, 2), (20_000, 500)])
def test_long_sums_keep_their_accuracy(cpu, shape):
    p = cpu.program()
    total = p.sum(p.broadcast_to(np.float32([0.1]), shape), 0)
    np.testing.assert_allclose(p.run(outputs=total), shape[0] * float(np.float32(0.1)), 1e-4)


@pytest.mark.parametrize("name", ["max", "min"])
def test_extremes(ml, random, name):
    for turn, (x, asked, axes, keepdims) in enumerate(reductions(random, DTYPES)):
        if any(x.shape[axis] == 0 for axis in axes):
            with pytest.raises(matlane.InvalidArgument, match="an axis of length 0 has no"):
                getattr(ml, name)(x, asked)
            continue
        x = with_specials(random, x) if turn % 3 == 0 else x
        expected = torch.tensor(getattr(np, name)(widest(x), axes, keepdims=keepdims))
        assert_identical(getattr(ml, name)(x, asked, keepdims=keepdims), expected.to(x.dtype))


def test_argmax(ml, random):
    for dtype, axis in itertools.product(DTYPES, (None, 0, 1, -1)):
        x = with_specials(random, sample(random, random.integers(1, 12, 3), dtype))
        keepdims = bool(random.integers(2))
        expected = torch.tensor(np.argmax(widest(x), axis, keepdims=keepdims))
        assert_identical(ml.argmax(x, axis, keepdims=keepdims), expected)
    assert ml.argmax(np.float32(3)) == 0
    assert ml.argmax(np.zeros((0, 2)), 1).shape == (0,)


def assert_top_k(client, x, k, axis):
    values, indices = client.top_k(x, k, axis)
    order = torch.tensor(widest(x)).sort(dim=axis, descending=True, stable=True).indices
    assert_identical(indices, order.narrow(axis, 0, k))
    assert_identical(values, x.gather(axis, indices))


def test_top_k(ml, random):
    for dtype, axis in itertools.product(DTYPES, (0, 1, -1)):
        shape = random_shape(random, 3, longest=3)
        shape[axis] = length = int(random.integers(1, 90))
        x = with_specials(random, sample(random, shape, dtype))
        assert_top_k(ml, x, int(random.choice([0, 1, length, random.integers(length)])), axis)
    assert_top_k(ml, sample(random, [2, 0], torch.float32), 0, -1)


@pytest.mark.parametrize("k", [1, 10, 3000, 50_000, 300_000])
def test_top_k_of_a_long_row(cpu, random, k):
    for dtype in torch.float32, torch.bfloat16, torch.int64:
        assert_top_k(cpu, sample(random, [300_000], dtype), k, 0)


def test_a_search_is_one_program(ml, random):
    documents, queries = (sample(random, (rows, 8), torch.float64) for rows in (200, 3))
    p = ml.program()
    resident = ml.put(documents)
    scores, best = p.top_k(p.gemm(p.input("queries"), p.permute_dims(resident, [1, 0])), 4)
    centres = p.mean(p.take(resident, best), 1)
    found = p.run(queries=queries, outputs=[scores, centres])
    expected = (queries @ documents.T).topk(4)
    torch.testing.assert_close(found[0], expected.values)
    torch.testing.assert_close(found[1], documents[expected.indices].mean(1))


def test_rms_norm(ml, random):
    for dtype, shape in itertools.product(FLOATS, [(1,), (3, 64), (2, 3, 37), (0, 4), (2, 0)]):
        x, weight = sample(random, shape, dtype) + 1, sample(random, shape[-1:], torch.float32)
        machine = torch.finfo(dtype if dtype == torch.float64 else torch.float32).eps
        for given, epsilon in (None, None), (weight, 0.25):
            wide = None if given is None else given.double()
            exact = torch.rms_norm(x.double(), shape[-1:], wide, epsilon or machine)
            assert_rounded(ml.rms_norm(x, given, epsilon=epsilon), exact, dtype, error=32)


def test_rms_norm_of_extreme_rows(ml):
    for dtype, huge in (np.float32, 2.0**100), (np.float64, 2.0**900):
        for width in 2, 4100:
            row = np.resize([1.0, -7.0], width)
            x = np.array([row * huge, row / huge], dtype)
            np.testing.assert_allclose(ml.rms_norm(x, epsilon=0), [row / 5] * 2, 1e-6)
    x = np.float32([[0, 0], [np.inf, 1], [np.nan, 1]])
    np.testing.assert_array_equal(ml.rms_norm(x), [[0, 0], [np.nan, 0], [np.nan, np.nan]])


def test_log_softmax(ml, random):
    for dtype, axis in itertools.product(FLOATS * 2, (0, 1, -1)):
        x = 30 * sample(random, random_shape(random, 3, longest=9), dtype)
        exact = x.double().log_softmax(axis)
        assert_rounded(
            ml.log_softmax(x, axis), exact, dtype, error=16 + 200 * (dtype in FLOATS[:2])
        )


def test_log_softmax_of_special_values(ml):
    inf, nan = math.inf, math.nan
    rows = torch.tensor([[0, -inf, -2e4], [-inf, -inf, -inf], [inf, 0, 0], [0, nan, -inf]])
    for dtype in FLOATS:
        x = rows.to(dtype)
        assert_identical(ml.log_softmax(x), x.log_softmax(-1))
        assert_identical(ml.log_softmax(x.T.contiguous(), 0), x.log_softmax(-1).T)


X = np.zeros((2, 3))
REFUSALS = {
    "axis has 2, but x has rank 2": lambda ml: ml.sum(X, [0, 2]),
    "axis names axis 0 of x twice": lambda ml: ml.max(X, [0, -2]),
    "axis is 2, but x has rank 2": lambda ml: ml.argmax(X, 2),
    "has no largest element": lambda ml: ml.argmax(np.zeros((2, 0))),
    "x is int32, but must be float64": lambda ml: ml.mean(X.astype(np.int32)),
    "x is coo, but must be dense": lambda ml: ml.log_softmax(torch.eye(2).to_sparse()),
    "k is 4, but must be from 0 to 3": lambda ml: ml.top_k(X, 4),
    "k is -1": lambda ml: ml.top_k(X, -1),
    r"weight has shape \[2\], but must be \[3\]": lambda ml: ml.rms_norm(X, np.ones(2)),
    "epsilon is -1": lambda ml: ml.rms_norm(X, epsilon=-1),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(cpu, message):
    with pytest.raises(matlane.InvalidArgument, match=message):
        REFUSALS[message](cpu)


def test_hostile_sizes_cost_nothing(cpu):
    empty = np.zeros((2**40, 2**10, 0), np.float32)
    assert cpu.sum(empty) == 0
    assert cpu.max(empty, 0).shape == (2**10, 0)
    assert cpu.top_k(empty, 2**39, 0)[1].shape == (2**39, 2**10, 0)
    with pytest.raises(matlane.ResourceExhausted):
        cpu.sum(empty, 2, keep=True)
