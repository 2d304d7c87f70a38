"""The map functions, against PyTorch and NumPy."""

import itertools

import numpy as np
import pytest
import scipy.sparse as sp
import torch
import torch.nn.functional as F  # noqa: N812

import matlane

FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
INTEGERS = [torch.int64, torch.int32, torch.int8, torch.uint8]
SPECIALS = [0.0, -0.0, 0.5, -0.5, 1, -1, 2, -2, 3, -3, np.inf, -np.inf, np.nan]

# Of integers, these give floats.
REAL = (
    "sqrt",
    "rsqrt",
    "reciprocal",
    "exp",
    "expm1",
    "log",
    "log1p",
    "sin",
    "cos",
    "tanh",
    "erf",
    "sigmoid",
)
UNARY = {name: getattr(torch, name) for name in ("negative", "abs", "square", *REAL)}
UNARY |= {"silu": F.silu, "elu": F.elu, "gelu": F.gelu}
ARITHMETIC = {
    name: getattr(torch, name) for name in ("add", "subtract", "multiply", "maximum", "minimum")
}
PREDICATES = {"equal": torch.eq} | {
    name: getattr(torch, name)
    for name in [
        "not_equal",
        "less",
        "less_equal",
        "greater",
        "greater_equal",
        "logical_and",
        "logical_or",
        "logical_xor",
    ]
}
BINARY = ARITHMETIC | {"divide": torch.divide, "pow": torch.pow} | PREDICATES


def assert_same(actual, expected, label=""):
    torch.testing.assert_close(
        actual, expected, rtol=0, atol=0, equal_nan=True, msg=lambda text: f"{label}: {text}"
    )


def assert_rounded(actual, exact, dtype, label, atol=0):
    """`exact` is float64 or bool."""
    if exact.dtype == torch.bool:
        return assert_same(actual, exact, label)
    info = torch.finfo(dtype)
    rtol = info.eps * (1 if dtype.itemsize == 2 else 4)
    atol = max(atol, info.smallest_normal * info.eps)
    torch.testing.assert_close(
        actual,
        exact.to(dtype),
        rtol=rtol,
        atol=atol,
        equal_nan=True,
        msg=lambda text: f"{label}: {text}",
    )
    zeros = exact == 0
    if label not in ("maximum", "minimum", "gelu", "gelu_tanh"):
        assert torch.equal(actual[zeros].signbit(), exact[zeros].signbit()), label


def floats(dtype, *shape):
    return (torch.randn(shape, dtype=torch.float64) * 3).to(dtype)


def integers(random, dtype, *shape):
    if dtype == torch.bool:
        return torch.from_numpy(random.random(shape) < 0.5)
    info = torch.iinfo(dtype)
    wide = random.integers(info.min, info.max, shape, endpoint=True)
    return torch.tensor(np.where(random.random(shape) < 0.5, wide, wide % 3)).to(dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_of_one_operand(ml, random, dtype):
    x = torch.cat([torch.tensor(SPECIALS, dtype=dtype), floats(dtype, 90)])
    # PyTorch's own negative tail of GELU is only accurate in absolute terms.
    cancelled = 16 * torch.finfo(torch.promote_types(dtype, torch.float32)).eps
    for name, function in UNARY.items():
        atol = cancelled if name == "gelu" else 0
        assert_rounded(getattr(ml, name)(x), function(x.double()), dtype, name, atol)
    exact = F.gelu(x.double(), approximate="tanh")
    assert_rounded(ml.gelu(x, "tanh"), exact, dtype, "gelu_tanh", cancelled)
    assert_rounded(ml.elu(x, 0.25), F.elu(x.double(), 0.25), dtype, "elu")
    assert_same(ml.logical_not(x), torch.logical_not(x))


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_of_two_operands(ml, random, dtype):
    x = torch.cat([torch.tensor(SPECIALS, dtype=dtype), floats(dtype, 4)])
    for name, function in BINARY.items():
        exact = function(x.double()[:, None], x.double())
        assert_rounded(getattr(ml, name)(x[:, None], x), exact, dtype, name)


@pytest.mark.parametrize("dtype", FLOATS)
def test_where_and_clip(ml, dtype):
    x = torch.tensor(SPECIALS[::2], dtype=dtype)
    a, b, c = x[:, None, None], x[:, None], x
    assert_same(ml.clip(a, b, c), torch.clamp(a, b, c))
    assert_same(ml.clip(a, b), torch.clamp(a, b))
    assert_same(ml.clip(a, max=c), torch.clamp(a, max=c))
    assert_same(ml.clip(x, -1, 2.5), torch.clamp(x, -1, 2.5))
    assert_same(ml.clip(x), x)
    assert_same(ml.where(c > 0, a, b), torch.where(c > 0, a, b))
    assert_same(ml.where(c > 0, 7, b), torch.where(c > 0, 7, b))
    tiny = torch.tensor([1e-300, 0, np.nan, -0.0, -1, 0, 3], dtype=torch.float64)
    for condition in tiny, tiny.to(dtype), torch.tensor([2**40, 0, 1, 0, -1, 0, 256]):
        assert_same(ml.where(condition, a, b), torch.where(condition != 0, a, b))
        ids = torch.arange(7) + 2**60
        assert_same(ml.where(condition, ids, 1), torch.where(condition != 0, ids, 1))


def test_broadcasting(ml, random):
    for _ in range(40):
        shape = random.choice([0, 1, 2, 3, 17], random.integers(5), p=[0.04, 0.2, 0.3, 0.3, 0.16])

        def operand(shape=shape):
            own = [n if random.random() < 0.6 else 1 for n in shape[random.integers(2) :]]
            return floats(torch.float32, *own)

        a, b, c = operand(), operand(), operand()
        assert_same(ml.subtract(a, b), a - b)
        assert_same(ml.less(a, b), a < b)
        assert_same(ml.where(c > 0, a, b), torch.where(c > 0, a, b))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int32, torch.int64])
