"""sparse_matmul with a sparse b, and its gradient, against SciPy and NumPy."""

import dataclasses
import itertools

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
from probes import metric, watched
from servers import NO_LANES, eventually
from sparse_samples import LAYOUTS, check, draw, shuffled, stored

import matlane

WIDEST = 2**31 - 1
BATCHES = [((), ()), ((3,), (3,)), ((2, 2), ()), ((), (3,)), ((1,), ())]
HOST_MEMORY = 'matlane_memory_in_use_bytes{memory="host"}'
BATCH_COUNT = "matlane_batch_size_count"


def positions_of(a, b):
    """Where the product has a term."""
    return stored(a).astype(int) @ stored(b).astype(int) > 0


def largest(product, positions, k):
    """Where the k largest entries of each row are: NaN first, and of equals the lower column."""
    kept = np.zeros_like(positions)
    for row in np.ndindex(product.shape[:-1]):
        columns = np.flatnonzero(positions[row])
        values = product[row][columns].astype(np.float64)
        order = np.lexsort(
            (-np.nan_to_num(values, posinf=np.inf, neginf=-np.inf), ~np.isnan(values))
        )
        kept[row][columns[order[:k]]] = True
    return kept


def summed_to(x, shape):
    return x.sum(tuple(range(x.ndim - len(shape))))


def scattered(random, shape, rows, cols, entries, dtype="float64"):
    """A SciPy matrix with positive values, in some of the given rows and columns."""
    at = random.choice(rows, entries), random.choice(cols, entries)
    x = scipy.sparse.coo_array(((random.random(entries) + 0.5).astype(dtype), at), shape=shape)
    x.sum_duplicates()
    return x


def assert_same_matrix(ours, theirs, tolerance):
    ours, theirs = ours.to_scipy(), theirs.tocsr().sorted_indices()
    assert ours.shape == theirs.shape
    np.testing.assert_array_equal(ours.indptr, theirs.indptr)
    np.testing.assert_array_equal(ours.indices, theirs.indices)
    np.testing.assert_allclose(ours.data, theirs.data, rtol=tolerance)


def check_gradients(ml, a, b, grad, g, **options):
    """`g` is the dense form of what flows back to the product."""
    da, db = ml.sparse_matmul_grad(a, b, grad, alpha=-2, **options)
    transposed = (lambda x: x.mT) if options.get("trans_a") else (lambda x: x)
    for x, dx, whole in [
        (a, da, transposed(g @ b.to_dense().mT)),
        (b, db, transposed(a.to_dense()).mT @ g),
    ]:
        expected = np.where(stored(x), -2 * summed_to(whole, x.shape), 0).astype(x.dtype)
        check(ml, dx, x.layout, expected, stored(x))


def connect(server):
    return matlane.connect(server.address, timeout=60, retry_for=0, use_environment=False)


@pytest.mark.parametrize("b_layout", LAYOUTS)
def test_every_pair_of_layouts_gives_canonical_csr(ml, random, b_layout):
    b = draw(ml, random, b_layout, (6, 9), density=0.2)
    for a_layout in LAYOUTS:
        a = draw(ml, random, a_layout, (6, 6), density=0.2)
        y = ml.sparse_matmul(a, b, alpha=0.5)
        check(ml, y, "csr", 0.5 * a.to_dense() @ b.to_dense(), positions_of(a, b))
        y = ml.sparse_matmul(a, b, trans_a=True)
        check(ml, y, "csr", a.to_dense().T @ b.to_dense(), stored(a).T.astype(int) @ stored(b) > 0)


@pytest.mark.parametrize(("a_batch", "b_batch"), BATCHES)
def test_a_batch_may_share_either_operand(ml, random, a_batch, b_batch):
    a = draw(ml, random, random.choice(LAYOUTS), (*a_batch, 2, 6))
    b = draw(ml, random, random.choice(LAYOUTS), (*b_batch, 6, 9), density=0.2)
    product, positions = a.to_dense() @ b.to_dense(), positions_of(a, b)
    check(ml, ml.sparse_matmul(a, b), "csr", product, positions)
    kept = largest(product, positions, 2)
    check(ml, ml.sparse_matmul(a, b, top_k=2), "csr", product * kept, kept)


