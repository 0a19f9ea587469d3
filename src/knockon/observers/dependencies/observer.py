"""Finds undeclared imports, and requirements that conflict or are not installed."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from posixpath import dirname, join

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from knockon.codemap.modules import Modules
from knockon.codemap.outline import Import, Outline
from knockon.observers.base import Analysis, Codebase, is_readable
from knockon.observers.protocol import BuiltInTraits
from knockon.project.file_kinds import is_aside
from knockon.project.installed import Environment, Environments
from knockon.project.manifests import EXTRA, MAIN, Declared, is_manifest
from knockon.project.packages import Package, Packages
from knockon.schemas.observations import Observation, Severity, Sighting
from knockon.schemas.tree import Tree, tree_before

_SCORES: dict[Severity, float] = {"low": 1, "medium": 2, "high": 3}
_PLATFORMS = (
    {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"},
    {"sys_platform": "darwin", "platform_system": "Darwin", "os_name": "posix"},
    {"sys_platform": "win32", "platform_system": "Windows", "os_name": "nt"},
)

_TOOLING = re.compile(
    r"(^|/)(scripts?|bin|notebooks|ci|\.\w+)/"
    r"|(^|/)(setup|noxfile|conanfile|hatch_build|fabfile|dodo|locustfile)\.py$"
)
_TOOLING_OUTSIDE_PACKAGES = re.compile(r"(^|/)tools/|(^|/)(conf|tasks|build)\.py$")


@dataclass(frozen=True, slots=True, kw_only=True)
class RequirementFault:
    """Something wrong with one requirement."""

    rule: str
    at: Declared
    message: str
    is_certain: bool = False
    other: Declared | None = None


def conflicts(package: Package, environment: Environment) -> Iterator[RequirementFault]:
    """Requirements that cannot hold together: one for each name, the most certain."""
    told: set[str] = set()
    # The main lists of two files are seldom installed in one go, but should agree.
    for together in (*package.together, package.main):
        for first, second in _pairs(together):
            if first.name not in told and _clash(first, second, environment):
                told.add(first.name)
                where = first.path + (f":{first.line}" if first.line else "")
                both = f"both {second} and {first} ({where})"
                yield RequirementFault(
                    rule="conflict",
                    at=second,
                    other=first,
                    message=f"No version satisfies {first if first is second else both}.",
                    is_certain=any(together is each for each in package.together),
                )


def contradictions(package: Package, environment: Environment) -> Iterator[RequirementFault]:
    """Requirements that another one's installed distribution rules out."""
    main = [each for each in package.main if environment.applies(each.requirement)]
    by_name = {each.name: each for each in main}
    for name in sorted(environment.closure(each.requirement for each in main) - {package.name}):
        installed, declared = environment.installed.get(name), by_name.get(name)
        if not installed or (declared and not _accepts(declared, environment)):
            continue
        for needed in environment.needs(declared.requirement if declared else Requirement(name)):
            ours = by_name.get(canonicalize_name(needed.name))
            if ours and _exclude_each_other(ours.requirement, needed):
                yield RequirementFault(
                    rule="contradicted",
                    at=ours,
                    other=declared,
                    message=(
                        f"{ours} is required, but {name} {installed.version} needs "
                        f"{needed.name}{needed.specifier}."
                    ),
                    # Otherwise an installer may find another version of it that fits.
                    is_certain=bool(declared and pin(declared)),
                )


def unmet(
    package: Package, environment: Environment, ours: Iterable[str]
) -> Iterator[RequirementFault]:
    """Requirements that are not installed, or in another version. Extras are optional."""
    told = set(ours)
    for each in sorted(package.declared, key=lambda each: each.group != MAIN):
        is_needed = not each.group.startswith(EXTRA) and environment.applies(each.requirement)
        if each.name in told or not is_needed:
            continue
        if (installed := environment.installed.get(each.name)) is None:
            told.add(each.name)
            message = f"{each} is required, but not installed."
            yield RequirementFault(rule="missing", at=each, message=message)
        elif not _accepts(each, environment):
            told.add(each.name)
            message = f"{each} is required, but {installed.version} is installed."
            yield RequirementFault(rule="wrong-version", at=each, message=message)


def pin(declared: Declared) -> str:
    """The one version that it allows, or `""`."""
    exact = (s.version for s in declared.requirement.specifier if s.operator == "==")
    return next((version for version in sorted(exact) if "*" not in version), "")


