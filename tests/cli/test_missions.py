"""The mission commands, against a real daemon and real sandboxes. Only the agent is scripted."""

import json
import os
import pty
import re
import shlex
import shutil
import signal
import sys
from pathlib import Path

import pytest

from knockon.cli.commands.compare import Task, read_tasks, sign_test, summarise
from knockon.errors import KnockonError
from tests.end_to_end.agents import require
from tests.support.missions import (
    ACCEPT,
    AGENT,
    DISCOUNT,
    STEP,
    TASK,
    WRONG,
    document,
    everything,
    failed,
    leftovers,
    meeting,
    planning,
    profile,
    prompts,
    research,
    run_mission,
    running,
    saying,
    scripted,
    stages,
    when,
)
from tests.support.projects import SHOP, until
from tests.support.trees import write

DISCOUNTED = SHOP["shop/cart.py"].replace("(prices)\n", "(prices) - 10 * (sum(prices) >= 100)\n")
ONE_TRY = "returns = 0\ncorrections = 0\n"


@pytest.fixture
def mailbox(tmp_path):
    (tmp_path / "mailbox").mkdir()
    return tmp_path / "mailbox"


@pytest.fixture
def shop(make_project, mailbox):
    """Makes a git repository with uncommitted work. `settings` go under `[missions]`."""

    def make(settings="", *, only=("syntax",), isolation="bubblewrap", profiles=None):
        if isolation == "bubblewrap":
            require(shutil.which("bwrap"), "bubblewrap")
        agents = profile(writable=[mailbox]) if profiles is None else profiles
        config = f'[missions]\nisolation = "{isolation}"\n{settings}\n{agents}'
        project = make_project(only=only, config=config, name="ma boutique é")
        project.git("init")
        project.git("add", "-A")
        project.git("commit", "-m", "Open the shop")
        write(project.root, {"notes.txt": "Not committed yet.\n"})
        return project

    return make


def cart(project):
    return (project.root / "shop/cart.py").read_text()


def assert_untouched(project, before):
    assert everything(project) == before
    assert leftovers() == []


def test_a_mission_is_one_undoable_action_that_keeps_an_edit_made_meanwhile(shop, mailbox):
    project = shop(only=["syntax", "pytest"])
    env = scripted(execute=f"{meeting(mailbox / 'working', mailbox / 'go')}; {DISCOUNT}")
    mine = "\n\ndef count(prices):\n    return len(prices)\n"

    with running(project, TASK, "--yes", "--reproduce", ACCEPT, env=env) as process:
        until(lambda: (mailbox / "working").exists() or process.poll() is not None, 180)
        assert cart(project) == SHOP["shop/cart.py"]
        assert "m1 is under way" in project.cli("mission", "Another task", code=2).stderr
        write(project.root, {"shop/cart.py": SHOP["shop/cart.py"] + mine})
        (mailbox / "go").touch()
        said, complaints = process.communicate(timeout=180)

    assert process.returncode == 0, said + complaints
    assert cart(project) == DISCOUNTED + mine
    assert leftovers() == []
    summary = project.cli("report", "--all").stdout
    assert "not checked yet" not in summary
    for line in (
        "m1 applied. `knockon missions m1` has the whole of it.",
        "shop/cart.py changed meanwhile. The work is verified together with that.",
        "pytest: passed",
    ):
        assert f"\n- {line}\n" in summary
    mission = project.start().json("missions", "m1")
    action = mission["action"]
    assert said.startswith(f"Running mission m1: {TASK}\nIsolation: bubblewrap. ")
    for line in (
        *("Understand", "Plan", "Execute", "Verify", f"Mission m1 applied: {TASK}"),
        f"  passed      acceptance  {ACCEPT}  (failed before)",
        f"  passed      reproduce  {ACCEPT}  (failed before)",
        "Changed     shop/cart.py",
        f"Applied     as {action}. `knockon undo {action}` takes it back.",
    ):
        assert f"\n{line}\n" in said
    assert stages(mission) == ["understand", "plan", "execute"]
    assert not mission["reviewed"]
    assert [(a["tool"], a["changed"]) for a in project.log()] == [
        ("external", ["shop/cart.py"]),
        ("mission", ["shop/cart.py"]),
    ]

    assert project.cli("missions").stdout == f"m1    applied     {TASK}  ({action})\n"
    report = project.cli("missions", "m1").stdout
    assert str(document(mission, "handoff")) in report
    assert "\nStage       Turns " in report
    events = project.json("missions", "m1", "--replay")
    assert (events[0]["type"], events[-1]["type"]) == ("mission.began", "mission.ended")
    assert {"mission", "execute-1", "verify-1"} <= {event["source"] for event in events}
    assert len(project.cli("missions", "--replay").stdout.splitlines()) == len(events)

    project.cli("undo", action)
    assert cart(project) == SHOP["shop/cart.py"] + mine


