"""Reads JUnit XML, which has no specification: producers' habits are noted where they count."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import IO
from xml.parsers import expat

from knockon.observers.commands.model import (
    MAX_DETAILED,
    MAX_FINDINGS,
    MAX_MESSAGE,
    MAX_TESTS,
    MAX_TEXT,
    Case,
    PathFinder,
)
from knockon.observers.commands.streams import (
    CHUNK_BYTES,
    MAX_DEPTH,
    OtherDocumentError,
    TooLargeError,
    UnreadableError,
    require_progress,
)

OPENING = re.compile(rb"<\?xml\s|<!DOCTYPE\s|<testsuites?[\s>/]")
_MAX_NAME = 1000
_SUITES = ("testsuites", "testsuite")
_FAULTS = ("failure", "error")
_OUTPUT = ("system-out", "system-err")
_NOT_RUN = frozenset({"notrun", "disabled", "skipped", "suppressed"})
_FAILED = frozenset({"fail", "failed", "error"})
_CTEST_COULD_NOT_RUN = (
    "Unable to find executable",
    "Required Files Missing",
    "Fixture dependency failed",
    "Missing Configuration",
    "Failed to start",
)
"""CTest fails for these, but writes them as skipped."""
_WHOLE_CLASS = ("", "initializationError", "classMethod", "[build failed]", "[setup failed]")
"""What Surefire, Gradle and go-junit-report call the test if a class or package cannot start."""
_JEST_WHOLE_FILE = "Test suite failed to run"
_NODE_CLASS = "test"
"""`node --test` gives every test this class, so only its suites tell it from a namesake."""
_CONTROL_BYTES = bytes(set(range(32)) - set(b"\t\n\r"))
_WITHOUT_CONTROLS = bytes.maketrans(_CONTROL_BYTES, b" " * len(_CONTROL_BYTES))
"""XML forbids them, but producers copy them from a test's output."""


class _EndError(Exception):
    """The document has closed, and the rest is chatter."""


@dataclass(slots=True, eq=False)
class _Suite:
    """An element that holds tests."""

    names: tuple[str, ...]
    """Its own, after those of the suites around it."""
    file: str
    declares_faults: bool
    faults_before: int


@dataclass(slots=True)
class _Entry:
    """A test case that is being read, or the fault of a whole suite."""

    case: Case
    group: str = ""
    name: str = ""
    output: str = ""

    def skip(self) -> None:
        if self.case.outcome == "passed":
            self.case = replace(self.case, outcome="skipped")

    def fail(self, message: str, finder: PathFinder) -> None:
        """Many producers report a file or a package that does not load as a test."""
        case = replace(self.case, message=self.case.message or message)
        if self.group == _JEST_WHOLE_FILE:
            case = replace(case, path=finder.place(self.name) or "", name=self.name)
        is_file = message == "collection failure" or finder.file(case.name) == case.path
        is_package = (self.group, self.name) == ("", "TestMain")
        is_class = bool(self.group) and self.name in _WHOLE_CLASS
        is_whole = (case.path and is_file) or is_package or is_class
        if is_whole or self.group == _JEST_WHOLE_FILE:
            self.case = replace(case, outcome="unloadable")
        else:
            self.case = replace(case, outcome="failed")

    def add_text(self, tag: str, text: str) -> None:
        if tag in _FAULTS and len(self.case.text) < MAX_TEXT:
            self.case = replace(self.case, text=self.case.text + text[:MAX_TEXT])
        elif tag in _OUTPUT and self.case.outcome == "failed":
            self.output = (self.output + text)[-MAX_TEXT:]


