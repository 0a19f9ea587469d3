"""The history, as observers may read it."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from knockon.files import load_cache, save_cache
from knockon.observers.protocol import Step
from knockon.runtime.checking.findings import Findings
from knockon.runtime.state import State
from knockon.schemas.events import decode_all, encode_all
from knockon.schemas.observations import Point
from knockon.schemas.records import MAIN, Finding
from knockon.schemas.tree import Change, Entry
from knockon.threads import in_thread
from knockon.workspace.mirror.mirror import Mirror

MAX_POINTS = 200
_SNAPSHOTS_PER_SAVE = 200


@dataclass(slots=True, kw_only=True)
class _Originals:
    """What the paths that recorded work has changed held before, up to the snapshot `cursor`."""

    store: str
    cursor: int
    entries: dict[str, Entry | None] = field(default_factory=dict)


class Archive:
    """What changed files held at each baseline. Observers that began together share one."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._originals: dict[int, _Originals] = {}
        self._lock = asyncio.Lock()

    async def originals(self, origin: int) -> dict[str, Entry | None]:
        latest = self._state.catalog.head(MAIN)
        head = latest.id if latest else 0
        async with self._lock:
            if origin not in self._originals or self._originals[origin].cursor < head:
                await in_thread(lambda: self._advance(origin, head))
            return dict(self._originals[origin].entries)

    def _advance(self, origin: int, head: int) -> None:
        snapshots, store = self._state.snapshots, self._state.log.uuid
        file = self._state.folder / f"originals-{origin}.json"
        known = self._originals.get(origin) or load_cache(file, partial(decode_all, _Originals))
        if known is None or known.store != store or known.cursor > head:
            known = _Originals(store=store, cursor=origin)
        entries = dict(known.entries)
        for snapshot in snapshots.between(known.cursor, head):
            for change in snapshots.changes(snapshot):
                original = entries.setdefault(change.path, change.before)
                if snapshot.arrival or original == change.after:
                    del entries[change.path]
        self._originals[origin] = _Originals(store=store, cursor=head, entries=entries)
        if head // _SNAPSHOTS_PER_SAVE > known.cursor // _SNAPSHOTS_PER_SAVE:
            save_cache(file, encode_all(_Originals, self._originals[origin]))


class ObserversPast:
    """The `Past` that one observer is given."""

    def __init__(self, state: State, archive: Archive, findings: Findings, observer: str) -> None:
        self._state = state
        self._findings = findings
        self._archive = archive
        self._catalog = state.catalog
        self._observer = observer

    async def changes(self, mirror: Mirror) -> Sequence[Change]:
        stored = self._catalog.observer_state(MAIN, self._observer)
        originals = await self._archive.originals(stored.origin) if stored else {}
        changes = (
            Change(path=path, before=before, after=mirror.tree.get(path))
            for path, before in sorted(originals.items())
            if not mirror.withholds(path)
        )
        return [c for c in changes if c.before != c.after and not c.only_folder]

    def steps(self, mirror: Mirror, after: int = 0) -> Sequence[Step]:
        snapshots, upto = self._state.snapshots, mirror.snapshot
        stored = self._catalog.observer_state(MAIN, self._observer)
        origin = stored.origin if stored else upto
        taken = snapshots.between(max(after, origin, snapshots.expired), upto)
        firsts = [self._catalog.action(s.actions[0]) if s.actions else None for s in taken]
        return [
            Step(
                snapshot=each.id,
                changes=[c for c in snapshots.kept_changes(each) if not mirror.withholds(c.path)],
                actions=each.actions,
                arrived=each.arrival is not None,
                merged=each.merged,
                undoes=first.undoes if first else None,
                also_undoes=first.also_undoes if first else (),
                session=first.session if first else None,
                commit=first.commit if first else "",
                baseline=self._baseline_of(first.session) if first and first.session else 0,
            )
            for each, first in zip(taken, firsts, strict=True)
        ]

    def _baseline_of(self, name: str) -> int:
        session = self._catalog.session(name)
        top = self._catalog.session(session.parent) if session.parent else session
        return top.since or top.baseline

    def series(self, measure: str, observer: str = "") -> Sequence[Point]:
        return self._catalog.series(MAIN, observer or self._observer, measure, limit=MAX_POINTS)

    def churn(self, path: str) -> int:
        return self._catalog.record_of(path, "")[0]

    def findings(self) -> Sequence[Finding]:
        return [*self._findings.open(), *self._findings.recently_closed]

    def accepted(self) -> Sequence[Finding]:
        live = self._findings.live.values()
        return [f for f in live if f.observer == self._observer and f.state == "accepted"]
