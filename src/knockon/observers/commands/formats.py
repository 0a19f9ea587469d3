"""Readers for reports: JUnit XML, SARIF 2.1, `file:line:col: message` lines, and jest's JSON."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import IO, Any
from urllib.parse import unquote
from xml.parsers import expat

from knockon.observers.commands.model import (
    MAX_MESSAGE,
    MAX_TESTS,
    MAX_TEXT,
    Case,
    LineProblem,
    PathFinder,
)
from knockon.observers.commands.streams import (
    CHUNK_BYTES,
    END,
    MAX_DEPTH,
    TooLargeError,
    UnreadableError,
    leaves,
    require_progress,
)
from knockon.text import plain_text

JUNIT_OPENING = re.compile(rb"<\?xml\s|<!DOCTYPE\s|<testsuites?[\s>/]")
_MAX_NAME = 1000

SARIF_OPENING = re.compile(rb'\{\s*"(?:\$schema|version|runs|properties)"')
_RESULT = ".runs[].results[]"
_PHYSICAL = f"{_RESULT}.locations[].physicalLocation"
_FIELDS = {
    f"{_RESULT}.ruleId": "rule",
    f"{_RESULT}.rule.id": "rule",
    f"{_RESULT}.level": "level",
    f"{_RESULT}.kind": "kind",
    f"{_RESULT}.baselineState": "state",
    f"{_RESULT}.message.text": "text",
    f"{_RESULT}.message.id": "text_id",
    f"{_RESULT}.suppressions[].kind": "suppression",
    f"{_RESULT}.suppressions[].status": "review",
    f"{_PHYSICAL}.artifactLocation.uri": "uri",
    f"{_PHYSICAL}.region.startLine": "line",
    f"{_PHYSICAL}.region.startColumn": "column",
}
_FILE_SCHEME = re.compile(r"^file:(?://[^/]*)?")

_LOCATED = re.compile(
    r"\s*(?:\[(?P<level>ERROR|WARNING|WARN|INFO)\] )?(?P<path>[^\s:][^:]{0,500}?)"
    r"(?::(?P<line>\d{1,9})(?::(?P<column>\d{1,9})(?:-[\d:]+)?)?(?::| -|(?= )|$)"
    r"|(?:\(|:\[)(?P<line2>\d{1,9})(?:, ?(?P<column2>\d{1,9}))?[\d,]*(?:\) ?:|\])"
    r"|: line (?P<line3>\d{1,9})(?:, col (?P<column3>\d{1,9}))?[,:])(?P<text>.*)"
)
_ARROW = re.compile(r"\s*--> (?P<path>[^:]+):(?P<line>\d{1,9}):(?P<column>\d{1,9})$")
_UNDER_FILE = re.compile(r"\s+(?P<line>\d{1,9}):(?P<column>\d{1,9})\s+(?P<text>\S.*)")
_LEVEL = re.compile(
    r"(?P<level>(?:fatal )?error|warning|warn|note|help|hint|info|information|remark)"
    r"(?:(?:\[| )(?P<rule>[A-Z]{1,6}\d{1,6})\]?:|:| -|\s{2})\s*",
    re.IGNORECASE,
)
_LEADING_RULE = re.compile(r"([A-Z]{1,6}\d{2,6}):? (?:\[\*\] )?")
_TRAILING_RULE = re.compile(r"(?: \[([\w@/=.-]{2,80})\]|  ([a-z@][\w/-]{1,80}))$")
_ASIDES = frozenset({"note", "help", "hint", "info", "information", "remark"})

_FILE = ".testResults[]"
_TEST = f"{_FILE}.assertionResults[]"
_OF_FILE = {f"{_FILE}.{key}": key for key in ("name", "status", "message")}
_OF_TEST = {f"{_TEST}.{key}": key for key in ("title", "status", "failureMessages[]")}
_BANNER = "● Test suite failed to run"


class _EndError(Exception):
    """The document has closed, and the rest is chatter."""


def read_junit(file: IO[bytes], start: int, finder: PathFinder) -> Iterator[Case]:
    """The tests in the document that begins at `start`. Raises `UnreadableError`."""
    reader = _JUnitReader(finder)
    parser = expat.ParserCreate()
    parser.StartDoctypeDeclHandler = _refuse_doctype  # Not ours.
    parser.StartElementHandler = reader.open  # Not ours.
    parser.EndElementHandler = reader.close  # Not ours.
    parser.CharacterDataHandler = reader.add_text  # Not ours.
    file.seek(start)
    while True:
        chunk = file.read(CHUNK_BYTES)
        try:
            parser.Parse(chunk, not chunk)
        except _EndError:
            yield from reader.done
            return
        except (expat.ExpatError, ValueError, LookupError) as error:
            raise UnreadableError(f"is not valid XML ({error})") from None
        require_progress(file.tell() - start - parser.CurrentByteIndex)
        yield from reader.done
        reader.done.clear()


def _refuse_doctype(*_: object) -> None:
    raise UnreadableError("has a DOCTYPE, which is refused because it can define entities")


class _JUnitReader:
    """Expat's handlers for JUnit XML, which collect the finished cases in `done`."""

    def __init__(self, finder: PathFinder) -> None:
        self.done: list[Case] = []
        self._finder = finder
        self._open: list[tuple[str, dict[str, str]]] = []
        self._case: Case | None = None

    def open(self, tag: str, attributes: dict[str, str]) -> None:
        if not self._open and tag not in ("testsuites", "testsuite"):
            raise UnreadableError("is not JUnit XML")
        if len(self._open) >= MAX_DEPTH:
            raise TooLargeError(f"is nested more than {MAX_DEPTH} deep")
        named = {key: attributes.get(key, "")[:_MAX_NAME] for key in ("name", "classname", "file")}
        if tag == "testcase":
            self._case = self._begin(named)
            if attributes.get("status") in ("notrun", "disabled", "skipped"):
                self._case = replace(self._case, outcome="skipped")
        elif self._case and self._case.outcome in ("passed", "skipped"):
            if tag == "skipped":
                self._case = replace(self._case, outcome="skipped")
            elif tag in ("failure", "error"):
                self._case = self._fail(self._case, attributes.get("message", "")[:MAX_TEXT])
        self._open.append((tag, named))

    def add_text(self, text: str) -> None:
        case = self._case
        if case and len(case.text) < MAX_TEXT and self._open[-1][0] in ("failure", "error"):
            self._case = replace(case, text=case.text + text[:MAX_TEXT])

    def close(self, tag: str) -> None:
        self._open.pop()
        if tag == "testcase" and self._case:
            self.done.append(self._case)
            self._case = None
        if not self._open:
            raise _EndError

    def _begin(self, own: dict[str, str]) -> Case:
        finder = self._finder
        _, suite = self._open[-1]
        name, group = own["name"], own["classname"]
        files = (own["file"], group, suite["file"], suite["name"])
        path = next(filter(None, map(finder.file, files)), None) or finder.of_class(group or name)
        if not path:
            whole = "::".join(filter(None, (group or suite["name"], name)))
            return Case(path="", name=whole, outcome="passed")
        # What names the file is left out, so that a test is still known after the file has moved.
        stem = path.rpartition("/")[2].partition(".")[0]
        inner = "" if finder.file(group) else f".{group}.".rpartition(f".{stem}.")[2].strip(".")
        return Case(path=path, name="::".join(filter(None, (inner, name))), outcome="passed")

    def _fail(self, case: Case, message: str) -> Case:
        """pytest and vitest report a file that does not load as a test of that name."""
        is_file = message == "collection failure" or self._finder.file(case.name) == case.path
        is_unloadable = case.path and is_file
        return replace(case, outcome="unloadable" if is_unloadable else "failed", message=message)


