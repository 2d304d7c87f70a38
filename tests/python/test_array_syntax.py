"""Handles, sparse tensors and nodes as arrays, held to NumPy and SciPy."""

import asyncio
import copy
import dataclasses
import gc
import operator
import pickle
import weakref

import numpy as np
import pytest
import scipy.sparse
import torch
from manual import run_page
from probes import metric, watched
from tensors import assert_close, dense, scipy_sparse

import matlane
from matlane import _evaluation

DTYPES = ["float64", "float32", "float16", "int64", "int32", "int8", "uint8", "bool"]
ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv, operator.pow]
TOLERANCES = {"float16": 2e-3, "float32": 1e-6}


def pick(random, choices):
    return choices[random.integers(len(choices))]


def array(random, shape, dtype):
    """Positive, unless it is bool."""
    if dtype == "bool":
        return np.asarray(random.random(shape) < 0.5)
    return np.asarray(random.uniform(1, 5, shape)).astype(dtype)


def on_handles(ml, function, operands, ours):
    """Applies `function`, with handles in place of the operands whose places are `ours`."""
    result = function(*(ml.put(x) if i in ours else x for i, x in enumerate(operands)))
    assert isinstance(result, matlane.Handle)
    return ml.get(result)


def on_nodes(ml, function, operands, ours):
    p = ml.program()
    result = function(*(p.input(f"x{i}") if i in ours else x for i, x in enumerate(operands)))
    assert isinstance(result, matlane.Node)
    return p.run(outputs=result, **{f"x{i}": operands[i] for i in ours})


def on_sparse_tensors(ml, function, operands, ours):
    ours = [i for i, x in enumerate(operands) if scipy.sparse.issparse(x) and i in ours] or [
        next(i for i, x in enumerate(operands) if scipy.sparse.issparse(x))
    ]
    return function(*(ml.convert(x) if i in ours else x for i, x in enumerate(operands)))


dense_routes = pytest.mark.parametrize("route", [on_handles, on_nodes])
all_routes = pytest.mark.parametrize("route", [on_handles, on_nodes, on_sparse_tensors])


def assert_same(actual, expected, dtype=None):
    """In kind, dtype and values."""
    assert isinstance(actual, matlane.SparseTensor) == scipy.sparse.issparse(expected)
    assert actual.dtype == (dtype or expected.dtype)
    assert_close(actual, expected, TOLERANCES.get(actual.dtype.name, 1e-12))


@dense_routes
def test_dense_arithmetic_is_numpys(ml, random, route):
    shapes = [(), (3,), (2, 1), (2, 3), (4, 1, 3), (0, 1, 1, 3)]
    compared = 0
    for _ in range(400):
        function = pick(random, ARITHMETIC)
        operands = [array(random, pick(random, shapes), pick(random, DTYPES)) for _ in "ab"]
        ours = pick(random, [[0], [1], [0, 1]])
        if len(ours) == 1 and random.random() < 0.5:
            plain = [0, 1, 2, 3, 7, 0.5, 2.0, True, np.float32(2), np.int64(2), [1, 2, 3], [0.5]]
            operands[1 - ours[0]] = pick(random, plain)
        try:
            with np.errstate(all="ignore"):
                expected = np.asarray(function(*operands))
        except TypeError:
            with pytest.raises(matlane.InvalidArgument, match="bools cannot be subtracted"):
                route(ml, function, operands, ours)
            continue
        if function is operator.pow and expected.dtype.kind != "f":
            if type(operands[1]) is not int:
                with pytest.raises(matlane.InvalidArgument, match="float"):
                    route(ml, function, operands, ours)
                continue
            # NumPy's shortcut for squares gives int8 for bools.
            expected = np.asarray(np.power(*operands))
        actual = route(ml, function, operands, ours)
        case = function, operands, ours
        assert actual.dtype == ("int32" if expected.dtype == "int16" else expected.dtype), case
        assert actual.shape == expected.shape, case
        tolerance = TOLERANCES.get(actual.dtype.name, 1e-12)
        np.testing.assert_allclose(actual, expected, tolerance, err_msg=str(case))
        compared += 1
    assert compared > 300


