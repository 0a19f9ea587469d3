"""Adds exported logs to a fleet, after a rehearsal that leaves it untouched if any is bad."""

import contextlib
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from knockon.errors import KnockonError, UnavailableError
from knockon.history.fleet.copying import Copier
from knockon.history.fleet.export_files import read_export
from knockon.history.fleet.fleet import Fleet
from knockon.history.fleet.sources import StoredLog
from knockon.schemas.events import Event
from knockon.schemas.sources import Source
from knockon.store.redact import Redactor
from knockon.store.sqlite import SqliteDriver

_BATCH_EVENTS = 50
_UNFIT = (ValueError, LookupError, ArithmeticError, AssertionError)
"""What indexing raises for a record that makes no sense, or for a batch that is too large."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Imported:
    store: str
    workspace: str
    events: int
    added: int


def import_files(
    files: Sequence[Path], open_fleet: Callable[[], Fleet], redactor: Redactor
) -> list[Imported]:
    """One answer for each store. An import that is cut short is finished by running it again."""
    with (
        tempfile.TemporaryDirectory(prefix="knockon-import-") as folder,
        contextlib.closing(SqliteDriver(Path(folder) / "rehearsal.sqlite")) as scratch,
    ):
        rehearsal = Fleet(scratch)
        sources = {each.store: each for each in (_rehearse(f, rehearsal, redactor) for f in files)}
        logs = [StoredLog(each, rehearsal.store_driver(each.store)) for each in sources.values()]
        fleet = open_fleet()
        with contextlib.closing(fleet.driver):
            copiers = [Copier(log, fleet) for log in logs]
            for copier in copiers:
                copier.locate()
            return [_copy(copier, log.source) for copier, log in zip(copiers, logs, strict=True)]


def _rehearse(file: Path, rehearsal: Fleet, redactor: Redactor) -> Source:
    """Indexing finds the faults that a record's shape does not show, such as an id of no form."""
    with read_export(file, redactor) as (source, events):
        while batch := list(islice(events, _BATCH_EVENTS)):
            try:
                rehearsal.ingest(source, batch)
            except _UNFIT:
                for event in batch:
                    _rehearse_one(file, rehearsal, source, event)
    return source


def _rehearse_one(file: Path, rehearsal: Fleet, source: Source, event: Event) -> None:
    try:
        rehearsal.ingest(source, [event])
    except _UNFIT as error:
        raise KnockonError(
            f"Event {event.seq} of {file} is not one that Knockon could have recorded. "
            "Make the file afresh with `knockon export`."
        ) from error


def _copy(copier: Copier, source: Source) -> Imported:
    before = copier.cursor
    try:
        while copier.send():
            pass
    except UnavailableError as error:
        raise UnavailableError(f"{error} Importing again adds only what is missing.") from error
    total = copier.cursor
    return Imported(
        store=source.store, workspace=source.workspace, events=total, added=total - before
    )
