"""The code as it is beside the code as it was, worked out once for all observers of structure.

One tree's facts and import graph, worked out from those of a similar tree.
"""

import copy
import threading
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from posixpath import basename, dirname
from weakref import WeakValueDictionary

from knockon.codemap.codemap import CodeMap
from knockon.codemap.modules import Modules, folders_above
from knockon.codemap.outline import Import
from knockon.observers.base import MAX_FILE_BYTES, Scene
from knockon.observers.structure.functions import Facts, read_facts
from knockon.observers.structure.import_graph import Graph, Link, links_of, salvage
from knockon.project.file_kinds import is_test_code
from knockon.project.tree_view import Sources
from knockon.schemas.tree import Entry, Tree, apply_changes

_MAX_FACTS = 20_000
_MAX_TWINS = 20
_FOLDER = Entry(kind="folder")

_RELEVANT = (".py", ".gitignore")


@dataclass(frozen=True, slots=True, kw_only=True)
class Shape:
    entries: Tree = field(default_factory=dict)
    """The part of the tree that all the rest follows from."""
    roots: Sequence[str] = ()
    facts: Mapping[str, Facts] = field(default_factory=dict)
    """For the project's own code, in the order of the paths."""
    links: Mapping[str, Mapping[str, Link]] = field(default_factory=dict)
    """For that code and for the tests."""
    graph: Graph = field(default_factory=lambda: Graph({}, ()))


def reshape(old: Shape, scene: Scene, read: Callable[[str], Facts]) -> Shape:
    """It costs the files that differ from `old`, and those that name a module which came or went.

    `read` takes a blob.
    """
    sources = scene.sources
    entries = {path: entry for path, entry in sources.tree.items() if path.endswith(_RELEVANT)}
    if (entries, scene.roots) == (old.entries, old.roots):
        return old
    moved = entries.keys() ^ old.entries.keys()
    edited = {path for path, entry in entries.items() if _differs(entry, old.entries.get(path))}
    if moved or not all(_stays(path, entries[path], old) for path in edited):
        code, paths = scene.code(), [*_tests(sources)]
    else:
        code, paths = list(old.facts), list(old.links)
    facts = {path: read(entries[path].blob) for path in code}
    modules = Modules(sources.tree, scene.roots, sources.codemap.outline)
    stale = edited | _naming(moved, old, modules) if scene.roots == old.roots else set(entries)
    stale |= facts.keys() ^ old.facts.keys()
    links = {
        path: _resolve(path, facts.get(path), sources, modules)
        if path in stale or path not in old.links
        else old.links[path]
        for path in dict.fromkeys([*code, *paths])
    }
    is_alike = (links.keys(), facts.keys()) == (old.links.keys(), old.facts.keys()) and all(
        _timings(links[path]) == _timings(old.links[path]) for path in stale if path in links
    )
    graph = old.graph if is_alike else Graph(links, frozenset(facts))
    return Shape(entries=entries, roots=scene.roots, facts=facts, links=links, graph=graph)


def _differs(entry: Entry, old: Entry | None) -> bool:
    return entry is not old and entry != old


def _is_readable(entry: Entry) -> bool:
    return entry.kind == "file" and entry.size <= MAX_FILE_BYTES


def _stays(path: str, entry: Entry, old: Shape) -> bool:
    """Whether this edit leaves it as it was which files count."""
    return path.endswith(".py") and _is_readable(entry) == _is_readable(old.entries[path])


def _tests(sources: Sources) -> list[str]:
    return sources.not_ignored(
        path
        for path in sources.paths(".py")
        if _is_readable(sources.tree[path]) and is_test_code(path)
    )


def _naming(moved: Collection[str], old: Shape, modules: Modules) -> set[str]:
    """The files whose imports may mean something else, now that these paths came or went."""
    if not moved:
        return set()
    packages = tuple(dirname(path) for path in moved if basename(path) == "__init__.py")
    names = {basename(path).removesuffix(".py") for path in (*moved, *packages)}
    return {
        path
        for path in old.links
        if path.startswith(packages)
        or not (outline := modules.outline(path)).parsed
        or any(each.name in names or not names.isdisjoint(each.module) for each in outline.imports)
    }


def _resolve(path: str, facts: Facts | None, sources: Sources, modules: Modules) -> dict[str, Link]:
    outline = modules.outline(path)
    if outline.parsed and facts:
        return links_of(path, outline.imports, facts.timing, modules)
    imports: Sequence[Import] = outline.imports
    if not outline.parsed:
        imports = salvage(sources.codemap.read(sources.tree[path].blob))
    return links_of(path, imports, lambda line: "eager", modules)


def _timings(links: Mapping[str, Link]) -> list[tuple[str, str]]:
    return [(target, link.timing) for target, link in links.items()]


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
