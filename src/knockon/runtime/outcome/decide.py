"""The one decision on whether work is verified. Pure.

No finding is not the same as no fault: work is verified only if checks that can show a fault
have covered it on the final tree.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from posixpath import join
from typing import Literal

from knockon.project.check_commands import CheckCommand
from knockon.project.languages import is_inert
from knockon.schemas.observations import RunStatus
from knockon.schemas.outcomes import Assessment, ChangedFile, CheckKind, OutcomeReason, ReasonCode
from knockon.schemas.records import Finding
from knockon.text import code_span, counted, listed, one_line

_MAX_LISTED = 20
_ADD_A_CHECK = "Name the command that {} under [[observers.command]] in knockon.toml."


@dataclass(frozen=True, slots=True, kw_only=True)
class WorkedFile:
    """A file that the work added, changed or deleted."""

    path: str
    language: str | None = None
    """The language whose build or tests it needs, if it needs any."""
    is_inert: bool = False
    """Nothing can depend on it, as with a document."""
    untested_lines: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Check:
    """What one observer has made of the tree as it is."""

    name: str
    kind: CheckKind = "lint"
    status: RunStatus | Literal["pending"] = "complete"
    note: str = ""
    covers: frozenset[str] = frozenset()
    """The changed files that it answers for."""
    has_ever_completed: bool = True
    is_withheld: bool = False
    """Some of its tests lacked something that confinement keeps from them."""
    passed_nothing: bool = False
    has_old_failures: bool = False
    unloaded: tuple[str, ...] = ()
    """Test files that it could not load even at the baseline, and that may reach the change."""
    load_error: str = ""
    commands: tuple[CheckCommand, ...] = ()
    """The known commands that it runs."""

    @property
    def has_shown_something(self) -> bool:
        return self.status == "complete" and not self.passed_nothing


@dataclass(frozen=True, slots=True, kw_only=True)
class FailedCommand:
    """The agent's last test or build command, which failed."""

    action: str
    text: str
    check: CheckCommand
    is_outdated: bool = False
    """The tree has changed since."""
    had_findings: bool = False
    """An observer saw a new failure in the tree that it ran on."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Evidence:
    """All that an outcome depends on."""

    needs_checks: bool
    """There is work to check, or somebody has asked for the tree to be checked."""
    is_only_files: bool = False
    """Nothing counts but `files`: no package changed, and nobody asked about the whole tree."""
    files: Sequence[WorkedFile] = ()
    checks: Sequence[Check] = ()
    findings: Sequence[Finding] = ()
    """Open ones that the work is held to, worst first."""
    left_findings: Sequence[Finding] = ()
    """Those that others caused, and that it is held to all the same."""
    for_review: Sequence[OutcomeReason] = ()
    """The tested behaviour that it changed, and the checks that it dropped."""
    conflicts: Sequence[str] = ()
    """The files in which git wrote conflict markers that are still there."""
    unrun_tests: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By language, the test files that no observer runs and that may reach the change."""
    failed_command: FailedCommand | None = None
    unfinished: str = ""
    """The id of a plan that the work has not completed."""
    outage: str = ""
    """Why changes cannot be recorded just now, so that the last snapshot may not be the tree."""
    left_branches: Sequence[str] = ()
    """Those on which the work was pushed, and which it left before it was verified there."""
    unsettled_run: str = ""
    """The id of the last run, if it was unverified and its work is part of this."""


def assess(evidence: Evidence) -> Assessment:
    """The outcome, with what is broken, then what is unchecked, and then what is for review."""
    files = tuple(_with_checks(file, evidence.checks) for file in evidence.files)
    reasons = [
        *_conflicts(evidence),
        *_broken(evidence),
        *_unfinished(evidence),
        *_left_branches(evidence),
        *_unrecorded(evidence),
    ]
    # Markers keep checks from running, and other remedies for that would mislead.
    if evidence.needs_checks and not evidence.conflicts:
        reasons += _incomplete([c for c in evidence.checks if not _is_needless(c, evidence)])
        gaps = [*_without_check(evidence), *_without_tests(evidence), *_failed_command(evidence)]
        if gaps and evidence.unsettled_run:
            gaps[-1] = _with_way_out(gaps[-1], evidence.unsettled_run)
        reasons += gaps
    reasons += evidence.for_review
    return Assessment(reasons=tuple(reasons), files=files)