def read_sarif(file: IO[bytes], start: int, finder: PathFinder) -> Iterator[LineProblem]:
    """The results in files of the tree, and those with no file. Raises `UnreadableError`."""
    fields: dict[str, Any] = {}
    has_runs = False
    for location, value in leaves(file, start):
        if value is not END:
            if value is not None and location in _FIELDS:
                fields.setdefault(_FIELDS[location], value)
            elif location == ".runs[].invocations[].executionSuccessful" and value is False:
                raise UnreadableError("says that the tool did not finish")
        elif location == _RESULT:
            if problem := _sarif_problem(fields, finder):
                yield problem
            fields = {}
        elif location == ".runs":
            has_runs = True
    if not has_runs:
        raise UnreadableError("is not SARIF")


def _sarif_problem(fields: dict[str, Any], finder: PathFinder) -> LineProblem | None:
    is_suppressed = "suppression" in fields and fields.get("review", "accepted") == "accepted"
    if is_suppressed or fields.get("kind", "fail") != "fail" or fields.get("state") == "absent":
        return None
    path: str | None = ""
    if "uri" in fields:
        uri = _FILE_SCHEME.sub("", str(fields["uri"])[:2000])
        path = finder.file(unquote(uri)) or finder.file(uri)
    if path is None:
        return None
    is_warning = fields.get("level") in ("warning", "note", "none")
    rule = plain_text(str(fields.get("rule", ""))[:200]) or ("warning" if is_warning else "error")
    text = str(fields.get("text") or fields.get("text_id") or rule)[: 10 * MAX_MESSAGE]
    return LineProblem(
        path=path,
        line=_position(fields.get("line")),
        column=_position(fields.get("column")),
        rule=rule,
        message=finder.sources.scrub(plain_text(text))[:MAX_MESSAGE],
        is_warning=is_warning,
    )


