"""Finds the file that an import means, from a tree alone."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from posixpath import basename, dirname, join

from knockon.codemap.outline import Import, Outline
from knockon.schemas.tree import Tree

OPAQUE_SUFFIXES = (".pyi", ".so", ".pyd", ".pyx", ".pyc")
"""Files that make a module whose run-time names cannot be read."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Module:
    """A module or package in the tree."""

    file: str = ""
    """Its source. A namespace package has none."""
    folders: tuple[str, ...] = ()
    """Where its submodules are."""
    opaque: bool = False
    """It exists, but what it holds cannot be seen: an extension, a link, an uncaptured file."""

    @property
    def base(self) -> str:
        """The folder that it was found in."""
        return dirname(self.folders[0] if self.folders else self.file)


def is_test(path: str) -> bool:
    name = basename(path)
    return name.endswith(".py") and (
        name.startswith("test_") or name.endswith("_test.py") or name in ("conftest.py", "tests.py")
    )


def folders_above(path: str) -> Iterator[str]:
    """From the file's own folder up to the root, `""`."""
    while path.strip("/"):
        path = dirname(path)
        yield path


class Modules:
    """The modules of one tree, which must not change while this is in use.

    How a file will be run is not known, so an import may have several meanings.
    """

    def __init__(
        self,
        tree: Tree,
        roots: Sequence[str],
        outline: Callable[[str], Outline],
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        """`outline` takes a blob. `aliases` maps top-level modules to paths of another name."""
        self.tree = tree
        self.roots = tuple(roots)
        self._outline = outline
        self._aliases = aliases or {}
        self._found: dict[str, Module | None] = {}
        self._script_folders: dict[str, bool] = {}
        self._children: dict[tuple[tuple[str, ...], str], Module | None] = {}
        self._targets: dict[tuple[str, int, tuple[str, ...]], Sequence[Module | None]] = {}
        self._bases: dict[str, tuple[str, ...]] = {}
        self._tops: dict[tuple[tuple[str, ...], str], tuple[Module, ...]] = {}

    def outline(self, path: str) -> Outline:
        entry = self.tree.get(path)
        if entry is None or entry.kind != "file" or not path.endswith((".py", ".pyi")):
            return Outline(parsed=False)
        return self._outline(entry.blob)

    def starts(self, path: str, wanted: Import) -> tuple[tuple[Module, ...], tuple[str, ...]]:
        """The modules that an import in `path` may start from, and the names that lead on."""
        if not wanted.level:
            return self.top_level(self.bases(path), wanted.module[0]), wanted.module[1:]
        above = list(folders_above(path))
        if wanted.level > len(above):
            return (Module(opaque=True),), wanted.module
        return (self._package(above[wanted.level - 1]),), wanted.module

    def top_level(self, bases: tuple[str, ...], name: str) -> tuple[Module, ...]:
        if (bases, name) not in self._tops:
            stems = [join(base, name) for base in bases]
            if name in self._aliases:
                stems.append(self._aliases[name])
            self._tops[bases, name] = self._among(stems)
        return self._tops[bases, name]

    def child(self, parent: Module, name: str) -> Module | None:
        key = (parent.folders, name)
        if key not in self._children:
            found = self._among([join(folder, name) for folder in parent.folders])
            self._children[key] = next(iter(found), None)
        return self._children[key]

    def targets(self, path: str, wanted: Import) -> Sequence[Module | None]:
        """For each meaning of an import's start, the module that it names, if that exists."""
        key = (path, wanted.level, wanted.module)
        if key not in self._targets:
            starts, rest = self.starts(path, wanted)
            targets: list[Module | None] = list(starts)
            for name in rest:
                targets = [target and self.child(target, name) for target in targets]
            self._targets[key] = targets
        return self._targets[key]

    def bases(self, path: str) -> tuple[str, ...]:
        """The folders that may be on `sys.path` when `path` runs."""
        key = dirname(path)
        if key not in self._bases:
            bases: list[str] = []
            for folder in folders_above(path):
                if not self.is_package(folder):
                    bases.append(folder)
                    source = join(folder, "src")
                    if source in self.tree and not self.is_package(source):
                        bases.append(source)
                elif self.is_script_folder(folder):
                    bases.append(folder)
            self._bases[key] = tuple(dict.fromkeys([*bases, *self.roots]))
        return self._bases[key]

    def is_package(self, folder: str) -> bool:
        return join(folder, "__init__.py") in self.tree

    def conftests(self, path: str) -> list[str]:
        found = (join(folder, "conftest.py") for folder in folders_above(path))
        return [conftest for conftest in found if conftest in self.tree and conftest != path]

    def packages(self, path: str) -> list[str]:
        """The `__init__.py` files that run before `path` does."""
        found = (join(folder, "__init__.py") for folder in folders_above(path) if folder)
        return [package for package in found if package in self.tree and package != path]

    def files_run_by(self, path: str, wanted: Import) -> Iterator[str]:
        """Each source file that an import in `path` may load, outer packages first."""
        starts, rest = self.starts(path, wanted)
        for start in starts:
            module: Module | None = start
            for name in (*rest, wanted.name, ""):
                if module is None:
                    break
                if module.file:
                    yield module.file
                module = self.child(module, name) if name.isidentifier() else None

    @cached_property
    def sources(self) -> Mapping[str, Sequence[str]]:
        """The `.py` files in each folder."""
        by_folder: dict[str, list[str]] = defaultdict(list)
        for path, entry in self.tree.items():
            if path.endswith(".py") and entry.kind == "file":
                by_folder[path.rpartition("/")[0]].append(path)
        return dict(by_folder)

    @cached_property
    def _opaque(self) -> Mapping[str, str]:
        return {
            join(dirname(path), basename(path).partition(".")[0]): path
            for path in self.tree
            if path.endswith(OPAQUE_SUFFIXES)
        }

    def is_script_folder(self, folder: str) -> bool:
        """Whether a script here imports its neighbours as if this were no package."""
        if folder not in self._script_folders:
            paths = self.sources.get(folder, ())
            outlines = {path: self.outline(path) for path in paths}
            names = (
                (path, wanted.module[0])
                for path, outline in outlines.items()
                if outline.script
                for wanted in outline.imports
                if wanted.module[0] not in sys.stdlib_module_names
                and wanted.module[0] not in folder.split("/")
            )
            found = ((path, self._at(join(folder, name))) for path, name in names)
            self._script_folders[folder] = any(each and each.file != path for path, each in found)
        return self._script_folders[folder]

    def _package(self, folder: str) -> Module:
        marker = self._file(join(folder, "__init__"))
        if marker:
            return Module(file=marker.file, folders=(folder,), opaque=marker.opaque)
        # Other roots may hold further portions of a namespace package.
        inner = (folder.removeprefix(f"{r}/") for r in self.roots if folder.startswith(f"{r}/"))
        name = min(inner, key=len, default=folder)
        return Module(folders=tuple(dict.fromkeys([folder, *(join(r, name) for r in self.roots)])))

    def _among(self, stems: Sequence[str]) -> tuple[Module, ...]:
        """As in Python, plain folders make a package only if there is nothing better."""
        found = [module for stem in stems if (module := self._at(stem))]
        if regular := [module for module in found if module.file or module.opaque]:
            return tuple(dict.fromkeys(regular))
        return (Module(folders=tuple(m.folders[0] for m in found)),) if found else ()

    def _at(self, stem: str) -> Module | None:
        if stem not in self._found:
            entry = self.tree.get(stem)
            module = self._file(stem)
            if self._file(join(stem, "__init__")):
                module = self._package(stem)
            elif entry and entry.kind != "file" and not module:
                module = Module(folders=(stem,), opaque=entry.kind != "folder")
            self._found[stem] = module
        return self._found[stem]

    def _file(self, stem: str) -> Module | None:
        entry = self.tree.get(f"{stem}.py")
        if entry and entry.kind != "folder":
            return Module(file=f"{stem}.py", opaque=entry.kind != "file")
        return Module(file=self._opaque[stem], opaque=True) if stem in self._opaque else None
