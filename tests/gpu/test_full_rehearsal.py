"""The slow rehearsals: every step from an unpacked archive, and a card that hangs."""

import shutil
import subprocess
import sys

import pytest
from checks import BUILD, check, needs_cuda_build, needs_matrices, rehearse, start

pytestmark = needs_cuda_build

PRIMITIVES = "Gemm Sddmm Spmm Softmax SoftmaxGrad Attention Gather Map Sum LayerNorm"


def pack_and_unpack(folder, **variables):
    """Gives the packer's process and output, and the unpacked check."""
    process = start(folder / "packed", "--pack", "--build", BUILD, **variables)
    output = process.communicate()[0]
    archive = folder / "packed/matlane-gpu-check.tar.xz"
    assert archive.stat().st_size < 50 << 20
    (folder / "another folder").mkdir()
    subprocess.run(["tar", "xf", archive], cwd=folder / "another folder", check=True)
    return process, output, folder / "another folder/matlane-gpu-check"


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    process, output, folder = pack_and_unpack(tmp_path_factory.mktemp("archive"))
    print(output)
    assert process.returncode == 0
    return folder


def rehearse_unpacked(folder, out, *arguments):
    options = {"script": folder / "gpu-check", "MATLANE_DATA_DIR": "", "PYTHONPATH": ""}
    return check(out, "--rehearse", "--seconds", 7200, *arguments, **options)


@needs_matrices
def test_the_archive_passes_its_rehearsal_from_another_folder(unpacked, tmp_path):
    result = rehearse_unpacked(unpacked, tmp_path / "out")
    assert set(result.verdicts.values()) == {"passed"}
    assert result.files["main-job/job.log"].count("agrees with SciPy") == 3
    # Python is the machine's own, which ./run installs in the build folder.
    commands = [text.partition("\n")[0] for text in result.files.values()]
    assert not any(str(BUILD) in command.replace(sys.executable, "") for command in commands)
    assert f"=> {unpacked}/build/lib/libstdc++" in result.files["device/libraries.log"]

    timed = [f"{row['group']} {row['case']}" for row in result.timings if row["way"] == "kernels"]
    for primitive in PRIMITIVES.split():
        for dtype in ("float64", "float32", "float16", "bfloat16"):
            assert any({primitive, dtype} <= set(name.split()) for name in timed)
    for matrix in ("cora", "pubmed", "bcsstk13"):
        ways = {row["way"] for row in result.timings if matrix in row["case"]}
        assert ways == {"whole calls", "kernels", "resident", "sent and fetched"}
    aimed = {row["group"].partition(" beside")[0] for row in result.timings if row["target"] != "0"}
    for row in ("dense", "causal", "window", "block", "graph"):
        assert f"{row} attention" in aimed
    assert {"16 clients of one encoder", "Gemm", "Queued Gemms", "Weight-only int8 Gemm"} <= aimed


@needs_matrices
def test_the_archive_falls_back_on_its_own_c_library(unpacked, tmp_path):
    folder = shutil.copytree(unpacked, tmp_path / "copy", symlinks=True)
    # Stands for a C library that is too old: programs start only through the archive's loader.
    for program in [*folder.glob("build/bin/*"), *folder.glob("build/**/gpu_*")]:
        contents = program.read_bytes()
        program.write_bytes(contents.replace(b"/lib64/ld-linux", b"/lib64/no-linux", 1))
    result = rehearse_unpacked(folder, tmp_path / "out", "--steps", "device", "server", "probes")
    assert result.exit_code == 0
    assert f"=> {folder}/build/libc/libc.so.6" in result.files["device/libraries.log"]


def test_an_archive_without_a_matrix_says_so_when_packed_and_when_run(tmp_path):
    process, output, folder = pack_and_unpack(tmp_path, MATLANE_DATA_DIR=tmp_path)
    assert process.returncode == 2
    assert "INCOMPLETE" in output
    result = rehearse_unpacked(folder, tmp_path / "out", "--steps", "matrices")
    assert result.exit_code == 2
    assert "lacks cora.mtx, pubmed.mtx, bcsstk13.mtx" in result.steps["matrices"]["detail"]


@pytest.mark.parametrize("fault", ["hang", "block", "poison", "abort"])
def test_a_fault_of_the_card_costs_only_the_test_that_meets_it(tmp_path, fault):
    faulty = "Gpu/BackendTest.Sddmm/cusparse"
    picks = [f"suites:{faulty}", "suites:*BackendTest.Sum/*", "bench-bandwidth:*.Sum_float32*"]
    result = rehearse(tmp_path / "out", *picks, faults=f"cusparseSDDMM={fault}", seconds=60)
    assert result.verdicts == {"suites": "FAILED", "bench-bandwidth": "passed"}
    assert list(result.steps["suites"]["cases"]) == [faulty]


def test_a_wrong_result_of_one_of_many_clients_is_not_timed(tmp_path):
    # The self-check launches one graph on each of four streams.
    result = rehearse(tmp_path / "out", "bench-clients", faults="cudaGraphLaunch=drop@4")
    assert result.verdicts == {"bench-clients": "FAILED"}
    assert "strays from float64's" in result.files["bench-clients/clients.log"]
    assert not result.timings


@needs_matrices
def test_a_server_that_fails_its_self_check_fails_its_steps_alone(tmp_path):
    steps = ["matrices", "main-job", "probes", "bench-pytorch"]
    result = rehearse(tmp_path / "out", *steps, faults="launch=drop")
    assert list(result.verdicts.values()) == ["passed", "FAILED", "passed", "FAILED"]
    assert result.steps["main-job"]["detail"] == "the server exited with 1 before it listened"
