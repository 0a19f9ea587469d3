"""The distributions that are installed for a package, read from their metadata alone."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from knockon.project.installed import source_path
from knockon.project.project import Interpreter, Project
from knockon.project.roots import find_roots, owner
from knockon.project.tree_view import Sources

_MAX_LICENCE_CHARS = 200


@dataclass(frozen=True, slots=True, kw_only=True)
class Distribution:
    name: str
    version: Version
    requires: tuple[str, ...]
    licence_expression: str
    licence_text: str
    """The start of the old free-text field."""
    licence_classifiers: tuple[str, ...]
    modules: frozenset[tuple[str, ...]]
    """Its outermost regular packages and modules, under any namespace packages."""
    from_index: bool


class Environment:
    def __init__(self, folders: Sequence[str], python: tuple[int, ...]) -> None:
        self.installed: dict[str, Distribution] = {}
        for each in filter(None, map(_read, folders)):
            self.installed.setdefault(each.name, each)
        self._python = {
            "python_version": ".".join(map(str, python[:2])),
            "python_full_version": ".".join(map(str, python)),
        }

    def applies(self, wanted: Requirement, **facts: str) -> bool:
        """Whether its marker holds here, or where `facts` say. One that makes no sense does not."""
        try:
            return not wanted.marker or wanted.marker.evaluate(self._python | facts)
        except (ValueError, KeyError):
            return False

    def providers(self, module: tuple[str, ...]) -> set[str]:
        prefixes = (module[: length + 1] for length in range(len(module)))
        return {name for prefix in prefixes for name in self._providers.get(prefix, ())}

    def needs(self, wanted: Requirement) -> Iterator[Requirement]:
        """What the installed distribution requires here, with the extras that are wanted."""
        found = self.installed.get(canonicalize_name(wanted.name))
        for each in filter(None, map(_requirement, found.requires if found else ())):
            if any(self.applies(each, extra=extra) for extra in ("", *wanted.extras)):
                yield each

    def closure(self, wanted: Iterable[Requirement]) -> set[str]:
        """The names of these, and of all that they bring, as far as they are installed."""
        seen: set[tuple[str, frozenset[str]]] = set()
        waiting = list(wanted)
        while waiting:
            each = waiting.pop()
            if (key := (canonicalize_name(each.name), frozenset(each.extras))) not in seen:
                seen.add(key)
                waiting += self.needs(each)
        return {name for name, _ in seen}

    @cached_property
    def _providers(self) -> Mapping[tuple[str, ...], Sequence[str]]:
        providers = defaultdict(list)
        for each in self.installed.values():
            for module in each.modules:
                providers[module].append(each.name)
        return dict(providers)


class Environments:
    """For one run: it sees the packages as they were when it was first asked."""

    def __init__(self, project: Project, interpreter: Interpreter, sources: Sources) -> None:
        self._workspace = project.workspace
        self._interpreter = interpreter
        self._roots = find_roots(
            sources.tree, sources.codemap.read, project.workspace, project.config
        )
        self._found: dict[str | None, Environment] = {}

    def of(self, folder: str) -> Environment:
        python = owner(self._roots, folder).python
        if python not in self._found:
            self._found[python] = self._find(python)
        return self._found[python]

    def is_root(self, folder: str) -> bool:
        return any(root.path == folder for root in self._roots)

    def _find(self, python: str | None) -> Environment:
        main = self._interpreter
        if python is None:
            places = (p for p in main.path if source_path(p, main, self._workspace) is None)
            return _environment(_listed(places), main.version)
        sites = sorted(Path(python).parent.parent.glob("lib/*/site-packages"))
        numbers = re.findall(r"\d+", sites[0].parent.name) if sites else []
        return _environment(_listed(map(str, sites)), tuple(map(int, numbers)) or main.version)


def _listed(places: Iterable[str]) -> tuple[tuple[str, int], ...]:
    found = []
    for place in places:
        with contextlib.suppress(OSError):
            for name in sorted(os.listdir(place)):
                if name.endswith((".dist-info", ".egg-info")):
                    folder = os.path.join(place, name)
                    found.append((folder, os.lstat(folder).st_mtime_ns))
    return tuple(found)


@lru_cache(maxsize=16)
def _environment(listed: tuple[tuple[str, int], ...], python: tuple[int, ...]) -> Environment:
    return Environment([folder for folder, _ in listed], python)


@lru_cache(maxsize=8192)
def _requirement(text: str) -> Requirement | None:
    try:
        return Requirement(text)
    except InvalidRequirement:
        return None


def _read(folder: str) -> Distribution | None:
    """`None` for one that is half installed or damaged."""
    source = PathDistribution(Path(folder))
    try:
        if not any(source.read_text(name) for name in ("METADATA", "PKG-INFO", "")):
            return None
        fields = source.metadata

        def first(key: str) -> str:
            return str((fields.get_all(key) or [""])[0]).strip()

        classifiers = map(str, fields.get_all("Classifier") or ())
        return Distribution(
            name=canonicalize_name(first("Name")),
            version=Version(first("Version")),
            requires=tuple(source.requires or ()),
            licence_expression=first("License-Expression"),
            licence_text=first("License")[:_MAX_LICENCE_CHARS],
            licence_classifiers=tuple(c for c in classifiers if c.startswith("License ::")),
            modules=_modules(source),
            from_index=source.read_text("direct_url.json") is None,
        )
    except (OSError, InvalidVersion, UnicodeError):
        return None


def _modules(source: PathDistribution) -> frozenset[tuple[str, ...]]:
    if (record := source.read_text("RECORD")) is None:
        return frozenset((name,) for name in (source.read_text("top_level.txt") or "").split())
    paths = {line.partition(",")[0] for line in record.splitlines()}
    modules = set()
    for path in paths:
        if path.endswith((".py", ".so", ".pyd")):
            *folders, name = path.split("/")
            outer = (folders[: depth + 1] for depth in range(len(folders)))
            regular = (each for each in outer if "/".join([*each, "__init__.py"]) in paths)
            modules.add(tuple(next(regular, [*folders, name.partition(".")[0]])))
    return frozenset(module for module in modules if all(map(str.isidentifier, module)))
