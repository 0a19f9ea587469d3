"""Whose an undo is, and what the agent hears of one that a person made."""

import pytest

from knockon.client.undo_request import UndoRequest
from knockon.history.details import finding_details
from knockon.runtime.recording.actions import Call
from knockon.runtime.undo.undoer import Asker


def undo(project, action, asker):
    return project.run(project.runtime.undoer.undo(UndoRequest(action=action), asker=asker)).action


def heard(project):
    project.wait()
    return project.feedback(project.act(lambda: None), 0)


def test_the_agent_hears_once_of_a_persons_undo_and_is_not_told_to_reverse_it(watch):
    project = watch({"limits.py": ""}, only=["imports"])
    first = project.edit({"limits.py": "LIMIT = 9\n"})
    project.edit({"maths.py": "from limits import LIMIT\n"})
    project.wait()

    done = undo(project, first, Asker("operator"))
    project.wait()
    project.restart()

    assert (done.id, done.session, done.by_operator) == ("a3", None, True)
    told = heard(project)
    assert "a person undid a1, which changed limits.py" in told
    assert "Cannot import name 'LIMIT'" in told
    assert "A person made that undo, so leave it in place" in told
    assert "undo a3" not in told
    assert heard(project) == ""
    catalog = project.runtime.state.catalog
    assert finding_details(catalog, catalog.finding("f1"))["undo"] == []
    assert project.stop() == ""


def test_an_undo_between_prompts_is_told_with_the_next_prompt(watch):
    project = watch({"a.txt": "1"}, only=[])
    undo(project, project.edit({"a.txt": "2"}), Asker("shell"))

    assert "a person undid a1" in project.calls.briefing(project.session)
    assert heard(project) == ""


@pytest.mark.parametrize(
    ("asker", "running", "is_operators"),
    [
        (Asker("agent"), "sleep 9", False),
        (Asker("shell"), "knockon undo a1", False),
        (Asker("shell", "a2"), "./tidy.sh", False),
        (Asker("shell"), "knockon exec -- pytest", True),
        (Asker("operator"), "knockon undo a7; pytest", True),
    ],
)
def test_an_undo_is_the_agents_only_if_the_agent_asked(watch, asker, running, is_operators):
    project = watch({"a.txt": "1"}, only=[])
    edit = project.edit({"a.txt": "2"})
    call = project.begin(Call(tool="Bash", input=running))

    done = undo(project, edit, asker)

    assert done.by_operator == is_operators
    assert done.session == (None if is_operators else project.session.id)
    assert ("a person undid" in project.feedback(call, 0)) == is_operators