@dense_routes
def test_dense_products_are_numpys(ml, random, route):
    for _ in range(150):
        a = array(random, pick(random, [(3,), (2, 3), (4, 2, 3), (0, 3)]), pick(random, DTYPES))
        b = array(
            random, pick(random, [(3,), (3, 5), (4, 3, 1), (2, 1, 3, 2)]), pick(random, DTYPES)
        )
        expected = np.asarray(a @ b)
        actual = route(ml, operator.matmul, [a, b], pick(random, [[0], [1], [0, 1]]))
        assert_same(actual, expected, "float64" if "int" in expected.dtype.name else None)


def random_key(random, shape):
    def item(length):
        bounds = [None, *range(-length - 2, length + 3), 2**70]
        step = pick(random, [None, None, 1, 2, -1, -3])
        part = slice(pick(random, bounds), pick(random, bounds), step)
        return pick(random, [part, part, slice(None), int(random.integers(-length, length))])

    key = [item(length) for length in shape]
    first, last = sorted(random.integers(0, len(shape) + 1, 2))
    return pick(random, [key, key[:first], [*key[:first], ..., *key[last:]]])


@dense_routes
def test_dense_indexing_is_numpys(ml, random, route):
    refused = 0
    for _ in range(300):
        x = random.standard_normal(random.integers(1, 5, random.integers(0, 5)))
        key = random_key(random, x.shape)
        integers = [i for i, item in enumerate(key) if isinstance(item, int)]
        if integers and random.random() < 0.5:
            key[pick(random, integers)] = pick(random, [[0, -1], np.zeros((2, 3), int), []])
        for _ in range(random.integers(3)):
            key.insert(random.integers(len(key) + 1), None)
        function = operator.itemgetter(tuple(key))
        try:
            assert_same(route(ml, function, [x], [0]), np.asarray(function(x)))
        except matlane.Unimplemented as error:
            assert "stands apart" in str(error) and len(integers) > 1
            refused += 1
    assert 0 < refused < 30


@dense_routes
@pytest.mark.parametrize("shape", [(), (3,), (2, 3), (2, 3, 4)])
def test_dense_transposes_and_negation(ml, random, route, shape):
    x = random.standard_normal(shape)
    for function in lambda x: -x.T, lambda x: (2 * x[..., None, None]).mT[..., 0] ** 2:
        assert_same(route(ml, function, [x], [0]), np.asarray(function(x)))