@pytest.mark.parametrize("k", [0, 1, 3, 11, 2000, 2**63 - 1])
def test_top_k_takes_nan_first_and_of_equals_the_lower_column(ml, random, k):
    a = draw(ml, random, "csr", (5, 4), dtype="float32", density=0.5)
    b = draw(ml, random, "csr", (4, 40), dtype="float32", density=0.2)
    b.values[random.choice(b.nnz, 3, replace=False)] = np.nan, np.inf, -np.inf
    positions = positions_of(a, b)
    with np.errstate(invalid="ignore"):
        terms = a.to_dense()[:, :, None] * b.to_dense()
        product = np.where(stored(a)[:, :, None] & stored(b), terms, 0).sum(1)
    for alpha in (1, -1):
        kept = largest(alpha * product, positions, k)
        y = ml.sparse_matmul(a, b, alpha=alpha, top_k=k)
        check(ml, y, "csr", np.where(kept, alpha * product, 0), kept)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_every_backend_rounds_the_float64_sum_once_and_ranks_that(ml, random, dtype):
    a, b = (draw(ml, random, "csr", shape, density=0.6) for shape in [(2, 20), (20, 300)])
    a, b = (dataclasses.replace(x, values=random.random(x.nnz).astype(dtype)) for x in (a, b))
    wide = [dataclasses.replace(x, values=x.values.astype(np.float64)).to_scipy() for x in (a, b)]
    product = ml.convert((wide[0] @ wide[1]).toarray(), dtype=np.dtype(dtype).name)
    kept = largest(product, positions_of(a, b), 40)
    check(ml, ml.sparse_matmul(a, b, top_k=40), "csr", product * kept.astype(dtype), kept)


def test_dtypes_follow_the_common_rule(ml):
    def one(value, dtype, index="int32"):
        at = np.zeros((2, 1), index)
        return matlane.SparseTensor("coo", (1, 1), np.array([value], dtype), indices=at)

    for a, b, dtype, value in [
        (one(200, "uint8"), one(True, "bool"), "float64", 200),
        (one(0.25, "float16"), one(131072, "int32"), "float16", 32768),
    ]:
        y = ml.sparse_matmul(a, b)
        assert (y.dtype, y.values.tolist(), y.plain_indices.dtype) == (dtype, [value], "int32")
    y = ml.sparse_matmul(one(1, "float32"), one(1, "float32", "int64"))
    assert y.plain_indices.dtype == y.compressed_indices.dtype == "int64"
    with pytest.raises(matlane.InvalidArgument, match="b is float64, but a is float32"):
        ml.sparse_matmul(one(1, "float32"), one(1, "float64"))


def test_unsorted_and_duplicate_entries_are_summed_first(ml, random):
    a, b = (draw(ml, random, "csr", shape) for shape in [(4, 6), (6, 9)])
    y = ml.sparse_matmul(shuffled(a.to_scipy(), random), shuffled(b.to_scipy(), random))
    check(ml, y, "csr", a.to_dense() @ b.to_dense(), positions_of(a, b))


@pytest.mark.parametrize("shapes", [(0, 3, 4), (2, 0, 4), (2, 3, 0), (0, 2, 3, 4), (2, 3, 4)])
def test_empty_shapes_and_operands(ml, random, shapes):
    *batch, m, k, n = shapes
    a = draw(ml, random, "csr", (*batch, m, k), density=float(0 in shapes))
    b = draw(ml, random, "coo", (k, n))
    zeros = np.zeros((*batch, m, n))
    for top_k in (None, 1):
        check(ml, ml.sparse_matmul(a, b, top_k=top_k), "csr", zeros, zeros > 0)
        check_gradients(ml, a, b, zeros + 1, zeros, top_k=top_k)
    np.testing.assert_array_equal(ml.sparse_matmul(a.to_dense(), b), zeros, strict=True)
    da, db = ml.sparse_matmul_grad(a.to_dense(), b, zeros)
    assert (da.shape, db.nnz, da.any(), db.values.any()) == (a.shape, b.nnz, False, False)


