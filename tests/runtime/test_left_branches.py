"""Work that was pushed on a branch still counts once another branch is checked out."""

import pytest

from knockon.runtime.recording.actions import Call
from tests.support.teamwork import Team, setting, shell

PUSH = "git commit -qam Work && git push -qu origin side"


@pytest.fixture
def project(tmp_path, throwaway_home):
    team = Team(tmp_path)
    team.agent("git switch -qc side")
    yield team
    team.close()


def admitted(project, command):
    call = Call(tool="Bash", input=command, command=command, cwd=str(project.root))
    project.act(lambda: shell(project.root, command), call)


def codes(project):
    project.wait()
    assessment = project.run(project.runtime.sessions.assess(project.session))
    return [reason.code for reason in assessment.reasons]


def test_broken_work_that_was_pushed_is_not_verified_by_going_back_to_main(project):
    project.agent(setting("net", 2))
    project.wait()
    admitted(project, f"{PUSH} && git switch -q main")
    assert codes(project) == ["left-branch"]

    project.agent("git switch -q side")
    project.agent(setting("net", "2 - 1"))
    project.agent(PUSH)
    assert codes(project) == []

    admitted(project, "git switch -q main")
    assert codes(project) == []


def test_an_edit_in_the_call_that_leaves_the_branch_was_never_checked(project):
    project.agent(setting("net", "2 - 1"))
    project.wait()

    admitted(project, f"{setting('tax', 2)} && {PUSH} && git switch -q main")

    assert codes(project) == ["left-branch"]
