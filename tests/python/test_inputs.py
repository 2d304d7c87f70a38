"""What users hold, what they get back, and what is refused."""

import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
import torch
from servers import ROOT
from tensors import assert_close, scipy_sparse

import matlane
from matlane._calls import call as calls


def read_only(x):
    return np.frombuffer(x.tobytes()).reshape(x.shape)


FORMS = {
    "list": np.ndarray.tolist,
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "fortran": np.asfortranarray,
    "read-only": read_only,
    "big-endian": lambda x: x.astype(">f8"),
    "big-endian fortran": lambda x: x.astype(">f8", order="F"),
    "unaligned": lambda x: np.frombuffer(b"." + x.tobytes(), offset=1).reshape(x.shape),
    "matrix": lambda x: scipy.sparse.csr_matrix(x).todense(),
    "torch view": lambda x: torch.from_numpy(x.T.copy()).T,
    "torch negative view": lambda x: torch.from_numpy(-x)._neg_view(),
}


@pytest.mark.parametrize("form", FORMS)
def test_dense_forms(ml, random, form):
    a, b = random.standard_normal((3, 4)), random.standard_normal((4, 5))
    y = ml.gemm(FORMS[form](a), FORMS[form](b))
    assert_close(y, a @ b)
    assert torch.is_tensor(y) == form.startswith("torch")
    assert_close(ml.get(ml.put(FORMS[form](a))), a, 0)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("format", ["bsr", "coo", "csc", "csr", "dia", "dok", "lil"])
def test_scipy_formats(ml, random, format, kind):
    a = getattr(scipy.sparse, f"{format}_{kind}")(scipy_sparse(random, 6, 4))
    b = random.standard_normal((4, 3), np.float32)
    y = ml.sparse_matmul(a, b)
    assert y.dtype == np.float32
    assert_close(y, a @ b, 1e-5)


def test_scipy_vectors_and_integers(ml):
    for vector in scipy.sparse.coo_array, scipy.sparse.csr_array:
        assert_close(ml.softmax(vector(np.array([0, 3, 0, 3]))), [0, 0.5, 0, 0.5])


def test_uncoalesced_and_hybrid_pytorch_coo(ml):
    values = torch.tensor([[1.0, 2], [3, 4], [5, 6]])
    x = torch.sparse_coo_tensor([[2, 0, 2]], values, (3, 2), check_invariants=True)
    assert_close(ml.convert(x, torch.strided), x.to_dense(), 0)
    assert_close(ml.softmax(x, 1), torch.sparse.softmax(x, 1), 1e-6)


@pytest.mark.parametrize("library", [np.asarray, torch.from_numpy])
def test_a_transposed_view_is_a_flag_and_no_copy(library):
    stored = np.ones((2, 3, 4))
    view = library(stored).swapaxes(1, 2)
    call = calls.Call("Gemm", {"a": view, "b": view}, {"trans_a": False, "trans_b": True}, {})
    request = calls.to_request(call, torch=False)
    sent = matlane._schema.message("GemmRequest").FromString(request.parameters)
    assert (sent.trans_a, sent.trans_b) == (True, False)
    for _, operand in request.operands:
        data = operand.parts["dense"].data
        assert (
            data.shape == (2, 3, 4) and data.flags.c_contiguous and np.shares_memory(data, stored)
        )


def test_results_are_writable_and_their_own(ml, random):
    mask = scipy_sparse(random, 4, 4)
    before = mask.copy()
    result = ml.softmax(mask)
    for array in result.values, result.plain_indices, result.compressed_indices, ml.relu([1.0]):
        array[:] = 0
    np.testing.assert_array_equal(mask.indices, before.indices)
    np.testing.assert_array_equal(mask.indptr, before.indptr)


