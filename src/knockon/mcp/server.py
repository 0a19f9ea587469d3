"""Knockon's own tools, and the server that offers them, with or without a handshake.

Each tool is a function that returns text for a model, or raises `KnockonError`.
"""

import contextlib
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass

from knockon.client import phrases
from knockon.client.connection import Connection, segment
from knockon.client.state_folder import has_history
from knockon.errors import KnockonError, NotFoundError
from knockon.mcp import text as wording
from knockon.mcp import transport
from knockon.mcp.session import BUSY, CallThreads, spawn
from knockon.mcp.transport import STATELESS, WITH_HANDSHAKE, Id, Json, LineWriter, as_id, part
from knockon.text import one_line

_MAX_CALL_BYTES = 2**20
_FINISH_LIMIT_S = 60
_CACHING = {"ttlMs": 3_600_000, "cacheScope": "public"}
_OFFER = {
    "capabilities": {"tools": {}},
    "instructions": "Knockon watches this project and finds what each change broke. "
    "Use `predict` before a risky step, `findings` before you finish, `why` for the evidence, "
    "and `undo` to take back one action and keep the rest. "
    "If the operator has loaded a plan, `plan` gives your next step.",
}

_MAX_CHARS = 8000
_MAX_NAME_CHARS = 2000
_MAX_WAIT_S = 50
_MAX_LOGGED = 40
_TYPES = {
    "string": (str,),
    "boolean": (bool,),
    "number": (int, float),
    "object": (dict,),
    "array": (list,),
}


@dataclass(frozen=True, slots=True)
class ToolContext:
    """On whose behalf a tool runs: their daemon, and their current folder."""

    connection: Connection
    cwd: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Tool:
    """One of Knockon's tools: its function, and what a model is told of it."""

    run: Callable[..., str]
    """Takes the caller and the arguments, and gives the tool its name."""
    description: str
    parameters: dict[str, tuple[str, str]]
    """The JSON type and the meaning of each."""
    required: tuple[str, ...] = ()
    writes: bool = False
    is_cut: bool = True
    """Whether a long answer is shortened. A preview has to list every file."""

    @property
    def name(self) -> str:
        return self.run.__name__

    def describe(self) -> Json:
        properties: dict[str, Json] = {
            name: {"type": kind, "description": meaning}
            for name, (kind, meaning) in self.parameters.items()
        }
        for each in properties.values():
            if each["type"] == "array":
                each["items"] = {"type": "string"}
        schema = {"type": "object", "properties": properties, "required": list(self.required)}
        return {
            "name": self.name,
            "description": self.description,
            "inputSchema": schema | {"additionalProperties": False},
            "annotations": {"readOnlyHint": not self.writes, "openWorldHint": False},
        }

    def check(self, arguments: object) -> Json:
        """The arguments, less those that are null: some models send that for "not given"."""
        if not isinstance(arguments, dict | None):
            raise self._misuse("takes its arguments as an object")
        given = {name: value for name, value in (arguments or {}).items() if value is not None}
        for name, value in given.items():
            if name not in self.parameters:
                raise self._misuse(f"has no argument `{one_line(name, 60)}`")
            if type(value) not in _TYPES[self.parameters[name][0]]:
                raise self._misuse(f"got the wrong type for `{name}`")
        if missing := [name for name in self.required if name not in given]:
            raise self._misuse(f"needs `{missing[0]}`")
        return given

    def _misuse(self, fault: str) -> KnockonError:
        takes = ", ".join(f"`{name}` ({kind})" for name, (kind, _) in self.parameters.items())
        return KnockonError(f"`{self.name}` {fault}. It takes {takes}.")


def findings(caller: ToolContext, wait_s: float = 20) -> str:
    if not 0 <= wait_s <= _MAX_WAIT_S:
        raise KnockonError(f"`wait_s` is out of range. Give 0 to {_MAX_WAIT_S} seconds.")
    observers = caller.connection.post("/v1/wait", timeout_s=wait_s)["observers"]
    page = caller.connection.get("/v1/findings", limit=1000)
    outcome = caller.connection.get("/v1/outcome")
    uncovered = phrases.uncovered(outcome)
    found = wording.findings(page["items"], observers, uncovered, is_all=page["next"] is None)
    return "\n".join([found, *wording.for_review(outcome["reasons"])])


def why(caller: ToolContext, finding: str) -> str:
    path = f"/v1/findings/{segment(finding[:_MAX_NAME_CHARS])}"
    return wording.evidence(caller.connection.get(path))


def predict(
    caller: ToolContext,
    command: str = "",
    tool: str = "",
    arguments: Json | None = None,
    cwd: str = "",
) -> str:
    if bool(command) == bool(tool) or (command and arguments):
        raise KnockonError("Give `predict` either a `command`, or a `tool` and its `arguments`.")
    call: Json = {"tool": tool, "arguments": arguments or {}}
    if command:
        call = {"tool": "shell", "command": command}
    call["cwd"] = os.path.join(caller.cwd, cwd) if cwd else caller.cwd
    return wording.prediction(caller.connection.post("/v1/predictions", calls=[call])["items"][0])


