"""The Python library: `knockon.connect()`, and the `Sidecar` and `Action` that it hands out.

Its async forms use `asyncio.to_thread`, which carries the enclosing action into the thread.
"""

import asyncio
import contextlib
import functools
import inspect
import json
import math
import os
import reprlib
import resource
import sys
import threading
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeVar, cast, overload

from knockon.client.calls import CallReporter
from knockon.client.connection import Connection
from knockon.client.state_folder import find_workspace
from knockon.errors import KnockonError

F = TypeVar("F", bound=Callable[..., Any])
StrPath = str | os.PathLike[str]

_MAX_UNREAD = 100
_MAX_ARGUMENTS_CHARS = 32 * 2**20

_enclosing: ContextVar["Action | None"] = ContextVar("knockon_action", default=None)


def connect(path: StrPath = ".") -> "Sidecar":
    """A session on the workspace that holds `path`. Its daemon is started if need be."""
    return Sidecar(Connection(find_workspace(path)))


def rss_mb(usage: resource.struct_rusage) -> float:
    return round(usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), 1)


class Sidecar:
    """A session with a daemon, for `with` or `async with`. Threads and tasks may share it."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._calls = CallReporter(connection, "python", uuid.uuid4().hex, _warn)
        self._session: str | None = None
        self._unread: deque[str] = deque(maxlen=_MAX_UNREAD)

    def action(
        self,
        tool: str,
        *,
        intent: str = "",
        wait_s: float | None = None,
        input: str = "",
        paths: StrPath | Iterable[StrPath] | None = None,
    ) -> "Action":
        """One tool call, for `with` or `async with`.

        `wait_s` bounds the wait for the immediate observers at its end. `paths`, absolute or from
        the workspace, is all that it can write, and tells overlapping actions apart. For a tool
        that is named like a shell, the gate reads `input` as the command.
        """
        listed = None if paths is None else _as_list(paths)
        return Action(self, tool, wait_s, {"intent": intent, "input": input, "paths": listed})

    @overload
    def tool(self, function: F, /) -> F: ...

    @overload
    def tool(self, /, *, wait_s: float | None = None) -> Callable[[F], F]: ...

    def tool(
        self, function: F | None = None, /, *, wait_s: float | None = None
    ) -> F | Callable[[F], F]:
        """Make each call of a function an action. Its result is left alone; see `feedback`."""
        if function is None:
            return lambda later: self._wrap(later, wait_s)
        return self._wrap(function, wait_s)

    def feedback(self) -> str:
        """What calls of decorated tools have brought since this was last asked. Often nothing."""
        unread = []
        with contextlib.suppress(IndexError):  # One at a time, as other threads may be adding.
            while True:
                unread.append(self._unread.popleft())
        return "\n".join(unread)

    def prompt(self, text: str) -> str:
        """Record a message from the user, and return its id. Later actions belong to it."""
        self._open()
        return str(self._connection.post(f"/v1/sessions/{self._session}/prompts", text=text)["id"])

    def prompts(self) -> list[dict[str, Any]]:
        """The workspace's prompts, oldest first, each with its `id`, `text` and `actions`."""
        self._open()
        return self._connection.all_pages("/v1/prompts")

    def undo(
        self,
        action: str = "",
        *,
        prompt: str = "",
        session: str = "",
        since: str = "",
        also: Iterable[str] = (),
        paths: StrPath | Iterable[StrPath] = (),
        dry_run: bool = False,
    ) -> dict[str, Any]:
        """Take back an action, a prompt or a session, and answer as `knockon undo --json` does.

        With a `refusal`, nothing was written. `paths` are from the workspace. The prompt `last` is
        this session's own, unless `session` names another.
        """
        self._open()
        if prompt == "last":
            session = session or self._session or ""
        as_agent = Connection(self._connection.workspace, self._connection.state, as_agent=True)
        done: dict[str, Any] = as_agent.post(
            "/v1/undo",
            action=action,
            prompt=prompt,
            session=session,
            since=since,
            also=list(also),
            paths=_as_list(paths),
            dry_run=dry_run,
        )
        return done

    def outcome(self, *, wait_s: float | None = None) -> dict[str, Any]:
        """This session's `outcome`, with its `reasons` and `files`, once the checks have caught up.

        What is still unchecked after `wait_s` makes it `unverified`.
        """
        self._open()
        self._connection.post("/v1/wait", timeout_s=wait_s, advice=False, session=self._session)
        found: dict[str, Any] = self._connection.get("/v1/outcome", session=self._session)
        return found

    def at_stop(self, message: str = "") -> str:
        """Why the agent should go on instead of stopping, as a stop hook would say; or nothing.

        `message` is the last that it said, and is kept if it answers a question or a send-back.
        """
        self._open()
        path = f"/v1/sessions/{self._session}/stop"
        return str(self._connection.post(path, message=message)["feedback"])

    def answer(self, text: str, *, test: str = "") -> None:
        """Keep the agent's answer for the reviewer: about `test`, or else about all that is due."""
        self._open()
        self._connection.post("/v1/answers", text=text, test=test, session=self._session)

    def close(self) -> None:
        """End the session. The daemon keeps running."""
        if self._session is not None:
            session, self._session = self._session, None
            with contextlib.suppress(KnockonError):
                self._connection.post(f"/v1/sessions/{session}/end")

    def __enter__(self) -> Self:
        self._open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return await asyncio.to_thread(self.__enter__)

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.to_thread(self.close)

    def _open(self) -> CallReporter:
        if self._session is None:
            self._connection.ensure(borrow=bool(self._connection.run))
            self._session = self._calls.join_session()
        return self._calls

    def _wrap(self, function: F, wait_s: float | None) -> F:
        name = getattr(function, "__name__", type(function).__name__)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{name} is a generator. Use `with sidecar.action(...)` inside it.")
        intent = (inspect.getdoc(function) or "").partition("\n")[0]
        # Cutting a string here could leave half of a secret that redaction no longer knows.
        brief = reprlib.Repr()
        brief.maxstring = brief.maxother = 100_000  # Not ours.

        def action_for(args: tuple[object, ...], kwargs: dict[str, object]) -> Action:
            shown = [*map(brief.repr, args), *(f"{k}={brief.repr(v)}" for k, v in kwargs.items())]
            fields = {
                "intent": intent,
                "input": ", ".join(shown),
                "arguments": _arguments(function, args, kwargs),
                "cwd": _current_folder(self._connection.workspace),
            }
            return Action(self, name, wait_s, fields, self._unread.append)

        @functools.wraps(function)
        def call(*args: object, **kwargs: object) -> object:
            with action_for(args, kwargs):
                return function(*args, **kwargs)

        @functools.wraps(function)
        async def call_async(*args: object, **kwargs: object) -> object:
            async with action_for(args, kwargs):
                return await function(*args, **kwargs)

        is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        return cast(F, call_async if is_async else call)


