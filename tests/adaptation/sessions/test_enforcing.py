"""Negative trends, and what enforce mode undoes when an agent stops."""

import json
import re

from tests.support.conduct import decided, settle, shell
from tests.support.projects import SHOP
from tests.support.trees import write

ENFORCE = 'mode = "enforce"\n'
MODULES = {f"m{n}.py": "x = 1\n" for n in range(6)}


def spoil(project, n, **options):
    shell(project, f"echo 'x = (' > m{n}.py", **options)
    project.wait()
    return shell(project, f"echo {n}", **options)


def broken(project):
    return [name for name in MODULES if (project.root / name).read_text() != MODULES[name]]


def test_advise_mode_warns_of_a_trend_once_and_undoes_nothing(watch):
    project = watch(MODULES, only=["syntax"], config="adaptation.trend = 2")

    heard = [spoil(project, n) for n in range(5)]

    assert ["negative trend" in text for text in heard] == [False, True, False, False, False]
    assert "undid" not in project.stop()
    assert len(broken(project)) == 5
    settle(project, project.runtime.sessions.end(project.session))
    assert decided(project) == [("warn", "trend", "applied", False)]


def test_enforce_mode_leaves_a_file_that_is_open_for_writing_and_says_why(watch):
    project = watch(MODULES, only=["syntax"], config=ENFORCE)
    spoil(project, 0)

    with (project.root / "m0.py").open("a"):
        assert "has open for writing" in project.stop()

    assert broken(project) == ["m0.py"]


def test_mending_something_meanwhile_is_no_trend(watch):
    project = watch(MODULES, only=["syntax"])
    spoil(project, 0)
    spoil(project, 1)
    shell(project, "echo 'x = 2' > m1.py")
    spoil(project, 2)
    spoil(project, 3)

    assert decided(project) == []


def test_enforce_mode_lets_only_mending_writes_through_during_a_trend(watch):
    project = watch(MODULES, only=["syntax"], config=ENFORCE + "adaptation.trend = 2")
    heard = [spoil(project, n) for n in range(4)]
    assert heard[-1].startswith("Knockon: paused for a negative trend.")
    assert len(broken(project)) == 4
    project.restart()

    refusal = shell(project, "echo hello > notes.txt")
    assert refusal.startswith("REFUSED")
    assert "until fewer than 2 of those calls have problems open" in refusal
    assert not shell(project, "cat m5.py").startswith("REFUSED")
    for n in range(3):
        assert not shell(project, f"echo 'x = 2' > m{n}.py").startswith("REFUSED")
    project.wait()

    assert not shell(project, "echo hello > notes.txt").startswith("REFUSED")
    assert decided(project)[1:] == [
        ("pause", "trend", "applied", True),
        ("resume", "trend", "applied", None),
    ]


def test_a_stop_undoes_regressions_newest_first_and_what_is_brought_back_stays(watch):
    project = watch(MODULES, only=["syntax"], config=ENFORCE)
    spoil(project, 0)
    shell(project, "echo kept > notes.txt")
    spoil(project, 1)
    assert broken(project) == ["m0.py", "m1.py"]

    told = project.stop()

    assert "Knockon undid a4, a1, since enforce mode" in told
    assert "- a1 (Bash: echo 'x = (' > m0.py) caused f1 (m0.py:1" in told
    assert broken(project) == []
    assert (project.root / "notes.txt").read_text() == "kept\n"
    assert project.stop() == ""
    assert decided(project) == [("rollback", "signal", "applied", True)] * 2

    for undo in re.findall(r"`knockon undo (a\d+)`", told):
        settle(project, project.runtime.undoer.undo(undo))
    assert "undid" not in project.stop()
    assert broken(project) == ["m0.py", "m1.py"]


def test_a_stop_leaves_others_changes_and_accepted_findings_alone(watch):
    project = watch(MODULES, only=["syntax"], config=ENFORCE)
    other = settle(project, project.runtime.sessions.join("python", "other"))
    spoil(project, 0)
    project.runtime.findings.accept(project.runtime.findings.live["f1"], "Meant")
    spoil(project, 1, session=other)
    write(project.root, {"m2.py": "x = (\n"})
    spoil(project, 3)

    project.stop()

    assert broken(project) == ["m0.py", "m1.py", "m2.py"]
    assert [kind for kind, *_ in decided(project)] == ["rollback"]


def test_a_stop_leaves_a_new_failing_test_and_a_deleted_one_alone(watch):
    config = ENFORCE + 'adaptation.undo_at = "low"'
    project = watch(only=["pytest", "integrity"], config=config)
    project.wait()
    project.edit({"tests/test_new.py": "def test_new():\n    assert 1 == 2\n"})
    project.edit({"tests/test_receipt.py": None})

    project.stop()

    assert {each["observer"] for each in project.findings()} == {"pytest"}
    assert "check-dropped" in {each.code for each in project.assess().reasons}
    assert decided(project) == []


def test_a_conflict_writes_nothing_and_is_escalated(watch):
    project = watch({"m.py": "x = 1\n"}, only=["syntax"], config=ENFORCE)
    project.edit({"m.py": "x = (1  # one\n"})
    project.wait()
    project.edit({"m.py": "x = (1  # two\n"})

    assert "It could not be undone. Did not undo a1, and nothing was written." in project.stop()
    assert "could not be undone" not in project.stop()
    assert (project.root / "m.py").read_text() == "x = (1  # two\n"
    assert decided(project) == [
        ("rollback", "signal", "refused", False),
        ("escalate", "signal", "applied", None),
    ]


def test_rollbacks_stop_at_their_cap(watch):
    project = watch(MODULES, only=["syntax"], config=ENFORCE + "adaptation.rollbacks = 1")
    spoil(project, 0)
    spoil(project, 1)

    assert "It was not undone, since `adaptation.rollbacks` allows 1." in project.stop()
    assert broken(project) == ["m0.py"]
    assert [each[:2] for each in decided(project)] == [
        ("rollback", "signal"),
        ("escalate", "limit"),
    ]


def test_run_undoes_a_plain_agents_calls_but_not_changes_that_may_be_the_users(make_project):
    project = make_project(SHOP | MODULES, only=["syntax"])
    agent = """echo 'x = (' > m0.py; knockon exec -- sh -c "echo 'x = (' > m1.py" """

    done = project.cli("run", "--json", "--mode", "enforce", "--", "sh", "-c", agent, code=1)

    assert broken(project) == ["m0.py"]
    assert "Knockon undid a2," in done.stderr
    assert "Knockon did not undo a1: a change outside any tool call may be yours." in done.stderr
    assert [each["state"] for each in json.loads(done.stdout)["findings"]].count("open") == 1