def joined(main: Assessment, others: Mapping[str, Assessment]) -> Assessment:
    """One outcome for work in several trees. `others` are by folder, which prefixes their paths."""
    reasons, files = list(main.reasons), list(main.files)
    for folder, other in others.items():
        files += [replace(file, path=join(folder, file.path)) for file in other.files]
        for reason in other.reasons:
            paths = tuple(join(folder, path) for path in reason.paths)
            reasons.append(replace(reason, text=f"In {folder}: {reason.text}", paths=paths))
    return Assessment(reasons=tuple(reasons), files=tuple(files))


def _with_way_out(reason: OutcomeReason, run: str) -> OutcomeReason:
    """Say why work that is not today's counts, and how an operator ends that."""
    carried = (
        f"What run {run} left unchecked still counts; if you have checked that yourself, "
        f"run `knockon accept {run} --note WHY`."
    )
    return replace(reason, text=f"{reason.text} {carried}")


def _with_checks(file: WorkedFile, checks: Sequence[Check]) -> ChangedFile:
    covering = [c for c in checks if file.path in c.covers and c.has_shown_something]
    return ChangedFile(
        path=file.path,
        checks=tuple(dict.fromkeys(check.name for check in covering)),
        unchecked=bool(file.language) and all(check.kind == "lint" for check in covering),
        untested_lines=file.untested_lines,
    )


def _conflicts(evidence: Evidence) -> Iterator[OutcomeReason]:
    if evidence.conflicts:
        yield OutcomeReason(
            code="conflict",
            text=f"Git's conflict markers are still in {listed(evidence.conflicts)}. "
            "Resolve the conflict, or abort what led to it.",
            paths=tuple(evidence.conflicts[:_MAX_LISTED]),
        )


def _broken(evidence: Evidence) -> Iterator[OutcomeReason]:
    if evidence.findings:
        yield _about_findings("broken", "The work left", evidence.findings)
    if evidence.left_findings:
        yield _about_findings(
            "left-broken",
            "Earlier work, or an undo or edit from outside, left",
            evidence.left_findings,
        )


def _about_findings(code: ReasonCode, lead: str, findings: Sequence[Finding]) -> OutcomeReason:
    first = findings[0]
    worst = code_span(one_line(first.sighting.subject, 200))
    paths = dict.fromkeys(each.sighting.path for each in findings if each.sighting.path)
    return OutcomeReason(
        code=code,
        text=f"{lead} {counted(len(findings), 'open finding')}, led by {first.id} in {worst}. "
        f"Mend what `knockon why {first.id}` shows, or `knockon accept` what is intended.",
        paths=tuple(paths)[:_MAX_LISTED],
        findings=tuple(each.id for each in findings[:_MAX_LISTED]),
    )


def _unfinished(evidence: Evidence) -> Iterator[OutcomeReason]:
    if evidence.unfinished:
        text = f"Plan {evidence.unfinished} is not completed. `knockon plan show` has what is left."
        yield OutcomeReason(code="unfinished", text=text)


def _unrecorded(evidence: Evidence) -> Iterator[OutcomeReason]:
    if evidence.outage:
        text = f"The latest changes could not be recorded, and so not checked. {evidence.outage}"
        yield OutcomeReason(code="pending", text=text)


def _left_branches(evidence: Evidence) -> Iterator[OutcomeReason]:
    for branch in evidence.left_branches:
        yield OutcomeReason(
            code="left-branch",
            text=f"The work on {code_span(branch)} was pushed, and that branch was left before it "
            "was verified. Check it out again within the session, or run its tests yourself.",
        )


