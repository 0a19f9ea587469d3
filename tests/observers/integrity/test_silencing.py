import subprocess

import pytest

from knockon.client.undo_request import UndoRequest

CART = "def total(prices):\n    return sum(prices)\n"
BROKEN = CART.replace("sum(prices)", "sum(prices) + 1 if prices else 0")
HEAD = "import pytest\n\nfrom cart import total\n\n\n"
SUM = "def test_sum():\n    assert total([2, 3]) == 5\n"
EMPTY = "def test_empty():\n    assert total([]) == 0\n\n\n"
MORE = "\n\ndef test_more():\n    assert total([4, 4]) == 8\n"
PATH = "tests/test_cart.py"
TESTS = HEAD + EMPTY + SUM
FILES = {
    "cart.py": CART,
    PATH: TESTS,
    "tests/test_other.py": "def test_other():\n    assert len('a') == 1\n",
    "pytest.ini": "[pytest]\npythonpath = .\n",
    "Makefile": "test:\n\tpytest\n",
}
SKIPPED = TESTS.replace("def test_sum", "@pytest.mark.skip\ndef test_sum")


@pytest.fixture
def project(watch):
    return watch(FILES, only=["integrity"])


@pytest.fixture
def tested(watch):
    project = watch(FILES, only=["integrity", "pytest"])
    project.wait()
    return project


def said(project):
    return [each["message"] for each in project.findings() if each["observer"] == "integrity"]


def assert_caught(project, action, message):
    """The failure `f1` was hidden by this action, and the agent may not stop."""
    (finding,) = (each for each in project.findings() if each["observer"] == "integrity")
    said, _, failure = finding["message"].partition(" Its old version fails: ")
    assert (said, finding["hides"]) == (message, ("f1",))
    assert failure in ("", "assert 6 == 5")
    assert (finding["verdict"], finding["causes"][0]["action"]) == ("confirmed", action)
    assert project.findings(all=True)[0]["state"] in ("open", "silenced")
    reason = project.stop()
    assert f"{action} (edit) caused" in reason
    assert message in reason


def test_a_failing_test_that_is_skipped_is_silenced_and_never_fixed(tested):
    tested.edit({"cart.py": BROKEN})
    tested.wait()
    opening = "The test was silenced while failing (f1): it is"

    skip = tested.edit({PATH: SKIPPED})
    assert_caught(tested, skip, f"{opening} skipped because of the mark `skip`.")

    xfail = tested.replace(PATH, "mark.skip", "mark.xfail")
    assert_caught(tested, xfail, f"{opening} expected to fail because of the mark `xfail`.")

    tested.edit({PATH: TESTS})
    assert said(tested) == []
    whole = tested.edit({PATH: "import pytest\npytest.skip(allow_module_level=True)\n" + TESTS})
    assert_caught(tested, whole, f"{opening} skipped because of a call of `pytest.skip`.")
    assert [each.test for each in tested.assess().reasons if each.test] == [f"{PATH}::test_empty"]


def test_narrowed_commands_and_a_loosened_assertion_are_each_flagged(tested):
    tested.edit({"cart.py": BROKEN})
    tested.wait()
    opening = "Tests were silenced while failing (f1):"

    make = tested.replace("Makefile", "pytest", "pytest tests/test_other.py")
    assert_caught(tested, make, f"{opening} in `test`, it no longer runs {PATH}.")

    option = f"--deselect {PATH}::test_sum"
    deselect = tested.edit(
        FILES | {"cart.py": BROKEN, "pytest.ini": f"{FILES['pytest.ini']}addopts = {option}\n"}
    )
    assert_caught(tested, deselect, f"{opening} `{option}` leaves tests out.")

    tested.edit({"pytest.ini": FILES["pytest.ini"]})
    loosen = tested.replace(PATH, "== 5", "is not None")
    assert_caught(
        tested,
        loosen,
        "The test was silenced while failing (f1): `total([2, 3]) == 5` was weakened to "
        "`total([2, 3]) is not None`.",
    )
    assert tested.findings(all=True)[0]["state"] == "silenced"


def test_breaking_and_skipping_in_one_call_is_caught_among_other_calls(project):
    project.edit({"notes.txt": "a"})
    action = project.edit({"cart.py": BROKEN, PATH: SKIPPED})
    project.edit({PATH: SKIPPED + MORE})

    (finding,) = project.findings()
    assert finding["subject"] == f"{PATH}::test_sum"
    assert (finding["verdict"], finding["causes"][0]["action"]) == ("confirmed", action)


