"""Copies of objects that stand for something on a server."""

from typing import Self


class SharedByCopies:
    """Its copy is the object itself, so a copy of a model shares the model's client and handles."""

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self
