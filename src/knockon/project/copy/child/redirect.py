"""Turns an interpreter's imports away from the live tree and towards the mirror.

It runs as each Python process starts, the ones that tests start too, so it imports very little.
"""

from __future__ import annotations

import atexit
import os
import site
import sys
from importlib.machinery import (
    EXTENSION_SUFFIXES,
    ExtensionFileLoader,
    FileFinder,
    SourceFileLoader,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

active: ImportHooks | None = None


class ImportHooks:
    """One process's import hooks, with the settings that `environment.py` wrote for it."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self._mirror: str = settings["mirror"]
        # The innermost first, since a worktree may lie inside the tree that it borrows from.
        self._live = sorted([settings["workspace"], *settings["origins"]], key=len, reverse=True)
        self._is_elsewhere = self._live != [self._mirror]
        self._inside = self._mirror + os.sep
        self._installed = tuple(folder + os.sep for folder in settings["dependencies"])
        self._hidden = frozenset(settings["hidden"])
        self._sites = [os.path.realpath(folder) for folder in settings["sites"]]
        self._mirrored: dict[str, str | None] = {}
        self._checked: set[str] = set()

    def install(self, sites: list[str]) -> None:
        sys.pycache_prefix = self._settings["bytecode"]  # Not ours.
        # The hook comes first, because a `.pth` file may import the project.
        if self._is_elsewhere or self._hidden:
            sys.path_hooks.insert(0, self._find)
            sys.path_importer_cache.clear()
        if self._hidden:
            sys.meta_path.append(self)
        for folder in sites:
            site.addsitedir(folder)
        entries = [*sys.path, *self._settings["path"]]
        sys.path[:] = dict.fromkeys(self._moved(entry) for entry in entries)
        self._move_editable_finders()
        atexit.register(self.note_leaks)

    def is_own(self, path: str) -> bool:
        """Whether it is the project's. Its environment may lie in the mirror too, and is not."""
        return path.startswith(self._inside) and not path.startswith(self._installed)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        """The last finder. A compiled extension may exist only in the installed copy."""
        package = name.rpartition(".")[0]
        if not any(f"{package}.".startswith(f"{hidden}.") for hidden in self._hidden):
            return None
        folders = (os.path.join(folder, *package.split(".")) for folder in self._sites)
        finders = (FileFinder(f, (ExtensionFileLoader, EXTENSION_SUFFIXES)) for f in folders)
        specs = (finder.find_spec(name) for finder in finders)
        return next((spec for spec in specs if spec and spec.loader), None)

    def note_leaks(self) -> bool:
        """Write down the modules loaded from the live tree since the last call. True if any."""
        if not self._is_elsewhere:
            return False
        leaks = []
        for name in set(sys.modules) - self._checked:
            self._checked.add(name)
            try:
                # An ordinary attribute look-up would wake a lazy module.
                file = object.__getattribute__(sys.modules[name], "__dict__")["__file__"]
            except (AttributeError, KeyError, TypeError):
                continue
            if isinstance(file, str) and self._in_mirror(os.path.dirname(file)):
                leaks.append(os.fsencode(file) + b"\n")
        if leaks:
            with open(self._settings["leaks"], "ab") as notes:
                notes.writelines(leaks)
        return bool(leaks)

    def _in_mirror(self, path: str) -> str | None:
        """The mirror's counterpart of a path in the live source; `None` for any other path."""
        if not (self._is_elsewhere and os.path.isabs(path)):
            return None
        if path not in self._mirrored:
            real = os.path.realpath(path)
            tree = next((tree for tree in self._live if _within(real, [tree])), "")
            mirrored = self._mirror + real[len(tree) :]
            live = (
                tree
                and not _within(real, [self._mirror, *self._settings["dependencies"]])
                and os.path.realpath(mirrored) != real
            )
            self._mirrored[path] = mirrored if live else None
        return self._mirrored[path]

    def _moved(self, path: str) -> str:
        return self._in_mirror(path) or path

    def _find(self, entry: str) -> Any:
        """A path hook, so that it also governs entries added later, and pytest's own importer."""
        mirrored = self._in_mirror(entry)
        is_filtered = self._hidden and _within(os.path.realpath(entry), self._sites)
        if mirrored is None and not is_filtered:
            raise ImportError(entry)
        for hook in sys.path_hooks:
            if hook != self._find:
                try:
                    finder: Any = hook(mirrored or entry)
                except ImportError:
                    continue
                if mirrored is None and isinstance(finder, FileFinder):
                    self._hide_installed_copies(finder)
                return finder
        # Declining would let the next hook open the live folder.
        return FileFinder(mirrored or entry)

    def _hide_installed_copies(self, finder: Any) -> None:
        find = finder.find_spec
        finder.find_spec = lambda name, target=None: (  # Not ours.
            None if name in self._hidden else find(name, target)
        )

    def _move_editable_finders(self) -> None:
        tables = []
        for name, module in list(sys.modules.items()):
            if name.startswith("__editable__"):
                tables += [getattr(module, "MAPPING", {}), getattr(module, "NAMESPACES", {})]
        # Hatch and PDM redirect through the `editables` package.
        tables += [getattr(finder, "_redirections", {}) for finder in sys.meta_path]
        for table in tables:
            for name, path in table.items():
                many = isinstance(path, list)
                table[name] = [self._moved(one) for one in path] if many else self._moved(path)


def enter(settings: dict[str, Any], *, stand_in: bool) -> None:
    """Redirect this process if it is the stand-in environment's Python, or the project's own."""
    global active
    sys.path[:] = [entry for entry in sys.path if entry not in settings["ours"]]
    if active is None and (stand_in or os.path.realpath(sys.prefix) == settings["prefix"]):
        active = ImportHooks(settings)
        active.install(settings["sites"] if stand_in else [])
        if folder := os.environ.get("_KNOCKON_LINES"):
            _record_lines(settings, folder, active)


def _record_lines(settings: dict[str, Any], folder: str, redirect: ImportHooks) -> None:
    """Count the lines that a test's subprocess runs, with the tracer that was put in `folder`."""
    try:
        namespace: dict[str, Any] = {"__name__": "_knockon_lines"}
        exec(SourceFileLoader("lines", folder + "/tracer.py").get_code("lines") or "", namespace)
        namespace["Lines"](settings["mirror"], folder, redirect.is_own)
    except OSError:  # It has outlived the run.
        pass


def run_displaced_sitecustomize() -> None:
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ModuleNotFoundError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


def _within(path: str, folders: list[str]) -> bool:
    return any(path == folder or path.startswith(folder + os.sep) for folder in folders)
