"""Decides whether one file's imports would work. Where that is in doubt, they would."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from posixpath import basename, dirname, join
from types import ModuleType

from knockon.codemap.modules import Module, Modules
from knockon.codemap.outline import Guard, Import, Outline, Use
from knockon.project.file_kinds import is_test_code
from knockon.project.installed import Installed

_EVERY_MODULE_HAS = frozenset(dir(ModuleType("m"))) | {
    *("__file__", "__path__", "__cached__", "__builtins__", "__annotations__", "__dict__")
}
_RUN_BY_OTHER_TOOLS = ("setup.py", "noxfile.py", "conf.py", "hatch_build.py", "conanfile.py")


@dataclass(frozen=True, slots=True, kw_only=True)
class BadImport:
    """An import, or a use of one, that would fail."""

    rule: str
    name: str
    """The module, name or attribute that is missing."""
    line: int
    message: str
    related: tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Surroundings:
    """What other files do that bears on any file's imports."""

    plants: frozenset[tuple[str, str]]
    test_folders: tuple[str, ...]
    """pytest puts these on `sys.path` for all of its tests."""
    loose_folders: tuple[str, ...]
    """Some file edits `sys.path`, and so may add any of these."""


def interface_of(outline: Outline) -> object:
    """All of a file that bears on the imports of other files."""
    imports = [(each.level, each.module, each.name, each.binds) for each in outline.imports]
    return (replace(outline, symbols=(), uses=(), imports=()), imports)


