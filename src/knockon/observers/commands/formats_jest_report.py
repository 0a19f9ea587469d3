"""Reads the JSON report of jest, which vitest writes too."""

from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

from knockon.observers.commands.model import MAX_TESTS, MAX_TEXT, Case
from knockon.observers.commands.model_places import PathFinder
from knockon.observers.commands.streams import END, TooLargeError, leaves, plain

_FILE = ".testResults[]"
_TEST = f"{_FILE}.assertionResults[]"
_OF_FILE = {f"{_FILE}.{key}": key for key in ("name", "status", "message")}
_OF_TEST = {f"{_TEST}.{key}": key for key in ("title", "status", "failureMessages[]")}
_BANNER = "● Test suite failed to run"


def read_jest_report(report: IO[bytes], places: PathFinder) -> Iterator[Case]:
    """The tests in files of the tree. Raises `UnreadableError`."""
    file: dict[str, str] = {}
    test: dict[str, str] = {}
    groups: list[str] = []
    cases: list[Case] = []
    value: Any
    for place, value in leaves(report, 0):
        if isinstance(value, str):
            if place in _OF_TEST:
                test.setdefault(_OF_TEST[place], value[:MAX_TEXT])
            elif place in _OF_FILE:
                file[_OF_FILE[place]] = value[:MAX_TEXT]
            elif place == f"{_TEST}.ancestorTitles[]" and value:
                groups.append(value[:MAX_TEXT])
        elif value is END and place == _TEST:
            cases.append(_case(test, groups))
            test, groups = {}, []
            if len(cases) > MAX_TESTS:
                raise TooLargeError(f"holds over {MAX_TESTS:,} tests")
        elif value is END and place == _FILE:
            if path := places.file(file.get("name", "")):
                yield from (replace(case, path=path) for case in cases)
                if file.get("status") == "failed" and all(c.outcome != "failed" for c in cases):
                    text = plain(file.get("message", "")).strip().removeprefix(_BANNER).strip()
                    yield Case(path=path, name="", outcome="unloadable", text=text)
            file, cases = {}, []


def _case(test: dict[str, str], groups: list[str]) -> Case:
    name, status = " > ".join([*groups, test.get("title", "")]), test.get("status")
    if status == "failed":
        return Case(path="", name=name, outcome="failed", text=test.get("failureMessages[]", ""))
    return Case(path="", name=name, outcome="passed" if status == "passed" else "skipped")
