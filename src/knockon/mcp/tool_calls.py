"""Takes each tool call through the gate, to the server and back, as one action.

A call may span many requests: the client repeats it under a new id to answer the server's
questions, and polls for it if the server made it a task. Read `CallRunner` first.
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
from knockon.mcp import transport
from knockon.mcp.session import ProxySession
from knockon.mcp.transport import Id, Json, LineWriter, as_id, encode, part, revision, text_of, warn
from knockon.text import one_line

Result = Literal["ok", "failed", "unknown"]

_POLL_S = 0.1
_EXPIRY_POLL_S = 5
_MAX_UNREAD = 5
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
    """A message from the server that answers a request of the client."""

    line: bytes
    message: Json
    tool_result: Json | None
    """The part of `message` that the model will read, if any."""


@dataclass(eq=False, slots=True)
class ToolCall:
    """One tool call, through all the requests that belong to it."""

    line: bytes
    request: Json
    """The latest `tools/call` for it."""
    awaited: dict[Id, str]
    """The methods of its unanswered requests."""
    task: str | None = None
    awaits_repeat: bool = False
    """The client has been asked something, and is to repeat the call with `state`."""
    state: object = None
    expires: float | None = None
    result: Result = "unknown"
    output: str = ""
    replies: list[Reply] = field(default_factory=list)
    """Kept from the client until the action has ended, at most one for each request."""
    admitted: threading.Event = field(default_factory=threading.Event)
    """It is with the server, held or refused, so the next call may go to the gate."""
    gives_up: threading.Event = field(default_factory=threading.Event)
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
            self.gives_up.set()

    def expect_repeat(self, state: object) -> None:
        self.awaits_repeat = True
        self.state = state
        self.expires = time.monotonic() + REPEAT_LIMIT_S

    def take_repeat(self, request: Json) -> None:
        self.request = request
        self.awaits_repeat = False
        self.expires = None
        self.awaited[request["id"]] = "tools/call"

    def restore_params(self, first: Json) -> None:
        """The server never asked, so it gets the first request, under the repeat's id."""
        params = first["params"] | {"_meta": part(self.request, "params", "_meta")}
        self.line = encode(self.request | {"params": params})

    def take_poll(self, asked: Id, method: str) -> None:
        self.awaited[asked] = method
        self.expires = time.monotonic() + _TASK_LIMIT_S

    def take_reply(self, method: str, reply: Json) -> Json | None:
        """Move on by one reply, and return the tool's result if the reply holds it."""
        result = reply.get("result")
        if not isinstance(result, dict):
            if method in ("tools/call", "tasks/result"):
                self.finish("failed", str(part(reply, "error").get("message", "")))
            return None
        if method == "tasks/cancel":
            self.finish("unknown", "The client cancelled the task.")
            return None
        if method not in ("tools/call", "tasks/result"):
            return self.take_task_status(result)
        if result.get("resultType") == "input_required":
            self.expect_repeat(result.get("requestState"))
            return None
        task = part(result, "task") or (result if result.get("resultType") == "task" else {})
        if isinstance(task.get("taskId"), str):
            self.task = task["taskId"]
            self.expires = time.monotonic() + _TASK_LIMIT_S
            return self.take_task_status(task)
        self.finish("failed" if result.get("isError") else "ok", text_of(result))
        return result

    def take_task_status(self, status: Json) -> Json | None:
        end = _TASK_ENDS.get(str(status.get("status")))
        if end is None:
            return None
        result = part(status, "result")
        output = text_of(result) or str(status.get("statusMessage") or "")
        self.finish("failed" if result.get("isError") else end, output)
        return result or None


