"""What a report says, in any format: test cases and problems, and the sightings they become."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import islice
from posixpath import join, normpath, splitext
from typing import Literal

from knockon.observers.commands.streams import TooLargeError
from knockon.observers.identity import steady_name
from knockon.observers.symptoms import diagnose
from knockon.project.tracebacks import PathMatcher
from knockon.project.tree_view import Sources
from knockon.schemas.observations import (
    UNHANDLED,
    Answer,
    Observation,
    RunStatus,
    Severity,
    Sighting,
    TestKey,
    fingerprint,
    gist,
)
from knockon.text import plain_text

MAX_TESTS = 200_000
MAX_FINDINGS = 50_000
MAX_TEXT = 4000
MAX_MESSAGE = 300
MAX_DETAILED = 1000
_MAX_DETAIL = 2000
_MAX_SOURCE_BYTES = 4 * 2**20
_FRAME = re.compile(r"(?<![^\s(])(?:file://)?([^\s:()]{1,500}):(\d{1,9})")
_LIBRARY_FRAME = re.compile(r"^\s+at .*(?:node_modules/|node:|<anonymous>).*\n?", re.MULTILINE)
_EMPTY_MESSAGES = ("failed", "failure")
"""All that gotestsum, go-junit-report and CTest say of any failure."""
NOT_BUILT = fingerprint("\0\0not built")
"""The gist of a failure that kept a command from running any test, such as a compiler's error."""
_BY_CLASS_NAME = (".py", ".java", ".kt", ".scala", ".groovy", ".cs", ".rb", ".php")


class PathFinder:
    """Finds the tree's file for a name that a tool printed."""

    def __init__(self, sources: Sources, cwd: str) -> None:
        self.sources = sources
        self._cwd = cwd
        self.file = lru_cache(maxsize=4096)(self._file)
        self.place = lru_cache(maxsize=4096)(self._place)
        self._source = lru_cache(maxsize=16)(self._text)
        self.of_class = lru_cache(maxsize=4096)(self._of_class)

    def _file(self, printed: str) -> str | None:
        """From the command's folder, from the root, or absolute."""
        sources = self.sources
        if not printed.startswith("/"):
            printed = printed.replace("\\", "/")
            candidates = (normpath(join(self._cwd, printed)), normpath(printed))
            return next(filter(sources.is_file, candidates), None)
        path = sources.relative(printed).removeprefix(f"{sources.workspace}/")
        if not path.startswith("/"):
            return path if sources.is_file(path) else None
        # A container mounts the tree elsewhere. A library's file may share only a name with ours.
        match = self._matcher.match(path)
        return match if match and "/" in match and path.endswith(f"/{match}") else None

    def _place(self, printed: str) -> str | None:
        """As `file`, or else from a source root, if just one file's path ends in that way."""
        path = self.file(printed)
        if path or printed.startswith("/"):
            return path
        ending = normpath(printed.replace("\\", "/"))
        match = self._matcher.match(ending)
        return match if match and match.endswith(f"/{ending}") else None

    def steady_name(self, path: str, name: str) -> str:
        """A test's name less what a run made up: what is not in its file, nor a project's file."""

        def is_given(text: str) -> bool:
            return text in self._source(path) or (text.startswith("/") and bool(self.file(text)))

        return steady_name(name, is_given)

    def _text(self, path: str) -> str:
        """Empty without a path, or for a file that is too large."""
        entry = self.sources.tree.get(path)
        if entry is None or entry.kind != "file" or entry.size > _MAX_SOURCE_BYTES:
            return ""
        return self.sources.text(path)

    def is_outside(self, printed: str) -> bool:
        """Whether it names a file that is not the project's, such as a system's header."""
        inside = self.sources.relative(printed).removeprefix(f"{self.sources.workspace}/")
        return inside.startswith("/")

    def looks_like_source(self, printed: str) -> bool:
        """Whether it may be a file of the project's kinds, and is no time of day or address."""
        return " " not in printed and splitext(printed)[1] in self._endings

    @cached_property
    def _endings(self) -> set[str]:
        return {splitext(path)[1] for path in self.sources.tree} - {""}

    def _of_class(self, dotted: str) -> str | None:
        """The file of a test class or module, such as `tests.test_cart.TestTotal`."""
        parts = dotted.partition("$")[0].split(".")[:20]
        names = (
            "/".join(parts[:length]) + ending
            for length in range(len(parts), 0, -1)
            for ending in _BY_CLASS_NAME
        )
        for name in names:
            if path := self.file(name):
                return path
            path = self._matcher.match(name)
            if path and path.endswith(f"/{name}"):
                return path
        return None

    @cached_property
    def _matcher(self) -> PathMatcher:
        return PathMatcher(filter(self.sources.is_file, self.sources.tree))


