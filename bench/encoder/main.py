"""Times all-MiniLM-L6-v2 as a program, beside PyTorch and ONNX Runtime in the caller's process.

The server must be on this machine, with as many threads as --threads.
"""

import argparse
import asyncio
import os
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import figures
import numpy as np
import peers
import torch
import turns
from peers import PEER_TOLERANCE, TOLERANCE, Ids, check, sentence
from sentence_encoder import Checkpoint, Encoder

import matlane

TOKENS = 16
CALLERS = 16
ROWS = ("one", "callers", "unequal")
PEERS = ("eager", "onednn", "inductor", "onnx")


def last_stats() -> matlane.CallStats:
    stats = matlane.last_stats()
    assert stats
    return stats


class Callers:
    """An asyncio task for each sentence, which sends it again as soon as it has its answer."""

    def __init__(self, runner: asyncio.Runner, encode: Encoder, sentences: Sequence[Ids]) -> None:
        self._runner, self._encode, self._sentences = runner, encode, sentences
        self.batch_sizes: list[int] = []

    def once(self) -> list[Any]:
        async def together() -> list[Any]:
            return await asyncio.gather(*map(self._encode, self._sentences))

        return self._runner.run(together())

    def __call__(self, seconds: float) -> list[float]:
        """The turn's time for as many answers as there are callers."""

        async def caller(ids: Ids) -> None:
            while time.perf_counter() < start + seconds:
                await self._encode(ids)
                self.batch_sizes.append(last_stats().batch_size)

        async def turn() -> None:
            await asyncio.gather(*map(caller, self._sentences))

        start, before = time.perf_counter(), len(self.batch_sizes)
        self._runner.run(turn())
        answers = len(self.batch_sizes) - before
        return [(time.perf_counter() - start) * len(self._sentences) / answers]


def report(
    title: str,
    seconds: Mapping[str, float],
    sentences: int,
    rivals: Sequence[str],
    target: float | None,
) -> None:
    """`rivals` are the peers that the target is set against."""
    ours = seconds["Matlane"]
    print(f"\n{title}")
    for name, each in seconds.items():
        ratio = "" if name == "Matlane" else f"{each / ours:7.2f}x"
        print(f"  {name:28}{each * 1e3:8.2f} ms{sentences / each:7.0f} sentences/s{ratio}")
    for is_onnx in False, True:
        if kind := [name for name in seconds if name != "Matlane" and ("ONNX" in name) == is_onnx]:
            best = min(kind, key=seconds.__getitem__)
            aim = target if best == min(rivals, key=seconds.__getitem__, default=None) else None
            figures.print_comparison(title, ours, best, seconds[best], aim)