@dataclass(slots=True)
class JUnitReader:
    """Collects the tests of all the documents of one run."""

    finder: PathFinder
    _by_name: dict[tuple[str, str], list[tuple[_Suite, Case]]] = field(default_factory=dict)
    _tags: list[str] = field(default_factory=list)
    _suites: list[_Suite] = field(default_factory=list)
    _in_go: set[_Suite] = field(default_factory=set)
    _entry: _Entry | None = None
    _faults: int = 0
    _cases: int = 0

    def read(self, file: IO[bytes], start: int) -> int:
        """Take in the document that begins at `start`, and return where its last tag is.

        Raises `UnreadableError`.
        """
        parser = expat.ParserCreate()
        end = start

        def close(tag: str) -> None:
            nonlocal end
            self._close(tag)
            if not self._tags:
                end += parser.CurrentByteIndex
                raise _EndError

        parser.StartDoctypeDeclHandler = _refuse_doctype  # Not ours.
        parser.StartElementHandler = self._open  # Not ours.
        parser.EndElementHandler = close  # Not ours.
        parser.CharacterDataHandler = self._add_text  # Not ours.
        file.seek(start)
        while True:
            chunk = file.read(CHUNK_BYTES)
            try:
                parser.Parse(chunk.translate(_WITHOUT_CONTROLS), not chunk)
            except _EndError:
                return end
            except (expat.ExpatError, ValueError, LookupError) as error:
                raise UnreadableError(f"is not valid XML ({error})") from None
            require_progress(file.tell() - start - parser.CurrentByteIndex)

    def cases(self, *, has_succeeded: bool) -> Iterator[Case]:
        """Namesakes come in an order that holds from run to run, which that of suites does not."""
        for namesakes in self._by_name.values():
            by_suite: dict[_Suite, list[Case]] = defaultdict(list)
            for suite, case in namesakes:
                by_suite[suite].append(case)
            ranks = {
                suite: (suite.names, all(case.outcome != "failed" for case in cases))
                for suite, cases in by_suite.items()
            }
            for suite in sorted(by_suite, key=ranks.__getitem__):
                cases = by_suite[suite]
                if suite in self._in_go:  # Go's names are unique, so these are reruns of one test.
                    decisive = "passed" if has_succeeded else "failed"
                    cases = [next((case for case in cases if case.outcome == decisive), cases[0])]
                yield from cases

    def _open(self, tag: str, attributes: dict[str, str]) -> None:
        if not self._tags and tag not in _SUITES:
            raise OtherDocumentError("is not JUnit XML")
        if len(self._tags) >= MAX_DEPTH:
            raise TooLargeError(f"is nested more than {MAX_DEPTH} deep")
        values = defaultdict(str, {key: value[:_MAX_NAME] for key, value in attributes.items()})
        entry, is_in_suite = self._entry, not self._tags or self._tags[-1] in _SUITES
        self._tags.append(tag)
        if entry is None:
            if tag in _SUITES:
                self._suites.append(self._suite(values))
            elif tag == "testcase":
                self._entry = self._begin(values)
            elif tag in _FAULTS and is_in_suite:
                self._entry = _Entry(self._whole_suite(values["message"]))
            elif tag == "property" and values["name"] == "go.version":
                self._in_go.add(self._suites[-1])
        elif tag in _FAULTS or (
            tag == "skipped" and values["message"].startswith(_CTEST_COULD_NOT_RUN)
        ):
            entry.fail(values["message"], self.finder)
        elif tag == "skipped":
            entry.skip()
        if tag in (*_FAULTS, "flakyFailure", "flakyError"):
            self._faults += 1

    def _add_text(self, text: str) -> None:
        if self._entry:
            self._entry.add_text(self._tags[-1], text)

    def _close(self, tag: str) -> None:
        self._tags.pop()
        entry = self._entry
        if entry and (tag == "testcase" or self._tags[-1] in _SUITES):
            # CTest gives only the word "Failed", and the reason in the test's output.
            self._add(replace(entry.case, text=entry.case.text.strip() or entry.output))
            self._entry = None
        elif entry is None and tag in _SUITES:
            suite = self._suites[-1]
            if suite.declares_faults and suite.faults_before == self._faults:
                self._add(self._whole_suite("The report counts an error, but names no test for it"))
            self._suites.pop()

    def _add(self, case: Case) -> None:
        self._cases += 1
        self._faults += case.outcome in ("failed", "unloadable")
        if self._cases > MAX_TESTS + MAX_FINDINGS:
            raise TooLargeError(f"holds over {MAX_TESTS:,} tests")
        if self._faults > 2 * MAX_DETAILED:
            case = replace(case, text=case.text[:MAX_MESSAGE], message=case.message[:MAX_MESSAGE])
        self._by_name.setdefault((case.path, case.name), []).append((self._suites[-1], case))

    def _suite(self, values: dict[str, str]) -> _Suite:
        outer = self._suites[-1] if self._suites else None
        return _Suite(
            names=(*(outer.names if outer else ()), values["name"]),
            file=values["file"] or (outer.file if outer else ""),
            declares_faults=any(
                re.fullmatch(r"[1-9]\d*", values[n]) for n in ("failures", "errors")
            ),
            faults_before=self._faults,
        )

    def _whole_suite(self, message: str) -> Case:
        finder, suite = self.finder, self._suites[-1]
        name = suite.names[-1]
        path = finder.file(suite.file) or finder.file(name) or finder.of_class(name)
        return Case(path=path or "", name=name, outcome="unloadable", message=message)

    def _begin(self, values: dict[str, str]) -> _Entry:
        finder, suite = self.finder, self._suites[-1]
        name, group = values["name"], values["classname"]
        files = (values["file"], group, suite.file, suite.names[-1])
        path = next(filter(None, map(finder.file, files)), None) or finder.of_class(group or name)
        if group == _NODE_CLASS and not (path or "").endswith(".py"):
            inner = " > ".join(filter(None, suite.names))
        elif path:
            # What names the file is left out, so that a test is known after the file has moved.
            stem = path.rpartition("/")[2].partition(".")[0]
            inner = "" if finder.file(group) else f".{group}.".rpartition(f".{stem}.")[2].strip(".")
        else:
            inner = group or suite.names[-1]
        whole = "::".join(filter(None, (inner, name)))
        entry = _Entry(Case(path=path or "", name=whole, outcome="passed"), group, name)
        states = {values["status"].lower(), values["result"].lower()}
        if states & _FAILED:
            entry.fail("", finder)
        elif states & _NOT_RUN:
            entry.skip()
        return entry


def _refuse_doctype(*_: object) -> None:
    raise UnreadableError("has a DOCTYPE, which is refused because it can define entities")
