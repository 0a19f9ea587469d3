"""What a snapshot holds.

A path is relative to the workspace, with `/` separators, as `os.fsdecode` gives it, so any byte
sequence survives. A path that is missing from a tree is known to be absent, unless it lies in an
unprotected folder.
"""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

EntryKind: TypeAlias = Literal["file", "link", "folder", "uncaptured"]
ReasonCode: TypeAlias = Literal["", "special", "no_room"]

_CODES_OF_STORED_REASONS: dict[str, ReasonCode] = {
    "a socket, pipe or device, which has no content to protect": "special",
    "there is no room for it under disk.quota_gb; see `knockon gc --dry-run`": "no_room",
}
"""Earlier releases stored these texts without a code."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    """What one path holds."""

    kind: EntryKind
    blob: str = ""
    """SHA-256 of a file's bytes or of a link's target."""
    mode: int = 0
    size: int = 0
    reason: str = ""
    """Why an `uncaptured` path has no saved content."""
    reason_code: ReasonCode = ""
    """`special` for a socket, a pipe or a device; `no_room` if the quota left it unsaved."""

    def __post_init__(self) -> None:
        if self.reason and not self.reason_code:
            object.__setattr__(self, "reason_code", _CODES_OF_STORED_REASONS.get(self.reason, ""))


Tree: TypeAlias = Mapping[str, Entry]


@dataclass(frozen=True, slots=True, kw_only=True)
class Change:
    """One path's two states. `None` means known to be absent."""

    path: str
    before: Entry | None
    after: Entry | None

    @property
    def only_folder(self) -> bool:
        return all(entry is None or entry.kind == "folder" for entry in (self.before, self.after))

    def inverted(self) -> "Change":
        return Change(path=self.path, before=self.after, after=self.before)


@dataclass(frozen=True, slots=True, kw_only=True)
class Unprotected:
    """A file or folder that undo cannot bring back."""

    path: str
    reason: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Lost:
    """Something that snapshots leave out, and that was deleted or overwritten."""

    path: str
    reason: str
    made_by: tuple[str, ...] = ()
    """The actions that were running when it appeared."""


def lies_in(path: str, tops: Container[str]) -> bool:
    """Whether `path`, or a folder above it, is one of `tops`."""
    while path and path not in tops:
        path = path.rpartition("/")[0]
    return bool(path)


def parents_of(paths: Iterable[str]) -> set[str]:
    """All the folders above these paths."""
    parents = set()
    for path in paths:
        parent = path.rpartition("/")[0]
        while parent and parent not in parents:
            parents.add(parent)
            parent = parent.rpartition("/")[0]
    return parents


def apply_changes(tree: dict[str, Entry], changes: Iterable[Change]) -> None:
    for change in changes:
        if change.after is None:
            tree.pop(change.path, None)
        else:
            tree[change.path] = change.after


def tree_before(tree: Tree, changes: Iterable[Change]) -> Tree:
    """What `tree` was before these changes led to it."""
    before = dict(tree)
    apply_changes(before, (change.inverted() for change in changes))
    return before


def compose(changes: Iterable[Change]) -> tuple[Change, ...]:
    """The net effect of changes made in this order, sorted by path."""
    first: dict[str, Entry | None] = {}
    last: dict[str, Entry | None] = {}
    for change in changes:
        first.setdefault(change.path, change.before)
        last[change.path] = change.after
    return tuple(
        Change(path=path, before=first[path], after=last[path])
        for path in sorted(first)
        if first[path] != last[path]
    )


def shown_paths(changes: Sequence[Change]) -> list[str]:
    """The changed paths for people: a folder is left out where something in it is listed."""
    parents = {change.path.rpartition("/")[0] for change in changes}
    return [c.path for c in changes if not (c.only_folder and c.path in parents)]
