"""The manual's examples work, and its tables are whole."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

from pydantic import BaseModel

from knockon.schemas.settings.observers import PytestSettings
from knockon.schemas.settings.root import Config

DOCS = Path(__file__).parents[2] / "docs"


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]


def test_the_python_example_hears_of_its_broken_file(make_project):
    project = make_project(only=["syntax"], config="wait_s = 20\n")

    done = subprocess.run(
        [sys.executable, "-c", example("agents.md", "python")],
        cwd=project.root,
        capture_output=True,
        text=True,
        check=True,
    )

    assert done.stdout.startswith("a1 ['notes.txt'] \nKnockon: 1 syntax error in settings.json.")
    assert "[syntax] settings.json:1" in done.stdout


def test_the_example_configuration_is_valid_and_every_setting_is_described():
    config = Config.model_validate(tomllib.loads(example("configuration.md", "toml")))
    page = (DOCS / "configuration.md").read_text()

    tables = [value for _, value in config if isinstance(value, BaseModel)]
    keys = {key for table in (config, *tables, PytestSettings()) for key, _ in table}
    assert [key for key in keys if not re.search(rf"[`.]{key}[`.]", page)] == []


def test_every_route_is_described(make_project):
    routes = make_project().start().connection.get("/openapi.json")["paths"]
    page = (DOCS / "api.md").read_text()

    named = (re.sub(r"\{\w+\}", "ID", route) for route in routes)
    assert [route for route in named if not re.search(rf"{route}[`?]", page)] == []
