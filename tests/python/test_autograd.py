"""Gradients through the server against those of the same function in dense PyTorch."""

import dataclasses

import numpy as np
import pytest
import scipy.sparse
import torch
from tensors import LAYOUTS, assert_close, blocky, leaves, masked_softmax, torch_sparse
from torch.nn import functional

import matlane

pytestmark = pytest.mark.usefixtures("random")


def assert_same_gradients(actual, expected, inputs, tolerance=1e-11):
    actual = actual.to_dense()
    assert_close(actual, expected, tolerance)
    seed = torch.randn_like(actual)
    mine = torch.autograd.grad(actual, inputs, seed, retain_graph=True)
    theirs = torch.autograd.grad(expected, inputs, seed.to(expected.dtype), retain_graph=True)
    for one, other in zip(mine, theirs, strict=True):
        assert other.any()
        assert_close(one, other, tolerance)


def learnt_sparse(ml, layout):
    """A sparse tensor whose values are a leaf, and where it stores elements."""
    m = blocky()
    x = ml.convert(torch_sparse(m, layout))
    x.values.requires_grad_()
    return x, m != 0


@pytest.mark.parametrize("activation", [None, "relu", "gelu"])
@pytest.mark.parametrize("trans", [(False, False), (True, False), (False, True), (True, True)])
@pytest.mark.parametrize("batches", [((), ()), ((2, 1), (3,)), ((2,), ())])
def test_gemm(ml, activation, trans, batches):
    a_shape = batches[0] + ((4, 3) if trans[0] else (3, 4))
    b_shape = batches[1] + ((5, 4) if trans[1] else (4, 5))
    inputs = a, b, c, bias, scale = leaves(a_shape, b_shape, (3, 1), 5, 5)
    options = dict(trans_a=trans[0], trans_b=trans[1], bias=bias, scale=scale)
    y = ml.gemm(a, b, c, alpha=2, beta=3, activation=activation, **options)
    z = 2 * scale * ((a.mT if trans[0] else a) @ (b.mT if trans[1] else b)) + 3 * c + bias
    assert_same_gradients(y, getattr(functional, activation)(z) if activation else z, inputs)


@pytest.mark.parametrize("form", [np.asarray, matlane.compress, "put", "zn"])
def test_gemm_with_frozen_int8_weights(ml, random, form):
    weights = random.integers(-5, 5, (4, 5), np.int8)
    form = {"put": ml.put, "zn": lambda b: ml.convert(b, "zn")}.get(form, form)
    inputs = a, scale = leaves((3, 4), (), dtype=torch.float32)
    y = ml.gemm(a, form(weights), offset_b=2, scale=scale)
    assert_same_gradients(y, scale * a @ torch.tensor(weights - 2.0).float(), inputs, 1e-5)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 2**-7), (torch.bfloat16, 2**-4)])
def test_half_gemm(ml, dtype, tolerance):
    inputs = a, b, bias = leaves((3, 4), (4, 5), 5, dtype=dtype)
    expected = functional.gelu(a.double() @ b.double() + bias)
    assert_same_gradients(ml.gemm(a, b, bias=bias, activation="gelu"), expected, inputs, tolerance)


