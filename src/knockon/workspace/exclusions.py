"""What snapshots leave out."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, TypeAlias

from knockon.schemas.settings.root import SnapshotSettings
from knockon.schemas.tree import Tree
from knockon.workspace.build_output import FRAMEWORK_FOLDERS, Folder, has_tool_sign
from knockon.workspace.git.repository import Repository, git_folder
from knockon.workspace.ignore import Ignores, compile_patterns

Role: TypeAlias = Literal["dependencies", "data", "output", "build", "state"]
"""What something that snapshots leave out is to a mirror. `build` is a build tool's cache."""


@dataclass(frozen=True, slots=True)
class LeftOut:
    """Why snapshots leave a path out. Its `role` is `None` if mirrors go without it too."""

    reason: str
    role: Role | None = None
    is_cache: bool = False

    @property
    def is_regenerable(self) -> bool:
        return self.is_cache or self.role in ("dependencies", "output")


_DEPENDENCIES = LeftOut("dependency folder", "dependencies")
_CACHE = LeftOut("cache folder", is_cache=True)
_BUILD_CACHE = replace(_CACHE, role="build")
_ENVIRONMENTS = replace(_CACHE, role="output")
_OUTPUT = LeftOut("build output", "output")
_WORKTREE = LeftOut("another worktree of this repository, which is a workspace of its own")
_STATE = LeftOut("Knockon's own state", "state")
_EXCLUDED = LeftOut("matches snapshots.exclude; remove the pattern to protect it", "data")
MAX_FOLDER_DEPTH = 256
"""Only a runaway copy or a loop gets there, and the cost of a path grows with its depth."""
_TOO_DEEP = LeftOut(f"more than {MAX_FOLDER_DEPTH} folders deep; move it up to protect it")

_DEPENDENCY_NAMES = frozenset(
    {".venv", "node_modules", "bower_components", "__pypackages__", ".eggs", ".pixi"}
)
_CACHES = {
    **dict.fromkeys(("__pycache__", ".pytest_cache", ".hypothesis"), _CACHE),
    **dict.fromkeys((".mypy_cache", ".pytype", ".pyre"), _CACHE),
    **dict.fromkeys((".ruff_cache", ".import_linter_cache"), _CACHE),
    **dict.fromkeys((".tox", ".nox"), _ENVIRONMENTS),
    **dict.fromkeys((".gradle", ".parcel-cache", ".turbo"), _BUILD_CACHE),
}
_OUTPUT_NAMES = FRAMEWORK_FOLDERS | {"build", "_build", "_skbuild", "dist", "target", "htmlcov"}
_SITE_PACKAGES = re.compile(r"(.*/)?(lib(64)?/(python|pypy)[^/]*|Lib)/site-packages")
_MARKERS = frozenset({"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", ".git"})


def inputs(left_out: Mapping[str, Role]) -> dict[str, Role]:
    """The roles for a copy whose changes are read back: what commands need is shared as it is."""
    needed = (path for path, role in left_out.items() if role in ("dependencies", "data"))
    roles: dict[str, Role] = dict.fromkeys(needed, "dependencies")
    return roles | {path: role for path, role in left_out.items() if role == "state"}


def may_be_output(folder: str) -> bool:
    """Whether the verdict on this folder rests on ignore rules and on everything in it."""
    return folder.rpartition("/")[2] in _OUTPUT_NAMES


def bears_on_parent(path: str) -> bool:
    """Whether a change at `path` can alter the verdict on the folder that holds it."""
    parent, _, name = path.rpartition("/")
    return bool(parent) and (
        name in _MARKERS or may_be_output(parent) or parent.endswith("/site-packages")
    )


def may_hold_handwritten(folder: str) -> bool:
    """Whether a person might keep files in this left-out folder, going by its name."""
    name = folder.rpartition("/")[2]
    return name == ".venv" or name not in {*_DEPENDENCY_NAMES, *_CACHES, "site-packages"}