def test_no_way_of_writing_works_before_there_is_a_valid_plan(shop, mailbox):
    project = shop(ONE_TRY)
    before = everything(project)
    ways = {
        "redirect": "echo x > {}/shop/cart.py",
        "sed": "sed -i s/total/x/ {}/shop/cart.py",
        "python": "python -c 'import sys; open(sys.argv[1], \"w\")' {}/notes.txt",
        "child": "sh -c 'setsid -w touch \"$0\"' {}/.git/mark",
    }
    attempts = "; ".join(
        f"({way.format(place)}) || echo {name} >> {mailbox}/$KNOCKON_STAGE"
        for name, way in ways.items()
        for place in (".", shlex.quote(str(project.root)))
    )

    mission = run_mission(
        project, understand=f"{attempts}; {research()}", plan=f"{attempts}; echo Done.", code=1
    )

    for stage in ("understand", "plan"):
        assert (mailbox / stage).read_text().split() == [name for name in ways for _ in "12"]
    assert (mission["state"], stages(mission)) == ("failed", ["understand", "plan"])
    assert_untouched(project, before)


def test_an_agent_cannot_approve_its_own_checkpoint(shop, mailbox):
    project = shop()
    before = everything(project)
    home, root = os.environ["KNOCKON_HOME"], str(project.root)
    approve = [sys.executable, "-m", "knockon", "-C", root, "approve", "c1"]
    attempt = f"{shlex.join(['env', f'KNOCKON_HOME={home}', *approve])} >&2; echo $? > {mailbox}/rc"

    mission = run_mission(
        project,
        understand=research(question="Does the discount apply at exactly 100?"),
        plan=f"{attempt}; {planning()}",
        execute="echo 'NEEDS: permission to change README.md'",
        code=1,
    )

    assert (mailbox / "rc").read_text() == "2\n"
    assert (mission["state"], mission["answers"]) == ("waiting", [])
    assert [question["kind"] for question in mission["questions"]] == ["research", "contract"]
    assert_untouched(project, before)
    assert [each["state"] for each in project.start().json("checkpoints")] == ["waiting"] * 2

    assert project.json("mission", "--stop")["state"] == "stopped"
    assert project.json("checkpoints") == []
    assert "No mission is unfinished" in project.cli("mission", "--stop", code=2).stderr
    assert everything(project) == before


def test_a_plan_that_names_a_symbol_that_does_not_exist_is_never_executed(shop):
    project = shop("returns = 1")
    before = everything(project)

    mission = run_mission(
        project, plan=planning(STEP | {"symbols": ["shop/cart.py::grand_total"]}), code=1
    )

    assert (mission["state"], mission["traced_to"]) == ("failed", "plan")
    assert stages(mission) == ["understand", "plan", "plan"]
    assert "grand_total" in mission["note"]
    assert mission["turns"][1]["note"] in prompts(mission, "plan")[1]
    assert_untouched(project, before)


@pytest.mark.parametrize(
    ("work", "check", "in_diff"),
    [
        pytest.param(f"{DISCOUNT}; echo mine > notes.txt", "scope", "+mine", id="leaves the scope"),
        pytest.param(
            "sed -i 's/sum(prices)$/sum(prices) - 10/' shop/cart.py; rm tests/test_receipt.py",
            "integrity",
            "-def test_total",
            id="deletes a failing test",
        ),
        pytest.param(
            f"{WRONG}; echo All tests pass.", "acceptance", "> 100", id="claims success falsely"
        ),
    ],
)
def test_bad_work_fails_verification_and_only_its_diff_is_kept(shop, work, check, in_diff):
    project = shop(ONE_TRY, only=["integrity", "pytest"] if check == "integrity" else ["syntax"])
    before = everything(project)

    mission = run_mission(project, plan=planning(scope=["shop", "tests"]), execute=work, code=1)

    assert mission["state"] == "failed"
    assert check in failed(mission)
    assert in_diff in document(mission, "diff").read_text()
    assert_untouched(project, before)


