"""Seeded sparse tensors in every layout, and what they store."""

import dataclasses

import numpy as np

import matlane

LAYOUTS = ("coo", "csr", "csc", "bsr", "bsc")


def draw(ml, random, layout, shape, *, dtype="float64", dense_dim=0, block=(2, 3), density=0.4):
    """Its values are small integers, zeros among them, so sums are exact and maxima tie."""
    indices = np.argwhere(random.random(shape[: len(shape) - dense_dim]) < density).T
    values = random.integers(-3, 4, (indices.shape[1], *shape[len(shape) - dense_dim :]))
    width = random.choice(["int32", "int64"])
    coo = matlane.SparseTensor("coo", shape, values.astype(dtype), indices=indices.astype(width))
    return ml.convert(coo, layout, blocksize=block if layout in ("bsr", "bsc") else None)


def stored(x):
    """Where it has an element."""
    return dataclasses.replace(x, values=np.ones(x.values.shape)).to_dense() > 0


def shuffled(x, random):
    """A SciPy matrix as COO, with each entry split in two and in no order."""
    coo = x.tocoo()
    order = random.permutation(2 * coo.nnz)
    values = np.concatenate([coo.data - 1, np.ones_like(coo.data)])
    indices = np.tile(np.stack(coo.coords), 2)
    return matlane.SparseTensor("coo", x.shape, values[order], indices=indices[:, order])


def check(ml, y, layout, dense, positions):
    """The result is canonical, which `values` demands, and has just these elements."""
    assert (y.layout, y.shape, y.dtype) == (layout, dense.shape, dense.dtype)
    ml.values(y)
    np.testing.assert_array_equal(y.to_dense(), dense)
    np.testing.assert_array_equal(stored(y), positions)
