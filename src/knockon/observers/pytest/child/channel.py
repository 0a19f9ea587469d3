"""How a run tells the worker what it is doing, and what went wrong."""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import fcntl
import hashlib
import os
import re
import sys
import traceback

# Bound now, because tests patch these modules' attributes.
from json import dumps
from os import getpid, write
from typing import Any

_MAX_TEXT = 2000
_MAX_FRAMES = 200
_EXIT_GRACE_S = 5
_WRAPPERS = ("CollectError", "ConftestImportFailure", "PluginImportFailure")


class Channel:
    """A run's pipe to the worker, and the file that takes its stack if it is stopped."""

    def __init__(self, events: int, mirror: str, request: dict[str, Any], dump_signal: int) -> None:
        self._events = self.out_of_the_way(events)
        self._stack = self.out_of_the_way(
            os.open(request["folder"] + "/stack", os.O_WRONLY | os.O_CREAT)
        )
        self._mirror = mirror
        self._folder: str = request["folder"]
        self._inherited_patterns = len(vars(re).get("_cache", ()))
        self._workspace: str = request["workspace"]
        self._patience_s: float = request["patience_s"]
        self._pid = getpid()
        self.repeating = False
        self.outcomes = hashlib.sha256()
        """Of the results so far, to tell whether two runs agree."""
        # A handler written in C also runs while the main thread spins in C.
        faulthandler.register(dump_signal, self._stack, all_threads=False, chain=True)
        self.catch_crashes()

    @staticmethod
    def out_of_the_way(descriptor: int) -> int:
        """Tests of daemons and of redirection close or reuse the low descriptors."""
        moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 200)
        os.close(descriptor)
        return moved

    def begin_repeat(self) -> None:
        """Speak for the run from this process, a copy of the first."""
        self._pid = getpid()
        self.repeating = True
        self.send("repeating")

    def catch_crashes(self) -> None:
        faulthandler.enable(self._stack, all_threads=False)

    def send(self, event: str, limit_s: float | None = None, **facts: Any) -> None:
        """Report an event. The run is stopped if the next one takes longer than `limit_s`."""
        # A test that forks may leave a second process running through the rest of the suite.
        if getpid() == self._pid:
            line = f"{limit_s or self._patience_s} {dumps({'event': event, **facts})}\n".encode()
            while line:
                line = line[write(self._events, line) :]

    def note_patterns(self) -> None:
        """Leave the regular expressions compiled so far, for the worker to have ready next time."""
        with contextlib.suppress(Exception), open(self._folder + "/patterns", "w") as file:
            compiled = list(vars(re)["_cache"])[self._inherited_patterns :]
            file.write(dumps([(text, int(flags)) for kind, text, flags in compiled if kind is str]))

    def fault(self, error: BaseException) -> None:
        """Report what is bringing the whole run down."""
        usage = type(error).__name__ == "UsageError"
        self.send("fault", failure=self.describe(error), usage=usage)

    def finish(self) -> None:
        self.send("leaving", _EXIT_GRACE_S)
        atexit._run_exitfuncs()
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()

    def describe(self, error: BaseException) -> dict[str, Any]:
        """An exception's text and its frames, outermost first."""
        frames = _frames(error)
        for _ in range(10):
            if (inner := _unwrapped(error)) is None:
                break
            error = inner
            frames += _frames(error)
        text = _text(error)
        causes = []
        if (cause := error.__cause__) is not None:
            text += f"\nCaused by {_text(cause)}"
            causes = [file for file, _, _ in reversed(_frames(cause))]
        if isinstance(error, SyntaxError) and error.filename and error.lineno:
            frames.append((error.filename, error.lineno, "<module>"))
        named = [str(error.path)] if isinstance(error, ImportError) and error.path else []
        is_own = sys.modules["_knockon_redirect"].active.is_own
        ours = [frame for frame in frames if is_own(frame[0])]
        return {
            "text": self.clip(text),
            "frames": list(dict.fromkeys(ours))[:_MAX_FRAMES],
            "files": list(dict.fromkeys(named + causes))[:_MAX_FRAMES],
        }

    def clip(self, text: str) -> str:
        """Bound a text, without cutting through the mirror's path where it would be missed."""
        text = text[: _MAX_TEXT * 10].replace(self._mirror + os.sep, "")
        return text.replace(self._mirror, self._workspace)[:_MAX_TEXT]


def _frames(error: BaseException) -> list[tuple[str, int, str]]:
    return [
        (frame.f_code.co_filename, line or 1, frame.f_code.co_name)
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]


def _unwrapped(error: BaseException) -> BaseException | None:
    """The exception that says what happened, where this one only carries it."""
    names = [kind.__name__ for kind in type(error).__mro__]
    wrapper: Any = error
    inner: BaseException | None = None
    if names[0] in _WRAPPERS:
        inner = error.__cause__
    elif "BaseExceptionGroup" in names:
        inner = wrapper.exceptions[0]
    elif names[0] == "MultipleDoctestFailures":
        inner = wrapper.failures[0]
    elif names[0] == "UnexpectedException" and hasattr(error, "exc_info"):
        inner = wrapper.exc_info[1]
    return inner


def _text(error: Any) -> str:
    name = type(error).__name__
    try:
        if name == "FixtureLookupError":
            return str(error.msg or f"fixture {error.argname!r} not found")
        if name == "DocTestFailure":
            source, want = error.example.source.strip(), error.example.want.strip()
            return f"doctest {source!r}: expected {want!r}, got {error.got.strip()!r}"
        text = str(error).strip()
    except Exception:  # noqa: BLE001 - The project's `__str__` can raise anything.
        text = ""
    if name == "CollectError" or (name == "AssertionError" and text.startswith("assert ")):
        return text
    return f"{name}: {text}" if text else name
