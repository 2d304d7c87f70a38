"""sparse_matmul's reductions and their gradients, and segment_reduce."""

import dataclasses
import itertools

import numpy as np
import pytest
import scipy.sparse
import torch
from sparse_samples import LAYOUTS, draw, shuffled, stored

import matlane

REDUCTIONS = {"sum": "sum", "mean": "mean", "max": "amax", "min": "amin"}
NEW = ("mean", "max", "min")


def scatter(x, index, size, reduce):
    """NaN is the start, since PyTorch would count a start of 0 among the ties."""
    places = index.reshape(-1, *[1] * (x.ndim - 1)).expand_as(x)
    start = x.new_full((size, *x.shape[1:]), torch.nan)
    y = start.scatter_reduce(0, places, x, REDUCTIONS[reduce], include_self=False)
    empty = torch.bincount(index, minlength=size) == 0
    return torch.where(empty.reshape(-1, *[1] * (x.ndim - 1)), 0, y)


def aggregate(a, where, b, reduce):
    """Of dense tensors with batch dimensions that broadcast."""
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, where, b = (x.expand(*batch, *x.shape[-2:]) for x in (a, torch.tensor(where), b))
    *member, row, col = where.nonzero(as_tuple=True)
    terms = a[*member, row, col][:, None] * b[*member, col]
    rows = torch.arange(a.shape[:-1].numel()).reshape(a.shape[:-1])
    y = scatter(terms, rows[*member, row], rows.numel(), reduce)
    return y.reshape(*rows.shape, b.shape[-1])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("reduce", NEW)
def test_reductions_and_their_gradients(ml, random, layout, reduce):
    for a_batch, b_batch, trans_a in itertools.product([(), (2,)], [(), (2,)], [False, True]):
        a = draw(ml, random, layout, (*a_batch, 6, 12), density=0.2)
        inner, width = 6 if trans_a else 12, random.choice([1, 3, 4])
        b = random.integers(-2, 3, (*b_batch, inner, width)).astype("float64")
        c = random.normal(size=width)
        options = {"alpha": -1.5, "beta": 2, "trans_a": trans_a, "reduce": reduce}

        leaves = [torch.tensor(x, requires_grad=True) for x in (a.to_dense(), b, c)]
        left, where = (leaves[0].mT, stored(a).mT) if trans_a else (leaves[0], stored(a))
        expected = -1.5 * aggregate(left, where, leaves[1], reduce) + 2 * leaves[2]
        y = ml.sparse_matmul(a, b, c, **options)
        np.testing.assert_allclose(y, expected.detach(), atol=1e-13)

        g = random.normal(size=y.shape)
        expected.backward(torch.tensor(g))
        da, db, dc = ml.sparse_matmul_grad(a, b, g, c, **options)
        np.testing.assert_array_equal(stored(da), stored(a))
        for got, leaf in zip((da.to_dense(), db, dc), leaves, strict=True):
            np.testing.assert_allclose(got, leaf.grad, atol=1e-13)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("reduce", NEW)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_it_is_pytorchs_sparse_mm(ml, reduce, dtype):
    dense = torch.randn(9, 150) * (torch.rand(9, 150) < 0.1)
    dense[2], dense[5] = 0, torch.randn(150)
    a = dense.to(dtype).to_sparse_csr()
    b, g = torch.randn(150, 8).to(dtype), torch.randn(9, 8).to(dtype)
    wide_a, wide_b = a.double().requires_grad_(), b.double().requires_grad_()
    expected = torch.sparse.mm(wide_a, wide_b, REDUCTIONS[reduce])
    expected.backward(g.double())
    da, db = ml.sparse_matmul_grad(a, b, g, reduce=reduce)
    pairs = {
        "y": (ml.sparse_matmul(a, b, reduce=reduce), expected.detach()),
        "da": (da.values, wide_a.grad.values()),
        "db": (db, wide_b.grad),
    }
    for name, (got, wanted) in pairs.items():
        assert got.dtype == dtype, name
        torch.testing.assert_close(got.double(), wanted, rtol=torch.finfo(dtype).eps, atol=2e-6)


@pytest.mark.parametrize("reduce", NEW)
def test_gradients_are_finite_differences(cpu, random, reduce):
    a = draw(cpu, random, "csr", (5, 6))
    a = dataclasses.replace(a, values=random.normal(size=a.nnz))
    b, g = random.normal(size=(6, 3)), random.normal(size=(5, 3))
    along_a, along_b = random.normal(size=a.nnz), random.normal(size=b.shape)

    def loss(step):
        moved = dataclasses.replace(a, values=a.values + step * along_a)
        return (cpu.sparse_matmul(moved, b + step * along_b, reduce=reduce) * g).sum()

    da, db = cpu.sparse_matmul_grad(a, b, g, reduce=reduce)
    slope = da.values @ along_a + (db * along_b).sum()
    assert slope == pytest.approx((loss(1e-6) - loss(-1e-6)) / 2e-6, rel=1e-6)


@pytest.mark.parametrize("reduce", ["max", "min"])
def test_special_values(ml, reduce):
    nan, inf = np.nan, np.inf
    a = scipy.sparse.csr_array(([1.0, 1, 1, 0, 1], [0, 1, 2, 0, 1], [0, 3, 3, 4, 5]), (4, 3))
    b = np.array([[nan, 1, 1, -inf, inf], [1, nan, 2, -inf, 1], [2, 2, nan, -inf, 2]])
    first = [nan, nan, nan, -inf, inf if reduce == "max" else 1]
    y = ml.sparse_matmul(a, b, reduce=reduce)
    np.testing.assert_array_equal(y, [first, [0] * 5, [nan, 0, 0, nan, nan], b[1]])
    assert not np.signbit(y[1]).any()

    # As in scatter_reduce, a NaN result gives NaN to all of its terms, and to no others.
    b = np.array([[nan, 1.0], [1, 1], [2, 1]])
    _, db = ml.sparse_matmul_grad(a[:2], b, np.full((2, 2), 3.0), reduce=reduce)
    np.testing.assert_array_equal(db, [[nan, 1]] * 3)


