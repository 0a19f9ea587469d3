"""Dependency health: undeclared imports, and conflicting or missing requirements."""

from collections.abc import Iterator
from functools import cached_property

from knockon.codemap.modules import Modules
from knockon.observers.base_analysis import Analysis, Scene
from knockon.observers.dependencies.observer_conflicts import (
    Trouble,
    conflicts,
    contradictions,
    unmet,
)
from knockon.observers.dependencies.observer_undeclared import Undeclared, UndeclaredImports
from knockon.observers.protocol import Traits
from knockon.project.file_kinds import baseline_tree, is_aside
from knockon.project.installed_environment import Environments
from knockon.project.manifests import MAIN, is_manifest
from knockon.project.packages import Package, Packages
from knockon.schemas.observations import Observation, Severity, Sighting
from knockon.schemas.tree import Tree

_SCORES: dict[Severity, float] = {"low": 1, "medium": 2, "high": 3}


def without_manifests(tree: Tree) -> str:
    if any(is_manifest(path) and not is_aside(path) for path in tree):
        return ""
    return "No file declares Python dependencies."


class DependenciesObserver(Analysis):
    name = "dependencies"
    layer = "short-term"
    suffixes = ("",)
    description = "Sets the declared requirements against the imports and what is installed."
    traits = Traits(idle=without_manifests)

    def _analyse(self, scene: Scene) -> Observation:
        environments = Environments(self._project, scene.interpreter, scene.sources)
        return _Review(scene, environments).observation()


class _Review:
    def __init__(self, scene: Scene, environments: Environments) -> None:
        self._scene = scene
        self._sources = scene.sources
        self._environments = environments
        self._packages = Packages(scene.sources.tree, scene.sources.codemap)

    def observation(self) -> Observation:
        imports = self._imports(self._sources.tree, self._packages)
        sightings = [self._of_import(each) for each in imports.find()]
        for package in self._packages:
            if not package.broken:
                sightings += self._of_requirements(package)
        unchecked = imports.unchecked | self._packages.unchecked()
        kept = set(self._sources.not_ignored({*unchecked, *(each.path for each in sightings)}))
        # Two packages may include the same file.
        unique = {(each.key, each.line): each for each in sightings if each.path in kept}
        return Observation(
            status="complete",
            sightings=tuple(unique.values()),
            unchecked=frozenset(unchecked & kept),
        )

    def _imports(self, tree: Tree, packages: Packages) -> UndeclaredImports:
        modules = Modules(tree, self._scene.roots, self._sources.codemap.outline)
        stdlib = self._scene.interpreter.stdlib
        return UndeclaredImports(modules, packages, self._environments, stdlib)

    @cached_property
    def _undeclared_before(self) -> set[tuple[str, str]]:
        tree = baseline_tree(self._sources.tree, self._scene.changes)
        imports = self._imports(tree, Packages(tree, self._sources.codemap))
        return {(each.package.folder, each.distribution) for each in imports.find()}

    def _of_import(self, found: Undeclared) -> Sighting:
        package = found.package
        # Installing a package, or importing it once more, does not make an old omission new.
        is_old = not self._scene.changes or (
            (package.folder, found.distribution) in self._undeclared_before
        )
        is_certain = package.lists_main and not (is_old or found.is_brought or found.is_lazy)
        severity: Severity = "high" if is_certain else "low" if is_old else "medium"
        luck = " It is installed only because another requirement needs it." * found.is_brought
        return self._sources.sighting(
            found.path,
            found.line,
            rule="undeclared",
            message=(
                f"{found.module} comes from {found.distribution}, which is not declared.{luck} "
                f"Add it to {package.home}."
            ),
            identity=found.distribution,
            severity=severity,
            related=package.files,
            score=_SCORES[severity],
            advice=not is_certain,
        )

    def _of_requirements(self, package: Package) -> Iterator[Sighting]:
        environment = self._environments.of(package.folder)
        troubles = list(conflicts(package, environment))
        if self._is_installed_for(package):
            troubles += contradictions(package, environment)
            explained = {trouble.at.name for trouble in troubles}
            troubles += unmet(package, environment, explained | self._packages.names)
        told: set[tuple[str, str]] = set()
        for trouble in troubles:
            is_certain = self._is_certain(package, trouble)
            is_main = trouble.at.group == MAIN or trouble.rule == "conflict"
            # A list of development tools is installed as a whole, or not at all.
            if not is_main and (trouble.rule, trouble.at.path) in told:
                continue
            told.add((trouble.rule, "" if is_main else trouble.at.path))
            severity: Severity = "high" if is_certain else "medium" if is_main else "low"
            yield self._sources.sighting(
                trouble.at.path,
                trouble.at.line,
                rule=trouble.rule,
                message=trouble.message,
                identity=trouble.at.name if is_main else "development",
                severity=severity,
                related=[trouble.other.path] if trouble.other else [],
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

    def _is_certain(self, package: Package, trouble: Trouble) -> bool:
        if trouble.rule != "wrong-version":
            return trouble.is_certain
        # A requirement that has just been changed may simply not be installed yet.
        is_untouched = {c.path for c in self._scene.changes}.isdisjoint(package.files)
        return trouble.at.group == MAIN and is_untouched