class OpenCalls:
    """The tool calls that are under way. Any thread may use it, and no method blocks."""

    def __init__(self) -> None:
        self._all: list[ToolCall] = []
        self._lock = threading.Lock()

    def all(self) -> list[ToolCall]:
        with self._lock:
            return list(self._all)

    def add(self, line: bytes, request: Json) -> ToolCall:
        with self._lock:
            self._all.append(ToolCall(line, request, {request["id"]: "tools/call"}))
            return self._all[-1]

    def remove(self, call: ToolCall) -> None:
        """From now on its messages pass by, and `call` changes no more."""
        with self._lock:
            if call in self._all:
                self._all.remove(call)

    def expect_repeat(self, call: ToolCall, state: object) -> None:
        with self._lock:
            call.awaited.clear()
            call.expect_repeat(state)

    def resume(self, request: Json) -> ToolCall | None:
        """The call that `request` repeats. With other arguments it is a new call, for the gate."""
        params = request["params"]
        wanted = (params["name"], part(params, "arguments"), params.get("requestState"))
        with self._lock:
            for call in self._all:
                waits = call.awaits_repeat and not call.over.is_set()
                if not waits or (call.tool, call.arguments, call.state) != wanted:
                    continue
                if call.state is not None or "inputResponses" in params:
                    call.take_repeat(request)
                    return call
        return None

    def note_task_request(self, request: Json) -> None:
        with self._lock:
            call = self._with_task(part(request, "params").get("taskId"))
            if call and (asked := as_id(request.get("id"))) is not None:
                call.take_poll(asked, request["method"])

    def note_task_status(self, status: Json) -> None:
        with self._lock:
            if call := self._with_task(status.get("taskId")):
                call.take_task_status(status)

    def cancel(self, cancelled: Id | None) -> None:
        """No reply follows a cancellation. Giving up a poll leaves the task running."""
        with self._lock:
            for call in self._all:
                if cancelled is not None:
                    call.awaited.pop(cancelled, None)
                if call.request["id"] == cancelled and call.task is None:
                    call.finish("unknown", "The client cancelled the call.")

    def keep(self, line: bytes, reply: Json) -> bool:
        """Whether `reply` ends a call, and so has to wait until the call's action has ended."""
        answered = as_id(reply.get("id"))
        with self._lock:
            call = next((each for each in self._all if answered in each.awaited), None)
            if call is None or answered is None:
                return False
            tool_result = call.take_reply(call.awaited.pop(answered), reply)
            if call.over.is_set():
                call.replies.append(Reply(line, reply, tool_result))
            return call.over.is_set()

    def _with_task(self, task: object) -> ToolCall | None:
        return next((each for each in self._all if task and each.task == task), None)


class CallRunner:
    """Runs each call as an action, and adds Knockon's feedback to its result."""

    def __init__(
        self, session: ProxySession, cwd: Path, client: LineWriter, server: LineWriter
    ) -> None:
        self.calls = OpenCalls()
        self.tool_list = ToolList()
        self.elicitation = Elicitation(self.calls, client)
        self.why_ended = ""
        """Why the server will answer no more, once that is so."""
        self._session = session
        self._cwd = cwd
        self._client = client
        self._server = server
        self._unread: deque[str] = deque(maxlen=_MAX_UNREAD)
        """Feedback that had no result to go with. The daemon gives it only once."""

    def run(self, call: ToolCall, turn: threading.Event) -> None:
        """Return when the call is over. It goes to the gate once `turn` is set."""
        refusal = ""
        try:
            self._record(call, turn)
        except Denied as denial:
            refusal = str(denial)
        except Exception as error:  # noqa: BLE001 - the client still needs an answer
            refusal = f"Knockon failed on this call: {one_line(repr(error), 300)}. Check if it ran."
            warn(refusal)
        self.calls.remove(call)
        for reply in call.replies:
            self.deliver(call.tool, reply)
        if call.request["id"] in call.awaited:
            text = refusal or self.why_ended
            self._client.send(transport.tool_answer(call.request, text, is_error=True))
        turn.wait()  # A call that was given up in the queue must not let the next one jump it.
        call.admitted.set()

    def end_all(self, why: str) -> None:
        """The server has ended, so no call gets its answer."""
        self.why_ended = why
        for call in self.calls.all():
            call.finish("unknown", why)

    def deliver(self, tool: str, reply: Reply) -> None:
        """Pass a reply on, byte for byte unless there is feedback and it has room for some."""
        unread: list[str] = []
        with contextlib.suppress(IndexError):  # One at a time, as other threads may be adding.
            while reply.tool_result is not None:
                unread.append(self._unread.popleft())
        if unread and reply.tool_result is not None:
            self.tool_list.add_feedback(tool, reply.tool_result, "\n".join(unread))
        self._client.write(encode(reply.message) if unread else reply.line)

    def _record(self, call: ToolCall, turn: threading.Event) -> None:
        for ready in (turn, self._session.tried):
            while not (ready.wait(_POLL_S) or call.over.is_set()):
                continue
        if call.over.is_set():
            return
        action = self._begin(call)
        began = time.monotonic()
        self._server.write(call.line, unless=call.over)
        call.admitted.set()
        while not call.over.wait(_EXPIRY_POLL_S):
            # Left open, the action would lay claim to every later change.
            expires = call.expires
            if expires and time.monotonic() > expires:
                call.finish("unknown", "The client did not come back for the result.")
        ended = self._session.calls.end(
            action,
            result=call.result,
            output=call.output,
            duration_s=time.monotonic() - began,
            wait_s=None if call.replies or call.task else 0,
        )
        if ended["feedback"]:
            self._unread.append(ended["feedback"])

    def _begin(self, call: ToolCall) -> str | None:
        meta = part(call.request, "params", "_meta")
        twin = meta.get("claudecode/toolUseId") or meta.get("callId")
        fields: dict[str, Any] = {
            "input": json.dumps(call.arguments, ensure_ascii=False),
            "arguments": call.arguments,
            "cwd": str(self._cwd),
            "paths": [] if self._only_reads(call) else None,
            "twin": twin if isinstance(twin, str) else "",
        }
        reporter, connection = self._session.calls, self._session.connection
        try:
            return reporter.begin(call.tool, ask=True, **fields)
        except Held as held:
            call.admitted.set()
            if connection.role == "operator" and self.elicitation.can_ask(call.request):
                self._ask(call, held)
            if call.gives_up.is_set():
                raise
            return reporter.begin(call.tool, cancelled=call.gives_up, was_held=held, **fields)

    def _only_reads(self, call: ToolCall) -> bool:
        """A call with `paths=[]` owns no change, so the hint counts only where the gate agrees."""
        if not self.tool_list.is_read_only(call.tool):
            return False
        proposal = {"tool": call.tool, "arguments": call.arguments, "cwd": str(self._cwd)}
        try:
            answer = self._session.connection.post("/v1/predictions", calls=[proposal])
        except KnockonError:
            return False
        expected = answer["items"][0]
        return expected["decision"] == "allow" and not expected["files"]

    def _ask(self, call: ToolCall, held: Held) -> None:
        if said := self.elicitation.ask(call, held.question):
            try:
                self._session.connection.post(
                    f"/v1/checkpoints/{held.checkpoint}/answer", answer=said
                )
            except KnockonError as error:
                # Somebody may have answered first, or the daemon has gone. A no stands regardless.
                warn(str(error))
                if said == "abort":
                    raise Denied(f"The person declined {call.tool}. Do not repeat it.") from error


