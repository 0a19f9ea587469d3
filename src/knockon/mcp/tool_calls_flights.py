"""Follows each tool call through the requests that belong to it, up to the one that ends it.

A call may span many: the client repeats it under a new id to answer the server's questions, and
polls for it if the server made it a task.
"""

import threading
import time
from dataclasses import dataclass, field
from typing import Literal

from knockon.mcp.transport import Json
from knockon.mcp.transport_messages import Id, as_id, part, text_of

Result = Literal["ok", "failed", "unknown"]

REPEAT_LIMIT_S = 600
_TASK_LIMIT_S = 3600
_TASK_ENDS: dict[str, Result] = {"completed": "ok", "failed": "failed", "cancelled": "unknown"}


@dataclass(frozen=True, slots=True)
class Reply:
    line: bytes
    message: Json
    tool_result: Json | None
    """The part of `message` that the model will read, if any."""


@dataclass(eq=False, slots=True)
class Flight:
    line: bytes
    request: Json
    """The latest `tools/call` for it."""
    awaited: dict[Id, str]
    """The methods of its unanswered requests."""
    task: str | None = None
    parked: bool = False
    """The client has been asked something, and is to repeat the call with `state`."""
    state: object = None
    expires: float | None = None
    result: Result = "unknown"
    output: str = ""
    replies: list[Reply] = field(default_factory=list)
    """Kept from the client until the action has ended, at most one for each request."""
    admitted: threading.Event = field(default_factory=threading.Event)
    """It is with the server, held or refused, so the next call may go to the gate."""
    impatient: threading.Event = field(default_factory=threading.Event)
    """It is not to wait for a person any longer."""
    over: threading.Event = field(default_factory=threading.Event)

    @property
    def tool(self) -> str:
        return str(self.request["params"]["name"])

    @property
    def arguments(self) -> Json:
        return part(self.request, "params", "arguments")

    def finish(self, result: Result, output: str) -> None:
        if not self.over.is_set():
            self.result, self.output = result, output
            self.over.set()
            self.impatient.set()


class Flights:
    """Any thread may call it, and no call blocks."""

    def __init__(self) -> None:
        self._all: list[Flight] = []
        self._lock = threading.Lock()

    def all(self) -> list[Flight]:
        with self._lock:
            return list(self._all)

    def add(self, line: bytes, request: Json) -> Flight:
        with self._lock:
            self._all.append(Flight(line, request, {request["id"]: "tools/call"}))
            return self._all[-1]

    def remove(self, flight: Flight) -> None:
        """From now on its messages pass by, and `flight` changes no more."""
        with self._lock:
            if flight in self._all:
                self._all.remove(flight)

    def park(self, flight: Flight, state: object) -> None:
        with self._lock:
            flight.awaited.clear()
            _park(flight, state)

    def resume(self, request: Json) -> Flight | None:
        """The call that `request` repeats. With other arguments it is a new call, for the gate."""
        params = request["params"]
        wanted = (params["name"], part(params, "arguments"), params.get("requestState"))
        with self._lock:
            for flight in self._all:
                waits = flight.parked and not flight.over.is_set()
                if not waits or (flight.tool, flight.arguments, flight.state) != wanted:
                    continue
                if flight.state is not None or "inputResponses" in params:
                    flight.request, flight.parked, flight.expires = request, False, None
                    flight.awaited[request["id"]] = "tools/call"
                    return flight
        return None

    def note_task_request(self, request: Json) -> None:
        with self._lock:
            flight = self._with_task(part(request, "params").get("taskId"))
            if flight and (asked := as_id(request.get("id"))) is not None:
                flight.awaited[asked] = request["method"]
                flight.expires = time.monotonic() + _TASK_LIMIT_S

    def note_task_status(self, status: Json) -> None:
        with self._lock:
            if flight := self._with_task(status.get("taskId")):
                _follow_task(flight, status)

    def cancel(self, cancelled: Id | None) -> None:
        """No reply follows a cancellation. Giving up a poll leaves the task running."""
        with self._lock:
            for flight in self._all:
                if cancelled is not None:
                    flight.awaited.pop(cancelled, None)
                if flight.request["id"] == cancelled and flight.task is None:
                    flight.finish("unknown", "The client cancelled the call.")

    def keep(self, line: bytes, reply: Json) -> bool:
        """Whether `reply` ends a call, and so has to wait until the call's action has ended."""
        answered = as_id(reply.get("id"))
        with self._lock:
            flight = next((each for each in self._all if answered in each.awaited), None)
            if flight is None or answered is None:
                return False
            tool_result = _follow(flight, flight.awaited.pop(answered), reply)
            if flight.over.is_set():
                flight.replies.append(Reply(line, reply, tool_result))
            return flight.over.is_set()

    def _with_task(self, task: object) -> Flight | None:
        return next((each for each in self._all if task and each.task == task), None)


def _park(flight: Flight, state: object) -> None:
    flight.parked, flight.state = True, state
    flight.expires = time.monotonic() + REPEAT_LIMIT_S


def _follow(flight: Flight, method: str, reply: Json) -> Json | None:
    """Move the call on by one reply, and return the tool's result if the reply holds it."""
    result = reply.get("result")
    if not isinstance(result, dict):
        if method in ("tools/call", "tasks/result"):
            flight.finish("failed", str(part(reply, "error").get("message", "")))
        return None
    if method == "tasks/cancel":
        flight.finish("unknown", "The client cancelled the task.")
        return None
    if method not in ("tools/call", "tasks/result"):
        return _follow_task(flight, result)
    if result.get("resultType") == "input_required":
        _park(flight, result.get("requestState"))
        return None
    task = part(result, "task") or (result if result.get("resultType") == "task" else {})
    if isinstance(task.get("taskId"), str):
        flight.task, flight.expires = task["taskId"], time.monotonic() + _TASK_LIMIT_S
        return _follow_task(flight, task)
    flight.finish("failed" if result.get("isError") else "ok", text_of(result))
    return result


def _follow_task(flight: Flight, status: Json) -> Json | None:
    end = _TASK_ENDS.get(str(status.get("status")))
    if end is None:
        return None
    result = part(status, "result")
    output = text_of(result) or str(status.get("statusMessage") or "")
    flight.finish("failed" if result.get("isError") else end, output)
    return result or None
