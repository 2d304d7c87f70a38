"""Handles, leases, large transfers and programs."""

import copy
import gc
import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from servers import NO_LANES, ROOT, eventually
from tensors import LAYOUTS, assert_close, blocky, scipy_sparse, torch_sparse

import matlane


@pytest.fixture
def small(serve):
    """A client of a server that is its own, has no lanes, and whose messages are small."""
    with matlane.connect(serve("--max-message-size", "64KiB", *NO_LANES).address) as client:
        yield client


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_sparse_handle(ml, random, layout):
    m = blocky()
    handle = ml.put(torch_sparse(m, layout), dtype="float32")
    nnz = torch_sparse(m, layout)._nnz()
    assert (handle.shape, handle.dtype, handle.layout, handle.nnz) == (
        (6, 9),
        "float32",
        layout,
        nnz,
    )
    assert torch.equal(ml.get(handle).to_dense(), m.float())
    assert_close(ml.get(ml.multiply(handle, 2, keep=True)), 2 * m.float(), 0)


def test_handles_of_other_kinds(ml, random):
    b = random.standard_normal((20, 40)).astype(np.float16)
    for stored in b, ml.convert(b, "nz"), matlane.compress(b):
        handle = ml.put(stored)
        assert_close(ml.gemm(np.eye(20).tolist(), handle), b, 0)
        assert type(ml.get(handle)) is type(stored)
        assert_close(ml.convert(ml.get(handle), "dense"), b, 0)
    for x in np.float32(3), np.zeros((0, 2), bool), np.ones(1, np.int64):
        np.testing.assert_array_equal(ml.get(ml.put(x)), x, strict=True)


def test_each_way_of_releasing(serve):
    address = serve().address
    with matlane.connect(address) as watcher:
        ml = matlane.connect(address)
        with ml.put([1.0]) as handle:
            assert watcher.info().resident_bytes > 0
            assert handle.token not in repr(handle)
            assert copy.deepcopy(handle) is handle
            with pytest.raises(TypeError, match="borrow"):
                pickle.dumps(handle)
        assert watcher.info().resident_bytes == 0
        handle.release()
        with pytest.raises(matlane.LostHandle, match="release"):
            ml.relu(handle)

        ml.put([1.0])
        eventually(lambda: watcher.info().resident_bytes == 0)
        handle = ml.put([1.0])
        ml.close()
        assert watcher.info().resident_bytes == 0

        # A handle keeps a dropped client's connection.
        handle = matlane.connect(address).put([2.0])
        gc.collect()
        assert watcher.get(handle) == 2
        del handle
        eventually(lambda: watcher.info().resident_bytes == 0)

        program = f"import matlane; kept = matlane.connect({address!r}).put([1.0])"
        subprocess.run([sys.executable, "-c", program], cwd=ROOT / "client/python", check=True)
        assert watcher.info().resident_bytes == 0


def test_leases_are_renewed_by_the_owner_only(serve):
    address = serve("--lease", "2s").address
    with matlane.connect(address) as owner, matlane.connect(address) as other:
        kept, abandoned = owner.put([1.0]), owner.put([2.0])
        borrowed = other.borrow(abandoned.token)
        owner._session.leases.forget([abandoned._lease])
        both = owner.info().resident_bytes
        eventually(lambda: owner.info().resident_bytes < both)
        time.sleep(1)
        assert owner.get(kept) == 1
        with pytest.raises(matlane.LostHandle):
            other.get(borrowed)


def test_borrowing(ml, address):
    handle = ml.put([[3.0]])
    with matlane.connect(address) as other:
        with other.borrow(handle.token) as borrowed:
            assert other.gemm(borrowed, handle) == 9
        with pytest.raises(matlane.LostHandle):
            other.borrow("nonsense")
    assert ml.get(handle) == 3


