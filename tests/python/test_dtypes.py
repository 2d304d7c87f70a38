"""One table of cases, which every client must answer alike, wherever the operands are."""

import re
import subprocess
from typing import Any, NamedTuple

import numpy as np
import pytest
import scipy.sparse as sp
from servers import BIN, Server

import matlane

f16, f32, f64, i32, i64 = np.float16, np.float32, np.float64, np.int32, np.int64


class Refused(NamedTuple):
    message: str


class Case(NamedTuple):
    operator: str
    # In the order of the command's arguments.
    operands: dict[str, Any]
    # The last result, in its dense form.
    expected: Any
    options: dict[str, Any] = {}  # noqa: RUF012


def csr(rows, dtype=None):
    return sp.csr_array(np.array(rows, dtype))


def duplicates(values):
    return sp.coo_array((values, ([0] * len(values), [0] * len(values))), shape=(1, 1))


def product(a, b, expected, **options):
    return Case("sparse_matmul", {"a": a, "b": b}, expected, options)


def gemm(a, b, expected, **options):
    return Case("gemm", {"a": a, "b": b}, expected, options)


def attention(mask, expected, dtype=f32, **options):
    zeros, v = np.zeros((4, 1), dtype), dtype([[10], [20], [30], [40]])
    return Case(
        "sparse_attention", {"q": zeros, "k": zeros, "v": v, "mask": mask}, expected, options
    )


CAUSAL = sp.kron(sp.eye_array(2), sp.csr_array(np.tri(2)), format="bsr")
CAUSAL_MEANS = [[10], [15], [30], [35]]
BYTES = duplicates(np.uint8([200, 100]))
ONE = f16([[1]])

CASES = {
    "zeros_in_blocks": attention(CAUSAL, f32(CAUSAL_MEANS)),
    "stored_false": attention(CAUSAL.tocsr().astype(bool), f16(CAUSAL_MEANS), f16),
    "tiny_mask_values": attention(CAUSAL * 1e-60, f16(CAUSAL_MEANS), f16),
    "mask_of_zeros": attention(CAUSAL * 0, Refused("all are zero")),
    "attention_scale": attention(CAUSAL, Refused("scale is 1e+40"), scale=1e40),
    "int32_gemm": gemm(i32([[70000, 2]]), i32([[0], [1]]), f32([[2]]), dst_dtype="float32"),
    "int32_past_2048": gemm(i32([[2049]]), np.int8([[1]]), f32([[2049]]), dst_dtype="float32"),
    "integers_by_half": gemm(i64([[70000]]), f16([[0.5]]), f16([[35008]])),
    "float_by_bool": gemm(f32([[1.5, 2]]), np.array([[True], [False]]), f32([[1.5]])),
    "two_float_types": gemm(f32([[1]]), f64([[1]]), Refused("b is float64, but a is float32")),
    "huge_alpha": gemm(f32([[1e-30]]), f32([[1]]), Refused("alpha is 1e+40"), alpha=1e40),
    "large_scale": gemm(f16([[0.25]]), ONE, f16([[32768]]), scale=131072),
    "large_bias": gemm(f16([[-60000]]), ONE, f16([[10000]]), bias=i64([70000])),
    "tiny_bias": gemm(f32([[0]]), f32([[1]]), Refused("bias[0] is 1e-60"), bias=f64([1e-60])),
    "exact_int32_bias": gemm(
        np.int8([[2]]), np.int8([[3]]), i32([[13]]), bias=f64([7]), dst_dtype="int32"
    ),
    "inexact_int32_bias": gemm(
        np.int8([[2]]),
        np.int8([[3]]),
        Refused("bias[0] is 0.5"),
        bias=f64([0.5]),
        dst_dtype="int32",
    ),
    "large_c": Case(
        "sparse_matmul", {"a": csr([[1]]), "b": f16([-60000]), "c": f64([70000])}, f16([10000])
    ),
    "large_sparse_values": product(csr([[70000]]), f16([0.5]), f16([35008])),
    "small_sparse_values": product(csr([[2.0**-30]]), f16([1024]), f16([2.0**-20])),
    "tiny_sparse_values": product(csr([[0, 1e-50]]), f32([1, 1e30]), Refused("a[0, 1] is 1e-50")),
    "integer_matrix": product(csr([[1, 2]]), f32([0.5, 0.25]), f32([1])),
    "bool_matrix": product(csr([[True, True]]), f64([0.5, 0.25]), f64([0.75])),
    "integer_vector": product(csr([[0.5, 2]], f32), np.array([1, 3]), f32([6.5])),
    "integers_only": product(csr([[1, 2]]), np.array([1, 3]), f64([7])),
    "gradient": Case(
        "sparse_matmul_grad", {"a": csr([[70000]]), "b": f16([1]), "grad": f16([0.5])}, f16([35008])
    ),
    "added_mask": Case(
        "masked_matmul",
        {"x": f32([[0.5]]), "y": f32([[1]]), "mask": csr([[7]])},
        f32([[7.5]]),
        {"beta": 1},
    ),
    "positions_only": Case(
        "masked_matmul", {"x": f32([[2]]), "y": i64([[3]]), "mask": csr([[1e300]])}, f32([[6]])
    ),
    "integer_softmax": Case("softmax", {"x": csr([[3, 3]])}, f64([[0.5, 0.5]])),
    "large_number": Case("multiply", {"a": f16([0.25]), "b": 131072}, f16([32768])),
    "small_number": Case("multiply", {"a": 2.0**-30, "b": f16([1024])}, f16([2.0**-20])),
    "added_number": Case("add", {"a": f16([-60000]), "b": 70000}, f16([10000])),
    "huge_number": Case("multiply", {"a": f32([1e-30]), "b": 1e40}, Refused("b is 1e+40")),
    "number_by_integers": Case("multiply", {"a": i32([3]), "b": 0.5}, f64([1.5])),
    "integer_sum": Case(
        "add", {"a": i32([2**31 - 1]), "b": i64([2**60])}, i64([2**60 + 2**31 - 1])
    ),
    "integer_product": Case("multiply", {"a": np.int8([100]), "b": np.int8([3])}, np.int8([44])),
    "number_by_sparse": Case("multiply", {"a": csr([[3]], f32), "b": 0.5}, f32([[1.5]])),
    "integers_beside_half": Case("add", {"a": f16([0.5]), "b": i32([2])}, f16([2.5])),
    "integers_past_half": Case(
        "add", {"a": f16([1, 1]), "b": i32([1, 70000])}, Refused("b[1] is 70000")
    ),
    "large_slope": Case("relu", {"x": f16([-0.25])}, f16([-32768]), {"negative_slope": 131072}),
    "wide_weight": Case(
        "layer_norm",
        {"x": f16([-64, 64])},
        f16([10000, 1]),
        {"weight": f32([60000, 1]), "bias": f32([70000, 0])},
    ),
    "widened_duplicates": Case(
        "convert", {"x": BYTES}, i32([[300]]), {"layout": "csr", "dtype": "int32"}
    ),
    "duplicates_in_a_product": product(BYTES, f32([1]), f32([300])),
    "float_duplicates": product(duplicates(f32([3e38, 3e38])), f64([0.5]), f64([f32(3e38)])),
    "duplicates_that_overflow": Case(
        "convert", {"x": BYTES}, Refused("a sum that uint8 cannot hold"), {"layout": "csr"}
    ),
    "bool_duplicates": product(duplicates(np.array([True, True])), f32([3]), f32([3])),
}


