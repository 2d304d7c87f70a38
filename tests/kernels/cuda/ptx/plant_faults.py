"""Copies some of nvcc's kernels, each with one fault. A copy is named FAULT__KERNEL.

usage: plant_faults.py OUTPUT.ptx INPUT.ptx...
"""

import re
import sys
from pathlib import Path

from translate import ENTRY, indent_inline_assembly

# The first instruction of a kernel, which follows its declarations.
_START = r"(?=^\t[a-z])"
_STORE = r"(\tst\.\S+\s+\[%rd\d+)\]"
_THIN_GEMM = "GemmThinMmaKernelI6__half"


def _write_back(field_offset: int, guard: str = "") -> str:
    """Stores a byte of one of the grid's tables where it was, which changes no result."""
    return f"""\t{{ .reg .b64 %table; .reg .b32 %byte, %thread; .reg .pred %first;
\tmov.u32 %thread, %tid.x;
\tsetp.eq.u32 %first, %thread, 0;
\tld.param.u64 %table, [KERNEL_param_0+{field_offset}];
\t{guard} ld.global.u8 %byte, [%table];
\t{guard} st.global.u8 [%table], %byte; }}
"""


# For each fault: part of its kernel's mangled name, a pattern, the replacement, and how many
# matches to replace, where 0 is all.
_FAULTS = {
    "removed_barrier": ("GemmTiledKernelIf", r"bar\.sync\s+0;", "", 1),
    "divergent_barrier": (
        "GatherKernel",
        _START,
        "\t{ .reg .pred %late; setp.gt.u32 %late, %tid.x, 0; @%late bar.sync 0; }\n",
        1,
    ),
    "broken_shuffle": ("GemmDotKernelIf", r"(shfl\.sync\S+\s+\S+, \S+,) \S+,", r"\1 1,", 0),
    "race_in_a_block": ("GatherKernel", _START, _write_back(0), 1),
    "race_between_blocks": ("GatherKernel", _START, _write_back(0, "@%first"), 1),
    "write_to_read_only": ("GatherKernel", _START, _write_back(8, "@%first"), 1),
    # No fault: the twin of the three above.
    "ordered_store": ("GatherKernel", _START, _write_back(0, "@%first") + "\tbar.sync 0;\n", 1),
    "store_out_of_bounds": ("GatherKernel", _STORE, r"\1+16]", 0),
    "store_outside_the_device": ("GatherKernel", _STORE, r"\1+-1000000000]", 0),
    "misaligned_store": ("GatherKernel", _STORE, r"\1+1]", 0),
    "shared_out_of_bounds": (
        "GemmTiledKernelIf",
        r"(st\.shared\.\S+\s+\[%r\d+)[^\]]*\]",
        r"\1+32768]",
        0,
    ),
    "untransposed_matrices": (_THIN_GEMM, r"\.x4\.trans\.", ".x4.", 0),
    "swapped_fragments": (
        _THIN_GEMM,
        r"(mma\.sync.*?\}, \{%r\d+), (%r\d+), (%r\d+)",
        r"\1, \3, \2",
        0,
    ),
    "copies_not_awaited": (_THIN_GEMM, r"cp\.async\.wait_group 1;", "cp.async.wait_group 2;", 0),
    "copies_without_a_barrier": (_THIN_GEMM, r"(wait_group 1;[^@$]*?)bar\.sync\s+0;", r"\1", 0),
}


def main(output: str, *inputs: str) -> None:
    ptx = indent_inline_assembly("\n".join(Path(path).read_text() for path in inputs))
    parts = re.findall(r"^\.extern .*", ptx, re.MULTILINE)
    for fault, (kernel, pattern, replacement, count) in _FAULTS.items():
        (entry,) = (entry for entry in ENTRY.finditer(ptx) if kernel in entry["name"])
        name = entry["name"]
        planted, changes = re.subn(
            pattern, replacement.replace("KERNEL", name), entry[0], count=count, flags=re.MULTILINE
        )
        if changes == 0:
            sys.exit(f"{kernel} has no place for the fault {fault}")
        parts.append(planted.replace(name, f"{fault}__{name}"))
    Path(output).write_text("\n".join(parts) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
