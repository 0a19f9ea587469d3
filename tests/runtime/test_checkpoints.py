import json
import os
import pty
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import knockon
from knockon.client.connection import Connection
from tests.support.hosts import Host
from tests.support.projects import until

ASK = """
[[gate.rules]]
tool = "deploy"
decision = "ask"

[[gate.rules]]
tool = "mcp__*"
decision = "ask"

[[gate.rules]]
command = "touch asked*"
decision = "ask"

[[gate.rules]]
command = "touch denied"
decision = "deny"
"""


def asking(make_project, settings="", top=""):
    return make_project(config=f"{top}\n{ASK}\n[checkpoints]\n{settings}\n").start()


def deploy(project, target="staging"):
    """The feedback if it ran, and the refusal if not."""
    try:
        with project.sidecar.action("deploy", input=target) as action:
            (project.root / f"{target}.txt").write_text("deployed")
    except knockon.Denied as denied:
        return f"denied: {denied}"
    return f"ran: {action.feedback}"


def waiting(project):
    return project.connection.get("/v1/checkpoints")["items"]


def answer(project, checkpoint, **body):
    return project.connection.post(f"/v1/checkpoints/{checkpoint}/answer", **body)


@pytest.fixture
def background():
    with ThreadPoolExecutor() as pool:
        yield pool.submit


def test_a_held_call_runs_once_it_is_approved_and_hears_the_note(make_project, background):
    project = asking(make_project)
    call = background(deploy, project)
    until(lambda: waiting(project))

    (listed,) = project.json("checkpoints")
    assert (listed["id"], listed["input"], listed["trigger"]) == ("c1", "staging", "gate")
    assert not (project.root / "staging.txt").exists()
    said = project.cli("approve", "c1", "--note", "Only staging.").stdout

    assert said == "Approved c1. Exactly that call may run, once.\n"
    assert call.result() == (
        "ran: Knockon: the operator approved checkpoint c1 (staging). Their note: Only staging."
    )
    assert [(a["tool"], a["result"]) for a in project.log()] == [("deploy", "ok")]
    assert project.cli("checkpoints").stdout == "Nothing is waiting for an answer.\n"


@pytest.mark.parametrize(
    ("flags", "choice", "advice"),
    [
        ((), "abort", "Do not try it in another way."),
        (("--note", "Use CI."), "modify", "Do not repeat it as it is. Their note: Use CI."),
    ],
)
def test_a_rejected_call_does_not_run(make_project, background, flags, choice, advice):
    project = asking(make_project)
    call = background(deploy, project)
    until(lambda: waiting(project))

    assert project.json("reject", "c1", *flags)["answer"] == choice

    refusal = "Knockon: the operator rejected checkpoint c1 (staging), so it did not run."
    assert call.result() == f"denied: {refusal} {advice}"
    assert not (project.root / "staging.txt").exists()
    assert [(a["result"], a["changed"]) for a in project.log()] == [("denied", [])]
    assert f"c1 was answered with {choice}" in project.cli("approve", "c1", code=2).stderr


def test_unanswered_means_denied_and_a_late_approval_outlasts_a_crash(make_project):
    project = asking(make_project, "wait_s = 0.3")

    refusal = deploy(project)
    assert "it needs a person's approval, and nobody has answered" in refusal
    assert "knockon approve c1" in refusal
    assert deploy(project).startswith("denied")
    project.kill()
    assert [each["id"] for each in project.json("checkpoints")] == ["c1"]
    project.cli("approve", "c1")

    assert "You may now make exactly that call, once." in project.edit({"a.txt": ""}).feedback
    assert project.edit({"b.txt": ""}).feedback == ""
    assert deploy(project, "production").startswith("denied")
    assert deploy(project) == "ran: "
    assert deploy(project).startswith("denied")


def test_a_late_rejection_reaches_the_agent_once(make_project):
    project = asking(make_project, "wait_s = 0")
    deploy(project)
    answer(project, "c1", answer="modify", note="Use CI.")

    assert project.edit({"a.txt": ""}).feedback.endswith("Their note: Use CI.")
    assert project.edit({"b.txt": ""}).feedback == ""


def test_a_held_call_waits_through_a_crash_of_the_daemon(make_project, background):
    project = asking(make_project)
    call = background(deploy, project)
    until(lambda: waiting(project))
    before = project.connection.get("/v1/status")["pid"]

    os.kill(before, 9)
    until(lambda: not os.path.exists(f"/proc/{before}"))
    project.start()
    assert not (project.root / "staging.txt").exists()
    answer(project, "c1", answer="proceed")

    assert call.result() == "ran: "


def test_a_held_call_is_denied_if_the_daemon_stays_away(make_project, background):
    project = asking(make_project, "wait_s = 2")
    call = background(deploy, project)
    until(lambda: waiting(project))
    project.stop()

    assert call.result().startswith("denied")
    assert not (project.root / "staging.txt").exists()


def test_one_approval_lets_one_of_two_identical_calls_through(make_project, background):
    project = asking(make_project)
    calls = [background(deploy, project) for _ in range(2)]
    until(lambda: waiting(project))
    answer(project, "c1", answer="proceed")
    until(lambda: [each["id"] for each in waiting(project)] == ["c2"])
    answer(project, "c2", answer="abort")

    assert sorted(call.result().partition(":")[0] for call in calls) == ["denied", "ran"]


def test_an_agent_cannot_answer_a_checkpoint(make_project):
    project = asking(make_project, "wait_s = 0")
    deploy(project)
    agent = Connection(project.root)
    agent.role = "agent"

    with pytest.raises(knockon.KnockonError, match="needs the operator role"):
        agent.post("/v1/checkpoints/c1/answer", answer="proceed")
    by_shell = project.cli("exec", "--", "knockon", "approve", "c1", code=1)

    assert "Knockon denied this call" in by_shell.stderr
    assert [each["state"] for each in waiting(project)] == ["waiting"]