@dataclass(frozen=True, slots=True, kw_only=True)
class Case:
    """One test's result."""

    path: str
    """Empty if the report does not tell."""
    name: str
    outcome: Literal["passed", "failed", "skipped", "unloadable", "unhandled"]
    """`unloadable` is about the whole file or, without one, about the suite of that name.

    `unhandled` is an error outside any test: in the hooks of that file and group, or else anywhere.
    """
    message: str = ""
    text: str = ""
    errors: tuple[str, ...] = ()
    """The first line of each, where a runner reports several, as from a test and its hooks."""


@dataclass(slots=True)
class Tally:
    """The results of a run. Tests that share a name are numbered in the order given."""

    failed: dict[TestKey, Sighting] = field(default_factory=dict)
    passed: set[TestKey] = field(default_factory=set)
    skipped: set[TestKey] = field(default_factory=set)
    unchecked: set[str] = field(default_factory=set)
    names: dict[TestKey, str] = field(default_factory=dict)
    further: list[Sighting] = field(default_factory=list)
    """One for each error that a failed test has beyond its first."""
    _namesakes: Counter[TestKey] = field(default_factory=Counter)

    def add(self, cases: Iterable[Case], finder: PathFinder, severity: Severity = "high") -> None:
        """Raises `TooLargeError`."""
        for key, case in (self._identified(each, finder) for each in cases):
            self.names[key] = case.name
            if case.outcome == "passed":
                self.passed.add(key)
            elif case.outcome == "skipped":
                self.skipped.add(key)
            elif key not in self.failed:
                self.failed[key] = self._sighting(case, key, finder, severity)
                self.further += _further(self.failed[key], case, finder)
            if case.outcome == "unloadable" and case.path:
                self.unchecked.add(case.path)
            if len(self.failed) > MAX_FINDINGS or len(self.passed) + len(self.skipped) > MAX_TESTS:
                raise TooLargeError(f"holds over {MAX_FINDINGS:,} failures or {MAX_TESTS:,} tests")

    def _identified(self, case: Case, finder: PathFinder) -> tuple[TestKey, Case]:
        if case.outcome == "unloadable":
            return (case.path, fingerprint("" if case.path else f"\0{case.name}")), case
        name = case.name
        if case.outcome == "unhandled":
            name = f"{UNHANDLED}\0{case.name or case.message}"
        name = finder.steady_name(case.path, name)
        key = (case.path, fingerprint(name))
        self._namesakes[key] += 1
        number = self._namesakes[key]
        if number == 1:
            return key, case
        key = (case.path, fingerprint(f"{name}\0{number}"))
        if case.outcome == "unhandled":
            return key, case
        return key, replace(case, name=f"{case.name} ({number})")

    def merge(self, other: "Tally") -> None:
        self.failed |= other.failed
        self.passed |= other.passed
        self.skipped |= other.skipped
        self.unchecked |= other.unchecked
        self.names |= other.names
        self.further += other.further

    def observation(self, status: RunStatus = "complete", note: str = "") -> Observation:
        passed = frozenset(self.passed - self.failed.keys())
        not_run = frozenset(self.skipped - self.passed - self.failed.keys())
        return Observation(
            status=status,
            sightings=(*self.failed.values(), *self.further),
            unchecked=frozenset(self.unchecked),
            passed=passed,
            not_run=not_run,
            names=self.names,
            finished=True,
            note=note,
            measures=(
                ("tests", len(passed) + len(not_run) + len(self.failed)),
                ("passed", len(passed)),
                ("failed", len(self.failed)),
            ),
        )

    def _sighting(
        self, case: Case, key: TestKey, finder: PathFinder, severity: Severity
    ) -> Sighting:
        text = _LIBRARY_FRAME.sub("", plain_text(case.text[:MAX_TEXT]))
        named = ((finder.file(name), int(line)) for name, line in _FRAME.findall(text))
        frames = [(path, line) for path, line in named if path]
        said = plain_text(case.message[:MAX_TEXT]).strip()
        if said.lower() in _EMPTY_MESSAGES:
            said = next((line for _, line in diagnose(text.splitlines(), 1).quotes), said)
        said = finder.sources.scrub(said or text).strip()
        is_test = case.outcome == "failed"
        name = plain_text(case.name)[:MAX_MESSAGE] if case.outcome != "unloadable" else ""
        if not case.path:
            name = plain_text(case.name)[:MAX_MESSAGE]
        unnamed = "(unnamed test)" if is_test else "(outside any test)"
        steady = finder.steady_name(case.path, name)
        is_detailed = len(self.failed) < MAX_DETAILED
        return Sighting(
            rule="collection" if case.outcome == "unloadable" else case.outcome,
            part="" if is_test else steady,
            path=case.path,
            symbol=steady.partition("[")[0].replace("::", "."),
            gist=key[1],
            subject="::".join(filter(None, (case.path, name))) or unnamed,
            line=next((line for path, line in frames if path == case.path), None),
            message=said.partition("\n")[0][:MAX_MESSAGE] or "failed",
            detail=finder.sources.scrub(text)[:_MAX_DETAIL] if is_detailed else "",
            severity=severity,
            related=tuple(dict.fromkeys(path for path, _ in frames if path != case.path))[:20],
        )


