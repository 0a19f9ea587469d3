"""Whatever happens to a plan, its adaptations keep it acyclic, inside its contract and finite."""

from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from knockon.adaptation.plans.decide.engine import decide
from knockon.adaptation.plans.decide.revising import concluded, helped, revised, with_step
from knockon.adaptation.plans.decide.situation import (
    Situation,
    is_check_due,
    is_verified,
    live,
    startable,
    unchecked,
)
from knockon.adaptation.plans.scope import breaches
from knockon.schemas.observations import Sighting
from knockon.schemas.plans import (
    REVISIONS,
    Budget,
    Contract,
    Fixer,
    Footing,
    Plan,
    Policy,
    Reading,
    Step,
    Stumble,
)
from knockon.schemas.records import Cause, Checkpoint, Finding

FILES = ["src/a.py", "src/b.py", "src/c.py", "lib/d.py"]
MAX_TURNS = 500
MAX_APPROVALS = 5


@st.composite
def plans(draw):
    driver, steps = draw(st.sampled_from(["run", "run", "agent"])), []
    for n in range(draw(st.integers(1, 7))):
        files = tuple(draw(st.sets(st.sampled_from(FILES[:3]), max_size=2).map(sorted)))
        steps.append(
            Step(
                id=f"s{n}",
                intent="Work",
                touches=files,
                creates=files[: draw(st.integers(0, 1))],
                after=tuple(step.id for step in steps if draw(st.integers(0, 3)) == 0),
                run="work" if driver == "run" or draw(st.booleans()) else "",
                done_when=draw(st.sampled_from(["", "check"])),
                footing=Footing(writes=files, opaque=not files, risk=draw(st.floats(0, 1))),
            )
        )
    contract = Contract(
        goal="Goal",
        scope=("src/**",),
        acceptance=("accept",),
        adapt=draw(st.just(REVISIONS) | st.sets(st.sampled_from(REVISIONS)).map(tuple)),
        rollback=draw(st.sampled_from(["undo", "undo", "escalate"])),
        budget=Budget(actions=draw(st.none() | st.integers(1, 10))),
    )
    policy = Policy(
        mode=draw(st.sampled_from(["advise", "enforce"])),
        retries=draw(st.integers(0, 3)),
        revisions=draw(st.sampled_from([0, 2, 30])),
        rollbacks=draw(st.sampled_from([0, 1, 10])),
        clean_steps=1,
        fixers=(Fixer(observer="ruff", run="fix"),),
    )
    return Plan(
        id="p1",
        driver=driver,
        source="",
        session="s1",
        contract=contract,
        steps=tuple(steps),
        policy=policy,
        baseline=1,
        first_action=1,
        started=0,
    )


