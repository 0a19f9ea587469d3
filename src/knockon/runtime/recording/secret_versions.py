"""Teaches the redactor each version of the workspace's secret files, also after a restart."""

import contextlib
import json
from collections.abc import Iterable

from knockon.errors import KnockonError
from knockon.files import read_small, save_cache
from knockon.runtime.state import State
from knockon.schemas.tree import Entry
from knockon.workspace.secret_contents import MAX_SECRET_FILE_BYTES, teach
from knockon.workspace.secret_files import is_secret_file

_MAX_REMEMBERED = 1000
_MAX_REMEMBERED_BYTES = 20_000


class SecretVersions:
    """A secret outlives its file, in copies of it and in old diffs.

    So the state folder lists the blobs of earlier versions. The list holds no secret itself.
    """

    def __init__(self, state: State) -> None:
        self._state = state
        self._file = state.folder / "secret-files.json"
        self.paths: dict[str, str] = {}
        """The path of each version, by its blob, oldest first."""
        with contextlib.suppress(OSError, ValueError, AttributeError):
            for blob, path in json.loads(self._file.read_bytes()).items():
                self._learn_blob(blob, str(path))

    def learn_saved(self, files: Iterable[tuple[str, Entry | None]]) -> None:
        """Learn from those of these files of a snapshot that are secret."""
        known = len(self.paths)
        for path, entry in files:
            if entry is None or entry.kind != "file" or entry.size > MAX_SECRET_FILE_BYTES:
                continue
            if is_secret_file(path):
                self._learn_blob(entry.blob, path)
        if len(self.paths) > known:
            self.paths = dict(list(self.paths.items())[-_MAX_REMEMBERED:])
            save_cache(self._file, json.dumps(self.paths).encode())

    def learn_unsaved(self, paths: Iterable[str]) -> None:
        """Learn from the secret ones among these files, which snapshots leave out."""
        for path in filter(is_secret_file, paths):
            content = read_small(self._state.workspace / path, MAX_SECRET_FILE_BYTES)
            teach(self._state.redactor, path, content)

    def _learn_blob(self, blob: str, path: str) -> None:
        if blob not in self.paths:
            with contextlib.suppress(KnockonError):  # It was pruned, or is damaged.
                content = self._state.blobs.get(blob)
                teach(self._state.redactor, path, content)
                if len(content) <= _MAX_REMEMBERED_BYTES:  # Each start reads them all.
                    self.paths[blob] = path
