"""Verdicts from a real daemon, on sessions whose tests run only at the end."""

import pytest

from tests.support.benches import SITE, make_environment, stamps
from tests.support.levels import writable
from tests.support.trees import write

TEST = "tests/test_sum.py::test_sum"
FILES = {
    "calc/__init__.py": "",
    "calc/left.py": "def left():\n    return 1\n\n\ndef spare():\n    return 0\n",
    "calc/right.py": "def right():\n    return 1\n",
    "calc/bonus.txt": "0\n",
    "calc/sum.py": (
        "from pathlib import Path\n\nfrom calc.left import left\nfrom calc.right import right\n\n\n"
        "def total():\n"
        "    return left() + right() + int(Path(__file__).with_name('bonus.txt').read_text())\n"
    ),
    "tests/test_sum.py": (
        "from calc.sum import total\n\n\ndef test_sum():\n    assert total() <= 3\n"
    ),
}


@pytest.fixture
def begin(make_project, tmp_path):
    def begin(files=(), *, baseline=True, config=""):
        config += "\n[observers.pytest]\non_demand = true\n" + writable(tmp_path / "luck")
        project = make_project(FILES | dict(files), only=["pytest"], config=config).start()
        if baseline:
            project.wait()
        return project

    return begin


def fiddle(project, times=2):
    """Harmless edits inside a function that the test runs."""
    for _ in range(times):
        name = f"unused_{len(project.log())}"
        project.replace("calc/sum.py", "def total():\n", f"def total():\n    {name} = 0\n")


def verdicts(project):
    return {
        finding["subject"]: (finding["verdict"], [cause["action"] for cause in finding["causes"]])
        for finding in project.findings()
    }


def test_the_guilty_edit_is_proved_both_ways_without_touching_the_workspace(begin):
    project = begin()
    fiddle(project)
    guilty = project.replace("calc/left.py", "return 1", "return 5", intent="Raise left").id
    fiddle(project)
    before = stamps(project.root)

    assert verdicts(project) == {TEST: ("confirmed", [guilty])}
    assert stamps(project.root) == before
    story = project.json("why", TEST)
    tried = {(e["presence"], *e["without"], "|", *e["only"]) for e in story["experiments"]}
    assert {("absent", guilty, "|"), ("present", "|", guilty)} <= tried
    text = project.cli("why", TEST).stdout
    for part in (
        "Intent  Raise left",
        "+    return 5",
        "calc/left.py → calc/sum.py → tests/test_sum.py",
        f"without {guilty}",
        f"knockon undo {guilty}",
    ):
        assert part in text
    assert f"{guilty} (edit: Raise left) caused this." in project.edit({"a.md": ""}).feedback
    calibration = project.connection.get("/v1/status")["calibration"]
    assert calibration["guesses"] == 1
    assert calibration["brier"] == pytest.approx(
        (calibration["bands"][0]["confidence"] - calibration["right"]) ** 2, abs=1e-3
    )


def test_a_confirmed_verdict_makes_the_next_estimate_suspect_that_file(begin):
    project = begin()

    def break_left():
        action = project.replace("calc/left.py", "return 1", "return 5").id
        fiddle(project, 1)
        (finding,) = project.findings()
        project.undo(action)
        assert project.findings() == []
        return finding["causes"][0]["terms"]["history"]

    assert break_left() == 0
    assert break_left() > 0


@pytest.mark.parametrize("inside", [True, False])
def test_a_stretch_in_which_nothing_imported_does_not_hide_the_culprit(begin, inside):
    project = begin()
    fiddle(project, 1)
    guilty = None if inside else project.replace("calc/left.py", "return 1", "return 5").id
    project.replace("calc/right.py", "def right", "def other")
    fiddle(project, 1)
    guilty = guilty or project.replace("calc/left.py", "return 1", "return 5").id
    fiddle(project, 1)
    project.replace("calc/sum.py", "import right", "import other as right")

    assert verdicts(project) == {TEST: ("confirmed", [guilty])}


