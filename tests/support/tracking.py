"""A tracker on a real folder, an independent reading of that folder, and real git."""

import os
import stat
import subprocess
import time

from knockon.schemas.settings.root import SnapshotSettings
from knockon.schemas.tree import Entry
from knockon.workspace.blobs.blobs import Blobs
from knockon.workspace.blobs.encoding import digest
from knockon.workspace.tracking.tracker import Tracker
from tests.support.trees import write


def real_tree(root, prefix=""):
    tree = {}
    for child in (root / prefix).iterdir():
        path, status = prefix + child.name, child.lstat()
        mode = stat.S_IMODE(status.st_mode)
        if child.name == ".git":
            continue
        if child.is_symlink():
            target = os.readlink(os.fsencode(child))
            tree[path] = Entry(kind="link", blob=digest(target), size=len(target))
        elif child.is_dir():
            tree[path] = Entry(kind="folder", mode=mode)
            tree |= real_tree(root, path + "/")
        else:
            content = child.read_bytes()
            tree[path] = Entry(kind="file", blob=digest(content), mode=mode, size=len(content))
    return tree


def kinds(changes):
    return {
        change.path: (change.before and change.before.kind, change.after and change.after.kind)
        for change in changes
    }


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)


def shell(folder, script):
    """Run commands with a git that knows nothing of the developer's settings."""
    environment = {
        "PATH": os.environ["PATH"],
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_EDITOR": "true",
        "GIT_ALLOW_PROTOCOL": "file",
        **{f"GIT_{role}_NAME": "Ada" for role in ("AUTHOR", "COMMITTER")},
        **{f"GIT_{role}_EMAIL": "ada@example.org" for role in ("AUTHOR", "COMMITTER")},
    }
    command = ["sh", "-ec", script]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


class Tracked:
    """`folder/project` with its state beside it."""

    def __init__(self, folder, files=(), **options):
        self.root = folder / "project"
        self.state = folder / "state"
        self.root.mkdir(parents=True, exist_ok=True)
        write(self.root, dict(files))
        self.blobs = Blobs(folder / "blobs")
        self._start({}, **options)

    def _start(self, tree, on_change=lambda: None, leave_out=(), **settings):
        self.tracker = Tracker(
            self.root,
            self.blobs,
            state=self.state,
            settings=SnapshotSettings(**settings),
            tree=tree,
            leave_out=leave_out,
            on_change=on_change,
        )

    def restart(self, *, save=True, meanwhile=lambda: None, **options):
        if save:
            self.tracker.save()
        self.tracker.close()
        meanwhile()
        self._start(dict(self.tracker.tree), **options)

    def snapshot(self, **options):
        changes = self.tracker.capture(**options)
        self.tracker.accept(changes)
        return changes

    def after(self, script):
        shell(self.root, script)
        return self.snapshot()

    def reasons(self):
        return {item.path: item.reason for item in self.tracker.unprotected()}
