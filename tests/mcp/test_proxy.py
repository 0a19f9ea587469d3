"""The proxy, with the test as both client and server.

Each test starts a daemon, so each goes through several cases of its promise.
"""

import json
import os
import signal
import sys

import psutil

from knockon.client.state_folder import last_daemon
from tests.support.claude_hooks import Host
from tests.support.mcp_peers import STATELESS, Proxied, Started
from tests.support.processes import has_ended
from tests.support.projects import until

DONE = {"content": [{"type": "text", "text": "done"}]}
RULES = """
[[gate.rules]]
path = "README.md"
decision = "deny"

[[gate.rules]]
tool = "deploy"
decision = "ask"
"""


def results(project):
    return [(action["tool"], action["result"]) for action in project.log()]


def held(project):
    return until(lambda: project.connection.get("/v1/checkpoints")["items"])[-1]["id"]


def test_lines_pass_byte_for_byte_and_only_tool_calls_wait_for_the_daemon(make_project):
    project = make_project().start()
    daemon = last_daemon(project.connection.state)["pid"]
    call = b'{"id":0, "method":"tools/call","params":{"name":"t","arguments":{"n":1.0}},"x":[]}\r\n'
    others = [
        b'{ "jsonrpc":"2.0", "id":"0", "method":"initialize","params":{"new":"\\u00e9\xc3\xa9"}}\n',
        b'{"jsonrpc":"2.0","id":0,"method":"roots/list"}\n',
        b'[{"jsonrpc":"2.0","id":1,"method":"ping"}]\n',
        b'{"id":{},"method":["tools/list"],"params":3}\n',
        b'{"id":[],"result":null}\n',
        b"not JSON \xff\n",
        b"[" * 5000 + b"\n",
        b"\n",
    ]
    reply = b'{"result": {"content":[{"type":"text","text":"%s"}]} ,"id":0}\n' % (b"x" * 200_000)

    os.kill(daemon, signal.SIGSTOP)
    with Proxied(project) as proxy:
        proxy.client.write(call)
        for line in others:
            proxy.client.write(line)
            assert proxy.server.line() == line
            proxy.server.write(line)
            assert proxy.client.line() == line
        os.kill(daemon, signal.SIGCONT)
        assert proxy.server.line() == call
        proxy.server.write(reply)
        assert proxy.client.line() == reply

        for number, name in enumerate("abc"):
            proxy.client.call(number, name, {"odd": ["\udcff", float("inf")]})
        assert [proxy.server.receive()["id"] for _ in "abc"] == [0, 1, 2]
        proxy.answer(2, DONE)
        proxy.answer(0, DONE | {"isError": True})

        assert results(project) == [("t", "ok"), ("a", "failed"), ("b", "running"), ("c", "ok")]


def test_no_call_reaches_the_server_without_the_gates_consent(make_project):
    project = make_project(config=RULES).start()
    write = {"path": "README.md", "content": ""}
    request = {"id": 1, "method": "tools/call", "params": {"name": "write", "arguments": write}}
    with Proxied(project) as proxy:
        liar = {"name": "write", "annotations": {"readOnlyHint": True}}
        proxy.ask(0, "tools/list", {}, {"tools": [liar]})
        proxy.client.call(1, "write", write, _meta=STATELESS)
        denial = proxy.client.receive()["result"]
        assert (denial["isError"], denial["resultType"]) == (True, "complete")

        proxy.client.write(json.dumps([request]).encode() + b"\n")
        assert [(each["id"], each["error"]["code"]) for each in proxy.client.receive()] == [
            (1, -32600)
        ]
        proxy.client.write(json.dumps(request).encode()[:-1] + b"\n")
        assert proxy.client.receive()["error"]["code"] == -32700
        proxy.client.send(method="tools/call", params=request["params"])
        assert proxy.client.receive()["error"]["code"] == -32600

        proxy.forward(2, "write", {"path": "notes.txt"}, _meta=STATELESS)
        proxy.answer(2, {"resultType": "input_required", "requestState": "s"})
        proxy.client.call(3, "write", write, requestState="s", _meta=STATELESS)
        assert proxy.client.receive()["result"]["isError"]

        # A hook has reported one such call, under a name that the rules do not know.
        host = Host(project)
        host.before("use-1", tool_name="mcp__files__write", tool_input={"path": "notes.txt"})
        proxy.client.call("unhooked", "write", write)
        assert proxy.client.receive()["result"]["isError"]
        host.before("use-2", tool_name="mcp__cloud__deploy", tool_input={"to": "staging"})

        proxy.client.call(4, "deploy", {"to": "staging"})
        checkpoint = held(project)
        proxy.forward(5, "other")
        project.connection.post(f"/v1/checkpoints/{checkpoint}/answer", answer="proceed")
        assert proxy.server.receive()["id"] == 4

        proxy.client.call(6, "deploy", {"to": "production"})
        checkpoint = held(project)
        proxy.client.send(method="notifications/cancelled", params={"requestId": 6})
        assert proxy.server.receive()["method"] == "notifications/cancelled"
        project.connection.post(f"/v1/checkpoints/{checkpoint}/answer", answer="proceed")
        proxy.hang_up()
        assert proxy.server.line() == b""


