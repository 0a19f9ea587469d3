"""The hook shim: hands one payload to the daemon and prints its reply.

It runs on every tool call, so the usual path imports next to nothing. Whatever happens, it answers
before the host's deadline and exits with 0, because hosts read other codes as a verdict.
"""

import os
import select
import time

from knockon.client import wire

MAX_PAYLOAD_BYTES = 64 * 2**20
TOOL_LIMIT_S = 50
STOP_LIMIT_S = 580
_INPUT_LIMIT_S = 3
_RESTART_GAP_S = 30
READING_TOOLS = frozenset(
    {"Read", "Glob", "Grep", "LS", "LSP", "WebFetch", "WebSearch", "ToolSearch", "Skill"}
    | {"Agent", "Task", "TaskCreate", "TaskUpdate", "TaskList", "TaskGet", "TaskOutput"}
    | {"TodoWrite", "AskUserQuestion", "EnterPlanMode", "ExitPlanMode", "BashOutput"}
)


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


def answer(host: str, workspace: str, state: str, payload: bytes) -> None:
    """Print the reply to `payload`."""
    try:
        if len(payload) > MAX_PAYLOAD_BYTES:
            cause = f"the hook payload is over the limit of {MAX_PAYLOAD_BYTES >> 20} MB"
            reply = _fallback(state, payload, cause, "Do the work in smaller pieces.")
        else:
            limit_s = STOP_LIMIT_S if _peek(payload, "hook_event_name") == "Stop" else TOOL_LIMIT_S
            reply = _ask(host, workspace, state, payload, time.monotonic() + limit_s)
        while reply:
            reply = reply[os.write(1, reply) :]
    except Exception as error:  # noqa: BLE001 - a traceback's exit code would read as a verdict
        os.write(2, f"Knockon's hook failed: {error!r}. Run `knockon doctor`.\n".encode())


def _ask(
    host: str,
    workspace: str,
    state: str,
    payload: bytes,
    deadline: float,
    *,
    may_start: bool = True,
) -> bytes:
    run = "".join(filter(str.isalnum, os.environ.get("KNOCKON_RUN", "")))
    target = f"/v1/hooks/{host}?run={run}&sent={time.time()}"
    left_s = deadline - time.monotonic()
    try:
        status, reply = wire.request(state, "agent", "POST", target, payload, timeout_s=left_s)
    except wire.NoAnswerError as error:
        cause, remedy = str(error), "Run `knockon stop`, then `knockon start`."
        if not error.listening:
            try:
                remedy = _revive(workspace, state, parse(payload)) if may_start else ""
            except OSError as fault:
                remedy = f"It could not be started ({fault}). Run `knockon doctor`."
            if remedy == "ready":
                return _ask(host, workspace, state, payload, deadline, may_start=False)
        return _fallback(state, payload, cause, remedy or "Run `knockon start`.")
    if status == 200 and (not reply or parse(reply)):
        return reply
    cause = str(parse(reply).get("error") or "its answer was garbled").rstrip(".")
    return _fallback(state, payload, cause, "Run `knockon doctor`.")


def _revive(workspace: str, state: str, event: dict[str, object]) -> str:
    """Start a daemon for a new session, or after a crash; never against the operator's stop.

    Returns "ready", or what to tell the user, or nothing if it was not for us to start.
    """
    import contextlib
    import threading
    from pathlib import Path

    from knockon.client.connection import Connection
    from knockon.client.places import is_running, last_daemon
    from knockon.errors import KnockonError

    connection = Connection(Path(workspace), Path(state))
    last = last_daemon(connection.state)
    later = "It is starting; try again in a few seconds."
    if not connection.workspace.is_dir():
        return f"Its hooks are for {workspace}, which is gone. Run `knockon attach claude` again."
    # Compaction fires SessionStart in the middle of a session, and a run brings its own daemon.
    is_new = event.get("hook_event_name") == "SessionStart" and event.get("source") != "compact"
    if event and (not last or (is_new and not connection.run)):
        outcome = [later]

        def start() -> None:
            try:
                connection.ensure(new_baseline=True)
                outcome[0] = "ready"
            except (KnockonError, OSError) as error:
                outcome[0] = str(error)

        starter = threading.Thread(target=start, name="knockon-start", daemon=True)
        starter.start()
        starter.join(TOOL_LIMIT_S / 2)
        return outcome[0]
    if not last or last.get("stopped"):
        return ""
    marker = connection.state / "restarted"
    with contextlib.suppress(FileNotFoundError):
        if time.time() - marker.stat().st_mtime < _RESTART_GAP_S:
            return later if is_running(connection.state) else ""
    marker.touch()
    connection.launch(holder=last.get("holder"), last_config=True)
    return later


def _fallback(state: str, payload: bytes, cause: str, remedy: str) -> bytes:
    """The reply when the daemon gave none: its last mode decides."""
    import json
    from pathlib import Path

    from knockon.client.places import last_daemon

    mode = last_daemon(Path(state)).get("mode", "advise")
    event = parse(payload) if len(payload) <= MAX_PAYLOAD_BYTES else {}
    name, tool = (event.get(key) or _peek(payload, key) for key in ("hook_event_name", "tool_name"))
    may_write = str(tool) not in READING_TOOLS
    if mode == "enforce" and name == "PreToolUse" and may_write:
        reason = f"Knockon cannot protect this call, because {cause}. {remedy}"
        decision = {"permissionDecision": "deny", "permissionDecisionReason": reason}
        return json.dumps({"hookSpecificOutput": {"hookEventName": name, **decision}}).encode()
    if name and (mode == "observe" or not may_write or name in ("PostToolBatch", "SessionEnd")):
        return b""
    warning = f"Knockon is not recording or checking this step, because {cause}. {remedy}"
    return json.dumps({"systemMessage": warning}).encode()
