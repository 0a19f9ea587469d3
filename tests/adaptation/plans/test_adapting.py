"""Each trigger and each adaptation, on real files and with real checks."""

from tests.support.levels import writable
from tests.support.planning import BREAK, SHOP, decisions, maker, states, step

PYTEST = "python -m pytest -q -p no:cacheprovider"
USE = step("use", "sed -i '1i from tax import VAT' cart.py", ["cart.py"])
TAX = step("tax", "echo 'VAT = 20' > tax.py", creates=["tax.py"])
ONE_BY_ONE = "[adaptation]\nparallel = 1\n"


def test_a_step_that_breaks_an_invariant_is_reordered_behind_the_step_that_it_needs(shop):
    project = shop(config=ONE_BY_ONE)

    view = project.run([USE, maker("a"), TAX, maker("b")], invariants=["python -c 'import till'"])

    assert (view["state"], list(states(view))) == ("completed", ["a", "tax", "use", "b"])
    (revision,) = view["revisions"]
    assert (revision["kind"], revision["helped"], view["version"]) == ("reorder", True, 2)
    assert "No module named 'tax'" in revision["reason"]
    assert view["dependencies"] == [
        {"source": "use", "target": "tax", "kind": "needs", "strength": 0.8}
    ]
    assert project.read("cart.py").count("import VAT") == 1


def test_a_confirmed_cause_is_undone_and_requeued_behind_its_prerequisite(shop):
    project = shop(["imports", "pytest"], ONE_BY_ONE)

    view = project.run([USE, TAX], acceptance=[PYTEST])

    assert view["state"] == "completed"
    assert decisions(view) == [("insert", "signal"), ("reorder", "signal")]
    assert list(states(view)) == ["undo-1", "tax", "use"]
    assert view["revisions"][0]["evidence"][0] == "f1"
    assert [each["helped"] for each in view["revisions"]] == [True, True]
    assert project.read("cart.py").count("import VAT") == 1


def test_a_harmful_step_is_rolled_back_and_the_good_work_stays(shop):
    project = shop(["pytest"])
    steps = [maker("a"), step("bad", BREAK, ["cart.py"]), maker("b")]
    steps.append(step("rate", "sed -i 's/RATE = 2/RATE = 3/' cart.py", ["cart.py"]))

    view = project.run(steps, acceptance=[PYTEST])

    assert states(view) == {"a": "done", "bad": "rolled_back", "b": "done", "rate": "done"}
    assert (view["state"], view["accepted"]) == ("failed", True)
    assert project.read("cart.py") == SHOP["cart.py"].replace("= 2", "= 3")
    (rollback,) = view["adaptations"]
    assert (rollback["kind"], rollback["helped"]) == ("rollback", True)
    assert {"source": "bad", "target": "file:test_till.py", "kind": "broke"}.items() <= view[
        "dependencies"
    ][0].items()
    assert any(r["side_effects"] == ("f1",) for r in view["progress"]["readings"])
    assert project.project.findings() == []
    (undo,) = (each for each in project.project.runtime.state.catalog.actions() if each.undoes)
    assert (undo.plan, undo.step) == (view["id"], "bad")


def test_a_refactor_that_takes_two_steps_is_left_alone_between_them(shop):
    project = shop(["imports", "pytest"])
    steps = [
        step("rename", "sed -i s/total/subtotal/ cart.py", ["cart.py"], symbols=["cart.py::total"]),
        step("callers", "sed -i s/total/subtotal/ till.py", ["till.py"], after=["rename"]),
    ]

    view = project.run(steps, acceptance=[PYTEST])

    assert (view["state"], view["adaptations"]) == ("completed", [])
    assert [r["nearer"] for r in view["progress"]["readings"]][1] == -1


def test_a_slow_reading_of_the_start_does_not_count_what_the_first_step_broke(shop, tmp_path):
    project = shop(["imports"], config="[adaptation]\nquick_s = 90\n" + writable(tmp_path))
    steps = [
        step("rename", "sed -i s/total/subtotal/ cart.py", ["cart.py"], symbols=["cart.py::total"]),
        step("callers", "sed -i s/total/subtotal/ till.py", ["till.py"], after=["rename"]),
    ]
    held = f"until test -e {tmp_path}/go; do sleep 0.02; done; grep -q subtotal till.py"

    project.open(steps, acceptance=[held])
    project.until(lambda plan: plan.step("rename").state == "done")
    project.project.run(project.project.runtime.scheduler.wait(90))
    (tmp_path / "go").touch()
    start, renamed, *_ = project.settle()["progress"]["readings"]

    assert (start["findings"], renamed["findings"], renamed["nearer"]) == (0, 1, -1)


