"""Whole accelerated models: PyG's own, pooling, copies, and what keeps PyG's code."""

import copy
import gc
import io
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
import scipy.io
import torch
import torch_geometric.nn as pyg
from pyg_cases import (
    Classifier,
    accelerated,
    assert_matches,
    assert_on_server,
    assert_same,
    batch_of_graphs,
    graph,
    results,
)
from servers import DATA, ROOT
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.nn import global_add_pool, global_max_pool, global_mean_pool
from torch_geometric.utils import to_torch_csr_tensor

import matlane


@pytest.fixture
def call():
    torch.manual_seed(0)
    return {"x": torch.randn(12, 4, requires_grad=True), "edge_index": graph(12, 12, 40)}


def calls_the_server(function, *arguments, **keywords):
    before = matlane.last_stats()
    function(*arguments, **keywords)
    return matlane.last_stats() is not before


@pytest.mark.parametrize(
    "make",
    [
        lambda: pyg.GCN(4, 6, 3, 2, norm="batch_norm", jk="cat"),
        lambda: pyg.GraphSAGE(-1, 6, 2, 2, aggr="max"),
        lambda: pyg.GIN(4, 6, 2, 2, train_eps=True),
        lambda: pyg.GAT(4, 6, 2, 2, heads=3),
        lambda: pyg.GAT(4, 6, 2, 2, heads=2, v2=True),
    ],
)
def test_pygs_own_models(ml, call, make):
    assert_matches(make().double(), call | {"x": call["x"].detach().double()}, ml)


class TwoLayers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = pyg.SAGEConv((-1, -1), 4)
        self.second = pyg.GATConv((-1, -1), 3, add_self_loops=False)

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).relu(), edge_index)


def test_heterogeneous_graphs(ml):
    torch.manual_seed(0)
    x = {"user": torch.randn(7, 3), "film": torch.randn(11, 5)}
    kinds = [("user", "saw", "film"), ("film", "by", "user"), ("user", "knows", "user")]
    edges = {kind: graph(len(x[kind[0]]), len(x[kind[2]]), 20) for kind in kinds}

    def convert(model):
        return pyg.to_hetero(model, (list(x), kinds))

    def outputs(model):
        torch.manual_seed(1)
        for module in model.modules():
            if isinstance(module, pyg.MessagePassing):
                module.reset_parameters()
        return model(x, edges).values()

    by_hand = pyg.HeteroConv({kind: pyg.TransformerConv((-1, -1), 4) for kind in kinds})
    for ours, theirs in [
        (accelerated(convert(TwoLayers()), ml), convert(TwoLayers())),
        (convert(accelerated(TwoLayers(), ml)), convert(TwoLayers())),
        (accelerated(by_hand, ml), by_hand),
    ]:
        assert_same(outputs(ours), outputs(theirs))
        assert_on_server(ours)


class Pool(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, batch, size=None):
        return self.function(x, batch, size)


@pytest.mark.parametrize("function", [global_add_pool, global_mean_pool, global_max_pool])
@pytest.mark.parametrize("size", [None, 9])
def test_pooling_functions(ml, function, size):
    torch.manual_seed(0)
    x = torch.randn(30, 4).round().requires_grad_()
    call = {"x": x, "batch": 2 * torch.randint(4, (30,)), "size": size}
    model = Pool(function)
    ours = accelerated(model, ml)
    assert_same(results(ours, call), results(model, call))
    assert calls_the_server(ours, **call)
    assert not calls_the_server(model, **call)
    assert not calls_the_server(function, **call)
    assert not matlane.pyg.report(ours)

    assert torch.equal(ours(x[:, 0], call["batch"]), model(x[:, 0], call["batch"]))
    assert matlane.pyg.report(ours) == {"global_pool": "PyG: x is not a matrix of floats"}
    with pytest.raises(IndexError, match=r"index has 6, .* \[0, 3\)"):
        ours(x, call["batch"], 3)


@pytest.mark.parametrize("name", ["Sum", "Mean", "Max", "Min"])
def test_pooling_modules(ml, name):
    torch.manual_seed(0)
    module, x = getattr(pyg, f"{name}Aggregation")(), torch.randn(30, 4, requires_grad=True)
    index, ptr = torch.randint(6, (30,)), torch.tensor([0, 4, 4, 21, 30])
    for rest in {}, {"index": index}, {"index": index, "dim_size": 8}, {"ptr": ptr}:
        assert_matches(module, {"x": x, **rest}, ml)