@pytest.mark.parametrize("trans_a", [False, True])
def test_the_shape_costs_nothing(ml, random, trans_a):
    inner, outer = (np.unique([0, WIDEST - 1, *random.integers(WIDEST, size=n)]) for n in (6, 30))
    small = [
        scattered(random, (3, inner.size), 3, inner.size, 12),
        scattered(random, (inner.size, outer.size), inner.size - 2, outer.size, 50),
        scattered(random, (3, outer.size), 3, outer.size, 40),
    ]
    a, b, g = (
        scipy.sparse.coo_array((x.data, (rows[x.row], cols[x.col])), shape=(rows[-1] + 1, WIDEST))
        for x, rows, cols in zip(
            small, [np.arange(3), inner, np.arange(3)], [inner, outer, outer], strict=True
        )
    )
    product = small[0].tocsr() @ small[1].tocsr()
    expected = scipy.sparse.csr_array(
        (product.data, outer[product.indices], product.indptr), shape=(3, WIDEST)
    )
    whole = small[2] @ small[1].T, small[0].T @ small[2]
    for given in (lambda x: x, ml.put):
        left, right = given(a.T if trans_a else a), given(b)
        assert_same_matrix(ml.sparse_matmul(left, right, trans_a=trans_a), expected, 1e-14)
        da, db = ml.sparse_matmul_grad(left, right, g, trans_a=trans_a)
        rows, cols = da.indices[::-1] if trans_a else da.indices
        np.testing.assert_allclose(da.values, whole[0].toarray()[rows, inner.searchsorted(cols)])
        np.testing.assert_allclose(db.values, whole[1].toarray()[small[1].row, small[1].col])


@pytest.mark.parametrize("columns", [300, 200_000, 30_000_000])
def test_large_products_agree_with_scipy(cpu, random, columns):
    a = scattered(random, (40, 500), 40, 500, 3000, "float32").tocsr()
    b = scattered(random, (500, columns), 500, columns, 60_000, "float32").tocsr()
    distinct, renumbered = np.unique(b.indices, return_inverse=True)
    narrow = a.astype(float) @ scipy.sparse.csr_array((b.data.astype(float), renumbered, b.indptr))
    product = narrow.toarray().astype("float32")
    for k in (None, 10, 1500):
        rows, cols = np.nonzero(largest(product, product > 0, k))
        expected = scipy.sparse.csr_array(
            (product[rows, cols], (rows, distinct[cols])), (40, columns)
        )
        assert_same_matrix(cpu.sparse_matmul(a, b, top_k=k), expected, 0)


def test_a_long_sum_keeps_its_accuracy(cpu):
    row = scipy.sparse.csr_array(np.full((1, 1_000_000), 0.1, "float32"))
    assert cpu.sparse_matmul(row, row.T).values == pytest.approx([10_000], rel=1e-7)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_resident_operands_and_kept_results(ml, random, layout):
    a, b = draw(ml, random, "coo", (4, 6)), draw(ml, random, layout, (6, 6))
    product, positions = a.to_dense() @ b.to_dense(), positions_of(a, b)
    kept = largest(product, positions, 2)
    left, right = ml.put(a), ml.put(b)
    y = ml.sparse_matmul(left, right, keep=True)
    check(ml, ml.get(y), "csr", product, positions)
    check(ml, ml.get(ml.sparse_matmul(a, right, top_k=2, keep=True)), "csr", product * kept, kept)
    np.testing.assert_array_equal(ml.sparse_matmul(y, right).to_dense(), product @ b.to_dense())
    np.testing.assert_array_equal(ml.sparse_matmul(product, right), product @ b.to_dense())


def test_resident_values_may_go_with_several_patterns(ml, random):
    values = ml.put(np.arange(1.0, 10))
    a = scipy.sparse.eye_array(5, format="csr")
    for _ in range(3):
        dense = np.zeros(25)
        dense[random.choice(25, 9, replace=False)] = 1
        b = ml.with_values(ml.put(scipy.sparse.csc_array(dense.reshape(5, 5))), values, keep=True)
        np.testing.assert_array_equal(ml.sparse_matmul(a, b).to_dense(), ml.get(b).to_dense())


