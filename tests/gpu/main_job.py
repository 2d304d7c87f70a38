"""The main job through the CLI, held to SciPy: scores, weights and attention on a graph.

    main_job.py GRAPH.mtx matlane --server ADDRESS

Exits with 1 if an operator fails or strays, after trying the others.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

WIDTH = 64
ROUNDOFF = 2.0**-24


def read_csr(path: Path) -> Any:
    matrix = scipy.sparse.csr_array(scipy.io.mmread(path, spmatrix=False), dtype=np.float64)
    matrix.sum_duplicates()
    return matrix


def rounding_bound(terms: int, magnitude: Any) -> Any:
    """For a float32 sum of `terms` numbers whose absolute values add up to `magnitude`."""
    return ROUNDOFF * (8 + 2 * np.sqrt(terms)) * magnitude


class MainJob:
    def __init__(self, graph: Path, cli: list[str], folder: Path) -> None:
        self.graph, self.cli, self.folder = graph, cli, folder
        self.mask = read_csr(graph)
        self.rows = self.mask.tocoo().row
        self.longest_row = int(np.diff(self.mask.indptr).max())
        shape = (3, self.mask.shape[0], WIDTH)
        operands = np.random.default_rng(1).uniform(-1, 1, shape).astype(np.float32)
        for name, operand in zip("qkv", operands, strict=True):
            np.save(folder / f"{name}.npy", operand)
        q, k, self.v = operands.astype(np.float64)
        products = q[self.rows] * k[self.mask.indices]
        self.scores = products.sum(axis=1)
        self.score_magnitudes = np.abs(products).sum(axis=1)

    def masked_matmul(self) -> float:
        self._call("masked-matmul", "q.npy", "k.npy", self.graph, "--trans-y", "-o", "scores.mtx")
        bound = rounding_bound(WIDTH, self.score_magnitudes)
        return self._error(self._values("scores.mtx"), self.scores, bound)

    def softmax(self) -> float:
        scores = self.scores.astype(np.float32)
        scipy.sparse.save_npz(self.folder / "scores.npz", self._on_mask(scores))
        self._call("softmax", "scores.npz", "-o", "weights.mtx")
        expected = self._softmax(scores.astype(np.float64))
        # Rounding x - max costs exp a relative error that grows with the scores.
        bound = rounding_bound(self.longest_row, expected * (1 + np.abs(scores).max() / 2))
        return self._error(self._values("weights.mtx"), expected, bound)

    def sparse_attention(self) -> float:
        self._call("sparse-attention", "q.npy", "k.npy", "v.npy", self.graph, "-o", "y.npy")
        scale = WIDTH**-0.5
        expected = self._on_mask(self._softmax(scale * self.scores)) @ self.v
        # A mean of values below 1, whose weights move in proportion to the scores' errors.
        magnitude = 1 + scale * self.score_magnitudes.max()
        bound = rounding_bound(self.longest_row + WIDTH, magnitude)
        return self._error(np.load(self.folder / "y.npy"), expected, bound)

    def _call(self, *arguments: str | Path) -> None:
        subprocess.run([*self.cli, *arguments], cwd=self.folder, check=True)

    def _on_mask(self, values: Any) -> Any:
        arrays = (values, self.mask.indices, self.mask.indptr)
        return scipy.sparse.csr_array(arrays, shape=self.mask.shape)

    def _softmax(self, scores: Any) -> Any:
        powers = np.exp(scores)
        return powers / self._on_mask(powers).sum(axis=1)[self.rows]

    def _values(self, name: str) -> Any:
        result = read_csr(self.folder / name)
        if not (
            np.array_equal(result.indptr, self.mask.indptr)
            and np.array_equal(result.indices, self.mask.indices)
        ):
            raise ValueError("the result's pattern is not the graph's")
        return result.data

    @staticmethod
    def _error(actual: Any, expected: Any, bound: Any) -> float:
        """The largest error, as a share of its bound."""
        if actual.shape != expected.shape:
            raise ValueError(f"the result has shape {actual.shape}, not {expected.shape}")
        return float((np.abs(actual - expected) / bound).max())


def passes(name: str, check: Callable[[], float]) -> bool:
    start = time.monotonic()
    try:
        error = check()
    except (subprocess.CalledProcessError, ValueError) as failure:
        print(f"{name} FAILED: {failure}", flush=True)
        return False
    verdict = "agrees with SciPy" if error <= 1 else "FAILED"
    seconds = time.monotonic() - start
    print(f"{name} {verdict}: error {error:.3g} of its bound, in {seconds:.2f} s", flush=True)
    return error <= 1


def main() -> int:
    graph, *cli = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        job = MainJob(Path(graph).resolve(), cli, Path(folder))
        verdicts = [
            passes("masked-matmul", job.masked_matmul),
            passes("softmax", job.softmax),
            passes("sparse-attention", job.sparse_attention),
        ]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
