"""The imports between the project's own modules, and what follows from them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

import networkx as nx

from knockon.observers.structure.import_graph_links import Link


class Graph:
    """It does not change. Imports that are only for type checkers are left out."""

    def __init__(self, links: Mapping[str, Mapping[str, Link]], code: Collection[str]) -> None:
        """`links` may have tests too, which are the paths outside `code`."""
        self._links = links
        self._code = code
        self.imports = {
            path: tuple(t for t, link in targets.items() if t in code and link.timing != "typing")
            for path, targets in links.items()
            if path in code
        }

    def fan_out(self, path: str) -> int:
        """A package's `__init__.py` has none, since gathering names is its job."""
        return 0 if path.endswith("__init__.py") else len(self.imports.get(path, ()))

    def fan_in(self, path: str) -> int:
        return len(self._importers.get(path, ()))

    def dependents(self, paths: Iterable[str]) -> set[str]:
        """These modules, and all that lead to one of them."""
        return _closure(paths, self._importers)

    def loads(self, path: str) -> list[str]:
        """The modules that are imported while this one loads."""
        return [t for t in self.imports.get(path, ()) if self._links[path][t].timing == "eager"]

    @cached_property
    def tangles(self) -> Mapping[str, frozenset[str]]:
        """For each module in an import cycle, all that it both leads to and is led to from."""
        groups = map(frozenset, nx.strongly_connected_components(self._loading(self.imports)))
        return {path: group for group in groups if len(group) > 1 for path in group}

    def cycle(self, path: str, target: str) -> list[str]:
        """A shortest way from `path` through `target` and back, in one tangle."""
        return [path, *nx.shortest_path(self._tangled, target, path)]

    @cached_property
    def tested(self) -> Collection[str]:
        """The files that a test imports by name."""
        return {t for path, links in self._links.items() if path not in self._code for t in links}

    @cached_property
    def reached(self) -> Collection[str]:
        """The files that some test leads to."""
        return _closure(self.tested, self.imports)

    @cached_property
    def _importers(self) -> Mapping[str, Collection[str]]:
        importers: dict[str, list[str]] = defaultdict(list)
        for path, targets in self.imports.items():
            for target in targets:
                importers[target].append(path)
        return dict(importers)

    @cached_property
    def _tangled(self) -> "nx.DiGraph[str]":
        return self._loading(self.tangles)

    def _loading(self, paths: Iterable[str]) -> "nx.DiGraph[str]":
        return nx.DiGraph([(path, t) for path in sorted(paths) for t in self.loads(path)])


def _closure(starts: Iterable[str], steps: Mapping[str, Collection[str]]) -> set[str]:
    seen = set(starts)
    pending = list(seen)
    while pending:
        fresh = [path for path in steps.get(pending.pop(), ()) if path not in seen]
        seen.update(fresh)
        pending += fresh
    return seen