def test_a_program_goes_on_after_products(ml, random):
    a, b = draw(ml, random, "csr", (4, 6)), draw(ml, random, "csc", (6, 6), density=0.3)
    p = ml.program()
    left, right = p.multiply(p.input("a"), 2), ml.put(b)
    before = p.relu(p.input("x"))
    first = p.sparse_matmul(left, right)
    best = p.sparse_matmul(p.multiply(first, -1), right, top_k=2)
    outputs = [p.sparse_matmul(best, before), best, first, left]
    for scale in (1, 3):
        x = random.integers(-3, 4, (6, 2)).astype(float)
        given = dataclasses.replace(a, values=scale * a.values)
        product = 2 * given.to_dense() @ b.to_dense()
        second = -product @ b.to_dense()
        kept = largest(second, positions_of(a, b).astype(int) @ stored(b) > 0, 2)
        results = p.run(a=given, x=x, outputs=outputs, keep=scale == 3)
        mixed, top, whole, doubled = map(ml.get, results) if scale == 3 else results
        np.testing.assert_array_equal(mixed, second * kept @ np.maximum(x, 0))
        check(ml, top, "csr", second * kept, kept)
        check(ml, whole, "csr", product, positions_of(a, b))
        check(ml, doubled, "csr", 2 * given.to_dense(), stored(a))
    with pytest.raises(matlane.InvalidArgument, match=r"step 2 .*inner dimensions"):
        p.run(a=a, outputs=p.sparse_matmul(first, np.ones((5, 1))))


@pytest.mark.parametrize(("a_batch", "b_batch"), BATCHES)
@pytest.mark.parametrize("trans_a", [False, True])
def test_gradients_have_their_operands_patterns(ml, random, a_batch, b_batch, trans_a):
    shape = (*(a_batch or b_batch), 6, 9)
    for a_layout, b_layout, g_layout in random.choice(LAYOUTS, (3, 3)):
        a = draw(ml, random, a_layout, (*a_batch, 6, 6), density=0.2)
        b = draw(ml, random, b_layout, (*b_batch, 6, 9), density=0.2)
        g = draw(ml, random, g_layout, shape)
        check_gradients(ml, a, b, g, g.to_dense(), trans_a=trans_a)
        check_gradients(ml, a, b, g.to_dense(), g.to_dense(), trans_a=trans_a)


@pytest.mark.parametrize(("a_batch", "b_batch"), BATCHES[:4])
def test_only_the_kept_entries_have_a_gradient(ml, random, a_batch, b_batch):
    a = draw(ml, random, "csc", (*a_batch, 2, 6), dtype="float16")
    b = draw(ml, random, "csr", (*b_batch, 6, 9), dtype="float16")
    y = ml.sparse_matmul(a, b, alpha=-2, top_k=2)
    other = draw(ml, random, "coo", y.shape, dtype="float16", density=0.8)
    for grad, g in [
        (y, y.to_dense()),
        (other, other.to_dense() * stored(y)),
        (np.where(stored(y), other.to_dense(), np.nan), other.to_dense() * stored(y)),
    ]:
        check_gradients(ml, a, b, grad, g, top_k=2)


def test_the_gradient_is_read_only_where_the_product_has_entries(ml, random):
    a, b = draw(ml, random, "csr", (4, 6), density=0.2), draw(ml, random, "csr", (6, 9))
    positions = positions_of(a, b)
    assert not positions.all()
    check_gradients(ml, a, b, np.where(positions, 1, np.nan), positions.astype(float))


@pytest.mark.parametrize("top_k", [None, 2])
def test_gradients_inside_a_program(ml, random, top_k):
    a, b = draw(ml, random, "csc", (4, 6)), draw(ml, random, "coo", (6, 9))
    p = ml.program()
    left, right = p.multiply(p.input("a"), 1), p.multiply(ml.put(b), 1)
    y = p.sparse_matmul(left, right, top_k=top_k)
    da, db = p.sparse_matmul_grad(left, right, p.multiply(y, 3), top_k=top_k)
    y, da, db = p.run(a=a, outputs=[y, p.multiply(da, 2), db])
    g = 3 * y.to_dense()
    check(ml, da, "csc", 2 * g @ b.to_dense().T * stored(a), stored(a))
    check(ml, db, "coo", a.to_dense().T @ g * stored(b), stored(b))


