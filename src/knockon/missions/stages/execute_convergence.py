"""Brings the executors' work out of their sandboxes, as one snapshot and one hand-off."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from knockon.adaptation.plans.file.reading import Written
from knockon.adaptation.plans.scope import breach
from knockon.adaptation.plans.scope_bounds import Bounds, is_byproduct
from knockon.codemap.modules import folders_above
from knockon.missions.documents import handoff
from knockon.missions.record import MissionRecord
from knockon.missions.sandbox.sandbox import Sandbox
from knockon.missions.stages import learn_lessons
from knockon.schemas.plans import Contract, Step
from knockon.schemas.tree import Change, compose
from knockon.threads import in_thread
from knockon.workspace.diff.unified import unified
from knockon.workspace.undo.plan_tracks import plan_merge

Json = dict[str, Any]

_MAX_DIFF_CHARS = 50_000_000
_MAX_LESSONS = 20


@dataclass(slots=True, kw_only=True)
class Workstream:
    """One sandbox's share of the steps, and what came of it."""

    steps: Sequence[Step]
    guards: Sequence[Step] = ()
    """The agent's steps whose check passes before the work too, as a refactoring's does."""
    broken: Sequence[Step] = ()
    """Those of them whose check fails after it."""
    changes: tuple[Change, ...] = ()
    notes: list[str] = field(default_factory=list)
    fault: str = ""
    pause: str = ""
    plan: Json | None = None
    findings: list[Json] = field(default_factory=list)
    actions: list[Json] = field(default_factory=list)

    def finished(self) -> list[str]:
        steps = self.plan["steps"] if self.plan else ()
        over = (step["id"] for step in steps if step["state"] in ("done", "removed"))
        return [name for name in over if all(step.id != name for step in self.broken)]


class Convergence:
    def __init__(self, dossier: MissionRecord) -> None:
        self._dossier = dossier
        self._state = dossier.state

    async def reap(
        self, lane: Workstream, sandbox: Sandbox, shown: Sequence[Change], written: Written | None
    ) -> None:
        """The diff is saved however the work ended, since the sandbox is about to go."""
        reaped = await sandbox.harvest()
        lane.changes = compose([*shown, *reaped.changes])
        if written:
            bounds = Bounds(self._state.workspace)
            lane.changes = without_litter(lane.changes, written.contract, bounds)
        self._dossier.warn(*(f"{s.path} {s.reason}, and is left out." for s in reaped.stranded[:3]))
        file = self._dossier.fresh_file("execute", ".diff")
        file.write_bytes((await self._diff(lane.changes)).encode("utf-8", "backslashreplace"))

    async def converge(self, lanes: Sequence[Workstream]) -> tuple[int, list[Workstream]]:
        """One snapshot with the lanes' work. One that collides with another is left for later."""
        dossier, recorder, state = self._dossier, self._dossier.runtime.recorder, self._state
        name, base = dossier.mission.id, dossier.mission.base
        async with recorder.lock:
            result, merged = recorder.fork(name, base, lanes[0].changes), [lanes[0]]
            for number, lane in enumerate(lanes[1:], start=2):
                own = recorder.fork(f"{name}/{number}", base, lane.changes)
                merge = plan_merge(state.history, state.blobs, own, result, dossier.tree(result))
                if merge.conflicts:
                    clash = merge.conflicts[0].path
                    dossier.warn(f"Two executors changed {clash}, so the second one goes again.")
                else:
                    whole = compose([*state.history.delta(base, result), *merge.changes])
                    result = recorder.fork(name, base, whole)
                    merged.append(lane)
        return result, merged

    async def hand_off(
        self, lanes: Sequence[Workstream], merged: Sequence[Workstream], written: Written | None
    ) -> None:
        dossier = self._dossier
        mission, changes = dossier.mission, dossier.changes()
        plans = [lane.plan for lane in lanes if lane.plan]
        text = handoff.handoff_text(
            [note for lane in lanes for note in lane.notes],
            [change.path for change in changes if not change.only_folder],
            plans,
            [finding for lane in lanes for finding in lane.findings],
            [lane.fault or lane.pause for lane in lanes if lane.fault or lane.pause],
        )
        dossier.put("handoff", text, snapshot=mission.result)
        dossier.put("diff", await self._diff(changes), snapshot=mission.result)
        learnt = list(mission.lessons)
        for lane in lanes:
            own = [lane.plan] if lane.plan else []
            learnt += learn_lessons.from_execution(own, lane.findings, lane.actions)
        planned = {step.id for step in written.steps} if written else set()
        done = [name for lane in merged for name in lane.finished() if name in planned]
        dossier.amend(
            finished=(*mission.finished, *done), lessons=tuple(dict.fromkeys(learnt))[:_MAX_LESSONS]
        )

    async def _diff(self, changes: Sequence[Change]) -> str:
        blobs = self._state.blobs
        return await in_thread(lambda: unified(changes, blobs, limit_chars=_MAX_DIFF_CHARS))


def without_litter(
    changes: Sequence[Change], contract: Contract, bounds: Bounds
) -> tuple[Change, ...]:
    """Logs and the like outside the scope are no breach, but the user's own must stay as it is."""
    broken = set(bounds.broken_by(contract, changes))
    files = {change.path: change for change in changes if not change.only_folder}
    litter = [
        change
        for path, change in files.items()
        if is_byproduct(path) and breach(contract, path) and change not in broken
        if files.keys().isdisjoint(folders_above(path))
    ]
    paths = {change.path for change in litter}
    above = {folder for path in paths for folder in folders_above(path)}
    kept = [c for c in changes if c.path not in paths and c.path not in above]
    holders = (c for c in changes if c.path in above and c.after and holds_any(c.path, kept))
    return compose([*kept, *holders])


def holds_any(folder: str, changes: Sequence[Change]) -> bool:
    return any(change.after and change.path.startswith(f"{folder}/") for change in changes)