@pytest.mark.parametrize("use", ["bmm1", "bmm1_grad2", "bmm2", "bmm2_grad2", "shared by heads"])
def test_strided_batch_matmul(ml, use):
    if use == "shared by heads":
        parameters = {**matlane.packed("bmm1", [2, 0, 1], 2, 2), "stride_b": [0, 0, 0]}
    else:
        parameters = matlane.packed(use, [2, 0, 1], 2, 2)
    inputs = leaves((3, 4), 13)
    assert torch.autograd.gradcheck(
        lambda a, b: ml.strided_batch_matmul(a, b, **parameters), inputs
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_sparse_operators(ml, layout):
    s, stored = learnt_sparse(ml, layout)
    m, w = s.to_dense(), s.values
    x, y, v, scale = leaves((2, 6, 4), (2, 9, 4), (2, 9, 3), ())

    sampled = ml.masked_matmul(x, y.mT, s, alpha=2, beta=3)
    assert_same_gradients(sampled, 2 * (x @ y.mT) * stored + 3 * m, [x, y, w])
    for axis in 0, -1:
        assert_same_gradients(ml.softmax(s, axis), masked_softmax(m, stored, axis), [w])
    assert_same_gradients(ml.sparse_matmul(s, y, x, alpha=2, beta=3), 2 * m @ y + 3 * x, [w, x, y])
    assert_same_gradients(ml.sparse_matmul(s, x[0, :, 0], trans_a=True), m.T @ x[0, :, 0], [w, x])
    expected = masked_softmax(scale * x @ y.mT, stored) @ v
    fused = ml.sparse_attention(x, y, v, s, scale=scale)
    assert_same_gradients(fused, expected, [x, y, v, scale])
    chained = ml.sparse_matmul(ml.softmax(ml.masked_matmul(scale * x, y, s, trans_y=True)), v)
    assert_same_gradients(chained, expected, [x, y, v, scale])
    assert_same_gradients(ml.with_values(s, ml.values(s) ** 2), m * m, [w])
    assert_same_gradients(ml.gelu(ml.multiply(s, scale)), functional.gelu(m * scale), [w, scale])
    assert_same_gradients(ml.multiply(s, ml.relu(s, 0.1)), m * functional.leaky_relu(m, 0.1), [w])
    for other in (*LAYOUTS, "dense"):
        converted = ml.convert(s, other, blocksize=3 if other[0] == "b" else None)
        assert_same_gradients(converted, m, [w])


def test_a_learnt_scale_beside_resident_operands(ml):
    (scale,) = leaves(())
    q, stored = torch.randn(3, 2).double(), torch.ones(3, 3).tril() > 0
    actual = ml.sparse_attention(*[ml.put(q)] * 3, stored.to_sparse(), scale=scale)
    assert_same_gradients(actual, masked_softmax(scale * q @ q.T, stored) @ q, [scale])


def test_a_mask_that_gives_only_positions_gets_zeros(ml):
    s, _ = learnt_sparse(ml, "csr")
    x, y = torch.randn(6, 4).double(), torch.randn(9, 4).double()
    for result in ml.masked_matmul(x, y.T, s).values, ml.sparse_attention(x, y, y, s):
        (gradient,) = torch.autograd.grad(result.sum(), s.values)
        assert gradient.shape == s.values.shape and not gradient.any()


def test_dense_glue(ml):
    inputs = x, weight, bias = leaves((3, 4), 4, 4)
    y = ml.softmax(ml.reshape(ml.add(ml.layer_norm(x, weight, bias), ml.relu(x)), (2, 6)), 0)
    z = functional.layer_norm(x, (4,), weight, bias) + x.relu()
    assert_same_gradients(y, z.reshape(2, 6).softmax(0), inputs)
    assert_same_gradients(ml.convert(x.relu(), "csr"), x.relu(), [x])


def test_unsorted_duplicates_get_their_own_gradients(ml):
    (values,) = leaves(4)
    rows, columns = torch.tensor([0, 0, 0, 1]), torch.tensor([2, 0, 2, 1])
    m = torch.zeros(2, 3).double().index_put((rows, columns), values, accumulate=True)
    built = ml.sparse_compressed_tensor([0, 3, 4], columns, values, layout="csr")
    assert_same_gradients(built, m, [values])
    assert_same_gradients(ml.sparse_coo_tensor(torch.stack([rows, columns]), values), m, [values])
    raw = dataclasses.replace(
        built, compressed_indices=[0, 3, 4], plain_indices=columns, values=values
    )
    b = torch.randn(3, 2).double()
    assert_same_gradients(ml.sparse_matmul(raw, b), m @ b, [values])
    assert_same_gradients(ml.softmax(raw), masked_softmax(m, m != 0), [values])
    assert_same_gradients(ml.gelu(raw), functional.gelu(m), [values])


def test_constructor_with_batches_blocks_and_dense_dimensions(ml):
    def build(values):
        offsets, plain = [[0, 2, 3], [0, 0, 3]], [[1, 0, 1], [1, 0, 1]]
        return ml.sparse_compressed_tensor(offsets, plain, values, layout="bsc").values

    assert torch.autograd.gradcheck(build, leaves((2, 3, 1, 2, 2)))


def test_requires_grad_makes_a_leaf(ml):
    x = ml.sparse_compressed_tensor([0, 2], [1, 0], [3.0, 4], layout="csr", requires_grad=True)
    ml.sparse_matmul(x, [10, 20]).sum().backward()
    assert x.values.grad.tolist() == [10, 20]
    with pytest.raises(matlane.InvalidArgument, match="float values"):
        ml.sparse_coo_tensor([[0]], [1], requires_grad=True)


@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_a_pytorch_sparse_leaf_gets_a_sparse_gradient(ml, layout):
    m, b = blocky(), torch.randn(9, 2).double()
    a = torch_sparse(m, layout).requires_grad_()
    ml.sparse_matmul(a, b).sum().backward()
    assert a.grad.layout == a.layout
    assert_close(a.grad, b.sum(1) * (m != 0))


def test_gradients_flow_through_pytorch_constructors(ml):
    (values,) = leaves(3)
    coo = torch.sparse_coo_tensor([[0, 0, 0], [1, 0, 1]], values, (1, 2), check_invariants=True)
    csr = torch.sparse_csr_tensor([0, 3], [0, 1, 3], values, (1, 4), check_invariants=True)
    for a, b, expected in (coo, [1, 10], [10, 1, 10]), (csr, [1, 2, 3, 4], [1, 2, 4]):
        assert torch.autograd.grad(ml.sparse_matmul(a, b), values)[0].tolist() == expected


def test_sparse_gradients_are_never_dense(ml):
    # The dense matrix would take 4 TB.
    n = 10**6
    x = torch.ones(n, 1, requires_grad=True)
    graph = scipy.sparse.coo_array(([1, 1], ([0, 0], [1, n - 1])), (n, n))
    ml.sparse_matmul(ml.softmax(ml.masked_matmul(x, x.T, graph)), x).sum().backward()
    assert (x.grad[[1, n - 1]] == 0.5).all() and x.grad.sum() == 1


def test_changes_between_forward_and_backward(ml):
    (a,) = leaves((1, 1))
    b = np.array([[3.0]])
    y = ml.gemm(a, b)
    y += 1
    b[:] = 0
    y.backward()
    assert a.grad == 3
    c = torch.ones(1, 1).double()
    y = ml.gemm(a, c)
    c += 1
    with pytest.raises(RuntimeError, match="inplace"):
        y.backward()


EYE = scipy.sparse.eye_array(2)


def keep_from_a_program(ml, x):
    p = ml.program()
    y = p.relu(p.input("x"))
    return p.run(x=x, outputs=y, keep=[y])


@pytest.mark.parametrize(
    "call",
    [
        lambda ml, x: ml.put(x),
        lambda ml, x: ml.put(x.to_sparse()),
        lambda ml, x: ml.relu(x, keep=True),
        lambda ml, x: ml.gemm(x, x, format_out="nz"),
        lambda ml, x: ml.gemm([[1]], [[1]], alpha=x[0, 0]),
        lambda ml, x: ml.gemm(
            [[1]], matlane.TiledTensor(x[0, 0].expand(1, 1, 16, 16), "zn", (1, 1))
        ),
        lambda ml, x: ml.convert(x, dtype="int8"),
        lambda ml, x: ml.softmax_grad(x, x),
        lambda ml, x: ml.masked_matmul_grad(x, x, EYE, x),
        lambda ml, x: dataclasses.replace(ml.convert(EYE), values=x[0]).to_scipy(),
        lambda ml, x: matlane.compress(x),
        keep_from_a_program,
    ],
)
def test_nothing_detaches_silently(ml, call):
    (x,) = leaves((2, 2))
    with pytest.raises(matlane.Unimplemented, match="requires a gradient"):
        call(ml, x)
    with torch.no_grad():
        call(ml, x)


def test_higher_and_forward_derivatives_are_refused(ml):
    (x,) = leaves((2, 2))
    with pytest.raises(matlane.Unimplemented, match="create_graph"):
        torch.autograd.grad(ml.gemm(x, x).sum(), x, create_graph=True)
    forward = torch.autograd.forward_ad
    with forward.dual_level(), pytest.raises(matlane.Unimplemented, match="tangent"):
        ml.relu(forward.make_dual(x.detach(), torch.ones_like(x)))


@pytest.mark.parametrize(
    ("element", "scale", "upstream", "gradient"),
    [(2**-7, 2**17, 1, 2**10), (2**7, 1, 2**-27, 2**-20)],
)
def test_float16_gradients_survive_a_seed_beyond_its_range(ml, element, scale, upstream, gradient):
    a, b = (torch.full((1, 1), element, dtype=torch.float16, requires_grad=True) for _ in range(2))
    ml.gemm(a, b, scale=scale, dst_dtype="float32").backward(torch.full((1, 1), float(upstream)))
    assert a.grad.item() == b.grad.item() == gradient


@pytest.mark.parametrize(("dtype", "offset"), [(np.int8, 2), (np.int64, 0)])
def test_gradients_beside_integer_operands(ml, random, dtype, offset):
    a = random.integers(-5, 5, (3, 4), dtype)
    (b,) = leaves((4, 4), dtype=torch.float32)
    y = ml.multiply(ml.gemm(a, b, offset_a=offset), a)
    assert_same_gradients(y, (torch.tensor(a - offset).float() @ b) * torch.tensor(a), [b], 1e-5)