class Exclusions:
    """The rules on what one workspace's snapshots leave out, by name and by contents."""

    def __init__(self, root: Path, settings: SnapshotSettings, leave_out: Iterable[Path]) -> None:
        self._root = root
        self._ignores = Ignores(root)
        self._exclude = compile_patterns(settings.exclude, setting="snapshots.exclude")
        self._include = compile_patterns(settings.include, setting="snapshots.include")
        self._excludes = bool(settings.exclude)
        self._state = {os.path.relpath(os.path.realpath(path), root) for path in leave_out}

    def judge_name(self, path: str, *, folder: bool) -> LeftOut | None:
        """Why `path` is left out, whatever it holds."""
        if path in self._state:
            return _STATE
        if self._excludes and self._exclude.match_file(path + "/" if folder else path):
            return _EXCLUDED
        if not folder:
            return None
        if path.count("/") >= MAX_FOLDER_DEPTH:
            return _TOO_DEEP
        parent, _, name = path.rpartition("/")
        if name in _DEPENDENCY_NAMES and not self._included(path):
            return _DEPENDENCIES
        # A pattern covers all below its folder, but whoever includes `build` wants no bytecode.
        if name in _CACHES and (not self._included(path) or self._included(parent)):
            return _CACHES[name]
        return None

    def judge_contents(
        self,
        folder: str,
        names: Collection[str],
        *,
        saved: Tree | None = None,
        copy: Path | None = None,
    ) -> LeftOut | None:
        """Why a folder that holds `names` is left out. It lies in `copy`, if that is given.

        Files in `saved` are no new evidence. So a folder does not lose its protection when its
        last hand-written file is deleted, which would leave undo no place to put that back.
        """
        if ".git" in names and self._is_own_worktree(folder):
            return _WORKTREE
        root = copy or self._root

        def is_new(file: str) -> bool:
            entry = saved.get(f"{folder}/{file}".rstrip("/")) if saved else None
            return entry is None or entry.kind == "uncaptured"

        contents = Folder(f"{root}/{folder}", is_new=is_new)
        if contents.is_environment(names) or _is_site_packages(root, folder):
            verdict = _DEPENDENCIES
        elif "CACHEDIR.TAG" in names and self._is_cache(folder, names, contents):
            verdict = _BUILD_CACHE
        elif may_be_output(folder) and self._is_output(folder, names, contents):
            verdict = _OUTPUT
        else:
            return None
        return None if self._included(folder) else verdict

    def awaits_evidence(self, folder: str, names: Collection[str]) -> bool:
        """Whether a change at any depth could show this protected folder to be a tool's."""
        if "CACHEDIR.TAG" in names:
            is_candidate = not self._ignores.tracked(folder)
        else:
            is_candidate = may_be_output(folder) and self._ignores.ignored(folder, folder=True)
        return is_candidate and "__init__.py" not in names and not self._included(folder)

    def _included(self, folder: str) -> bool:
        return bool(folder) and self._include.match_file(folder + "/")

    def _is_cache(self, folder: str, names: Collection[str], contents: Folder) -> bool:
        is_bare = set(names) <= {"CACHEDIR.TAG", ".gitignore"} and contents.is_new("CACHEDIR.TAG")
        if is_bare or has_tool_sign(names):
            return True
        return not self._ignores.tracked(folder) and contents.is_mostly_products()

    def _is_output(self, folder: str, names: Collection[str], contents: Folder) -> bool:
        # The usual `build/` rule also covers a package of that name, committed yet or not.
        if "__init__.py" in names:
            return False
        products = [name for name in names if name != ".gitignore"]
        are_packages = all(name.endswith((".whl", ".tar.gz", ".egg")) for name in products)
        if has_tool_sign(products) or (are_packages and any(map(contents.is_new, products))):
            return not self._ignores.tracked(folder)
        if not self._ignores.ignored(folder, folder=True):
            return False
        is_framework = folder.rpartition("/")[2] in FRAMEWORK_FOLDERS
        # A build often empties its folder first, and an empty one has nothing to lose.
        is_empty = not names and contents.is_new("")
        return is_framework or is_empty or contents.is_mostly_products()

    def _is_own_worktree(self, folder: str) -> bool:
        # Git writes the pointer before the folder that it names is complete, so go by its path.
        private = git_folder(self._root / folder)
        if private is None or private.parent.name != "worktrees":
            return False
        own = Repository.around(self._root)
        return own is not None and private.parent.parent == own.common.resolve()


def _is_site_packages(root: Path, folder: str) -> bool:
    """Whether it holds the packages of an environment that was made among other files."""
    found = _SITE_PACKAGES.fullmatch(folder)
    return found is not None and os.path.lexists(f"{root}/{found[1] or ''}pyvenv.cfg")
