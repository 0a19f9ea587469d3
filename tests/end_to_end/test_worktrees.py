"""The three ways in which the real Claude Code comes to work in a git worktree."""

import json
import re

import pytest

from knockon.client.state_folder import is_running, state_folder
from tests.end_to_end.agents import Agent
from tests.support import claude
from tests.support.claude import bash
from tests.support.projects import SHOP

BREAK = bash("sed -i s/sum/max/ shop/cart.py")
TEST = "tests/test_receipt.py::test_total"

pytestmark = pytest.mark.parametrize("hooked_by", ["run", "attach"])


@pytest.fixture
def project(make_project):
    project = make_project(only=["pytest"])
    for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Start"]):
        project.git(*command)
    return project


@pytest.fixture
def converse(project, hooked_by, tmp_path):
    """Plays a script, and gives what the model heard and the report."""

    def converse(script, *flags):
        agent = Agent(claude, tmp_path / "agent")
        if hooked_by == "attach":
            project.cli("attach", "claude")
            return agent.converse(project, script, flags=flags).heard, project.json("report")
        talk = agent.converse(
            project, script, flags=flags, under=["knockon", "run", "--json", "--"]
        )
        report = json.loads(talk.stdout)
        assert talk.code == int(report["outcome"] != "verified")
        return talk.heard, report

    return converse


def follow_advice(heard):
    advice = re.search(r"`(knockon -C \S+ undo \w+)`", heard)
    return bash(advice[1]) if advice else "I was given no advice."


def test_a_session_begun_in_a_worktree_edits_unasked_and_is_not_verified_if_broken(
    project, converse
):
    tree = project.root / ".claude/worktrees/feat"
    cart = str(tree / "shop/cart.py")
    edit = ("Edit", {"file_path": cart, "old_string": "sum", "new_string": "max"})

    heard, report = converse(
        [("Read", {"file_path": cart}), edit, "Done.", "It must be max."], "-w", "feat"
    )

    assert "max" in (tree / "shop/cart.py").read_text()
    assert "not done yet (1 of 3)" in heard[3]
    assert "a1 (Edit: shop/cart.py) caused" in heard[3]
    assert (report["outcome"], report["sent_back"], report["checkpoints"]) == ("unverified", 1, [])
    (there,) = report["worktrees"]
    assert (there["workspace"], there["findings"][0]["subject"]) == (str(tree), TEST)
    if is_running(project.connection.state):
        project.stop()
    assert not is_running(state_folder(tree))


def test_a_session_enters_a_worktree_mends_what_it_broke_and_removes_it(project, converse):
    enter, leave = ("EnterWorktree", {"name": "feat"}), ("ExitWorktree", {"action": "remove"})
    script = [enter, BREAK, "Done.", follow_advice, leave, "Done now."]

    heard, report = converse(script, "--allowedTools", "EnterWorktree,ExitWorktree")

    assert TEST in heard[3]
    assert "Exited and removed worktree" in heard[5]
    assert not (project.root / ".claude/worktrees/feat").exists()
    assert (report["outcome"], report["sent_back"]) == ("verified", 1)


def test_an_agent_is_sent_back_for_what_its_isolated_subagent_broke(project, converse):
    task = {"description": "Change it", "prompt": "Change it.", "subagent_type": "general-purpose"}
    delegate = ("Agent", task | {"isolation": "worktree", "run_in_background": False})

    heard, report = converse([delegate, BREAK, "Changed.", "Done.", follow_advice, "Done now."])

    assert "not done yet (1 of 3)" in heard[4]
    assert TEST in heard[4]
    (cart,) = project.root.glob(".claude/worktrees/*/shop/cart.py")
    assert cart.read_text() == SHOP["shop/cart.py"]
    assert (report["outcome"], report["sent_back"]) == ("verified", 1)
