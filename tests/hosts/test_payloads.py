"""Payloads that the real clients sent. KNOCKON_TEST_PAYLOADS may name a folder of more."""

import json
import os
from pathlib import Path

from knockon.client import wire
from knockon.client.dialects import HOSTS
from tests.support.hosts import Host, meaning

MORE = os.environ.get("KNOCKON_TEST_PAYLOADS")
RULES = """
checkpoints.wait_s = 0
gate.rules = [{ command = "sed *", decision = "deny" }, { path = "new.py", decision = "ask" }]
"""


def captured(host, project, path=None):
    text = (path or Path(__file__).with_name(f"{host}_payloads.jsonl")).read_text()
    return text.replace('"/project', f'"{project.root}').encode().splitlines()


def post(host, project, payload):
    state = str(project.connection.state)
    status, body = wire.request(state, "agent", "POST", f"/v1/hooks/{host}", payload, timeout_s=60)
    assert status == 200, body
    return meaning(host, json.loads(payload), json.loads(body) if body else None)


def replay(host, project):
    """Each session's calls."""
    assert {post(host, project, payload) for payload in captured(host, project)} == {None}
    sessions = {}
    for action in project.log():
        assert not action["unprotected"]
        code = "" if action["exit_code"] is None else f" {action['exit_code']}"
        told = f"{action['tool']} {action['result']}{code}"
        sessions.setdefault(action["session"], []).append(told)
    return list(sessions.values())


def test_every_call_of_codex_is_recorded_and_ended(make_project):
    patched, shell = "apply_patch ok 0", "Bash ok"

    assert replay("codex", make_project().start()) == [
        [shell, patched, patched, *[shell] * 6, patched, patched, "apply_patch unknown", shell],
        ["collaborationspawn_agent ok", "collaborationwait_agent ok", shell],
        [shell, "Bash unknown", shell, "Bash ok 0", patched, shell],
        [shell, "mcp__demo__wipe ok", "mcp__demo__boom unknown"],
    ]


def test_every_call_of_gemini_is_recorded_and_ended(make_project):
    read, written, shell = "read_file ok", "write_file ok", "run_shell_command ok 0"

    assert replay("gemini", make_project().start()) == [
        [
            *(read, "replace ok", written, shell, "run_shell_command failed 3", read, read),
            *(shell, shell, written, written, "replace failed", "read_file failed"),
            "write_todos ok",
        ],
        ["invoke_agent ok", shell, "complete_task ok"],
        [read, "write_file unknown"],
        [shell, "run_shell_command unknown", shell],
        [shell, "mcp_demo_wipe ok", "mcp_demo_boom failed"],
    ]


def test_under_gate_rules_every_payload_gets_a_reply_that_its_host_understands(make_project):
    project = make_project(config=RULES).start(mode="enforce")

    for host in HOSTS:
        replies = [post(host, project, payload) for payload in captured(host, project)]
        if MORE:
            more = captured(host, project, Path(MORE, f"{host}.jsonl"))
            replies += map(Host(host, project).send, more)

        kinds, reasons = zip(*filter(None, replies), strict=True)
        assert set(kinds) <= {"deny", "ask"}
        assert any("Knockon denied" in reason for reason in reasons)
        assert any("needs a person's approval" in reason for reason in reasons)
        assert not any("cannot protect" in reason for reason in reasons)


def test_an_unknown_tool_odd_input_or_ten_megabytes_is_recorded_in_brief(make_project):
    project = make_project(config="checkpoints.wait_s = 0\n").start(mode="enforce")
    large, odd = "line of text\n" * 800_000, "*** Begin Patch\n*** Add File: \0\n"

    for name, editor in zip(HOSTS, ("Write", "apply_patch", "write_file"), strict=True):
        host = Host(name, project)
        for call in [
            host.tool("tool_from_the_future", command=[1], file_path={}),
            host.tool(editor, command=odd, file_path="\0", edits=3),
            host.shell("make", dir_path="\0") | {"cwd": "\ud800"},
            host.tool(editor, file_path="large.txt", content=large),
        ]:
            assert post(name, project, host.payload("before", **call)) is None
            assert post(name, project, host.payload("after", **call, tool_response=[None])) is None
        kind, reason = host.fire("before", tool_name="Bash", tool_input=7)
        assert (kind, "malformed (tool_input" in reason) == ("deny", True)

    assert [action["result"] for action in project.log()] == ["ok"] * 12

    host = Host("codex", project)
    many = "*** Begin Patch\n" + "".join(f"*** Add File: {n}.txt\n+\n" for n in range(2001))
    assert host.fire("before", **host.tool("apply_patch", command=many))[0] == "deny"
    events = project.connection.get("/v1/events", limit=1000)["items"]
    assert max(len(json.dumps(event)) for event in events) < 5000
    assert max(len(json.dumps(action)) for action in project.log()) < 5000