def test_preloaded(serve, tmp_path):
    np.save(tmp_path / "w.npy", np.float32([[2, 3]]))
    with matlane.connect(serve("--preload", tmp_path).address) as ml:
        assert ml.info().preloaded == ["w"]
        w = ml.preloaded("w")
        w.release()
        assert ml.gemm([[2]], w).tolist() == [[4, 6]]
        assert ml.get(w).tolist() == [[2, 3]]
        with pytest.raises(matlane.NotFound, match="absent") as error:
            ml.preloaded("absent")
        assert not isinstance(error.value, matlane.LostHandle)


def test_operands_and_results_larger_than_a_message(small, random):
    a, b = (
        random.standard_normal((300, 400))[:, ::2].astype(">f8"),
        random.standard_normal((90, 200)),
    )
    y = small.gemm(a[::-1], b.T)
    assert_close(y, a[::-1] @ b.T)
    assert y.flags.writeable

    mask = scipy_sparse(random, 300, 90)
    dx, dy, dmask = small.masked_matmul_grad(a, b.T, mask, mask, beta=1)
    assert_close(dx, mask @ b)
    assert_close(dy, a.T @ mask)
    assert_close(dmask, mask)
    mask.indices[7] = 1000
    with pytest.raises(matlane.InvalidArgument, match=r"mask.plain_indices\[7\] is 1000"):
        small.masked_matmul(a, b.T, mask)
    assert small.info().resident_bytes == 0


def test_every_size_around_the_message_limit(small):
    for count in range(65536 - 1200, 65536 + 100, 13):
        x = np.arange(count).astype(np.uint8)
        np.testing.assert_array_equal(small.reshape(x, -1), x)


def test_past_the_default_limit(ml):
    x = np.arange(5 * 2**20, dtype=np.float32)
    np.testing.assert_array_equal(ml.add(x, 1), x + 1)


def test_a_huge_upload_is_refused_before_it_is_made(ml):
    with pytest.raises(matlane.ResourceExhausted):
        ml.put(np.broadcast_to(np.float32(1), (10**6, 10**6)))


def test_threads_share_a_client(ml):
    w = ml.put([[2.0]])
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda i: ml.get(ml.gemm([[i]], w, keep=True)).item(), range(100))
        assert list(results) == list(range(0, 200, 2))


def test_a_program_is_reusable(small, random):
    w, graph = random.standard_normal((4, 4), np.float32), scipy_sparse(random, 90, 90)
    p = small.program()
    x = p.input("x")
    unused = p.relu(p.input("other"))
    h = p.gemm(x, small.put(w), bias=[1, 2, 3, 4])
    y = p.multiply(p.sparse_matmul(graph, h), 0.5)
    _, db = p.sparse_matmul_grad(graph, h, y)
    for given in random.standard_normal((90, 4), np.float32), torch.randn(4, 90).T:
        results = p.run(x=given, outputs=[y, h, db])
        assert all(type(result) is type(given) for result in results)
        hidden = np.asarray(given) @ w + [1, 2, 3, 4]
        expected = graph @ hidden / 2, hidden, graph.T @ graph @ hidden / 2
        for result, value in zip(results, expected, strict=True):
            assert_close(result, value, 1e-4)
    kept = p.run(other=[-1, 2], outputs=unused, keep=True)
    assert small.get(p.run(other=kept, outputs=unused, keep=True)).tolist() == [0, 2]


def test_program_refusals(ml):
    p = ml.program()
    x = p.input("x")
    y = p.gemm(x, [[1, 2]], name="projection")
    for call, message in [
        (lambda: p.run(outputs=[y]), "the input 'x' is missing"),
        (lambda: p.run(x=[[1]], z=1, outputs=[y]), "no input named 'z'"),
        (lambda: p.run(x=[[1, 2]], outputs=[y]), "step 0.*projection"),
        (lambda: p.run(x=[[1]], outputs=[]), "output"),
        (lambda: p.run(x=[[1]], outputs=[x]), "must be a step's result"),
        (lambda: p.input("timeout"), "an option of run"),
        (lambda: p.relu(x, keep=True), "keep is an option of run"),
        (lambda: ml.program().relu(x), "must come from this program"),
        (lambda: ml.relu(x), "it is a Node"),
    ]:
        with pytest.raises(matlane.InvalidArgument, match=message):
            call()
