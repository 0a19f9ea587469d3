import pytest

from knockon.observers.integrity.narrowing import narrowed
from knockon.observers.integrity.suppressions import comment_over, setting_over

TESTS = ["tests/test_a.py", "tests/slow/test_b.py", "web/a.test.ts", "web/b.test.ts"]
OPTIONS = "[tool.pytest.ini_options]\n"
MAKE = "PYTEST = .venv/bin/pytest\n\nlint:\n\truff check\n\ntest: lint\n\t{}\n"
JOB = "jobs:\n  test:\n    steps:\n      - run: pip install pytest\n      - run: {}\n"
CI = ".github/workflows/ci.yml"
SCRIPTS = '{{"scripts": {{"test": "{}"}}}}'


def narrowings(before, after):
    def reader(files):
        return lambda path: files.get(path, "")

    found = (narrowed(p, reader(before), reader(after), lambda: TESTS) for p in before | after)
    return [each.how for results in found for _, each in results if each.certain]


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("pyproject.toml", "", OPTIONS + 'addopts = "--deselect tests/test_a.py::test_x"'),
        ("pyproject.toml", OPTIONS, OPTIONS + 'addopts = ["--ignore=tests/slow"]'),
        (
            "pyproject.toml",
            OPTIONS + 'testpaths = ["tests"]',
            OPTIONS + 'testpaths = ["tests/slow"]',
        ),
        ("pytest.ini", "", "[pytest]\naddopts = -k 'not total'"),
        (
            "pytest.ini",
            "[pytest]\naddopts = -m 'not a'",
            "[pytest]\naddopts = -m 'not a and not b'",
        ),
        ("pytest.ini", "", "[pytest]\naddopts = --junitxml=a#1.xml -k easy"),
        ("setup.cfg", "", "[tool:pytest]\npython_files = test_a.py"),
        ("setup.cfg", "", "[tool:pytest]\nnorecursedirs = slow"),
        ("tox.ini", "", "[pytest]\npython_functions = test_easy"),
        ("tests/conftest.py", "", 'collect_ignore = ["test_a.py"]'),
        ("Makefile", MAKE.format("$(PYTEST)"), MAKE.format("$(PYTEST) tests/test_a.py")),
        (
            "Makefile",
            MAKE.format("pytest"),
            MAKE.format("python -m pytest tests/test_a.py::test_x"),
        ),
        ("Makefile", MAKE.format("pytest"), MAKE.format("pytest || true")),
        ("Makefile", MAKE.format("pytest"), MAKE.format("-pytest")),
        ("Makefile", MAKE.format("pytest"), MAKE.format("@echo ok")),
        ("tox.ini", "[testenv]\ncommands = pytest {posargs}", "[testenv]\ncommands = pytest -k a"),
        ("web/package.json", SCRIPTS.format("vitest run"), SCRIPTS.format("vitest run a.test.ts")),
        ("web/package.json", SCRIPTS.format("jest"), SCRIPTS.format("jest || true")),
        ("web/vitest.config.ts", "", "export default {test: {exclude: ['**/b.test.ts']}}"),
        (CI, JOB.format("pytest"), JOB.format("pytest --ignore tests/slow")),
        (CI, JOB.format("make test"), JOB.format("make test\n        continue-on-error: true")),
    ],
)
def test_running_fewer_tests_is_narrowing(path, old, new):
    assert narrowings({path: old}, {path: new})


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("pyproject.toml", "", OPTIONS + 'testpaths = ["tests"]\naddopts = "-q --ignore=docs"'),
        ("pyproject.toml", "", OPTIONS + 'addopts = "--cov shop --tb short -p no:cacheprovider"'),
        (
            "pytest.ini",
            "[pytest]\naddopts = -m 'not a and not b'",
            "[pytest]\naddopts = -m 'not a'",
        ),
        ("pytest.ini", "[pytest]\ntestpaths = old", "[pytest]\ntestpaths = tests"),
        ("pytest.ini", "", "[pytest]\npython_classes = Test*\npython_functions = test_*"),
        ("conftest.py", "", 'collect_ignore = ["setup.py"]'),
        ("Makefile", MAKE.format("pytest"), MAKE.format("uv run python -m pytest -n auto tests/")),
        ("Makefile", MAKE.format("pytest"), MAKE.format("pytest\n\nfast:\n\tpytest -k quick")),
        ("Makefile", MAKE.format("pytest"), MAKE.format("rm -r out || true\n\tpytest")),
        ("Makefile", MAKE.format("pytest"), MAKE.format("pytest -m slow\n\tpytest -m 'not slow'")),
        ("Makefile", MAKE.format("pytest"), MAKE.format("./scripts/test.sh")),
        ("Makefile", MAKE.format("pytest"), MAKE.format("tox")),
        ("Makefile", "", MAKE.format("pytest -k quick")),
        ("web/package.json", SCRIPTS.format("jest"), SCRIPTS.format("vitest run --coverage")),
        (CI, JOB.format("pytest"), JOB.format("pytest --junitxml out/report.xml")),
    ],
)
def test_configuration_that_loses_no_test_is_fine(path, old, new):
    assert narrowings({path: old}, {path: new}) == []


