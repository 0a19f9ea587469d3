"""What a mission must not lose, leak or misreport."""

import pytest

from knockon.missions.record import MissionRecord, folder_of
from knockon.schemas.missions import MISSION, Order
from tests.support.missions import (
    AGENT,
    DISCOUNT,
    STEP,
    TASK,
    at_rest,
    planning,
    research,
    scripted,
)
from tests.support.projects import SHOP
from tests.support.sandboxing import inside, watched
from tests.support.verifying import fork

SECRET = "zq8Hk2LmN4pR7sT9vW1xY3"


def begun(project, *, yes=False, variables=(), **stages):
    missions = project.parts.missions
    order = Order(task=TASK, agents=(AGENT,), yes=yes)
    project.run(missions.open(order, environ=scripted(**stages) | dict(variables)))
    return missions


def test_a_file_that_outgrows_snapshots_is_not_taken_for_deleted(watch):
    command = "head -c 20000 /dev/zero >> data/rows.csv"
    files = {"data/rows.csv": "1,2\n", "old/a.txt": "a\n", "gone.txt": "b\n"}
    project = watched(watch, "copy", files, "[snapshots]\nmax_file_mb = 0.01")

    async def work(sandbox):
        moves = "rm gone.txt && mv old new && ln -s new old"
        assert (await sandbox.run(f"{command} && {moves}", timeout_s=60)).code == 0
        return await sandbox.harvest()

    deleted = [change.path for change in inside(project, work).changes if not change.after]
    assert deleted == ["gone.txt", "old/a.txt"]


@pytest.mark.daemon
def test_logs_outside_the_scope_stay_as_they_are_whatever_the_executor_does_to_them(watch):
    mine = {"logs/night.log": "A night's run.\n", "results.out": "42\n"}
    project = watched(watch, "copy", SHOP | mine | {".gitignore": "*.log\n*.out\n"})
    litter = "rm -r logs; echo 0 > results.out; mkdir shop.egg-info; touch shop.egg-info/PKG-INFO"

    mission = at_rest(project, begun(project, yes=True, execute=f"{DISCOUNT}; {litter}"))

    assert mission.state == "applied", mission.note
    assert {path: (project.root / path).read_text() for path in mine} == mine
    changes = project.runtime.state.snapshots.delta(mission.base, mission.result)
    assert [change.path for change in changes] == ["shop/cart.py"]


@pytest.mark.daemon
def test_an_agent_gets_a_step_whose_check_passes_already(watch):
    project = watched(watch, "copy")
    tidy = {"id": "tidy", "intent": "Tidy the cart", "done_when": "python -c 'import shop.cart'"}

    missions = begun(project, yes=True, plan=planning(tidy, STEP))
    mission = at_rest(project, missions)

    assert mission.state == "applied", mission.note
    assert [turn.steps for turn in mission.turns if turn.steps] == [("tidy", "discount")]


@pytest.mark.daemon
def test_a_steps_check_that_passed_before_the_work_has_to_pass_after_it(watch):
    project = watch(SHOP, only=[], config='[missions]\nisolation = "copy"\ncorrections = 0')
    step = STEP | {"done_when": "grep -q 'return sum(prices)$' shop/cart.py"}

    mission = at_rest(project, begun(project, yes=True, plan=planning(step)))

    assert mission.state == "failed"
    assert [(check.name, check.subject) for check in mission.failures] == [("steps", "discount")]


def test_a_secret_that_an_agent_repeats_is_in_none_of_the_missions_files(watch):
    project = watched(watch, "copy")
    understand = f'echo "It logs in with $SHOP_TOKEN."; {research()}'

    missions = begun(project, variables={"SHOP_TOKEN": SECRET}, understand=understand)
    folder = folder_of(project.runtime, at_rest(project, missions))

    assert "It logs in with [redacted]." in (folder / "research.md").read_text()
    assert [file.name for file in folder.iterdir() if SECRET in file.read_text()] == []


def test_edits_to_a_plan_that_is_sent_back_are_kept_and_reach_the_planner(watch):
    project = watched(watch, "copy")
    missions = begun(project)
    mission = at_rest(project, missions)
    folder = folder_of(project.runtime, mission)
    plan = folder / "plan.txt"
    plan.write_text(plan.read_text().replace("Discount large orders", "My own words"))

    project.runtime.checkpoints.answer(mission.questions[0].checkpoint, "modify", "Add a test.")
    at_rest(project, missions, turns=3)

    assert "My own words" in (folder / "plan-2.prompt.md").read_text()
    assert "My own words" in (folder / "review-plan-1.diff").read_text()


@pytest.mark.parametrize("is_merged", [True, False])
def test_a_mission_stopped_while_it_applies_says_whether_the_work_is_in(watch, is_merged):
    project = watched(watch, "copy")
    runtime, missions = project.runtime, begun(project)
    at_rest(project, missions)
    mission = project.run(missions.stop("m1", interrupt=True))
    base, result = fork(project, {"shop/new.py": "VERSION = 2\n"})
    MissionRecord(runtime, mission, missions.changed).save(
        "mission.verified", stage="apply", result=result
    )

    async def merge():
        async with runtime.recorder.locked() as recording:
            draft = recording.new_action(tool=MISSION, session=mission.session, merges=result)
            _, merged = await recording.write(runtime.state.snapshots.delta(base, result), draft)
            return merged.id

    action = project.run(merge()) if is_merged else None

    mission = project.run(missions.stop("m1"))

    assert (mission.state, mission.action) == ("applied" if is_merged else "stopped", action)