class Benchmark:
    def __init__(self, arguments: argparse.Namespace, runner: asyncio.Runner) -> None:
        self._rounds, self._runner = arguments.rounds, runner
        self._random = np.random.default_rng(arguments.seed)
        self._reference = peers.eager()
        self._pytorch: dict[str, Callable[..., Any]] = {}
        if "eager" in arguments.peers:
            self._pytorch["eager PyTorch"] = self._reference
        if "onednn" in arguments.peers:
            self._pytorch["eager PyTorch, oneDNN"] = peers.eager_with_onednn()
        if "inductor" in arguments.peers:
            self._pytorch["Inductor"] = peers.inductor()
        self._onnx = peers.onnx_runtime(arguments.threads) if "onnx" in arguments.peers else {}
        self._checkpoint = Checkpoint()
        self._ml = matlane.connect(arguments.server)

    def one_sentence(self) -> None:
        ids = sentence(self._random, TOKENS)
        expected = self._reference(ids)
        encode = Encoder(self._checkpoint, self._ml.program(), self._ml.put)
        start = time.perf_counter()
        first = encode(ids)
        first_seconds = time.perf_counter() - start
        error = max(check("Matlane", y, expected, TOLERANCE) for y in (first, encode(ids)))
        computing: list[float] = []
        ours = turns.back_to_back(
            partial(encode, ids), between=lambda: computing.append(last_stats().compute_seconds)
        )
        others = self._checked({**self._pytorch, **self._onnx}, ids, expected)
        seconds = turns.medians({"Matlane": ours, **others}, self._rounds)
        report(f"One sentence of {TOKENS} tokens", seconds, 1, list(others), 1.1)
        print(
            f"  Matlane is within {error:.1e} of PyTorch. Its server computes for "
            f"{statistics.median(computing) * 1e3:.2f} ms; the first run took "
            f"{first_seconds * 1e3:.0f} ms."
        )

    def equal_callers(self) -> None:
        sentences = [sentence(self._random, TOKENS) for _ in range(CALLERS)]
        batch = np.concatenate(sentences)
        others = self._checked({**self._pytorch, **self._onnx}, batch, self._reference(batch))
        title = f"{CALLERS} callers with {TOKENS} tokens each; a peer gets them as one batch"
        self._callers(title, sentences, others, list(self._pytorch), 1)

    def unequal_callers(self) -> None:
        lengths = np.arange(CALLERS) * 2 + 4
        sentences = [sentence(self._random, n) for n in self._random.permutation(lengths)]
        padded = np.concatenate(
            [np.pad(ids, [(0, 0), (0, lengths[-1] - ids.size)]) for ids in sentences]
        )
        others = {}
        for name, model in self._pytorch.items():
            call = partial(model, padded, (padded != 0).astype(np.int64))
            for ids, y in zip(sentences, call(), strict=True):
                check(name, y[None, : ids.size], self._reference(ids), PEER_TOLERANCE)
            others[name] = turns.back_to_back(call)
        title = (
            f"{CALLERS} callers with {lengths[0]} to {lengths[-1]} tokens; "
            "a peer gets one padded batch"
        )
        self._callers(title, sentences, others, list(others), None)

    def _checked(
        self, models: Mapping[str, peers.Peer], ids: Ids, expected: Any
    ) -> dict[str, turns.Contender]:
        for name, model in models.items():
            check(name, model(ids), expected, PEER_TOLERANCE)
        return {name: turns.back_to_back(partial(model, ids)) for name, model in models.items()}

    def _callers(
        self,
        title: str,
        sentences: Sequence[Ids],
        others: Mapping[str, turns.Contender],
        rivals: Sequence[str],
        target: float | None,
    ) -> None:
        encode = Encoder(self._checkpoint, matlane.aio.Client(self._ml).program(), self._ml.put)
        callers = Callers(self._runner, encode, sentences)
        expected = [self._reference(ids) for ids in sentences]
        # The first runs send the steps, and the second ones are like those that are timed.
        results = zip(callers.once() + callers.once(), expected * 2, strict=True)
        error = max(check("Matlane", *pair, TOLERANCE) for pair in results)
        seconds = turns.medians({"Matlane": callers, **others}, self._rounds)
        report(title, seconds, len(sentences), rivals, target)
        sizes = callers.batch_sizes
        print(
            f"  Matlane is within {error:.1e} of PyTorch. Its runs were in batches of "
            f"{min(sizes)} to {max(sizes)}, with a median of {statistics.median(sizes):g}."
        )


def set_up(description: str | None, rows: Sequence[str]) -> argparse.Namespace:
    """Reads the flags, sets PyTorch's threads and prints the heading."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--server")
    parser.add_argument("--rows", nargs="+", choices=rows, default=rows)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="may be none")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    print(f"all-MiniLM-L6-v2 in float32, on {arguments.threads} threads")
    figures.print_comparison_heading()
    return arguments


def main() -> None:
    arguments = set_up(__doc__, ROWS)
    with asyncio.Runner() as runner:
        benchmark = Benchmark(arguments, runner)
        rows = benchmark.one_sentence, benchmark.equal_callers, benchmark.unequal_callers
        for name, row in zip(ROWS, rows, strict=True):
            if name in arguments.rows:
                row()


if __name__ == "__main__":
    main()
