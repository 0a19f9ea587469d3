"""Tries an undo on the observers' mirrors, before it is advised or made."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import structlog

from knockon.causation.moved_lines import MovedLines, only_moved
from knockon.conditions import Condition
from knockon.observers.identity import answers_from, pair
from knockon.observers.reported import NAME as REPORTED
from knockon.runtime.checking.baseline import covers
from knockon.runtime.checking.findings import Findings
from knockon.runtime.checking.lane import Lane
from knockon.runtime.recording.recorder import Recorder
from knockon.runtime.state import State
from knockon.schemas.observations import VANISHED, Observation, Sighting
from knockon.schemas.records import MAIN, Finding, Snapshot, UndoTrial, WrittenHunk
from knockon.schemas.tree import Change, Tree, apply_changes
from knockon.threads import in_thread
from knockon.workspace.blobs.blobs import MissingBlobError
from knockon.workspace.undo.written_hunks import WrittenHunks

_MAX_UNDOS = 5
_QUIET_S = 10
_ADVISED_AT = ("high", "critical")
_FINISHED = ("complete", "skipped")
_OF_HISTORY = "integrity"
"""It judges the steps that led to a tree, so it has no check that passes on one."""

logger = structlog.get_logger()


@dataclass(frozen=True, slots=True, kw_only=True)
class _Undo:
    """The changes that are on trial, and the tree that they make of a snapshot."""

    snapshot: int
    changes: Sequence[Change]
    tree: Tree
    findings: Sequence[Finding]
    """What it is meant to mend."""


def harm(
    observer: str,
    now: Observation,
    after: Observation,
    tree: Tree,
    is_advice: Callable[[Sighting], bool],
) -> str:
    """Which check that passes `now` does not pass `after`, in a sentence; or nothing."""
    if now.status in _FINISHED and after.status not in _FINISHED:
        return f"{observer} could not check the result. {after.note}".strip()
    old = pair(now.sightings, after.sightings, tree)
    for position, sighting in enumerate(after.sightings):
        passed = covers(now, sighting) or (sighting.path, sighting.gist) in now.passed
        if passed and position not in old and not is_advice(sighting):
            return f"It would break {sighting.subject} ({observer}): {sighting.message}"
    left_out = after.unchecked - now.unchecked
    left_out |= {path for path, _ in now.passed & after.not_run}
    return f"It would keep {observer} from checking {min(left_out)}." if left_out else ""


def _is_mended(finding: Finding, after: Observation, tree: Tree) -> bool:
    """A test that is gone or skipped is not."""
    sighting = finding.sighting
    if sighting.rule == "failed" and (after.passed or after.not_run):
        return (sighting.path, sighting.gist) in after.passed
    return answers_from(after, [sighting], tree)[0].presence == "absent"


def _needs_probe(finding: Finding) -> bool:
    """Whether it comes of comparing trees, so that a run on one tree would never show it."""
    return finding.observer == _OF_HISTORY or finding.sighting.rule == VANISHED


def _is_clean(observation: Observation) -> bool:
    return observation.status in _FINISHED and not (observation.sightings or observation.unchecked)


class UndoTrials:
    """The trials of undos. Those for advice run when the observers have nothing else to do.

    A trial takes a run of every observer that binds, and an undo is advised only for a proved test
    regression, so no other is tried. Each is tried at once, and again only when things are quiet or
    somebody waits. Where an undo leads back to a tree that was just observed, that result serves.
    """

    def __init__(
        self,
        state: State,
        recorder: Recorder,
        findings: Findings,
        wakeup: Condition,
        *,
        lanes: Callable[[], Sequence[Lane]],
        tests_running: Callable[[], bool],
    ) -> None:
        """`lanes` gives those of the observers that bind."""
        self._state = state
        self._recorder = recorder
        self._findings = findings
        self._wakeup = wakeup
        self._lanes = lanes
        self._tests_running = tests_running
        self._is_due = bool(findings.live)
        self._waiting = self._deciding = 0
        self._round: asyncio.Task[None] | None = None
        state.log.subscribe(Snapshot, self._on_snapshot)
        state.log.subscribe(Finding, self._on_finding)

    async def run(self) -> None:
        try:
            while True:
                await self._wakeup.until(lambda: self._is_due)
                self._round = asyncio.create_task(self._try_all(), name="undo-trials:round")
                await asyncio.wait([self._round])
                if not self._round.cancelled() and (error := self._round.exception()):
                    logger.error("undo_trial_failed", exc_info=error)
                    self._is_due = False
                self._wakeup.notify()
        finally:
            if self._round:
                self._round.cancel()
                await asyncio.wait([self._round])

    def interrupt(self) -> None:
        """Make way for other work. What was not tried stays due."""
        if self._round and not self._round.cancelling():
            self._round.cancel()

    async def wait(self, timeout_s: float) -> None:
        """Give the trials for advice this long."""
        if timeout_s <= 0:
            return
        self._waiting += 1
        self._wakeup.notify()
        try:
            await self._wakeup.until(lambda: not self._is_due, timeout_s)
        finally:
            self._waiting -= 1

    async def recall(self) -> None:
        """Settle the trials for what was just found, if they need no run. A call may wait."""
        for group in self._untried() if self._is_due else ():
            if all(finding.seen_at == self._recorder.head for finding in group):
                await self._try(group, may_run=False)

    async def objection(
        self, findings: Sequence[Finding], snapshot: int, changes: Sequence[Change]
    ) -> str:
        """Why not to make these changes to the workspace, by fresh runs; or nothing.

        The observers must have caught up with `snapshot`.
        """
        tree = dict(self._recorder.tracker.tree)
        apply_changes(tree, changes)
        undo = _Undo(snapshot=snapshot, changes=changes, tree=tree, findings=findings)
        self._deciding += 1
        self.interrupt()
        try:
            objections = await self._objections(undo, {}, may_run=True)
        finally:
            self._deciding -= 1
            self._wakeup.notify()
        assert objections is not None
        return next(iter(objections.values()), "")

    def _on_snapshot(self, event_type: str, snapshot: Snapshot) -> None:
        if snapshot.track == MAIN and self._findings.live:
            self._is_due = True
            self.interrupt()

    def _on_finding(self, event_type: str, finding: Finding) -> None:
        if event_type in ("finding.narrowed", "finding.reopened"):
            self._is_due = True
            self._wakeup.notify()

    async def _try_all(self) -> None:
        if any(signal.response == "undo" for signal in self._findings.signals.open.values()):
            # Its trial may be of an earlier tree. If the edit was a mend, it is simply cleared.
            await self._wakeup.until(self._has_first_answers)
            self._findings.signal()
        while groups := self._untried():
            if all(finding.undo_trial for finding in groups[0]):
                await self._wakeup.until(lambda: self._waiting, _QUIET_S)
            await self._wakeup.until(self._is_free)
            if groups := self._untried():  # The observers may have had more to say meanwhile.
                await self._try(groups[0], may_run=True)
        self._is_due = False

    def _has_first_answers(self) -> bool:
        return all(lane.background or lane.observed == lane.asked for lane in self._lanes())

    def _is_free(self) -> bool:
        is_caught_up = all(lane.observed == lane.asked for lane in self._lanes())
        is_behind_others = self._deciding or (self._tests_running() and not self._waiting)
        return is_caught_up and not is_behind_others

    def _untried(self) -> list[list[Finding]]:
        """The findings that one undo is to mend, for each undo with no trial on today's tree."""
        groups: dict[frozenset[WrittenHunk], list[Finding]] = {}
        for finding in self._findings.open():
            hunks = finding.causes[0].hunks if len(finding.causes) == 1 else ()
            sighting = finding.sighting
            is_grave = sighting.is_test_failure and sighting.severity in _ADVISED_AT
            if hunks and is_grave and finding.is_binding and finding.replayed:
                groups.setdefault(frozenset(hunk.written for hunk in hunks), []).append(finding)
        head = self._recorder.head
        untried = [
            group
            for group in list(groups.values())[-_MAX_UNDOS:]
            if any(not f.undo_trial or f.undo_trial.snapshot != head for f in group)
            and not self._state.catalog.action(group[0].causes[0].action).by_operator
        ]
        return sorted(untried, key=lambda group: all(finding.undo_trial for finding in group))

    async def _try(self, group: Sequence[Finding], *, may_run: bool) -> None:
        snapshots, head = self._state.snapshots, self._recorder.head
        tree = dict(self._recorder.tracker.tree)
        hunks = [hunk.written for hunk in group[0].causes[0].hunks]
        # An earlier run of the reported commands did not have the later reports.
        lanes = [lane for lane in self._lanes() if lane.observer.name != REPORTED]
        observed = {snapshot for lane in lanes for snapshot in lane.observations}

        def plan() -> tuple[Sequence[Change], set[int]]:
            """The changes, and the observed snapshots that they lead back to."""
            try:
                made = WrittenHunks(snapshots, self._state.blobs).plan_without(hunks, head, tree)
            except MissingBlobError:
                return (), set()
            return made.changes, {
                snapshot
                for snapshot in observed
                if snapshots.delta(head, snapshot) == made.changes
                and not any(each.packages for each in snapshots.back_to(snapshot, head))
            }

        changes, alike = await in_thread(plan)
        objections: Mapping[str, str] | None
        cause = group[0].causes[0]
        if not cause.whole and await in_thread(lambda: self._halves_a_move(changes, hunks)):
            objections = {finding.id: only_moved(cause.action) for finding in group}
        elif changes:
            apply_changes(tree, changes)
            recorded = {
                lane: lane.observations[snapshot]
                for lane in lanes
                for snapshot in sorted(alike.intersection(lane.observations))
            }
            undo = _Undo(snapshot=head, changes=changes, tree=tree, findings=group)
            objections = await self._objections(undo, recorded, may_run=may_run)
        else:
            objections = {f.id: "Those lines can no longer be taken back alone." for f in group}
        if objections is not None:
            self._save(group, head, objections)

    def _halves_a_move(self, changes: Sequence[Change], hunks: Sequence[WrittenHunk]) -> bool:
        """A trial cannot show that, if no check uses the lines."""
        state = self._state
        moved = MovedLines(state.snapshots, state.catalog, state.blobs)
        made_in = map(state.snapshots.snapshot, {hunk.snapshot for hunk in hunks})
        return any(moved.halves_a_move(changes, snapshot) for snapshot in made_in)

    def _save(self, group: Sequence[Finding], head: int, objections: Mapping[str, str]) -> None:
        tried = []
        for finding in group:
            current = self._findings.live.get(finding.id)
            if current and current.causes == finding.causes:
                objection = self._state.redactor.summary(objections.get(finding.id, ""), 400)
                trial = UndoTrial(snapshot=head, objection=objection)
                tried.append(replace(current, undo_trial=trial))
        self._findings.save("finding.tried", tried)

    async def _objections(
        self, undo: _Undo, recorded: Mapping[Lane, Observation], *, may_run: bool
    ) -> dict[str, str] | None:
        """By the id of each finding that it is no safe cure for. `None` if that takes a run."""
        unmended: list[Finding] = []
        for lane in sorted(self._lanes(), key=lambda lane: (lane.runs_code, lane.background)):
            name = lane.observer.name
            own = [finding for finding in undo.findings if finding.observer == name]
            current = (seen for at, seen in lane.observations.items() if at >= undo.snapshot)
            now, after = next(current, None), recorded.get(lane)
            nothing_passes = now and now.status in ("skipped", "unknown") and not now.passed
            if name != _OF_HISTORY and (own or not nothing_passes):
                if after is None and may_run:
                    after = await lane.try_out(undo.snapshot, undo.changes)
                if after is None or not (now or may_run or _is_clean(after)):
                    return None
                # With no result for the tree as it is, every check counts as passing there.
                now = now or Observation(status="complete")
                if broken := harm(name, now, after, undo.tree, lane.runner.is_advice):
                    return dict.fromkeys((finding.id for finding in undo.findings), broken)
                sighted = [finding for finding in own if not _needs_probe(finding)]
                unmended += [f for f in sighted if not _is_mended(f, after, undo.tree)]
            if probed := list(filter(_needs_probe, own)):
                if not may_run:
                    return None
                wanted = [finding.sighting for finding in probed]
                answers = await lane.probe(undo.snapshot, undo.changes, wanted)
                pairs = zip(probed, answers, strict=True)
                unmended += [finding for finding, answer in pairs if answer.presence != "absent"]
        return {each.id: f"It would not mend {each.sighting.subject}." for each in unmended}
