"""Which lines a snapshot changed, as hashes, so that blame needs no file's content.

Blank lines are left out, and positions count the others from 0.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from knockon.schemas.observations import fingerprint

HASH_CHARS = 8
HIDDEN = "-" * HASH_CHARS
"""Stands in for the hash of a line that holds a secret."""

Manner: TypeAlias = Literal["action", "external", "git", "undo"]
"""`git`: by a command such as `git stash pop`, which brings lines that were written before."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Splice:
    """One run of changed lines. Each string is line hashes, end to end."""

    start: int
    """In the file before."""
    removed: int = 0
    added: str = ""
    above: str = ""
    below: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Carry:
    """Added lines that were only moved or reformatted. One that joins several has one for each."""

    start: int
    """In the file after."""
    count: int
    source: int
    """Where they began, in the file before."""
    path: str = ""
    """The file that they came from, if it is another."""


@dataclass(frozen=True, slots=True, kw_only=True)
class FileEdit:
    """What one snapshot did to the lines of one file."""

    path: str
    """From the top of the repository."""
    before: str
    after: str
    """A digest of all the lines' hashes."""
    length: int
    """How many lines there were before."""
    splices: tuple[Splice, ...] = ()
    carries: tuple[Carry, ...] = ()
    repeated: str = ""
    """The hashes of those added lines that the file has more than once."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Authorship:
    """Who changed which lines in one snapshot. One that changed many files has several."""

    snapshot: int
    actions: tuple[str, ...]
    """With several, it could have been any of them."""
    manner: Manner = "action"
    undoes: str | None = None
    also_undoes: tuple[str, ...] = ()
    repository: str = ""
    folder: str = ""
    """Where the workspace lies in it, with a slash at the end; empty at its top."""
    began: float
    """The earliest time at which these lines can have been written."""
    commit: str = ""
    """HEAD at that time."""
    commit_after: str = ""
    git_moved: bool = False
    """Git did something since the snapshot before, if only a stash."""
    files: tuple[FileEdit, ...] = ()

    @property
    def undone(self) -> tuple[str, ...]:
        return (self.undoes, *self.also_undoes) if self.undoes else ()


def name_key(path: str) -> str:
    """What a file is indexed by: its last part, which is all that a deployed copy must share."""
    return fingerprint(path.replace("\\", "/").rpartition("/")[2])
