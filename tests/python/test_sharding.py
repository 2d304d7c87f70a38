"""A sharded matrix's splitting and arithmetic, on real servers but without Ray."""

import functools
import os
import signal
from pathlib import Path

import grpc
import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
import torch
from probes import get_info
from servers import BIN
from shards import server_on
from tensors import assert_close, scipy_sparse

import matlane
from matlane._sharding import blocks
from matlane._sharding.credentials import SERVER_NAME
from matlane._sharding.host import Host
from matlane._sharding.matrix import ShardedMatrix
from matlane._sharding.shard import Shard


@pytest.fixture(autouse=True, scope="module")
def _this_builds_server():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{BIN}:{os.environ['PATH']}")
        yield


def plan(sources, shards):
    return blocks.plan(sources, [blocks.summarize("block", x) for x in sources], shards)


def sharded(sources, shards, **flags):
    """As matlane.ray.shard, with the hosts in this process. It also gives those."""
    plans = plan(sources, shards)
    hosts = [Host() for _ in plans]
    flags = {"device": "cpu", "threads": 1, **flags}
    connected = [
        Shard(pieces, functools.partial(host.serve, pieces, "127.0.0.1", flags))
        for host, pieces in zip(hosts, plans, strict=True)
    ]
    width = plans[0][0].shape[1]
    return ShardedMatrix(connected, width, lambda: [host.close() for host in hosts]), hosts


def test_any_blocks_give_balanced_shards_of_the_same_matrix(random):
    for _ in range(150):
        rows, columns, shards = random.integers([0, 0, 1], [30, 12, 7])
        density = random.random((rows, 1)) ** 3 * random.integers(2)
        x = scipy_sparse(random, rows, columns, density)
        cuts = [0, *sorted(random.integers(0, rows + 1, random.integers(5))), rows]
        sources = [
            x[start:stop].asformat(random.choice(["csr", "csc", "coo"]))
            for start, stop in zip(cuts, cuts[1:], strict=False)
        ]
        parts = [blocks.assemble(pieces, lambda x: x) for pieces in plan(sources, shards)]
        assert len(parts) == shards
        whole = [part.matrix @ np.eye(columns)[part.columns] for part in parts]
        assert np.array_equal(np.concatenate(whole), x.toarray())
        longest = np.diff(x.indptr).max(initial=0)
        for part in parts:
            assert abs(part.matrix.nnz - x.nnz / shards) <= longest
            assert part.matrix.toarray().any(axis=0).all(), "it has no column that it does not read"


@pytest.mark.parametrize(
    ("second", "error", "message"),
    [
        (np.eye(2), matlane.InvalidArgument, "is a ndarray, but must be a sparse matrix"),
        (scipy.sparse.eye_array(3), matlane.InvalidArgument, "block 1 has 3 columns"),
        (scipy.sparse.eye_array(2, dtype="f"), matlane.InvalidArgument, "of float32, but block 0"),
        (scipy.sparse.eye_array(2, dtype="D"), matlane.InvalidArgument, "dtype complex128"),
        (scipy.sparse.coo_array([1.0]), matlane.InvalidArgument, "must be a matrix"),
        (torch.eye(2).to_sparse().requires_grad_(), matlane.Unimplemented, "requires a gradient"),
    ],
)
def test_bad_blocks(second, error, message):
    with pytest.raises(error, match=message):
        plan([scipy.sparse.eye_array(2), second], 2)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"shards": 0}, "shards is 0"),
        ({"num_shards": 2}, "did you mean 'shards'"),
        ({"listen": "127.0.0.1:0"}, "listen cannot be set"),
        ({"token_file": "teams.json"}, "token_file cannot be set"),
    ],
)
def test_bad_arguments(keywords, message):
    with pytest.raises(matlane.InvalidArgument, match=message):
        matlane.ray.shard(scipy.sparse.eye_array(2), **keywords)


@pytest.fixture(scope="module")
def graph():
    """Its four shards are: rows of only stored zeros, none, one long row, and ordinary rows."""
    random = np.random.default_rng(0)
    zeros = scipy.sparse.csr_array((np.zeros(12), np.arange(12), [0, 6, 12]), (2, 30))
    parts = [zeros, scipy_sparse(random, 1, 30, 1), scipy_sparse(random, 9, 30, 0.05)]
    with sharded(parts, 4)[0] as matrix:
        assert [len(shard.rows) for shard in matrix.shards] == [2, 0, 1, 9]
        yield matrix, scipy.sparse.vstack(parts, format="csr")


def test_products_are_scipys(graph, random):
    matrix, a = graph
    assert (matrix.shape, matrix.nnz, matrix.dtype) == (a.shape, a.nnz, a.dtype)
    for dtype in "float64", "float32", "int32":
        for extra in (), (3,), (0,):
            x, y = ((5 * random.standard_normal((n, *extra))).astype(dtype) for n in (30, 12))
            for use in (
                lambda m, x, y: m @ x,
                lambda m, x, y: m.T @ y,
                lambda m, x, y: y.T @ m,
                lambda m, x, y: x.T @ m.T,
            ):
                assert use(matrix, x, y).dtype == np.float64
                assert_close(use(matrix, x, y), use(a, x, y))
    values = scipy.sparse.linalg.svds(matrix, k=2, v0=np.ones(12))[1]
    assert_close(values, np.linalg.svd(a.toarray())[1][1::-1], 1e-9)


