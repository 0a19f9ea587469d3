"""Decides when a file that keeps changing outside any call is next worth saving."""

import os
import time
from collections.abc import Iterable
from dataclasses import dataclass

from knockon.schemas.tree import Change
from knockon.workspace.blobs.encoding import LARGE_BYTES

REST_S = 10
"""A file that has been left alone for this long is saved at once."""
LONGEST_WAIT_S = 300
_FREE_VERSIONS = 3
_FREE_SMALL_S = 30
"""A small file may be somebody's typing, whose checks should not be kept waiting."""


@dataclass(frozen=True, slots=True)
class _Streak:
    """A run of versions of one file, with when the first and the last were saved."""

    began: float
    saved: float
    versions: int

    @property
    def wait_s(self) -> float:
        """How long the next version may wait, which doubles with each."""
        return min(self.saved - self.began, LONGEST_WAIT_S)

    def is_over(self, now: float) -> bool:
        return now > self.saved + self.wait_s + REST_S


class Churn:
    """The files that were changed again and again while no call was writing."""

    def __init__(self) -> None:
        self._streaks: dict[str, _Streak] = {}

    def note(self, changes: Iterable[Change]) -> None:
        """These were saved just now, with no call to ask for it."""
        now = time.time()
        self._streaks = {p: each for p, each in self._streaks.items() if not each.is_over(now)}
        for change in changes:
            if change.before and change.after:
                streak = self._streaks.get(change.path) or _Streak(now, now, versions=0)
                self._streaks[change.path] = _Streak(streak.began, now, streak.versions + 1)

    def is_churning(self, path: str, status: os.stat_result) -> bool:
        streak = self._streaks.get(path)
        is_resting = time.time() > status.st_ctime + REST_S
        if streak is None or streak.versions < _FREE_VERSIONS or is_resting:
            return False
        return status.st_size > LARGE_BYTES or streak.saved - streak.began > _FREE_SMALL_S

    def can_wait(self, path: str, status: os.stat_result) -> bool:
        if not self.is_churning(path, status):
            return False
        streak = self._streaks[path]
        return time.time() < streak.saved + streak.wait_s
