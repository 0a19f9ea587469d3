"""What tests of the quota and of `gc` have in common."""

import random

from knockon.runtime.disk import collector

MB = 2**20


def noise(seed, size=1000):
    return random.Random(seed).randbytes(size)


def without_grace(monkeypatch):
    """Stands in for waiting until content that no event names may go."""
    monkeypatch.setattr(collector, "GRACE_S", 0)


def gc(project, **terms):
    return project.run(project.runtime.keeper.collect(**terms))


def undo(project, action, **options):
    return project.run(project.runtime.undoer.undo(action, **options))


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
    return {name for name, _, _ in project.runtime.state.blobs.listing()}


def taken(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