@pytest.mark.parametrize("reduce", NEW)
def test_vectors_duplicates_and_empty_shapes(ml, random, reduce):
    a = draw(ml, random, "csr", (5, 4))
    b = random.normal(size=4)
    expected = aggregate(torch.tensor(a.to_dense()), stored(a), torch.tensor(b[:, None]), reduce)
    y = ml.sparse_matmul(shuffled(a.to_scipy(), random), b, reduce=reduce)
    np.testing.assert_allclose(y, expected[:, 0], atol=1e-14)
    for m, k, n in (0, 3, 2), (3, 0, 2), (3, 2, 0), (3, 2, 2):
        a, b = scipy.sparse.csr_array((m, k)), np.ones((k, n))
        np.testing.assert_array_equal(ml.sparse_matmul(a, b, reduce=reduce), np.zeros((m, n)))
        da, db = ml.sparse_matmul_grad(a, b, np.ones((m, n)), reduce=reduce)
        assert da.nnz == 0
        np.testing.assert_array_equal(db, np.zeros((k, n)))


@pytest.mark.parametrize("reduce", NEW)
def test_maps_after_a_reduction(ml, random, reduce):
    a, b, bias = draw(ml, random, "csr", (7, 9)), random.normal(size=(9, 4)), random.normal(size=4)
    p = ml.program()
    y = p.relu(p.add(p.sparse_matmul(ml.put(a), p.input("b"), reduce=reduce), bias))
    expected = aggregate(torch.tensor(a.to_dense()), stored(a), torch.tensor(b), reduce).numpy()
    np.testing.assert_allclose(p.run(b=b, outputs=y), (expected + bias).clip(0), atol=1e-14)


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_segment_reduce(ml, random, reduce):
    cases = [
        ((20,), 7, "int64", torch.float64),
        ((300, 4), 2, "int32", torch.float32),
        ((30, 2, 4), 40, "uint8", torch.float16),
        ((30, 3), 9, "int8", torch.bfloat16),
        ((0, 3), 4, "int64", torch.float32),
        ((0, 3), 0, "int64", torch.float32),
        ((5, 0), 4, "int64", torch.float32),
    ]
    for shape, size, index_dtype, dtype in cases:
        x = torch.randint(-50, 50, shape).to(dtype)
        index = random.integers(0, max(size, 1), shape[0]).astype(index_dtype)
        expected = scatter(x.double(), torch.tensor(index).long(), size, reduce).to(dtype)
        for given in index, ml.put(index):
            y = ml.segment_reduce(x, given, size, reduce)
            torch.testing.assert_close(y, expected, rtol=0, atol=0)


def test_one_resident_index_serves_several_sizes(ml):
    index, x = ml.put(np.array([2, 0, 2])), np.array([1, np.nan, 4])
    np.testing.assert_array_equal(ml.segment_reduce(x, index, 3, "max"), [np.nan, 0, 4])
    np.testing.assert_array_equal(ml.segment_reduce(x, index, 4), [np.nan, 0, 5, 0])
    with pytest.raises(matlane.InvalidArgument, match="index has 2 at position 0"):
        ml.segment_reduce(x, index, 2)


def test_a_computed_index(ml):
    p = ml.program()
    y = p.segment_reduce(p.relu(p.input("x")), p.convert(p.input("i"), dtype="int32"), 2, "mean")
    x = np.array([1.0, 2, 5])
    for index, expected in ([1, 0, 1], [2, 3]), ([0, 0, 1], [1.5, 5]):
        assert p.run(x=x, i=np.float32(index), outputs=y).tolist() == expected
    with pytest.raises(matlane.InvalidArgument, match="index has 7 at position 1"):
        p.run(x=x, i=np.float32([0, 7, -1]), outputs=y)


def test_a_long_group_is_summed_accurately(cpu):
    count = 3_000_000
    x, index = np.full(count, 0.1, "float32"), np.zeros(count, "int8")
    assert cpu.segment_reduce(x, index, 1, "mean")[0] == pytest.approx(0.1, rel=1e-5)


@pytest.mark.parametrize(
    ("x", "index", "size", "message"),
    [
        (np.ones(2), np.array([0, -1]), 2, "index has -1 at position 1"),
        (np.ones((2, 0)), np.array([0, 5]), 2, "index has 5 at position 1"),
        (np.ones(2), np.array([0, 0]), 0, "index has 0 at position 0"),
        (np.ones(2), np.array([0, 0]), -1, "size is -1"),
        (np.ones(2), np.array([0, 0, 0]), 1, "an element for each row"),
        (np.ones(2), np.zeros(2), 1, "index is float64"),
        (np.ones(2, "int32"), np.array([0, 0]), 1, "x is int32"),
        (np.array(1.0), np.array([0]), 1, "rank of at least 1"),
    ],
)
def test_refusals(cpu, x, index, size, message):
    with pytest.raises(matlane.InvalidArgument, match=message):
        cpu.segment_reduce(x, index, size)


def test_a_huge_size(cpu):
    assert cpu.segment_reduce(np.ones((1, 0)), np.array([5]), 2**40).shape == (2**40, 0)
    with pytest.raises(matlane.ResourceExhausted):
        cpu.segment_reduce(np.ones(1), np.array([5]), 2**62)
