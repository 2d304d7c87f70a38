"""One encoder with all-MiniLM-L6-v2's shape and seeded weights, on a server or in PyTorch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sentence_encoder import Checkpoint, Encoder

import matlane

# From token ids [1, tokens] on the host to the last hidden state on the host.
Encode = Callable[[NDArray[np.int64]], NDArray[Any]]


class SeededCheckpoint(Checkpoint):
    """It needs no download, and takes as long to run as the real one."""

    def __init__(self, tiny: bool) -> None:
        width, layers, heads, words = (16, 2, 2, 50) if tiny else (384, 6, 12, 30522)
        self.config = {
            "hidden_size": width,
            "num_hidden_layers": layers,
            "num_attention_heads": heads,
            "vocab_size": words,
            "layer_norm_eps": 1e-12,
        }
        self.weights = {}
        random = np.random.default_rng(0)

        def add(name: str, *shape: int, mean: float = 0) -> None:
            noise = random.standard_normal(shape, np.float32)
            self.weights[name] = np.float32(mean) + np.float32(0.05) * noise

        def add_norm(name: str) -> None:
            add(f"{name}.LayerNorm.weight", width, mean=1)
            add(f"{name}.LayerNorm.bias", width)

        for name, rows in ("word", words), ("position", 512), ("token_type", 2):
            add(f"embeddings.{name}_embeddings.weight", rows, width)
        add_norm("embeddings")
        products = {f"attention.self.{x}": (width, width) for x in ("query", "key", "value")}
        products["attention.output.dense"] = width, width
        products["intermediate.dense"] = 4 * width, width
        products["output.dense"] = width, 4 * width
        for number in range(layers):
            layer = f"encoder.layer.{number}"
            for name, shape in products.items():
                add(f"{layer}.{name}.weight", *shape)
                add(f"{layer}.{name}.bias", shape[0])
            add_norm(f"{layer}.attention.output")
            add_norm(f"{layer}.output")


def on_server(checkpoint: Checkpoint, address: str) -> Encode:
    """Every client puts the weights, and the server keeps one copy."""
    ml = matlane.connect(address)
    return Encoder(checkpoint, ml.program(), partial(ml.put, share=True))


def in_pytorch(checkpoint: Checkpoint, device: str, dtype: str = "float32") -> Encode:
    import torch
    from torch.nn import functional

    # There may be more processes than cores.
    torch.set_num_threads(1)
    config = checkpoint.config
    weights = {
        name: torch.from_numpy(array).to(device, getattr(torch, dtype))
        for name, array in checkpoint.weights.items()
    }
    # As on the server, one product gives q, k and v.
    for number in range(config["num_hidden_layers"]):
        name = f"encoder.layer.{number}.attention.self"
        for part in "weight", "bias":
            parts = [weights.pop(f"{name}.{x}.{part}") for x in ("query", "key", "value")]
            weights[f"{name}.{part}"] = torch.cat(parts)
    positions = weights["embeddings.position_embeddings.weight"]
    positions = positions + weights["embeddings.token_type_embeddings.weight"][0]

    def linear(x: torch.Tensor, name: str) -> torch.Tensor:
        return functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(x: torch.Tensor, name: str) -> torch.Tensor:
        scale, bias = (weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return functional.layer_norm(x, x.shape[-1:], scale, bias, config["layer_norm_eps"])

    def encode(ids: NDArray[np.int64]) -> NDArray[Any]:
        words = weights["embeddings.word_embeddings.weight"][torch.from_numpy(ids).to(device)]
        h = norm(words + positions[: ids.shape[1]], "embeddings")
        for number in range(config["num_hidden_layers"]):
            layer = f"encoder.layer.{number}"
            qkv = linear(h, f"{layer}.attention.self")
            q, k, v = qkv.unflatten(2, (3, config["num_attention_heads"], -1)).permute(
                2, 0, 3, 1, 4
            )
            mixed = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
            attended = h + linear(mixed, f"{layer}.attention.output.dense")
            h = norm(attended, f"{layer}.attention.output")
            inner = functional.gelu(linear(h, f"{layer}.intermediate.dense"))
            h = norm(h + linear(inner, f"{layer}.output.dense"), f"{layer}.output")
        result: NDArray[Any] = h.cpu().numpy()
        return result

    return encode
