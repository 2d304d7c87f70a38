"""Random sparse tensors, and comparisons."""

import numpy as np
import scipy.sparse
import torch

import matlane

LAYOUTS = ("coo", "csr", "csc", "bsr", "bsc")


def scipy_sparse(random, rows, columns, density=0.4):
    stored = random.random((rows, columns)) < density
    return scipy.sparse.csr_array(random.standard_normal((rows, columns)) * stored)


def torch_sparse(dense, layout, blocksize=(2, 3)):
    blocksize = blocksize if layout in ("bsr", "bsc") else None
    return dense.to_sparse(layout=getattr(torch, f"sparse_{layout}"), blocksize=blocksize)


def blocky(rows=6, columns=9):
    """A float64 matrix of whole 2 x 3 blocks, so that all layouts store the same elements."""
    stored = torch.rand(rows // 2, columns // 3) < 0.6
    stored[0], stored[1, :2] = False, True
    return torch.randn(rows, columns, dtype=torch.float64) * torch.kron(stored, torch.ones(2, 3))


def leaves(*shapes, dtype=torch.float64):
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def dense(x):
    """Any result as a float64 NumPy array."""
    if isinstance(x, matlane.SparseTensor):
        x = x.to_dense()
    if scipy.sparse.issparse(x):
        x = x.toarray()
    return x.detach().to_dense().double().numpy() if torch.is_tensor(x) else np.asarray(x, float)


def assert_close(actual, expected, tolerance=1e-12):
    actual, expected = dense(actual), dense(expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, tolerance, tolerance, equal_nan=False)


def masked_softmax(scores, stored, axis=-1):
    """Softmax over the stored elements of dense PyTorch scores, and 0 elsewhere."""
    powers = (scores - scores.detach().amax(axis, keepdim=True)).exp() * stored
    sums = powers.sum(axis, keepdim=True)
    return powers / torch.where(sums == 0, 1, sums)
