"""Has an inner daemon's observers look at the work, and makes checks of what they say."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from knockon.missions.documents.handoff import Json
from knockon.missions.sandbox.inner_daemon import InnerDaemon
from knockon.missions.verify.given_up import GivenUp
from knockon.missions.verify.text import itemised, spans
from knockon.observers.integrity.edits import id_of
from knockon.observers.integrity.narrowing import HANDED_ON
from knockon.runtime.outcome.decide import Evidence, assess
from knockon.runtime.outcome.evidence import EvidenceGatherer
from knockon.runtime.runtime import Runtime
from knockon.schemas.events import revive
from knockon.schemas.missions import Check
from knockon.schemas.observations import VANISHED
from knockon.schemas.outcomes import FOR_REVIEW, Assessment, OutcomeReason
from knockon.schemas.settings.root import Config
from knockon.text import listed

EVIDENCE = "evidence"
_FIRST_SNAPSHOT = 1
_REPLAY_BUDGET_S = 30
_COVERAGE_WAIT_S = 120
_LONGEST_REQUEST_S = 600
_MAX_DETAIL_CHARS = 2000
_LEAVE_TESTS = (
    "Put these tests back as they were, and make the code pass them. Only a plan that a person has "
    "reviewed may give one up, by naming it in a step's `symbols`."
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Assessed:
    """What the sandbox's own daemon makes of the work."""

    assessment: Assessment
    tests: Mapping[str, Sequence[str]]
    """The ids of all the tests that a reason's `test`, or a finding's id, stands for."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Judgement:
    """The observers' part of a verification."""

    checks: Sequence[Check]
    remarks: Sequence[str]
    allowed: Sequence[OutcomeReason]
    """The reasons for review whose tests the reviewed plan names."""
    unallowed: Sequence[OutcomeReason]


@dataclass(frozen=True, slots=True, kw_only=True)
class Survey:
    """What the observers say of one tree, once they have caught up or run out of time."""

    observers: Mapping[str, Json]
    findings: Sequence[Json]
    """The new ones, closed ones included."""
    inherited: Sequence[Json]

    @property
    def open_findings(self) -> list[Json]:
        """No operator has been here, so an acceptance counts for nothing."""
        return [f for f in self.findings if f["state"] in ("open", "accepted") and not f["closed"]]


def inner_config(config: Config, advisory: Iterable[str]) -> Config:
    """The operator's settings, without what no verdict needs, and with what every verdict does."""
    own = config.observers
    skip = {*own.skip, *(set(advisory) - {"coverage"})} - {"integrity"}
    observers = {
        "only": None if own.only is None else (*own.only, "integrity", "coverage"),
        "skip": tuple(sorted(skip)),
        "coverage": own.coverage.model_copy(update={"threshold": 1}),
    }
    budget_s = min(config.replay.budget_s, _REPLAY_BUDGET_S)
    return config.model_copy(
        update={
            "mode": "observe",
            "wait_s": 0,
            "observers": own.model_copy(update=observers),
            "replay": config.replay.model_copy(update={"budget_s": budget_s}),
        }
    )


async def survey(daemon: InnerDaemon, timeout_s: float, *, afresh: bool) -> Survey:
    observers = await _wait(daemon, timeout_s, afresh=afresh, advice=False)
    return Survey(
        observers=observers,
        findings=await daemon.items("/v1/findings", all=True),
        inherited=await daemon.items("/v1/baseline"),
    )


async def assess_copy(inner: Runtime, acceptance: Sequence[str]) -> Assessed:
    """Whether all that changed since the copy was made is checked, `acceptance` included.

    This runs in the sandbox's own daemon. It leaves out findings, on which `judge` is stricter.
    """
    gatherer = EvidenceGatherer(
        inner.state, inner.recorder, inner.findings, inner.scheduler, inner.codemap
    )
    evidence = await gatherer.gather(
        Evidence(needs_checks=True), _FIRST_SNAPSHOT, lambda snapshot: True, acceptance=acceptance
    )
    tests: dict[str, list[str]] = defaultdict(list)
    for change in inner.scheduler.old_tests.changes():
        tests[change.reason.test] += map(id_of, change.tests)
    for finding in inner.findings.live.values():
        seen = finding.sighting
        is_of_many = finding.observer == "integrity" and seen.subject == seen.path
        if is_of_many and len(seen.detail) < _MAX_DETAIL_CHARS:  # Or else its list is cut.
            tests[finding.id] = [id_of((seen.path, name)) for name in seen.detail.splitlines()]
    return Assessed(assessment=assess(evidence), tests=dict(tests))


async def assessment_of(daemon: InnerDaemon, acceptance: Sequence[str]) -> Assessed:
    return revive(Assessed, await daemon.post("/v1/missions/assessment", acceptance=acceptance))


async def _wait(
    daemon: InnerDaemon, timeout_s: float, *, afresh: bool = False, advice: bool = True
) -> dict[str, Json]:
    while True:
        turn_s = min(timeout_s, _LONGEST_REQUEST_S)
        waited = await daemon.post("/v1/wait", timeout_s=turn_s, afresh=afresh, advice=advice)
        timeout_s -= turn_s
        afresh = False
        if waited["caught_up"] or timeout_s <= 0:
            return {each["name"]: each for each in waited["observers"]}


