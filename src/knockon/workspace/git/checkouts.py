"""A checkout that is under way, and what it has written so far.

Git moves HEAD last, so until then the reflog does not tell its files from anybody's work.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from knockon.schemas.tree import Change, Entry
from knockon.shell.git_commands import GLOBAL_OPTIONS
from knockon.shell.options import read_options
from knockon.workspace.blobs.blobs import Blobs
from knockon.workspace.blobs.in_git import object_name
from knockon.workspace.git.arrivals import stored_forms
from knockon.workspace.git.repository import Repository, run_git

_VERBS = frozenset({"checkout", "switch", "pull", "merge", "rebase"})


@dataclass(frozen=True, slots=True)
class Checkout:
    """A git process that is bringing files into the working tree."""

    repository: Repository
    is_writing: bool
    """If not, it has written them and the index, and waits for a hook, a signature or an editor."""


def is_locked(repository: Repository) -> bool:
    return os.path.exists(f"{repository.private}/index.lock")


def is_alive(repository: Repository) -> bool:
    """Whether git is checking files out there. It looks at every process, which is slow.

    A lock alone does not show that: it is also held for a commit's editor, or left by a crash.
    """
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            is_checkout = process.name() == "git" and _verb(process.cmdline()) in _VERBS
            # Git goes to the top of the working tree before it does anything.
            if is_checkout and os.path.samefile(process.cwd(), repository.top):
                return True
    return False


def _verb(argv: Sequence[str]) -> str:
    return read_options(argv[1:], GLOBAL_OPTIONS, stop=True).operand(0)


def possibly_brought(
    checkout: Checkout, blobs: Blobs, commit: str, changes: Sequence[Change]
) -> list[Change]:
    """The changes that leave nothing but what git holds. `commit` is any of the repository's.

    Git deletes a file before it writes the new one, so a missing or an empty file counts too.
    """

    def names_of(entry: Entry) -> list[str]:
        return [object_name(form, like=commit) for form in stored_forms(entry, blobs)]

    written = {c.path: names_of(c.after) for c in changes if c.after and has_content(c.after)}
    held = checkout.repository.held(name for names in written.values() for name in names)
    return [c for c in changes if c.path not in written or not held.isdisjoint(written[c.path])]


def missing_files(root: Path) -> set[str]:
    """The files below `root` that the index has and the working tree lacks."""
    return set(os.fsdecode(run_git(root, "ls-files", "-z", "--deleted") or b"").split("\0"))


def has_content(entry: Entry | None) -> bool:
    return bool(entry and entry.blob and entry.size)
