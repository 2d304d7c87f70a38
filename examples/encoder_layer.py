"""Runs a sliding-window transformer encoder layer as one program, and checks it against PyTorch.

The weights and the window stay on the server, so a call carries only the tokens.
"""

import argparse

import numpy as np
import scipy.sparse
import torch

import matlane

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--server")
parser.add_argument("--tokens", type=int, default=2048)
parser.add_argument("--width", type=int, default=256)
parser.add_argument("--heads", type=int, default=4)
parser.add_argument("--reach", type=int, default=64, help="tokens seen on each side")
arguments = parser.parse_args()
tokens, width, heads = arguments.tokens, arguments.width, arguments.heads

torch.manual_seed(0)
torch.set_grad_enabled(False)
layer = torch.nn.TransformerEncoderLayer(width, heads, 4 * width, 0, "gelu", batch_first=True)
for parameter in layer.parameters():
    parameter.add_(0.02 * torch.randn_like(parameter))
reach = min(arguments.reach, tokens - 1)
diagonals = np.arange(-reach, reach + 1)
window = scipy.sparse.diags(np.ones(len(diagonals)), diagonals, shape=(tokens, tokens))

with matlane.connect(arguments.server) as ml:
    p = ml.program()

    def linear(
        x: matlane.Node,
        weight: torch.Tensor,
        bias: torch.Tensor,
        residual: matlane.Node | None = None,
        activation: str | None = None,
    ) -> matlane.Node:
        return p.gemm(x, ml.put(weight.T), residual, bias=ml.put(bias), activation=activation)

    def norm(x: matlane.Node, module: torch.nn.LayerNorm) -> matlane.Node:
        return p.layer_norm(x, ml.put(module.weight), ml.put(module.bias), epsilon=module.eps)

    x = p.input("x")
    attention = layer.self_attn
    weights, biases = attention.in_proj_weight.chunk(3), attention.in_proj_bias.chunk(3)
    q, k, v = (linear(x, weight, bias) for weight, bias in zip(weights, biases, strict=True))
    mixed = p.sparse_attention(q, k, v, ml.put(window, dtype=bool), heads=heads)
    h = norm(linear(mixed, attention.out_proj.weight, attention.out_proj.bias, x), layer.norm1)
    inner = linear(h, layer.linear1.weight, layer.linear1.bias, activation="gelu")
    y = norm(linear(inner, layer.linear2.weight, layer.linear2.bias, h), layer.norm2)

    for batch in 1, 2:
        inputs = torch.randn(batch, tokens, width)
        result = p.run(x=inputs, outputs=y)
        expected = layer(inputs, src_mask=torch.from_numpy(window.toarray() == 0))
        torch.testing.assert_close(result, expected, rtol=1e-4, atol=1e-4)
        error = (result - expected).abs().max()
        print(f"batch of {batch}: within {error:.1e} of PyTorch, {matlane.last_stats()}")
