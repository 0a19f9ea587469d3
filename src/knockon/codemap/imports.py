"""The graph of which files import which, kept up to date as a tree changes."""

import sys
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from posixpath import basename, dirname

from knockon.codemap.modules import Modules, is_test
from knockon.codemap.outline import Outline, Timing
from knockon.schemas.tree import Change, Tree, apply_changes


def closure(starts: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    """`starts`, and all that they lead to."""
    seen = set(starts)
    pending = list(seen)
    while pending:
        fresh = set(neighbours(pending.pop())) - seen
        seen |= fresh
        pending += fresh
    return seen


@dataclass(frozen=True, slots=True)
class ImportEdge:
    """When, and on which line, one file imports another by name."""

    timing: Timing
    line: int


class ImportGraph:
    """The imports of one tree, worked out as they are asked for. Guarded imports count.

    `edges` is what a file's author wrote, and `imports` is all that may be loaded as a result.
    `like` is the graph of a similar tree, whose answers stand until `move_to` says what differs.
    """

    def __init__(self, modules: Modules, like: "ImportGraph | None" = None) -> None:
        self._modules = modules
        self._edges: dict[str, dict[str, ImportEdge]] = dict(like._edges) if like else {}
        self._imports: dict[str, frozenset[str]] = dict(like._imports) if like else {}

    def move_to(
        self, modules: Modules, *, edited: Iterable[str], moved: Collection[str]
    ) -> set[str]:
        """Follow the tree to that of `modules`, and return the files that need working out again.

        Those are the `edited` ones, and any that may mean a `moved` path: one that came or went.
        """
        self._modules = modules
        stale = {*edited, *moved}
        folders = tuple(dirname(p) for p in moved if basename(p) in ("__init__.py", "conftest.py"))
        names = {basename(path).removesuffix(".py") for path in (*moved, *folders)}
        for path in (*self._edges, *self._imports) if moved else ():
            outline = modules.outline(path)
            words = (w for i in outline.imports or outline.salvaged for w in (*i.module, i.name))
            if path.startswith(folders) or not names.isdisjoint(words):
                stale.add(path)
        for path in stale:
            self._edges.pop(path, None)
            self._imports.pop(path, None)
        return stale

    def edges(self, path: str) -> Mapping[str, ImportEdge]:
        """For each file that `path` names, the soonest import. Packages on the way do not count."""
        if path in self._edges:
            return self._edges[path]
        outline = self._modules.outline(path)
        edges: dict[str, ImportEdge] = {}
        for wanted in outline.imports or outline.salvaged:
            if not wanted.level and wanted.module[0] in sys.stdlib_module_names:
                continue
            module = next(filter(None, self._modules.targets(path, wanted)), None)
            if module and wanted.name.isidentifier():
                module = self._modules.child(module, wanted.name) or module
            if not module or module.file in ("", path):
                continue
            if module.file not in edges or wanted.timing < edges[module.file].timing:
                edges[module.file] = ImportEdge(wanted.timing, wanted.statement_line)
        self._edges[path] = edges
        return edges

    def imports(self, path: str) -> frozenset[str]:
        """The files that `path` imports directly, with their packages' `__init__` and its own."""
        if path not in self._imports:
            modules = self._modules
            found = set(modules.packages(path)) if path.endswith((".py", ".pyi")) else set()
            for wanted in modules.outline(path).imports:
                found.update(modules.files_run_by(path, wanted))
            self._imports[path] = frozenset(found - {path})
        return self._imports[path]

    def needs(self, path: str) -> tuple[str, ...]:
        """Its `imports` in order, and for a test the `conftest.py` files above it."""
        conftests = self._modules.conftests(path) if is_test(path) else ()
        return (*sorted(self.imports(path)), *conftests)

    def reach(self, path: str) -> dict[str, tuple[str, ...]]:
        """Every file that `path` leads to, nearest first, with a shortest chain to it.

        A chain includes both ends, and `path` reaches itself by a chain of one.
        """
        chains: dict[str, tuple[str, ...]] = {path: (path,)}
        pending = deque([path])
        while pending:
            current = pending.popleft()
            for found in self.needs(current):
                if found not in chains:
                    chains[found] = (*chains[current], found)
                    pending.append(found)
        return chains


class Dependents:
    """An `ImportGraph` read backwards: the files that need a given one."""

    def __init__(self, tree: Tree, roots: Sequence[str], outline: Callable[[str], Outline]) -> None:
        self.tree = dict(tree)
        self.roots = tuple(roots)
        self.outline = outline
        self._graph = ImportGraph(Modules(self.tree, self.roots, outline))
        self._needs: dict[str, tuple[str, ...]] = {}
        self._importers: dict[str, set[str]] = defaultdict(set)
        self._stale = {path for path in tree if path.endswith(".py")}

    def advance(self, changes: Sequence[Change]) -> None:
        sources = [change for change in changes if change.path.endswith(".py")]
        apply_changes(self.tree, changes)
        self._stale |= self._graph.move_to(
            Modules(self.tree, self.roots, self.outline),
            edited=[change.path for change in sources],
            moved=[change.path for change in sources if not (change.before and change.after)],
        )

    def catch_up(self, stopping: Callable[[], bool] = bool) -> None:
        """Call it before asking. What `stopping` cuts short is left for the next time."""
        for path in sorted(self._stale):
            if stopping():
                return
            for used in self._needs.pop(path, ()):
                self._importers[used].discard(path)
            if path in self.tree:
                self._needs[path] = self._graph.needs(path)
                for used in self._needs[path]:
                    self._importers[used].add(path)
            self._stale.remove(path)

    def direct(self, paths: Iterable[str]) -> set[str]:
        return {user for path in paths for user in self._importers.get(path, ())}

    def all(self, paths: Collection[str]) -> list[str]:
        """Every file that leads to one of `paths`, nearest first."""
        seen = set(paths)
        found: list[str] = []
        while paths := sorted(self.direct(paths) - seen):
            seen.update(paths)
            found += paths
        return found