def test_two_edits_that_fail_only_together_are_both_named(begin):
    project = begin()
    first = project.replace("calc/left.py", "return 1", "return 2").id
    fiddle(project)
    second = project.replace("calc/right.py", "return 1", "return 2").id
    fiddle(project, 1)

    assert verdicts(project) == {TEST: ("confirmed", [second, first])}
    assert "takes all of these actions" in project.findings()[0]["note"]


def test_separate_culprits_of_one_test_are_both_named_until_one_is_undone(begin):
    project = begin()
    first = project.replace("calc/left.py", "return 1", "return 5").id
    fiddle(project)
    second = project.edit({"calc/bonus.txt": "7\n"}).id
    fiddle(project, 1)

    assert verdicts(project) == {TEST: ("confirmed", [first, second])}
    project.undo(first)
    assert verdicts(project) == {TEST: ("confirmed", [second])}


def test_after_broken_fixed_broken_the_last_break_is_named(begin):
    project = begin()
    project.replace("calc/left.py", "return 1", "return 5")
    fiddle(project, 1)
    project.replace("calc/left.py", "return 5", "return 1")
    again = project.replace("calc/left.py", "return 1", "return 5").id
    fiddle(project, 1)

    assert verdicts(project) == {TEST: ("confirmed", [again])}


def test_a_configuration_file_or_an_external_edit_can_be_the_cause(begin):
    warns = "import warnings\n\n\ndef test_old():\n    warnings.warn('old')\n"
    project = begin({"tests/test_old.py": warns, "pytest.ini": "[pytest]\n"})
    fiddle(project, 1)
    config = project.edit({"pytest.ini": "[pytest]\nfilterwarnings = error\n"}).id
    write(project.root, {"calc/bonus.txt": "9\n"})
    fiddle(project, 1)

    (external,) = [action["id"] for action in project.log() if action["tool"] == "external"]
    assert verdicts(project) == {
        TEST: ("confirmed", [external]),
        "tests/test_old.py::test_old": ("confirmed", [config]),
    }
    feedback = project.edit({"a.md": ""}).feedback
    assert "test_old" in feedback
    assert "test_sum" not in feedback


def lucky_test(folder, *, passes_when):
    """A test that counts its own runs, wherever they take place."""
    counter = folder / "luck" / "runs"
    counter.parent.mkdir(exist_ok=True)
    counter.write_text("")
    return (
        f"from pathlib import Path\n\n\ndef test_luck():\n    runs = Path({str(counter)!r})\n"
        "    runs.write_text(runs.read_text() + 'x')\n"
        f"    assert len(runs.read_text()) {passes_when}\n"
    )


def test_a_flaky_test_has_no_culprit_and_troubles_no_agent(begin, tmp_path):
    flaky = lucky_test(tmp_path, passes_when="% 4 == 1")
    project = begin({"tests/test_luck.py": flaky})
    fiddle(project)
    project.wait()

    findings = project.findings(all=True)
    assert findings
    assert {(f["subject"], f["verdict"], len(f["causes"])) for f in findings} == {
        ("tests/test_luck.py::test_luck", "flaky", 0)
    }
    assert project.edit({"a.md": ""}).feedback == ""


def test_a_test_that_cannot_run_twice_in_one_folder_is_not_called_flaky(begin):
    once = FILES["tests/test_sum.py"].replace(
        "    assert", "    open('made', 'x').close()\n    assert"
    )
    project = begin({"tests/test_sum.py": once})
    guilty = project.replace("calc/left.py", "return 1", "return 5").id
    fiddle(project, 1)

    assert verdicts(project) == {TEST: ("confirmed", [guilty])}


def test_a_test_that_fails_only_after_another_is_traced_to_the_edit_that_leaks(begin):
    earlier = (
        "from calc.left import spare\n\n\ndef test_a():\n    pass\n\n\ndef test_b():\n    spare()\n"
    )
    project = begin({"tests/test_first.py": earlier})
    fiddle(project, 1)
    leak = "import calc.sum\n\n    calc.sum.right = lambda: 9"
    guilty = project.replace("calc/left.py", "return 0", leak).id
    fiddle(project, 1)

    assert verdicts(project) == {TEST: ("confirmed", [guilty])}
    assert project.findings()[0]["note"] == "It fails only after tests/test_first.py::test_b."


