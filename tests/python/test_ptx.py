"""The main job on a test server whose kernels are nvcc's PTX, and the PTX translator itself."""

import re
import subprocess
import sys

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from servers import BIN, DATA, PTX_SERVER, ROOT, eventually

needs_toolkit = pytest.mark.skipif(not PTX_SERVER.exists(), reason="built without the CUDA toolkit")


@pytest.fixture(params=["pubmed", "star"])
def graph(request, tmp_path):
    if request.param == "pubmed":
        if not (DATA / "pubmed.mtx").exists():
            pytest.skip(f"no pubmed.mtx in {DATA}")
        return DATA / "pubmed.mtx"
    edges = np.random.default_rng(0).random((300, 300)) < 0.02
    edges[0] = edges[:, 0] = True
    scipy.io.mmwrite(tmp_path / "star.mtx", scipy.sparse.coo_array(edges, dtype=float))
    return tmp_path / "star.mtx"


@needs_toolkit
def test_the_main_job_agrees_with_scipy(graph, tmp_path):
    address = f"unix:{tmp_path}/socket"
    log = tmp_path / "log"
    flags = ["--listen", address, "--metrics-listen", "off", "--device", "cuda"]
    with log.open("w") as stderr:
        server = subprocess.Popen([PTX_SERVER, *flags, "--cuda-streams", "1"], stderr=stderr)
    try:
        eventually(lambda: "listening on" in log.read_text() or server.poll() is not None)
        job = [ROOT / "tests/gpu/main_job.py", graph, BIN / "matlane", "--server", address]
        assert subprocess.run([sys.executable, *job], check=False).returncode == 0, log.read_text()
        server.terminate()
        assert server.wait(60) == 0
    finally:
        server.kill()

    runs = re.findall(r"PTX kernel (\w+) ran (\d+) times", log.read_text())

    def beyond_the_self_check(kernel):
        """The self-check runs these kernels as often in float32 as in float16."""
        mangled = f"{len(kernel)}{kernel}I"
        single, half = (
            sum(int(n) for name, n in runs if mangled + t in name) for t in ("f", "6__half")
        )
        return single - half

    for kernel in ["SddmmLean", "SoftmaxLean", "AttentionLean", "AttentionMerge"]:
        assert beyond_the_self_check(f"{kernel}Kernel") > 0, kernel


def holds_emulation(program):
    return b"CUDA emulation:" in program.read_bytes()


@needs_toolkit
def test_no_shipped_program_holds_the_emulation():
    assert holds_emulation(PTX_SERVER)
    for program in [BIN / "matlane-server", BIN / "matlane", BIN.parent / "lib/libmatlane_cuda.so"]:
        assert not holds_emulation(program), program


@pytest.mark.parametrize(
    ("outside", "inside", "complaint"),
    [
        ("", "add.s32 %r1, %r1, 1;", None),
        ("", "atom.global.add.u32 %r1, [%rd1], 1;", "unknown instruction atom.global.add.u32"),
        ("", "add.sat.s32 %r1, %r1, 1;", "unknown instruction add.sat.s32"),
        ("", "fma.rz.f32 %r1, %r1, %r1, %r1;", "unknown instruction fma.rz.f32"),
        ("", "mov.u32 %r1, %tid.y;", "unknown operand %tid.y"),
        ("", ".local .align 4 .b8 depot[16];", "unknown declaration .local"),
        (".global .align 4 .u32 counter;", "", "unknown directive .global"),
    ],
)
def test_the_translator_refuses_what_it_does_not_know(outside, inside, complaint, tmp_path):
    (tmp_path / "toy.ptx").write_text(
        f"{outside}\n.visible .entry toy(\n.param .u64 p\n)\n{{\n.reg .b32 %r<2>;\n{inside}\n}}\n"
    )
    translator = ROOT / "tests/kernels/cuda/ptx/translate.py"
    result = subprocess.run(
        [sys.executable, "-B", translator, "Toys", tmp_path, tmp_path / "toy.ptx"],
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == (1 if complaint else 0)
    assert (complaint or "") in result.stderr
    assert (tmp_path / "toy.cc").exists() == (complaint is None)
