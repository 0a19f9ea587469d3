"""Knockon's own MCP tools."""

import asyncio

import pytest

from tests.support.mcp_peers import STATELESS, Started, sdk_client, text
from tests.support.projects import SHOP

RULE = '[[gate.rules]]\ncommand = "deploy *"\ndecision = "deny"\nreason = "CI deploys."\n'


@pytest.mark.parametrize(("mode", "revision"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
def test_an_agent_can_find_explain_predict_and_undo(make_project, mode, revision):
    project = make_project(only=["syntax"], config=RULE)
    project.replace("shop/cart.py", "sum(prices)", "sum(")
    cart = project.root / "shop/cart.py"

    async def converse():
        async with sdk_client(project, mode=mode) as client:

            async def use(name, /, **arguments):
                result = await client.call_tool(name, arguments)
                assert not result.is_error, text(result)
                return text(result)

            assert client.protocol_version == revision
            listed = (await client.list_tools()).tools
            assert {"findings", "why", "predict", "undo"} <= {tool.name for tool in listed}

            found = await use("findings", wait_s=50)
            assert found.startswith("1 open finding:\n- f1 [syntax, ")
            assert "Caused by a1" in found

            evidence = await use("why", finding="f1")
            assert "\n+    return sum(\n" in evidence
            assert "`undo`" not in evidence  # That is advised only for a failing test.

            denied = await use("predict", command="deploy now")
            assert denied.startswith("deny (risk ")
            assert "CI deploys." in denied
            write = {"path": "shop/cart.py", "content": ""}
            assert "Files: shop/cart.py" in await use("predict", tool="write_file", arguments=write)

            assert "Nothing was written." in await use("undo", action="a1", dry_run=True)
            assert cart.read_text() != SHOP["shop/cart.py"]
            undid = await use("undo", action="a1")
            assert undid == "Undid a1 in shop/cart.py. Undoing a2 brings it back."
            assert await use("findings", wait_s=50) == "No new findings."

    asyncio.run(converse())

    assert cart.read_text() == SHOP["shop/cart.py"]


def test_every_bad_request_gets_a_short_answer_with_a_remedy(make_project):
    project = make_project()
    project.edit({"notes.txt": "one\n"})
    project.edit({"notes.txt": "two\n"})
    project.edit({"long.txt": "a line\n" * 10_000})
    with Started("mcp", cwd=project.root) as server:

        def refusal(name, arguments):
            server.client.call(0, name, arguments)
            result = server.client.receive()["result"]
            assert result["isError"]
            return result["content"][0]["text"]

        assert refusal("redo", {}).startswith(
            "Knockon has no tool `redo`. Its tools are findings, "
        )
        assert len(refusal("x" * 500_000, {})) < 300
        assert refusal("why", {"finding": "x" * 10**7}).endswith("is 1,048,576. Send less.")
        assert refusal("undo", {"action": "a1", "force": True}) == (
            "`undo` has no argument `force`. It takes `action` (string), `prompt` (string), "
            "`session` (string), `since` (string), `also` (array), `paths` (array), "
            "`dry_run` (boolean)."
        )
        assert refusal("undo", {"action": "a1", "dry_run": "no"}).startswith("`undo` got the wrong")
        assert refusal("why", {}) == "`why` needs `finding`. It takes `finding` (string)."
        assert refusal("findings", {"wait_s": -1}).endswith("Give 0 to 50 seconds.")
        assert refusal("predict", {}).startswith("Give `predict` either a `command`")
        assert refusal("undo", {"action": "shop/cart.py"}).endswith("Give one such as a12.")
        assert "a99" in refusal("undo", {"action": "a99"})
        assert "Conflict in notes.txt" in refusal("undo", {"action": "a1"})

        server.client.write(b"{not JSON\n")
        assert server.client.receive()["error"]["code"] == -32700
        server.client.send(id=1, method="resources/list")
        assert server.client.receive()["error"]["code"] == -32601
        future = dict.fromkeys(STATELESS, "2099-01-01")
        server.client.send(id=2, method="server/discover", params={"_meta": future})
        assert "2026-07-28" in server.client.receive()["error"]["data"]["supported"]

        server.client.call(3, "undo", {"action": "a3", "dry_run": True})
        server.hang_up()
        diff = server.client.receive()["result"]["content"][0]["text"]
        assert len(diff) <= 8000
        assert "characters left out]" in diff
        assert server.wait() == 0