def _position(value: object) -> int | None:
    return value if type(value) is int and 0 < value < 10**9 else None


def read_lines(lines: Iterable[str], finder: PathFinder) -> Iterator[LineProblem]:
    """The problems in files of the tree. Every other line is chatter."""
    scrub = finder.sources.scrub
    previous = ""
    heading: str | None = None
    for text in lines:
        problem = None
        found = _UNDER_FILE.match(text)
        if heading and found:  # ESLint's default
            problem = _line_problem(heading, found, scrub(found["text"]))
        elif found := _ARROW.match(text):  # rustc's and ruff's
            problem = _line_problem(finder.file(found["path"]), found, scrub(previous))
        elif found := _LOCATED.match(text):
            problem = _line_problem(finder.file(found["path"]), found, scrub(found["text"]))
        elif text and not text[0].isspace():
            heading = finder.file(text)
        previous = text
        if problem:
            yield problem


def _line_problem(path: str | None, found: re.Match[str], text: str) -> LineProblem | None:
    if path is None:
        return None
    parts = found.groupdict()
    level, rule, text = _split_message(text.strip(), parts.get("level") or "error")
    if level.lower() in _ASIDES or not text:
        return None

    def number(name: str) -> int | None:
        return int(parts[name] or parts.get(f"{name}2") or parts.get(f"{name}3") or 0) or None

    is_warning = level.lower().startswith("warn")
    return LineProblem(
        path=path,
        line=number("line"),
        column=number("column"),
        rule=rule or ("warning" if is_warning else "error"),
        message=text.strip()[:MAX_MESSAGE],
        is_warning=is_warning,
    )


def _split_message(text: str, level: str) -> tuple[str, str, str]:
    """Its level, or else the one given; its rule, if it names one; and the rest."""
    if labelled := _LEVEL.match(text):
        level, text = labelled["level"], text[labelled.end() :]
        if labelled["rule"]:
            return level, labelled["rule"], text
    if leading := _LEADING_RULE.match(text):
        return level, leading[1], text[leading.end() :]
    if trailing := _TRAILING_RULE.search(text):
        return level, trailing[1] or trailing[2], text[: trailing.start()]
    return level, "", text


def read_jest_report(report: IO[bytes], finder: PathFinder) -> Iterator[Case]:
    """The tests in files of the tree, from jest or vitest. Raises `UnreadableError`."""
    file: dict[str, str] = {}
    test: dict[str, str] = {}
    groups: list[str] = []
    cases: list[Case] = []
    for location, value in leaves(report, 0):
        if isinstance(value, str):
            if location in _OF_TEST:
                test.setdefault(_OF_TEST[location], value[:MAX_TEXT])
            elif location in _OF_FILE:
                file[_OF_FILE[location]] = value[:MAX_TEXT]
            elif location == f"{_TEST}.ancestorTitles[]" and value:
                groups.append(value[:MAX_TEXT])
        elif value is END and location == _TEST:
            cases.append(_case(test, groups))
            test, groups = {}, []
            if len(cases) > MAX_TESTS:
                raise TooLargeError(f"holds over {MAX_TESTS:,} tests")
        elif value is END and location == _FILE:
            if path := finder.file(file.get("name", "")):
                yield from (replace(case, path=path) for case in cases)
                if file.get("status") == "failed" and all(c.outcome != "failed" for c in cases):
                    text = plain_text(file.get("message", "")).strip().removeprefix(_BANNER).strip()
                    yield Case(path=path, name="", outcome="unloadable", text=text)
            file, cases = {}, []


def _case(test: dict[str, str], groups: list[str]) -> Case:
    name, status = " > ".join([*groups, test.get("title", "")]), test.get("status")
    if status == "failed":
        return Case(path="", name=name, outcome="failed", text=test.get("failureMessages[]", ""))
    return Case(path="", name=name, outcome="passed" if status == "passed" else "skipped")
