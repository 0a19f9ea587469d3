"""Makes one attempt at a step that has a command."""

import asyncio
import os
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from knockon.adaptation.plans.run.copies import StepCopies, StepCopy, how_it_failed
from knockon.adaptation.plans.scope import Bounds, breach
from knockon.errors import KnockonError
from knockon.processes.runner import Finished
from knockon.runtime.recording.actions import Call, Outcome
from knockon.runtime.recording.recording import Recording
from knockon.runtime.runtime import Runtime
from knockon.schemas.calls import Proposal
from knockon.schemas.plans import PLAN, Step, Stumble, Subject
from knockon.schemas.records import Action
from knockon.schemas.settings.confinement import Allowances
from knockon.schemas.tree import Change
from knockon.threads import in_thread
from knockon.workspace.undo.plan import plan_merge
from knockon.workspace.undo.restore import StaleRestoreError

_STEPS_OUT = re.compile(r"""(?<![^\s=<>])["']?\.\./""")
_TRIES_TO_LAND = 3
_DETAIL_CHARS = 1500
_ACTED_OUTSIDE = (
    "Its last attempt may have used the network or written outside its copy, and another would do "
    "that again."
)
_IN_PLACE = "Set in_place = true on the step to run it in the workspace itself."


class _AttemptFailed(Exception):
    """The end of an attempt, with the reason."""

    def __init__(self, stumble: Stumble) -> None:
        self.stumble = stumble


def leaves_copy(step: Step, workspace: os.PathLike[str]) -> bool:
    """Whether its command reaches for a place that is elsewhere as seen from a copy."""
    itself = rf"{re.escape(os.fspath(workspace))}(?![\w.-])"
    return bool(re.search(itself, step.run) or _STEPS_OUT.search(step.run))


