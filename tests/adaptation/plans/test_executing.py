"""How `plan run` carries out command steps."""

import os
import subprocess

import pytest

from knockon.errors import KnockonError
from tests.support.planning import decisions, maker, states, step


def meet(folder, own, other):
    """A command that ends only once the other one has begun."""
    wait = f"for n in $(seq 1500); do test -e {folder}/{other} && break; sleep 0.02; done"
    return f"touch {folder}/{own}; {wait}; test -e {folder}/{other}"


def test_a_plan_that_needs_no_change_is_completed_with_one_action_to_a_step(shop):
    project = shop()

    view = project.run([maker("a"), maker("b", after=["a"])], acceptance=["test -f b.txt"])

    assert (view["state"], view["accepted"], view["adaptations"]) == ("completed", True, [])
    actions = list(project.project.runtime.state.catalog.actions())
    assert [(a.step, a.changed) for a in actions] == [("a", ("a.txt",)), ("b", ("b.txt",))]
    readings = view["progress"]["readings"]
    assert (readings[0]["passing"], readings[-1]["passing"]) == ((False,), (True,))


def test_a_step_does_not_replace_a_file_that_is_open_for_writing(shop):
    project = shop()
    before = project.read("notes.txt")

    with (project.project.root / "notes.txt").open("a"):
        view = project.run([step("a", "echo new > notes.txt", ["notes.txt"])])

    assert "has open for writing" in str(view["steps"])
    assert project.read("notes.txt") == before


def test_independent_steps_run_at_once_each_on_its_own_track(shop, tmp_path):
    project = shop()
    steps = [
        step(own, f"{meet(tmp_path, own, other)} && ls > {own}.txt", [], creates=[f"{own}.txt"])
        for own, other in ("ab", "ba")
    ]

    view = project.run(steps)

    assert (view["state"], view["adaptations"]) == ("completed", [])
    assert "b.txt" not in project.read("a.txt")
    assert "a.txt" not in project.read("b.txt")
    catalog = project.project.runtime.state.catalog
    assert {catalog.snapshot(a.merges).track for a in catalog.actions()} == {"p1/a", "p1/b"}


def test_steps_that_write_one_file_or_say_nothing_keep_their_written_order(shop):
    project = shop()
    append = "python -c \"open('notes.txt', 'a').write('{}')\""
    steps = [
        step("a", f"sleep 0.3; {append.format(2)}", ["notes.txt"]),
        step("b", append.format(3), ["notes.txt"]),
        step("c", append.format(4)),
    ]

    assert project.run(steps)["adaptations"] == []
    assert project.read("notes.txt") == "one\n234"


@pytest.mark.parametrize(
    ("edit", "attempts", "text"),
    [
        ("top\n1\n2\n3\n4\nx\n", 1, "top\n1\n2\n3\n4\nxy\n"),
        ("1\n2\n3\n4\nxz\n", 2, "1\n2\n3\n4\nxyz\n"),
    ],
)
def test_what_a_person_edits_while_a_step_runs_is_kept(shop, tmp_path, edit, attempts, text):
    project = shop(files={"notes.txt": "1\n2\n3\n4\nx\n"})
    command = f"{meet(tmp_path, 'step', 'person')} && sed -i s/x/xy/ notes.txt"
    project.open([step("a", command, ["notes.txt"])])
    project.until(lambda plan: (tmp_path / "step").exists())

    (project.root / "notes.txt").write_text(edit)
    (tmp_path / "person").touch()
    view = project.settle()
    if attempts > 1:  # Meeting the test is an act outside the copy.
        view = project.answer("proceed")

    assert (view["state"], view["steps"][0]["attempts"]) == ("completed", attempts)
    assert project.read("notes.txt") == text


def test_modes_links_renames_and_odd_names_arrive_as_the_command_left_them(shop):
    project = shop(files={"docs/café menu.md": "a\r\n", "run.sh": "true\n"})
    (project.root / "run.sh").chmod(0o640)
    command = "chmod u+x run.sh; ln -s run.sh go; mkdir 'é d'; mv docs/caf* 'é d'; rmdir docs"

    assert project.run([step("a", f"{command}; python -c 'import cart'")])["state"] == "completed"

    assert (project.root / "run.sh").stat().st_mode & 0o777 == 0o740
    assert os.readlink(project.root / "go") == "run.sh"
    assert (project.root / "é d/café menu.md").read_bytes() == b"a\r\n"
    assert not (project.root / "docs").exists()
    assert not (project.root / "__pycache__").exists()