@pytest.mark.parametrize(("a_batch", "b_batch"), BATCHES)
@pytest.mark.parametrize("form", ["plain", "transposed", "half"])
def test_dense_times_sparse_and_its_gradient(ml, random, a_batch, b_batch, form):
    def numbers(*shape):
        return random.integers(-3, 4, shape).astype("float16" if form == "half" else "float64")

    a = numbers(*a_batch, 4, 6)
    given = np.ascontiguousarray(a.mT) if form == "transposed" else a
    options = {"alpha": 2, "beta": -1, "trans_a": form == "transposed"}
    for layout, c in zip(LAYOUTS, itertools.cycle([numbers(9), numbers(4, 1), numbers(4, 9)])):
        b = draw(ml, random, layout, (*b_batch, 6, 9))
        expected = (2 * a @ b.to_dense() - c).astype(a.dtype)
        np.testing.assert_array_equal(
            ml.sparse_matmul(given, b, c, **options), expected, strict=True
        )
        g = numbers(*expected.shape)
        da, db, dc = ml.sparse_matmul_grad(given, b, g, c, **options)
        whole = summed_to(2 * g @ b.to_dense().mT, a.shape).astype(a.dtype)
        np.testing.assert_array_equal(da, whole.mT if options["trans_a"] else whole, strict=True)
        check(ml, db, layout, summed_to(2 * a.mT @ g, b.shape) * stored(b), stored(b))
        whole = summed_to(-g, c.shape)
        whole = whole.sum(1, keepdims=True) if c.shape == (4, 1) else whole
        np.testing.assert_array_equal(dc, whole, strict=True)


@pytest.mark.parametrize("batch", [(), (3,)])
def test_a_vector_times_sparse(ml, random, batch):
    b = draw(ml, random, "csr", (*batch, 6, 9))
    x, g = np.arange(6.0), random.integers(-3, 4, (*batch, 9)).astype(float)
    np.testing.assert_array_equal(ml.sparse_matmul(x, b, g), x @ b.to_dense() + g, strict=True)
    dx, db = ml.sparse_matmul_grad(x, b, g)
    np.testing.assert_array_equal(dx, summed_to((b.to_dense() @ g[..., None])[..., 0], x.shape))
    check(ml, db, "csr", x[:, None] * g[..., None, :] * stored(b), stored(b))


def test_what_makes_no_sense_is_refused_by_name(cpu, random):
    a, b = draw(cpu, random, "csr", (4, 6)), draw(cpu, random, "csr", (6, 9))
    broken = dataclasses.replace(b, plain_indices=b.plain_indices + 9)
    batches = [draw(cpu, random, "coo", (n, 6, 6)) for n in (2, 3)]
    hybrid = draw(cpu, random, "coo", (6, 9), dense_dim=1)
    for message, operands, options in [
        ("reduce must be sum", (a, b), {"reduce": "max"}),
        ("reduce must be sum", (a.to_dense(), b), {"reduce": "mean"}),
        ("c is given, but a and b are both sparse", (a, b), {"c": np.ones(9)}),
        ("c has shape", (a.to_dense(), b), {"c": np.ones(4)}),
        ("top_k is -1", (a, b), {"top_k": -1}),
        ("top_k is given, but a is dense", (a.to_dense(), b), {"top_k": 1}),
        ("top_k is given", (a, b.to_dense()), {"top_k": 1}),
        ("inner dimensions, 4 and 6, differ", (a, b), {"trans_a": True}),
        ("batch dimensions differ", batches, {}),
        ("b has dense dimensions", (a, hybrid), {}),
        (r"b\.plain_indices", (a, broken), {}),
        (r"b\.plain_indices", (a.to_dense(), broken), {}),
        ("a has shape .* rank of at least 2", (np.ones(6), b), {"trans_a": True}),
    ]:
        with pytest.raises(matlane.InvalidArgument, match=message):
            cpu.sparse_matmul(*operands, **options)
        with pytest.raises(matlane.InvalidArgument, match=message):
            cpu.sparse_matmul_grad(*operands, np.ones((4, 9)), **options)
    with pytest.raises(matlane.InvalidArgument, match="grad has shape"):
        cpu.sparse_matmul_grad(a, b, np.ones((4, 8)))
    with pytest.raises(matlane.ResourceExhausted, match="b has shape .* at most 2147483647"):
        cpu.sparse_matmul(a, scipy.sparse.coo_array((6, WIDEST + 1)))


