"""Takes one tool call through the gate, to the server and back, as one action.

Follows each tool call through the requests that belong to it, up to the one that ends it.

A call may span many: the client repeats it under a new id to answer the server's questions, and
polls for it if the server made it a task.

Asks the person about a held call in their client's own prompt, through elicitation.

What a server has said of its tools, and where their results have room for feedback.
"""

import contextlib
import json
import math
import queue
import threading
import time
import uuid
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from knockon.client.calls import Held
from knockon.errors import Denied, KnockonError
from knockon.mcp.session import Link
from knockon.mcp.transport import (
    Id,
    Json,
    Outlet,
    answer,
    as_id,
    clip,
    encode,
    part,
    revision,
    text_block,
    text_of,
    tool_answer,
    warn,
)

_POLL_S = 0.1
_PATROL_S = 5
_MAX_UNREAD = 5

Result = Literal["ok", "failed", "unknown"]

REPEAT_LIMIT_S = 600
_TASK_LIMIT_S = 3600
_TASK_ENDS: dict[str, Result] = {"completed": "ok", "failed": "failed", "cancelled": "unknown"}

_PREFIX = "knockon-question-"
# A form without fields would do, but a client may accept one without showing it to anybody.
_FORM = {
    "type": "object",
    "properties": {"proceed": {"type": "boolean", "title": "Run this call", "default": True}},
}

FIELD = "knockon"

_FIELD_SCHEMA = {"type": "string", "description": "What Knockon found broken. Mostly absent."}
_MAX_TOOLS = 10_000
# Under any other keyword, such as `$ref` or `oneOf`, one more property may make a result invalid.
_PLAIN_KEYWORDS = {
    *("$schema", "$id", "$comment", "$defs", "definitions", "title", "description", "examples"),
    *("default", "type", "properties", "required", "minProperties", "additionalProperties"),
}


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


class Carrier:
    def __init__(self, link: Link, cwd: Path, client: Outlet, server: Outlet) -> None:
        self.flights = Flights()
        self.listing = Listing()
        self.consent = Consent(self.flights, client)
        self.farewell = ""
        """Why the server will answer no more, once that is so."""
        self._link = link
        self._cwd = cwd
        self._client = client
        self._server = server
        self._unread: deque[str] = deque(maxlen=_MAX_UNREAD)
        """Feedback that had no result to ride on. The daemon gives it only once."""

    def carry(self, flight: Flight, turn: threading.Event) -> None:
        """Return when the call is over. It goes to the gate once `turn` is set."""
        refusal = ""
        try:
            self._run(flight, turn)
        except Denied as denial:
            refusal = str(denial)
        except Exception as error:  # noqa: BLE001 - the client still needs an answer
            refusal = f"Knockon failed on this call: {clip(repr(error), 300)}. Check if it ran."
            warn(refusal)
        self.flights.remove(flight)
        for reply in flight.replies:
            self.deliver(flight.tool, reply)
        if flight.request["id"] in flight.awaited:
            self._client.send(tool_answer(flight.request, refusal or self.farewell, is_error=True))
        turn.wait()  # A call that was given up in the queue must not let the next one jump it.
        flight.admitted.set()

    def deliver(self, tool: str, reply: Reply) -> None:
        """Pass a reply on, byte for byte unless there is feedback and it has room for some."""
        unread: list[str] = []
        with contextlib.suppress(IndexError):  # One at a time, as other threads may be adding.
            while reply.tool_result is not None:
                unread.append(self._unread.popleft())
        if unread and reply.tool_result is not None:
            self.listing.add_feedback(tool, reply.tool_result, "\n".join(unread))
        self._client.write(encode(reply.message) if unread else reply.line)

    def _run(self, flight: Flight, turn: threading.Event) -> None:
        for ready in (turn, self._link.tried):
            while not (ready.wait(_POLL_S) or flight.over.is_set()):
                continue
        if flight.over.is_set():
            return
        action = self._begin(flight)
        began = time.monotonic()
        self._server.write(flight.line, unless=flight.over)
        flight.admitted.set()
        while not flight.over.wait(_PATROL_S):
            # Left open, the action would lay claim to every later change.
            if (expires := flight.expires) and time.monotonic() > expires:
                flight.finish("unknown", "The client did not come back for the result.")
        ended = self._link.calls.end(
            action,
            result=flight.result,
            output=flight.output,
            duration_s=time.monotonic() - began,
            wait_s=None if flight.replies or flight.task else 0,
        )
        if ended["feedback"]:
            self._unread.append(ended["feedback"])

    def _begin(self, flight: Flight) -> str | None:
        meta = part(flight.request, "params", "_meta")
        twin = meta.get("claudecode/toolUseId") or meta.get("callId")
        fields: dict[str, Any] = {
            "input": json.dumps(flight.arguments, ensure_ascii=False),
            "arguments": flight.arguments,
            "cwd": str(self._cwd),
            "paths": [] if self._only_reads(flight) else None,
            "twin": twin if isinstance(twin, str) else "",
        }
        calls, connection = self._link.calls, self._link.connection
        try:
            return calls.begin(flight.tool, ask=True, **fields)
        except Held as held:
            flight.admitted.set()
            if connection.role == "operator" and self.consent.can_ask(flight.request):
                self._ask(flight, held)
            if flight.impatient.is_set():
                raise
            return calls.begin(flight.tool, cancelled=flight.impatient, was_held=held, **fields)

    def _only_reads(self, flight: Flight) -> bool:
        """A call with `paths=[]` owns no change, so the hint counts only where the gate agrees."""
        if not self.listing.is_read_only(flight.tool):
            return False
        call = {"tool": flight.tool, "arguments": flight.arguments, "cwd": str(self._cwd)}
        try:
            expected = self._link.connection.post("/v1/predictions", calls=[call])["items"][0]
        except KnockonError:
            return False
        return expected["decision"] == "allow" and not expected["files"]

    def _ask(self, flight: Flight, held: Held) -> None:
        if said := self.consent.ask(flight, held.question):
            try:
                self._link.connection.post(f"/v1/checkpoints/{held.checkpoint}/answer", answer=said)
            except KnockonError as error:
                # Somebody may have answered first, or the daemon has gone. A no stands regardless.
                warn(str(error))
                if said == "abort":
                    raise Denied(f"The person declined {flight.tool}. Do not repeat it.") from error