@pytest.mark.parametrize(
    ("ending", "why"),
    [
        pytest.param("setsid sleep 600 & sleep 600", "did not finish", id="never finishes"),
        pytest.param("setsid sleep 600 & exit 3", "exited with 3", id="crashes"),
    ],
)
def test_an_agent_that_does_not_end_well_is_stopped_with_all_that_it_started(shop, ending, why):
    project = shop("timeout_s = 3" if why == "did not finish" else "")
    before = everything(project)
    env = scripted(execute=f"{DISCOUNT}; {ending}")

    said = project.cli("mission", TASK, "--single", env=env, code=1).stdout

    outcome = said.partition(f"\nMission m1 failed in execute: {TASK}\n")[2]
    diff = project.connection.state / "missions/m1/work.diff"
    assert why in outcome
    assert f"\nApplied     Nothing.\nTraces to   execute\nDiff        {diff}\n" in outcome
    assert ">= 100" in diff.read_text()
    assert_untouched(project, before)


def test_shallow_research_and_wrong_work_go_back_and_the_next_mission_hears_of_both(shop):
    project = shop().start()
    env = scripted(
        understand=when("never met", research(), research(callers=False)),
        execute=when("AssertionError", "sed -i 's/> 100/>= 100/' shop/cart.py", WRONG),
    )

    ran = project.cli("mission", TASK, "--yes", "--json", env=env)

    first = json.loads(ran.stdout)
    assert stages(first) == [*["understand", "plan"] * 2, "execute", "execute"]
    assert (first["returns"], first["corrections"], failed(first)) == (1, 1, {"acceptance"})
    assert "the research never met `shop/receipt.py`" in ran.stderr
    assert ran.stderr.count("\n  turned down ") == 2
    assert cart(project) == DISCOUNTED

    second = run_mission(project, task="Round the total in the cart", understand="exit 1", code=1)

    (prompt,) = prompts(second, "understand")
    assert "`shop/cart.py` is imported by `shop/receipt.py`, which research overlooked." in prompt
    assert "a correction mended it" in prompt


def test_at_a_terminal_a_question_is_answered_and_a_plan_sent_back_edited_and_approved(shop):
    project = shop()
    env = scripted(
        understand=research(question="Does it apply at exactly 100?"),
        plan=when("Name a risk", planning(risks=["Refunds"]), planning()),
        execute=when("Rebates", DISCOUNT, "exit 1"),
    )
    env |= {"VISUAL": "", "EDITOR": "sed -i s/Refunds/Rebates/"}
    keyboard, terminal = pty.openpty()

    with (
        open(keyboard, "wb", 0) as keys,
        open(terminal) as stdin,
        running(project, TASK, "--json", env=env, stdin=stdin) as process,
    ):
        keys.write("Oui, à 100.\nperhaps\ns\nName a risk\ne\na\n".encode())
        view, said = process.communicate(timeout=180)

    mission = json.loads(view)
    assert (mission["state"], mission["reviewed"]) == ("applied", True), said
    assert stages(mission) == ["understand", "plan", "plan", "execute"]
    assert "Oui, à 100." in prompts(mission, "plan")[0]
    assert said.count("[a]pprove, [e]dit, [s]end back with a note, or [r]eject? ") == 4
    assert '"Rebates"' in said
    assert f"    {document(mission, 'research')}\n    {document(mission, 'plan')}\n" in said
    assert [row["edited"] for row in mission["stages"]] == [0, 2, 0, 0]
    assert cart(project) == DISCOUNTED


def test_a_review_waits_for_another_terminal_and_what_went_stale_is_checked_again(shop):
    project = shop().start()

    with running(project, TASK, "--dry-run", "--json", env=scripted()) as process:
        until(lambda: project.connection.get("/v1/checkpoints")["items"], 180)
        assert project.cli("checkpoints").stdout.endswith(
            "`knockon approve c1 [--note ANSWER]` goes on; `knockon reject c1 --note TEXT` sends "
            "the mission back to planning; `knockon reject c1` stops it.\n"
        )
        write(project.root, {"shop/cart.py": SHOP["shop/cart.py"] + "# In cents.\n"})
        before = everything(project)
        assert project.cli("approve", "c1").stdout.startswith("Approved c1. The mission may go on.")
        view, said = process.communicate(timeout=180)

    mission = json.loads(view)
    assert (process.returncode, mission["state"], mission["action"]) == (0, "verified", None)
    assert "\nReview\n  question    c1: Review the research and the plan" in said
    assert "Waiting up to 10 minutes for an answer from another terminal." in said
    assert "The research is stale: shop/cart.py has changed." in said
    assert {each["kind"] for each in mission["documents"] if each["stale"]} == {"research", "plan"}
    assert " # In cents." in document(mission, "diff").read_text()
    assert everything(project) == before


