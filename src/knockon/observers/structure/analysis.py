"""The code as it is beside the code as it was, worked out once for all observers of structure."""

import copy
import threading
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from posixpath import basename
from weakref import WeakValueDictionary

from knockon.codemap.codemap import CodeMap
from knockon.codemap.modules import folders_above
from knockon.observers.base_analysis import Scene
from knockon.observers.structure.analysis_shape import Shape, reshape
from knockon.observers.structure.functions import Facts, read_facts
from knockon.schemas.tree import Entry, apply_changes

_MAX_FACTS = 20_000
_MAX_TWINS = 20
_FOLDER = Entry(kind="folder")


@dataclass(frozen=True, slots=True, kw_only=True)
class Survey:
    now: Shape
    baseline: Shape
    changed: Mapping[str, str | None]
    """The code that differs from the baseline, with the path that it had there, if any."""
    broken: frozenset[str]
    """The code that does not parse."""
    unsettled: tuple[str, ...]
    """Those of them that did, and so are missing from any total only for the moment."""

    def origin(self, path: str) -> str | None:
        return self.changed.get(path, path)

    def before(self, path: str) -> Facts | None:
        return self.baseline.facts.get(self.origin(path) or "")


class Surveyor:
    """Any thread may use it."""

    def __init__(self, codemap: CodeMap) -> None:
        self._read = lru_cache(_MAX_FACTS)(
            lambda blob: codemap.offload(read_facts, codemap.read(blob))
        )
        self._lock = threading.Lock()
        self._now = self._baseline = Shape()
        self._once_parsed: set[str] = set()

    def survey(self, scene: Scene) -> Survey:
        with self._lock:
            now = self._now = reshape(self._now, scene, self._read)
            like = self._baseline if self._baseline.entries else now
            baseline = self._baseline = reshape(like, _at_baseline(scene), self._read)
            edited = [change.path for change in scene.changes if change.path in now.facts]
            changed = {path: path if path in baseline.facts else None for path in edited}
            changed |= _renames(now, baseline)
            self._once_parsed.update(path for path in edited if now.facts[path].parsed)
            broken = frozenset(path for path, facts in now.facts.items() if not facts.parsed)
            unsettled = tuple(
                path
                for path in sorted(broken)
                if path in self._once_parsed
                or (path in baseline.facts and baseline.facts[path].parsed)
            )
        return Survey(
            now=now, baseline=baseline, changed=changed, broken=broken, unsettled=unsettled
        )


_SURVEYORS: WeakValueDictionary[CodeMap, Surveyor] = WeakValueDictionary()


def surveyor_for(codemap: CodeMap) -> Surveyor:
    """The one that all observers with this code map share. It lasts as long as they do."""
    return _SURVEYORS.setdefault(codemap, Surveyor(codemap))


def _at_baseline(scene: Scene) -> Scene:
    sources = copy.copy(scene.sources)
    sources.tree = tree = dict(sources.tree)
    apply_changes(tree, (change.inverted() for change in scene.changes))
    # The changes leave folders out, but one without an `__init__.py` is found only by its entry.
    for change in scene.changes:
        if change.before and not change.after:
            for folder in folders_above(change.path):
                if folder:
                    tree.setdefault(folder, _FOLDER)
    roots = [*scene.roots, *(["src"] if "src" in tree and "src" not in scene.sources.tree else [])]
    return replace(scene, sources=sources, roots=tuple(roots), changes=())


def _renames(now: Shape, baseline: Shape) -> dict[str, str]:
    """For each new file that is much like one which is gone, that one."""
    gone = [path for path in baseline.facts if path not in now.facts]
    owners: dict[object, list[str]] = {}
    for path in gone:
        for mark in _marks(path, baseline):
            owners.setdefault(mark, []).append(path)
    renames = {}
    for path in now.facts if gone else ():
        if path not in baseline.facts:
            marks = _marks(path, now)
            votes = Counter(old for mark in marks for old in owners.get(mark, ())[:_MAX_TWINS])
            if votes:
                old, count = max(votes.items(), key=lambda vote: (vote[1], vote[0]))
                if basename(old) == basename(path) or 2 * count >= len(marks) - 2:
                    renames[path] = old
    return renames


def _marks(path: str, shape: Shape) -> set[object]:
    """Its name, its content, and one for each thing in it."""
    facts = shape.facts[path]
    names = (function.name for function in facts.functions)
    return {basename(path), shape.entries[path].blob, *names, *facts.digests}
