"""Each accelerated layer gives PyG's outputs and gradients."""

import pytest
import torch
import torch_geometric.nn as pyg
from pyg_cases import (
    KINDS,
    accelerated,
    assert_matches,
    assert_on_server,
    assert_same,
    draw,
    graph,
    results,
)

ATTENTION = (pyg.GATConv, pyg.GATv2Conv, pyg.TransformerConv)


def check_draws(check, kind, seeds, dtype=torch.float64):
    for seed in seeds:
        try:
            check(*draw(kind, seed, dtype))
        except Exception as error:
            error.add_note(f"draw({kind!r}, {seed}, {dtype})")
            raise


@pytest.mark.parametrize("kind", KINDS)
def test_random_options_and_graphs(ml, kind):
    check_draws(lambda *case: assert_matches(*case, ml), kind, range(40))
    check_draws(lambda *case: assert_matches(*case, ml), kind, range(40, 46), torch.float32)


@pytest.mark.parametrize("kind", KINDS)
def test_gradients_of_gradients(ml, kind):
    def check(layer, call):
        if kind == "sage":
            # PyG's own second derivative is NaN at a row of zeros.
            layer.normalize &= layer.lin_l.bias is not None
        assert_matches(layer, call, ml, order=2)

    check_draws(check, kind, range(50, 62))


@pytest.mark.parametrize("kind", KINDS)
def test_autocast_gives_pygs_dtype(ml, kind):
    def check(layer, call):
        with torch.no_grad():
            (exact,) = results(layer, call, order=0)
        ours = accelerated(layer, ml)
        with torch.autocast("cpu"):
            y, dtype = ours(**call), layer(**call).dtype
        assert_on_server(ours)
        assert_same([y], [exact.to(dtype)], tolerance=0.05)
        if y.requires_grad:
            y.sum().backward()

    check_draws(check, kind, range(70, 76), torch.float32)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_types(ml, dtype):
    torch.manual_seed(0)
    x, edges, weight = torch.randn(9, 4).to(dtype), graph(9, 9, 30), torch.rand(30).to(dtype)
    for layer, extra in (pyg.GCNConv(4, 3), [weight]), (pyg.GATConv(4, 3), []):
        ours = accelerated(layer, ml).to(dtype)
        exact = layer.to(dtype).float()(x.float(), edges, *(w.float() for w in extra))
        assert_same([ours(x, edges, *extra)], [exact.to(dtype)], torch.finfo(dtype).eps)
        assert_on_server(ours)


@pytest.mark.parametrize("conv", [pyg.GCNConv, pyg.SAGEConv, *ATTENTION])
def test_no_nodes_and_other_strides(ml, conv):
    torch.manual_seed(0)
    nothing = {"x": torch.empty(0, 4, requires_grad=True), "edge_index": graph(1, 1, 0)}
    assert_matches(conv(4, 3), nothing, ml)
    x, pairs = torch.randn(4, 9).T.requires_grad_(), graph(9, 9, 60).T.contiguous()
    assert_matches(conv(4, 3), {"x": x, "edge_index": pairs.T[:, ::2]}, ml)


@pytest.mark.parametrize("conv", ATTENTION)
def test_attention_dropout(ml, conv):
    torch.manual_seed(0)
    layer = conv(3, 2, heads=2, dropout=0.4).double()
    ours, edges = accelerated(layer, ml), graph(8, 8, 30)
    x = torch.randn(8, 3, dtype=torch.float64, requires_grad=True)

    def seeded(x):
        torch.manual_seed(1)
        return ours(x, edges)

    # Both kinds of backward pass drop what the forward pass dropped.
    assert torch.autograd.gradcheck(seeded, x, fast_mode=True)
    assert torch.autograd.gradgradcheck(seeded, x, fast_mode=True)
    assert_same(
        torch.autograd.grad(seeded(x).sum(), x, create_graph=True),
        torch.autograd.grad(seeded(x).sum(), x),
    )
    with torch.no_grad():
        draws = torch.stack([ours(x, edges) for _ in range(300)])
        theirs = torch.stack([layer(x, edges) for _ in range(300)])
        exact = layer.eval()(x, edges)
        assert_same([ours.eval()(x, edges)], [exact])
    assert ((draws.mean(0) - exact).abs() <= 5 * theirs.std(0) / 300**0.5 + 1e-12).all()
    assert 0.85 < draws.var(0).sum() / theirs.var(0).sum() < 1.15


def test_a_cached_gcn_keeps_its_first_graph_as_pygs_does(ml):
    torch.manual_seed(0)
    layer, x = pyg.GCNConv(4, 3, cached=True), torch.randn(9, 4)
    ours, first, second = accelerated(layer, ml), graph(9, 9, 20), graph(9, 9, 30)
    assert_same([ours(x, first), ours(x, second)], [layer(x, first), layer(x, second)])
    for each in layer, ours:
        torch.manual_seed(1)
        each.reset_parameters()
    assert_same([ours(x, second)], [layer(x, second)])
    assert_on_server(ours)


def test_a_projection_may_be_any_module(ml):
    torch.manual_seed(0)
    layer = pyg.TransformerConv(4, 3)
    layer.lin_key.register_forward_hook(lambda module, inputs, y: y.tanh())
    layer.lin_value = torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(4, 3))
    assert_matches(layer, {"x": torch.randn(9, 4), "edge_index": graph(9, 9, 30)}, ml)


def test_a_result_may_be_changed_in_place_and_differentiated_in_batches(ml):
    torch.manual_seed(0)
    layer, x, edges = pyg.GATConv(3, 2), torch.randn(5, 3), graph(5, 5, 12)

    def jacobian(module):
        function = lambda x: module(x, edges).relu_()  # noqa: E731
        return torch.autograd.functional.jacobian(function, x, vectorize=True)

    assert_same([jacobian(accelerated(layer, ml))], [jacobian(layer)])


@pytest.mark.parametrize("conv", [pyg.GCNConv, pyg.SAGEConv, pyg.GATConv])
@pytest.mark.parametrize("node", [-1, 5, 2**32 + 1])
def test_a_node_that_does_not_exist(ml, conv, node):
    with pytest.raises(
        IndexError, match=rf"edge_index has {node}, but the target nodes .*\[0, 5\)"
    ):
        accelerated(conv(3, 2), ml)(torch.randn(5, 3), torch.tensor([[0, 1], [2, node]]))
