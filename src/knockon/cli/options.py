"""The options that several commands take. `-C` and `--json` go before or after any name."""

import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from knockon.cli.terminal import say, say_json
from knockon.client.connection import Connection
from knockon.client.state_folder import broker_login, find_history, find_workspace
from knockon.text import addressed


class Shared:
    """The values of `-C` and `--json`, and what depends on them."""

    def __init__(self) -> None:
        self.folder = Path()
        self.json = False

    def set_folder(self, folder: Path | None) -> None:
        self.folder = folder or self.folder

    def set_json(self, as_json: bool) -> None:
        self.json |= as_json

    def connection(self) -> Connection:
        return Connection(find_workspace(self.folder))

    def history(self) -> Connection:
        """For a command that only reads, and so works for a folder that is gone."""
        return Connection(find_history(self.folder))

    def command_line(self, *words: str) -> str:
        """A command of ours, as it has to be typed in the folder where this one was."""
        folder = [] if self.folder == Path() else ["-C", str(self.folder)]
        return shlex.join(["knockon", *folder, *words])

    def addressed(self, text: str) -> str:
        """The same for each command that a text has in backticks."""
        return text if self.folder == Path() else addressed(text, self.folder)

    def show(self, document: Any, form: str | Callable[[Any], None]) -> None:
        """Print the JSON, or else its form for people: a text, or a function that prints it."""
        if self.json:
            say_json(document)
        elif isinstance(form, str):
            say(form)
        else:
            form(document)


shared = Shared()


def hide_password(url: str | None) -> str | None:
    """Start this command again if its `--mqtt` has a password, which `ps` would show to everyone.

    The new process has the same id, and finds the password in its environment.
    """
    shown, login = broker_login(url or "")
    if not (url and login):
        return url
    forms = {url: shown, f"--mqtt={url}": f"--mqtt={shown}"}
    argv = list(sys.orig_argv)
    for at, word in enumerate(argv):
        if word in forms:
            argv[at] = forms[word]
            os.execve(sys.executable, [sys.executable, *argv[1:]], os.environ | login)
    return url


Http = Annotated[
    str | None, typer.Option(metavar="ADDR", help="Also listen on TCP: a port, or HOST:PORT.")
]
Mqtt = Annotated[
    str | None,
    typer.Option(
        metavar="URL", help="Publish to this broker: mqtt://HOST:PORT.", callback=hide_password
    ),
]
Fdb = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A FoundationDB cluster file, for the fleet.")
]


def network_flags(http: str | None, mqtt: str | None, fdb: Path | None) -> dict[str, str]:
    cluster_file = str((shared.folder / fdb).absolute()) if fdb else None
    given = {"http": http, "mqtt": mqtt, "fdb": cluster_file}
    return {name: value for name, value in given.items() if value is not None}


ModeOption = Annotated[
    Literal["observe", "advise", "enforce"] | None,
    typer.Option(
        help="observe: only record. advise (the default): tell the agent. "
        "enforce: also undo confirmed regressions when the agent stops, and deny writes while "
        "Knockon is unreachable."
    ),
]
