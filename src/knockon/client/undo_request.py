"""What an undo is asked to take back, as the commands, the tools and the daemon all name it."""

import os
import shlex
from dataclasses import asdict, dataclass
from typing import Any

from knockon.errors import KnockonError

LAST = "last"


@dataclass(frozen=True, slots=True, kw_only=True)
class UndoRequest:
    """A request to take back an action, a prompt, a session, or the work since an action."""

    action: str = ""
    """An action's id, or a finding's for only its guilty hunks."""
    prompt: str = ""
    """An id, or `last`."""
    session: str = ""
    since: str = ""
    also: tuple[str, ...] = ()
    """More actions, such as later ones that are in the way."""
    paths: tuple[str, ...] = ()
    """Only these files and folders, from the top of the workspace."""
    force: bool = False
    """Also take back changes whose owner or earlier state is in doubt."""

    def check(self) -> None:
        session = "" if self.prompt == LAST else self.session
        if sum(map(bool, (self.action, self.prompt, session, self.since))) != 1:
            raise KnockonError(
                "Say what to undo, in one way: an action, a prompt, a session, or the action "
                "since which to undo. `knockon log` lists them."
            )

    @property
    def subject(self) -> str:
        """Its name in a sentence."""
        if self.prompt:
            name = f"prompt {self.prompt}"
        elif self.session:
            name = f"session {self.session}"
        elif self.since:
            name = f"the work since {self.since}"
        else:
            name = self.action
        return f"{name} with {', '.join(self.also)}" if self.also else name

    def arguments(self) -> dict[str, Any]:
        """The fields that are set."""
        return {name: value for name, value in asdict(self).items() if value}

    def command(self, folder: str = "") -> str:
        """The shell command that makes this request. `folder` is the value of its `-C`."""
        words = ["knockon", "undo", self.action]
        options = [("--prompt", self.prompt), ("--session", self.session), ("--since", self.since)]
        options += [("--also", action) for action in self.also]
        options += [("--path", path) for path in self.paths]
        for flag, value in [*options, ("-C", folder)]:
            if value:
                words += [flag, value]
        if self.force:
            words.append("--force")
        return " ".join(_quoted(word) for word in words if word)


def _quoted(word: str) -> str:
    """A name that a terminal cannot show is spelled out in a way that the shell reads back."""
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"
