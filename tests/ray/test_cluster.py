"""matlane.ray on a real Ray cluster of several nodes. Run it with run.sh."""

import functools
import gc
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from manual import run_section
from servers import BIN, eventually
from shards import running_servers, server_on
from tensors import assert_close

import matlane

if not os.environ.get("MATLANE_RAY_SANDBOX"):
    pytest.skip("tests/ray/run.sh runs these, away from the network", allow_module_level=True)

import ray
import torch
from ray.cluster_utils import Cluster

NODES, DEGREE, WIDTH = 100_000, 48, 4
# The graph takes 37 MiB, and resident tensors may have three quarters of this.
FLAGS = {"memory_limit": "46MiB", "threads": 1}


def add_node(cluster, number, **resources):
    return cluster.add_node(node_ip_address=f"192.0.2.{number}", **resources)


@pytest.fixture(scope="module")
def cluster():
    os.environ["PATH"] = f"{BIN}:{os.environ['PATH']}"
    cluster = Cluster()
    add_node(cluster, 1, include_dashboard=False)
    for number in 2, 3, 4:
        add_node(cluster, number)
    ray.init(address=cluster.address, _node_ip_address="192.0.2.1")
    yield cluster
    ray.shutdown()
    cluster.shutdown()


@pytest.fixture(autouse=True)
def _no_server_is_left():
    yield
    eventually(lambda: not running_servers())
    if ray.is_initialized():
        groups = ray.util.placement_group_table().values()
        assert {group["state"] for group in groups} == {"REMOVED"}


def save_blocks(folder, reach):
    """Five files of unequal sizes. A node's neighbours are within `reach` of it."""
    random = np.random.default_rng(0)
    paths = []
    cuts = [0, 5_000, 40_000, 50_000, 95_000, NODES]
    for start, stop in zip(cuts, cuts[1:], strict=False):
        # The first nodes have the most neighbours.
        nodes = np.arange(start, stop)
        rows = nodes.repeat((2 * DEGREE * (1 - nodes / NODES)).astype(int) + 1)
        columns = (rows + random.integers(-reach, reach, len(rows))) % NODES
        places = (rows - start).astype(np.int32), columns.astype(np.int32)
        values = random.random(len(rows), np.float32)
        paths.append(folder / f"rows-{len(paths)}.npz")
        block = scipy.sparse.csr_array((values, places), shape=(stop - start, NODES))
        scipy.sparse.save_npz(paths[-1], block, compressed=False)
    return paths, scipy.sparse.vstack([scipy.sparse.load_npz(path) for path in paths], "csr")


def readers(paths):
    return [functools.partial(scipy.sparse.load_npz, path) for path in paths]


def host_of(shard):
    return shard.address.rpartition(":")[0]


def parent_of(process):
    return int(Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[1])


