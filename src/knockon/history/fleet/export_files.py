"""Exports and imports a log as JSON lines: a header that counts the events, then each of them."""

import contextlib
import gzip
import json
import os
import secrets
import tempfile
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Annotated, Any, cast

from pydantic import BaseModel, Field, ValidationError

from knockon.errors import KnockonError, UnavailableError
from knockon.history.fleet.copying import Copier
from knockon.history.fleet.fleet import Fleet
from knockon.history.fleet.sources import StoredLog
from knockon.schemas.events import RECORD_TYPES, Event, event_from, plain_event, to_json
from knockon.schemas.sources import Source
from knockon.store.kv import MAX_TRANSACTION_BYTES
from knockon.store.redact import Redactor
from knockon.store.sqlite import SqliteDriver
from knockon.text import text_stream

FORMAT_VERSION = 1
MAX_FILE_BYTES = 8 * 10**9
"""When unpacked."""
MAX_LINE_BYTES = MAX_TRANSACTION_BYTES

_FORMAT = "knockon-export"
_MAX_HEADER_BYTES = 10_000
_YEAR_3000 = 32_503_680_000
_AGAIN = "Copy it again, or make it afresh with `knockon export`."
_BATCH_EVENTS = 50
_UNFIT = (ValueError, LookupError, ArithmeticError, AssertionError)
"""What indexing raises for a record that makes no sense, or for a batch that is too large."""


