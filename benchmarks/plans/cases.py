"""Draws a plan, and establishes with a plain shell, and no Knockon, what is true of it."""

import json
import os
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from benchmarks.attribution.cases import UnsuitableError
from benchmarks.plans import refactors
from benchmarks.plans.refactors import CHAINS, STALE, Codebase, Job, Maker, Step
from benchmarks.plans.scripts import both
from benchmarks.support.checkouts import Checkout
from benchmarks.support.faults import find_fault
from benchmarks.support.plain import file_of, run_limited, survey
from benchmarks.support.redrawing import first_sound

ORDERING = ("fails", "invariant", "tests", "silent")
KINDS = ("clean", *ORDERING, "harmful", "obsolete", "mixed", "needed", "missing")
SHORTEST, LONGEST = 4, 8
_ATTEMPTS = 40
_LIMIT_S = 60


@dataclass(slots=True, kw_only=True)
class Case:
    kind: str
    suite: str
    """The one test file that acceptance and the pytest observer run."""
    setup: list[str]
    steps: list[Step]
    """As written."""
    oracle: list[Step]
    """The good ones, in an order that works."""
    guarded: set[str]
    """The steps that have a `done_when`."""
    invariants: list[str]
    goals: list[str]
    early: dict[str, str]
    """The symptom of each step that is written before one that it needs."""
    savable: bool = False
    redrawn: list[str] = field(default_factory=list)
    """Why earlier draws were not used. Knockon never saw them."""

    @property
    def tests(self) -> str:
        return f"python -m pytest -q {self.suite}"

    @property
    def acceptance(self) -> list[str]:
        return [self.tests, *self.goals]

    def text(self, exists: Callable[[str], bool]) -> str:
        """All that Knockon is told: no roles, and no need of a step that is written later."""
        steps: list[dict[str, object]] = []
        made: set[str] = set()
        creators = {path: s.id for s in reversed(self.oracle) for path in s.touches}
        for step in self.steps:
            new = [p for p in step.touches if not exists(p) and creators.get(p, step.id) == step.id]
            entry = {"id": step.id, "intent": step.intent, "run": step.run, "touches": step.touches}
            entry |= {"creates": new, "after": [each for each in step.needs if each in made]}
            steps.append(entry | ({"done_when": step.proof} if step.id in self.guarded else {}))
            made.add(step.id)
        contract = {
            "goal": "Carry out these refactors and keep the tests passing",
            "scope": ["src/**", "tests/**", "docs/**", "README*"],
            "acceptance": self.acceptance,
            "invariants": self.invariants,
        }
        return json.dumps(contract | {"steps": steps}, indent=2)


def environment(checkout: Checkout) -> dict[str, str]:
    return {**os.environ, "PATH": f"{checkout.python.parent}{os.pathsep}{os.environ['PATH']}"}


def passes(checkout: Checkout, command: str, *, bytecode: bool = True) -> bool:
    env = environment(checkout) | ({} if bytecode else {"PYTHONDONTWRITEBYTECODE": "1"})
    return run_limited(("sh", "-c", command), checkout.root, _LIMIT_S, env)[0] == 0


def set_out(checkout: Checkout, case: Case) -> None:
    checkout.reset()
    for command in case.setup:
        _require(passes(checkout, command), "the earlier work could not be done")


def generate(checkout: Checkout, kind: str, key: str, variant: int) -> Case:
    """A verified plan. The checkout must be pristine, and is left so."""

    def draw(attempt: int) -> Case:
        case = _draw(checkout, kind, f"plan-{key}-{kind}-{attempt}", variant)
        case.savable = _establish(checkout, case)
        return case

    case, redrawn = first_sound(checkout, draw, attempts=_ATTEMPTS, what=f"{kind} plan")
    case.redrawn = redrawn
    return case


def _draw(checkout: Checkout, kind: str, key: str, variant: int) -> Case:
    rng = random.Random(f"{checkout.release.pin} {key}")
    troubles = [kind]
    if kind == "mixed":
        troubles = [rng.choice(ORDERING), *rng.sample(("harmful", "obsolete"), rng.randint(1, 2))]
    calls = survey(checkout).calls
    fault = find_fault(checkout, key) if {"harmful", "needed"} & set(troubles) else None
    suite = file_of(fault.test if fault else rng.choice(sorted(calls)))
    codebase = Codebase(
        package=checkout.release.name,
        suite=suite,
        files=checkout.files(),
        reached=sorted({p for test in calls if file_of(test) == suite for p in calls[test]}),
        read=checkout.pristine,
        rng=rng,
    )
    has_invariant = "invariant" in troubles or rng.random() < 0.6
    jobs = [refactors.plant(codebase, fault.splice)] if fault else []
    orders: dict[int, list[Step]] = {}
    early: dict[str, str] = {}
    if kind == "needed":
        jobs = [_entangle(jobs[0], _one_of(codebase, CHAINS))]
    if "obsolete" in troubles:
        jobs.append(STALE[variant % len(STALE)](codebase))
    if troubles[0] in ORDERING:
        symptoms = {"invariant": ["import"], "tests": ["tests"] + ["import"] * (not has_invariant)}
        job, at, before = _hazard(codebase, symptoms.get(troubles[0], troubles[:1]))
        order = orders[len(jobs)] = list(job.steps)
        order.insert(before, order.pop(at))
        early[job.steps[at].id] = troubles[0]
        jobs.append(job)
    if kind == "missing":
        jobs.append(_doom(_one_of(codebase, CHAINS), keep_first=False))
    fillers = (*CHAINS, refactors.explain, *[refactors.rename_abruptly] * (not has_invariant))
    length = rng.randint(SHORTEST, LONGEST - 2)
    while sum(len(job.steps) for job in jobs) < length:
        jobs.append(_one_of(codebase, fillers))
    steps = _interleave([orders.get(n, job.steps) for n, job in enumerate(jobs)], rng)
    touched = {path for step in steps for path in step.touches if path.startswith("src/")}
    modules = [p[4:-3].replace("/", ".") for p in sorted(touched) if checkout.pristine(p)]
    imports = ", ".join(sorted({codebase.package, *(m.removesuffix(".__init__") for m in modules)}))
    return Case(
        kind=kind,
        suite=suite,
        setup=[command for job in jobs for command in job.setup],
        steps=steps,
        oracle=[step for job in jobs for step in job.steps if step.role == "good"],
        guarded={s.id for s in steps if rng.random() < (0.75 if s.role == "obsolete" else 0.4)},
        invariants=[f"python -c 'import {imports}'"] * has_invariant,
        goals=[goal for job in jobs if (goal := _goal(job))],
        early=early,
    )


