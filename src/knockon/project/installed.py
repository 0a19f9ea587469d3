"""What an interpreter has from outside the workspace: modules, and distributions' metadata."""

import contextlib
import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from knockon.files import mtime_ns
from knockon.project.project import Interpreter, Project
from knockon.project.roots import find_roots, owner
from knockon.project.tree_view import Sources

_MODULE_SUFFIXES = (".py", ".pyc", ".so", ".pyd")
_MAX_LICENCE_CHARS = 200


def source_path(path: str, interpreter: Interpreter, workspace: Path) -> str | None:
    """The tree's name for a path if it is live source; `None` for an environment or elsewhere."""
    real, top = Path(os.path.realpath(path)), Path(os.path.realpath(workspace))
    if not real.is_relative_to(top):
        return None
    prefix = Path(os.path.realpath(Path(interpreter.executable).parent.parent))
    environments = [Path(os.path.realpath(site)) for site in interpreter.sites]
    if not top.is_relative_to(prefix):
        environments.append(prefix)
    if any(real.is_relative_to(environment) for environment in environments):
        return None
    return "" if real == top else real.relative_to(top).as_posix()


def _outside(interpreter: Interpreter, workspace: Path) -> list[str]:
    return [each for each in interpreter.path if source_path(each, interpreter, workspace) is None]


class Installed:
    """The modules that can be imported. It remembers the disk: make another if not current."""

    def __init__(self, interpreter: Interpreter, workspace: Path) -> None:
        self._folders = _outside(interpreter, workspace)
        self._interpreter = interpreter
        self._mtimes: dict[str, int | None] = {}
        self.stdlib = interpreter.stdlib | {"__main__"}
        self.aliases: dict[str, str] = {}
        """Modules that an editable install serves from the tree, with their paths less `.py`."""
        self._served: set[str] = set()
        self._listings: dict[str, dict[str, bool]] = {}
        for name, target in interpreter.mappings:
            inside = source_path(target, interpreter, workspace)
            if inside is None or "." in name:
                self._served.add(name.partition(".")[0])
            else:
                self.aliases[name] = inside.removesuffix(".py")

    def has(self, module: Sequence[str]) -> bool:
        """Whether the module may be there. Inside a regular package, anything may be."""
        if module[0] in self._served:
            return True
        if module[0] == "distutils" and self.has(["_distutils_hack"]):
            return True
        folders = self._folders
        for name in module:
            folders = [folder for folder in folders if name in self._listing(folder)]
            if any(self._is_regular(folder, name) for folder in folders):
                return True
            folders = [os.path.join(folder, name) for folder in folders]
        return bool(folders)

    def is_current(self, interpreter: Interpreter) -> bool:
        """Whether every folder that was looked into is as it was, namespace packages included."""
        seen = list(self._mtimes.items())
        return interpreter == self._interpreter and all(mtime_ns(p) == then for p, then in seen)

    def _is_regular(self, folder: str, name: str) -> bool:
        inside = os.path.join(folder, name)
        return self._listing(folder)[name] or "__init__" in self._listing(inside)

    def _listing(self, folder: str) -> dict[str, bool]:
        """Each importable name in a folder or archive, and whether it is more than a folder."""
        if folder not in self._listings:
            self._mtimes[folder] = mtime_ns(folder)
            self._listings[folder] = _list(folder)
        return self._listings[folder]


def _list(folder: str) -> dict[str, bool]:
    try:
        if os.path.isfile(folder):
            with zipfile.ZipFile(folder) as archive:
                return {n.partition("/")[0].partition(".")[0]: True for n in archive.namelist()}
        names = os.listdir(folder)
    except (OSError, zipfile.BadZipFile):
        return {}
    modules = {name.partition(".")[0]: True for name in names if name.endswith(_MODULE_SUFFIXES)}
    return dict.fromkeys(filter(str.isidentifier, names), False) | modules


@dataclass(frozen=True, slots=True, kw_only=True)
class Distribution:
    """What the metadata of one installed distribution says."""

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
    """The distributions that are installed for one Python, by name."""

    def __init__(self, folders: Sequence[str], python: tuple[int, ...]) -> None:
        self.installed: dict[str, Distribution] = {}
        for each in filter(None, map(_read, folders)):
            self.installed.setdefault(each.name, each)
        self._providers: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for each in self.installed.values():
            for module in each.modules:
                self._providers[module].append(each.name)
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


class Environments:
    """The `Environment` of each folder, as it was when first asked for. Make one for each run."""

    def __init__(self, project: Project, interpreter: Interpreter, sources: Sources) -> None:
        self._workspace = project.workspace
        self._interpreter = interpreter
        self._roots = find_roots(
            sources.tree, sources.codemap.read, project.workspace, project.config
        )
        self._of_python = cache(self._find)

    def of(self, folder: str) -> Environment:
        return self._of_python(owner(self._roots, folder).python)

    def is_root(self, folder: str) -> bool:
        return any(root.path == folder for root in self._roots)

    def _find(self, python: str | None) -> Environment:
        main = self._interpreter
        if python is None:
            return _environment(_listed(_outside(main, self._workspace)), main.version)
        sites = sorted(Path(python).parent.parent.glob("lib/*/site-packages"))
        numbers = re.findall(r"\d+", sites[0].parent.name) if sites else []
        return _environment(_listed(map(str, sites)), tuple(map(int, numbers)) or main.version)


def _listed(folders: Iterable[str]) -> tuple[tuple[str, int], ...]:
    found = []
    for folder in folders:
        with contextlib.suppress(OSError):
            for name in sorted(os.listdir(folder)):
                if name.endswith((".dist-info", ".egg-info")):
                    metadata = os.path.join(folder, name)
                    found.append((metadata, os.lstat(metadata).st_mtime_ns))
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