def test_tensors_of_many_tiles(cpu, random, dtype):
    for shape in (3, 40_001), (9001, 5), (70, 600):
        x, row, column = (
            torch.from_numpy(random.integers(-99, 99, s)).to(dtype)
            for s in (shape, shape[1], (shape[0], 1))
        )
        assert_same(cpu.subtract(column, x), column - x)
        assert_same(cpu.clip(x, row, column), torch.clamp(x, row, column))
        assert_same(cpu.where(row > 0, column, x), torch.where(row > 0, column, x))
        assert_same(cpu.logical_xor(x > 0, column > 0), (x > 0) ^ (column > 0))


@pytest.mark.parametrize("dtype", FLOATS[:2])
def test_common_exponents(ml, random, dtype):
    x = torch.cat([torch.tensor(SPECIALS, dtype=dtype), floats(dtype, 30)])
    for exponent in 0, 1, 2, 2.0, 3, 0.5, -0.5, -1, -2, 4, 1.5:
        assert_rounded(ml.pow(x, exponent), x.double() ** exponent, dtype, f"pow {exponent}")
    whole = torch.arange(-12, 13, dtype=dtype)
    powers = torch.arange(7)[:, None]
    assert_same(ml.pow(whole, powers), (whole.long() ** powers).to(dtype))


@pytest.mark.parametrize("dtype", [*INTEGERS, torch.bool])
def test_integers(ml, random, dtype):
    a = integers(random, dtype, 3, 21)
    for other in [*INTEGERS, torch.bool]:
        b = integers(random, other, 21)
        # PyTorch would give int16, which the server lacks.
        left = a.int() if {dtype, other} == {torch.int8, torch.uint8} else a
        for name, function in (ARITHMETIC | PREDICATES).items():
            if name == "subtract" and torch.bool in (dtype, other):
                continue
            assert_same(getattr(ml, name)(a, b), function(left, b), f"{name} {other}")
        assert_same(ml.where(b, a, b), torch.where(b != 0, left, b))
    if dtype != torch.bool:
        for name in "negative", "abs", "square":
            assert_same(getattr(ml, name)(a), UNARY[name](a), name)
        assert_same(ml.clip(a, 1, 100), torch.clamp(a, 1, 100))


def test_int64_is_exact(ml):
    ids = np.array([2**53, 2**53 + 1, 2**63 - 1, -(2**63)])
    same = np.testing.assert_array_equal
    same(ml.add(ids, 1), ids + 1, strict=True)
    same(ml.multiply(ids, 2**31 + 1), ids * (2**31 + 1), strict=True)
    same(ml.equal(ids, 2**53 + 1), [False, True, False, False])
    same(ml.maximum(ids, 2**53 + 1), np.maximum(ids, 2**53 + 1), strict=True)
    same(ml.less(np.int8([-1, 127]), 300), [True, True])


def test_functions_that_make_floats_of_integers(ml):
    x = torch.tensor([0, 1, 7, 20])
    torch.testing.assert_close(ml.divide(x, x.flip(0)), x / x.flip(0))
    torch.testing.assert_close(ml.divide(x, 2), x / 2)
    for name in REAL:
        torch.testing.assert_close(getattr(ml, name)(x), UNARY[name](x))