def test_pooling_in_pygs_sequential(ml):
    layers = [(pyg.GCNConv(4, 3), "x, edge_index -> x"), (global_max_pool, "x, batch -> x")]
    model = pyg.Sequential("x, edge_index, batch", layers)
    call, before = batch_of_graphs(0), []
    del call["graphs"]
    expected = results(model, call)
    matlane.pyg.accelerate(model, ml)[0].register_forward_hook(
        lambda *_: before.append(matlane.last_stats())
    )
    assert_same([model(**call)], expected[:1])
    assert matlane.last_stats() is not before[0]


def test_other_callers_of_pooling_are_left_alone(ml):
    x, batch, elsewhere = torch.randn(4, 2), torch.tensor([0, 0, 1, 1]), []

    def interrupted(*_):
        thread = threading.Thread(
            target=lambda: elsewhere.append(calls_the_server(global_add_pool, x, batch))
        )
        thread.start()
        thread.join()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        accelerated(Pool(interrupted), ml)(x, batch)
    assert elsewhere == [False]
    assert not calls_the_server(global_add_pool, x, batch)
    assert torch.equal(torch.jit.script(global_add_pool)(x, batch), global_add_pool(x, batch))


def test_the_model_stays_as_it_was(ml):
    model, call = Classifier(), batch_of_graphs(0)
    expected, text = results(model, call), repr(model)
    parameters, state = list(model.parameters()), copy.deepcopy(model.state_dict())
    assert matlane.pyg.accelerate(model, "127.0.0.1:0") is model
    assert matlane.pyg.accelerate(model, server=ml) is model
    assert repr(model) == text and isinstance(model.convs[0], pyg.GCNConv)
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert len(model._forward_pre_hooks) == 1
    assert_same(results(model, call), expected)

    twin = copy.deepcopy(model).double()
    call["x"] = call["x"].double()
    assert_same([twin(**call).float()], expected[:1])
    assert_on_server(twin)
    assert parameters[0].dtype == torch.float32

    gone = weakref.ref(twin)
    gc.disable()
    del twin
    gc.enable()
    assert gone() is None


def test_a_saved_model_loads_in_another_process(address, tmp_path, monkeypatch):
    monkeypatch.setenv("MATLANE_SERVER", address)
    model, call = Classifier(), batch_of_graphs(0)
    torch.save((accelerated(model, None), call, model(**call)), tmp_path / "model.pt")
    program = f"""
import torch
model, call, expected = torch.load({str(tmp_path / "model.pt")!r}, weights_only=False)
import matlane
model.convs[-1].register_forward_hook(lambda *_: globals().update(before=matlane.last_stats()))
torch.testing.assert_close(model(**call), expected)
assert before is not None and matlane.last_stats() is not before
assert set(matlane.pyg.report(model).values()) == {{"Matlane"}}
"""
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}/client/python:{ROOT}/tests/python")
    subprocess.run([sys.executable, "-c", program], check=True)


class Wider(pyg.GATConv):
    def __init__(self):
        super().__init__(4, 3, heads=2)


def test_a_subclass_that_overrides_nothing(ml, call):
    saved = io.BytesIO()
    torch.save(assert_matches(Wider(), call, ml), saved)
    loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
    assert isinstance(loaded, Wider) and calls_the_server(loaded, **call)


class Doubled(pyg.GCNConv):
    def message(self, x_j, edge_weight):
        return 2 * super().message(x_j, edge_weight)


def with_hook(layer):
    layer.register_message_forward_hook(lambda module, inputs, y: 2 * y)
    return layer


def with_update(layer):
    layer.update = torch.tanh
    return layer


