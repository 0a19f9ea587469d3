"""Which files import which.

Which files import a given one, kept up to date as a tree changes.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Sequence
from posixpath import basename, dirname

from knockon.codemap.modules import Modules, is_test
from knockon.codemap.outline import Outline
from knockon.schemas.tree import Change, Tree, apply_changes


class ImportGraph:
    """The imports of one tree, worked out as they are asked for. Guarded imports count."""

    def __init__(self, modules: Modules) -> None:
        self._modules = modules
        self._imports: dict[str, frozenset[str]] = {}

    def imports(self, path: str) -> frozenset[str]:
        """The files that `path` imports directly, with their packages' `__init__` and its own."""
        if path not in self._imports:
            modules = self._modules
            found = set(modules.packages(path)) if path.endswith((".py", ".pyi")) else set()
            for wanted in modules.outline(path).imports:
                found.update(modules.files_run_by(path, wanted))
            self._imports[path] = frozenset(found - {path})
        return self._imports[path]

    def reach(self, path: str) -> dict[str, tuple[str, ...]]:
        """Every file that `path` leads to, nearest first, with a shortest chain to it.

        A chain includes both ends, and `path` reaches itself by a chain of one. A test file also
        reaches the `conftest.py` files above it.
        """
        chains: dict[str, tuple[str, ...]] = {path: (path,)}
        pending = deque([path])
        while pending:
            current = pending.popleft()
            conftests = self._modules.conftests(current) if is_test(current) else []
            for found in (*sorted(self.imports(current)), *conftests):
                if found not in chains:
                    chains[found] = (*chains[current], found)
                    pending.append(found)
        return chains


class Dependents:
    """A change costs the files that changed, and those that name a module which came or went."""

    def __init__(self, tree: Tree, roots: Sequence[str], outline: Callable[[str], Outline]) -> None:
        self.tree = dict(tree)
        self.roots = tuple(roots)
        self._outline = outline
        self._imports: dict[str, frozenset[str]] = {}
        self._importers: dict[str, set[str]] = defaultdict(set)
        self._stale = {path for path in tree if path.endswith(".py")}

    def advance(self, changes: Sequence[Change]) -> None:
        sources = [change for change in changes if change.path.endswith(".py")]
        apply_changes(self.tree, changes)
        self._stale.update(change.path for change in sources)
        moved = [change.path for change in sources if not (change.before and change.after)]
        folders = tuple(dirname(p) for p in moved if basename(p) in ("__init__.py", "conftest.py"))
        names = {basename(path).removesuffix(".py") for path in moved}
        names.update(map(basename, folders))
        modules = Modules(self.tree, self.roots, self._outline)
        for path in self._imports if moved else ():
            words = (w for i in modules.outline(path).imports for w in (*i.module, i.name))
            if path.startswith(folders) or not names.isdisjoint(words):
                self._stale.add(path)

    def catch_up(self, stopping: Callable[[], bool] = bool) -> None:
        """Call it before asking. What `stopping` cuts short is left for the next time."""
        modules = Modules(self.tree, self.roots, self._outline)
        graph = ImportGraph(modules)
        for path in sorted(self._stale):
            if stopping():
                return
            for used in self._imports.pop(path, ()):
                self._importers[used].discard(path)
            if path in self.tree:
                conftests = modules.conftests(path) if is_test(path) else ()
                self._imports[path] = graph.imports(path).union(conftests)
                for used in self._imports[path]:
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