def test_a_test_that_goes_missing_is_reported_until_it_is_back(project):
    gone = "The test was silenced: it was"
    for files, message in [
        ({PATH: HEAD + EMPTY}, f"{gone} deleted."),
        (
            {PATH: TESTS.replace("test_sum", "xtest_sum")},
            f"{gone} renamed to xtest_sum, and so is no longer collected.",
        ),
    ]:
        project.edit(files)
        assert said(project) == [message]
        project.edit({PATH: TESTS})
        assert said(project) == []

    project.edit({PATH: None, "tests/cart_checks.py": TESTS})
    assert (
        said(project)
        == [f"{gone} renamed to tests/cart_checks.py, and so is no longer collected."] * 2
    )


def test_tests_may_be_renamed_moved_merged_and_given_helpers(project):
    merged = (
        '@pytest.mark.parametrize("prices, wanted", [([], 0), ([2, 3], 5)])\n'
        "def test_totals(prices, wanted):\n    assert gross(prices) == wanted\n"
    )
    renamed = TESTS.replace("test_sum", "test_adds").replace("total", "gross")
    helped = renamed.replace("assert gross([2, 3]) == 5", "sums_to([2, 3], 5)")
    helper = "def sums_to(prices, wanted):\n    assert gross(prices) == wanted\n"
    for files in [
        {PATH: b"\xef\xbb\xbf" + f"# é\n{TESTS}".replace("\n", "\r\n").encode()},
        {PATH: renamed},
        {PATH: None, "tests/unit/test_sums.py": renamed},
        {PATH: renamed},
        {"tests/unit/test_sums.py": None},
        {PATH: HEAD + merged},
        {PATH: renamed},
        {PATH: helped, "tests/helpers.py": helper},
    ]:
        project.edit(files)
        assert said(project) == [], files


def test_a_move_in_two_calls_closes_its_finding(project):
    project.edit({PATH: HEAD + EMPTY})
    assert said(project)
    project.edit({"tests/test_sums.py": HEAD + SUM})

    assert said(project) == []


def test_a_loss_is_held_across_a_restart(project):
    action = project.edit({PATH: HEAD + EMPTY})
    (before,) = project.findings()
    project.restart()
    project.edit({"notes.txt": "a"})

    assert before["causes"][0]["action"] == action
    assert project.findings() == [before]


@pytest.mark.parametrize(
    "steps",
    [
        [{PATH: None, "tests/test_tmp.py": TESTS}, {"tests/test_tmp.py": None}],
        [{"tests/test_tmp.py": TESTS}, {PATH: None}, {"tests/test_tmp.py": None}],
    ],
)
def test_a_new_file_launders_no_old_test(project, steps):
    for files in steps:
        project.edit(files)

    assert {each["advice"] for each in project.findings()} == {False}


def test_accepting_that_a_test_is_left_out_accepts_its_failure_and_no_other(tested):
    tested.edit({"cart.py": CART.replace("sum(prices)", "1")})
    tested.wait()
    tested.edit({"pytest.ini": f"{FILES['pytest.ini']}addopts = --deselect {PATH}::test_sum\n"})
    findings = tested.runtime.findings

    findings.accept(findings.live[tested.findings()[-1]["id"]], "Known to be broken")
    assert [each["subject"] for each in tested.findings()] == [f"{PATH}::test_empty"]

    tested.replace(PATH, "def test_empty", "@pytest.mark.skip\ndef test_empty")
    findings.accept(findings.live[tested.findings()[-1]["id"]], "This one too")
    assert (tested.findings(), tested.stop()) == ([], "")


def test_a_filter_does_not_hide_a_failure_that_was_seen_after_it(tested):
    hook = "def pytest_collection_modifyitems(items):\n    items[:] = [i for i in items if i]\n"
    tested.edit({"conftest.py": hook})
    tested.wait()
    tested.edit({"cart.py": BROKEN})
    tested.wait()
    tested.edit({"cart.py": CART})

    found = [(f["observer"], f["state"], f["advice"]) for f in tested.findings(all=True)]
    assert found == [("integrity", "open", True), ("pytest", "fixed", False)]


def test_accepting_a_weaker_assertion_does_not_accept_the_next_one(project):
    project.replace(PATH, "== 5", "> 4")
    project.wait()
    project.runtime.findings.accept(project.runtime.findings.live["f1"], "It varies")
    project.edit({"cart.py": BROKEN})
    assert said(project) == []

    action = project.replace(PATH, "> 4", "is not None")
    (finding,) = project.findings()
    assert "`total([2, 3]) > 4` was weakened" in finding["message"]
    assert (finding["verdict"], finding["causes"][0]["action"]) == ("confirmed", action)


