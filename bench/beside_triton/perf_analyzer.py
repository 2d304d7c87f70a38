"""Runs Triton's load tool, as ./run installs it."""

import csv
import json
import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

HOME = Path(__file__).resolve().parents[2] / "build/perf-analyzer"


class Measurement(NamedTuple):
    calls_per_second: float
    median_ms: float
    p99_ms: float


def measure(
    address: str,
    model: str,
    requests: Sequence[Mapping[str, Any]],
    callers: int,
    window_seconds: float,
    flags: Sequence[str] = (),
) -> Measurement:
    """Sends the requests' arrays round and round, for three windows. Any failed call raises."""
    steps = [
        {name: {"content": x.ravel().tolist(), "shape": x.shape} for name, x in request.items()}
        for request in requests
    ]
    with tempfile.TemporaryDirectory() as folder:
        data, report = Path(folder, "data.json"), Path(folder, "report.csv")
        data.write_text(json.dumps({"data": steps}))
        command = [
            *(f"{HOME}/bin/perf_analyzer", "-i", "grpc", "-u", address, "-m", model),
            *("--input-data", str(data), "-f", str(report), "--async", "--max-threads", "1"),
            *("--concurrency-range", str(callers), "--stability-percentage", "1000"),
            *("--measurement-interval", str(round(window_seconds * 1000)), *flags),
        ]
        variables = {**os.environ, "LD_LIBRARY_PATH": f"{HOME}/nvidia/cuda_runtime/lib"}
        done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=300)
        if done.returncode != 0:
            raise RuntimeError(f"perf_analyzer failed:\n{done.stdout}{done.stderr}")
        [row] = csv.DictReader(report.read_text().splitlines())
    return Measurement(
        float(row["Inferences/Second"]),
        float(row["p50 latency"]) / 1000,
        float(row["p99 latency"]) / 1000,
    )
