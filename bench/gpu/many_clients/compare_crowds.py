"""Times 16 client processes on one encoder, beside 16 that each run it in PyTorch on the same card.

It also measures how much of the card's memory each side takes. Its lines are as gpu_bench's.
"""

import argparse
import os
import statistics
from functools import partial

import numpy as np
from crowd import Crowd
from encoders import SeededCheckpoint, in_pytorch, on_server

PROCESSES, TOKENS = 16, 16
SPEED_TARGET, MEMORY_TARGET = 3, 4


def free_bytes(device: str) -> int:
    """As a process with a context of its own sees them. A rehearsal has only the host's."""
    if device == "cpu":
        return os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    import torch

    return int(torch.cuda.mem_get_info(device)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", help="without it, only the card's free bytes are printed")
    parser.add_argument("--free-bytes", type=int, help="those, from before the server started")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--tiny", action="store_true", help="only show that the program works")
    arguments = parser.parse_args()
    device, tiny = arguments.device, arguments.tiny
    if arguments.server is None:
        print(free_bytes(device))
        return
    if arguments.free_bytes is None:
        parser.error("--server needs --free-bytes")
    processes, rounds, seconds = (2, 1, 0.3) if tiny else (PROCESSES, 5, 1.0)

    checkpoint = SeededCheckpoint(tiny)
    exact = in_pytorch(checkpoint, "cpu", "float64")
    random = np.random.default_rng(1)
    all_ids = random.integers(checkpoint.config["vocab_size"], size=(processes, 1, TOKENS))
    sentences = [(ids, exact(ids)) for ids in all_ids]

    crowds, mebibytes, free = [], [], arguments.free_bytes
    for make in partial(on_server, address=arguments.server), partial(in_pytorch, device=device):
        crowds.append(Crowd(make, sentences, tiny))
        # The first turn starts the processes, and the second takes all the memory that they need.
        for _ in range(2):
            crowds[-1].seconds_per_sentence(seconds)
        before, free = free, free_bytes(device)
        mebibytes.append(max(before - free, 0) / (1 << 20))
    turns = [[crowd.seconds_per_sentence(seconds) for crowd in crowds] for _ in range(rounds)]
    microseconds = [statistics.median(side) * 1e6 for side in zip(*turns, strict=True)]

    group, case = f"{PROCESSES} clients of one encoder", f"{processes} of {TOKENS} tokens"
    for way, figures, target in [
        ("a sentence", microseconds, SPEED_TARGET),
        ("the card's MiB", mebibytes, MEMORY_TARGET),
    ]:
        ours, theirs = (f"{figure:.2f}" for figure in figures)
        print("timing", group, way, case, ours, theirs, "PyTorch in each", target, sep="\t")


if __name__ == "__main__":
    main()
