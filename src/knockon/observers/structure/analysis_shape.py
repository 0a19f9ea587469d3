"""One tree's facts and import graph, worked out from those of a similar tree."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from posixpath import basename, dirname

from knockon.codemap.modules import Modules, is_test
from knockon.codemap.outline import Import
from knockon.observers.base_analysis import MAX_FILE_BYTES, Scene
from knockon.observers.structure.functions import Facts
from knockon.observers.structure.import_graph import Graph
from knockon.observers.structure.import_graph_links import Link, links_of, salvage
from knockon.project.tree_view import Sources
from knockon.schemas.tree import Entry, Tree

_TEST_FOLDERS = frozenset({"tests", "test", "testing"})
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
        if _is_readable(sources.tree[path])
        and (is_test(path) or not _TEST_FOLDERS.isdisjoint(path.split("/")[:-1]))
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
