"""Checks plans against the workspace, and begins, resumes and stops them."""

import os
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from knockon.adaptation.plans.decide.revising import unverified, with_step
from knockon.adaptation.plans.file.reading import Written, read_plan
from knockon.adaptation.plans.file.validation import Vetted, WorkspaceView, vet
from knockon.adaptation.plans.run.checks import Assessor, Breaches
from knockon.adaptation.plans.run.copies import StepCopies
from knockon.adaptation.plans.run.current import CurrentPlan
from knockon.adaptation.plans.run.loop import PlanLoop
from knockon.adaptation.plans.run.policy import PlanPolicy
from knockon.adaptation.plans.run.steps import Executor, leaves_copy
from knockon.adaptation.plans.scope import Bounds
from knockon.adaptation.rollback import Adaptations
from knockon.codemap.imports import Dependents
from knockon.errors import KnockonError, NotFoundError
from knockon.processes.liveness import is_alive
from knockon.runtime.runtime import Runtime
from knockon.schemas.plans import PLAN, Plan, Step
from knockon.schemas.records import Action, number
from knockon.schemas.tree import Change
from knockon.threads import in_thread
from knockon.workspace.blobs.encoding import digest

Driver = Literal["run", "agent"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Opened:
    """The result of beginning or resuming a plan."""

    plan: Plan | None
    """`None` if it has faults."""
    vetted: Vetted | None = None
    """`None` if it was resumed."""


class Plans:
    """Begins and ends plans. One is live at a time, and `plan_loop.run()` keeps it going."""

    def __init__(self, runtime: Runtime, current: CurrentPlan, adaptations: Adaptations) -> None:
        self._runtime = runtime
        self._state = state = runtime.state
        self._recorder = runtime.recorder
        self._adaptations = adaptations
        self.current = current
        self.copies = copies = StepCopies(runtime, current)
        bounds = Bounds(state.workspace)
        breaches = Breaches(runtime, copies)
        executor = Executor(runtime, copies, bounds)
        assessor = Assessor(runtime, copies, breaches, executor)
        self.plan_loop = PlanLoop(runtime, copies, executor, assessor, breaches, adaptations)
        self.policy = PlanPolicy(runtime, current, bounds, breaches, assessor, self.plan_loop)

    def find(self, name: str) -> Plan:
        if name != "latest":
            return self._state.catalog.plan(name)
        if self.current.latest is None:
            raise NotFoundError("There is no plan here yet. `knockon plan run FILE` runs one.")
        return self.current.latest

    async def check(
        self,
        text: str,
        driver: Driver,
        *,
        environ: Mapping[str, str] = os.environ,
        finished: Collection[str] = (),
    ) -> Vetted:
        runtime, state = self._runtime, self._state
        await runtime.refresher.refresh(full=True)
        interpreter = await runtime.project.interpreter()
        tree = dict(self._recorder.tracker.tree)
        context = runtime.predictor.context()
        roots = runtime.project.roots_of(interpreter, tree)
        tools = os.path.dirname(interpreter.executable)

        def risk(command: str, writes: Sequence[str]) -> float:
            words = ["writes", "unseen-edit", *(f"path:{path}" for path in writes[:5])]
            return runtime.reviewer.model.chance(words)

        def work() -> Vetted:
            dependents = Dependents(tree, roots, runtime.codemap.outline)
            dependents.catch_up()
            site = WorkspaceView(
                dependents=dependents,
                read=state.blobs.get,
                context=context,
                path=os.pathsep.join([tools, environ.get("PATH", os.defpath)]),
                risk=risk,
            )
            return vet(text, site, driver=driver, finished=finished)

        return await in_thread(work)

    async def open(
        self,
        text: str,
        driver: Driver,
        *,
        file: str = "",
        pid: int | None = None,
        environ: Mapping[str, str] | None = None,
        afresh: bool = False,
    ) -> Opened:
        """Begin a plan, or resume it if it is the unfinished one."""
        environ, content = environ or os.environ, text.encode("utf-8", "backslashreplace")
        self._runtime.project.require_checks()
        async with self.plan_loop.lock:
            earlier, written = self.current.latest, read_plan(text)[0]
            is_same_goal = bool(earlier and written and self._has_goal(earlier, written))
            if earlier and earlier.is_live:
                self._require_free(earlier, is_same_goal=is_same_goal)
                await self.plan_loop.halt()
            await self._runtime.refresher.refresh(full=True)
            earlier, kept = self.current.latest, {}
            if earlier and written and is_same_goal and earlier.state != "completed" and not afresh:
                kept = self._kept(earlier, written)
                is_whole = all(s.id in kept for s in earlier.steps if _is_own_work(s))
                is_same = (earlier.source, earlier.driver) == (digest(content), driver)
                if is_same and is_whole and earlier.ended is None:
                    return Opened(plan=self._resume(earlier, pid, environ))
            vetted = await self.check(text, driver, environ=environ, finished=kept.keys())
            if vetted.written is None:
                return Opened(plan=None, vetted=vetted)
            if earlier and earlier.ended is None:
                note = "Another plan took its place."
                await self.plan_loop.end(
                    "plan.stopped", replace(earlier, state="stopped", note=note)
                )
            plan = await self._begin(vetted.written, content, driver, file, kept)
            return Opened(plan=self._resume(plan, pid, environ), vetted=vetted)

    async def stop(self, *, interrupt: bool = False, undo: bool = False) -> Plan:
        async with self.plan_loop.lock:
            if self.find("latest").ended is None:
                await self.plan_loop.halt()
                plan = self.current.plan
                if interrupt and plan.driver == "run":
                    self.plan_loop.drive_for(None)
                    note = "It was interrupted. Run it again to resume."
                    if plan.state == "running":
                        plan = replace(plan, state="interrupted", note=note)
                    return self.current.save("plan.interrupted", plan)
                note = "The operator stopped it."
                await self.plan_loop.end("plan.stopped", replace(plan, state="stopped", note=note))
            if undo:
                await self._undo_all()
            return self.current.plan

    async def _undo_all(self) -> None:
        steps = {name: step.id for step in self.current.plan.steps for name in step.actions}
        shortfall = ""
        for name in sorted(steps, key=number, reverse=True):
            undone = await self._runtime.undoer.undo(name, for_plan=True)
            if not (undone.action or undone.is_needless):
                raise KnockonError(f"{undone.explanation} Later ones were undone.")
            shortfall = shortfall or undone.shortfall
            step = self.current.plan.step(steps[name])
            left = tuple(each for each in step.actions if each != name)
            plan = with_step(self.current.plan, step.id, actions=left, state="rolled_back")
            note = f"The operator took its work back. {shortfall}".strip()
            self.current.save(
                "plan.undone", replace(plan, state="stopped", accepted=None, note=note)
            )

    def _has_goal(self, plan: Plan, written: Written) -> bool:
        return plan.contract.goal == self._state.redactor.text(written.contract.goal)

    def _require_free(self, plan: Plan, *, is_same_goal: bool) -> None:
        is_taken = is_alive(self.plan_loop.driver) if plan.driver == "run" else not is_same_goal
        if is_taken:
            raise KnockonError(
                f"The plan {plan.id} ({plan.contract.goal[:100]}) is still {plan.state}. "
                "Wait for it, or end it with `knockon plan stop`."
            )

    def _kept(self, earlier: Plan, written: Written) -> dict[str, Step]:
        """Its finished steps that are the same in `written`, and whose changes are still there."""
        now = {step.id: step for step in written.steps}
        then = {step.id: step for step in self.current.written(earlier).steps}
        done = [step for step in earlier.steps if _is_own_work(step)]
        in_effect = self._still_in_effect(earlier)
        gone = {step.id for step in done if step.actions and in_effect.isdisjoint(step.actions)}
        return {
            step.id: step
            for step in done
            if step.id in now and _essence(now[step.id]) == _essence(then[step.id])
            if step.id not in gone and (step.actions or not gone)
        }

    def _still_in_effect(self, plan: Plan) -> set[str]:
        """Its actions with a file that has not been put back to before them.

        A scratch file, which a later step took away, shows nothing. An action that has only such
        files is in effect as long as all the others are.
        """
        catalog, tree = self._state.catalog, self._recorder.tracker.tree
        by_path: dict[str, list[tuple[str, Change]]] = {}
        for name in sorted((name for step in plan.steps for name in step.actions), key=number):
            for change in self._state.snapshots.changes_in(catalog.snapshots_of(name)):
                by_path.setdefault(change.path, []).append((name, change))
        in_effect, evident = set(), set[str]()
        for path, edits in by_path.items():
            now = tree.get(path)
            if now == edits[0][1].before == edits[-1][1].after:
                continue
            evident.update(name for name, _ in edits)
            for name, change in edits:
                if now == change.before and now != edits[-1][1].after:
                    break
                in_effect.add(name)
        everything = {name for edits in by_path.values() for name, _ in edits}
        return everything if in_effect == evident else in_effect

    async def _begin(
        self, written: Written, content: bytes, driver: Driver, file: str, kept: Mapping[str, Step]
    ) -> Plan:
        state, earlier = self._state, self.current.latest
        name = state.log.next_id(Plan)
        goal = state.redactor.summary(written.contract.goal, 500)
        session = await self._runtime.sessions.join(PLAN, name, intent=goal)

        def prepared(step: Step) -> Step:
            if old := kept.get(step.id):
                return replace(old, after=step.after, note="It was done in an earlier run.")
            return replace(step, in_place=step.in_place or leaves_copy(step, state.workspace))

        return Plan(
            id=name,
            driver=driver,
            source=state.blobs.put(content),
            file=file[:1000],
            session=session.id,
            contract=written.contract,
            steps=tuple(map(prepared, written.steps)),
            baseline=earlier.baseline if earlier and kept else self._recorder.head,
            first_action=number(state.log.next_id(Action)),
            started=time.time(),
        )

    def _resume(self, plan: Plan, pid: int | None, environ: Mapping[str, str]) -> Plan:
        self.plan_loop.drive_for(pid or os.getpid())
        self._runtime.scheduler.activate()
        self.plan_loop.wake()
        plan = replace(unverified(plan), policy=self._adaptations.policy)
        if plan.state == "interrupted":
            plan = replace(plan, state="paused" if plan.until else "running", note="")
        return self.current.resume(plan, environ)


def _is_own_work(step: Step) -> bool:
    return step.state == "done" and step.origin == "plan"


def _essence(step: Step) -> tuple[str, str]:
    return (step.run or step.intent, step.done_when)
