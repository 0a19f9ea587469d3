"""Measures where a plan stands: after some steps, and at the end.

Findings for what breaks a plan's contract: its scope, an invariant, or acceptance.
"""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from knockon.adaptation.plans.decide import progress
from knockon.adaptation.plans.decide.revising import with_dependencies, with_step
from knockon.adaptation.plans.decide.situation import gather, live, unchecked
from knockon.adaptation.plans.run.copies import StepCopies, verdict
from knockon.adaptation.plans.run.steps import Executor
from knockon.adaptation.plans.scope import breach, is_byproduct
from knockon.processes.runner import Finished
from knockon.runtime.calls.reviewer import Reviewer
from knockon.runtime.checking.findings import Findings
from knockon.runtime.checking.scheduler import Scheduler
from knockon.schemas.observations import Sighting, fingerprint
from knockon.schemas.plans import PLAN, Contract, Plan, Reading, Step
from knockon.schemas.records import Action, Cause, Experiment, Finding
from knockon.schemas.tree import Change
from knockon.threads import in_thread
from knockon.workspace.undo.plan import plan_without

_MAX_READINGS = 30
_MAX_LISTED = 10
_TRIES_TO_VERIFY = 3

_MAX_PER_ACTION = 20
_SURE = 0.99


class Breaches:
    def __init__(self, benches: StepCopies, findings: Findings) -> None:
        self._benches = benches
        self._findings = findings
        self._state, self._recorder = benches.state, benches.recorder

    def live(self) -> list[Finding]:
        return [finding for finding in self._findings.live.values() if finding.observer == PLAN]

    def strayed(self) -> set[str]:
        return {f.sighting.path for f in self.live() if f.sighting.rule == "scope"}

    def of_scope(self, contract: Contract, action: Action, changes: Sequence[Change]) -> None:
        """The snapshots around an action are the proof, unless another call overlapped it."""
        known, suspects = self.strayed(), (action.id, *action.ambiguous_with)
        drafts = [
            self._draft(
                Sighting(
                    rule="scope",
                    path=change.path,
                    gist=fingerprint("scope"),
                    subject=change.path,
                    message=f"It was changed, and {breach(contract, change.path)}.",
                    severity="high",
                ),
                absent_at=action.before,
                causes=tuple(
                    Cause(
                        action=name,
                        confidence=_SURE / len(suspects),
                        mechanism=f"changed {change.path}",
                        chain=(change.path,),
                    )
                    for name in suspects
                ),
                is_proved=not action.ambiguous_with,
            )
            for change in changes[:_MAX_PER_ACTION]
            if change.path not in known
        ]
        self._findings.add(drafts)

    def close_restored(self) -> None:
        """Close those about files that are as they were."""
        head, restored = self._recorder.head, []
        for finding in self.live():
            if finding.sighting.rule == "scope" and self._findings.last_seen(finding.id) != head:
                since = self._state.snapshots.delta(finding.absent_at, head)
                if any(change.path == finding.sighting.path for change in since):
                    self._findings.note_seen(finding.id, head)
                else:
                    restored.append(finding)
        self._findings.close(restored, [], head)

    def close_all(self) -> None:
        self._findings.close([], self.live(), self._recorder.head)

    def are_stale(self, names: Sequence[str]) -> bool:
        """Whether one of these findings is of a check that has not run on the tree as it is."""
        checks = (f.id for f in self.live() if f.id in names and f.sighting.rule != "scope")
        return any(self._findings.last_seen(name) != self._recorder.head for name in checks)

    def standing(self, rule: str, command: str) -> Finding | None:
        key = (rule, fingerprint(command))
        return next((f for f in self.live() if (f.sighting.rule, f.sighting.gist) == key), None)

    async def note(
        self, rule: str, command: str, done: Finished, head: int, suspects: Sequence[Step]
    ) -> None:
        """Open or close the finding for a check that has just run on `head`.

        Failed acceptance is only a goal not reached yet, unless a step is proved to prevent it.
        """
        if known := self.standing(rule, command):
            self._findings.note_seen(known.id, head)
            self._findings.close([known] * (done.code == 0), [], head)
            return
        if done.code == 0:
            return
        guilty = await self._blame(command, head, suspects) if done.code is not None else None
        if guilty is None and rule == "acceptance":
            return
        summary = self._state.redactor.summary
        sighting = Sighting(
            rule=rule,
            path=guilty.changed[0] if guilty else "",
            gist=fingerprint(command),
            subject=summary(command, 200),
            message=summary(f"The plan's {rule} check {verdict(done)}", 400),
            detail=self._state.redactor.text((done.stdout + done.stderr)[-8000:])[-2000:],
            severity="high",
        )
        began_at = min((step.began_at or head for step in suspects), default=head)
        self._findings.add([self._of_check(sighting, began_at, head, guilty)])

    async def _blame(self, command: str, head: int, suspects: Sequence[Step]) -> Action | None:
        """The latest action without which it passes, twice, while with it it fails twice."""
        state = self._state
        deadline = time.monotonic() + state.config.replay.budget_s
        names = sorted((n for step in suspects for n in step.actions), key=lambda n: -int(n[1:]))
        async with self._benches.borrow() as bench:
            for action in map(state.catalog.action, names):
                own = [s.id for s in state.catalog.snapshots_of(action.id) if s.id <= head]
                if time.monotonic() > deadline or not own or action.ambiguous_with:
                    continue
                await bench.show(head)
                without = await in_thread(
                    partial(
                        plan_without, state.snapshots, state.blobs, own, head, bench.mirror.tree
                    )
                )
                for overlay in (without.changes, (), without.changes) if without.changes else ():
                    await bench.show(head, overlay)
                    if ((await bench.check(command)).code == 0) != bool(overlay):
                        break
                else:
                    if without.changes:
                        return action
        return None

    def _of_check(
        self, sighting: Sighting, absent_at: int, head: int, guilty: Action | None
    ) -> Finding:
        if guilty is None:
            return self._draft(sighting, absent_at=absent_at, causes=(), is_proved=False)
        mechanism = f"changed {', '.join(guilty.changed[:3])}"
        cause = Cause(
            action=guilty.id, confidence=_SURE, mechanism=mechanism, chain=guilty.changed[:1]
        )
        experiments = (
            Experiment(snapshot=head, presence="present", runs=2),
            Experiment(snapshot=head, without=(guilty.id,), presence="absent", runs=2),
        )
        return self._draft(
            sighting, absent_at=absent_at, causes=(cause,), is_proved=True, experiments=experiments
        )

    def _draft(
        self,
        sighting: Sighting,
        *,
        absent_at: int,
        causes: tuple[Cause, ...],
        is_proved: bool,
        experiments: tuple[Experiment, ...] = (),
    ) -> Finding:
        note = f"It passes without {causes[0].action}." if experiments else ""
        return Finding(
            id="",
            observer=PLAN,
            layer="immediate" if sighting.rule == "scope" else "short-term",
            sighting=sighting,
            absent_at=absent_at,
            seen_at=self._recorder.head,
            opened=time.time(),
            replayed=True,
            verdict="confirmed" if is_proved else "unresolved",
            causes=causes,
            experiments=experiments,
            note=note if causes else "It does not pass without any one action of the step.",
        )