def test_dtypes_that_yield(ml, random):
    half = np.ones((2, 2), np.float16)
    assert ml.gemm([[1, 2]], half, np.ones(2), bias=[1, 2]).tolist() == [[5, 6]]
    assert ml.gemm([[1, 2]], half).dtype == np.float16
    assert ml.gemm([[1]], [[2]]).dtype == np.float64
    assert ml.multiply(half, np.float64(2)).dtype == np.float16
    assert ml.gemm([[1, 2]], np.int8([[3], [4]]), dst_dtype=torch.int32).tolist() == [[11]]
    eye = scipy.sparse.eye_array(2)
    assert ml.with_values(eye.astype("f4"), [1, 2]).dtype == np.float32
    assert ml.sparse_matmul(eye, torch.ones(2, dtype=torch.bfloat16)).dtype == torch.bfloat16
    assert ml.sparse_matmul(eye, np.ones(2, ml_dtypes.bfloat16)).dtype == ml_dtypes.bfloat16
    assert ml.sparse_coo_tensor(np.uint16([[1]]), np.int16([7])).values.dtype == np.int32


def test_parameters_from_numpy_and_pytorch(ml):
    y = ml.gemm([[2]], [[3]], alpha=torch.tensor([2.0]), beta=np.float32(1), trans_a=np.True_)
    assert y.tolist() == [[12]]
    assert ml.reshape([1.0, 2], torch.Size([2, 1])).shape == (2, 1)
    assert ml.softmax([[0.0, 1]], axis=np.int64(0), priority=3, name="é\n", reproducible=True).all()
    assert matlane.last_stats().batch_size >= 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ml: ml.add(np.ones(2, "f4"), np.ones(2)), "cast b to float32, or a to float64"),
        (lambda ml: ml.relu(np.ones(2, complex)), "has dtype complex128"),
        (lambda ml: ml.gemm([[1], [2, 3]], [[1]]), "a is not an array"),
        (lambda ml: ml.gemm([[1]], "x.npy"), "b has dtype str"),
        (lambda ml: ml.gemm(np.ones((3, 2)).T, np.ones((4, 5))), "a has shape [2, 3]"),
        (lambda ml: ml.gemm(np.int8([[1]]), np.int8([[1]]), bias=[300]), "dst_dtype"),
        (lambda ml: ml.gemm([[1]], None), "b is None"),
        (lambda ml: ml.softmax(np.ma.masked_equal([1.0, 2], 2)), "x has masked elements"),
        (lambda ml: ml.gemm([[0.5]], np.int8([[1]])), "a must be int8"),
        (lambda ml: ml.gemm([[1]], [[1]], activation="tanh"), "one of relu, gelu"),
        (lambda ml: ml.gemm([[1]], [[1]], alpha="two"), "alpha is not valid"),
        (lambda ml: ml.softmax([1], axis=0.5), "axis is not valid"),
        (lambda ml: ml.softmax([1], priority=99), "priority"),
        (lambda ml: ml.softmax([1], traceparent="x\r\ny"), "W3C"),
        (lambda ml: ml.convert([1], "ell"), "layout is 'ell'"),
        (lambda ml: ml.convert(np.uint64([2**63])), "does not fit int64"),
        (lambda ml: ml.sparse_coo_tensor([[0.5]], [1]), "indices"),
        (lambda ml: ml.sparse_coo_tensor([[12]], [1], [10]), "indices[0, 0] is 12"),
        (lambda ml: matlane.packed("bmm3", [1], 1, 1), "use is 'bmm3'"),
        (lambda ml: matlane.SparseTensor("csr", (1, 1), [1]), "compressed_indices is missing"),
    ],
)
def test_refusals(ml, call, message):
    with pytest.raises(matlane.InvalidArgument, match=re.escape(message)):
        call(ml)


def test_other_errors(ml):
    with pytest.raises(TypeError, match="transa"):
        ml.gemm([[1]], [[1]], transa=True)
    with pytest.raises(matlane.ResourceExhausted) as refusal:
        ml.gemm(np.ones((10**6, 1), "f4"), np.ones((1, 10**6), "f4"))
    assert refusal.value.retry_after is None
    with pytest.raises(matlane.DeadlineExceeded):
        ml.relu([1], timeout=0)
    assert ml.relu([1], timeout=float("inf")) == 1
    ml.close()
    with pytest.raises(matlane.FailedPrecondition, match="closed"):
        ml.relu([1])


