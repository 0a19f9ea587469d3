"""When an agent hears of each kind of finding, and in which words."""

import pytest

from knockon.runtime.recording.actions import Call, Outcome
from tests.support.trees import write

CART = "def total(prices):\n    return sum(prices)\n"
TEST = "from cart import total\n\n\ndef test_total():\n    assert total([1, 2]) == 3\n"
FILES = {"cart.py": CART, "test_cart.py": TEST, "other.py": ""}
RECEIPT = "from cart import total\n\n\ndef line(prices):\n    return str(total(prices))\n"
BROKEN = CART.replace("sum(prices)", "sum(prices[1:])")
HELPER = "\n\ndef helper{}():\n    pass\n"


class Agent:
    """Makes calls as a host with hooks does, and lets the checks catch up between them."""

    def __init__(self, watch, files, only, config=""):
        self.project = watch(files, only=only, config=config)
        self.project.wait()
        self.command = self.project.runtime.feedback.command

    def edit(self, files, *, wait_s=60):
        """What it is told before the call, and after it."""
        project = self.project
        paths = tuple(str(project.root / path) for path in files)
        action = project.begin(Call(tool="edit", paths=paths))
        call = project.runtime.recorder.running[action]
        before = project.calls.news_before(project.session, "", call)
        write(project.root, files)
        after = project.run(project.calls.end(action, Outcome(), wait_s=wait_s)).feedback
        project.wait()
        return before, after

    def hears(self, files, **options):
        return "\n".join(filter(None, self.edit(files, **options)))

    def looks(self):
        return self.hears({})


def test_a_syntax_error_is_told_at_once_with_no_undo_and_its_failing_tests_never(watch):
    agent = Agent(watch, FILES, ["syntax", "pytest"])

    assert agent.hears({"cart.py": CART + "x = (\n"}).splitlines() == [
        "Knockon: 1 syntax error in cart.py.",
        "- f1 [syntax] cart.py:3: Invalid Python: '(' was never closed",
        "a1 (edit: cart.py) caused this. It wrote this line of cart.py.",
        f"Fix this. Evidence: `{agent.command} why f1`.",
    ]
    assert len(agent.project.findings()) == 2
    assert agent.hears({"other.py": "x = 1\n"}) == ""


def test_a_rename_brings_one_list_of_places_and_nothing_more_while_it_is_finished(watch):
    files = FILES | {"receipt.py": RECEIPT}
    agent = Agent(watch, files, ["imports", "pytest"])
    renamed = {path: text.replace("total(", "gross(") for path, text in files.items()}
    renamed = {path: text.replace("import total", "import gross") for path, text in renamed.items()}

    assert agent.hears({"cart.py": renamed["cart.py"]}).splitlines() == [
        "Knockon: 2 places left to change, in receipt.py, test_cart.py.",
        "- f1 [imports] receipt.py:1: Cannot import name 'total' from 'cart'",
        "- f2 [imports] test_cart.py:1: Cannot import name 'total' from 'cart'",
        "a1 (edit: cart.py) caused this. "
        "It removed `total` from cart.py, which receipt.py imports.",
        "Update these uses, or keep the old name working.",
    ]
    assert agent.looks() == ""
    assert agent.hears({"receipt.py": renamed["receipt.py"]}) == ""
    assert agent.hears({"test_cart.py": renamed["test_cart.py"]}, wait_s=0) == ""


def test_a_proved_regression_comes_before_the_next_call_with_its_lines_and_the_undo(watch):
    agent = Agent(watch, FILES, ["pytest"])
    agent.edit({"cart.py": BROKEN}, wait_s=0)

    before, after = agent.edit({"other.py": "x = 1\n"})

    assert before.splitlines() == [
        "Knockon: 1 failing test in test_cart.py.",
        "- f1 [pytest] test_cart.py::test_total: assert 2 == 3",
        "a1 (edit: cart.py) caused this. "
        "It changed `total` in cart.py, which test_cart.py imports.",
        "Guilty lines: cart.py:2.",
        "  -    return sum(prices)",
        "  +    return sum(prices[1:])",
        f"Fix this, or take back only that call: `{agent.command} undo a1`. "
        f"Evidence: `{agent.command} why f1`.",
    ]
    assert after == agent.looks() == ""


def test_a_proved_regression_comes_with_a_prompt(watch):
    agent = Agent(watch, FILES, ["pytest"])
    agent.edit({"cart.py": BROKEN}, wait_s=0)

    assert "test_cart.py::test_total" in agent.project.calls.briefing(agent.project.session)
    assert agent.looks() == ""


@pytest.mark.parametrize("wait_s", [0, 60])
def test_editing_the_guilty_file_again_does_not_hold_a_regression_back(watch, wait_s):
    agent = Agent(watch, FILES, ["pytest"])
    agent.edit({"cart.py": BROKEN}, wait_s=0)

    before, after = agent.edit({"cart.py": BROKEN + HELPER.format(1)}, wait_s=wait_s)

    assert before == ""
    assert "test_cart.py::test_total" in after
    assert "Guilty lines: cart.py:2." in after
    assert ("seen before the latest change" in after) == (wait_s == 0)
    assert " undo " not in after