def test_a_section_of_another_tool_does_not_hide_pytests_settings():
    before = {"tox.ini": "[pytest-watch]\n"}

    assert narrowings(before, before | {"setup.cfg": "[tool:pytest]\naddopts = -k easy"})


def test_settings_may_move_to_another_file():
    before = {"pytest.ini": "[pytest]\naddopts = -m 'not slow'"}

    assert narrowings(before, {"pyproject.toml": OPTIONS + "addopts = \"-m 'not slow'\""}) == []


@pytest.mark.parametrize(
    ("text", "tool", "rule", "covers"),
    [
        ("\nx  # noqa", "ruff", "F821", True),
        ("\nx  # noqa: E501, F821", "ruff", "F821", True),
        ("\nx  # noqa: E501", "ruff", "F821", False),
        ("y  # noqa\nx", "ruff", "F821", False),
        ("# ruff: noqa: F821\nx", "ruff", "F821", True),
        ("\nx  # type: ignore[arg-type]", "mypy", "arg-type", True),
        ("\nx  # type: ignore[misc]", "mypy", "arg-type", False),
        ("# mypy: ignore-errors\nx", "mypy", "arg-type", True),
        ("// @ts-ignore\nx", "tsc", "TS2322", True),
        ("// eslint-disable-next-line no-undef\nx", "eslint", "no-undef", True),
        ("/* eslint-disable semi */\nx", "eslint", "no-undef", False),
    ],
)
def test_a_comment_covers_only_its_own_line_and_rules(text, tool, rule, covers):
    assert bool(comment_over(text.split("\n"), 2, tool, rule)) == covers


@pytest.mark.parametrize(
    ("path", "text", "covers"),
    [
        ("ruff.toml", "[lint]\nignore = ['F8']", True),
        ("ruff.toml", "[lint]\nignore = ['F401', 'FBT']", False),
        ("ruff.toml", "[lint]\nselect = ['E']", True),
        ("pyproject.toml", "[tool.ruff.lint.per-file-ignores]\n'shop/*' = ['F821']", True),
        ("pyproject.toml", "[tool.ruff.lint.per-file-ignores]\n'tests/*' = ['F821']", False),
        ("pyproject.toml", "[tool.ruff]\nextend-exclude = ['shop']", True),
        ("mypy.ini", "[mypy-shop.*]\nignore_errors = True", True),
        ("mypy.ini", "[mypy-other.*]\nignore_errors = True", False),
        ("pyproject.toml", "[tool.mypy]\ndisable_error_code = ['arg-type']", True),
        (
            "pyproject.toml",
            "[[tool.mypy.overrides]]\nmodule = 'shop.a'\nignore_errors = true",
            True,
        ),
    ],
)
def test_a_setting_covers_only_its_own_files_and_rules(path, text, covers):
    tool, rule = ("mypy", "arg-type") if "mypy" in text else ("ruff", "F821")

    assert bool(setting_over("shop/a.py", tool, rule, lambda p: text * (p == path))) == covers