class _Header(BaseModel, strict=True):
    """An export's first line."""

    store: Annotated[str, Field(pattern=r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")]
    workspace: Annotated[str, Field(pattern=r"^[\w.-]{1,64}$")]
    events: Annotated[int, Field(ge=0)]


class _Envelope(BaseModel, strict=True):
    """The fields of an event round its record."""

    seq: int
    time: Annotated[float, Field(ge=0, lt=_YEAR_3000)]
    type: Annotated[str, Field(pattern=r"^[a-z_]{1,40}\.[a-z_.-]{1,60}$")]


def write_export(log: StoredLog, file: Path, redactor: Redactor) -> int:
    """Replace `file` whole or not at all, and return how many events it holds."""
    target = Path(os.path.realpath(file))
    if target.exists() and not (target.is_file() and _is_replaceable(target)):
        raise KnockonError(
            f"{file} exists and is not a Knockon export, so it was left. Choose another name."
        )
    draft = target.with_name(f".knockon-{secrets.token_hex(8)}.part")
    total = log.last_seq()
    try:
        with open(draft, "xb") as raw:
            is_packed = file.suffix.lower() == ".gz"
            packer = gzip.GzipFile("", "wb", 6, raw) if is_packed else contextlib.nullcontext(raw)
            with packer as to:
                to.writelines(to_json(each) + b"\n" for each in _documents(log, total, redactor))
            raw.flush()
            os.fsync(raw.fileno())
        os.replace(draft, target)  # Not `replace_file`: this is streamed, and must be durable.
    except OSError as error:
        raise KnockonError(
            f"Cannot write {file}: {error.strerror}. Name a file in a folder that exists, "
            "is writable and has room."
        ) from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
    return total


@contextlib.contextmanager
def read_export(file: Path, redactor: Redactor) -> Iterator[tuple[Source, Iterator[Event]]]:
    """Only once the events have run out without an error is the file known to be whole."""
    with contextlib.closing(_lines(file)) as lines:
        fields = _header_fields(next(lines, (0, ""))[1])
        if fields is None:
            raise KnockonError(f"{file} is not a Knockon export. Make one with `knockon export`.")
        if fields["version"] > FORMAT_VERSION:
            raise KnockonError(
                f"{file} is in format {fields['version']}, and this release reads up to format "
                f"{FORMAT_VERSION}. Upgrade Knockon."
            )
        try:
            header = _Header.model_validate(fields)
        except ValidationError as error:
            raise _damaged(file, 1, _fault(error)) from error
        source = Source(store=header.store, workspace=header.workspace)
        yield source, _events(file, lines, header.events, redactor)


def _documents(log: StoredLog, total: int, redactor: Redactor) -> Iterator[dict[str, Any]]:
    header = {"store": log.source.store, "workspace": log.source.workspace, "events": total}
    yield {"format": _FORMAT, "version": FORMAT_VERSION, **header}
    seq = 0
    while seq < total:
        events = log.after(seq, count=min(total - seq, 500), size=2**20)
        if not events:
            raise KnockonError(f"The log lacks event {seq + 1}. Restore it from a backup.")
        yield from (redactor.document(plain_event(event)) for event in events)
        seq = events[-1].seq


def _is_replaceable(file: Path) -> bool:
    try:
        with contextlib.closing(_lines(file)) as lines:
            first = next(lines, None)
    except KnockonError:
        return False
    return first is None or _header_fields(first[1]) is not None


def _header_fields(line: str) -> dict[str, Any] | None:
    try:
        fields = json.loads(line) if len(line) < _MAX_HEADER_BYTES else None
    except (ValueError, RecursionError):
        return None
    if not isinstance(fields, dict) or fields.get("format") != _FORMAT:
        return None
    return fields if isinstance(fields.get("version"), int) else None


def _events(
    file: Path, lines: Iterator[tuple[int, str]], total: int, redactor: Redactor
) -> Iterator[Event]:
    seq = 0
    for seq, (number, line) in enumerate(lines, start=1):
        if seq > total:
            raise KnockonError(
                f"{file} goes on after its {total} events, at line {number}. "
                "Give each export to `knockon import` as a file of its own."
            )
        try:
            document = json.loads(line)
            envelope = _Envelope.model_validate(document)
            if envelope.type.partition(".")[0] not in RECORD_TYPES:
                raise KnockonError(
                    f"Line {number} of {file} is a {envelope.type} event, which this release "
                    "does not know. Upgrade Knockon."
                )
            event = event_from(redactor.document({"data": None} | document))
        except ValidationError as error:
            raise _damaged(file, number, _fault(error)) from error
        except (ValueError, RecursionError) as error:
            if not line.endswith("\n"):
                raise _cut_short(file, seq - 1, total) from error
            raise _damaged(file, number, "it is not JSON") from error
        if event.seq != seq:
            raise _damaged(file, number, f"event {seq} is missing")
        yield event
    if seq < total:
        raise _cut_short(file, seq, total)


def _lines(file: Path) -> Generator[tuple[int, str], None, None]:
    """Those that are not blank, numbered. The first bytes tell how they are packed and encoded."""
    too_large = KnockonError(
        f"{file} holds over {MAX_FILE_BYTES / 10**9:g} GB. Replicate so long a history with "
        "`knockon start --fdb` instead."
    )
    try:
        with open(file, "rb") as raw:
            if os.fstat(raw.fileno()).st_size > MAX_FILE_BYTES:
                raise too_large
            content = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            with text_stream(cast(IO[bytes], content), content.peek(4)[:4]) as text:
                number = size = 0
                while line := text.readline(MAX_LINE_BYTES + 1):
                    number, size = number + 1, size + len(line)
                    if size > MAX_FILE_BYTES:
                        raise too_large
                    if len(line) > MAX_LINE_BYTES:
                        raise _damaged(file, number, f"it is over {MAX_LINE_BYTES // 10**6} MB")
                    if not line.isspace():
                        yield number, line
    except UnicodeError as error:
        raise KnockonError(f"{file} is not a Knockon export, or is damaged. {_AGAIN}") from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise KnockonError(
            f"{file} is cut short or damaged: it does not unpack. {_AGAIN}"
        ) from error
    except OSError as error:
        raise KnockonError(
            f"Cannot read {file}: {error.strerror}. Name a file that `knockon export` made."
        ) from error


def _fault(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc'])) or 'the record'} is not valid"


def _damaged(file: Path, number: int, fault: str) -> KnockonError:
    return KnockonError(f"Line {number} of {file} is damaged: {fault}. {_AGAIN}")


def _cut_short(file: Path, held: int, total: int) -> KnockonError:
    return KnockonError(f"{file} is cut short: it has {held} of its {total} events. {_AGAIN}")


@dataclass(frozen=True, slots=True, kw_only=True)
class Imported:
    """How many events one store's export has, and how many of them were new."""

    store: str
    workspace: str
    events: int
    added: int


def import_files(
    files: Sequence[Path], open_fleet: Callable[[], Fleet], redactor: Redactor
) -> list[Imported]:
    """Add exports to a fleet, unless any fails a rehearsal. If it is cut short, run it again."""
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
