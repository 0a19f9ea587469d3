"""Finds the markers of a conflict that git wrote during the work, and that are still there.

No observer would: what git brings joins the baseline, and most files are never parsed.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

from knockon.causation.provenance import git_commands_of
from knockon.codemap.scanner import MAX_SOURCE_BYTES
from knockon.project.languages import is_inert
from knockon.runtime.state import State
from knockon.schemas.records import Snapshot
from knockon.schemas.tree import Entry, Tree
from knockon.threads import giving_way

_MARKER = re.compile(rb"^(?:[<|>]{7} |={7}\r?$)", re.MULTILINE)
_OPENING = b"<<<<<<< "
_MAX_REMEMBERED = 20_000


class Conflicts:
    """Reads the files that git has changed. It blocks, so use a thread."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._markers_in = lru_cache(_MAX_REMEMBERED)(self._read_markers)

    def unresolved(self, work: Iterable[Snapshot], tree: Tree) -> list[str]:
        """The files of `tree` that have more markers than before one of these snapshots."""
        paths = set()
        for snapshot in filter(self._is_by_git, work):
            for change in giving_way(self._state.snapshots.changes(snapshot)):
                path = change.path
                left = self._markers(path, tree.get(path)) if change.before else []
                if not left:
                    continue
                before, after = (
                    self._markers(path, change.before),
                    self._markers(path, change.after),
                )
                if after.count(_OPENING) > before.count(_OPENING) and len(left) > len(before):
                    paths.add(path)
        return sorted(paths)

    def _is_by_git(self, snapshot: Snapshot) -> bool:
        commands = git_commands_of([self._state.catalog.action(name) for name in snapshot.actions])
        may_merge = (c.brings_back or c.moves_head or c.verb == "apply" for c in commands)
        return bool(snapshot.arrival) or any(may_merge)

    def _markers(self, path: str, entry: Entry | None) -> list[bytes]:
        if entry is None or entry.kind != "file" or entry.size > MAX_SOURCE_BYTES:
            return []
        # In a document, a row of equals signs underlines a heading.
        markers = self._markers_in(entry.blob)
        return [each for each in markers if not (each.startswith(b"=") and is_inert(path))]

    def _read_markers(self, blob: str) -> list[bytes]:
        return _MARKER.findall(self._state.blobs.find(blob) or b"")
