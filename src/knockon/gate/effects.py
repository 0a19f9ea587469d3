"""What one part of a call would do: a simple command, a redirect, or a tool's own work."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from knockon.schemas.calls import Draft
from knockon.shell.model import Call

How: TypeAlias = Literal["delete", "move", "empty", "overwrite", "edit", "append", "chmod"]
Selection: TypeAlias = Literal["all", "tracked", "untracked", "ignored", "untracked or ignored"]


@dataclass(frozen=True, slots=True)
class Touch:
    path: str
    """Absolute or from the call's folder. It may be a pattern."""
    how: How
    recursive: bool = False
    draft: Draft | None = None
    only: Selection = "all"
    """Which files below it git would pick. Git itself leaves `.git` alone."""
    excludes: tuple[str, ...] = ()
    """Ignore patterns from git's command line."""
    shallow: bool = False
    """Git stays out of folders in which it tracks nothing."""


@dataclass(frozen=True, slots=True)
class Concern:
    decision: Literal["ask", "deny"]
    would: str
    """Completes "It would …"."""
    path: str = ""
    """Absolute, if it is about one."""
    firm: bool = False
    """No rule lifts it, though it only asks."""
    reversible: bool = False
    """It is worth a question although undo can take it back."""


@dataclass(slots=True)
class Effects:
    call: Call
    program: str = ""
    opaque: bool = False
    touches: list[Touch] = field(default_factory=list)
    concerns: list[Concern] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)
    """Shell text that it plainly runs in turn."""
    named: list[str] = field(default_factory=list)
    """Paths given to a tool that may or may not change them. Only the operator's rules care."""

    def touch(
        self, path: str, how: How, *, recursive: bool = False, draft: Draft | None = None
    ) -> None:
        if path:
            self.touches.append(Touch(path, how, recursive, draft))

    def apply(self, draft: Draft) -> None:
        if draft.delete or draft.moved_to:
            self.touch(
                draft.path, "move" if draft.moved_to else "delete", recursive=True, draft=draft
            )
            self.touch(draft.moved_to, "overwrite")
        elif draft.content is not None:
            self.touch(draft.path, "overwrite", draft=draft)
        else:
            appends = draft.swaps and not any(swap.old for swap in draft.swaps)
            self.touch(draft.path, "append" if appends else "edit", draft=draft)

    def ask(self, would: str) -> None:
        self.concerns.append(Concern("ask", would))

    def deny(self, would: str) -> None:
        self.concerns.append(Concern("deny", would))
