"""Maps of different patterns, and the shape operators and the sum of a sparse tensor."""

import dataclasses
import itertools
import operator

import numpy as np
import pytest
import scipy.sparse
import torch
from sparse_samples import LAYOUTS, check, draw, shuffled, stored

import matlane

# Shapes with their dense dimensions.
FORMS = [((6, 6), 0), ((2, 4, 6), 0), ((4, 6, 2), 1), ((0, 6), 0), ((0, 4, 6), 0)]


def in_blocks_of(x, positions, dense_dim):
    """The positions, widened to whole blocks of x."""
    if x.layout not in ("bsr", "bsc"):
        return positions
    row = positions.ndim - dense_dim - 2
    block = x.values.shape[x.plain_indices.ndim :]
    for axis, extent in zip((row, row + 1), block, strict=False):
        shape = positions.shape
        split = positions.reshape(*shape[:axis], shape[axis] // extent, extent, *shape[axis + 1 :])
        positions = split.any(axis + 1).repeat(extent, axis)
    return positions


@pytest.mark.parametrize("first", LAYOUTS)
def test_different_patterns(ml, random, first):
    for second, (shape, dense_dim) in itertools.product(LAYOUTS, FORMS):
        a = draw(ml, random, first, shape, dense_dim=dense_dim, density=0.15)
        block = [(2, 3), (1, 2), (1, 1)][random.integers(3)]
        b = draw(ml, random, second, shape, dense_dim=dense_dim, density=0.2, block=block)
        given = ml.put(b) if random.random() < 0.5 else b
        for name, exact, meet in (
            ("add", operator.add, operator.or_),
            ("subtract", operator.sub, operator.or_),
            ("multiply", operator.mul, operator.and_),
        ):
            positions = in_blocks_of(a, meet(stored(a), stored(b)), dense_dim)
            y = getattr(ml, name)(a, given)
            check(ml, y, first, exact(a.to_dense(), b.to_dense()), positions)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_operand_without_entries(ml, random, layout):
    x, none = (draw(ml, random, layout, (2, 4, 6), density=density) for density in (0.3, 0))
    check(ml, ml.add(x, none), layout, x.to_dense(), stored(x))
    check(ml, ml.subtract(none, x), layout, -x.to_dense(), stored(x))
    for y in ml.multiply(x, none), ml.multiply(none, x):
        check(ml, y, layout, none.to_dense(), stored(none))


def test_it_is_scipys_algebra(cpu, random):
    a, b = (scipy.sparse.random_array((300, 200), density=0.05, rng=random).tocsr() for _ in "ab")
    column = random.random((300, 1)) + 1
    pairs = [
        (cpu.add(a, b), a + b),
        (cpu.subtract(a, b.tocsc()), a - b),
        (cpu.multiply(a, b), a * b),
        (cpu.multiply(column, a), a * column),
        (cpu.permute_dims(a, [1, 0]), a.T),
        (cpu.slice(a, 0, 250, 3, -7), a[250:3:-7]),
        (cpu.slice(a, 1, 20, 90), a[:, 20:90]),
    ]
    for y, expected in pairs:
        wanted = expected.tocsr().sorted_indices()
        assert y.layout == "csr"
        assert y.plain_indices.dtype == a.indices.dtype
        np.testing.assert_array_equal(y.compressed_indices, wanted.indptr)
        np.testing.assert_array_equal(y.plain_indices, wanted.indices)
        np.testing.assert_array_equal(y.values, wanted.data)
    for axis in None, 0, 1:
        np.testing.assert_allclose(cpu.sum(a, axis), a.sum(axis), rtol=1e-13)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_nan_and_infinity_meet_only_stored_elements(ml, layout):
    blocksize = (2, 2) if layout in ("bsr", "bsc") else None
    a = ml.convert(np.array([[np.nan, np.inf], [np.inf, 2]]), layout, blocksize=blocksize)
    b = scipy.sparse.coo_array(([0.0, 3], ([1, 1], [0, 1])), (2, 2))
    for y in ml.multiply(a, b), ml.multiply(b, a):
        np.testing.assert_array_equal(y.to_dense(), [[0, 0], [np.nan, 6]])
    np.testing.assert_array_equal(ml.add(b, a).to_dense(), [[np.nan, np.inf], [np.inf, 5]])
    np.testing.assert_array_equal(ml.multiply(b, a.to_dense()).to_dense(), [[0, 0], [np.nan, 6]])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_dense_operand(ml, random, layout):
    for shape, dense_dim in FORMS:
        a = draw(ml, random, layout, shape, dense_dim=dense_dim)
        dense, resident = a.to_dense(), ml.put(a)
        for ones in itertools.product([False, True], repeat=len(shape)):
            own = [1 if one else length for one, length in zip(ones, shape, strict=True)]
            b = random.choice([-2.0, 0.5, 4], own[ones[0] :])
            if b.size == 1:
                continue
            check(ml, ml.multiply(b, resident), layout, b * dense, stored(a))
            check(ml, ml.divide(a, b), layout, dense / b, stored(a))
            np.testing.assert_array_equal(ml.subtract(b, a), b - dense, strict=True)
        larger = random.normal(size=(2, *shape))
        np.testing.assert_array_equal(ml.add(resident, larger), dense + larger, strict=True)


def test_dtypes_and_scalars(ml):
    a = scipy.sparse.csr_array(np.float32([[1, 0], [0, 2]]))
    counts = scipy.sparse.coo_array((np.uint8([200, 100]), ([0, 0], [1, 1])), (2, 2))
    y = ml.add(a, counts)
    assert (y.dtype, y.values.tolist()) == ("float32", [1, 300, 2])
    y = ml.multiply(a * 131072, np.float16([0.25, 0.125]))
    assert (y.dtype, y.values.tolist()) == ("float16", [32768, 32768])
    for one in 1, np.array(1, np.float32):
        assert ml.add(a, one).values.tolist() == [2, 3]
    p = ml.program()
    y = p.add(p.add(a, np.float16([1, 2])), [3, 4])
    np.testing.assert_array_equal(p.run(outputs=y), np.float16([[5, 6], [4, 8]]), strict=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_permute_dims(ml, random, layout):
    for shape, dense_dim in [*FORMS, ((2, 3, 2, 6), 0), ((2, 3, 2, 3), 2)]:
        dtype = random.choice(["float16", "int64", "bool"])
        x = draw(ml, random, layout, shape, dense_dim=dense_dim, dtype=dtype)
        resident, rank = ml.put(x), len(shape) - dense_dim
        for axes in itertools.permutations(range(len(shape))):
            if max(axes[:rank]) < rank:
                expected = x.to_dense().transpose(axes), stored(x).transpose(axes)
                for given in x, resident, resident:
                    check(ml, ml.permute_dims(given, axes), layout, *expected)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_slice(ml, random, layout):
    slices = np.s_[:, 1:, 2:4, :3, ::2, ::-1, -1:1:-1, 4::-3, 3:3, 99:, -99:99:5]
    for shape, dense_dim in [*FORMS, ((3, 2, 2, 3), 0)]:
        dtype = random.choice(["float32", "int8", "bool"])
        x = draw(ml, random, layout, shape, dense_dim=dense_dim, dtype=dtype)
        for axis, part in itertools.product(range(len(shape)), slices):
            if random.random() > (0.8 if x.nnz else 0.2):
                continue
            y = ml.slice(x, axis, part.start, part.stop, part.step or 1)
            at = (slice(None),) * axis + (part,)
            check(ml, y, layout, x.to_dense()[at], stored(x)[at])


def test_blocks_stay_as_large_as_they_can(cpu):
    x = cpu.convert(np.ones((8, 12)), "bsr", blocksize=(4, 6))
    assert cpu.permute_dims(x, [1, 0]).values.shape[1:] == (6, 4)
    assert cpu.slice(x, 0, 4).values.shape[1:] == (4, 6)
    assert cpu.slice(x, 1, 2, 10).values.shape[1:] == (4, 2)
    assert cpu.slice(x, 1, step=-1).values.shape[1:] == (4, 6)
    assert cpu.slice(x, 0, step=2).values.shape[1:] == (1, 6)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_sum(ml, random, layout):
    dtypes = itertools.cycle(["float64", "int8", "float16", "bool", "float32", "int64"])
    for (shape, dense_dim), _ in itertools.product([*FORMS, ((2, 3, 0), 1)], range(2)):
        x = draw(ml, random, layout, shape, dense_dim=dense_dim, dtype=next(dtypes))
        given = ml.put(x) if random.random() < 0.5 else x
        for count in range(len(shape) + 1):
            for axes in itertools.combinations(range(len(shape)), count):
                keepdims = random.random() < 0.5
                expected = np.asarray(x.to_dense().sum(axes, keepdims=keepdims))
                y = ml.sum(given, axes, keepdims=keepdims)
                np.testing.assert_array_equal(y, expected, strict=True)


def test_sums_are_exact_or_round_once(ml, random):
    dense = random.integers(-(2**62), 2**62, (5, 40)) * (random.random((5, 40)) < 0.5)
    dense[1], dense[3, 1:] = 0, 0
    np.testing.assert_array_equal(ml.sum(scipy.sparse.csr_array(dense), 1), dense.sum(1))
    counts = scipy.sparse.coo_array((np.uint8([200, 100]), ([0, 0], [1, 1])), (2, 2))
    assert ml.sum(counts, 0).tolist() == [0, 300]
    values = torch.tensor([[256, 1], [1, 0]], dtype=torch.bfloat16)
    hybrid = matlane.SparseTensor("coo", (2, 2, 2), values, indices=[[0, 0], [0, 1]])
    assert ml.sum(hybrid, (1, 2)).tolist() == [258, 0]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_eliminate_zeros(ml, random, layout):
    for (shape, dense_dim), dtype in itertools.product(FORMS, ["float32", "int32", "bool"]):
        x = draw(ml, random, layout, shape, dense_dim=dense_dim, dtype=dtype)
        x = dataclasses.replace(x, values=x.values * (random.random(x.values.shape) < 0.5))
        dense = x.to_dense()
        kept = np.broadcast_to(dense.any(-1, keepdims=True) if dense_dim else dense != 0, shape)
        check(ml, ml.eliminate_zeros(ml.put(x)), layout, dense, in_blocks_of(x, kept, dense_dim))


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "int8"])
def test_eliminate_zeros_of_many_entries(ml, random, dtype):
    values = random.integers(-1, 2, 333).astype(dtype)
    x = matlane.SparseTensor("coo", (333,), values, indices=[np.arange(333)])
    y = ml.eliminate_zeros(x)
    np.testing.assert_array_equal(y.indices[0], np.flatnonzero(values))
    np.testing.assert_array_equal(y.values, values[values != 0])