def test_a_mission_that_is_cut_off_resumes_and_repeats_no_finished_stage(shop, mailbox):
    project = shop()
    before = everything(project)
    turns = mailbox / "turns"

    def halting(stage, then):
        gate = meeting(mailbox / f"in {stage}", mailbox / f"leave {stage}")
        return f"echo {stage} >> {turns}; {gate}; {then}"

    env = scripted(
        understand=halting("understand", research()),
        plan=halting("plan", planning()),
        execute=f"{DISCOUNT}; {halting('execute', 'true')}",
    )
    for stage in ("understand", "plan", "execute"):
        with running(project, TASK, "--yes", "--json", env=env) as process:
            until((mailbox / f"in {stage}").exists, 180)
            if stage == "execute":
                project.kill()
            else:
                process.send_signal(signal.SIGKILL if stage == "plan" else signal.SIGTERM)
            view, said = process.communicate(timeout=60)
        if stage != "plan":
            assert (process.returncode, json.loads(view)["state"]) == (1, "interrupted")
            assert "the same command, or `knockon mission --resume m1`, resumes it" in said
        assert project.connection.await_end(30)
        assert everything(project) == before
        (mailbox / f"leave {stage}").touch()

    said = project.cli("mission", "--resume", "m1", env=env).stdout

    assert said.startswith(f"Resuming mission m1: {TASK}\n")
    assert turns.read_text().split() == [*["understand"] * 2, *["plan"] * 2, *["execute"] * 2]
    assert cart(project) == DISCOUNTED
    assert leftovers() == []


def test_a_mere_copy_is_named_as_such_and_a_write_to_the_real_tree_is_noticed(shop):
    project = shop(isolation="copy")
    stray = shlex.quote(str(project.root / "stray.txt"))
    env = scripted(understand=f"echo x > shop/cart.py; echo x > {stray}; {research()}")

    said = project.cli("mission", TASK, "--yes", env=env, code=1).stdout

    assert "\nIsolation: copy. " in said
    assert "In understand, the agent changed shop/cart.py. That was discarded." in said
    assert "c1: stray.txt changed in the real workspace during understand" in said
    assert said.endswith("the same command, or `knockon mission --resume m1`, resumes it.\n")
    assert cart(project) == SHOP["shop/cart.py"]

    assert project.start().cli("reject", "c1").stdout == (
        "Rejected c1. The mission stops, and nothing of it is applied.\n"
    )
    mission = project.json("mission", TASK, "--yes", env=env, code=1)
    assert (mission["id"], mission["state"], stages(mission)) == ("m1", "stopped", ["understand"])


def test_profiles_are_routed_and_parallel_executors_meet_in_one_verification(shop, mailbox):
    thinker = profile("thinker", strength=3, stages=["understand", "plan"])
    project = shop(profiles=thinker + profile("worker", strength=1, writable=[mailbox]))
    readme = {"id": "readme", "intent": "Mention the discount", "touches": ["README.md"]}
    left, right = mailbox / "left", mailbox / "right"
    env = scripted(
        plan=planning(STEP, readme, scope=["shop", "README.md"]),
        execute=f'if [ "$KNOCKON_STEPS" = readme ]; then {meeting(left, right)}; '
        f"echo 10 off. >> README.md; else {meeting(right, left)}; {DISCOUNT}; fi",
    )

    mission = project.json("mission", TASK, "--yes", "--parallel", 2, env=env)

    assert sorted((t["stage"], t["agent"], t["steps"]) for t in mission["turns"]) == [
        ("execute", "worker", ["discount"]),
        ("execute", "worker", ["readme"]),
        ("plan", "thinker", []),
        ("understand", "thinker", []),
        ("verify", "", []),
    ]
    assert cart(project) == DISCOUNTED
    assert (project.root / "README.md").read_text() == "# Shop\n10 off.\n"


def test_a_single_session_is_verified_and_a_critics_objection_gets_it_corrected(shop):
    project = shop(profiles="")
    explain = "echo '# Large orders get a discount.' >> shop/cart.py"
    objection = saying("OBJECTION: shop/cart.py:2 has unexplained numbers.")
    env = scripted(
        execute=when("unexplained numbers", explain, DISCOUNT),
        verify=when("Large orders get", "echo APPROVE", objection),
    )

    mission = project.json(
        "mission", TASK, "--agent", AGENT, "--single", "--critic", "--accept", ACCEPT, env=env
    )

    assert stages(mission) == ["execute", "verify"] * 2
    assert (mission["corrections"], failed(mission)) == (1, {"critic"})
    assert cart(project) == DISCOUNTED + "# Large orders get a discount.\n"


