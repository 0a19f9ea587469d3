"""Gitignore-style patterns, and what git ignores or tracks in a workspace."""

import os
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from knockon.errors import KnockonError
from knockon.files import status_of
from knockon.text import as_text
from knockon.workspace.git.repository import Repository, read_text, run_git

_END = "\ue000"
"""Closes each pattern and each path. Left to itself, pathspec also matches a path's folders."""
_TRAILING_SPACES = re.compile(r"(?<!\\) +$")


@dataclass(frozen=True, slots=True)
class IgnoreRules:
    """The rules of one ignore file."""

    for_files: GitIgnoreSpec
    for_folders: GitIgnoreSpec

    def verdict(self, path: str, *, folder: bool) -> bool | None:
        """Whether the last rule that names this very path ignores it; `None` if none names it."""
        spec = self.for_folders if folder else self.for_files
        return spec.check_file(path + _END).include


_Rules = list[tuple[str, IgnoreRules]]
"""Ignore files with their folders, the outermost first."""


def compile_patterns(patterns: Iterable[str], *, setting: str) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(patterns)
    except (ValueError, re.error) as error:
        raise KnockonError(
            f"The setting {setting} holds a bad pattern ({error}). "
            "Write each one as a line of .gitignore."
        ) from error


@lru_cache(maxsize=256)
def parse_rules(text: str) -> IgnoreRules:
    for_files, for_folders = [], []
    for raw in text.split("\n"):
        line = _TRAILING_SPACES.sub("", raw.removesuffix("\r"))
        pattern = line.removesuffix("/")
        if pattern.removeprefix("!").rpartition("/")[2] == "**":
            pattern += "/*"
        with suppress(ValueError, re.error):  # Git passes over a bad line too.
            GitIgnoreSpec.from_lines([pattern, pattern + _END])
            for_folders.append(pattern + _END)
            if not line.endswith("/"):
                for_files.append(pattern + _END)
    return IgnoreRules(GitIgnoreSpec.from_lines(for_files), GitIgnoreSpec.from_lines(for_folders))


class IgnoreMatcher:
    """Git's verdict on the paths of one tree, by its ignore files. It remembers what it has read.

    `read` gives the text of a file in the tree, or nothing. `outer` holds the texts of the user's
    own ignore file and of `info/exclude`, in that order. Nothing at or above `within` is ignored.
    """

    def __init__(
        self, read: Callable[[str], str], outer: Iterable[str] = (), *, within: str = ""
    ) -> None:
        self._read = read
        self._rules = {"": self._with("", [], [*outer, read(".gitignore")])}
        self._folders = {within: False, "": False}

    def covers(self, path: str, *, folder: bool = False) -> bool:
        """Whether a rule covers `path`, or a folder above it."""
        if folder and path in self._folders:
            return self._folders[path]
        parent = path.rpartition("/")[0]
        is_covered = self.covers(parent, folder=True) or self._matches(parent, path, folder=folder)
        if folder:
            self._folders[path] = is_covered
        return is_covered

    def _matches(self, parent: str, path: str, *, folder: bool) -> bool:
        for base, rules in reversed(self._rules_in(parent)):  # The nearest file decides.
            verdict = rules.verdict(path[len(base) :].lstrip("/"), folder=folder)
            if verdict is not None:
                return verdict
        return False

    def _rules_in(self, folder: str) -> _Rules:
        if folder not in self._rules:
            above = self._rules_in(folder.rpartition("/")[0])
            self._rules[folder] = self._with(folder, above, [self._read(f"{folder}/.gitignore")])
        return self._rules[folder]

    @staticmethod
    def _with(folder: str, above: _Rules, texts: Iterable[str]) -> _Rules:
        return [*above, *((folder, parse_rules(text)) for text in texts if text.strip())]


class Ignores:
    """What git ignores or tracks in a workspace, as it is on disk now.

    Ignore files count even where there is no repository, as in a source release.
    """

    def __init__(self, root: Path) -> None:
        self._root = root

    def ignored(self, path: str, *, folder: bool = False) -> bool:
        """Whether a rule covers `path` and git tracks nothing there."""
        return self._covers(path, folder=folder) and not self.tracked(path)

    def _covers(self, path: str, *, folder: bool) -> bool:
        target = self._root / path
        if self._root.is_relative_to(target):
            return False
        repository = Repository.around(target.parent)
        top = repository.top if repository else self._root
        outer = (self._personal_rules, repository.common / "info/exclude") if repository else ()
        within = self._root.relative_to(top).as_posix() if self._root.is_relative_to(top) else ""
        matcher = IgnoreMatcher(lambda file: _read(top / file), map(_read, outer), within=within)
        return matcher.covers(target.relative_to(top).as_posix(), folder=folder)

    def tracked(self, path: str) -> bool:
        """Whether the index holds `path` or anything below it."""
        target = self._root / path
        repository = Repository.around(target if os.path.isdir(target) else target.parent)
        if repository is None:
            return False
        return _holds(_index_of(repository), os.path.relpath(target, repository.top))

    def tracked_among(self, paths: Iterable[str]) -> set[str]:
        """Those that the workspace's repository tracks. A clone that it ignores has no say."""
        repository = Repository.around(self._root)
        if repository is None:
            return set(filter(self.tracked, paths))
        index = _index_of(repository)
        folder = self._root.relative_to(repository.top)
        start = f"{folder.as_posix()}/" if folder.parts else ""
        return {path for path in paths if _holds(index, start + path)}

    @cached_property
    def _personal_rules(self) -> Path:
        if configured := run_git(self._root, "config", "--path", "core.excludesFile"):
            return self._root / os.fsdecode(configured).strip()
        config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        return Path(config, "git/ignore")


def _index_of(repository: Repository) -> Sequence[str]:
    """The paths that it and its submodules track, sorted."""
    index = status_of(repository.private / "index")
    return _list_index(repository, (index.st_ino, index.st_ctime_ns)) if index else ()


@lru_cache(maxsize=4)
def _list_index(repository: Repository, stamp: tuple[int, int]) -> Sequence[str]:
    listing = run_git(repository.top, "ls-files", "-z", "--recurse-submodules")
    if listing is None:  # A damaged submodule must not hide the rest.
        listing = run_git(repository.top, "ls-files", "-z") or b""
    return sorted(os.fsdecode(listing).split("\0")[:-1])


def _holds(index: Sequence[str], path: str) -> bool:
    """Whether `index` has that file, or one in that folder."""
    if path == ".":
        return bool(index)
    file, inner = bisect_left(index, path), bisect_left(index, f"{path}/")
    is_file = file < len(index) and index[file] == path
    return is_file or (inner < len(index) and index[inner].startswith(f"{path}/"))


def _read(file: Path) -> str:
    return as_text(os.fsencode(read_text(file)), errors="surrogateescape")
