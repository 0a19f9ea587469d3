"""Readers for reports: `file:line:col: message` lines, and jest's JSON."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import IO

from knockon.observers.commands.model import (
    MAX_MESSAGE,
    MAX_TESTS,
    MAX_TEXT,
    Case,
    LineProblem,
    PathFinder,
)
from knockon.observers.commands.streams import END, TooLargeError, leaves
from knockon.schemas.observations import gist
from knockon.text import plain_text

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
_OF_FILE = {f"{_FILE}.{key}": key for key in ("name", "status")}
_OF_TEST = {f"{_TEST}.{key}": key for key in ("title", "status")}
_ORDER = ("unloadable", "unhandled", "failed", "passed", "skipped")
_MAX_ERRORS = 5
_BANNER = "● Test suite failed to run"


def read_lines(lines: Iterable[str], finder: PathFinder) -> Iterator[LineProblem]:
    """The problems in what looks like a source file. Every other line is chatter."""
    previous = heading = ""
    for text in lines:
        problem = None
        found = _UNDER_FILE.match(text)
        if heading and found:  # ESLint's default
            problem = _line_problem(heading, found, found["text"], finder)
        elif found := _ARROW.match(text):  # rustc's and ruff's
            problem = _line_problem(found["path"], found, previous, finder)
        elif found := _LOCATED.match(text):
            problem = _line_problem(found["path"], found, found["text"], finder)
        elif text and not text[0].isspace():
            heading = text
        previous = text
        if problem:
            yield problem


def _line_problem(
    printed: str, found: re.Match[str], text: str, finder: PathFinder
) -> LineProblem | None:
    path = finder.place(printed)
    if path is None and not finder.looks_like_source(printed):
        return None
    text = finder.sources.scrub(text)
    parts = found.groupdict()
    level, rule, text = _split_message(text.strip(), parts.get("level") or "error")
    if level.lower() in _ASIDES or not text:
        return None

    def number(name: str) -> int | None:
        return int(parts[name] or parts.get(f"{name}2") or parts.get(f"{name}3") or 0) or None

    is_warning = level.lower().startswith("warn")
    return LineProblem(
        path=path or "",
        elsewhere="" if path else printed,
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
    runs: dict[str, list[list[Case]]] = defaultdict(list)
    for path, cases in _jest_files(report, finder):
        runs[path].append([replace(case, path=path) for case in cases])
    # Each project that has a file runs it, and the report gives neither their names nor a steady
    # order. With the failures first, one more failure is always a new one.
    for each in runs.values():
        for namesakes in zip_longest(*sorted(each, key=len)):
            yield from sorted(filter(None, namesakes), key=lambda case: _ORDER.index(case.outcome))


def _jest_files(report: IO[bytes], finder: PathFinder) -> Iterator[tuple[str, list[Case]]]:
    file: dict[str, str] = {}
    test: dict[str, str] = {}
    groups: list[str] = []
    errors: list[str] = []
    cases: list[Case] = []
    count = 0
    for location, value in leaves(report, 0):
        if isinstance(value, str):
            if location in _OF_TEST:
                test.setdefault(_OF_TEST[location], value[:MAX_TEXT])
            elif location == f"{_FILE}.message":
                file["error"] = _error_of_file(plain_text(value))[:MAX_TEXT]
            elif location in _OF_FILE:
                file[_OF_FILE[location]] = value[:MAX_TEXT]
            elif location == f"{_TEST}.ancestorTitles[]" and value:
                groups.append(value[:MAX_TEXT])
            elif location == f"{_TEST}.failureMessages[]" and len(errors) < _MAX_ERRORS:
                errors.append(value[:MAX_TEXT])
        elif value is END and location == _TEST:
            cases.append(_case(test, groups, errors))
            test, groups, errors = {}, [], []
            count += 1
            if count > MAX_TESTS:
                raise TooLargeError(f"holds over {MAX_TESTS:,} tests")
        elif value is END and location == _FILE:
            if path := finder.file(file.get("name", "")):
                yield path, [*cases, *_failure_of_file(file, cases)]
            file, cases = {}, []


def _error_of_file(message: str) -> str:
    """jest gives it after the failures of the file's tests, and vitest by itself."""
    before, banner, after = message.partition(_BANNER)
    if banner or before.lstrip().startswith("●"):
        return after.strip()
    return before.strip()


def _failure_of_file(file: dict[str, str], cases: list[Case]) -> list[Case]:
    error = file.get("error", "")
    if file.get("status") != "failed":
        return []
    if all(case.outcome == "skipped" for case in cases):
        return [Case(path="", name="", outcome="unloadable", text=error)]
    return [Case(path="", name="", outcome="unhandled", text=error)] if error else []


def _case(test: dict[str, str], groups: list[str], errors: list[str]) -> Case:
    name, status = " > ".join([*groups, test.get("title", "")]), test.get("status")
    if status != "failed":
        return Case(path="", name=name, outcome="passed" if status == "passed" else "skipped")
    # A test that is retried gives the same error each time.
    lines = (plain_text(error).strip().partition("\n")[0] for error in errors)
    distinct = {gist(line): line for line in lines}
    text = "\n".join(errors)[:MAX_TEXT]
    return Case(path="", name=name, outcome="failed", text=text, errors=tuple(distinct.values()))
