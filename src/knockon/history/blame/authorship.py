"""Finds a file's recorded edits, in a workspace's own log and in a fleet.

Replays a file's recorded edits, to learn who wrote each line of each version. Pure.

Only the lines that were changed, and their neighbours, are known. The others just hold a place.
"""

import json
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple, Protocol

from knockon.history.blame.lines import DISTINCTIVE, counterparts, split_hashes
from knockon.schemas.authorship import HIDDEN, Authorship, FileEdit, name_key
from knockon.schemas.events import Event, to_json
from knockon.schemas.observations import fingerprint
from knockon.schemas.sources import Source
from knockon.store.catalog import Catalog
from knockon.store.kv import Driver, Transaction, pack, span
from knockon.store.log import read_event

MAX_EDITS_BACK = 2000
_PAGE = 50

_MAX_VERSIONS = 200
_MAX_SHELVED = 10


def index_authorship(tx: Transaction, source: Source, event: Event) -> None:
    """Note which stores know a file of each name. The rest is in each store's own indexes."""
    if isinstance(event.data, Authorship):
        for name in {name_key(file.path) for file in event.data.files}:
            key = pack("authored-in", name, source.store)
            tx.set(key, to_json([source.store, source.workspace]))


@dataclass(frozen=True, slots=True)
class Annal:
    """One store's account of who wrote what. For one question: it keeps what it has read."""

    source: Source
    driver: Driver
    is_own: bool = False
    """It is the history of the workspace that is asking."""
    _read: dict[tuple[str, int], Authorship] = field(default_factory=dict, compare=False)

    @property
    def catalog(self) -> Catalog:
        return Catalog(self.driver)

    def namesakes(self, path: str) -> list[tuple[str, str]]:
        """The workspace's folder and the path of each recorded file that ends as `path` does."""
        rows = _values(self.driver, "authored-name", name_key(path))
        return [(folder, whole) for folder, whole in map(json.loads, rows)]

    def edits(
        self, path: str, wanted: Callable[[Authorship], bool], *, limit: int = MAX_EDITS_BACK
    ) -> list[Authorship]:
        """The file's last wanted edits, oldest first, each with no other file."""
        found: list[Authorship] = []
        for seq in _values(self.driver, "authored", fingerprint(path)):
            record = self._edit(path, int.from_bytes(seq))
            if wanted(record):
                found.append(record)
            if len(found) == limit:
                break
        return found[::-1]

    def _edit(self, path: str, seq: int) -> Authorship:
        if (path, seq) not in self._read:
            record = self.driver.read(lambda tx: read_event(tx, seq)).data
            assert isinstance(record, Authorship)
            files = tuple(file for file in record.files if file.path == path)
            self._read[path, seq] = replace(record, files=files)
        return self._read[path, seq]


class Stores(Protocol):
    driver: Driver

    def store_driver(self, store: str) -> Driver: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class Annals:
    """Every history that may be asked."""

    own: Annal | None = None
    fleet: Stores | None = None
    workspace: str = ""
    """Only the fleet's stores with this name or UUID."""
    _opened: dict[str, Annal] = field(default_factory=dict)

    def knowing(self, path: str) -> list[Annal]:
        """Those that may have a file of that name."""
        found = [self.own] if self.own else []
        if self.fleet:
            rows = _values(self.fleet.driver, "authored-in", name_key(path))
            for store, name in map(json.loads, rows):
                is_copy = self.own and self.own.source.store == store
                if self.workspace in ("", store, name) and not is_copy:
                    source = Source(store=store, workspace=name)
                    annal = Annal(source, self.fleet.store_driver(store))
                    found.append(self._opened.setdefault(store, annal))
        return found


def _values(driver: Driver, *prefix: str) -> Iterator[bytes]:
    """Last key first."""
    begin, end = span(*prefix)

    def read(tx: Transaction) -> list[tuple[bytes, bytes]]:
        return tx.range(begin, end, limit=_PAGE, reverse=True)

    while rows := driver.read(read):
        yield from (value for _, value in rows)
        if len(rows) < _PAGE:
            return
        end = rows[-1][0]


@dataclass(frozen=True, slots=True)
class Author:
    record: Authorship
    moved_by: tuple[str, ...] = ()
    """The actions that last moved or reindented the line."""


class Line(NamedTuple):
    hash: str = HIDDEN
    author: Author | None = None


@dataclass(frozen=True, slots=True)
class Version:
    digest: str
    lines: list[Line]
    record: Authorship

    @property
    def hashes(self) -> list[str]:
        return [line.hash for line in self.lines]


@dataclass(slots=True)
class Lineage:
    """One file's past."""

    latest: Version | None = None
    committed: deque[Version] = field(default_factory=lambda: deque(maxlen=_MAX_VERSIONS))
    """Earlier versions that a commit may hold. One that came and went between commits is not."""
    shelved: deque[Version] = field(default_factory=lambda: deque(maxlen=_MAX_SHELVED))
    """Versions that git took away, and may bring back."""
    replaced: dict[str, list[Version]] = field(default_factory=dict)
    """What each action found, which is what its undo brings back."""
    undos: dict[str, list[str]] = field(default_factory=dict)
    repeated: set[str] = field(default_factory=set)

    def versions(self) -> list[Version]:
        """Newest first."""
        return [self.latest, *reversed(self.committed)] if self.latest else []

    def author_in(self, version: Version, at: int) -> Author | None:
        author = version.lines[at].author
        if author and version is not self.latest and any(map(self._undone, author.record.actions)):
            return None
        return author

    def _undone(self, action: str) -> bool:
        undone = False
        while undos := self.undos.get(action):
            action, undone = undos[-1], not undone
        return undone


