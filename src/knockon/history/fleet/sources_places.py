"""Where a fleet's history is kept."""

from pathlib import Path

from knockon.client.state_folder import state_home
from knockon.errors import KnockonError
from knockon.history.fleet.fleet import Fleet
from knockon.store.foundationdb import FoundationDriver
from knockon.store.kv import Driver
from knockon.store.sqlite import SqliteDriver

_LOCK_WAIT_S = 30
"""A server and any number of imports share the file."""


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
