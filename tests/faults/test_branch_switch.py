"""A `git switch` of 5,000 files is git's work, whoever is running at the time."""

import contextlib
import subprocess

import pytest

from tests.support.projects import until
from tests.support.trees import write

FILES = 5000
BROKEN = 200


def git(root, *arguments, stdin=None):
    subprocess.run(["git", *arguments], cwd=root, input=stdin, check=True, capture_output=True)


def commit(branch, text_of):
    files = ((f"pkg{n // 100}/m{n}.py", text_of(n)) for n in range(FILES))
    head = f"commit refs/heads/{branch}\ncommitter T <t@example.invalid> 0 +0000\ndata 0\n"
    return head + "".join(f"M 644 inline {p}\ndata {len(text)}\n{text}\n" for p, text in files)


def make_branches(root):
    """`other` differs from `main` in every file, and some of its files do not parse."""
    stream = commit("main", lambda n: f"x = {n % 10}\n")
    stream += commit("other", lambda n: "def (\n" if n < BROKEN else f"y = {n % 10}\n")
    git(root, "init", "-q", "-b", "main")
    git(root, "fast-import", "--quiet", stdin=stream.encode())
    git(root, "reset", "-q", "--hard")


@pytest.fixture
def project(make_project):
    project = make_project({"notes.txt": "uncommitted\n"}, only=["syntax"])
    make_branches(project.root)
    project.start().wait()
    return project


def test_a_switch_between_calls_is_one_arrival_and_the_next_call_hears_nothing_of_it(project):
    git(project.root, "switch", "other")

    action = project.edit({"mine.py": "z = 1\n"})

    assert (action.feedback, project.findings()) == ("", [])
    assert [(a["tool"], a["arrival"]) for a in project.log()] == [
        ("external", "git"),
        ("edit", None),
    ]


def test_a_switch_during_a_call_is_neither_blamed_on_it_nor_undone_with_it(project):
    with project.sidecar.action("shell", wait_s=60) as action:
        git(project.root, "switch", "other")
        write(project.root, {"mine.py": "class (\n"})

    found = [(f["path"], [c["action"] for c in f["causes"]]) for f in project.findings()]
    assert found == [("mine.py", [action.id])]
    assert action.feedback.startswith("Knockon: 1 syntax error in mine.py.")
    assert "pkg" not in action.feedback
    assert project.edit({"later.txt": ""}).feedback == ""
    project.undo(action.id)
    assert project.git("status", "--short").split() == [
        word for name in ("knockon.toml", "later.txt", "notes.txt") for word in ("??", name)
    ]


@pytest.mark.parametrize("began", ["before", "during"])
def test_a_call_that_ends_while_a_switch_is_half_done_is_not_blamed(project, tmp_path, began):
    reached = tmp_path / "reached"
    # The last ten that git writes, so that a slow disk adds nothing to the wait.
    write(project.root, {".git/info/attributes": "pkg9/m99?.py filter=slow\n"})
    argv = ["git", "-c", f"filter.slow.smudge=touch {reached}; sleep 0.3; cat", "switch", "other"]

    with contextlib.ExitStack() as git_at_work:

        def switch_by_half():
            git_at_work.enter_context(subprocess.Popen(argv, cwd=project.root))
            until(reached.exists)

        if began == "during":
            switch_by_half()
        with project.sidecar.action("shell", wait_s=60) as action:
            if began == "before":
                switch_by_half()

    assert (action.feedback, project.findings()) == ("", [])
    assert [each["arrival"] for each in project.log() if each["changed"]] == ["git"]
