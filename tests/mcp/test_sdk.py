"""The proxy between the SDK's client and real servers."""

import asyncio

from tests.support.mcp_peers import SDK_SERVER, filesystem_server, sdk_client, text
from tests.support.projects import SHOP

RULES = """
wait_s = 20

[[gate.rules]]
path = "README.md"
decision = "deny"
reason = "The writers own it."

[[gate.rules]]
path = "LICENSE"
decision = "ask"
"""


def test_the_filesystem_server_gains_feedback_a_gate_and_undo(make_project):
    project = make_project(only=["syntax"], config=RULES)
    cart, readme = project.root / "shop/cart.py", project.root / "README.md"

    async def converse():
        async with sdk_client(project, filesystem_server(project.root)) as client:
            assert client.protocol_version == "2025-11-25"
            await client.list_tools()

            edit = {"path": str(cart), "edits": [{"oldText": "sum(prices)", "newText": "sum("}]}
            broke = await client.call_tool("edit_file", edit)
            assert not broke.is_error
            assert "[syntax] shop/cart.py:2" in broke.content[-1].text
            assert broke.structured_content["knockon"] == broke.content[-1].text

            denied = await client.call_tool("write_file", {"path": str(readme), "content": ""})
            assert denied.is_error
            assert "The writers own it." in text(denied)

            huge = await client.call_tool(
                "write_file", {"path": "big", "content": "x" * 10 * 2**20}
            )
            assert huge.is_error
            assert text(huge).endswith("more than 10,485,760. Split it into smaller calls.")

            unknown = await client.call_tool("no_such_tool", {})
            assert unknown.is_error
            assert "no_such_tool not found" in text(unknown)

            read = await client.call_tool("read_text_file", {"path": str(readme)})
            assert read.structured_content == {"content": SHOP["README.md"]}

    asyncio.run(converse())

    ran = project.log()
    assert [(each["tool"], each["result"], each["changed"]) for each in ran] == [
        ("edit_file", "ok", ["shop/cart.py"]),
        ("write_file", "denied", []),
        ("no_such_tool", "failed", []),
        ("read_text_file", "ok", []),
    ]
    project.undo(ran[0]["id"])
    assert cart.read_text() == SHOP["shop/cart.py"]


def test_a_server_without_a_handshake_keeps_its_schemas_and_its_questions(make_project):
    from mcp.types import ElicitResult

    project = make_project(only=["syntax"], config=RULES)
    answers = [
        ElicitResult(action="accept", content={"proceed": True}),
        ElicitResult(action="accept", content={"name": "Ada"}),
        ElicitResult(action="decline"),
    ]
    questions = []

    async def elicit(context, params):
        questions.append(params.message)
        return answers.pop(0)

    async def converse():
        async with sdk_client(project, SDK_SERVER, elicitation_callback=elicit) as client:
            assert client.protocol_version == "2026-07-28"
            await client.list_tools()

            broke = await client.call_tool("write_file", {"path": "a.json", "content": "{"})
            assert broke.structured_content == {"chars": 1, "knockon": broke.content[-1].text}
            assert "[syntax] a.json:1" in text(broke)

            assert text(await client.call_tool("write_signature", {"path": "LICENSE"})) == "Signed."

            declined = await client.call_tool("write_file", {"path": "LICENSE", "content": ""})
            assert declined.is_error

    asyncio.run(converse())

    assert ["LICENSE" in question for question in questions] == [True, False, True]
    assert (project.root / "LICENSE").read_text() == "Ada"
    assert [(each["tool"], each["result"], each["changed"]) for each in project.log()] == [
        ("write_file", "ok", ["a.json"]),
        ("write_signature", "ok", ["LICENSE"]),
        ("write_file", "denied", []),
    ]
