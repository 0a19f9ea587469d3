"""What a killed daemon leaves is cleared away by its cleanup process, or else by the next start."""

import asyncio
import contextlib
import json
import os
import signal
import sys

import psutil
import pytest

from knockon.daemon.cleanup_process import cleanup_process
from knockon.maintenance.repair.after_kill import clean_up, sweep
from knockon.processes.runner import Processes
from knockon.schemas.events import plain
from knockon.workspace.undo.apply import Transition
from knockon.workspace.undo.journal import JOURNAL
from knockon.workspace.undo.restore import restore
from tests.support.processes import has_ended
from tests.support.projects import until
from tests.support.trees import write
from tests.support.undoing import Project

DETACH = (
    "import subprocess, sys; "
    "print(subprocess.Popen(['sleep', '600'], start_new_session=True).pid, flush=True)"
)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def killed_in(work):
    if not (pid := os.fork()):
        try:
            work()
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL


async def die_with_a_detached_grandchild(state, litter):
    processes = Processes(state / "scratch/processes")
    with processes.temporary(litter), (state / "helper").open("w") as out:
        async with processes.start([sys.executable, "-c", DETACH], stdout=out) as child:
            await child.wait()
            die()


@pytest.fixture
def left(tmp_path):
    """A state folder, and the folders that no longer have an owner."""
    state = tmp_path / "state"
    folders = ["state/mirrors/sandbox.1", "state/scratch/lines-x", "state/scratch/tmpx", "run"]
    write(tmp_path, {f"{folder}/f": "" for folder in [*folders, "state/scratch/mypy"]})
    yield state, [tmp_path / folder for folder in folders]
    sweep(state)


def test_a_start_ends_a_helper_that_has_left_its_group_and_its_parent(left):
    state, folders = left
    killed_in(lambda: asyncio.run(die_with_a_detached_grandchild(state, folders[-1])))
    helper = psutil.Process(int((state / "helper").read_text()))
    assert not has_ended(helper)

    sweep(state)

    assert has_ended(helper)
    assert [folder for folder in folders if folder.exists()] == []
    assert (state / "scratch/mypy/f").exists()


def test_with_no_restart_the_cleanup_process_ends_processes_and_removes_copies(left, tmp_path):
    state, folders = left

    def serve():
        with cleanup_process(tmp_path, state):
            asyncio.run(die_with_a_detached_grandchild(state, folders[-1]))

    killed_in(serve)

    until(lambda: not any(folder.exists() for folder in folders))
    with contextlib.suppress(psutil.NoSuchProcess):
        assert has_ended(psutil.Process(int((state / "helper").read_text())))


def test_a_clean_end_leaves_no_cleanup_process_and_gives_it_no_work(left, tmp_path):
    state, folders = left
    earlier = set(psutil.Process().children())

    with cleanup_process(tmp_path, state):
        (posted,) = set(psutil.Process().children()) - earlier

    assert has_ended(posted)
    assert all(folder.exists() for folder in folders)


def cut_short(monkeypatch):
    """Makes the next restore in this process die after its first file."""
    put = Transition._put_leaf
    monkeypatch.setattr(Transition, "_put_leaf", lambda *arguments: (put(*arguments), die()))


def test_the_cleanup_process_finishes_an_undo_and_the_next_daemon_waits(tmp_path, monkeypatch):
    project = Project(tmp_path, {"a": "old a", "b": "old b"})
    project.act({"a": "new a", "b": "new b"})
    changes = project.plan(1).changes

    def serve():
        cut_short(monkeypatch)
        with cleanup_process(project.root, tmp_path):
            project.restore(changes)

    killed_in(serve)

    with cleanup_process(project.root, tmp_path):
        assert project.files() == {"a": "old a", "b": "old b"}
        assert project.journal.exists()


@pytest.mark.parametrize("was_finished", [True, False])
def test_an_undo_is_credited_with_a_file_edited_before_the_restart_only_if_it_restored_it(
    watch, monkeypatch, was_finished
):
    project = watch({"a": "old a\n", "b": "old b\n"}, only=[])
    action = project.edit({"a": "new a\n", "b": "new b\n"})
    runtime, state = project.runtime, project.runtime.state

    async def draft():
        async with runtime.recorder.locked() as recording:
            return recording.undo_draft([state.catalog.action(action)], None)

    note = json.dumps({"action": plain(project.run(draft())), "head": runtime.recorder.head})
    changes = [
        change.inverted()
        for change in runtime.state.snapshots.changes_in(state.catalog.snapshots_of(action))
    ]

    def undo():
        cut_short(monkeypatch)
        restore(project.root, changes, state.blobs, journal=state.folder / JOURNAL, note=note)

    def meanwhile():
        killed_in(undo)
        if was_finished:
            clean_up(project.root, state.folder)
        write(project.root, {"b": "mine\n"})

    project.restart(meanwhile)

    logged = [(a.tool, a.changed) for a in project.runtime.state.catalog.actions()]
    assert logged[1:] == [("undo", ("a", "b") if was_finished else ("a",)), ("external", ("b",))]
    assert project.run(project.runtime.undoer.undo("a3")).action
    assert (project.root / "b").read_text() == ("old b\n" if was_finished else "new b\n")
