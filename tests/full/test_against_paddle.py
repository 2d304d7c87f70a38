"""The Python client against what Paddle's CPU build can run: sparse softmax and construction."""

import numpy as np
import paddle
import pytest
from manual import run_page

import matlane

softmax = paddle.sparse.nn.functional.softmax


@pytest.fixture
def ml(address):
    with matlane.connect(address) as client:
        yield client


def sparse(layout, shape, dtype):
    """Members differ in nnz, and each has an empty row."""
    random = np.random.default_rng(0)
    x = random.standard_normal(shape) * (random.random(shape) < 0.4)
    x[..., 2, :] = 0
    x = paddle.to_tensor(x.astype(dtype))
    return x.to_sparse_csr() if layout == "csr" else x.to_sparse_coo(len(shape))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float64", 1e-13)])
@pytest.mark.parametrize("shape", [(7, 9), (3, 7, 9)])
@pytest.mark.parametrize(("layout", "axis"), [("csr", -1), ("coo", -1), ("coo", 0), ("coo", 1)])
def test_softmax_and_its_gradient(ml, layout, axis, shape, dtype, tolerance):
    x = sparse(layout, shape, dtype)
    y = ml.softmax(x, axis)
    x.stop_gradient = False
    expected = softmax(x, axis)
    np.testing.assert_allclose(y.values.reshape(-1), expected.values().numpy(), tolerance)

    seed = sparse(layout, shape, dtype)
    expected.backward(seed)
    dx = ml.softmax_grad(y, seed, axis)
    np.testing.assert_allclose(dx.values.reshape(-1), x.grad.values().numpy(), 0, tolerance)


@pytest.mark.parametrize("shape", [(7, 9), (3, 7, 9)])
def test_csr_construction(ml, shape):
    x = sparse("csr", shape, "float32")
    arrays = x.crows(), x.cols(), x.values()
    expected = paddle.sparse.sparse_csr_tensor(*arrays, shape).to_dense().numpy()
    result = ml.sparse_compressed_tensor(*arrays, shape, layout="csr")
    np.testing.assert_array_equal(result.to_dense(), expected, strict=True)


def test_coo_construction(ml):
    indices, values = [[2, 0, 2, 1], [1, 3, 1, 0]], np.float32([1, 2, 4, 8])
    expected = paddle.sparse.sparse_coo_tensor(indices, values).coalesce()
    result = ml.sparse_coo_tensor(indices, values)
    assert list(result.shape) == list(expected.shape)
    np.testing.assert_array_equal(result.indices, expected.indices().numpy())
    np.testing.assert_array_equal(result.values, expected.values().numpy())


def test_dense_tensors(ml):
    x = paddle.to_tensor([[1.0, 2], [3, 4]])
    for dtype in "float32", "bfloat16":
        y = ml.gemm(x.astype(dtype), x.astype(dtype).T, dst_dtype=paddle.float32)
        assert y.tolist() == [[5, 11], [11, 25]]
    x.stop_gradient = False
    with pytest.raises(matlane.Unimplemented, match="requires a gradient"):
        ml.relu(x)


def test_the_manual(address, monkeypatch):
    monkeypatch.setenv("MATLANE_SERVER", address)
    assert run_page("matched-apis.md", without="torch") >= 5
