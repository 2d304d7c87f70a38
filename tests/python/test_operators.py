"""Every operator against NumPy, SciPy and PyTorch."""

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
import torch
from tensors import LAYOUTS, assert_close, blocky, masked_softmax, scipy_sparse, torch_sparse
from torch.nn import functional

import matlane


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(np.float64, 1e-12), (np.float32, 1e-5), (np.float16, 2**-10), (ml_dtypes.bfloat16, 2**-7)],
)
def test_gemm_with_everything(ml, random, dtype, tolerance):
    shapes = (2, 1, 7, 5), (3, 4, 7), (5, 1), (4,)
    a, b, c, bias = (random.standard_normal(shape).astype(dtype) for shape in shapes)
    scale = random.standard_normal(4)
    options = dict(alpha=0.5, beta=-2, bias=bias, scale=scale, activation="gelu")
    y = ml.gemm(a, b, c, trans_a=True, trans_b=True, **options)
    assert y.dtype == dtype
    a, b, c, bias = (x.astype(float) for x in (a, b, c, bias))
    z = 0.5 * scale * (a.swapaxes(-1, -2) @ b.swapaxes(-1, -2)) - 2 * c + bias
    assert_close(y, functional.gelu(torch.from_numpy(z)), tolerance)


def test_integer_gemm_is_exact(ml, random):
    a = random.integers(0, 256, (9, 70), np.uint8)
    b = random.integers(-128, 128, (70, 5), np.int8)
    y = ml.gemm(a, b, bias=[1, 2, 3, 4, 5], offset_a=128, offset_b=-3, dst_dtype=np.int32)
    expected = (a.astype(np.int32) - 128) @ (b.astype(np.int32) + 3) + np.int32([1, 2, 3, 4, 5])
    np.testing.assert_array_equal(y, expected, strict=True)


def test_zero_is_sent_where_the_default_is_not(ml):
    assert ml.gemm([[2]], [[3]], [[np.nan]], beta=0).tolist() == [[6]]
    assert ml.gemm([[2]], [[3]], [[5]], alpha=0).tolist() == [[5]]
    assert ml.softmax([[0, 7]], axis=0).tolist() == [[1, 1]]


def test_empty_dimensions(ml):
    assert ml.gemm(np.ones((0, 3)), np.ones((3, 2))).shape == (0, 2)
    assert_close(
        ml.sparse_matmul(scipy.sparse.csr_array((2, 0)), np.ones((0, 3))), np.zeros((2, 3))
    )
    for layout in LAYOUTS:
        for shape in (2, 4), (0, 4), (2, 0), (0, 2, 2):
            blocksize = 2 if layout[0] == "b" else None
            x = ml.convert(np.zeros(shape), layout, blocksize=blocksize)
            assert_close(ml.softmax(x), np.zeros(shape))
    assert ml.sparse_coo_tensor([[], []], [], (2, 3)).nnz == 0
    assert ml.sparse_compressed_tensor([0, 0], [], [], layout="csr").shape == (1, 0)


@pytest.mark.parametrize(
    ("format", "half", "byte"), [("zz", 789, 1061), ("zn", 849, 177), ("nz", 277, 549)]
)
def test_fractal_formats(ml, format, half, byte):
    for dtype, offset in (np.float16, half), (np.int8, byte):
        x = np.zeros((20, 40), dtype)
        x[17, 5] = 3
        tiled = ml.convert(x, format)
        assert (tiled.format, tiled.shape) == (format, (20, 40))
        assert np.flatnonzero(tiled.data).tolist() == [offset]
        b = matlane.TiledTensor(tiled.data, format, x.shape)
        y = ml.gemm(np.eye(20, dtype=np.float16), b, format_out=format)
        assert_close(ml.convert(y, "dense"), x, 0)


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16, torch.float32])
def test_compressed_weights(ml, random, dtype):
    tile = torch.randint(-3, 4, (32, 16))
    b = torch.kron(torch.tensor([[1, 0, 1], [0, 2, 1]]), tile)[:60, :45].to(dtype)
    weights = matlane.compress(b)
    assert (weights.compress_index == -1).any()
    assert len(weights.tiles) < weights.compress_index.size
    a = torch.randint(-3, 4, (5, 60)).to(dtype)
    assert_close(ml.gemm(a, weights, dst_dtype="float32"), a.double() @ b.double(), 0)
    assert len(matlane.compress(np.zeros((40, 40), np.float16)).tiles) == 0