def test_what_counts_as_zero(ml):
    x = matlane.SparseTensor("coo", (4,), [-0.0, np.nan, 1, 5e-324, -1], indices=[[0, 1, 2, 3, 2]])
    assert ml.eliminate_zeros(x).indices.tolist() == [[1, 3]]


def test_unsorted_operands(ml, random):
    a, b = (draw(ml, random, "coo", (5, 7)) for _ in "ab")
    x, dense = shuffled(a.to_scipy(), random), a.to_dense()
    y = ml.multiply(x, shuffled(b.to_scipy(), random))
    check(ml, y, "coo", dense * b.to_dense(), stored(a) & stored(b))
    check(ml, ml.permute_dims(x, [1, 0]), "coo", dense.T, stored(a).T)
    check(ml, ml.slice(x, 1, 2), "coo", dense[:, 2:], stored(a)[:, 2:])
    np.testing.assert_array_equal(ml.sum(x, 0), dense.sum(0))


def test_a_graph_is_normalised_by_one_program(ml, random):
    eye = scipy.sparse.eye_array(8, format="csr")
    p = ml.program()
    a = p.abs(p.input("a"))
    looped = p.add(p.add(a, p.permute_dims(a, [1, 0])), eye)
    scale = p.rsqrt(p.sum(looped, 1, keepdims=True))
    normal = p.multiply(p.multiply(scale, looped), p.reshape(scale, [8]))
    y = p.slice(normal, 0, 1)
    outputs = [y, p.eliminate_zeros(y)]
    graphs = [draw(ml, random, "csr", (8, 8)) for _ in range(2)]
    for graph in graphs:
        graph.values[::2] = 0
    resident = ml.put(graphs[0])
    for graph, given in zip(graphs * 2, [resident, graphs[1]] * 2, strict=True):
        dense = abs(graph.to_dense()) + abs(graph.to_dense()).T + np.eye(8)
        expected = (dense / np.sqrt(np.outer(dense.sum(1), dense.sum(1))))[1:]
        whole = p.run(a=given, outputs=y)
        np.testing.assert_allclose(whole.to_dense(), expected, rtol=1e-14)
        assert p.run(a=given, outputs=outputs)[1].nnz == np.count_nonzero(expected) < whole.nnz