def _accepts(declared: Declared, environment: Environment) -> bool:
    version = environment.installed[declared.name].version
    return declared.requirement.specifier.contains(version, prereleases=True)


def _pairs(together: Sequence[Declared]) -> Iterator[tuple[Declared, Declared]]:
    by_name = defaultdict(list)
    for each in together:
        if each.requirement.specifier:
            by_name[each.name].append(each)
    for namesakes in by_name.values():
        yield from ((each, each) for each in namesakes if len(each.requirement.specifier) > 1)
        yield from combinations(namesakes, 2)


def _clash(first: Declared, second: Declared, environment: Environment) -> bool:
    both = (first.requirement, second.requirement)
    return _exclude_each_other(*both) and (
        str(both[0].marker) == str(both[1].marker)
        or any(all(environment.applies(each, **facts) for each in both) for facts in _PLATFORMS)
    )


def _exclude_each_other(first: Requirement, second: Requirement) -> bool:
    return (first.specifier & second.specifier).is_unsatisfiable()


@dataclass(frozen=True, slots=True, kw_only=True)
class Undeclared:
    """An import that works only because something undeclared happens to be installed."""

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
    """Finds the undeclared imports in one tree."""

    def __init__(self, codebase: Codebase, tree: Tree, environments: Environments) -> None:
        self.unchecked: set[str] = set()
        self.packages = packages = Packages(tree, codebase.sources.codemap)
        self._modules = Modules(tree, codebase.roots, codebase.sources.codemap.outline)
        self._stdlib = codebase.interpreter.stdlib
        self._importable = {p.folder: _Importable(p, environments.of(p.folder)) for p in packages}
        self._members = tuple(f for p in packages for f in (p.folder, join(p.folder, "src")))

    def find(self) -> Iterator[Undeclared]:
        """One for each file and distribution. `unchecked` is whole once they are all out."""
        tree = self._modules.tree
        for path in sorted(path for path in tree if path.endswith(".py")):
            package = self.packages.nearest(path)
            if package is None or self._is_left_out(path):
                continue
            declares = package.declared or package.lists_main or package.name
            if package.broken:
                self.unchecked.add(path)
            elif declares and not package.incomplete:
                outline = self._modules.outline(path)
                if not outline.parsed:
                    self.unchecked.add(path)
                elif not self._runs_by_itself(path, outline):
                    yield from self._in_file(package, path, outline)

    def _is_left_out(self, path: str) -> bool:
        if not is_readable(self._modules.tree[path]) or is_aside(path):
            return True
        if _TOOLING_OUTSIDE_PACKAGES.search(path) and not self._modules.packages(path):
            return True
        return bool(_TOOLING.search(path))

    def _runs_by_itself(self, path: str, outline: Outline) -> bool:
        is_script = outline.script and not self._modules.is_package(dirname(path))
        return is_script or outline.own_environment

    def _in_file(self, package: Package, path: str, outline: Outline) -> Iterator[Undeclared]:
        allowed = self._importable[package.folder]
        outside = [i for i in outline.imports if not i.level and i.module[0] not in self._stdlib]
        passed = {each.module[0] for each in outside if each.guard and each.binds}
        found: set[str] = set()
        for wanted in sorted(outside, key=lambda each: (not each.binds, each.line)):
            if wanted.guard or (wanted.module[0] in passed and not wanted.binds):
                continue
            providers = allowed.environment.providers((*wanted.module, wanted.name))
            if not providers or providers & found or providers & self.packages.names:
                continue
            if not allowed.covers(providers, wanted.module[0]) and not self._is_ours(path, wanted):
                found |= providers
                yield Undeclared(
                    package=package,
                    path=path,
                    line=wanted.statement_line,
                    module=".".join(wanted.module),
                    distribution=min(providers),
                    is_brought=not providers.isdisjoint(allowed.brought),
                    is_lazy=not wanted.binds,
                )

    def _is_ours(self, path: str, wanted: Import) -> bool:
        bases = (*self._modules.bases(path), *self._members)
        starts = self._modules.top_level(bases, wanted.module[0])
        return any(start.file or start.opaque for start in starts)


class _Importable:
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


def without_manifests(tree: Tree) -> str:
    if any(is_manifest(path) and not is_aside(path) for path in tree):
        return ""
    return "No file declares Python dependencies."


