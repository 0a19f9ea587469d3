"""An agent is sent back once for one thing, and may give up."""

import re

import pytest

from knockon.errors import KnockonError

MODULES = {f"m{n}.py": "x = 1\n" for n in range(5)}
BAD = "x = (\n"


def test_nobody_is_sent_back_twice_for_one_thing_or_more_than_three_times(watch):
    project = watch(MODULES, only=["syntax"])
    project.edit({"m0.py": BAD})
    assert "m0.py" in project.stop("Done.")
    project.edit({"notes.txt": "I tried.\n"})
    assert project.stop("Done.") == ""

    heard = []
    for name in ("m1.py", "m2.py", "m3.py"):
        project.edit({name: BAD})
        heard.append(project.stop("Done."))

    assert [[name for name in MODULES if name in text] for text in heard] == [
        ["m1.py"],
        ["m2.py"],
        [],
    ]
    assert "not done yet (3 of 3)" in heard[1]


def test_a_stop_that_runs_out_of_time_states_no_stale_failure(watch):
    files = {
        "model.py": 'FIELD = "old"\n',
        "schema.py": 'COLUMN = "old"\n',
        "test_app.py": "import time, model, schema\n\ndef test_match():\n"
        "    assert model.FIELD == schema.COLUMN\n"
        "    time.sleep(0 if schema.COLUMN == 'old' else 60)\n",
    }
    project = watch(files, only=["pytest"], config="stop_wait_s = 0.1")
    project.wait()
    project.replace("model.py", "old", "newer")
    assert len(project.findings()) == 1
    project.replace("schema.py", "old", "newer")

    assert project.stop() == (
        "Knockon: before you finish.\n"
        "Knockon is still checking with pytest, and cannot say yet whether your later changes "
        "mended test_app.py::test_match. Change nothing for this. Stop again, and it waits once "
        "more."
    )
    assert project.stop() == ""
    assert project.run(project.calls.still_checking(project.session)) == ["pytest"]
    assert project.runtime.state.catalog.session("s1").outcome == "unverified"


def test_an_agent_may_give_up_and_its_explanation_outlasts_a_restart_and_its_end(watch):
    project = watch(MODULES, only=["syntax"])
    project.edit({"m0.py": BAD})
    assert "change nothing and say why" in project.stop("All done.")
    assert project.assess().answer == ""

    secret = "ghp_" + "a1B2c3" * 6
    assert project.stop(f"The token {secret} is refused.\udc80" + " So." * 1000) == ""
    project.restart()
    ended = project.run(project.runtime.sessions.end(project.session))

    found = project.run(project.runtime.sessions.assess(ended))
    assert found.outcome == "unverified"
    assert re.match(r"The token .* is refused\.", found.answer)
    assert secret not in found.answer
    assert len(found.answer) == 2000


def test_what_an_agent_says_once_it_has_mended_its_fault_is_no_explanation(watch):
    project = watch(MODULES, only=["syntax"])
    project.edit({"m0.py": BAD})
    assert project.stop("Done.")
    project.edit({"m0.py": "x = 2\n", "unchecked.go": "package main\n"})

    assert project.stop("Mended.") == ""

    assert (project.assess().outcome, project.assess().answer) == ("unverified", "")


def change_separator(watch):
    test = 'import app\n\ndef test_sep():\n    assert app.SEP == "_"\n'
    project = watch({"app.py": 'SEP = "_"\n', "test_app.py": test}, only=["pytest", "integrity"])
    project.wait()
    action = project.edit({"app.py": 'SEP = "--"\n', "test_app.py": test.replace('"_"', '"--"')})
    project.wait()
    return project, action


def answers(project):
    return [(each.code, each.answer) for each in project.assess().reasons]


