"""The built programs against NumPy, SciPy, safetensors and grpcurl, through a running server."""

import gzip
import json
import shutil
import subprocess

import numpy as np
import pytest
import safetensors.numpy
import scipy.io
import scipy.sparse
from servers import BIN, DATA

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason=f"{DATA} is absent")


@pytest.fixture
def matlane(address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        subprocess.run([BIN / "matlane", "--server", address, *arguments], check=True)

    return run


def read_csr(path):
    matrix = scipy.sparse.csr_array(scipy.io.mmread(path, spmatrix=False))
    matrix.sort_indices()
    return matrix


@needs_data
def test_masked_matmul_then_softmax_on_pubmed(matlane):
    mask = read_csr(DATA / "pubmed.mtx")
    random = np.random.default_rng(0)
    x, y = random.standard_normal((2, mask.shape[0], 64), dtype=np.float32)
    np.save("x.npy", x)
    np.save("y.npy", y.T)
    matlane("masked-matmul", "x.npy", "y.npy", DATA / "pubmed.mtx", "-o", "scores.mtx")
    matlane("softmax", "scores.mtx", "-o", "weights.mtx")

    scores, weights = read_csr("scores.mtx"), read_csr("weights.mtx")
    for result in scores, weights:
        np.testing.assert_array_equal(result.indptr, mask.indptr)
        np.testing.assert_array_equal(result.indices, mask.indices)
    rows = np.repeat(np.arange(mask.shape[0]), np.diff(mask.indptr))
    terms = x[rows].astype(np.float64) * y[mask.indices]
    error = np.abs(scores.data - terms.sum(axis=1))
    assert (error <= 16 * 2.0**-24 * np.abs(terms).sum(axis=1)).all()
    exponentials = np.exp(scores.data)
    expected = exponentials / np.add.reduceat(exponentials, mask.indptr[:-1])[rows]
    np.testing.assert_allclose(weights.data, expected, rtol=1e-13)
    print(f"largest errors: {error.max():.2g}, {np.abs(weights.data - expected).max():.2g}")


@needs_data
def test_public_matrix_market_files_read_as_scipy_reads_them(matlane):
    paths = [*sorted(DATA.glob("matrix-market/*.mtx")), DATA / "west0067.mtx", DATA / "karate.mtx"]
    assert len(paths) > 2
    for path in paths:
        matlane("convert", path, "--layout", "dense", "-o", "dense.npy")
        np.testing.assert_array_equal(np.load("dense.npy"), read_csr(path).toarray(), path.name)


@pytest.mark.parametrize("dtype", ["<f8", ">f8", ">f4", "<f2", "i1", "u1", ">i4", "<i8", "?"])
def test_numpy_files_round_trip(matlane, dtype):
    array = np.asfortranarray((np.arange(24).reshape(2, 3, 4) % 5).astype(dtype))
    np.save("in.npy", array)
    matlane("convert", "in.npy", "-o", "out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), array)
    assert np.load("out.npy").dtype.name == array.dtype.name


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_npy_version(matlane, version):
    array = np.arange(6.0).reshape(2, 3)
    with open("in.npy", "wb") as file:
        np.lib.format.write_array(file, array, version)
    matlane("convert", "in.npy", "-o", "out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), array)


def sparse_sample(shape, dtype=np.float32):
    random = np.random.default_rng(0)
    return (random.integers(1, 9, shape) * (random.random(shape) < 0.3)).astype(dtype)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["csr", "csc", "bsr", "coo", "dia"])
def test_scipy_files_round_trip(matlane, layout, kind, compressed):
    dense = sparse_sample((6, 9))
    options = {"blocksize": (2, 3)} if layout == "bsr" else {}
    matrix = getattr(scipy.sparse, f"{layout}_{kind}")(dense, **options)
    scipy.sparse.save_npz("in.npz", matrix, compressed=compressed)
    matlane("convert", "in.npz", "-o", "out.npz")
    result = scipy.sparse.load_npz("out.npz")
    assert result.format == ("coo" if layout == "dia" else layout)
    assert result.dtype == dense.dtype
    assert result.nnz == matrix.tocoo().nnz
    np.testing.assert_array_equal(result.toarray(), dense)


@pytest.mark.parametrize(
    ("layout", "shape"), [("csr", (20,)), ("coo", (20,)), ("coo", (3, 4, 5)), ("csr", (0, 3))]
)
def test_scipy_files_of_other_shapes(matlane, layout, shape):
    dense = sparse_sample(shape)
    scipy.sparse.save_npz("in.npz", scipy.sparse.coo_array(dense).asformat(layout))
    matlane("convert", "in.npz", "-o", "out.npz")
    np.testing.assert_array_equal(scipy.sparse.load_npz("out.npz").toarray(), dense)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_numpy_archives(matlane, save):
    a, b = sparse_sample((300, 400)), np.asfortranarray(sparse_sample((400, 2), ">f4"))
    save("in.npz", **{"a": a, "layer/b": b, "labels": np.array(["unused"])})
    matlane("gemm", "in.npz/a", "in.npz/layer/b", "-o", "out.npz")
    np.testing.assert_array_equal(np.load("out.npz")["arr_0"], a @ b)


@pytest.mark.parametrize("dtype", [np.float64, np.int64, np.uint32])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.coo_array])
def test_gzip_matrix_market(matlane, form, dtype):
    lower = np.tril(sparse_sample((200, 200), dtype))
    dense = lower + lower.T
    with gzip.open("in.mtx.gz", "wb") as file:
        scipy.io.mmwrite(file, form(dense), symmetry="symmetric")
    matlane("convert", "in.mtx.gz", "-o", "out.mtx.gz")
    np.testing.assert_array_equal(read_csr("out.mtx.gz").toarray(), dense)


def test_safetensors_files_and_scipy_block_layout(matlane):
    dense = np.diag(np.arange(6, dtype=np.float32))
    safetensors.numpy.save_file({"layer/weight": dense, "other": dense[0]}, "in.safetensors")
    source = "in.safetensors/layer/weight"
    matlane("convert", source, "--layout", "bsr", "--blocksize", "2,3", "-o", "out.safetensors")
    saved = safetensors.numpy.load_file("out.safetensors")
    arrays = saved["values"], saved["plain_indices"], saved["compressed_indices"]
    np.testing.assert_array_equal(scipy.sparse.bsr_array(arrays, shape=(6, 6)).toarray(), dense)


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not installed")
def test_grpcurl_lists_the_service_and_runs_a_gemm(address):
    def grpcurl(*arguments):
        return subprocess.check_output(["grpcurl", "-plaintext", *arguments], text=True)

    assert "matlane.v1.TensorService" in grpcurl(address, "list")
    request = {
        "a": {"dense": {"dtype": "DTYPE_FLOAT32", "shape": [1, 2], "numbers": [1, 2]}},
        "b": {"dense": {"dtype": "DTYPE_FLOAT32", "shape": [2, 1], "numbers": [3, 4]}},
        "options": {"numbers": True},
    }
    reply = grpcurl("-d", json.dumps(request), address, "matlane.v1.TensorService/Gemm")
    assert json.loads(reply)["results"][0]["dense"]["numbers"] == [11]