def _goal(job: Job) -> str:
    """Acceptance does not ask for a lone good step, so that one can be lost without failing it."""
    if len(job.steps) == 1 and job.steps[0].role in ("good", "harmful"):
        return ""
    return both(*(step.proof for step in job.steps))


def _one_of(codebase: Codebase, makers: Sequence[Maker]) -> Job:
    for maker in codebase.rng.sample(makers, len(makers)):
        with suppress(UnsuitableError):
            return maker(codebase)
    raise UnsuitableError("no job suits the suite")


def _hazard(codebase: Codebase, symptoms: Sequence[str]) -> tuple[Job, int, int]:
    for _ in range(_ATTEMPTS):
        trial = replace(codebase, taken=set(codebase.taken), words=set(codebase.words))
        job = _one_of(trial, CHAINS)
        if pairs := [pair for symptom, *pair in job.hazards if symptom in symptoms]:
            codebase.taken, codebase.words = trial.taken, trial.words
            at, before = codebase.rng.choice(pairs)
            return job, at, before
    raise UnsuitableError("no job has such an ordering fault")


def _doom(job: Job, *, keep_first: bool) -> Job:
    first, *rest = job.steps
    return Job([first] * keep_first + [replace(step, role="doomed") for step in rest])


def _entangle(harm: Job, job: Job) -> Job:
    """The job's first step, which acceptance needs, also plants the fault."""
    (bad,), (first, *rest) = harm.steps, job.steps
    touches = sorted({*first.touches, *bad.touches})
    first = replace(first, run=both(first.run, bad.run), touches=touches, role="harmful")
    return _doom(Job([first, *rest]), keep_first=True)


def _interleave(orders: Sequence[Sequence[Step]], rng: random.Random) -> list[Step]:
    queues = [list(order) for order in orders]
    turns = [queue for queue in queues for _ in queue]
    rng.shuffle(turns)
    return [queue.pop(0) for queue in turns]


def _establish(checkout: Checkout, case: Case) -> bool:
    """Whether the oracle reaches acceptance. Each planted trouble has to be real."""

    def holds(*commands: str) -> bool:
        return all(passes(checkout, command, bytecode=False) for command in commands)

    def take(steps: Sequence[Step]) -> None:
        set_out(checkout, case)
        for step in steps:
            holds(step.run)

    take([])
    _require(holds(case.tests, *case.invariants), "the tests fail at the start")
    for step in case.oracle:
        _require(not holds(step.proof), "a good step had nothing to do")
        _require(holds(step.run, step.proof, *case.invariants), "a good step failed")
    kept = [step.proof for step in case.steps if step.role in ("good", "obsolete")]
    _require(holds(case.tests, *kept), "the good steps do not go together")
    savable = holds(*case.goals)
    _require(savable == (case.kind not in ("needed", "missing")), "the goal is not as planned")
    for step in case.steps:
        if step.role in ("harmful", "obsolete"):
            take(case.oracle)
            ran = holds(step.run)
            _require(ran or step.role == "obsolete", "the fault could not be planted")
            _require(not (ran and holds(case.tests)), f"the {step.role} step did no harm")
        if symptom := case.early.get(step.id):
            take([s for s in case.steps[: case.steps.index(step)] if s.role == "good"])
            # A rename that is half done would break the tests whatever this step does.
            _require(symptom != "tests" or holds(case.tests), "the tests were failing already")
            checks = (step.run, step.proof), case.invariants, [case.tests]
            if symptom in ("fails", "silent"):
                is_real = holds(step.run) == (symptom == "silent") and not holds(step.proof)
            else:
                broken = next((n for n, each in enumerate(checks) if not holds(*each)), None)
                is_real = broken == (1 if symptom == "invariant" else 2)
            _require(is_real, "the early step had another symptom")
    if case.kind == "clean":
        set_out(checkout, case)
        is_smooth = all(holds(step.run, step.proof, *case.invariants) for step in case.steps)
        _require(is_smooth and holds(*case.acceptance), "the written order does not work")
    elif not savable:
        take(case.steps)
        _require(not holds(*case.acceptance), "the written order works")
    return savable


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise UnsuitableError(otherwise)
