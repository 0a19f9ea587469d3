import asyncio
import os
import shutil
import signal
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from knockon.errors import KnockonError
from knockon.runtime.recording import recording
from knockon.schemas.settings.root import Config
from knockon.workspace.blobs.blobs import Blobs
from knockon.workspace.blobs.encoding import digest
from tests.support.building import built
from tests.support.disk import in_log, on_disk
from tests.support.projects import until
from tests.support.trees import write


def undo(project, action):
    done = project.undo(action)
    assert (done["refusal"], done["conflicts"]) == ("", [])
    return done["id"]


def test_creating_deleting_and_renaming_can_be_undone_and_so_can_each_undo(make_project):
    files = {"notes.txt": "mine\n", ".env": "A=1\n", ".gitignore": ".env\n", "d/run.sh": "ls\n"}
    project = make_project(files)
    project.git("init")
    project.start()
    for command in (
        "rm notes.txt .env",
        "mkdir -p new/deep new/empty && echo x > new/deep/f",
        "mv d e",
        "chmod 700 d/run.sh && ln -s run.sh d/link",
        "rm -r d && echo file > d",
    ):
        before = on_disk(project.root)
        with project.sidecar.action("shell", input=command) as action:
            subprocess.run(command, shell=True, cwd=project.root, check=True)
        after = on_disk(project.root)

        assert project.undo(action.id, dry_run=True)["changed"] == action.changed
        assert on_disk(project.root) == after
        first = undo(project, action.id)
        assert on_disk(project.root) == before
        assert project.undo(action.id)["refusal"] == f"Nothing of {action.id} is left to undo."
        second = undo(project, first)
        assert on_disk(project.root) == after
        undo(project, second)
        assert on_disk(project.root) == before == in_log(project.connection.state)
    assert [action["tool"] for action in project.log()] == ["shell", "undo", "undo", "undo"] * 5


def test_undo_leaves_head_refs_index_and_stash_alone_and_restores_exact_bytes(make_project):
    originals = {"crlf": b"a\r\nb\r\n", "mixed": b"a\r\nb\nc\r", "bom": b"\xef\xbb\xbfa\r\n"}
    project = make_project({".gitattributes": "* text=auto\n", "b.py": "", **originals})
    project.git("init")
    project.git("add", ".")
    project.git("commit", "-m", "first")
    write(project.root, {"b.py": "stashed\n"})
    project.git("stash")
    edited = {path: content + b"new\n" for path, content in originals.items()}
    edit = project.edit(edited)
    endings = project.edit({path: text.replace(b"\r\n", b"\n") for path, text in edited.items()})
    project.git("commit", "-am", "second")
    write(project.root, {"b.py": "staged\n"})
    project.git("add", "b.py")
    repository = on_disk(project.root / ".git")

    assert endings.changed == ["bom", "crlf", "mixed"]
    undo(project, endings.id)
    undo(project, edit.id)

    assert {path: (project.root / path).read_bytes() for path in originals} == originals
    assert on_disk(project.root / ".git") == repository
    status = project.git("status", "--porcelain").splitlines()
    assert status == ["M  b.py", " M bom", " M crlf", " M mixed"]


def test_undo_reaches_into_submodules_and_nested_repositories_and_not_their_git(make_project):
    project = make_project({"nested/f": "1\n", "outer/f": "1\n"})
    for name in ("nested", "outer"):
        for command in (["init"], ["add", "."], ["commit", "-m", "first"]):
            project.git(*command, cwd=project.root / name)
    add = ["-c", "protocol.file.allow=always", "submodule", "add", project.root / "nested", "sub"]
    project.git(*add, cwd=project.root / "outer")
    project.git("worktree", "add", project.root / "linked", cwd=project.root / "nested")
    everything = on_disk(project.root, leave_out=())

    action = project.edit({"nested/f": "2\n", "outer/sub/f": "2\n", "linked/f": "2\n"})
    undo(project, action.id)

    assert action.changed == ["linked/f", "nested/f", "outer/sub/f"]
    assert on_disk(project.root, leave_out=()) == everything


