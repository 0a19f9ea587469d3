"""Commands that carry history off a machine, and that serve many machines' history."""

import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from knockon.cli.daemons import note_authors, require_history
from knockon.cli.options import Fdb, shared
from knockon.cli.terminal import progress, say, say_json
from knockon.errors import KnockonError
from knockon.store.redact import Redactor
from knockon.text import counted

_DEFAULT_ADDRESS = "127.0.0.1:8750"


def export(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Compressed if it ends in .gz.")],
) -> None:
    """Write the workspace's history to a file, redacted and without file contents."""
    from knockon.history.fleet.export_files import write_export
    from knockon.history.fleet.sources import workspace_log

    connection = shared.connection()
    require_history(connection)
    note_authors(connection)
    file = shared.folder / file
    with workspace_log(connection.state) as log, progress("Exporting"):
        events = write_export(log, file, Redactor(os.environ))
    written = {"file": str(file.absolute()), **asdict(log.source), "events": events}
    shared.show(written, f"Wrote {counted(events, 'event')} of {log.source.workspace} to {file}.")


def import_history(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Made by `export`.")],
    fdb: Fdb = None,
) -> None:
    """Add exported history to what `knockon serve` shows. Repeating it adds nothing."""
    from knockon.history.fleet.export_files import import_files
    from knockon.history.fleet.sources import fleet_file, open_fleet

    cluster_file = cluster_file_of(fdb)
    with progress("Importing"):
        paths = [shared.folder / file for file in files]
        stores = import_files(paths, lambda: open_fleet(cluster_file), Redactor(os.environ))
    database = cluster_file or str(fleet_file())
    if shared.json:
        say_json({"database": database, "stores": [asdict(each) for each in stores]})
        return
    for each in stores:
        added = f"added {each.added:,} of {counted(each.events, 'event')}"
        say(f"{each.workspace}: {added} ", (f"(store {each.store})", "dim"))
    command = "knockon serve --fdb" if cluster_file else "knockon serve"
    say(f"They are in {database}. `{command}` shows them.")


def serve(
    fdb: Fdb = None,
    http: Annotated[
        str | None,
        typer.Option(metavar="ADDR", help=f"A port, or HOST:PORT. By default {_DEFAULT_ADDRESS}."),
    ] = None,
    repo: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A git clone in which to look up incidents' revisions."),
    ] = None,
) -> None:
    """Serve the history of many workspaces, from FoundationDB or from this machine."""
    from knockon.daemon.history_server import Listening, serve_history

    repository = (shared.folder / repo).absolute() if repo else None
    if repository and not repository.is_dir():
        raise KnockonError(f"{repo} is not a folder. Give --repo a git clone.")

    def ready(listening: Listening) -> None:
        if shared.json:
            say_json(asdict(listening) | {"pid": os.getpid()})
        else:
            say(f"Serving the history in {listening.database} on {listening.url}. Ctrl-C stops it.")
            say((f"Tokens that no variable sets are in {listening.tokens}/*.token.", "dim"))
        sys.stdout.flush()

    serve_history(
        cluster_file=cluster_file_of(fdb),
        address=http or os.environ.get("KNOCKON_HTTP") or _DEFAULT_ADDRESS,
        hosts=os.environ.get("KNOCKON_HTTP_HOSTS", "").replace(",", " ").split(),
        repository=repository,
        on_ready=ready,
    )


def cluster_file_of(flag: Path | None) -> str | None:
    given = flag or os.environ.get("KNOCKON_FDB")
    return str((shared.folder / Path(given).expanduser()).absolute()) if given else None