def test_the_six_packed_products(ml, random):
    lengths, heads, size = [3, 0, 5], 2, 4
    x, y = random.standard_normal((2, 8, heads * size))
    xs, ys = ([t.reshape(-1, heads, size).swapaxes(0, 1) for t in (z[:3], z[3:])] for z in (x, y))
    ss = [random.standard_normal((heads, s, s)) for s in (3, 5)]

    def flat(members):
        return np.concatenate([member.ravel() for member in members])

    def tokens(members):
        return flat(member.swapaxes(0, 1) for member in members)

    def products(spec, left, right):
        return [np.einsum(spec, p, q) for p, q in zip(left, right, strict=True)]

    for use, a, b, expected in [
        ("bmm1", x, y, flat(products("hid,hjd->hij", xs, ys))),
        ("bmm2_grad1", x, y, flat(products("hid,hjd->hij", xs, ys))),
        ("bmm2", flat(ss), y, tokens(products("hij,hjd->hid", ss, ys))),
        ("bmm1_grad1", flat(ss), y, tokens(products("hij,hjd->hid", ss, ys))),
        ("bmm1_grad2", x, flat(ss), flat(products("hid,hij->hdj", xs, ss))),
        ("bmm2_grad2", flat(ss), y, tokens(products("hij,hid->hjd", ss, ys))),
    ]:
        parameters = matlane.packed(use, np.array(lengths), heads, size)
        assert_close(ml.strided_batch_matmul(a, b, **parameters), expected)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_sparse_operators_in_every_layout(ml, random, layout):
    m = blocky()
    mask, stored = torch_sparse(m, layout), m != 0
    x, y, v = torch.randn(6, 4).double(), torch.randn(9, 4).double(), torch.randn(9, 2).double()

    sampled = ml.masked_matmul(x, y, mask, trans_y=True, alpha=2, beta=3)
    assert (sampled.layout, sampled.shape, sampled.dtype) == (layout, (6, 9), torch.float64)
    assert_close(sampled, torch.sparse.sampled_addmm(m.to_sparse_csr(), x, y.T, alpha=2, beta=3))
    assert sampled.to_torch().layout == mask.layout
    assert_close(sampled.to_torch(), sampled, 0)
    assert_close(sampled.to_scipy(), sampled, 0)
    for axis in 0, 1:
        assert_close(ml.softmax(mask, axis), torch.sparse.softmax(m.to_sparse(), axis))
    assert_close(ml.sparse_matmul(mask, y, x, alpha=2, beta=3), 2 * m @ y + 3 * x)
    assert_close(ml.sparse_matmul(mask, x[:, 0], trans_a=True), m.T @ x[:, 0])
    assert_close(ml.sparse_attention(x, y, v, mask), masked_softmax(x @ y.T / 2, stored) @ v)
    assert_close(ml.with_values(mask, 2 * ml.values(mask)), 2 * m)
    assert_close(ml.add(mask, 1), m + stored)
    assert_close(ml.multiply(mask, mask), m * m)
    for other in LAYOUTS:
        converted = ml.convert(mask, other, blocksize=(2, 3) if other[0] == "b" else None)
        expected = torch_sparse(m, other)
        assert torch.equal(converted.values, expected.values())


def test_attention_with_heads_and_masks(ml, random):
    q, k, v = torch.randn(3, 2, 5, 12, dtype=torch.float64)
    stored, attn_keep, key_keep = (
        torch.rand(5, 5) < 0.8,
        torch.rand(5, 5) < 0.8,
        torch.rand(2, 5) < 0.8,
    )
    result = ml.sparse_attention(
        q, k, v, stored.to_sparse_csr(), heads=3, scale=0.3, key_keep=key_keep, attn_keep=attn_keep
    )
    split = (x.unflatten(-1, (3, 4)).transpose(1, 2) for x in (q, k, v))
    allowed = stored & attn_keep & key_keep[:, None, None, :]
    expected = functional.scaled_dot_product_attention(*split, attn_mask=allowed, scale=0.3)
    assert_close(result, expected.transpose(1, 2).flatten(2).nan_to_num())


def test_gradient_operators(ml, random):
    a = scipy_sparse(random, 5, 6)
    stored = a.toarray() != 0
    x, y, g = (random.standard_normal(shape) for shape in ((5, 3), (3, 6), (5, 6)))
    dx, dy, dmask = ml.masked_matmul_grad(x, y, a, g, alpha=2, beta=3)
    assert_close(dx, 2 * (g * stored) @ y.T)
    assert_close(dy, 2 * x.T @ (g * stored))
    assert_close(dmask, 3 * g * stored)
    da, db, dc = ml.sparse_matmul_grad(a, y.T, x, c=x, beta=3)
    assert_close(da, x @ y * stored)
    assert_close(db, a.T @ x)
    assert_close(dc, 3 * x)
    p = ml.softmax(a).to_dense()
    assert_close(ml.softmax_grad(ml.softmax(a), g), p * (g - (g * p).sum(1, keepdims=True)))
    _, _, dv = ml.sparse_attention_grad(x, y.T, y.T, a, x, scale=1)
    assert_close(dv, ml.softmax(ml.masked_matmul(x, y, a)).to_dense().T @ x)