class Assessor:
    def __init__(
        self,
        benches: StepCopies,
        breaches: Breaches,
        executor: Executor,
        scheduler: Scheduler,
        reviewer: Reviewer,
        findings: Findings,
    ) -> None:
        self._benches = benches
        self._breaches = breaches
        self._executor = executor
        self._scheduler = scheduler
        self._reviewer = reviewer
        self._findings = findings
        self._state, self._recorder, self._current = (
            benches.state,
            benches.recorder,
            benches.current,
        )
        self._settings = self._state.config.adaptation

    async def check(self) -> None:
        """Hear the observers on the steps that have ended, and see what they did for the goal."""
        plan, head = self._current.plan, self._recorder.head
        steps = unchecked(plan)
        if plan.progress:
            await self._scheduler.wait(self._settings.timeout_s, advice=False)
            await self._reviewer.catch_up()
        if any(not step.run for step in steps):
            await self._check_invariants(head, steps)
        await self._check_again(head)
        passing = await self._measure(plan, head) if live(plan) else ()
        reading = Reading(snapshot=head, progress=plan.progress, passing=passing)
        self._current.save("plan.checked", self._with_reading(reading, steps))

    async def verify(self) -> None:
        """Run all of acceptance on the tree as it is, whatever earlier readings said.

        A pass does not stand for a tree that was edited meanwhile.
        """
        await self._recorder.capture(full=True)
        for _ in range(_TRIES_TO_VERIFY):
            reading = await self._accept()
            await self._recorder.capture(full=True)
            is_accepted = all(reading.passing)
            if not (is_accepted and (edited := self._edited_since(reading))):
                break
        else:
            detail = f"Acceptance passed, but {edited} kept changing while it ran."
            reading, is_accepted = replace(reading, detail=detail), False
        plan = replace(self._with_reading(reading, ()), accepted=is_accepted)
        self._current.save("plan.verified", plan)

    async def is_done(self, step: Step, head: int) -> bool:
        """Whether an agent's step shows by itself that it is finished."""
        if step.mends:
            await self._scheduler.wait(self._settings.timeout_s, advice=False)
            await self._check_again(head)
            return {finding.id for finding in self._findings.open()}.isdisjoint(step.mends)
        command = self._current.unredacted(step).done_when
        return bool(command) and (await self._benches.check(command, head)).code == 0

    async def _accept(self) -> Reading:
        plan, head = self._current.plan, self._recorder.head
        await self._scheduler.wait(self._settings.timeout_s, advice=False)
        ran = [step for step in plan.steps if step.run and step.state == "done"]
        if self._executor.invariants_held_at != head:
            await self._check_invariants(head, ran)
        passing, detail = [], ""
        for command in self._current.written().contract.acceptance:
            done = await self._benches.check(command, head)
            passing.append(done.code == 0)
            if done.code == 0:
                await self._breaches.note("acceptance", command, done, head, ())
            elif not detail:
                shown = self._state.redactor.summary(command, 200)
                detail = f"Acceptance `{shown}` {verdict(done).rstrip('.')}."
                await self._breaches.note("acceptance", command, done, head, ran)
        return Reading(
            snapshot=head, progress=plan.progress, passing=tuple(passing), final=True, detail=detail
        )

    def _edited_since(self, reading: Reading) -> str:
        """A file that has changed behind the plan's back."""
        plan = self._current.plan
        if plan.progress != reading.progress:
            return ""
        since = self._state.snapshots.delta(reading.snapshot, self._recorder.head)
        return next((c.path for c in since if not (c.only_folder or is_byproduct(c.path))), "")

    async def _check_invariants(self, head: int, suspects: Sequence[Step]) -> None:
        for command in self._current.written().contract.invariants:
            done = await self._benches.check(command, head)
            await self._breaches.note("invariant", command, done, head, suspects)

    async def _check_again(self, head: int) -> None:
        contract = self._current.written().contract
        self._breaches.close_restored()
        for rule, commands in (
            ("invariant", contract.invariants),
            ("acceptance", contract.acceptance),
        ):
            for command in commands:
                known = self._breaches.standing(rule, command)
                if known and self._findings.last_seen(known.id) != head:
                    done = await self._benches.check(command, head)
                    await self._breaches.note(rule, command, done, head, ())

    async def _measure(self, plan: Plan, head: int) -> tuple[bool | None, ...]:
        """The acceptance commands that are quick. One that was ever too slow is not tried again."""
        commands = self._current.written().contract.acceptance
        earlier = [reading.passing for reading in plan.readings if reading.passing]
        passing: list[bool | None] = []
        for position, command in enumerate(commands):
            code = None
            if self._settings.quick_s and all(each[position] is not None for each in earlier):
                done = await self._benches.check(command, head, timeout_s=self._settings.quick_s)
                code = done.code
            passing.append(None if code is None else code == 0)
        return tuple(passing)

    def _with_reading(self, reading: Reading, steps: Sequence[Step]) -> Plan:
        plan = self._current.plan
        situation = gather(self._state.catalog, plan)
        side_effects = []
        for step in steps:
            if plan.step(step.id).ended_at != step.ended_at:
                continue
            own = [f for f in situation.findings if situation.culprit(f) == plan.step(step.id)]
            misses = self._misses(step)
            side_effects += [finding.id for finding in own]
            plan = with_dependencies(plan, progress.learned(plan, step, own))
            plan = with_step(plan, step.id, checked=True, misses=misses)
            plan = replace(plan, clean=0 if own or misses else plan.clean + 1)
        # The first step does not wait for the reading of the start, and may have ended by now.
        is_start = not (plan.readings or reading.progress)
        reading = replace(
            reading,
            steps=tuple(step.id for step in steps),
            findings=0 if is_start else len(situation.findings),
            side_effects=tuple(side_effects[:_MAX_LISTED]),
        )
        readings = (*plan.readings, reading)
        return replace(plan, readings=readings[:1] + readings[1:][-_MAX_READINGS:])

    def _misses(self, step: Step) -> tuple[str, ...]:
        if undeclared := progress.undeclared(step):
            return (f"It also changed {', '.join(undeclared[:3])}.",)
        reviews = filter(None, map(self._state.catalog.review_of, step.actions[-_MAX_LISTED:]))
        # Harm has its own answer, and a plan's commands are judged by what the step declares.
        return tuple(miss for r in reviews for miss in r.misses if miss.startswith("It took"))[:3]
