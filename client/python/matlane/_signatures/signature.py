"""The types of the generated table. The end of operators.proto explains the enums' values."""

import dataclasses
import enum
import functools


class Role(enum.Enum):
    """An operand's part in deciding the result's dtype."""

    LEADS = enum.auto()
    YIELDS = enum.auto()
    FOLLOWS = enum.auto()
    SELECTS = enum.auto()
    LEADS_IF_ADDED = enum.auto()
    INDEXES = enum.auto()
    CARRIED = enum.auto()


class Autocast(enum.Enum):
    """What PyTorch's autocast does to an operator's operands."""

    UNCHANGED = enum.auto()
    LOWER_PRECISION = enum.auto()
    FLOAT32 = enum.auto()
    WIDEST = enum.auto()


@dataclasses.dataclass(frozen=True)
class Result:
    sparse: bool = False
    # It is sparse if one of these operands is, and a scalar if all are.
    like: tuple[str, ...] = ()
    # There is no such result without this operand.
    only_with: str | None = None
    # It is sparse if all these operands are.
    sparse_with: tuple[str, ...] = ()
    # If it is always the same.
    dtype: str = ""


@dataclasses.dataclass(frozen=True)
class Signature:
    # Of every operand.
    roles: dict[str, Role]
    results: list[Result]
    differentiable: bool = False
    # The operands that may be None.
    optional: tuple[str, ...] = ()
    # The operand that is a list of tensors. A call has them as "name[0]" and so on.
    repeated: str = ""
    # The parameters that are one real number, and those of them that may require a gradient.
    floats: tuple[str, ...] = ()
    learnable: tuple[str, ...] = ()
    # The parameter that asks for the result's dtype.
    dtype_parameter: str = ""
    # The parameter that transposes each of these operands.
    transposed_by: dict[str, str] = dataclasses.field(default_factory=dict)
    autocast: Autocast = Autocast.UNCHANGED
    autocast_operands: tuple[str, ...] = ()
    # The map functions that give bool.
    predicates: tuple[str, ...] = ()

    def role_of(self, operand: str) -> Role | None:
        return self.roles.get(operand.partition("[")[0])

    @functools.cached_property
    def carried(self) -> str:
        """The operand whose dtype the result has, if the operator does no arithmetic."""
        name = next((name for name, role in self.roles.items() if role is Role.CARRIED), "")
        return f"{name}[0]" if name and name == self.repeated else name
