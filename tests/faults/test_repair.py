import os
import random

import pytest

from knockon.daemon.repair import repair_state
from knockon.errors import NotFoundError
from knockon.maintenance.repair.rebuild import PARTLY_LOST
from knockon.schemas.missions import Mission
from knockon.store.integrity import refuse_truncated
from knockon.store.sqlite import DamagedError
from tests.faults.damage import PAGE, garble_events, overwrite, stored_events

LINES = "".join(f"line {number}\n" for number in range(30))


def repair_after(project, damage):
    """Stop, damage the log, repair it, and start again. Returns the account of the repair."""
    state, repairs = project.runtime.state, []

    def meanwhile():
        damage(state.folder / "log.sqlite")
        repairs.append(repair_state(state.workspace, state.folder))

    project.restart(meanwhile)
    return repairs[0].log


def undo(project, action, **options):
    return project.run(project.runtime.undoer.undo(action, **options))


def about(action):
    return lambda event: action in (event["data"].get("id"), *event["data"].get("actions", ()))


def test_a_log_with_a_garbage_header_comes_back_whole_under_its_own_name(watch):
    project = watch({"a.txt": LINES}, only=[])
    action = project.replace("a.txt", "line 3\n", "three\n")
    store, before, damaged = project.runtime.state.log.uuid, [], []

    def damage(file):
        before.extend(stored_events(file))
        overwrite(file, 0, b"\xff" * 200)
        damaged.append(file.read_bytes())

    done = repair_after(project, damage)

    folder = project.runtime.state.folder
    assert (done.events, done.lost_events, done.end_unknown) == (len(before), (), False)
    assert project.runtime.state.log.uuid == store
    assert [e.time for e in project.runtime.state.log.after(0)][: len(before)] == [
        e["time"] for e in before
    ]
    assert [(folder / done.kept_in / "log.sqlite").read_bytes()] == damaged
    assert not undo(project, action).refusal
    assert (project.root / "a.txt").read_text() == LINES


def test_work_whose_record_is_lost_is_kept_by_every_undo_and_its_id_is_not_used_again(watch):
    project = watch({"a.txt": LINES}, only=[])
    made = project.edit({"new.txt": "draft\n"})
    first = project.replace("a.txt", "line 3\n", "three\n")
    lost = project.edit(
        {"a.txt": LINES.replace("line 3\n", "three\n") + "lost\n", "new.txt": "precious\n"}
    )
    last = project.replace("a.txt", "line 9\n", "nine\n")
    store, garbled = project.runtime.state.log.uuid, []

    done = repair_after(project, lambda file: garbled.extend(garble_events(file, about(lost))))

    assert [n for first, last in done.lost_events for n in range(first, last + 1)] == garbled
    assert (done.lost_actions, done.lost_snapshots) == (((3, 3),), ((4, 4),))
    assert store != done.store == project.runtime.state.log.uuid
    assert undo(project, lost).refusal == "a3 has no recorded changes to undo."
    assert [conflict.path for conflict in undo(project, made).conflicts] == ["new.txt"]
    assert [undo(project, action).action.id for action in (first, last)] == ["a5", "a6"]
    assert (project.root / "a.txt").read_text() == LINES + "lost\n"
    assert (project.root / "new.txt").read_text() == "precious\n"


@pytest.mark.parametrize("also_its_record", [False, True])
def test_an_action_that_lost_one_of_its_snapshots_is_not_undone_by_half(watch, also_its_record):
    project = watch({"a.txt": ""}, only=[])

    def in_two_parts():
        (project.root / "one.txt").write_text("1")
        project.run(project.runtime.refresher.refresh())
        (project.root / "two.txt").write_text("2")

    action = project.act(in_two_parts)

    lost = [2, action] if also_its_record else [2]

    repair_after(project, lambda file: garble_events(file, lambda e: e["data"].get("id") in lost))

    assert PARTLY_LOST in undo(project, action).refusal
    assert (project.root / "two.txt").exists()


def test_after_a_lost_end_an_old_id_never_names_a_new_action(watch):
    project = watch({"a.txt": LINES}, only=[])
    old = project.replace("a.txt", "line 3\n", "three\n")

    done = repair_after(project, lambda file: file.write_bytes(b""))

    assert (done.events, done.end_unknown) == (0, True)
    new = project.replace("a.txt", "line 9\n", "nine\n")
    with pytest.raises(NotFoundError):
        undo(project, old)
    assert not undo(project, new).refusal
    assert (project.root / "a.txt").read_text() == LINES.replace("line 3\n", "three\n")


@pytest.mark.parametrize("also_its_action", [False, True])
def test_a_lost_finding_is_not_laid_at_the_next_actions_door(watch, also_its_action):
    project = watch({"a.py": "", "b.py": ""}, only=["syntax"])
    guilty = project.edit({"a.py": "def (\n"})
    assert len(project.findings()) == 1
    project.edit({"b.py": "x = 1\n"})
    project.wait()

    def is_lost(event):
        return event["type"].startswith("finding") or (also_its_action and about(guilty)(event))

    repair_after(project, lambda file: garble_events(file, is_lost))

    project.edit({"b.py": "x = 2\n"})
    assert project.findings() == []
    culprit = project.edit({"b.py": "class (\n"})
    assert [(f["path"], f["causes"][0]["action"]) for f in project.findings()] == [
        ("b.py", culprit)
    ]


