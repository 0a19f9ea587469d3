"""Divides a monorepo among runs of mypy: one for each interpreter and each root's own settings."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from posixpath import join

from knockon.codemap.modules import folders_above
from knockon.observers.base import CheckFailedError
from knockon.observers.mypy.targets import find_config
from knockon.project.roots import Root, holds, owner
from knockon.project.tree_view import Sources

_CODE = (".py", ".pyi")


@dataclass(frozen=True, slots=True, kw_only=True)
class Scope:
    roots: tuple[Root, ...]
    home: str
    """The folder that mypy starts in, and takes its settings from."""
    sources: Sources
    """As seen from `home`, without the code of other scopes."""

    def inner(self, folders: Sequence[str]) -> list[str]:
        """Those of the tree's `folders` that are in `home`, as seen from there."""
        inside = (f[len(self.home) :].lstrip("/") for f in folders if holds(self.home, f))
        return list(dict.fromkeys([*filter(None, inside), ""]))


def scopes_of(sources: Sources, roots: Sequence[Root]) -> list[Scope]:
    if len(roots) == 1:
        return [Scope(roots=tuple(roots), home="", sources=sources)]
    homes = {root.path for root in roots if _has_settings(sources, root.path)}
    groups: dict[tuple[str | None, str], list[Root]] = {}
    for root in roots:
        home = next((f for f in (root.path, *folders_above(root.path)) if f in homes), "")
        groups.setdefault((root.python, home), []).append(root)
    code = {path: owner(roots, path) for path in sources.not_ignored(sources.paths(*_CODE))}
    scopes = []
    for (_, home), members in groups.items():
        own = {path for path, root in code.items() if root in members}
        if own:
            view = _view(sources, home, own)
            scopes.append(Scope(roots=tuple(members), home=home, sources=view))
    return scopes


def _has_settings(sources: Sources, folder: str) -> bool:
    try:
        return find_config(_view(sources, folder, set())) is not None
    except CheckFailedError:  # Its own run will say so.
        return True


def _view(sources: Sources, home: str, code: set[str]) -> Sources:
    view, start = copy.copy(sources), join(home, "")
    view.tree = {
        path.removeprefix(start): entry
        for path, entry in sources.tree.items()
        if path.startswith(start) and (path in code or not path.endswith(_CODE))
    }
    view.root, view.workspace = sources.root / home, sources.workspace / home
    view.view = sources.view / home
    return view
