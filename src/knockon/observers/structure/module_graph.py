"""Measures of the imports between the project's own modules: fan-in, fan-out and cycles."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

import networkx as nx

from knockon.codemap.imports import ImportEdge, closure


class ModuleGraph:
    """The project's own part of an `ImportGraph`, less imports for type checkers. Immutable."""

    def __init__(
        self, edges: Mapping[str, Mapping[str, ImportEdge]], code: Collection[str]
    ) -> None:
        """`edges` may have tests too, which are the paths outside `code`."""
        self._edges = edges
        self._code = code
        self.imports = {
            path: tuple(t for t, edge in targets.items() if t in code and edge.timing != "typing")
            for path, targets in edges.items()
            if path in code
        }

    def fan_out(self, path: str) -> int:
        """A package's `__init__.py` has none, since gathering names is its job."""
        return 0 if path.endswith("__init__.py") else len(self.imports.get(path, ()))

    def fan_in(self, path: str) -> int:
        return len(self._importers.get(path, ()))

    def dependents(self, paths: Iterable[str]) -> set[str]:
        """These modules, and all that lead to one of them."""
        return closure(paths, lambda path: self._importers.get(path, ()))

    def loads(self, path: str) -> list[str]:
        """The modules that are imported while this one loads."""
        return [t for t in self.imports.get(path, ()) if self._edges[path][t].timing == "eager"]

    @cached_property
    def cycle_groups(self) -> Mapping[str, frozenset[str]]:
        """For each module in an import cycle, all that it both leads to and is led to from."""
        groups = map(frozenset, nx.strongly_connected_components(self._loading(self.imports)))
        return {path: group for group in groups if len(group) > 1 for path in group}

    def cycle(self, path: str, target: str) -> list[str]:
        """A shortest way from `path` through `target` and back, in one of `cycle_groups`."""
        return [path, *nx.shortest_path(self._cyclic, target, path)]

    @cached_property
    def tested(self) -> Collection[str]:
        """The files that a test imports by name."""
        return {t for path, edges in self._edges.items() if path not in self._code for t in edges}

    @cached_property
    def reached(self) -> Collection[str]:
        """The files that some test leads to."""
        return closure(self.tested, lambda path: self.imports.get(path, ()))

    @cached_property
    def _importers(self) -> Mapping[str, Collection[str]]:
        importers: dict[str, list[str]] = defaultdict(list)
        for path, targets in self.imports.items():
            for target in targets:
                importers[target].append(path)
        return dict(importers)

    @cached_property
    def _cyclic(self) -> "nx.DiGraph[str]":
        return self._loading(self.cycle_groups)

    def _loading(self, paths: Iterable[str]) -> "nx.DiGraph[str]":
        return nx.DiGraph([(path, t) for path in sorted(paths) for t in self.loads(path)])
