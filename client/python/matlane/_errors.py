"""Exceptions, named after the gRPC status codes."""

import contextlib
from collections.abc import Iterator
from typing import Any

HOW_TO_GET_THE_SERVER = (
    "The program comes in the matlane-server wheel: in Matlane's repository, "
    "`./run wheel` makes it and `pip install dist/*.whl` installs it (see docs/install.md)."
)


class Error(Exception):
    """The base of all errors. `str(error)` is the server's message, or the client's own."""

    retry_after: float | None = None
    """Seconds after which the server suggests trying again, if it is merely full."""
    request_id: str | None = None
    """The call's id in the server's log, if it came that far."""


class Cancelled(Error):
    """The call was cancelled."""


class Unknown(Error):
    """The call failed without a more exact code."""


class InvalidArgument(Error, ValueError):
    """Bad input. The message names the operand and the cause."""


class DeadlineExceeded(Error, TimeoutError):
    """The call's timeout passed."""


class NotFound(Error):
    """A preloaded name or a handle is unknown to the server."""


class LostHandle(NotFound):
    """A handle was released, its lease lapsed, or its replica restarted or is gone."""


class AlreadyExists(Error):
    """What was to be made is there already."""


class PermissionDenied(Error):
    """A proxy refused the call. Matlane's own server does not give this code."""


class ResourceExhausted(Error):
    """The call is past a limit, or the server is full: then `retry_after` is set."""


class FailedPrecondition(Error):
    """The client is closed, or belongs to another process."""


class Aborted(Error):
    """The call was given up because of a conflict."""


class OutOfRange(Error):
    """A value is past its valid range."""


class Unimplemented(Error, NotImplementedError):
    """The server lacks the RPC, or a gradient is asked for that cannot be given."""


class Internal(Error):
    """A fault in the server or the transport."""


class Unavailable(Error, ConnectionError):
    """The server cannot be reached, is stopping, or its device has failed."""


class DataLoss(Error):
    """A transfer did not deliver what it announced."""


class Unauthenticated(Error):
    """The token is missing or wrong."""


_BY_CODE: dict[int, type[Error]] = {
    1: Cancelled,
    3: InvalidArgument,
    4: DeadlineExceeded,
    5: NotFound,
    6: AlreadyExists,
    7: PermissionDenied,
    8: ResourceExhausted,
    9: FailedPrecondition,
    10: Aborted,
    11: OutOfRange,
    12: Unimplemented,
    13: Internal,
    14: Unavailable,
    15: DataLoss,
    16: Unauthenticated,
}


@contextlib.contextmanager
def prefixing(place: str) -> Iterator[None]:
    """Has an error say which part of a larger job it is about."""
    try:
        yield
    except Error as error:
        error.args = (f"{place}: {error}",)
        raise


def from_status(code: int, message: str, retry_after: float, request_id: str | None) -> Error:
    error = _BY_CODE.get(code, Unknown)(message)
    error.retry_after, error.request_id = retry_after or None, request_id
    return error


def from_outcome(outcome: Any) -> Error:
    """Translates a failed CallOutcome."""
    request_id = f"{outcome.request_id:016x}" if outcome.request_id else None
    return from_status(outcome.code, outcome.message, outcome.retry_after_seconds, request_id)