class DependenciesObserver(Analysis):
    """Checks each Python project's requirements."""

    name = "dependencies"
    layer = "short-term"
    suffixes = ("",)
    description = "Sets the declared requirements against the imports and what is installed."
    traits = BuiltInTraits(idle=without_manifests)

    def _analyse(self, codebase: Codebase) -> Observation:
        environments = Environments(self._project, codebase.interpreter, codebase.sources)
        return _Review(codebase, environments).observation()


class _Review:
    """One run of the observer, which turns what it finds into sightings."""

    def __init__(self, codebase: Codebase, environments: Environments) -> None:
        self._codebase = codebase
        self._sources = codebase.sources
        self._environments = environments
        self._imports = UndeclaredImports(codebase, codebase.sources.tree, environments)
        self._packages = self._imports.packages

    def observation(self) -> Observation:
        sightings = [self._of_import(each) for each in self._imports.find()]
        for package in self._packages:
            if not package.broken:
                sightings += self._of_requirements(package)
        unchecked = self._imports.unchecked | self._packages.unchecked()
        kept = set(self._sources.not_ignored({*unchecked, *(each.path for each in sightings)}))
        # Two packages may include the same file.
        unique = {(each.key, each.line): each for each in sightings if each.path in kept}
        return Observation(
            status="complete",
            sightings=tuple(unique.values()),
            unchecked=frozenset(unchecked & kept),
        )

    @cached_property
    def _undeclared_before(self) -> set[tuple[str, str]]:
        tree = tree_before(self._sources.tree, self._codebase.changes)
        imports = UndeclaredImports(self._codebase, tree, self._environments)
        return {(each.package.folder, each.distribution) for each in imports.find()}

    def _of_import(self, found: Undeclared) -> Sighting:
        package = found.package
        # Installing a package, or importing it once more, does not make an old omission new.
        key = (package.folder, found.distribution)
        is_old = not self._codebase.changes or key in self._undeclared_before
        is_certain = package.lists_main and not (is_old or found.is_brought or found.is_lazy)
        message = f"{found.module} comes from {found.distribution}, which is not declared."
        if found.is_brought:
            message += " It is installed only because another requirement needs it."
        severity = _severity(is_certain=is_certain, is_minor=is_old)
        return self._sources.sighting(
            found.path,
            found.line,
            rule="undeclared",
            message=f"{message} Add it to {package.main_file}.",
            identity=found.distribution,
            severity=severity,
            related=package.files,
            score=_SCORES[severity],
            advice=not is_certain,
        )

    def _of_requirements(self, package: Package) -> Iterator[Sighting]:
        environment = self._environments.of(package.folder)
        faults = list(conflicts(package, environment))
        if self._is_installed_for(package):
            faults += contradictions(package, environment)
            explained = {fault.at.name for fault in faults}
            faults += unmet(package, environment, explained | self._packages.names)
        told: set[tuple[str, str]] = set()
        for fault in faults:
            is_certain = self._is_certain(package, fault)
            is_main = fault.at.group == MAIN or fault.rule == "conflict"
            # A list of development tools is installed as a whole, or not at all.
            if not is_main and (fault.rule, fault.at.path) in told:
                continue
            told.add((fault.rule, "" if is_main else fault.at.path))
            severity = _severity(is_certain=is_certain, is_minor=not is_main)
            yield self._sources.sighting(
                fault.at.path,
                fault.at.line,
                rule=fault.rule,
                message=fault.message,
                identity=fault.at.name if is_main else "development",
                severity=severity,
                related=[fault.other.path] if fault.other else [],
                score=_SCORES[severity],
                advice=not is_certain,
            )

    def _is_installed_for(self, package: Package) -> bool:
        """Whether the environment is meant to hold this package's requirements."""
        return (
            self._environments.is_root(package.folder)
            or len(self._packages.by_folder) == 1
            or package.name in self._environments.of(package.folder).installed
        )

    def _is_certain(self, package: Package, fault: RequirementFault) -> bool:
        if fault.rule != "wrong-version":
            return fault.is_certain
        # A requirement that has just been changed may simply not be installed yet.
        is_untouched = {c.path for c in self._codebase.changes}.isdisjoint(package.files)
        return fault.at.group == MAIN and is_untouched


def _severity(*, is_certain: bool, is_minor: bool) -> Severity:
    if is_certain:
        return "high"
    return "low" if is_minor else "medium"
