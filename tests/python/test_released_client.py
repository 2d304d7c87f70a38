"""The released package, taken from git, against today's server."""

import os
import shutil
import subprocess
import sys

import pytest
from servers import BIN, ROOT

RELEASE = "95ae888"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A folder with the release's package, its tests and its manual."""
    git = ["git", "-C", ROOT]
    if not shutil.which("git") or subprocess.call([*git, "cat-file", "-e", RELEASE]):
        pytest.skip(f"this checkout's history lacks the release, {RELEASE}")
    folder = tmp_path_factory.mktemp("released")
    paths = "client/python", "tests/python", "tests/conftest.py", "docs", "examples"
    archive = subprocess.check_output([*git, "archive", RELEASE, *paths, "pyproject.toml"])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def test_it_passes_its_own_tests_of_operators_handles_and_programs(released):
    (released / "tests/python/test_origin.py").write_text(
        "import matlane\n"
        "def test_it_is_the_released_package():\n"
        f"    assert matlane.__file__.startswith({str(released)!r})\n"
    )
    tests = [
        "test_origin.py",
        "test_operators.py",
        "test_resident.py",
        "test_aio.py::test_handles_programs_and_large_tensors",
        "test_examples.py::test_the_manual",
    ]
    finished = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *(f"tests/python/{test}" for test in tests)],
        cwd=released,
        env={**os.environ, "MATLANE_BIN_DIR": str(BIN.resolve())},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
