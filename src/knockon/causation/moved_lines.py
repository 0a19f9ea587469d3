"""Finds content that an undo would remove, though the action had only moved it there."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from knockon.causation.provenance import manner_of, moves_content
from knockon.schemas.records import Action, Snapshot
from knockon.schemas.tree import Change, Entry
from knockon.store.catalog import Catalog
from knockon.text import as_text
from knockon.threads import give_way
from knockon.workspace.blobs.blobs import Blobs
from knockon.workspace.diff.hunks import find_hunks, is_text
from knockon.workspace.snapshots import Snapshots

_LOOK_BACK_SNAPSHOTS = 200
_MAX_SPLIT_BYTES = 1_000_000
_BLOCK_LINES = 3
_TWO_WORDS = re.compile(rb"\w\W+\w")
"""A line with less, such as `else:`, turns up anywhere and shows no move."""


def only_moved(action: str) -> str:
    """The objection to such an undo."""
    return f"It would remove lines that {action} only moved there."


class MovedLines:
    """Reads the recorded changes. It blocks, and may raise `MissingBlobError`."""

    def __init__(self, snapshots: Snapshots, catalog: Catalog, blobs: Blobs) -> None:
        self._snapshots = snapshots
        self._catalog = catalog
        self._blobs = blobs

    def would_lose(self, undo: Sequence[Change], action: Action, snapshot: Snapshot) -> bool:
        """Whether `undo` takes away a line that `action` brought in `snapshot`, but did not write.

        That is one that a command such as `cp` brought without spelling it out, or somebody else's
        that was cut elsewhere during the session.
        """
        removed, restored = self._difference(undo)
        brought = self._difference(self._snapshots.changes(snapshot))[1]
        lost = set(removed - restored).intersection(brought)
        if moves_content(action) and any(as_text(line) not in action.input for line in lost):
            return True
        telling = set(filter(_TWO_WORDS.search, lost))
        return bool(telling) and not telling.isdisjoint(self._cut_from_others(action, snapshot))

    def halves_a_move(self, undo: Sequence[Change], snapshot: Snapshot) -> bool:
        """Whether `undo` removes a file or a block that `snapshot` moved, and puts it nowhere.

        It is quicker and surer than `would_lose`, and so fit for advice and for a person's undo.
        """
        removed, restored = self._difference(undo)
        lost = set(removed - restored)
        if not lost:
            return False
        cut, pasted = self._difference(self._snapshots.changes(snapshot))
        moved = lost.intersection(cut, pasted)
        deleted = (set(self._lines(change.before)) for change in undo if change.after is None)
        is_file = any(lines and lines <= moved for lines in deleted)
        return is_file or len(list(filter(_TWO_WORDS.search, moved))) >= _BLOCK_LINES

    def _cut_from_others(self, action: Action, last: Snapshot) -> set[bytes]:
        """The lines that went from the workspace up to `last`, and that its session never wrote."""
        began = self._catalog.session(action.session).baseline if action.session else 0
        floor = max(began, last.id - _LOOK_BACK_SNAPSHOTS, self._snapshots.horizon)
        own: set[bytes] = set()
        cut: set[bytes] = set()
        for snapshot in self._snapshots.between(min(floor, last.id - 1), last.id):
            if not (snapshot.parent and snapshot.actions):
                continue
            removed, added = self._difference(self._snapshots.changes(snapshot))
            cut |= removed.keys() - own
            owners = [self._catalog.action(name) for name in snapshot.actions]
            is_sessions = all(owner.session == action.session for owner in owners)
            if is_sessions and manner_of(owners) == "action":
                own |= added.keys() - cut
        return cut

    def _difference(self, changes: Iterable[Change]) -> tuple[Counter[bytes], Counter[bytes]]:
        """The lines that they take out, and those that they put in."""
        removed: Counter[bytes] = Counter()
        added: Counter[bytes] = Counter()
        for change in changes:
            give_way()
            old, new = self._lines(change.before), self._lines(change.after)
            for hunk in find_hunks(old, new):
                removed.update(old[hunk.old_start : hunk.old_stop])
                added.update(new[hunk.new_start : hunk.new_stop])
        return removed, added

    def _lines(self, entry: Entry | None) -> list[bytes]:
        """Without indents or blank lines. A binary or large file is one line, of its hash."""
        if entry is None or entry.kind != "file":
            return []
        content = self._blobs.find(entry.blob) if entry.size <= _MAX_SPLIT_BYTES else None
        if content is None or not is_text(content):
            return [f"file {entry.blob}".encode()]
        return [line.strip() for line in content.splitlines() if line.strip()]
