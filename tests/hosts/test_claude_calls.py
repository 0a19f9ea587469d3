"""What each sequence of hook events leaves in the log, and what the agent hears."""

import json
from pathlib import Path

from knockon.client.hook import MAX_PAYLOAD_BYTES
from tests.support.claude_hooks import Host, feedback, shell_call
from tests.support.projects import until
from tests.support.trees import write

BROKEN = {"shop/cart.py": "def total(:\n"}
SUBAGENT = {"id": "helper", "type": "subagent", "status": "running"}


def story(project):
    return [(each["input"], each["result"], each["changed"]) for each in project.log()]


def test_payloads_captured_from_the_real_client_are_all_understood(make_project):
    project = make_project().start()
    captured = Path(__file__).with_name("claude_payloads.jsonl").read_text()
    payloads = captured.replace('"/project', f'"{project.root}').encode().splitlines()

    replies = [Host(project).send(payload) for payload in payloads]

    assert replies == [None] * len(payloads)
    assert [(a["session"], a["tool"], a["result"], a["exit_code"]) for a in project.log()] == [
        ("s1", "Read", "ok", None),
        ("s1", "Edit", "ok", None),
        ("s1", "Write", "ok", None),
        ("s1", "Bash", "ok", 0),
        ("s1", "Bash", "failed", 3),
        ("s1", "Edit", "failed", None),
        ("s1", "Read", "failed", None),
        ("s2", "Agent", "ok", None),
        ("s2", "Bash", "ok", 0),
        ("s3", "Bash", "unknown", None),
        ("s4", "mcp__demo__wipe", "ok", None),
        ("s4", "mcp__demo__boom", "failed", None),
    ]


def test_a_call_whose_end_is_never_reported_keeps_its_own_changes_and_no_others(make_project):
    project = make_project().start()
    host = Host(project)
    endings = {
        "batch": lambda: host.fire("PostToolBatch", tool_calls=[{"tool_use_id": "batch"}]),
        "prompt": lambda: host.fire("UserPromptSubmit", prompt="Go on."),
        "call": lambda: host.call("next", {"next.txt": ""}, "next"),
        "stop": host.stop,
        "exit": lambda: host.fire("SessionEnd"),
    }

    for name, ending in endings.items():
        host.before(name, name)
        write(project.root, {f"{name}.txt": ""})
        assert not ending()
    write(project.root, {"person.txt": ""})

    assert story(project) == [
        ("batch", "unknown", ["batch.txt"]),
        ("prompt", "unknown", ["prompt.txt"]),
        ("call", "unknown", ["call.txt"]),
        ("next", "ok", ["next.txt"]),
        ("stop", "unknown", ["stop.txt"]),
        ("exit", "unknown", ["exit.txt"]),
        ("", "ok", ["person.txt"]),
    ]


def test_overlapping_calls_are_ambiguous_unless_their_inputs_settle_it(make_project):
    project = make_project().start()
    one, other = Host(project), Host(project, "session-2")
    edit = {"tool_name": "Write", "tool_input": {"file_path": str(project.root / "named.txt")}}

    one.before("shell")
    other.call("edit", {"named.txt": ""}, **edit)
    other.call("second shell", {"unclear.txt": ""})
    one.after("shell")

    assert [(each["changed"], each["ambiguous_with"]) for each in project.log()] == [
        (["unclear.txt"], ["a3"]),
        (["named.txt"], []),
        (["unclear.txt"], ["a1"]),
    ]
    assert project.undo("a3")["refusal"]
    assert (project.root / "unclear.txt").exists()


def test_a_background_job_gets_its_late_writes_but_not_the_next_calls(make_project):
    project = make_project().start()
    host = Host(project)
    job = "sleep 9; touch late.txt"

    host.before("job", job)
    host.after("job", job, tool_response={"stdout": "", "backgroundTaskId": "b1"})
    host.call("next", {"next.txt": ""}, "touch next.txt")
    assert host.stop({"type": "shell", "status": "running"}) is None
    write(project.root, {"late.txt": "", "person.txt": ""})
    host.fire("UserPromptSubmit", prompt="<task-notification><tool-use-id>job</tool-use-id>")

    assert story(project) == [
        (job, "unknown", ["late.txt"]),
        ("touch next.txt", "ok", ["next.txt"]),
        ("", "ok", ["person.txt"]),
    ]


