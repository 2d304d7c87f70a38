"""What ptxas made of the kernels for sm_90, read from the module that is shipped."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass

import pytest
from servers import BIN

MODULE = BIN.parent / "lib/libmatlane_cuda.so"
TILE_KERNELS = [
    "AttentionMma",
    "DenseAttentionGradMma",
    "DenseAttentionMma",
    "GemmThinMma",
    "GemmWideMma",
    "SddmmMma",
]
# As a mangled name has them.
FLOAT32, FLOAT16, BFLOAT16 = "If", "I6__half", "I13__nv_bfloat16"


@dataclass
class Kernel:
    registers: int
    local_bytes: int
    # The opcode and the operands, by address.
    code: dict[int, tuple[str, str]]

    def opcodes(self, first=0, last=float("inf")):
        return [opcode for at, (opcode, _) in self.code.items() if first <= at <= last]

    def loop_with(self, count, opcode):
        """All opcodes of the shortest loop that has so many of one, whichever a round skips."""
        loops = [
            self.opcodes(int(operands.split()[-1], 16), at)
            for at, (branch, operands) in self.code.items()
            if branch == "BRA"
        ]
        return min((loop for loop in loops if how_many(opcode, loop) >= count), key=len)


def how_many(prefix, opcodes):
    return sum(opcode.startswith(prefix) for opcode in opcodes)


@pytest.fixture(scope="module")
def kernels():
    if not MODULE.exists():
        pytest.skip("built without the CUDA toolkit")
    path = f"{BIN.parent}/cuda-tools/nvidia/cu13/bin{os.pathsep}{os.environ['PATH']}"
    tool = shutil.which("cuobjdump", path=path)
    assert tool, "there is no cuobjdump: ./run test installs it"

    def dump(what):
        command = [tool, what, "-arch", "sm_90", MODULE]
        return subprocess.check_output(command, text=True, env={**os.environ, "PATH": path})

    usage = r"Function (\w+):\s+REG:(\d+) STACK:(\d+) SHARED:\d+ LOCAL:(\d+)"
    found = {
        name: Kernel(int(registers), int(stack) + int(local), {})
        for name, registers, stack, local in re.findall(usage, dump("-res-usage"))
    }
    instruction = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(?:@!?\w+ )?([\w.]+)(.*?);")
    for listing in dump("-sass").split("Function : ")[1:]:
        found[listing.split(None, 1)[0]].code = {
            int(at, 16): (opcode, operands) for at, opcode, operands in instruction.findall(listing)
        }
    assert found, "the module has no machine code for sm_90"
    return found


def instance(kernels, name, dtype=""):
    mangled = f"{len(name) + len('Kernel')}{name}Kernel{dtype}"
    (kernel,) = (kernel for full_name, kernel in kernels.items() if mangled in full_name)
    return kernel


def test_no_kernel_spills(kernels):
    for name, kernel in kernels.items():
        opcodes = kernel.opcodes()
        assert "EXIT" in opcodes, name
        assert kernel.local_bytes == how_many("STL", opcodes) == how_many("LDL", opcodes) == 0, name


@pytest.mark.parametrize("name", TILE_KERNELS)
@pytest.mark.parametrize(
    ("dtype", "product"), [(FLOAT16, "HMMA.16816.F32"), (BFLOAT16, "HMMA.16816.F32.BF16")]
)
def test_tile_kernels_use_tensor_cores_and_asynchronous_copies(kernels, name, dtype, product):
    opcodes = instance(kernels, name, dtype).opcodes()
    assert {opcode for opcode in opcodes if opcode.startswith("HMMA")} == {product}
    assert how_many("LDSM", opcodes) > 0
    assert how_many("LDGSTS", opcodes) > 0


def test_no_other_kernel_uses_tensor_cores(kernels):
    """So none of them rounds a float32 operand."""
    users = [name for name, kernel in kernels.items() if how_many("HMMA", kernel.opcodes()) > 0]
    assert len(users) == 2 * len(TILE_KERNELS)


def test_spmm_in_float32_is_lean(kernels):
    """A round takes four entries for one vector, whatever the width."""
    kernel = instance(kernels, "SpmmLean", FLOAT32)
    loop = kernel.loop_with(4, "LDG.E.128")
    print(f"SpMM: {len(loop)} instructions, {kernel.registers} registers")
    assert how_many("FFMA", loop) == 16
    assert len(loop) <= 70
    assert kernel.registers <= 48


def test_sddmm_in_float32_is_lean(kernels):
    """At width 64, a warp's round takes four entries in each of four teams of eight lanes."""
    kernel = instance(kernels, "SddmmLean", FLOAT32)
    loop = kernel.loop_with(1, "ST")
    print(f"SDDMM: {len(loop)} instructions, {kernel.registers} registers")
    assert how_many("LDG.E.128", loop) * 4 * 32 == 16 * 64
    assert len(loop) <= 140
    assert kernel.registers <= 48


def test_the_lean_map_moves_whole_vectors(kernels):
    opcodes = instance(kernels, "MapLean").opcodes()
    assert how_many("LDG.E.128", opcodes) >= 4
    assert how_many(("ST.E.128", "STG.E.128"), opcodes) >= 3
