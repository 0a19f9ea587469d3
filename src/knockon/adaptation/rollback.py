"""Records adaptations, and makes the undos that they call for."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial

from knockon.causation.moved_lines import MovedLines, only_moved
from knockon.causation.provenance import manner_of
from knockon.client.undo_request import UndoRequest
from knockon.errors import KnockonError
from knockon.runtime.recording.ownership import may_hold_a_save
from knockon.runtime.runtime import Runtime
from knockon.runtime.undo.planning import Undone
from knockon.schemas.plans import PLAN, Adaptation
from knockon.schemas.records import Finding, culprits
from knockon.schemas.tree import Change
from knockon.text import listed
from knockon.threads import in_thread

Objector = Callable[[Sequence[Finding], int, Sequence[Change]], Awaitable[str]]
"""Why not to make some changes to a snapshot, for the sake of these findings; or nothing."""

_ATTEMPTS = 3
_UNFINISHED = "The observers did not finish, so it is not known that an undo would help."


class _Refusal(Exception):
    """The reason why an undo is not made."""


class Adaptations:
    """The writer of decisions and their undos, which plans and sessions share."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._state = state = runtime.state
        self.policy = state.config.adaptation.policy(state.config.mode)

    def record(self, decision: Adaptation) -> Adaptation:
        """Log a decision before any other event, so that a replay sees just what it saw."""
        name = self._state.log.next_id(Adaptation)
        return self._state.record("adaptation.decided", replace(decision, id=name))

    async def take_back(
        self,
        adaptation: Adaptation,
        *,
        whole: bool = False,
        objectors: Sequence[Objector] = (),
        timeout_s: float | None = None,
    ) -> tuple[Adaptation, list[str]]:
        """Make its undos. Returns it with its new state, not yet logged, and the undos' ids.

        For findings, it takes back their guilty hunks, or with `whole` all of the actions. It does
        so only if a trial on the very tree that it changes, and the `objectors`, have nothing
        against that. It is safe to repeat after a crash.
        """
        done = self._undone(adaptation)
        if timeout_s is None:
            timeout_s = self._state.config.adaptation.timeout_s
        try:
            if not adaptation.findings:
                adaptation = await self._undo_all(adaptation, done)
            elif not done:
                undone = await self._mend(adaptation, objectors, timeout_s, whole=whole)
                if undone is None:
                    note = "It was mended meanwhile."
                    return replace(adaptation, state="dropped", note=note), []
                adaptation = self._noted(adaptation, undone)
                done = self._undone(adaptation)
        except (KnockonError, _Refusal) as error:
            return replace(adaptation, state="refused", note=str(error)), _once(done)
        action = self._state.catalog.action
        partly = tuple(name for name, undo in done.items() if action(undo).only_hunks_of)
        return replace(adaptation, state="applied", partly_undone=partly), _once(done)

    async def _undo_all(self, adaptation: Adaptation, done: dict[str, str]) -> Adaptation:
        """Take back the work of a step that has failed. Each undo is added to `done`."""
        for name in adaptation.undo:
            if name not in done:
                undone = await self._runtime.undoer.undo(name, for_plan=bool(adaptation.plan))
                if undone.action:
                    done[name] = undone.action.id
                    adaptation = self._noted(adaptation, undone)
                elif not undone.is_needless:
                    raise _Refusal(undone.explanation)
        return adaptation

    async def _mend(
        self,
        adaptation: Adaptation,
        objectors: Sequence[Objector],
        timeout_s: float,
        *,
        whole: bool,
    ) -> Undone | None:
        """The undo that was made. `None` if later work has mended the findings."""
        runtime, scheduler = self._runtime, self._runtime.scheduler
        undo = partial(runtime.undoer.undo, automatic=True, for_plan=bool(adaptation.plan))
        deadline = asyncio.get_running_loop().time() + timeout_s
        for _ in range(_ATTEMPTS):
            await runtime.recorder.capture(full=True)
            head = runtime.recorder.head
            try:
                async with asyncio.timeout_at(deadline):
                    await scheduler.wait(None, advice=False)
                    findings = [f for f in runtime.findings.open() if f.id in adaptation.findings]
                    if not findings:
                        return None
                    request, findings = self._request(adaptation, findings, whole=whole)
                    planned = await undo(request, dry_run=True)
                    await in_thread(partial(self._check, planned, whole=whole))
                    for objector in (scheduler.trials.objection, *objectors):
                        if objection := await objector(findings, head, planned.changes):
                            raise _Refusal(objection)
            except TimeoutError:
                raise _Refusal(_UNFINISHED) from None
            undone = await undo(request, only_if=partial(self._is_as_tried, planned, head))
            if undone.action:
                return undone
            if undone.refusal:
                raise _Refusal(undone.explanation)
        raise _Refusal("The files kept changing while the undo was tried.")

    def _request(
        self, adaptation: Adaptation, findings: list[Finding], *, whole: bool
    ) -> tuple[UndoRequest, list[Finding]]:
        """What to undo, and the findings that this has to mend."""
        # A plan's contract is broken by a call as a whole.
        if whole or any(finding.observer == PLAN for finding in findings):
            return UndoRequest(action=adaptation.undo[-1], also=adaptation.undo[:-1]), findings
        narrowed = [
            finding
            for finding in findings
            if finding.verdict == "confirmed"
            and all(cause.hunks for cause in finding.causes)
            and set(culprits(finding)) <= set(adaptation.undo)
        ]
        named = {name for finding in narrowed for name in culprits(finding)}
        if unproved := [name for name in adaptation.undo if name not in named]:
            raise _Refusal(f"No lines of {listed(unproved)} were shown to be the cause.")
        first, *others = (finding.id for finding in narrowed)
        return UndoRequest(action=first, also=tuple(others)), narrowed

    def _check(self, planned: Undone, *, whole: bool) -> None:
        """Raises `_Refusal` unless it can be made, and takes back only what those calls wrote."""
        if planned.refusal:
            raise _Refusal(planned.explanation)
        state = self._state
        moved = MovedLines(state.snapshots, state.catalog, state.blobs)
        for part in planned.parts:
            owners = list(map(state.catalog.action, part.snapshot.actions))
            if len(owners) > 1 or part.snapshot.arrival or manner_of(owners) != "action":
                raise _Refusal(f"The lines that {part.action.id} brought may be a person's.")
            if whole:
                continue
            if moved.would_lose(planned.changes, part.action, part.snapshot):
                raise _Refusal(only_moved(part.action.id))
            written = {change.path for change in state.snapshots.changes(part.snapshot)}
            for path in (change.path for change in planned.changes if not change.only_folder):
                if path in written and may_hold_a_save(part.action, path):
                    raise _Refusal(f"A person may have saved {path} while {part.action.id} ran.")

    def _is_as_tried(self, planned: Undone, snapshot: int, now: Undone) -> bool:
        has_moved = self._runtime.scheduler.has_work_since(snapshot)
        return now.changes == planned.changes and not has_moved

    def _noted(self, adaptation: Adaptation, undone: Undone) -> Adaptation:
        notes = [adaptation.note, undone.shortfall]
        if undone.action and undone.action.only_hunks_of:
            findings = map(self._state.catalog.finding, undone.action.only_hunks_of)
            causes = (cause for finding in findings for cause in finding.causes)
            places = (f"{hunk.path}:{hunk.line}" for cause in causes for hunk in cause.hunks)
            shown = listed(list(dict.fromkeys(places)), 5)
            notes.append(f"Only the guilty lines were taken back: {shown}.")
        return replace(adaptation, note=" ".join(filter(None, notes)))

    def _undone(self, adaptation: Adaptation) -> dict[str, str]:
        """The undo of each of its actions that has one. That of some other part does not count."""
        catalog, actions = self._state.catalog, adaptation.undo
        edges = (edge for name in actions for edge in catalog.edges(name, limit=1000))
        done = {}
        for edge in edges:
            if edge.kind == "undoes" and edge.target in actions:
                undo = catalog.action(edge.source)
                if undo.paths is None or set(undo.only_hunks_of) & set(adaptation.findings):
                    done[edge.target] = undo.id
        return done


def _once(done: dict[str, str]) -> list[str]:
    return list(dict.fromkeys(done.values()))
