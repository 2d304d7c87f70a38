"""Accelerated models under torch.compile and matlane.export."""

import pytest
import torch
import torch_geometric.nn as pyg
from pyg_cases import (
    KINDS,
    Classifier,
    accelerated,
    assert_on_server,
    assert_same,
    batch_of_graphs,
    draw,
    graph,
    results,
)
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils.checkpoint import checkpoint

import matlane


@pytest.fixture(autouse=True)
def _nothing_compiled():
    torch.compiler.reset()


def on_server(model, ml):
    options = {"server": ml, "strict": True}
    return torch.compile(model, backend="matlane", fullgraph=True, options=options)


def initialised(kind, seed):
    layer, call = draw(kind, seed)
    layer(**call)
    return layer, call


@pytest.mark.parametrize("kind", KINDS)
def test_random_layers(ml, kind):
    for seed, backend in (100, "aot_eager"), (101, "matlane"), (102, "matlane"):
        torch.compiler.reset()
        layer, call = initialised(kind, seed)
        ours = accelerated(layer, ml)
        options = {"options": {"server": ml}} if backend == "matlane" else {}
        compiled = torch.compile(ours, backend=backend, fullgraph=True, **options)
        assert_same(results(compiled, call), results(layer, call))
        assert_on_server(ours)


def test_a_whole_model_is_one_program_for_all_graphs(ml):
    model = Classifier().double()
    compiled = on_server(accelerated(model, ml), ml)
    for step in range(3):
        call = batch_of_graphs(step, nodes=14 + step, edges=40 + 5000 * step)
        call["x"] = call["x"].detach().double().requires_grad_()
        with torch._dynamo.config.patch(error_on_recompile=True):
            assert_same(results(compiled, call), results(model, call))
    placement = matlane.placements()[-1]
    assert placement.calls == 1 and not placement.in_pytorch
    assert placement.on_server["graph_attention"] == 3

    call["edge_index"].data[0] = 0
    assert_same(results(compiled, call), results(model, call))


@pytest.mark.parametrize("fullgraph", [True, False])
def test_pooling_that_counts_the_graphs_itself(ml, fullgraph):
    model, counter = Classifier(), CompileCounterWithBackend("aot_eager")
    model.convs = model.convs[:1]
    compiled = torch.compile(accelerated(model, ml), backend=counter, fullgraph=fullgraph)
    for graphs in 2, 3:
        call = batch_of_graphs(0, graphs=graphs) | {"graphs": None}
        assert_same(results(compiled, call), results(model, call))
    if fullgraph:
        (traced,) = counter.graphs
        assert traced.code.count("matlane.graph_layer") == 3


@pytest.mark.parametrize("backend", ["aot_eager", "matlane"])
def test_each_use_of_dropout_draws_afresh(ml, backend):
    torch.manual_seed(0)
    layer = accelerated(pyg.GATConv(3, 2, dropout=0.5).double(), ml)
    x, edges = torch.randn(8, 3, dtype=torch.float64, requires_grad=True), graph(8, 8, 30)
    options = {"options": {"server": ml}} if backend == "matlane" else {}
    twice = torch.compile(
        lambda x: (layer(x, edges), layer(x, edges)), backend=backend, fullgraph=True, **options
    )

    def seeded(x):
        torch.manual_seed(1)
        return twice(x)

    assert len({y.sum().item() for y in (*twice(x), *twice(x))}) == 4
    assert torch.autograd.gradcheck(seeded, x, fast_mode=True)


def test_checkpoints_and_layers_that_keep_pygs_code(ml):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = pyg.GAT(4, 4, 2), pyg.SAGEConv(4, 3, aggr="std")

        def forward(self, x, edge_index):
            return self.second(
                checkpoint(self.first, x, edge_index, use_reentrant=False), edge_index
            )

    torch.manual_seed(0)
    model = Model().double()
    call = {"x": torch.randn(9, 4).double(), "edge_index": graph(9, 9, 30)}
    ours = accelerated(model, ml)
    for each in ours, torch.compile(ours, backend="aot_eager", fullgraph=True):
        assert_same(results(each, call), results(model, call))


def exported(serve, folder, cases):
    """Exports each (model, arguments), and gives a client of a server that has them by number."""
    for number, (model, call) in enumerate(cases):
        model = matlane.pyg.accelerate(model.eval(), "127.0.0.1:0")
        matlane.export(model, call, folder / f"model{number}.safetensors")
    return matlane.connect(serve("--preload", str(folder)).address)


class WithEdgeValues(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weighted = torch.nn.ModuleList(
            [pyg.GCNConv(4, 2, improved=True, aggr=aggr) for aggr in ("add", "mean", "max")]
        )
        self.attending = torch.nn.ModuleList(
            [
                pyg.GATConv(4, 2, edge_dim=1, flow="target_to_source"),
                pyg.GATv2Conv(4, 2, edge_dim=1, fill_value=0.5),
            ]
        )

    def forward(self, x, edge_index, values):
        return torch.cat(
            [conv(x, edge_index, values) for conv in [*self.weighted, *self.attending]]
        )


def test_a_saved_program_takes_any_graph(serve, tmp_path):
    def arguments(seed, nodes, edges):
        call = batch_of_graphs(seed, nodes, edges)
        x, edge_index = call["x"].detach(), call["edge_index"]
        return call | {"x": x}, {
            "x": x,
            "edge_index": edge_index,
            "values": torch.rand(edges) + 0.1,
        }

    def models():
        return Classifier().eval(), WithEdgeValues().eval()

    with exported(serve, tmp_path, zip(models(), arguments(0, 14, 40), strict=True)) as ml:
        for sizes in (1, 7, 60), (2, 30, 11):
            for number, (model, call) in enumerate(zip(models(), arguments(*sizes), strict=True)):
                inputs = {name: x for name, x in call.items() if name != "graphs"}
                found = ml.preloaded_program(f"model{number}").run(**inputs)["output"]
                assert_same([torch.as_tensor(found)], [model(**call).detach()])


def test_other_exports_keep_pygs_code(ml):
    model, x, edges = accelerated(pyg.SAGEConv(4, 3), ml), torch.randn(9, 4), graph(9, 9, 30)
    program = torch.export.export(model, (x, edges))
    assert "matlane" not in program.graph_module.code
    assert_same([program.module()(x, edges)], [model(x, edges)])


def test_a_compiled_function_may_call_backward(ml):
    layer, (x, edge_index) = pyg.GCNConv(3, 3), (torch.randn(5, 3), torch.randint(5, (2, 9)))
    ours = accelerated(layer, ml)
    layer(x, edge_index).sum().backward()
    torch.compile(lambda loss: loss.backward(), backend="eager")(ours(x, edge_index).sum())
    torch.testing.assert_close(ours.lin.weight.grad, layer.lin.weight.grad)
