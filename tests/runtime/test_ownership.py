"""Whose a change is, when a person or git is at work while a call runs."""

import contextlib
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from knockon.runtime.recording.actions import Call, Outcome
from tests.support.projects import until
from tests.support.tracking import shell
from tests.support.trees import write

NINE = "".join(f"v{n} = {n}\n" for n in range(1, 10))
BREAK = "sed -i 's/v9 = 9/v9 = (/' a.py"


@pytest.fixture
def project(watch):
    project = watch({"a.py": NINE, "b.py": NINE, "c.py": NINE}, only=["syntax"])
    shell(project.root, "git init -q -b main; git add .; git commit -qm first")
    project.wait()
    return project


def call(project, command, **fields):
    return Call(tool="Bash", input=command, command=command, cwd=str(project.root), **fields)


def run(project, command, meanwhile="true"):
    """The call really runs, and a person runs `meanwhile` before it has ended."""
    script = f"{command}\n{meanwhile}"
    return project.act(lambda: shell(project.root, script), call(project, command))


def story(project, since):
    """For each snapshot: the tools of its owners, how it came, and its files."""
    project.wait()
    state = project.runtime.state
    return [
        (
            "+".join(state.catalog.action(name).tool for name in each.actions),
            each.arrival,
            [change.path for change in each.changes],
        )
        for each in state.snapshots.between(since, project.runtime.recorder.head)
    ]


def head(project):
    project.wait()
    return project.runtime.recorder.head


def test_a_persons_edit_is_not_the_work_of_a_call_that_could_not_have_made_it(project):
    since = head(project)

    run(project, "grep v1 a.py", meanwhile=BREAK)
    run(project, "sed -i.bak s/v1/w1/ b.py", meanwhile="echo mine >> c.py")

    assert story(project, since) == [
        ("external", None, ["a.py"]),
        ("Bash", None, ["b.py", "b.py.bak"]),
        ("external", None, ["c.py"]),
    ]
    assert project.stop() == ""


def test_a_source_file_that_changes_during_tests_is_neither_confirmed_nor_let_off(project):
    since = head(project)

    action = project.act(
        lambda: shell(project.root, f"{BREAK}; touch out.xml"), call(project, "tox")
    )

    assert story(project, since) == [("Bash+external", None, ["a.py"]), ("Bash", None, ["out.xml"])]
    assert [finding["verdict"] for finding in project.findings()] == ["estimated"]
    assert "a.py" in project.stop()
    assert "ambiguous" in project.run(project.runtime.undoer.undo(action)).refusal


@pytest.mark.parametrize("known", [True, False])
def test_the_work_of_a_job_that_the_agent_waits_for_is_not_a_persons(project, known):
    job = project.begin(call(project, "./codemod" if known else "./codemod &"))
    project.run(project.calls.end_silently(job, Outcome(), background=known))
    since = head(project)

    run(project, "sleep 0", meanwhile=BREAK)

    assert story(project, since) == [("Bash+external", None, ["a.py"])]
    assert "a.py" in project.stop()


def test_what_overlapping_tools_are_expected_to_write_still_tells_them_apart(project):
    since = head(project)
    tools = {"write_file": "a.py", "create_file": "b.py"}
    calls = [Call(tool=tool, arguments={"path": tools[tool], "content": ""}) for tool in tools]

    actions = [project.begin(each) for each in calls]
    write(project.root, {"a.py": "", "b.py": ""})
    for action in actions:
        project.run(project.calls.end_silently(action, Outcome()))

    assert story(project, since) == [(tool, None, [path]) for tool, path in tools.items()]


def test_a_command_that_may_have_run_in_another_folder_keeps_the_file_that_it_names(project):
    project.edit({"sub/a.py": NINE})
    since = head(project)

    moved = call(project, BREAK, may_be_elsewhere=True)
    project.act(lambda: shell(project.root / "sub", BREAK), moved)

    assert story(project, since) == [("Bash", None, ["sub/a.py"])]


@contextlib.contextmanager
def stalled(project, *arguments):
    """Git has written `a.py`, and waits in the middle of `b.py` until the block ends."""
    reached, go = (project.root.parent / name for name in ("reached", "go"))
    write(project.root, {".git/info/attributes": "b.py filter=slow\n"})
    smudge = f"filter.slow.smudge=touch {reached}; until test -e {go}; do sleep 0.05; done; cat"
    with subprocess.Popen(["git", "-c", smudge, *arguments], cwd=project.root) as git:
        try:
            until(reached.exists)
            yield git
        finally:
            go.touch()


@pytest.fixture
def other(project):
    """A colleague's branch, on which `a.py` and `b.py` do not parse."""
    edit = "sed -i 's/v1 = 1/v1 = )/' a.py b.py; git commit -qam theirs"
    shell(project.root, f"git switch -qc other; {edit}; git switch -q main")
    return head(project)


