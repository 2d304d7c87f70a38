"""Starts Matlane and NVIDIA's Triton server on free ports of 127.0.0.1."""

import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

SIZE = 32
START_SECONDS = 60
# Triton's settings, of which the best counts: instances of the model, and how many microseconds a
# batch waits to fill.
MODELS = {f"{count}x_{delay}us": (count, delay) for count, delay in ((1, 0), (1, 2000), (2, 0))}


@dataclass(frozen=True)
class Server:
    address: str
    process: psutil.Process

    def processor_seconds(self) -> float:
        family = [self.process, *self.process.children(recursive=True)]
        return float(sum(sum(process.cpu_times()[:2]) for process in family))


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def _serve(
    command: Sequence[str | Path], port: int, ready: str, variables: Mapping[str, str]
) -> Iterator[Server]:
    with tempfile.NamedTemporaryFile() as file:
        log = Path(file.name)
        process = subprocess.Popen(
            command, stdout=file, stderr=file, env={**os.environ, **variables}
        )
        try:
            give_up = time.monotonic() + START_SECONDS
            while ready not in log.read_text():
                if process.poll() is not None or time.monotonic() > give_up:
                    raise SystemExit(f"{command[0]} did not start:\n{log.read_text()}")
                time.sleep(0.1)
            yield Server(f"127.0.0.1:{port}", psutil.Process(process.pid))
        finally:
            process.terminate()
            process.wait()


@contextmanager
def matlane(program: Path) -> Iterator[Server]:
    port = _free_port()
    flags = [f"--listen=127.0.0.1:{port}", "--metrics-listen=off", "--device=cpu"]
    # Triton is called over gRPC too.
    flags.append("--max-lanes=0")
    with _serve([program, *flags], port, "listening on", {}) as server:
        yield server


def _write_model(folder: Path, instances: int, delay: int) -> None:
    (folder / "1").mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("model.py"), folder / "1")
    # The operands travel as one tensor, which costs Triton less than two.
    (folder / "config.pbtxt").write_text(f"""
        backend: "python"
        max_batch_size: 1024
        input {{ name: "ab" data_type: TYPE_FP32 dims: [2, {SIZE}, {SIZE}] }}
        output {{ name: "y" data_type: TYPE_FP32 dims: [{SIZE}, {SIZE}] }}
        instance_group {{ kind: KIND_CPU count: {instances} }}
        dynamic_batching {{ max_queue_delay_microseconds: {delay} }}
    """)


@contextmanager
def triton() -> Iterator[Server]:
    """The server in nvidia-pytriton, without that package's proxy, which slows every call."""
    packages = Path(sysconfig.get_path("purelib"))
    home = packages / "pytriton/tritonserver"
    stubs = home / "python_backend_stubs" / sysconfig.get_python_version()
    if not stubs.exists():
        raise SystemExit(f"nvidia-pytriton does not support Python {stubs.name}")
    variables = {
        "LD_LIBRARY_PATH": f"{packages}/nvidia_pytriton.libs:{sysconfig.get_config_var('LIBDIR')}",
        # The Python that it embeds takes the environment of the first python3 on PATH.
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "OPENBLAS_NUM_THREADS": "1",
    }
    with tempfile.TemporaryDirectory() as folder:
        models, backends = Path(folder, "models"), Path(folder, "backends")
        shutil.copytree(home / "backends", backends)
        shutil.copytree(stubs, backends / "python", dirs_exist_ok=True)
        for name, settings in MODELS.items():
            _write_model(models / name, *settings)
        port = _free_port()
        flags = [
            f"--model-repository={models}",
            f"--backend-directory={backends}",
            "--grpc-address=127.0.0.1",
            f"--grpc-port={port}",
            *(f"--allow-{door}=false" for door in ("http", "metrics", "sagemaker", "vertex-ai")),
        ]
        with _serve([home / "bin/tritonserver", *flags], port, "Started GRPC", variables) as server:
            yield server
