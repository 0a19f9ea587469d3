"""A real folder with a history of snapshots, for testing undo without a daemon."""

import os
import stat

from knockon.schemas.tree import Change, Entry
from knockon.workspace.blobs.blobs import Blobs
from knockon.workspace.undo.journal import forget
from knockon.workspace.undo.plan import UndoStep, plan_undo
from knockon.workspace.undo.restore import restore
from tests.support.trees import write


class Project:
    """Steps are numbered from 1 and labelled a1, a2, ... Files named *.big are not captured."""

    def __init__(self, folder, files):
        self.root = folder / "project"
        self.root.mkdir(parents=True)
        self.blobs = Blobs(folder / "blobs")
        self.journal = folder / "undo.journal"
        write(self.root, files)
        self.tree = self.scan()
        self.steps = []

    def scan(self):
        tree = {}
        for parent, folders, files in os.walk(self.root):
            folders[:] = set(folders) - {".git", "__pycache__", "node_modules"}
            for name in folders + files:
                path = os.path.join(parent, name)
                tree[os.path.relpath(path, self.root)] = self._entry(path)
        return tree

    def _entry(self, path):
        status = os.lstat(path)
        mode, size = stat.S_IMODE(status.st_mode), status.st_size
        if stat.S_ISDIR(status.st_mode):
            return Entry(kind="folder", mode=mode)
        if stat.S_ISLNK(status.st_mode):
            return Entry(kind="link", blob=self.blobs.put(os.readlink(path).encode()), size=size)
        if path.endswith(".big"):
            return Entry(kind="uncaptured", size=size, reason="too large")
        with open(path, "rb") as file:
            return Entry(kind="file", blob=self.blobs.put(file.read()), mode=mode, size=size)

    def act(self, files=None):
        """Write the files, and record them as one step with whatever else has changed."""
        write(self.root, files or {})
        old, self.tree = self.tree, self.scan()
        changes = tuple(
            Change(path=path, before=old.get(path), after=self.tree.get(path))
            for path in sorted(old.keys() | self.tree.keys())
            if old.get(path) != self.tree.get(path)
        )
        self.steps.append(changes)
        return changes

    def plan(self, *numbers):
        steps = [
            UndoStep(step, n in numbers, f"a{n}") for n, step in enumerate(self.steps, start=1)
        ]
        return plan_undo(steps[min(numbers) - 1 :], self.tree, self.blobs)

    def restore(self, changes):
        restore(self.root, changes, self.blobs, journal=self.journal, note="a note")

    def undo(self, *numbers):
        plan = self.plan(*numbers)
        assert plan.conflicts == ()
        self.restore(plan.changes)
        forget(self.journal)
        assert self.act() == plan.changes
        return plan

    def refusals(self, *numbers):
        plan = self.plan(*numbers)
        assert plan.changes == ()
        return [conflict.reason for conflict in plan.conflicts]

    def files(self):
        return {
            path: self.blobs.get(entry.blob).decode()
            for path, entry in self.scan().items()
            if entry.kind == "file"
        }