def test_changed_behaviour_is_asked_about_at_the_stop_and_only_a_later_message_answers(watch):
    project, action = change_separator(watch)

    question = project.stop("Done.")

    assert re.search(r"test_app.py::test_sep was: .*_.*; now: .*--", question)
    assert "your answer goes to the reviewer" in question
    assert answers(project) == [("behaviour-changed", "")]
    project.restart()
    assert project.stop("The task asks for dashes.") == ""
    assert project.stop("Anything else?") == project.feedback(action, 0) == ""
    assert answers(project) == [("behaviour-changed", "The task asks for dashes.")]
    assert (project.assess().outcome, project.assess().answer) == ("review", "")


def test_a_stop_repeats_no_guilty_lines_and_the_last_message_explains_what_is_left(watch):
    test = "import app\ndef test_a(): assert app.A == 1\ndef test_b(): assert app.B == 5\n"
    files = {"app.py": "A = 1\nB = 5\n", "test_app.py": test}
    project = watch(files, only=["pytest", "integrity"])
    project.wait()
    action = project.replace("app.py", "A = 1", "A = 22")
    project.wait()
    assert "Guilty lines: app.py:1" in project.feedback(action, 0)

    told = project.stop("Done.")
    project.edit({"app.py": "A = 22\nB = 77\n", "test_app.py": test.replace("5", "77")})

    assert ("test_a" in told, "Guilty" in told) == (True, False)
    assert "Is it intended?" in project.stop("B is done.")
    assert project.stop("B must be 77, and I cannot mend A.") == ""
    assert project.assess().answer == "B must be 77, and I cannot mend A."


def test_a_question_that_came_with_a_reply_holds_up_no_stop(watch):
    project, action = change_separator(watch)

    assert "Is it intended?" in project.feedback(action, 0)
    assert project.feedback(action, 0) == project.stop("The task asks for dashes.") == ""
    assert answers(project) == [("behaviour-changed", "The task asks for dashes.")]

    project.calls.questions.answer("URLs need them.", test="test_app.py::test_sep")
    assert answers(project) == [("behaviour-changed", "URLs need them.")]
    with pytest.raises(KnockonError, match=r"`test` can be test_app\.py::test_sep"):
        project.calls.questions.answer("Why not.", test="test_other")


@pytest.mark.parametrize(
    ("settings", "heading", "outcome"),
    [
        ({}, "Only advice, which you may leave:", "verified"),
        ({"ruff.toml": 'lint.select = ["F"]\n'}, "not done yet", "unverified"),
    ],
)
def test_lint_is_told_once_and_binds_only_if_the_project_chose_it(
    watch, settings, heading, outcome
):
    project = watch(MODULES | settings, only=["syntax", "ruff"])
    project.edit({"m0.py": "import os\n"})

    told = project.stop()

    assert heading in told
    assert "m0.py:1: `os` imported but unused" in told
    assert project.stop() == ""
    assert project.assess().outcome == outcome


def test_of_checkers_that_the_project_has_not_chosen_only_a_crash_binds(watch):
    lines = {
        "wrong: int = cart.name()": False,
        "cart.add('one')": False,
        "cart.note = 1": False,
        "print(f'plain')": False,
        "print((cart.count() or None) + 1)": False,
        "cart.add()": True,
        "cart.total()": True,
        "print(cart.name() + 1)": True,
        "print(unknown)": True,
    }
    cart = (
        "class Cart:\n    def add(self, count: int) -> None: ...\n"
        "    def name(self) -> str: return ''\n    def count(self) -> int: return 1\n"
    )
    project = watch({"cart.py": cart}, only=["ruff", "mypy"])
    use = "from cart import Cart\ncart = Cart()\n"
    project.edit({"use.py": use + "\n".join(lines), "test_cart.py": use + "cart.add()\n"})

    found = {(each["subject"], not each["advice"]) for each in project.findings()}

    expected = {(f"use.py:{n}", binds) for n, binds in enumerate(lines.values(), start=3)}
    assert found == {*expected, ("test_cart.py:3", False)}
