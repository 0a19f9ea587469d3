"""`doctor`'s proof that attached hooks work, and that the agent really runs them."""

import json
import subprocess
import time
import uuid
from typing import Literal

from knockon.client.connection import Connection
from knockon.client.hook import PROBE_EVENT, TOOL_LIMIT_S, parse
from knockon.client.state_folder import is_running
from knockon.hosts.hook_heard import last_heard
from knockon.hosts.install.layouts import LAYOUTS
from knockon.hosts.install.settings import hook_command, installed_hooks

Verdict = tuple[Literal["ok", "warning", "failed"], str]


def examine_hooks(connection: Connection, host: str) -> Verdict | None:
    """`None` if the host is not attached."""
    workspace, state, layout = connection.workspace, connection.state, LAYOUTS[host]
    installed = installed_hooks(workspace, host)
    if not installed:
        return None
    again = f"Run `knockon attach {host}` again."
    commands = {str(handler.get("command")) for _, handler in installed}
    # A settings file can come with a clone, so no command is run but one that we would write.
    if not commands <= {hook_command(workspace, state, host, long_holds=b) for b in (True, False)}:
        return "failed", f"Those in {layout.file} are for another install or folder. {again}"
    if missing := sorted(set(layout.events) - {event for event, _ in installed}):
        return "failed", f"{layout.file} lacks the hooks for {', '.join(missing)}. {again}"
    if not is_running(state):
        return "warning", f"attached in {layout.file}, but they cannot be tried without the daemon"
    if fault := _probe(connection, min(commands)):
        return "failed", f"The command in {layout.file} {fault}"
    works = f"attached in {layout.file}, and the command reaches the daemon"
    if (heard := last_heard(state, host)) is None:
        return "warning", f"{works}, but {layout.name} has not run it yet. {layout.trust}"
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(heard))
    return "ok", f"{works}; {layout.name} last ran it at {when}"


def _probe(connection: Connection, command: str) -> str:
    """What went wrong, if anything."""
    token = uuid.uuid4().hex
    payload = json.dumps({"hook_event_name": PROBE_EVENT, "session_id": token}).encode()
    try:
        done = subprocess.run(
            ["sh", "-c", command],
            input=payload,
            cwd=connection.workspace,
            capture_output=True,
            timeout=TOOL_LIMIT_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"could not be run ({error}). Check that `sh` is on your PATH."
    said = parse(done.stdout).get("systemMessage")
    if said == token:
        return ""
    return f"answered: {said}" if said else "gave no answer. Run `knockon stop`, and try again."