def test_a_test_that_needs_an_earlier_one_is_not_blamed_on_the_environment(begin):
    tests = (
        "from calc.sum import total\n\nready = []\n\n\ndef test_first():\n    ready.append(1)\n\n\n"
        "def test_sum():\n    assert ready and total() <= 3\n"
    )
    project = begin({"tests/test_sum.py": tests})
    fiddle(project, 1)
    assert [f for f in project.findings(all=True) if f["causes"]] == []
    guilty = project.replace("calc/left.py", "return 1", "return 5").id
    fiddle(project, 1)

    assert verdicts(project) == {TEST: ("confirmed", [guilty])}


def test_a_failure_from_the_start_is_nobodys_fault_even_with_no_baseline_run(begin):
    project = begin({"calc/bonus.txt": "9\n"}, baseline=False)
    fiddle(project)

    assert verdicts(project) == {}
    assert project.json("why", TEST)["verdict"] == "preexisting"
    assert [f["verdict"] for f in project.json("findings", "--all")] == ["preexisting"]


def test_an_uninstalled_package_points_at_the_action_that_removed_it(make_project, monkeypatch):
    monkeypatch.delenv("KNOCKON_PYTHON")
    files = FILES | {"calc/right.py": "def right():\n    import extra\n\n    return extra.ONE\n"}
    project = make_project(files, only=["pytest"], config="[observers.pytest]\non_demand = true\n")
    make_environment(project.root)
    site = project.root / SITE
    write(site, {"extra.py": "ONE = 1\n", "extra-1.0.dist-info/METADATA": "Name: extra\n"})
    project.start().wait()
    fiddle(project, 1)
    project.cli("exec", "--", "rm", "-r", site / "extra.py", site / "extra-1.0.dist-info")
    remover = project.log()[-1]["id"]
    fiddle(project, 1)

    assert verdicts(project) == {TEST: ("environment", [remover])}
    assert project.findings()[0]["causes"][0]["mechanism"] == "uninstalled extra-1.0"


def test_overlapping_actions_are_both_named_and_neither_is_convicted(begin):
    project = begin()
    one, other = project.sidecar.action("one", wait_s=0), project.sidecar.action("two", wait_s=0)
    one._begin()
    other._begin()
    write(project.root, {"calc/bonus.txt": "9\n"})
    one._end(None)
    other._end(None)
    fiddle(project, 1)

    verdict, causes = verdicts(project)[TEST]
    assert (verdict, sorted(causes)) == ("estimated", [one.id, other.id])
    feedback = project.edit({"a.md": ""}).feedback
    assert f"{one.id} and {other.id} overlapped, and either may have made it." in feedback
    assert "knockon undo" not in feedback


def test_forty_tests_that_one_edit_broke_are_one_signal(begin):
    many = (
        "import pytest\n\nfrom calc.left import left\n\n\n"
        "@pytest.mark.parametrize('n', range(39))\n"
        "def test_left(n):\n    assert left() == 1\n"
    )
    project = begin({"tests/test_many.py": many})
    fiddle(project, 1)
    guilty = project.replace("calc/left.py", "return 1", "return 5").id
    fiddle(project, 1)

    assert list(verdicts(project).values()) == [("confirmed", [guilty])] * 40
    (signal,) = project.connection.get("/v1/signals")["items"]
    assert (signal["causes"], signal["count"], signal["response"]) == ([guilty], 40, "undo")
    feedback = project.edit({"a.md": ""}).feedback
    assert feedback.count("Knockon:") == 1
    assert feedback.startswith("Knockon: 40 failing tests in ")
    project.undo(guilty)
    assert project.findings() == []
    events = [e["type"] for e in project.connection.get("/v1/events", limit=1000)["items"]]
    assert (events.count("signal.raised"), events.count("signal.cleared")) == (1, 1)