class World:
    """Stands in for the runtime, with every outcome drawn at random."""

    def __init__(self, plan, random):
        self.plan, self.random = plan, random
        self.findings, self.past, self.checkpoint = [], [], None
        self.clock, self.approvals = 1, 0

    def situation(self):
        return Situation(
            plan=self.plan,
            findings=tuple(self.findings),
            past=tuple(self.past),
            checkpoint=self.checkpoint,
        )

    def apply(self, decision):
        is_refused = decision.undo and self.random.random() < 0.2
        decision = replace(
            decision,
            id=f"d{len(self.past) + 1}",
            state="refused" if is_refused else "applied",
            checkpoint="c1" * decision.asks,
        )
        undos = [f"a{self.tick()}"] if decision.undo and not is_refused else []
        if undos and self.random.random() < 0.8:
            self.findings = [f for f in self.findings if f.causes[0].action not in decision.undo]
        self.past.append(decision)
        self.plan, self.checkpoint = revised(self.plan, decision, undos), None
        if decision.asks:
            self.approvals += 1
            answer = "proceed" if self.approvals <= MAX_APPROVALS else "abort"
            facts = {"session": "s1", "call": "", "tool": "", "reason": "", "risk": 0, "opened": 0}
            self.checkpoint = Checkpoint(
                id="c1", trigger="plan", state="answered", answer=answer, **facts
            )

    def go_on(self):
        plan = self.plan
        running = [step for step in plan.steps if step.state == "running"]
        if step := startable(plan):
            fields = {"attempts": step.attempts + 1, "began_at": self.clock}
            self.plan = with_step(plan, step.id, state="running", progress=plan.progress, **fields)
        elif is_check_due(plan, alarmed=False) and (not running or self.chance(0.7)):
            for step in unchecked(plan):
                misses = ("It also changed src/a.py.",) * self.chance(0.2)
                plan = with_step(plan, step.id, checked=True, misses=misses)
            self.read(replace(plan, clean=plan.clean + 1))
        elif running:
            self.end(self.random.choice(running))
        elif ended := concluded(self.situation()):
            self.plan = ended
        else:
            assert not live(plan), "The plan is stuck."
            assert not is_verified(plan), "The plan is stuck."
            self.read(replace(plan, accepted=self.chance(0.5)), final=True)

    def end(self, step):
        plan, action = self.plan, f"a{self.tick()}"
        plan = replace(plan, spent=replace(plan.spent, actions=plan.spent.actions + 1))
        if step.done_when and not (step.met or step.actions) and self.chance(0.2):
            self.plan = with_step(plan, step.id, state="pending", met=True, attempts=0)
        elif step.run and self.chance(0.4):
            kind = self.random.choice(["command", "done_when", "invariant", "scope", "conflict"])
            stumble = Stumble(
                kind=kind, text=f"No '{self.random.choice('abc')}.py'.", action=action
            )
            fields = {"stumble": stumble, "tried_after": step.progress}
            self.plan = with_step(plan, step.id, state="stumbled", **fields)
        else:
            self.findings = [f for f in self.findings if f.id not in step.mends or self.chance(0.2)]
            own = (*step.actions, action) if self.chance(0.9) else step.actions
            self.findings += [self.finding(action)] * (action in own and self.chance(0.4))
            fields = {"actions": own, "changed": step.touches, "ended_at": self.clock}
            plan = with_step(plan, step.id, state="done", stumble=None, **fields)
            self.plan = replace(plan, progress=plan.progress + 1)

    def finding(self, action):
        path = self.random.choice(FILES)
        sighting = Sighting(
            rule="",
            path=path,
            gist="",
            subject=path,
            message=f"No '{self.random.choice('abc')}.py'",
            severity=self.random.choice(["low", "high", "high"]),
        )
        return Finding(
            id=f"f{self.tick()}",
            observer=self.random.choice(["ruff", "pytest", "pytest"]),
            layer="immediate",
            sighting=sighting,
            absent_at=1,
            seen_at=2,
            opened=0,
            replayed=True,
            verdict="confirmed",
            causes=(Cause(action=action, confidence=1, mechanism="", chain=(path,)),),
        )

    def read(self, plan, final=False):
        passing = (plan.accepted,)
        reading = Reading(snapshot=self.clock, progress=plan.progress, final=final, passing=passing)
        self.plan = replace(plan, readings=(*plan.readings, reading))

    def tick(self):
        self.clock += 1
        return self.clock

    def chance(self, share):
        return self.random.random() < share


def assert_sound(plan, first):
    names = [step.id for step in plan.steps]
    assert len(names) == len(set(names))
    assert all(names.index(a) < names.index(step.id) for step in plan.steps for a in step.after)
    assert plan.contract == first.contract
    for written in first.steps:
        step = plan.step(written.id)
        assert (step.run, step.after, step.touches) == (written.run, written.after, written.touches)
    assert not any(breaches(plan.contract, step.touches) for step in plan.steps)
    assert plan.driver == "agent" or all(s.run or not s.is_open for s in plan.steps)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(plans(), st.randoms(use_true_random=True))
def test_any_sequence_of_adaptations_leaves_a_plan_acyclic_within_its_contract_and_finite(
    first, random
):
    world = World(first, random)
    for _ in range(MAX_TURNS):
        if not world.plan.is_live:
            break
        before, situation = world.plan, world.situation()
        if decision := decide(situation):
            assert decision == decide(situation)
            assert decision.evidence or decision.asks or decision.kind in ("warn", "accelerate")
            if decision.subject not in before.allowed:
                assert decision.kind in before.contract.adapt or decision.kind not in REVISIONS
                assert not decision.undo or before.contract.rollback == "undo"
            assert decision.kind != "remove" or before.step(decision.step).met
            world.apply(decision)
        else:
            world.go_on()
        assert_sound(world.plan, first)

    plan, policy = world.plan, first.policy
    assert not plan.is_live
    allowance = len(plan.allowed)
    assert sum(a.kind in ("reorder", "insert") for a in world.past) <= policy.revisions + allowance
    assert sum(bool(a.undo) for a in world.past) <= policy.rollbacks + allowance
    assert all(s.attempts <= policy.retries + 1 + allowance for s in plan.steps if s.run)
    if plan.state == "completed":
        assert plan.accepted
        assert is_verified(plan)
        assert all(plan.step(step.id).state in ("done", "removed") for step in first.steps)
    world.plan = replace(plan, ended=1)
    assert None not in [helped(each, world.situation()) for each in world.past]