def test_a_kept_transpose_outlives_its_source(ml, random):
    x = draw(ml, random, "csr", (4, 6))
    with ml.put(x) as resident:
        kept = ml.permute_dims(resident, [1, 0], keep=True)
    np.testing.assert_array_equal(ml.sparse_matmul(kept, np.eye(4)), x.to_dense().T)
    check(ml, ml.permute_dims(kept, [1, 0]), "csr", x.to_dense(), stored(x))


def test_cost_follows_the_entries(cpu):
    far = 2**61
    shape = (far + 1, 3, far + 1)
    a = matlane.SparseTensor("coo", shape, [1.0, 2], indices=[[0, far], [2, 0], [far, 5]])
    b = matlane.SparseTensor("coo", shape, [4.0, 8], indices=[[7, far], [1, 0], [0, 5]])
    assert cpu.add(a, b).values.tolist() == [1, 4, 10]
    assert cpu.multiply(a, b).indices.tolist() == [[far], [0], [5]]
    assert cpu.multiply(a, [[1.0], [2], [3]]).values.tolist() == [3, 2]
    assert cpu.permute_dims(a, [2, 1, 0]).indices.tolist() == [[5, far], [0, 2], [far, 0]]
    assert cpu.slice(a, 0, step=-far).indices.tolist() == [[0, 1], [0, 2], [5, far]]
    assert cpu.sum(a, (0, 2)).tolist() == [2, 0, 1]
    wide = matlane.SparseTensor(
        "csr", (1, far), [1.0], compressed_indices=[0, 1], plain_indices=[far - 1]
    )
    assert cpu.slice(wide, 1, 1).plain_indices.tolist() == [far - 2]
    for too_large in (
        lambda: cpu.sum(a, 1),
        lambda: cpu.add(a, np.ones((3, 1))),
        lambda: cpu.permute_dims(wide, [1, 0]),
    ):
        with pytest.raises(matlane.ResourceExhausted):
            too_large()


def test_refusals(cpu):
    a = scipy.sparse.csr_array(np.eye(2, 3))
    other = scipy.sparse.csr_array(np.ones((2, 3)))
    hybrid = cpu.convert(np.ones((2, 3)), "coo", dense_dim=1)
    refusals = {
        "two sparse operands need the same shape": lambda: cpu.add(a, a.T),
        r"a has dense dimensions \[\], but b has \[3\]": lambda: cpu.add(a, hybrid),
        "need the same layout, shape and indices": lambda: cpu.divide(a, other),
        "with a sparse b it must be a scalar": lambda: cpu.divide(np.ones(3), a),
        "which do not broadcast": lambda: cpu.add(a, np.ones(2)),
        r"b has shape \[2, 2, 3\], which does not": lambda: cpu.multiply(a, np.ones((2, 2, 3))),
        "must stay after the sparse ones": lambda: cpu.permute_dims(hybrid, [1, 0]),
        "step is 0": lambda: cpu.slice(a, step=0),
        "x has rank 2": lambda: cpu.sum(a, 2),
        "x is dense, but must be sparse": lambda: cpu.eliminate_zeros(np.eye(2)),
    }
    for message, call in refusals.items():
        with pytest.raises(matlane.InvalidArgument, match=message):
            call()
