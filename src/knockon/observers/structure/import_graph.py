"""The imports between the project's own modules, and what follows from them.

Which of the project's files one file names in its imports.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import networkx as nx

from knockon.codemap.modules import Modules
from knockon.codemap.outline import Import
from knockon.codemap.parsing import decode, parse
from knockon.codemap.scanner import scan
from knockon.observers.structure.functions import Timing

_STATEMENT = re.compile(r"^(?:from[ \t]+[\w.]+[ \t]+)?import\b[ \t]*(?:\([^()]*\)|.*)", re.M)


@dataclass(frozen=True, slots=True)
class Link:
    timing: Timing
    line: int


def links_of(
    path: str, imports: Sequence[Import], timing: Callable[[int], Timing], modules: Modules
) -> dict[str, Link]:
    """For each file named, the import that runs soonest. Packages on the way do not count."""
    links: dict[str, Link] = {}
    for wanted in imports:
        if not wanted.level and wanted.module[0] in sys.stdlib_module_names:
            continue
        module = next(filter(None, modules.targets(path, wanted)), None)
        if module and wanted.name.isidentifier():
            module = modules.child(module, wanted.name) or module
        if module and module.file and module.file != path:
            link = Link(timing(wanted.statement_line), wanted.statement_line)
            if module.file not in links or link.timing < links[module.file].timing:
                links[module.file] = link
    return links


def salvage(content: bytes) -> Sequence[Import]:
    """The unindented imports of a file that does not parse, so that its links do not vanish."""
    statements = (found[0] for found in _STATEMENT.finditer(decode(content)))
    return scan("\n".join(filter(parse, statements)).encode(errors="replace")).imports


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
