"""A running count of what the state folder takes, so that a write is checked in constant time."""

import math
import threading
from collections.abc import Callable

from knockon.errors import KnockonError, UnavailableError
from knockon.sizes import in_words

_BLOCK_BYTES = 4096


def on_disk(size: int) -> int:
    return -(-size // _BLOCK_BYTES) * _BLOCK_BYTES


class NoRoomError(KnockonError):
    """The disk or the quota leaves no room for some content, which was not written."""


class QuotaError(NoRoomError, UnavailableError):
    """The content would take the state folder over its quota, and was not written."""


class Quota:
    """All in bytes. Safe to use from several threads."""

    def __init__(self) -> None:
        self.limit: float = math.inf
        self.high_water: float = math.inf
        self.on_pressure: Callable[[], None] = lambda: None
        """Called, from any thread, at each write that is past `high_water` or refused."""
        self.stored = 0
        """In blobs."""
        self.other = 0
        """In the rest of the folder, when it was last measured."""
        self.wanted = 0
        """What the last snapshot still had to store when it was refused."""
        self.advice = "Raise disk.quota_gb and restart Knockon."
        self._expected = 0
        self._lock = threading.Lock()

    @property
    def used(self) -> int:
        return self.stored + self.other

    def expect(self, size: int) -> None:
        """A snapshot is about to take up to this much, in whole blocks."""
        self._expected, self.wanted = size, 0

    def take(self, size: int) -> None:
        """Count a blob that is about to be written, or raise `QuotaError`."""
        taken = on_disk(size)
        with self._lock:
            used = self.stored + self.other + taken
            if used <= self.limit:
                self.stored += taken
                self._expected -= taken
            else:
                self.wanted = max(taken, self._expected)
        if used > self.high_water or used > self.limit:
            self.on_pressure()
        if used > self.limit:
            raise self.refusal()

    def give_back(self, size: int) -> None:
        self.correct(-on_disk(size))

    def correct(self, by: int) -> None:
        with self._lock:
            self.stored = max(0, self.stored + by)

    def refusal(self) -> QuotaError:
        return QuotaError(
            f"There is no room for new content under the quota of {in_words(self.limit)} for "
            f"Knockon's state folder. {self.advice}"
        )
