"""Makes a consistent history of the events that survived, in which no gap is anybody's work.

A lost snapshot's place is taken by an arrival without an author, which holds whatever the later
snapshots show to have changed meanwhile. Undo keeps it like any later work, and replay never blames
it. A lost action's or session's place is held too, so that its id never comes to mean another.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from knockon.schemas.authorship import Authorship
from knockon.schemas.events import Event, Fact, Record
from knockon.schemas.losses import Loss
from knockon.schemas.missions import Mission
from knockon.schemas.records import (
    MAIN,
    Action,
    Feedback,
    Finding,
    ObserverState,
    Review,
    Session,
    Signal,
    Snapshot,
    number,
)
from knockon.schemas.tree import Change, Entry, apply_changes
from knockon.workspace.blobs.blobs import MissingBlobError
from knockon.workspace.snapshots import Snapshots

LOST = "lost"
PARTLY_LOST = "Some of its changes may have been lost from a damaged log."


class Mender:
    """`events` is gone through twice: here, to see what is missing, and then in `mended`."""

    def __init__(self, events: Callable[[], Iterable[Event]], history: Snapshots) -> None:
        self._events = events
        self._history = history
        self.tree: dict[str, Entry] = {}
        """As the last snapshot that survived has it."""
        self.kept: list[int] = []
        """The numbers of the events that survived."""
        self.observers: set[str] = set()
        self.lost_snapshots: list[int] = []
        self.lost_actions: list[int] = []
        self.has_inner_gap = False
        """Snapshots follow a lost one, so their trees may lack what only the disk still shows."""
        self.head = self.last_snapshot = self.last_action = 0
        self._last_session = self._reviews = 0
        self._snapshots: set[int] = set()
        self._named: set[str] = set()
        self._authors: set[str] = set()
        self._bridges: dict[int, list[Change]] = {}
        self._survey()

    def mended(self) -> Iterator[Event]:
        """The new log's events, numbered without a gap."""
        seq = 0
        for event in self._events():
            record = event.data
            if isinstance(record, Snapshot) and record.id not in self._snapshots:
                continue
            facts = [*self._places_for(record, event.time), (event.type, self._fitted(record))]
            for kind, data in facts:
                seq += 1
                yield Event(seq=seq, time=event.time, type=kind, data=data)

    def hold_actions(self, last: int, time: float) -> Iterator[Fact]:
        """Stand-ins for those up to the number `last` of which nothing survived."""
        for position in range(self.last_action + 1, last + 1):
            if f"a{position}" not in self._named:
                self.lost_actions.append(position)
                yield self.stand_in(position, time, "Lost from a damaged log")
        self.last_action = max(self.last_action, last)

    def stand_in(self, position: int, time: float, intent: str) -> Fact:
        action = Action(
            id=f"a{position}",
            session=None,
            tool=LOST,
            intent=intent,
            before=self.head,
            after=self.head,
            result="unknown",
            unprotected=PARTLY_LOST if f"a{position}" in self._authors else "",
            started=time,
        )
        return "action.ended", action

    def _survey(self) -> None:
        last = gap = 0
        touched: dict[str, int] = {}
        for event in self._events():
            record = event.data
            if isinstance(record, Action | Session | Finding | Signal):
                self._named.add(record.id)
            if isinstance(record, ObserverState):
                self.observers.add(record.observer)
            if isinstance(record, Snapshot):
                try:
                    changes = self._history.changes(record)
                except MissingBlobError:
                    continue
                gap, last = (record.id - 1 if record.id > last + 1 else gap), record.id
                self._snapshots.add(record.id)
                self._authors.update(record.actions)
                if record.track == MAIN:
                    self._bridge(gap, [c for c in changes if touched.get(c.path, 0) < gap])
                    touched.update((change.path, record.id) for change in changes)
                    apply_changes(self.tree, changes)
            self.kept.append(event.seq)
        self.has_inner_gap = bool(gap)

    def _bridge(self, gap: int, changes: Sequence[Change]) -> None:
        """Where the first change after a gap found something else, the gap put it there."""
        for change in changes:
            known, found = self.tree.get(change.path), change.before
            if known != found:
                bridge = Change(path=change.path, before=known, after=found)
                self._bridges.setdefault(gap, []).append(bridge)

    def _places_for(self, record: Record, time: float) -> Iterator[Fact]:
        """Stand-ins for whatever `record` shows to have been there before it."""
        snapshot, actions = _mentioned(record)
        for position in range(self.last_snapshot + 1, snapshot + 1):
            if position not in self._snapshots:
                self.lost_snapshots.append(position)
                draft = Snapshot(id=position, parent=self.head or None, arrival="offline")
                self.head = position
                yield "snapshot.taken", self._history.filled(draft, self._bridges.get(position, ()))
        self.last_snapshot = max(self.last_snapshot, snapshot)
        session = record.id if isinstance(record, Session) else getattr(record, "session", None)
        for position in range(self._last_session + 1, number(session or "s0") + 1):
            self._last_session = position
            if f"s{position}" != getattr(record, "id", ""):
                yield "session.ended", self._lost_session(position, time)
        yield from self.hold_actions(max(map(number, actions), default=0), time)

    def _lost_session(self, position: int, time: float) -> Session:
        return Session(
            id=f"s{position}",
            host=LOST,
            key=str(position),
            baseline=self.head,
            first_action=self.last_action + 1,
            started=time,
            ended=time,
        )

    def _fitted(self, record: Record) -> Record:
        match record:
            case Snapshot() if record.track == MAIN:
                parent, self.head = self.head or None, record.id
                return replace(record, parent=parent)
            case Action() if self._spans_gap(record):
                return replace(record, unprotected=record.unprotected or PARTLY_LOST)
            case Feedback():
                findings, signals = self._known(record.findings), self._known(record.signals)
                return replace(record, findings=findings, signals=signals)
            case Signal():
                return replace(record, findings=self._known(record.findings))
            case Review():
                self._reviews += 1
                return replace(record, id=f"r{self._reviews}")
        return record

    def _spans_gap(self, action: Action) -> bool:
        return any(action.before < lost <= (action.after or 0) for lost in self.lost_snapshots)

    def _known(self, names: Sequence[str]) -> tuple[str, ...]:
        return tuple(name for name in names if name in self._named)


def _mentioned(record: Record) -> tuple[int, Sequence[str]]:
    """The last snapshot that it refers to, and the actions."""
    match record:
        case Snapshot():
            return record.id, record.actions
        case Action():
            return record.after or record.before, [record.id]
        case Authorship():
            return record.snapshot, record.actions
        case Finding():
            return record.closed_at or record.seen_at, [cause.action for cause in record.causes]
        case Signal():
            return 0, record.causes
        case ObserverState():
            return record.snapshot or record.origin, ()
        case Session():
            return record.baseline, ()
        case Mission():
            return max(record.base, record.result or 0), [record.action] if record.action else ()
        case Loss():
            return record.snapshot, ()
    action = getattr(record, "action", None)
    return getattr(record, "baseline", 0), [action] if action else ()
