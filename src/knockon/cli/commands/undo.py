"""The `undo` command."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from knockon.cli.daemons import borrowed
from knockon.cli.options import shared
from knockon.cli.terminal import listed, note, say, say_diff
from knockon.client import phrases
from knockon.client.answers import Undo
from knockon.client.calls import outer_action
from knockon.client.undo_request import UndoRequest
from knockon.errors import KnockonError
from knockon.text import counted

_INCOMPLETE = 3


def undo(
    action: Annotated[
        str | None,
        typer.Argument(
            metavar="ACTION",
            help="An id from `knockon log`: a12. Or a finding, f3: its guilty lines.",
        ),
    ] = None,
    prompt: Annotated[
        str | None, typer.Option(metavar="ID", help="All that one prompt did: u3, or last.")
    ] = None,
    session: Annotated[
        str | None, typer.Option(metavar="ID", help="All that one session did: s2.")
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="ACTION", help="This action and the later ones of its session."),
    ] = None,
    also: Annotated[
        list[str] | None, typer.Option(metavar="ACTION", help="This action too. Repeatable.")
    ] = None,
    path: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="Only this file or folder. Repeatable."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the diff; write nothing.")
    ] = False,
    force: Annotated[
        bool,
        typer.Option("--force", help="Also undo an ambiguous, unprotected or interrupted action."),
    ] = False,
) -> None:
    """Take back one action, a prompt, a session or a finding's lines, and keep all other work.

    The undo can itself be undone. If it is refused, nothing is written and the exit code is 1.
    If something could not be brought back, the exit code is 3.
    """
    connection = shared.connection()
    request = UndoRequest(
        action=action or "",
        prompt=prompt or "",
        session=session or "",
        since=since or "",
        also=tuple(also or ()),
        paths=tuple(_in_workspace(each, connection.workspace) for each in path or ()),
        force=force,
    )
    request.check()
    body = request.arguments() | {"dry_run": dry_run}
    if outer := outer_action(connection):
        body["within"] = outer
    with borrowed(connection):
        done: Undo = connection.post("/v1/undo", **body)
    for offer in done["offers"]:
        offer["command"] = _command(UndoRequest(**offer["request"]), connection.workspace)
    shared.show(done, _show_refusal if done["refusal"] else _show_changes)
    _show_leftovers(done)
    if done["refusal"]:
        raise typer.Exit(1)
    raise typer.Exit(0 if done["complete"] else _INCOMPLETE)


def _in_workspace(path: str, workspace: Path) -> str:
    """A link is a file of its own, so only the folders above it are resolved."""
    folder, name = os.path.split(os.path.normpath(os.path.join(shared.folder.resolve(), path)))
    place = Path(os.path.realpath(folder), name)
    if not path or not place.is_relative_to(workspace):
        raise KnockonError(f"{path!r} is not a path in the workspace, {workspace}.")
    return place.relative_to(workspace).as_posix()


def _command(request: UndoRequest, workspace: Path) -> str:
    """The command as it has to be typed in the current folder."""
    here = shared.folder.resolve()
    paths = tuple(os.path.relpath(workspace / path, here) for path in request.paths)
    folder = "" if shared.folder == Path() else str(shared.folder)
    return replace(request, paths=paths).command(folder)


def _show_refusal(done: Undo) -> None:
    note((done["refusal"], "red"))
    for lead, items in (("Conflict in", done["conflicts"]), ("In use:", done["in_use"])):
        for each in items:
            note((f"  {lead} ", "red"), (each["path"], "bold"), f": {each['reason']}")
    for offer in done["offers"]:
        note(f"{offer['text']}:\n  ", (offer["command"], "cyan"))


def _show_changes(done: Undo) -> None:
    subject = phrases.undo_subject(done, partial(listed, most=10))
    changed = done["changed"]
    if not done["dry_run"]:
        verb, style = ("Undid", "green") if done["complete"] else ("Partly undid", "yellow")
        say((f"{verb} {subject}", style), f" in {listed(changed)}.")
        say((shared.addressed(f"`knockon undo {done['id']}` brings it back."), "dim"))
        return
    say_diff(done["diff"])
    if len(changed) <= 4:
        say(f"Undoing {subject} would change {listed(changed)}. Nothing was written.")
        return
    say(f"Undoing {subject} would change {counted(len(changed), 'file')}:")
    for path in changed:
        say(f"  {listed([path])}")
    say("Nothing was written.")


def _show_leftovers(done: Undo) -> None:
    for line in phrases.leftovers(done, listed):
        note((line, "yellow"))
    if git := phrases.git_advice(done):
        tell = note if shared.json else say
        tell((git["text"], "yellow"), "\n  ", (git["command"], "cyan"))
