"""Runs gpu-check, and reads the archive that it leaves."""

import csv
import json
import os
import subprocess
import sys
import tarfile

import pytest
from servers import BIN, DATA, ROOT

BUILD = BIN.parent
SCRIPT = ROOT / "scripts/gpu-check.sh"

needs_cuda_build = pytest.mark.skipif(
    not (BUILD / "lib/libmatlane_cuda.so").exists(), reason="the build has no CUDA module"
)
needs_matrices = pytest.mark.skipif(
    not (DATA / "pubmed.mtx").exists(), reason=f"there are no public matrices in {DATA}"
)


def start(out, *arguments, script=SCRIPT, **variables):
    return subprocess.Popen(
        [script, "--out", out, *map(str, arguments)],
        env={**os.environ, "PYTHON": sys.executable, **{k: str(v) for k, v in variables.items()}},
        cwd=out.parent,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def read_archive(out):
    """The text of each file in the folder's one archive."""
    (path,) = out.glob("*.tar.gz")
    with tarfile.open(path) as archive:
        return {
            entry.name.partition("/")[2]: archive.extractfile(entry).read().decode(errors="replace")
            for entry in archive
        }


class Result:
    def __init__(self, process, out):
        self.output = process.communicate()[0]
        print(self.output)
        self.exit_code = process.returncode
        self.files = read_archive(out)
        self.steps = json.loads(self.files["results.json"])
        self.verdicts = {name: step["verdict"] for name, step in self.steps.items()}
        self.timings = list(csv.DictReader(self.files["timings.tsv"].splitlines(), delimiter="\t"))


def check(out, *arguments, **options):
    return Result(start(out, *arguments, **options), out)


def rehearse(out, *steps, faults="", seconds=3000, **options):
    """The time is ample, so that a busy machine fails no test."""
    arguments = ["--rehearse", "--build", BUILD, "--seconds", seconds, "--steps", *steps]
    return check(out, *arguments, MATLANE_EMULATED_FAULTS=faults, **options)
