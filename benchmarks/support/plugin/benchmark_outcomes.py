"""A pytest plugin that writes down what happened. It runs in the measured package's environment."""

from __future__ import annotations

import json
import os
import sys
import threading
from collections.abc import Generator
from types import CodeType, FrameType

import pytest

_ROOT = os.getcwd() + os.sep
_failed: dict[str, None] = {}
_uncollected: list[str] = []
_imported: set[str] = set()
_calls: dict[str, list[str]] = {}


def _own(filename: str | None) -> str:
    path = filename.removeprefix(_ROOT) if filename and filename.startswith(_ROOT) else ""
    return path if path.endswith(".py") and not path.startswith(".venv") else ""


def pytest_collectreport(report: pytest.CollectReport) -> None:
    if report.failed:
        _uncollected.append(report.nodeid)


def pytest_collection_finish() -> None:
    modules = list(sys.modules.values())
    _imported.update(filter(None, (_own(getattr(each, "__file__", None)) for each in modules)))


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if report.failed:
        _failed[report.nodeid] = None


@pytest.hookimpl(hookwrapper=True)  # The form that pytest 5 knows too.
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, None]:
    if not os.environ["BENCHMARK_TRACE"]:
        yield
        return
    seen: dict[int, CodeType] = {}

    def note(frame: FrameType, event: str, argument: object) -> None:
        seen[id(frame.f_code)] = frame.f_code

    threading.settrace(note)
    sys.settrace(note)
    try:
        yield
    finally:
        sys.settrace(None)
        places = ((_own(code.co_filename), code.co_firstlineno) for code in list(seen.values()))
        _calls[item.nodeid] = sorted({f"{path}:{line}" for path, line in places if path})


def pytest_sessionfinish() -> None:
    with open(os.environ["BENCHMARK_OUTCOMES"], "w") as file:
        outcomes = {"failed": list(_failed), "uncollected": _uncollected, "calls": _calls}
        json.dump(outcomes | {"imported": sorted(_imported)}, file)
