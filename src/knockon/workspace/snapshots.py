"""Chains of snapshots, and the changes between any two of them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

from knockon.files import load_cache, replace_file
from knockon.schemas.events import decode_all, encode_all
from knockon.schemas.losses import Loss
from knockon.schemas.records import Snapshot
from knockon.schemas.tree import Change, Entry, apply_changes, compose
from knockon.store.catalog import Catalog
from knockon.store.checksums import with_checksum, without_checksum
from knockon.threads import give_way
from knockon.workspace.blobs.blobs import Blobs

_MAX_INLINE_CHANGES = 100
_SUMMARY_LENGTHS = (1024, 32)
"""Stretches of these lengths are summed up once, since every observer walks the same ones."""
_MAX_SUMMARY_PATHS = 256


@dataclass(frozen=True, slots=True)
class _Saved:
    """One snapshot's whole tree, as it is cached for the next start."""

    store: str
    snapshot: int
    tree: dict[str, Entry]


@dataclass(frozen=True, slots=True)
class _Stretch:
    """The way to a snapshot from its ancestor `base`, with one change for each path."""

    base: int
    has_arrival: bool
    changes: Callable[[], Iterable[Change]]


class Snapshots:
    """The reader of all tracks' snapshots. A parent's id is always lower than its child's."""

    def __init__(self, catalog: Catalog, blobs: Blobs) -> None:
        self._catalog = catalog
        self._blobs = blobs
        self.snapshot = lru_cache(maxsize=1024)(catalog.snapshot)
        self._manifest = lru_cache(maxsize=4)(self._read_manifest)
        self._summary = lru_cache(maxsize=256)(self._summarise)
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
            stretch = self._stretch(last, ancestor)
            if stretch.has_arrival:
                return True
            last = stretch.base
        return False

    def delta(self, source: int | None, target: int) -> tuple[Change, ...]:
        """What turns one snapshot into another: forwards, backwards or across tracks."""
        back: list[Change] = []
        forward: list[_Stretch] = []
        here, there = source or 0, target
        while here != there:
            if here > there:
                stretch = self._stretch(here, there)
                back += (change.inverted() for change in stretch.changes())
                here = stretch.base
            else:
                forward.append(self._stretch(there, here))
                there = forward[-1].base
        return compose([*back, *(c for stretch in reversed(forward) for c in stretch.changes())])

    def load_tree(self, saved: Path, store: str, snapshot: int) -> dict[str, Entry]:
        """A snapshot's whole tree, from the saved one where that helps, else from the log."""
        found = load_cache(saved, lambda raw: decode_all(_Saved, without_checksum(raw) or b""))
        if found is None or found.store != store or found.snapshot > snapshot:
            saved.unlink(missing_ok=True)
            found = _Saved(store, 0, {})
        apply_changes(found.tree, self.delta(found.snapshot, snapshot))
        return found.tree

    @staticmethod
    def save_tree(saved: Path, store: str, snapshot: int, tree: dict[str, Entry]) -> None:
        replace_file(saved, with_checksum(encode_all(_Saved, _Saved(store, snapshot, tree))))

    def _is_kept(self, change: Change) -> bool:
        sides = (change.before, change.after)
        return all(self._blobs.has(side.blob) for side in sides if side and side.blob)

    def _stretch(self, top: int, floor: int, lengths: Sequence[int] = _SUMMARY_LENGTHS) -> _Stretch:
        """The longest way back from `top` that skips no snapshot at or below `floor`."""
        for length in lengths:
            fits = top % length == 0 and top - length >= floor
            summary = self._summary(top, length) if fits else None
            if summary:
                return summary
        give_way()
        last = self.snapshot(top)
        return _Stretch(last.parent or 0, last.arrival is not None, partial(self.changes, last))

    def _summarise(self, top: int, length: int) -> _Stretch | None:
        """The last `length` ids up to `top` as one stretch; `None` if that is too large to keep."""
        shorter = [each for each in _SUMMARY_LENGTHS if each < length]
        # Unlike `compose`, this keeps what has changed back, whose first `before` still counts.
        net: dict[str, Change] = {}
        base = top
        has_arrival = False
        while base > top - length:
            if self.snapshot(base).manifest:
                return None
            stretch = self._stretch(base, top - length, shorter)
            for change in stretch.changes():
                later = net.get(change.path)
                net[change.path] = replace(later, before=change.before) if later else change
            if len(net) > _MAX_SUMMARY_PATHS:
                return None
            base = stretch.base
            has_arrival |= stretch.has_arrival
        return _Stretch(base, has_arrival, net.values)

    def _read_manifest(self, manifest: str) -> tuple[Change, ...]:
        return decode_all(tuple[Change, ...], self._blobs.get(manifest))
