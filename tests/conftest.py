import os
import sys

import pytest

from tests.support.authoring import CART, Desk
from tests.support.benches import Bench
from tests.support.brokers import Mosquitto
from tests.support.levels import pretend
from tests.support.projects import SHOP, Project
from tests.support.watching import Watched


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Starting daemons takes most of the suite's time. `make test` keeps one file of such tests."""
    for item in items:
        if "make_project" in item.fixturenames and item.path.name != "test_exec.py":
            item.add_marker("daemon")


@pytest.fixture
def throwaway_home(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("KNOCKON_", "GIT_", "XDG_", "CLAUDE")):
            monkeypatch.delenv(name)
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("KNOCKON_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("KNOCKON_PYTHON", sys.executable)
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    # The projects borrow our packages, whose pytest plugins are slow to load and beside the point.
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)


@pytest.fixture
def watch(tmp_path, throwaway_home):
    """Makes projects that a runtime in this process watches. `config` is TOML."""
    projects = []

    def make(files=SHOP, *, only, config=""):
        config = f'python = "{sys.executable}"\n{config}' if "python =" not in config else config
        projects.append(Watched(tmp_path / f"watched{len(projects)}", files, only, config))
        return projects[-1]

    yield make
    for project in projects:
        project.close()


@pytest.fixture(scope="session")
def bytecode(tmp_path_factory):
    return tmp_path_factory.mktemp("bytecode")


@pytest.fixture
def make_bench(tmp_path, bytecode, monkeypatch):
    # The borrowed packages include plugins, which are slow to load and mostly beside the point.
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    made = []

    def make(files, **options):
        made.append(Bench(tmp_path, files, bytecode=bytecode, **options))
        return made[-1]

    yield make
    for bench in made:
        bench.close()


@pytest.fixture
def machine(request, tmp_path, throwaway_home, monkeypatch):
    """The kind of machine that `levels.on` names. Ask for it before any project."""
    pretend(request.param, tmp_path / "machine", monkeypatch)
    return request.param


@pytest.fixture
def broker(tmp_path):
    """A Mosquitto that is not yet started."""
    mosquitto = Mosquitto(tmp_path / "broker")
    yield mosquitto
    mosquitto.close()


@pytest.fixture
def make_desk(tmp_path, throwaway_home):
    """Makes git repositories that a runtime in this process watches."""
    desks = []

    def make(files=(), **options):
        desks.append(
            Desk(tmp_path / f"desk{len(desks)}", dict(files or {"cart.py": CART}), **options)
        )
        return desks[-1]

    yield make
    for desk in desks:
        desk.close()


@pytest.fixture
def make_project(tmp_path, throwaway_home):
    """Makes projects under a throwaway HOME, and ends their daemons afterwards.

    `only` names the observers to run: none by default, and all of them for `None`.
    """
    projects = []

    def make(files=SHOP, *, only=(), config="", name="project"):
        projects.append(Project(tmp_path / name, files, only, config))
        return projects[-1]

    yield make
    for project in projects:
        project.close()
