"""Runs all-MiniLM-L6-v2 as one program, and ranks sentences by how close they are to the first.

It needs huggingface_hub, safetensors and tokenizers, and downloads 90 MB on its first run.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file

import matlane

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


class Checkpoint:
    """A BERT model from the Hugging Face hub."""

    def __init__(self, name: str = MODEL) -> None:
        self.config = json.loads(Path(hf_hub_download(name, "config.json")).read_text())
        self.weights = load_file(hf_hub_download(name, "model.safetensors"))


class Encoder:
    """Token ids [batch, length] to the last hidden state [batch, length, width].

    The weights stay on the server, and one program serves every batch size and length.
    """

    def __init__(
        self, checkpoint: Checkpoint, p: matlane.Program[Any], put: Callable[[Any], matlane.Handle]
    ) -> None:
        """`p` is an empty program. If an asyncio client made it, calls are awaited."""
        config, weights = checkpoint.config, checkpoint.weights
        self._program, self._put = p, put
        self._masks: dict[int, matlane.Handle] = {}
        self._words = weights["embeddings.word_embeddings.weight"]
        first_segment = weights["embeddings.token_type_embeddings.weight"][0]
        self._positions = weights["embeddings.position_embeddings.weight"] + first_segment

        def linear(x: matlane.Node, name: str) -> matlane.Node:
            weight, bias = put(weights[f"{name}.weight"]), put(weights[f"{name}.bias"])
            return p.gemm(x, weight, trans_b=True, bias=bias)

        def norm(x: matlane.Node, name: str) -> matlane.Node:
            weight, bias = (put(weights[f"{name}.LayerNorm.{part}"]) for part in ("weight", "bias"))
            return p.layer_norm(x, weight, bias, epsilon=config["layer_norm_eps"])

        mask, heads = p.input("mask"), config["num_attention_heads"]
        h = norm(p.input("embeddings"), "embeddings")
        for number in range(config["num_hidden_layers"]):
            layer = f"encoder.layer.{number}"
            q, k, v = (linear(h, f"{layer}.attention.self.{x}") for x in ("query", "key", "value"))
            mixed = p.sparse_attention(q, k, v, mask, heads=heads)
            attended = linear(mixed, f"{layer}.attention.output.dense")
            h = norm(p.add(attended, h), f"{layer}.attention.output")
            inner = p.gelu(linear(h, f"{layer}.intermediate.dense"))
            h = norm(p.add(linear(inner, f"{layer}.output.dense"), h), f"{layer}.output")
        self._output = h

    def __call__(self, ids: NDArray[np.int64]) -> Any:
        length = ids.shape[-1]
        if length not in self._masks:
            self._masks[length] = self._put(scipy.sparse.csr_array(np.ones((length, length), bool)))
        embeddings = self._words.take(ids, axis=0)
        embeddings += self._positions[:length]
        return self._program.run(
            embeddings=embeddings, mask=self._masks[length], outputs=self._output
        )


def main() -> None:
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server")
    examples = ["A cat sleeps on the sofa.", "Interest rates rose.", "A kitten naps on a couch."]
    parser.add_argument("sentences", nargs="*", default=examples)
    arguments = parser.parse_args()
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.no_padding()

    with matlane.connect(arguments.server) as ml:
        encode = Encoder(Checkpoint(), ml.program(), ml.put)
        tokens = tokenizer.encode_batch(arguments.sentences)
        vectors = np.stack([encode(np.array([each.ids]))[0].mean(axis=0) for each in tokens])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    similarities = vectors @ vectors[0]
    for i in np.argsort(-similarities):
        print(f"{similarities[i]:5.2f}  {arguments.sentences[i]}")


if __name__ == "__main__":
    main()
