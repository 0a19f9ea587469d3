"""A hook answers whatever has become of the daemon, and the mode decides how."""

import contextlib
import json
import os
import signal
import socketserver
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from knockon import KnockonError
from knockon.client.state_folder import is_running, last_daemon
from knockon.client.wire import address
from tests.support.claude_hooks import Host, shell_call
from tests.support.projects import until
from tests.support.trees import write

MODES = ("observe", "advise", "enforce")
RESTART = "Run `knockon stop`, then `knockon start`."


def expected(mode, cause, remedy):
    warning = f"Knockon is not recording or checking this step, because {cause}. {remedy}"
    denial = {
        "hookEventName": "PreToolUse",
        "permissionDecision": "deny",
        "permissionDecisionReason": f"Knockon cannot protect this call, because {cause}. {remedy}",
    }
    replies = {"advise": {"systemMessage": warning}, "enforce": {"hookSpecificOutput": denial}}
    return replies.get(mode)


@contextlib.contextmanager
def frozen(projects):
    pids = [last_daemon(project.connection.state)["pid"] for project in projects]
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


@contextlib.contextmanager
def impostor(project, garbage, role="agent"):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(1 << 16)
            self.request.sendall(garbage)

    path, descriptor = address(str(project.connection.state), role)
    with socketserver.UnixStreamServer(path, Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], name="impostor").start()
        try:
            yield
        finally:
            server.shutdown()
            os.unlink(path)
            if descriptor is not None:
                os.close(descriptor)


def test_a_frozen_daemon_is_given_up_on_and_the_call_is_shown_as_unprotected(make_project):
    projects = {mode: make_project(name=mode) for mode in MODES}
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda mode: projects[mode].start(mode=mode), MODES))
        with frozen(projects.values()):
            replies = list(pool.map(lambda mode: Host(projects[mode]).before("late"), MODES))
            write(projects["advise"].root, {"README.md": "# Changed\n"})

    assert replies == [expected(mode, "it did not answer in time", RESTART) for mode in MODES]

    host = Host(projects["advise"])
    host.after("late")
    host.call("timely", {"NOTES.md": ""})

    late, timely = (action for action in host.project.log() if action["tool"] == "Bash")
    assert late["unprotected"]
    assert late["unprotected"] in host.project.cli("show", late["id"]).stdout
    assert host.project.undo(late["id"])["refusal"]
    assert (timely["unprotected"], timely["changed"]) == ("", ["NOTES.md"])


@pytest.mark.parametrize("mode", MODES)
def test_the_mode_decides_when_the_daemon_is_killed_stopped_or_garbled(make_project, mode):
    project = make_project().start(mode=mode)
    host, state = Host(project), project.connection.state

    project.kill()
    starting = "It is starting; try again in a few seconds."
    assert host.before("killed") == expected(mode, "it is not running", starting)
    until(lambda: is_running(state))
    assert project.start().connection.mode() == mode
    assert host.call("revived", {"NOTES.md": ""}) == ""
    assert [action["changed"] for action in project.log()] == [["NOTES.md"]]

    project.stop()
    assert host.before("stopped") == expected(mode, "it is not running", "Run `knockon start`.")
    assert host.before("reading", tool_name="Read") is None
    assert "decision" not in (host.stop() or {})
    host.fire("SessionStart", source="compact")
    assert not is_running(state)

    for garbage, remedy in [
        (b"\x00\xff nonsense", RESTART),
        (b'HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\n{"cut": ', RESTART),
        (b"HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\nnope", "Run `knockon doctor`."),
        (b"HTTP/1.1 500 Oops\r\ncontent-length: 2\r\n\r\n[]", "Run `knockon doctor`."),
    ]:
        with impostor(project, garbage):
            assert host.before("garbled") == expected(mode, "its answer was garbled", remedy)

    # The release before had no gate, so its silence is no consent.
    outdated = "the daemon that is running is of another version"
    with impostor(project, b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n"):
        assert host.before("ungated") == expected(mode, outdated, RESTART)
    with impostor(project, b'HTTP/1.1 200 OK\r\ncontent-length: 8\r\n\r\n{"a": 1}'):
        assert host.before("answered") == expected(mode, outdated, RESTART)
    with impostor(project, b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}", "operator"):
        with pytest.raises(KnockonError, match=f"{outdated}. {RESTART}"):
            project.connection.ensure()
        assert project.connection.post("/v1/stop") == {}


def test_a_hook_that_starts_the_daemon_ends_though_its_input_stays_open(make_project):
    project = make_project()
    host = Host(project)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}

    with subprocess.Popen(host.command, shell=True, **pipes) as hook:
        hook.stdin.write(host.payload("PreToolUse", **shell_call("first", "make")))
        hook.stdin.flush()
        assert hook.wait(60) == 0
        for pipe in (hook.stdout, hook.stderr):
            os.set_blocking(pipe.fileno(), False)
            assert os.read(pipe.fileno(), 100) == b""  # It raises while a daemon holds the pipe.

    assert [action["result"] for action in project.log()] == ["running"]


def test_a_hook_explains_why_the_daemon_cannot_start(make_project):
    project = make_project(config="mdoe = 'enforce'\n")
    host = Host(project)

    assert "mdoe" in host.fire("SessionStart", source="startup")["systemMessage"]

    project.root.rename(project.root.with_name("moved"))
    assert "Run `knockon attach claude` again." in host.before("moved")["systemMessage"]


def test_hooks_that_outlive_their_install_block_nothing(make_project):
    project = make_project()
    project.cli("attach", "claude")
    settings = json.loads((project.root / ".claude/settings.local.json").read_text())
    host = Host(project)
    assert settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"] == host.command

    host.command = host.command.replace("shim.py", "uninstalled.py")

    assert host.before("call") is None
