"""Builds a new log from what can be read of a damaged one, which is kept."""

import contextlib
import dataclasses
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from pathlib import Path

from knockon.client.format_version import FORMAT_VERSION
from knockon.errors import KnockonError
from knockon.files import sync
from knockon.maintenance.repair.rebuild_mending import PARTLY_LOST, Mender
from knockon.runtime.recording.recorder import MAX_LISTED_PATHS
from knockon.schemas.events import Event, Fact, to_json
from knockon.schemas.records import ObserverState, Snapshot
from knockon.schemas.settings.root import Config
from knockon.schemas.tree import compose, shown_paths
from knockon.store.catalog import Catalog
from knockon.store.checksums import LogDriver
from knockon.store.integrity import REPAIRED
from knockon.store.kv import TooLargeError, pack
from knockon.store.log import EventLog
from knockon.store.redact import Redactor
from knockon.store.salvage import Salvage
from knockon.workspace.blobs.blobs import Blobs
from knockon.workspace.git.position import read_state
from knockon.workspace.snapshots import Snapshots
from knockon.workspace.tracking.tracker import Tracker

_BATCH = 200
_SKIPPED_IDS = 1000
_WHY = "The log was damaged, and part of it was lost."

Span = tuple[int, int]


@dataclass(frozen=True, slots=True, kw_only=True)
class Repaired:
    """Each span is a first and a last number."""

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
        history = Snapshots(catalog, blobs)
        mender = Mender(salvage.events, history)
        bounds = pairwise([0, *mender.kept, salvage.last_seq + 1])
        lost = tuple((one + 1, other - 1) for one, other in bounds if other > one + 1)
        is_whole = salvage.has_end and not lost
        if is_whole and salvage.uuid:
            header = to_json({"version": FORMAT_VERSION, "uuid": salvage.uuid})
            driver.transact(lambda tx: tx.set(pack("format"), header))
        log, events = EventLog(driver, Redactor()), mender.mended()
        while batch := list(islice(events, _BATCH)):
            _copy(log, batch)
        closed: list[str] = []
        if not is_whole:
            present = _present(workspace, folder, config, blobs, mender, history)
            _append(log, _last_actions(mender, salvage, catalog, history))
            _append(log, [("snapshot.taken", present), *_new_baselines(mender, present)])
            closing = list(_closings(catalog, mender, present.id))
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
        events=len(mender.kept),
        lost_events=lost,
        end_unknown=not salvage.has_end,
        lost_actions=_spans(mender.lost_actions),
        lost_snapshots=_spans(mender.lost_snapshots),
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


def _present(
    workspace: Path, folder: Path, config: Config, blobs: Blobs, mender: Mender, history: Snapshots
) -> Snapshot:
    """The workspace as it is now, which holds whatever else the gaps changed."""
    tracker = Tracker(
        workspace,
        blobs,
        state=folder,
        settings=config.snapshots,
        tree=mender.tree,
        leave_out=[folder.parent],
    )
    with contextlib.closing(tracker):
        changes = tracker.capture(full=True)
    draft = Snapshot(
        id=mender.last_snapshot + 1,
        parent=mender.head or None,
        arrival="offline",
        git=dataclasses.asdict(read_state(workspace)),
    )
    return history.filled(draft, changes)


def _last_actions(
    mender: Mender, salvage: Salvage, catalog: Catalog, history: Snapshots
) -> Iterator[Fact]:
    for action in catalog.open_actions():
        snapshots = catalog.snapshots_of(action.id)
        paths = shown_paths(compose(c for each in snapshots for c in history.changes(each)))
        ended = replace(
            action,
            result="unknown",
            after=snapshots[-1].id if snapshots else action.before,
            changed=tuple(paths[:MAX_LISTED_PATHS]),
            changed_count=len(paths),
            unprotected=PARTLY_LOST,
        )
        yield "action.ended", ended
    now = time.time()
    yield from mender.hold_actions(salvage.last_action, now)
    if not salvage.has_end:
        # An agent may still know an id from the lost end, and must not undo another action by it.
        position = (mender.last_action // _SKIPPED_IDS + 2) * _SKIPPED_IDS
        yield mender.stand_in(position, now, "Actions up to here may have been lost")


def _new_baselines(mender: Mender, present: Snapshot) -> Iterator[Fact]:
    """A finding that was lost would be found anew, and laid at the next action's door."""
    for observer in sorted(mender.observers):
        yield "observer.added", ObserverState(observer=observer, origin=present.id)


def _closings(catalog: Catalog, mender: Mender, snapshot: int) -> Iterator[Fact]:
    """An approval may have been used up, a step run, and a tree that replay needs be inexact."""
    now = time.time()
    for finding in catalog.live_findings() if mender.has_inner_gap else ():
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
        is_holed = any(lost >= mission.base for lost in mender.lost_snapshots)
        if mission.ended is None or (mission.state == "failed" and is_holed):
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
    for dossier in folder.glob("missions/m*"):
        if dossier.name[1:].isdigit() and int(dossier.name[1:]) > missions:
            dossier.rename(kept / dossier.name)
    sync(kept)
    return kept


def _remove(file: Path, *endings: str) -> None:
    for ending in endings:
        Path(f"{file}{ending}").unlink(missing_ok=True)


def _spans(numbers: Iterable[int]) -> tuple[Span, ...]:
    spans: list[Span] = []
    for each in numbers:
        first = spans.pop()[0] if spans and spans[-1][1] == each - 1 else each
        spans.append((first, each))
    return tuple(spans)
