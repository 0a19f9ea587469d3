"""The options that every command takes, before or after its name."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from knockon.client.connection import Connection
from knockon.client.places import find_workspace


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


ModeOption = Annotated[
    Mode | None,
    typer.Option(
        help="observe: only record. advise (the default): tell the agent. "
        "enforce: also undo confirmed regressions when the agent stops, and deny writes while "
        "Knockon is unreachable."
    ),
]
