"""Tells a renamed file from one deleted and another created, and follows it through snapshots."""

import io
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from knockon.schemas.tree import Change, Entry
from knockon.workspace.blobs.blobs import Blobs, MissingBlobError, Readable
from knockon.workspace.diff.hunks import is_text

_MIN_SIMILARITY = 0.5
_MAX_BYTES_PER_SIDE = 32 * 2**20
# A line that many files share says little about which is which, and comparing them all on its
# account would take quadratic time.
_MAX_FILES_PER_LINE = 8
_CANDIDATES_PER_FILE = 4
# A set of all the lines of a large file would be many times its size. Where there is such a file,
# every file that could be half the same as it is compared by the same sample of its lines.
_LARGE_BYTES = 4 * 2**20
_MIN_SAMPLED_LINES = 10_000
_LINES_PER_SAMPLE = 32


def find_renames(changes: Sequence[Change], blobs: Readable) -> dict[str, str]:
    """Old path to new path, for the same content or text that is at least half the same.

    A file with two equally good matches is left unpaired.
    """
    gone = {c.path: c.before for c in changes if c.before and _vacates(c.before, c.after)}
    new = {c.path: c.after for c in changes if c.after and _vacates(c.after, c.before)}
    if not gone or not new:
        return {}
    renames = dict(_identical(gone, new))
    taken = set(renames.values())
    gone = {path: entry for path, entry in gone.items() if path not in renames}
    new = {path: entry for path, entry in new.items() if path not in taken}
    if gone and new:
        sizes = (entry.size for entry in (*gone.values(), *new.values()))
        sample = any(_LARGE_BYTES < size <= _MAX_BYTES_PER_SIDE for size in sizes)
        renames.update(_similar(*(_read(side, blobs, sample=sample) for side in (gone, new))))
    return renames


def _vacates(entry: Entry, other: Entry | None) -> bool:
    return entry.kind in ("file", "link") and (other is None or other.kind == "folder")


def _identical(gone: dict[str, Entry], new: dict[str, Entry]) -> Iterator[tuple[str, str]]:
    """Among copies of one content, pair the paths that end alike, as when a folder is moved."""
    groups: defaultdict[tuple[str, str], tuple[set[str], set[str]]]
    groups = defaultdict(lambda: (set(), set()))
    for side, entries in enumerate((gone, new)):
        for path, entry in entries.items():
            groups[entry.kind, entry.blob][side].add(path)
    for olds, news in groups.values():
        if not olds or not news:
            continue
        # All empty files are alike, so only a shared name links two of them.
        shortest = 0 if gone[min(olds)].size else 1
        for depth in range(max(path.count("/") for path in olds) + 1, shortest - 1, -1):
            targets = _by_ending(news, depth)
            for ending, sources in _by_ending(olds, depth).items():
                if len(sources) == len(targets[ending]) == 1:
                    olds.remove(sources[0])
                    news.remove(targets[ending][0])
                    yield sources[0], targets[ending][0]


def _by_ending(paths: set[str], depth: int) -> defaultdict[tuple[str, ...], list[str]]:
    found = defaultdict(list)
    for path in paths:
        found[tuple(path.split("/")[::-1][:depth])].append(path)
    return found


def _read(entries: dict[str, Entry], blobs: Readable, *, sample: bool) -> dict[str, set[bytes]]:
    """The distinct lines of each text file, smallest files first, until the budget is spent."""
    texts = {}
    budget = _MAX_BYTES_PER_SIDE
    for path, entry in sorted(entries.items(), key=lambda item: (item[1].size, item[0])):
        budget -= entry.size
        if entry.kind != "file" or budget < 0:
            continue
        try:
            content = blobs.get(entry.blob)
        except MissingBlobError:
            continue
        if not is_text(content):
            continue
        if sample and entry.size > _LARGE_BYTES / 4 and content.count(b"\n") > _MIN_SAMPLED_LINES:
            lines = filter(None, map(bytes.strip, io.BytesIO(content)))
            texts[path] = {line for line in lines if not zlib.crc32(line) % _LINES_PER_SAMPLE}
        else:
            texts[path] = set(map(bytes.strip, content.splitlines())) - {b""}
    return texts