def test_a_graph_too_large_for_one_server_runs_on_four_and_outlives_them(cluster, tmp_path):
    paths, a = save_blocks(tmp_path, NODES // 2)
    with pytest.raises(matlane.ResourceExhausted, match="memory-limit"):
        matlane.ray.shard(readers(paths), shards=1, **FLAGS)
    x = np.random.default_rng(1).standard_normal((NODES, WIDTH), np.float32)
    product, transposed = a @ x.astype(float), a.T @ x.astype(float)

    with matlane.ray.shard(readers(paths), shards=4, **FLAGS) as graph:
        hosts = sorted(map(host_of, graph.shards))
        assert hosts == ["127.0.0.1", "192.0.2.2", "192.0.2.3", "192.0.2.4"]
        assert all(abs(shard.entries - a.nnz / 4) <= 2 * DEGREE for shard in graph.shards)

        def check():
            h = torch.tensor(x, requires_grad=True)
            y = graph @ h
            y.backward(torch.tensor(x))
            assert_close(y, product, 1e-5)
            assert_close(h.grad, transposed, 1e-5)

        def others():
            return [shard for shard in graph.shards if host_of(shard) != "127.0.0.1"]

        check()
        # A server dies, then an actor, and then a whole node.
        os.kill(server := server_on(others()[0].address), signal.SIGKILL)
        check()
        assert server not in running_servers()

        os.kill(parent_of(server := server_on(others()[1].address)), signal.SIGKILL)
        eventually(lambda: server not in running_servers())
        check()

        lost = host_of(others()[0])
        (node,) = [node for node in cluster.worker_nodes if node.node_ip_address == lost]
        cluster.remove_node(node, allow_graceful=False)
        eventually(lambda: len(running_servers()) < 4)
        check()
        assert lost not in map(host_of, graph.shards) and len(running_servers()) == 4


def bytes_on_the_network():
    (line,) = [x for x in Path("/proc/net/dev").read_text().splitlines() if "lo:" in x]
    return int(line.partition(":")[2].split()[0])


@pytest.mark.parametrize("reach", [NODES // 2, 500])
def test_a_product_moves_only_the_rows_that_are_read(cluster, tmp_path, reach):
    paths, _ = save_blocks(tmp_path, reach)
    x = np.ones((NODES, 64), np.float32)
    with matlane.ray.shard(readers(paths), max_lanes=0, threads=1) as graph:
        read = sum(shard.columns for shard in graph.shards)
        for name, use, rows in [
            ("product", lambda: graph @ x, read + NODES),
            ("transposed product", lambda: graph.T @ x, read + NODES),
            ("attention", lambda: graph.sparse_attention(x, x, x), 2 * (read + NODES)),
        ]:
            before = bytes_on_the_network()
            use()
            moved, formula = bytes_on_the_network() - before, rows * x[0].nbytes
            print(f"reach {reach}, {name}: {moved / 1e6:.1f} MB, by formula {formula / 1e6:.1f}")
            assert formula < moved < 1.05 * formula
    assert read < 1.05 * NODES if reach == 500 else read > 3.9 * NODES


def test_each_way_to_give_a_matrix_and_servers_that_end_with_it(cluster):
    a = scipy.sparse.random_array((40, 30), density=0.2, format="csr", rng=0)
    q, k = np.random.default_rng(0).standard_normal((2, 40, 4))
    with matlane.serve() as ml:
        attended = ml.sparse_attention(q, k[:30], k[:30], a)
    rows = ray.remote(lambda start: a[start : start + 20])
    for matrix in a.tocoo(), (a[i : i + 7] for i in range(0, 40, 7)), [rows.remote(0), a[20:]]:
        graph = matlane.ray.shard(matrix, shards=2, threads=1)
        assert_close(graph @ k[:30], a @ k[:30])
        assert_close(graph.sparse_attention(q, k[:30], k[:30]), attended)
        gc.disable()
        try:
            del graph
            eventually(lambda: not running_servers())
        finally:
            gc.enable()


def test_failures_to_start(cluster):
    a = scipy.sparse.eye_array(4)
    for matrix, flags, error, message in [
        (a, {"memory_limt": "1GiB"}, matlane.InvalidArgument, "did you mean 'memory_limit'"),
        (a, {"device": "cuda"}, matlane.InvalidArgument, "the cluster has 0"),
        (a, {"timeout": 0.01}, matlane.DeadlineExceeded, "within the timeout"),
        ([], {}, matlane.InvalidArgument, "no blocks"),
        ([lambda: np.eye(2)], {}, matlane.InvalidArgument, "block 0 is a ndarray"),
        ([Path("/absent").read_text], {}, FileNotFoundError, "/absent"),
    ]:
        with pytest.raises(error, match=message):
            matlane.ray.shard(matrix, shards=2, **flags)


def test_the_manual(cluster, monkeypatch, tmp_path):
    monkeypatch.setattr(ray, "init", lambda **_: None)
    names = {}
    run_section("sharding.md", "Sharding", names)
    assert_close(names["y"], names["adjacency"] @ names["x"], 1e-5)
    names["graph"].close()
    names["paths"] = save_blocks(tmp_path, 10)[0]
    run_section("sharding.md", "A matrix that no one process can hold", names)
    assert names["graph"].shape == (NODES, NODES)
    names["graph"].close()


def test_each_server_gets_a_gpu_of_its_own(cluster):
    """Ray only counts these GPUs. The servers find none, and compute on the CPU."""
    add_node(cluster, 5, num_cpus=0, num_gpus=2)
    eventually(lambda: ray.cluster_resources().get("GPU") == 2)
    a = scipy.sparse.eye_array(4)
    with matlane.ray.shard(a, shards=5, device="cpu") as graph:
        assert "192.0.2.5" not in map(host_of, graph.shards), "it has no CPUs"
    with pytest.raises(matlane.InvalidArgument, match="the cluster has 2"):
        matlane.ray.shard(a, shards=3)
    with matlane.ray.shard(a, shards=2) as graph:
        assert {host_of(shard) for shard in graph.shards} == {"192.0.2.5"}
        variables = [Path(f"/proc/{server}/environ").read_bytes() for server in running_servers()]
        visible = [x for each in variables for x in each.split(b"\0") if b"CUDA_VISIBLE" in x]
        assert sorted(visible) == [b"CUDA_VISIBLE_DEVICES=0", b"CUDA_VISIBLE_DEVICES=1"]
        assert (graph @ np.arange(4.0)).tolist() == [0, 1, 2, 3]


def test_the_servers_end_with_ray_and_nothing_starts_it_again(cluster):
    graph = matlane.ray.shard(scipy.sparse.eye_array(4), shards=1)
    ray.shutdown()
    eventually(lambda: not running_servers())
    for use in lambda: graph @ np.ones(4), lambda: matlane.ray.shard(scipy.sparse.eye_array(4)):
        with pytest.raises(matlane.FailedPrecondition, match="ray"):
            use()
    graph.close()
    assert not ray.is_initialized()
