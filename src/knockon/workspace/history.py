"""Chains of snapshots, and the changes between any two of them."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from knockon.schemas.disk import Loss
from knockon.schemas.events import decode_all, encode_all
from knockon.schemas.records import Snapshot
from knockon.schemas.tree import Change, Entry, apply_changes, compose
from knockon.store.catalog import Catalog
from knockon.workspace.blobs import Blobs

_MAX_INLINE_CHANGES = 100


@dataclass(frozen=True, slots=True)
class _Saved:
    store: str
    snapshot: int
    tree: dict[str, Entry]


class History:
    """A parent's id is always lower than its child's, on whichever track they lie."""

    def __init__(self, catalog: Catalog, blobs: Blobs) -> None:
        self._blobs = blobs
        self.snapshot = lru_cache(maxsize=1024)(catalog.snapshot)
        self._manifest = lru_cache(maxsize=4)(self._read_manifest)
        self.pruned: Loss | None = None

    @property
    def horizon(self) -> int:
        """Trees from this snapshot on have all their content, and later changes can be undone."""
        return self.pruned.snapshot if self.pruned else 0

    def note_pruning(self, loss: Loss) -> None:
        self.pruned, self._blobs.pruned = loss, loss.text

    def filled(self, snapshot: Snapshot, changes: Sequence[Change]) -> Snapshot:
        """`snapshot` with these changes, in a form that is small enough for the log."""
        if len(changes) <= _MAX_INLINE_CHANGES:
            return replace(snapshot, changes=tuple(changes))
        manifest = self._blobs.put(encode_all(tuple[Change, ...], tuple(changes)))
        return replace(snapshot, manifest=manifest)

    def changes(self, snapshot: Snapshot) -> tuple[Change, ...]:
        return self._manifest(snapshot.manifest) if snapshot.manifest else snapshot.changes

    def between(self, ancestor: int | None, last: int) -> list[Snapshot]:
        """The snapshots after `ancestor` up to and including `last`, oldest first."""
        chain = []
        current: int | None = last
        while current is not None and current > (ancestor or 0):
            chain.append(self.snapshot(current))
            current = chain[-1].parent
        return chain[::-1]

    def delta(self, source: int | None, target: int) -> tuple[Change, ...]:
        """What turns one snapshot into another: forwards, backwards or across tracks."""
        back: list[Change] = []
        forward: list[Snapshot] = []
        here, there = source or 0, target
        while here != there:
            if here > there:
                step = self.snapshot(here)
                back += (change.inverted() for change in self.changes(step))
                here = step.parent or 0
            else:
                forward.append(self.snapshot(there))
                there = forward[-1].parent or 0
        return compose([*back, *(c for step in reversed(forward) for c in self.changes(step))])

    def load_tree(self, saved: Path, store: str, snapshot: int) -> dict[str, Entry]:
        """A snapshot's whole tree, from the saved one where that helps, else from the log."""
        start: int | None = None
        tree: dict[str, Entry] = {}
        with contextlib.suppress(OSError, ValueError):
            found = decode_all(_Saved, saved.read_bytes())
            if found.store == store and found.snapshot <= snapshot:
                start, tree = found.snapshot, found.tree
        if start is None:
            saved.unlink(missing_ok=True)
        apply_changes(tree, self.delta(start, snapshot))
        return tree

    @staticmethod
    def save_tree(saved: Path, store: str, snapshot: int, tree: dict[str, Entry]) -> None:
        draft = saved.with_suffix(".new")
        draft.write_bytes(encode_all(_Saved, _Saved(store, snapshot, tree)))
        os.replace(draft, saved)

    def _read_manifest(self, manifest: str) -> tuple[Change, ...]:
        return decode_all(tuple[Change, ...], self._blobs.get(manifest))
