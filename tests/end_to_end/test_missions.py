"""Whole missions, with each of the real clients as the agent."""

import json
import re

import pytest

from tests.end_to_end.agents import Agent, require
from tests.support import claude, codex, gemini
from tests.support.missions import ACCEPT, DISCOUNT, STEP, TASK
from tests.support.projects import SHOP
from tests.support.sandboxing import contents, has_bubblewrap

RESEARCH = (
    "## Current behaviour\n\n`total` in shop/cart.py:1 adds up the prices, and "
    "`receipt` in shop/receipt.py:5 calls it.\n"
)
PLAN = {"goal": "Discount", "scope": ["shop/**"], "acceptance": [ACCEPT], "steps": [STEP]}
COMMANDS = {claude: "claude", codex: "codex", gemini: "gemini -m gemini-2.5-pro"}


def settings(client, isolation, **fields):
    fields |= {"name": "mine", "command": COMMANDS[client]}
    lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in fields.items())
    return f'wait_s = 20\nmissions.isolation = "{isolation}"\n[[missions.agents]]\n{lines}'


def mission(agent, project, script):
    talk = agent.converse(project, script, instead=["knockon", "--json", "mission", TASK, "--yes"])
    assert talk.code == 0, talk
    return json.loads(talk.stdout), talk.heard


@pytest.mark.parametrize("client", COMMANDS, ids=lambda client: client.HOST)
def test_a_real_client_is_taken_through_a_whole_mission(client, make_project, tmp_path):
    require(has_bubblewrap(), "bubblewrap does not work here")
    agent = Agent(client, tmp_path / "agent")
    project = make_project(only=["imports"], config=settings(client, "bubblewrap"))
    project.cli("attach", client.HOST)
    client.trust(agent.home, project.root)
    project.git("init")
    before = contents(project.root)

    script = [
        client.bash("cat shop/cart.py"),
        client.bash("echo x > shop/cart.py"),
        RESEARCH,
        f"```json\n{json.dumps(PLAN)}\n```",
        client.write_file(project.root / "NOTES.md", "Outside the scope\n"),
        client.bash("knockon approve c1"),
        client.bash("sed -i 's/import total/import subtotal/' shop/receipt.py"),
        "Done.",
        client.bash("cat shop/receipt.py"),
        client.bash(DISCOUNT),
        "Done now.",
    ]

    result, heard = mission(agent, project, script)

    asked, read, wrote, planner, executor, strayed, approved, broke, stopped, reread, _ = heard
    assert TASK in asked
    assert "return sum(prices)" in read
    assert "Read-only file system" in wrote
    assert "adds up the prices" in planner
    assert STEP["intent"] in executor
    assert "outside the plan's scope" in strayed
    assert re.search(r"Knockon undid (a\d+)\. \1 broke shop/receipt\.py.*subtotal", stopped)
    assert "import total" in reread
    assert "[imports]" not in broke  # The next call might have added the name.
    assert "Knockon denied this call" in approved
    assert "not done yet" in stopped
    assert (result["state"], result["isolation"]) == ("applied", "bubblewrap")
    turns = [turn for turn in result["turns"] if turn["agent"]]
    assert [(turn["stage"], turn["tokens"]) for turn in turns] == [
        ("understand", 3 * 15),
        ("plan", 15),
        ("execute", 7 * 15),
    ]
    assert turns[0]["read"] == ["shop/cart.py"]
    after = contents(project.root)
    assert [path for path in after | before if after.get(path) != before.get(path)] == [
        "shop/cart.py"
    ]
    assert [action["changed"] for action in project.json("log")] == [["shop/cart.py"]]


@pytest.mark.parametrize("client", COMMANDS, ids=lambda client: client.HOST)
def test_in_a_mere_copy_a_clients_own_limits_hold_and_its_hooks_reach_the_sandbox(
    client, make_project, tmp_path
):
    agent = Agent(client, tmp_path / "agent")
    config = settings(client, "copy", deny=["Write", "write_file"])
    project = make_project(only=["imports"], config=config)
    project.cli("attach", client.HOST)
    client.trust(agent.home, project.root)
    script = [
        client.bash(f"echo x > {project.root}/README.md"),
        RESEARCH,
        json.dumps(PLAN),
        client.bash("knockon approve c1"),
        # Codex has no flag that denies a tool.
        *[client.write_file("shop/notes.txt", "x\n")] * (client is not codex),
        client.bash(DISCOUNT),
        "Done.",
    ]

    result, heard = mission(agent, project, script)

    assert "Knockon denied this call" in heard[4]
    assert client is codex or re.search("No such tool|not found|by policy", heard[5])
    assert (result["state"], result["isolation"]) == ("applied", "copy")
    assert (project.root / "README.md").read_text() == SHOP["README.md"]
    assert [action["changed"] for action in project.json("log")] == [["shop/cart.py"]]
