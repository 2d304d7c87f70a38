"""Times graph attention beside PyG in the caller's process.

A TransformerConv and a GAT layer run on a large graph, both as programs and by
matlane.pyg.accelerate. An accelerated GAT trains on Cora.

The server must be on this machine, with as many threads as --threads.
"""

import argparse
import copy
import os
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import cora_epoch
import figures
import torch
import turns
from graph_layers import gat_conv, transformer_conv
from inductor import require_vector_code
from torch_geometric.nn import GATConv, TransformerConv
from torch_geometric.utils import add_remaining_self_loops, sort_edge_index

import matlane

NODES, EDGES, WIDTH, HEADS = 50_000, 1_000_000, 64, 4
LAYERS = ("transformer", "gat", "cora")
PEERS = ("eager", "compiled")
# The targets, and the error allowed against eager PyG, as a share of the result's norm. A gradient
# jumps wherever rounding moves a leaky ReLU's argument across 0.
ROWS = {
    "forward": ({"as a program": 4, "accelerated": 5}, 1e-5),
    "backward": ({"as a program": 3, "accelerated": 4}, 1e-3),
}

Call = Callable[[], list[torch.Tensor]]


def skewed_graph() -> torch.Tensor:
    """Both degrees follow a power law with the exponent 2.5, and ids say nothing of them."""
    weights = torch.arange(1, NODES + 1, dtype=torch.float64) ** (-2 / 3)
    ends = [torch.randperm(NODES)[torch.multinomial(weights, EDGES, True)] for _ in range(2)]
    return torch.stack(ends)


def error_of(name: str, call: Call, expected: list[torch.Tensor], tolerance: float) -> float:
    errors = []
    for actual, wanted in zip(call(), expected, strict=True):
        if actual.shape != wanted.shape:
            raise SystemExit(f"{name} is wrong: a shape is {actual.shape}, not {wanted.shape}")
        errors.append(float((actual - wanted).double().norm() / wanted.double().norm()))
    if not all(error <= tolerance for error in errors):
        raise SystemExit(f"{name} is wrong: its errors are {errors}, past {tolerance:g}")
    return max(errors)


class Benchmark:
    """One layer on one graph."""

    def __init__(self, arguments: argparse.Namespace, ml: matlane.Client, kind: str) -> None:
        torch.manual_seed(arguments.seed)
        self._ml, self._rounds = ml, arguments.rounds
        self._x, self._g = torch.randn(NODES, WIDTH), torch.randn(NODES, WIDTH)
        edges = given = skewed_graph()
        self._build: Callable[..., Any]
        if kind == "gat":
            edges, _ = add_remaining_self_loops(edges, num_nodes=NODES)
            self._layer = GATConv(WIDTH, WIDTH // HEADS, HEADS, add_self_loops=False)
            self._build = gat_conv
        else:
            self._layer = TransformerConv(WIDTH, WIDTH // HEADS, HEADS)
            self._build = transformer_conv
        self._edges = ml.put(edges)
        # A user's call: the same parameters, with the edges as they come.
        usual = copy.copy(self._layer)
        if kind == "gat":
            usual.add_self_loops = True
        self._accelerated = partial(matlane.pyg.accelerate(usual, ml), edge_index=given)
        # PyG's best call: with its self-loops added once, and its edges in the order of its sums.
        by_target = sort_edge_index(edges, num_nodes=NODES, sort_by_row=False)
        self._eager = partial(self._layer, edge_index=by_target)
        require_vector_code()
        peers = {
            "eager": self._eager,
            "compiled": partial(torch.compile(self._layer, dynamic=False), edge_index=by_target),
        }
        self._peers = {f"{name} PyG": peers[name] for name in arguments.peers}

    def forward(self) -> None:
        def infer(layer: Callable[..., Any]) -> list[torch.Tensor]:
            with torch.no_grad():
                return [layer(self._x)]

        weights = {name: self._ml.put(w) for name, w in self._layer.state_dict().items()}
        self._compare("forward", "forward", weights, infer)

    def backward(self) -> None:
        """The weights change between steps of training, so they travel with each call."""
        x = self._x.clone().requires_grad_()
        weights = dict(self._layer.named_parameters())

        def train(layer: Callable[..., Any]) -> list[torch.Tensor]:
            x.grad = None
            self._layer.zero_grad()
            layer(x).backward(self._g)
            assert x.grad is not None
            # Joined, since the gradient of the keys' bias is 0 but for rounding.
            return [x.grad, torch.cat([w.grad.flatten() for w in weights.values()])]

        self._compare("backward", "forward and backward", weights, train)

    def _compare(
        self,
        row: str,
        title: str,
        weights: Mapping[str, Any],
        use: Callable[[Callable[..., Any]], list[torch.Tensor]],
    ) -> None:
        targets, tolerance = ROWS[row]
        p = self._ml.program()
        y = self._build(p, self._layer, weights, p.input("x"), self._edges)
        layers: dict[str, Callable[..., Any]] = {
            "as a program": lambda x: p.run(x=x, outputs=y),
            "accelerated": self._accelerated,
            **self._peers,
        }
        expected = use(self._eager)
        first_seconds, errors, contenders = {}, {}, {}
        for name, layer in layers.items():
            call = partial(use, layer)
            start = time.perf_counter()
            call()
            first_seconds[name] = time.perf_counter() - start
            errors[name] = error_of(name, call, expected, tolerance)
            contenders[name] = turns.back_to_back(call)
        seconds = turns.medians(contenders, self._rounds)

        work = f"{type(self._layer).__name__}, {title}"
        print(f"\n{work}")
        for name, each in seconds.items():
            print(
                f"  {name:16}{each * 1e3:8.1f} ms; within {errors[name]:.1e}; "
                f"first call {first_seconds[name] * 1e3:.0f} ms"
            )
        if best := min(self._peers, key=seconds.__getitem__, default=None):
            for name, target in targets.items():
                figures.print_comparison(
                    f"{work}, {name}", seconds[name], best, seconds[best], target
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server")
    parser.add_argument("--layers", nargs="+", choices=LAYERS, default=LAYERS)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="may be none")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    data = os.environ.get("MATLANE_DATA_DIR", Path(__file__).parents[3] / "shared/data")
    parser.add_argument("--data", type=Path, default=data, help="the folder of Cora's files")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    print(
        f"{NODES:,} nodes and {EDGES:,} skewed edges, {WIDTH} wide with {HEADS} heads, in float32, "
        f"on {arguments.threads} threads"
    )
    figures.print_comparison_heading()
    with matlane.connect(arguments.server) as ml:
        for kind in arguments.layers:
            if kind == "cora":
                cora_epoch.compare(ml, arguments.data, arguments.rounds, arguments.seed)
                continue
            benchmark = Benchmark(arguments, ml, kind)
            for row in arguments.rows:
                getattr(benchmark, row)()


if __name__ == "__main__":
    main()
