"""Gitignore-style patterns, and what git ignores or tracks in a workspace."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from knockon.errors import KnockonError
from knockon.workspace.git.repository import Repository, read_text, run_git


def compile_patterns(patterns: Iterable[str], *, setting: str) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(patterns)
    except (ValueError, re.error) as error:
        raise KnockonError(
            f"The setting {setting} holds a bad pattern ({error}). "
            "Write each one as a line of .gitignore."
        ) from error


@lru_cache(maxsize=256)
def _parse(text: str) -> GitIgnoreSpec:
    usable = []
    for line in text.removeprefix("\ufeff").splitlines():
        with suppress(ValueError, re.error):  # Git passes over a bad line too.
            GitIgnoreSpec.from_lines([line])
            usable.append(line)
    return GitIgnoreSpec.from_lines(usable)


class Ignores:
    """Ignore files count even where there is no repository, as in a source release."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._tracked: dict[str, tuple[tuple[int, int], bool]] = {}

    def ignored(self, path: str, *, folder: bool = False) -> bool:
        """Whether a rule covers `path` and git tracks nothing there."""
        return self.covers(path, folder=folder) and not self.tracked(path)

    def covers(self, path: str, *, folder: bool = False) -> bool:
        """Whether a rule covers `path`. Unlike `ignored`, it starts no process for each path."""
        return self._covered(self._root / path, folder=folder)

    def tracked(self, path: str) -> bool:
        """Whether the index holds `path` or anything below it."""
        target = self._root / path
        repository = Repository.around(target if os.path.isdir(target) else target.parent)
        if repository is None:
            return False
        try:
            index = os.stat(repository.private / "index")
        except OSError:
            return False
        stamp = (index.st_ino, index.st_ctime_ns)
        known = self._tracked.get(path)
        if known is None or known[0] != stamp:
            listed = repository.ask("ls-files", "--", os.path.relpath(target, repository.top))
            known = self._tracked[path] = (stamp, bool(listed))
        return known[1]

    def _covered(self, target: Path, *, folder: bool) -> bool:
        repository = Repository.around(target.parent)
        current = top = repository.top if repository else self._root
        rules = []
        if repository:
            files = (self._personal_rules, repository.common / "info/exclude")
            rules = [(top, _parse(read_text(file))) for file in files]
        for name in target.relative_to(top).parts:
            rules.append((current, _parse(read_text(current / ".gitignore"))))
            current /= name
            if self._root.is_relative_to(current):
                continue
            ending = "/" if folder or current != target else ""
            verdicts = (
                spec.check_file(current.relative_to(base).as_posix() + ending).include
                for base, spec in reversed(rules)
            )
            if next((verdict for verdict in verdicts if verdict is not None), False):
                return True
        return False

    @cached_property
    def _personal_rules(self) -> Path:
        if configured := run_git(self._root, "config", "--path", "core.excludesFile"):
            return self._root / os.fsdecode(configured).strip()
        home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        return Path(home, "git/ignore")
