"""The undo of a finding's guilty hunks, and the trial that comes before advice or enforcement."""

import pytest

from knockon.client.undo_request import UndoRequest
from knockon.errors import KnockonError
from knockon.history.details import action_details, finding_details
from tests.support.conduct import decided, shell
from tests.support.hunks import CALC, TOUCHED, module

ENFORCE = 'mode = "enforce"\n'
SPOILED = module(TOUCHED, f2="    x = 0\n    return x + 2\n")
UNPARSED = module(TOUCHED, f2="    x = (\n    return x + 2\n")


def undo(project, name, **options):
    request = UndoRequest(action=name, paths=options.pop("paths", ()))
    return project.run(project.runtime.undoer.undo(request, **options))


def details(project, name="f1"):
    catalog, history = project.runtime.state.catalog, project.parts.history
    return finding_details(catalog, catalog.finding(name), history.diff, history.hunk_diff)


def calc(project):
    return (project.root / "calc.py").read_text()


def test_undoing_a_finding_keeps_the_rest_of_the_action_which_can_still_be_undone(watch):
    project = watch(CALC, only=["syntax"])
    guilty = project.edit({"calc.py": UNPARSED, "new/notes.txt": "kept\n"})
    project.wait()
    project.edit({"calc.py": "# Later.\n" + UNPARSED})
    (cause,) = project.findings()[0]["causes"]
    assert cause["hunks"] == [{"path": "calc.py", "line": 16, "lines": [16]}]

    assert undo(project, "f1", dry_run=True).changes
    assert calc(project) == "# Later.\n" + UNPARSED
    done = undo(project, "f1")
    assert calc(project) == "# Later.\n" + module(TOUCHED)
    assert (project.root / "new/notes.txt").exists()
    catalog = project.runtime.state.catalog
    assert action_details(catalog, catalog.action(guilty))["undone_by"] == []

    redone = undo(project, done.action.id)
    assert calc(project) == "# Later.\n" + UNPARSED
    undo(project, redone.action.id)
    undo(project, guilty)
    assert calc(project) == "# Later.\n" + module()
    assert not (project.root / "new").exists()


def test_a_guilty_new_file_goes_and_its_neighbour_stays(watch):
    project = watch(CALC, only=["syntax"])
    project.edit({"new/bad.py": "x = (\n", "new/good.py": "x = 1\n", "other/bad.py": "y = (\n"})
    project.wait()

    done = [undo(project, name) for name in ("f1", "f2")]

    assert [path.name for path in (project.root / "new").iterdir()] == ["good.py"]
    assert not (project.root / "other").exists()
    assert [each.kept for each in done] == [(), ()]


def test_a_finding_with_nothing_to_take_back_says_why(watch):
    project = watch(CALC, only=["syntax"])
    project.edit({"calc.py": UNPARSED})
    project.wait()
    with pytest.raises(KnockonError, match="cannot be joined with actions or limited to paths"):
        undo(project, "f1", paths=("calc.py",))
    project.replace("calc.py", "x = (", "x = ((")
    assert undo(project, "f1").refusal == "Did not undo f1, and nothing was written."

    project.edit({"calc.py": module()})
    project.wait()

    assert undo(project, "f1").refusal == (
        "f1 is closed, so there is nothing to undo for it. See `knockon why f1`."
    )


def test_the_undo_is_advised_with_its_lines_only_while_its_trial_is_current(watch):
    project = watch(CALC, only=["pytest"])
    project.wait()
    action = project.edit({"calc.py": SPOILED.replace("x = 0", "x = 0  # ghp_" + "a1" * 12)})
    project.wait()

    assert project.feedback(action, 0).splitlines()[3:] == [
        "Guilty lines: calc.py:15.",
        "  -    x = abs(x)",
        "  +    x = 0  # [redacted]",
        f"Fix this, or take back only the lines behind f1: `{project.runtime.feedback.command} "
        f"undo f1`. Evidence: `{project.runtime.feedback.command} why f1`.",
    ]
    told = details(project)
    changed = [line for line in told["causes"][0]["diff"].splitlines()[3:] if line[0] in "+-"]
    assert changed == ["-    x = abs(x)", "+    x = 0  # [redacted]"]
    assert told["undo"] == ["knockon undo f1"]
    (signal,) = project.runtime.findings.signals.open.values()
    assert signal.response == "undo"

    relies = "import calc\n\n\ndef test_zero():\n    assert calc.f2(5) == 2\n"
    project.edit({"test_more.py": relies})
    assert details(project)["undo"] == []
    assert "has not been tried" in details(project)["undo_note"]
    project.wait()

    assert details(project)["undo"] == []
    assert details(project)["undo_note"].startswith(
        "An undo of the guilty lines is not advised. "
        "It would break test_more.py::test_zero (pytest)"
    )
    (signal,) = project.runtime.findings.signals.open.values()
    assert signal.response == "fix"


