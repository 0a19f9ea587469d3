"""The latest plan, kept in step with the log."""

import math
import os
import shlex
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from knockon.adaptation.plans.decide import progress, situation
from knockon.adaptation.plans.decide.revising import with_step
from knockon.adaptation.plans.file.reading import Written, read_plan
from knockon.conditions import Condition
from knockon.errors import KnockonError
from knockon.runtime.state import State
from knockon.schemas.events import EventType, Fact
from knockon.schemas.plans import Plan, Spent, Step
from knockon.schemas.records import Action, Session, number


class CurrentPlan:
    """The latest plan and what it has spent. Every change to a plan is logged through here."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.latest = state.catalog.last_plan()
        self.seq = state.log.last_seq
        """Where the log stood when the plan last changed."""
        self.changed = Condition()
        self.environ: Mapping[str, str] = os.environ
        """That of whoever started the plan."""
        self._since = time.monotonic()
        self._actions = 0
        self._tokens: int | None = None
        self._written: tuple[str, Written] | None = None

    @property
    def plan(self) -> Plan:
        assert self.latest
        return self.latest

    @property
    def governing(self) -> Plan | None:
        plan = self.latest
        return plan if plan and plan.is_live and plan.driver == "agent" else None

    def label(self, action: Action) -> Action:
        """`action` with the plan and the step that it belongs to, if any."""
        plan = self.latest
        if not (plan and plan.is_live) or number(action.id) < plan.first_action:
            return action
        if action.session == plan.session:
            step = next((s for s in plan.steps if s.in_place and s.state == "running"), None)
        elif plan.driver == "agent":
            expected = action.prediction.files if action.prediction else ()
            step = situation.step_for(plan, action.changed or expected)
        else:
            return action
        return replace(action, plan=plan.id, step=step.id if step else None)

    def over(self, session: Session) -> Plan | None:
        """The plan that a session runs or is held to, unless it was over before or is given up."""
        plan = self.latest
        if plan is None or plan.session == session.id:
            return plan
        if plan.driver != "agent":
            return None
        is_judged = plan.state in ("failed", "completed")
        return plan if plan.ended is None or (is_judged and plan.ended > session.started) else None

    def resume(self, plan: Plan, environ: Mapping[str, str]) -> Plan:
        """Commit a plan that begins or goes on, with the environment for its commands."""
        is_new = self.latest is None or self.latest.id != plan.id
        self.environ = environ
        return self.save("plan.began" if is_new else "plan.resumed", plan)

    def save(self, kind: EventType, plan: Plan, *along: Fact) -> Plan:
        """Commit the plan with the time that it has run for, and with whatever goes along."""
        now = time.monotonic()
        events = self._state.log.append([*along, (kind, self._timed(plan, now))])
        stored = events[-1].data
        assert isinstance(stored, Plan)
        self.latest, self.seq, self._since = stored, events[-1].seq, now
        self._actions, self._tokens = 0, None
        self.changed.notify()
        return stored

    def amend(self, kind: EventType, step: str, **fields: Any) -> Step:
        return self.save(kind, with_step(self.plan, step, **fields)).step(step)

    def finish_step(self, step: str, head: int, **fields: Any) -> None:
        plan = with_step(self.plan, step, state="done", stumble=None, ended_at=head, **fields)
        self.save("plan.step_ended", replace(plan, progress=plan.progress + 1))

    def spend(self, tokens: int | None = None) -> None:
        """Count one action. It is logged with the plan's next change."""
        self._actions += 1
        if tokens is not None:
            self._tokens = (self._tokens or 0) + tokens

    def tick(self) -> bool:
        """Log that the budget is spent, since decisions know no clock. True if the time is up."""
        now = self._timed(self.plan, time.monotonic())
        if progress.exhausted(now) and not progress.exhausted(self.plan):
            self.save("plan.spent", self.plan)
        return self.plan.spent.minutes >= progress.limits(self.plan).get("minutes", math.inf)

    def written(self, plan: Plan | None = None) -> Written:
        """The plan as its author wrote it. Commands come from here, since the log redacts them."""
        source = (plan or self.plan).source
        if self._written is None or self._written[0] != source:
            written, _ = read_plan(self._state.blobs.get(source).decode())
            if written is None:
                raise KnockonError("The stored plan cannot be read. Run it again with --afresh.")
            self._written = (source, written)
        return self._written[1]

    def unredacted(self, step: Step) -> Step:
        if step.origin == "fixer":
            text = self._state.redactor.text
            for fixer in self._state.config.adaptation.fixers:
                if text(fixer.run) == step.run:
                    files = shlex.join(f"./{path}" for path in step.touches)
                    return replace(step, run=f"set -- {files}\n{fixer.run}")
            raise KnockonError(f"The fixer `{step.run}` is no longer configured.")
        own = next((each for each in self.written().steps if each.id == step.id), step)
        return replace(step, run=own.run, done_when=own.done_when)

    def _timed(self, plan: Plan, now: float) -> Plan:
        known = self.latest
        if not (known and known.id == plan.id):
            return plan
        tokens = [each for each in (known.spent.tokens, self._tokens) if each is not None]
        running_s = now - self._since if known.state == "running" else 0
        spent = Spent(
            minutes=known.spent.minutes + running_s / 60,
            actions=known.spent.actions + self._actions,
            tokens=sum(tokens) if tokens else None,
        )
        return replace(plan, spent=spent)