def replay(edits: Sequence[Authorship]) -> dict[str, Lineage]:
    """Each edit has one file. Lines that came from a file that is not among them have no author."""
    lineages: dict[str, Lineage] = {}
    undone = {action for each in edits for action in each.undone}
    for _, group in groupby(sorted(edits, key=lambda e: e.snapshot), key=lambda e: e.snapshot):
        records = {record.files[0].path: record for record in group}
        before = {
            path: _found_by(lineages.setdefault(path, Lineage()), record)
            for path, record in records.items()
        }
        for path, record in records.items():
            lineage, edit = lineages[path], record.files[0]
            for action in undone.intersection(record.actions):
                lineage.replaced.setdefault(action, []).append(before[path])
            for action in record.undone:
                lineage.undos.setdefault(action, []).extend(record.actions)
            lineage.repeated.update(split_hashes(edit.repeated))
            lines, added = _spliced(before[path].lines, record)
            _carry(lines, record, before)
            _restore(lines, added, edit, _returning(lineage, record))
            lineage.latest = Version(edit.after, lines, record)
    return lineages


def _found_by(lineage: Lineage, record: Authorship) -> Version:
    """The file as `record` found it. The version that it ends is filed away."""
    edit, latest = record.files[0], lineage.latest
    if latest:
        heads = {latest.record.commit, record.commit, record.commit_after}
        unbroken = latest.digest == edit.before
        if len(heads) > 1 or not unbroken or not record.repository:
            lineage.committed.append(latest)
        if not unbroken or _may_be_git(record):
            lineage.shelved.append(latest)
        if unbroken:
            return latest
    known = [*lineage.shelved, *lineage.committed]
    same = [version for version in known if version.digest == edit.before]
    newest = max(same, key=lambda version: version.record.snapshot, default=None)
    return newest or Version(edit.before, [Line()] * edit.length, record)


def _may_be_git(record: Authorship) -> bool:
    return record.manner == "git" or (record.manner == "external" and record.git_moved)


def _spliced(old: list[Line], record: Authorship) -> tuple[list[Line], list[int]]:
    """The lines afterwards, and the positions of those that were added."""
    author = Author(record) if record.manner in ("action", "external") else None
    lines: list[Line] = []
    added: list[int] = []
    seen: list[tuple[int, str]] = []
    done = 0
    for splice in record.files[0].splices:
        lines += old[done : splice.start]
        above, hashes = split_hashes(splice.above), split_hashes(splice.added)
        seen += enumerate(above, start=len(lines) - len(above))
        added += range(len(lines), len(lines) + len(hashes))
        lines += (Line(each, author) for each in hashes)
        seen += enumerate(split_hashes(splice.below), start=len(lines))
        done = splice.start + splice.removed
    lines += old[done:]
    for at, known in seen:
        if 0 <= at < len(lines):
            lines[at] = Line(known, lines[at].author)
    return lines, added


def _carry(lines: list[Line], record: Authorship, before: dict[str, Version]) -> None:
    edit = record.files[0]
    for carry in edit.carries:
        origin = before.get(carry.path or edit.path)
        sources = origin.lines[carry.source : carry.source + carry.count] if origin else []
        for offset, at in enumerate(range(len(lines))[carry.start : carry.start + carry.count]):
            author = sources[offset].author if offset < len(sources) else None
            if author and record.manner in ("action", "external"):
                author = replace(author, moved_by=record.actions)
            lines[at] = Line(lines[at].hash, author)


def _returning(lineage: Lineage, record: Authorship) -> list[Version]:
    """The versions that `record` may be bringing lines back from, oldest first."""
    if record.undoes:
        # The earliest action found the lines as they are now, so it has the last word.
        found = (lineage.replaced.get(action, []) for action in reversed(record.undone))
        return [version for versions in found for version in versions]
    if record.manner == "action":
        return []
    # `git merge --squash` and `git stash pop` leave no trace that tells them from an editor.
    known = [*lineage.shelved, *(lineage.committed if record.manner == "git" else ())]
    others = (version for version in known if version.digest != record.files[0].before)
    return sorted(others, key=lambda version: version.record.snapshot)[-_MAX_SHELVED:]


def _restore(lines: list[Line], added: list[int], edit: FileEdit, origins: list[Version]) -> None:
    """Give lines that only came back to whoever wrote them."""
    if not (added and origins):
        return
    hashes = [line.hash for line in lines]
    repeated = set(split_hashes(edit.repeated))
    for origin in origins:
        if origin.digest == edit.after and len(origin.lines) == len(lines):
            pairs = {at: at for at in added}
        else:
            # With no text to weigh, a line counts as distinctive if the file has it only once.
            weights = {at: DISTINCTIVE * (hashes[at] not in repeated) for at in added}
            pairs = counterparts(origin.hashes, hashes, weights)
        for at, source in pairs.items():
            lines[at] = Line(hashes[at], origin.lines[source].author)
