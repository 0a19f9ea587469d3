"""Divides changes into what git brought and what was done on top of it.

Git's moves are replayed on each path's earlier content. The result is the state in between: the
way to it arrived, and the way on from it is own. Uncommitted work is part of that state, so if git
destroyed it, the destruction is own and can be undone.
"""

import os
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

from knockon.schemas.tree import Change, Entry, compose, parents_of
from knockon.workspace.blobs.blobs import Blobs, MissingBlobError
from knockon.workspace.blobs.in_git import is_object
from knockon.workspace.diff.renames import leaf
from knockon.workspace.git.repository import Repository, blobs_in_batch, run_git
from knockon.workspace.safe_files import is_folder
from knockon.workspace.undo.merge import reverse_edit

Span: TypeAlias = tuple[str, str]
"""Two commits or trees. The first is empty where there was none."""

_LINK, _SUBMODULE = 0o120000, 0o160000
_CONFLICT = re.compile(rb"^<{7} ", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class _Version:
    """A file as git has it: its mode, and its object's name."""

    mode: int
    name: str


@dataclass(frozen=True, slots=True)
class Move:
    """What git changed at one path."""

    repository: Repository
    old: _Version | None
    new: _Version | None


@dataclass(frozen=True, slots=True)
class Reclaimed:
    """Changes, parted into those that others made and then those that certain commits did."""

    others: tuple[Change, ...]
    own: tuple[Change, ...]
    commits: Mapping[str, str]
    """For each file in `own`, the latest of those commits that it has gained."""


class _Inseparable(Exception):
    """Git's part of a change cannot be told from the rest."""


def moves_in(repository: Repository, span: Span, root: Path) -> Iterator[tuple[str, Move]]:
    """Each path that differs across `span`, named as the workspace at `root` names it."""
    old, new = span
    old = old or repository.ask("hash-object", "-t", "tree", "--stdin")
    listed = run_git(repository.top, "diff-tree", "-r", "-z", "--no-renames", old, new, "--")
    fields = os.fsdecode(listed or b"").split("\0")
    top, inside = os.path.join(repository.top, ""), os.path.join(root, "")
    for summary, name in zip(fields[::2], fields[1::2], strict=False):
        old_mode, new_mode, old_name, new_name, _ = summary.removeprefix(":").split()
        if (path := top + name).startswith(inside):
            versions = _version(old_mode, old_name), _version(new_mode, new_name)
            yield path.removeprefix(inside), Move(repository, *versions)


def _version(mode: str, name: str) -> _Version | None:
    return None if int(mode, 8) in (0, _SUBMODULE) else _Version(int(mode, 8), name)


def divide(
    changes: Sequence[Change], moves: Mapping[str, Sequence[Move]], blobs: Blobs
) -> tuple[tuple[Change, ...], tuple[Change, ...]]:
    """The changes that git brought, and then those that were made on top of them."""
    replay = _MoveReplayer(blobs)
    between = {change.path: change.before for change in changes}
    moved = [(change, moves[change.path]) for change in changes if change.path in moves]
    mixed = []
    for change, its_moves in moved:
        if replay.explains(change, its_moves):
            between[change.path] = change.after
        else:
            mixed.append((change, its_moves))
    replay.fetch(move for _, its_moves in mixed for move in its_moves)
    for change, its_moves in mixed:
        between[change.path] = replay.between(change, its_moves)
    return _parted(changes, between)


def reclaim(
    changes: Sequence[Change],
    commits: Mapping[str, Mapping[str, Move]],
    gained: Container[str],
    blobs: Blobs,
) -> Reclaimed:
    """Take the work of `commits`, which are oldest first and have their moves, out of `changes`.

    It is known by its content, and so after a rebase, a squash or a cherry-pick too. A file is all
    own where it cannot be taken out, if its commit is among those that HEAD has `gained`.
    """
    replay = _MoveReplayer(blobs)
    between = {change.path: change.after for change in changes}
    history: dict[str, list[tuple[str, Move]]] = {}
    for commit, moves in reversed(list(commits.items())):
        for path in moves.keys() & between.keys():
            history.setdefault(path, []).append((commit, moves[path]))
    replay.fetch(move for moves in history.values() for _, move in moves)
    latest = {}
    for change in changes:
        if change.path in history:
            entry, commit = replay.without(change, history[change.path], gained)
            if commit:
                between[change.path], latest[change.path] = entry, commit
    if not latest:
        return Reclaimed(tuple(changes), (), {})
    # A folder that came or went for nothing else goes with those files.
    needed = parents_of(
        c.path for c in changes if not c.only_folder and between[c.path] != c.before
    )
    folders = parents_of(latest) - needed
    between.update((c.path, c.before) for c in changes if c.only_folder and c.path in folders)
    return Reclaimed(*_parted(changes, between), latest)


def stored_forms(entry: Entry, blobs: Blobs) -> tuple[bytes, ...]:
    """What git may hold for a file: its content, with either line ends, or LFS's pointer."""
    content = blobs.find(entry.blob)
    if content is None:
        return ()
    lfs = f"version https://git-lfs.github.com/spec/v1\noid sha256:{entry.blob}\n"
    return content, content.replace(b"\r\n", b"\n"), f"{lfs}size {entry.size}\n".encode()


def _parted(
    changes: Sequence[Change], between: dict[str, Entry | None]
) -> tuple[tuple[Change, ...], tuple[Change, ...]]:
    _fit_folders({change.path: change for change in changes}, between)
    arrived = compose(replace(change, after=between[change.path]) for change in changes)
    own = compose(replace(change, before=between[change.path]) for change in changes)
    return arrived, own


def _is_same(one: Entry | None, other: Entry | None) -> bool:
    """As git sees it, which keeps only the executable bit of a mode."""
    if one is None or other is None:
        return one is other
    return (one.kind, one.blob, one.mode & 0o100) == (other.kind, other.blob, other.mode & 0o100)


def _is_conflict(base: bytes, ours: bytes, final: bytes) -> bool:
    """Whether git met uncommitted work, and left all of it in the file beside its own side."""
    if not _CONFLICT.search(final) or _CONFLICT.search(ours):
        return False
    return set(ours.splitlines()) - set(base.splitlines()) <= set(final.splitlines())


def _fit_folders(changes: Mapping[str, Change], between: dict[str, Entry | None]) -> None:
    """Let folders come and go with their contents, so that the state between is a real tree."""
    paths = sorted(changes)
    for path in paths:
        if between[path] is None or between[path] == changes[path].before:
            continue
        above = [name for name in parents_of([path]) if name in changes]
        lacking = [name for name in above if not is_folder(changes[name].before)]
        if any(leaf(between[name]) or not is_folder(changes[name].after) for name in lacking):
            between[path] = changes[path].before
        else:
            between.update((name, changes[name].after) for name in lacking)
    occupied: set[str] = set()
    emptied: set[str] = set()
    for path in reversed(paths):
        change = changes[path]
        if is_folder(change.before) and not is_folder(change.after):
            if path in occupied:
                between[path] = change.before
            elif path in emptied and between[path] == change.before:
                between[path] = None
        (occupied if between[path] else emptied).add(path.rpartition("/")[0])


class _MoveReplayer:
    """A replay of git's moves on the earlier content of each path."""

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._objects: dict[str, bytes] = {}

    def explains(self, change: Change, moves: Sequence[Move]) -> bool:
        """Whether the change is git's and nothing more, which needs none of git's objects."""
        return len(moves) == 1 and (
            self._matches(leaf(change.before), moves[0].old)
            and self._matches(leaf(change.after), moves[0].new)
        )

    def fetch(self, moves: Iterable[Move]) -> None:
        wanted: dict[Repository, set[str]] = {}
        for move in moves:
            names = wanted.setdefault(move.repository, set())
            names.update(version.name for version in (move.old, move.new) if version)
        for repository, names in wanted.items():
            request = "".join(f"{name}\n" for name in names).encode()
            reply = run_git(repository.top, "cat-file", "--batch", stdin=request)
            self._objects.update(blobs_in_batch(reply or b""))

    def between(self, change: Change, moves: Sequence[Move]) -> Entry | None:
        if any(entry and entry.kind == "uncaptured" for entry in (change.before, change.after)):
            return change.before
        entry = leaf(change.before)
        try:
            for move in moves:
                entry = self._replay(entry, move, leaf(change.after))
        except (_Inseparable, MissingBlobError):
            return change.before
        return entry

    def without(
        self, change: Change, history: Sequence[tuple[str, Move]], gained: Container[str]
    ) -> tuple[Entry | None, str]:
        """Its outcome less the commits that are new in it, and the latest such. Newest first."""
        earlier, later = leaf(change.before), leaf(change.after)
        result, latest = later, ""
        for commit, move in history:
            had = self._less(earlier, move)
            was_there = not _is_same(had, earlier)
            try:
                has = self._reverse(later, move)
            except (_Inseparable, MissingBlobError):
                if commit in gained and not was_there:
                    return change.before, latest or commit
                continue
            if _is_same(has, later):
                continue
            if was_there:  # It may hide an older commit, so it is taken off both.
                earlier = had
            else:
                result, latest = self._less(result, move), latest or commit
            later = has
        return change.before if _is_same(result, leaf(change.before)) else result, latest

    def _less(self, entry: Entry | None, move: Move) -> Entry | None:
        """`entry` without the move, or as it is if it does not plainly have that."""
        try:
            return self._reverse(entry, move)
        except (_Inseparable, MissingBlobError):
            return entry

    def _reverse(self, entry: Entry | None, move: Move) -> Entry | None:
        if entry and entry.kind == "uncaptured":
            raise _Inseparable
        return self._replay(entry, replace(move, old=move.new, new=move.old), None)

    def _replay(self, entry: Entry | None, move: Move, final: Entry | None) -> Entry | None:
        if self._matches(entry, move.old) or self._matches(entry, move.new):
            if move.new is None:
                return None
            if self._matches(final, move.new):
                return final
            content = self._checked_out(move.new, like=entry or final)
            return self._entry(content, move.new, final or entry)
        if not (entry and entry.kind == "file" and move.old and move.new):
            raise _Inseparable
        ours = self._blobs.get(entry.blob)
        base, theirs = (self._checked_out(side, like=entry) for side in (move.old, move.new))
        if final and _is_conflict(base, ours, self._blobs.get(final.blob)):
            return final
        # The move from base to theirs is the reversal of an edit from theirs to base.
        merged = reverse_edit(theirs, base, [("", ours)])
        if not isinstance(merged, bytes) or b"\0" in ours or move.new.mode == _LINK:
            raise _Inseparable
        mode = move.new.mode if move.old.mode != move.new.mode else entry.mode
        return self._entry(merged, replace(move.new, mode=mode), final or entry)

    def _matches(self, entry: Entry | None, version: _Version | None) -> bool:
        """Whether `entry` is what git checks out for `version`."""
        if entry is None or version is None:
            return entry is None and version is None
        if entry.kind == "uncaptured":
            return True
        link = version.mode == _LINK
        if (entry.kind == "link") != link or (not link and (entry.mode ^ version.mode) & 0o100):
            return False
        return any(is_object(form, version.name) for form in stored_forms(entry, self._blobs))

    def _checked_out(self, version: _Version, *, like: Entry | None) -> bytes:
        """The version's content, with the line endings of the file that it is compared to."""
        content = self._objects.get(version.name)
        if content is None or content.startswith(b"version https://git-lfs"):
            raise _Inseparable
        if like and like.kind == "file" and b"\r" not in content and b"\0" not in content:
            sample = self._blobs.get(like.blob)
            if b"\n" in sample and sample.count(b"\r\n") == sample.count(b"\n"):
                return content.replace(b"\n", b"\r\n")
        return content

    def _entry(self, content: bytes, version: _Version, like: Entry | None) -> Entry:
        if version.mode == _LINK:
            return Entry(kind="link", blob=self._blobs.put(content), size=len(content))
        # Git keeps only the executable bit; the rest came from a umask that `like` shows.
        mode = like.mode if like and like.kind == "file" else 0o644
        if (mode ^ version.mode) & 0o100:
            mode = mode | (mode & 0o444) >> 2 if version.mode & 0o100 else mode & ~0o111
        return Entry(kind="file", blob=self._blobs.put(content), mode=mode, size=len(content))