@pytest.mark.parametrize(
    ("make", "extra", "reason"),
    [
        (lambda: pyg.GraphConv(4, 3), {}, "Matlane has no GraphConv"),
        (lambda: Doubled(4, 3), {}, "Doubled has its own message"),
        (lambda: with_hook(pyg.GATConv(4, 3)), {}, "hooks"),
        (lambda: with_update(pyg.GCNConv(4, 3)), {}, "update was replaced"),
        (lambda: pyg.SAGEConv(4, 3, aggr=["mean", "max"]), {}, "aggregation"),
        (lambda: pyg.GATConv(4, 3, aggr="mean"), {}, "not a sum"),
        (lambda: pyg.GCNConv(4, 4, decomposed_layers=2), {}, "decomposed_layers"),
        (lambda: pyg.GCNConv(4, 3), {"x": torch.ones(2, 12, 4)}, "x is not a matrix"),
        (lambda: pyg.GCNConv(4, 3), {"edge_weight": torch.ones(40).double()}, "differ in dtype"),
        (lambda: pyg.GATConv(4, 3), {"return_attention_weights": True}, "attention weights"),
        (lambda: pyg.TransformerConv(4, 3), {"return_attention_weights": False}, "weights"),
        (lambda: pyg.TransformerConv(4, 1), {"edge_attr": torch.ones(40, 1, 1)}, "edge_dim"),
        (
            lambda: pyg.SAGEConv(4, 3),
            {"edge_index": to_torch_csr_tensor(torch.tensor([[0, 1], [1, 11]]), size=(12, 12))},
            "edge_index is not a plain dense tensor",
        ),
    ],
)
def test_what_is_not_covered_keeps_pygs_code(ml, call, make, extra, reason):
    layer = make()
    ours, call = accelerated(layer, ml), call | extra
    assert not calls_the_server(ours, **call)
    torch.testing.assert_close(ours(**call), layer(**call), rtol=0, atol=0)
    (place,) = matlane.pyg.report(ours).values()
    assert place.startswith("PyG: ") and reason in place


def test_explaining_transforming_and_tracing(ml, call):
    model, x, edges = pyg.GCN(4, 6, 2, 3).eval(), call["x"].detach(), call["edge_index"]
    ours = accelerated(model, ml)

    def uses(model):
        torch.manual_seed(0)
        task = {"mode": "regression", "task_level": "node", "return_type": "raw"}
        explainer = Explainer(model, GNNExplainer(epochs=2), "model", task, edge_mask_type="object")
        mask = explainer(x, edges, index=0).edge_mask
        _, tangent = torch.func.jvp(lambda x: model(x, edges), (x,), (x,))
        traced = torch.jit.trace(model, (x, edges), check_trace=False)
        return mask, tangent, traced(2 * x, edges)

    assert_same(uses(ours), uses(model))
    assert calls_the_server(ours, x, edges)
    assert_on_server(ours)


def test_bad_arguments(ml, call):
    with pytest.raises(matlane.InvalidArgument, match=r"torch\.nn\.Module, but is a dict"):
        matlane.pyg.accelerate({}, ml)
    with pytest.raises(matlane.InvalidArgument, match="server must be an address"):
        matlane.pyg.accelerate(pyg.GCNConv(4, 3), 50051)
    with pytest.raises(TypeError, match="did you mean 'server'"):
        matlane.pyg.accelerate(pyg.GCNConv(4, 3), address="localhost")
    with pytest.raises(ValueError, match="but expected size 5"):
        accelerated(pyg.SAGEConv(4, 3), ml)(**call, size=(5, 5))
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        accelerated(pyg.GATConv(5, 3), ml)(**call)


@pytest.mark.skipif(not DATA.is_dir(), reason=f"{DATA} is absent")
def test_pygs_usual_gat_reaches_its_usual_accuracy_on_cora(ml):
    citations = scipy.io.mmread(DATA / "cora.mtx", spmatrix=False)
    edges = torch.from_numpy(np.array(citations.coords)).long()
    words = scipy.io.mmread(DATA / "cora_features.mtx", spmatrix=False).toarray()
    x = torch.nn.functional.normalize(torch.from_numpy(words).float(), p=1)
    labels = torch.from_numpy(np.load(DATA / "cora_labels.npy")).long()
    torch.manual_seed(0)
    convs = [pyg.GATConv(1433, 8, 8, dropout=0.6), pyg.GATConv(64, 7, concat=False, dropout=0.6)]
    model = matlane.pyg.accelerate(torch.nn.ModuleList(convs), ml)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005, weight_decay=5e-4)
    present = x.nonzero(as_tuple=True)

    def predict(training):
        model.train(training)
        # Dropout leaves zeros as they are, and most of its time would go on them.
        kept = x.index_put(present, torch.dropout(x[present], 0.6, training))
        hidden = torch.nn.functional.elu(model[0](kept, edges))
        return model[1](torch.dropout(hidden, 0.6, training), edges)

    for _ in range(200):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(predict(True)[:140], labels[:140]).backward()
        optimizer.step()
    accuracy = (predict(False).argmax(1) == labels)[-1000:].float().mean()
    print(f"test accuracy {accuracy:.1%}")
    assert accuracy >= 0.81
    assert_on_server(model)
