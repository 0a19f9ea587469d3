"""Decides from a tree whether it has tests, and what pytest's command line must be."""

import os
import re
from collections.abc import Sequence

from knockon.project.pytest_config import CONFIGS, config_in
from knockon.workspace.mirror.mirror import Mirror

_TEST_FILE = re.compile(r"(^|/)(test_[^/]*|[^/]*_test)\.py$")


def is_test_file(path: str) -> bool:
    return "test" in path and _TEST_FILE.search(path) is not None


def is_config(path: str) -> bool:
    return os.path.basename(path) in CONFIGS


def has_test_files(mirror: Mirror) -> bool:
    return any(map(is_test_file, mirror.tree))


def may_find_other_tests(mirror: Mirror, args: Sequence[str]) -> bool:
    """Whether the configuration could make tests of files with other names."""
    config = config_in(mirror, "")
    text = mirror.read(config) if config else b""
    return bool(args or re.search(rb"python_files|testpaths|--doctest|--nbval|--nbmake", text))


def command_line(mirror: Mirror, args: Sequence[str], home: str = "") -> list[str]:
    """The operator's arguments aimed at the mirror, and fenced off from the folders above it."""
    if mirror.mounted:  # What lies above it is what the user's own run finds there.
        return list(args)
    root = mirror.view
    live = re.compile(rf"(?<![^=]){re.escape(str(mirror.workspace))}(?=/|$)")
    aimed = [live.sub(lambda _: str(root), argument) for argument in args]
    strangers = (
        os.path.join(folder, name)
        for folder in root.parents
        for name in (*CONFIGS, "setup.py", "conftest.py")
    )
    chosen = any(argument.startswith(("-c", "--config-file")) for argument in args)
    if chosen or not any(map(os.path.exists, strangers)):
        return aimed
    named = (mirror.relative(os.path.join(home, argument.partition("::")[0])) for argument in aimed)
    folder = os.path.commonpath([path for path in named if path and path in mirror.tree] or [home])
    while not (config := config_in(mirror, folder)) and folder:
        folder = os.path.dirname(folder)
    top = root / (folder if config else home)
    file = os.path.relpath(config, home or ".") if config else os.devnull
    return ["-c", file, f"--rootdir={top}", f"--confcutdir={top}", *aimed]
