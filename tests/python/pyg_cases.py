"""Seeded random PyG layers and graphs, and a comparison of an accelerated module with its copy."""

import copy
from random import Random

import torch
import torch_geometric.nn as pyg
from torch_geometric import EdgeIndex

import matlane

KINDS = ("gcn", "sage", "gin", "gat", "gatv2", "transformer")
TOLERANCES = {torch.float32: 2e-5, torch.float64: 1e-11}


def graph(sources, targets, edges):
    """Unsorted, and if small full of parallel edges and self-loops. The last nodes are isolated."""
    ends = [torch.randint(max(nodes - 2, 1), (edges,)) for nodes in (sources, targets)]
    return torch.stack(ends)


def draw(kind, seed, dtype=torch.float64):
    """A layer with random options, and the keyword arguments of a call."""
    torch.manual_seed(seed)
    random = Random(f"{kind} {seed}")
    pick = lambda *choices: random.choice(choices)  # noqa: E731
    flags = lambda *names: {name: pick(False, True) for name in names}  # noqa: E731

    bipartite = kind != "gcn" and pick(False, False, True)
    sources, edges = pick(1, 6, 9, 30), pick(0, 1, 25, 60, 60)
    targets = pick(1, 5, 12) if bipartite else sources
    # The widest are projected in PyTorch.
    width, out = pick(1, 3, 8, 70), pick(1, 4, 5)
    target_width = pick(width, 6) if bipartite and kind != "gin" else width
    channels = pick(width, (width, width), -1) if width == target_width else (width, target_width)
    options = {} if bipartite else {"flow": pick(*["source_to_target"] * 2, "target_to_source")}

    def features(*shape):
        # Halves tie with each other, and some are 0.
        x = torch.randn(shape, dtype=dtype)
        return ((2 * x).round() / 2 if ties else x).requires_grad_(pick(True, True, False))

    ties = kind in ("sage", "gin") and pick(False, True)
    call = {"x": features(sources, width), "edge_index": graph(sources, targets, edges)}
    if bipartite:
        call["x"] = call["x"], features(targets, target_width)
        if kind in ("sage", "gin", "gat") and pick(False, True):
            call["size"] = sources, targets
            call["x"] = call["x"][0], pick(None, call["x"][1])
    elif pick(False, False, True):
        call["edge_index"] = EdgeIndex(call["edge_index"], sparse_size=(sources, sources))

    if kind in ("gcn", "sage", "gin"):
        options["aggr"] = pick("add", "add", "mean", "max", "min")
    else:
        options |= flags("concat", "bias") | {"heads": pick(1, 2, 3), "edge_dim": pick(None, 1, 3)}
        if options["edge_dim"]:
            call["edge_attr"] = features(edges, options["edge_dim"])
    if kind == "gcn":
        options |= flags("improved", "bias") | {"normalize": pick(True, True, False)}
        options["add_self_loops"] = options["normalize"] and pick(True, True, False)
        if pick(False, True, True):
            weight = torch.rand(edges, dtype=dtype) + 0.1
            call["edge_weight"] = weight.requires_grad_(pick(False, True))
        layer = pyg.GCNConv(pick(width, -1), out, **options)
    elif kind == "sage":
        options |= flags("normalize", "root_weight", "bias")
        layer = pyg.SAGEConv(channels, out, project=channels != -1 and pick(False, True), **options)
    elif kind == "gin":
        mlp = torch.nn.Sequential(torch.nn.Linear(width, out), torch.nn.Tanh())
        layer = pyg.GINConv(mlp, eps=pick(0, 0.3), **flags("train_eps"), **options)
    elif kind == "transformer":
        layer = pyg.TransformerConv(channels, out, **flags("beta", "root_weight"), **options)
    else:
        options |= flags("add_self_loops", "residual") | {"negative_slope": pick(0.2, 0.05)}
        fills = [0.5, torch.randn(options["edge_dim"] or 1)]
        # PyG cannot reduce the features of edges into a target that gets no loop.
        options["fill_value"] = pick(*fills, *["mean", "add", "max", "min"] * (targets <= sources))
        if options["edge_dim"] == 1 and pick(False, True):
            call["edge_attr"] = features(edges)
        if kind == "gatv2":
            options["share_weights"] = width == target_width and pick(False, True)
        layer = (pyg.GATConv if kind == "gat" else pyg.GATv2Conv)(channels, out, **options)
    with torch.no_grad():
        if isinstance(getattr(layer, "bias", None), torch.Tensor):
            layer.bias.normal_()
    return layer.to(dtype), call


def differentiable(module, call):
    inputs = [y for x in call.values() for y in (x if isinstance(x, tuple) else [x])]
    tensors = [x for x in inputs if isinstance(x, torch.Tensor)] + list(module.parameters())
    return [x for x in tensors if x.requires_grad and not torch.nn.parameter.is_lazy(x)]


def results(module, call, order=1):
    """The output, and its gradients to that order. Lazy parameters always get the same values."""
    torch.manual_seed(0)
    y = module(**call)
    found, loss = [y], (y * torch.randn(y.shape, generator=torch.Generator()).to(y.dtype)).sum()
    for remaining in reversed(range(order)):
        if not loss.requires_grad:
            break
        gradients = torch.autograd.grad(
            loss, differentiable(module, call), create_graph=remaining > 0, materialize_grads=True
        )
        found += gradients
        loss = sum(gradient.square().sum() for gradient in gradients)
    return found


def assert_same(actual, expected, tolerance=None):
    for found, wanted in zip(actual, expected, strict=True):
        share = TOLERANCES[wanted.dtype] if tolerance is None else tolerance
        scale = max(float(wanted.detach().abs().max()) if wanted.numel() else 0, 1)
        torch.testing.assert_close(found, wanted, rtol=0, atol=share * scale)


def accelerated(module, server):
    return matlane.pyg.accelerate(copy.deepcopy(module), server)


def assert_on_server(module):
    assert set(matlane.pyg.report(module).values()) == {"Matlane"}


def assert_matches(module, call, server, order=1):
    """Returns the accelerated copy."""
    ours, before = accelerated(module, server), matlane.last_stats()
    assert_same(results(ours, call, order), results(module, call, order))
    assert_on_server(ours)
    assert matlane.last_stats() is not before
    return ours


class Classifier(torch.nn.Module):
    """Every kind of layer, and both kinds of pooling."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.convs = torch.nn.ModuleList(
            [
                pyg.GCNConv(4, 6),
                pyg.SAGEConv(6, 6, aggr="max"),
                pyg.GINConv(torch.nn.Linear(6, 6), train_eps=True),
                pyg.GATConv(6, 3, heads=2),
                pyg.GATv2Conv(6, 6, heads=2, concat=False),
                pyg.TransformerConv(6, 3, heads=2, beta=True),
            ]
        )
        self.pool, self.head = pyg.MaxAggregation(), torch.nn.Linear(6, 2)

    def forward(self, x, edge_index, batch, graphs):
        for conv in self.convs:
            x = conv(x, edge_index).tanh()
        pooled = self.pool(x, batch, dim_size=graphs) + pyg.global_mean_pool(x, batch, graphs)
        return self.head(pooled)


def batch_of_graphs(seed, nodes=14, edges=40, graphs=3):
    """The arguments of Classifier."""
    torch.manual_seed(seed)
    return {
        "x": torch.randn(nodes, 4, requires_grad=True),
        "edge_index": graph(nodes, nodes, edges),
        "batch": torch.randint(graphs, (nodes,)).sort().values,
        "graphs": graphs,
    }
