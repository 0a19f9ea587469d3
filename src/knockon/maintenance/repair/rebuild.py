"""Builds a new log from what can be read of a damaged one, which is kept.

A lost snapshot's place is taken by an arrival without an author, which holds whatever the later
snapshots show to have changed meanwhile. Undo keeps it like any later work, and replay never blames
it. A lost action's or session's place is held too, so that its id never comes to mean another.
"""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import islice, pairwise
from pathlib import Path

from knockon.client.format_version import FORMAT_VERSION
from knockon.errors import KnockonError
from knockon.files import sync
from knockon.runtime.recording.recording import MAX_LISTED_PATHS
from knockon.schemas.authorship import Authorship
from knockon.schemas.events import Event, Fact, Record, to_json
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
from knockon.schemas.settings.root import Config
from knockon.schemas.tree import Change, Entry, apply_changes, shown_paths
from knockon.store.catalog import Catalog
from knockon.store.checksums import HEADER, LogDriver
from knockon.store.integrity import REPAIRED
from knockon.store.kv import TooLargeError
from knockon.store.log import EventLog
from knockon.store.redact import Redactor
from knockon.store.salvage import Salvage
from knockon.text import consecutive
from knockon.workspace.blobs.blobs import Blobs, MissingBlobError
from knockon.workspace.git.position import GitState, read_state
from knockon.workspace.snapshots import Snapshots
from knockon.workspace.tracking.tracker import Tracker

_BATCH = 200
_SKIPPED_IDS = 1000
_WHY = "The log was damaged, and part of it was lost."
LOST = "lost"
PARTLY_LOST = "Some of its changes may have been lost from a damaged log."

Span = tuple[int, int]


class LogRebuilder:
    """Makes a consistent history of the events that survived, in which no gap is anybody's work."""

    def __init__(self, events: Callable[[], Iterable[Event]], snapshots: Snapshots) -> None:
        """`events` is gone through twice: here, to see what is missing, and then in `rebuilt`."""
        self._events = events
        self._snapshots = snapshots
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
        self._snapshot_ids: set[int] = set()
        self._named: set[str] = set()
        self._authors: set[str] = set()
        self._bridges: dict[int, list[Change]] = {}
        self._survey()

    def rebuilt(self) -> Iterator[Event]:
        """The new log's events, numbered without a gap."""
        seq = 0
        for event in self._events():
            record = event.data
            if isinstance(record, Snapshot) and record.id not in self._snapshot_ids:
                continue
            facts = [
                *self._stand_ins_before(record, event.time),
                (event.type, self._fitted(record)),
            ]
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

    def last_arrival(self, changes: Sequence[Change], git: GitState) -> Snapshot:
        """The workspace as it is now, which holds whatever else the gaps changed."""
        draft = Snapshot(
            id=self.last_snapshot + 1, parent=self.head or None, arrival="offline", git=asdict(git)
        )
        return self._snapshots.filled(draft, changes)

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
                    changes = self._snapshots.changes(record)
                except MissingBlobError:
                    continue
                if record.id > last + 1:
                    gap = record.id - 1
                last = record.id
                self._snapshot_ids.add(record.id)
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

    def _stand_ins_before(self, record: Record, time: float) -> Iterator[Fact]:
        """Stand-ins for whatever `record` shows to have been there before it."""
        snapshot, actions = _mentioned(record)
        for position in range(self.last_snapshot + 1, snapshot + 1):
            if position not in self._snapshot_ids:
                self.lost_snapshots.append(position)
                draft = Snapshot(id=position, parent=self.head or None, arrival="offline")
                self.head = position
                filled = self._snapshots.filled(draft, self._bridges.get(position, ()))
                yield "snapshot.taken", filled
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
                parent = self.head or None
                self.head = record.id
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


@dataclass(frozen=True, slots=True, kw_only=True)
class Repaired:
    """What a repair saved and lost. Each span is a first and a last number."""

    kept_in: str
    """The folder that has the damaged files."""
    events: int
    """How many were saved."""
    lost_events: tuple[Span, ...]
    end_unknown: bool
    """There may have been events after the last one that left a trace."""
    lost_actions: tuple[Span, ...]
    lost_snapshots: tuple[Span, ...]
    closed: tuple[str, ...]
    """The findings, checkpoints, plan and missions that could not be trusted to be still open."""
    store: str
    """The UUID, which is a new one if anything was lost: replicas hold the old numbers."""


