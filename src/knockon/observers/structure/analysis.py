"""The code as it is beside the code as it was, worked out once for all observers of structure."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from posixpath import basename
from weakref import WeakValueDictionary

from knockon.codemap.codemap import CodeMap
from knockon.codemap.imports import ImportEdge, ImportGraph
from knockon.codemap.modules import Modules
from knockon.observers.base import Codebase, is_readable
from knockon.observers.structure.functions import Facts, read_facts
from knockon.observers.structure.module_graph import ModuleGraph
from knockon.project.file_kinds import is_test_code
from knockon.project.tree_view import Sources
from knockon.schemas.tree import Entry, Tree, parents_of, tree_before

_MAX_FACTS = 20_000
_MAX_TWINS = 20
_FOLDER = Entry(kind="folder")
_RELEVANT = (".py", ".gitignore")


@dataclass(frozen=True, slots=True, kw_only=True)
class Structure:
    """One tree's functions and imports."""

    entries: Tree = field(default_factory=dict)
    """The part of the tree that all the rest follows from."""
    roots: Sequence[str] = ()
    facts: Mapping[str, Facts] = field(default_factory=dict)
    """For the project's own code, in the order of the paths."""
    edges: Mapping[str, Mapping[str, ImportEdge]] = field(default_factory=dict)
    """For that code and for the tests."""
    graph: ModuleGraph = field(default_factory=lambda: ModuleGraph({}, ()))
    imports: ImportGraph | None = None
    """Only for working out the next one."""


def _structure_of(old: Structure, codebase: Codebase, read: Callable[[str], Facts]) -> Structure:
    """The structure of a tree, at the cost of what differs from `old`. `read` takes a blob."""
    sources = codebase.sources
    entries = {path: entry for path, entry in sources.tree.items() if path.endswith(_RELEVANT)}
    if (entries, codebase.roots) == (old.entries, old.roots):
        return old
    moved = entries.keys() ^ old.entries.keys()
    edited = {path for path, entry in entries.items() if _differs(entry, old.entries.get(path))}
    if moved or not all(_keeps_file_set(path, entries[path], old) for path in edited):
        code, paths = codebase.code(), _tests(sources)
    else:
        code, paths = list(old.facts), list(old.edges)
    facts = {path: read(entries[path].blob) for path in code}
    modules = Modules(sources.tree, codebase.roots, sources.codemap.outline)
    imports = ImportGraph(modules, like=old.imports if codebase.roots == old.roots else None)
    stale = imports.move_to(modules, edited=edited, moved=moved)
    edges = {path: imports.edges(path) for path in (*code, *paths)}
    is_alike = (
        codebase.roots == old.roots
        and (edges.keys(), facts.keys()) == (old.edges.keys(), old.facts.keys())
        and all(_timings(edges[path]) == _timings(old.edges[path]) for path in stale & edges.keys())
    )
    graph = old.graph if is_alike else ModuleGraph(edges, frozenset(facts))
    return Structure(
        entries=entries,
        roots=codebase.roots,
        facts=facts,
        edges=edges,
        graph=graph,
        imports=imports,
    )


def _differs(entry: Entry, old: Entry | None) -> bool:
    return entry is not old and entry != old


def _keeps_file_set(path: str, entry: Entry, old: Structure) -> bool:
    """Whether this edit leaves it as it was which files count."""
    return path.endswith(".py") and is_readable(entry) == is_readable(old.entries[path])


def _tests(sources: Sources) -> list[str]:
    return sources.not_ignored(
        path
        for path in sources.paths(".py")
        if is_readable(sources.tree[path]) and is_test_code(path)
    )


def _timings(edges: Mapping[str, ImportEdge]) -> list[tuple[str, str]]:
    return [(target, edge.timing) for target, edge in edges.items()]


@dataclass(frozen=True, slots=True, kw_only=True)
class Comparison:
    """The code's structure now and at the baseline."""

    now: Structure
    baseline: Structure
    changed: Mapping[str, str | None]
    """The code that differs from the baseline, with the path that it had there, if any."""
    broken: frozenset[str]
    """The code that does not parse."""
    unsettled: tuple[str, ...]
    """Those of them that once did, and so are missing from any total only for the moment."""

    def origin(self, path: str) -> str | None:
        return self.changed.get(path, path)

    def before(self, path: str) -> Facts | None:
        return self.baseline.facts.get(self.origin(path) or "")


class Comparer:
    """Makes each comparison from the one before it. Any thread may use it."""

    def __init__(self, codemap: CodeMap) -> None:
        self._read = lru_cache(_MAX_FACTS)(
            lambda blob: codemap.offload(read_facts, codemap.read(blob))
        )
        self._lock = threading.Lock()
        self._now = self._baseline = Structure()
        self._once_parsed: set[str] = set()

    def compare(self, codebase: Codebase) -> Comparison:
        with self._lock:
            now = self._now = _structure_of(self._now, codebase, self._read)
            like = self._baseline if self._baseline.entries else now
            baseline = self._baseline = _structure_of(like, _at_baseline(codebase), self._read)
            edited = [change.path for change in codebase.changes if change.path in now.facts]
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
        return Comparison(
            now=now, baseline=baseline, changed=changed, broken=broken, unsettled=unsettled
        )


_COMPARERS: WeakValueDictionary[CodeMap, Comparer] = WeakValueDictionary()


def comparer_for(codemap: CodeMap) -> Comparer:
    """The one that all observers with this code map share. It lasts as long as they do."""
    return _COMPARERS.setdefault(codemap, Comparer(codemap))


def _at_baseline(codebase: Codebase) -> Codebase:
    # The changes leave folders out, but one with no `__init__.py` is found only by its entry.
    deleted = (change.path for change in codebase.changes if change.before and not change.after)
    tree = dict.fromkeys(parents_of(deleted), _FOLDER)
    tree.update(tree_before(codebase.sources.tree, codebase.changes))
    roots = tuple(codebase.roots)
    if "src" in tree and "src" not in codebase.sources.tree:
        roots += ("src",)
    return replace(codebase, sources=replace(codebase.sources, tree=tree), roots=roots, changes=())


def _renames(now: Structure, baseline: Structure) -> dict[str, str]:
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


def _marks(path: str, structure: Structure) -> set[object]:
    """What a renamed file is known by: its name, its content, and each thing in it."""
    facts = structure.facts[path]
    names = (function.name for function in facts.functions)
    return {basename(path), structure.entries[path].blob, *names, *facts.digests}
