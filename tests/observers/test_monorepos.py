"""Several Python projects in one workspace, with real environments."""

import shutil

import pytest
from pydantic import ValidationError

from knockon.project.roots import find_roots
from knockon.schemas.settings.root import Config
from tests.support.benches import SITE, make_environment
from tests.support.levels import on
from tests.support.trees import Scene, write
from tests.support.uv_workspace import BREAKS, UV_WORKSPACE, make_uv_workspace, manifest, uv_sync
from tests.support.watching import Watched

FAILING = "def test_it():\n    assert False\n"
PASSING = "def test_it():\n    pass\n"


@pytest.fixture
def top(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def start(tmp_path, top, throwaway_home):
    """Watches `top` as it is, with no interpreter named."""
    watched = []

    def make(*only, config=""):
        watched.append(Watched(tmp_path, {}, list(only), config))
        return watched[-1]

    yield make
    for project in watched:
        project.close()


def blamed(project):
    return {
        (each["observer"], each["subject"]): (each["verdict"], each["causes"][0]["action"])
        for each in project.findings()
    }


def inherited(project):
    project.wait()
    lanes = project.runtime.scheduler.lanes
    return [sighting.subject for lane in lanes for sighting in lane.ledger.inherited]


def passed(project):
    return project.wait()["pytest"]["measures"]["passed"]


def side_by_side(top, *, more=""):
    """`cart` links to `prices`, and only its environment has the package `extra`."""
    files = {p.removeprefix("packages/"): t for p, t in UV_WORKSPACE.items() if "/" in p}
    files["cart/pyproject.toml"] += (
        f'[tool.uv.sources]\nprices = {{ path = "../prices", editable = true }}\n{more}'
    )
    files["cart/tests/test_extra.py"] = f"import extra\n\n\n{PASSING}"
    write(top, files)
    uv_sync(top / "prices")
    uv_sync(top / "cart")
    write(top / "cart" / SITE, {"extra.py": ""})


def test_each_broken_test_in_a_uv_workspace_gets_a_confirmed_cause(top, start):
    make_uv_workspace(top)
    project = start("pytest", "imports")
    assert (passed(project), inherited(project)) == (3, [])

    actions = {test: project.replace(*edit) for test, edit in BREAKS.items()}
    project.edit({"README.md": "Harmless.\n"})

    assert blamed(project) == {("pytest", t): ("confirmed", a) for t, a in actions.items()}
    for path, old, new in BREAKS.values():
        project.replace(path, new, old)
    assert project.findings() == []


def test_projects_side_by_side_are_each_checked_with_their_own_environment(top, start):
    side_by_side(top)
    project = start("pytest", "imports")
    assert (passed(project), inherited(project)) == (4, [])

    tax = project.replace("prices/src/prices/__init__.py", "// 5", "// 4")
    stray = project.edit({"prices/src/prices/more.py": "import extra\n"})

    assert blamed(project) == {
        ("pytest", "cart/tests/test_core.py::test_total"): ("confirmed", tax),
        ("imports", "prices/src/prices/more.py:1"): ("confirmed", stray),
    }


def test_a_package_removed_from_one_roots_environment_is_noticed(top, start):
    side_by_side(top)
    write(top / "cart" / SITE, {"extra-1.dist-info/METADATA": "Name: extra\nVersion: 1\n"})
    project = start("imports")
    project.wait()

    def uninstall():
        shutil.rmtree(top / "cart" / SITE / "extra-1.dist-info")
        (top / "cart" / SITE / "extra.py").unlink()

    project.act(uninstall)

    # It is the first action: what was installed from the start is no change.
    assert blamed(project) == {("imports", "cart/tests/test_extra.py:1"): ("environment", "a1")}


def test_mypy_takes_each_roots_settings_and_follows_links_between_them(top, start):
    lenient = '[tool.mypy]\ndisable_error_code = ["assignment"]\nignore_missing_imports = true\n'
    side_by_side(top, more=lenient)
    write(top, {"cart/src/cart/loose.py": 'size: int = "large"\n'})
    project = start("mypy")
    assert inherited(project) == []

    project.replace("prices/src/prices/__init__.py", "tax(cents: int)", "tax(cents: str)")

    assert set(blamed(project)) == {
        ("mypy", "cart/src/cart/__init__.py:5"),
        ("mypy", "prices/src/prices/__init__.py:6"),
    }


@pytest.mark.parametrize("setting", ["", 'testpaths = ["packages/*/tests"]'])
def test_members_that_share_the_tops_pytest_settings_start_at_the_top(top, start, setting):
    test = "import os\n\n\ndef test_it():\n    assert os.path.isdir('packages')\n"
    files = {
        "pyproject.toml": '[tool.uv.workspace]\nmembers = ["packages/*"]\n'
        f'[tool.pytest.ini_options]\naddopts = "--ignore packages/b/tests/slow"\n{setting}\n',
        "packages/b/tests/slow/test_slow.py": FAILING,
    }
    for name in "ab":
        member = {"pyproject.toml": manifest(name), "tests/test_same.py": test}
        member |= {"tests/__init__.py": "", "tests/conftest.py": ""}
        files |= {f"packages/{name}/{path}": text for path, text in member.items()}
    write(top, files)
    make_environment(top)
    project = start("pytest")

    assert (passed(project), inherited(project)) == (2, [])


def test_a_root_that_cannot_run_spoils_the_result_only_once_it_is_changed(top, start):
    for name in "ab":
        write(top / name, {"requirements.txt": "", "test_same.py": PASSING})
        make_environment(top / name, packages=name == "a")
    project = start("pytest")
    note = (
        f"In b: pytest is not installed for {top}/b/.venv/bin/python. Install it there, or set "
        'python = "..." for b under [[roots]] in knockon.toml and restart Knockon.'
    )

    project.edit({"a/test_same.py": FAILING})
    assert list(blamed(project)) == [("pytest", "a/test_same.py::test_it")]
    project.edit({"a/test_same.py": PASSING})
    assert project.findings() == []
    seen = project.wait()["pytest"]
    assert (seen["status"], seen["note"]) == ("complete", note)

    project.edit({"b/code.py": ""})
    seen = project.wait()["pytest"]
    assert (seen["status"], seen["note"]) == ("partial", note)


def test_configured_roots_have_their_own_python_arguments_and_variables(top, start):
    make_environment(top / "tools")
    test = "import os, sys\n\n\ndef test_it():\n    assert os.environ['WHO'] == 'a'\n"
    files = {"api/checks/test_a.py": test, "api/checks/test_b.py": FAILING}
    write(top, files | {"api/other/test_c.py": FAILING, "old/test_d.py": FAILING})
    config = """
        roots = [
          { path = "./api/", python = "tools/.venv/bin/python", args = ["checks"], env.WHO = "a" },
          { path = "old", tests = false },
        ]
        observers.pytest.args = ["--deselect", "api/checks/test_b.py::test_it"]
    """
    project = start("pytest", config=config)

    assert (passed(project), inherited(project)) == (1, [])


@on("linux 6.8")
def test_a_database_driver_deep_in_a_member_holds_the_tests(machine, top, start):
    member = {"pyproject.toml": manifest("api", "asyncpg"), "test_a.py": PASSING}
    write(top / "apps/web/api", member)
    write(top, {"pyproject.toml": '[tool.uv.workspace]\nmembers = ["apps/**"]\n'})

    note = start("pytest").wait()["pytest"]["note"]

    assert note.startswith("The tests are held: apps/web/api/pyproject.toml depends on asyncpg")


@pytest.mark.parametrize(
    ("members", "python", "expected"),
    [
        ("", None, ["", "tool"]),
        ("", "tool/.venv/bin/python", [""]),
        ('members = ["libs/*", "examples/*"]\nexclude = ["libs/b"]', None, ["", "libs/a", "tool"]),
        ("members = 3", None, ["", "tool"]),
    ],
)
def test_examples_fixtures_and_bare_manifests_are_not_roots(tmp_path, members, python, expected):
    owning = ("examples/shop", "tests/fixtures/shop", "tool")
    files = {f"{f}/pyproject.toml": "" for f in (*owning, "libs/a", "libs/a/inner", "libs/b")}
    scene = Scene(tmp_path, files | {"pyproject.toml": f"\ufeff[tool.uv.workspace]\r\n{members}"})
    write(scene.workspace, {f"{folder}/.venv/bin/python": "" for folder in owning})

    roots = find_roots(scene.mirror.tree, scene.blobs.get, scene.workspace, Config(python=python))

    assert [root.path for root in roots] == expected


@pytest.mark.parametrize("path", ["../beside", "/srv/app", "a/../.."])
def test_a_root_outside_the_workspace_is_refused(path):
    with pytest.raises(ValidationError, match="give a relative path that does not lead upwards"):
        Config(roots=[{"path": path}])
