"""Tells the throwaway scripts that agents write, run and delete from the project's own code."""

import re
from collections.abc import Iterable
from functools import lru_cache
from posixpath import basename, dirname, join, splitext

from knockon.runtime.recording.recorder import Recorder
from knockon.runtime.state import State
from knockon.text import as_text
from knockon.workspace.blobs.blobs import MissingBlobError

_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh")
_IMPORTERS = (*_SUFFIXES, ".jsx", ".tsx")
_IMPORT = re.compile(r"^.*\b(?:import|from|require|source)\b.*$", re.MULTILINE)
_MAX_BYTES = 200_000
_MAX_REMEMBERED = 2000


class NewScripts:
    """Knows a script by three signs: it is new, it lies in no package, and nothing imports it."""

    def __init__(self, state: State, recorder: Recorder) -> None:
        self._state = state
        self._recorder = recorder
        self._added = lru_cache(1)(self._find_added)
        self._imported = lru_cache(_MAX_REMEMBERED)(self._find_imported)

    def among(self, paths: Iterable[str], baseline: int, changed: Iterable[str]) -> set[str]:
        """`changed` is what the session has written, since only that can import a new file."""
        tree = self._recorder.tracker.tree
        loose = {
            path
            for path in paths
            if path.endswith(_SUFFIXES) and join(dirname(path), "__init__.py") not in tree
        }
        scripts = loose and loose & self._added(baseline, self._recorder.head)
        for path in changed if scripts else ():
            entry = tree.get(path)
            if entry and entry.blob and path.endswith(_IMPORTERS) and entry.size <= _MAX_BYTES:
                names = self._imported(entry.blob)
                scripts = {each for each in scripts if each == path or _name(each) not in names}
        return scripts

    def _find_added(self, baseline: int, head: int) -> frozenset[str]:
        snapshots = self._state.snapshots
        changes = snapshots.delta(max(baseline, snapshots.horizon), head)
        return frozenset(change.path for change in changes if change.before is None)

    def _find_imported(self, blob: str) -> frozenset[str]:
        """The words of all lines that may import something, in any of these languages."""
        try:
            text = as_text(self._state.blobs.get(blob))
        except MissingBlobError:
            return frozenset()
        return frozenset(re.findall(r"[\w-]+", "\n".join(_IMPORT.findall(text))))


def _name(path: str) -> str:
    return splitext(basename(path))[0]
