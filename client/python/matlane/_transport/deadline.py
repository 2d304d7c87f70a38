"""A call's time limit."""

import math
import re
import time

from .._errors import DeadlineExceeded, InvalidArgument

# gRPC's timeouts overflow eventually.
_LONGEST_SECONDS = 1e7


class Deadline:
    """What all the RPCs of one call share: its time limit, and its trace."""

    def __init__(self, timeout: float | None, traceparent: str | None = None) -> None:
        if timeout is not None and math.isnan(timeout):
            raise InvalidArgument("timeout is nan, but must be a number of seconds")
        if traceparent is not None and not re.fullmatch(
            r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}", traceparent
        ):
            raise InvalidArgument(f"traceparent is {traceparent!r}, which is not in W3C's form")
        self._timeout = timeout
        self.traceparent = traceparent
        self._start = time.monotonic()

    def start(self) -> None:
        """Counts the time limit from now."""
        self._start = time.monotonic()

    def end(self) -> float:
        """In the time of time.monotonic()."""
        if self._timeout is None:
            return math.inf
        return self._start + min(self._timeout, _LONGEST_SECONDS)

    def remaining(self) -> float | None:
        """Seconds left, or None without a limit. Raises if there are none."""
        if self._timeout is None:
            return None
        left = self.end() - time.monotonic()
        if left <= 0:
            raise self.exceeded()
        return left

    def exceeded(self) -> DeadlineExceeded:
        return DeadlineExceeded(f"no answer within the timeout of {self._timeout:g} s")
