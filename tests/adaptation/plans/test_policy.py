"""How a loaded plan governs an attached agent."""

from tests.support.planning import SHOP, decisions, maker, states, step

RENAME = step("rename", None, ["cart.py"], done_when="grep -q 'def subtotal' cart.py")
CALLERS = step("callers", None, ["till.py"], done_when="grep -q subtotal till.py")
NOTES = step("notes", None, ["notes.txt"])
RATE = step("rate", None, ["cart.py"], done_when="grep -q 'RATE = 3' cart.py")
RENAMED = {path: SHOP[path].replace("total", "subtotal") for path in ("cart.py", "till.py")}
WRONG = SHOP["cart.py"].replace("sum(", "max(")
ENFORCE = 'mode = "enforce"\n'


def actions(project):
    return list(project.project.runtime.state.catalog.actions())


def test_calls_are_tied_to_steps_and_the_agent_is_told_each_next_step_once(shop):
    project = shop(["imports"], ENFORCE)
    project.load([RENAME, CALLERS, NOTES])

    first = project.edit({"cart.py": SHOP["cart.py"] + "# soon\n"})
    assert "Its goal: Tidy the shop." in first
    assert "your next step is rename (0 of 3 done)" in first
    assert project.edit({"cart.py": SHOP["cart.py"] + "# now\n"}) == ""
    assert "your next step is callers" in project.edit({"cart.py": RENAMED["cart.py"]})
    assert "your next step is notes" in project.edit({"till.py": RENAMED["till.py"]})
    project.edit({"notes.txt": "done\n"})
    done, _ = project.project.run(project.plans.policy.declare_done(""))

    assert (done, project.settle()["state"]) == (True, "completed")
    assert [a.step for a in actions(project)] == [*["rename"] * 3, "callers", "notes"]
    assert project.settle()["adaptations"] == []


def test_the_agents_word_does_not_end_a_step_that_has_a_check(shop):
    project = shop()
    project.load([RENAME])

    done, text = project.project.run(project.plans.policy.declare_done("rename"))

    assert not done
    assert text.startswith("rename is not done: `grep -q 'def subtotal' cart.py` fails.")


def test_a_write_outside_the_scope_is_stopped_beforehand(shop):
    project = shop()
    project.load([RENAME], scope=["*.py"], off_limits=["test_till.py"])

    assert "notes.txt, which is outside the plan's scope" in project.edit({"notes.txt": "x"})
    assert "test_till.py, which is off limits" in project.edit({"test_till.py": "x"})
    assert [a.result for a in actions(project)] == ["denied", "denied"]


def test_a_scripts_write_outside_the_scope_is_caught_and_may_be_put_right(shop):
    project = shop()
    project.load([RENAME], scope=["*.py"])

    told = project.edit({"notes.txt": "x", ".coverage": "data"}, announced=False)
    assert "f1 [plan] notes.txt: It was changed, and is outside the plan's scope." in told
    assert "Knockon: 1 new problem in notes.txt." in told
    project.edit({"notes.txt": SHOP["notes.txt"]})

    assert project.project.findings() == []


def test_in_advise_mode_a_regression_becomes_a_repair_step_and_nothing_is_undone(shop):
    project = shop(["pytest"])
    project.load([RATE, NOTES])

    told = project.edit({"cart.py": WRONG.replace("= 2", "= 3")})
    assert "Knockon revised the plan (insert). rate ended with test_till.py::test_bill" in told
    assert "your next step is repair-1" in told
    assert "max(" in project.read("cart.py")
    told = project.edit({"cart.py": SHOP["cart.py"].replace("= 2", "= 3")})

    assert "your next step is notes" in told
    assert project.settle()["revisions"][0]["helped"] is True


def test_in_enforce_mode_a_regression_is_left_until_its_step_ends_and_then_undone(shop):
    project = shop(["pytest"], ENFORCE)
    project.load([RATE, NOTES])

    project.edit({"cart.py": WRONG})
    assert [f["verdict"] for f in project.project.findings()] == ["confirmed"]
    assert project.settle()["adaptations"] == []
    told = project.edit({"cart.py": WRONG.replace("= 2", "= 3")})

    assert "Knockon undid a1. a1 broke test_till.py::test_bill" in told
    assert project.read("cart.py") == SHOP["cart.py"].replace("= 2", "= 3")
    view = project.settle()
    assert (decisions(view), view["next"]) == ([("rollback", "signal")], "notes")


