"""Decides whether a root has tests, and in which folder and on what pytest is started for it."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from posixpath import join, relpath

from knockon.project.file_kinds import is_pytest_file
from knockon.project.pytest_config import (
    CONFIGS,
    Files,
    PytestConfig,
    config_for,
    config_in,
    options_in,
    spelled,
    tree_path,
)
from knockon.project.roots import Root, holds, matches, owner
from knockon.workspace.mirror.mirror import Mirror


@dataclass(frozen=True, slots=True, kw_only=True)
class PytestLaunch:
    """How pytest is started for one root."""

    root: Root
    cwd: str = ""
    """The folder that pytest starts in."""
    args: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    """Files and folders that it must not collect."""
    pin: Mapping[str, object] = field(default_factory=dict)
    """For `child/baseline_selection.py`, if the baseline chose these tests."""


def launch_for(
    files: Files, root: Root, roots: Sequence[Root], args: Sequence[str]
) -> PytestLaunch | None:
    """`None` if the root has no tests. `args` are the operator's, for every root."""
    if not root.tests:
        return None
    if len(roots) == 1:
        return PytestLaunch(root=root, args=(*args, *root.args))
    config = config_for(files, root.path, root.args)
    if not (root.args or _finds_more(config, args) or _has_tests(files, root, roots)):
        return None
    cwd = root.path
    targets = []
    own_args = options_in(files, root.path, root.args)
    is_told = own_args.paths or (not root.path and options_in(files, "", args).paths)
    if config.path and not is_told and (config.folder == root.path or root.member):
        listed = _testpaths(files, config)
        # Left to itself, pytest would load the `conftest.py` of every root that is listed.
        reached = (root.path if holds(path, root.path) else path for path in listed)
        targets = [path for path in dict.fromkeys(reached) if owner(roots, path) is root]
        if targets or not config.get("testpaths"):
            cwd = config.folder
        elif listed and config.folder == root.path:
            return None
        if targets == listed:
            targets = []
    return PytestLaunch(
        root=root,
        cwd=cwd,
        args=(
            *_aimed(files, args, root, cwd),
            *root.args,
            *(relpath(path or ".", cwd or ".") for path in targets),
        ),
        left_out=tuple(r.path for r in roots if r is not root and holds(root.path, r.path)),
    )


def _has_tests(files: Files, root: Root, roots: Sequence[Root]) -> bool:
    inside = (path for path in files.tree if path.startswith(root.path) and is_pytest_file(path))
    return any(owner(roots, path) is root for path in inside)


def _finds_more(config: PytestConfig, args: Sequence[str]) -> bool:
    words = (*config.get("addopts"), *args)
    return "python_files" in config.settings or any(
        word.startswith(("--doctest", "--nbval", "--nbmake")) for word in words
    )


def _testpaths(files: Files, config: PytestConfig) -> list[str]:
    found: list[str] = []
    for pattern in config.get("testpaths"):
        path = tree_path(config.folder, pattern)
        if not path or path in files.tree:
            found.append(path)
        elif any(sign in pattern for sign in "*?["):
            found += sorted(each for each in files.tree if matches(path, each))
    return found


def _aimed(files: Files, args: Sequence[str], root: Root, cwd: str) -> list[str]:
    """The operator spells paths from the workspace's top, and pytest from where it starts."""
    if not root.path:
        return list(args)
    options = options_in(files, "", args)
    filters = []
    for name, value in options.filters:
        if name == "--deselect" and holds(root.path, tree_path("", value)):
            # An id starts at the configuration's folder, which is the root or one above it.
            folder = config_for(files, root.path)
            start = folder.folder if folder.path else root.path
            filters.append((name, value.removeprefix(join(start, ""))))
        elif name == "--ignore" and not value.startswith("/"):
            filters.append((name, relpath(value, cwd or ".")))
        elif name == "--ignore-glob":
            filters.append((name, value.removeprefix(join(cwd, ""))))
        elif name != "--deselect":
            filters.append((name, value))
    return [*options.others, *spelled(filters)]


def is_config(path: str) -> bool:
    return os.path.basename(path) in CONFIGS


def has_test_files(mirror: Mirror) -> bool:
    return any(map(is_pytest_file, mirror.tree))


def may_find_other_tests(mirror: Mirror, args: Sequence[str]) -> bool:
    """Whether the configuration could make tests of files with other names."""
    config = config_in(mirror, "")
    text = mirror.read(config) if config else b""
    return bool(args or re.search(rb"python_files|testpaths|--doctest|--nbval|--nbmake", text))


def command_line(mirror: Mirror, args: Sequence[str], cwd: str = "") -> list[str]:
    """The operator's arguments aimed at the mirror, and kept from the folders above it."""
    if mirror.mounted:  # What lies above it is what the user's own run finds there.
        return list(args)
    root = mirror.view
    live = re.compile(rf"(?<![^=]){re.escape(str(mirror.workspace))}(?=/|$)")
    aimed = [live.sub(lambda _: str(root), argument) for argument in args]
    outer_configs = (
        os.path.join(folder, name)
        for folder in root.parents
        for name in (*CONFIGS, "setup.py", "conftest.py")
    )
    chosen = any(argument.startswith(("-c", "--config-file")) for argument in args)
    if chosen or not any(map(os.path.exists, outer_configs)):
        return aimed
    named = (mirror.relative(os.path.join(cwd, argument.partition("::")[0])) for argument in aimed)
    folder = os.path.commonpath([path for path in named if path and path in mirror.tree] or [cwd])
    while folder and not config_in(mirror, folder):
        folder = os.path.dirname(folder)
    config = config_in(mirror, folder)
    top = root / (folder if config else cwd)
    file = os.path.relpath(config, cwd or ".") if config else os.devnull
    return ["-c", file, f"--rootdir={top}", f"--confcutdir={top}", *aimed]
