"""Judges a mission's work by what it does in clean copies. The agent's word counts for nothing."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from knockon.adaptation.plans.file.reading import Written
from knockon.adaptation.plans.scope import Bounds, breach, is_byproduct
from knockon.errors import KnockonError
from knockon.missions.sandbox.sandbox import Sandbox, Sandboxes
from knockon.missions.verify.given_up import GivenUp
from knockon.missions.verify.observers import (
    assessment_of,
    inner_config,
    judge,
    survey,
    unrun_lines,
)
from knockon.missions.verify.renames import leftovers
from knockon.missions.verify.scripts import approved_files, stale_build
from knockon.missions.verify.text import bounded, itemised
from knockon.missions.verify.work import Work, read_work
from knockon.processes.runner import Finished
from knockon.runtime.runtime import Runtime
from knockon.schemas.missions import Check, Order, Verification
from knockon.schemas.observations import fingerprint
from knockon.schemas.outcomes import ChangedFile, OutcomeReason
from knockon.schemas.tree import Change
from knockon.text import listed
from knockon.threads import in_thread

_OUTPUT_CHARS = 1200
_NOTHING_CHANGED = "No file was changed. Do the task by editing the project's files."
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
    verifier = _Verifier(runtime, work, written)
    await in_thread(verifier.check_changes)
    is_worth_running = verifier.has_passed()
    commands = _commands(written, order) if is_worth_running else []
    judged = unrun = None
    if is_worth_running:
        await in_thread(verifier.check_renames)
    if commands or order.judge:
        # Not the observers' copy: nothing that these leave behind may reach their baseline.
        async with sandboxes.open(base, writable=True, has_agent=False) as sandbox:
            await verifier.check_commands(sandbox, commands, base, result)
            if order.judge:
                judged = (await verifier.run(sandbox, order.judge, result)).code == 0
    if is_worth_running:
        steps = written.steps if written and reviewed else ()
        excused = [symbol for step in steps for symbol in step.symbols]
        async with sandboxes.open(base, writable=True, has_agent=False) as sandbox:
            unrun = await verifier.observe(sandbox, result, excused, telemetry)
    verification = Verification(
        snapshot=result,
        checks=tuple(verifier.checks),
        unrun=unrun,
        remarks=tuple(verifier.remarks),
        judged=judged,
        files=verifier.files,
        for_review=(*verifier.unallowed, *verifier.allowed),
        unallowed=len(verifier.unallowed),
        approval=_approval_for(verifier.unallowed),
    )
    return await in_thread(lambda: bounded(verification, runtime.state.redactor))


def _approval_for(changes: Sequence[OutcomeReason]) -> str:
    """The same for the same changes, so that verifying them again asks nobody twice."""
    facts = sorted((each.test, each.text, each.old, each.new) for each in changes)
    return fingerprint(repr(facts)) if facts else ""


def _commands(written: Written | None, order: Order) -> list[Check]:
    """A check, not yet passed, for each command that is to be run."""
    contract = written.contract if written else None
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


class _Verifier:
    """The checks and remarks of one verification, to which each of its public methods adds."""

    def __init__(self, runtime: Runtime, work: Work, written: Written | None) -> None:
        self._runtime = runtime
        self._work = work
        self._written = written
        self._timeout_s = runtime.state.config.adaptation.timeout_s
        self.checks: list[Check] = []
        self.remarks: list[str] = []
        self.files: tuple[ChangedFile, ...] = ()
        self.allowed: Sequence[OutcomeReason] = ()
        self.unallowed: Sequence[OutcomeReason] = ()

    def has_passed(self) -> bool:
        return all(check.passed for check in self.checks)

    def check_changes(self) -> None:
        """Whether anything changed, and only within the scope. Blocks."""
        changes = self._work.changes
        has_changed = any(change.before or not is_byproduct(change.path) for change in changes)
        detail = "" if has_changed else _NOTHING_CHANGED
        self.checks.append(Check(name="changes", passed=has_changed, detail=detail))
        if self._written and has_changed:
            contract = self._written.contract
            strays = Bounds(self._runtime.state.workspace).broken_by(contract, changes)
            faults = [(each.path, f"{each.path} {breach(contract, each.path)}") for each in strays]
            lead = "Put these back as they were, and remove those that are new."
            self._add_check("scope", lead, faults)

    def check_renames(self) -> None:
        """Whether anything still names what has gone. Blocks."""
        found = leftovers(self._work)
        faults = [(each.path, str(each)) for each in found if each.is_certain]
        self._add_check("renames", "These still refer to what the work removed or renamed.", faults)
        if doubtful := [str(each) for each in found if not each.is_certain]:
            self.remarks.append(f"These may refer to what has gone: {listed(doubtful, 5)}.")

    async def check_commands(
        self, sandbox: Sandbox, commands: Sequence[Check], base: int, result: int
    ) -> None:
        before = {
            command: (await self.run(sandbox, command, base)).code == 0
            for command in dict.fromkeys(c.subject for c in commands if c.name != "invariant")
        }
        after = {
            command: await self._check_command(sandbox, command, result)
            for command in dict.fromkeys(check.subject for check in commands)
        }
        for c in commands:
            self.checks.append(replace(after[c.subject], name=c.name, before=before.get(c.subject)))

    async def run(
        self, sandbox: Sandbox, command: str, snapshot: int, overlay: Sequence[Change] = ()
    ) -> Finished:
        """Run a command on a clean tree."""
        await sandbox.show(snapshot, overlay)
        return await sandbox.run(command, timeout_s=self._timeout_s)

    async def observe(
        self, sandbox: Sandbox, result: int, excused: Sequence[str], telemetry: Path
    ) -> tuple[str, ...] | None:
        """Add the observers' checks, which come last. Returns the lines that no test ran."""
        if not any(check.before is False for check in self.checks):
            self.remarks.append(_NOTHING_SHOWN)
        advisory = [lane.observer.name for lane in self._runtime.scheduler.lanes if lane.advisory]
        acceptance = [c.subject for c in self.checks if c.name in ("acceptance", "reproduce")]
        given_up = GivenUp(self._work, excused)
        async with sandbox.watch(inner_config(self._runtime.state.config, advisory)) as daemon:
            try:
                before = await survey(daemon, self._timeout_s, afresh=False)
                async with daemon.acting("verify", "Bring in the mission's work"):
                    await sandbox.show(result)
                after = await survey(daemon, self._timeout_s, afresh=True)
                assessed = await assessment_of(daemon, acceptance)
                judged = await in_thread(partial(judge, before, after, assessed, given_up))
                self.checks += judged.checks
                self.remarks += judged.remarks
                self.allowed, self.unallowed = judged.allowed, judged.unallowed
                unrun = None
                if self.has_passed():
                    unrun, remarks = await unrun_lines(daemon, after)
                    self.remarks += remarks
                    assessed = await assessment_of(daemon, acceptance)  # With those lines.
                self.files = assessed.assessment.files
            except KnockonError:
                with contextlib.suppress(KnockonError):
                    await daemon.save_events(telemetry)
                raise
            await daemon.save_events(telemetry)
        return unrun

    def _add_check(self, name: str, lead: str, faults: Sequence[tuple[str, str]]) -> None:
        """It passes if there are no `faults`. Each of those is a path and a line about it."""
        detail = f"{lead}\n{itemised([line for _, line in faults])}" if faults else ""
        paths = tuple(dict.fromkeys(path for path, _ in faults))
        self.checks.append(Check(name=name, passed=not faults, detail=detail, paths=paths))

    async def _check_command(self, sandbox: Sandbox, command: str, result: int) -> Check:
        """It has to pass on the result as that is, and also with its own scripts as approved."""
        if fault := await in_thread(lambda: stale_build(self._work, command)):
            return Check(name="", subject=command, passed=False, detail=fault)
        steps = self._written.steps if self._written else ()
        declared = [path for step in steps for path in step.touches]
        overlay = await in_thread(lambda: approved_files(self._work, command, declared))
        done = await self.run(sandbox, command, result)
        paths: tuple[str, ...] = ()
        if overlay and done.code == 0:
            done = await self.run(sandbox, command, result, overlay)
            paths = tuple(change.path for change in overlay if not change.only_folder)
        parts = []
        if done.code is None:
            parts.append(f"It did not finish in {self._timeout_s:g} s.")
        elif done.code:
            parts.append(f"It exited with {done.code}.")
        if paths:
            parts.append(
                f"It ran with {listed(paths, 5)} as before the work, since that is part of the "
                "check itself. Only a plan's step that names it in `touches` may loosen it."
            )
        if done.code != 0:
            parts.append(await in_thread(lambda: self._end_of_output(done, f"{sandbox.view}/")))
        detail = "\n".join(filter(None, parts))
        return Check(name="", subject=command, passed=done.code == 0, detail=detail, paths=paths)

    def _end_of_output(self, done: Finished, folder: str) -> str:
        redactor = self._runtime.state.redactor
        # Cutting comes last, so that no half of a secret is left.
        ends = (redactor.text(out[-20_000:]).strip() for out in (done.stdout, done.stderr))
        return "\n".join(end.replace(folder, "")[-_OUTPUT_CHARS:] for end in ends if end)
