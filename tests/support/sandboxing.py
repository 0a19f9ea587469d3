"""Sandboxes of a project that a runtime in this process watches."""

import contextlib
import os
import subprocess

import psutil
import pytest

from knockon.missions.sandbox.sandbox import Sandboxes
from tests.end_to_end.agents import require
from tests.support.projects import SHOP

both_isolations = pytest.mark.parametrize("isolation", ["bubblewrap", "copy"])


def watched(watch, isolation="bubblewrap", files=SHOP, config=""):
    if isolation == "bubblewrap":
        require(has_bubblewrap(), "bubblewrap does not work here")
    return watch(files, only=[], config=f'{config}\n[missions]\nisolation = "{isolation}"\n')


def has_bubblewrap():
    argv = ["bwrap", "--ro-bind", "/", "/", "--unshare-pid", "--proc", "/proc", "true"]
    try:
        return subprocess.run(argv, capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def inside(project, work, *, writable=True, readable=(), env=None):
    """The result of `await work(sandbox)`, in a sandbox of the project as it is now."""

    async def visit():
        await project.runtime.refresher.refresh(full=True)
        sandboxes = Sandboxes(project.runtime, {**os.environ, **(env or {})})
        head = project.runtime.recorder.head
        async with sandboxes.open(head, writable=writable, readable=readable) as sandbox:
            return await work(sandbox)

    return project.run(visit())


def contents(root):
    return {
        path.relative_to(root).as_posix(): path.read_bytes() if path.is_file() else None
        for path in root.rglob("*")
    }


def running(word):
    """The live processes that have `word` among their arguments."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            found += [process] * (word in process.cmdline())
    return found