def test_the_optional_packages_are_optional(address):
    program = f"""
import sys
sys.modules["ml_dtypes"] = None
import matlane
ml = matlane.connect({address!r})
assert ml.softmax(ml.convert([[1.0, 0, 1]], "csr")).to_dense().tolist() == [[0.5, 0, 0.5]]
assert not {{"scipy", "torch"}} & sys.modules.keys()
try:
    ml.convert([1.0], dtype="bfloat16")
except matlane.Error as error:
    print(error)
"""
    run = subprocess.run(
        [sys.executable, "-c", program], cwd=ROOT / "client/python", capture_output=True, text=True
    )
    assert (run.returncode, run.stderr) == (0, "")
    assert "install ml_dtypes" in run.stdout


@pytest.mark.parametrize(("x", "number"), [(1000, 1e-8), (0.25, 131072), (0.5, [-70_000])])
def test_a_number_beyond_float16_takes_part_in_float32(ml, x, number):
    y = ml.multiply(np.float16([x]), number)
    assert y.dtype == np.float16 and y == np.float16(np.multiply(x, number))


@pytest.mark.parametrize(
    ("dtype", "number"), [("float16", 70000), ("float16", 1e-9), ("float32", 1e-50)]
)
def test_a_list_is_refused_if_its_cast_would_destroy_a_value(ml, dtype, number):
    with pytest.raises(matlane.InvalidArgument, match=rf"b\[0, 1\] is {number}, which {dtype}"):
        ml.gemm(np.ones((1, 1), dtype), [[1, number]])


def test_a_program_types_lists_as_single_calls_do(ml):
    def layers(on, x):
        h = on.sparse_matmul(on.convert(np.eye(2), "csr"), x)
        return on.gemm(on.multiply(on.reshape([2.0], ()), on.add(h, [1, 2])), [[1], [1]])

    x, p = np.float16([[1, 2], [3, 4]]), ml.program()
    for y in layers(ml, x), p.run(x=x, outputs=layers(p, p.input("x"))):
        assert y.dtype == np.float16 and y.tolist() == [[12], [20]]


@pytest.mark.parametrize("library", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("dtype", ["int16", "uint16", "uint32", "uint64"])
def test_integers_that_the_server_lacks_are_widened_exactly(ml, library, dtype):
    values = [np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**63 - 1)]
    assert ml.get(ml.put(library(np.array(values, dtype)))).tolist() == values


@pytest.mark.parametrize("layout", ["coo", "csr"])
@pytest.mark.parametrize(
    ("values", "dtype", "total"),
    [
        (np.uint8([200, 100]), "int32", 300),
        (np.array([True, True]), "float32", 1),
        (np.float64([70001, -70000]), "float16", 1),
    ],
)
def test_put_combines_duplicates_without_loss(ml, layout, values, dtype, total):
    parts = {"indices": [[0, 0], [0, 0]]}
    if layout == "csr":
        parts = {"compressed_indices": [0, 2], "plain_indices": [0, 0]}
    x = ml.get(ml.put(matlane.SparseTensor(layout, (1, 1), values, **parts), dtype=dtype))
    assert (x.dtype, x.values.tolist()) == (dtype, [total])


def test_to_dense_does_not_wrap_a_sum():
    def dense(*values):
        return matlane.SparseTensor("coo", (1,), np.uint8(values), indices=[[0, 0]]).to_dense()

    assert dense(200, 55) == 255
    with pytest.raises(matlane.InvalidArgument, match="sum to 300, which uint8"):
        dense(200, 100)


@pytest.mark.parametrize(
    "use", [np.argmax, np.sum, np.asarray, np.size, np.exp, lambda x: np.array_equal(x, 1)]
)
def test_numpy_takes_no_tensor_for_a_scalar(ml, use):
    x = np.float32([[1, 2], [3, 4]])
    sparse = ml.convert(x, "csr")
    tensors = ml.put(sparse), sparse, ml.convert(x, "nz"), matlane.compress(x)
    for tensor in (*tensors, ml.program().relu(x)):
        with pytest.raises(TypeError, match=type(tensor).__name__):
            use(tensor)
    assert {np.shape(tensor) for tensor in tensors} == {(2, 2)}


@pytest.mark.parametrize("shape", [(2.0, 2), ([2], 2), 2])
def test_a_sparse_shape_must_be_integers(shape):
    with pytest.raises(matlane.InvalidArgument, match="must be a sequence of integers"):
        matlane.SparseTensor("coo", shape, [1.0], indices=[[0], [0]])
