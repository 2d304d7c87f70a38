"""A program that is only to be saved, and so needs no server."""

from typing import NoReturn

from .._calls.program import Program
from .._errors import FailedPrecondition
from .save import PendingSave


def program() -> Program[None]:
    return Program(_refuse, _refuse, lambda: 0, lambda saving: PendingSave(saving).finish(None))


def _refuse(*_: object) -> NoReturn:
    raise FailedPrecondition("this program has no server, and can only be saved")
