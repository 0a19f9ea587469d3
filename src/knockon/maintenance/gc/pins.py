"""Finds what is in use, and so has to be kept."""

import contextlib
import time
from bisect import bisect_left
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

from knockon.maintenance.gc.census import names_in
from knockon.observers.reported import NAME as REPORTED
from knockon.processes.liveness import is_alive
from knockon.runtime.checking.past import Archive
from knockon.runtime.recording.recorder import Recorder
from knockon.runtime.recording.recording import Recording
from knockon.runtime.state import State
from knockon.schemas.missions import MISSION
from knockon.schemas.records import MAIN, Action, Session
from knockon.workspace.undo.journal import JOURNAL

Recorded = Recorder | Recording
"""Either gives the head, the running actions and the tracker."""

_FORGOTTEN_S = 7 * 86_400


@dataclass(frozen=True, slots=True, order=True)
class Pin:
    """A tree that is in use. Age limits spare it, and all that came after it."""

    snapshot: int
    by: str
    remedy: str = ""
    writes_since: float | None = None
    """From then on it may have stored content that no event names yet."""
    needs_tree: bool = False
    """It cannot go on without that one tree, which therefore stays even at the quota."""
    is_checking: bool = False
    """A check or a replay has yet to read what came after it."""


def pins_of(state: State, recorder: Recorded, observers: Container[str]) -> Iterator[Pin]:
    """All that is in use. `observers` names those that run."""
    catalog = state.catalog
    for action in recorder.running.values():
        yield Pin(_held_from(state, action), f"the running action {action.id}", "let it end")
    for session in catalog.open_sessions():
        if session.host != MISSION and _is_at_work(state, session):
            remedy = f"end it, as the operator can with POST /v1/sessions/{session.id}/end"
            yield Pin(_held_from(state, session), f"the open session {session.id}", remedy)
    for finding in catalog.live_findings():
        # Advice stays open for months, and nobody is held to it once it has its verdict.
        is_wanted = finding.state == "open" and not (finding.advice and finding.replayed)
        # One that nobody mends would hold all later history too, until recording had to stop.
        if is_wanted and time.time() - finding.opened < _FORGOTTEN_S:
            remedy = f"fix it, or run `knockon accept {finding.id}`"
            replaying = None if finding.replayed else finding.opened
            by = f"the open finding {finding.id}"
            yield Pin(finding.absent_at, by, remedy, replaying, is_checking=not finding.replayed)
    plan = catalog.last_plan()
    if plan and (plan.is_live or plan.state == "interrupted"):
        remedy = "finish it, or run `knockon plan stop`"
        yield Pin(plan.baseline, f"the plan {plan.id}", remedy, plan.started, needs_tree=True)
    for mission in catalog.missions():
        if mission.ended is None:
            remedy = "finish it, or run `knockon mission --stop`"
            by = f"the mission {mission.id}"
            yield Pin(mission.base, by, remedy, mission.started, needs_tree=True)
    for each in catalog.observer_states(MAIN):
        last = each.snapshot or each.origin
        if each.observer in observers and last < recorder.head:
            by = f"{each.observer}, which has yet to check it"
            yield Pin(last, by, "run `knockon wait`", is_checking=True)


def _is_at_work(state: State, session: Session) -> bool:
    """An agent that is killed never says that its session has ended."""
    if session.pid:
        return is_alive(session.pid, since=session.started)
    last = state.catalog.last_action(session.id)
    return time.time() - (last or session).started < _FORGOTTEN_S


def _held_from(state: State, holder: Session | Action) -> int:
    """Its first snapshot. One with no process holds only its last week.

    That can go on for ever, as `exec`'s session or a killed agent's job does.
    """
    first = holder.baseline if isinstance(holder, Session) else holder.before
    forgotten = time.time() - _FORGOTTEN_S
    if holder.pid or holder.started >= forgotten:
        return first
    snapshots = range(1, state.catalog.count("snapshot") + 1)
    older = bisect_left(snapshots, forgotten, key=lambda snapshot: taken_at(state, snapshot))
    return max(first, older)


def taken_at(state: State, snapshot: int) -> float:
    (event,) = state.log.after(state.catalog.seq_of("snapshot", f"s{snapshot}") - 1, limit=1)
    return event.time


def workspace_content(state: State, recorder: Recorded) -> Iterator[str]:
    """The tree, what is captured and not yet accepted, and an undo that is under way.

    Hold the recorder's lock.
    """
    yield from recorder.tracker.held()
    yield from (action.input_blob for action in recorder.running.values())
    with contextlib.suppress(FileNotFoundError):
        yield from names_in((state.folder / JOURNAL).read_bytes())


def pinned_trees(state: State, pins: Sequence[Pin], head: int) -> Iterator[str]:
    """Where the trees that have to stay differ from the workspace's."""
    for snapshot in {pin.snapshot for pin in pins if pin.needs_tree}:
        if snapshot >= state.snapshots.expired:
            changes = state.snapshots.delta(snapshot, head)
            yield from (change.before.blob for change in changes if change.before)


def unapplied_work(state: State) -> Iterator[str]:
    """What missions wrote, and did not bring into the workspace."""
    for mission in state.catalog.missions():
        is_kept = mission.base >= state.snapshots.expired
        if mission.result and mission.state != "applied" and is_kept:
            changes = state.snapshots.delta(mission.base, mission.result)
            yield from (change.after.blob for change in changes if change.after)


def unlogged_since(pins: Sequence[Pin], now: float) -> float:
    """From when on content that no event names may yet be named."""
    since = min((pin.writes_since for pin in pins if pin.writes_since), default=now)
    return max(min(since, now), now - _FORGOTTEN_S)


async def baselines(state: State, archive: Archive) -> list[str]:
    """What the observers set today's files against. One that is switched off may come back."""
    observers = state.catalog.observer_states(MAIN)
    names = [each.baseline for each in observers]
    for origin in {each.origin for each in observers if each.observer != REPORTED}:
        names += (entry.blob for entry in (await archive.originals(origin)).values() if entry)
    return names
