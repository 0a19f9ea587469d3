"""The results of tests in any language, as sightings and as answers to probes."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from knockon.observers.commands.model_places import PathFinder
from knockon.observers.commands.model_problems import MAX_FINDINGS, MAX_MESSAGE
from knockon.observers.commands.streams import TooLargeError, plain
from knockon.schemas.observations import (
    Answer,
    Observation,
    RunStatus,
    Severity,
    Sighting,
    TestKey,
    fingerprint,
)

MAX_TESTS = 200_000
MAX_TEXT = 4000
_MAX_DETAILED = 1000
_MAX_DETAIL = 2000
_FRAME = re.compile(r"(?<![^\s(])(?:file://)?([^\s:()]{1,500}):(\d{1,9})")
_LIBRARY_FRAME = re.compile(r"^\s+at .*(?:node_modules/|node:|<anonymous>).*\n?", re.MULTILINE)


@dataclass(frozen=True, slots=True, kw_only=True)
class Case:
    path: str
    """Empty if the report does not tell."""
    name: str
    outcome: Literal["passed", "failed", "skipped", "unloadable"]
    """`unloadable` is about the whole file."""
    message: str = ""
    text: str = ""


@dataclass(slots=True)
class Tally:
    """Tests that share a name count as one, which fails if any of them does."""

    failed: dict[TestKey, Sighting] = field(default_factory=dict)
    passed: set[TestKey] = field(default_factory=set)
    skipped: set[TestKey] = field(default_factory=set)
    unchecked: set[str] = field(default_factory=set)

    def add(self, cases: Iterable[Case], places: PathFinder, severity: Severity = "high") -> None:
        """Raises `TooLargeError`."""
        for case in cases:
            key = (case.path, fingerprint("" if case.outcome == "unloadable" else case.name))
            if case.outcome == "passed":
                self.passed.add(key)
            elif case.outcome == "skipped":
                self.skipped.add(key)
            elif key not in self.failed:
                self.failed[key] = self._sighting(case, key, places, severity)
            if case.outcome == "unloadable":
                self.unchecked.add(case.path)
            if len(self.failed) > MAX_FINDINGS or len(self.passed) + len(self.skipped) > MAX_TESTS:
                raise TooLargeError(f"holds over {MAX_FINDINGS:,} failures or {MAX_TESTS:,} tests")

    def merge(self, other: "Tally") -> None:
        self.failed |= other.failed
        self.passed |= other.passed
        self.skipped |= other.skipped
        self.unchecked |= other.unchecked

    def observation(self, status: RunStatus = "complete", note: str = "") -> Observation:
        passed = frozenset(self.passed - self.failed.keys())
        not_run = frozenset(self.skipped - self.passed - self.failed.keys())
        return Observation(
            status=status,
            sightings=tuple(self.failed.values()),
            unchecked=frozenset(self.unchecked),
            passed=passed,
            not_run=not_run,
            note=note,
            measures=(
                ("tests", len(passed) + len(not_run) + len(self.failed)),
                ("passed", len(passed)),
                ("failed", len(self.failed)),
            ),
        )

    def _sighting(
        self, case: Case, key: TestKey, places: PathFinder, severity: Severity
    ) -> Sighting:
        text = _LIBRARY_FRAME.sub("", plain(case.text[:MAX_TEXT]))
        frames = [(p, int(line)) for name, line in _FRAME.findall(text) if (p := places.file(name))]
        said = places.sources.scrub(plain(case.message[:MAX_TEXT]).strip() or text).strip()
        is_test = case.outcome == "failed"
        name = plain(case.name)[:MAX_MESSAGE] if is_test else ""
        is_detailed = len(self.failed) < _MAX_DETAILED
        return Sighting(
            rule="failed" if is_test else "collection",
            path=case.path,
            symbol=name.partition("[")[0].replace("::", "."),
            gist=key[1],
            subject="::".join(filter(None, (case.path, name))) or "(unnamed test)",
            line=next((line for path, line in frames if path == case.path), None),
            message=said.partition("\n")[0][:MAX_MESSAGE] or "failed",
            detail=places.sources.scrub(text)[:_MAX_DETAIL] if is_detailed else "",
            severity=severity,
            related=tuple(dict.fromkeys(path for path, _ in frames if path != case.path))[:20],
        )


def answer_tests(seen: Observation, wanted: Sequence[Sighting]) -> list[Answer]:
    """Only a test that ran and passed is `absent`."""
    failed = {(each.path, each.gist): each for each in seen.sightings}
    loaded = {path for path, _ in (*seen.passed, *seen.not_run, *failed)}

    def answer(sighting: Sighting) -> Answer:
        path, key = sighting.path, (sighting.path, sighting.gist)
        if key in failed:
            return Answer(presence="present", note=failed[key].message)
        if key in seen.passed or (sighting.rule == "collection" and path in loaded):
            return Answer(presence="absent")
        if key in seen.not_run:
            return Answer(presence="unknown", note="It was skipped")
        if path in seen.unchecked or seen.status in ("unknown", "partial"):
            return Answer(presence="unknown", note=seen.note or f"{path} does not load")
        return Answer(presence="unknown", missing=True, note="There is no such test")

    return [answer(sighting) for sighting in wanted]