def test_a_test_that_the_very_next_call_brings_up_to_date_is_not_mentioned(watch):
    agent = Agent(watch, FILES, ["pytest"])
    agent.edit({"cart.py": BROKEN}, wait_s=0)

    assert "[pytest]" not in agent.hears({"test_cart.py": TEST.replace("== 3", "== 2")})


def test_a_name_error_waits_until_the_agent_has_moved_on(watch):
    agent = Agent(watch, FILES, ["ruff"])
    unfinished = CART + "\n\ndef tax():\n    return RATE\n"

    assert agent.hears({"cart.py": unfinished}) == ""
    assert agent.looks() == ""
    assert agent.hears({"cart.py": unfinished + HELPER.format(1)}) == ""
    heard = agent.hears({"other.py": "x = 1\n"})

    assert heard.startswith("Knockon: 1 new problem in cart.py.\n- f1 [ruff] cart.py:6: ")
    assert " undo " not in heard
    assert agent.hears({"other.py": "x = 2\n"}) == ""


def test_a_test_that_fails_on_a_missing_name_is_told_if_edits_do_not_mend_it(watch):
    agent = Agent(watch, FILES, ["ruff", "pytest"])
    text, heard = CART.replace("sum(", "add_up("), []
    for number in range(4):
        text += HELPER.format(number)
        heard.append(agent.hears({"cart.py": text}))

    assert heard[:3] == ["", "", ""]
    assert "test_cart.py::test_total: NameError" in heard[3]


@pytest.mark.parametrize(("edit", "is_told"), [("RATE = 0\n", False), ("x = 1\n", True)])
def test_a_failure_for_want_of_a_name_waits_for_the_test_of_an_edit_that_brings_it(
    watch, edit, is_told
):
    agent = Agent(watch, FILES, ["pytest"])
    using = "import other\n\n\n" + CART.replace("sum(prices)", "sum(prices) + other.RATE")
    agent.edit({"cart.py": using}, wait_s=0)

    heard = agent.project.feedback(agent.project.edit({"other.py": edit}), 0)

    assert ("has no attribute 'RATE'" in heard) == is_told


def test_using_a_name_in_a_second_file_before_it_is_defined_is_not_moving_on(watch):
    agent = Agent(watch, FILES | {"a.py": "", "b.py": ""}, ["imports"])

    assert agent.hears({"a.py": "from cart import tax\n"}) == ""
    assert agent.hears({"b.py": "from cart import tax\n"}) == ""
    heard = agent.hears({"notes.md": ""})
    assert ("a.py:1" in heard, "b.py:1" in heard) == (True, True)


def test_lint_and_a_new_script_wait_for_the_stop_and_make_no_trend(watch):
    settings = {"ruff.toml": "", "c.py": ""}
    agent = Agent(watch, FILES | settings, ["imports", "ruff"])

    assert agent.hears({"other.py": "import os\n"}) == ""
    assert agent.hears({"c.py": "import sys\n"}) == ""
    assert agent.hears({"try_it.py": "from cart import nothing\n\nprint(nothing)\n"}) == ""
    assert agent.hears({"notes.md": ""}) == ""

    told = agent.project.stop()
    assert "Knockon: 1 problem in try_it.py, which nothing imports." in told
    assert "Knockon: lint in other.py, c.py." in told
    assert "caused" not in told


def test_a_new_file_is_no_script_once_something_imports_it(watch):
    agent = Agent(watch, FILES, ["ruff"])
    agent.edit({"tax.py": "def tax():\n    return RATE\n"})

    assert "tax.py:2" in agent.hears({"other.py": "from tax import tax\n\ntax()\n"})


def test_a_command_that_lints_waits_for_the_stop_and_earns_no_undo(watch):
    command = '[[observers.command]]\nname = "style"\nkind = "lint"\nrun = "! grep TODO other.py"\n'
    agent = Agent(watch, FILES, ["style"], command)

    assert agent.hears({"other.py": "# TODO\n"}) + agent.hears({"notes.md": ""}) == ""
    told = agent.project.stop()
    assert "[style]" in told
    assert " undo " not in told


def test_half_done_renames_make_no_trend_and_regressions_do(watch):
    modules = {f"m{n}.py": f"A = {n}\n" for n in range(3)}
    test = "from m{0} import A\n\n\ndef test_a():\n    assert A == {0}\n"
    tests = {f"test_m{n}.py": test.format(n) for n in range(3)}
    agent = Agent(watch, modules | tests, ["imports", "pytest"])

    renaming = [agent.hears({path: "B = 1\n"}) for path in modules] + [agent.looks()]
    agent.edit(modules)
    breaking = [agent.hears({path: "A = 9\n"}) for path in modules] + [agent.looks()]

    assert "negative trend" not in "".join(renaming)
    assert "negative trend" in "".join(breaking)
