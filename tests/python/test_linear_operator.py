"""A resident matrix in SciPy's solvers."""

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg as solvers
import torch
from tensors import assert_close, dense, scipy_sparse

import matlane

FORMS = {
    "csr": lambda x: x,
    "coo": lambda x: x.tocoo(),
    "dense": lambda x: x.toarray(),
    "torch": lambda x: torch.tensor(x.toarray()),
}


@pytest.fixture(params=FORMS)
def put(ml, request):
    return lambda x: ml.put(FORMS[request.param](x))


@pytest.mark.parametrize("dtype", ["float64", "float32", "int64"])
def test_linear_systems(put, random, dtype):
    root = (3 * scipy_sparse(random, 30, 30, 0.1)).ceil()
    a = (root @ root.T + 20 * scipy.sparse.eye_array(30)).astype(dtype)
    b = random.standard_normal(30)
    for solve in solvers.cg, solvers.gmres, solvers.bicg, solvers.minres:
        x, failed = solve(put(a), b, rtol=1e-12)
        assert not failed and type(x) is np.ndarray
        assert_close(x, np.linalg.solve(dense(a), b), 1e-8)


def test_least_squares_and_spectra(put, random):
    tall, b = scipy_sparse(random, 40, 12), random.standard_normal(40)
    x = solvers.lsqr(put(tall), b, atol=1e-13, btol=1e-13)[0]
    assert_close(x, np.linalg.lstsq(dense(tall), b)[0], 1e-9)
    for a in tall, tall.T:
        u, s, vt = solvers.svds(put(a), k=3, v0=np.ones(12))
        assert_close(s, np.linalg.svd(dense(a))[1][2::-1], 1e-9)
        assert_close(a @ vt.T, u * s, 1e-9)
    gram = tall.T @ tall
    values, vectors = solvers.eigsh(put(gram), k=3, v0=np.ones(12))
    assert_close(values, np.linalg.eigvalsh(dense(gram))[-3:], 1e-9)
    assert_close(gram @ vectors, vectors * values, 1e-9)


def test_an_operator_gives_scipys_products(put, random):
    a = scipy_sparse(random, 5, 3).astype(np.float32)
    ours, theirs = solvers.aslinearoperator(put(a)), solvers.aslinearoperator(a)
    for dtype in "float32", "float64", "int8", "complex128":
        for shape in (), (2,):
            x = (random.standard_normal((3, *shape)) * 3).astype(dtype)
            x = x * (1 + 2j) if dtype == "complex128" else x
            for use in lambda m, x: m @ x, lambda m, x: m.H @ (m @ x):
                assert use(ours, x).dtype == use(theirs, x).dtype
                np.testing.assert_allclose(use(ours, x), use(theirs, x), 1e-5, 1e-5)


def test_only_a_matrix_is_an_operator(ml):
    with pytest.raises(matlane.InvalidArgument, match=r"not of shape \[2, 2, 2\]"):
        ml.put(np.ones((2, 2, 2))).matvec(np.ones(2))