def _further(first: Sighting, case: Case, finder: PathFinder) -> list[Sighting]:
    """They are counted, since a report does not say which came from the test, and which a hook."""
    errors = finder.sources.scrub("; ".join(case.errors))
    message = f"It fails in {len(case.errors)} ways: {errors}"[:MAX_MESSAGE]
    numbers = range(2, len(case.errors) + 1)
    return [replace(first, part=f"error {number}", message=message) for number in numbers]


def answer_tests(seen: Observation, wanted: Sequence[Sighting]) -> list[Answer]:
    """A test's failure is `absent` only if the test ran."""
    failed = {(each.path, each.gist, each.part): each for each in seen.sightings}
    ran = seen.passed.union((each.path, each.gist) for each in seen.sightings)
    loaded = {path for path, _ in (*ran, *seen.not_run)}

    def answer(sighting: Sighting) -> Answer:
        path, key = sighting.path, (sighting.path, sighting.gist)
        if failure := failed.get((*key, sighting.part)):
            return Answer(presence="present", note=failure.message)
        if key in ran or (sighting.rule == "collection" and path in loaded):
            return Answer(presence="absent")
        if sighting.gist == NOT_BUILT and seen.finished:
            return Answer(presence="absent")
        if key in seen.not_run:
            return Answer(presence="unknown", skipped=True, note="It was skipped")
        if path in seen.unchecked or seen.status in ("unknown", "partial"):
            note = seen.note or f"{path} does not load"
            is_left_out = seen.finished and path not in seen.unchecked
            return Answer(presence="unknown", skipped=is_left_out, note=note)
        if sighting.rule == UNHANDLED:
            return Answer(presence="unknown" if seen.note else "absent", note=seen.note)
        return Answer(presence="unknown", missing=True, note="There is no such test")

    return [answer(sighting) for sighting in wanted]


@dataclass(frozen=True, slots=True, kw_only=True)
class LineProblem:
    """What a checker says about one line."""

    path: str
    """Empty for one about the whole project, or about a file that the tree does not have."""
    elsewhere: str = ""
    """What the checker calls that file."""
    line: int | None = None
    column: int | None = None
    rule: str
    message: str
    is_warning: bool = False


@dataclass(slots=True)
class CheckerReport:
    """What a checker found."""

    problems: list[LineProblem] = field(default_factory=list)
    unchecked: set[str] = field(default_factory=set)
    """The files that it could not analyse."""
    fault: str = ""
    """Why it may not have looked at everything. It completes "Its report ..."."""


def gathered(problems: Iterable[LineProblem]) -> list[LineProblem]:
    """Each once, by file and line. Raises `TooLargeError` as soon as there are too many."""
    kept = list(islice(problems, MAX_FINDINGS + 1))
    if len(kept) > MAX_FINDINGS:
        raise TooLargeError(f"holds over {MAX_FINDINGS:,} findings")
    return sorted(dict.fromkeys(kept), key=lambda problem: (problem.path, problem.line or 0))


def sighted(problem: LineProblem, sources: Sources, severity: Severity) -> Sighting:
    path, rule, line = problem.path, problem.rule, problem.line
    severity = "low" if problem.is_warning else severity
    text = problem.message
    message = text if rule in ("error", "warning") or rule in text else f"{rule}: {text}"
    # These two names mean a test to the runtime.
    rule = f"rule:{rule}" if rule in ("failed", "collection") else rule
    if path and sources.tree[path].size <= _MAX_SOURCE_BYTES:
        seen = sources.sighting(path, line, rule=rule, message=message, severity=severity)
        return seen if line else replace(seen, source="")
    message = " ".join(sources.scrub(message).split())
    elsewhere = sources.scrub(problem.elsewhere)
    return Sighting(
        rule=rule,
        path=path,
        gist=gist(f"{elsewhere} {message}".strip()),
        subject=f"{path}:{line}" if path and line else path or elsewhere or rule,
        line=line if path else None,
        message=message,
        severity=severity,
    )