def is_tensor(x):
    return isinstance(x, np.ndarray) or sp.issparse(x)


def tensors_of(case):
    return {name: x for name, x in (case.operands | case.options).items() if is_tensor(x)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds every tensor of the table as CASE-NAME."""
    path = tmp_path_factory.mktemp("operands")
    for label, case in CASES.items():
        for name, x in tensors_of(case).items():
            (sp.save_npz if sp.issparse(x) else np.save)(path / f"{label}-{name}", x)
    return path


@pytest.fixture(scope="module")
def address(folder):
    server = Server("--preload", str(folder))
    yield server.address
    server.kill()


def ask_python(ml, case, route):
    arguments = case.operands | case.options
    target = ml.program() if route == "computed" else ml
    try:
        for name, x in tensors_of(case).items():
            if route == "resident":
                arguments[name] = ml.put(x)
            elif route == "computed":
                # A cast that a step undoes, so that the operand does not exist before the run.
                other = "float64" if x.dtype != f64 else None
                arguments[name] = target.convert(target.convert(x, dtype=other), dtype=x.dtype)
        result = getattr(target, case.operator)(**arguments)
        result = result[-1] if isinstance(result, tuple) else result
        if route == "computed":
            result = target.run(outputs=result)
    except matlane.InvalidArgument as error:
        return Refused(str(error))
    return result.to_dense() if isinstance(result, matlane.SparseTensor) else result


def ask_program(command, output):
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=60)
    if done.returncode != 0:
        return Refused(done.stderr)
    with np.load(output) as arrays:
        return sp.load_npz(output).toarray() if "format" in arrays else next(iter(arrays.values()))


def as_text(label, case, folder, preloaded=False):
    text = {name: str(x) for name, x in (case.operands | case.options).items()}
    for name in tensors_of(case):
        (path,) = folder.glob(f"{label}-{name}.*")
        text[name] = f"preloaded:{path.stem}" if preloaded else str(path)
    return text


def check(answer, expected):
    if isinstance(expected, Refused):
        assert isinstance(answer, Refused), answer
        assert re.search(rf"\b{re.escape(expected.message)}", answer.message), answer
    else:
        assert not isinstance(answer, Refused), answer
        np.testing.assert_array_equal(answer, expected, strict=True)


every_case = pytest.mark.parametrize("label", CASES)
both_routes = pytest.mark.parametrize("route", ["inline", "resident"])


@both_routes
@every_case
def test_python(ml, label, route):
    check(ask_python(ml, CASES[label], route), CASES[label].expected)


@pytest.mark.parametrize("label", [label for label in CASES if "duplicates" not in label])
def test_operands_that_a_program_computes(ml, label):
    check(ask_python(ml, CASES[label], "computed"), CASES[label].expected)


# The CLI's resident tensors are the server's preloaded ones.
@both_routes
@every_case
def test_cli(address, folder, tmp_path, label, route):
    case, output = CASES[label], tmp_path / "y.npz"
    text = as_text(label, case, folder, preloaded=route == "resident")
    command = [BIN / "matlane", case.operator.replace("_", "-"), "--server", address]
    command += [text[name] for name in case.operands]
    command += [f"--{name.replace('_', '-')}={text[name]}" for name in case.options]
    if case.operator == "sparse_matmul_grad":
        command += ["-o", tmp_path / "da.safetensors"]
    check(ask_program([*command, "-o", output], output), case.expected)


@both_routes
@every_case
def test_cpp(address, folder, tmp_path, label, route):
    case, output = CASES[label], tmp_path / "y.npz"
    command = [BIN.parent / "tests/bin/cpp_caller", address, route, output, case.operator]
    command += [f"{name}={value}" for name, value in as_text(label, case, folder).items()]
    check(ask_program(command, output), case.expected)
