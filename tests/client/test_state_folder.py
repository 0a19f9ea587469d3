from pathlib import Path

import pytest

import knockon
from knockon.client.state_folder import find_workspace, state_folder
from tests.support.claude_hooks import Host
from tests.support.trees import write


def test_home_and_whatever_holds_it_are_refused(make_project, tmp_path):
    project = make_project()
    write(Path.home(), {".git/HEAD": "", "notes/today.md": ""})
    (tmp_path / "link").symlink_to(Path.home())

    for folder in (Path.home(), tmp_path, tmp_path / "link", "/"):
        with pytest.raises(knockon.KnockonError, match="Refusing to use"):
            knockon.connect(folder)
    with pytest.raises(knockon.KnockonError, match="is not a folder"):
        knockon.connect(tmp_path / "missing")

    assert "name it with -C" in project.cli("start", cwd=Path.home(), code=2).stderr
    assert not (tmp_path / "state").exists()
    assert find_workspace(Path.home() / "notes") == Path.home() / "notes"


def test_a_subfolder_belongs_to_its_project_and_a_worktree_to_itself(
    make_project, tmp_path, monkeypatch
):
    monkeypatch.setenv("KNOCKON_HOME", str(tmp_path / ("long" * 50) / "state"))
    project = make_project()
    project.git("init")
    project.git("add", ".")
    project.git("commit", "-m", "Begin")
    project.git("worktree", "add", "trees/feature")
    project.git("init", "vendor/library")
    (tmp_path / "link").symlink_to(project.root)
    worktree, nested = project.root / "trees/feature", project.root / "vendor/library"
    assert find_workspace(nested) == nested

    status = project.json("start", cwd=project.root / "shop")

    assert status["workspace"] == str(project.root)
    assert find_workspace(tmp_path / "link/shop") == project.root
    assert find_workspace(nested) == project.root
    assert find_workspace(worktree / "shop") == worktree
    assert state_folder(worktree) != project.connection.state

    # The sockets' paths are far longer than a socket address may be.
    Host(project).call("call", {"NOTES.md": ""})
    assert [action["changed"] for action in project.log()] == [["NOTES.md"]]