def sparse_array(random, rows, columns, dtypes=("float64", "float32", "int64", "bool")):
    x = abs(scipy_sparse(random, rows, columns) * 3).ceil().astype(pick(random, dtypes))
    return x.asformat(pick(random, ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"]))


@all_routes
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_sparse_arithmetic_is_scipys(ml, random, route):
    def full(*shapes):
        return array(random, pick(random, shapes), pick(random, ["float64", "float32", "int64"]))

    def number():
        return pick(random, [2, 0.5, -3.0, np.float64(1.5)])

    def sparse(rows=4, columns=6):
        return sparse_array(random, rows, columns)

    def floats():
        return sparse_array(random, 4, 6, ["float64", "float32"])

    cases = [
        lambda: (operator.add, sparse(), sparse()),
        lambda: (operator.sub, sparse(), floats()),
        lambda: (operator.mul, sparse(), sparse()),
        lambda: (operator.add, sparse(), 0),
        lambda: (operator.sub, 0, floats()),
        lambda: (operator.add, sparse(), full((4, 6), (6,))),
        lambda: (operator.sub, full((4, 6), (4, 1)), sparse()),
        lambda: (operator.mul, sparse(), full((4, 6), (6,), (4, 1))),
        lambda: (operator.mul, full((4, 6), (6,), (4, 1)), sparse()),
        lambda: (operator.mul, number(), sparse()),
        lambda: (operator.truediv, floats(), number()),
        lambda: (operator.truediv, floats(), full((4, 6), (4, 1))),
        lambda: (operator.pow, floats(), number()),
        lambda: (operator.matmul, sparse(), full((6,), (6, 3))),
        lambda: (operator.matmul, full((4,), (3, 4)), sparse()),
        lambda: (operator.matmul, sparse(), sparse(6, 5)),
        lambda: (operator.neg, floats()),
        lambda: (operator.attrgetter("T"), sparse()),
    ]
    for case in cases * 14:
        function, *operands = case()
        tensors = [i for i, x in enumerate(operands) if np.ndim(x)]
        ours = pick(random, [tensors, tensors[:1], tensors[-1:]])
        dtype = np.result_type(*(getattr(x, "dtype", x) for x in operands))
        if dtype.kind == "i" and len(operands) == 2:
            dtype = np.dtype("float64")
        # SciPy's formats differ in what they support, and it divides in the divisor's dtype.
        as_csr = [x.tocsr() if scipy.sparse.issparse(x) else x for x in operands]
        expected = function(*(x.astype(dtype) if np.ndim(x) else x for x in as_csr))
        assert_same(route(ml, function, operands, ours), expected, dtype)


@all_routes
def test_sparse_indexing_is_scipys(ml, random, route):
    for _ in range(150):
        x = sparse_array(random, 4, 6)
        function = operator.itemgetter(tuple(random_key(random, x.shape)))
        expected = np.asarray(function(x.toarray()))
        expected = scipy.sparse.coo_array(expected) if expected.ndim else expected
        assert_same(route(ml, function, [x], [0]), expected)


@all_routes
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x + 1, "would be dense.*add"),
        (lambda x: 1.5 - x, "would be dense.*subtract"),
        (lambda x: x + np.array(0.0), "would be dense"),
        (lambda x: 1 / x, "absent zeros"),
        (lambda x: x / x, "absent zeros"),
        (lambda x: np.ones((2, 2)) / x, "absent zeros"),
        (lambda x: x**0, "not 0"),
        (lambda x: x**x, "a number"),
        (lambda x: 2**x, "a number"),
        (lambda x: x @ 2, "use \\*"),
        (lambda x: x[0] @ x, "sparse vector"),
        (lambda x: x[[0]], "only slices and integers"),
        (lambda x: x[None], "only slices and integers"),
        (lambda x: x * scipy.sparse.csr_matrix(np.eye(2)), "use @"),
        (lambda x: scipy.sparse.csr_matrix(np.eye(2)) * x, "use @"),
        (lambda x: x[2], "out of range"),
        (lambda x: (-x)[-3, 0], "out of range"),
        (lambda x: x[0, 0, 0], "has 3 axes"),
    ],
)
def test_what_has_another_meaning_for_sparse_tensors_is_refused(ml, route, function, message):
    with pytest.raises(matlane.Error, match=message):
        route(ml, function, [scipy.sparse.csr_array(np.eye(2))], [0])


@dense_routes
@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x[2], IndexError, "out of range"),
        (lambda x: x[..., 0, ...], IndexError, "one ellipsis"),
        (lambda x: x[[True, False]], IndexError, "mask of bools"),
        (lambda x: x[True], IndexError, "mask of bools"),
        (lambda x: x[0.5], IndexError, "must hold integers"),
        (lambda x: x[[0], [0]], matlane.Unimplemented, "only one array"),
        (lambda x: x[::0], ValueError, "step"),
        (lambda x: x + 300, ValueError, "int8 cannot hold 300"),
        (lambda x: x**-1, ValueError, "float"),
        (lambda x: x * 1j, ValueError, "complex"),
        (lambda x: x + np.ones(3), ValueError, "broadcast"),
        (lambda x: x[0].mT, ValueError, "two axes"),
        (lambda x: x + "1", TypeError, "unsupported operand"),
        (lambda x: x == 0, TypeError, "use equal"),
        (lambda x: x != np.eye(2), TypeError, "use equal"),
        (lambda x: bool(x), (ValueError, TypeError), "truth"),
    ],
)
def test_dense_refusals(ml, route, function, error, message):
    with pytest.raises(error, match=message):
        route(ml, function, [np.eye(2, dtype=np.int8)], [0])