class FileCheck:
    """Resolves one file's imports, and notes which other files it had to read."""

    def __init__(
        self, path: str, modules: Modules, installed: Installed, surroundings: Surroundings
    ) -> None:
        self.consulted: set[str] = set()
        """The files on whose content the result rests."""
        self.is_unsure = False
        """Whether the result rests on a file that could not be read."""
        self._path = path
        self._modules = modules
        self._installed = installed
        self._surroundings = surroundings
        self._own = self._read(path)

    def problems(self) -> list[BadImport]:
        imports = (each for each in self._own.imports if each.guard < Guard.EXPECTED)
        found = list(map(self._of_import, imports))
        seen: dict[tuple[Import, tuple[str, ...]], BadImport | None] = {}
        for use in self._own.uses:
            key = (use.origin, use.attributes)
            if key not in seen:
                seen[key] = self._of_use(use)
            if problem := seen[key]:
                found.append(replace(problem, line=use.line))
        return sorted(dict.fromkeys(filter(None, found)), key=lambda problem: problem.line)

    def _read(self, path: str) -> Outline:
        self.consulted.add(path)
        return self._modules.outline(path)

    def _of_import(self, wanted: Import) -> BadImport | None:
        if self._is_stdlib(wanted):
            return None
        starts, rest = self._modules.starts(self._path, wanted)
        if not wanted.level and not any(start.file or start.opaque for start in starts):
            if self._installed.has((*wanted.module, wanted.name) if starts else wanted.module):
                return None
            if not starts:
                return None if self._may_be_supplied(wanted) else self._no_top_level(wanted)
        if self._may_mean_installed(starts, wanted):
            return None
        problems = [self._along(start, rest, wanted) for start in starts]
        if not all(problems):
            return None
        # A folder that merely shares its name with a missing dependency is no package of ours.
        ours = wanted.level or any(s.file or self._holds_code(s) for s in starts)
        return problems[0] if ours or not self._may_be_supplied(wanted) else None

    def _may_mean_installed(self, starts: Sequence[Module], wanted: Import) -> bool:
        """A neighbour hides an installed module of its name only if the file is run by its path."""
        if wanted.level or any(start.base in self._modules.roots for start in starts):
            return False
        top = wanted.module[0]
        return top not in self._installed.aliases and self._installed.has([top])

    def _holds_code(self, module: Module) -> bool:
        prefixes = tuple(f"{folder}/" for folder in module.folders)
        return any(f"{folder}/".startswith(prefixes) for folder in self._modules.sources)

    def _along(self, module: Module, rest: Sequence[str], wanted: Import) -> BadImport | None:
        supplies_modules = False
        for position, name in enumerate(rest):
            supplies_modules |= bool(module.file) and self._read(module.file).edits_modules
            if not (child := self._modules.child(module, name)):
                if module.opaque or supplies_modules or self._modules_are_faked():
                    return None
                walked = wanted.module[: len(wanted.module) - len(rest) + position + 1]
                missing = _dotted(wanted.level, walked)
                return BadImport(
                    rule="missing-module",
                    name=missing,
                    line=wanted.statement_line,
                    message=f"No module named '{missing}'",
                    related=tuple(_candidates(module.folders, name)) or (module.file,),
                )
            module = child
        if wanted.name in ("", "*") or self._modules.child(module, wanted.name):
            return None
        searched: list[str] = []
        if self._has(module, wanted.name, searched, asking=wanted):
            return None
        source = _dotted(wanted.level, wanted.module)
        return BadImport(
            rule="missing-name",
            name=wanted.name,
            line=wanted.line,
            message=f"Cannot import name '{wanted.name}' from '{source}'",
            related=(*searched, *_candidates(module.folders, wanted.name)),
        )

    def _of_use(self, use: Use) -> BadImport | None:
        origin = use.origin
        if self._is_stdlib(origin):
            return None
        starts, _ = self._modules.starts(self._path, origin)
        if not origin.level and not any(start.file for start in starts):
            top = origin.module[:1]
            if self._installed.has(top) or not any(map(self._holds_code, starts)):
                return None
        if self._may_mean_installed(starts, origin):
            return None
        targets = self._modules.targets(self._path, origin)
        problems = [self._along_attributes(target, use) if target else None for target in targets]
        return problems[0] if problems and all(problems) else None

    def _along_attributes(self, module: Module, use: Use) -> BadImport | None:
        origin = use.origin
        walked = list(origin.module)
        names = (origin.name, *use.attributes) if origin.name else use.attributes
        for position, name in enumerate(names):
            child = self._modules.child(module, name)
            searched: list[str] = []
            if self._has(module, name, searched, but_for=child):
                return None
            if child is None:
                if (origin.name and not position) or self._is_imported((*walked, name)):
                    return None  # The import itself fails, and is reported.
                return BadImport(
                    rule="missing-attribute",
                    name=name,
                    line=use.line,
                    message=f"Module '{_dotted(origin.level, walked)}' has no attribute '{name}'",
                    related=(*searched, *_candidates(module.folders, name)),
                )
            module = child
            walked.append(name)
        return None

    def _is_imported(self, module: tuple[str, ...]) -> bool:
        return any(each.module[: len(module)] == module for each in self._own.imports)

    def _has(
        self,
        module: Module,
        name: str,
        searched: list[str],
        *,
        asking: Import | None = None,
        but_for: Module | None = None,
    ) -> bool:
        """Whether the module may have `name`, other than by `asking` or as submodule `but_for`.

        A broken re-export counts, since it is reported where it stands.
        """
        if module.opaque or name in _EVERY_MODULE_HAS or self._is_planted(module, name):
            return True
        if not module.file or module.file in searched:
            return False
        searched.append(module.file)
        outline = self._read(module.file)
        self.is_unsure |= not outline.parsed
        if not outline.parsed or name in outline.names:
            return True
        if but_for is None and (outline.dynamic or (outline.edits_modules and module.folders)):
            return True
        for each in outline.imports:
            if each.binds == name and each is not asking:
                if but_for is None or not self._imports_child(module, each):
                    return True
            elif each.binds == "*" and self._star_gives(module.file, each, name, searched):
                return True
        return False

    def _imports_child(self, package: Module, wanted: Import) -> bool:
        """Whether this is `from . import x` or the like, in the package's own `__init__`."""
        return wanted.binds == wanted.name and package in self._targets(package.file, wanted)

    def _star_gives(self, path: str, star: Import, name: str, searched: list[str]) -> bool:
        targets = self._targets(path, star)
        for target in targets:
            if target is None or not target.file:
                return True
            outline = self._read(target.file)
            if outline.exports is not None:
                offered = name in outline.exports
            else:
                listed = "__all__" in (*outline.names, *(each.binds for each in outline.imports))
                offered = listed or not name.startswith("_")
            if offered and (self._has(target, name, searched) or self._modules.child(target, name)):
                return True
            if not offered and target.file not in searched:
                searched.append(target.file)
        return not targets

    def _targets(self, path: str, wanted: Import) -> Sequence[Module | None]:
        return [] if self._is_stdlib(wanted) else self._modules.targets(path, wanted)

    def _is_stdlib(self, wanted: Import) -> bool:
        return not wanted.level and wanted.module[0] in self._installed.stdlib

    def _is_planted(self, module: Module, name: str) -> bool:
        owner = basename(module.folders[0] if module.folders else module.file).removesuffix(".py")
        return any(
            (owner, name) in plants or (owner, "*") in plants
            for plants in (self._own.plants, self._surroundings.plants)
        )

    def _modules_are_faked(self) -> bool:
        files = (self._path, *self._modules.conftests(self._path))
        return any(self._read(path).edits_modules for path in files)

    def _may_be_supplied(self, wanted: Import) -> bool:
        """Whether a top-level module that is nowhere to be seen may be there when it matters."""
        path, modules = self._path, self._modules
        if wanted.guard or self._own.own_environment or basename(path) in _RUN_BY_OTHER_TOOLS:
            return True
        folders = self._surroundings.loose_folders
        # Shipped code that imports from a folder of tests works only while they run.
        folders += tuple(
            folder
            for folder in self._surroundings.test_folders
            if is_test_code(path) or not is_test_code(f"{folder}/")
        )
        if modules.top_level(folders, wanted.module[0]):
            return True
        earlier = [path, *modules.conftests(path), *modules.packages(path)]
        for each in self._own.imports:
            if each.line < wanted.line:
                earlier += modules.files_run_by(path, each)
        return self._modules_are_faked() or any(self._read(file).edits_path for file in earlier)

    def _no_top_level(self, wanted: Import) -> BadImport:
        name, folder = wanted.module[0], dirname(self._path)
        bases = [*self._modules.roots, *([] if self._modules.is_package(folder) else [folder])]
        return BadImport(
            rule="missing-module",
            name=name,
            line=wanted.statement_line,
            message=f"No module named '{name}'",
            related=tuple(_candidates(bases, name)),
        )


def _candidates(folders: Sequence[str], name: str) -> Iterator[str]:
    for folder in folders:
        yield join(folder, f"{name}.py")
        yield join(folder, name, "__init__.py")


def _dotted(level: int, module: Sequence[str]) -> str:
    return "." * level + ".".join(module)