def assert_same_with_gradients(ours, theirs, *shapes):
    operands = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    actual, expected = ours(*operands), theirs(*operands)
    grad = torch.randn_like(expected)
    torch.testing.assert_close(
        (actual, *torch.autograd.grad(actual, operands, grad)),
        (expected, *torch.autograd.grad(expected, operands, grad)),
        rtol=1e-12,
        atol=1e-12,
    )


@pytest.mark.parametrize(
    "keywords", [{}, {"trans_a": True}, {"reduce": "mean"}, {"reduce": "max"}, {"reduce": "min"}]
)
def test_products_and_gradients_are_one_servers(ml, graph, random, keywords):
    matrix, a = graph
    rows = a.shape["trans_a" not in keywords]
    for shape in (rows,), (rows, 3), (2, rows, 3):
        assert_same_with_gradients(
            functools.partial(matrix.sparse_matmul, **keywords),
            functools.partial(ml.sparse_matmul, a, **keywords),
            shape,
        )


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("keywords", [{}, {"heads": 2, "scale": 0.3}])
def test_attention_and_gradients_are_one_servers(ml, graph, random, batch, keywords):
    matrix, a = graph
    assert_same_with_gradients(
        functools.partial(matrix.sparse_attention, **keywords),
        functools.partial(ml.sparse_attention, mask=a, **keywords),
        *[(*batch, *shape) for shape in [(12, 4), (30, 4), (30, 6)]],
    )


def test_autocast_and_no_grad_reach_the_shards(ml, graph, random):
    matrix, a = graph
    x = torch.randn(12, 2, requires_grad=True)
    with torch.no_grad(), torch.autocast("cpu"):
        y = matrix.T @ x
    assert y.dtype == torch.bfloat16 and not y.requires_grad
    assert_close(y, a.T @ x.detach().bfloat16().double().numpy(), 2**-7)


def test_bad_operands(ml, graph):
    matrix, a = graph
    for call, message in [
        (lambda: matrix @ np.ones(31), r"b has shape \[31\], but must have 30 rows"),
        (lambda: matrix @ 2.0, "must have 30 rows"),
        (lambda: matrix @ a.T, "takes only dense arrays"),
        (lambda: matrix @ ml.put(np.ones(30)), "is a Handle"),
        (lambda: matrix.sparse_matmul(np.ones(12), trans_a=True, reduce="max"), "only reduce by"),
        (lambda: matrix.sparse_attention(*[np.ones((30, 2))] * 3), "q has shape"),
        (lambda: matrix.sparse_attention(np.ones((12, 3)), *[np.ones((30, 2))] * 2), "shard 0: "),
    ]:
        with pytest.raises(matlane.Error, match=message):
            call()


def test_a_server_takes_only_its_own_token_over_tls():
    (pieces,) = plan([scipy.sparse.eye_array(2)], 1)
    hosts = Host(), Host()
    ours, other = (host.serve(pieces, "127.0.0.1", {"device": "cpu"}).endpoint for host in hosts)

    def status(certificate, token):
        credentials = grpc.ssl_channel_credentials(certificate)
        options = [("grpc.ssl_target_name_override", SERVER_NAME)]
        with grpc.secure_channel(ours.address, credentials, options) as channel:
            return get_info(channel, token).name

    assert status(ours.certificate, ours.token) == "OK"
    assert {status(ours.certificate, token) for token in (None, other.token)} == {"UNAUTHENTICATED"}
    assert status(other.certificate, ours.token) == "UNAVAILABLE"
    with grpc.insecure_channel(ours.address) as channel:
        assert get_info(channel, ours.token).name == "UNAVAILABLE"
    assert ours.token not in Path(f"/proc/{server_on(ours.address)}/cmdline").read_text()
    for host in hosts:
        host.close()


def test_a_killed_server_is_replaced_unless_its_block_has_changed(monkeypatch):
    monkeypatch.setattr("matlane._sharding.host._RETRY_SECONDS", 0)
    a = scipy.sparse.eye_array(4, format="csr")
    matrix, _ = sharded([lambda: a], 2)
    with matrix:
        x = torch.arange(4.0, dtype=torch.float64, requires_grad=True)
        y = matrix @ x
        os.kill(server_on(matrix.shards[1].address), signal.SIGKILL)
        y.square().sum().backward()
        assert x.grad.tolist() == [0, 2, 4, 6]
        a.data[3] = 2
        os.kill(server_on(matrix.shards[1].address), signal.SIGKILL)
        with pytest.raises(matlane.DataLoss, match="shard 1: .* has changed"):
            matrix @ x
        survivor = server_on(matrix.shards[0].address)
    assert not Path(f"/proc/{survivor}").exists()
    with pytest.raises(matlane.FailedPrecondition, match="closed"):
        matrix @ x