def test_comparisons_take_any_two_dtypes(ml):
    values = torch.tensor([0, 1, 0.1, 3, 100.5], dtype=torch.float64)
    for first, second in itertools.combinations([*FLOATS, *INTEGERS, torch.bool], 2):
        a, b = values.to(first)[:, None], values.to(second)
        assert_same(ml.less_equal(a, b), a.double() <= b.double(), f"{first} {second}")
    assert ml.equal(np.float32([0.1]), 0.1).all()
    assert ml.equal(np.float32([0.1]), [0.1]).all()
    assert ml.logical_and(np.float16([1]), 1e-300).all()


@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr"])
def test_only_stored_values_change(ml, random, layout):
    x = sp.random_array((6, 4), density=0.5, dtype=np.float32, rng=random, format="csr")
    x = ml.convert(x, layout, **({"blocksize": (2, 2)} if layout == "bsr" else {}))
    v = x.values
    positive = ml.greater(x, 0.5)
    for result, expected in [
        (ml.exp(x), np.exp(v)),
        (ml.subtract(1, x), 1 - v),
        (ml.pow(x, 3), v**3),
        (ml.maximum(x, ml.cos(x)), np.maximum(v, np.cos(v))),
        (ml.clip(x, 0.25, 0.75), np.clip(v, 0.25, 0.75)),
        (positive, v > 0.5),
        (ml.logical_not(positive), v <= 0.5),
        (ml.where(positive, x, -1), np.where(v > 0.5, v, -1)),
    ]:
        assert result.layout == layout
        np.testing.assert_allclose(result.values, expected, rtol=1e-6, strict=True)
        assert (ml.with_values(result, v).to_dense() == x.to_dense()).all()


def test_sparse_integers(ml):
    twice = sp.coo_array((np.uint8([200, 100]), ([0, 0], [1, 1])), shape=(1, 2))
    assert ml.equal(twice, 300).values.tolist() == [True]
    np.testing.assert_array_equal(ml.negative(twice).values, [-300.0], strict=True)
    assert ml.exp(sp.csr_array((2, 3))).nnz == 0


ONES = np.ones((2, 3), np.float32)
BYTES = np.int8([1, 2])
REFUSALS = {
    r"a has shape \[2, 3\] and condition has shape \[2\]": lambda ml: ml.where([1, 0], ONES, 0),
    r"min has shape \[2\] and max has shape \[3\]": lambda ml: ml.clip(0, BYTES, ONES[0]),
    "b is float64, but a is float32": lambda ml: ml.divide(ONES, ONES.astype(np.float64)),
    "max is 1e[+]40, which float32": lambda ml: ml.clip(ONES, 0, 1e40),
    "alpha is 1e[+]40": lambda ml: ml.elu(ONES, 1e40),
    "b is 300, which int8 cannot hold": lambda ml: ml.where([1, 0], BYTES, 300),
    "min is -1, which uint8 cannot hold": lambda ml: ml.clip(np.uint8([1]), -1),
    "b must be int8": lambda ml: ml.add(BYTES, [1, 300]),
    "a is int8, but must be float64": lambda ml: ml.pow(BYTES, 2),
    "a is bool, which subtract does not take": lambda ml: ml.subtract(ONES > 0, True),
    "use logical_not": lambda ml: ml.negative(ONES > 0),
    "with a sparse a it must be a scalar": lambda ml: ml.maximum(sp.csr_array(ONES), ONES),
    "a and b are both sparse": lambda ml: ml.less(sp.csr_array(ONES), sp.csr_array(np.triu(ONES))),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(cpu, message):
    with pytest.raises(matlane.InvalidArgument, match=message):
        REFUSALS[message](cpu)


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_program_gives_what_its_calls_give(ml, random, dtype):
    x, w, g = floats(dtype, 5, 8), floats(dtype, 8, 19), floats(dtype, 5, 19)
    ids = integers(random, torch.int64, 19)

    def compute(on, x):
        y = on.divide(g, on.add(on.abs(on.gemm(x, w, activation="silu")), 1))
        y = on.where(g > 0, -2, on.subtract(1, on.sin(y)))
        inside = on.logical_and(on.greater(on.tanh(y), 0), on.not_equal(on.multiply(ids, 3), 0))
        return on.multiply(on.clip(g, on.exp(g), on.where(inside, y, 4)), on.less(ids, 2))

    p = ml.program()
    assert_same(p.run(x=x, outputs=compute(p, p.input("x")), reproducible=True), compute(ml, x))


def test_computed_ids_index_a_table(ml):
    table, ids = np.float32([[0], [10], [20]]), np.int32([[1, 0]])
    p = ml.program()
    rows = p.take(table, p.add(p.input("ids"), p.input("shift")))
    assert p.run(ids=ids, shift=1, outputs=rows).tolist() == [[[20], [10]]]
    assert ml.take(table, ml.add(ids, 1)).tolist() == [[[20], [10]]]
