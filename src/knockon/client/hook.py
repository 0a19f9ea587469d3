"""The hook shim: hands one payload to the daemon and prints its reply.

It runs on every tool call, so the usual path imports next to nothing. Whatever happens, it answers
before the host's deadline and exits with 0, because hosts read other codes as a verdict.
"""

import os
import select
import time

from knockon.client import dialects, presence, wire

MAX_PAYLOAD_BYTES = 64 * 2**20
TOOL_LIMIT_S = 50
HOLD_LIMIT_S = 560
"""For a call that awaits a person, where the installed hook's timeout is known to allow it."""
STOP_LIMIT_S = 580
PROBE_EVENT = "KnockonProbe"
"""The daemon answers it with its `session_id`, and records nothing."""
_INPUT_LIMIT_S = 3
_RESTART_GAP_S = 30
_LOADING_S = 3
"""A daemon takes its lock only once it has loaded."""
_HOLD_MARGIN_S = 5
_RETRY_GAP_S = 0.2
_START = "Run `knockon start`."
_STARTING = "It is starting; try again in a few seconds."


def read_payload() -> bytes:
    """Read standard input to its end, or to the end of the JSON if the host keeps it open.

    What is over the limit is dropped, but still read: a broken pipe could fail the host.
    """
    parts: list[bytes] = []
    size = 0
    deadline = time.monotonic() + _INPUT_LIMIT_S
    while time.monotonic() < deadline:
        try:
            part = os.read(0, 1 << 20) if select.select([0], [], [], 0.05)[0] else None
        except OSError:
            break
        if part == b"" or (part is None and _is_whole(parts)):
            break
        if part and size <= MAX_PAYLOAD_BYTES:
            parts.append(part)
            size += len(part)
    return b"".join(parts)


def _is_whole(parts: list[bytes]) -> bool:
    return bool(parts) and parts[-1].rstrip()[-1:] in (b"}", b"") and bool(parse(b"".join(parts)))


def _peek(payload: bytes, key: str) -> str:
    """The first plain string under `key`, even in a payload that is cut short or too large."""
    start = payload.find(b'"%s"' % key.encode())
    pieces = payload[start : start + 300].split(b'"') if start >= 0 else []
    found = len(pieces) > 4 and pieces[2].strip() == b":"
    return pieces[3].decode(errors="replace") if found else ""


def parse(payload: bytes) -> dict[str, object]:
    import json

    try:
        document = json.loads(payload)
    except (ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}


def answer(
    host: str,
    workspace: str,
    state: str,
    payload: bytes,
    hold_limit_s: float = TOOL_LIMIT_S,
    run: str = "",
) -> None:
    """Print the reply to `payload`. `run` is the key of the run that brought this very hook."""
    if os.environ.get("KNOCKON_SIDECAR", state) != state:
        return  # A mission's copy has the project's attached hooks, which are for the real one.
    try:
        reply = _Delivery(host, workspace, state, payload, hold_limit_s, run).reply()
        while reply:
            reply = reply[os.write(1, reply) :]
    except Exception as error:  # noqa: BLE001 - a traceback's exit code would read as a verdict
        os.write(2, f"Knockon's hook failed: {error!r}. Run `knockon doctor`.\n".encode())


