"""Runs PyG's TransformerConv and GATConv as programs, and checks them against PyG.

The graph and the weights stay on the server, so a call carries only the nodes' features.
"""

import argparse
from collections.abc import Mapping
from typing import Any

import torch
from torch_geometric.nn import GATConv, TransformerConv
from torch_geometric.utils import add_remaining_self_loops

import matlane

# By the names in a layer's state_dict: handles, a program's inputs, or parameters to train.
Weights = Mapping[str, Any]


def transformer_conv(p: Any, layer: TransformerConv, w: Weights, x: Any, edges: Any) -> Any:
    """Adds a layer with PyG's default options to the program `p`."""

    def linear(name: str, addend: Any = None) -> Any:
        return p.gemm(x, w[f"{name}.weight"], addend, bias=w[f"{name}.bias"], trans_b=True)

    q, k, v = map(linear, ["lin_query", "lin_key", "lin_value"])
    return linear("lin_skip", p.graph_attention(q, k, v, edges, heads=layer.heads))


def gat_conv(p: Any, layer: GATConv, w: Weights, x: Any, edges: Any) -> Any:
    """The same for GAT. `edges` must have its self-loops, which PyG would add on every call."""
    heads, depth = layer.heads, layer.out_channels
    by_head = p.reshape(w["lin.weight"], [heads, depth, -1])

    def score(name: str) -> Any:
        """att . (W x) as (att W) . x, which is a far smaller product."""
        folded = p.gemm(p.reshape(w[name], [heads, 1, depth]), by_head)
        return p.gemm(x, p.reshape(folded, [heads, -1]), trans_b=True)

    v = p.gemm(x, w["lin.weight"], trans_b=True)
    attended = p.graph_attention(
        score("att_dst"),
        score("att_src"),
        v,
        edges,
        heads=heads,
        score="gat",
        negative_slope=layer.negative_slope,
    )
    return p.add(attended, w["bias"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server")
    parser.add_argument("--nodes", type=int, default=2000)
    arguments = parser.parse_args()
    nodes = arguments.nodes

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    x = torch.randn(nodes, 32)
    edge_index, _ = add_remaining_self_loops(torch.randint(nodes, (2, 10 * nodes)), num_nodes=nodes)
    first, second = TransformerConv(32, 16, heads=4), GATConv(64, 8, heads=2)

    with matlane.connect(arguments.server) as ml:

        def put(layer: torch.nn.Module) -> Weights:
            return {name: ml.put(weight) for name, weight in layer.state_dict().items()}

        p, edges = ml.program(), ml.put(edge_index)
        hidden = p.relu(transformer_conv(p, first, put(first), p.input("x"), edges))
        result = p.run(x=x, outputs=gat_conv(p, second, put(second), hidden, edges))

    expected = second(first(x, edge_index).relu(), edge_index)
    torch.testing.assert_close(result, expected, rtol=1e-4, atol=1e-5)
    print(f"two layers on {nodes} nodes: within {(result - expected).abs().max():.1e} of PyG")


if __name__ == "__main__":
    main()
