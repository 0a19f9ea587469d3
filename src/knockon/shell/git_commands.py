"""The git commands that a call's input spells out, and what each does to the working tree.

They are found in the text, and not by `reader.py`, because a recorded input may be cut short, or
be a program or JSON that holds the command in a string. One that is only mentioned counts too.
"""

import re
from dataclasses import dataclass

from knockon.shell.options import read_options

GLOBAL_OPTIONS = "-C -c --git-dir --work-tree"
"""Those that come before the verb and take a value."""
_AFTER_GIT = re.compile(r"\bgit\s(?=([^;&|\n]{1,300}))")
_WORD = re.compile(r""""[^"]*"|'[^']*'|>|[^\s"'`()>]+""")


@dataclass(frozen=True, slots=True)
class GitCommand:
    """One use of git. A redirect is among its arguments."""

    verb: str
    arguments: tuple[str, ...]

    def is_one_of(self, verb: str, *forms: str) -> bool:
        """Whether it is `verb` with one of these as its first argument."""
        return self.verb == verb and bool(self.arguments) and self.arguments[0] in forms

    @property
    def pops(self) -> bool:
        return self.is_one_of("stash", "pop", "apply")

    @property
    def stashes(self) -> bool:
        is_other_form = self.pops or self.is_one_of("stash", "branch", "list", "show")
        return self.verb == "stash" and not is_other_form

    @property
    def moves_head(self) -> bool:
        return self.verb in ("merge", "pull", "rebase", "switch")

    @property
    def may_leave_branch(self) -> bool:
        """A new branch takes the work along."""
        is_of_files = self.is_one_of("checkout", "--")
        return self.verb in ("checkout", "switch") and not (self._makes_branch or is_of_files)

    @property
    def squashed_branch(self) -> str | None:
        if self.verb not in ("merge", "pull") or "--squash" not in self.arguments:
            return None
        if self.verb == "pull":
            return "FETCH_HEAD"
        return read_options(self.arguments, "-m -s -X").operand(0)

    @property
    def brings_back(self) -> bool:
        """Whether it may take lines away, or bring some that were written before."""
        match self.verb:
            case "stash":
                return not self.is_one_of("stash", "list", "show")
            case "checkout":
                return not self._makes_branch
            case "show":
                return ">" in self.arguments and ":" in read_options(self.arguments).operand(0)
            case "reset" | "restore" | "revert" | "cherry-pick" | "am":
                return True
        return self.squashed_branch is not None

    @property
    def _makes_branch(self) -> bool:
        return read_options(self.arguments, stop=True).has("-b -B -c -C")


def git_commands(text: str) -> list[GitCommand]:
    commands = []
    for rest in _AFTER_GIT.findall(text):
        words = [word.strip("'\"") for word in _WORD.findall(rest)]
        operands = read_options(words, GLOBAL_OPTIONS, stop=True).operands
        if operands:
            commands.append(GitCommand(operands[0], tuple(operands[1:])))
    return commands
