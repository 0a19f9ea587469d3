"""A session's tool calls, as a client reports them to the daemon."""

import contextlib
import os
import threading
import time
import uuid
from collections.abc import Callable
from typing import Any

from knockon.client.connection import Connection, RefusedError, UnreachableError
from knockon.client.state_folder import last_daemon
from knockon.errors import Denied, KnockonError, UnavailableError

_MAX_TEXT_CHARS = 1_000_000
_POLL_S = 0.2


class Held(Denied):
    """The call needs a person's answer, and has none yet."""

    def __init__(self, text: str, checkpoint: dict[str, Any], wait_s: float) -> None:
        super().__init__(text)
        self.checkpoint: str = checkpoint["id"]
        self.question: str = checkpoint["reason"]
        self.wait_s = wait_s


def outer_action(connection: Connection) -> str | None:
    """The action of this workspace that started this process, if one did."""
    state_name, _, outer = os.environ.get("KNOCKON_ACTION", "").rpartition("/")
    return outer if state_name == connection.state.name else None


class CallReporter:
    """Reports the beginning and end of one session's calls, and restarts a daemon that crashed.

    With no daemon to be had, the mode decides: `enforce` denies, and the others go ahead.
    """

    def __init__(
        self, connection: Connection, host: str, key: str, warn: Callable[[str], None]
    ) -> None:
        self._connection = connection
        self._session = {"host": host, "key": key, "run": connection.run}
        self._warn = warn

    def join_session(self) -> str:
        """The session's id. It is begun if need be, and ends with this process at the latest."""
        return str(self._connection.post("/v1/sessions", **self._session, pid=os.getpid())["id"])

    def begin(
        self,
        tool: str,
        *,
        input: str,
        within: str | None = None,
        cancelled: threading.Event | None = None,
        ask: bool = False,
        was_held: Held | None = None,
        on_hold: Callable[[Held], float] = lambda held: 0,
        **fields: object,
    ) -> str | None:
        """The new action's id, or `None` if it goes unrecorded or a hook has recorded it.

        Raises `Denied`. A call that needs a person waits for the answer, or with `ask` raises
        `Held` at once; pass that as `was_held` on trying again, so that only a yes lets it run.
        `on_hold` is told of the wait, and returns how much of it it has used up.
        """
        if within is None:
            within = outer_action(self._connection)
        body = {"session": self._session, "tool": tool, "call": uuid.uuid4().hex, **fields}
        # A mission's daemon cannot see its agent's processes, and would take them for dead.
        pid = None if os.environ.get("KNOCKON_SIDECAR") else os.getpid()
        body |= {"input": input[:_MAX_TEXT_CHARS], "pid": pid, "within": within}
        try:
            return self._request(body, hold_s=0)
        except Held as held:
            if ask:
                raise
            return self._wait(body, held, on_hold, cancelled or threading.Event())
        except Denied:
            raise
        except KnockonError as error:
            if was_held:
                raise Denied(str(was_held)) from error
            if self._connection.mode() == "enforce":
                text = f"Did not run {tool}, since it could not be undone. {error}"
                raise Denied(text) from error
            self._complain(f"Running {tool} unrecorded. {error}")
            return None

    def _request(self, body: dict[str, object], *, hold_s: float) -> str | None:
        try:
            reply = self._send(self._connection.post, "/v1/actions", **body, hold_s=hold_s)
        except RefusedError as error:
            if wait_s := error.document.get("wait_s"):
                raise Held(str(error), error.document["checkpoint"], wait_s) from None
            raise Denied(str(error)) from None
        return str(reply["id"]) if reply["id"] else None

    def _wait(
        self,
        body: dict[str, object],
        held: Held,
        on_hold: Callable[[Held], float],
        cancelled: threading.Event,
    ) -> str | None:
        """Only a yes lets it through. A daemon that is away meanwhile may come back in time."""
        left_s = held.wait_s
        with contextlib.suppress(KnockonError):
            left_s -= on_hold(held)
        deadline = time.monotonic() + left_s
        while time.monotonic() < deadline and not cancelled.wait(_POLL_S):
            with contextlib.suppress(UnavailableError):
                path = f"/v1/checkpoints/{held.checkpoint}"
                if self._send(self._connection.get, path)["state"] != "waiting":
                    break
        if not cancelled.is_set():
            with contextlib.suppress(UnavailableError):
                return self._request(body, hold_s=_POLL_S)
        raise Denied(str(held)) from None

    def environment(self, action: str | None) -> dict[str, str]:
        """What tells a child process that its own actions are part of `action`."""
        return {"KNOCKON_ACTION": f"{self._connection.state.name}/{action}"} if action else {}

    def end(self, action: str | None, *, output: str = "", **outcome: object) -> dict[str, Any]:
        """The ended `action` and the `feedback` on it. It never raises, as the work is done."""
        if action is not None:
            try:
                path = f"/v1/actions/{action}/end"
                outcome["output"] = output[:_MAX_TEXT_CHARS]
                return dict(self._send(self._connection.post, path, **outcome))
            except KnockonError as error:
                self._complain(f"Could not record the end of {action}. {error}")
        return {"action": {"changed": []}, "feedback": ""}

    def _send(self, send: Callable[..., Any], path: str, **fields: object) -> Any:
        try:
            return send(path, **fields)
        except UnreachableError as error:
            if error.listening or last_daemon(self._connection.state).get("stopped"):
                raise
            self._connection.ensure(borrow=bool(self._connection.run), last_config=True)
            return send(path, **fields)

    def _complain(self, text: str) -> None:
        if self._connection.mode() != "observe":
            self._warn(text)
