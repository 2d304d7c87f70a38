"""Mixed precision, torch.compile and torch.func."""

import asyncio

import numpy as np
import pytest
import scipy.sparse
import torch
from tensors import assert_close, masked_softmax
from torch.nn import functional

import matlane

pytestmark = pytest.mark.usefixtures("random")
FULL = scipy.sparse.csr_array(np.ones((4, 4)))

# Each operator, beside PyTorch's own.
PAIRS = {
    "gemm": (lambda ml, x, w: ml.gemm(x, w, bias=w[0]), lambda x, w: torch.addmm(w[0], x, w)),
    "sparse_matmul": (
        lambda ml, x, w: ml.sparse_matmul(w.to_sparse(), x),
        lambda x, w: torch.sparse.mm(w.to_sparse(), x),
    ),
    "attention": (
        lambda ml, x, w: ml.sparse_attention(x, w, w, FULL),
        lambda x, w: functional.scaled_dot_product_attention(x, w, w),
    ),
    "add": (lambda ml, x, w: ml.add(x, w), torch.add),
    "layer_norm": (
        lambda ml, x, w: ml.layer_norm(x, w[0], w[1]),
        lambda x, w: functional.layer_norm(x, (4,), w[0], w[1]),
    ),
    "softmax": (lambda ml, x, w: ml.softmax(x), lambda x, w: x.softmax(-1)),
}


@pytest.mark.parametrize("operator", PAIRS)
@pytest.mark.parametrize("lower", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("given", ["lower", torch.float32, torch.float64])
def test_autocast_casts_as_pytorch_does(ml, operator, lower, given):
    ours, theirs = PAIRS[operator]
    x = torch.randn(4, 4).to(lower if given == "lower" else given)
    w = torch.randn(4, 4, dtype=torch.promote_types(x.dtype, torch.float32))
    with torch.autocast("cpu", lower):
        actual, expected = ours(ml, x, w), theirs(x, w)
    assert actual.dtype == expected.dtype
    assert_close(actual, expected, 8 * torch.finfo(actual.dtype).eps)


def test_autocast_on_every_route(ml):
    # 1 + 2**-10 is 1 in bfloat16, so the difference is 0 only if the operands are cast.
    x, w = torch.tensor([[1.0, -1]], requires_grad=True), np.float32([[1 + 2**-10], [1]])
    handle, p = ml.put(w), ml.program()
    step = p.gemm(p.relu(p.input("x"), 1), handle)

    async def awaited():
        return await matlane.aio.Client(ml).gemm(x, handle)

    with torch.autocast("cpu"):
        results = [ml.gemm(x, w), ml.gemm(x, handle), asyncio.run(awaited())]
        results.append(p.run(x=x.detach(), outputs=step))
        assert ml.gemm(w.T, w).dtype == np.float32
        assert [(y.dtype, y.item()) for y in results] == [(torch.bfloat16, 0)] * 4
        sum(results[:3]).backward()
    assert x.grad.dtype == torch.float32 and x.grad.tolist() == [[3, 3]]


@pytest.mark.parametrize("resident", [False, True])
def test_a_learnt_scale_is_not_applied_in_float16(ml, resident):
    q = torch.tensor([[300, 300]]).half()
    k, v = torch.tensor([[300, 300], [300, 300], [-300, 0]]).half(), torch.tensor([[2], [4], [9]])
    k, v = (ml.put(x.half()) if resident else x.half() for x in (k, v))
    scale = torch.tensor(250.0, requires_grad=True)
    y = ml.sparse_attention(q, k, v, scipy.sparse.csr_array(np.ones((1, 3))), scale=scale)
    y.backward()
    assert (y.dtype, y.item(), scale.grad.item()) == (torch.float16, 3, 0)


@pytest.mark.parametrize("start", [0.0, 0.7])
def test_attention_gradients_leave_out_a_masks_zeros(ml, start):
    mask = scipy.sparse.bsr_array(np.kron(np.eye(2), np.tri(2)), blocksize=(2, 2))
    inputs = [torch.randn(4, 3, dtype=torch.float64, requires_grad=True) for _ in range(3)]
    inputs.append(torch.tensor(start, dtype=torch.float64, requires_grad=True))
    q, k, v, scale = inputs
    actual = ml.sparse_attention(q, k, v, mask, scale=scale)
    expected = masked_softmax(scale * q @ k.T, torch.tensor(mask.toarray() != 0)) @ v
    assert_close(actual, expected)
    gradients = (torch.autograd.grad(y.square().sum(), inputs) for y in (actual, expected))
    for ours, theirs in zip(*gradients, strict=True):
        assert_close(ours, theirs)


def test_float32_values_beside_float16_get_a_float32_gradient(ml):
    a = ml.sparse_coo_tensor([[0], [0]], np.float32([2**-10]), requires_grad=True)
    y = ml.sparse_matmul(a, torch.tensor([1024.0]).half())
    y.backward(torch.tensor([1024.0]).half())
    assert (y.dtype, y.item(), a.values.grad.item()) == (torch.float16, 1, 2**20)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_compiled_function_may_call_the_client(ml, backend):
    handle, p = ml.put(torch.eye(4)), ml.program()
    doubled = p.multiply(p.input("x"), 2)

    def model(x, scale):
        h = ml.layer_norm(ml.gemm(x.sin(), handle, activation="gelu")) * 2
        weights = ml.softmax(ml.masked_matmul(h, h.T, FULL))
        h = ml.add(ml.sparse_matmul(weights, h), ml.sparse_attention(h, h, h, FULL, scale=scale))
        constant = p.run(x=ml.get(ml.put(x.detach())), outputs=doubled)
        return (ml.relu(ml.reshape(h, (2, 8))).cos() + constant.sum()).sum()

    torch.compiler.reset()
    compiled = torch.compile(model, backend=backend)
    for _ in range(2):
        inputs = torch.randn(4, 4, requires_grad=True), torch.rand((), requires_grad=True)
        actual, expected = compiled(*inputs), model(*inputs)
        assert_close(actual, expected, 1e-5)
        for ours, theirs in zip(
            *(torch.autograd.grad(y, inputs) for y in (actual, expected)), strict=True
        ):
            assert_close(ours, theirs, 1e-5)


@pytest.mark.parametrize("transform", ["grad", "vmap", "jacrev", "jacfwd", "functionalize"])
def test_torch_func_is_refused_clearly(ml, transform):
    function = getattr(torch.func, transform)(lambda x: ml.relu(x).sum())
    with pytest.raises(matlane.Unimplemented, match=r"torch\.func"):
        function(torch.ones(2, 2))
