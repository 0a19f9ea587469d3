"""Finds the commits that have been made since some moment, in any worktree of a repository.

Merges are left out, since what they change is mostly the work of others.
"""

import os
import re
from collections.abc import Mapping
from contextlib import suppress

from knockon.workspace.git.repository import Repository

_MADE = re.compile(
    rb"^[0-9a-f]+ ([0-9a-f]+) [^\t\n]*\t"
    rb"(?:commit(?! \(merge\))|cherry-pick|revert|am\b|(?:pull|rebase)[^:\n]*\(continue\))",
    re.MULTILINE,
)


def reflog_sizes(repository: Repository) -> dict[str, int]:
    """The length in bytes of each worktree's reflog of HEAD, by its file."""
    files = [f"{repository.common}/logs/HEAD"]
    with suppress(OSError):
        linked = f"{repository.common}/worktrees"
        files += [f"{linked}/{name}/logs/HEAD" for name in os.listdir(linked)]
    sizes = {}
    for file in files:
        with suppress(OSError):
            sizes[file] = os.stat(file).st_size
    return sizes


def logged_between(before: Mapping[str, int], now: Mapping[str, int]) -> list[str]:
    """The commits that were made between two readings of `reflog_sizes`, oldest first."""
    made = []
    for file, size in now.items():
        start = before.get(file, 0)
        if size > start:
            with suppress(OSError), open(file, "rb") as log:
                log.seek(start)
                made += _MADE.findall(log.read(size - start))
    return [commit.decode() for commit in made]


def tips(repository: Repository) -> list[str]:
    return repository.ask("rev-list", "--no-walk", "--all").split()


def added_to(repository: Repository, earlier_tips: list[str]) -> list[str]:
    """The commits that only local branches have gained, oldest first. It needs no reflog."""
    excluded = "".join(f"^{tip}\n" for tip in earlier_tips)
    wanted = ("--reverse", "--no-merges", "--stdin", "--branches", "HEAD", "--not", "--remotes")
    return repository.ask("rev-list", *wanted, stdin=excluded).split()