def log(caller: ToolContext, session: str = "") -> str:
    asked = {"session": session[:_MAX_NAME_CHARS] or None, "order": "newest"}
    page = caller.connection.get("/v1/actions", **asked, limit=_MAX_LOGGED)
    return wording.log(page["items"][::-1], is_all=page["next"] is None)


def undo(caller: ToolContext, dry_run: bool = False, **request: object) -> str:
    action = str(request.get("action", "a1"))
    if not action.isalnum():
        raise KnockonError(f"`{one_line(action, 60)}` is not an action's id. Give one such as a12.")
    done = caller.connection.post("/v1/undo", **request, dry_run=dry_run)
    if done["refusal"]:
        raise KnockonError(wording.refusal(done))
    return wording.undone(done)


def plan(caller: ToolContext, done: bool = False, step: str = "") -> str:
    if step and not done:
        raise KnockonError("`step` names the step that is finished, so give `done: true` with it.")
    if done:
        answer = caller.connection.post("/v1/plans/latest/done", step=step[:_MAX_NAME_CHARS])
        if not answer["done"]:
            raise KnockonError(answer["text"])
        return str(answer["text"])
    try:
        return wording.plan(caller.connection.get("/v1/plans/latest"))
    except NotFoundError:
        return "No plan is loaded, so there are no steps or scope to keep to."


def answer(caller: ToolContext, text: str, test: str = "", session: str = "") -> str:
    names = {"test": test[:_MAX_NAME_CHARS], "session": session[:_MAX_NAME_CHARS]}
    kept = caller.connection.post("/v1/answers", text=text, **names)
    return f"Your answer goes to the reviewer, in the report on {kept['id']}."


TOOLS = (
    Tool(
        run=findings,
        description="List what is newly broken in the project, such as failing tests and type "
        "errors, worst first, with the action that caused each.",
        parameters={
            "wait_s": ("number", f"Seconds to wait for checks under way: 0 to {_MAX_WAIT_S}.")
        },
    ),
    Tool(
        run=why,
        description="Show the evidence for one finding: the action to blame, its guilty lines, "
        "the failure, and the experiments that were run.",
        parameters={"finding": ("string", "An id such as f3, or a test's id.")},
        required=("finding",),
    ),
    Tool(
        run=predict,
        description="Say whether a shell command or a tool call would be allowed, how risky it "
        "is, and what it would affect. Nothing is run.",
        parameters={
            "command": ("string", "Shell text. Give this or `tool`."),
            "tool": ("string", "The name of a tool, such as write_file."),
            "arguments": ("object", "That tool's arguments."),
            "cwd": ("string", "Where it would run, if not in the project's folder."),
        },
    ),
    Tool(
        run=undo,
        description="Take back the changes to files of one action, prompt or session, and keep "
        "all other work. On a conflict nothing is written. The undo is an action, and can be "
        "undone too. Give one of `action`, `prompt`, `session` and `since`.",
        parameters={
            "action": ("string", "An action, such as a12; or a finding, f3, for only its lines."),
            "prompt": ("string", "An id such as u3, from `log`, or `last`."),
            "session": ("string", "An id such as s2."),
            "since": ("string", "An action's id: it, and the later ones of its session."),
            "also": ("array", "More actions to take back, by id."),
            "paths": ("array", "Only these files or folders, from the top of the project."),
            "dry_run": ("boolean", "Only list the files and show the diff."),
        },
        writes=True,
        is_cut=False,
    ),
    Tool(
        run=log,
        description="List the latest actions, grouped by the user's prompts, with the files that "
        "each changed.",
        parameters={"session": ("string", "Only this session, such as s2.")},
    ),
    Tool(
        run=plan,
        description="Show the plan that the operator loaded: its goal and scope, your next step, "
        "and how it has been revised. With `done`, say that your step is finished, and get the "
        "next. If the step has a completion check, that decides.",
        parameters={
            "done": ("boolean", "Your step is finished."),
            "step": ("string", "With `done`: that step's id, if not the current one."),
        },
        writes=True,
    ),
    Tool(
        run=answer,
        description="Tell the reviewer why you changed or dropped what a test expects, or why you "
        "leave a finding open. Giving up with an explanation is allowed.",
        parameters={
            "text": ("string", "Your reason, in a few sentences."),
            "test": ("string", "The id of the one test that it is about, if not about all."),
            "session": ("string", "Yours, such as s2, if several are at work."),
        },
        required=("text",),
        writes=True,
    ),
)


def find(name: object) -> Tool:
    for tool in TOOLS:
        if tool.name == name:
            return tool
    names = ", ".join(tool.name for tool in TOOLS)
    raise KnockonError(f"Knockon has no tool `{one_line(str(name), 60)}`. Its tools are {names}.")


