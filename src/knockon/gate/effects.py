"""What one part of a call would do: a simple command, a redirect, or a tool's own work."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from knockon.schemas.calls import Draft
from knockon.shell.model import ShellCall

How: TypeAlias = Literal["delete", "move", "empty", "overwrite", "edit", "append", "chmod"]
Selection: TypeAlias = Literal["all", "tracked", "untracked", "ignored", "untracked or ignored"]


@dataclass(frozen=True, slots=True)
class Touch:
    """One change to a path or a pattern, which is absolute or from the call's folder."""

    path: str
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
    """A reason to ask about a call, or to deny it."""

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
    """The changes and concerns that have been found in one part of a call."""

    call: ShellCall
    program: str = ""
    opaque: bool = False
    touches: list[Touch] = field(default_factory=list)
    concerns: list[Concern] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)
    """Shell text that it plainly runs in turn."""
    named: list[str] = field(default_factory=list)
    """Paths given to a tool that may or may not change them. Only the operator's rules care."""

    def add(self, touch: Touch) -> None:
        self.touches.append(touch)

    def touch(
        self, path: str, how: How, *, recursive: bool = False, draft: Draft | None = None
    ) -> None:
        if path:
            self.add(Touch(path, how, recursive, draft))

    def apply(self, draft: Draft) -> None:
        if draft.delete or draft.moved_to:
            how: How = "move" if draft.moved_to else "delete"
            self.touch(draft.path, how, recursive=True, draft=draft)
            self.touch(draft.moved_to, "overwrite")
        elif draft.content is not None:
            self.touch(draft.path, "overwrite", draft=draft)
        else:
            appends = draft.swaps and not any(swap.old for swap in draft.swaps)
            self.touch(draft.path, "append" if appends else "edit", draft=draft)

    def may_write_anywhere(self) -> None:
        """It may change more than `touches` says."""
        self.opaque = True

    def may_change(self, paths: Iterable[str]) -> None:
        self.named += paths

    def forget_named(self) -> None:
        self.named.clear()

    def keep_first(self, paths: int) -> None:
        del self.touches[paths:], self.named[paths:]

    def writes_only(self, paths: Iterable[str]) -> None:
        """The caller declared its files, which says nothing of a database or a service."""
        self.opaque = False
        self.forget_named()
        touched = {os.path.join(self.call.cwd, touch.path) for touch in self.touches}
        for path in paths:
            if os.path.join(self.call.cwd, path) not in touched:
                self.touch(path, "overwrite")

    def read_as(self, call: ShellCall, program: str) -> None:
        """The command comes to the same as `call`, as `git -C x status` to `git status` in `x`."""
        self.call, self.program = call, program

    def runs(self, commands: Iterable[str]) -> None:
        self.commands += commands

    def ask(self, would: str, *, firm: bool = False) -> None:
        self.concerns.append(Concern("ask", would, firm=firm))

    def deny(self, would: str) -> None:
        self.concerns.append(Concern("deny", would))
