"""Continues a text with distilgpt2, greedily. Each token is one call.

The weights and the cache of keys and values stay on the server. It needs huggingface_hub,
safetensors and tokenizers, and downloads 350 MB on its first run.
"""

import argparse
import itertools
import json
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file

import matlane

MODEL = "distilbert/distilgpt2"


class Decoder:
    """A GPT-2 model from the Hugging Face hub. One program reads a prompt or a single token."""

    def __init__(self, ml: matlane.Client, name: str = MODEL) -> None:
        self.config = config = json.loads(Path(hf_hub_download(name, "config.json")).read_text())
        stored = load_file(hf_hub_download(name, "model.safetensors"))
        weights = {name.removeprefix("transformer."): x for name, x in stored.items()}
        weight = cache(lambda name: ml.put(weights[name]))
        self._p = p = ml.program()
        width = config["n_embd"]

        def linear(x: matlane.Node, name: str, **options: Any) -> matlane.Node:
            return p.gemm(x, weight(f"{name}.weight"), bias=weight(f"{name}.bias"), **options)

        def norm(x: matlane.Node, name: str) -> matlane.Node:
            scale, bias = weight(f"{name}.weight"), weight(f"{name}.bias")
            return p.layer_norm(x, scale, bias, epsilon=config["layer_norm_epsilon"])

        words = weight("wte.weight")
        h = p.add(p.take(words, p.input("ids")), p.take(weight("wpe.weight"), p.input("positions")))
        # For each layer, the keys and values of all tokens so far, side by side.
        self._caches: dict[str, matlane.Node] = {}
        for number in range(config["n_layer"]):
            layer, name = f"h.{number}", f"cache{number}"
            qkv = linear(norm(h, f"{layer}.ln_1"), f"{layer}.attn.c_attn")
            kv = self._caches[name] = p.concat([p.input(name), p.slice(qkv, 1, width)])
            q, k, v = p.slice(qkv, 1, 0, width), p.slice(kv, 1, 0, width), p.slice(kv, 1, width)
            mixed = p.attention(q, k, v, heads=config["n_head"], causal=True)
            h = linear(mixed, f"{layer}.attn.c_proj", c=h)
            inner = linear(norm(h, f"{layer}.ln_2"), f"{layer}.mlp.c_fc")
            h = linear(p.gelu(inner, approximate="tanh"), f"{layer}.mlp.c_proj", c=h)
        self._logits = p.gemm(norm(p.slice(h, 0, -1), "ln_f"), words, trans_b=True)

    def generate(self, prompt: Sequence[int]) -> Iterator[tuple[int, NDArray[np.float32]]]:
        """Each next token with its logits, until the text ends or fills the model's context."""
        if not 0 < len(prompt) <= self.config["n_positions"]:
            raise ValueError(
                f"the prompt has {len(prompt)} tokens, but needs 1 to {self.config['n_positions']}"
            )
        kept = list(self._caches.values())
        caches = [np.zeros((0, 2 * self.config["n_embd"]), np.float32)] * len(kept)
        ids, positions = np.array(prompt), np.arange(len(prompt))
        while positions[-1] < self.config["n_positions"]:
            logits, *caches = self._p.run(
                ids=ids,
                positions=positions,
                **dict(zip(self._caches, caches, strict=True)),
                outputs=[self._logits, *kept],
                keep=kept,
            )
            ids, positions = logits.argmax(axis=1), positions[-1:] + 1
            if ids[0] == self.config["eos_token_id"]:
                return
            yield int(ids[0]), logits[0]


def main() -> None:
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server")
    parser.add_argument("--tokens", type=int, default=30, help="the most to add")
    parser.add_argument("prompt", nargs="?", default="The best way to learn a language is")
    arguments = parser.parse_args()
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))

    with matlane.connect(arguments.server) as ml:
        steps = Decoder(ml).generate(tokenizer.encode(arguments.prompt).ids)
        tokens = [token for token, _ in itertools.islice(steps, arguments.tokens)]
    print(arguments.prompt + tokenizer.decode(tokens))


if __name__ == "__main__":
    main()