def test_a_call_loses_only_its_guilty_hunks_and_the_rest_goes_when_the_plan_is_undone(shop):
    project = shop(config=ENFORCE)
    both = step("both", None, ["cart.py", "notes.txt"], done_when="grep -q kept notes.txt")
    project.load([both, RATE | {"id": "later", "touches": ["till.py"]}])
    project.edit({"cart.py": "def (", "notes.txt": "kept\n"})

    assert decisions(project.settle()) == [("rollback", "signal")]
    assert (project.read("cart.py"), project.read("notes.txt")) == (SHOP["cart.py"], "kept\n")
    project.project.run(project.plans.stop(undo=True))
    assert project.read("notes.txt") == SHOP["notes.txt"]
    assert project.read("cart.py") == SHOP["cart.py"]


def test_in_enforce_mode_a_stop_ends_the_grace_of_an_unfinished_step(shop):
    project = shop(config=ENFORCE)
    project.load([RATE])
    project.edit({"cart.py": "def ("})

    assert "undid a1" in project.project.stop()
    assert project.read("cart.py") == SHOP["cart.py"]


def test_an_invariant_that_a_step_breaks_is_traced_to_the_call_that_broke_it(shop):
    project = shop(config=ENFORCE)
    project.load([RATE], invariants=["grep -q sum cart.py"])

    project.edit({"cart.py": WRONG})
    project.edit({"cart.py": WRONG.replace("= 2", "= 3")})

    view = project.settle()
    assert (view["state"], view["adaptations"][0]["undo"]) == ("completed", ("a1",))


def test_a_step_whose_goal_is_met_is_removed_and_command_steps_are_run_for_the_agent(shop):
    project = shop()
    met = step("met", None, ["cart.py"], done_when="grep -q RATE cart.py")

    view = project.load([met, maker("a", after=["met"]), NOTES | {"after": ["a"]}])

    assert states(view) == {"met": "removed", "a": "done", "notes": "running"}
    assert "revised the plan (remove)" in project.edit({"notes.txt": "x"})


def test_an_agent_that_stops_early_is_sent_on_and_failing_acceptance_becomes_a_step(shop):
    project = shop()
    project.load([NOTES, RATE], acceptance=["grep -q paid notes.txt"])

    project.edit({"notes.txt": "billed\n"})
    assert "your next step is rate" in project.project.stop()
    told = project.edit({"cart.py": SHOP["cart.py"].replace("= 2", "= 3")})
    assert "Make acceptance pass. Acceptance `grep -q paid notes.txt` exited with 1" in told
    project.edit({"notes.txt": "paid\n"})

    assert "not done yet" not in project.project.stop()
    assert project.settle()["state"] == "completed"


def test_once_the_budget_is_spent_writes_wait_for_a_person(shop):
    project = shop()
    project.load([NOTES], budget={"actions": 2})
    project.edit({"notes.txt": "1"})

    assert "paused until a person answers c1" in project.edit({"notes.txt": "2"})
    assert project.edit({"notes.txt": "3"}).startswith("REFUSED")
    project.answer("proceed")

    assert "REFUSED" not in project.edit({"notes.txt": "4"})


def test_a_loaded_plan_governs_after_a_restart_too(shop):
    project = shop()
    project.load([RENAME, CALLERS], scope=["*.py"])

    project.project.restart()

    assert project.edit({"notes.txt": "x"}).startswith("REFUSED")
    assert "your next step is callers" in project.edit({"cart.py": RENAMED["cart.py"]})


def test_in_observe_mode_a_plan_is_followed_and_nothing_is_said_or_stopped(shop):
    project = shop(config='mode = "observe"\n')
    project.load([RATE], scope=["*.py"])

    assert project.edit({"notes.txt": "x"}) == ""
    assert project.edit({"cart.py": "RATE = 3\n"}) == ""

    view = project.settle()
    assert (states(view), view["adaptations"], view["state"]) == ({"rate": "done"}, [], "failed")