class Executor:
    """The runner of steps. Only what has passed its checks in a copy reaches the workspace."""

    def __init__(self, runtime: Runtime, copies: StepCopies, bounds: Bounds) -> None:
        self._copies = copies
        self._bounds = bounds
        self._runtime = runtime
        self._state, self._recorder, self._current = runtime.state, runtime.recorder, copies.current
        self._landing = asyncio.Lock()
        self._drafts: dict[str, dict[str, Any]] = {}
        self._exit_codes: dict[tuple[str, str], int | None] = {}
        """Of each plan's steps, the last time that they ran."""
        self.invariants_held_at = 0

    async def attempt(self, name: str) -> None:
        """Take a running step to its next state. If cancelled, call it again or `reclaim`."""
        try:
            step = self._current.unredacted(self._current.plan.step(name))
            if step.result is None and await self._is_met(step):
                self._current.amend(
                    "plan.step_met", name, state="pending", met=True, attempts=step.attempts - 1
                )
            elif step.result is None and await self._would_repeat_effects(step):
                self._current.amend(
                    "plan.step_reclaimed",
                    name,
                    state="pending",
                    attempts=step.attempts - 1,
                    began_at=step.last_began_at,
                    footing=replace(step.footing, hazard=_ACTED_OUTSIDE),
                )
            elif step.in_place:
                await self._run_in_place(step)
            else:
                async with self._copies.borrow() as copy:
                    result = step.result or await self._run_on_track(copy, step)
                    async with self._landing:
                        await self._land(copy, step, result)
        except _AttemptFailed as failed:
            await self._stumble(name, failed.stumble)
        except KnockonError as error:
            await self._stumble(name, Stumble(kind="unsafe", text=f"{name} could not run. {error}"))
        self._drafts.pop(name, None)

    async def reclaim(self, step: Step) -> None:
        """Settle a step whose attempt was cut short. One with a `result` can go on from there."""
        await self._recorder.capture()
        if step.result is not None:
            self._note_landing(step)
            return
        footing = step.footing
        since = self._state.snapshots.delta(step.began_at, self._recorder.head)
        if step.in_place and since:
            hazard = f"It was cut short, and {since[0].path} has changed since it began."
            footing = replace(footing, hazard=hazard)
        self._current.amend("plan.step_reclaimed", step.id, state="pending", footing=footing)

    async def _is_met(self, step: Step) -> bool:
        if step.met or not step.done_when:
            return False
        return (await self._copies.check(step.done_when, step.began_at or 0)).code == 0

    async def _would_repeat_effects(self, step: Step) -> bool:
        """Whether its last attempt acted outside its copy, and no person has allowed another."""
        is_approved = Subject.key("run", step.id, step.attempts - 1) in self._current.plan.allowed
        if step.attempts < 2 or step.last_began_at is None or is_approved:
            return False
        if not self._runtime.project.confinement.keeps_services_out(Allowances()):
            return True  # The rehearsal itself could repeat them.
        try:
            async with self._copies.borrow() as copy:
                await copy.show(step.last_began_at)
                rehearsal = await copy.rehearse(step.run)
        except KnockonError:  # Then nothing shows that it did not.
            return True
        code = self._exit_codes.get((self._current.plan.id, step.id), rehearsal.code)
        return rehearsal.reached_out or (code == 0) != (rehearsal.code == 0)

    async def _run_on_track(self, copy: StepCopy, step: Step) -> int:
        base = step.began_at or 0
        proposal = Proposal(tool=PLAN, command=step.run, cwd=str(self._state.workspace))
        prediction = await self._runtime.predictor.predict(proposal)
        await copy.show(base)
        began = time.monotonic()
        done = await copy.run_step(step.run)
        duration_s = round(time.monotonic() - began, 4)
        self._drafts[step.id] = {
            "prediction": prediction,
            "exit_code": done.code,
            "output": self._tail(done),
            "duration_s": duration_s,
        }
        self._require_success(step, done)
        harvest = await copy.for_steps.changes()
        if harvest.stranded:
            first = harvest.stranded[0]
            text = f"{step.id} changed {first.path}, which {first.reason}. {_IN_PLACE}"
            raise _AttemptFailed(Stumble(kind="unsafe", text=text))
        self._require_scope(step, harvest.changes)
        async with self._recorder.locked() as recording:
            result = recording.fork(f"{self._current.plan.id}/{step.id}", base, harvest.changes)
        self._current.amend("plan.step_ran", step.id, result=result, duration_s=duration_s)
        return result

    async def _land(self, copy: StepCopy, step: Step, result: int) -> None:
        recorder = self._recorder
        for tries_left in reversed(range(_TRIES_TO_LAND)):
            async with recorder.captured():
                head, changes = recorder.head, await self._merged(step, result)
            await copy.show(head, changes)
            await self._require_checks(
                step, copy.check, [change.path for change in changes], without=head
            )
            async with recorder.captured(full=True) as recording:
                is_as_checked = recorder.head == head
                if not is_as_checked:
                    changes = await self._merged(step, result)
                draft = self._draft(recording, step, merges=result)
                try:
                    if changes:
                        _, action = await recording.write(changes, draft)
                    else:
                        action = self._record(replace(draft, result="ok"))
                except StaleRestoreError:
                    if tries_left:
                        continue
                    raise
                if is_as_checked:
                    self.invariants_held_at = recorder.head
                self._finish(step, action)
                return

    async def _merged(self, step: Step, result: int) -> tuple[Change, ...]:
        state, head, tree = self._state, self._recorder.head, self._recorder.tracker.tree
        merge = await in_thread(
            lambda: plan_merge(state.snapshots, state.blobs, result, head, tree)
        )
        if merge.conflicts:
            paths = tuple(conflict.path for conflict in merge.conflicts[:10])
            text = f"{paths[0]} was changed in the same place while {step.id} ran."
            raise _AttemptFailed(Stumble(kind="conflict", text=text, paths=paths))
        return merge.changes

    async def _run_in_place(self, step: Step) -> None:
        call = Call(
            tool=PLAN, input=step.run, command=step.run, intent=step.intent, pid=os.getpid()
        )
        session = self._state.catalog.session(self._current.plan.session)
        prediction = await self._runtime.predictor.predict(call.proposal())
        action = await self._runtime.actions.begin(session, call, prediction, anew=True)
        outcome = Outcome(result="unknown")
        try:
            done = await self._copies.in_place(step.run)
            outcome = Outcome(
                result="failed" if done.code != 0 else "ok",
                exit_code=done.code,
                output=done.stdout + done.stderr,
            )
        finally:
            action = await self._runtime.actions.end(action.id, outcome)
        own = [s for s in self._state.catalog.snapshots_of(action.id) if not s.arrival]
        changes = self._state.snapshots.changes_in(own)
        try:
            self._require_success(step, done)
            self._require_scope(step, changes)
            check = partial(self._copies.check, snapshot=self._recorder.head)
            await self._require_checks(step, check, action.changed)
        except _AttemptFailed as failed:
            actions = (action.id,) if changes else ()
            self._current.amend("plan.step_ran", step.id, actions=actions, changed=action.changed)
            raise _AttemptFailed(replace(failed.stumble, action=action.id)) from None
        self._finish(step, action if changes else replace(action, changed=()))

    def _require_success(self, step: Step, done: Finished) -> None:
        self._exit_codes[self._current.plan.id, step.id] = done.code
        # A fixer's exit code tells of what it could not fix. The findings say that better.
        if done.code != 0 and not (step.origin == "fixer" and done.code in (1, 2)):
            text = f"{step.id} {how_it_failed(done).rstrip('.')}."
            raise _AttemptFailed(Stumble(kind="command", text=text, detail=self._tail(done)))

    def _require_scope(self, step: Step, changes: Sequence[Change]) -> None:
        contract = self._current.plan.contract
        if paths := tuple(c.path for c in self._bounds.broken_by(contract, changes))[:10]:
            text = f"{step.id} changed {paths[0]}, which {breach(contract, paths[0])}."
            raise _AttemptFailed(Stumble(kind="scope", text=text, paths=paths))

    async def _require_checks(
        self,
        step: Step,
        run: Callable[[str], Awaitable[Finished]],
        changed: Sequence[str],
        *,
        without: int | None = None,
    ) -> None:
        """`without` is a snapshot that lacks only the step's work."""
        checks = [step.done_when] if step.done_when else []
        for position, command in enumerate([*checks, *self._current.written().contract.invariants]):
            done = await run(command)
            if done.code != 0:
                is_own = position < len(checks)
                what = "its completion check" if is_own else "the invariant"
                shown = self._state.redactor.summary(command, 150)
                stumble = Stumble(
                    kind="done_when" if is_own else "invariant",
                    text=f"After {step.id}, {what} `{shown}` {how_it_failed(done).rstrip('.')}.",
                    detail=self._tail(done),
                    paths=tuple(changed[:10]),
                )
                if not is_own and without and (await self._copies.check(command, without)).code:
                    text = f"The invariant `{shown}` fails with or without {step.id}: it "
                    text += f"{how_it_failed(done).rstrip('.')}."
                    stumble = replace(stumble, kind="command", text=text)
                raise _AttemptFailed(stumble)

    async def _stumble(self, name: str, stumble: Stumble) -> None:
        async with self._recorder.locked() as recording:
            step = self._current.plan.step(name)
            if self._note_landing(step):
                return
            if not stumble.action:
                draft = self._draft(recording, step)
                output = f"{stumble.text}\n{stumble.detail}".strip()
                failed = replace(draft, result="failed", output=output, prediction=None)
                stumble = replace(stumble, action=self._record(failed).id)
            self._current.spend()
            self._current.amend(
                "plan.step_stumbled",
                name,
                state="stumbled",
                stumble=stumble,
                note=stumble.text,
                tried_after=step.progress,
            )

    def _note_landing(self, step: Step) -> bool:
        """Whether its work is in the workspace already, though the plan does not say so yet."""
        for action in self._state.catalog.actions(session=self._current.plan.session):
            if step.result and action.merges == step.result and action.result == "ok":
                self._finish(step, action)
                return True
        return False

    def _finish(self, step: Step, action: Action) -> None:
        self._current.spend()
        self._current.finish_step(
            step.id,
            self._recorder.head,
            actions=(action.id,) if action.changed else (),
            changed=action.changed,
            duration_s=action.duration_s or 0,
            note="",
        )

    def _draft(self, recording: Recording, step: Step, **fields: Any) -> Action:
        plan, summary = self._current.plan, self._state.redactor.summary
        return recording.new_action(
            tool=PLAN,
            session=plan.session,
            input=summary(step.run, 1000),
            intent=summary(step.intent, 1000),
            plan=plan.id,
            step=step.id,
            **self._drafts.get(step.id, {"duration_s": step.duration_s}),
            **fields,
        )

    def _record(self, action: Action) -> Action:
        """For an attempt that changed nothing in the workspace."""
        return self._state.record("action.ended", replace(action, after=action.before))

    def _tail(self, done: Finished) -> str:
        output = f"{done.stdout.strip()}\n{done.stderr.strip()}".strip()
        return self._state.redactor.text(output[-4 * _DETAIL_CHARS :])[-_DETAIL_CHARS:]
