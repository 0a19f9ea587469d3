import json
import re
import subprocess
import sys

import pytest

from knockon.cli.render.report import NO_HOOK
from knockon.client.state_folder import is_running
from tests.end_to_end.agents import Agent
from tests.support import claude
from tests.support.claude import bash
from tests.support.projects import SHOP
from tests.support.trees import write

RUN = ["knockon", "run", "--"]
RUN_JSON = ["knockon", "run", "--json", "--"]
RENAME = "sed -i 's/def total/def subtotal/' shop/cart.py"


@pytest.fixture
def agent(tmp_path):
    return Agent(claude, tmp_path / "agent")


def follow_advice(heard):
    advice = re.search(r"`(knockon undo a\d+)`", heard)
    return bash(advice[1]) if advice else "I was given no advice."


def files_in(root):
    found = (path for path in root.rglob("*") if path.is_file())
    return {str(path.relative_to(root)): path.read_text() for path in found}


def counting_hook(event, tally):
    handler = {"type": "command", "command": f"echo fired >> {tally}"}
    return json.dumps({"hooks": {event: [{"hooks": [handler]}]}})


def test_the_agent_hears_which_call_broke_another_file_and_takes_it_back(make_project, agent):
    settings = {".claude/settings.json": '{ "env": {"SHOP": "1"} }'}
    project = make_project(SHOP | settings)
    write(project.root, {"knockon.toml": None})
    write(agent.home, settings)
    notes = {"file_path": str(project.root / "NOTES.md"), "content": "Plan\n"}
    # Waiting for the first, cold checks keeps a busy machine from delaying the feedback.
    script = [("Write", notes), bash("knockon wait"), bash(RENAME)]
    script += [bash("knockon undo a3"), "Done."]

    talk = agent.converse(project, script, under=RUN)

    assert "Knockon:" not in talk.heard[1] + talk.heard[2] + talk.heard[4]
    assert f"a3 (Bash: {RENAME})" in talk.heard[3]
    assert re.search(r"\[imports\] shop/receipt\.py.*total", talk.heard[3])
    assert "Update these uses" in talk.heard[3]
    assert talk.code == 0, talk
    assert "# Knockon report: verified" in talk.stdout
    assert NO_HOOK not in talk.stdout
    assert files_in(project.root) == SHOP | settings | {"NOTES.md": "Plan\n"}
    assert files_in(agent.home / ".claude")["settings.json"] == settings[".claude/settings.json"]
    assert not list(agent.scratch.glob("knockon-*"))
    assert not is_running(project.connection.state)
    tests = subprocess.run([sys.executable, "-m", "pytest"], cwd=project.root, capture_output=True)
    assert b"1 passed" in tests.stdout


def test_an_agent_that_stops_with_a_test_broken_is_sent_back(make_project, agent):
    project = make_project(only=["pytest"])
    script = [bash("sed -i 's/sum(/max(/' shop/cart.py"), "Done.", follow_advice, "Done now."]

    talk = agent.converse(project, script, under=RUN_JSON)

    assert "not done yet (1 of 3)" in talk.heard[2]
    assert "tests/test_receipt.py::test_total" in talk.heard[2]
    assert "a1 (Bash: sed" in talk.heard[2]
    report = json.loads(talk.stdout)
    assert (talk.code, report["outcome"], report["sent_back"]) == (0, "verified", 1)
    assert (project.root / "shop/cart.py").read_text() == SHOP["shop/cart.py"]


def test_once_attached_plain_claude_is_watched_and_a_run_doubles_nothing(
    make_project, agent, tmp_path
):
    own, flagged = tmp_path / "own", tmp_path / "flagged"
    settings = counting_hook("PostToolUse", own)
    project = make_project(SHOP | {".claude/settings.local.json": settings}, only=["imports"])
    project.cli("attach", "claude")

    plain = agent.converse(project, [bash(RENAME), bash("knockon undo a1"), "Done."])

    assert f"a1 (Bash: {RENAME})" in plain.heard[1]
    assert (project.root / "shop/cart.py").read_text() == SHOP["shop/cart.py"]
    assert own.read_text() == "fired\n" * 2

    flags = ["--settings", counting_hook("PreToolUse", flagged)]
    both = agent.converse(project, [bash(RENAME), *["Done."] * 2], under=RUN_JSON, flags=flags)

    report = json.loads(both.stdout)
    assert [(each["tool"], each["changed"]) for each in report["actions"]] == [
        ("Bash", ["shop/cart.py"])
    ]
    assert both.heard[1].count("[imports] shop/receipt.py") == 1
    assert [re.findall(r"\((\d) of 3\)", heard)[-1] for heard in both.heard[2:]] == ["1"]
    assert (both.code, report["outcome"], report["sent_back"]) == (1, "unverified", 1)
    assert (own.read_text(), flagged.read_text()) == ("fired\n" * 3, "fired\n")
    assert is_running(project.connection.state)
    project.cli("detach", "claude")
    assert (project.root / ".claude/settings.local.json").read_text() == settings


def test_a_run_says_so_when_claude_skips_its_hooks(make_project, agent):
    project = make_project()

    talk = agent.converse(project, [bash(RENAME), "Done."], under=RUN, flags=["--bare"])

    assert NO_HOOK in talk.stdout
    assert re.search(r"a1 external.*shop/cart\.py", project.cli("report", "--all").stdout)
