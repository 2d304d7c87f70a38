"""A graph is analysed once, is never used stale, and leaves nothing behind."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch_geometric.nn as pyg
from pyg_cases import accelerated, assert_matches, assert_same, graph, results
from servers import eventually

import matlane
from matlane._pyg import graph_cache

NODES = 300
# Only the second is large enough to be made resident.
SIZES = (50, 12_000)


@pytest.fixture
def analyses(monkeypatch):
    """Has an element for each analysis so far."""
    made, analyse = [], graph_cache.analyse

    def counted(form, *arguments):
        made.append(form)
        return analyse(form, *arguments)

    monkeypatch.setattr(graph_cache, "analyse", counted)
    torch.manual_seed(0)
    return made


@pytest.fixture
def alone(serve):
    """A client of a server that nothing else uses."""
    with matlane.connect(serve("--memory-limit", "64MiB").address) as client:
        yield client


@pytest.mark.parametrize("edges", SIZES)
@pytest.mark.parametrize("kind", [pyg.GCN, pyg.GAT, pyg.GraphSAGE])
def test_layers_and_calls_share_one_analysis(ml, analyses, kind, edges):
    model, pairs = kind(4, 6, 3).double(), graph(NODES, NODES, edges).T.contiguous()
    x, weight = torch.randn(NODES, 4).double(), torch.rand(edges).double()
    for _ in range(3):
        assert_matches(model, {"x": x, "edge_index": pairs.T, "edge_weight": weight}, ml)
        # These count as writes, but change nothing.
        assert pairs.numpy().any() and weight.data_ptr()
    assert len(analyses) == 1


@pytest.mark.parametrize("edges", SIZES)
def test_every_kind_of_write_is_seen(ml, analyses, edges):
    layer = pyg.GCNConv(4, 3)
    ours, x = accelerated(layer, ml), torch.randn(NODES, 4)
    index, weight = graph(NODES, NODES, edges), torch.rand(edges)
    early_array = weight.numpy()
    writes = [
        lambda: None,
        lambda: index[0, 0].fill_(NODES - 1),
        lambda: index.data[1].copy_(index[1].roll(1)),
        lambda: index.numpy().__setitem__((1, 0), NODES - 2),
        lambda: setattr(index, "data", graph(NODES, NODES, edges)),
        lambda: early_array.__setitem__(0, 9),
        lambda: weight.data.square_(),
    ]
    for write in writes:
        write()
        assert_same([ours(x, index, weight)], [layer(x, index, weight)])
    assert len(analyses) == len(writes)


def test_backward_uses_the_graph_that_forward_did(ml):
    torch.manual_seed(0)
    layer, x = pyg.GATConv(4, 3), torch.randn(9, 4, requires_grad=True)
    index = graph(9, 9, 30)
    losses = [module(x, index).square().sum() for module in (accelerated(layer, ml), layer)]
    index.copy_(graph(9, 9, 30))
    assert_same(*(torch.autograd.grad(loss, x) for loss in losses))


def test_mini_batches_leave_nothing(alone):
    torch.manual_seed(0)
    model, losses, storages = accelerated(pyg.GAT(4, 6, 2), alone), [], []
    gc.disable()
    try:
        for step in range(6):
            index = graph(NODES + step, NODES + step, SIZES[step % 2])
            losses.append(model(torch.randn(NODES + step, 4), index).sum())
            losses[-1].backward()
            storages.append(weakref.ref(index.untyped_storage()))
        assert alone.info().resident_bytes > 0
        del index
        assert not any(storage() for storage in storages)
        assert not graph_cache._caches[alone]._entries
        eventually(lambda: alone.info().resident_bytes == 0, 10)
    finally:
        gc.enable()


def test_graphs_that_stay_alive_are_bounded(alone, monkeypatch):
    torch.manual_seed(0)
    layer, x = accelerated(pyg.TransformerConv(2, 2), alone), torch.randn(NODES, 2)
    whole = graph(NODES, NODES, 100)
    with torch.no_grad():
        for start in range(40):
            layer(x, whole[:, start : start + 50])
        entries = graph_cache._caches[alone]._entries
        assert len(entries) == graph_cache._MOST_ENTRIES_OF_A_STORAGE

        # Together they are more than the server may hold.
        graphs = [graph(NODES, NODES, 300_000) for _ in range(24)]
        for index in graphs:
            layer(x, index)
        info = alone.info()
        assert 8 * 300_000 * len(graphs) > info.resident_limit_bytes
        assert (
            sum(entry.resident_bytes for entry in entries.values()) <= info.resident_limit_bytes / 4
        )

        monkeypatch.setattr(graph_cache, "_MOST_ENTRIES", 3)
        layer(x, whole)
        assert len(entries) == 3


def test_threads_and_a_restart(serve):
    torch.manual_seed(0)
    server, layer = serve(), pyg.SAGEConv(4, 3)
    ours = accelerated(layer, server.address)
    calls = [{"x": torch.randn(NODES, 4), "edge_index": graph(NODES, NODES, n)} for n in SIZES] * 8
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda call: ours(**call), calls))
    assert_same(found, [layer(**call) for call in calls])
    server.kill()
    server.start()
    assert_same(results(ours, calls[1]), results(layer, calls[1]))
