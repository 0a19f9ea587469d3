"""The state of a shell, and the simple commands that a walk finds."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from tree_sitter import Node

from knockon.adaptation.shell.marks import UNKNOWN
from knockon.adaptation.shell.syntax import Script

Argv: TypeAlias = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Elsewhere:
    """Another machine, or a container."""

    name: str
    mounts: tuple[tuple[str, str], ...] | None = None
    """For a new container, where only these outlive it: each folder inside, and what it shows."""


@dataclass(frozen=True, slots=True)
class Redirect:
    path: str
    text: str
    append: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Call:
    """A simple command without its wrappers. Any text in it may hold `marks`."""

    argv: Argv
    """The program is named without its folder. Empty for a bare redirect."""
    cwd: str
    source: str
    stdin: str = ""
    code: str = ""
    """What the file that it runs holds, if an earlier command wrote that."""
    env: Mapping[str, str] = field(default_factory=dict)
    wrappers: tuple[Argv, ...] = ()
    elsewhere: Elsewhere | None = None
    redirect: Redirect | None = None
    """If set, this stands for the command's redirect and not for the command."""
    guessed: bool = False
    """It was read out of text that does not parse."""

    @property
    def program(self) -> str:
        return self.argv[0] if self.argv else ""


@dataclass(slots=True, kw_only=True)
class Scope:
    cwd: str
    variables: dict[str, str] = field(default_factory=dict)
    functions: dict[str, tuple[Script, Node]] = field(default_factory=dict)
    arguments: Argv | None = None
    """From `$0` on."""
    folders: Argv = ()
    """Left by `pushd`."""
    elsewhere: Elsewhere | None = None
    wrappers: tuple[Argv, ...] = ()

    def fork(self) -> "Scope":
        return replace(self, variables=dict(self.variables), functions=dict(self.functions))

    def join(self, branches: list["Scope"]) -> None:
        """Take on what holds whichever of `branches` ran."""
        folders = {branch.cwd for branch in branches}
        self.cwd = folders.pop() if len(folders) == 1 else UNKNOWN
        merged: dict[str, str] = {}
        for branch in branches:
            self.functions |= branch.functions
            for name, value in branch.variables.items():
                merged[name] = value if merged.get(name, value) == value else UNKNOWN
        self.variables = merged


def locate(cwd: str, path: str) -> str:
    """By text alone, as `cd` does it."""
    if path.startswith(UNKNOWN):
        return UNKNOWN
    joined = posixpath.join(cwd, path)
    return joined if UNKNOWN in joined else posixpath.normpath(joined).replace("//", "/")
