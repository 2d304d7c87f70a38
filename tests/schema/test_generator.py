"""The generator, as ./run generate runs it. It needs protoc, clang-format and ruff."""

import os
import shutil
import subprocess
import sys

import pytest
from servers import ROOT


def check(protos):
    return subprocess.run(
        [sys.executable, "-B", "-m", "codegen", "--check", "--protos", protos],
        env={**os.environ, "PYTHONPATH": ROOT / "scripts"},
        capture_output=True,
        text=True,
    )


def check_edited(folder, file, old, new):
    shutil.copytree(ROOT / "proto/matlane", folder / "matlane")
    path = folder / f"matlane/v1/{file}.proto"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))
    done = check(folder)
    assert done.returncode == 1
    return done.stderr


def test_the_generated_files_are_fresh():
    done = check(ROOT / "proto")
    assert done.returncode == 0, done.stderr


def test_a_new_default_makes_every_place_that_states_it_stale(tmp_path):
    complaint = check_edited(tmp_path, "operators", 'default = "1e-5"', 'default = "1e-6"')
    for file in (
        "server/call/operator_table.cc",
        "matlane/options.h",
        "cli/operator_commands.cc",
        "_calls/operators.py",
        "_schema.binpb",
    ):
        assert file in complaint


MISTAKES = [
    ("service", "rpc Values(ValuesRequest) returns (OperatorReply);", "", "has no RPC"),
    ("operators", "ValuesRequest values = 17;", "", "ValuesRequest has no field in OperatorCall"),
    ("operators", "// Added to the variance.", "", "LayerNormRequest.epsilon needs a comment"),
    ("operators", "optional double epsilon", "double epsilon", "an `optional` number"),
    ("operators", "bool strict", "string strict", "strict must be one of Operand, repeated"),
    ("operators", 'only_with: "c"', 'only_with: "d"', "names d, which is not a field"),
    ("operators", " [(map_function).operands = 1]", "", "needs (map_function).operands"),
    ("operators", 'parameter: "negative_slope", ', "", "negative_slope is no function's"),
    ("operators", "optional int64 axis = 3;", "int64 axis = 3;", "as in the forward call"),
    ("operators", "optional int64 axis = 3;", "", "must have SparseSoftmax's options"),
]


@pytest.mark.parametrize(("file", "old", "new", "complaint"), MISTAKES)
def test_a_mistake_in_the_schema_is_named(tmp_path, file, old, new, complaint):
    assert complaint in check_edited(tmp_path, file, old, new)
