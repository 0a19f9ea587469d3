"""Decides from a tree whether it has tests, and what pytest's command line must be."""

import os
import re
from collections.abc import Sequence

from knockon.workspace.mirror import Mirror

_TEST_FILE = re.compile(r"(^|/)(test_[^/]*|[^/]*_test)\.py$")
# In pytest's order of preference, each with the text that makes it count.
_CONFIGS = {
    **dict.fromkeys(["pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"], b""),
    "pyproject.toml": b"[tool.pytest",
    "tox.ini": b"[pytest]",
    "setup.cfg": b"[tool:pytest]",
}


def is_test_file(path: str) -> bool:
    return "test" in path and _TEST_FILE.search(path) is not None


def is_config(path: str) -> bool:
    return os.path.basename(path) in _CONFIGS


def has_test_files(mirror: Mirror) -> bool:
    return any(map(is_test_file, mirror.tree))


def may_find_other_tests(mirror: Mirror, args: Sequence[str]) -> bool:
    """Whether the configuration could make tests of files with other names."""
    config = _config_in(mirror, "")
    text = mirror.read(config) if config else b""
    return bool(args or re.search(rb"python_files|testpaths|--doctest|--nbval|--nbmake", text))


def command_line(mirror: Mirror, args: Sequence[str]) -> list[str]:
    """The operator's arguments aimed at the mirror, and fenced off from the folders above it."""
    root = mirror.root.resolve()
    live = re.compile(rf"(?<![^=]){re.escape(str(mirror.workspace))}(?=/|$)")
    aimed = [live.sub(lambda _: str(root), argument) for argument in args]
    strangers = (
        os.path.join(folder, name)
        for folder in root.parents
        for name in (*_CONFIGS, "setup.py", "conftest.py")
    )
    chosen = any(argument.startswith(("-c", "--config-file")) for argument in args)
    if chosen or not any(map(os.path.exists, strangers)):
        return aimed
    named = (mirror.relative(argument.partition("::")[0]) for argument in aimed)
    folder = os.path.commonpath([path for path in named if path and path in mirror.tree] or [""])
    while not (config := _config_in(mirror, folder)) and folder:
        folder = os.path.dirname(folder)
    home = root / folder
    return ["-c", config or os.devnull, f"--rootdir={home}", f"--confcutdir={home}", *aimed]


def _config_in(mirror: Mirror, folder: str) -> str | None:
    for name, section in _CONFIGS.items():
        entry = mirror.tree.get(path := os.path.join(folder, name))
        if entry and entry.kind == "file" and section in mirror.read(path):
            return path
    return None
