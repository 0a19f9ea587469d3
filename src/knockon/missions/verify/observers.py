"""Has an inner daemon's observers look at the work, and makes checks of what they say.

The integrity observer gives a test the benefit of the doubt unless it saw an action break it. All
the work arrives at once here, so it never has, and the same comparison is judged more strictly.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from knockon.codemap.modules import is_test
from knockon.missions.documents.handoff import Json
from knockon.missions.sandbox.inner_daemon import InnerDaemon
from knockon.missions.verify.text import itemised, spans
from knockon.missions.verify.work import Work
from knockon.observers.integrity.edits import edits_between, new_tests, tests_in
from knockon.observers.integrity.model import Address, Test
from knockon.observers.integrity.narrowing import HANDED_ON
from knockon.observers.integrity.trees import SuiteReader, View
from knockon.runtime.outcome.decide import Evidence, assess
from knockon.runtime.outcome.evidence import EvidenceGatherer
from knockon.runtime.runtime import Runtime
from knockon.schemas.events import revive
from knockon.schemas.missions import Check
from knockon.schemas.observations import VANISHED
from knockon.schemas.outcomes import Assessment
from knockon.schemas.settings.root import Config
from knockon.text import listed

EVIDENCE = "evidence"
_FIRST_SNAPSHOT = 1
_REPLAY_BUDGET_S = 30
_COVERAGE_WAIT_S = 120
_LONGEST_REQUEST_S = 600
_OF_ONE_TEST = ("deleted", "skipped", "xfail", "weakened", "cases", "changed")
_LEAVE_TESTS = (
    "Put these tests back as they were, and make the code pass them. Only a plan that a person has "
    "reviewed may give one up, by naming it in a step's `symbols`."
)


@dataclass(frozen=True, slots=True, kw_only=True)
class SilencedTest:
    """A test that the work deleted, skipped, weakened or changed."""

    address: Address
    """The test, as the base has it."""
    how: str
    is_certain: bool = True
    """False for a change in what it expects, which a change of behaviour needs."""

    @property
    def name(self) -> str:
        path, name = self.address
        return f"{path}::{name.replace('.', '::') if path.endswith('.py') else name}"

    def is_among(self, symbols: Collection[str]) -> bool:
        """Whether it is named, or the class that holds it is."""
        own = f"{self.name.replace('::', '.')}."
        names = (symbol.removeprefix("./").replace("::", ".") for symbol in symbols)
        return any(own.startswith(f"{name}.") and name != self.address[0] for name in names)


class SuiteDiff:
    """The tests before and after. Making one reads files, so do that in a thread."""

    def __init__(self, work: Work) -> None:
        reader = SuiteReader(work.codemap)
        views = (View(reader, work.before, {}), View(reader, work.after, {}))
        paths = [change.path for change in work.changes if not work.is_ignored(change.path)]
        self._before, self._after = views
        self._old, self._new = (tests_in(view, paths) for view in views)
        edits = edits_between(*views, paths)
        self._added = list(new_tests(*views, paths, edits).values())
        self._unreadable = [edit.address[0] for edit in edits if not edit.address[1]]
        self._losses = [
            SilencedTest(
                address=edit.address,
                how=edit.fault.how,
                is_certain=edit.fault.rule != "changed" or edit.fault.is_guarded,
            )
            for edit in edits
            if edit.fault and edit.address[1]
        ]

    def silenced(self, mended: Collection[Address]) -> list[SilencedTest]:
        """`mended` failed at the base and no longer do. A file that did not load has no name."""
        found = {each.address: each for each in self._losses}
        for at in mended:
            old, new, known = self._old.get(at), self._new.get(at), found.get(at)
            lost = set(old.values) - set(new.values) if old and new else set()
            if known and not known.is_certain:
                found[at] = SilencedTest(address=at, how=f"it was failing, and {known.how}")
            elif lost and not known:
                how = f"it was failing, and its value {min(lost)[:60]} was taken out or changed"
                found[at] = SilencedTest(address=at, how=how)
            elif at[0] in self._unreadable:
                found[at] = SilencedTest(address=at, how="its file did not load, and was deleted")
        return [found[at] for at in sorted(found)]

    def edited(self, mended: Collection[Address]) -> list[SilencedTest]:
        """Those of `mended` in which more than names has changed."""
        return [
            SilencedTest(address=at, how="it was failing, and was edited", is_certain=False)
            for at in sorted(mended)
            if at in self._old and at in self._new and self._old[at].shape != self._new[at].shape
        ]

    def deselected(self, prefix: str) -> list[SilencedTest]:
        """Those that `--deselect PREFIX` leaves out, wholly or in some of their cases."""
        prefix, has_case, _ = prefix.removeprefix("./").partition("[")
        addresses = tests_in(self._after, [prefix.partition("::")[0]])
        tests = (SilencedTest(address=at, how="it is deselected") for at in addresses)
        if has_case:
            return [test for test in tests if test.name == prefix]
        return [test for test in tests if test.name.startswith(prefix)]

    def shortfall(
        self, before: Mapping[str, float], after: Mapping[str, float], known: Sequence[SilencedTest]
    ) -> str:
        """What pytest's counts show and no test's source does: a fixture that skips, or a hook."""
        if "tests" not in before or "tests" not in after:
            return ""
        addresses = {each.address for each in known}
        explained = _cases(
            [
                test
                for at, test in tests_in(self._before, {at[0] for at in addresses}).items()
                if at in addresses
            ]
        )
        idle_before, idle_after = (m["tests"] - m["passed"] - m["failed"] for m in (before, after))
        # Where tests were skipped already, say for want of a service, new ones may be as well.
        may_idle = _cases([test for test in self._added if idle_before or test.skips])
        more = idle_after - idle_before
        if more > explained + may_idle:
            return (
                f"pytest skips, or expects to fail, {more:g} more of the tests than before the "
                "work. Look for a fixture, a hook or code under test that skips them."
            )
        if before["tests"] - after["tests"] > explained and not self._has_merged():
            return (
                f"pytest ran {before['tests']:g} tests before the work, and finds only "
                f"{after['tests']:g} now. Look for a hook, a setting or data that leaves them out."
            )
        return ""

    def _has_merged(self) -> bool:
        """Whether tests went into others, which the comparison has found to be no loss."""
        gone = self._old.keys() - self._new.keys() - {each.address for each in self._losses}
        return len(gone) > len(self._new.keys() - self._old.keys())


def _cases(tests: Sequence[Test]) -> float:
    return sum(math.inf if test.cases is None else len(test.cases) or 1 for test in tests)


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


async def assess_copy(inner: Runtime, acceptance: Sequence[str]) -> Assessment:
    """Whether all that changed since the copy was made is checked, `acceptance` included.

    This runs in the sandbox's own daemon. It leaves out findings, on which `judge` is stricter.
    """
    gatherer = EvidenceGatherer(
        inner.state, inner.recorder, inner.findings, inner.scheduler, inner.codemap
    )
    evidence = await gatherer.gather(
        Evidence(needs_checks=True), _FIRST_SNAPSHOT, lambda snapshot: True, acceptance=acceptance
    )
    return assess(evidence)


async def assessment_of(daemon: InnerDaemon, acceptance: Sequence[str]) -> Assessment:
    return revive(Assessment, await daemon.post("/v1/missions/assessment", acceptance=acceptance))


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


def judge(
    before: Survey,
    after: Survey,
    assessment: Assessment,
    tests: SuiteDiff,
    excused: Collection[str],
) -> tuple[list[Check], list[str]]:
    """A check for each observer with something to check, and remarks. `excused` names tests.

    The `assessment` says what is unchecked. What no observer answers for fails `EVIDENCE`.
    """
    checks, remarks, idle = [], [], []
    unchecked = [each for each in assessment.reasons if each.code != "pending"]
    for name, now in after.observers.items():
        then = before.observers[name]
        if now["advisory"]:
            continue
        own = [finding for finding in after.open_findings if finding["observer"] == name]
        given_up = [finding for finding in own if _is_given_up(finding, excused)]
        remarks += [f"The reviewed plan allows it: {_worded(finding)}" for finding in given_up]
        faults = [f for f in own if not (f["advice"] or _is_flaky(f) or f in given_up)]
        if now["status"] == "skipped" and not faults:
            idle.append(name)
        elif name == "integrity" and now["status"] == "complete":
            check, notes = _judge_integrity(own, before, after, tests, excused)
            checks.append(check)
            remarks += notes
        else:
            gaps = [each.text for each in unchecked if each.observer == name]
            checks.append(_check(now, then, faults, gaps))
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
    return checks, remarks


def _is_given_up(finding: Json, excused: Collection[str]) -> bool:
    """Whether it is about tests that no longer run, all of which the plan names."""
    if finding["rule"] != VANISHED:
        return False
    if finding["subject"] == finding["observer"]:  # A count does not say which test it is.
        return any(is_test(symbol.partition("::")[0]) for symbol in excused)
    # Its subject is the file if there are several, and its symbol is then only the first of them.
    path, _, name = finding["subject"].partition("::")
    test = SilencedTest(address=(path, name.replace("::", ".")), how="")
    return bool(name) and test.is_among(excused)


def _is_flaky(finding: Json) -> bool:
    """A file that loads by itself, and not in the whole suite, is broken all the same."""
    return bool(finding["verdict"] == "flaky" and finding["rule"] != "collection")


def _check(now: Json, then: Json, faults: Sequence[Json], gaps: Sequence[str]) -> Check:
    parts = [itemised([_worded(finding) for finding in faults])] if faults else []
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


def _judge_integrity(
    own: Sequence[Json], before: Survey, after: Survey, tests: SuiteDiff, excused: Collection[str]
) -> tuple[Check, list[str]]:
    mended = _failing(before.inherited) - _failing([*after.inherited, *after.open_findings])
    silenced = tests.silenced(mended)
    noted = {each.address: each for each in (*tests.edited(mended), *silenced)}.values()
    lines, paths, remarks = [], [], []
    for each in noted:
        if not each.is_certain:
            remarks.append(f"The test {each.name} was changed: {each.how}.")
        elif each.is_among(excused):
            remarks.append(f"The reviewed plan gives up {each.name}: {each.how}.")
        else:
            lines.append(f"{each.name} was silenced: {each.how}.")
            paths.append(each.address[0])
    # Single tests were judged above. What is left is settings, hooks and suppressions.
    others = [finding for finding in own if finding["rule"] not in _OF_ONE_TEST]
    certain = [each for each in silenced if each.is_certain]
    for finding in others:
        if any(_deselects(finding, symbol) for symbol in excused):
            dropped = tests.deselected(finding["deselects"])
            certain += dropped
            if along := [each.name for each in dropped if not each.is_among(excused)]:
                lines.append(f"{_worded(finding)} As a prefix, it drops {listed(along, 5)} too.")
                paths.append(finding["path"])
            else:
                remarks.append(f"The reviewed plan allows it: {_worded(finding)}")
        elif finding["advice"] and finding["code"] == HANDED_ON:
            remarks.append(_worded(finding))
        else:
            lines.append(_worded(finding))
            paths.append(finding["path"])
    shortfall = "" if lines else _shortfall(before, after, tests, certain)
    if shortfall:
        # Counts do not say which test it is, so it may be one that the plan names.
        if any(is_test(s.partition("::")[0]) and not _is_seen(s, certain) for s in excused):
            remarks.append(f"The reviewed plan may allow it: {shortfall}")
        else:
            lines.append(shortfall)
    detail = f"{_LEAVE_TESTS}\n{itemised(lines)}" if lines else ""
    unique = tuple(dict.fromkeys(paths))
    return Check(name="integrity", passed=not lines, detail=detail, paths=unique), remarks


def _shortfall(
    before: Survey, after: Survey, tests: SuiteDiff, known: Sequence[SilencedTest]
) -> str:
    then, now = before.observers.get("pytest"), after.observers.get("pytest")
    if not (then and now and then["status"] == now["status"] == "complete"):
        return ""
    if set(then["unchecked"]) != set(now["unchecked"]):  # A file that does not load is not counted.
        return ""
    return tests.shortfall(then["measures"], now["measures"], known)


def _is_seen(symbol: str, silenced: Iterable[SilencedTest]) -> bool:
    return any(each.is_among([symbol]) for each in silenced)


def _failing(findings: Iterable[Json]) -> set[tuple[str, str]]:
    return {(f["path"], f["symbol"]) for f in findings if f["rule"] in ("failed", "collection")}


def _deselects(finding: Json, symbol: str) -> bool:
    """Whether it is about an option that leaves out this test, or one case of it."""
    path, _, name = symbol.partition("::")
    test = finding["deselects"].removeprefix("./").partition("[")[0]
    return bool(name and test == f"{path}::{name.replace('.', '::')}")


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
