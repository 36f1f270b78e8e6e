"""Clocks for limits, which neither a corrected time of day nor a suspension misleads."""

import time
from email.utils import parsedate_to_datetime

LONGEST_GAP_SECONDS = 30

_offset = time.time() - time.monotonic()


def now() -> float:
    """Return a time of day that never steps back."""
    global _offset
    _offset = max(_offset, time.time() - time.monotonic())  # It follows a suspended host forward.
    return time.monotonic() + _offset


def error_against(http_date: str | None) -> float:
    """Return how many seconds this computer is ahead of a server's `Date` header."""
    return time.time() - parsedate_to_datetime(http_date).timestamp() if http_date else 0


class Awake:
    """Counts seconds. Read it often, since it takes a long gap for a suspension and skips that."""

    def __init__(self) -> None:
        self._seconds, self._read = 0.0, time.monotonic()

    def __call__(self) -> float:
        before, self._read = self._read, time.monotonic()
        self._seconds += min(self._read - before, LONGEST_GAP_SECONDS)
        return self._seconds
