"""Loops, rollback and token counts, with each of the real clients."""

import pytest

from tests.end_to_end.agents import Agent
from tests.support import claude, codex, gemini
from tests.support.projects import SHOP

PATCH = "*** Begin Patch\n*** Update File: README.md\n@@\n-no such text\n+x\n*** End Patch\n"
CONFIG = 'mode = "enforce"\nadaptation = { loop_warn = 2, loop_pause = 3 }\n'


def failing_edit(client, root):
    edit = {"file_path": str(root / "README.md"), "old_string": "no such text", "new_string": "x"}
    if client is gemini:
        return "replace", edit | {"instruction": "Edit it"}
    return ("Edit", edit) if client is claude else codex.patch(PATCH)


@pytest.mark.parametrize("client", [claude, codex, gemini], ids=lambda c: c.HOST)
def test_an_agent_hears_of_its_loop_and_of_what_was_undone(client, make_project, tmp_path):
    project = make_project(only=["syntax"], config=CONFIG)
    script = [
        *[failing_edit(client, project.root)] * 4,
        client.bash("echo 'x = (' >> shop/cart.py; sleep 0.5"),
        *["Done.", "Done now."],
    ]

    talk = Agent(client, tmp_path / "agent").converse(
        project, script, under=["knockon", "run", "--"]
    )

    heard = "\n".join(talk.heard)
    assert heard.index("Knockon: a loop.") < heard.index("Knockon: paused for a loop.")
    assert "Knockon undid a5," in talk.heard[-1]
    assert (project.root / "shop/cart.py").read_text() == SHOP["shop/cart.py"]
    assert talk.code == 0, talk
    assert sum(action["tokens"] or 0 for action in project.json("log")) == 5 * 15
