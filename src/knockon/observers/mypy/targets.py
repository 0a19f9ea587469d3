"""Works out what mypy should check, and under which module names.

A monorepo is divided into scopes: one run for each interpreter and each root's own settings.
"""

import configparser
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from posixpath import join, normpath

from knockon.codemap.modules import Modules, folders_above
from knockon.observers.base import CheckFailedError
from knockon.project.fixtures import without_fixtures
from knockon.project.roots import Root, holds, owner
from knockon.project.tree_view import Sources

CONFIG_NAMES = ("mypy.ini", ".mypy.ini", "pyproject.toml", "setup.cfg")
_NOT_OURS = re.compile(r"(^|/)(\.|(site-packages|node_modules|__pycache__)/)")
_CODE = (".py", ".pyi")


@dataclass(frozen=True, slots=True, kw_only=True)
class MypyConfig:
    """The project's file of mypy settings, and its global options."""

    path: str
    options: Mapping[str, object]

    @property
    def names_targets(self) -> bool:
        return any(self.options.get(key) for key in ("files", "packages", "modules"))

    @property
    def has_plugins(self) -> bool:
        """If so, checking runs the project's code."""
        return bool(self.options.get("plugins"))

    def surviving_files(self, sources: Sources) -> list[str] | None:
        """The `files` that exist, if some do not, as when a source release leaves a folder out."""
        value = self.options.get("files", "")
        entries = map(str, value) if isinstance(value, list) else str(value).split(",")
        named = [normpath(entry.strip()) for entry in entries if entry.strip()]
        if self.options.get("packages") or any(re.search(r"[*?[$~]|^/|^\.\.?$", n) for n in named):
            return None
        present = [name for name in named if name in sources.tree]
        return present if 0 < len(present) < len(named) else None

    def search_path(self) -> list[str]:
        value = self.options.get("mypy_path", "")
        entries = map(str, value) if isinstance(value, list) else re.split("[,:]", str(value))
        here = re.compile(r"\$\{?MYPY_CONFIG_FILE_DIR\}?")
        return [normpath(here.sub(".", entry.strip())) for entry in entries]

    def excludes(self, path: str) -> bool:
        """As in mypy, a pattern may match the file or a folder above it."""
        value = self.options.get("exclude") or []
        patterns = [str(each).strip() for each in (value if isinstance(value, list) else [value])]
        names = [path, *(f"{folder}/" for folder in folders_above(path) if folder)]
        try:
            return any(re.search(pattern, name) for pattern in patterns for name in names)
        except re.error as error:
            raise broken_config(self.path, f"exclude: {error}") from error


@dataclass(frozen=True, slots=True, kw_only=True)
class Targets:
    """The files that Knockon gives mypy, where the settings name none."""

    files: tuple[str, ...]
    bases: tuple[str, ...]
    """The folders that module names start from."""
    left_out: frozenset[str]


def broken_config(path: str, cause: object) -> CheckFailedError:
    return CheckFailedError(
        f"mypy's settings in {path} are broken: {' '.join(str(cause).split())}. Mend that file."
    )


def find_config(sources: Sources) -> MypyConfig | None:
    """The file that mypy would pick at the project's root. It never looks further up."""
    for name in filter(sources.tree.__contains__, CONFIG_NAMES):
        linked = sources.tree[name].kind == "link"
        path = normpath(sources.codemap.read(sources.tree[name].blob).decode()) if linked else name
        try:
            if name == "pyproject.toml":
                if (table := sources.tool_table(path, "mypy")) is not None:
                    return MypyConfig(path=name, options=table)
            elif name != "setup.cfg" or "[mypy]" in sources.text(path):
                parser = configparser.RawConfigParser()
                parser.read_string(sources.text(path), name)
                options = dict(parser["mypy"]) if "mypy" in parser else {}
                return MypyConfig(path=name, options=options)
        except (ValueError, configparser.Error) as error:
            raise broken_config(name, error) from error
    return None


def choose_targets(
    sources: Sources,
    roots: Sequence[str],
    config: MypyConfig | None,
    is_taken: Callable[[str], bool],
) -> Targets:
    """As many files as can share one run, in which a module name must mean a single file.

    `is_taken` says whether a top-level name belongs to the standard library.
    """
    paths = [path for path in sources.paths(*_CODE) if not _NOT_OURS.search(path)]
    paths = [p for p in sources.not_ignored(paths) if not (config and config.excludes(p))]
    paths = without_fixtures(sources, paths)
    configured = [p for p in config.search_path() if p in sources.tree] if config else []
    roots = list(dict.fromkeys([*configured, *roots]))
    modules = Modules(sources.tree, roots, sources.codemap.outline)
    imported_from = _bases_in_use(modules, paths)
    bases = _choose_bases(modules, paths, imported_from, configured, is_taken)
    files: dict[tuple[str, ...], str] = {}
    # Of two files with one name, mypy takes a package before a module and a stub before source.
    for path in sorted(paths, key=lambda p: ("/__init__." not in p, not p.endswith(".pyi"), p)):
        name = _module_name(path, next(f for f in folders_above(path) if f in bases))
        outline = modules.outline(path)
        depth = len(name) - ("/__init__." not in path)
        if (
            name
            and outline.parsed
            and all(part.isidentifier() for part in name[:depth])
            and not is_taken(name[0])
            and all(each.level <= depth for each in outline.imports)
            and not _would_be_misled(modules, path, bases)
        ):
            files.setdefault(name, path)
    chosen = set(files.values())
    return Targets(
        files=tuple(sorted(chosen)),
        bases=tuple(bases),
        left_out=frozenset(p for p in paths if p not in chosen and f"{p}i" not in chosen),
    )


