"""What tests of the quota and of `gc` have in common."""

import random
from functools import partial

from knockon.client.undo_request import UndoRequest
from knockon.maintenance.gc.collector import Collector
from tests.support.trees import write

MB = 2**20
TEN_MB = f"[disk]\nquota_gb = {10 / 1024}\n"


IGNORED_DATA = {".gitignore": "data\n[01]\n"}
"""With it, a file of such a name that commands keep rewriting counts as churn."""


def noise(seed, size=1000):
    return random.Random(seed).randbytes(size)


def collecting_with(monkeypatch, **limits):
    """Give these time limits to the collector of each project that starts from now on."""
    monkeypatch.setattr("knockon.daemon.build.Collector", partial(Collector, **limits))


def without_grace(monkeypatch):
    """Stands in for waiting until content that no event names may go."""
    collecting_with(monkeypatch, grace_s=0)


def gc(project, **terms):
    return project.run(project.collector.collect(project.runtime.recorder, **terms))


def undo(project, action, *, force=False, **options):
    request = UndoRequest(action=action, force=True) if force else action
    return project.run(project.runtime.undoer.undo(request, **options))


def outside(project, files):
    """Write files while no call is running, and have that recorded. Returns the action's id."""
    write(project.root, files)
    project.run(project.runtime.refresher.refresh(full=True))
    return f"a{project.runtime.state.catalog.count('action')}"


def churn(project, versions, path="data", size=MB):
    """Something rewrites a file over and over, and the daemon tends its quota meanwhile."""
    made = []
    for _ in range(versions):
        made.append(outside(project, {path: noise(project.runtime.recorder.head, size)}))
        project.run(project.collector.tend(project.runtime.recorder))
    return made


def losses(project):
    events = project.runtime.state.log.after(0, limit=10**6)
    return [event.data for event in events if event.type.startswith("protection.")]


def new_session(project):
    """End the open session, which holds all of its work, and begin another."""
    sessions = project.runtime.sessions
    project.run(sessions.end(project.session))
    project.session = project.run(sessions.join("python", f"after {project.session.id}"))


def files_in(root):
    return {
        str(path.relative_to(root)): (path.read_bytes(), path.stat().st_mode)
        for path in root.rglob("*")
        if path.is_file()
    }


def stored(project):
    return {each.blob for each in project.runtime.state.blobs.listing()}


def taken(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
