"""A project with a real environment of its own, and the pytest observer looking at it."""

import asyncio
import os
import sys
import sysconfig
import venv

from knockon.observers.protocol import Context
from knockon.observers.pytest.observer import PytestObserver
from knockon.project.copy.copy import mirror_for_checks
from knockon.project.project import Project
from knockon.schemas.observations import Sighting, fingerprint
from knockon.schemas.settings.root import Config
from tests.support.trees import Scene, write

SITE = f".venv/lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"


def make_environment(workspace, *, packages=True):
    """Make `.venv` without the network: it borrows the packages that these tests run with."""
    venv.create(workspace / ".venv", symlinks=True)
    if packages:
        write(workspace / SITE, {"borrowed.pth": sysconfig.get_path("purelib") + "\n"})


def key(node_id):
    path, _, name = node_id.partition("::")
    return path, fingerprint(name)


def wanted(node_id):
    """The sighting of a test, or of a file's collection, with its subject redacted."""
    path, gist = key(node_id)
    rule = "failed" if "::" in node_id else "collection"
    return Sighting(rule=rule, path=path, gist=gist, subject="***", message="", severity="high")


def messages(observation):
    return {sighting.subject: sighting.message for sighting in observation.sightings}


def stamps(folder):
    """Changes if anything under `folder` is made, written or removed."""
    places = (
        os.path.join(parent, name)
        for parent, folders, files in os.walk(folder)
        for name in folders + files
    )
    return {place: os.lstat(place).st_ctime_ns for place in places}


class _NoPast:
    async def changes(self, mirror):
        return ()


def without_past(kind, project, codemap=None):
    """An observer of this class with no history, and so no baseline."""
    settings = project.config.observers.settings(kind.name)
    past = _NoPast()
    return kind(
        Context(name=kind.name, settings=settings, project=project, codemap=codemap, past=past)
    )


class Bench(Scene):
    """All calls share one event loop, as they do in the daemon. `settings` configure pytest."""

    def __init__(self, folder, files, *, bytecode, packages=True, **settings):
        make_environment(folder / "project", packages=packages)
        self.runner = asyncio.Runner()
        self._bytecode = bytecode
        self._config = Config(observers={"pytest": settings or None})
        super().__init__(folder, files)
        self.site = self.workspace / SITE

    def make_mirror(self, folder):
        """Of the kind that the daemon would give the observer on this machine."""
        # Shared, so that the standard library is compiled once and not for each test.
        self.scratch.mkdir()
        (self.scratch / "bytecode").symlink_to(self._bytecode)
        project = Project(self.workspace, self._config, self.scratch)
        self.observer = without_past(PytestObserver, project)
        self.runner.run(project.confinement.choose())
        allowances = self._config.allowances(self._config.observers.settings("pytest"))
        return mirror_for_checks(project, folder, self.blobs, allowances)

    def describe(self):
        return self.runner.run(self.observer.describe(self.mirror))

    def observe(self):
        self.show({})
        return self.runner.run(self.observer.observe(self.mirror, None))

    def probe(self, *node_ids):
        self.show({})
        sightings = [wanted(node_id) for node_id in node_ids]
        return self.runner.run(self.observer.probe(self.mirror, sightings))

    def close(self):
        self.runner.run(self.observer.close())
        self.runner.close()
