"""Packs the check for an offline x86-64 machine."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from . import layout

NAME = "matlane-gpu-check"
MOST_BYTES = 50 << 20
NVIDIA_LIBRARY = re.compile(r"libcu(da|blas|sparse)|libnv")
C_LIBRARY = re.compile(r"lib(c|m|dl|pthread|rt|resolv)\.so")
SOURCES = (
    "scripts/gpu-check.sh",
    "scripts/gpu_check",
    layout.MAIN_JOB,
    layout.PYTORCH_BENCH,
    str(Path(layout.CLIENTS_BENCH).parent),
    layout.ENCODER,
    layout.PYTHON_CLIENT,
)


def copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        shutil.copy(source, target)


def stage_binaries(build: Path, stage: Path) -> None:
    names = [*layout.BINARIES, *(f"{layout.REHEARSAL}/{name}" for name in layout.STAND_INS)]
    for name in names:
        copy(build / name, stage / name)
    loads = subprocess.check_output(["ldd", *names], cwd=build, text=True)
    for name, path in set(re.findall(r"(\S+) => (/.*) \(0x", loads)):
        if not NVIDIA_LIBRARY.match(name):
            names.append(f"{layout.C_LIBRARY if C_LIBRARY.match(name) else 'lib'}/{name}")
            copy(Path(path), stage / names[-1])
    copy(Path("/lib64/ld-linux-x86-64.so.2"), stage / layout.LOADER)
    # Symbols stay, so that compute-sanitizer's reports name their callers.
    subprocess.run(["strip", "--strip-debug", *names], cwd=stage, check=True)


def pack(build: Path, data: Path, folder: Path) -> int:
    """Gives the exit code: 2 if the archive lacks a matrix."""
    folder.mkdir(parents=True, exist_ok=True)
    archive = folder / f"{NAME}.tar.xz"
    with tempfile.TemporaryDirectory() as scratch:
        stage = Path(scratch, NAME)
        stage_binaries(build, stage / "build")
        for name in SOURCES:
            copy(layout.SOURCE / name, stage / name)
        (stage / "gpu-check").symlink_to(SOURCES[0])
        (stage / "data").mkdir()
        for name in layout.MATRICES:
            if (data / name).is_file():
                shutil.copyfile(data / name, stage / "data" / name)
        # The programs share much code, which only a long window finds.
        xz = "xz --threads=0 --lzma2=preset=4,dict=64MiB"
        tar = ["tar", f"--use-compress-program={xz}", "--sort=name", "-cf"]
        subprocess.run([*tar, archive, "-C", scratch, NAME], check=True)
    mebibytes = archive.stat().st_size / (1 << 20)
    if archive.stat().st_size >= MOST_BYTES:
        sys.exit(f"gpu-check: {archive} has {mebibytes:.1f} MiB, over {MOST_BYTES >> 20} MiB")
    print(f"Wrote {archive} ({mebibytes:.1f} MiB). On the machine with the GPU:")
    print(f"  tar xf {archive.name} && {NAME}/gpu-check --out results")
    if notice := layout.missing_matrices(data):
        print(f"gpu-check: the archive is INCOMPLETE: {notice}", file=sys.stderr)
        return 2
    return 0
