"""A linear layer in int8, with a scale for each output channel and one for each token."""

import argparse
from typing import Any

import numpy as np

import matlane


def quantize(x: Any, axis: int) -> tuple[Any, Any]:
    """int8 values and scales whose product is about x, with one scale for each line along axis."""
    scales = np.maximum(np.abs(x).max(axis, keepdims=True), 1e-30) / np.float32(127)
    return np.rint(x / scales).astype(np.int8), scales


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--server")
parser.add_argument("--tokens", type=int, default=256)
parser.add_argument("--width", type=int, default=1024)
arguments = parser.parse_args()
tokens, width = arguments.tokens, arguments.width

random = np.random.default_rng(0)
weight = random.standard_normal((width, width), np.float32) * width**-0.5
bias = random.standard_normal(width, np.float32)
# Tokens differ in size a thousandfold, so one scale for all would round the small ones to 0.
x = random.standard_normal((tokens, width), np.float32)
x *= np.geomspace(0.1, 100, tokens, dtype=np.float32)[:, None]

with matlane.connect(arguments.server) as ml:
    weight8, channel_scales = quantize(weight, axis=0)
    p = ml.program()
    product = p.gemm(
        p.input("x8"), ml.put(weight8), scale=ml.put(channel_scales[0]), dst_dtype="float32"
    )
    y = p.add(p.multiply(product, p.input("token_scales")), ml.put(bias))

    x8, token_scales = quantize(x, axis=1)
    result = p.run(x8=x8, token_scales=token_scales, outputs=y)

exact = x8.astype(float) @ weight8 * channel_scales * token_scales + bias
np.testing.assert_allclose(result, exact, rtol=1e-5, atol=1e-5)
errors = np.linalg.norm(result - (x @ weight + bias), axis=1) / np.linalg.norm(x @ weight, axis=1)
print(f"the worst token is within {errors.max():.1%} of the float32 layer")