def test_a_paired_run_judges_both_ways_of_working_and_changes_nothing(shop, tmp_path):
    project = shop(ONE_TRY, only=["pytest"])
    before = everything(project)
    judge = f"{ACCEPT} # the secret judge"
    tasks = [{"task": TASK, "judge": judge}, {"task": "Give up", "judge": "true"}]
    write(tmp_path, {"tasks.json": json.dumps({"tasks": tasks})})
    env = scripted(
        understand=when("Give up", "exit 1", research()),
        execute=when("Give up", "exit 1", when("Discount large orders", DISCOUNT, WRONG)),
    )

    said = project.cli("compare", tmp_path / "tasks.json", env=env).stdout

    assert_untouched(project, before)
    table, _, verdict = said.partition("\n\n")
    assert re.findall(r"(mission|single) +(\d of \d) +(\d of \d)", table) == [
        *(("mission", "1 of 1", "1 of 1"), ("single", "1 of 1", "0 of 1")),
        *(("mission", "0 of 1", "0 of 1"), ("single", "0 of 1", "0 of 1")),
        *(("mission", "1 of 2", "1 of 2"), ("single", "1 of 2", "0 of 2")),
    ]
    assert verdict == (
        "Discordant pairs: the mission was right more often on 1 task, and the single session on "
        "0. Exact sign test, two-sided: p = 1.\n"
        "That is too few to conclude anything: it takes at least 6 tasks on which the two differ.\n"
    )
    missions = project.json("missions")
    assert [mission["single"] for mission in missions] == [False, True, True, False]
    for file in Path(missions[0]["folder"]).parent.glob("*/*"):
        assert "secret judge" not in file.read_text()


def pair(task, mission, single, same_tree=True):
    run = {"verified": True, "duration_s": 1, "tokens": 10, "corrections": 0}
    arms = {"mission": run | {"right": mission}, "single": run | {"right": single}}
    return {"task": task, "same_tree": same_tree, **arms}


def test_only_enough_different_tasks_from_the_same_tree_show_a_difference():
    splits = [(0, 0), (3, 3), (5, 0), (0, 6), (9, 1)]
    assert [sign_test(*split) for split in splits] == [1, 1, 2 / 32, 2 / 64, 22 / 1024]
    tasks = list("abcdefg")

    def conclusion(pairs):
        return summarise(tasks, pairs)["conclusion"]

    sweep = [pair(task, False, True) for task in range(6)]
    assert conclusion(sweep) == "Single sessions did better on these tasks."
    assert conclusion([*sweep, pair(6, True, False)]).startswith("Chance could well explain that")
    assert conclusion([sweep[0]] * 20).startswith("That is too few")
    assert conclusion([*sweep[:5], pair(5, False, True, False)]).startswith("That is too few")


def test_tasks_are_read_as_people_save_them_and_every_fault_is_told_at_once(tmp_path):
    good = '[[tasks]]\ntask = "Thé"\njudge = "true"\naccept = "ls"\n'
    file = tmp_path / "mes tâches.toml"
    file.write_bytes(good.replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_tasks(file) == [Task("Thé", "true", ("ls",))]

    file.write_text(f'{good}[[tasks]]\ntask = 3\njugde = "true"\n')
    with pytest.raises(KnockonError) as refusal:
        read_tasks(file)

    assert str(refusal.value).split("\n") == [
        f"{file} has faults, so nothing was run.",
        f"{file}:5: tasks[1].judge: It is missing. "
        "Give a command that passes only if the task was done right.",
        f"{file}:6: tasks[1].task: It must be text, in quotes, not a number.",
        f"{file}:7: tasks[1].jugde: Unknown key `jugde`. The nearest known one is `judge`.",
    ]


def test_bad_input_is_refused_before_any_mission_begins(make_project):
    project = make_project({"tasks.toml": "tasks = [\n"}).start()

    for arguments, remedy in {
        ("mission", " "): "Give one of these: a task in quotes, --resume ID, or --stop.",
        ("mission", "--resume", "m1", "--single"): "Give --resume alone.",
        ("mission", "--resume", "m1"): "There is no mission 'm1'",
        ("mission", TASK): "A mission needs an agent.",
        ("mission", TASK, "--agent", "no-such-agent"): "there is no such program.",
        ("compare", "tasks.toml"): "tasks.toml is not valid TOML",
    }.items():
        assert remedy in project.json(*arguments, code=2)["error"]
    assert project.cli("missions").stdout.startswith("No mission has been run here.")