@all_routes
def test_pytorch_tensors_and_scipy_matrices_on_either_side(ml, random, route):
    x = scipy_sparse(random, 3, 3).astype(np.float32)
    t, same = torch.rand(3, 3) + 1, torch.tensor(x.toarray())
    for function in operator.matmul, operator.add, operator.sub, operator.mul:
        for operands, place in ([t, x], 1), ([x, t], 0):
            actual = route(ml, function, operands, [place])
            assert getattr(actual, "values", None) is not None and actual.dtype == torch.float32
            assert_close(actual, function(*(same if y is x else y for y in operands)), 1e-6)
    for left in scipy.sparse.csr_matrix(x), scipy.sparse.coo_matrix(x), same.to_sparse():
        assert_close(route(ml, operator.matmul, [left, x], [1]), x @ x, 1e-6)


def test_pytorch_tensors_keep_their_own_promotion(ml):
    h = ml.put(torch.ones(2))
    assert ml.get(h * torch.tensor([1, 2])).dtype == torch.float32
    assert ml.get(torch.ones(2, dtype=torch.float64) / h).dtype == torch.float64
    half = ml.put(torch.tensor([3.0], dtype=torch.bfloat16))
    assert np.asarray(2**half).tolist() == [8] and np.asarray(half).dtype.name == "bfloat16"


def test_lengths_iteration_and_truth(ml):
    x = np.arange(6.0).reshape(3, 2)
    for tensor in ml.put(x), ml.convert(x, "csr"):
        assert (len(tensor), tensor.ndim, np.ndim(tensor)) == (3, 2, 2)
        rows = [ml.get(row) if isinstance(row, matlane.Handle) else row for row in tensor]
        assert np.array_equal([dense(row) for row in rows], x)
        assert not tensor[:1, :1] and tensor[:1, 1:]
        assert tensor in {tensor} and tensor in [None, tensor[:], tensor] and tensor != tensor[:]
    with pytest.raises(TypeError, match="rank 0"):
        list(ml.put(1.0))
    p = ml.program()
    node = p.input("x")
    assert not hasattr(node, "shape")
    for use in len, operator.attrgetter("ndim"), np.shape:
        with pytest.raises(TypeError, match="until its program runs"):
            use(node)
    with pytest.raises(TypeError, match="not iterable"):
        list(node)


def test_numpy_fetches_a_dense_handle(ml):
    x = np.float32([[1, 2], [3, 4]])
    h = ml.put(torch.tensor(x))
    assert np.asarray(h).flags.writeable and np.asarray(h, np.int32).dtype == np.int32
    assert np.array_equal(h, x) and np.sum(h) == 10 and np.array_equal(np.exp(h), np.exp(x))
    assert np.concatenate([h, x]).shape == (4, 2)
    assert (float(h[0, 0] / 2), int(h[1, 1])) == (0.5, 4)
    with pytest.raises(TypeError, match="not one number"):
        float(h)
    total = x.copy()
    total += h
    assert type(total) is np.ndarray and np.array_equal(total, 2 * x)
    with pytest.raises(ValueError, match="read-only"):
        np.add(x, x, out=h)
    with pytest.raises(matlane.InvalidArgument, match="alpha is a Handle"):
        ml.gemm(x, x, alpha=h)


def test_one_program_serves_sparse_and_dense_inputs_of_any_rank(ml, random):
    p = ml.program()
    a, x, rows = p.input("a"), p.input("x"), p.input("rows")
    y = (a.T @ x / 2 - ml.put(np.array(1.0)))[rows]
    matrix = scipy_sparse(random, 4, 3)
    for given in matrix, matrix.toarray(), ml.put(matrix):
        for shape in (4,), (4, 2):
            values = random.standard_normal(shape)
            actual = p.run(a=given, x=values, rows=[2, 0], outputs=y)
            assert_close(actual, (matrix.T @ values / 2 - 1)[[2, 0]])


