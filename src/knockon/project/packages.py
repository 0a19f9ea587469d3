"""Finds the Python projects in a tree, and what each of them declares.

Here a project is called a package, since `Project` is the whole workspace's.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from posixpath import basename, dirname, join

from knockon.codemap.codemap import CodeMap
from knockon.codemap.modules import folders_above
from knockon.project.file_kinds import is_aside
from knockon.project.manifests import (
    MAIN,
    Declared,
    Manifest,
    is_main_list,
    is_manifest,
    is_packaging,
    read_manifest,
)
from knockon.schemas.tree import Tree


@dataclass(slots=True, kw_only=True)
class Package:
    folder: str
    name: str = ""
    home: str = ""
    """The file that a new requirement belongs in."""
    files: list[str] = field(default_factory=list)
    declared: list[Declared] = field(default_factory=list)
    """Those of requirements files other than the main one have the file's path as their group."""
    together: list[list[Declared]] = field(default_factory=list)
    """Lists that an installer has to satisfy all at once, constraints included."""
    lists_main: bool = False
    incomplete: bool = False
    broken: bool = False

    @property
    def main(self) -> list[Declared]:
        return [each for each in self.declared if each.group == MAIN]


class Packages:
    """`tree` must not change while this is in use."""

    def __init__(self, tree: Tree, codemap: CodeMap) -> None:
        self._tree = tree
        self._codemap = codemap
        self._nearest: dict[str, Package | None] = {}
        by_folder: dict[str, list[str]] = defaultdict(list)
        for path in sorted(filter(is_manifest, tree)):
            if tree[path].kind != "folder" and not is_aside(path):
                folder = dirname(path)
                is_list = basename(folder) == "requirements" and not is_packaging(path)
                by_folder[dirname(folder) if is_list else folder].append(path)
        found = (self._gather(folder, paths) for folder, paths in by_folder.items())
        self.by_folder = {package.folder: package for package in found if package}
        self.names = {package.name for package in self}

    def __iter__(self) -> Iterator[Package]:
        return iter(self.by_folder.values())

    def nearest(self, path: str) -> Package | None:
        key = dirname(path)
        if key not in self._nearest:
            self._nearest[key] = next(
                filter(None, map(self.by_folder.get, folders_above(path))), None
            )
        return self._nearest[key]

    def unchecked(self) -> set[str]:
        """The packaging files of each package that has a broken one."""
        return {path for package in self if package.broken for path in package.files}

    def _gather(self, folder: str, paths: Sequence[str]) -> Package | None:
        manifests = {path: self._read(path) for path in paths}
        own = [path for path in paths if manifests[path].is_project]
        if not own:
            return None
        package = Package(folder=folder, files=list(paths))
        package.incomplete = any(manifest.incomplete for manifest in manifests.values())
        # A list inside an importable package may only add to what is declared further out.
        is_inner = bool(folder) and join(folder, "__init__.py") in self._tree
        package.incomplete |= is_inner and not any(map(is_packaging, own))
        for path in sorted(own, key=lambda path: not is_packaging(path)):
            self._take(package, path, manifests[path])
        package.home = package.home or own[0]
        package.declared = list({(d.path, d.line, str(d)): d for d in _main_last(package)}.values())
        return package

    def _take(self, package: Package, path: str, manifest: Manifest) -> None:
        package.name = package.name or manifest.name
        needed, limits = self._follow(package, path, set())
        if is_packaging(path):
            is_main = manifest.lists_main
            for group in dict.fromkeys([MAIN, *(each.group for each in needed)]):
                package.together.append([each for each in needed if each.group in (MAIN, group)])
        else:
            is_main = is_main_list(path)
            package.together.append([*needed, *limits])
            needed = needed if is_main else [replace(each, group=path) for each in needed]
        package.declared += needed
        package.lists_main |= is_main
        package.home = package.home or (path if is_main else "")

    def _follow(
        self, package: Package, path: str, seen: set[str]
    ) -> tuple[list[Declared], list[Declared]]:
        """The requirements and the constraints of a file and of those that it includes."""
        if path in seen:
            return [], []
        seen.add(path)
        manifest = self._read(path)
        package.incomplete |= manifest.incomplete
        package.broken |= manifest.broken
        package.files += [path] if path in self._tree and path not in package.files else []
        needed: list[Declared] = []
        limits: list[Declared] = []
        for included in manifest.includes:
            more, further_limits = self._follow(package, included, seen)
            needed += more
            limits += further_limits
        for constraints in manifest.constraints:
            limits += self._read(constraints).declared
        return [*needed, *manifest.declared], limits

    def _read(self, path: str) -> Manifest:
        entry = self._tree.get(path)
        if entry is None or entry.kind != "file":
            return Manifest(incomplete=True)
        return read_manifest(self._codemap, path, entry.blob)


def _main_last(package: Package) -> list[Declared]:
    """So that a line which several lists include counts as the main one's."""
    return sorted(package.declared, key=lambda each: each.group == MAIN)
