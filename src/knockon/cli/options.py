"""The options that every command takes, before or after its name."""

import os
import sys
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from knockon.client.connection import Connection
from knockon.client.state_folder import broker_login, find_workspace


@dataclass
class Shared:
    folder: Path = Path()
    json: bool = False

    def connection(self) -> Connection:
        return Connection(find_workspace(self.folder))


shared = Shared()


def _set_folder(folder: Path | None) -> None:
    shared.folder = folder or shared.folder


def _set_json(as_json: bool) -> None:
    shared.json |= as_json


Folder = Annotated[
    Path | None,
    typer.Option("-C", metavar="DIR", help="Act as if started in DIR.", callback=_set_folder),
]
AsJson = Annotated[
    bool, typer.Option("--json", help="Print one JSON document.", callback=_set_json)
]


class Mode(StrEnum):
    observe = "observe"
    advise = "advise"
    enforce = "enforce"


class Severity(StrEnum):
    low = "low"
    medium = "medium"
    high = "high"
    critical = "critical"


def hide_password(url: str | None) -> str | None:
    """Start this command again if its `--mqtt` has a password, which `ps` would show to everyone.

    The new process has the same id, and finds the password in its environment.
    """
    shown, login = broker_login(url or "")
    if not (url and login):
        return url
    forms = {url: shown, f"--mqtt={url}": f"--mqtt={shown}"}
    argv = list(sys.orig_argv)
    if (at := next((n for n, word in enumerate(argv) if word in forms), None)) is not None:
        argv[at] = forms[argv[at]]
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
    Mode | None,
    typer.Option(
        help="observe: only record. advise (the default): tell the agent. "
        "enforce: also undo confirmed regressions when the agent stops, and deny writes while "
        "Knockon is unreachable."
    ),
]
