"""Notes of what a daemon has under way, from which it can be cleared away after a kill.

A note is named after a child's id or after its mark, or is a link to a temporary folder.
"""

import contextlib
import os
import secrets
import signal
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from knockon.files import remove_tree

MARK = "_KNOCKON_CHILD"
"""A variable that a child's descendants inherit, however they detach themselves."""
_PATIENCE_S = 5


@contextlib.contextmanager
def new_mark(notes: Path) -> Iterator[str]:
    """A value for `MARK`. Unlike a process id, it can be noted before the child exists."""
    note = notes / f"mark-{secrets.token_hex(8)}"
    note.touch()
    try:
        yield note.name
    finally:
        note.unlink(missing_ok=True)


@contextlib.contextmanager
def noted_folder(notes: Path, folder: Path) -> Iterator[None]:
    note = notes / folder.name
    with contextlib.suppress(OSError):  # A full disk is no reason to run no tests.
        note.symlink_to(folder)
    try:
        yield
    finally:
        note.unlink(missing_ok=True)


def end_orphans(notes: Path) -> None:
    """End the noted children and all that they started, then remove the noted folders."""
    found = list(notes.iterdir())
    marks = {note.name for note in found if note.name.startswith("mark-")}
    leaders = [leader for note in found if (leader := _leader(note))]
    survivors = _with_descendants([*leaders, *_marked(marks)])
    for leader in leaders:
        with contextlib.suppress(OSError):
            os.killpg(leader.pid, signal.SIGKILL)
    # One that is still dying could write into a mirror that is being removed.
    deadline = time.monotonic() + _PATIENCE_S
    while survivors and time.monotonic() < deadline:
        for process in survivors:
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.01)
        survivors = _with_descendants([*filter(_is_running, survivors), *_marked(marks)])
    for note in found:
        if note.is_symlink():
            with contextlib.suppress(OSError):
                remove_tree(note.readlink())
        note.unlink(missing_ok=True)


def _leader(note: Path) -> psutil.Process | None:
    with contextlib.suppress(psutil.Error, ValueError, OSError):
        process = psutil.Process(int(note.name))
        # The start time tells our child from a stranger that was given its id later.
        if abs(process.create_time() - float(note.read_text())) < 1:
            return process
    return None


def _marked(marks: set[str]) -> Iterator[psutil.Process]:
    for pid in psutil.pids() if marks else ():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.environ().get(MARK) in marks:
                yield process


def _with_descendants(processes: list[psutil.Process]) -> set[psutil.Process]:
    """Never this process or its children: an orphan's `knockon` command may have started it."""
    found = set(processes)
    for process in processes:
        with contextlib.suppress(psutil.Error):
            found.update(process.children(recursive=True))
    this = psutil.Process()
    return found - {this, *this.children()} if found else set()


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
