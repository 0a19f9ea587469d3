"""Finds the Python projects in a tree, and what each of them declares.

Here a project is called a package, since `Project` is the whole workspace's.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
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


class Package:
    """One Python project, and what its packaging files declare between them."""

    def __init__(self, folder: str, paths: Sequence[str], tree: Tree, codemap: CodeMap) -> None:
        self._tree = tree
        self._read = partial(_read, tree, codemap)
        self.folder = folder
        self.files = list(paths)
        self.name = ""
        self.main_file = ""
        """The file that a new requirement belongs in."""
        self.declared: list[Declared] = []
        """Those of a requirements file other than the main one have its path as their group."""
        self.together: list[list[Declared]] = []
        """Lists that an installer has to satisfy all at once, constraints included."""
        self.lists_main = False
        self.broken = False
        self.incomplete = any(self._read(path).incomplete for path in paths)
        own = [path for path in paths if self._read(path).is_project]
        # A list inside an importable package may only add to what is declared further out.
        if folder and join(folder, "__init__.py") in tree and not any(map(is_packaging, own)):
            self.incomplete = True
        for path in sorted(own, key=lambda path: not is_packaging(path)):
            self._add(path)
        self.main_file = self.main_file or own[0]
        # So that a line which several lists include counts as the main one's.
        main_last = sorted(self.declared, key=lambda each: each.group == MAIN)
        self.declared = list({(d.path, d.line, str(d)): d for d in main_last}.values())

    @property
    def main(self) -> list[Declared]:
        return [each for each in self.declared if each.group == MAIN]

    def _add(self, path: str) -> None:
        self.name = self.name or self._read(path).name
        needed, limits = self._follow(path, set())
        if is_packaging(path):
            is_main = self._read(path).lists_main
            for group in dict.fromkeys([MAIN, *(each.group for each in needed)]):
                self.together.append([each for each in needed if each.group in (MAIN, group)])
        else:
            is_main = is_main_list(path)
            self.together.append([*needed, *limits])
            needed = needed if is_main else [replace(each, group=path) for each in needed]
        self.declared += needed
        if is_main and not self.lists_main:
            self.lists_main, self.main_file = True, path

    def _follow(self, path: str, seen: set[str]) -> tuple[list[Declared], list[Declared]]:
        """The requirements and the constraints of a file and of those that it includes."""
        if path in seen:
            return [], []
        seen.add(path)
        manifest = self._read(path)
        self.incomplete |= manifest.incomplete
        self.broken |= manifest.broken
        if path in self._tree and path not in self.files:
            self.files.append(path)
        needed: list[Declared] = []
        limits: list[Declared] = []
        for included in manifest.includes:
            more, further_limits = self._follow(included, seen)
            needed += more
            limits += further_limits
        for constraints in manifest.constraints:
            limits += self._read(constraints).declared
        return [*needed, *manifest.declared], limits


class Packages:
    """The Python projects in a tree, by folder."""

    def __init__(self, tree: Tree, codemap: CodeMap) -> None:
        by_folder: dict[str, list[str]] = defaultdict(list)
        for path in sorted(filter(is_manifest, tree)):
            if tree[path].kind != "folder" and not is_aside(path):
                folder = dirname(path)
                is_list = basename(folder) == "requirements" and not is_packaging(path)
                by_folder[dirname(folder) if is_list else folder].append(path)
        self.by_folder = {
            folder: Package(folder, paths, tree, codemap)
            for folder, paths in by_folder.items()
            if any(_read(tree, codemap, path).is_project for path in paths)
        }
        self.names = {package.name for package in self}

    def __iter__(self) -> Iterator[Package]:
        return iter(self.by_folder.values())

    def nearest(self, path: str) -> Package | None:
        return next(filter(None, map(self.by_folder.get, folders_above(path))), None)

    def unchecked(self) -> set[str]:
        """The packaging files of each package that has a broken one."""
        return {path for package in self if package.broken for path in package.files}


def _read(tree: Tree, codemap: CodeMap, path: str) -> Manifest:
    entry = tree.get(path)
    if entry is None or entry.kind != "file":
        return Manifest(incomplete=True)
    return read_manifest(codemap, path, entry.blob)
