"""Work is not verified while the markers of its own conflict are in the tree."""

import pytest

from tests.support.teamwork import Team, setting

START = "echo a > page.html && echo a > NEWS.md && git add -A && git commit -qm Add && git push -q"
PULL = "git commit -qam Mine && git pull --no-rebase"
MARKED = "printf '<<<<<<< HEAD\\na\\n=======\\nb\\n>>>>>>> side\\n'"


@pytest.fixture
def project(tmp_path, throwaway_home):
    team = Team(tmp_path, before=START)
    yield team
    team.close()


def reasons(project):
    return [(reason.code, reason.paths) for reason in project.assess().reasons]


@pytest.mark.parametrize(
    "merging",
    [
        PULL,
        f"{PULL}; git commit -qam Merged",
        "git commit -qam Mine && git pull --rebase",
        "git stash -q && git pull -q && git stash pop",
    ],
)
def test_markers_in_a_file_that_nothing_parses_send_the_agent_back(project, merging):
    project.colleague("echo theirs > page.html")
    project.agent("echo mine > page.html")

    project.agent(merging, check=False)

    assert reasons(project) == [("conflict", ("page.html",))]
    assert project.stop() == (
        "Knockon: not done yet (1 of 3).\n"
        "Git's conflict markers are still in page.html. Resolve the conflict, or abort what led to"
        " it.\nIf you cannot mend this, or it is intended, change nothing and say why. You may then"
        " stop, and your explanation goes to the reviewer."
    )
    project.agent("sed -i '/^[<>]/d' page.html")
    assert reasons(project) == [("conflict", ("page.html",))]
    assert project.stop() == ""
    project.agent("echo both > page.html")
    assert reasons(project) == []


def test_a_conflict_in_code_is_the_only_reason_until_it_is_aborted(project):
    project.colleague(f"{setting('net', '3 - 2')} && echo theirs > NEWS.md")
    project.agent(f"{setting('net', '2 - 1')} && echo mine > NEWS.md")

    project.agent(PULL, check=False)
    assert reasons(project) == [("conflict", ("NEWS.md", "price.py"))]

    project.agent("git merge --abort")
    assert reasons(project) == []


def test_a_heading_that_is_underlined_is_no_marker(project):
    project.colleague("printf 'Changes\\n=======\\n' > NEWS.md")
    project.agent("echo mine > NEWS.md")
    project.agent(PULL, check=False)

    project.agent("printf 'Changes\\n=======\\nmine\\n' > NEWS.md")

    assert reasons(project) == []


def test_markers_that_are_written_on_purpose_or_by_a_persons_merge_do_not_count(project):
    project.colleague(f"{MARKED} > sample.html && echo theirs > page.html")
    project.agent(f"{MARKED} > NEWS.md && git add NEWS.md")
    assert reasons(project) == []

    project.person(f"echo mine > page.html && {PULL}", check=False)

    assert "<<<<<<<" in (project.root / "page.html").read_text()
    assert reasons(project) == []
