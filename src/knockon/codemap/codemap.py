"""Outlines by content hash, shared by everything in one daemon."""

import threading
from collections.abc import Callable, Sequence
from functools import lru_cache

from knockon.codemap.imports import ImportGraph
from knockon.codemap.modules import Modules
from knockon.codemap.offloading import Offloader
from knockon.codemap.outline import Outline
from knockon.codemap.scanner import scan
from knockon.schemas.tree import Tree
from knockon.threads import give_way

MAX_OUTLINES = 30_000
_LOCKS = 64


class CodeMap:
    """A cache of outlines that any thread may use. What `read_blob` raises is passed on."""

    def __init__(self, read_blob: Callable[[str], bytes], offloader: Offloader | None = None):
        self._read_blob = read_blob
        self.offload = (offloader or Offloader()).run
        self._outline = lru_cache(MAX_OUTLINES)(self._scan)
        self._scanning = [threading.Lock() for _ in range(_LOCKS)]

    def read(self, blob: str) -> bytes:
        give_way()
        return self._read_blob(blob)

    def outline(self, blob: str) -> Outline:
        give_way()
        # Observers go through the same files side by side, and would each scan every one.
        with self._scanning[hash(blob) % _LOCKS]:
            return self._outline(blob)

    def graph(self, tree: Tree, roots: Sequence[str]) -> ImportGraph:
        """It reads `tree` lazily, so that must not change while the graph is in use."""
        return ImportGraph(Modules(tree, roots, self.outline))

    def _scan(self, blob: str) -> Outline:
        return self.offload(scan, self._read_blob(blob))
