"""What a plan must never do: repeat finished work, undo a person's, or claim a stale success."""

import pytest

from tests.adaptation.plans.test_executing import meet
from tests.support.levels import writable
from tests.support.planning import BREAK, SHOP, decisions, maker, states, step


def test_a_step_whose_scratch_file_a_later_step_removed_is_not_repeated(shop, tmp_path):
    project = shop()
    steps = [
        step("a", f"echo a >> {tmp_path}/count; echo t > t.txt"),
        step("b", "mv t.txt b.txt", after=["a"]),
        step("c", meet(tmp_path, "c", "go"), after=["b"]),
    ]
    project.open(steps)
    project.until(lambda plan: (tmp_path / "c").exists())

    project.project.restart()
    project.settle()
    (tmp_path / "go").touch()
    project.run(steps)
    view = project.answer("proceed")  # The step that was cut short had written outside.

    assert (view["id"], view["state"]) == ("p1", "completed")
    assert (tmp_path / "count").read_text() == "a\n"
    assert not (project.root / "t.txt").exists()


def test_all_steps_of_a_file_that_was_put_back_run_again(shop):
    project = shop()
    steps = [step(name, f"echo {name} >> notes.txt", ["notes.txt"]) for name in "ab"]
    assert project.run([*steps, step("c", "false", after=["b"])])["state"] == "failed"
    (project.root / "notes.txt").write_text("one\n")

    assert project.run(steps)["state"] == "completed"
    assert project.read("notes.txt") == "one\na\nb\n"


def test_the_step_that_made_a_scratch_file_runs_again_once_its_result_has_gone(shop):
    project = shop()
    steps = [step("a", "echo t > t.txt"), step("b", "mv t.txt b.txt", after=["a"])]
    assert project.run([*steps, step("c", "false", after=["b"])])["state"] == "failed"
    (project.root / "b.txt").unlink()

    assert (project.run(steps)["state"], project.read("b.txt")) == ("completed", "t\n")


def test_a_step_that_only_works_outside_is_not_repeated_when_acceptance_fails(shop, tmp_path):
    project = shop()
    steps = [step("tell", f"echo sent >> {tmp_path}/count"), maker("a")]

    view = project.run(steps, acceptance=["test -f b.txt"])

    assert (view["state"], (tmp_path / "count").read_text()) == ("failed", "sent\n")


def test_a_path_that_only_begins_like_the_workspace_keeps_a_step_in_its_copy(shop):
    project = shop()

    opened = project.open([step("a", f"echo a >> {project.root}-count; echo a > a.txt")])

    assert not opened.plan.steps[0].in_place
    assert project.settle()["state"] == "completed"


@pytest.mark.parametrize(("edit", "state"), [("two\n", "failed"), ("one more\n", "completed")])
def test_acceptance_runs_again_if_the_tree_was_edited_meanwhile(shop, tmp_path, edit, state):
    project = shop(config=writable(tmp_path))
    check = f"test -f a.txt && grep -q one notes.txt && ({meet(tmp_path, 'check', 'person')})"
    project.open([maker("a")], acceptance=[check])
    project.until(lambda plan: (tmp_path / "check").exists())

    (project.root / "notes.txt").write_text(edit)
    (tmp_path / "person").touch()

    assert project.settle()["state"] == state


def test_a_plan_that_waits_for_acceptance_goes_on_once_a_person_has_mended_it(shop):
    project = shop()
    terms = {"acceptance": ["grep -q sum cart.py"], "rollback": "escalate"}
    assert project.run([step("a", BREAK, ["cart.py"])], **terms)["state"] == "paused"

    (project.root / "cart.py").write_text(f"{SHOP['cart.py']}# mended\n")
    project.project.run(project.project.runtime.refresher.refresh(full=True))
    view = project.settle()

    assert (view["state"], view["accepted"]) == ("completed", True)