def test_a_step_that_only_acceptance_can_fault_is_found_by_leaving_each_out(shop):
    project = shop()
    steps = [maker("a"), step("bad", "echo 0 > notes.txt", ["notes.txt"]), maker("b")]

    view = project.run(steps, acceptance=["test -f b.txt && grep -q one notes.txt"])

    assert states(view) == {"a": "done", "bad": "rolled_back", "b": "done"}
    assert (view["state"], view["accepted"]) == ("failed", True)


def test_acceptance_that_no_step_reaches_fails_the_plan_and_undoes_nothing(shop):
    view = shop().run([maker("a")], acceptance=["test -f b.txt"])

    assert (view["state"], view["accepted"], states(view)) == ("failed", False, {"a": "done"})
    assert view["progress"]["refinement"].startswith("No step makes `test -f b.txt` pass.")


def test_a_step_that_did_nothing_too_early_gets_a_second_chance(shop):
    project = shop()
    steps = [
        step("shout", "sed -i s/two/TWO/ notes.txt", ["notes.txt"]),
        step("add", "echo two >> notes.txt", ["notes.txt"]),
    ]

    view = project.run(steps, acceptance=["grep -q TWO notes.txt"])

    assert (view["state"], decisions(view)) == ("completed", [("reorder", "miss")])


def test_a_configured_fixer_is_inserted_for_its_findings(shop):
    fixer = (
        '[[adaptation.fixers]]\nobserver = "ruff"\nrun = "python -m ruff check --fix \\"$@\\""\n'
    )
    project = shop(["ruff"], fixer, {"my app.py": "A = 1\n"})

    view = project.run([step("a", "sed -i '1i import os' 'my app.py'", ["my app.py"])])

    assert (view["state"], states(view)) == ("completed", {"a": "done", "fix-1": "done"})
    assert [(r["kind"], r["helped"]) for r in view["revisions"]] == [("insert", True)]
    assert project.read("my app.py") == "A = 1\n"


def test_a_step_is_removed_only_if_its_check_already_passes(shop):
    project = shop()
    steps = [
        step("old", "echo one >> notes.txt", ["notes.txt"], done_when="grep -q one notes.txt"),
        step("new", "echo two >> notes.txt", ["notes.txt"], done_when="grep -q two notes.txt"),
    ]

    view = project.run(steps)

    assert (states(view), decisions(view)) == (
        {"old": "removed", "new": "done"},
        [("remove", "opportunity")],
    )
    assert project.read("notes.txt") == "one\ntwo\n"


def test_clean_steps_accelerate_the_plan_and_acceptance_still_decides(shop):
    project = shop(config="[adaptation]\nparallel = 1\nclean_steps = 2\n")

    view = project.run([maker(name) for name in "abcdefgh"], acceptance=["test -f z.txt"])

    assert decisions(view)[0] == ("accelerate", "opportunity")
    assert max(len(reading["steps"]) for reading in view["progress"]["readings"]) > 1
    assert (view["state"], view["accepted"]) == ("failed", False)


def test_a_step_that_writes_more_than_it_declared_brings_the_steps_it_reaches_forward(shop):
    project = shop(config=ONE_BY_ONE)
    sly = "python -c \"open('notes.txt', 'a').write('x'); open('cart.py', 'a').write('#')\""
    steps = [step("sly", sly, ["notes.txt"]), *map(maker, "abc")]
    steps.append(step("rate", "sed -i 's/= 2/= 3/' cart.py", ["cart.py"]))

    view = project.run(steps)

    assert (view["state"], list(states(view))[:2]) == ("completed", ["sly", "rate"])
    revision = view["revisions"][0]
    assert (revision["kind"], revision["trigger"]) == ("reorder", "miss")
    assert "It also changed cart.py." in revision["reason"]
    assert revision["gain"]
    assert [(d["target"], d["kind"]) for d in view["dependencies"]] == [
        ("file:cart.py", "touched"),
        ("rate", "overlaps"),
    ]


