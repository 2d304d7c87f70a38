"""Starts Matlane and NVIDIA's Triton server on free ports of 127.0.0.1."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

BUILD = Path(__file__).resolve().parents[2] / "build"
START_SECONDS = 120
_TRITON = BUILD / "triton"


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
def matlane(*more_flags: str) -> Iterator[Server]:
    port = _free_port()
    flags = [f"--listen=127.0.0.1:{port}", "--metrics-listen=off", "--device=cpu"]
    # Triton is called over gRPC too.
    flags += ["--max-lanes=0", *more_flags]
    with _serve([BUILD / "bin/matlane-server", *flags], port, "listening on", {}) as server:
        yield server


@dataclass(frozen=True)
class Model:
    """For Triton's Python backend: a file beside this one, and the rest of its config.pbtxt."""

    script: str
    config: str

    def write(self, folder: Path) -> None:
        (folder / "1").mkdir(parents=True)
        shutil.copy(Path(__file__).with_name(self.script), folder / "1/model.py")
        (folder / "config.pbtxt").write_text(f'backend: "python"\n{self.config}')


@contextmanager
def triton(models: Mapping[str, Model]) -> Iterator[Server]:
    """The server in nvidia-pytriton, without that package's proxy, which slows every call."""
    [packages] = _TRITON.glob("lib/python*/site-packages")
    home = packages / "pytriton/tritonserver"
    stubs = home / "python_backend_stubs" / packages.parent.name.removeprefix("python")
    if not stubs.exists():
        raise SystemExit(f"nvidia-pytriton does not support Python {stubs.name}")
    ask = [
        f"{_TRITON}/bin/python",
        "-c",
        "import sysconfig as s; print(s.get_config_var('LIBDIR'))",
    ]
    libraries = subprocess.check_output(ask, text=True).strip()
    variables = {
        "LD_LIBRARY_PATH": f"{packages}/nvidia_pytriton.libs:{libraries}",
        # The Python that it embeds takes the environment of the first python3 on PATH.
        "PATH": f"{_TRITON}/bin:{os.environ['PATH']}",
        "OPENBLAS_NUM_THREADS": "1",
    }
    with tempfile.TemporaryDirectory() as folder:
        repository, backends = Path(folder, "models"), Path(folder, "backends")
        shutil.copytree(home / "backends", backends)
        shutil.copytree(stubs, backends / "python", dirs_exist_ok=True)
        for name, model in models.items():
            model.write(repository / name)
        port = _free_port()
        flags = [
            f"--model-repository={repository}",
            f"--backend-directory={backends}",
            "--grpc-address=127.0.0.1",
            f"--grpc-port={port}",
            *(f"--allow-{door}=false" for door in ("http", "metrics", "sagemaker", "vertex-ai")),
        ]
        with _serve([home / "bin/tritonserver", *flags], port, "Started GRPC", variables) as server:
            yield server
