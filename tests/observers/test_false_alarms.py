"""Import roots as the test runner sees them, and fixtures that are broken on purpose."""

import pytest

from knockon.observers.imports import ImportsObserver
from knockon.observers.mypy.observer import MypyObserver
from knockon.observers.ruff import RuffObserver
from knockon.observers.syntax import SyntaxObserver

USES = "from util import f\n"
UTIL = "def f() -> int:\n    return 1\n"
EDITS_PATH = """\
import sys
from pathlib import Path
TOOLS = Path(__file__).parent.parent / "tools" / "lib"
sys.path.insert(0, str(TOOLS))
"""
LAYOUTS = {
    "nested settings": {"api/pytest.ini": "[pytest]\npythonpath = ../tools/lib", "api/a.py": USES},
    "override": {"tox.ini": "[pytest]\naddopts = -o pythonpath=tools/lib", "test_a.py": USES},
    "conftest": {"tests/conftest.py": EDITS_PATH, "tests/test_a.py": USES, "util.py": ""},
    "rootdir": {"tools/lib/conftest.py": "", "tests/helpers.py": USES},
}


@pytest.mark.parametrize("files", LAYOUTS.values(), ids=list(LAYOUTS))
def test_a_module_that_pytest_finds_is_found_until_it_is_gone(bench, files):
    project = bench(ImportsObserver, files | {"tools/lib/util.py": UTIL})
    assert project.found() == []

    renamed = {"tools/lib/util.py": None, "tools/lib/other.py": UTIL}
    assert len(project.found(renamed)) == 1


def test_the_folder_above_a_package_and_the_tests_pythonpath_are_roots(bench):
    files = {"__init__.py": "", "a.py": "import project.b, util", "b.py": "", "lib/util.py": ""}
    settings = {"pytest": {"env": {"PYTHONPATH": "lib"}}}

    assert bench(ImportsObserver, files, observers=settings).found() == []


def test_mypy_follows_the_runners_roots_and_passes_over_fixtures(bench):
    files = {
        "mypy.ini": "[mypy]\n",
        "pytest.ini": "[pytest]\npythonpath = tools/lib",
        "tools/lib/util.py": UTIL,
        "tools/lib/user.py": "from tools.lib import extra\n",
        "tools/lib/extra.py": "",
        "support/util2.py": "",
        "tests/test_a.py": "import util2\n",
        "tests/fixtures/wrong.py": "x: int = ''\n",
    }
    project = bench(MypyObserver, files | {"support/conftest.py": ""})
    assert project.found() == []

    wrong = {"tools/lib/user.py": "", "tests/test_a.py": f"{USES}x: str = f()\n"}
    assert project.found(wrong) == [("tests/test_a.py:2", "assignment")]


@pytest.mark.parametrize(
    ("path", "others", "is_reported"),
    [
        ("tests/fixtures/case.py", {}, False),
        ("pkg/testdata/case.json", {}, False),
        ("tests/data/cases/case.py", {"tests/test_a.py": "import case", "case.py": ""}, False),
        ("tests/fixtures/test_x.py", {"pytest.ini": "[pytest]\nnorecursedirs = fixtures"}, False),
        ("tests/fixtures/test_x.py", {"tests/conftest.py": "collect_ignore = ['fixtures']"}, False),
        ("fixtures/test_x.py", {"pytest.ini": "[pytest]\ntestpaths = tests"}, False),
        ("tests/fixtures/test_x.py", {}, True),
        ("tests/fixtures/case.py", {"pytest.ini": "[pytest]\naddopts = --doctest-modules"}, True),
        ("tests/fixtures/bad_db.py", {"tests/test_a.py": "from fixtures import bad_db"}, True),
        ("tests/fixtures/db.py", {"conftest.py": "pytest_plugins = ['tests.fixtures.db']"}, True),
        ("tests/data/b.py", {"tests/data/a.py": "import b", "x.py": "import tests.data.a"}, True),
        ("tests/data/b.py", {"test_a.py": "import sys\nsys.path.append(X)\nimport b"}, True),
        ("shop/fixtures/initial.json", {"shop/__init__.py": ""}, True),
    ],
)
def test_a_broken_fixture_is_reported_only_if_something_loads_it(bench, path, others, is_reported):
    found = bench(SyntaxObserver, others | {path: "def f(:\n"}).found()

    assert found == ([(f"{path}:1", "syntax-error")] if is_reported else [])


def test_ruff_is_not_stopped_by_a_fixtures_own_settings(bench):
    files = {
        "ruff.toml": "",
        "a.py": "nope\n",
        "tests/fixtures/shop/ruff.toml": "[lint",
        "tests/fixtures/shop/b.py": "nope\n",
    }

    assert {subject for subject, _ in bench(RuffObserver, files).found()} == {"a.py:1"}


def test_new_fixtures_leave_every_observer_quiet_and_at_work(watch):
    project = watch(
        {
            "conftest.py": "",
            "cart.py": "def total(prices):\n    return sum(prices)\n",
            "tests/test_cart.py": "import cart\n\n\ndef test_it():\n    assert cart.total([1])\n",
            "tests/fixtures/order.json": "{}",
        },
        only=None,
    )
    project.wait()
    fixtures = {
        "data.json": '{"a":',
        "case.py": "def f(:\n",
        "names.py": "import nowhere\nimport os\nx: int = eval(nope)  # TODO  # noqa: E501\n",
        **{f"shop/{name}": "[{" for name in ("pyproject.toml", "setup.cfg", "package.json")},
    }

    project.edit({f"tests/fixtures/{name}": text for name, text in fixtures.items()})
    untested = "def tax(n):\n    n += 1\n    n *= 2\n    return n\n\n\n"
    project.replace("cart.py", "def total", f"{untested}def total")

    assert [(each["observer"], each["path"]) for each in project.findings()] == [
        ("coverage", "cart.py")
    ]
    assert [name for name, each in project.wait().items() if each["status"] == "unknown"] == []

    project.edit({"tests/fixtures/order.json": "{"})
    assert [each["path"] for each in project.findings() if not each["advice"]] == [
        "tests/fixtures/order.json"
    ]
