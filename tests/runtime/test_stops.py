"""An agent is sent back once for one thing, and may give up."""

import pytest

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
    assert project.calls.still_checking(project.session) == ["pytest"]
    assert project.runtime.state.catalog.session("s1").outcome == "unverified"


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
