"""The proxy: it relays a client's and a server's lines as they are, and records each tool call."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from knockon.client.connection import Connection
from knockon.mcp import transport
from knockon.mcp.session import BUSY, MAX_CALLS, CallThreads, ProxySession, spawn
from knockon.mcp.tool_calls import CallRunner, Reply
from knockon.mcp.transport import Id, Json, LineWriter, as_id, decode, encode, part, warn

# Servers on the TypeScript SDK close their transport for good on a longer line.
_MAX_CALL_BYTES = 10 * 2**20
_BUSY_GRACE_S = 30
_IDLE_GRACE_S = 3
_FINISH_LIMIT_S = 10
# Clients kill a server 2 s after they asked it to end, and the session has yet to be ended.
_KILL_AFTER_S = 1
_PASSED_ON = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)


def catch_signals() -> int:
    """A descriptor that gives one byte, its number, for each signal that asks us to end.

    Any thread may get a signal, and a handler would run only when the main thread next wakes.
    """
    source, sink = os.pipe()
    os.set_blocking(sink, False)
    signal.set_wakeup_fd(sink)
    for signum in _PASSED_ON:
        if signal.getsignal(signum) != signal.SIG_IGN:
            signal.signal(signum, lambda received, frame: None)
    return source


class _ServerProcess:
    """The server, in a process group of its own, since launchers like `npx` pass no signal on."""

    def __init__(self, argv: Sequence[str], cwd: Path) -> None:
        self._process = subprocess.Popen(
            argv, cwd=cwd, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
        assert self._process.stdin
        assert self._process.stdout
        self.input = LineWriter(self._process.stdin)
        self.output = self._process.stdout
        self._ended = threading.Event()

    def stop(self, signum: int = signal.SIGTERM, *, after_s: float = 0) -> None:
        """Return at once. Signal the server unless it ends first, and kill it if that fails."""

        def escalate() -> None:
            for wait_s, each in ((after_s, signum), (_KILL_AFTER_S, signal.SIGKILL)):
                if not self._ended.wait(wait_s):
                    self._signal(each)

        spawn("stop-server", escalate)

    def wait(self) -> int:
        """Its exit code as a shell gives it. Nothing in its group outlives this call."""
        code = self._process.wait()
        self._ended.set()
        self._signal(signal.SIGKILL)
        return code if code >= 0 else 128 - code

    def _signal(self, signum: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signum)


def relay(connection: Connection, argv: Sequence[str], cwd: Path) -> int:
    """Run the server `argv` behind standard input and output, and return its exit code."""
    signals = catch_signals()
    try:
        server = _ServerProcess(argv, cwd)
    except OSError as error:
        warn(f"Cannot run {argv[0]}: {error.strerror}. Check its name and the client's PATH.")
        return 127 if isinstance(error, FileNotFoundError) else 126
    spawn("pass-signals", lambda: server.stop(os.read(signals, 1)[0]))
    return _Proxy(ProxySession(connection), server, cwd).run()


class _Proxy:
    """The relay. One thread reads each side, and neither ever waits for the daemon."""

    def __init__(self, session: ProxySession, server: _ServerProcess, cwd: Path) -> None:
        self._session = session
        self._server = server
        self._client = LineWriter(sys.stdout)
        self._runner = CallRunner(session, cwd, self._client, server.input)
        self._calls = self._runner.calls
        self._threads = CallThreads()
        self._turn = threading.Event()
        """Set when the latest call has been admitted. Calls reach the server in their order."""
        self._turn.set()
        self._watched: deque[tuple[Id, str]] = deque(maxlen=MAX_CALLS)
        """Unanswered requests whose replies matter here, and their methods."""

    def run(self) -> int:
        spawn("open-session", self._session.open)
        spawn("read-client", self._read_client)
        reader = spawn("read-server", self._read_server)
        code = self._server.wait()
        reader.join(_FINISH_LIMIT_S)
        self._runner.end_all(
            f"The MCP server ended with code {code} before it answered, so the call may have run "
            "in part or not at all. Check what it changed, and have the server restarted."
        )
        self._threads.join(_FINISH_LIMIT_S)
        self._session.close()
        return code

    def _read_client(self) -> None:
        try:
            for line in transport.standard_input():
                if not self._take_from_client(line, decode(line)):
                    self._server.input.write(line)
        finally:
            self._hang_up()

    def _hang_up(self) -> None:
        """Calls that were sent before the end of input still run, unless they are held."""
        for call in self._calls.all():
            call.gives_up.set()
        self._turn.wait(_BUSY_GRACE_S)
        # First, since closing waits for a write that a stuck server may never take.
        self._server.stop(after_s=_BUSY_GRACE_S if self._calls.all() else _IDLE_GRACE_S)
        self._server.input.close()

    def _take_from_client(self, line: bytes, message: object) -> bool:
        """Whether the line has been dealt with, and is not simply to be passed on."""
        if not isinstance(message, dict):
            return self._refuse_hidden_call(line, message)
        method, asked = message.get("method"), as_id(message.get("id"))
        params = part(message, "params")
        if method is None:
            return self._runner.elicitation.take_response(message)
        if method == "tools/call" and isinstance(params.get("name"), str):
            self._call(line, message)
            return True
        if method == "initialize":
            self._runner.elicitation.note_handshake(message)
        elif method == "notifications/cancelled":
            self._calls.cancel(as_id(params.get("requestId")))
        elif str(method).startswith("tasks/"):
            self._calls.note_task_request(message)
        if method in ("tools/list", "tasks/get", "tasks/result") and asked is not None:
            self._watched.append((asked, method))
        return False

    def _refuse_hidden_call(self, line: bytes, message: object) -> bool:
        """The server might run a call that the gate has not seen."""
        if isinstance(message, list):
            if any(part(each).get("method") == "tools/call" for each in message):
                self._client.send(transport.refuse_batch(message))
                return True
        elif b"tools/call" in line:
            text = "Knockon did not pass on a tool call that it could not read. Send valid JSON."
            self._client.send(transport.error(None, transport.PARSE_ERROR, text))
            return True
        return False

    def _call(self, line: bytes, request: Json) -> None:
        if as_id(request.get("id")) is None:
            text = "Knockon did not pass on a tool call without an id. Send it as a request."
            self._client.send(transport.error(None, transport.INVALID_REQUEST, text))
        elif self._runner.why_ended:
            self._refuse(request, self._runner.why_ended)
        elif len(line) > _MAX_CALL_BYTES:
            self._refuse(
                request,
                f"Knockon did not pass on this call: it has {len(line):,} bytes, and many servers "
                f"die of more than {_MAX_CALL_BYTES:,}. Split it into smaller calls.",
            )
        elif call := self._calls.resume(request):
            if not self._runner.elicitation.take_repeat(request):
                self._server.input.write(line, unless=call.over)
        elif self._runner.elicitation.take_repeat(request):
            self._refuse(request, "Knockon's question is no longer open. Make the call afresh.")
        else:
            self._launch(line, request)

    def _launch(self, line: bytes, request: Json) -> None:
        call, turn = self._calls.add(line, request), self._turn
        if self._threads.start(lambda: self._runner.run(call, turn)):
            self._turn = call.admitted
        else:
            self._calls.remove(call)
            self._refuse(request, BUSY)

    def _refuse(self, request: Json, text: str) -> None:
        self._client.send(transport.tool_answer(request, text, is_error=True))

    def _read_server(self) -> None:
        try:
            for line in self._server.output:
                if not self._take_from_server(line, part(decode(line))):
                    self._client.write(line)
        finally:
            self._server.stop(after_s=_IDLE_GRACE_S)

    def _take_from_server(self, line: bytes, message: Json) -> bool:
        # The server's own requests have ids too, from a space of their own.
        if "method" in message:
            if message["method"] == "notifications/tools/list_changed":
                self._runner.tool_list.forget_hints()
            elif str(message["method"]).startswith("notifications/tasks"):
                self._calls.note_task_status(part(message, "params"))
            return False
        method, result = self._method_answered(message.get("id")), part(message, "result")
        if self._calls.keep(line, message):
            return True
        if method == "tools/list" and self._runner.tool_list.learn(result):
            self._client.write(encode(message))
            return True
        # A task's result may be fetched long after its action has ended.
        fetched = {"tasks/result": result, "tasks/get": part(result, "result")}.get(method, {})
        if "content" in fetched:
            self._runner.deliver("", Reply(line, message, fetched))
            return True
        return False

    def _method_answered(self, answered: object) -> str:
        for entry in self._watched.copy():
            if entry[0] == answered:
                self._watched.remove(entry)
                return entry[1]
        return ""
