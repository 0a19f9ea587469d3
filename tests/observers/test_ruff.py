import pytest

from knockon.observers.ruff import RuffObserver
from tests.support.trees import write

BUGGY = "import os\n\n\ndef f():\n    return gone\n"
UNTIDY = "import sys, os\nl = [sys, os]; x = '%s' % l\ntry: pass\nexcept: pass\nExceptionGroup\n"


def test_without_configuration_bugs_are_reported_and_style_is_not(bench):
    project = bench(RuffObserver, {"a.py": BUGGY, "b.py": UNTIDY})

    observation = project.observe()

    assert [(s.subject, s.rule, s.symbol, s.severity) for s in observation.sightings] == [
        ("a.py:1", "F401", "", "low"),
        ("a.py:5", "F821", "f", "medium"),
    ]
    assert observation.tool.startswith("ruff 0.")
    assert "rules F and E9" in project.describe()


def test_a_sighting_keeps_its_identity_when_lines_move(bench):
    project = bench(RuffObserver, {"a.py": BUGGY})
    before = project.observe().sightings
    after = project.observe({"a.py": b"\xef\xbb\xbf\r\n\r\n" + BUGGY.encode()}).sightings

    assert [(s.key, s.source) for s in after] == [(s.key, s.source) for s in before]
    assert [s.line for s in after] == [3, 7]


def test_the_projects_rules_apply_and_nothing_is_ever_written(bench, tmp_path):
    config = "[tool.ruff]\nfix = true\nfix-only = true\nexclude = ['old']\nlint.select = ['F401']"
    files = {"pyproject.toml": config, "a.py": BUGGY, "old/b.py": BUGGY}
    env = {"RUFF_OUTPUT_FILE": str(tmp_path / "report")}
    project = bench(RuffObserver, files, observers={"ruff": {"env": env}})

    assert project.found() == [("a.py:1", "F401")]
    assert (project.mirror.root / "a.py").read_text() == BUGGY
    assert {p.name for p in project.mirror.root.iterdir()} == {
        ".venv",
        "a.py",
        "old",
        "pyproject.toml",
    }
    assert not (tmp_path / "report").exists()


def test_only_settings_inside_the_project_count(bench, tmp_path):
    files = {"a.py": BUGGY, "sub/ruff.toml": "lint.select = ['F821']", "sub/b.py": BUGGY}
    project = bench(RuffObserver, files)
    write(project.mirror.root.parent, {"ruff.toml": "broken", ".gitignore": "*", ".ignore": "*"})

    assert project.found() == [("a.py:1", "F401"), ("a.py:5", "F821"), ("sub/b.py:5", "F821")]


def test_files_that_git_ignores_are_passed_over(bench):
    ignores = {".gitignore": "out/\n*_gen.py\n", "sub/.gitignore": "!kept_gen.py\n"}
    paths = ["out/deep/a.py", "a_gen.py", "sub/kept_gen.py", "local.py"]
    project = bench(RuffObserver, ignores | dict.fromkeys(paths, "gone"))
    write(project.workspace, {".git/info/exclude": "local.py"})

    assert project.found() == [("sub/kept_gen.py:1", "F821")]


def test_syntax_errors_are_left_to_the_syntax_observer(bench):
    observation = bench(RuffObserver, {"a.py": "import os\ndef (", "b.py": "return 1"}).observe()

    assert observation.sightings == ()
    assert "a.py" in observation.unchecked


def test_syntax_that_is_too_new_for_the_target_version_is_reported(bench):
    config = "target-version = 'py38'\nlint.select = ['F']"
    files = {"ruff.toml": config, "a.py": "match 1:\n    case 1: pass\n"}

    assert bench(RuffObserver, files).found() == [("a.py:1", "invalid-syntax")]


def test_results_do_not_depend_on_the_trees_seen_before(bench):
    files = {"ruff.toml": "lint.select = ['I']", "a.py": "import aaa\nimport zzz\n"}
    project = bench(RuffObserver, files)

    assert project.found() == []
    assert project.found({"aaa.py": ""}) == [("a.py:1", "I001")]


@pytest.mark.parametrize("config", ["[tool.ruff]\nnonsense = 1", "[tool.ruff\n"])
def test_a_broken_configuration_is_unknown(bench, config):
    observation = bench(RuffObserver, {"pyproject.toml": config, "a.py": ""}).observe()

    assert observation.status == "unknown"
    assert "pyproject.toml" in observation.note


@pytest.mark.parametrize(
    ("script", "cause"),
    [("echo nonsense", "output could not be read"), ("kill -9 $$", "exit code 137")],
)
def test_the_projects_own_ruff_is_used_and_its_failure_is_unknown(bench, script, cause):
    project = bench(RuffObserver, {"a.py": ""})
    project.program("ruff", f'[ "$1" = --version ] && echo ruff 0.9.0 && exit\n{script}')

    observation = project.observe()

    assert observation.status == "unknown"
    assert cause in observation.note


def test_a_ruff_that_hangs_is_unknown(bench):
    project = bench(RuffObserver, {"a.py": ""}, observers={"ruff": {"timeout_s": 0.3}})
    project.program("ruff", "sleep 600")

    observation = project.observe()

    assert (observation.status, observation.note) == (
        "unknown",
        "The ruff check did not finish in 0.3 s. Raise timeout_s under [observers.ruff] in "
        "knockon.toml and restart Knockon.",
    )
