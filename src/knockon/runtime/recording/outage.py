"""A time in which nothing could be recorded, while tool calls may have gone on all the same."""

import os
import time
from collections.abc import Sequence

import structlog

from knockon.errors import KnockonError, NotFoundError
from knockon.runtime.state import State
from knockon.schemas.losses import Loss
from knockon.schemas.tree import Change
from knockon.text import listed
from knockon.workspace.blobs.quota import NoRoomError
from knockon.workspace.tracking.scan import lacks_room

_MAX_NAMED = 5
_TICK_NS = 10_000_000
"""Files are stamped by a clock that lags by up to this much."""

logger = structlog.get_logger()


class Outage:
    """The present outage, if any. It begins when an `async with` block around a write fails."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.reason = ""
        """Why nothing can be recorded just now."""
        self.last: Loss | None = None
        """The latest that has ended since the daemon started."""
        self._since_ns = 0
        self._lacks_room = False

    async def __aenter__(self) -> None:
        return

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, KnockonError | OSError) and not isinstance(error, NotFoundError):
            if not self.reason:
                self._since_ns = time.time_ns() - _TICK_NS
            self.reason, self._lacks_room = str(error), isinstance(error, NoRoomError)

    def unfinished(self) -> tuple[int, str] | None:
        """For the next daemon's `take_over`, since a higher quota needs a restart."""
        return (self._since_ns, self.reason) if self.reason and self._lacks_room else None

    def take_over(self, since_ns: int, reason: str) -> None:
        self._since_ns, self.reason, self._lacks_room = int(since_ns), str(reason), True

    def end(self, head: int) -> None:
        """Call it once all changes are recorded. It raises while the log cannot be written."""
        if not self.reason:
            return
        now = time.time()
        since, until = (
            time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))
            for moment in (self._since_ns / 1e9, now)
        )
        text = (
            f"Nothing could be recorded from {since} to {until}. What changed meanwhile is saved "
            f"now as external work, and cannot be undone call by call. The cause: {self.reason}"
        )
        loss = Loss(cause="outage", snapshot=head, time=now, text=text)
        self.last, self.reason = self._state.record("protection.resumed", loss), ""
        logger.warning("recording_resumed", text=self.last.text)

    def announce_unsaved(self, changes: Sequence[Change], head: int) -> None:
        """Say which of these changed files the quota had no room for."""
        paths = [change.path for change in changes if lacks_room(change.after)]
        if not paths:
            return
        text = (
            f"Undo cannot bring back {listed(paths, _MAX_NAMED)}. "
            f"Other changes are still recorded. {self._state.blobs.quota.refusal()}"
        )
        loss = Loss(cause="outage", snapshot=head, time=time.time(), text=text)
        self.last = self._state.record("protection.limited", loss)
        logger.warning("files_unsaved", text=self.last.text)

    def divide(self, changes: Sequence[Change]) -> tuple[Sequence[Change], Sequence[Change]]:
        """Those that were complete before it began, and those that may be anybody's."""
        if not self.reason:
            return changes, ()
        doubtful = {change.path for change in changes if self._is_later(change.path)}
        return (
            [change for change in changes if change.path not in doubtful],
            [change for change in changes if change.path in doubtful],
        )

    def _is_later(self, path: str) -> bool:
        """A deletion or a move shows only in the time of a folder above."""
        place = self._state.workspace / path
        for each in (place, *place.parents):
            try:
                return os.lstat(each).st_ctime_ns >= self._since_ns
            except OSError:
                continue
        return True
