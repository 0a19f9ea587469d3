"""Copies the logs of this machine's workspaces into a fleet as they grow, and only reads them."""

import contextlib
from pathlib import Path

import structlog

from knockon.errors import UnavailableError
from knockon.history.fleet.copying import Copier
from knockon.history.fleet.fleet import Fleet
from knockon.history.fleet.sources import workspace_log

logger = structlog.get_logger()

_Stamp = list[tuple[int, int, int]]


class Follower:
    def __init__(self, home: Path, fleet: Fleet) -> None:
        self._home = home
        self._fleet = fleet
        self._finished: dict[Path, _Stamp] = {}
        self._faults: dict[Path, str] = {}

    def step(self) -> bool:
        """Copy one batch of each log that has changed. Returns whether there may be more."""
        moved = False
        for folder in sorted(file.parent for file in self._home.glob("*/log.sqlite")):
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
