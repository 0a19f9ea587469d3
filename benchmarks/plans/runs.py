"""Runs one plan adaptively, as a fixed list or in a bare shell, and judges the final tree."""

import json
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import psutil

from benchmarks.plans.cases import Case, environment, passes, set_out
from benchmarks.support.checkouts import Checkout
from benchmarks.support.driving import WAIT_S, Daemon, Json, running
from benchmarks.support.plain import run_limited, run_pytest
from knockon.client.state_folder import last_daemon
from knockon.schemas.settings.features import AdaptationSettings

_QUICK_S = AdaptationSettings().quick_s


@dataclass(frozen=True, slots=True, kw_only=True)
class Run:
    claimed: bool = False
    """The runner said that the plan was completed, or that acceptance passed."""
    state: str = ""
    story: list[str] = field(default_factory=list)
    wall_s: float = 0
    cpu_s: float = 0
    decisions: int = 0
    differences: list[str] = field(default_factory=list)

    sound: bool = False
    """In the final tree, acceptance, the invariants and the tests pass when run from here."""
    regressed: bool = False
    lost: list[str] = field(default_factory=list)
    """The good steps, and the work done before the plan, whose change is not in the final tree."""

    @property
    def accepted(self) -> bool:
        return self.claimed and self.sound

    @property
    def is_false_success(self) -> bool:
        return self.claimed and not self.sound


def adaptive(checkout: Checkout, case: Case) -> Run:
    return _under_daemon(checkout, case, _run_plan)


def fixed(checkout: Checkout, case: Case) -> Run:
    return _under_daemon(checkout, case, _run_list)


def bare_s(checkout: Checkout, case: Case) -> float:
    set_out(checkout, case)
    started = time.monotonic()
    for command in (*(step.run for step in case.steps), *case.acceptance):
        passes(checkout, command)
    return time.monotonic() - started


def _under_daemon(
    checkout: Checkout, case: Case, drive: Callable[[Daemon, Checkout, Case], Run]
) -> Run:
    set_out(checkout, case)
    with running(checkout, f"[observers.pytest]\nargs = {json.dumps([case.suite])}\n") as daemon:
        daemon.wait()
        started, spent = time.monotonic(), _cpu_s(daemon)
        run = drive(daemon, checkout, case)
        run = replace(run, wall_s=time.monotonic() - started, cpu_s=_cpu_s(daemon) - spent)
        if drive is _run_plan:
            replayed = daemon.connection.post("/v1/adaptations/replay")
            run = replace(run, decisions=replayed["decisions"], differences=replayed["differences"])
    return _judge(checkout, case, run)


def _run_plan(daemon: Daemon, checkout: Checkout, case: Case) -> Run:
    """Nobody answers a checkpoint, so a plan that stays paused has not reached acceptance."""
    reply = daemon.connection.post(
        "/v1/plans",
        text=case.text(lambda path: (checkout.root / path).exists()),
        file="plan.json",
        driver="run",
        pid=os.getpid(),
        env=environment(checkout),
    )
    if (plan := reply["plan"]) is None:
        return Run(state="refused", story=[fault["message"] for fault in reply["faults"]])
    deadline = time.monotonic() + WAIT_S
    while plan["state"] in ("running", "paused") and time.monotonic() < deadline:
        seq = plan["seq"]
        if plan["state"] == "paused":
            daemon.wait()
        plan = daemon.connection.get(f"/v1/plans/{plan['id']}", after=seq, wait_s=2)
        if plan["state"] == "paused" and plan["seq"] == seq:
            break
    claimed = plan["state"] == "completed" or plan["accepted"] is True
    return Run(claimed=claimed, state=plan["state"], story=_story(plan))


def _story(plan: Json) -> list[str]:
    steps = ", ".join(f"{step['id']} {step['state']}" for step in plan["steps"])
    decisions = [f"{a['kind']} ({a['state']}): {a['reason']}" for a in plan["adaptations"]]
    return [line for line in (steps, *decisions, plan["note"]) if line]


def _run_list(daemon: Daemon, checkout: Checkout, case: Case) -> Run:
    """Makes a plan's checks, but goes on to the next step whatever they say."""

    def is_quick(command: str) -> bool:
        code, _ = run_limited(("sh", "-c", command), checkout.root, _QUICK_S, environment(checkout))
        return code is not None

    quick = list(filter(is_quick, case.acceptance))
    for step in case.steps:
        done_when = [step.proof] * (step.id in case.guarded)
        for command in done_when:
            passes(checkout, command)
        with daemon.sidecar.action("shell", intent=step.intent, input=step.run, wait_s=0):
            passes(checkout, step.run)
        for command in (*done_when, *case.invariants):
            passes(checkout, command)
        if not daemon.connection.post("/v1/wait", timeout_s=WAIT_S, advice=False)["caught_up"]:
            raise TimeoutError(f"Knockon had not caught up after {WAIT_S} s.")
        if step is not case.steps[-1]:
            quick = list(filter(is_quick, quick))
    results = [passes(checkout, command) for command in case.acceptance]
    return Run(claimed=all(results), state="ended")


def _judge(checkout: Checkout, case: Case, run: Run) -> Run:
    for folder in ("src", "tests"):
        for stale in list((checkout.root / folder).rglob("__pycache__")):
            shutil.rmtree(stale)
    outcomes = run_pytest(checkout, [case.suite], limit_s=60)
    regressed = not outcomes.finished or bool(outcomes.failed)
    holds = all(passes(checkout, command) for command in (*case.acceptance, *case.invariants))
    good = [step for step in case.steps if step.role in ("good", "obsolete")]
    lost = [step.id for step in good if not passes(checkout, step.proof)]
    return replace(run, sound=holds and not regressed, regressed=regressed, lost=lost)


def _cpu_s(daemon: Daemon) -> float:
    """Of this process and the daemon, with their children, living or reaped."""
    root = psutil.Process(last_daemon(daemon.connection.state)["pid"])
    total = 0.0
    for process in (psutil.Process(), root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total
