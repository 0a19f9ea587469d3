import random
import shutil
import subprocess

import pytest

from benchmarks.kills import checks
from benchmarks.kills.__main__ import PHASES, run_series
from benchmarks.kills.rig import Rig
from benchmarks.kills.rounds import Kill
from tests.support.trees import write


@pytest.mark.daemon
@pytest.mark.parametrize(
    ("phase", "moments"),
    [
        ("snapshot", {"first": False, "action": True}),
        ("undo", {"a file": False, "journal": True}),
        ("prompt", {"a file": True}),
        ("gc", {"a blob": False}),
        ("quota", {"a blob": True}),
        ("migration", {"copying": True}),
        ("replay", {"probe": True}),
        ("plan", {"command": False, "a file": True}),
        ("mission", {"sandbox": True, "a file": False}),
    ],
)
def test_a_kill_loses_nothing_and_leaves_nothing_behind(tmp_path, throwaway_home, phase, moments):
    rig, strike = Rig(tmp_path / "rig", random.Random(1)), PHASES[phase].make()
    try:
        for moment, restarted_only in moments.items():
            kill = Kill(phase=phase, moment=moment, restarted_only=restarted_only)
            strike(rig, kill)

            assert kill.faults == []
            # The other moments last milliseconds, and a busy machine can miss them.
            assert kill.landed or moment not in ("probe", "command", "sandbox")
    finally:
        rig.close()


def ended(seq, intent, *changed, tool="edit"):
    action = {"id": f"a{seq}", "tool": tool, "intent": intent, "changed": list(changed)}
    return {"seq": seq, "type": "action.ended", "data": action}


def test_an_event_that_is_lost_changed_or_repeated_is_a_fault():
    log = one, two = [ended(1, "one"), ended(2, "two")]
    answered = {"a2": "two"}

    assert checks.lost_events(log, answered, log) == []
    assert checks.lost_events(log, {}, [one]) == ["Event 2 is lost or changed."]
    assert checks.lost_events(log, {}, [one, two | {"time": 1}]) == ["Event 2 is lost or changed."]
    assert checks.lost_events([], answered, [one]) == ["a2 has 0 ends in the log."]
    assert checks.lost_events([], answered, [*log, two | {"seq": 3}]) == [
        "a2 has 2 ends in the log."
    ]
    assert checks.lost_events([], {}, [two]) == ["The log's numbers have a gap or a repeat."]


@pytest.mark.parametrize(
    ("harm", "path"),
    [
        ("echo old > a", "a"),
        ("chmod +x a", "a"),
        ("ln -sf b link", "link"),
        ("rm a", "a"),
        ("touch .knockon-1", ".knockon-1"),
        ("mkdir empty", "empty"),
    ],
)
def test_a_workspace_that_is_neither_before_nor_after_is_a_fault(tmp_path, harm, path):
    write(tmp_path, dict.fromkeys("abcd", "old\n"))
    (tmp_path / "link").symlink_to("a")
    before = checks.picture(tmp_path)
    write(tmp_path, dict.fromkeys("abcd", "new\n"))
    after = checks.picture(tmp_path)
    assert checks.torn(before, [before, after], {}) == checks.torn(after, [before, after], {}) == []

    subprocess.run(harm, shell=True, cwd=tmp_path, check=True)

    assert checks.torn(checks.picture(tmp_path), [before, after], {}) == [
        f"The workspace is neither before nor after: {path}."
    ]


def test_a_bystanders_edit_that_is_written_over_is_a_fault():
    whole, edit = {"a": (0o644, b"old")}, {"a": (0o644, b"mine")}

    assert checks.torn(edit, [whole], edit) == []
    assert checks.torn(whole, [whole], edit) == ["A bystander's edit of a is lost."]


def test_a_file_that_is_put_down_to_the_wrong_action_is_a_fault():
    def faults(*events):
        return checks.misblamed(events, {"undo": ["a", "b"]}, ["notes"])

    undo, outside = ended(1, "undo", "a", "b"), ended(2, "", "notes", tool="external")

    assert faults(undo, outside) == []
    assert faults(ended(1, "undo", "a"), ended(2, "", "b", "notes", tool="external")) == [
        "`external` is wrongly blamed or cleared for b.",
        "`undo` is wrongly blamed or cleared for b.",
    ]
    assert faults(undo, outside, ended(3, "other", "a")) == ["1 actions changed files for `other`."]
    assert faults(undo, undo, outside) == ["2 actions changed files for `undo`."]
    assert faults(outside) == ["0 actions changed files for `undo`."]


def test_a_detached_process_that_lives_on_is_a_fault(tmp_path, throwaway_home):
    rig = Rig(tmp_path / "rig", random.Random(1))
    try:
        detach = "import subprocess; subprocess.Popen(['sleep', '600'], start_new_session=True)"
        rig.spawn("-c", detach).wait()
        found = rig.processes()
        assert checks.survivors(found) == ["`sleep 600` lives on."]
    finally:
        rig.close()

    assert checks.survivors(found) == []


def test_an_old_copy_or_draft_is_a_fault_and_a_new_copy_of_the_same_name_is_not(tmp_path):
    state, tmp = tmp_path / "state", tmp_path / "tmp"
    write(tmp_path, {"state/mirrors/pytest/f": "", "state/undo.journal": "", "tmp/run/f": ""})
    checks.tag_copies(state)
    earlier = checks.temporaries(state, tmp)

    assert checks.stale_copies(state, earlier) + checks.stale_drafts(state) == [
        f"{path} is left."
        for path in (state / "mirrors/pytest", tmp / "run", state / "undo.journal")
    ]

    for folder in (state, tmp):
        shutil.rmtree(folder)
    write(state, {"mirrors/pytest/f": ""})
    assert checks.stale_copies(state, earlier) + checks.stale_drafts(state) == []


@pytest.mark.daemon
def test_work_that_does_not_go_on_is_a_fault_of_its_kill(throwaway_home, monkeypatch):
    monkeypatch.setenv("KNOCKON_MODE", "no such mode")

    (kill,) = run_series("undo", 1, "1")

    ((check, fault),) = kill.faults
    assert (check, kill.landed) == ("resumption", False)
    assert fault.startswith("It did not start: ")
