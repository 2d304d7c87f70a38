"""Gemm's vectors and activations, against NumPy and PyTorch."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F  # noqa: N812

import matlane


@pytest.mark.parametrize("k", [0, 1, 37])
def test_vectors_are_taken_as_by_matmul(ml, random, k):
    lefts, rights = [(k,), (3, k), (2, 0, k), (2, 1, 3, k)], [(k,), (k, 4), (5, k, 4)]
    for left, right in itertools.product(lefts, rights):
        if min(len(left), len(right)) > 1:
            continue
        a, b = random.normal(size=left), random.normal(size=right)
        shape = np.shape(a @ b)
        for c_shape in {(), shape[-1:], shape, (*shape[:-1], 1)[: len(shape)]}:
            c = random.normal(size=c_shape)
            np.testing.assert_allclose(
                ml.gemm(a, b, c, beta=2), a @ b + 2 * c, atol=1e-13, strict=True
            )
        # Transposing a vector changes nothing.
        a_t, b_t = (x.mT.copy() if x.ndim > 1 else x for x in (a, b))
        transposed = ml.gemm(a_t, b_t, trans_a=True, trans_b=True)
        np.testing.assert_allclose(transposed, a @ b, atol=1e-13, strict=True)


def test_vectors_in_a_program_with_resident_weights(ml, random):
    w, bias = random.integers(-9, 9, (6, 4)).astype(np.float32), np.float32([1, 2, 3, 4])
    x = np.arange(6, dtype=np.float32)
    p = ml.program()
    hidden = p.relu(p.gemm(p.input("x"), ml.put(w), bias=bias))
    y = p.subtract(1, p.gemm(hidden, [1, 0, 2, 1]))
    expected = 1 - np.maximum(x @ w + bias, 0) @ np.float32([1, 0, 2, 1])
    np.testing.assert_array_equal(p.run(x=x, outputs=y), expected, strict=True)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_activations(ml, random, dtype):
    functions = {"silu": F.silu, "gelu_tanh": lambda x: F.gelu(x, approximate="tanh")}
    for (name, function), rows in itertools.product(functions.items(), [1, 20]):
        a, b, bias = (torch.randn(shape).to(dtype) for shape in [(rows, 8), (8, 19), (19,)])
        expected = function(a.double() @ b.double() + bias.double()).to(dtype)
        torch.testing.assert_close(ml.gemm(a, b, bias=bias, activation=name), expected)


def test_refusals(cpu):
    vector, matrix = np.ones(3, np.int8), np.ones((3, 3), np.int8)
    for message, b, options in [
        (r"a has shape \[3\] and b has shape \[2\]: the inner", vector[:2], {}),
        (r"c has shape \[3\], which does not broadcast to \[\]", vector, {"c": vector}),
        ("format_out is nz, which needs two matrices", matrix, {"format_out": "nz"}),
        ("no activation but ReLU", matrix, {"activation": "silu"}),
    ]:
        with pytest.raises(matlane.InvalidArgument, match=message):
            cpu.gemm(vector, b, dst_dtype="int32", **options)
