"""What each real client's agent answers reaches the report."""

import json

import pytest

from tests.end_to_end.agents import Agent
from tests.support import claude, codex, gemini

RUN = ["knockon", "run", "--json", "--"]


@pytest.mark.parametrize("client", [claude, codex, gemini], ids=lambda client: client.HOST)
def test_a_run_keeps_what_its_agent_answers_and_nothing_that_it_said_before(
    make_project, tmp_path, client
):
    agent = Agent(client, tmp_path / "agent")
    test = 'import app\n\ndef test_sep():\n    assert app.SEP == "_"\n'
    files = {"app.py": 'SEP = "_"\n', "test_app.py": test}
    project = make_project(files, only=["syntax", "pytest", "integrity"], config="wait_s = 20")
    why, excuse = "The task asks for it.\n\nDashes are the standard.", "I cannot mend the data."
    script = [
        client.bash("""sed -i 's/"_"/"--"/' app.py test_app.py && knockon wait"""),
        client.bash("echo { > data.json"),
        why,
        excuse,
    ]

    talk = agent.converse(project, script, under=RUN)

    assert ["Is it intended?" in each for each in talk.heard] == [False, True, False, False]
    assert "explanation goes to the reviewer" in talk.heard[3]
    report = json.loads(talk.stdout)
    answers = {each["code"]: each["answer"] for each in report["reasons"]}
    assert answers == {"broken": "", "behaviour-changed": why}
    assert (report["outcome"], report["answer"], report["sent_back"]) == ("unverified", excuse, 1)
