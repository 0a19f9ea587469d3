"""The rows that blame reads: each file's recorded edits, found by the file's name."""

import json
from dataclasses import dataclass, replace

from knockon.schemas.authorship import Authorship
from knockon.schemas.events import Event, decode_all, encode_all, to_json
from knockon.schemas.sightings import fingerprint
from knockon.schemas.sources import Source
from knockon.store.kv import Driver, Transaction, pack, span

MAX_EDITS_BACK = 2000
_PAGE = 100


@dataclass(frozen=True, slots=True)
class Trail:
    """One file, as one store knew it."""

    source: Source
    repository: str
    path: str

    @property
    def key(self) -> tuple[str, str, str]:
        return "authored", self.source.store, fingerprint(repr((self.repository, self.path)))


def index_authorship(tx: Transaction, source: Source, event: Event) -> None:
    record = event.data
    if not isinstance(record, Authorship):
        return
    for file in record.files:
        trail = Trail(source, record.repository, file.path)
        named = [source.store, source.workspace, record.repository, file.path]
        tx.set(pack(*_by_name(file.path), *trail.key[1:]), to_json(named))
        alone = encode_all(Authorship, replace(record, files=(file,)))
        tx.set(pack(*trail.key, record.snapshot), alone)


def trails_named(driver: Driver, path: str) -> list[Trail]:
    """Every recorded file whose name is the last part of `path`."""
    found: list[Trail] = []
    begin, end = span(*_by_name(path))

    def read(tx: Transaction) -> list[tuple[bytes, bytes]]:
        return tx.range(begin, end, limit=_PAGE)

    while rows := driver.read(read):
        for store, workspace, repository, whole in (json.loads(value) for _, value in rows):
            found.append(Trail(Source(store=store, workspace=workspace), repository, whole))
        begin = rows[-1][0] + b"\0"
    return found


def edits_of(driver: Driver, trail: Trail, *, until: float) -> list[Authorship]:
    """The last edits that can have begun before `until`, oldest first, each with that one file."""
    found: list[Authorship] = []
    begin, end = span(*trail.key)

    def read(tx: Transaction) -> list[tuple[bytes, bytes]]:
        return tx.range(begin, end, limit=_PAGE, reverse=True)

    while len(found) < MAX_EDITS_BACK and (rows := driver.read(read)):
        edits = (decode_all(Authorship, value) for _, value in rows)
        found += (edit for edit in edits if edit.began < until)
        end = rows[-1][0]
    return found[::-1]


def _by_name(path: str) -> tuple[str, str]:
    return "authored-name", fingerprint(repr(path.replace("\\", "/").rpartition("/")[2]))
