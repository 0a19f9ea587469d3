"""Finds the Python projects of a monorepo, and the interpreter of each."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from posixpath import dirname, join, normpath

from knockon.codemap.modules import folders_above
from knockon.project.file_kinds import may_be_python_root
from knockon.schemas.settings.root import Config
from knockon.schemas.toml import read_toml
from knockon.schemas.tree import Tree
from knockon.text import as_text
from knockon.threads import giving_way
from knockon.workspace.git.worktrees import in_main_worktree

_ENVIRONMENT_FOLDERS = (".venv", "venv", "env", ".env", ".virtualenv")
MANIFESTS = tuple(
    f"/{name}"
    for name in ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "Pipfile")
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Root:
    """A folder that is checked as a project of its own. `""` has all that no other root has."""

    path: str = ""
    python: str | None = None
    """`None` stands for the workspace's own interpreter."""
    member: bool = False
    """It belongs to a uv workspace."""
    args: tuple[str, ...] = ()
    env: tuple[tuple[str, str], ...] = ()
    tests: bool = True


def holds(folder: str, path: str) -> bool:
    return not folder or path == folder or path.startswith(f"{folder}/")


def owner(roots: Sequence[Root], path: str) -> Root:
    """The innermost root around `path`. `roots` are in the order that `find_roots` gives."""
    return next(root for root in reversed(roots) if holds(root.path, path))


def environment_in(folder: Path) -> str | None:
    """The Python of the folder's environment. A worktree that has none uses the main tree's."""
    folders = filter(None, (folder, in_main_worktree(folder)))
    candidates = (f"{each}/{name}/bin/python" for each in folders for name in _ENVIRONMENT_FOLDERS)
    return next(filter(os.path.lexists, candidates), None)


def configured_python(name: str, *folders: Path) -> str:
    """A program on `PATH`, or a path from the first of `folders` that has it."""
    if os.sep not in name and (on_path := shutil.which(name)):
        return on_path
    borrowed = filter(None, map(in_main_worktree, folders))
    paths = [str(folder / os.path.expanduser(name)) for folder in (*folders, *borrowed)]
    return next(filter(os.path.lexists, paths), paths[0])


def find_roots(
    tree: Tree,
    read_blob: Callable[[str], bytes],
    workspace: Path,
    config: Config,
    manifests: Iterable[str] | None = None,
) -> tuple[Root, ...]:
    """Sorted by path, so the top comes first. Environments are looked for in the live tree.

    `manifests`, the paths that end in `MANIFESTS`, spares a pass over the tree.
    """
    if manifests is None:
        manifests = (path for path in giving_way(tree) if path.endswith(MANIFESTS))
    found = (
        _configured(tree, workspace, config)
        if config.roots
        else _detected(tree, manifests, read_blob, workspace, config)
    )
    by_path = {root.path: root for root in (Root(), *found)}
    return tuple(by_path[path] for path in sorted(by_path))


def matches(pattern: str, path: str) -> bool:
    """Whether a glob in which `*` stops at a slash, and `**` does not, names this very path."""

    def match(wanted: Sequence[str], parts: Sequence[str]) -> bool:
        if wanted and wanted[0] == "**":
            return any(match(wanted[1:], parts[skip:]) for skip in range(len(parts) + 1))
        if not (wanted and parts):
            return not (wanted or parts)
        return fnmatchcase(parts[0], wanted[0]) and match(wanted[1:], parts[1:])

    return match(normpath(pattern).split("/"), path.split("/"))


def _configured(tree: Tree, workspace: Path, config: Config) -> Iterator[Root]:
    pythons: dict[str, str | None] = {"": None}
    for each in sorted(config.roots, key=lambda each: each.path):
        if each.path and each.path not in tree:
            continue
        folder = workspace / each.path
        outer = next((pythons[f] for f in folders_above(each.path) if f in pythons), None)
        if each.python:
            pythons[each.path] = configured_python(each.python, folder, workspace)
        elif each.path:
            pythons[each.path] = environment_in(folder) or outer
        yield Root(
            path=each.path,
            python=pythons[each.path],
            args=each.args,
            env=tuple(each.env.items()),
            tests=each.tests,
        )


def _detected(
    tree: Tree,
    manifests: Iterable[str],
    read_blob: Callable[[str], bytes],
    workspace: Path,
    config: Config,
) -> Iterator[Root]:
    folders = filter(may_be_python_root, set(map(dirname, manifests)))
    chosen = normpath(configured_python(config.python, workspace)) if config.python else ""
    pythons: dict[str, str | None] = {"": None}

    def is_member(folder: str, of: str) -> bool:
        entry = tree.get(join(of, "pyproject.toml"))
        if entry is None or entry.kind != "file" or join(folder, "pyproject.toml") not in tree:
            return False
        members, excluded = (
            any(matches(join(of, pattern), folder) for pattern in patterns)
            for patterns in _uv_workspace(read_blob(entry.blob))
        )
        return members and not excluded

    for folder in sorted(folders):
        top = next((above for above in folders_above(folder) if is_member(folder, above)), None)
        if top is not None:
            # uv keeps one environment for all members, whatever is left in their own folders.
            yield Root(path=folder, python=pythons.get(top), member=True)
        # An operator who has named this environment has made it the workspace's.
        elif (python := environment_in(workspace / folder)) and dirname(python) != dirname(chosen):
            pythons[folder] = python
            yield Root(path=folder, python=python)


@lru_cache(maxsize=32)
def _uv_workspace(content: bytes) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The patterns of its members, and of the exceptions."""
    try:
        table = read_toml(as_text(content, errors="strict"))["tool"]["uv"]["workspace"]
        return tuple(map(str, table.get("members", ()))), tuple(map(str, table.get("exclude", ())))
    except (ValueError, LookupError, TypeError, AttributeError):
        return (), ()
