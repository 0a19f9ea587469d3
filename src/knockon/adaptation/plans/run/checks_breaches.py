"""Findings for what breaks a plan's contract: its scope, an invariant, or acceptance."""

import time
from collections.abc import Sequence
from functools import partial

from knockon.adaptation.plans.run.copies import StepCopies, verdict
from knockon.adaptation.plans.scope import breach
from knockon.processes.runner import Finished
from knockon.runtime.checking.findings import Findings
from knockon.schemas.observations import Sighting, fingerprint
from knockon.schemas.plans import PLAN, Contract, Step
from knockon.schemas.records import Action, Cause, Experiment, Finding
from knockon.schemas.tree import Change
from knockon.threads import in_thread
from knockon.workspace.undo.plan_tracks import plan_without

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
            if (
                finding.sighting.rule == "scope"
                and self._findings.last_seen.get(finding.id) != head
            ):
                since = self._state.history.delta(finding.absent_at, head)
                if any(change.path == finding.sighting.path for change in since):
                    self._findings.last_seen[finding.id] = head
                else:
                    restored.append(finding)
        self._findings.close(restored, [], head)

    def close_all(self) -> None:
        self._findings.close([], self.live(), self._recorder.head)

    def are_stale(self, names: Sequence[str]) -> bool:
        """Whether one of these findings is of a check that has not run on the tree as it is."""
        checks = (f.id for f in self.live() if f.id in names and f.sighting.rule != "scope")
        return any(self._findings.last_seen.get(name) != self._recorder.head for name in checks)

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
            self._findings.last_seen[known.id] = head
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
                    partial(plan_without, state.history, state.blobs, own, head, bench.mirror.tree)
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
