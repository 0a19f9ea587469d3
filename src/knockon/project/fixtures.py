"""Tells which files are only input to tests, and so may be broken on purpose."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from functools import cache, partial
from posixpath import basename, dirname, join

from knockon.codemap.imports import closure
from knockon.codemap.modules import Modules, folders_above
from knockon.codemap.outline import Guard
from knockon.project.file_kinds import (
    fits_python_files,
    is_script_test,
    is_test_code,
    may_be_fixture,
)
from knockon.project.import_roots import all_runner_paths, folders_in
from knockon.project.pytest_config import config_for, options_in, tree_path
from knockon.project.roots import holds
from knockon.project.tree_view import Sources
from knockon.threads import giving_way

_DEFINES_FIXTURE = re.compile(rb"^@(pytest(_asyncio)?\.)?fixture\b", re.MULTILINE)
_COLLECT_IGNORE = re.compile(r"collect_ignore(?:_glob)?\b[^\[(\n]*[\[(]([^\])]*)")
_STRING = re.compile(r"""["']([^"'\n]+)["']""")


def without_fixtures(sources: Sources, paths: Iterable[str]) -> list[str]:
    asked = list(paths)
    fixtures = fixtures_among(sources, asked)
    return [path for path in asked if path not in fixtures]


def fixtures_among(sources: Sources, paths: Iterable[str]) -> set[str]:
    """Those that lie where tests keep their input, and that nothing imports or collects."""
    found = {path for path in giving_way(paths) if _is_candidate(sources, path)}
    if any(path.endswith(".py") for path in found):
        found -= _Loaded(sources).find()
    return found


def _is_candidate(sources: Sources, path: str) -> bool:
    if not may_be_fixture(path) or is_script_test(path):
        return False
    # A package ships its own `fixtures`, as a Django app does.
    owner, is_inside, _ = path.partition("/fixtures/")
    is_shipped = is_inside and f"{owner}/__init__.py" in sources.tree
    return not is_shipped or is_test_code(join(owner, "fixtures"))


class _Loaded:
    """Finds the Python files among the candidates that do run."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._text = cache(sources.text)
        self._config_for = cache(partial(config_for, sources))
        roots = (*folders_in(sources.tree, all_runner_paths(sources)), "")
        self._modules = Modules(sources.tree, roots, sources.codemap.outline)
        self._python = sources.paths(".py")
        self._candidates = {path for path in self._python if _is_candidate(sources, path)}
        self._folders_by_name: dict[str, set[str]] = defaultdict(set)
        """For each name that a candidate could be imported by, the folders that have it."""
        for path in self._candidates:
            for part in (path.removesuffix(".py"), *filter(None, folders_above(path))):
                self._folders_by_name[basename(part)].add(dirname(part))

    def find(self) -> set[str]:
        starts = [
            path
            for path in giving_way(self._python)
            if path not in self._candidates or self._is_collected(path) or self._is_plugin(path)
        ]
        return closure(starts, self._loaded_by)

    def _loaded_by(self, path: str) -> Iterator[str]:
        modules = self._modules
        if path in self._candidates:
            yield from modules.packages(path)
        outline = modules.outline(path)
        for wanted in outline.imports or outline.salvaged:
            is_near = wanted.level or wanted.module[0] in self._folders_by_name
            if not is_near or wanted.guard == Guard.EXPECTED:
                continue
            found = list(modules.files_run_by(path, wanted))
            if not (found or wanted.level) and self._edits_path(path):
                folders = sorted(self._folders_by_name[wanted.module[0]])
                loose = Modules(modules.tree, folders, self._sources.codemap.outline)
                found = list(loose.files_run_by("", wanted))
            yield from found

    def _edits_path(self, path: str) -> bool:
        files = (path, *self._modules.conftests(path))
        return any(self._modules.outline(file).edits_path for file in files)

    def _is_plugin(self, path: str) -> bool:
        """Whether `pytest_plugins` loads it. That list is often computed."""
        texts = map(self._text, self._modules.conftests(path))
        listing = "".join(text for text in texts if "pytest_plugins" in text)
        if not listing:
            return False
        name = ".".join(path.removesuffix(".py").split("/")[-2:])
        return name in listing or bool(_DEFINES_FIXTURE.search(self._sources.read(path)))

    def _is_collected(self, path: str) -> bool:
        outside = next(f for f in folders_above(path) if not may_be_fixture(join(f, "file")))
        config = self._config_for(outside)
        options = options_in(self._sources, config.folder, config.get("addopts"))
        patterns = ("conftest.py", *config.get("python_files"))
        is_named = fits_python_files(path, patterns)
        if not (is_named or "--doctest-modules" in options.others):
            return False
        tops = [tree_path(config.folder, each) for each in options.paths or config.get("testpaths")]
        if tops and not any(_is_under(top, path) for top in tops):
            return False
        for folder in filter(None, folders_above(path)):
            for pattern in config.get("norecursedirs"):
                if fnmatch(f"/{folder}", f"*/{pattern}") and folder not in tops:
                    return False
        ignores = (value for name, value in options.filters if name.startswith("--ignore"))
        ignored = [tree_path(config.folder, value) for value in ignores]
        for conftest in self._modules.conftests(path):
            lists = " ".join(_COLLECT_IGNORE.findall(self._text(conftest)))
            ignored += (tree_path(dirname(conftest), name) for name in _STRING.findall(lists))
        return not any(_is_under(pattern, path) for pattern in ignored)


def _is_under(pattern: str, path: str) -> bool:
    return holds(pattern, path) or fnmatch(path, pattern) or fnmatch(path, f"{pattern}/*")