@pytest.mark.parametrize("layout", LAYOUTS[1:])
def test_constructor_agrees_with_pytorch(ml, random, layout):
    offsets, plain = [[0, 1, 2, 2], [0, 0, 1, 2]], [[0, 1], [4, 2]]
    values = torch.randn(2, 2, 2, 3, 5) if layout[0] == "b" else torch.randn(2, 2, 5)
    kind = getattr(torch, f"sparse_{layout}")
    expected = torch.sparse_compressed_tensor(
        offsets, plain, values, layout=kind, dtype=torch.float64, check_invariants=True
    )
    result = ml.sparse_compressed_tensor(offsets, plain, values, layout=kind, dtype=torch.float64)
    assert (result.shape, result.dtype, result.nnz) == (expected.shape, torch.float64, 4)
    assert_close(result, expected, 0)
    assert_close(result.to_torch(), expected, 0)


def test_unsorted_and_duplicate_indices(ml):
    x = ml.sparse_compressed_tensor(np.int32([0, 3]), [2, 0, 2], [1, 2, 4], layout="csr")
    assert (x.plain_indices.tolist(), x.values.tolist()) == ([0, 2], [2, 5])
    assert x.plain_indices.dtype == np.int32
    with pytest.raises(matlane.InvalidArgument, match="plain_indices"):
        ml.sparse_compressed_tensor([0, 3], [2, 0, 2], [1, 2, 4], layout="csr", strict=True)
    unsorted = scipy.sparse.csr_array(([1.0, 2, 4], [2, 0, 2], [0, 3]))
    assert ml.masked_matmul([[1]], [[10, 20, 30]], unsorted, beta=1).values.tolist() == [12, 35]
    assert unsorted.indices.tolist() == [2, 0, 2]


def test_batch_of_unequal_nnz(ml):
    members = np.array([[[1.0, 0], [0, 0]], [[2, 3], [0, 4]]])
    for layout in "csr", "csc", "coo":
        x = ml.convert(members, layout)
        assert x.nnz == 4
        assert_close(x, members, 0)
        assert ml.sparse_matmul(x, [[1], [10]]).tolist() == [[[1], [0]], [[32], [40]]]
    flat = ml.sparse_compressed_tensor(
        [0, 1, 1, 0, 2, 3], [0, 0, 1, 1], [1.0, 2, 3, 4], (2, 2, 2), layout="csr"
    )
    assert_close(flat, members, 0)
    with pytest.raises(matlane.InvalidArgument, match="differ in nnz"):
        flat.to_torch()


def test_cost_follows_the_data(ml):
    x = ml.sparse_coo_tensor([[5, 5, 2**39], [1, 2**39, 0]], [0.0, 0, 9], (2**40, 2**40))
    assert ml.softmax(x).values.tolist() == [0.5, 0.5, 1]


def test_glue(ml, random):
    x, weight, bias = torch.randn(3, 4).double(), torch.randn(4).double(), torch.randn(4).double()
    assert_close(ml.add(x, bias), x + bias)
    assert_close(ml.multiply(2, x), 2 * x)
    assert_close(ml.relu(x, negative_slope=0.1), functional.leaky_relu(x, 0.1))
    assert_close(ml.gelu(x), functional.gelu(x))
    expected = functional.layer_norm(x, (4,), weight, bias, 0.1)
    assert_close(ml.layer_norm(x, weight, bias, epsilon=0.1), expected)
    assert_close(ml.reshape(x, (2, -1)), x.reshape(2, 6))
    assert ml.add(1, 2).shape == ()


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8"])
@pytest.mark.parametrize("place", [0, 255, 256, 599])
def test_one_zero_among_many_in_a_mask_excludes_its_pair(ml, dtype, place):
    values = np.ones(600, dtype)
    values[place] = 0
    mask = matlane.SparseTensor(
        "csr", (1, 600), values, compressed_indices=[0, 600], plain_indices=np.arange(600)
    )
    v = (values == 0).astype(float)[:, None]
    assert ml.sparse_attention(np.ones((1, 1)), np.ones((600, 1)), v, mask) == 0
