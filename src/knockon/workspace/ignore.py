"""Gitignore-style patterns, and what git ignores or tracks in a workspace."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from knockon.errors import KnockonError
from knockon.files import status_of
from knockon.text import as_text
from knockon.workspace.git.repository import Repository, read_text, run_git

_Rules = list[tuple[str, GitIgnoreSpec]]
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
def parse_rules(text: str) -> GitIgnoreSpec:
    """The rules of one ignore file."""
    usable = []
    for line in text.splitlines():
        with suppress(ValueError, re.error):  # Git passes over a bad line too.
            GitIgnoreSpec.from_lines([line])
            usable.append(line)
    return GitIgnoreSpec.from_lines(usable)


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
        ending = "/" if folder else ""
        for base, rules in reversed(self._rules_in(parent)):  # The nearest file decides.
            verdict = rules.check_file(path[len(base) :].lstrip("/") + ending).include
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
        self._tracked: dict[str, tuple[tuple[int, int], bool]] = {}

    def ignored(self, path: str, *, folder: bool = False) -> bool:
        """Whether a rule covers `path` and git tracks nothing there."""
        return self.covers(path, folder=folder) and not self.tracked(path)

    def covers(self, path: str, *, folder: bool = False) -> bool:
        """Whether a rule covers `path`. Unlike `ignored`, it starts no process for each path."""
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
        index = status_of(repository.private / "index")
        if index is None:
            return False
        stamp = (index.st_ino, index.st_ctime_ns)
        known = self._tracked.get(path)
        if known is None or known[0] != stamp:
            listed = repository.ask("ls-files", "--", os.path.relpath(target, repository.top))
            known = self._tracked[path] = (stamp, bool(listed))
        return known[1]

    @cached_property
    def _personal_rules(self) -> Path:
        if configured := run_git(self._root, "config", "--path", "core.excludesFile"):
            return self._root / os.fsdecode(configured).strip()
        config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        return Path(config, "git/ignore")


def _read(file: Path) -> str:
    return as_text(os.fsencode(read_text(file)), errors="surrogateescape")
