"""Reads pytest's configuration from a tree, and tells apart the options that choose tests."""

import contextlib
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from posixpath import basename, commonpath, dirname, join, normpath
from typing import Protocol

from knockon.codemap.modules import folders_above
from knockon.project.settings_files import UnreadableError, ini_of, table, toml_of
from knockon.schemas.tree import Tree
from knockon.text import as_text

_OWN_FILES = ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini")
# In pytest's order of preference, each with the section that holds the settings.
CONFIGS = {
    **dict.fromkeys(_OWN_FILES, "pytest"),
    "pyproject.toml": "tool.pytest",
    "tox.ini": "pytest",
    "setup.cfg": "tool:pytest",
}
# The settings that choose tests, with pytest's defaults.
CHOOSING = {
    "testpaths": "",
    "norecursedirs": "*.egg .* _darcs build CVS dist node_modules venv {arch}",
    "python_files": "test_*.py *_test.py",
    "python_classes": "Test",
    "python_functions": "test",
}
_FILTERS = ("-k", "-m", "--deselect", "--ignore", "--ignore-glob", "--doctest-glob")
_WITHOUT_VALUE = ("--strict", "--no-", "--disable-", "--doctest-modules", "--verbose", "--quiet")


class Files(Protocol):
    """A tree whose files can be read."""

    @property
    def tree(self) -> Tree: ...

    def read(self, path: str) -> bytes: ...


@dataclass(frozen=True, slots=True)
class PytestConfig:
    """The configuration file that pytest picks, with its settings."""

    path: str = ""
    """Empty where there is none."""
    settings: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def folder(self) -> str:
        return dirname(self.path)

    def get(self, name: str) -> tuple[str, ...]:
        return self.settings.get(name, tuple(CHOOSING.get(name, "").split()))


@dataclass(frozen=True, slots=True)
class PytestOptions:
    """pytest's arguments, sorted by what they do."""

    filters: list[tuple[str, str]] = field(default_factory=list)
    """The options that choose among tests, each with its value."""
    paths: list[str] = field(default_factory=list)
    config: str = ""
    others: list[str] = field(default_factory=list)


def options_in(files: Files, cwd: str, words: Sequence[str]) -> PytestOptions:
    """A bare word counts as a path if it exists and cannot be the value of an unknown option."""

    def exists(word: str) -> bool:
        path = tree_path(cwd, word)
        return not path or path in files.tree

    options = PytestOptions()
    rest = list(reversed(words))
    may_be_value = False
    while rest:
        word = rest.pop()
        name, joined, value = word.partition("=")
        if word[:2] in ("-k", "-m", "-c") and word[2:]:
            name, joined, value = word[:2], "=", word[2:].removeprefix("=")
        if name in (*_FILTERS, "-c", "--config-file"):
            value = value if joined or not rest else rest.pop()
            if name in _FILTERS:
                options.filters.append((name, value))
            else:
                options = replace(options, config=value)
            may_be_value = False
        elif word[:1] != "-" and not may_be_value and exists(word):
            options.paths.append(word)
        else:
            options.others.append(word)
            is_long = word.startswith("--") and not word.startswith(_WITHOUT_VALUE)
            may_be_value = (is_long and not joined) or word in ("-p", "-o", "-W", "-n", "-r")
    return options


def spelled(filters: Sequence[tuple[str, str]]) -> list[str]:
    return [word for pair in filters for word in pair]


def tree_path(cwd: str, argument: str) -> str:
    """The tree's name for a path that pytest is given in the folder `cwd`."""
    path = normpath(join(cwd, argument.partition("::")[0]))
    return "" if path == "." else path


def config_in(files: Files, folder: str) -> str | None:
    for name in CONFIGS:
        path = join(folder, name)
        if _is_file(files, path) and is_pytest_config(name, as_text(files.read(path))):
            return path
    return None


def config_for(files: Files, cwd: str, args: Sequence[str] = ()) -> PytestConfig:
    """The file that pytest would pick when started in `cwd`. A broken one has no settings."""
    options = options_in(files, cwd, args)
    start = commonpath([tree_path(cwd, path) for path in options.paths] or [cwd])
    found = (config_in(files, folder) for folder in (start, *folders_above(start)))
    path = tree_path(cwd, options.config) if options.config else next(filter(None, found), "")
    if not _is_file(files, path):
        return PytestConfig()
    try:
        return PytestConfig(path, read_settings(basename(path), as_text(files.read(path))))
    except UnreadableError:
        return PytestConfig(path)


def is_pytest_config(name: str, text: str) -> bool:
    """Whether pytest would settle on this one of `CONFIGS`. Its own files need no section."""
    closing = "" if name.endswith(".toml") else "]"
    return name in _OWN_FILES or f"[{CONFIGS[name]}{closing}" in text


@lru_cache(maxsize=64)
def read_settings(name: str, text: str) -> Mapping[str, tuple[str, ...]]:
    """Each setting in a file of this name, as words. Raises `UnreadableError`."""
    if name.endswith(".toml"):
        section = table(toml_of(text), *CONFIGS.get(name, "tool.pytest").split("."))
        section = table(section, "ini_options") or section
    else:
        section = table(ini_of(text), "tool:pytest" if name.endswith(".cfg") else "pytest")
    settings = {}
    for key, value in section.items():
        with contextlib.suppress(ValueError):  # An unclosed quote spoils only its own setting.
            words = value if isinstance(value, list) else shlex.split(str(value))
            settings[key] = tuple(map(str, words))
    return settings


def _is_file(files: Files, path: str) -> bool:
    return path in files.tree and files.tree[path].kind == "file"