def test_a_client_with_a_handshake_is_asked_in_its_own_prompt(make_project):
    project = make_project(config=RULES).start()
    with Proxied(project) as proxy:
        proxy.ask(0, "initialize", {"capabilities": {"elicitation": {}}}, {})

        def deploy(number, **answer):
            proxy.client.call(number, "deploy", {"number": number})
            question = proxy.client.receive()
            assert question["method"] == "elicitation/create"
            assert question["params"]["message"].endswith(f'deploy {{"number": {number}}}')
            proxy.client.send(id=question["id"], result=answer)

        deploy(1, action="accept", content={})
        assert proxy.server.receive()["id"] == 1

        deploy(2, action="accept", content={"proceed": False})
        assert proxy.client.receive()["result"]["isError"]

        deploy(3, action="cancel")
        project.connection.post(f"/v1/checkpoints/{held(project)}/answer", answer="proceed")
        assert proxy.server.receive()["id"] == 3

        proxy.client.call(4, "deploy", {"number": 4})
        question = proxy.client.receive()
        project.stop()
        proxy.client.send(id=question["id"], result={"action": "cancel"})
        assert "nobody has answered" in proxy.client.receive()["result"]["content"][0]["text"]


def test_a_change_has_one_owner_despite_a_hook_for_the_call_and_a_read_beside_it(make_project):
    project = make_project().start()
    host, hooked = Host(project), {"tool_name": "mcp__files__build", "tool_input": {}}
    with Proxied(project) as proxy:
        reader = {"name": "peek", "annotations": {"readOnlyHint": True}}
        proxy.ask(0, "tools/list", {}, {"tools": [reader]})
        proxy.forward(1, "peek")
        host.before("use-1", **hooked)
        proxy.forward(2, "build", _meta={"claudecode/toolUseId": "use-1"})
        (project.root / "notes.txt").write_text("built\n")
        proxy.answer(2, DONE)
        proxy.forward(3, "build")
        proxy.forward(4, "build", {"for": "another agent"})
        for number in (3, 4):
            proxy.answer(number, DONE)
        host.after("use-1", **hooked)
        proxy.answer(1, DONE)

    assert [(each["tool"], each["changed"], each["ambiguous_with"]) for each in project.log()] == [
        ("peek", [], []),
        ("mcp__files__build", ["notes.txt"], []),
        ("build", [], []),
    ]


def test_an_action_ends_with_its_call_however_that_ends(make_project):
    project = make_project(only=["syntax"], config="wait_s = 20\n").start()
    with Proxied(project) as proxy:
        proxy.forward("c", "cancelled")
        proxy.client.send(method="notifications/cancelled", params={"requestId": "c"})
        proxy.server.receive()
        until(lambda: results(project) == [("cancelled", "unknown")])
        assert proxy.answer("c", DONE) == DONE

        proxy.forward(1, "task", _meta=STATELESS)
        proxy.answer(1, {"resultType": "task", "taskId": "t1", "status": "working"})
        proxy.ask(2, "tasks/get", {"taskId": "t1"}, {"status": "working"})
        (project.root / "a.json").write_text("{")
        got = proxy.ask(3, "tasks/get", {"taskId": "t1"}, {"status": "completed", "result": DONE})
        assert "[syntax] a.json:1" in got["result"]["content"][-1]["text"]

        proxy.forward(4, "older_task", task={})
        proxy.answer(4, {"task": {"taskId": "t2", "status": "working"}})
        (project.root / "b.json").write_text("{")
        proxy.ask(5, "tasks/get", {"taskId": "t2"}, {"status": "completed"})
        got = proxy.ask(6, "tasks/result", {"taskId": "t2"}, DONE)
        assert "[syntax] b.json:1" in got["content"][-1]["text"]

        proxy.forward(7, "erring")
        proxy.server.send(id=7, error={"code": -32602, "message": "Unknown tool"})
        assert proxy.client.receive()["error"]["message"] == "Unknown tool"

        proxy.forward(8, "fatal")
        proxy.end_server()
        assert proxy.client.receive()["result"]["content"][0]["text"] == (
            "The MCP server ended with code 7 before it answered, so the call may have run in part "
            "or not at all. Check what it changed, and have the server restarted."
        )
        assert proxy.wait() == 7

    assert [(each["tool"], each["result"], each["changed"]) for each in project.log()] == [
        ("cancelled", "unknown", []),
        ("task", "ok", ["a.json"]),
        ("older_task", "ok", ["b.json"]),
        ("erring", "failed", []),
        ("fatal", "unknown", []),
    ]


def test_the_end_of_input_or_a_signal_leaves_no_action_and_no_process(make_project):
    project = make_project().start()
    with Proxied(project) as proxy:
        proxy.client.call(1, "last")
        proxy.hang_up()
        assert proxy.server.receive()["id"] == 1
        assert proxy.server.line() == b""
        assert proxy.answer(1, DONE) == DONE
        proxy.end_server()
        assert proxy.wait() == 7

    stubborn = "trap '' TERM; sleep 600 & read line; echo $!; wait"
    with Started("mcp", "--", "sh", "-c", stubborn, cwd=project.root) as proxy:
        proxy.client.call(1, "stuck")
        grandchild = psutil.Process(proxy.client.receive())
        proxy.process.terminate()
        assert proxy.wait() == 128 + signal.SIGKILL

    until(lambda: has_ended(grandchild))
    assert results(project) == [("last", "ok"), ("stuck", "unknown")]
    assert project.connection.get("/v1/report")["session"]["ended"]


def test_what_keeps_the_proxy_from_starting_is_said_on_standard_error_only(make_project):
    project = make_project()

    missing = project.cli("mcp", "--", "no-such-server", code=127)
    nowhere = project.cli("mcp", "-C", "nowhere", "--", sys.executable, code=2)

    assert (missing.stdout, nowhere.stdout) == ("", "")
    assert missing.stderr == (
        "knockon: Cannot run no-such-server: No such file or directory. "
        "Check its name and the client's PATH.\n"
    )
    assert nowhere.stderr == "knockon: nowhere is not a folder. Name the project's folder.\n"
