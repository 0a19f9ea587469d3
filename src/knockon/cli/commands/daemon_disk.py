"""`knockon gc`."""

import contextlib
from typing import Annotated

import typer

from knockon.cli.daemons import Json, borrowed
from knockon.cli.options import AsJson, Folder, shared
from knockon.cli.terminal import count, progress, say, say_json
from knockon.client.state_folder import RESERVE, is_running
from knockon.errors import KnockonError
from knockon.text import in_words

_LISTED_ACTIONS = 8


def gc(
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would go; remove nothing.")
    ] = False,
    keep_days: Annotated[
        float | None,
        typer.Option(metavar="DAYS", help="Prune older file contents, whatever the settings say."),
    ] = None,
    folder: Folder = None,
    as_json: AsJson = False,
) -> None:
    """Free space: remove leftovers, and file contents past the retention or the quota.

    Events stay, and so does whatever is in use.
    """
    if keep_days is not None and not 0 <= keep_days <= 36_500:
        raise KnockonError(f"--keep-days takes a number from 0 to 36,500, not {keep_days:g}.")
    connection = shared.connection()
    if not (dry_run or is_running(connection.state)):
        with contextlib.suppress(OSError):  # On a full disk, that makes room for a daemon to start.
            (connection.state / RESERVE).unlink()
    with borrowed(connection), progress("Looking for what can go"):
        done = connection.post("/v1/gc", dry_run=dry_run, keep_days=keep_days)
    (say_json if shared.json else _tell)(done)


def _tell(done: Json) -> None:
    verb = "Would free" if done["dry_run"] else "Freed"
    what = f"{count(done['blobs'], 'saved version')} and {count(done['leftovers'], 'leftover')}"
    use = f"{in_words(done['used_bytes'])} of {in_words(done['quota_bytes'])} is in use."
    say(f"{verb} {in_words(done['freed_bytes'])}: {what}. {use}")
    if lost := done["no_longer_undoable"]:
        names = ", ".join(lost) if len(lost) <= _LISTED_ACTIONS else f"{lost[0]} to {lost[-1]}"
        can = "could" if done["dry_run"] else "can"
        say((f"{count(len(lost), 'action')} {can} no longer be undone: {names}.", "yellow"))
    for work in done["only_copies"]:
        say((f"That includes {work}.", "yellow"))
    say(("Held", "bold"))
    for held in done["held"]:
        say(f"  {in_words(held['bytes']):>10}  {held['why']}")