def repair(workspace: Path, folder: Path, config: Config) -> Repaired:
    """Hold the daemon's lock. The old log stays in place until the new one is complete."""
    file, draft = folder / "log.sqlite", folder / "repaired.sqlite"
    _remove(draft, "", "-wal", "-shm")
    with (
        contextlib.closing(Salvage(file)) as salvage,
        contextlib.closing(LogDriver(draft)) as driver,
    ):
        catalog, blobs = Catalog(driver), Blobs(folder / "blobs")
        snapshots = Snapshots(catalog, blobs)
        rebuilder = LogRebuilder(salvage.events, snapshots)
        bounds = pairwise([0, *rebuilder.kept, salvage.last_seq + 1])
        lost = tuple((one + 1, other - 1) for one, other in bounds if other > one + 1)
        is_whole = salvage.has_end and not lost
        if is_whole and salvage.uuid:
            header = to_json({"version": FORMAT_VERSION, "uuid": salvage.uuid})
            driver.transact(lambda tx: tx.set(HEADER, header))
        log = EventLog(driver, Redactor())
        events = rebuilder.rebuilt()
        while batch := list(islice(events, _BATCH)):
            _copy(log, batch)
        closed: list[str] = []
        if not is_whole:
            changes = _changes_since(rebuilder.tree, workspace, folder, config, blobs)
            present = rebuilder.last_arrival(changes, read_state(workspace))
            _append(log, _last_actions(rebuilder, salvage, catalog, snapshots))
            _append(log, [("snapshot.taken", present), *_new_baselines(rebuilder, present)])
            closing = list(_closings(catalog, rebuilder, present.id))
            _append(log, closing)
            closed = [getattr(record, "id", "") for _, record in closing]
        missions = catalog.count("mission")
    if Path(f"{draft}-wal").exists():  # Closing keeps quiet about a checkpoint that failed.
        _remove(draft, "", "-wal", "-shm")
        raise KnockonError(
            f"Could not write the repaired log in {folder}; the damaged one is as it was. "
            "Free some disk space and repair again."
        )
    sync(draft)
    kept = _set_aside(folder, missions)
    if not is_whole:  # They would tell of snapshots by numbers that now mean others.
        for cache in ("tree.json", "packages.json"):
            (folder / cache).unlink(missing_ok=True)
    os.replace(draft, folder / REPAIRED)
    sync(folder)
    put_in_place(folder)
    return Repaired(
        kept_in=str(kept),
        events=len(rebuilder.kept),
        lost_events=lost,
        end_unknown=not salvage.has_end,
        lost_actions=consecutive(rebuilder.lost_actions),
        lost_snapshots=consecutive(rebuilder.lost_snapshots),
        closed=tuple(closed),
        store=log.uuid,
    )


def put_in_place(folder: Path) -> None:
    """A repair's last step, if it is due. Without its WAL, the old log could pass for whole."""
    if (folder / REPAIRED).exists():
        _remove(folder / "log.sqlite", "-wal", "-shm")
        os.replace(folder / REPAIRED, folder / "log.sqlite")
        sync(folder)


def _copy(log: EventLog, events: list[Event]) -> None:
    try:
        log.copy(events)
    except TooLargeError:
        for event in events:
            log.copy([event])


def _append(log: EventLog, facts: Iterable[Fact]) -> None:
    for fact in list(facts):
        log.append([fact])


def _changes_since(
    tree: dict[str, Entry], workspace: Path, folder: Path, config: Config, blobs: Blobs
) -> Sequence[Change]:
    settings = config.snapshots
    tracker = Tracker(
        workspace, blobs, state=folder, settings=settings, tree=tree, leave_out=[folder.parent]
    )
    with contextlib.closing(tracker):
        return tracker.capture(full=True)


def _last_actions(
    rebuilder: LogRebuilder, salvage: Salvage, catalog: Catalog, snapshots: Snapshots
) -> Iterator[Fact]:
    for action in catalog.open_actions():
        own = catalog.snapshots_of(action.id)
        paths = shown_paths(snapshots.changes_in(own))
        ended = replace(
            action,
            result="unknown",
            after=own[-1].id if own else action.before,
            changed=tuple(paths[:MAX_LISTED_PATHS]),
            changed_count=len(paths),
            unprotected=PARTLY_LOST,
        )
        yield "action.ended", ended
    now = time.time()
    yield from rebuilder.hold_actions(salvage.last_action, now)
    if not salvage.has_end:
        # An agent may still know an id from the lost end, and must not undo another action by it.
        position = (rebuilder.last_action // _SKIPPED_IDS + 2) * _SKIPPED_IDS
        yield rebuilder.stand_in(position, now, "Actions up to here may have been lost")


def _new_baselines(rebuilder: LogRebuilder, present: Snapshot) -> Iterator[Fact]:
    """A finding that was lost would be found anew, and blamed on the next action."""
    for observer in sorted(rebuilder.observers):
        yield "observer.added", ObserverState(observer=observer, origin=present.id)


def _closings(catalog: Catalog, rebuilder: LogRebuilder, snapshot: int) -> Iterator[Fact]:
    """Close what is open: an approval may have been used, a step run, or a tree be inexact."""
    now = time.time()
    for finding in catalog.live_findings() if rebuilder.has_inner_gap else ():
        closed = replace(finding, state="baseline", closed_at=snapshot, closed=now)
        if finding.verdict == "estimated":
            closed = replace(closed, verdict="unresolved", causes=(), note=_WHY)
        yield "finding.closed", closed
    for checkpoint in catalog.live_checkpoints():
        yield "checkpoint.closed", replace(checkpoint, state="closed")
    plan = catalog.last_plan()
    if plan and (plan.is_live or plan.state == "interrupted"):
        yield "plan.concluded", replace(plan, state="stopped", until=(), note=_WHY, ended=now)
    for mission in catalog.missions():
        # A failed one can be resumed, and would take a lost snapshot's stand-in for its own work.
        has_gap = any(lost >= mission.base for lost in rebuilder.lost_snapshots)
        if mission.ended is None or (mission.state == "failed" and has_gap):
            stopped = replace(mission, state="stopped", questions=(), note=_WHY, ended=now)
            yield "mission.ended", stopped


def _set_aside(folder: Path, missions: int) -> Path:
    """A new mission must not find a lost one's documents under its own number."""
    kept = Path(tempfile.mkdtemp(prefix=time.strftime("damaged-%Y%m%d-"), dir=folder))
    for name in ("log.sqlite", "log.sqlite-wal"):
        if (folder / name).exists():
            try:
                os.link(folder / name, kept / name)
            except OSError:
                shutil.copyfile(folder / name, kept / name)
            sync(kept / name)
    for mission in folder.glob("missions/m*"):
        if mission.name[1:].isdigit() and int(mission.name[1:]) > missions:
            mission.rename(kept / mission.name)
    sync(kept)
    return kept


def _remove(file: Path, *endings: str) -> None:
    for ending in endings:
        Path(f"{file}{ending}").unlink(missing_ok=True)
