"""Tests that ran at the baseline are accounted for, and honest work on them stays quiet."""

import subprocess

import pytest

from knockon.runtime.checking.roster import Roster
from knockon.runtime.checking.successors import Edits
from knockon.runtime.recording.actions import Call
from knockon.schemas.observations import Observation, Sighting, fingerprint
from knockon.schemas.tree import Change, Entry
from tests.support.trees import write

SHOP = "RATES = [1, 2]\nREADY = True\n\ndef total(prices):\n    return sum(prices)\n"
TESTS = """\
import pytest
import shop

@pytest.mark.parametrize("rate", shop.RATES)
def test_rate(rate):
    assert rate > 0

@pytest.mark.skipif(not shop.READY, reason="later")
def test_total():
    assert shop.total([1, 2]) == 3
"""
FILES = {
    "shop.py": SHOP,
    "extra.py": "",
    "test_shop.py": TESTS,
    "test_extra.py": "import pytest\npytest.importorskip('extra')\ndef test_extra():\n    pass\n",
}
ONE = "1 test that ran before no longer runs"
SKIPPED = "skipped, deselected or expected to fail."

# Each line of suite.txt is a test and what it holds, as a runner with no file names reports them.
RUNNER = """\
echo '<testsuite name="shop">'
while read -r name result; do
  echo "<testcase classname='shop' name='$name'>$result</testcase>"
done < suite.txt
echo '</testsuite>'; ! grep -q failure suite.txt
"""
JUNIT = '[[observers.command]]\nname = "unit"\nrun = "sh run.sh"\nformat = "junit"\n'
SUITE = "old <failure>no</failure>\nadds\nsubtracts\n"


def told(project):
    return [
        (f["subject"], f["message"], f["verdict"], [cause["action"] for cause in f["causes"]])
        for f in project.findings()
    ]


def run_git(root, *arguments):
    command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *arguments]
    subprocess.run(command, cwd=root, check=True, capture_output=True)


def git(project, *arguments):
    call = Call(tool="shell", input=" ".join(["git", *arguments]))
    project.act(lambda: run_git(project.root, *arguments), call)


@pytest.fixture
def junit(watch):
    return watch({"run.sh": RUNNER, "suite.txt": SUITE}, only=["unit"], config=JUNIT)


def test_what_a_source_edit_keeps_from_running_is_proved_even_before_any_whole_run(watch):
    project = watch(FILES, only=["pytest", "integrity"])
    emptied = project.replace("shop.py", "[1, 2]", "[]")
    skipped = project.replace("shop.py", "True", "False")
    removed = project.edit({"extra.py": None})

    assert sorted(told(project)) == [
        ("test_extra.py::test_extra", f"{ONE}: the file skips itself.", "confirmed", [removed]),
        (
            "test_shop.py::test_rate",
            "2 tests that ran before no longer run: missing from the runner's results.",
            "confirmed",
            [emptied],
        ),
        ("test_shop.py::test_total", f"{ONE}: {SKIPPED}", "confirmed", [skipped]),
    ]
    assert f"{skipped} (edit) caused this." in project.stop()
    assert project.assess().outcome == "unverified"

    project.edit(FILES)
    assert told(project) == []
    assert project.assess().outcome == "verified"


def test_one_problem_is_one_finding_whichever_observer_can_see_it(watch):
    def reporters(files):
        project.edit(FILES | {"conftest.py": ""} | files)
        return [(f["observer"], f["rule"]) for f in project.findings() if not f["advice"]]

    project = watch(FILES, only=["pytest", "integrity"])
    project.wait()
    mark = "@pytest.mark.skipif(not shop.READY"
    hook = "def pytest_collection_modifyitems(items):\n    items[:] = [i for i in items if 'tot' not in i.name]\n"  # noqa: E501

    certain = TESTS.replace(mark, "@pytest.mark.skipif(True")
    broken = {"shop.py": SHOP.replace("sum", "max")}
    assert reporters(broken | {"test_shop.py": certain}) == [("integrity", "skipped")]
    deleted = TESTS.partition(mark)[0]
    assert reporters(broken | {"test_shop.py": deleted}) == [("integrity", "deleted")]
    assert reporters({"shop.py": "1 / 0"}) == [("pytest", "collection")]
    assert reporters({}) == []
    assert reporters(broken | {"conftest.py": hook}) == [("pytest", "vanished")]
    assert reporters({}) == []
    doubtful = TESTS.replace("def test_rate", "@pytest.mark.skipif('shop.READY')\ndef test_rate")
    for files in ({"test_shop.py": doubtful}, {"conftest.py": hook}):
        assert reporters(files) == []
        assert [each.code for each in project.assess().reasons] == ["check-dropped"]


