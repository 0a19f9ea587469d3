"""Leaves the files of a checkout that is under way out of snapshots, until git has finished."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from knockon.files import mtime_ns
from knockon.runtime.recording.ownership import Owners, names_path, owners
from knockon.schemas.records import Action
from knockon.schemas.tree import Change, compose, lies_in, parents_of
from knockon.workspace.blobs.blobs import Blobs
from knockon.workspace.git import checkouts
from knockon.workspace.git.checkouts import Checkout, has_content
from knockon.workspace.git.repository import Repository


class HalfDoneCheckout:
    """The changes that wait for git to move HEAD, which will show whose they are.

    No content waits that git does not hold, so nothing can be lost, and no call has to wait.
    """

    def __init__(self, root: Path, blobs: Blobs) -> None:
        self._root = root.resolve()
        self._index_ns: int | None = None
        """When the index had been written, as of the last look that found changes."""
        self._blobs = blobs
        self._waiting: dict[str, tuple[Change, Owners]] = {}
        """Each with those who were running when it was first seen."""

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def suspect(self) -> Checkout | None:
        """What git's files suggest, which is quick. Only `checkouts.is_alive` can confirm it."""
        repository = Repository.around(self._root)
        if repository is None:
            return None
        earlier, self._index_ns = self._index_ns, mtime_ns(repository.private / "index")
        is_writing = checkouts.is_locked(repository)
        if is_writing or self._waiting or self._index_ns != earlier:
            return Checkout(repository, is_writing)
        return None

    def hold_back(
        self, checkout: Checkout, changes: Sequence[Change], running: Sequence[Action], commit: str
    ) -> tuple[list[Change], tuple[Change, ...]]:
        """What git wrote and somebody has edited since, and then what is plainly not git's.

        The other changes wait. It runs git, so use a thread.
        """
        earlier = self._waiting
        seen = {c.path for c in changes if c.path in earlier and earlier[c.path][0] == c}
        new = [c for c in changes if c.path not in seen and not names_path(running, c.path)]
        brought = {c.path for c in checkouts.possibly_brought(checkout, self._blobs, commit, new)}
        if brought and not checkout.is_writing:
            brought -= checkouts.missing_files(self._root)
        brought |= seen
        own = {change.path for change in changes} - brought
        folders = parents_of(own)
        self._waiting = {
            c.path: earlier[c.path] if c.path in seen else (c, owners(c.path, running))
            for c in changes
            if c.path not in folders and not lies_in(c.path, own)
        }
        rest = [change for change in changes if change.path not in self._waiting]
        edited = [earlier[c.path][0] for c in rest if c.path in earlier]
        starts = {change.path: change.before for change in rest}
        written = [c for c in edited if has_content(c.after) and c.before == starts[c.path]]
        return written, compose([*(change.inverted() for change in written), *rest])

    def release(self, running: Collection[str]) -> dict[Change, Owners]:
        """Call it once git has gone. Returns who may have made what git turns out not to have."""
        waiting, self._waiting = self._waiting, {}
        return {
            change: who if set(who.actions) <= set(running) else replace(who, shared=True)
            for change, who in waiting.values()
        }
