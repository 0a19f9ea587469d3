"""Finds imports that work only because something undeclared happens to be installed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from posixpath import dirname, join

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from knockon.codemap.modules import Modules
from knockon.codemap.outline import Import, Outline
from knockon.observers.base_analysis import MAX_FILE_BYTES
from knockon.project.file_kinds import is_aside
from knockon.project.installed_environment import Environment, Environments
from knockon.project.packages import Package, Packages

_TOOLING = re.compile(
    r"(^|/)(scripts?|bin|notebooks|ci|\.\w+)/"
    r"|(^|/)(setup|noxfile|conanfile|hatch_build|fabfile|dodo|locustfile)\.py$"
)
_TOOLING_OUTSIDE_PACKAGES = re.compile(r"(^|/)tools/|(^|/)(conf|tasks|build)\.py$")


@dataclass(frozen=True, slots=True, kw_only=True)
class Undeclared:
    package: Package
    path: str
    line: int
    module: str
    distribution: str
    is_brought: bool
    """Something that is declared requires it, so the import works for now."""
    is_lazy: bool
    """Only a function imports it, as is usual for an optional feature."""


class UndeclaredImports:
    def __init__(
        self,
        modules: Modules,
        packages: Packages,
        environments: Environments,
        stdlib: frozenset[str],
    ) -> None:
        self.unchecked: set[str] = set()
        self._modules = modules
        self._packages = packages
        self._stdlib = stdlib
        self._offers = {p.folder: _Offer(p, environments.of(p.folder)) for p in packages}
        self._members = tuple(f for p in packages for f in (p.folder, join(p.folder, "src")))

    def find(self) -> Iterator[Undeclared]:
        """One for each file and distribution. `unchecked` is whole once they are all out."""
        tree = self._modules.tree
        for path in sorted(path for path in tree if path.endswith(".py")):
            package = self._packages.nearest(path)
            if package is None or self._is_left_out(path):
                continue
            if package.broken or package.incomplete:
                self.unchecked.update([path] if package.broken else [])
            elif package.declared or package.lists_main or package.name:
                outline = self._modules.outline(path)
                if not outline.parsed:
                    self.unchecked.add(path)
                elif not self._runs_by_itself(path, outline):
                    yield from self._in_file(package, path, outline)

    def _is_left_out(self, path: str) -> bool:
        entry = self._modules.tree[path]
        if entry.kind != "file" or entry.size > MAX_FILE_BYTES or is_aside(path):
            return True
        return bool(_TOOLING.search(path)) or (
            bool(_TOOLING_OUTSIDE_PACKAGES.search(path)) and not self._modules.packages(path)
        )

    def _runs_by_itself(self, path: str, outline: Outline) -> bool:
        is_script = outline.script and not self._modules.is_package(dirname(path))
        return is_script or outline.own_environment

    def _in_file(self, package: Package, path: str, outline: Outline) -> Iterator[Undeclared]:
        offer = self._offers[package.folder]
        outside = [i for i in outline.imports if not i.level and i.module[0] not in self._stdlib]
        passed = {each.module[0] for each in outside if each.guard and each.binds}
        found: set[str] = set()
        for wanted in sorted(outside, key=lambda each: (not each.binds, each.line)):
            if wanted.guard or (wanted.module[0] in passed and not wanted.binds):
                continue
            providers = offer.environment.providers((*wanted.module, wanted.name))
            if not providers or providers & found or providers & self._packages.names:
                continue
            if not offer.covers(providers, wanted.module[0]) and not self._is_ours(path, wanted):
                found |= providers
                yield Undeclared(
                    package=package,
                    path=path,
                    line=wanted.statement_line,
                    module=".".join(wanted.module),
                    distribution=min(providers),
                    is_brought=not providers.isdisjoint(offer.brought),
                    is_lazy=not wanted.binds,
                )

    def _is_ours(self, path: str, wanted: Import) -> bool:
        bases = (*self._modules.bases(path), *self._members)
        starts = self._modules.top_level(bases, wanted.module[0])
        return any(start.file or start.opaque for start in starts)


class _Offer:
    """What a package's declarations entitle it to import."""

    def __init__(self, package: Package, environment: Environment) -> None:
        self.environment = environment
        self._wanted = [each.requirement for each in package.declared]
        self._names = {each.name for each in package.declared}

    @cached_property
    def brought(self) -> set[str]:
        return self.environment.closure(self._wanted)

    def covers(self, providers: set[str], module: str) -> bool:
        if providers & self._names or providers & self._asked_for:
            return True
        # `psycopg2` may be declared and `psycopg2-binary` installed, or the other way round.
        words = {word for name in (*providers, module.lower()) for word in name.split("-")}
        absent = self._names - self.environment.installed.keys()
        return any(
            module.lower() in name.split("-") or name.removeprefix("python-").split("-")[0] in words
            for name in absent
        )

    @cached_property
    def _asked_for(self) -> set[str]:
        """What comes through an extra, or through a distribution with no code of its own."""
        names: set[str] = set()
        for wanted in self._wanted:
            installed = self.environment.installed.get(canonicalize_name(wanted.name))
            if installed and not installed.modules:
                names |= self._needs(wanted)
            elif wanted.extras:
                names |= self._needs(wanted) - self._needs(Requirement(wanted.name))
        return names

    def _needs(self, wanted: Requirement) -> set[str]:
        return {canonicalize_name(each.name) for each in self.environment.needs(wanted)}