class Consent:
    def __init__(self, flights: Flights, client: Outlet) -> None:
        self._flights = flights
        self._client = client
        self._declared: Json = {}
        self._open: dict[str, queue.Queue[Json]] = {}

    def note_handshake(self, request: Json) -> None:
        self._declared = part(request, "params", "capabilities")

    def can_ask(self, request: Json) -> bool:
        own = part(request, "params", "_meta", "io.modelcontextprotocol/clientCapabilities")
        modes = (own if revision(request) else self._declared).get("elicitation")
        return isinstance(modes, dict) and (not modes or "form" in modes)

    def ask(self, flight: Flight, question: str) -> Literal["proceed", "abort"] | None:
        """Wait for the answer. There is none from a headless client, or for a call given up."""
        name = _PREFIX + uuid.uuid4().hex
        self._open[name] = answers = queue.Queue[Json](maxsize=1)
        first = flight.request
        call = clip(f"{flight.tool} {json.dumps(flight.arguments)}", 600)
        prompt = {
            "method": "elicitation/create",
            "params": {
                "message": f"Knockon: {question}\nThe call: {call}",
                "requestedSchema": _FORM,
            },
        }
        if revision(first):
            self._flights.park(flight, name)
            asking = {"resultType": "input_required", "inputRequests": {name: prompt}}
            self._client.send(answer(first, asking | {"requestState": name}))
        else:
            self._client.send({"jsonrpc": "2.0", "id": name, **prompt})
        response = _await(answers, flight)
        del self._open[name]
        if response is None and revision(first):
            flight.finish("unknown", "The client never answered the question.")
        elif response is None:
            withdrawal = {"method": "notifications/cancelled", "params": {"requestId": name}}
            self._client.send({"jsonrpc": "2.0", **withdrawal})
        elif revision(first):
            # The server never asked, so it gets the first request, under the repeat's id.
            params = first["params"] | {"_meta": part(flight.request, "params", "_meta")}
            flight.line = encode(flight.request | {"params": params})
        action = part(response).get("action")
        if action == "accept" and part(response, "content").get("proceed", True) is True:
            return "proceed"
        return "abort" if action in ("accept", "decline") else None

    def take_response(self, message: Json) -> bool:
        """Whether it answers a request of ours, however late, and so is not for the server."""
        return self._take(message.get("id"), part(message, "result"))

    def take_repeat(self, request: Json) -> bool:
        """Whether the call is repeated to answer a question of ours."""
        name = request["params"].get("requestState")
        return self._take(name, part(request, "params", "inputResponses", str(name)))

    def _take(self, name: object, response: Json) -> bool:
        if not (isinstance(name, str) and name.startswith(_PREFIX)):
            return False
        if (answers := self._open.get(name)) and answers.empty():
            answers.put_nowait(response)
        return True


def _await(answers: "queue.Queue[Json]", flight: Flight) -> Json | None:
    deadline = time.monotonic() + REPEAT_LIMIT_S
    while not flight.impatient.is_set() and time.monotonic() < deadline:
        try:
            return answers.get(timeout=_POLL_S)
        except queue.Empty:
            continue
    return None


class Listing:
    def __init__(self) -> None:
        self._read_only_until: dict[str, float] = {}
        self._has_room: dict[str, bool] = {}

    def learn(self, page: Json) -> bool:
        """Take in a `tools/list` result, and say whether a schema in it had to be extended."""
        tools, ttl_ms = page.get("tools"), page.get("ttlMs")
        life_s = min(ttl_ms, 1e12) / 1000 if isinstance(ttl_ms, int | float) else math.inf
        if len(self._has_room) > _MAX_TOOLS:
            self._has_room, self._read_only_until = {}, {}
        extended = False
        for tool in map(part, tools if isinstance(tools, list) else ()):
            if not isinstance(name := tool.get("name"), str):
                continue
            read_only = part(tool, "annotations").get("readOnlyHint") is True
            self._read_only_until[name] = time.monotonic() + life_s if read_only else 0
            schema = part(tool, "outputSchema")
            properties = part(schema, "properties")
            self._has_room[name] = schema.keys() <= _PLAIN_KEYWORDS and FIELD not in properties
            if self._has_room[name] and schema.get("additionalProperties", True) not in (True, {}):
                schema["properties"] = properties | {FIELD: _FIELD_SCHEMA}
                extended = True
        return extended

    def forget_hints(self) -> None:
        """What is known of schemas stays: the client goes by them until it lists again."""
        self._read_only_until = {}

    def is_read_only(self, tool: str) -> bool:
        return time.monotonic() < self._read_only_until.get(tool, 0)

    def add_feedback(self, tool: str, result: Json, feedback: str) -> None:
        """Where a result has `structuredContent`, Claude Code shows its model nothing else."""
        content, structured = result.get("content"), result.get("structuredContent")
        block = text_block(feedback)
        result["content"] = [*(content if isinstance(content, list) else ()), block]
        if self._has_room.get(tool) and isinstance(structured, dict):
            structured.setdefault(FIELD, block["text"])
