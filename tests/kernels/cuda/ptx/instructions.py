"""What each PTX instruction does, as a C++ statement. Anything not listed here is an error.

Registers hold bits, in unsigned integers. An instruction's type says how to read them.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass


class UntranslatableError(Exception):
    pass


def width(ptx_type: str) -> int:
    return 8 if ptx_type == "pred" else int(ptx_type.lstrip("bfsu"))


def c_type(ptx_type: str) -> str:
    """The type in which a value is computed. Half types stay bits."""
    floats = {"f32": "float", "f64": "double"}
    return floats.get(ptx_type, f"{'' if ptx_type[0] == 's' else 'u'}int{width(ptx_type)}_t")


def bits_type(ptx_type: str) -> str:
    return f"uint{width(ptx_type)}_t"


_SPECIAL_REGISTERS = {"%tid.x": "threadIdx.x", "%ctaid.x": "blockIdx.x"}


@dataclass(frozen=True)
class Instruction:
    operands: list[str]
    # The kernel's parameters and shared arrays, as C++ expressions for their addresses.
    symbols: Mapping[str, str]

    def bits(self, operand: str) -> str:
        if operand in _SPECIAL_REGISTERS:
            return _SPECIAL_REGISTERS[operand]
        if operand in self.symbols:
            return self.symbols[operand]
        if re.fullmatch(r"0[fd][0-9A-F]+", operand):
            return f"0x{operand[2:]}ull"
        if re.fullmatch(r"-?(\d+|0x[0-9a-fA-F]+)U?", operand):
            return f"({operand.rstrip('U')}ull)"
        if re.fullmatch(r"%?[a-z]\w*", operand):
            return register_name(operand)
        raise UntranslatableError(f"unknown operand {operand}")

    def read(self, operand: str, ptx_type: str) -> str:
        if ptx_type == "pred":
            return f"({self.bits(operand)} != 0)"
        if ptx_type in ("f32", "f64"):
            return f"BITS({c_type(ptx_type)}, ({bits_type(ptx_type)}){self.bits(operand)})"
        return f"({c_type(ptx_type)}){self.bits(operand)}"

    def write(self, operand: str, ptx_type: str, value: str) -> str:
        """A register that is wider than the type gets the value extended."""
        value = f"({c_type(ptx_type)})({value})"
        if ptx_type in ("f32", "f64"):
            value = f"BITS({bits_type(ptx_type)}, {value})"
        return f"{register_name(operand)} = {value};"

    def address(self, operand: str) -> str:
        match = re.fullmatch(r"\[([%\w]+)(?:\+(-?\d+))?\]", operand)
        if match is None:
            raise UntranslatableError(f"unknown address {operand}")
        return f"({self.bits(match[1])} + {match[2] or 0})"


def register_name(operand: str) -> str:
    return "r_" + operand.lstrip("%")


def _elements(operand: str) -> list[str]:
    return [element.strip() for element in operand.strip("{}").split(",")]


def _move(instruction: Instruction, t: str) -> str:
    to, source = (_elements(operand) for operand in instruction.operands)
    if len(to) == len(source) == 1:
        return instruction.write(to[0], t, instruction.read(source[0], t))
    step = width(t) // max(len(to), len(source))
    if len(to) == 1:
        parts = (
            f"(uint64_t){instruction.read(part, f'b{step}')} << {i * step}"
            for i, part in enumerate(source)
        )
        return instruction.write(to[0], t, " | ".join(parts))
    whole = instruction.read(source[0], t)
    return " ".join(
        instruction.write(part, f"b{step}", f"{whole} >> {i * step}")
        for i, part in enumerate(to)
        if part != "_"
    )


def _load(instruction: Instruction, space: str | None, t: str) -> str:
    to = _elements(instruction.operands[0])
    address = instruction.address(instruction.operands[1])
    if space != ".param":
        check = {".shared": "LoadShared", ".global.nc": "LoadReadOnly"}.get(space or "", "Load")
        address = f"{check}({address}, {len(to) * width(t) // 8})"
    loads = (instruction.write(register, t, f"from[{i}]") for i, register in enumerate(to))
    return f"{{ auto* from = (const {c_type(t)}*){address}; {' '.join(loads)} }}"


def _store(instruction: Instruction, space: str | None, t: str) -> str:
    values = _elements(instruction.operands[1])
    check = "StoreShared" if space == ".shared" else "Store"
    size = len(values) * width(t) // 8
    address = f"{check}({instruction.address(instruction.operands[0])}, {size})"
    stores = (f"to[{i}] = {instruction.read(value, t)};" for i, value in enumerate(values))
    return f"{{ auto* to = ({c_type(t)}*){address}; {' '.join(stores)} }}"


def _compare(instruction: Instruction, test: str, t: str) -> str:
    ordered = {
        "eq": "{0} == {1}",
        "ne": "{0} < {1} || {0} > {1}",
        "lt": "{0} < {1}",
        "le": "{0} <= {1}",
        "gt": "{0} > {1}",
        "ge": "{0} >= {1}",
        "num": "{0} == {0} && {1} == {1}",
        "nan": "0",
    }
    if test == "ne" and t[0] != "f":
        formula = "{0} != {1}"
    elif test == "nan" or test.endswith("u"):
        formula = ordered[test.removesuffix("u")] + " || {0} != {0} || {1} != {1}"
    else:
        formula = ordered[test]
    return _formula(formula, to="pred")(instruction, t)


def _shuffle(instruction: Instruction) -> str:
    to, _, in_range = instruction.operands[0].partition("|")
    arguments = ", ".join(instruction.read(operand, "b32") for operand in instruction.operands[1:])
    shuffle = instruction.write(to, "b32", f"ShuffleButterfly({arguments})")
    return shuffle + (instruction.write(in_range, "pred", "1") if in_range else "")


def _ballot(instruction: Instruction) -> str:
    to, vote, members = instruction.operands
    arguments = f"{instruction.read(members, 'b32')}, {instruction.read(vote, 'pred')}"
    return instruction.write(to, "b32", f"Vote({arguments})")


def _barrier_with_vote(instruction: Instruction) -> str:
    to, barrier, vote = instruction.operands
    arguments = f"{instruction.bits(barrier)}, {instruction.read(vote, 'pred')}"
    return instruction.write(to, "pred", f"BarrierWithVote({arguments})")


def _multiply_matrices(instruction: Instruction, t: str) -> str:
    to, *sources = (_elements(operand) for operand in instruction.operands)
    operands = ", ".join(
        instruction.read(source, source_type)
        for i, source_type in enumerate(("b32", "b32", "f32"))
        for source in sources[i]
    )
    dtype = "kFloat16" if t == "f16" else "kBFloat16"
    sums = " ".join(instruction.write(sum_, "f32", f"mma.sums[{i}]") for i, sum_ in enumerate(to))
    return f"mma = {{{operands}}}; MultiplyMatrices(DType::{dtype}, mma); {sums}"


def _load_matrices(instruction: Instruction, transposed: str | None) -> str:
    arguments = f"{int(bool(transposed))}, {instruction.address(instruction.operands[1])}"
    to = _elements(instruction.operands[0])
    words = " ".join(instruction.write(word, "b32", f"mma.a[{i}]") for i, word in enumerate(to))
    return f"LoadSharedMatrices({arguments}, mma.a); {words}"


def _start_copy(instruction: Instruction) -> str:
    to, source, size, source_size = instruction.operands
    if size != "16":
        raise UntranslatableError(f"a copy of {size} bytes")
    addresses = f"{instruction.address(to)}, {instruction.address(source)}"
    return f"StartCopyToShared({addresses}, {instruction.read(source_size, 'u32')});"


def _round_pair(instruction: Instruction, t: str) -> str:
    to, high, low = instruction.operands
    narrow = "ToFloat16" if t == "f16" else "ToBFloat16"
    high, low = (f"(uint32_t){narrow}({instruction.read(half, 'f32')})" for half in (high, low))
    return instruction.write(to, "b32", f"{high} << 16 | {low}")


def _select(instruction: Instruction, t: str) -> str:
    to, if_true, if_false, condition = instruction.operands
    bits = f"b{width(t)}"
    chosen = f"{instruction.read(if_true, bits)} : {instruction.read(if_false, bits)}"
    return instruction.write(to, bits, f"{instruction.read(condition, 'pred')} ? {chosen}")


def _formula(template: str, to: str | None = None) -> Callable[..., str]:
    """For an instruction that ends in its type, or in the types of its result and its sources.

    In `template`, {0} is the first source, {n} the second as a count of bits, {T} and {W} the
    result's C++ type and width, and {f} the suffix of a C function for the sources' type.
    """

    def translate(instruction: Instruction, *types: str) -> str:
        result, source = to or types[0], types[-1]
        sources = instruction.operands[1:]
        value = template.format(
            *(instruction.read(operand, source) for operand in sources),
            n=instruction.read(sources[-1], "u32"),
            T=c_type(result),
            W=width(result),
            f="f" if source == "f32" else "",
        )
        return instruction.write(instruction.operands[0], result, value)

    return translate


def _widening(template: str) -> Callable[..., str]:
    return lambda instruction, t: _formula(template, to=f"{t[0]}{2 * width(t)}")(instruction, t)


_INT = r"([su](?:16|32|64))"
_ANY_INT = r"([su](?:8|16|32|64))"
_BITS = r"(b(?:16|32|64))"
_FLOAT = r"(f32|f64)"
_ANY = r"([bsu](?:8|16|32|64)|f32|f64)"
_NEAREST = r"(?:\.rn)?"

# Each pattern's groups are passed to its function. The statements are compiled with -fwrapv.
_RULES: list[tuple[str, Callable[..., str]]] = [
    (r"mov\.([bsu](?:16|32|64)|f32|f64|pred)", _move),
    (rf"ld(\.param|\.shared|\.global|\.global\.nc)?(?:\.v[24])?\.{_ANY}", _load),
    (rf"st(\.shared|\.global)?(?:\.v[24])?\.{_ANY}", _store),
    (r"cvta\.to\.global\.(u64)", _formula("{0}")),
    (rf"setp\.((?:eq|ne|lt|le|gt|ge)u?|num|nan)\.{_ANY}", _compare),
    (rf"selp\.{_ANY}", _select),
    # Control.
    (r"bra(?:\.uni)?", lambda instruction: f"goto {label_name(instruction.operands[0])};"),
    (r"ret", lambda _: "return;"),
    (r"bar\.sync", lambda i: f"Barrier({', '.join(i.bits(operand) for operand in i.operands)});"),
    (r"shfl\.sync\.bfly\.b32", _shuffle),
    (r"vote\.sync\.ballot\.b32", _ballot),
    (r"bar\.red\.or\.pred", _barrier_with_vote),
    # Tensor cores and asynchronous copies.
    (r"mma\.sync\.aligned\.m16n8k16\.row\.col\.f32\.(b?f16)\.\1\.f32", _multiply_matrices),
    (r"ldmatrix\.sync\.aligned\.m8n8\.x4(\.trans)?\.shared\.b16", _load_matrices),
    (r"cp\.async\.cg\.shared\.global", _start_copy),
    (r"cp\.async\.commit_group", lambda _: "CommitCopies();"),
    (r"cp\.async\.wait_group", lambda i: f"AwaitCopiesToShared({i.bits(i.operands[0])});"),
    # Integers.
    (rf"add\.{_INT}", _formula("{0} + {1}")),
    (rf"sub\.{_INT}", _formula("{0} - {1}")),
    (rf"mul\.lo\.{_INT}", _formula("{0} * {1}")),
    (rf"mul\.hi\.{_INT}", _formula("(unsigned __int128){0} * {1} >> {W}")),
    (r"mul\.wide\.([su](?:16|32))", _widening("({T}){0} * {1}")),
    (rf"mad\.lo\.{_INT}", _formula("{0} * {1} + {2}")),
    (rf"div\.{_INT}", _formula("{1} == 0 ? DivideByZero() : {0} / {1}")),
    (rf"rem\.{_INT}", _formula("{1} == 0 ? DivideByZero() : {0} % {1}")),
    (rf"min\.{_INT}", _formula("{0} < {1} ? {0} : {1}")),
    (rf"max\.{_INT}", _formula("{0} > {1} ? {0} : {1}")),
    (r"abs\.(s(?:16|32|64))", _formula("{0} < 0 ? -{0} : {0}")),
    (r"neg\.(s(?:16|32|64)|f32|f64)", _formula("-{0}")),
    # Bits. A shift by the whole width or more is clamped.
    (r"and\.(b(?:16|32|64)|pred)", _formula("{0} & {1}")),
    (r"or\.(b(?:16|32|64)|pred)", _formula("{0} | {1}")),
    (r"xor\.(b(?:16|32|64)|pred)", _formula("{0} ^ {1}")),
    (rf"not\.{_BITS}", _formula("~{0}")),
    (r"not\.(pred)", _formula("!{0}")),
    (rf"shl\.{_BITS}", _formula("{n} < {W} ? {0} << {n} : 0")),
    (r"shr\.([bu](?:16|32|64))", _formula("{n} < {W} ? {0} >> {n} : 0")),
    (r"shr\.(s(?:16|32|64))", _formula("{0} >> ({n} < {W} ? {n} : {W} - 1)")),
    (rf"popc\.{_BITS}", _formula("__builtin_popcountll({0})", to="u32")),
    # Floats.
    (rf"add{_NEAREST}\.{_FLOAT}", _formula("{0} + {1}")),
    (rf"sub{_NEAREST}\.{_FLOAT}", _formula("{0} - {1}")),
    (rf"mul{_NEAREST}\.{_FLOAT}", _formula("{0} * {1}")),
    (rf"div\.rn\.{_FLOAT}", _formula("{0} / {1}")),
    (rf"rcp\.rn\.{_FLOAT}", _formula("1 / {0}")),
    (rf"sqrt\.rn\.{_FLOAT}", _formula("__builtin_sqrt{f}({0})")),
    (rf"fma\.rn\.{_FLOAT}", _formula("__builtin_fma{f}({0}, {1}, {2})")),
    (r"add\.rz\.(f32)", _formula("AddRoundedToZero({0}, {1})")),
    (r"fma\.rm\.(f32)", _formula("FmaRoundedDown({0}, {1}, {2})")),
    (rf"abs\.{_FLOAT}", _formula("__builtin_fabs{f}({0})")),
    (rf"min\.{_FLOAT}", _formula("__builtin_fmin{f}({0}, {1})")),
    (rf"max\.{_FLOAT}", _formula("__builtin_fmax{f}({0}, {1})")),
    (rf"copysign\.{_FLOAT}", _formula("__builtin_copysign{f}({1}, {0})")),
    (r"ex2\.approx\.(f32)", _formula("__builtin_exp2f({0})")),
    (r"ex2\.approx\.ftz\.(f32)", _formula("ApproximateExp2({0})")),
    (rf"rcp\.approx\.ftz\.{_FLOAT}", _formula("ApproximateReciprocal({0})")),
    # Conversions.
    (rf"cvt\.{_ANY_INT}\.{_ANY_INT}", _formula("{0}")),
    (rf"cvt\.rn\.{_FLOAT}\.{_ANY_INT}", _formula("{0}")),
    (r"cvt\.(f64)\.(f32)", _formula("{0}")),
    (r"cvt\.rn\.(f32)\.(f64)", _formula("{0}")),
    (r"cvt\.sat\.(f32)\.f32", _formula("{0} > 1 ? 1 : {0} > 0 ? {0} : 0")),
    (rf"cvt\.rni\.{_FLOAT}\.\1", _formula("__builtin_rint{f}({0})")),
    (rf"cvt\.rmi\.{_FLOAT}\.\1", _formula("__builtin_floor{f}({0})")),
    (rf"cvt\.rzi\.{_FLOAT}\.\1", _formula("__builtin_trunc{f}({0})")),
    (rf"cvt\.rzi\.([su](?:32|64))\.{_FLOAT}", _formula("Truncate<{T}>({0})")),
    (r"cvt\.(f32)\.(f16)", _formula("FromFloat16({0})")),
    (r"cvt\.(f32)\.(bf16)", _formula("FromBFloat16({0})")),
    (rf"cvt\.rn\.(f16)\.{_FLOAT}", _formula("ToFloat16({0})")),
    (rf"cvt\.rn\.(bf16)\.{_FLOAT}", _formula("ToBFloat16({0})")),
    (r"cvt\.rn\.(b?f16)x2\.f32", _round_pair),
]
_COMPILED_RULES = [(re.compile(pattern), function) for pattern, function in _RULES]


def label_name(label: str) -> str:
    return label.replace("$", "l_")


def translate(mnemonic: str, instruction: Instruction) -> str:
    for pattern, function in _COMPILED_RULES:
        if match := pattern.fullmatch(mnemonic):
            return function(instruction, *match.groups())
    raise UntranslatableError(f"unknown instruction {mnemonic}")