def _similar(gone: dict[str, set[bytes]], new: dict[str, set[bytes]]) -> Iterator[tuple[str, str]]:
    holders = defaultdict(list)
    for path, lines in new.items():
        for line in lines:
            holders[line].append(path)
    scores: dict[tuple[str, str], tuple[float, bool]] = {}
    for old, lines in gone.items():
        votes: Counter[str] = Counter()
        for line in lines & holders.keys():
            if len(holders[line]) <= _MAX_FILES_PER_LINE:
                votes.update(holders[line])
        for path in sorted(votes, key=lambda path: (-votes[path], path))[:_CANDIDATES_PER_FILE]:
            score = 2 * _weight(lines & new[path]) / (_weight(lines) + _weight(new[path]))
            if score >= _MIN_SIMILARITY:
                scores[old, path] = score, old.rpartition("/")[2] == path.rpartition("/")[2]
    ties = Counter((path, score) for pair, score in scores.items() for path in pair)
    decided: set[str] = set()
    for pair in sorted(scores, key=scores.__getitem__, reverse=True):
        if decided.isdisjoint(pair):
            decided.update(pair)
            if all(ties[path, scores[pair]] == 1 for path in pair):
                yield pair


def _weight(lines: set[bytes]) -> int:
    return sum(map(len, lines))


def leaf(entry: Entry | None) -> Entry | None:
    """The entry, unless it is a folder. To a file, a folder in its place means that it is gone."""
    return None if entry and entry.kind == "folder" else entry


@dataclass(frozen=True, slots=True)
class FileTrail:
    """What later steps did to one file. `path` is where it is now, or was last."""

    path: str
    versions: tuple[tuple[str, Entry | None], ...]
    """The label of each step that touched it, and what that step left."""
    others: tuple[str, ...]
    """The labels of those steps that are not being undone."""

    @property
    def label(self) -> str:
        """The last other work on it."""
        if self.others:
            return self.others[-1]
        return self.versions[-1][0] if self.versions else "later work"

    def passed_through(self, entry: Entry | None) -> bool:
        return any(version == entry for _, version in self.versions)


class Lineages:
    """The steps of one undo, oldest first, indexed so that a file can be followed through them."""

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._steps: list[tuple[str, dict[str, Change]]] = []
        self._renames: dict[int, dict[str, str]] = {}
        self._undone: set[int] = set()
        self.touches: defaultdict[str, list[int]] = defaultdict(list)

    def append(
        self,
        label: str,
        changes: Iterable[Change],
        renames: dict[str, str] | None = None,
        *,
        undone: bool = False,
    ) -> int:
        """A step is `undone` if it is being reversed, or is such a reversal."""
        index = len(self._steps)
        if undone:
            self._undone.add(index)
        self._steps.append((label, {change.path: change for change in changes}))
        for path in self._steps[index][1]:
            self.touches[path].append(index)
        if renames is not None:
            self._renames[index] = renames
        return index

    def changes(self, index: int) -> dict[str, Change]:
        return self._steps[index][1]

    def renames(self, index: int) -> dict[str, str]:
        if index not in self._renames:
            self._renames[index] = find_renames(list(self.changes(index).values()), self._blobs)
        return self._renames[index]

    def follow(self, path: str, index: int) -> FileTrail:
        """The trail of whatever step `index` left at `path`."""
        versions, others = [], []
        while later := [at for at in self.touches.get(path, ()) if at > index]:
            for index in later:
                label, changes = self._steps[index]
                renamed = None if leaf(changes[path].after) else self.renames(index).get(path)
                path = renamed or path
                versions.append((label, leaf(changes[path].after)))
                if index not in self._undone:
                    others.append(label)
                if renamed:
                    break
        return FileTrail(path, tuple(versions), tuple(others))

    def at(self, path: str, entry: Entry | None = None) -> FileTrail:
        """The trail of a name rather than of a file. `entry` is what it holds now."""
        touches = self.touches.get(path, ())
        last = self._steps[touches[-1]][0] if touches else "other work"
        first_undone = next((index for index in touches if index in self._undone), -1)
        others = (i for i in touches if i > first_undone and i not in self._undone)
        return FileTrail(path, ((last, entry),), tuple(self._steps[i][0] for i in others))

    def last_leaf(self, path: str) -> Entry | None:
        """The file or link that was last at `path`, if a step touched it."""
        changes = (self.changes(index)[path] for index in reversed(self.touches.get(path, ())))
        return next(filter(None, (leaf(c.after) or leaf(c.before) for c in changes)), None)

    def is_as_at(self, path: str, index: int, entry: Entry | None) -> bool:
        """Whether `entry` is what step `index` left at `path`."""
        first = next((at for at in self.touches.get(path, ()) if at > index), None)
        return first is None or self.changes(first)[path].before == entry

    def last_folder(self, path: str) -> Entry:
        """The folder that was last at `path`, or an ordinary one."""
        for index in reversed(self.touches.get(path, ())):
            before = self.changes(index)[path].before
            if before and before.kind == "folder":
                return before
        return Entry(kind="folder", mode=0o755)