def test_a_folder_that_holds_git_or_dependencies_stays_and_the_log_says_so(make_project):
    project = make_project({})
    with project.sidecar.action("shell") as action:
        write(project.root, {"vendor/lib/a": "a", "web/b": "b", "web/node_modules/c": "c"})
        write(project.root, {"pkg/m.py": "", "pkg/__pycache__/m.pyc": ""})
        project.git("init", cwd=project.root / "vendor/lib")

    rehearsed, done = project.undo(action.id, dry_run=True), project.undo(action.id)

    assert done["changed"] == rehearsed["changed"] == ["pkg/m.py", "vendor/lib/a", "web/b"]
    assert [each["path"] for each in done["kept"]] == ["vendor", "web"]
    assert (project.root / "web/node_modules/c").read_text() == "c"
    assert (project.root / "vendor/lib/.git/HEAD").exists()
    assert not (project.root / "pkg").exists()
    project.wait()
    assert [each["tool"] for each in project.log()] == ["shell", "undo"]
    assert in_log(project.connection.state) == on_disk(project.root)


def test_undo_never_follows_a_link_and_never_goes_ahead_without_the_old_content(
    make_project, tmp_path
):
    write(tmp_path, {"outside/marker": "safe"})
    project = make_project({"f": "earlier\n"})
    with project.sidecar.action("shell") as linking:
        (project.root / "link").symlink_to(tmp_path / "outside")
    undo(project, linking.id)
    assert not os.path.lexists(project.root / "link")

    project.edit({"dir/marker": "old"})
    edit = project.edit({"dir/marker": "safe"})
    shutil.rmtree(project.root / "dir")
    (project.root / "dir").symlink_to(tmp_path / "outside")
    assert [each["path"] for each in project.undo(edit.id)["conflicts"]] == ["dir/marker"]
    assert (tmp_path / "outside/marker").read_text() == "safe"

    edit = project.edit({"f": "later\n"})
    Blobs(project.connection.state / "blobs").path(digest(b"earlier\n")).unlink()
    (conflict,) = project.undo(edit.id, force=True)["conflicts"]
    assert "is missing" in conflict["reason"]
    assert (project.root / "f").read_text() == "later\n"


def test_an_undo_that_a_kill_cuts_short_is_finished_and_logged_once(make_project):
    names = [f"f{number:03}" for number in range(300)]
    project = make_project({name: f"old {name}" for name in names})
    before = on_disk(project.root)
    action = project.edit({name: f"new {name}" for name in names})
    pid = project.connection.get("/v1/status")["pid"]

    with ThreadPoolExecutor() as pool:
        request = pool.submit(project.undo, action.id)
        until(lambda: (project.root / "f000").read_text() == "old f000")
        os.kill(pid, signal.SIGKILL)
        assert isinstance(request.exception(), KnockonError | None)
    assert project.connection.await_end(30)
    project.start()

    assert on_disk(project.root) == before == in_log(project.connection.state)
    logged = [(each["tool"], each["undoes"], len(each["changed"])) for each in project.log()]
    assert logged == [("edit", None, 300), ("undo", action.id, 300)]


def test_an_undo_that_meets_a_locked_log_is_recorded_as_an_undo_later(make_project):
    project = make_project({"f": "old"})
    action = project.edit({"f": "new"})
    with closing(sqlite3.connect(project.connection.state / "log.sqlite")) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(KnockonError, match="the log will show it once it can be written"):
            project.undo(action.id)

    assert (project.root / "f").read_text() == "old"
    assert [each["tool"] for each in project.log()] == ["edit", "undo"]
    undo(project, "a2")
    assert (project.root / "f").read_text() == "new"


def test_an_undo_that_a_shutdown_cancels_is_recorded_as_an_undo(make_project, monkeypatch):
    project = make_project({"f": "old"})
    state, restore = project.connection.state, recording.restore

    async def story():
        loop = asyncio.get_running_loop()

        def cancelled(*arguments, **options):
            loop.call_soon_threadsafe(request.cancel)
            restore(*arguments, **options)

        async with built(project.root, state, Config(), []) as parts:
            write(project.root, {"f": "new"})
            monkeypatch.setattr(recording, "restore", cancelled)
            request = asyncio.create_task(parts.runtime.undoer.undo("a1"))
            await asyncio.wait([request])
        return request.cancelled()

    assert asyncio.run(story())
    assert (project.root / "f").read_text() == "old"
    assert [each["tool"] for each in project.start().log()] == ["external", "undo"]


def test_the_action_that_broke_the_settings_can_be_undone_after_the_daemon_has_gone(make_project):
    project = make_project().start()
    before = (project.root / "knockon.toml").read_text()
    action = project.edit({"knockon.toml": "mode = "})
    project.stop()

    assert "not valid TOML" in project.cli("start", code=2).stderr
    assert "Going on with the last good settings." in project.cli("undo", action.id).stderr
    assert (project.root / "knockon.toml").read_text() == before
