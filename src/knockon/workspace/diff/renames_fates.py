"""What became of a file over a run of snapshots, through its renames."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from knockon.schemas.tree import Change, Entry
from knockon.workspace.blobs.blobs import Blobs
from knockon.workspace.diff.renames import find_renames


def leaf(entry: Entry | None) -> Entry | None:
    """The entry, unless it is a folder. To a file, a folder in its place means that it is gone."""
    return None if entry and entry.kind == "folder" else entry


@dataclass(frozen=True, slots=True)
class Fate:
    path: str
    """Where the file is now, or was last."""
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


class Fates:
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

    def follow(self, path: str, index: int) -> Fate:
        """The fate of whatever step `index` left at `path`."""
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
        return Fate(path, tuple(versions), tuple(others))

    def at(self, path: str, entry: Entry | None = None) -> Fate:
        """The fate of a name rather than of a file. `entry` is what it holds now."""
        touches = self.touches.get(path, ())
        last = self._steps[touches[-1]][0] if touches else "other work"
        first_undone = next((index for index in touches if index in self._undone), -1)
        others = (i for i in touches if i > first_undone and i not in self._undone)
        return Fate(path, ((last, entry),), tuple(self._steps[i][0] for i in others))

    def last_leaf(self, path: str) -> Entry | None:
        """The file or link that was last at `path`, if a step touched it."""
        changes = (self.changes(index)[path] for index in reversed(self.touches.get(path, ())))
        return next(filter(None, (leaf(c.after) or leaf(c.before) for c in changes)), None)

    def is_as_at(self, path: str, index: int, entry: Entry | None) -> bool:
        """Whether `entry` is what step `index` left at `path`."""
        later = (at for at in self.touches.get(path, ()) if at > index)
        first = next(later, None)
        return first is None or self.changes(first)[path].before == entry

    def last_folder(self, path: str) -> Entry:
        """The folder that was last at `path`, or an ordinary one."""
        for index in reversed(self.touches.get(path, ())):
            if (before := self.changes(index)[path].before) and before.kind == "folder":
                return before
        return Entry(kind="folder", mode=0o755)
