"""Serialises a program's symbolic sizes, and which of its steps' parameters they fill."""

from collections.abc import Callable
from typing import Any

from .._transport import wire
from .size import Size, sizes_in


class SizeEncoder:
    def __init__(self) -> None:
        self._uses: list[tuple[int, str, int, Size]] = []

    def take_out(self, step: int, parameters: dict[str, Any]) -> None:
        """Leaves zeros in their places, without changing any list."""
        for name, entry, size in list(sizes_in(parameters)):
            self._uses.append((step, name, entry, size))
            parameters[name] = _with_zero(parameters[name], entry)

    def encode(self, locate: Callable[[str, int], tuple[int, int]]) -> bytes:
        """Fields of RunProgramRequest. `locate` says where an input's axis is in the request."""
        # Equal sizes are sent once.
        sent: dict[tuple[str, int, int], int] = {}
        places: dict[Size, int] = {}

        def add(kind: str, a: int, b: int) -> int:
            return sent.setdefault((kind, a, b), len(sent))

        def place(x: Size | int) -> int:
            return places[x] if isinstance(x, Size) else add("constant", x, 0)

        # A long sum would be too deep for recursion.
        pending = [size for *_, size in reversed(self._uses)]
        while pending:
            size = pending[-1]
            if parts := [x for x in (size._a, size._b) if type(x) is Size and x not in places]:
                pending += parts
            elif size._kind == "dimension":
                places[pending.pop()] = add("dimension", *locate(size._a, size._b))
            else:
                places[pending.pop()] = add(size._kind, place(size._a), place(size._b))
        fields = {
            "sizes": [{"kind": f"KIND_{kind.upper()}", "a": a, "b": b} for kind, a, b in sent],
            "size_uses": [
                {"step": step, "field": name, "entry": entry, "size": places[size]}
                for step, name, entry, size in self._uses
            ],
        }
        return wire.serialize("RunProgramRequest", fields)


def _with_zero(value: Any, entry: int) -> Any:
    if type(value) is dict:
        return {"dims": _with_zero(value["dims"], entry)}
    return [*value[:entry], 0, *value[entry + 1 :]] if type(value) is list else 0
