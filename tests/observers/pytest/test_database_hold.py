import pytest

from knockon.project.manifests import database_driver
from knockon.schemas.observations import Answer
from tests.support.benches import key
from tests.support.levels import on
from tests.support.trees import Scene

FILES = {
    "requirements.txt": "psycopg[binary]>=3\n",
    "test_a.py": "import os\ndef test_ok():\n    assert os.environ['DATABASE_URL'] == 'spare'\n",
}


@on("linux 6.8")
def test_tests_that_may_reach_a_database_are_held_until_configured(machine, make_bench):
    bench = make_bench(FILES)
    note = (
        "The tests are held: requirements.txt depends on psycopg, and this confinement would not "
        "keep them from a real database. "
        "To run them, add the line `[observers.pytest]` to knockon.toml and restart "
        "Knockon. To point them at a throwaway database, add below it, with the project's own "
        'variable: `env = { DATABASE_URL = "..." }`.'
    )

    seen = bench.observe()

    assert (seen.status, seen.note, bench.describe()) == ("unknown", note, note)
    assert bench.probe("test_a.py::test_ok") == [Answer(presence="unknown", note=note)]


@on("linux 6.8")
def test_configured_tests_run_with_the_operators_settings(machine, make_bench):
    bench = make_bench(FILES, env={"DATABASE_URL": "spare"}, args=["-k", "not slow"])

    assert bench.observe().passed == {key("test_a.py::test_ok")}
    assert bench.describe() == (
        "Runs `.venv/bin/python -m pytest -k 'not slow'` on a copy of the workspace, one test at "
        "a time, allowing each 60 s."
    )


@pytest.mark.parametrize(
    ("path", "text", "driver"),
    [
        ("pyproject.toml", '[project]\ndependencies = ["AsyncPG>=0.29"]', "asyncpg"),
        ("pyproject.toml", '[project.optional-dependencies]\nx = ["redis"]', "redis"),
        ("pyproject.toml", '[dependency-groups]\nx = ["celery[redis]"]', "celery[redis]"),
        ("pyproject.toml", '[tool.poetry.dependencies]\npymongo = "^4"', "pymongo"),
        ("pyproject.toml", '[project\ndependencies = ["pymysql"]', "pymysql"),
        ("Pipfile", '[packages]\nmysqlclient = "*"', "mysqlclient"),
        ("setup.cfg", "[options]\ninstall_requires =\n  psycopg2_binary", "psycopg2-binary"),
        ("setup.py", "setup(install_requires=['redis<6'])", "redis"),
        ("api/requirements/base.in", "pymysql  # why", "pymysql"),
        ("pyproject.toml", '[project]\nkeywords = ["redis"]\ndependencies = ["aiosqlite"]', None),
        ("setup.py", "setup(keywords=['redis'])", None),
        ("requirements.txt", "# redis\nfakeredis\ntypes-redis", None),
        ("examples/app/requirements.txt", "redis", None),
    ],
)
def test_only_a_declared_driver_counts(tmp_path, path, text, driver):
    assert database_driver(Scene(tmp_path, {path: text}).mirror) == (driver and (driver, path))


@on("linux 6.8")
def test_held_tests_get_no_copy_of_the_tree(machine, watch):
    project = watch(FILES, only=["pytest"])

    seen = project.wait()["pytest"]

    assert (seen["status"], seen["note"][:18]) == ("unknown", "The tests are held")
    assert not (project.runtime.state.folder / "mirrors" / "pytest").exists()
