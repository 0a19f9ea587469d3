import asyncio
import os
import sys

import pytest

from knockon.errors import KnockonError
from knockon.project.copy.copy import ProjectCopy
from knockon.project.project import Project
from knockon.schemas.settings.observers import ObserverSettings
from knockon.schemas.settings.root import Config
from tests.support.benches import SITE, make_environment, stamps
from tests.support.trees import Scene, write


@pytest.fixture
def scene(tmp_path):
    make_environment(tmp_path / "project", packages=False)
    return Scene(tmp_path, {"lib/shop.py": "", "json.py": "raise SystemExit('project code ran')"})


def project_of(scene, **settings):
    return Project(scene.workspace, Config(**settings), scene.scratch)


def test_the_workspaces_environment_is_used_and_asking_changes_nothing(scene):
    before = stamps(scene.workspace)

    interpreter = asyncio.run(project_of(scene).interpreter())

    assert interpreter.executable == str(scene.workspace / ".venv/bin/python")
    assert interpreter.version == sys.version_info[:3]
    assert interpreter.tools == frozenset()
    assert stamps(scene.workspace) == before


def test_a_configured_python_wins(scene):
    interpreter = asyncio.run(project_of(scene, python=sys.executable).interpreter())

    assert interpreter.executable == sys.executable
    assert "pytest" in interpreter.tools


def test_an_install_is_noticed_along_with_the_folders_it_imports_from(scene):
    project = project_of(scene)
    first = asyncio.run(project.interpreter())
    stamp = project.stamp()
    assert asyncio.run(project.interpreter()) is first

    installed = {"shop.pth": str(scene.workspace / "lib"), "shop-1.0.dist-info/METADATA": ""}
    write(scene.workspace / SITE, installed)
    second = asyncio.run(project.interpreter())

    assert project.stamp() != stamp
    assert "shop-1.0" in project.packages()
    assert project.roots_of(first, scene.mirror.tree) == ("",)
    assert project.roots_of(second, scene.mirror.tree) == ("lib", "")


def test_a_python_that_does_not_run_is_named_with_a_remedy(scene):
    python = scene.workspace / ".venv/bin/python"
    python.unlink()
    python.symlink_to("uninstalled")

    with pytest.raises(KnockonError) as raised:
        asyncio.run(project_of(scene).interpreter())

    assert str(raised.value) == (
        f"The project's Python, {python}, does not run: {python}: No such file or directory. "
        'Repair that environment, or set python = "..." in knockon.toml and restart Knockon.'
    )


def test_a_checks_environment_leads_to_the_mirror_and_not_the_live_tree(scene, monkeypatch):
    project = project_of(scene)
    interpreter = asyncio.run(project.interpreter())
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(["lib", "../beside"]))
    monkeypatch.setenv("PATH", os.pathsep.join([f"{scene.workspace}/tools", "/bin"]))
    monkeypatch.setenv("GIT_DIR", f"{scene.workspace}/.git")

    copy = ProjectCopy(project, scene.mirror, ObserverSettings(env={"MODE": "test"}))
    env = asyncio.run(copy.environ(interpreter))

    root, workspace = scene.mirror.root, scene.workspace
    assert env["PYTHONPATH"].split(os.pathsep) == [f"{root}/lib", f"{workspace.parent}/beside"]
    assert env["PATH"].split(os.pathsep) == [f"{workspace}/.venv/bin", f"{root}/tools", "/bin"]
    assert (env["MODE"], env.get("GIT_DIR")) == ("test", None)