def _bases_in_use(modules: Modules, paths: Iterable[str]) -> dict[str, set[str]]:
    """For each folder, the files that absolute imports find by starting there."""
    found: dict[str, set[str]] = defaultdict(set)
    for path in paths:
        for wanted in modules.outline(path).imports:
            if wanted.level:
                continue
            for start in modules.starts(path, wanted)[0][:1]:
                found[start.base].update(modules.files_run_by(path, wanted))
    return found


def _choose_bases(
    modules: Modules,
    paths: Sequence[str],
    imported_from: Mapping[str, set[str]],
    configured: Sequence[str],
    is_taken: Callable[[str], bool],
) -> list[str]:
    """Add to the root each folder that imports start from, unless that makes names clash."""
    odd = {
        next((f for f in folders_above(path) if not f.rpartition("/")[2].isidentifier()), "")
        for path in paths
    }
    in_use = {folder for folder, files in imported_from.items() if files}
    bases = [*configured, ""]
    for folder in dict.fromkeys([*modules.roots, *sorted(in_use), *sorted(odd)]):
        prefix = f"{folder}/"
        if folder in bases or modules.is_package(folder):
            continue
        reached_from_above = any(
            file.startswith(prefix)
            for f in folders_above(folder)
            for file in imported_from.get(f, ())
        )
        inside = (path.removeprefix(prefix) for path in paths if path.startswith(prefix))
        names = {path.split("/")[0].split(".")[0] for path in inside}
        clash = any(is_taken(name) or _has_source(modules, bases, name) for name in names)
        if not reached_from_above and (folder in modules.roots or not clash):
            bases.insert(-1, folder)
    return bases


def _has_source(modules: Modules, bases: Sequence[str], name: str) -> bool:
    return any(module.file for module in modules.top_level(tuple(bases), name))


def _would_be_misled(modules: Modules, path: str, bases: Sequence[str]) -> bool:
    """Whether mypy would take one of the file's imports for a different file of the same name."""
    for wanted in modules.outline(path).imports:
        if not wanted.level:
            theirs = modules.top_level(tuple(bases), wanted.module[0])[:1]
            ours = modules.top_level(modules.bases(path), wanted.module[0])[:1]
            if theirs and theirs[0].file and theirs != ours:
                return True
    return False


def _module_name(path: str, base: str) -> tuple[str, ...]:
    parts = path[len(base) :].lstrip("/").rpartition(".")[0].split("/")
    return tuple(parts[:-1] if parts[-1] == "__init__" else parts)


@dataclass(frozen=True, slots=True, kw_only=True)
class MypyScope:
    """The part of a tree that one run of mypy checks."""

    roots: tuple[Root, ...]
    cwd: str
    """The folder that mypy starts in, and takes its settings from."""
    sources: Sources
    """As seen from `cwd`, without the code of other scopes."""

    def inner(self, folders: Sequence[str]) -> list[str]:
        """Those of the tree's `folders` that are in `cwd`, as seen from there."""
        inside = (f[len(self.cwd) :].lstrip("/") for f in folders if holds(self.cwd, f))
        return list(dict.fromkeys([*filter(None, inside), ""]))


def scopes_of(sources: Sources, roots: Sequence[Root]) -> list[MypyScope]:
    if len(roots) == 1:
        return [MypyScope(roots=tuple(roots), cwd="", sources=sources)]
    configured = {root.path for root in roots if _has_settings(sources, root.path)}
    groups: dict[tuple[str | None, str], list[Root]] = {}
    for root in roots:
        cwd = next((f for f in (root.path, *folders_above(root.path)) if f in configured), "")
        groups.setdefault((root.python, cwd), []).append(root)
    code = {path: owner(roots, path) for path in sources.not_ignored(sources.paths(*_CODE))}
    scopes = []
    for (_, cwd), members in groups.items():
        own = {path for path, root in code.items() if root in members}
        if own:
            view = _seen_from(sources, cwd, own)
            scopes.append(MypyScope(roots=tuple(members), cwd=cwd, sources=view))
    return scopes


def _has_settings(sources: Sources, folder: str) -> bool:
    try:
        return find_config(_seen_from(sources, folder, set())) is not None
    except CheckFailedError:  # Its own run will say so.
        return True


def _seen_from(whole: Sources, folder: str, code: set[str]) -> Sources:
    """A tree as seen from one of its folders, with no Python but `code`."""
    start = join(folder, "")
    tree = {
        path.removeprefix(start): entry
        for path, entry in whole.tree.items()
        if path.startswith(start) and (path in code or not path.endswith(_CODE))
    }
    root, view, workspace = (top / folder for top in (whole.root, whole.view, whole.workspace))
    return Sources(tree, root, view, workspace, whole.codemap)