def bounded(text: str) -> str:
    """The end is kept as well, since that is where the next step is named."""
    if len(text) <= _MAX_CHARS:
        return text
    head, tail = text[: _MAX_CHARS - 1100], text[-1000:]
    return f"{head}\n[{len(text) - len(head) - len(tail):,} characters left out]\n{tail}"


class ToolServer:
    """Reads requests on one thread, and runs each tool call on another."""

    def __init__(self, caller: ToolContext) -> None:
        self._caller = caller
        self._client = LineWriter(sys.stdout)
        self._threads = CallThreads()
        self._cancelled: dict[Id, threading.Event] = {}
        self._starting = threading.Lock()

    def run(self) -> int:
        """Return at the end of input. A daemon that was started for this ends with it."""
        spawn("start-daemon", self._start_early)
        for line in transport.standard_input():
            if line.strip() and (reply := self._answer(transport.decode(line), len(line))):
                self._client.send(reply)
        self._threads.join(_FINISH_LIMIT_S)
        return 0

    def _start_early(self) -> None:
        """The baseline must be older than the agent's first change. A tool call reports a fault."""
        with contextlib.suppress(KnockonError, OSError):
            self._hold_daemon()

    def _hold_daemon(self) -> None:
        connection = self._caller.connection
        with self._starting:
            try:
                connection.ensure(borrow=True)
            except KnockonError:
                if not has_history(connection.state):
                    raise
                # The action that is to be undone may be the very one that broke the settings.
                connection.ensure(borrow=True, last_config=True)

    def _answer(self, message: object, size: int) -> Json | list[Json] | None:
        if isinstance(message, list):
            return transport.refuse_batch(message)
        if not isinstance(message, dict):
            text = "Knockon could not read this line. Send one JSON object to a line."
            return transport.error(None, transport.PARSE_ERROR, text)
        method, params = message.get("method"), part(message, "params")
        if method == "notifications/cancelled":
            cancelled = as_id(params.get("requestId"))
            if cancelled is not None and (event := self._cancelled.get(cancelled)):
                event.set()
        if method is None or as_id(message.get("id")) is None:
            return None
        if (asked := transport.revision(message)) not in (None, STATELESS):
            supported = [STATELESS, *WITH_HANDSHAKE]
            data = {"requested": one_line(str(asked), 40), "supported": supported}
            text = "Knockon does not speak this revision of MCP. Use one that is supported."
            return transport.error(message, transport.UNSUPPORTED_REVISION, text, data=data)
        if method == "tools/call":
            refusal = self._launch(message, size)
            return transport.tool_answer(message, refusal, is_error=True) if refusal else None
        if (result := _describe(method, params, is_stateless=bool(asked))) is not None:
            return transport.answer(message, result)
        text = f"Knockon has no method {one_line(str(method), 80)}. It offers only tools."
        return transport.error(message, transport.METHOD_NOT_FOUND, text)

    def _launch(self, request: Json, size: int) -> str:
        """Why the call was not started, if it was not."""
        if size > _MAX_CALL_BYTES:
            return (
                f"Knockon did not read this call: it has {size:,} bytes, and the limit is "
                f"{_MAX_CALL_BYTES:,}. Send less."
            )
        self._cancelled[request["id"]] = cancelled = threading.Event()
        if self._threads.start(lambda: self._call(request, cancelled)):
            return ""
        self._cancelled.pop(request["id"], None)
        return BUSY

    def _call(self, request: Json, cancelled: threading.Event) -> None:
        params = part(request, "params")
        text, is_error, is_cut = "", True, True
        try:
            tool = find(params.get("name"))
            arguments = tool.check(params.get("arguments"))
            self._hold_daemon()
            if not cancelled.is_set():
                text, is_error = tool.run(self._caller, **arguments), False
                is_cut = tool.is_cut
        except KnockonError as error:
            text = str(error)
        except Exception as error:  # noqa: BLE001 - the client still needs an answer
            fault = one_line(repr(error), 300)
            text = f"Knockon failed: {fault}. Ask the operator for `knockon doctor`."
        self._cancelled.pop(request["id"], None)
        text = bounded(text) if is_cut else text
        reply = transport.tool_answer(request, text, is_error=is_error)
        self._client.write(transport.encode(reply), unless=cancelled)


def _describe(method: object, params: Json, *, is_stateless: bool) -> Json | None:
    if method == "initialize":
        wanted = params.get("protocolVersion")
        agreed = wanted if wanted in WITH_HANDSHAKE else WITH_HANDSHAKE[-1]
        return {"protocolVersion": agreed, "serverInfo": _identity(), **_OFFER}
    if method == "server/discover":
        meta = {"io.modelcontextprotocol/serverInfo": _identity()}
        return {"supportedVersions": [STATELESS], "_meta": meta, **_OFFER, **_CACHING}
    if method == "tools/list":
        listed = {"tools": [tool.describe() for tool in TOOLS]}
        return {**listed, **_CACHING} if is_stateless else listed
    return {} if method == "ping" else None


def _identity() -> Json:
    from importlib.metadata import version

    return {"name": "knockon", "version": version("knockon")}