class _Delivery:
    """One payload on its way to the daemon. Only what goes wrong loads more modules."""

    def __init__(
        self, host: str, workspace: str, state: str, payload: bytes, hold_limit_s: float, run: str
    ) -> None:
        self._host = host
        self._workspace = workspace
        self._state = state
        self._payload = payload
        event = _peek(payload, "hook_event_name")
        limit_s = STOP_LIMIT_S if event in dialects.STOP_EVENTS else TOOL_LIMIT_S
        self._deadline = time.monotonic() + limit_s
        self._hold_deadline = time.monotonic() + hold_limit_s
        self._run = "".join(filter(str.isalnum, run or os.environ.get("KNOCKON_RUN", "")))
        asks = event in dialects.BEFORE_EVENTS and presence.host_asks(host)
        self._target = f"/v1/hooks/{host}?run={self._run}&from_run={bool(run)}&asks={asks}"

    def reply(self, *, may_start: bool = True) -> bytes:
        if len(self._payload) > MAX_PAYLOAD_BYTES:
            cause = f"the hook payload is over the limit of {MAX_PAYLOAD_BYTES >> 20} MB"
            return self._fallback(cause, "Do the work in smaller pieces.")
        try:
            status, reply = self._post(0, self._deadline)
        except wire.NoAnswerError as error:
            if error.listening:
                return self._fallback(str(error), "Run `knockon stop`, then `knockon start`.")
            remedy = self._revive() if may_start else _START
            if remedy:
                return self._fallback(str(error), remedy)
            return self.reply(may_start=False)
        if status == 200 and (not reply or parse(reply)):
            return reply
        if status == 202 and parse(reply):
            return self._hold(reply)
        cause = str(parse(reply).get("error") or "its answer was garbled").rstrip(".")
        return self._fallback(cause, "Run `knockon doctor`.")

    def _hold(self, denial: bytes) -> bytes:
        """Wait for a person's answer, through a restart. Whatever else happens, it is `denial`."""
        from pathlib import Path

        from knockon.client.state_folder import is_running, last_daemon

        state = Path(self._state)
        outage_ends = 0.0
        while (hold_s := self._hold_deadline - time.monotonic() - _HOLD_MARGIN_S) > 0:
            try:
                status, reply = self._post(hold_s, self._hold_deadline)
            except wire.NoAnswerError as error:
                if error.listening:
                    break
            else:
                if status == 200 and (not reply or parse(reply)):
                    return reply
                if status != 503:
                    break
            time.sleep(_RETRY_GAP_S)  # A daemon that is dying holds its lock a moment longer.
            outage_ends = outage_ends or time.monotonic() + _RESTART_GAP_S
            if last_daemon(state).get("stopped") or time.monotonic() > outage_ends:
                break
            if not is_running(state):
                self._revive()
        return denial

    def _post(self, hold_s: float, deadline: float) -> tuple[int, bytes]:
        target = f"{self._target}&hold_s={hold_s:.1f}&sent={time.time()}"
        left_s = max(deadline - time.monotonic(), 0.01)
        return wire.request(self._state, "agent", "POST", target, self._payload, timeout_s=left_s)

    def _revive(self) -> str:
        try:
            event = parse(self._payload)
            return _revive(self._host, self._workspace, self._state, event, self._run)
        except OSError as fault:
            return f"It could not be started ({fault}). Run `knockon doctor`."

    def _fallback(self, cause: str, remedy: str) -> bytes:
        """The reply when the daemon gave none: its last mode decides."""
        import json
        from pathlib import Path

        from knockon.client.state_folder import last_daemon

        payload = self._payload
        mode = last_daemon(Path(self._state)).get("mode", "advise")
        event = parse(payload) if len(payload) <= MAX_PAYLOAD_BYTES else {}
        name = event.get("hook_event_name") or _peek(payload, "hook_event_name")
        tool = event.get("tool_name") or _peek(payload, "tool_name")
        may_write = not dialects.only_reads(self._host, str(tool))
        if mode == "enforce" and name in dialects.BEFORE_EVENTS and may_write:
            reason = f"Knockon cannot protect this call, because {cause}. {remedy}"
            return json.dumps(dialects.denial(self._host, reason)).encode()
        if name and (mode == "observe" or not may_write or name in dialects.QUIET_EVENTS):
            return b""
        warning = f"Knockon is not recording or checking this step, because {cause}. {remedy}"
        return json.dumps({"systemMessage": warning}).encode()


def _revive(host: str, workspace: str, state: str, event: dict[str, object], run: str) -> str:
    """Start a daemon for a new session, or after a crash; never against the operator's stop.

    Returns what to tell the user, or nothing once the daemon is ready.
    """
    import contextlib
    import threading
    from pathlib import Path

    from knockon.client.connection import Connection
    from knockon.client.format_version import NewerFormatError, refuse_newer
    from knockon.client.state_folder import is_running, last_daemon
    from knockon.errors import KnockonError

    connection = Connection(Path(workspace), Path(state))
    last = last_daemon(connection.state)
    if not connection.workspace.is_dir():
        return f"Its hooks are for {workspace}, which is gone. Run `knockon attach {host}` again."
    try:
        refuse_newer(connection.state)
    except NewerFormatError as error:
        return str(error)
    # Compaction fires SessionStart in the middle of a session, and a run brings its own daemon.
    is_new = event.get("hook_event_name") == "SessionStart" and event.get("source") != "compact"
    if event and (not last or (is_new and not run)):
        outcome = [_STARTING]

        def start() -> None:
            try:
                connection.ensure(new_baseline=True)
                outcome[0] = ""
            except (KnockonError, OSError) as error:
                outcome[0] = str(error)

        starter = threading.Thread(target=start, name="knockon-start", daemon=True)
        starter.start()
        starter.join(TOOL_LIMIT_S / 2)
        return outcome[0]
    if not last or last.get("stopped"):
        return _START
    marker = connection.state / "restarted"
    with contextlib.suppress(FileNotFoundError):
        if (age_s := time.time() - marker.stat().st_mtime) < _RESTART_GAP_S:
            return _STARTING if age_s < _LOADING_S or is_running(connection.state) else _START
    marker.touch()
    connection.launch(holder=last.get("holder"), last_config=True)
    return _STARTING
