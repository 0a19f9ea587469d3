"""Judges a mission's work by what it does in clean copies. The agent's word counts for nothing."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from knockon.adaptation.plans.file.reading import Written
from knockon.adaptation.plans.scope import Bounds, breach, is_byproduct
from knockon.errors import KnockonError
from knockon.missions.sandbox.sandbox import Sandbox, Sandboxes
from knockon.missions.verify.observers import (
    Comparison,
    Results,
    inner_config,
    judge,
    look,
    unrun_lines,
)
from knockon.missions.verify.renames import leftovers
from knockon.missions.verify.scripts import pins
from knockon.missions.verify.text import bounded, listed, named, verification_text
from knockon.missions.verify.work import Work, read_work
from knockon.processes.runner import Finished
from knockon.runtime.runtime import Runtime
from knockon.schemas.missions import Check, Order, Verification
from knockon.schemas.tree import Change
from knockon.threads import in_thread

__all__ = ["reproduces", "verification_text", "verify"]

_OUTPUT_CHARS = 1200
_NOTHING_SHOWN = (
    "No acceptance command failed before the work, so nothing shows that the original problem "
    "was there, or that it has gone."
)


async def reproduces(sandboxes: Sandboxes, base: int, command: str, timeout_s: float) -> bool:
    """Whether `command` fails, or hangs, in a clean copy of `base`."""
    async with sandboxes.open(base, writable=True, has_agent=False) as sandbox:
        return (await sandbox.run(command, timeout_s=timeout_s)).code != 0


async def verify(
    runtime: Runtime,
    sandboxes: Sandboxes,
    *,
    base: int,
    result: int,
    written: Written | None,
    order: Order,
    reviewed: bool,
    telemetry: Path,
) -> Verification:
    """Raises `KnockonError` only where a sandbox or its daemon fails, which is no verdict.

    `telemetry` is the file for the inner daemon's log. An empty or out-of-scope diff starts none.
    """
    work = await read_work(runtime, base, result)
    results = Results(await in_thread(lambda: _cheap_checks(runtime, work, written)))
    timeout_s = runtime.state.config.adaptation.timeout_s
    is_worth_running = all(check.passed for check in results.checks)
    commands = _commands(written, order) if is_worth_running else []
    judged = unrun = None
    if is_worth_running:
        await _check_renames(work, results)
    if commands or order.judge:
        # Not the observers' copy: nothing that these leave behind may reach their baseline.
        async with sandboxes.open(base, writable=True, has_agent=False) as sandbox:
            trials = _Trials(runtime, sandbox, work, written, timeout_s)
            results.checks += await trials.checks(commands, base, result)
            if order.judge:
                judged = (await trials.run(order.judge, result)).code == 0
    if is_worth_running:
        if not any(check.before is False for check in results.checks):
            results.remarks.append(_NOTHING_SHOWN)
        steps = written.steps if written and reviewed else ()
        excused = [symbol for step in steps for symbol in step.symbols]
        async with sandboxes.open(base, writable=True, has_agent=False) as sandbox:
            unrun = await _observe(runtime, sandbox, work, result, excused, results, telemetry)
    verification = Verification(
        snapshot=result,
        checks=tuple(results.checks),
        unrun=unrun,
        remarks=tuple(results.remarks),
        judged=judged,
    )
    return await in_thread(lambda: bounded(verification, runtime.state.redactor))


def _cheap_checks(runtime: Runtime, work: Work, written: Written | None) -> list[Check]:
    changed = tuple(c.path for c in work.changes if c.before or not is_byproduct(c.path))
    detail = "" if changed else "No file was changed. Do the task by editing the project's files."
    checks = [Check(name="changes", passed=bool(changed), detail=detail)]
    if written and changed:
        contract = written.contract
        broken = [c.path for c in Bounds(runtime.state.workspace).broken_by(contract, work.changes)]
        lines = listed([f"{path} {breach(contract, path)}" for path in broken])
        detail = f"Put these back as they were, and remove those that are new.\n{lines}"
        checks.append(
            Check(
                name="scope", passed=not broken, detail=detail * bool(broken), paths=tuple(broken)
            )
        )
    return checks


async def _check_renames(work: Work, results: Results) -> None:
    found = await in_thread(lambda: leftovers(work))
    certain = [each for each in found if each.is_certain]
    detail = (
        f"These still refer to what the work removed or renamed.\n{listed([*map(str, certain)])}"
    )
    results.checks.append(
        Check(
            name="renames",
            passed=not certain,
            detail=detail * bool(certain),
            paths=tuple(dict.fromkeys(each.path for each in certain)),
        )
    )
    if doubtful := [str(each) for each in found if not each.is_certain]:
        results.remarks.append(f"These may refer to what has gone: {named(doubtful)}.")


def _commands(written: Written | None, order: Order) -> list[Check]:
    """Those that are yet to be run."""
    contract = written and written.contract
    kinds = {
        "invariant": contract.invariants if contract else (),
        "acceptance": (*(contract.acceptance if contract else ()), *order.acceptance),
        "reproduce": (order.reproduce,) if order.reproduce else (),
    }
    return [
        Check(name=name, subject=command, passed=False)
        for name, commands in kinds.items()
        for command in dict.fromkeys(commands)
    ]


class _Trials:
    """Runs commands, each on a clean tree."""

    def __init__(
        self,
        runtime: Runtime,
        sandbox: Sandbox,
        work: Work,
        written: Written | None,
        timeout_s: float,
    ) -> None:
        self._redactor = runtime.state.redactor
        self._sandbox = sandbox
        self._work = work
        self._declared = [p for step in (written.steps if written else ()) for p in step.touches]
        self._timeout_s = timeout_s

    async def run(self, command: str, snapshot: int, overlay: Sequence[Change] = ()) -> Finished:
        await self._sandbox.show(snapshot, overlay)
        return await self._sandbox.run(command, timeout_s=self._timeout_s)

    async def checks(self, commands: Sequence[Check], base: int, result: int) -> list[Check]:
        before = {
            command: (await self.run(command, base)).code == 0
            for command in dict.fromkeys(c.subject for c in commands if c.name != "invariant")
        }
        after = {
            command: await self._check(command, result)
            for command in dict.fromkeys(check.subject for check in commands)
        }
        return [
            replace(after[c.subject], name=c.name, before=before.get(c.subject)) for c in commands
        ]

    async def _check(self, command: str, result: int) -> Check:
        overlay = await in_thread(lambda: pins(self._work, command, self._declared))
        done = await self.run(command, result, overlay)
        pinned = tuple(change.path for change in overlay if not change.only_folder)
        parts = []
        if done.code is None:
            parts.append(f"It did not finish in {self._timeout_s:g} s.")
        elif done.code:
            parts.append(f"It exited with {done.code}.")
        if pinned:
            parts.append(
                f"It ran with {named(pinned)} as before the work, since the command executes that "
                "and no step of a plan names it in `touches`."
            )
        if done.code != 0:
            parts += [await in_thread(lambda: self._ending(done))]
        detail = "\n".join(filter(None, parts))
        return Check(name="", subject=command, passed=done.code == 0, detail=detail, paths=pinned)

    def _ending(self, done: Finished) -> str:
        # Cutting comes last, so that no half of a secret is left.
        ends = (self._redactor.text(out[-20_000:]).strip() for out in (done.stdout, done.stderr))
        folder = f"{self._sandbox.view}/"
        return "\n".join(end.replace(folder, "")[-_OUTPUT_CHARS:] for end in ends if end)


async def _observe(
    runtime: Runtime,
    sandbox: Sandbox,
    work: Work,
    result: int,
    excused: Sequence[str],
    results: Results,
    telemetry: Path,
) -> tuple[str, ...] | None:
    """Adds the observers' checks to `results`, and returns the lines that no test ran."""
    config, timeout_s = runtime.state.config, runtime.state.config.adaptation.timeout_s
    advisory = [lane.observer.name for lane in runtime.scheduler.lanes if lane.advisory]
    tests = await in_thread(lambda: Comparison(work))
    async with sandbox.watch(inner_config(config, advisory)) as sidecar:
        try:
            before = await look(sidecar, timeout_s, afresh=False)
            async with sidecar.acting("verify", "Bring in the mission's work"):
                await sandbox.show(result)
            after = await look(sidecar, timeout_s, afresh=True)
            observed = judge(before, after, tests, excused)
            results.checks += observed.checks
            results.remarks += observed.remarks
            unrun = None
            if all(check.passed for check in results.checks):
                unrun, remarks = await unrun_lines(sidecar, after)
                results.remarks += remarks
        except KnockonError:
            with contextlib.suppress(KnockonError):
                await sidecar.save_events(telemetry)
            raise
        await sidecar.save_events(telemetry)
    return unrun