def judge(before: Survey, after: Survey, assessed: Assessed, given_up: GivenUp) -> Judgement:
    """A check for each observer with something to check. It reads files, so call it in a thread.

    The assessment says what is unchecked. What no observer answers for fails `EVIDENCE`.
    """
    checks, remarks, idle = [], [], []
    reasons = assessed.assessment.reasons
    unchecked = [each for each in reasons if each.code not in ("pending", *FOR_REVIEW)]
    for name, now in after.observers.items():
        then = before.observers[name]
        if now["advisory"]:
            continue
        own = [finding for finding in after.open_findings if finding["observer"] == name]
        excused = [finding for finding in own if _is_given_up(finding, assessed, given_up)]
        remarks += [f"The reviewed plan allows it: {_worded(finding)}" for finding in excused]
        remarks += [_worded(f) for f in own if f["advice"] and f["code"] == HANDED_ON]
        faults = [f for f in own if _is_fault(f) and f not in excused]
        if now["status"] == "skipped" and not faults:
            idle.append(name)
        else:
            gaps = [each.text for each in unchecked if each.observer == name]
            checks.append(_check(now, then, faults, [*gaps, *_along(faults, given_up)]))
        flaky = {f["subject"] for f in after.findings if f["observer"] == name and _is_flaky(f)}
        if flaky:
            remarks.append(f"Flaky, and so not held against the work: {listed(sorted(flaky), 5)}.")
        old = [f["subject"] for f in after.inherited if f["observer"] == name and not f["advice"]]
        if old:
            remarks.append(f"{name} had these before the work, too: {listed(old, 5)}.")
        if now["unchecked"]:
            remarks.append(f"{name} could not look into {listed(now['unchecked'], 5)}.")
    if idle:
        remarks.append(f"Skipped, with nothing to check: {', '.join(idle)}.")
    made = {check.name for check in checks if not check.passed}
    if uncovered := [each.text for each in unchecked if each.observer not in made]:
        checks.append(Check(name=EVIDENCE, passed=False, detail=" ".join(uncovered)))
    changes = [each for each in reasons if each.code in FOR_REVIEW]
    allowed = [
        each
        for each in changes
        if given_up.has_all(assessed.tests.get(each.test) or given_up.deselected_by(each.test))
    ]
    unallowed = [each for each in changes if each not in allowed]
    return Judgement(checks=checks, remarks=remarks, allowed=allowed, unallowed=unallowed)


def _is_given_up(finding: Json, assessed: Assessed, given_up: GivenUp) -> bool:
    """Whether it is about tests that were silenced or no longer run, and the plan names each."""
    subject = finding["subject"]
    if finding["rule"] == VANISHED:
        # A count does not say which test it is.
        return given_up.has_any() if subject == finding["observer"] else given_up.has_all([subject])
    if finding["observer"] != "integrity":
        return False
    if finding["deselects"]:
        return given_up.has_all(given_up.deselected_by(finding["deselects"]))
    return given_up.has_all(assessed.tests.get(finding["id"], [subject]))


def _along(faults: Sequence[Json], given_up: GivenUp) -> Iterator[str]:
    """Why a `--deselect` is not allowed although the plan names a test that it matches."""
    for prefix in filter(None, (finding["deselects"] for finding in faults)):
        tests = given_up.deselected_by(prefix)
        others = [test for test in tests if not given_up.has_all([test])]
        if len(others) < len(tests):
            yield f"As a prefix, it drops {listed(others, 5)} too."


def _is_fault(finding: Json) -> bool:
    """Settings that may leave tests out count too, since nobody watched them being changed."""
    if finding["observer"] == "integrity":
        return not (finding["advice"] and finding["code"] == HANDED_ON)
    return not (finding["advice"] or _is_flaky(finding))


def _is_flaky(finding: Json) -> bool:
    """A file that loads by itself, and not in the whole suite, is broken all the same."""
    return bool(finding["verdict"] == "flaky" and finding["rule"] != "collection")


def _check(now: Json, then: Json, faults: Sequence[Json], gaps: Sequence[str]) -> Check:
    parts = [itemised([_worded(finding) for finding in faults])] if faults else []
    if faults and now["name"] == "integrity":
        parts.insert(0, _LEAVE_TESTS)
    if now["status"] == "pending" or (now["busy"] and not now["checked"]):
        parts.append("It did not finish in time. The limit is timeout_s under [adaptation].")
    parts += gaps
    return Check(
        name=now["name"],
        passed=not parts,
        before=None if then["checked"] else False,
        detail="\n".join(parts),
        paths=tuple(dict.fromkeys(finding["path"] for finding in faults if finding["path"])),
    )


def _worded(finding: Json) -> str:
    rule = "" if finding["rule"] == "failed" else f" [{finding['rule']}]"
    new = " (The test is new, and has to pass too.)" if finding["in_progress"] else ""
    return f"{finding['subject']}: {finding['message']}{rule}{new}"


async def unrun_lines(
    daemon: InnerDaemon, last: Survey
) -> tuple[tuple[str, ...] | None, list[str]]:
    """The changed lines that no test ran, if that is known in time, and remarks."""
    if "coverage" not in last.observers:
        return None, []
    suite_s = last.observers.get("pytest", {}).get("measures", {}).get("duration_s", 0)
    coverage = (await _wait(daemon, _COVERAGE_WAIT_S + 3 * suite_s))["coverage"]
    if coverage["status"] != "complete":
        why = coverage["note"] or "It took too long."
        return None, [f"Which changed lines the tests run was not measured. {why}"]
    lines: dict[str, list[int]] = {}
    for finding in await daemon.items("/v1/findings", all=True):
        if (finding["observer"], finding["state"]) == ("coverage", "open"):
            lines.setdefault(finding["path"], []).extend(finding["lines"])
    total = int(coverage["measures"].get("changed_lines_not_run", 0))
    remarks = []
    if total > sum(map(len, lines.values())):
        remarks.append(f"No test runs {total} changed statements. Only some of them are listed.")
    if coverage["unchecked"]:
        remarks.append(f"Lines that ran were not measured in {listed(coverage['unchecked'], 5)}.")
    return tuple(span for path in sorted(lines) for span in spans(path, lines[path])), remarks