def test_steps_that_keep_leaving_findings_earn_a_warning_and_then_a_pause(shop):
    project = shop(["ruff"], "[adaptation]\nparallel = 1\ntrend = 2\n")
    sloppy = [step(n, f"echo 'undefined()' > {n}.py", creates=[f"{n}.py"]) for n in "abcde"]

    view = project.run(sloppy)

    assert decisions(view) == [("warn", "trend"), ("escalate", "trend")]
    assert (view["state"], states(view)["e"]) == ("paused", "pending")
    assert project.answer("proceed")["state"] == "completed"


def test_the_plan_pauses_until_what_somebody_else_broke_is_mended(shop, tmp_path):
    project = shop(config=ONE_BY_ONE)
    wait = f"while ! test -e {tmp_path}/go; do sleep 0.02; done; echo a > a.txt"
    project.open([step("a", wait, creates=["a.txt"]), maker("b", after=["a"])])

    project.project.edit({"cart.py": "def ("})
    project.project.wait()
    (tmp_path / "go").touch()
    view = project.settle()
    assert (view["state"], view["until"], states(view)["b"]) == ("paused", ("f1",), "pending")
    project.project.edit({"cart.py": SHOP["cart.py"]})
    project.project.wait()
    view = project.settle()

    assert view["state"] == "completed"
    assert decisions(view) == [("pause", "signal"), ("resume", "opportunity")]


def test_a_change_that_the_contract_excludes_waits_for_a_person(shop):
    project = shop(config=ONE_BY_ONE)

    view = project.run([USE, TAX], invariants=["python -c 'import till'"], adapt=[])

    assert (view["state"], view["revisions"]) == ("paused", [])
    assert view["note"].startswith("The plan does not allow `reorder`.")
    assert project.answer("proceed")["state"] == "completed"


def test_with_the_escalate_strategy_nothing_is_undone_unless_a_person_agrees(shop):
    project = shop()

    view = project.run([step("bad", "echo 'def (' >> cart.py", ["cart.py"])], rollback="escalate")
    assert (view["state"], decisions(view)) == ("paused", [("escalate", "limit")])
    view = project.answer("abort")

    assert view["state"] == "stopped"
    assert project.read("cart.py").endswith("def (\n")


def test_an_undo_that_would_lose_later_work_is_not_made(shop):
    project = shop()
    steps = [
        step("bad", "echo 'def (' >> cart.py", ["cart.py"]),
        step("more", "sed -i 's/def (/def (x/' cart.py", ["cart.py"], after=["bad"]),
    ]

    view = project.run(steps)

    assert (view["state"], decisions(view)[-1]) == ("failed", ("escalate", "signal"))
    assert view["adaptations"][0]["state"] == "refused"
    assert project.read("cart.py").endswith("def (x\n")


def test_two_steps_that_need_each_other_do_not_swap_for_ever(shop):
    steps = [
        step(own, f"cat {other}.txt > {own}.txt", creates=[f"{own}.txt"])
        for own, other in ("ab", "ba")
    ]

    view = shop().run(steps)

    assert [(each["state"], each["attempts"]) for each in view["steps"]] == [("failed", 1)] * 2


def test_the_budget_names_the_steps_at_risk_and_then_pauses_the_plan(shop):
    project = shop(config=ONE_BY_ONE)

    view = project.run([maker(name) for name in "abcde"], budget={"actions": 3})

    assert (view["state"], view["resources"]["at_risk"]) == ("paused", ("d", "e"))
    assert view["resources"]["per_step"]["actions"] == 1
    assert [kind for kind, _ in decisions(view) if kind != "accelerate"] == ["warn", "escalate"]
    assert project.answer("proceed")["state"] == "completed"


def test_a_step_is_cut_off_when_the_time_is_up(shop):
    project = shop()

    view = project.run([step("a", "sleep 600")], budget={"minutes": 0.01})

    assert (view["state"], states(view)) == ("paused", {"a": "pending"})
    assert view["note"].startswith("The budget is spent")


def test_a_command_that_cannot_be_undone_is_not_run_unless_a_person_agrees(shop):
    project = shop(config='[[gate.rules]]\ncommand = "touch *"\ndecision = "ask"\n')

    view = project.run([step("a", "touch a.txt")])
    assert (view["state"], (project.root / "a.txt").exists()) == ("paused", False)

    assert project.answer("proceed")["state"] == "completed"
    assert (project.root / "a.txt").exists()
