"""Holds an attached agent to a loaded plan, and tells it how the plan stands."""

from dataclasses import dataclass, replace

from knockon.adaptation.plans import text as briefing
from knockon.adaptation.plans.decide import situation
from knockon.adaptation.plans.decide.revising import with_step
from knockon.adaptation.plans.run.checks import Assessor, Breaches
from knockon.adaptation.plans.run.current import CurrentPlan
from knockon.adaptation.plans.run.loop import PlanLoop
from knockon.adaptation.plans.scope import Bounds, breach
from knockon.errors import KnockonError, NotFoundError
from knockon.gate.ruling import Ruling
from knockon.runtime.calls.feedback import own_command
from knockon.runtime.recording.actions import Call, subscribe_to_call_ends
from knockon.runtime.recording.recording import MAX_LISTED_PATHS
from knockon.runtime.runtime import Runtime
from knockon.schemas.plans import Plan, Step
from knockon.schemas.records import Action, Prediction, Session, number

_MAX_NEWS = 2


@dataclass(frozen=True, slots=True)
class _Told:
    """What one session has heard of a plan."""

    plan: str
    adaptation: int = 0
    next_step: str = ""


class PlanPolicy:
    """The `Policy` of a loaded plan."""

    def __init__(
        self,
        runtime: Runtime,
        current: CurrentPlan,
        bounds: Bounds,
        breaches: Breaches,
        assessor: Assessor,
        plan_loop: PlanLoop,
    ) -> None:
        self._bounds = bounds
        self._breaches = breaches
        self._assessor = assessor
        self._plan_loop = plan_loop
        self._sessions = runtime.sessions
        self._state, self._recorder, self._current = runtime.state, runtime.recorder, current
        self._told: dict[str, _Told] = {}
        self.command = own_command()
        subscribe_to_call_ends(self._state.log, self._note_call)

    def at_prompt(self, session: Session) -> str:
        return self._news(session.id)

    def restrict(self, ruling: Ruling) -> Ruling:
        """Deny a call that plainly writes outside the scope, unless it may be mending that."""
        plan = self._current.governing
        if plan and ruling.writes:
            known, tree = self._breaches.paths_out_of_scope(), self._recorder.tracker.tree
            for path in ruling.writes[:MAX_LISTED_PATHS]:
                if path not in known and self._bounds.would_break(plan.contract, path, tree):
                    why = breach(plan.contract, path) or "is off limits"
                    reason = (
                        f"It would change {path}, which {why}. If the goal needs that, stop and "
                        "ask the operator to load a wider plan."
                    )
                    return replace(ruling, decision="deny", reason=reason)
        return ruling

    async def veto(self, session: Session, call: Call, prediction: Prediction) -> str:
        plan = self._current.governing
        may_write = prediction.files or not prediction.exact
        if not (plan and plan.state == "paused" and may_write) or "knockon" in prediction.kind:
            return ""
        return f"{briefing.next_step(plan, self.command)} This call did not run. Tell the user."

    def before(self, session: Session) -> str:
        return ""

    async def after(self, action: Action, wait_s: float) -> str:
        if self._current.governing:
            if action.changed or self._recorder.head != action.before:
                await self._plan_loop.rest(wait_s)
        elif action.session not in self._told:
            return ""
        return self._news(action.session or "")

    async def at_stop(self, session: Session) -> str:
        if not (self._current.governing and self._sessions.has_worked_anywhere(session)):
            return self._news_of_undos(session)
        for step in self._current.plan.steps:
            if _ends_by_word(step) and (step.actions or step.origin == "repair"):
                self._current.finish_step(step.id, self._recorder.head)
        self._plan_loop.wake()
        await self._plan_loop.rest(self._state.config.stop_wait_s, wholly=True)
        plan = self._current.plan
        if plan.state != "running":
            return self._news_of_undos(session)
        self._told[session.id] = replace(self._told.get(session.id, _Told(plan.id)), next_step="")
        return self._news(session.id)

    async def declare_done(self, name: str) -> tuple[bool, str]:
        """The agent's word ends a step only where the step has no check of its own."""
        plan = self._current.governing
        if plan is None:
            raise KnockonError(
                "No plan is loaded. The operator loads one with `knockon plan load`."
            )
        if name and all(step.id != name for step in plan.steps):
            known = ", ".join(step.id for step in plan.steps[:20])
            raise NotFoundError(f"The plan has no step {name[:100]!r}. Its steps are {known}.")
        await self._plan_loop.rest(self._state.config.wait_s)
        plan, head = self._current.plan, self._recorder.head
        step = plan.step(name) if name else situation.current(plan)
        refusal = ""
        if step and step.is_open and plan.is_live:
            if step.run or plan.state == "paused":
                refusal = f"{step.id} is run by Knockon." if step.run else "The plan is paused."
            elif (step.done_when or step.mends) and not await self._assessor.is_done(step, head):
                lack = f"`{step.done_when}` fails" if step.done_when else "its findings are open"
                refusal = f"{step.id} is not done: {lack}."
            elif self._current.plan.step(step.id).is_open and self._current.plan.is_live:
                self._current.finish_step(step.id, head)
        self._plan_loop.wake()
        await self._plan_loop.rest(self._state.config.wait_s)
        plan = self._current.plan
        is_done = bool(step and plan.step(step.id).state in situation.FINISHED)
        following = briefing.next_step(plan, self.command) or "Knockon is checking the work."
        return is_done and not refusal, f"{refusal} {following}".strip()

    def _note_call(self, action: Action) -> None:
        plan = self._current.governing
        if not (plan and action.plan == plan.id) or action.session == plan.session:
            return
        self._current.spend(action.tokens)
        own = [s for s in self._state.catalog.snapshots_of(action.id) if not s.arrival]
        changes = self._state.snapshots.changes_in(own)
        is_counted = any(action.id in step.actions for step in plan.steps)
        if changes and not is_counted:
            if action.step:
                self._credit(plan, plan.step(action.step), action)
            if outside := self._bounds.broken_by(plan.contract, changes):
                self._breaches.of_scope(plan.contract, action, outside)
            self._breaches.close_restored()
        self._plan_loop.wake()

    def _news(self, session: str) -> str:
        """What this session has not heard yet: at first, the terms of the plan."""
        plan, told = self._current.latest, self._told.get(session)
        if plan is None or plan.driver != "agent" or (told is None and not plan.is_live):
            return ""
        lines = []
        if told is None or told.plan != plan.id:
            told = _Told(plan.id)
            lines.append(briefing.terms(plan))
        unheard = []
        for adaptation in self._state.catalog.adaptations(plan.id, after=told.adaptation):
            if adaptation.state == "decided":
                break
            told = replace(told, adaptation=number(adaptation.id))
            unheard.append((bool(adaptation.undo), briefing.news(adaptation, self.command)))
        undos = [text for is_undo, text in unheard if is_undo and text]
        others = [text for is_undo, text in unheard if text and not is_undo]
        room = _MAX_NEWS - 1 if undos else _MAX_NEWS
        lines += [*undos[-_MAX_NEWS:], *others[-room:]]
        step = briefing.next_step(plan, self.command)
        if step and (step != told.next_step or undos):
            told = replace(told, next_step=step)
            lines.append(step)
        self._told[session] = told
        if not plan.is_live:
            del self._told[session]
        return "\n".join(lines)

    def _news_of_undos(self, session: Session) -> str:
        """An agent may stop, but not before it has heard that some of its work was undone."""
        if (told := self._told.get(session.id)) is None:
            return ""
        unheard = self._state.catalog.adaptations(told.plan, after=told.adaptation)
        has_lost_work = any(each.undo and each.state == "applied" for each in unheard)
        return self._news(session.id) if has_lost_work else ""

    def _credit(self, plan: Plan, step: Step, action: Action) -> None:
        """A write for another step ends one that has no check of its own."""
        now = situation.current(plan)
        if now and now.id != step.id and _ends_by_word(now) and now.actions:
            self._current.finish_step(now.id, action.before)
        plan = with_step(
            self._current.plan,
            step.id,
            actions=(*step.actions, action.id),
            changed=tuple(dict.fromkeys([*step.changed, *action.changed]))[:MAX_LISTED_PATHS],
            began_at=step.began_at or action.before,
            attempts=step.attempts or 1,
            met=False,
        )
        if step.state == "pending":
            plan = with_step(plan, step.id, state="running")
        elif step.state == "done":
            plan = with_step(plan, step.id, checked=False, ended_at=self._recorder.head)
            plan = replace(plan, progress=plan.progress + 1)
        self._current.save("plan.step_advanced", plan)


def _ends_by_word(step: Step) -> bool:
    return step.state == "running" and not (step.run or step.done_when or step.mends)
