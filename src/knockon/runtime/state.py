"""Everything that is kept for one workspace, opened together."""

import os
from pathlib import Path
from typing import TypeVar

from knockon.client.format_version import refuse_newer
from knockon.errors import KnockonError
from knockon.schemas.events import EventType, Record
from knockon.schemas.settings.root import Config
from knockon.schemas.sources import Source
from knockon.store.bus import Bus
from knockon.store.catalog import Catalog
from knockon.store.integrity import refuse_truncated
from knockon.store.log import EventLog
from knockon.store.migration import open_log
from knockon.store.redact import Redactor
from knockon.workspace.blobs.blobs import Blobs
from knockon.workspace.snapshots import Snapshots

R = TypeVar("R", bound=Record)


class State:
    """The log, the saved contents and their readers, opened on one state folder."""

    def __init__(
        self, workspace: Path, folder: Path, config: Config, redactor: Redactor | None = None
    ) -> None:
        """A repository's working trees share one `redactor`, since each logs the others' calls."""
        self.workspace = workspace
        self.folder = folder
        self.config = config
        self.redactor = redactor or Redactor([*os.environ.items(), *config.variables()])
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The log comes first: a folder in a newer format must be refused before it is touched.
        refuse_newer(folder)
        refuse_truncated(folder / "log.sqlite")
        self._driver = driver = open_log(folder / "log.sqlite")
        try:
            self.log = EventLog(driver, self.redactor)
        except KnockonError:
            driver.close()
            raise
        self.bus = Bus(self.log)
        self.source = Source(store=self.log.uuid, workspace=config.name or folder.name)
        self.blobs = Blobs(folder / "blobs", workspace)
        self.blobs.sweep()
        self.catalog = Catalog(driver, self.log.recent)
        self.snapshots = Snapshots(self.catalog, self.blobs)
        if pruned := self.catalog.last_pruning():
            self.snapshots.note_pruning(pruned)

    def record(self, kind: EventType, record: R) -> R:
        """Commit one event, and return its record as it was stored."""
        stored = self.log.append([(kind, record)])[0].data
        assert isinstance(stored, type(record))
        return stored

    def release_memory(self) -> None:
        self._driver.release_memory()

    def close(self) -> None:
        self._driver.rescue()
        self.log.driver.close()
