"""Opens a workspace's log for reading, and opens a fleet's database."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from knockon.client.format_version import refuse_newer
from knockon.client.state_folder import state_home
from knockon.errors import KnockonError
from knockon.files import load_cache
from knockon.history.fleet.fleet import Fleet
from knockon.schemas.events import Event, event_from
from knockon.schemas.sources import Source
from knockon.store.checksums import HEADER, LogDriver
from knockon.store.foundationdb import FoundationDriver
from knockon.store.kv import Driver, Transaction
from knockon.store.log import read_content, read_last_seq
from knockon.store.sqlite import SqliteDriver

_LOCK_WAIT_S = 30
"""A server and any number of imports share the file."""


class StoredLog:
    """A log as a reader sees it, whether or not a daemon is writing it."""

    def __init__(self, source: Source, driver: Driver) -> None:
        self.source = source
        self.driver = driver

    def last_seq(self) -> int:
        return self.driver.read(read_last_seq)

    def event(self, seq: int) -> Event:
        return self.after(seq - 1, count=1, size=1)[0]

    def after(self, seq: int, *, count: int, size: int) -> list[Event]:
        """At most `count` events, ending with the one that brings them to `size` bytes."""

        def read(tx: Transaction) -> list[bytes]:
            contents: list[bytes] = []
            taken = 0
            while len(contents) < count and taken < size:
                content = read_content(tx, seq + 1 + len(contents))
                if not content:
                    break
                contents.append(content)
                taken += len(content)
            return contents

        try:
            return [event_from(json.loads(content)) for content in self.driver.read(read)]
        except (KeyError, ValueError) as error:
            raise KnockonError(
                f"This release cannot read the events of {self.source.workspace} after number "
                f"{seq}. Upgrade Knockon, or run `knockon doctor --repair` in that workspace."
            ) from error


@contextlib.contextmanager
def workspace_log(folder: Path) -> Iterator[StoredLog]:
    """The log in a workspace's state folder, on a read-only connection that holds nobody up."""
    refuse_newer(folder)
    with contextlib.closing(LogDriver(folder / "log.sqlite", read_only=True)) as driver:
        header = json.loads(driver.read(lambda tx: tx.get(HEADER)) or "null")
        if header is None:
            raise KnockonError(f"The log in {folder} is empty. Begin it with `knockon start`.")
        name = load_cache(folder / "config.json", lambda content: json.loads(content)["name"])
        yield StoredLog(Source(store=header["uuid"], workspace=str(name or folder.name)), driver)


def fleet_file() -> Path:
    return state_home() / "fleet.sqlite"


def open_fleet(cluster_file: str | None) -> Fleet:
    """In that cluster, or else in this machine's `fleet.sqlite`. The caller closes its driver."""
    fleet = Fleet(FoundationDriver(cluster_file) if cluster_file else _local_driver())
    try:
        fleet.check_format()
    except KnockonError:
        fleet.driver.close()
        raise
    return fleet


def _local_driver() -> Driver:
    file = fleet_file()
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not file.exists():
            file.touch(mode=0o600)
    except OSError as error:
        raise KnockonError(
            f"Cannot keep state in {file.parent}: {error.strerror}. Point KNOCKON_HOME elsewhere."
        ) from error
    return SqliteDriver(file, lock_wait_s=_LOCK_WAIT_S)
