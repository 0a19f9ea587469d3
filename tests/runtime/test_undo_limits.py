"""What an undo must not replace, and what it cannot bring back."""

import shutil
import socket
import sqlite3
import subprocess
import sys
import venv
from contextlib import closing, contextmanager

import pytest

from knockon.errors import KnockonError
from knockon.workspace.undo import restore
from knockon.workspace.undo.apply import Transition
from tests.support.disk import on_disk
from tests.support.prompting import Agent, by_hand, shell, undo
from tests.support.trees import write
from tests.support.undoing import Project

APPEND = "file = open('held', 'a')"
MAP = """
import ctypes, os
libc, descriptor = ctypes.CDLL(None), os.open('held', os.O_RDWR)
libc.mmap(None, ctypes.c_size_t(2), 3, 1, descriptor, ctypes.c_long(0))
os.close(descriptor)
"""
LINK = "import os; os.link('held', '../other name'); file = open('../other name', 'r+')"
WAL = """
import sqlite3
db = sqlite3.connect('dev.db', isolation_level=None)
db.execute('pragma journal_mode=wal')
db.executescript('create table if not exists t(n); insert into t values (1)')
"""


@contextmanager
def running(root, code):
    """A process that has run `code`, and is killed afterwards."""
    argv = [sys.executable, "-c", f"{code}\nprint(flush=True); input()"]
    with subprocess.Popen(argv, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()


def rows(root):
    with closing(sqlite3.connect(root / "dev.db")) as db:
        return db.execute("select count(*) from t").fetchone()[0]


@pytest.fixture
def project(watch):
    config = "snapshots.max_file_mb = 0.1\nsnapshots.exclude = ['data/', '*.log']"
    return watch({"held": "old\n", "code": "old\n"}, only=[], config=config)


@pytest.mark.parametrize("code", [APPEND, MAP, LINK], ids=["open", "mapped", "hard link"])
def test_a_file_that_is_open_for_writing_stays_and_the_rest_is_offered(project, code):
    action = project.edit({"held": "new\n", "code": "new\n"})
    with running(project.root, code) as process:
        refused = undo(project, action, force=True)

        (held,) = refused["in_use"]
        assert (held["path"], held["pids"]) == ("held", (process.pid,))
        assert f"(pid {process.pid}) has open for writing" in held["reason"]
        assert (project.root / "code").read_text() == "new\n"
        (offer,) = refused["offers"]
        assert offer["command"] == "knockon undo a1 --path code --force"
        assert undo(project, **offer["request"])["changed"] == ["code"]
    assert undo(project, action)["changed"] == ["held"]


def test_a_reader_or_a_change_of_mode_is_no_obstacle(project):
    edit = project.edit({"code": "new\n"})
    chmod = project.act(lambda: (project.root / "held").chmod(0o700))
    with running(project.root, f"{APPEND}; other = open('code')"):
        assert undo(project, edit, also=(chmod,))["changed"] == ["code", "held"]


def test_the_rest_of_many_files_is_offered_by_folder(project):
    files = {f"{folder}/{n}": "" for folder in ("a", "b/c") for n in range(8)}
    action = project.edit(files | {"b/held": "", "b/free": ""})
    with running(project.root / "b", APPEND):
        (offer,) = undo(project, action)["offers"]
        assert offer["request"]["paths"] == ("a", "b/c", "b/free")
        assert len(undo(project, **offer["request"])["changed"]) == 17


def test_no_writer_replaces_a_file_that_is_opened_before_or_during_its_work(tmp_path, monkeypatch):
    project = Project(tmp_path, {"held": "old", "code": "old"})
    project.act({"held": "new", "code": "new"})
    changes, run, opened = project.plan(1).changes, Transition.run, []
    with (project.root / "held").open("a"), pytest.raises(KnockonError, match="open for writing"):
        project.restore(changes)

    def open_then_run(*arguments):
        opened.append((project.root / "held").open("a"))
        monkeypatch.undo()
        run(*arguments)

    monkeypatch.setattr(Transition, "run", open_then_run)
    with pytest.raises(KnockonError, match="Everything was put back"):
        project.restore(changes)
    with opened[0] as file:
        file.write(" and more")
    assert project.files() == {"held": "new and more", "code": "new"}


def test_an_undo_that_was_killed_is_reversed_if_a_file_has_been_opened_since(tmp_path, monkeypatch):
    project = Project(tmp_path, {"held": "old", "code": "old"})
    project.act({"held": "new", "code": "new"})
    run = Transition.run

    def half(transition, changes, on_error):
        run(transition, changes[:1], on_error)
        raise KeyboardInterrupt

    monkeypatch.setattr(Transition, "run", half)
    with pytest.raises(KeyboardInterrupt):
        project.restore(project.plan(1).changes)
    monkeypatch.undo()
    with (project.root / "held").open("a") as file:
        assert not restore.recover(project.root, project.blobs, journal=project.journal).completed
        file.write(" and more")
    assert project.files() == {"held": "new and more", "code": "new"}


def test_part_of_a_database_is_never_replaced_even_if_nobody_has_it_open(project):
    def commit_and_crash():
        with running(project.root, WAL):
            write(project.root, {"code": "new\n"})

    with running(project.root, WAL) as process:
        action = project.act(commit_and_crash)
        assert {each["pids"] for each in undo(project, action)["in_use"]} == {(process.pid,)}

    refused = undo(project, action, force=True)

    assert [each["path"] for each in refused["in_use"]] == ["dev.db-shm", "dev.db-wal"]
    assert "without dev.db could corrupt" in refused["in_use"][0]["reason"]
    assert undo(project, **refused["offers"][0]["request"])["changed"] == ["code"]
    assert rows(project.root) == 2


def test_a_deleted_database_comes_back_whole_and_a_stale_side_file_does_not(project):
    agent = Agent(project)
    with running(project.root, WAL):
        pass
    whole = undo(project, agent.shell("rm dev.db*"), paths=("dev.db",))
    assert whole["changed"] == ["dev.db", "dev.db-shm", "dev.db-wal"]
    assert undo(project, agent.shell("rm dev.db-wal"))["changed"] == ["dev.db-wal"]

    removal = agent.shell("rm dev.db-wal dev.db-shm")
    later = agent.act(
        lambda: exec(f"{WAL.replace('dev.db', str(project.root / 'dev.db'))}db.close()")
    )

    conflict = undo(project, removal)["conflicts"][0]
    assert conflict["reason"].startswith(f"Later, {later} changed dev.db, which is one database")


def test_a_database_in_a_folder_is_one_and_scripts_with_like_names_are_not(project):
    by_hand(
        project, {"db/CURRENT": "1", "db/LOCK": "", "db/1.log2": "a", "run": "a", "run-wal": "a"}
    )
    action = project.edit({"db/1.log2": "b", "run": "b"})

    refused = undo(project, action)

    assert [each["path"] for each in refused["in_use"]] == ["db/1.log2"]
    assert undo(project, **refused["offers"][0]["request"])["changed"] == ["run"]


@pytest.mark.parametrize(
    ("command", "path", "reason"),
    [
        ("rm -r web", "web/node_modules", "deleted it, and it was not saved (dependency folder)"),
        ("rm -r data", "data", "deleted it, and it was not saved (matches snapshots.exclude"),
        ("rm data/set", "data", "deleted set from it"),
        ("rm web/node_modules/x", "web/node_modules", "deleted x from it"),
        ("rm app.log", "app.log", "deleted it"),
        ("echo > app.log", "app.log", "overwrote it"),
        ("truncate -s 150000 big", "big", "overwrote it, and it was not saved (larger than 0.1 MB"),
        ("rm -rf lib", "lib/.git", "deleted it, and it was not saved (a git repository)"),
        ("seq 99999 > big", "big", "overwrote it"),
        ("echo a longer line > app.log", "app.log", "overwrote it"),
        ("mv web app", "web/node_modules", "moved it to app/node_modules"),
        ("mv lib vendor", "lib/.git", "moved it to vendor/.git"),
    ],
)
def test_an_undo_says_what_it_cannot_bring_back(project, command, path, reason):
    files = {"web/a": "", "web/node_modules/x": "", "data/set": "", "lib/a": ""}
    by_hand(project, files | {"app.log": "a line\n", "big": "x" * 200_000})
    shell(project, "git init -q lib")
    action = Agent(project).shell(f"echo new > code; {command}")
    project.restart()

    assert undo(project, action, paths=("code",), dry_run=True)["complete"]
    done = undo(project, action)

    assert (project.root / "code").read_text() == "old\n"
    assert (done["refusal"], done["complete"]) == ("", False)
    (missing,) = done["missing"]
    assert missing["path"] == path
    assert missing["reason"].startswith(f"{action} {reason}")
    assert path in project.runtime.state.catalog.action(done["id"]).output


def test_caches_growing_logs_and_what_the_prompt_itself_made_are_not_missed(project):
    by_hand(project, {"__pycache__/m.pyc": "", ".mypy_cache/x": "", "app.log": "1\n"})
    agent = Agent(project)
    agent.prompt()
    agent.shell("rm -r __pycache__ .mypy_cache; echo 2 >> app.log; mkdir node_modules")
    agent.shell("rmdir node_modules; echo new > code")

    assert undo(project, prompt="u1")["complete"]


def test_losses_are_named_even_where_nothing_can_be_undone(project):
    by_hand(project, {"node_modules/x": "", ".venv/x": "", "big": "x" * 200_000})
    agent = Agent(project)
    edit = agent.edit({".venv/x": "1"}, tool_name="Write", tool_input={"file_path": ".venv/x"})
    removal = agent.act(lambda: shutil.rmtree(project.root / "node_modules"))
    oversized = agent.shell("rm big; echo new > code")
    before = on_disk(project.root)

    for action, path in ((edit, ".venv/x"), (removal, "node_modules"), (oversized, "big")):
        refused = undo(project, action)
        assert refused["refusal"]
        assert [each["path"] for each in refused["missing"]] == [path]
    assert on_disk(project.root) == before
    assert refused["offers"][0]["command"] == f"knockon undo {oversized} --path code"


def test_an_undo_that_leaves_packages_changed_is_incomplete(watch, tmp_path):
    venv.create(tmp_path / "env")
    (site,) = (tmp_path / "env").glob("lib/*/site-packages")
    write(site, {"extra-1.0.dist-info/METADATA": "Name: extra\n"})
    project = watch({"code": "old\n"}, only=[], config=f'python = "{tmp_path}/env/bin/python"')
    agent = Agent(project)
    agent.prompt()
    removal = agent.shell(f"mv {site}/extra-1.0.dist-info {tmp_path}; echo new > code")

    done = undo(project, removal, dry_run=True)
    assert (done["complete"], done["packages"]) == (False, ("-extra-1.0",))
    agent.shell(f"mv {tmp_path}/extra-1.0.dist-info {site}")
    assert undo(project, prompt="u1")["complete"]


def test_a_busy_server_is_named_and_no_later_work_is_offered_up_for_its_files(project):
    with running(project.root, f"{WAL}{APPEND}") as server:

        def serve(text):
            with closing(sqlite3.connect(project.root / "dev.db", isolation_level=None)) as db:
                db.execute("insert into t values (2)")
            write(project.root, text)

        action = project.act(lambda: serve({"held": "old\nrequest\n", "code": "new\n"}))
        serve({})
        by_hand(project, {"notes": "mine\n"})

        refused = undo(project, action)

    held = {each["path"]: each["pids"] for each in refused["in_use"]}
    assert held["held"] == held["dev.db-wal"] == (server.pid,)
    assert refused["conflicts"] == []
    assert [each["command"] for each in refused["offers"]] == [f"knockon undo {action} --path code"]


def test_a_deleted_socket_is_no_loss_and_a_deleted_pipe_is_no_obstacle(project, monkeypatch):
    monkeypatch.chdir(project.root)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("app.sock")
    shell(project, "mkfifo pipe")
    agent = Agent(project)

    assert undo(project, agent.shell("rm app.sock; echo new > code"))["complete"]
    done = undo(project, agent.shell("rm pipe; echo new > code"))
    assert (done["changed"], [each["path"] for each in done["missing"]]) == (["code"], ["pipe"])


def test_what_a_prompt_moved_and_then_deleted_is_missed(project):
    by_hand(project, {"web/a": "a", "web/node_modules/x": ""})
    agent = Agent(project)
    agent.prompt()
    agent.shell("mv web app")
    agent.shell("rm -r app")

    reasons = [each["reason"] for each in undo(project, prompt="u1")["missing"]]

    assert "a3 deleted it, and it was not saved (dependency folder)" in reasons


def test_an_edit_inside_git_is_missed(project):
    shell(project, "git init -q")
    agent, hook = Agent(project), ".git/hooks/pre-commit"
    agent.prompt()
    agent.edit({hook: "exit 1\n"}, tool_name="Write", tool_input={"file_path": hook})
    agent.edit({"code": "new\n"})

    assert [each["path"] for each in undo(project, prompt="u1")["missing"]] == [hook]


def test_a_call_that_the_user_may_have_declined_is_not_said_to_have_run(project):
    agent = Agent(project)
    agent.prompt()
    agent.edit({"code": "new\n"})
    agent.begin("git push --force origin main")  # Only the gate sees it.
    agent.prompt()

    (missing,) = undo(project, prompt="u1")["missing"]

    assert missing["reason"].startswith(
        "a2 may have done more than undo covers, if it was allowed to run. "
    )
