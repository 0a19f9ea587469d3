import asyncio
import itertools
import os
import venv
from pathlib import Path

import pytest

from knockon.codemap.codemap import CodeMap
from knockon.project.project import Project
from knockon.schemas.settings.root import Config
from tests.support.benches import without_past
from tests.support.trees import Scene, write


class Bench(Scene):
    """One observer on a project that has an empty environment of its own."""

    def __init__(self, folder, kind, files, config):
        environment = folder / "project/.venv"
        venv.create(environment, symlinks=True)
        super().__init__(folder, files)
        self.bin = environment / "bin"
        self.site = next(environment.glob("lib/*/site-packages"))
        self.reads = []
        project = Project(self.workspace, Config.model_validate(config), self.scratch)
        self.observer = without_past(kind, project, CodeMap(self._read))

    def _read(self, blob):
        self.reads.append(blob)
        return self.blobs.get(blob)

    def install(self, files):
        write(self.site, files)

    def program(self, name, script):
        write(self.bin, {name: f"#!/bin/sh\n{script}\n"})
        (self.bin / name).chmod(0o755)

    def observe(self, edits=None):
        changed = None if edits is None else self.show(edits)
        observation = asyncio.run(self.observer.observe(self.mirror, changed))
        assert str(self.mirror.root) not in repr(observation)
        return observation

    def found(self, edits=None):
        observation = self.observe(edits)
        assert observation.status == "complete", observation.note
        return [(sighting.subject, sighting.rule) for sighting in observation.sightings]

    def probe(self, sighting):
        return asyncio.run(self.observer.probe(self.mirror, [sighting]))[0].presence

    def describe(self):
        return asyncio.run(self.observer.describe(self.mirror))


@pytest.fixture
def bench(tmp_path):
    numbers = itertools.count()

    def make(kind, files, **config):
        return Bench(tmp_path / str(next(numbers)), kind, files, config)

    return make


@pytest.fixture
def other_python():
    """Finds an interpreter with one of these minor versions, or skips the test."""

    def find(minors):
        versions = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"), "versions")
        for minor in minors:
            system = Path(f"/usr/bin/python3.{minor}")
            for python in (*versions.glob(f"3.{minor}.*/bin/python"), system):
                if python.exists():
                    return str(python)
        return pytest.skip(f"no Python 3 with a minor version in {minors} is installed")

    return find
