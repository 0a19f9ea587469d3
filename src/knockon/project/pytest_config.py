"""Reads pytest's configuration from a tree, and tells apart the options that choose tests."""

import configparser
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from posixpath import basename, commonpath, dirname, join, normpath
from typing import Protocol

from knockon.codemap.modules import folders_above
from knockon.schemas.toml import read_toml
from knockon.schemas.tree import Tree
from knockon.text import as_text

# In pytest's order of preference, each with the text that makes it count.
CONFIGS = {
    **dict.fromkeys(["pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"], b""),
    "pyproject.toml": b"[tool.pytest",
    "tox.ini": b"[pytest]",
    "setup.cfg": b"[tool:pytest]",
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
    @property
    def tree(self) -> Tree: ...

    def read(self, path: str) -> bytes: ...


@dataclass(frozen=True, slots=True)
class PytestConfig:
    path: str = ""
    """Empty where there is none."""
    settings: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def folder(self) -> str:
        return dirname(self.path)

    def get(self, name: str) -> tuple[str, ...]:
        return self.settings.get(name, tuple(CHOOSING.get(name, "").split()))


@dataclass(slots=True)
class Options:
    filters: list[tuple[str, str]] = field(default_factory=list)
    """The options that choose among tests, each with its value."""
    paths: list[str] = field(default_factory=list)
    config: str = ""
    others: list[str] = field(default_factory=list)


def split_options(words: Sequence[str], exists: Callable[[str], bool]) -> Options:
    """A bare word counts as a path if it `exists` and cannot be the value of an unknown option."""
    options, rest, may_be_value = Options(), list(reversed(words)), False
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
                options.config = value
            may_be_value = False
        elif word[:1] != "-" and not may_be_value and exists(word.partition("::")[0]):
            options.paths.append(word)
        else:
            options.others.append(word)
            is_long = word.startswith("--") and not word.startswith(_WITHOUT_VALUE)
            may_be_value = (is_long and not joined) or word in ("-p", "-o", "-W", "-n", "-r")
    return options


def spelled(filters: Sequence[tuple[str, str]]) -> list[str]:
    return [word for pair in filters for word in pair]


def place(home: str, argument: str) -> str:
    """The tree's name for a path that pytest is given in the folder `home`."""
    path = normpath(join(home, argument.partition("::")[0]))
    return "" if path == "." else path


def options_in(files: Files, home: str, words: Sequence[str]) -> Options:
    return split_options(words, lambda word: not (path := place(home, word)) or path in files.tree)


def config_in(files: Files, folder: str) -> str | None:
    for name, section in CONFIGS.items():
        entry = files.tree.get(path := join(folder, name))
        if entry and entry.kind == "file" and section in files.read(path):
            return path
    return None


def config_for(files: Files, home: str, args: Sequence[str] = ()) -> PytestConfig:
    """The file that pytest would pick when started in `home`. A broken one has no settings."""
    options = options_in(files, home, args)
    start = commonpath([place(home, path) for path in options.paths] or [home])
    found = (config_in(files, folder) for folder in (start, *folders_above(start)))
    path = place(home, options.config) if options.config else next(filter(None, found), "")
    if path not in files.tree or files.tree[path].kind != "file":
        return PytestConfig()
    return PytestConfig(path, _settings(basename(path), files.read(path)))


@lru_cache(maxsize=64)
def _settings(name: str, content: bytes) -> Mapping[str, tuple[str, ...]]:
    text = as_text(content)
    try:
        if name.endswith(".toml"):
            whole = read_toml(text)
            table = whole.get("tool", whole)["pytest"]
            table = table.get("ini_options", table)
        else:
            parser = configparser.RawConfigParser(strict=False)
            parser.read_string(text)
            table = parser["tool:pytest" if name.endswith(".cfg") else "pytest"]
        return {
            key: tuple(map(str, value) if isinstance(value, list) else shlex.split(str(value)))
            for key, value in table.items()
            if key == "addopts" or key in CHOOSING
        }
    except (ValueError, LookupError, TypeError, AttributeError, configparser.Error):
        return {}
