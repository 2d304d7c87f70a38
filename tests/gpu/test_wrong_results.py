"""The main job and the benchmark beside PyTorch notice a wrong result, and go on after it."""

import re
import runpy
import subprocess
import sys

import pytest
import scipy.io
import scipy.sparse
from servers import BIN, ROOT

import matlane


@pytest.mark.parametrize(
    ("operator", "change"),
    [
        ("masked-matmul", "--alpha 1.0001"),
        ("softmax", "--axis 0"),
        ("sparse-attention", "--scale 0.1251"),
        ("sparse-attention", "--no-such-flag"),
    ],
)
def test_the_main_job_fails_only_the_operator_that_strays(address, tmp_path, operator, change):
    graph = tmp_path / "graph.mtx"
    scipy.io.mmwrite(graph, scipy.sparse.diags([1.0] * 5, range(-2, 3), (40, 40)))
    script = f'[ "$1" != {operator} ] || set -- "$@" {change}; exec "$0" --server {address} "$@"'
    command = [sys.executable, ROOT / "tests/gpu/main_job.py", graph, "sh", "-c", script]
    job = subprocess.run([*command, BIN / "matlane"], capture_output=True, text=True)
    assert job.returncode == 1
    assert re.findall(r"(\S+) FAILED", job.stdout) == [operator]
    assert job.stdout.count("agrees with SciPy") == 2


def test_a_wrong_result_is_not_timed_beside_pytorch(address, tmp_path, monkeypatch, capsys):
    cases = ["PyTorch.maps_float32_gelu", "PyTorch.maps_float32_add"]
    flags = ["--tiny", "--device", "cpu", "--server", address, "--cases", *cases]
    monkeypatch.setattr(sys, "argv", ["beside_pytorch", str(tmp_path), *flags])
    monkeypatch.setattr(matlane.Client, "gelu", matlane.Client.relu)
    with pytest.raises(SystemExit, match="1"):
        runpy.run_path(str(ROOT / "bench/gpu/beside_pytorch"), run_name="__main__")
    output = capsys.readouterr().out
    assert re.findall(r"(OK|FAILED) +\] (\S+)", output) == [("FAILED", cases[0]), ("OK", cases[1])]
    assert set(re.findall(r"^timing\t.*\tfloat32 (\w+)", output, re.MULTILINE)) == {"add"}