def test_an_undo_that_leads_back_to_a_checked_tree_is_advised_at_once(watch):
    quick = 'name = "rate"\nlayer = "immediate"\nkind = "tests"\nrun = "grep 1 rate.txt"\n'
    project = watch(CALC, only=["rate", "syntax"], config=f"[[observers.command]]\n{quick}")
    project.wait()

    heard = project.feedback(project.edit({"rate.txt": "2"}), 60)

    assert "take back only that call" in heard
    assert "undo a1`" in heard


def test_a_stop_waits_for_the_trial_so_that_it_can_advise_the_undo(watch):
    project = watch(CALC, only=["pytest"])
    project.edit({"calc.py": SPOILED})

    assert "take back only the lines behind f1" in project.stop()


def test_enforce_mode_takes_back_only_the_guilty_hunks(watch):
    project = watch(CALC, only=["syntax"], config=ENFORCE)
    project.edit({"calc.py": UNPARSED})

    told = project.stop()
    assert "Knockon undid part of a1, since" in told
    assert "Only the guilty lines were taken back: calc.py:15." in told
    assert calc(project) == module(TOUCHED)
    assert project.stop() == ""


def test_enforce_mode_makes_no_undo_that_breaks_a_check_of_another_observer(watch):
    files = {"lib.py": "def old():\n    return 1\n", "one.py": "from lib import old\n"}
    config = ENFORCE + '[[observers.command]]\nname = "named"\nrun = "grep -qf want.txt lib.py"\n'
    project = watch(files | {"want.txt": "def\n"}, only=["imports", "named"], config=config)
    project.wait()
    project.replace("lib.py", "old", "new")
    project.edit({"want.txt": "new\n"})

    assert "It could not be undone. It would break" in project.stop()
    assert "new" in (project.root / "lib.py").read_text()
    assert [each[:3] for each in decided(project)] == [
        ("rollback", "signal", "refused"),
        ("escalate", "signal", "applied"),
    ]


@pytest.mark.parametrize("argument", ["", "calc.py"])
def test_enforce_mode_spares_a_file_that_a_slow_script_did_not_name(watch, argument):
    files = CALC | {"job.sh": "sleep 2.1; echo '(' >> calc.py"}
    project = watch(files, only=["syntax"], config=ENFORCE)
    shell(project, f"sh job.sh {argument}")

    told = project.stop()

    assert ("A person may have saved calc.py while a1 ran." in told) == (not argument)
    assert calc(project).endswith("(\n") == (not argument)


NOTES = "Ask about (the rounding\n"
MOVES = {
    "a renamed file": ["mv notes.txt notes.py"],
    "a file from outside": ["mv ../outside.txt notes.py"],
    "cut and pasted at once": ["cat notes.txt >> calc.py; : > notes.txt"],
    "cut, and pasted later": [": > notes.txt", f"echo '{NOTES.strip()}' >> calc.py"],
}


@pytest.mark.parametrize("commands", MOVES.values(), ids=MOVES)
def test_enforce_mode_never_removes_what_a_call_only_moved(watch, commands):

    project = watch(CALC | {"notes.txt": NOTES}, only=["syntax"], config=ENFORCE)
    (project.root.parent / "outside.txt").write_text(NOTES)
    for command in commands:
        assert not shell(project, command).startswith("REFUSED")

    assert f"It would remove lines that a{len(commands)} only moved there." in project.stop()
    assert any(NOTES in path.read_text() for path in project.root.glob("*.py"))


def test_no_undo_is_advised_for_a_test_that_only_stopped_running(watch):
    cases = "import pytest\n\nimport data\n\n\n@pytest.mark.skipif(data.OFF, reason='Off')\n"
    files = {"data.py": "OFF = False\n", "test_data.py": cases + "def test_on():\n    pass\n"}
    project = watch(CALC | files, only=["pytest"])
    project.wait()
    project.edit({"data.py": "OFF = True\n", "calc.py": module(TOUCHED)})

    assert [finding["rule"] for finding in project.findings()] == ["vanished"]
    assert (details(project)["undo"], details(project)["undo_note"]) == ([], "")


@pytest.mark.parametrize("command", [*MOVES["a renamed file"], *MOVES["cut and pasted at once"]])
def test_half_of_a_move_is_neither_advised_nor_undone_unless_forced(watch, command):
    notes = f"{NOTES}and about the tax,\nbefore the next release\n"
    check = '[[observers.command]]\nname = "own"\nkind = "tests"\nrun = "! grep tax *.py"\n'
    project = watch(CALC | {"notes.txt": notes}, only=["own"], config=check)
    project.wait()
    shell(project, command)
    project.wait()

    objection = "It would remove lines that a1 only moved there."
    assert details(project)["undo"] == []
    assert details(project)["undo_note"].endswith(objection)
    assert undo(project, "f1").refusal == (
        f"Did not undo f1. {objection} "
        "`knockon undo a1` moves them back; to remove them, add --force."
    )
    forced = UndoRequest(action="f1", force=True)
    assert project.run(project.runtime.undoer.undo(forced, dry_run=True)).changes
    undo(project, "a1")
    assert (project.root / "notes.txt").read_text() == notes