@pytest.mark.parametrize("touches", [["cart.py"], []])
def test_an_edit_made_beside_a_step_in_place_is_not_undone_unasked(shop, tmp_path, touches):
    project = shop()
    command = f"{meet(tmp_path, 'step', 'person')}; python -c \"open('cart.py', 'a').write('#')\""
    project.open([step("a", command, touches, in_place=True)], scope=["*.py"])
    project.until(lambda plan: (tmp_path / "step").exists())

    (project.root / "notes.txt").write_text("mine\n")
    (tmp_path / "person").touch()
    view = project.settle()

    assert (view["state"], project.read("notes.txt")) == ("paused", "mine\n")
    assert "notes.txt changed while a ran in the workspace itself" in view["note"]
    assert (project.answer("abort")["state"], project.read("notes.txt")) == ("stopped", "mine\n")


def test_a_step_is_not_blamed_for_an_invariant_that_fails_without_it(shop):
    project = shop()

    view = project.run([maker("a")], invariants=["test -f absent.txt"])

    assert (states(view), decisions(view)) == ({"a": "failed"}, [("escalate", "signal")])
    assert "fails with or without a" in view["steps"][0]["note"]


def test_a_plan_that_changed_nothing_is_not_completed_while_an_invariant_fails(shop):
    project = shop()
    obsolete = maker("a", done_when="test -f cart.py")

    view = project.run([obsolete], invariants=["test -f absent.txt"])

    assert (view["state"], states(view)) == ("failed", {"a": "removed"})


def test_an_invariant_may_need_the_build_output_of_a_step_that_ran_in_place(shop):
    project = shop()
    build = step("a", "mkdir -p dist; echo a > dist/a-1.whl", in_place=True)

    assert project.run([build], invariants=["test -f dist/a-1.whl"])["state"] == "completed"


def test_a_failing_command_ends_a_loaded_plan_in_observe_mode_too(shop):
    project = shop(config='mode = "observe"\n')

    view = project.load([step("a", "exit 3"), maker("b")])

    assert (view["state"], states(view)) == ("failed", {"a": "failed", "b": "done"})
    assert view["adaptations"][-1]["kind"] == "escalate"


def test_a_missing_module_points_to_the_script_that_names_it(shop):
    project = shop()
    steps = [
        step("use", "echo 'import rates' >> cart.py"),
        step("near", "echo '# x' >> cart.py"),
        step("make", "python -c \"open('rates.py', 'w')\""),
    ]

    view = project.run(steps, invariants=["python -c 'import cart'"])

    needs = [(d["source"], d["target"]) for d in view["dependencies"] if d["kind"] == "needs"]
    assert (view["state"], needs) == ("completed", [("use", "make")])


def test_a_steps_last_try_comes_after_all_the_others(shop):
    project = shop(config="[adaptation]\nretries = 1\n")
    steps = [
        step("use", "test -f flag && echo use >> notes.txt", ["notes.txt"]),
        step("near", "echo near >> notes.txt", ["notes.txt"]),
        step("make", "python -c \"open('flag', 'w')\""),
    ]

    assert project.run(steps)["state"] == "completed"
    assert project.read("notes.txt") == "one\nnear\nuse\n"


def test_an_agent_hears_of_an_undo_at_its_stop_even_if_that_completes_the_plan(shop):
    project = shop(config='mode = "enforce"\n')
    project.load([step("a", None, ["cart.py"], done_when="grep -q new cart.py")], scope=["*.py"])
    project.edit({"notes.txt": "stray\n"}, announced=False)
    (project.root / "cart.py").write_text(f"{SHOP['cart.py']}# new\n")
    project.project.run(project.project.runtime.refresher.refresh(full=True))

    def stop():
        return project.project.run(project.plans.policy.at_stop(project.project.session))

    assert project.settle()["state"] == "completed"
    assert stop().startswith("Knockon undid a1.")
    assert (stop(), project.read("notes.txt")) == ("", "one\n")
