"""Translates PTX into C++, with one function for each kernel, to run on the emulation's fibers.

usage: translate.py FUNCTION FOLDER INPUT.ptx...

It writes INPUT.cc for each input, and FUNCTION.cc, whose FUNCTION() lists all their kernels.
"""

import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from instructions import (
    Instruction,
    UntranslatableError,
    bits_type,
    label_name,
    register_name,
    translate,
    width,
)

ENTRY = re.compile(
    r"^\.visible \.entry (?P<name>\w+)\((?P<parameters>[^)]*)\)\s*"
    r"(?:\.(?:maxntid|minnctapersm) [\d, ]+\s*)*^\{$(?P<body>.*?)^\}$",
    re.MULTILINE | re.DOTALL,
)
_DYNAMIC_SHARED = re.compile(r"\.extern \.shared \.align \d+ \.b8 (\w+)\[\];")
_WITHOUT_EFFECT = re.compile(r"//.*|^\s*\.(?:version|target|address_size|pragma) .*", re.MULTILINE)


@dataclass(frozen=True)
class Kernel:
    name: str
    parameter_sizes: list[int]
    statements: list[str]


def _declare(declaration: str, used: set[str]) -> str:
    match = re.fullmatch(r"\.reg\s+\.(pred|[bfsu]\d+)\s+([%\w, ]+?)(?:<(\d+)>)?", declaration)
    if match is None:
        raise UntranslatableError(f"unknown declaration {declaration}")
    names = re.split(r",\s*", match[2])
    if match[3]:
        names = [name for i in range(int(match[3])) if (name := f"{match[2]}{i}") in used]
    return "".join(f"{bits_type(match[1])} {register_name(name)};" for name in names)


def _statements(body: str, symbols: Mapping[str, str]) -> Iterator[str]:
    used = set(re.findall(r"%\w+", body))
    for token in re.findall(r"[{}]|[$\w]+:|[^\s{}][^;]*;", body):
        text = token.removesuffix(";").strip()
        if token in ("{", "}"):
            yield token
        elif token.endswith(":"):
            yield f"{label_name(token)};"
        elif text.startswith("."):
            yield _declare(text, used)
        else:
            match = re.fullmatch(r"(?:@(!?)([%\w]+)\s+)?(\S+)\s*(.*)", text, re.DOTALL)
            assert match is not None
            negation, guard, mnemonic, rest = match.groups()
            operands = [operand.strip() for operand in re.findall(r"\s*\{[^}]*\}|[^,]+", rest)]
            statement = translate(mnemonic, Instruction(operands, symbols))
            yield f"if ({negation}{register_name(guard)}) {{ {statement} }}" if guard else statement


def _kernel(entry: re.Match[str], shared_arrays: list[str]) -> Kernel:
    # An address in shared memory is an offset, and dynamic arrays all start at 0.
    symbols = dict.fromkeys(shared_arrays, "0")
    sizes: list[int] = []
    for parameter in entry["parameters"].split(","):
        match = re.fullmatch(
            r"\.param (?:\.align \d+ )?\.([bfsu]\d+) (\w+)(?:\[(\d+)\])?", parameter.strip()
        )
        if match is None:
            raise UntranslatableError(f"unknown parameter {parameter.strip()}")
        symbols[match[2]] = f"parameters[{len(sizes)}]"
        sizes.append(width(match[1]) // 8 * int(match[3] or 1))
    return Kernel(entry["name"], sizes, list(_statements(entry["body"], symbols)))


def kernels_of(ptx: str) -> list[Kernel]:
    ptx = _WITHOUT_EFFECT.sub("", indent_inline_assembly(ptx))
    if rest := _DYNAMIC_SHARED.sub("", ENTRY.sub("", ptx)).strip():
        raise UntranslatableError(f"unknown directive {rest.splitlines()[0]}")
    return [_kernel(entry, _DYNAMIC_SHARED.findall(ptx)) for entry in ENTRY.finditer(ptx)]


def indent_inline_assembly(ptx: str) -> str:
    """Leaves only an entry's own braces at the start of a line."""
    return re.sub(
        r"// begin inline asm.*?// end inline asm",
        lambda block: block[0].replace("\n", "\n\t"),
        ptx,
        flags=re.DOTALL,
    )


def _source(function: str, kernels: list[Kernel]) -> Iterator[str]:
    yield '#include "tests/kernels/cuda/ptx/machine.h"'
    yield "#define BITS __builtin_bit_cast"
    yield "namespace matlane::emulation::ptx {"
    for index, kernel in enumerate(kernels):
        yield f"static void Kernel{index}(const char* const* parameters) {{"
        yield "MmaOperands mma;"
        yield from kernel.statements
        yield "}"
    yield f"std::vector<Kernel> {function}() {{ return {{"
    for index, kernel in enumerate(kernels):
        sizes = ", ".join(map(str, kernel.parameter_sizes))
        yield f'{{"{kernel.name}", {{{sizes}}}, Kernel{index}}},'
    yield "}; }"
    yield "}"


def _index(function: str, parts: list[str]) -> Iterator[str]:
    yield '#include "tests/kernels/cuda/ptx/machine.h"'
    yield "namespace matlane::emulation::ptx {"
    yield from (f"std::vector<Kernel> {part}();" for part in parts)
    yield f"std::vector<Kernel> {function}() {{ std::vector<Kernel> all;"
    yield from (f"for (const Kernel& kernel : {part}()) all.push_back(kernel);" for part in parts)
    yield "return all; }"
    yield "}"


def main(function: str, folder: str, *inputs: str) -> None:
    parts = []
    for path in map(Path, inputs):
        try:
            kernels = kernels_of(path.read_text())
        except UntranslatableError as error:
            sys.exit(f"{path}: {error}")
        name = path.name.partition(".")[0]
        parts.append(f"{function}_{name}")
        Path(folder, f"{name}.cc").write_text("\n".join(_source(parts[-1], kernels)) + "\n")
    Path(folder, f"{function}.cc").write_text("\n".join(_index(function, parts)) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
