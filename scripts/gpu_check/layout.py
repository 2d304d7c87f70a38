"""Where the check's files are. An archive is laid out as the repository is."""

import os
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]

# Below the build folder.
SERVER = "bin/matlane-server"
CLI = "bin/matlane"
FIND_DEVICE = "gpu/gpu_find_device"
TESTS = "gpu/gpu_test"
PROBES = "gpu/gpu_probes"
BENCH = "gpu/gpu_bench"
MODULE = "lib/libmatlane_cuda.so"
BINARIES = (SERVER, CLI, FIND_DEVICE, TESTS, PROBES, BENCH, MODULE)
# What takes the place of the driver, and of the binaries that call CUDA, in a rehearsal.
REHEARSAL = "rehearsal"
STAND_INS = (PROBES, BENCH, MODULE, "lib/libcuda.so.1")
# An archive's own loader and C library. The loader lies where a program would, because the server
# looks for the module beside /proc/self/exe.
LOADER = "gpu/ld.so"
C_LIBRARY = "libc"

# Below SOURCE.
MAIN_JOB = "tests/gpu/main_job.py"
PYTORCH_BENCH = "bench/gpu/beside_pytorch"
CLIENTS_BENCH = "bench/gpu/many_clients/compare_crowds.py"
ENCODER = "examples/sentence_encoder.py"
PYTHON_CLIENT = "client/python"

MATRICES = ("cora.mtx", "pubmed.mtx", "bcsstk13.mtx")


def data_folder() -> Path:
    if named := os.environ.get("MATLANE_DATA_DIR"):
        return Path(named).resolve()
    packed = SOURCE / "data"
    return packed if packed.is_dir() else SOURCE.parent / "shared/data"


def missing_matrices(data: Path) -> str | None:
    """A notice that names them, if there are any."""
    missing = [name for name in MATRICES if not (data / name).is_file()]
    if not missing:
        return None
    return f"{data} lacks {', '.join(missing)}; MATLANE_DATA_DIR names another folder"
