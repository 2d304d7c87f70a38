"""The package as it is installed, and its copy of the contract."""

import dataclasses
import os
import shutil
import subprocess
import sys

import pytest
from servers import ROOT

import matlane
from matlane import _schema


def test_info_has_every_field_of_the_contract():
    fields = _schema.message("GetInfoReply").DESCRIPTOR.fields_by_name
    assert {field.name for field in dataclasses.fields(matlane.ServerInfo)} == set(fields)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A git repository with the working tree's files."""
    folder = tmp_path_factory.mktemp("clone")
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns("build*", ".*"), dirs_exist_ok=True)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in ["init", "-q"], ["add", "."], ["commit", "-q", "--no-gpg-sign", "-m", "All"]:
        subprocess.run(git + command, check=True)
    return folder


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """A fresh environment, which gets only what the package asks for."""
    folder = tmp_path_factory.mktemp("environment")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return folder / "bin/python"


@pytest.mark.parametrize("source", ["folder", "wheel", "git"])
def test_installs_and_works_outside_the_checkout(clone, python, address, tmp_path, source):
    def run(*command):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    requirement = f"git+file://{clone}" if source == "git" else clone
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", clone)
        (requirement,) = tmp_path.glob("matlane-*-py3-none-any.whl")
    run(*pip, "--python", python, "install", "--no-compile", requirement)
    program = f"""
import importlib.metadata, importlib.resources, sys, matlane
assert matlane.__file__.startswith(sys.prefix)
assert importlib.resources.files(matlane).joinpath("py.typed").is_file()
with matlane.connect({address!r}) as ml:
    assert importlib.metadata.version("matlane") == ml.info().version
    print(ml.gemm([[1, 2]], [[3], [4]]))
"""
    try:
        assert run(python, "-c", program) == "[[11.]]\n"
    finally:
        run(*pip, "--python", python, "uninstall", "--yes", "matlane")
