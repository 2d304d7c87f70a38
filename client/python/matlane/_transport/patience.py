"""How long a call waits for room on a full server."""

import math
import random
import time

from .._errors import ResourceExhausted
from .deadline import Deadline

_FIRST_PAUSE_SECONDS = 0.2
_SHORTEST_PAUSE_SECONDS = 0.02


class Patience:
    """One call's, over all its attempts."""

    def __init__(self, retry_for: float, deadline: Deadline) -> None:
        self._retry_for = retry_for
        self._deadline = deadline
        self._give_up = math.inf

    def pause_after(self, refusal: ResourceExhausted) -> float:
        """The seconds until the next attempt. Raises `refusal` if there is to be none.

        A call asks more often as its time runs out, so that room goes to those that have waited
        longest. Pauses vary, so that callers who were refused together do not return together.
        """
        now = time.monotonic()
        self._give_up = min(self._give_up, now + self._retry_for, self._deadline.end())
        left = self._give_up - now
        if refusal.retry_after is None or left <= _SHORTEST_PAUSE_SECONDS:
            raise refusal
        pause = min(max(2 * refusal.retry_after, _FIRST_PAUSE_SECONDS), left / 10)
        return max(pause, _SHORTEST_PAUSE_SECONDS) * random.uniform(0.5, 1)