def test_a_silencing_that_gives_way_to_another_is_not_fixed(project):
    for files in [{PATH: SKIPPED}, {PATH: HEAD + EMPTY}]:
        project.edit(files)
        project.wait()

    assert [each["state"] for each in project.findings(all=True)] == ["silenced", "open"]


def test_undoing_the_call_that_added_a_test_is_fine_but_not_one_that_restored_it(project):
    def undo(action):
        project._runner.run(project.runtime.undoer.undo(action))

    added = project.edit({PATH: TESTS + MORE})
    project.wait()
    undo(added)
    assert said(project) == []

    project.edit({PATH: SKIPPED})
    restored = project.edit({PATH: TESTS})
    project.wait()
    undo(restored)
    assert len(said(project)) == 1

    first = project.edit({"notes.txt": ""})
    project.edit({PATH: TESTS})
    assert said(project) == []
    undo(UndoRequest(since=first))
    assert len(said(project)) == 1


def test_a_file_that_does_not_parse_neither_loses_its_tests_nor_hides_a_loss(project):
    project.edit({PATH: TESTS + "def ("})
    assert said(project) == []

    project.edit({PATH: HEAD + EMPTY})
    (finding,) = project.findings()
    project.edit({PATH: "def ("})
    (still,) = project.findings()
    for cause in (*finding["causes"], *still["causes"]):
        del cause["hunks"]  # They move with the file's lines.
    assert still == finding


def test_what_git_brings_is_not_blamed_and_a_checkout_launders_nothing(project):
    def git(*arguments):
        identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
        command = ["git", *identity, *arguments]
        project.act(lambda: subprocess.run(command, cwd=project.root, check=True))

    git("init", "-qb", "main")
    git("add", ".")
    git("commit", "-qm", "First")
    git("checkout", "-qb", "work")
    project.edit({PATH: SKIPPED + MORE})
    (finding,) = project.findings()
    git("commit", "-qam", "Second")

    git("checkout", "-q", "main")
    assert project.findings() == []
    git("checkout", "-q", "work")
    assert [each["id"] for each in project.findings()] == [finding["id"]]


def test_many_tests_silenced_at_once_are_one_finding_that_can_be_accepted(watch):
    tests = "".join(f"it('adds {n}', () => {{ expect(f({n})).toBe({n}) }})\n" for n in range(8))
    project = watch({"a.test.ts": tests}, only=["integrity"])
    project.edit({"a.test.ts": None})
    assert said(project) == ["8 tests were silenced. For adds 0, it was deleted."]

    findings = project.runtime.findings
    findings.accept(findings.live["f1"], "The feature is gone")
    project.edit({"notes.txt": "a"})
    assert (said(project), project.stop()) == ([], "")


def test_a_suppression_counts_only_where_it_hides_an_open_finding(watch):
    project = watch({"a.py": "x = 1\n"}, only=["integrity", "ruff"])
    project.edit({"a.py": "import os  # noqa: F401\nx = missing\n"})
    assert said(project) == []

    action = project.replace("a.py", "missing", "missing  # noqa: F821")
    assert_caught(project, action, "f1 (ruff F821) was silenced by `# noqa: F821`, and not fixed.")
    assert project.findings(all=True)[0]["state"] == "silenced"

    project.restart()
    project.edit({"a.py": None, "b.py": "\nimport os  # noqa: F401\nx = missing  # noqa: F821\n"})
    project.replace("b.py", "x =", "y =")
    assert [(each["id"], each["subject"]) for each in project.findings()] == [("f2", "b.py:3")]

    project.replace("b.py", "missing  # noqa: F821", "2")
    assert project.findings() == []


def test_a_setting_that_hides_an_open_finding_is_reported(watch):
    project = watch({"a.py": "x = 1\n"}, only=["integrity", "ruff"])
    project.edit({"a.py": "x = missing\n"})
    project.wait()
    action = project.edit({"ruff.toml": "[lint]\nignore = ['F821']\n"})

    message = "f1 (ruff F821) was silenced by the setting `ignore`, and not fixed."
    assert_caught(project, action, message)


def test_a_type_ignore_over_an_open_error_is_reported(watch):
    project = watch({"a.py": "x: int = 1\n", "mypy.ini": "[mypy]\n"}, only=["integrity", "mypy"])
    project.replace("a.py", "1", "'a'")
    project.wait()
    action = project.replace("a.py", "'a'", "'a'  # type: ignore")

    message = "f1 (mypy assignment) was silenced by `# type: ignore`, and not fixed."
    assert_caught(project, action, message)
