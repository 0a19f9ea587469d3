"""Serves Knockon's own tools on standard input and output, with or without a handshake."""

import contextlib
import threading

from knockon.client.connection import Connection
from knockon.errors import KnockonError
from knockon.mcp import server_tools, transport_messages
from knockon.mcp.session_crew import BUSY, Crew, spawn
from knockon.mcp.transport import Json, Outlet, decode, encode, standard_input
from knockon.mcp.transport_messages import STATELESS, WITH_HANDSHAKE, Id, as_id, clip, part

_MAX_CALL_BYTES = 2**20
_WIND_UP_S = 60
_CACHING = {"ttlMs": 3_600_000, "cacheScope": "public"}
_OFFER = {
    "capabilities": {"tools": {}},
    "instructions": "Knockon watches this project and finds what each change broke. "
    "Use `predict` before a risky step, `findings` before you finish, `why` for the evidence, "
    "and `undo` to take back one action and keep the rest. "
    "If the operator has loaded a plan, `plan` gives your next step.",
}


def serve(connection: Connection, cwd: str) -> int:
    """Return at the end of input. A daemon that was started for this ends with it."""
    connection.role = "agent"
    return _Server(server_tools.Project(connection, cwd)).run()


class _Server:
    def __init__(self, project: server_tools.Project) -> None:
        self._project = project
        self._client = Outlet(1)
        self._crew = Crew()
        self._cancelled: dict[Id, threading.Event] = {}
        self._starting = threading.Lock()

    def run(self) -> int:
        spawn("start-daemon", self._start_early)
        for line in standard_input():
            if line.strip() and (reply := self._answer(decode(line), len(line))):
                self._client.send(reply)
        self._crew.join(_WIND_UP_S)
        return 0

    def _start_early(self) -> None:
        """The baseline must be older than the agent's first change. A tool call reports a fault."""
        with contextlib.suppress(KnockonError, OSError):
            self._hold_daemon()

    def _hold_daemon(self) -> None:
        connection = self._project.connection
        with self._starting:
            try:
                connection.ensure(borrow=True)
            except KnockonError:
                if not (connection.state / "log.sqlite").exists():
                    raise
                # The action that is to be undone may be the very one that broke the settings.
                connection.ensure(borrow=True, last_config=True)

    def _answer(self, message: object, size: int) -> Json | list[Json] | None:
        if isinstance(message, list):
            return transport_messages.refuse_batch(message)
        if not isinstance(message, dict):
            text = "Knockon could not read this line. Send one JSON object to a line."
            return transport_messages.error(None, transport_messages.PARSE_ERROR, text)
        method, params = message.get("method"), part(message, "params")
        if method == "notifications/cancelled":
            cancelled = as_id(params.get("requestId"))
            if cancelled is not None and (event := self._cancelled.get(cancelled)):
                event.set()
        if method is None or as_id(message.get("id")) is None:
            return None
        if (asked := transport_messages.revision(message)) not in (None, STATELESS):
            data = {"requested": clip(asked, 40), "supported": [STATELESS, *WITH_HANDSHAKE]}
            text = "Knockon does not speak this revision of MCP. Use one that is supported."
            return transport_messages.error(
                message, transport_messages.UNSUPPORTED_REVISION, text, data=data
            )
        if method == "tools/call":
            refusal = self._launch(message, size)
            return (
                transport_messages.tool_answer(message, refusal, is_error=True) if refusal else None
            )
        if (result := _describe(method, params, is_stateless=bool(asked))) is not None:
            return transport_messages.answer(message, result)
        text = f"Knockon has no method {clip(method, 80)}. It offers only tools."
        return transport_messages.error(message, transport_messages.METHOD_NOT_FOUND, text)

    def _launch(self, request: Json, size: int) -> str:
        """Why the call was not started, if it was not."""
        if size > _MAX_CALL_BYTES:
            return (
                f"Knockon did not read this call: it has {size:,} bytes, and the limit is "
                f"{_MAX_CALL_BYTES:,}. Send less."
            )
        self._cancelled[request["id"]] = cancelled = threading.Event()
        if self._crew.start("tool-call", lambda: self._call(request, cancelled)):
            return ""
        self._cancelled.pop(request["id"], None)
        return BUSY

    def _call(self, request: Json, cancelled: threading.Event) -> None:
        params = part(request, "params")
        text, is_error, is_cut = "", True, True
        try:
            tool = server_tools.find(params.get("name"))
            arguments = tool.check(params.get("arguments"))
            self._hold_daemon()
            if not cancelled.is_set():
                text, is_error = tool.run(self._project, **arguments), False
                is_cut = tool.is_cut
        except KnockonError as error:
            text = str(error)
        except Exception as error:  # noqa: BLE001 - the client still needs an answer
            text = (
                f"Knockon failed: {clip(repr(error), 300)}. Ask the operator for `knockon doctor`."
            )
        self._cancelled.pop(request["id"], None)
        text = server_tools.bounded(text) if is_cut else text
        reply = transport_messages.tool_answer(request, text, is_error=is_error)
        self._client.write(encode(reply), unless=cancelled)


def _describe(method: object, params: Json, *, is_stateless: bool) -> Json | None:
    if method == "initialize":
        wanted = params.get("protocolVersion")
        agreed = wanted if wanted in WITH_HANDSHAKE else WITH_HANDSHAKE[-1]
        return {"protocolVersion": agreed, "serverInfo": _identity(), **_OFFER}
    if method == "server/discover":
        meta = {"io.modelcontextprotocol/serverInfo": _identity()}
        return {"supportedVersions": [STATELESS], "_meta": meta, **_OFFER, **_CACHING}
    if method == "tools/list":
        listed = {"tools": [tool.describe() for tool in server_tools.TOOLS]}
        return {**listed, **_CACHING} if is_stateless else listed
    return {} if method == "ping" else None


def _identity() -> Json:
    from importlib.metadata import version

    return {"name": "knockon", "version": version("knockon")}
