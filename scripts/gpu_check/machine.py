"""How to start the check's programs on this machine, on its card or on the emulation."""

import importlib.util
import os
import shutil
import subprocess
from pathlib import Path

from . import layout

CUDA_LIBRARIES = ("libcudart.so.13", "libcublas.so.13", "libcublasLt.so.13", "libcusparse.so.12")
# Where container runtimes put the driver's libraries.
DRIVER_FOLDER = "/usr/local/nvidia/lib64"


def toolkits() -> list[Path]:
    """The folders in which a CUDA toolkit may be, the likeliest first."""
    folders = [Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))]
    if nvcc := shutil.which("nvcc"):
        folders.append(Path(nvcc).resolve().parents[1])
    return folders


def find_cuda_libraries() -> Path | None:
    """The first folder that has them all, since CUDA 12's cuSPARSE has the same file name."""
    folders = [Path(entry) for entry in os.environ.get("LD_LIBRARY_PATH", "").split(":") if entry]
    folders += [toolkit / name for toolkit in toolkits() for name in ("lib64", "lib")]
    # The package that PyTorch's wheels install the libraries in.
    if wheels := importlib.util.find_spec("nvidia"):
        folders += [Path(path, "cu13/lib") for path in wheels.submodule_search_locations or ()]
    for folder in folders:
        if all((folder / name).exists() for name in CUDA_LIBRARIES):
            return folder
    return None


def find_tool(name: str) -> str | None:
    folders = [os.environ.get("PATH", ""), *(str(toolkit / "bin") for toolkit in toolkits())]
    return shutil.which(name, path=":".join(folders))


class Machine:
    def __init__(self, build: Path, scratch: Path, rehearsal: bool) -> None:
        self.build = build
        self.rehearsal = rehearsal
        # The server and the clients would take their settings from the caller's variables.
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("MATLANE_", "GTEST_")) or name == "MATLANE_EMULATED_FAULTS"
        }
        python_path = [
            layout.SOURCE / layout.PYTHON_CLIENT,
            (layout.SOURCE / layout.ENCODER).parent,
            os.environ.get("PYTHONPATH"),
        ]
        self.environment.update(
            PYTHONPATH=":".join(map(str, filter(None, python_path))),
            PYTHONDONTWRITEBYTECODE="1",
            PYTHONUNBUFFERED="1",
            TMPDIR=str(scratch),
        )
        self._root = build
        self._variables: list[str] = []
        if rehearsal:
            self._root = scratch / "programs"
            self._lay_out_rehearsal()
            # The emulation is built with AddressSanitizer and counts its lines.
            self._variables = [
                "LD_PRELOAD=libasan.so.8",
                "ASAN_OPTIONS=detect_leaks=0",
                f"GCOV_PREFIX={scratch}",
            ]
        folders = [
            self._root / "lib",
            build / "lib",
            find_cuda_libraries(),
            os.environ.get("LD_LIBRARY_PATH"),
            DRIVER_FOLDER,
        ]
        libraries = ":".join(map(str, dict.fromkeys(filter(None, folders))))
        self._loader: list[str] = []
        self._libraries = f"LD_LIBRARY_PATH={libraries}"
        if (build / layout.LOADER).exists() and not self._server_starts():
            path = f"{build / layout.C_LIBRARY}:{libraries}"
            self._loader = [str(self._root / layout.LOADER), "--library-path", path]

    def command(self, program: str, *arguments: str | Path) -> list[str]:
        """Only that program gets the archive's libraries, which may be too old for others."""
        start = ["env", self._libraries, *self._variables, *self._loader]
        return [*start, str(self._root / program), *map(str, arguments)]

    def list_libraries(self, program: str) -> list[str]:
        """The command that prints what the real program loads, in a rehearsal too."""
        start = ["env", self._libraries, "LD_TRACE_LOADED_OBJECTS=1", *self._loader]
        return [*start, str(self.build / program)]

    def _server_starts(self) -> bool:
        """It does not if this machine's C library is older than the archive's."""
        command = self.command(layout.SERVER, "--version")
        return subprocess.run(command, capture_output=True, env=self.environment).returncode == 0

    def _lay_out_rehearsal(self) -> None:
        """Copies, not links: a program finds the module from its own real path."""
        files = {name: self.build / name for name in (*layout.BINARIES, layout.LOADER)}
        files |= {name: self.build / layout.REHEARSAL / name for name in layout.STAND_INS}
        for name, file in files.items():
            if file.exists():
                (self._root / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, self._root / name)