def test_an_unattended_run_never_waits_and_tells_a_person(make_project, tmp_path):
    notices = tmp_path / "notices"
    project = asking(make_project, f'wait_s = 500\nnotify = "cat >> {notices}"')
    hostile = "asked $(touch injected)"

    done = project.cli("run", "--unattended", "--", "knockon", "exec", "touch", hostile, code=1)

    assert "nobody is attending this run" in done.stderr
    assert "unanswered; `knockon approve c1` lets it through once" in done.stdout
    notice = json.loads(until(lambda: notices.exists() and notices.read_text()))
    assert (notice["id"], notice["input"]) == ("c1", f"touch '{hostile}'")
    assert not any(path.name.startswith(("asked", "injected")) for path in project.root.iterdir())

    # The reason's quote ends in the middle of the password.
    secret = f"touch asked{'-' * 55} -d https://user:{'hunter' * 9}@example.invalid"
    calls = [{"command": secret}, {"tool": "bash", "arguments": {"command": secret}}]
    for prediction in project.connection.post("/v1/predictions", calls=calls)["items"]:
        assert "[redacted]…` falls under" in prediction["reason"]
        assert "hunter" not in str(prediction)


@pytest.mark.parametrize(("typed", "code"), [(b"y\n", 0), (b"\n", 1)])
def test_exec_asks_the_operator_at_the_terminal(make_project, typed, code):
    project = asking(make_project)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, typed)
    argv = [sys.executable, "-m", "knockon", "exec", "--", "touch", "asked"]

    done = subprocess.run(argv, cwd=project.root, stdin=terminal, stderr=terminal, timeout=60)

    assert b"Run it? [y/N]" in os.read(keyboard, 10_000)
    assert (done.returncode, (project.root / "asked").exists()) == (code, not code)
    os.close(keyboard)
    os.close(terminal)


def test_an_approved_command_is_not_asked_about_again_from_inside(make_project):
    project = asking(make_project, "wait_s = 0")
    nested = ("exec", "--", "knockon", "exec", "--", "touch", "asked")
    project.cli(*nested, code=1)
    answer(project, "c1", answer="proceed")

    project.cli(*nested)

    assert (project.root / "asked").exists()


def test_neither_an_approval_nor_a_calls_id_lets_another_call_through(make_project):
    project = asking(make_project, "wait_s = 0")
    host, other = Host("codex", project), Host("codex", project, session="session-2")

    def approved(call):
        assert host.fire("before", **call)[0] == "deny"
        answer(project, waiting(project)[-1]["id"], answer="proceed")
        return call

    def run(call, **fields):
        """Whether it ran. The hosts' models may number the calls of each reply from 0."""
        call = call | {"tool_use_id": "call_0"} | fields
        if reply := host.fire("before", **call):
            return reply[0] != "deny"
        host.fire("after", **call)
        return True

    assert run(host.shell("ls"))
    assert not run(host.shell("touch denied"))
    once = approved(host.shell("touch asked"))
    assert (run(once), run(once)) == (True, False)

    issue = approved(host.tool("mcp__tracker__edit", url="/1", description="Mended."))
    assert not run(issue, tool_input={"url": "/1", "description": ""})
    assert run(issue)

    outer = approved(host.shell("knockon exec -- touch asked-for"))
    assert host.fire("before", **outer | {"tool_use_id": "call_1"}) is None
    assert other.fire("before", **other.shell("touch asked-for"))[0] == "deny"
    project.cli("exec", "--", "touch", "asked", code=1)
    project.cli("exec", "--", "touch", "asked-for")


def test_observe_mode_stops_nothing_and_records_what_it_would_have(make_project):
    project = asking(make_project, top='mode = "observe"')

    project.cli("exec", "--", "touch", "denied")

    assert [(a["changed"], a["prediction"]["decision"]) for a in project.log()] == [
        (["denied"], "deny")
    ]


def test_a_predicted_risk_over_the_threshold_is_asked_about(make_project):
    project = asking(make_project, "wait_s = 0\nrisk = 0.8")

    project.cli("exec", "--", "sed", "-i", "s/Shop/Store/", "README.md")
    project.cli("exec", "--", "sed", "-i", "s/def total/def add/", "shop/cart.py", code=1)

    (checkpoint,) = waiting(project)
    assert checkpoint["trigger"] == "risk"
    assert "This removes `total` from shop/cart.py" in checkpoint["reason"]
    assert "def total" in (project.root / "shop/cart.py").read_text()


def test_accumulated_impact_holds_writes_until_a_person_says_to_proceed(make_project):
    project = asking(make_project, "wait_s = 0\nimpact = 2")
    for name in "abc":
        project.edit({name: ""})

    with pytest.raises(knockon.Denied, match="The session's impact has reached 3"):
        project.edit({"d": ""})
    with project.sidecar.action("read", paths=[]):
        pass
    assert project.cli("approve", "c1").stdout == "Approved c1. The session may go on writing.\n"
    for name in "def":
        project.edit({name: ""})

    with pytest.raises(knockon.Denied, match="The session's impact has reached 6"):
        project.edit({"g": ""})


def test_a_decorated_tool_is_judged_by_its_arguments(make_project):
    project = asking(make_project)
    commands = []

    @project.sidecar.tool
    def run_shell(command, timeout=None):
        commands.append(command)

    run_shell("touch allowed")
    endless = []
    endless.append(endless)
    for timeout in (None, float("inf"), endless):
        with pytest.raises(knockon.Denied):
            run_shell("touch denied", timeout)

    assert commands == ["touch allowed"]
