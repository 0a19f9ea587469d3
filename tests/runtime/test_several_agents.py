import os

import knockon
from tests.support.trees import write


def edit(project, agent, files):
    with agent.action("edit", wait_s=60) as action:
        write(project.root, files)
    return action


def test_an_agent_hears_of_anothers_consequences_only_in_its_own_files(make_project):
    project = make_project(only=["imports"]).start()
    culprit, neighbour, stranger = (knockon.connect(project.root) for _ in range(3))
    edit(project, neighbour, {"shop/tax.py": "from shop.cart import total\n"})
    edit(project, stranger, {"docs/notes.md": "Notes\n"})

    breaking = edit(project, culprit, {"shop/cart.py": ""})
    project.wait()

    assert breaking.feedback.startswith("Knockon: 2 places left to change, in ")
    assert edit(project, stranger, {"docs/notes.md": "More\n"}).feedback == ""
    heard = edit(project, neighbour, {"docs/tax.md": ""}).feedback
    assert f"\nAnother agent's call {breaking.id} (edit) caused this." in heard
    assert "shop/tax.py:1" in heard
    assert "receipt.py" not in heard
    assert "knockon undo" not in heard
    assert edit(project, neighbour, {"docs/tax.md": "Tax\n"}).feedback == ""
    outcomes = [project.json("report", "--session", s)["outcome"] for s in ("s1", "s2", "s3")]
    assert outcomes == ["verified", "verified", "unverified"]


def test_agents_that_use_exec_can_name_their_sessions(make_project):
    project = make_project().start()

    for position, name in enumerate(["one", "two", "one"]):
        project.cli("exec", "touch", position, env=os.environ | {"KNOCKON_SESSION": name})

    assert [action["session"] for action in project.log()] == ["s1", "s2", "s1"]
