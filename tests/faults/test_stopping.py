"""However slowly mirrors are deleted, neither a stop nor the next start waits for it."""

import contextlib
import os
import signal
import sys

import psutil
import pytest

from knockon.maintenance.gc.files import other_size
from knockon.maintenance.repair.after_kill import sweep
from knockon.workspace.trash import DISCARDED, MOST_AT_ONCE, discard
from tests.support.projects import SHOP, until
from tests.support.trees import write

MANY = {f"data/{number}": "" for number in range(MOST_AT_ONCE + 1)}


def deleters(state):
    """Their process groups."""
    found = set()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if any(word.startswith(str(state / DISCARDED)) for word in process.cmdline()):
                found.add(os.getpgid(process.pid))
    return found


def is_cleared(state):
    return not (any(state.glob(f"{DISCARDED}/*")) or deleters(state))


@pytest.fixture
def slow_down(tmp_path, monkeypatch):
    """Holds up deletion in the background until the file that it returns is removed."""
    hold, python = tmp_path / "hold", tmp_path / "python"
    python.write_text(
        f'#!/bin/sh\ncase "$3" in /*/{DISCARDED}/*)\n'
        f'while [ -e "{hold}" ]; do sleep 0.05; done;; esac\nexec "{sys.executable}" "$@"\n'
    )
    python.chmod(0o700)

    def begin():
        hold.touch()
        monkeypatch.setattr(sys, "executable", str(python))
        return hold

    yield begin
    hold.unlink(missing_ok=True)


def test_a_restart_works_beside_the_deletion_of_the_last_runs_mirrors(watch, slow_down):
    project = watch(SHOP | MANY, only=["ruff"])
    project.wait()
    state, hold = project.runtime.state.folder, slow_down()

    project.restart()

    guilty = project.edit({"shop/new.py": "import os\n"})
    assert [f["causes"][0]["action"] for f in project.findings()] == [guilty]
    assert len(list(state.glob(f"{DISCARDED}/*/ruff/project/data/*"))) == len(MANY)
    assert len(deleters(state)) == 1
    hold.unlink()
    until(lambda: is_cleared(state))
    assert len(list(state.glob("mirrors/ruff/project/data/*"))) == len(MANY)
    project.restart()
    until(lambda: is_cleared(state))


def test_a_deletion_that_was_killed_is_taken_up_by_the_next_start(tmp_path, slow_down):
    state, hold = tmp_path / "state", slow_down()
    write(tmp_path, {"outside/kept": "mine"})
    write(state / "mirrors", MANY)
    (state / "mirrors/link").symlink_to(tmp_path / "outside")
    (state / "mirrors/data").chmod(0o500)
    discard(state / "mirrors", state)
    os.killpg(until(lambda: deleters(state)).pop(), signal.SIGKILL)
    until(lambda: not deleters(state))
    hold.unlink()
    assert not is_cleared(state)

    sweep(state)

    until(lambda: is_cleared(state))
    assert (tmp_path / "outside/kept").read_text() == "mine"


def test_no_history_is_pruned_for_the_sake_of_what_is_being_deleted(tmp_path):
    write(tmp_path, {f"{DISCARDED}/old/file": "text"})

    assert other_size(tmp_path, 2**30) == 0


@pytest.mark.parametrize("is_large", [False, True])
def test_stop_leaves_nothing_of_a_small_project_at_once_and_of_a_large_one_in_the_end(
    make_project, is_large
):
    project = make_project(SHOP | MANY if is_large else SHOP, only=["ruff"]).start()
    project.wait()
    state = project.connection.state
    assert (state / "mirrors/ruff").exists()

    assert project.cli("stop").stdout == "Stopped.\n"

    assert not (state / "mirrors").exists()
    assert (state / DISCARDED).exists() == is_large
    until(lambda: is_cleared(state))
