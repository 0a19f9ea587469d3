"""The manual's TOML is read by the code that would read it, and its quoted output is real."""

import subprocess
import sys
import tomllib

import pytest

from knockon.adaptation.plans.file.reading import read_plan
from knockon.cli.commands.compare import read_tasks
from knockon.schemas.settings.loading import load_config
from knockon.schemas.settings.root import PLUGIN_GROUP
from tests.manual.pages import TOP, assert_shows, block, blocks
from tests.manual.test_text import parse


@pytest.mark.parametrize("example", blocks("toml"), ids=str)
def test_a_toml_example_is_accepted(example, tmp_path):
    (file := tmp_path / "knockon.toml").write_text(example.text)

    match tomllib.loads(example.text):
        case {"goal": _, "steps": steps}:
            plan, faults = read_plan(example.text)
            assert (faults, len(plan.steps)) == ([], len(steps))
        case {"tasks": tasks}:
            assert len(read_tasks(file)) == len(tasks)
        case {"mcp_servers": {"knockon": server}}:
            parse(server["args"], whole=True)
        case {"project": {"entry-points": points}}:
            plugin = tomllib.loads((TOP / "examples/todo_plugin/pyproject.toml").read_text())
            assert points[PLUGIN_GROUP] == plugin["project"]["entry-points"][PLUGIN_GROUP]
        case settings:
            assert load_config(tmp_path, {}, {}).model_fields_set == settings.keys()


@pytest.mark.daemon
def test_the_readme_quotes_what_the_demo_prints(throwaway_home, tmp_path):
    argv = [sys.executable, "-m", "knockon", "demo"]

    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert_shows(done.stdout, block("README: Knockon: 1 failing").text.splitlines())


def test_a_silenced_test_is_reported_in_the_words_that_are_quoted(watch):
    test = "import pytest\n\nimport cart\n\n\ndef test_sum():\n    assert cart.TOTAL == 3\n"
    files = {"cart.py": "TOTAL = 3\n", "tests/test_cart.py": test}
    project = watch(files, only=["integrity", "pytest"])
    project.wait()
    project.edit({"cart.py": "TOTAL = 4\n"})
    project.wait()

    project.replace("tests/test_cart.py", "def test", "@pytest.mark.skip\ndef test")
    project.wait()

    assert_shows(project.stop(), block("integrity: Knockon: 1 new").text.splitlines())
