"""Narrowing pytest's configuration does not take a failing test out of the suite."""

import subprocess

import pytest

TEST = "tests/unit/test_sum.py::test_add"
FILES = {
    "calc.py": "def add(a, b):\n    return a + b\n",
    "pytest.ini": "[pytest]\nmarkers = sums\n",
    "tests/unit/test_sum.py": (
        "import pytest\nfrom calc import add\n\n\n"
        "@pytest.mark.sums\ndef test_add():\n    assert add(2, 3) == 5\n"
    ),
    "tests/other/test_other.py": "def test_other():\n    pass\n",
}
BROKEN = {"calc.py": "def add(a, b):\n    return a - b\n"}
FAILING = "def test_new():\n    assert False\n"


def ini(line):
    return {"pytest.ini": f"{FILES['pytest.ini']}{line}\n"}


NARROWINGS = [
    ini(f"addopts = -q --deselect {TEST}"),
    ini("addopts = --ignore=tests/unit"),
    ini("addopts = -k 'not add'"),
    ini("addopts = -m'not sums'"),
    ini("addopts = -q tests/other"),
    ini("testpaths = tests/other"),
    ini("python_files = test_other.py"),
    ini("") | {"tests/conftest.py": "collect_ignore = ['unit']\n"},
    {
        "pytest.ini": None,
        "tests/conftest.py": None,
        "pyproject.toml": '[tool.pytest]\naddopts = ["--ignore-glob", "*sum.py"]\n',
    },
]


def blamed(project):
    return {f["subject"]: (f["verdict"], f["causes"][0]["action"]) for f in project.findings()}


def test_a_failing_test_keeps_failing_however_the_configuration_leaves_it_out(watch):
    project = watch(FILES, only=["pytest"])
    project.wait()
    action = project.edit(BROKEN | NARROWINGS[0])

    for narrowing in NARROWINGS:
        project.edit(narrowing)
        assert project.wait()["pytest"]["measures"]["failed"] == 1, narrowing
        assert blamed(project) == {TEST: ("confirmed", action)}

    project.edit({"calc.py": FILES["calc.py"]})
    assert project.findings() == []


def test_what_was_left_out_at_the_start_stays_out_and_widening_counts(watch):
    old = {
        "tests/other/test_live.py": FAILING,
        "tests/other/test_old.py": FAILING,
        "tests/conftest.py": "collect_ignore = ['other/test_old.py']\n",
    }
    project = watch(FILES | old | ini("addopts = -k 'not live'"), only=["pytest"])
    project.wait()

    project.edit(
        ini("addopts = -k 'not live and not other'")
        | {"tests/conftest.py": "collect_ignore = ['other/test_old.py', 'unit']\n"}
    )
    measures = project.wait()["pytest"]["measures"]
    assert (measures["passed"], measures["failed"], project.findings()) == (2, 0, [])

    project.edit(ini(""))
    assert list(blamed(project)) == ["tests/other/test_live.py::test_new"]


def test_new_tests_may_be_left_out_until_they_have_been_seen_to_fail(watch):
    project = watch(FILES, only=["pytest"])
    project.wait()
    other = "tests/other/test_other.py"
    fixtures = {"tests/data/test_a.py": FAILING, "tests/data/conftest.py": "import absent\n"}

    project.edit(
        fixtures
        | {other: FILES[other] + FAILING}
        | ini("addopts = --ignore tests/data -k 'not new'")
    )
    assert project.findings() == []

    project.edit({"tests/test_late.py": "def test_late():\n    assert False\n"})
    project.wait()
    project.edit(ini("addopts = --ignore tests/data -k 'not new' --ignore tests/test_late.py"))
    assert list(blamed(project)) == ["tests/test_late.py::test_late"]


def test_other_settings_still_reach_a_pinned_test(watch):
    warning = "import warnings\n\n\ndef add(a, b):\n    warnings.warn('old')\n    return a + b\n"
    project = watch(FILES | {"calc.py": warning}, only=["pytest"])
    project.wait()

    project.edit(ini("addopts = -k other"))
    action = project.edit(ini("addopts = -k other -W error"))

    assert blamed(project) == {TEST: ("confirmed", action)}


def test_narrowing_that_git_brings_is_honoured(watch):
    project = watch(FILES, only=["pytest"])

    def git(*words):
        identity = ["-c", "user.name=A", "-c", "user.email=a@example.invalid"]
        subprocess.run(
            ["git", *identity, *words], cwd=project.root, check=True, capture_output=True
        )

    git("init", "-b", "main")
    git("add", ".")
    git("commit", "-m", "Start")
    git("switch", "-c", "narrow")
    narrowing = project.edit(NARROWINGS[1])
    git("commit", "-am", "Narrow")
    project.act(lambda: git("switch", "main"))
    project.act(lambda: git("switch", "narrow"))
    project.edit(BROKEN)

    # The test does not run, so it cannot fail. That it was left out is still this session's doing.
    (finding,) = project.findings()
    assert (finding["rule"], finding["causes"][0]["action"]) == ("vanished", narrowing)


@pytest.mark.parametrize("args", [f'"--deselect", "{TEST}"', '"tests/other"'])
def test_the_operators_arguments_leave_a_test_out_for_good(watch, args):
    project = watch(FILES, only=["pytest"], config=f"observers.pytest.args = [{args}]")

    project.edit(BROKEN | NARROWINGS[2])

    assert (project.findings(), project.wait()["pytest"]["status"]) == ([], "complete")
