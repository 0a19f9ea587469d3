"""Tells whether the files that a command depends on have changed."""

import hashlib
from collections.abc import Callable, Iterable
from functools import lru_cache

from knockon.schemas.settings.observers_command_settings import RunSettings
from knockon.schemas.tree import Tree
from knockon.workspace.ignore import compile_patterns


def watched_by(name: str, settings: RunSettings) -> Callable[[str], bool]:
    """Raises `KnockonError` for a bad pattern."""
    if not settings.paths:
        return lambda path: is_within(path, settings.cwd)
    patterns = compile_patterns(settings.paths, setting=f"paths of {name}")
    return lru_cache(maxsize=100_000)(lambda path: bool(patterns.match_file(path)))


def is_within(path: str, folder: str) -> bool:
    return not folder or path.startswith(f"{folder}/")


def digest(tree: Tree, paths: Iterable[str]) -> str:
    """Of those that are not folders. Empty if there are none."""
    total, is_empty = hashlib.sha256(), True
    for path in sorted(paths):
        if (entry := tree[path]).kind != "folder":
            total.update(ascii((path, entry.blob, entry.mode, entry.size)).encode())
            is_empty = False
    return "" if is_empty else total.hexdigest()