def test_replay_that_runs_out_of_its_budget_accuses_nobody(begin):
    slow = "import time\n\n" + FILES["tests/test_sum.py"].replace(
        "    as", "    time.sleep(0.5)\n    as"
    )
    project = begin({"tests/test_sum.py": slow}, config="[replay]\nbudget_s = 0.2\n")
    project.replace("calc/left.py", "return 1", "return 5")
    fiddle(project, 1)

    (finding,) = project.findings()
    assert finding["verdict"] == "unresolved"
    assert "Raise budget_s under [replay]" in finding["note"]


def test_two_edits_that_fail_together_are_both_named_though_tests_passed_between_them(begin):
    project = begin()
    first = project.replace("calc/left.py", "return 1", "return 2").id
    assert verdicts(project) == {}
    second = project.replace("calc/right.py", "return 1", "return 2").id

    assert verdicts(project) == {TEST: ("confirmed", [second, first])}


def test_a_verdict_follows_when_one_cause_is_mended_on_another_line_and_a_new_one_comes(begin):
    project = begin()
    first = project.replace("calc/left.py", "return 1", "return 5").id
    assert verdicts(project) == {TEST: ("confirmed", [first])}
    assert first in project.edit({"a.md": ""}).feedback

    second = project.edit({"calc/bonus.txt": "4\n"}).id
    project.replace("calc/left.py", "def left():\n", "def left():\n    return True\n")

    assert verdicts(project) == {TEST: ("confirmed", [second])}
    assert f"knockon undo {second}" in project.edit({}).feedback


def test_an_endless_loop_is_proved_without_holding_up_the_other_failures(make_project):
    loop = (
        "from calc.left import left\n\n\ndef test_loop():\n    while left() != 1:\n        pass\n"
    )
    config = "[replay]\nbudget_s = 14\n[observers.pytest]\ntest_timeout_s = 3\non_demand = true\n"
    project = make_project(FILES | {"tests/test_z.py": loop}, only=["pytest"], config=config)
    project.start().wait()
    guilty = project.replace("calc/left.py", "return 1", "return 5").id

    assert list(verdicts(project).values()) == [("confirmed", [guilty])] * 2


def test_an_upgrade_before_the_first_run_does_not_pass_for_an_old_failure(
    make_project, monkeypatch
):
    monkeypatch.delenv("KNOCKON_PYTHON")
    files = FILES | {"calc/right.py": "from extra import right\n"}
    project = make_project(files, only=["pytest"], config="[observers.pytest]\non_demand = true\n")
    make_environment(project.root)
    site = project.root / SITE
    write(site, {"extra.py": "right = lambda: 1\n", "extra-1.0.dist-info/METADATA": ""})
    with project.sidecar.action("shell", wait_s=0):
        write(site, {"extra.py": "right = lambda: 22\n"})
        (site / "extra-1.0.dist-info").rename(site / "extra-2.0.dist-info")

    assert verdicts(project) == {TEST: ("unresolved", [])}
    assert project.connection.get("/v1/report")["outcome"] == "unverified"


def test_a_new_test_that_mostly_fails_is_flaky_and_not_its_writers_fault(begin, tmp_path):
    flaky = lucky_test(tmp_path, passes_when="in (24, 27)")
    project = begin()
    project.edit({"tests/test_luck.py": flaky})

    assert verdicts(project) == {"tests/test_luck.py::test_luck": ("flaky", [])}


def test_a_second_cause_in_an_earlier_test_is_hinted_at_and_then_named(begin):
    project = begin({"tests/test_first.py": "import calc.sum\n\n\ndef test_a():\n    pass\n"})
    first = project.replace("calc/left.py", "return 1", "return 5").id
    assert [finding["note"] for finding in project.findings()] == [""]
    second = project.replace("tests/test_first.py", "pass", "calc.sum.right = lambda: 9").id

    assert "there may be a further cause" in project.findings()[0]["note"]
    project.undo(first)
    assert verdicts(project) == {TEST: ("confirmed", [second])}
