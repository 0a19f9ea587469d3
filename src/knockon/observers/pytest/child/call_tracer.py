"""Notices which of the project's functions run, and which of its files are opened.

It leaves `sys.settrace` alone, since coverage tools and debuggers need that.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import threading
from collections.abc import Callable
from functools import cache

# Bound now, because tests patch these modules' attributes.
from os import getcwd
from os.path import normpath
from types import CodeType
from typing import Any

ELSEWHERE = ("", "")
"""Stands for whatever ran out of sight, as in another process."""
MODULE = "<module>"

_FUNCTION = 1  # `inspect.CO_OPTIMIZED`, which modules and class bodies lack.
_BUSY_CALLS = 3000
_SPARE_TOOLS = (4, 3)
_LEAVING = frozenset({"subprocess.Popen", "os.fork", "os.system", "os.posix_spawn"})


class _Monitor:
    """The source of calls from Python 3.12. Foreign code is heard from once, and never again."""

    def __init__(self, monitoring: Any, is_own: Callable[[str], bool]) -> None:
        tool = next(tool for tool in _SPARE_TOOLS if monitoring.get_tool(tool) is None)
        self._monitoring = monitoring
        self._is_own = is_own
        self._seen: dict[tuple[str, str], CodeType] = {}
        self._calls = 0
        monitoring.use_tool_id(tool, "knockon")
        monitoring.register_callback(tool, monitoring.events.PY_START, self._hear)
        monitoring.set_events(tool, monitoring.events.PY_START)

    def start(self) -> None:
        if self._calls > _BUSY_CALLS:
            self._monitoring.restart_events()
        self._seen = {}
        self._calls = 0

    def stop(self) -> list[CodeType | None]:
        return list(self._seen.values())

    def _hear(self, code: Any, offset: int) -> Any:
        if not self._is_own(code.co_filename):
            return self._monitoring.DISABLE
        self._seen[code.co_filename, code.co_qualname] = code
        self._calls += 1
        # Undoing this wakes all of pytest's code too, which only a busy test repays.
        return self._monitoring.DISABLE if self._calls > _BUSY_CALLS else None


class _Profile:
    """The source of calls in older Pythons: a profiler in C, which adds no Python frame."""

    def __init__(self) -> None:
        self._kind = kind = importlib.import_module("_lsprof").Profiler
        self._current = current = sys.getprofile
        self._profilers: list[Any] = []
        # A test that saves and restores the profile function could not put ours back.
        sys.getprofile = lambda: None if isinstance(current(), kind) else current()  # Not ours.

    def start(self) -> None:
        if self._current() is None:
            if getattr(threading, "_profile_hook", None) is None:
                threading.setprofile(self._enable)
            self._enable()

    def stop(self) -> list[CodeType | None]:
        """`None` is among them if a profiler of the project's own had taken over."""
        current = self._current()
        profilers, self._profilers = self._profilers, []
        for profiler in profilers:
            profiler.disable()
        if getattr(threading, "_profile_hook", None) == self._enable:
            threading.setprofile(None)
        codes = [entry.code for profiler in profilers for entry in profiler.getstats()]
        if current in profilers:
            return codes
        if isinstance(current, self._kind):
            current.enable()
        else:
            sys.setprofile(current)
        return [*codes, None]

    def _enable(self, *event: Any) -> None:
        profiler = self._kind()
        self._profilers.append(profiler)
        profiler.enable(subcalls=False, builtins=False)


class Tracer:
    """Collects what runs and what is opened between `start` and `stop`."""

    def __init__(self, mirror: str, is_own: Callable[[str], bool]) -> None:
        self._is_own = is_own
        self._root = mirror + os.sep
        self._noted: set[tuple[str, str]] | None = None
        self._source: _Monitor | _Profile | None = None
        with contextlib.suppress(StopIteration, ImportError):
            monitoring = getattr(sys, "monitoring", None)
            self._source = _Monitor(monitoring, is_own) if monitoring else _Profile()
        wanted = _LEAVING | {"open"}

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event in wanted and self._noted is not None:
                self._note(self._noted, event, arguments)

        sys.addaudithook(audit)

    def start(self) -> None:
        self._noted = set()
        if self._source:
            self._source.start()

    def stop(self) -> set[tuple[str, str]]:
        """Since `start`: each function's path and name, and each file's path and `""`."""
        codes = self._source.stop() if self._source else [None]
        reached, self._noted = self._noted or set(), None
        for code in codes:
            if code is None:
                reached.add(ELSEWHERE)
            elif self._is_own(code.co_filename):
                name = self._name(code) if code.co_flags & _FUNCTION else ""
                reached.add((code.co_filename[len(self._root) :], name or MODULE))
        return reached

    def _note(self, noted: set[tuple[str, str]], event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open":
            noted.add(ELSEWHERE)
        elif not isinstance(arguments[0], int):
            # An error here would become the test's own.
            with contextlib.suppress(Exception):
                name = os.fsdecode(arguments[0])
                file = normpath(name if name.startswith("/") else f"{getcwd()}/{name}")
                if self._is_own(file) and not file.endswith((".py", ".pyc")):
                    noted.add((file[len(self._root) :], ""))

    def _name(self, code: CodeType) -> str:
        name: str | None = getattr(code, "co_qualname", None)
        if name is None:
            names = _qualified_names(code.co_filename)
            name = names.get((code.co_firstlineno, code.co_name), code.co_name)
        if "<" in name:
            return ".".join(part for part in name.split(".") if not part.startswith("<"))
        return name


@cache
def _qualified_names(file: str) -> dict[tuple[int, str], str]:
    """Before Python 3.11, only its nesting in the compiled file tells a function's whole name."""
    names = {}
    with contextlib.suppress(Exception), open(file, "rb") as source:
        pending = [("", compile(source.read(), file, "exec", dont_inherit=True))]
        while pending:
            prefix, outer = pending.pop()
            for code in outer.co_consts:
                if isinstance(code, CodeType):
                    names[code.co_firstlineno, code.co_name] = prefix + code.co_name
                    pending.append((f"{prefix}{code.co_name}.", code))
    return names
