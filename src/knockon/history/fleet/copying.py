"""Copies logs into a fleet, a transaction at a time, from the cursor that the fleet holds."""

import contextlib
from pathlib import Path

import structlog

from knockon.errors import KnockonError, UnavailableError
from knockon.history.fleet.fleet import Fleet
from knockon.history.fleet.sources import StoredLog, workspace_log
from knockon.store.kv import TooLargeError, TooOldError

_BATCH_EVENTS = 200
_BATCH_BYTES = 200_000
"""Indexes multiply that, and FoundationDB is at its best with transactions under 1 MB."""

logger = structlog.get_logger()

_Stamp = list[tuple[int, int, int]]


class Copier:
    """A copier of one log. It blocks. Any number may run at once, and any may be cut short."""

    def __init__(self, log: StoredLog, fleet: Fleet) -> None:
        self._log = log
        self._fleet = fleet
        self._count = _BATCH_EVENTS
        self.cursor = 0
        """The last of the log's events that the fleet is known to hold."""

    def locate(self) -> int:
        """Ask the fleet how much of the log it holds. Raises `DivergedError` if it has another."""
        source = self._log.source
        if shared := min(self._fleet.cursor(source.store), self._log.last_seq()):
            self._fleet.check_agrees(source, self._log.event(shared))
        self.cursor = shared
        return shared

    def send(self) -> bool:
        """Add one batch past the cursor. Returns whether there was any."""
        batch = self._log.after(self.cursor, count=self._count, size=_BATCH_BYTES)
        if not batch:
            return False
        anchor = [self._log.event(self.cursor)] if self.cursor else []
        try:
            self._fleet.ingest(self._log.source, anchor + batch)
        except (TooLargeError, TooOldError) as error:
            if len(batch) > 1:
                self._count = len(batch) // 2
                return self.send()
            if isinstance(error, TooOldError):
                raise
            raise KnockonError(
                f"Event {batch[0].seq} of {self._log.source.workspace} does not fit the "
                f"fleet's database. {error} The events before it are there."
            ) from error
        # Slowly, since each attempt that is too old wastes five seconds.
        self._count = min(self._count + 1 + self._count // 10, _BATCH_EVENTS)
        self.cursor = batch[-1].seq
        return True


class Follower:
    """A copier of all the workspaces' logs on this machine, as they grow. It only reads them."""

    def __init__(self, state_home: Path, fleet: Fleet) -> None:
        self._state_home = state_home
        self._fleet = fleet
        self._finished: dict[Path, _Stamp] = {}
        self._faults: dict[Path, str] = {}

    def copy_batches(self) -> bool:
        """Copy one batch of each log that has changed. Returns whether there may be more."""
        moved = False
        for folder in sorted(file.parent for file in self._state_home.glob("*/log.sqlite")):
            stamp = _stamp(folder)
            if self._finished.get(folder) == stamp:
                continue
            try:
                if self._copy(folder):
                    moved = True
                    continue
            except Exception as error:  # noqa: BLE001 - one bad log must not end the server
                if self._faults.get(folder) != str(error):
                    logger.warning("not_followed", folder=str(folder), error=str(error))
                self._faults[folder] = str(error)
                if isinstance(error, UnavailableError):
                    continue
            self._finished[folder] = stamp
        return moved

    def _copy(self, folder: Path) -> bool:
        with workspace_log(folder) as log:
            copier = Copier(log, self._fleet)
            copier.locate()
            return copier.send()


def _stamp(folder: Path) -> _Stamp:
    stamp = []
    for name in ("log.sqlite", "log.sqlite-wal"):
        with contextlib.suppress(OSError):
            found = (folder / name).stat()
            stamp.append((found.st_ino, found.st_size, found.st_mtime_ns))
    return stamp
