"""Plays Claude Code's side of the hooks, through the command that `attach` installs."""

import json
import subprocess

from knockon.hosts.install.settings import hook_command
from tests.support.trees import write


class Host:
    def __init__(self, project, session="session-1"):
        self.project = project
        self.session = session
        self.command = hook_command(project.root, project.connection.state)

    def send(self, payload, **options):
        """The reply to these bytes, or `None` if there is none."""
        done = subprocess.run(
            self.command, shell=True, input=payload, capture_output=True, timeout=120, **options
        )
        assert (done.returncode, done.stderr) == (0, b"")
        return json.loads(done.stdout) if done.stdout else None

    def payload(self, event, **fields):
        common = {"session_id": self.session, "cwd": str(self.project.root)}
        return json.dumps({**common, "hook_event_name": event, **fields}).encode()

    def fire(self, event, **fields):
        return self.send(self.payload(event, **fields))

    def before(self, call, command="make", **fields):
        return self.fire("PreToolUse", **shell_call(call, command) | fields)

    def after(self, call, command="make", **fields):
        done = {"tool_response": {"stdout": "", "stderr": ""}}
        return self.fire("PostToolUse", **shell_call(call, command) | done | fields)

    def call(self, call, files, command="make", **fields):
        """One whole tool call that writes `files`. Returns the feedback."""
        assert self.before(call, command, **fields) is None
        write(self.project.root, files)
        return feedback(self.after(call, command, **fields))

    def stop(self, *tasks):
        return self.fire("Stop", stop_hook_active=False, background_tasks=tasks)


def shell_call(call, command):
    return {"tool_name": "Bash", "tool_use_id": call, "tool_input": {"command": command}}


def feedback(reply):
    return reply["hookSpecificOutput"]["additionalContext"] if reply else ""