def test_a_step_that_fails_half_way_leaves_nothing_and_blocks_only_its_dependents(shop):
    project = shop()
    failing = step("a", "echo half > notes.txt; echo No disk >&2; exit 3", ["notes.txt"])

    view = project.run([failing, maker("b", after=["a"]), maker("c")])

    assert states(view) == {"c": "done", "a": "failed", "b": "blocked"}
    assert (view["state"], project.read("notes.txt")) == ("failed", "one\n")
    assert "a exited with 3: No disk." in view["adaptations"][-1]["reason"]
    assert view["progress"]["reachable"] is False


def test_a_script_that_leaves_the_scope_is_stopped_and_a_wider_scope_is_proposed(shop):
    project = shop()
    script = "python -c \"open('cart.py', 'a').write('#'); open('notes.txt', 'a').write('x')\""

    view = project.run([step("a", script, ["cart.py"])], scope=["*.py"])

    assert (view["state"], decisions(view)) == ("failed", [("escalate", "signal")])
    assert project.read("notes.txt") == "one\n"
    assert not project.read("cart.py").endswith("#")
    assert view["progress"]["refinement"] == "Add notes.txt to the scope, or narrow a."


def test_output_that_a_copy_would_lose_is_reported_instead_of_dropped(shop):
    project = shop()
    script = "python -c \"import os; os.mkdir('node_modules')\""

    view = project.run([step("a", script)])

    assert states(view) == {"a": "failed"}
    assert "Set in_place = true" in view["steps"][0]["note"]


def test_a_git_step_runs_in_the_workspace_itself_and_a_failing_one_is_taken_back(shop):
    project = shop()
    for command in ("init -q", "add ."):
        subprocess.run(["git", *command.split()], cwd=project.root, check=True)
    steps = [
        step("move", "git mv notes.txt todo.txt", ["notes.txt"], creates=["todo.txt"]),
        step("bad", "echo '# x' >> cart.py; false", ["cart.py"], in_place=True),
    ]

    view = project.run(steps, acceptance=["git ls-files --error-unmatch todo.txt"])

    assert (states(view), view["accepted"]) == ({"move": "done", "bad": "failed"}, True)
    assert "# x" not in project.read("cart.py")


def test_a_secret_in_a_command_is_used_but_not_logged(shop):
    project = shop()
    secret = "ghp_" + "a1B2" * 9

    view = project.run(
        [step("a", f"echo {secret} > notes.txt", ["notes.txt"])],
        acceptance=[f"grep -q {secret} notes.txt"],
    )

    assert view["state"] == "completed"
    assert secret not in repr(project.project.runtime.state.log.after(0, limit=1000))


def test_after_a_restart_a_plan_goes_on_without_repeating_a_finished_step(shop, tmp_path):
    project = shop()
    second = step("b", f"{meet(tmp_path, 'b', 'go')} && echo b >> notes.txt", ["notes.txt"])
    steps = [step("a", "echo a >> notes.txt", ["notes.txt"]), second]
    project.open(steps)
    project.until(lambda plan: (tmp_path / "b").exists())

    project.project.restart()
    assert project.settle()["state"] == "interrupted"
    (tmp_path / "go").touch()
    project.run(steps)
    view = project.answer("proceed")  # The step that was cut short had written outside.

    assert (view["id"], view["state"]) == ("p1", "completed")
    assert project.read("notes.txt") == "one\na\nb\n"


def test_a_corrected_plan_keeps_finished_steps_unless_their_work_has_gone(shop):
    project = shop()
    first = step("a", "echo a >> notes.txt", ["notes.txt"])
    assert project.run([first, step("b", "false", after=["a"])])["state"] == "failed"

    assert project.run([first, step("b", "exit 2", after=["a"])])["state"] == "failed"
    assert project.read("notes.txt") == "one\na\n"
    (project.root / "notes.txt").write_text("one\n")

    assert project.run([first, maker("b", after=["a"])])["state"] == "completed"
    assert project.read("notes.txt") == "one\na\n"


def test_one_plan_is_live_at_a_time_and_stopping_can_take_its_work_back(shop, tmp_path):
    project = shop()
    project.open([maker("a"), step("b", meet(tmp_path, "b", "never"), after=["a"])])
    project.until(lambda plan: (tmp_path / "b").exists())

    with pytest.raises(KnockonError, match="is still running"):
        project.open([maker("c")], goal="Another")
    stopped = project.project.run(project.plans.stop(undo=True))

    assert [(s.id, s.state) for s in stopped.steps] == [("a", "rolled_back"), ("b", "pending")]
    assert not (project.root / "a.txt").exists()
    (undo,) = (each for each in project.project.runtime.state.catalog.actions() if each.undoes)
    assert (undo.plan, undo.step) == (stopped.id, "a")