class Elicitation:
    """Asks the person about a held call, in their client's own prompt."""

    def __init__(self, calls: OpenCalls, client: LineWriter) -> None:
        self._calls = calls
        self._client = client
        self._declared: Json = {}
        self._open: dict[str, queue.Queue[Json]] = {}

    def note_handshake(self, request: Json) -> None:
        self._declared = part(request, "params", "capabilities")

    def can_ask(self, request: Json) -> bool:
        own = part(request, "params", "_meta", "io.modelcontextprotocol/clientCapabilities")
        modes = (own if revision(request) else self._declared).get("elicitation")
        return isinstance(modes, dict) and (not modes or "form" in modes)

    def ask(self, call: ToolCall, question: str) -> Literal["proceed", "abort"] | None:
        """Wait for the answer. There is none from a headless client, or for a call given up."""
        name = _PREFIX + uuid.uuid4().hex
        self._open[name] = answers = queue.Queue[Json](maxsize=1)
        first = call.request
        shown = one_line(f"{call.tool} {json.dumps(call.arguments)}", 600)
        prompt = {
            "method": "elicitation/create",
            "params": {
                "message": f"Knockon: {question}\nThe call: {shown}",
                "requestedSchema": _FORM,
            },
        }
        if revision(first):
            self._calls.expect_repeat(call, name)
            asking = {"resultType": "input_required", "inputRequests": {name: prompt}}
            self._client.send(transport.answer(first, asking | {"requestState": name}))
        else:
            self._client.send({"jsonrpc": "2.0", "id": name, **prompt})
        response = _await(answers, call)
        del self._open[name]
        if response is None and revision(first):
            call.finish("unknown", "The client never answered the question.")
        elif response is None:
            withdrawal = {"method": "notifications/cancelled", "params": {"requestId": name}}
            self._client.send({"jsonrpc": "2.0", **withdrawal})
        elif revision(first):
            call.restore_params(first)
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


def _await(answers: "queue.Queue[Json]", call: ToolCall) -> Json | None:
    deadline = time.monotonic() + REPEAT_LIMIT_S
    while not call.gives_up.is_set() and time.monotonic() < deadline:
        try:
            return answers.get(timeout=_POLL_S)
        except queue.Empty:
            continue
    return None


class ToolList:
    """What a server has said of its tools, and where their results have room for feedback."""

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
        block = transport.text_block(feedback)
        result["content"] = [*(content if isinstance(content, list) else ()), block]
        if self._has_room.get(tool) and isinstance(structured, dict):
            structured.setdefault(FIELD, block["text"])
