"""Finds a file's recorded edits, and replays them to learn who wrote each line of each version.

Only the lines that were changed, and their neighbours, are known. The others are placeholders.
"""

import json
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, islice
from typing import NamedTuple

from knockon.history.blame.lines import DISTINCTIVE, counterparts, split_hashes
from knockon.history.fleet.fleet import Fleet
from knockon.schemas.authorship import HIDDEN, Authorship, FileEdit, name_key
from knockon.schemas.observations import fingerprint
from knockon.schemas.sources import Source
from knockon.store.kv import Driver, read_values, span
from knockon.store.log import read_event

MAX_EDITS_BACK = 2000
_MAX_VERSIONS = 200
_MAX_SET_ASIDE = 10


@dataclass(frozen=True, slots=True)
class EditLog:
    """One store's recorded edits. Make one for each question, since it keeps what it reads."""

    source: Source
    driver: Driver
    is_own: bool = False
    """It is the history of the workspace that is asking."""
    _read: dict[tuple[str, int], Authorship] = field(default_factory=dict, compare=False)

    def namesakes(self, path: str) -> list[tuple[str, str]]:
        """The workspace's folder and the path of each recorded file that ends as `path` does."""
        rows = read_values(self.driver, *span("authored-name", name_key(path)))
        return [(folder, whole) for folder, whole in map(json.loads, rows)]

    def edits(
        self, path: str, wanted: Callable[[Authorship], bool], *, limit: int = MAX_EDITS_BACK
    ) -> list[Authorship]:
        """The file's last wanted edits, oldest first, each with no other file."""
        numbers = read_values(self.driver, *span("authored", fingerprint(path)), reverse=True)
        records = (self._edit(path, int.from_bytes(seq)) for seq in numbers)
        return list(islice(filter(wanted, records), limit))[::-1]

    def _edit(self, path: str, seq: int) -> Authorship:
        if (path, seq) not in self._read:
            record = self.driver.read(lambda tx: read_event(tx, seq)).data
            assert isinstance(record, Authorship)
            files = tuple(file for file in record.files if file.path == path)
            self._read[path, seq] = replace(record, files=files)
        return self._read[path, seq]


@dataclass(frozen=True, slots=True, kw_only=True)
class EditLogs:
    """The stores whose edits may be asked for: the workspace's own, and a fleet's."""

    own: EditLog | None = None
    fleet: Fleet | None = None
    workspace: str = ""
    """Only the fleet's stores with this name or UUID."""
    _opened: dict[str, EditLog] = field(default_factory=dict)

    def knowing(self, path: str) -> list[EditLog]:
        """The stores that may have a file of that name."""
        found = [self.own] if self.own else []
        if self.fleet:
            keys = span("authored-in", name_key(path))
            rows = read_values(self.fleet.driver, *keys, reverse=True)
            for store, name in map(json.loads, rows):
                is_copy = self.own and self.own.source.store == store
                if self.workspace in ("", store, name) and not is_copy:
                    source = Source(store=store, workspace=name)
                    log = EditLog(source, self.fleet.store_driver(store))
                    found.append(self._opened.setdefault(store, log))
        return found


@dataclass(frozen=True, slots=True)
class Author:
    """The edit that wrote a line, and the actions that last moved or reformatted it."""

    record: Authorship
    moved_by: tuple[str, ...] = ()


class Line(NamedTuple):
    """One line of a `Version`."""

    hash: str = HIDDEN
    author: Author | None = None


@dataclass(frozen=True, slots=True)
class Version:
    """A file as `record` left it."""

    digest: str
    lines: list[Line]
    record: Authorship

    @property
    def hashes(self) -> list[str]:
        return [line.hash for line in self.lines]


@dataclass(slots=True)
class Lineage:
    """One file's versions, built up edit by edit."""

    latest: Version | None = None
    committed: deque[Version] = field(default_factory=lambda: deque(maxlen=_MAX_VERSIONS))
    """Earlier versions that a commit may hold. One that came and went between commits is not."""
    set_aside: deque[Version] = field(default_factory=lambda: deque(maxlen=_MAX_SET_ASIDE))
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

    def found_by(self, record: Authorship) -> Version:
        """The file as `record` found it. The version that it ends joins the earlier ones."""
        edit, latest = record.files[0], self.latest
        if latest:
            heads = {latest.record.commit, record.commit, record.commit_after}
            unbroken = latest.digest == edit.before
            if len(heads) > 1 or not unbroken or not record.repository:
                self.committed.append(latest)
            if not unbroken or _may_be_git(record):
                self.set_aside.append(latest)
            if unbroken:
                return latest
        known = [*self.set_aside, *self.committed]
        same = [version for version in known if version.digest == edit.before]
        newest = max(same, key=lambda version: version.record.snapshot, default=None)
        return newest or Version(edit.before, [Line()] * edit.length, record)

    def apply(self, record: Authorship, before: dict[str, Version], undone: set[str]) -> None:
        """Add an edit. `before` has each file as its snapshot found it."""
        edit = record.files[0]
        for action in undone.intersection(record.actions):
            self.replaced.setdefault(action, []).append(before[edit.path])
        for action in record.undone:
            self.undos.setdefault(action, []).extend(record.actions)
        self.repeated.update(split_hashes(edit.repeated))
        lines, added = _spliced(before[edit.path].lines, record)
        _carry(lines, record, before)
        _restore(lines, added, edit, self._returning(record))
        self.latest = Version(edit.after, lines, record)

    def _returning(self, record: Authorship) -> list[Version]:
        """The versions that `record` may be bringing lines back from, oldest first."""
        if record.undoes:
            # The earliest action found the lines as they are now, so it has the last word.
            found = (self.replaced.get(action, []) for action in reversed(record.undone))
            return [version for versions in found for version in versions]
        if record.manner == "action":
            return []
        # `git merge --squash` and `git stash pop` leave no trace that tells them from an editor.
        known = [*self.set_aside, *(self.committed if record.manner == "git" else ())]
        others = (version for version in known if version.digest != record.files[0].before)
        return sorted(others, key=lambda version: version.record.snapshot)[-_MAX_SET_ASIDE:]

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
            path: lineages.setdefault(path, Lineage()).found_by(record)
            for path, record in records.items()
        }
        for path, record in records.items():
            lineages[path].apply(record, before, undone)
    return lineages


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
    """A line that was joined from several goes to whoever wrote a part of it last."""
    edit = record.files[0]
    written_at: dict[int, int] = {}
    for carry in edit.carries:
        origin = before.get(carry.path or edit.path)
        sources = origin.lines[carry.source : carry.source + carry.count] if origin else []
        for offset, at in enumerate(range(len(lines))[carry.start : carry.start + carry.count]):
            author = sources[offset].author if offset < len(sources) else None
            snapshot = author.record.snapshot if author else 0
            if snapshot < written_at.get(at, 0):
                continue
            written_at[at] = snapshot
            if author and record.manner in ("action", "external"):
                author = replace(author, moved_by=record.actions)
            lines[at] = Line(lines[at].hash, author)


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
            weights = {at: 0 if hashes[at] in repeated else DISTINCTIVE for at in added}
            pairs = counterparts(origin.hashes, hashes, weights)
        for at, source in pairs.items():
            lines[at] = Line(hashes[at], origin.lines[source].author)
