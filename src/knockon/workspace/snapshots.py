"""Chains of snapshots, and the changes between any two of them."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

from knockon.schemas.events import decode_all, encode_all
from knockon.schemas.losses import Loss
from knockon.schemas.records import Snapshot
from knockon.schemas.tree import Change, Entry, apply_changes, compose
from knockon.store.catalog import Catalog
from knockon.store.checksums import checked, with_checksum
from knockon.threads import give_way
from knockon.workspace.blobs.blobs import Blobs

_MAX_INLINE_CHANGES = 100
_LEAPS = (1024, 32)
"""Stretches of these lengths are summed up once, since every observer walks the same ones."""
_MAX_LEAP_PATHS = 256


@dataclass(frozen=True, slots=True)
class _Saved:
    store: str
    snapshot: int
    tree: dict[str, Entry]


@dataclass(frozen=True, slots=True)
class _Stride:
    """The way to a snapshot from its ancestor `base`, with one change for each path."""

    base: int
    has_arrival: bool
    changes: Callable[[], Iterable[Change]]


class Snapshots:
    """A parent's id is always lower than its child's, on whichever track they lie."""

    def __init__(self, catalog: Catalog, blobs: Blobs) -> None:
        self._catalog = catalog
        self._blobs = blobs
        self.snapshot = lru_cache(maxsize=1024)(catalog.snapshot)
        self._manifest = lru_cache(maxsize=4)(self._read_manifest)
        self._leap = lru_cache(maxsize=256)(self._make_leap)
        self.pruned: Loss | None = None

    @property
    def horizon(self) -> int:
        """Trees from this snapshot on have all their content."""
        return self.pruned.snapshot if self.pruned else 0

    @property
    def expired(self) -> int:
        """Up to this snapshot, the operator has had even the last copies pruned."""
        return self.pruned.overwritten if self.pruned else 0

    def loss_of(
        self, snapshots: Iterable[Snapshot], matters: Callable[[str], bool] = lambda path: True
    ) -> Loss | None:
        """The pruning that took content of these snapshots' changes, at a path that `matters`."""
        for snapshot in snapshots:
            if snapshot.id <= self.expired:
                return self._catalog.expiry_of(snapshot.id)
            changes = self.changes(snapshot) if snapshot.id <= self.horizon else ()
            if any(matters(change.path) and not self._is_kept(change) for change in changes):
                return self.pruned
        return None

    def changes_in(self, snapshots: Sequence[Snapshot]) -> tuple[Change, ...]:
        """What these snapshots changed, taken together."""
        return compose(change for snapshot in snapshots for change in self.changes(snapshot))

    def kept_changes(self, snapshot: Snapshot) -> tuple[Change, ...]:
        """Its changes, less those whose content was pruned."""
        if snapshot.id > self.horizon:
            return self.changes(snapshot)
        return tuple(filter(self._is_kept, self.changes(snapshot)))

    def note_pruning(self, loss: Loss) -> None:
        self.pruned = loss
        self._blobs.note_pruning(loss.text)

    def filled(self, snapshot: Snapshot, changes: Sequence[Change]) -> Snapshot:
        """`snapshot` with these changes, in a form that is small enough for the log."""
        if len(changes) <= _MAX_INLINE_CHANGES:
            return replace(snapshot, changes=tuple(changes))
        manifest = self._blobs.put(encode_all(tuple[Change, ...], tuple(changes)))
        return replace(snapshot, manifest=manifest)

    def changes(self, snapshot: Snapshot) -> tuple[Change, ...]:
        return self._manifest(snapshot.manifest) if snapshot.manifest else snapshot.changes

    def back_to(self, ancestor: int | None, last: int) -> Iterator[Snapshot]:
        """The snapshots after `ancestor` up to and including `last`, newest first."""
        current: int | None = last
        while current is not None and current > (ancestor or 0):
            snapshot = self.snapshot(current)
            yield snapshot
            current = snapshot.parent

    def between(self, ancestor: int | None, last: int) -> list[Snapshot]:
        """As `back_to`, but oldest first."""
        return list(self.back_to(ancestor, last))[::-1]

    def has_arrival(self, ancestor: int, last: int) -> bool:
        """Whether any snapshot `between` them moved the baseline."""
        while last > ancestor:
            stride = self._stride(last, ancestor)
            if stride.has_arrival:
                return True
            last = stride.base
        return False

    def delta(self, source: int | None, target: int) -> tuple[Change, ...]:
        """What turns one snapshot into another: forwards, backwards or across tracks."""
        back: list[Change] = []
        forward: list[_Stride] = []
        here, there = source or 0, target
        while here != there:
            if here > there:
                stride = self._stride(here, there)
                back += (change.inverted() for change in stride.changes())
                here = stride.base
            else:
                forward.append(self._stride(there, here))
                there = forward[-1].base
        return compose([*back, *(c for stride in reversed(forward) for c in stride.changes())])

    def load_tree(self, saved: Path, store: str, snapshot: int) -> dict[str, Entry]:
        """A snapshot's whole tree, from the saved one where that helps, else from the log."""
        start: int | None = None
        tree: dict[str, Entry] = {}
        with contextlib.suppress(OSError, ValueError):
            found = decode_all(_Saved, checked(saved.read_bytes()) or b"")
            if found.store == store and found.snapshot <= snapshot:
                start, tree = found.snapshot, found.tree
        if start is None:
            saved.unlink(missing_ok=True)
        apply_changes(tree, self.delta(start, snapshot))
        return tree

    @staticmethod
    def save_tree(saved: Path, store: str, snapshot: int, tree: dict[str, Entry]) -> None:
        draft = saved.with_suffix(".new")
        draft.write_bytes(with_checksum(encode_all(_Saved, _Saved(store, snapshot, tree))))
        os.replace(draft, saved)

    def _is_kept(self, change: Change) -> bool:
        sides = (change.before, change.after)
        return all(self._blobs.has(side.blob) for side in sides if side and side.blob)

    def _stride(self, top: int, floor: int, lengths: Sequence[int] = _LEAPS) -> _Stride:
        """The longest way back from `top` that skips no snapshot at or below `floor`."""
        for length in lengths:
            if top % length == 0 and top - length >= floor and (leap := self._leap(top, length)):
                return leap
        give_way()
        step = self.snapshot(top)
        return _Stride(step.parent or 0, step.arrival is not None, partial(self.changes, step))

    def _make_leap(self, top: int, length: int) -> _Stride | None:
        """`None` where it would be too large to keep."""
        shorter = [each for each in _LEAPS if each < length]
        # Unlike `compose`, this keeps what has changed back, whose first `before` still counts.
        net: dict[str, Change] = {}
        base, has_arrival = top, False
        while base > top - length:
            if self.snapshot(base).manifest:
                return None
            stride = self._stride(base, top - length, shorter)
            for change in stride.changes():
                later = net.get(change.path)
                net[change.path] = replace(later, before=change.before) if later else change
            if len(net) > _MAX_LEAP_PATHS:
                return None
            base, has_arrival = stride.base, has_arrival or stride.has_arrival
        return _Stride(base, has_arrival, net.values)

    def _read_manifest(self, manifest: str) -> tuple[Change, ...]:
        return decode_all(tuple[Change, ...], self._blobs.get(manifest))
