"""Times all-MiniLM-L6-v2 on Matlane and on Triton with ONNX Runtime, both by perf_analyzer.

Matlane serves the file that matlane.export writes. Triton gets the best of several settings of its
dynamic batching. Results are checked first, the servers take turns, and figures are medians.
"""

import argparse
import os
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import figures
import loopback_servers
import numpy as np
import peers
import perf_analyzer
import torch
import tritonclient.grpc as triton
from loopback_servers import Model, Server
from peers import PEER_TOLERANCE, TOLERANCE, Ids, check, sentence

import matlane

CALLERS = 16
LENGTHS = range(8, 65)
TARGET = 1.5


class Setting(NamedTuple):
    instances: int
    # Of each instance.
    threads: int
    # Whether sentences of different lengths may share a batch, which is then padded.
    pads: bool
    max_batch: int

    def __str__(self) -> str:
        batches = f"{'padded' if self.pads else 'equal'}_{self.max_batch}"
        return f"{self.instances}x{self.threads}_{batches}"

    def model(self, onnx_file: str) -> Model:
        config = f"""
            max_batch_size: {self.max_batch}
            input {{ name: "ids" data_type: TYPE_INT64 dims: [-1] allow_ragged_batch: {self.pads} }}
            output {{ name: "output" data_type: TYPE_FP32 dims: [-1, 384] }}
            instance_group {{ kind: KIND_CPU count: {self.instances} }}
            dynamic_batching {{ }}
            parameters {{ key: "path" value {{ string_value: "{onnx_file}" }} }}
            parameters {{ key: "threads" value {{ string_value: "{self.threads}" }} }}
        """
        return Model("encoder_model.py", config)


def settings(cores: int) -> list[Setting]:
    return [
        Setting(1, cores, pads=True, max_batch=CALLERS),
        Setting(1, cores, pads=False, max_batch=CALLERS),
        Setting(cores, 1, pads=True, max_batch=2),
        Setting(cores, 1, pads=False, max_batch=CALLERS),
        # One instance computes while another waits for Triton.
        Setting(2 * cores, 1, pads=False, max_batch=CALLERS),
    ]


class Contender(NamedTuple):
    name: str
    server: Server
    model: str
    # Triton's batching adds the first dimension itself.
    adds_batch: bool

    def check(self, sentences: Sequence[Ids], expected: Sequence[Ids], tolerance: float) -> None:
        with triton.InferenceServerClient(self.server.address) as client:

            def call(ids: Ids, wanted: Ids) -> None:
                inputs = [triton.InferInput("ids", ids.shape, "INT64").set_data_from_numpy(ids)]
                hidden = client.infer(self.model, inputs).as_numpy("output")
                check(self.name, hidden, wanted, tolerance)

            with ThreadPoolExecutor(CALLERS) as pool:
                list(pool.map(call, sentences, expected))

    def take_turn(self, sentences: Sequence[Ids], seconds: float) -> perf_analyzer.Measurement:
        requests = [{"ids": ids[0] if self.adds_batch else ids} for ids in sentences]
        return perf_analyzer.measure(
            self.server.address, self.model, requests, CALLERS, seconds / 3
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench --served", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3, help="of each turn")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    random = np.random.default_rng(arguments.seed)
    sentences = [sentence(random, length) for length in random.permutation(LENGTHS)]
    expected = list(map(peers.eager(), sentences))
    cores = len(os.sched_getaffinity(0))
    _, optimized = peers.onnx_files()
    models = {str(setting): setting.model(optimized) for setting in settings(cores)}

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        matlane.export(peers.Bert(), torch.from_numpy(sentences[0]), folder / "encoder.safetensors")
        ours = stack.enter_context(loopback_servers.matlane(f"--preload={folder}"))
        theirs = stack.enter_context(loopback_servers.triton(models))
        contenders = [Contender("Matlane", ours, "encoder", adds_batch=False)]
        contenders += [
            Contender(f"Triton {name}", theirs, name, adds_batch=True) for name in models
        ]
        for each in contenders:
            each.check(sentences, expected, TOLERANCE if each.server is ours else PEER_TOLERANCE)
        rounds = [
            [each.take_turn(sentences, arguments.seconds) for each in contenders]
            for _ in range(arguments.rounds)
        ]

    medians = np.median(np.array(rounds), axis=0)
    for each, (rate, median, p99) in zip(contenders, medians, strict=True):
        print(f"{each.name}: {rate:.0f} sentences/s; median {median:.0f} ms, p99 {p99:.0f} ms")
    best = 1 + medians[1:, 0].argmax()
    figures.print_comparison_heading()
    work = "The time for each sentence, with 16 in flight"
    figures.print_comparison(
        work, 1 / medians[0, 0], contenders[best].name, 1 / medians[best, 0], TARGET
    )


if __name__ == "__main__":
    main()
