"""Pruning beside work that is under way, and beside what was left lying."""

import time

import pytest

from knockon.runtime.recording.actions import Call, Outcome
from knockon.schemas.missions import Order
from knockon.store import catalog
from tests.support import missions, planning
from tests.support.projects import SHOP
from tests.support.pruning import (
    IGNORED_DATA,
    MB,
    TEN_MB,
    gc,
    new_session,
    noise,
    undo,
    without_grace,
)
from tests.support.sandboxing import watched
from tests.support.trees import write


def days_pass(monkeypatch, days):
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + days * 86_400)


def work_for_weeks(project, monkeypatch):
    """It writes more than the quota, though far less in any one week."""
    for n in range(14):
        days_pass(monkeypatch, 3)
        last = project.edit({"data": noise(n, MB)})
        project.wait()
        new_session(project)
    return last


def collecting_until(project, changed, is_over):
    """Prune all that may go, again and again."""

    async def work():
        deadline = time.monotonic() + 120
        while not await changed.until(is_over, 0.02):
            assert time.monotonic() < deadline
            await project.collector.collect(project.runtime.recorder, keep_days=0)

    project.run(work())


def with_old_history(project):
    old = [project.edit({"notes.txt": text}) for text in ("two\n", "three\n")]
    project.wait()
    project.run(project.runtime.sessions.end(project.session))
    return old[0]


def edit_meanwhile(project, files):
    """A session that begins after this holds what lands later, but not what is replaced here."""
    write(project.root, files)
    project.run(project.runtime.refresher.refresh(full=True))
    new_session(project)
    gc(project, keep_days=0)


def test_a_finding_that_nobody_mends_does_not_stop_recording(watch, monkeypatch):
    project = watch(IGNORED_DATA | {"data": "0", "a.py": ""}, only=["syntax"], config=TEN_MB)
    guilty = project.edit({"a.py": "def broken(:\n"})
    project.wait()

    last = work_for_weeks(project, monkeypatch)

    assert project.runtime.state.snapshots.pruned.cause == "quota"
    assert undo(project, guilty, dry_run=True).refusal == ""
    assert undo(project, last).refusal == ""
    project.edit({"a.py": "x = 1\n\n\ndef broken(:\n"})
    (finding,) = project.findings()
    assert finding["causes"][0]["action"] == guilty
    project.edit({"a.py": ""})
    assert project.findings() == []


def test_a_failing_test_whose_cause_was_pruned_is_laid_at_no_later_door(watch, monkeypatch):
    project = watch(planning.SHOP, only=["pytest"])
    project.wait()
    guilty = project.replace("cart.py", "sum(prices)", "max(prices)")
    project.wait()
    project.replace("cart.py", "RATE = 2", "RATE = 3")
    project.wait()
    new_session(project)
    days_pass(monkeypatch, 8)
    assert guilty in gc(project, keep_days=0).no_longer_undoable
    project.restart()

    project.replace("cart.py", "RATE = 3", "RATE = 4")

    (finding,) = project.findings()
    assert finding["verdict"] == "unresolved"
    assert guilty in [cause["action"] for cause in finding["causes"]]
    assert "were pruned on" in finding["note"]


def test_the_background_job_of_a_killed_agent_does_not_stop_recording(watch, monkeypatch):
    project = watch(IGNORED_DATA | {"data": "0"}, only=[], config=TEN_MB)
    runtime = project.runtime
    killed = project.run(runtime.sessions.join("claude", "killed"))
    job = project.run(runtime.actions.begin(killed, Call(tool="Bash", input="npm run dev")))
    project.run(runtime.actions.end(job.id, Outcome(), background=True))

    last = work_for_weeks(project, monkeypatch)

    assert undo(project, last, force=True).refusal == ""
    assert (project.root / "data").read_bytes() == noise(12, MB)


def test_finding_the_holders_does_not_read_the_work_of_sessions_that_never_ended(
    watch, monkeypatch
):
    project = watch({"a": "0"}, only=[])
    read, reads, counts = catalog.read_event, [], []
    monkeypatch.setattr(catalog, "read_event", lambda *args: reads.append(1) or read(*args))
    for _ in range(2):
        for n in range(10):
            project.edit({"a": str(n)})
        reads.clear()
        project.collector.pins(project.runtime.recorder)
        counts.append(len(reads))

    assert counts[0] == counts[1]


def test_a_live_plan_is_merged_and_can_be_taken_back_whatever_gc_does(watch, monkeypatch, tmp_path):
    without_grace(monkeypatch)
    project = watch(planning.SHOP, only=[])
    old, plan = with_old_history(project), planning.Planned(project)
    meeting = missions.meeting(tmp_path / "step", tmp_path / "person")
    # The first step brings back content that only pruned history has.
    first = f"echo two > notes.txt; sed -i s/sum/max/ cart.py; {meeting}"
    steps = [planning.step("a", first, ["notes.txt", "cart.py"]), planning.maker("b", after=["a"])]
    plan.open(steps)
    changed = plan.plans.current.changed

    collecting_until(project, changed, (tmp_path / "step").exists)
    edited = plan.read("cart.py").replace("RATE = 2", "RATE = 3")
    edit_meanwhile(project, {"cart.py": edited})
    (tmp_path / "person").touch()
    collecting_until(project, changed, lambda: plan.plans.current.plan.ended)
    assert (plan.read("notes.txt"), plan.read("cart.py")) == ("two\n", edited.replace("sum", "max"))
    view = plan.settle()
    assert (view["state"], view["adaptations"]) == ("completed", [])
    project.run(plan.plans.stop(undo=True))

    assert "can no longer be undone" in undo(project, old).refusal
    assert (plan.read("notes.txt"), plan.read("cart.py")) == ("three\n", edited)
    assert not (project.root / "b.txt").exists()


@pytest.mark.daemon
def test_a_live_mission_is_applied_and_can_be_undone_whatever_gc_does(watch, monkeypatch, tmp_path):
    without_grace(monkeypatch)
    project = watched(watch, "copy")
    old, all_missions = with_old_history(project), project.parts.missions
    execute = f"{missions.DISCOUNT}; {missions.meeting(tmp_path / 'agent', tmp_path / 'person')}"
    order = Order(task=missions.TASK, agents=(missions.AGENT,), yes=True)
    project.run(all_missions.open(order, environ=missions.scripted(execute=execute)))

    collecting_until(project, all_missions.changed, (tmp_path / "agent").exists)
    edited = f"'''The cart.'''\n\n\n{SHOP['shop/cart.py']}"
    edit_meanwhile(project, {"shop/cart.py": edited})
    (tmp_path / "person").touch()
    collecting_until(project, all_missions.changed, lambda: all_missions.find("m1").questions)
    (was_that_you,) = all_missions.find("m1").questions
    project.runtime.checkpoints.answer(was_that_you.checkpoint, "proceed", "")
    collecting_until(project, all_missions.changed, lambda: all_missions.find("m1").ended)

    mission = all_missions.find("m1")
    assert mission.state == "applied", mission.note
    assert "- 10 *" in (project.root / "shop/cart.py").read_text()
    assert "can no longer be undone" in undo(project, old).refusal
    assert undo(project, mission.action).refusal == ""
    assert (project.root / "shop/cart.py").read_text() == edited