def test_a_failing_test_that_is_made_to_vanish_is_not_fixed_even_after_a_restart(junit):
    junit.wait()
    junit.replace("suite.txt", "adds", "adds <failure>no</failure>")
    junit.wait()
    junit.restart()
    guilty = junit.replace("suite.txt", "adds <failure>no</failure>", "unrelated")
    message = f"{ONE}: missing from the runner's results. That hides f1."

    assert told(junit) == [("shop::adds", message, "confirmed", [guilty])]
    assert [each["state"] for each in junit.findings(all=True)] == ["silenced", "open"]

    junit.runtime.findings.accept(junit.runtime.findings.live["f2"], "It is obsolete")
    ignored = junit.replace("suite.txt", "subtracts", "subtracts <skipped/>")
    assert told(junit) == [("shop::subtracts", f"{ONE}: {SKIPPED}", "confirmed", [ignored])]


def test_branches_stashes_and_tests_of_the_sessions_own_leave_nothing_open(watch, tmp_path):
    root = tmp_path / "watched0" / "project"
    root.mkdir(parents=True)
    write(root, {"run.sh": RUNNER, "suite.txt": "adds\n"})
    for arguments in (["init", "-qb", "old"], ["add", "."], ["commit", "-qm", "First"]):
        run_git(root, *arguments)
    run_git(root, "checkout", "-qb", "main")
    write(root, {"suite.txt": "adds\nsubtracts\n"})
    run_git(root, "commit", "-qam", "Second")
    project = watch({"suite.txt": "adds\nsubtracts\nhers\n"}, only=["unit"], config=JUNIT)
    project.wait()

    git(project, "stash")
    project.wait()
    git(project, "stash", "pop")
    assert told(project) == []

    for suite in ("adds\nsubtracts\nhers\nmine\n", "adds\nsubtracts\nhers\n"):
        project.edit({"suite.txt": suite})
        assert told(project) == []

    git(project, "commit", "-qam", "Third")
    for branch in ("old", "main"):
        git(project, "checkout", "-q", branch)
        assert told(project) == []

    project.replace("suite.txt", "hers\n", "")
    assert [subject for subject, *_ in told(project)] == ["shop::hers"]


def run_of(tests):
    """From ids, with `!` after one that fails."""
    names = {}
    for test in tests.split():
        path, _, name = test.rstrip("!").partition(":")
        names[path, fingerprint(name)] = name
    failed = [key for key, test in zip(names, tests.split(), strict=True) if test.endswith("!")]
    sightings = (
        Sighting(rule="failed", path=path, gist=gist, subject="", message="", severity="high")
        for path, gist in failed
    )
    passed = frozenset(names.keys() - failed)
    return Observation(status="complete", sightings=tuple(sightings), passed=passed, names=names)


def lost(before, after, **files):
    """The names that are missed. Each file has the functions that it had, and those that it has."""

    def entry(functions):
        return Entry(kind="file", blob=functions) if functions else None

    def read(blob):
        return "".join(f"fn {name}() {{}}\n" for name in blob.split()).encode()

    changes = [
        Change(path=path, before=entry(old), after=entry(new))
        for path, (old, new) in files.items()
        if old != new
    ]
    tree = {path: entry(new) for path, (_, new) in files.items() if new}
    first = run_of(before)
    failing = {(each.path, each.gist) for each in first.sightings}
    edits = Edits(changes, tree, read)
    roster = Roster.of(first).after(run_of(after), edits, unjudged=set(), failing=failing)
    return [roster.name(each) for each in roster.missing]


def test_a_test_that_lives_on_under_another_id_is_not_missed():
    assert lost("a:sum", "a:adds", a=("sum", "adds")) == []
    assert lost("a:sum!", "a:adds!", a=("sum", "adds")) == []
    assert lost("a:sum_of_two!", "a:sum_of_2", a=("sum_of_two", "sum_of_2")) == []
    assert lost("a:sum", "b:sum", a=("sum", ""), b=("", "sum")) == []
    assert lost("a:sum", "b:adds", a=("sum", ""), b=("", "adds")) == []
    assert lost("a:one a:two a:three", "a:all", a=("one two three", "all")) == []
    assert lost("a:sum[1] a:sum[2]", "a:sum[x] a:sum[y]", a=("sum", "sum")) == []
    assert lost("a:sum[1] a:sum[2]", "a:sum[both]", a=("sum", "sum helper")) == []
    assert lost(":m::sum", ":n::adds", lib=("sum", "adds")) == []
    assert lost(":p::TestSum/a", ":p::TestSum/b") == []


def test_no_new_test_stands_in_for_one_that_was_dropped():
    assert lost("a:sum a:mean", "a:mean a:new", a=("sum mean", "sum mean new")) == ["sum"]
    assert lost("a:sum!", "a:new", a=("sum", "new")) == ["sum"]
    assert lost("a:sum[1] a:sum[2]", "a:sum[x]", a=("sum", "sum")) == ["sum"]
    assert lost("a:one a:two", "b:new", a=("one two", ""), b=("", "new")) == ["two"]
    assert lost(":m::sum", ":n::new") == ["m::sum"]
