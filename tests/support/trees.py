"""Real files and mirrors for tests."""

from knockon.schemas.tree import Change, Entry
from knockon.workspace.blobs.blobs import Blobs
from knockon.workspace.mirror.mirror import Mirror


def write(root, files):
    """Write `{path: text or bytes}` under `root`; `None` deletes."""
    for path, content in files.items():
        target = root / path
        if content is None:
            target.unlink()
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content if isinstance(content, bytes) else content.encode())


class Scene:
    """A workspace and a mirror of it, for testing an observer without a daemon."""

    def __init__(self, folder, files):
        self.workspace = folder / "project"
        self.scratch = folder / "scratch"
        self.workspace.mkdir(exist_ok=True)
        self.blobs = Blobs(folder / "blobs")
        self.mirror = self.make_mirror(folder / "mirror")
        write(self.workspace, files)
        self.show(files)

    def make_mirror(self, folder):
        return Mirror(folder, workspace=self.workspace, blobs=self.blobs)

    def show(self, files):
        """Change the mirror alone, as a snapshot that differs from the live tree does."""
        for path, content in files.items():
            after = None
            if content is not None:
                data = content if isinstance(content, bytes) else content.encode()
                after = Entry(kind="file", blob=self.blobs.put(data), mode=0o644, size=len(data))
                parts = path.split("/")
                for depth in range(1, len(parts)):
                    self._set("/".join(parts[:depth]), Entry(kind="folder", mode=0o755))
            self._set(path, after)
        shared = {".venv": "dependencies"}
        self.mirror.materialise(shared, verify=True)
        return frozenset(files)

    def _set(self, path, after):
        self.mirror.apply([Change(path=path, before=self.mirror.tree.get(path), after=after)])
