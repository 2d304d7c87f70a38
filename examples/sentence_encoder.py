"""Runs all-MiniLM-L6-v2 as one program, and ranks sentences by how close they are to the first.

It needs huggingface_hub, safetensors and tokenizers, and downloads 90 MB on its first run.
"""

import argparse
import json
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import matlane

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


class Checkpoint:
    """A BERT model from the Hugging Face hub."""

    def __init__(self, name: str = MODEL) -> None:
        from huggingface_hub import hf_hub_download
        from safetensors.numpy import load_file

        self.config = json.loads(Path(hf_hub_download(name, "config.json")).read_text())
        self.weights = load_file(hf_hub_download(name, "model.safetensors"))


class Encoder:
    """The weights stay on the server, and each method is one call, from token ids on."""

    def __init__(
        self, checkpoint: Checkpoint, p: matlane.Program[Any], put: Callable[[Any], matlane.Handle]
    ) -> None:
        """`p` is an empty program. If an asyncio client made it, calls are awaited."""
        self._config, self._p = checkpoint.config, p
        weights = dict(checkpoint.weights)
        # Every token is of the first segment.
        weights["positions"] = (
            weights["embeddings.position_embeddings.weight"]
            + weights["embeddings.token_type_embeddings.weight"][0]
        )
        # One product gives q, k and v, and attention reads its slices where they lie.
        for number in range(self._config["num_hidden_layers"]):
            name = f"encoder.layer.{number}.attention.self"
            for part in "weight", "bias":
                parts = [weights[f"{name}.{x}.{part}"] for x in ("query", "key", "value")]
                weights[f"{name}.{part}"] = np.concatenate(parts)
        self._weight = cache(lambda name: put(weights[name]))
        self._batched = self._hidden_states(lengths=None)
        self._packed = self._hidden_states(lengths=p.input("lengths"))
        self._embeddings = cache(self._pooled)
        self._positions = cache(np.arange)

    def __call__(self, ids: NDArray[np.int64]) -> Any:
        """The last hidden state [batch, length, width] of ids [batch, length]."""
        return self._p.run(ids=ids, positions=self._positions(ids.shape[-1]), outputs=self._batched)

    def embed(self, sentences: Sequence[Sequence[int]]) -> Any:
        """A unit vector for each sentence. They travel end to end, with no padding."""
        lengths = np.array([len(ids) for ids in sentences])
        return self._p.run(
            ids=np.concatenate(sentences),
            positions=np.concatenate([self._positions(length) for length in lengths]),
            lengths=lengths,
            sentence=np.repeat(np.arange(len(sentences)), lengths),
            outputs=self._embeddings(len(sentences)),
        )

    def _hidden_states(self, lengths: matlane.Node | None) -> matlane.Node:
        p, weight, config = self._p, self._weight, self._config
        width = config["hidden_size"]

        def linear(x: matlane.Node, name: str, **options: Any) -> matlane.Node:
            bias = weight(f"{name}.bias")
            return p.gemm(x, weight(f"{name}.weight"), trans_b=True, bias=bias, **options)

        def norm(x: matlane.Node, name: str) -> matlane.Node:
            scale, bias = (weight(f"{name}.LayerNorm.{part}") for part in ("weight", "bias"))
            return p.layer_norm(x, scale, bias, epsilon=config["layer_norm_eps"])

        words = p.take(weight("embeddings.word_embeddings.weight"), p.input("ids"))
        h = norm(p.add(words, p.take(weight("positions"), p.input("positions"))), "embeddings")
        for number in range(config["num_hidden_layers"]):
            layer = f"encoder.layer.{number}"
            qkv = linear(h, f"{layer}.attention.self")
            q, k, v = (p.slice(qkv, -1, i * width, (i + 1) * width) for i in range(3))
            mixed = p.attention(q, k, v, heads=config["num_attention_heads"], lengths=lengths)
            attended = linear(mixed, f"{layer}.attention.output.dense", c=h)
            h = norm(attended, f"{layer}.attention.output")
            inner = linear(h, f"{layer}.intermediate.dense", activation="gelu")
            h = norm(linear(inner, f"{layer}.output.dense", c=h), f"{layer}.output")
        return h

    def _pooled(self, sentences: int) -> matlane.Node:
        p = self._p
        means = p.segment_reduce(self._packed, p.input("sentence"), sentences, "mean")
        return p.multiply(means, p.rsqrt(p.sum(p.square(means), -1, keepdims=True)))


def main() -> None:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server")
    examples = ["A cat sleeps on the sofa.", "Interest rates rose.", "A kitten naps on a couch."]
    parser.add_argument("sentences", nargs="*", default=examples)
    arguments = parser.parse_args()
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.no_padding()

    with matlane.connect(arguments.server) as ml:
        encoder = Encoder(Checkpoint(), ml.program(), ml.put)
        vectors = encoder.embed([each.ids for each in tokenizer.encode_batch(arguments.sentences)])
    similarities = vectors @ vectors[0]
    for i in np.argsort(-similarities):
        print(f"{similarities[i]:5.2f}  {arguments.sentences[i]}")


if __name__ == "__main__":
    main()
