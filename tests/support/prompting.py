"""Plays an agent's hooks against a runtime in this process, and asks that runtime for undos."""

import itertools
import subprocess

from knockon.api.undo import undo_view
from knockon.client.undo_request import UndoRequest
from knockon.hosts import claude, codex, gemini
from knockon.hosts.payloads import Payload
from knockon.runtime.calls.admission import Hold
from tests.support.trees import write

_DIALECTS = {
    "claude": (claude.Hook, "UserPromptSubmit", "PreToolUse", "PostToolUse", "Bash"),
    "codex": (codex.Hook, "UserPromptSubmit", "PreToolUse", "PostToolUse", "Bash"),
    "gemini": (gemini.Hook, "BeforeAgent", "BeforeTool", "AfterTool", "run_shell_command"),
}
_GIT = 'git() { command git -c user.name=T -c user.email=t@example.invalid "$@"; }; '
_calls = itertools.count()


class Agent:
    """`project` has a `root`, a `runtime`, its `parts` and `run`."""

    def __init__(self, project, name="one", host="claude", run=""):
        self._project, self._name, self._host, self._run = project, name, host, run
        self._hook, self._prompted, self._before, self._after, self._shell = _DIALECTS[host]

    @property
    def session(self):
        joined = self._project.runtime.sessions.join(self._host, self._name, run=self._run)
        return self._project.run(joined)

    def fire(self, event, **fields):
        payload = Payload(hook_event_name=event, session_id=self._name, **fields)
        hook = self._hook(self._project.parts.hooks, payload, self.session, Hold(host_asks=True))
        return self._project.run(hook.answer())

    def prompt(self, text="Go on"):
        self.fire(self._prompted, prompt=text)
        return self.session.prompt

    def begin(self, command="make", **fields):
        """Returns the action's id, and a function that ends the call."""
        call = {"tool_name": self._shell, "tool_input": {"command": command}} | fields
        if self._host != "gemini":
            call["tool_use_id"] = f"call-{next(_calls)}"
        self.fire(self._before, **call)
        action = f"a{self._project.runtime.state.catalog.count('action')}"
        return action, lambda **more: self.fire(self._after, **call, **more)

    def act(self, work, command="make", **fields):
        action, end = self.begin(command, **fields)
        work()
        end()
        return action

    def edit(self, files, **fields):
        return self.act(lambda: write(self._project.root, files), **fields)

    def shell(self, text):
        """To the gate it is a script, which may do anything."""
        return self.act(lambda: shell(self._project, text), "./script")


def shell(project, text):
    done = subprocess.run(
        ["bash", "-ec", _GIT + text], cwd=project.root, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def by_hand(project, files):
    """A person's edit, outside any call. Returns its action's id."""
    write(project.root, files)
    project.run(project.runtime.refresher.refresh(full=True))
    return f"a{project.runtime.state.catalog.count('action')}"


def undo(project, action="", *, dry_run=False, **fields):
    """The answer that the API gives, less the diff."""
    request = UndoRequest(action=action, **fields)
    return undo_view(project.run(project.runtime.undoer.undo(request, dry_run=dry_run)))


def texts(project):
    files = (path for path in project.root.rglob("*") if ".git" not in path.parts)
    return {str(p.relative_to(project.root)): p.read_text() for p in files if p.is_file()}