@pytest.mark.parametrize("seed", range(8))
def test_whatever_is_lost_an_undo_takes_back_its_own_line_or_nothing(watch, seed):
    chance = random.Random(seed)
    project = watch({"a.txt": LINES, "b.txt": LINES, "c.py": ""}, only=["syntax"])
    edits = {}
    for number in chance.sample(range(0, 30, 2), 12):
        edit = (chance.choice(["a.txt", "b.txt"]), f"line {number}\n", f"edit {number}\n")
        edits[project.replace(*edit)] = edit
        if number % 3 == 0:
            project.edit({"c.py": chance.choice(["def (\n", "x = 1\n"])})
            project.wait()
    project.run(project.runtime.authorship.catch_up())

    def damage(file):
        pages = file.stat().st_size // PAGE
        garble_events(file, lambda event: chance.random() < 0.15)
        for page in chance.sample(range(pages), seed % 3):
            overwrite(file, page * PAGE, bytes(PAGE))

    repair_after(project, damage)

    undone = 0
    for action, (path, old, new) in edits.items():
        expected = {name: (project.root / name).read_text() for name in ("a.txt", "b.txt")}
        try:
            if not undo(project, action).refusal:
                expected[path] = expected[path].replace(new, old)
                undone += 1
        except NotFoundError:
            pass
        assert {name: (project.root / name).read_text() for name in expected} == expected
    assert undone
    assert not {c["action"] for f in project.findings(all=True) for c in f["causes"]} & {*edits}
    project.run(project.runtime.authorship.catch_up())
    home = project.parts.history
    project.run(home.catch_up())
    home.reader.close()


def test_a_damaged_blob_is_refused_and_saved_again_from_the_workspace(watch):
    project = watch({"a.txt": LINES, "b.txt": "old\n"}, only=[])
    state, tree = project.runtime.state, dict(project.runtime.recorder.tracker.tree)
    action = project.edit({"b.txt": "new\n"})
    for path in ("a.txt", "b.txt"):
        overwrite(state.blobs.path(tree[path].blob), 0, b"?")

    refused = undo(project, action)

    assert [(each.path, "damaged" in each.reason) for each in refused.conflicts] == [
        ("b.txt", True)
    ]
    assert (project.root / "b.txt").read_text() == "new\n"
    assert repair_after(project, lambda file: None) is None
    assert not undo(project, project.edit({"a.txt": None})).refusal
    assert (project.root / "a.txt").read_text() == LINES


def test_a_log_that_is_deleted_while_it_is_open_is_written_out_again(watch):
    project = watch({"a.txt": LINES}, only=[])
    for file in project.runtime.state.folder.glob("log.sqlite*"):
        file.unlink()
    action = project.edit({"a.txt": None})

    project.restart()

    assert not undo(project, action).refusal
    assert (project.root / "a.txt").read_text() == LINES


def test_a_lost_first_snapshot_costs_no_later_undo(watch):
    project = watch({f"d/{number}.txt": f"{number}\n" for number in range(150)}, only=[])
    action = project.edit({"d/7.txt": "seven\n"})
    state = project.runtime.state
    manifest = state.blobs.path(state.catalog.snapshot(1).manifest)

    done = repair_after(project, lambda file: manifest.write_bytes(b"?"))

    assert done.lost_snapshots == ((1, 1),)
    assert not undo(project, action).refusal
    assert [(project.root / f"d/{n}.txt").read_text() for n in range(150)] == [
        f"{number}\n" for number in range(150)
    ]


def test_a_repair_that_is_cut_short_at_its_last_step_is_refused_and_then_finished(watch):
    project = watch({"a.txt": LINES}, only=[])
    action, replace = project.edit({"a.txt": None}), os.replace

    def all_but_the_log(source, target):
        if os.path.basename(target) == "log.sqlite":
            raise KeyboardInterrupt
        replace(source, target)

    def damage(file):
        overwrite(file, 0, b"garbage")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "replace", all_but_the_log)
            with pytest.raises(KeyboardInterrupt):
                repair_state(project.root, file.parent)
        with pytest.raises(DamagedError, match="its repair was cut short"):
            refuse_truncated(file)

    repair_after(project, damage)

    kept = project.runtime.state.folder.glob("damaged-*/log.sqlite")
    assert [file.read_bytes()[:7] for file in kept] == [b"garbage"]
    assert not undo(project, action).refusal
    assert (project.root / "a.txt").read_text() == LINES


@pytest.mark.parametrize(("state", "ended"), [("interrupted", None), ("failed", 1.0)])
def test_a_mission_whose_work_is_lost_cannot_go_on_with_other_changes(watch, state, ended):
    project = watch({"a.txt": LINES}, only=[])
    result = project.fork("m1", 1, ())
    fields = {"task": "Do", "source": "", "stage": "verify", "isolation": "copy", "started": 0.0}
    mission = Mission(
        id="m1",
        session=project.session.id,
        state=state,
        base=1,
        result=result,
        ended=ended,
        **fields,
    )
    project.runtime.state.record("mission.interrupted", mission)

    done = repair_after(
        project, lambda file: garble_events(file, lambda e: e["data"].get("id") == result)
    )

    assert (done.closed, done.lost_snapshots) == (("m1",), ((result, result),))
    assert project.runtime.state.catalog.mission("m1").state == "stopped"