@pytest.mark.parametrize("verb", ["switch", "merge", "rebase"])
def test_calls_come_and_go_during_a_stalled_checkout_and_own_none_of_it(project, other, verb):
    first = project.begin(call(project, "./one"))
    with stalled(project, verb, "-q", "other"):
        write(project.root, {"mine.py": "class (\n"})
        project.run(project.calls.end_silently(first, Outcome()))
        second = project.begin(call(project, "./two"))
    project.run(project.calls.end_silently(second, Outcome()))

    assert story(project, other) == [
        ("Bash", None, ["mine.py"]),
        ("external", "git", ["a.py", "b.py"]),
    ]
    assert [(f["path"], f["causes"][0]["action"]) for f in project.findings()] == [
        ("mine.py", first)
    ]


def test_what_a_call_did_during_a_stalled_checkout_is_not_taken_for_gits(project, other):
    with stalled(project, "switch", "-q", "other"):
        project.act(lambda: write(project.root, {"c.py": None}), call(project, "./tidy"))
        run(project, "echo mine = 1 >> a.py")

    assert story(project, other) == [
        ("external", "git", ["a.py"]),
        ("Bash", None, ["a.py"]),
        ("external", "git", ["b.py"]),
        ("Bash+external", None, ["c.py"]),
    ]


def test_a_merge_that_waits_for_its_hook_is_no_calls_work_and_hides_none(project, other):
    reached, go = (project.root.parent / name for name in ("reached", "go"))
    hook = ".git/hooks/pre-merge-commit"
    write(project.root, {hook: f"touch {reached}; until test -e {go}; do sleep 0.05; done"})
    action = project.begin(call(project, "./tidy"))

    with ThreadPoolExecutor() as person:
        person.submit(shell, project.root, f"chmod +x {hook}; git merge --no-ff other")
        try:
            until(reached.exists)
            write(project.root, {"c.py": None})
            project.run(project.calls.end_silently(action, Outcome()))
        finally:
            go.touch()

    assert story(project, other) == [
        ("Bash", None, ["c.py"]),
        ("external", "git", ["a.py", "b.py"]),
    ]


def test_a_lock_with_no_checkout_behind_it_hides_nothing(project):
    since = head(project)
    write(project.root, {".git/index.lock": ""})

    project.edit({"a.py": None})

    assert story(project, since) == [("edit", None, ["a.py"])]


COMMIT = f"{BREAK} && git commit -qam mine"
THEIRS = "sed -i 's/v1 = 1/v1 = 0/' a.py b.py && git commit -qam theirs"


def assert_only_its_own_line_is_the_sessions(project, since):
    state = project.runtime.state
    parts = {None: [], "git": []}
    for snapshot in state.snapshots.between(since, head(project)):
        for change in snapshot.changes:
            old, new = (state.blobs.get(e.blob).splitlines() for e in (change.before, change.after))
            parts[snapshot.arrival] += [(change.path, line) for line in new if line not in old]
    assert parts == {None: [("a.py", b"v9 = (")], "git": [("a.py", b"v1 = 0"), ("b.py", b"v1 = 0")]}
    assert "a.py" in project.stop()


@pytest.mark.parametrize(
    "merge",
    [
        "git merge side",
        "git merge --no-ff side",
        "git merge --squash side && git commit -m both",
        "git switch --detach side",
        "git rebase side",
    ],
)
def test_a_session_that_merges_its_own_commit_answers_for_it_and_not_for_a_colleagues(
    project, merge
):
    run(project, f"git worktree add -q ../side && cd ../side && {COMMIT}")
    shell(project.root.parent / "side", THEIRS)
    since = head(project)

    run(project, merge)

    assert_only_its_own_line_is_the_sessions(project, since)


def test_a_commit_stays_own_though_its_worktree_is_gone_and_somebody_has_rebased_it(project):
    run(project, f"git worktree add -q ../side; cd ../side; {COMMIT}; git worktree remove .")
    shell(project.root, f"git clone -q . ../hub; cd ../hub; {THEIRS}; git cherry-pick origin/side")
    project.restart()
    since = head(project)

    shell(project.root, "git pull -q ../hub main")

    assert_only_its_own_line_is_the_sessions(project, since)


def test_a_commit_and_a_pull_in_one_call_are_still_told_apart(project):
    shell(project.root, f"git clone -q . ../hub; cd ../hub; {THEIRS}")
    since = head(project)

    run(project, f"{COMMIT} && git pull -q --rebase ../hub main")

    assert_only_its_own_line_is_the_sessions(project, since)


@pytest.mark.parametrize("merge", ["git merge x", "git merge --squash x; git commit -m squashed"])
def test_a_person_who_merges_a_sessions_commit_does_not_take_it_over(project, merge):
    add = "mkdir new && touch new/n.py && git add new"
    run(project, f"git switch -qc x && {add} && {COMMIT} && git switch -")
    since = head(project)

    shell(project.root, merge)

    assert story(project, since) == [("external", None, ["a.py", "new", "new/n.py"])]
    assert "a.py" in project.stop()


def test_a_commit_arrives_if_a_person_made_it_or_its_session_has_ended(project):
    run(project, f"git switch -qc x && {COMMIT} && git switch -")
    project.run(project.runtime.sessions.end(project.session))
    project.session = project.run(project.runtime.sessions.join("python", "next"))
    run(project, "sleep 0", meanwhile=f"git worktree add -q ../x x; cd ../x; {THEIRS}")
    since = head(project)

    run(project, "git merge x")

    assert story(project, since) == [("Bash", "git", ["a.py", "b.py"])]
