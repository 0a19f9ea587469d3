"""A call that needs a person runs only on their word, whatever becomes of the daemon."""

import json
import os
import pty
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from knockon.client.dialects import HOSTS
from knockon.client.hook import HOLD_LIMIT_S
from knockon.client.state_folder import is_running
from tests.support.hosts import Host, meaning
from tests.support.projects import until

RULE = 'gate.rules = [{ command = "touch *", decision = "ask", reason = "Have a look." }]\n'
UNANSWERED = "it needs a person's approval, and nobody has answered."


@pytest.fixture
def project(make_project, monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_SESSION_ATTENDED", "0")
    return make_project(config=f"{RULE}checkpoints.wait_s = 500\n").start()


@pytest.fixture
def held(project):
    """For each host, a call that waits at a checkpoint: the host, the call and the reply to be."""
    hosts = [Host(name, project) for name in HOSTS]
    calls = [(host, host.shell(f"touch {host.name}")) for host in hosts]
    with ThreadPoolExecutor() as pool:
        try:
            asked = [(host, call, pool.submit(host.fire, "before", **call)) for host, call in calls]
            until(lambda: len(waiting(project)) == len(HOSTS))
            yield asked
        finally:
            project.close()


def waiting(project):
    return sorted(each["id"] for each in project.connection.get("/v1/checkpoints")["items"])


def test_an_absent_person_means_a_denial_within_the_hooks_own_limit(project):
    for number, name in enumerate(HOSTS, start=1):
        host = Host(name, project)
        host.command = host.command.replace(f" {HOLD_LIMIT_S}", " 5.5")

        kind, reason = host.fire("before", **host.shell(f"touch {name}"))

        assert kind == "deny"
        assert UNANSWERED in reason
        assert f"approve c{number}`" in reason
    assert waiting(project) == ["c1", "c2", "c3"]


def test_a_call_stays_held_through_a_crash_and_runs_once_approved(project, held):
    project.kill()
    until(lambda: is_running(project.connection.state))
    assert waiting(project.start()) == ["c1", "c2", "c3"]
    assert not any(reply.done() for _, _, reply in held)

    for checkpoint in waiting(project):
        project.cli("approve", checkpoint, "--note", "Only this once.")

    for host, call, reply in held:
        replies = [reply.result(), host.fire("after", **call)]
        kind, text = replies.pop(host.name == "gemini")
        assert (kind, text.endswith("Only this once."), replies) == ("context", True, [None])
    assert [action["result"] for action in project.log()] == ["ok"] * 3


@pytest.mark.parametrize("fate", ["stopped", "killed for good"])
def test_a_held_call_is_denied_if_the_daemon_does_not_come_back(project, held, fate):
    if fate == "stopped":
        project.stop()
    else:
        (project.connection.state / "restarted").touch()  # It has only just been revived.
        project.kill()
        project.cli("stop")

    for _, _, reply in held:
        kind, reason = reply.result()
        assert (kind, UNANSWERED in reason) == ("deny", True)
    assert not is_running(project.connection.state)


def test_claude_code_asks_its_own_user_unless_it_is_known_to_be_headless(project, monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_SESSION_ATTENDED", "1")
    host = Host("claude", project, long_holds=False)
    call = host.shell("touch asked")

    kind, reason = host.fire("before", **call)
    host.fire("after", **call)

    assert (kind, reason.endswith("Have a look.")) == ("ask", True)
    assert waiting(project) == []


@pytest.mark.skipif(sys.platform != "linux", reason="it takes /proc to see who is there")
def test_gemini_is_told_to_ask_only_on_a_terminal_and_without_a_prompt(make_project, tmp_path):
    host = Host("gemini", make_project(config=f"{RULE}checkpoints.wait_s = 0\n").start())
    payload = host.payload("before", **host.shell("touch asked"))
    program = tmp_path / "gemini"
    program.write_text(
        "import subprocess, sys\n"
        f"subprocess.run({host.command!r}, shell=True, input={payload!r}, stdout=sys.stderr)\n"
    )
    ours, terminal = pty.openpty()

    def answer(*flags, stdin=terminal, **env):
        done = subprocess.run(
            [sys.executable, "-S", program, *flags],
            stdin=stdin,
            stdout=terminal,
            stderr=subprocess.PIPE,
            env=env,
        )
        return meaning("gemini", json.loads(payload), json.loads(done.stderr))[0]

    with open(ours), open(terminal):
        assert [answer("-p", "x"), answer("--prompt=x"), answer("-yp", "x")] == ["deny"] * 3
        assert [answer(stdin=subprocess.DEVNULL), answer(CI="true")] == ["deny"] * 2
        assert answer("--prompt-interactive", "x") == "ask"


@pytest.mark.parametrize("name", ["codex", "gemini"])
@pytest.mark.parametrize(("mode", "kind"), [("advise", "warning"), ("enforce", "deny")])
def test_without_a_daemon_each_host_is_answered_in_its_own_words(make_project, name, mode, kind):
    project = make_project()
    os.makedirs(project.connection.state)
    note = {"mode": mode, "stopped": True}
    (project.connection.state / "daemon.json").write_text(json.dumps(note))
    host = Host(name, project)
    reading = host.tool("read_file" if name == "gemini" else "update_plan")

    given, text = host.fire("before", **host.shell("make"))

    assert (given, text.endswith("it is not running. Run `knockon start`.")) == (kind, True)
    assert host.fire("before", **reading) is None
    assert host.fire("stop")[0] == "warning"
