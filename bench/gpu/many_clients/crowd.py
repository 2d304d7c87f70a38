"""Processes that each encode a sentence of their own, again and again."""

import multiprocessing
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from encoders import Encode, SeededCheckpoint
from numpy.typing import NDArray
from sentence_encoder import Checkpoint

# Of the largest element of a hidden state, which is a few units.
TOLERANCE = 1e-4

Sentence = tuple[NDArray[np.int64], NDArray[Any]]


def work(pipe: Connection, make: Callable[[Checkpoint], Encode], tiny: bool) -> None:
    """Encodes until each time that it is told, and answers with its count and its last result."""
    encode = make(SeededCheckpoint(tiny))
    for ids, end in iter(pipe.recv, None):
        result, count = encode(ids), 1
        while time.monotonic() < end:
            result, count = encode(ids), count + 1
        pipe.send((count, result))


class Crowd:
    def __init__(
        self, make: Callable[[Checkpoint], Encode], sentences: list[Sentence], tiny: bool
    ) -> None:
        """Starts a process for each pair of ids and the result that they must give."""
        self._sentences = sentences
        self._pipes = []
        context = multiprocessing.get_context("spawn")
        for _ in sentences:
            ours, theirs = context.Pipe()
            context.Process(target=work, args=(theirs, make, tiny), daemon=True).start()
            theirs.close()
            self._pipes.append(ours)

    def seconds_per_sentence(self, seconds: float) -> float:
        """Lets them all encode for that long. Raises ValueError if a result is wrong."""
        start = time.monotonic()
        for pipe, (ids, _) in zip(self._pipes, self._sentences, strict=True):
            pipe.send((ids, start + seconds))
        answers = [pipe.recv() for pipe in self._pipes]
        elapsed = time.monotonic() - start
        for (_, result), (_, expected) in zip(answers, self._sentences, strict=True):
            error = np.abs(result - expected).max() / np.abs(expected).max()
            if not error <= TOLERANCE:
                raise ValueError(f"a result strays from float64's by {error:.1e}")
        return elapsed / sum(int(count) for count, _ in answers)