def test_a_proved_regression_comes_with_the_reply_before_a_call(make_project):
    project = make_project(only=["pytest"], config="wait_s = 0\n").start()
    host = Host(project)
    project.wait()
    host.call("break", {"shop/cart.py": "def total(prices):\n    return 0\n"}, "./edit.sh")
    project.wait()

    heard = feedback(host.before("next", "./tidy.sh"))

    assert heard.startswith("Knockon: 1 failing test in tests/test_receipt.py.\n")
    assert heard.endswith("before the call that you are making, which may change it.")
    assert host.after("next", "./tidy.sh") is None


def test_a_subagent_hears_of_its_own_damage_and_nobody_is_sent_back_for_ever(make_project):
    project = make_project(only=["syntax"], config="wait_s = 20\n").start()
    host = Host(project)

    assert host.before("sub", "break it", agent_id="helper") is None
    write(project.root, BROKEN)
    assert host.stop(SUBAGENT) is None
    heard = feedback(host.after("sub", "break it", agent_id="helper"))

    assert "a1 (Bash: break it)" in heard
    assert "[syntax] shop/cart.py" in heard
    assert host.call("main", {"README.md": "# Store\n"}) == ""
    assert host.call("sub again", {"NOTES.md": ""}, agent_id="helper") == ""
    assert [each["agent"] for each in project.log()] == ["helper", "", "helper"]

    replies = [host.stop() for _ in range(10)]

    assert [reply and reply["decision"] for reply in replies] == ["block"] + [None] * 9
    assert "[syntax] shop/cart.py" in replies[0]["reason"]
    assert project.connection.get("/v1/report")["session"]["outcome"] == "unverified"


def test_observe_mode_records_and_never_speaks(make_project):
    project = make_project(only=["syntax"]).start(mode="observe")
    host = Host(project)

    assert host.call("break", BROKEN) == ""
    (finding,) = until(project.findings)

    assert finding["causes"][0]["action"] == "a1"
    assert host.call("next", {"NOTES.md": ""}) == ""
    assert host.stop() is None


def test_a_bad_payload_is_explained_and_the_next_call_is_recorded(make_project):
    project = make_project().start(mode="enforce")
    host = Host(project)
    call = shell_call("bad", "make")
    huge = {"tool_input": {"command": "x" * MAX_PAYLOAD_BYTES}}
    warned = [
        (b"", "is not valid JSON"),
        (b"\xff\x00{", "is not valid JSON"),
        (b"[]", "it is not an object"),
        (b"[" * 100_000, "is nested too deeply"),
        (b"{}", "hook_event_name: Field required"),
        (host.payload("PostToolUse", **call, duration_ms=float("nan")), "duration_ms"),
        (host.payload("PostToolUse", **call | huge), "over the limit of 64 MB"),
    ]
    denied = [
        (host.payload("PreToolUse"), "tool_name is missing"),
        (host.payload("PreToolUse", **call | {"tool_input": 7}), "tool_input"),
        (host.payload("PreToolUse", **call)[:-9], "is not valid JSON"),
        (host.payload("PreToolUse", **call | huge), "over the limit of 64 MB"),
    ]

    for payload, cause in warned:
        assert cause in host.send(payload)["systemMessage"]
    for payload, cause in denied:
        assert cause in host.send(payload)["hookSpecificOutput"]["permissionDecisionReason"]
    assert host.fire("EventFromTheFuture", novelty=[1]) is None
    assert host.fire("UserPromptSubmit", prompt="\ud800") is None
    host.call("large \ud800", {"large.txt": ""}, f"\ud800\0echo '{'large ' * 200_000}'")

    (action,) = project.log()
    assert action["changed"] == ["large.txt"]
    assert len(json.dumps(action)) < 5000
    unread = host.before("many", "\ud800\0" + "echo large; " * 100_000)["hookSpecificOutput"]
    assert unread["permissionDecision"] == "ask"
    assert "without being examined in full" in unread["permissionDecisionReason"]


def test_the_hook_command_follows_the_project_and_never_exits_with_a_verdict(
    make_project, tmp_path, monkeypatch
):
    project = make_project().start()
    host = Host(project)
    call = shell_call("one", "make")

    def hook(*arguments, payload):
        return project.cli("hook", *arguments, input=payload.decode(), cwd=tmp_path).stdout

    assert hook("claude", payload=host.payload("PreToolUse", **call)) == ""
    write(project.root, {"made.txt": ""})
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(project.root))
    assert hook("claude", payload=host.payload("PostToolUse", **call, cwd="/")) == ""

    assert story(project) == [("make", "ok", ["made.txt"])]
    assert hook("claude", "--flag-of-a-later-version", payload=host.payload("Stop")) == ""
    assert "not valid JSON" in json.loads(hook("claude", payload=b"{"))["systemMessage"]
    assert "no hooks for 'vim'" in json.loads(hook("vim", payload=b"{}"))["systemMessage"]
