"""Each way in which an agent's explanation reaches Knockon."""

import asyncio
import json

import pytest

from knockon.errors import KnockonError
from tests.support.hosts import Host
from tests.support.mcp_peers import sdk_client, text
from tests.support.trees import write


def test_of_all_that_gemini_has_said_only_its_last_reply_is_the_answer(make_project, tmp_path):
    project = make_project(only=["syntax"]).start()
    host, transcript = Host("gemini", project), tmp_path / "chat.jsonl"

    def give_up(name, said, **fields):
        call = host.shell(f"echo {{ > {name}")
        host.fire("before", **call)
        write(project.root, {name: "{"})
        host.fire("after", **call)
        assert host.fire("stop", prompt_response="I begin.\nDone.")[0] == "block"
        assert host.fire("stop", prompt_response=f"I begin.\nDone.\n{said}", **fields) is None
        return project.json("report")["answer"]

    assert give_up("a.json", "It is hard.\nSorry.") == "It is hard.\nSorry."
    transcript.write_text(json.dumps({"type": "gemini", "content": "Impossible."}) + "\n{\n")
    said = "Let me look.\nImposs ible."
    assert give_up("b.json", said, transcript_path=str(transcript)) == "Impossible."


def test_an_agent_explains_itself_through_the_library_or_mcp(make_project):
    project = make_project(only=["syntax"]).start()
    sidecar = project.sidecar
    with pytest.raises(KnockonError, match="a question or a finding to answer"):
        sidecar.answer("Too early.")
    project.edit({"data.json": "{"})

    assert "data.json" in sidecar.at_stop("Done.")
    assert sidecar.at_stop("The generator writes it so.") == ""
    assert sidecar.outcome()["answer"] == "The generator writes it so."
    sidecar.answer("It is a template.")
    assert sidecar.outcome()["answer"] == "It is a template."

    async def answer(said):
        async with sdk_client(project) as client:
            return text(await client.call_tool("answer", {"text": said}))

    assert "is empty" in asyncio.run(answer(" "))
    assert "goes to the reviewer" in asyncio.run(answer("The parser allows it."))
    assert sidecar.outcome()["answer"] == "The parser allows it."
