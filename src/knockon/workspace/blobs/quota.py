"""A running count of what the state folder takes, so that a write is checked in constant time."""

import math
import threading

from knockon.conditions import ThreadFlag
from knockon.errors import KnockonError, UnavailableError
from knockon.text import in_words

BLOCK_BYTES = 4096
_BULK_SHARE = 0.95


def on_disk(size: int) -> int:
    return -(-size // BLOCK_BYTES) * BLOCK_BYTES


class NoRoomError(KnockonError):
    """The disk or the quota leaves no room for some content, which was not written."""


class QuotaError(NoRoomError, UnavailableError):
    """The content would take the state folder over its quota, and was not written."""


class Quota:
    """The state folder's limit and its use, in bytes. Safe to use from several threads."""

    def __init__(self) -> None:
        self.limit: float = math.inf
        self.high_water: float = math.inf
        self.pressure = ThreadFlag()
        """Set by each write that is past `high_water` or refused."""
        self.stored = 0
        """In blobs."""
        self.other = 0
        """In the rest of the folder, when it was last measured."""
        self.wanted = 0
        """What the last snapshot still had to store when it was refused."""
        self._advice = "Raise disk.quota_gb and restart Knockon."
        self._expected = 0
        self._lock = threading.Lock()

    @property
    def used(self) -> int:
        return self.stored + self.other

    def expect(self, size: int) -> None:
        """A snapshot is about to take up to this much, in whole blocks."""
        self._expected = size
        self.wanted = 0

    def take(self, size: int, *, is_bulk: bool = False) -> None:
        """Count files that are about to be written, or raise `QuotaError`.

        What `is_bulk` has to fit beside the log, and leave some room. Anything else is refused only
        if the blobs alone would pass the limit, so that nothing crowds out a source file.
        """
        with self._lock:
            used = self.used + size
            fits = used <= self.bulk_limit if is_bulk else self.stored + size <= self.limit
            if fits:
                self.stored += size
                self._expected -= size
            else:
                self.wanted = max(size, self._expected)
        if used > self.high_water or not fits:
            self.pressure.set()
        if not fits:
            raise self.refusal()

    @property
    def bulk_limit(self) -> float:
        return self.limit * _BULK_SHARE

    def correct(self, by: int) -> None:
        with self._lock:
            self.stored = max(0, self.stored + by)

    def set_limit(self, limit: float, *, high_water: float) -> None:
        self.limit = limit
        self.high_water = high_water

    def note_other(self, size: int) -> None:
        """Take a new measure of what is not in blobs."""
        self.other = max(0, size)

    def note_collection(self, *, high_water: float, advice: str) -> None:
        """Say when the next collection is due, and what a refusal is to advise until then."""
        self.high_water = high_water
        self._advice = advice

    def forget_refusal(self) -> None:
        self.wanted = 0

    def refusal(self) -> QuotaError:
        return QuotaError(
            f"There is no room for new content under the quota of {in_words(self.limit)} for "
            f"Knockon's state folder. {self._advice}"
        )