class Action:
    """One tool call. `id` is set on entering; `changed` and `feedback` on leaving."""

    def __init__(
        self,
        sidecar: Sidecar,
        tool: str,
        wait_s: float | None,
        fields: dict[str, Any],
        on_feedback: Callable[[str], None] = lambda text: None,
    ) -> None:
        # The daemon would refuse it only at the end, and so leave the action open.
        if wait_s is not None and not 0 <= wait_s < math.inf:
            raise ValueError(f"wait_s must be a finite number of seconds from 0 up, not {wait_s}.")
        self.id: str | None = None
        self.changed: list[str] = []
        self.feedback = ""
        self._sidecar = sidecar
        self._tool = tool
        self._wait_s = wait_s
        self._fields = fields
        self._cancelled = threading.Event()
        self._outer: Action | None = None
        self._on_feedback = on_feedback

    def __enter__(self) -> Self:
        self._begin()
        _enclosing.set(self)
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        _enclosing.set(self._outer)
        self._end(error)

    async def __aenter__(self) -> Self:
        self._cancelled.clear()
        beginning = asyncio.ensure_future(asyncio.to_thread(self._begin))
        try:
            await asyncio.shield(beginning)
        except asyncio.CancelledError as cancellation:
            self._cancelled.set()
            # Left open, the action would lay claim to every later change.
            with contextlib.suppress(KnockonError):
                await beginning
                await asyncio.to_thread(self._end, cancellation)
            raise
        _enclosing.set(self)
        return self

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        _enclosing.set(self._outer)
        await asyncio.to_thread(self._end, error)

    def _begin(self) -> None:
        self._outer = outer = _enclosing.get()
        workspace = self._sidecar._connection.workspace
        within = outer.id if outer and outer._sidecar._connection.workspace == workspace else None
        self._calls = self._sidecar._open()
        self.id = self._calls.begin(
            self._tool, within=within, cancelled=self._cancelled, **self._fields
        )
        self._began = (time.monotonic(), _cpu_s())

    def _end(self, error: BaseException | None) -> None:
        reply = self._calls.end(
            self.id,
            result="ok" if error is None else "failed",
            output="" if error is None else f"{type(error).__name__}: {error}",
            duration_s=time.monotonic() - self._began[0],
            cpu_s=round(_cpu_s() - self._began[1], 4),
            max_rss_mb=rss_mb(resource.getrusage(resource.RUSAGE_SELF)),
            wait_s=self._wait_s,
        )
        self.changed = reply["action"]["changed"]
        self.feedback = reply["feedback"]
        if self.feedback:
            self._on_feedback(self.feedback)


def _as_list(paths: StrPath | Iterable[StrPath]) -> list[str]:
    several = [paths] if isinstance(paths, str | os.PathLike) else paths
    return [os.fspath(path) for path in several]


def _arguments(
    function: Callable[..., Any], args: tuple[object, ...], kwargs: dict[str, object]
) -> dict[str, object]:
    """What the gate can read of a call: its arguments by name, as JSON can hold them."""

    def plain(value: object) -> object:
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        return os.fsdecode(value) if isinstance(value, os.PathLike | bytes) else reprlib.repr(value)

    try:
        given = dict(inspect.signature(function).bind_partial(*args).arguments) | kwargs
    except (TypeError, ValueError):
        given = kwargs
    readable: dict[str, object] = {}
    room = _MAX_ARGUMENTS_CHARS
    for name, value in given.items():  # One that JSON cannot hold must not hide the others.
        with contextlib.suppress(TypeError, ValueError, RecursionError):
            if len(encoded := json.dumps(value, default=plain, skipkeys=True)) <= room:
                readable[name] = json.loads(encoded, parse_constant=str)
                room -= len(encoded)
    return readable


def _current_folder(workspace: Path) -> str:
    """A program that runs elsewhere is taken to give its tools paths from the workspace."""
    with contextlib.suppress(OSError):
        if (here := Path.cwd()).is_relative_to(workspace):
            return str(here)
    return ""


def _cpu_s() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _warn(text: str) -> None:
    warnings.warn(text, RuntimeWarning, stacklevel=2)
