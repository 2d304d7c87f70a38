"""Attention over sequences of unequal length, packed without padding, and checked against NumPy."""

import argparse

import numpy as np

import matlane

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--server")
parser.add_argument("--lengths", type=int, nargs="+", default=[37, 512, 5, 128, 300])
parser.add_argument("--heads", type=int, default=8)
parser.add_argument("--head-size", type=int, default=64)
arguments = parser.parse_args()
lengths, heads, size = arguments.lengths, arguments.heads, arguments.head_size
q, k, v = np.random.default_rng(0).standard_normal((3, sum(lengths), heads * size), np.float32)

# The scores are flat, and their rows differ in length. As the values of a CSR matrix with one row
# for each token and head, they need a single softmax.
rows = np.repeat(lengths, np.multiply(lengths, heads))
offsets = np.concatenate([[0], np.cumsum(rows)]).astype(np.int32)
columns = (np.arange(offsets[-1]) - np.repeat(offsets[:-1], rows)).astype(np.int32)

with matlane.connect(arguments.server) as ml:
    ragged = ml.sparse_compressed_tensor(
        offsets, columns, np.ones(len(columns), bool), layout="csr", keep=True
    )
    p = ml.program()
    scaled = p.multiply(p.input("q"), size**-0.5)
    bmm1, bmm2 = (matlane.packed(use, lengths, heads, size) for use in ("bmm1", "bmm2"))
    scores = p.strided_batch_matmul(scaled, p.input("k"), **bmm1)
    weights = p.values(p.softmax(p.with_values(ragged, scores)))
    mixed = p.strided_batch_matmul(weights, p.input("v"), **bmm2)
    result = p.run(q=q, k=k, v=v, outputs=p.reshape(mixed, q.shape))

expected = []
for sequence in np.split(np.stack([q, k, v]).astype(float), np.cumsum(lengths)[:-1], axis=1):
    qs, ks, vs = sequence.reshape(3, -1, heads, size).swapaxes(1, 2)
    powers = np.exp(qs @ ks.swapaxes(1, 2) * size**-0.5)
    expected.append(np.hstack(powers / powers.sum(axis=2, keepdims=True) @ vs))
np.testing.assert_allclose(result, np.vstack(expected), atol=1e-5)
padded = len(lengths) * heads * max(lengths) ** 2
print(f"{len(columns):,} scores, where padding needs {padded:,}")
print(f"within {np.abs(result - np.vstack(expected)).max():.1e} of NumPy")
