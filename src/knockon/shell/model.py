"""The state of a shell, and the simple commands that the reader finds.

Text that is known only when a command runs is a placeholder, such as `UNKNOWN`. Placeholders are
Unicode noncharacters, so they pass through variables, pipes and nested shells as other text does.
"""

import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from tree_sitter import Node

from knockon.shell.limits import MAX_STATES
from knockon.shell.options import read_options
from knockon.shell.parsing import Script

Argv: TypeAlias = tuple[str, ...]

UNKNOWN = "\ufdd0"
SOME = "\ufdd1"
"""Part of one name, such as a number or a date: never empty, never with a slash."""
BELOW = "\ufdd2"
"""As a path's component: any depth of folders."""
DOWNLOADED = "\ufdd3"
DAEMON = "\ufdd4"
"""A list of processes that has Knockon's daemon in it."""
TEMPORARY = "\ufdd5"
"""The name that `mktemp` chose."""
ENCODED = "\ufdd6"
"""The output of a decoder such as `base64 -d`."""
BREAK = "\ufdd7"
"""Between the items of an array."""

_ANY = re.compile("[\ufdd0-\ufdd7]")
UNKNOWNS = re.compile(f"[{UNKNOWN}{DOWNLOADED}{DAEMON}{ENCODED}]+")


@dataclass(frozen=True, slots=True)
class RemoteHost:
    """Another machine, or a container."""

    name: str
    mounts: tuple[tuple[str, str], ...] | None = None
    """For a new container, where only these outlive it: each folder inside, and what it shows."""


@dataclass(frozen=True, slots=True)
class Redirect:
    """Output that is sent to a file."""

    path: str
    text: str
    append: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class ShellCall:
    """A simple command without its wrappers. Any text in it may hold placeholders."""

    argv: Argv
    """The program is named without its folder. Empty for a bare redirect."""
    cwd: str
    source: str
    typed: str = ""
    """The program as it was written, with its folder."""
    stdin: str = ""
    code: str = ""
    """What the file that it runs holds, if an earlier command wrote that."""
    env: Mapping[str, str] = field(default_factory=dict)
    wrappers: tuple[Argv, ...] = ()
    elsewhere: RemoteHost | None = None
    redirect: Redirect | None = None
    """If set, this stands for the command's redirect and not for the command."""
    guessed: bool = False
    """It was read out of text that does not parse."""
    doubtful: bool = False
    """It is one of several readings of a command, which differ by the branch taken before it."""

    @property
    def program(self) -> str:
        return self.argv[0] if self.argv else ""


class BranchState(NamedTuple):
    """The part of a `Scope` that may differ by the branch taken."""

    cwd: str
    variables: Mapping[str, str]
    folders: Argv


@dataclass(slots=True, kw_only=True)
class Scope:
    """What one shell knows at one point in its script."""

    cwd: str
    variables: dict[str, str] = field(default_factory=dict)
    functions: dict[str, tuple[Script, Node]] = field(default_factory=dict)
    arguments: Argv | None = None
    """From `$0` on."""
    folders: Argv = ()
    """Left by `pushd`."""
    elsewhere: RemoteHost | None = None
    wrappers: tuple[Argv, ...] = ()
    others: tuple[BranchState, ...] = ()
    """What the shell may be like instead, had other branches been taken."""

    @property
    def states(self) -> tuple[BranchState, ...]:
        return (BranchState(self.cwd, self.variables, self.folders), *self.others)

    def fork(self) -> "Scope":
        return replace(self, variables=dict(self.variables), functions=dict(self.functions))

    def split(self) -> list["Scope"]:
        """A fork for each of its states."""
        return [
            replace(self.fork(), cwd=cwd, variables=dict(variables), folders=folders, others=())
            for cwd, variables, folders in self.states
        ]

    def rejoin(self, forks: list["Scope"]) -> None:
        """End a `split`. The forks ran the same commands, so they agree on the arguments."""
        self.join(forks)
        self.arguments = forks[0].arguments

    def run_function(self, argv: Argv, run: Callable[[Script, Node], str]) -> str:
        """`run` the body of the function that `argv` names, with `argv` as the arguments."""
        outer, self.arguments = self.arguments, argv
        output = run(*self.functions[argv[0]])
        self.arguments = outer
        return output

    def run_builtin(self, argv: Argv, stdin: str) -> bool:
        """Apply a command that changes only the shell. False for any other."""
        name = argv[0] if argv else ""
        if name == "popd":
            self._change_folder(self.folders[-1] if self.folders else UNKNOWN)
            self.folders = self.folders[:-1]
        elif name in ("cd", "pushd"):
            if name == "pushd":
                self.folders = (*self.folders, self.cwd)
            operands = read_options(argv[1:]).operands
            self._change_folder(operands[0] if operands else self.variables.get("HOME", UNKNOWN))
        elif name in ("read", "mapfile", "readarray"):
            names = read_options(argv[1:], "-d -p -n -u").operands or ["REPLY"]
            whole = len(names) == 1 and 0 < len(stdin) < 100_000
            value = BREAK.join(stdin.splitlines()) if whole else derived(stdin)
            self.variables.update(dict.fromkeys(names, value))
        elif name == "shift":
            self.arguments = self.arguments and self.arguments[:1] + self.arguments[2:]
        elif name == "set" and "--" in argv:
            self.arguments = argv[argv.index("--") :]
        else:
            return False
        return True

    def _change_folder(self, target: str) -> None:
        if target == "-":
            target = self.variables.get("OLDPWD", UNKNOWN)
        self.variables["OLDPWD"] = self.cwd
        self.cwd = locate(self.cwd, target)

    def assign(self, name: str, value: str) -> None:
        self.variables[name] = value
        self.others = tuple(s._replace(variables={**s.variables, name: value}) for s in self.others)

    def join(self, branches: list["Scope"]) -> None:
        """Take on each state that `branches` end in or, if those are many, what they share."""
        states: list[BranchState] = []
        for branch in branches:
            self.functions |= branch.functions
            states += (state for state in branch.states if state not in states[: MAX_STATES + 1])
        first, *others = states if len(states) <= MAX_STATES else [_shared(states)]
        self.cwd, self.variables, self.folders = first.cwd, dict(first.variables), first.folders
        self.others = tuple(others)


def _shared(states: list[BranchState]) -> BranchState:
    variables: dict[str, str] = {}
    for state in states:
        for name, value in state.variables.items():
            variables[name] = value if variables.get(name, value) == value else UNKNOWN
    cwd, _, folders = states[0]
    return BranchState(
        cwd if all(state.cwd == cwd for state in states) else UNKNOWN,
        variables,
        folders if all(state.folders == folders for state in states) else (),
    )


def locate(cwd: str, path: str) -> str:
    """`path` as seen from `cwd`, without resolving links, as `cd` does it."""
    if path.startswith(UNKNOWN):
        return UNKNOWN
    joined = posixpath.join(cwd, path)
    return joined if UNKNOWN in joined else posixpath.normpath(joined).replace("//", "/")


def exact(text: str) -> bool:
    return text.isascii() or not _ANY.search(text)


def unknown(text: str) -> bool:
    return UNKNOWN in text or DOWNLOADED in text or DAEMON in text or ENCODED in text


def derived(text: str) -> str:
    """Unknown text that was made from `text`, and so comes from where that did."""
    return next((each for each in (DOWNLOADED, DAEMON, ENCODED) if each in text), UNKNOWN)


def legible(text: str) -> str:
    return _ANY.sub("…", text.replace(BELOW, "**"))
