"""Times all-MiniLM-L6-v2 under torch.compile(backend="matlane"), beside the same model without it.

The server must be on this machine, with as many threads as --threads.
"""

import argparse
import copy
import multiprocessing
import time
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import peers
import torch
import turns
from main import TOKENS, report, set_up
from peers import PEER_TOLERANCE, TOLERANCE, check, sentence

ROWS = ("one", "batch", "processes", "lora")
PROCESSES = 8
LORA_BATCH = 16, 64


def on_matlane(model: Any, server: str | None) -> Any:
    return torch.compile(model, backend="matlane", options={"server": server, "strict": True})


def local_models(names: Sequence[str], threads: int) -> dict[str, peers.Peer]:
    makers: dict[str, Callable[[], dict[str, peers.Peer]]] = {
        "eager": lambda: {"eager PyTorch": peers.eager()},
        "onednn": lambda: {"eager PyTorch, oneDNN": peers.eager_with_onednn()},
        "inductor": lambda: {"Inductor": peers.inductor()},
        "onnx": lambda: peers.onnx_runtime(threads),
    }
    return {label: model for name in names for label, model in makers[name]().items()}


def inference(arguments: argparse.Namespace) -> None:
    random = np.random.default_rng(arguments.seed)
    reference = peers.eager()
    models = {"Matlane": peers.inferring(on_matlane(peers.Bert(), arguments.server))}
    models |= local_models(arguments.peers, arguments.threads)
    for row, batch, length, target in ("one", 1, TOKENS, 1.1), ("batch", 16, 128, 1.2):
        if row not in arguments.rows:
            continue
        ids = np.concatenate([sentence(random, length) for _ in range(batch)])
        expected, start = reference(ids), time.perf_counter()
        error = check("Matlane", models["Matlane"](ids), expected, TOLERANCE)
        first_seconds = time.perf_counter() - start
        for name, model in models.items():
            check(name, model(ids), expected, PEER_TOLERANCE)
        calls = {name: turns.back_to_back(partial(model, ids)) for name, model in models.items()}
        seconds = turns.medians(calls, arguments.rounds)
        report(f"{batch} x {length} tokens", seconds, batch, list(models)[1:], target)
        print(f"  Matlane is within {error:.1e} of PyTorch; compiling took {first_seconds:.1f} s.")


def worker(pipe: Connection, server: str | None, names: Sequence[str], seed: int) -> None:
    """Encodes its sentence with the model that it is told, until the time that it is told."""
    # There are more processes than cores.
    torch.set_num_threads(1)
    ids = sentence(np.random.default_rng(seed), TOKENS)
    models = {"Matlane": peers.inferring(on_matlane(peers.Bert(), server))}
    models |= local_models(names, 1)
    expected = peers.eager()(ids)
    for name, model in models.items():
        check(name, model(ids), expected, TOLERANCE if name == "Matlane" else PEER_TOLERANCE)
    pipe.send(list(models))
    for name, end in iter(pipe.recv, None):
        count = 0
        while time.monotonic() < end:
            models[name](ids)
            count += 1
        pipe.send(count)


def processes(arguments: argparse.Namespace) -> None:
    context = multiprocessing.get_context("spawn")
    pipes = []
    for number in range(PROCESSES):
        ours, theirs = context.Pipe()
        settings = theirs, arguments.server, arguments.peers, arguments.seed + number
        context.Process(target=worker, args=settings, daemon=True).start()
        pipes.append(ours)
        theirs.close()
        # The first fills the compilers' caches for the others.
        if number == 0:
            names = ours.recv()
    for pipe in pipes[1:]:
        pipe.recv()

    def turn(name: str, seconds: float) -> list[float]:
        start = time.monotonic()
        for pipe in pipes:
            pipe.send((name, start + 2 * seconds))
        count = sum(pipe.recv() for pipe in pipes)
        return [(time.monotonic() - start) * PROCESSES / count]

    seconds = turns.medians({name: partial(turn, name) for name in names}, arguments.rounds)
    for pipe in pipes:
        pipe.send(None)
    title = f"{PROCESSES} processes with {TOKENS} tokens each; a peer has one thread in each"
    report(title, seconds, PROCESSES, names[1:], 1.5)


def lora(arguments: argparse.Namespace) -> None:
    import peft

    torch.manual_seed(arguments.seed)
    settings = peft.LoraConfig(r=8, target_modules=["query", "value"])
    tuned = peft.get_peft_model(bert := peers.Bert(), settings)
    random = np.random.default_rng(arguments.seed)
    batch, length = LORA_BATCH
    ids = torch.from_numpy(np.concatenate([sentence(random, length) for _ in range(batch)]))
    target = torch.randn(batch, bert.model.config.hidden_size)

    def trainer(dropout: bool, compiled: bool) -> Callable[[], float]:
        model = copy.deepcopy(tuned).train(dropout)
        run = on_matlane(model, arguments.server) if compiled else model
        optimizer = torch.optim.AdamW([x for x in model.parameters() if x.requires_grad])

        def step() -> float:
            optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(run(ids).mean(1), target)
            loss.backward()
            optimizer.step()
            return float(loss.detach())

        return step

    for dropout in False, True:
        steps = {"Matlane": trainer(dropout, True), "eager PyTorch": trainer(dropout, False)}
        ours, theirs = [np.array([step() for _ in range(3)]) for step in steps.values()]
        # Each drops other elements.
        check("Matlane", ours, theirs, 0.01 if dropout else TOLERANCE)
        calls = {name: turns.back_to_back(step) for name, step in steps.items()}
        title = f"A LoRA step on {batch} x {length} tokens, with{'' if dropout else 'out'} dropout"
        report(title, turns.medians(calls, arguments.rounds), batch, ["eager PyTorch"], 1)


def main() -> None:
    arguments = set_up(__doc__, ROWS)
    for rows, run in (ROWS[:2], inference), (["processes"], processes), (["lora"], lora):
        if not set(rows).isdisjoint(arguments.rows):
            run(arguments)


if __name__ == "__main__":
    main()
