"""Compares answers with the truth that plain pytest established."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from benchmarks.attribution.cases import Expected
from benchmarks.attribution.hunks import FaultyHunk, is_exact
from benchmarks.attribution.sessions import Session
from benchmarks.support.driving import Json, Record

Judge = Callable[[Json], bool]
"""Whether a finding that is not a test's has the right causes."""


@dataclass(frozen=True, slots=True)
class Truth:
    expected: Expected
    actions: frozenset[str] = frozenset()

    def __str__(self) -> str:
        return " ".join((self.expected, *sorted(self.actions)))


@dataclass(frozen=True, slots=True, kw_only=True)
class Score:
    mistakes: list[str]
    """On the session's target tests."""
    confirmed: Counter[str]
    """By observer."""
    wrong_confirmed: list[str]
    """Among all of its findings."""
    other_mistakes: list[str]
    """On the other tests that fail."""

    @property
    def right(self) -> bool:
        return not (self.mistakes or self.wrong_confirmed)


def truths(session: Session, actions: Mapping[int, str]) -> dict[str, Truth]:
    plot = session.plot
    shared = {plot.partner} if plot.partner is not None and plot.expected == "ambiguous" else set()
    return {
        test: Truth(plot.expected, frozenset(actions.get(n, "unrecorded") for n in guilty | shared))
        for test, guilty in sorted(session.guilty.items())
    }


def is_right(finding: Json, truth: Truth) -> bool:
    causes = [cause["action"] for cause in finding["causes"]]
    if truth.expected == "environment":
        causes = causes[:1]  # It lists what could have done it, likeliest first.
    verdicts = ("estimated", "unresolved") if truth.expected == "ambiguous" else (truth.expected,)
    return finding["verdict"] in verdicts and set(causes) == truth.actions


def score(
    record: Record, truth: Mapping[str, Truth], targets: Iterable[str], others: Judge
) -> Score:
    mistakes = {
        test: _describe(test, story, truth[test])
        for test in truth
        if (story := record.stories.get(test)) is None or not is_right(story, truth[test])
    }
    confirmed = [finding for finding in record.findings if finding["verdict"] == "confirmed"]
    wrong_confirmed = [
        _describe(finding["subject"], finding, truth.get(finding["subject"]))
        for finding in confirmed
        if not _is_rightly_confirmed(finding, truth, others)
    ]
    on_targets = [mistakes.pop(test) for test in targets if test in mistakes]
    return Score(
        mistakes=on_targets,
        confirmed=Counter(finding["observer"] for finding in confirmed),
        wrong_confirmed=wrong_confirmed,
        other_mistakes=[*mistakes.values()],
    )


def _is_rightly_confirmed(finding: Json, truth: Mapping[str, Truth], others: Judge) -> bool:
    if finding["observer"] != "pytest":
        return others(finding)
    return finding["subject"] in truth and is_right(finding, truth[finding["subject"]])


def hunk_mistakes(story: Json | None, wanted: Mapping[str, FaultyHunk]) -> list[str]:
    """Each guilty action, which `wanted` has, must be narrowed to its faulty hunk and no other."""
    found = {cause["action"]: cause["hunks"] for cause in story["causes"]} if story else {}
    mistakes = []
    for action, truth in wanted.items():
        hunks = [(each["path"], each["line"], each["lines"]) for each in found.get(action, ())]
        if len(hunks) != 1 or not is_exact(truth, *hunks[0]):
            mistakes.append(f"{action}: expected {truth}, got {hunks or 'none'}")
    return mistakes


def estimate_is_right(record: Record, test: str, truth: Truth) -> bool:
    """With two actions to name, its first two count; with none, it has to name none."""
    opened = record.first_event("finding.opened", test)
    causes = [cause["action"] for cause in opened["data"]["causes"]] if opened else []
    return set(causes[: len(truth.actions) or 1]) == truth.actions


def _describe(test: str, finding: Json | None, truth: Truth | None) -> str:
    said = "no finding"
    if finding:
        causes = (cause["action"] for cause in finding["causes"])
        said = " ".join((finding["verdict"], *causes, f"({finding['note']})"))
    return f"{test}: expected {truth or 'no finding'}, got {said}"