def test_a_slice_may_end_at_a_size(ml):
    p = ml.program()
    x, table = p.input("x"), ml.put(np.arange(10.0))
    n = p.size(x, 0)
    y = table[:n] + x[n // 2 :, None][0]
    assert p.run(x=np.float64([0, 10, 20]), outputs=y).tolist() == [10, 11, 12]
    assert p.run(x=np.ones(2), outputs=table[n:-n]).tolist() == [2, 3, 4, 5, 6, 7]


def test_constants_that_lowering_makes_stay_apart_when_they_travel_as_inputs(ml):
    p = ml.program()
    p._request_limit = lambda: 0
    x = p.input("x")
    outputs = [x[i] + 0.5 * i for i in range(8)]
    assert p.run(x=np.arange(8.0), outputs=outputs) == [1.5 * i for i in range(8)]


def test_gradients_flow_through_nodes_and_sparse_tensors(ml):
    w = torch.randn(3, 2, dtype=torch.float64, requires_grad=True)
    x = torch.randn(4, 3, dtype=torch.float64, requires_grad=True)

    def model(x):
        return -((x[1:, None] @ w).mT ** 2) / 3 + x[0, 0]

    p = ml.program()
    actual = torch.autograd.grad(p.run(x=x, outputs=model(p.input("x"))).sum(), [x, w])
    torch.testing.assert_close(actual, torch.autograd.grad(model(x).sum(), [x, w]))

    a = ml.sparse_coo_tensor([[0, 1], [1, 0]], [3.0, 4.0], requires_grad=True)
    ((2 * a.T) @ np.array([10.0, 20.0])).sum().backward()
    assert a.values.grad.tolist() == [20, 40]
    with pytest.raises(matlane.Unimplemented, match="stays on the server"):
        x @ ml.put(w.detach())


def test_nodes_keep_neither_their_program_nor_its_handles_alive(ml):
    gc.disable()
    try:
        p, h = ml.program(), ml.put([1.0])
        y = p.input("x") * h + 1
        assert p.run(x=[2.0], outputs=y) == 3
        alive = weakref.ref(h)
        del p, h
        assert alive() is None
    finally:
        gc.enable()
    with pytest.raises(matlane.InvalidArgument, match="is gone"):
        y + 1


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copied_program_has_its_own_nodes(ml, clone):
    p = ml.program()
    y = p.input("x")[..., 1:] * 2
    q, z = clone((p, y))
    assert q.run(x=np.ones(2), outputs=z + 1) == 3
    with pytest.raises(matlane.InvalidArgument, match="one program"):
        y + z


def test_a_sparse_tensor_uses_its_client_or_else_the_default_server(ml, address, monkeypatch):
    asked = []
    monkeypatch.setattr(_evaluation, "client_for", lambda server: asked.append(server) or ml)
    with matlane.connect(address) as other:
        made = other.convert(np.eye(2), "csr")
        for x in made, made.T, dataclasses.replace(made, values=np.ones(2)), copy.deepcopy(made):
            assert_close(x * 2, 2 * np.eye(2))
        assert not asked
        assert_close(-pickle.loads(pickle.dumps(made)), -np.eye(2))
    assert_close(-made, -np.eye(2))
    assert matlane.SparseTensor("coo", (1, 1), [2.0], indices=[[0], [0]]) @ np.ones(1) == 2
    assert asked == [None] * 3


def test_preloaded_borrowed_and_asyncio_handles(serve, tmp_path):
    np.save(tmp_path / "w.npy", np.eye(2))
    server = watched(serve, "--preload", tmp_path)

    async def main():
        async with matlane.aio.connect(server.address) as ml:
            with matlane.connect(server.address) as other:
                theirs = other.put(np.float32([[1, 2], [3, 4]]))
                w = pickle.loads(pickle.dumps(await ml.preloaded("w")))
                y = (await ml.borrow(theirs.token))[::-1, 0] @ w + theirs[0]
                z = await ml.put([1.0, 1.0]) - y
                assert (await ml.get(z)).tolist() == [-3, -2]

    asyncio.run(main())


def test_an_expression_leaves_only_its_result_on_the_server(serve):
    server = watched(serve)
    with matlane.connect(server.address) as ml:
        h = ml.put(np.ones((2, 2, 2), np.int32))
        kept = h[0, 1:, None], h / 2
        with pytest.raises(IndexError):
            h[0, 0, 5]
        assert metric(server, "matlane_resident_tensors") == 1 + len(kept)


def test_operators_end_a_compiled_graph(ml):
    h = ml.put(torch.eye(2))
    compiled = torch.compile(lambda x: ml.get((x + 1) @ h.T) * 2, backend="eager")
    assert compiled(torch.ones(2)).tolist() == [4, 4]


def test_the_manual(address, monkeypatch):
    monkeypatch.setenv("MATLANE_SERVER", address)
    assert run_page("arrays.md", without="paddle") == 4
