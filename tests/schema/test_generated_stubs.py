"""The proto files, as users compile them for their own stubs."""

import subprocess
import sys

from servers import ROOT


def test_a_users_own_messages_load_beside_the_package(tmp_path):
    protos = [f"matlane/v1/{name}.proto" for name in ("tensor", "operators", "service")]
    subprocess.run(
        ["protoc", "-I", ROOT / "proto", f"--python_out={tmp_path}", *protos], check=True
    )
    program = f"""
import matlane
matlane.__path__.append({str(tmp_path / "matlane")!r})
from matlane.v1 import operators_pb2, service_pb2
epsilon = operators_pb2.LayerNormRequest.DESCRIPTOR.fields_by_name["epsilon"]
print(epsilon.GetOptions().Extensions[operators_pb2.argument].default)
"""
    command = [sys.executable, "-c", program]
    assert subprocess.check_output(command, cwd=ROOT / "client/python", text=True) == "1e-5\n"
