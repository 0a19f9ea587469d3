"""`knockon ui`: the web page's address, with a token."""

import html
import os
import sys
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from knockon.cli.daemons import ensure
from knockon.cli.options import AsJson, Folder, shared
from knockon.cli.terminal import note, say, say_json
from knockon.client.state_folder import PAGE_OPENER

_DESKTOP_VARIABLES = ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")


def ui(
    read_only: Annotated[
        bool, typer.Option("--read-only", help="Use a token that cannot undo or approve.")
    ] = False,
    no_open: Annotated[bool, typer.Option("--no-open", help="Only print the address.")] = False,
    folder: Folder = None,
    as_json: AsJson = False,
) -> None:
    """Open the web page: timeline, causes, plan, trends and checkpoints. For operators only."""
    connection = shared.connection()
    ensure(connection, borrow=False)
    listener = connection.post("/v1/listener")
    role = "read" if read_only else "operator"
    origin = listener["url"].replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
    # Browsers keep the fragment to themselves, so the token reaches no proxy's log.
    url = f"{origin}/#token={quote(listener['tokens'][role], safe='')}"
    if shared.json:
        say_json({"url": url, "role": role})
    else:
        say(url)
        can = "read this history" if read_only else "undo actions and answer checkpoints"
        note((f"Whoever has this address can {can}. `knockon stop` ends the page.", "dim"))
    if not (no_open or _open(url, connection.state / PAGE_OPENER)):
        note(("No browser could be opened. Paste the address into one.", "yellow"))
    elif not (no_open or shared.json):
        note(("If the browser does not show the page, paste the address into it.", "dim"))


def _open(url: str, opener: Path) -> bool:
    """The browser is given a private file that leads to `url`, since `ps` shows its arguments."""
    import webbrowser

    # Without a desktop, `webbrowser` would start a text browser, which cannot show the page.
    has_desktop = sys.platform == "darwin" or any(map(os.environ.get, _DESKTOP_VARIABLES))
    if not has_desktop:
        return False
    address = html.escape(url)
    try:
        opener.touch(mode=0o600)
        opener.write_text(
            f'<!doctype html><meta charset="utf-8"><title>Knockon</title>'
            f'<meta http-equiv="refresh" content="0; url={address}"><a href="{address}">Open</a>\n',
            encoding="utf-8",
        )
    except OSError:
        return False
    return webbrowser.open(opener.absolute().as_uri())