def ones(*shape):
    return scipy.sparse.csr_array(np.ones(shape, "float32"))


def in_program(ml, a, b, **options):
    p = ml.program()
    return p.run(outputs=p.sparse_matmul(a, b), **options)


@pytest.mark.parametrize("multiply", [matlane.Client.sparse_matmul, in_program])
def test_a_product_that_would_not_fit_is_refused_before_it_is_built(serve, multiply):
    # A lane's refusal would have it tried once more, over gRPC.
    server = watched(serve, "--memory-limit", "64MiB", *NO_LANES)
    with connect(server) as ml:
        # b's longest row shows it, so nothing runs.
        with pytest.raises(matlane.ResourceExhausted, match=r"needs 2[0-9.]+ GiB"):
            multiply(ml, ones(50_000, 1), ones(1, 60_000))
        assert metric(server, BATCH_COUNT) == 0
        # Each row of b has other columns, so only counting shows it.
        blocks = scipy.sparse.block_diag([ones(1, 100)] * 100, "csr")
        with pytest.raises(matlane.ResourceExhausted, match=r"needs 7\d\.\d MiB"):
            multiply(ml, ones(1000, 100), scipy.sparse.hstack([blocks, ones(100, 1)], "csr"))
        assert metric(server, BATCH_COUNT) == 1
        assert multiply(ml, ones(2000, 1), ones(1, 3000)).nnz == 6_000_000


def test_top_k_never_holds_the_product_and_a_huge_k_costs_no_more_than_it(serve):
    server = watched(serve, "--memory-limit", "64MiB")
    with connect(server) as ml:
        y = ml.sparse_matmul(ones(2000, 2), ones(2, 20_000), top_k=3)
        assert (y.plain_indices.reshape(-1, 3) == [0, 1, 2]).all()
        # Each of its 2 million entries has 10 terms, and the shape leaves room for all of those.
        wide = scipy.sparse.hstack([ones(10, 1000), scipy.sparse.csr_array((10, 10**9), dtype="f")])
        assert ml.sparse_matmul(ones(2000, 10), wide, top_k=10**8).nnz == 2_000_000
        batches = metric(server, BATCH_COUNT)
        with pytest.raises(matlane.ResourceExhausted, match="resident tensors may take"):
            ml.sparse_matmul(ones(2500, 1), ones(1, 2800), keep=True)
        assert metric(server, BATCH_COUNT) == batches


def test_a_resident_b_is_analysed_once(serve, random):
    server = watched(serve)
    documents = scattered(random, (3000, 500), 3000, 500, 100_000).tocsr()
    with connect(server) as ml, ml.put(documents) as resident:
        before = metric(server, "matlane_resident_bytes")
        held = []
        for queries in (documents[:4], documents[4:6]):
            p = ml.program()
            y = p.run(outputs=p.sparse_matmul(queries, p.permute_dims(resident, [1, 0])))
            assert_same_matrix(y, queries @ documents.T, 1e-14)
            held.append(metric(server, "matlane_resident_bytes") - before)
        # The transposed columns, their order, and the values in that order.
        assert held[0] == held[1] >= documents.nnz * (4 + 8 + 8)


def test_a_call_past_its_deadline_stops_and_frees_its_memory(serve):
    server = watched(serve)
    with connect(server) as ml:
        # A million million terms would take minutes.
        with pytest.raises(matlane.DeadlineExceeded):
            ml.sparse_matmul(ones(200_000, 1), ones(1, 5_000_000), top_k=3, timeout=0.5)
        eventually(lambda: metric(server, HOST_MEMORY) == 0, seconds=20)