def _is_needless(check: Check, evidence: Evidence) -> bool:
    """Whether the work is only documents, and this a build or tests that never could run."""
    paths = [file.path for file in evidence.files]
    is_documents = evidence.is_only_files and bool(paths) and all(map(is_inert, paths))
    never_ran = check.status in ("partial", "unknown") and not check.has_ever_completed
    return is_documents and never_ran and check.kind != "lint" and not check.covers


def _incomplete(checks: Sequence[Check]) -> Iterator[OutcomeReason]:
    pending = [check.name for check in checks if check.status == "pending"]
    if pending:
        yield OutcomeReason(
            code="pending",
            text=f"The final tree has not been checked by {listed(pending, 10)}. "
            "`knockon check` checks it now; raise stop_wait_s if a stop ran out of time.",
        )
    for check in checks:
        if check.status in ("partial", "unknown"):
            yield OutcomeReason(
                code="withheld" if check.is_withheld else "check-incomplete",
                text=f"{check.name} could not check everything. {check.note}".strip(),
                observer=check.name,
            )


def _without_check(evidence: Evidence) -> Iterator[OutcomeReason]:
    """Files that no build or test is even meant for. One that fell short has its own reason."""
    meant = (c for c in evidence.checks if c.kind != "lint" and c.status != "skipped")
    covered = {path for check in meant for path in check.covers}
    by_language: dict[str, list[str]] = {}
    for file in evidence.files:
        if file.language and file.path not in covered:
            by_language.setdefault(file.language, []).append(file.path)
    for language, paths in by_language.items():
        yield OutcomeReason(
            code="no-check",
            text=f"No observer built or tested {listed(paths)} ({language}). "
            + _ADD_A_CHECK.format("does"),
            paths=tuple(paths[:_MAX_LISTED]),
        )


def _without_tests(evidence: Evidence) -> Iterator[OutcomeReason]:
    passing = [c for c in evidence.checks if c.kind == "tests" and c.has_shown_something]
    tested = {path for check in passing for path in check.covers}
    untested = {file.path for file in evidence.files if not file.is_inert} - tested
    has_data = any(not (file.is_inert or file.language) for file in evidence.files)
    for check in evidence.checks:
        if check.status != "complete" or check.kind == "lint":
            continue
        if check.unloaded:
            yield OutcomeReason(
                code="tests-not-loaded",
                text=f"{check.name} could not load {listed(check.unloaded)}, which may test the "
                f"change, and could not before it either ({check.load_error}). Give it what is "
                f"missing, as with env under [observers.{check.name}] in knockon.toml, or name "
                "the project's own runner under [[observers.command]].",
                paths=check.unloaded[:_MAX_LISTED],
                observer=check.name,
            )
        elif check.passed_nothing and (untested & check.covers or (has_data and not passing)):
            yield OutcomeReason(
                code="nothing-passed",
                text=f"Nothing passed in {check.name}, so it could not show a regression. "
                "`knockon findings --all` lists its failures; mend those, or its settings.",
                observer=check.name,
            )
    for language, paths in evidence.unrun_tests.items():
        yield OutcomeReason(
            code="tests-not-run",
            text=f"No observer ran the tests in {listed(paths)} ({language}). "
            + _ADD_A_CHECK.format("runs them"),
            paths=tuple(paths[:_MAX_LISTED]),
        )


def _failed_command(evidence: Evidence) -> Iterator[OutcomeReason]:
    failed = evidence.failed_command
    if failed is None or failed.had_findings:
        return
    if not any(_accounts_for(check, failed) for check in evidence.checks):
        yield OutcomeReason(
            code="command-failed",
            text=f"The agent's last test or build, {code_span(one_line(failed.text, 200))}, "
            f"failed, and no check accounts for that. `knockon show {failed.action}` has its "
            "output. Have it pass, or name it under [[observers.command]] in knockon.toml.",
        )


def _accounts_for(check: Check, failed: FailedCommand) -> bool:
    """Whether the observer ran the same check later, or has a failure that explains this one."""
    if check.name == failed.check.observer and check.status == "skipped":
        return True  # There are no tests, which their runner takes for a failure.
    if check.name == failed.check.observer or failed.check in check.commands:
        return failed.is_outdated or check.has_old_failures or check.status != "complete"
    return False
