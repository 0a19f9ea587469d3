"""`knockon observe`: a failure that was seen elsewhere, or much later."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from knockon.cli.daemons import borrowed
from knockon.cli.options import AsJson, Folder, Severity, shared
from knockon.cli.render import findings_stories
from knockon.cli.terminal import progress, say_json


def observe(
    command: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[-- CMD...]",
            help="A command that fails now, run from the workspace's root in copies of it. "
            "A single argument is shell text.",
        ),
    ] = None,
    traceback: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            exists=True,
            dir_okay=False,
            allow_dash=True,
            help="A traceback from anywhere; - is stdin.",
        ),
    ] = None,
    path: Annotated[
        list[str] | None, typer.Option("--path", metavar="PATH", help="A file that is involved.")
    ] = None,
    message: Annotated[str, typer.Option(metavar="TEXT", help="What went wrong.")] = "",
    severity: Annotated[Severity, typer.Option(help="The finding's severity.")] = Severity.high,
    revision: Annotated[
        str, typer.Option(metavar="REV", help="The commit that was running when it failed.")
    ] = "",
    last_good: Annotated[
        str, typer.Option(metavar="REV", help="The last commit that is known to have worked.")
    ] = "",
    folder: Folder = None,
    as_json: AsJson = False,
) -> None:
    """Find the action behind a failure that was seen elsewhere, or much later.

    A traceback or paths give an estimate. A failing command gives proof, by replay.

    Example: knockon observe -- python repro.py
    """
    content = b""
    if traceback:
        content = sys.stdin.buffer.read() if str(traceback) == "-" else traceback.read_bytes()
    words = command or []
    revisions = {"revision": revision, "last_good": last_good}
    with borrowed(shared.connection()) as connection:
        with progress("Tracing the failure"):
            finding = connection.post(
                "/v1/observations",
                traceback=content.decode("utf-8-sig", "replace"),
                paths=path or [],
                command=words[0] if len(words) == 1 else shlex.join(words),
                message=message,
                severity=severity,
                wait_s=3000,
                **{name: value for name, value in revisions.items() if value},
            )
        story = connection.get(f"/v1/findings/{finding['id']}")
    (say_json if shared.json else findings_stories.finding_story)(story)
