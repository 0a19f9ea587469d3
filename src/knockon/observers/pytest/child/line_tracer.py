"""Writes down each of the project's lines when it first runs, and each data file that is opened.

Every record is appended to one file at once, so forks, subprocesses and crashes lose nothing.
"""

from __future__ import annotations

import contextlib
import dis
import fcntl
import os
import sys
import threading

# Bound now, because tests patch these modules' attributes.
from os import fsdecode, fsencode, getcwd, write
from os.path import normpath

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

VARIABLE = "_KNOCKON_LINES"
"""Names the folder with `exact`, `seen` and a copy of this file, for `redirect.py` to find."""

_SPARE_TOOLS = (3, 4)
_PATIENCE = 2000


class Lines:
    """The line tracer, which is also a pytest plugin.

    Before Python 3.12 each line costs a call, so a function is followed only while that pays:
    until all of it has run or, outside the `exact` files, one test has long shown nothing new.
    """

    def __init__(self, mirror: str, folder: str, is_own: Callable[[str], bool]) -> None:
        self._is_own = is_own
        self._root = mirror + os.sep
        with open(folder + "/exact", "rb") as file:
            self._exact = {self._root + fsdecode(path) for path in file.read().split(b"\0")}
        opened = os.open(folder + "/seen", os.O_WRONLY | os.O_APPEND)
        self._out = fcntl.fcntl(opened, fcntl.F_DUPFD_CLOEXEC, 220)
        os.close(opened)
        self._noted: set[tuple[str, int]] = set()
        self._paths: dict[str, str] = {}
        self._followers: dict[tuple[str, int, str], Any] = {}
        self._test = 0
        self._is_monitoring = self._monitor()
        self.pytest_runtest_logstart()
        sys.addaudithook(self._audit)

    def pytest_runtest_logstart(self) -> None:
        """A test may have put another trace function in place of ours."""
        self._test += 1
        if not self._is_monitoring:
            threading.settrace(self._enter)
            sys.settrace(self._enter)

    def _monitor(self) -> bool:
        monitoring = getattr(sys, "monitoring", None)
        free = [tool for tool in _SPARE_TOOLS if monitoring and monitoring.get_tool(tool) is None]
        if not (monitoring and free):
            return False

        def hear(code: Any, line: int) -> Any:
            self._note(code.co_filename, line)
            return monitoring.DISABLE

        monitoring.use_tool_id(free[0], "knockon-lines")
        monitoring.register_callback(free[0], monitoring.events.LINE, hear)
        monitoring.set_events(free[0], monitoring.events.LINE)
        return True

    def _enter(self, frame: Any, event: str, argument: Any) -> Any:
        code = frame.f_code
        file = code.co_filename
        if not (self._paths[file] if file in self._paths else self._path(file)):
            return None
        key = (file, code.co_firstlineno, code.co_name)
        if key not in self._followers:
            self._followers[key] = self._follower(code, key)
        return self._followers[key]

    def _follower(self, code: Any, key: tuple[str, int, str]) -> Any:
        left = {line for _, line in dis.findlinestarts(code)}
        if len(left) > 1 and code.co_name != "<module>":
            left.discard(code.co_firstlineno)  # A function's heading starts no line of its own.
        is_exact = key[0] in self._exact
        test = waited = 0

        def follow(frame: Any, event: str, argument: Any) -> Any:
            nonlocal test, waited
            if event != "line":
                return follow
            if frame.f_lineno in left:
                left.discard(frame.f_lineno)
                self._note(key[0], frame.f_lineno)
                waited = 0
                if not left:
                    self._followers[key] = None
            elif test != self._test:
                test = self._test
                waited = 0
            else:
                waited += 1
            if not left or (waited > _PATIENCE and not is_exact):
                frame.f_trace_lines = False  # Not ours.
            return follow

        return follow

    def _path(self, file: str) -> str:
        """The tree's name for a file; empty if it is not the project's."""
        whole = file if file.startswith(("/", "<")) else f"{getcwd()}/{file}"
        whole = normpath(whole)
        self._paths[file] = whole[len(self._root) :] if self._is_own(whole) else ""
        return self._paths[file]

    def _note(self, file: str, line: int) -> None:
        # An error here would become the test's own.
        with contextlib.suppress(Exception):
            path = self._paths[file] if file in self._paths and line else self._path(file)
            if path and (path, line) not in self._noted:
                self._noted.add((path, line))
                write(self._out, b"%d %b\0" % (line, fsencode(path)))

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], (str, bytes, os.PathLike)):
            with contextlib.suppress(Exception):
                file = fsdecode(arguments[0])
                if not file.endswith((".py", ".pyc")):
                    self._note(file, 0)
