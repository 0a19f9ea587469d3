"""Commands that look after the daemon, its disk space and its hooks, or open its page or MCP."""

import contextlib
import html
import json
import os
import signal
import sys
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from knockon.cli import status as overview
from knockon.cli.daemons import borrowed, ensure
from knockon.cli.hook import answer_hook, check_host
from knockon.cli.options import Fdb, Http, ModeOption, Mqtt, network_flags, shared
from knockon.cli.render.status import introduction, network_lines
from knockon.cli.terminal import Json, note, progress, say, say_json
from knockon.client.connection import UnreachableError
from knockon.client.format_version import refuse_newer
from knockon.client.state_folder import PAGE_OPENER, RESERVE, is_running, last_daemon
from knockon.errors import KnockonError
from knockon.hosts.install import one_run, settings
from knockon.hosts.install.layouts import LAYOUTS
from knockon.mcp.launch import launch
from knockon.text import counted, in_words

Host = Annotated[str, typer.Argument(metavar="HOST", help="The agent: claude, codex or gemini.")]

_LISTED_ACTIONS = 8
_DESKTOP_VARIABLES = ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")


def start(
    mode: ModeOption = None,
    foreground: Annotated[
        bool, typer.Option("--foreground", help="Stay in this terminal.")
    ] = False,
    http: Http = None,
    mqtt: Mqtt = None,
    fdb: Fdb = None,
) -> None:
    """Start the daemon. Returns once the first snapshot is stored."""
    connection, flags = shared.connection(), network_flags(http, mqtt, fdb)
    if foreground:
        from knockon.daemon.serve import serve  # The other commands need none of the server.

        def ready() -> None:
            facts = {"running": True, "pid": os.getpid(), "workspace": str(connection.workspace)}
            shared.show(facts, f"Knockon is watching {connection.workspace}. Ctrl-C stops it.")

        if not serve(
            connection.workspace, connection.state, mode=mode, flags=flags, on_ready=ready
        ):
            raise KnockonError("Knockon is already running here. Run `knockon stop` first.")
        return
    ensure(connection, borrow=False, mode=mode, flags=flags)
    current = connection.get("/v1/status")
    if shared.json:
        say_json(current)
    else:
        introduction(current)
        network_lines(current)


def stop() -> None:
    """Stop the daemon. The history stays."""
    connection = shared.connection()
    was_running = is_running(connection.state)
    if was_running:
        try:
            connection.post("/v1/stop")
        except UnreachableError:
            if connection.role != "operator":
                raise
            _signal_daemon(signal.SIGTERM)
            _signal_daemon(signal.SIGCONT)  # One that was only suspended can still end cleanly.
            if not connection.await_end(5):
                _signal_daemon(signal.SIGKILL)
        if not connection.await_end(60):
            _signal_daemon(signal.SIGKILL)
            if not connection.await_end(10):
                raise KnockonError(
                    f"The daemon did not stop. Its log is {connection.state / 'daemon.log'}."
                )
    if (last := last_daemon(connection.state)) and not last.get("stopped"):
        refuse_newer(connection.state)
        # Otherwise the next hook would take this for a crash, and start it again.
        stopped = last | {"stopped": True, "flags": {}}
        (connection.state / "daemon.json").write_text(json.dumps(stopped))
    shared.show({"stopped": was_running}, "Stopped." if was_running else "Knockon was not running.")


def _signal_daemon(signum: int) -> None:
    state = shared.connection().state
    last = last_daemon(state)
    # A daemon that is only starting has not yet replaced the id of one that is long gone.
    if is_running(state) and not last.get("stopped") and (pid := last.get("pid")):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signum)


def status() -> None:
    """Show the daemon, the observers, and what undo does not cover. Exits with 1 if stopped."""
    overview.status(shared.connection(), as_json=shared.json)


def attach(host: Host) -> None:
    """Add Knockon's hooks to the agent's settings for this project.

    Every later session of the agent is then recorded, however it is started.
    """
    check_host(host)
    connection = shared.connection()
    path = settings.attach(connection.workspace, connection.state, host)
    text = f"Added hooks to {path}. `knockon detach {host}` takes them out again."
    text += "\nThey hold this machine's paths, so keep them out of git."
    text += f"\nNext: {LAYOUTS[host].trust} `knockon doctor` says whether they have fired."
    shared.show({"host": host, "settings": str(path), "trust": LAYOUTS[host].trust}, text)


def detach(host: Host) -> None:
    """Take Knockon's hooks out of the agent's settings."""
    check_host(host)
    connection = shared.connection()
    removed = settings.detach(connection.workspace, connection.state, host)
    if host == "gemini":
        one_run.remove_leftovers()
    text = "Took the hooks out." if removed else "There were no hooks to take out."
    shared.show({"host": host, "removed": removed}, text)


def hook(host: Host) -> None:
    """Answer one hook payload from stdin. Always exits with 0."""
    answer_hook(host, None if shared.folder == Path() else str(shared.folder))


def gc(
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would go; remove nothing.")
    ] = False,
    keep_days: Annotated[
        float | None,
        typer.Option(metavar="DAYS", help="Prune older file contents, whatever the settings say."),
    ] = None,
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
    shared.show(done, _show_freed)


def _show_freed(done: Json) -> None:
    verb = "Would free" if done["dry_run"] else "Freed"
    what = f"{counted(done['blobs'], 'saved version')} and {counted(done['leftovers'], 'leftover')}"
    use = f"{in_words(done['used_bytes'])} of {in_words(done['quota_bytes'])} is in use."
    say(f"{verb} {in_words(done['freed_bytes'])}: {what}. {use}")
    if lost := done["no_longer_undoable"]:
        names = ", ".join(lost) if len(lost) <= _LISTED_ACTIONS else f"{lost[0]} to {lost[-1]}"
        can = "could" if done["dry_run"] else "can"
        say((f"{counted(len(lost), 'action')} {can} no longer be undone: {names}.", "yellow"))
    for work in done["only_copies"]:
        say((f"That includes {work}.", "yellow"))
    say(("Held", "bold"))
    for held in done["held"]:
        say(f"  {in_words(held['bytes']):>10}  {held['why']}")


def ui(
    read_only: Annotated[
        bool, typer.Option("--read-only", help="Use a token that cannot undo or approve.")
    ] = False,
    no_open: Annotated[bool, typer.Option("--no-open", help="Only print the address.")] = False,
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


def mcp(
    server: Annotated[
        list[str] | None,
        typer.Argument(metavar="-- SERVER", help="The command of a stdio MCP server."),
    ] = None,
) -> None:
    """Serve Knockon's tools over MCP, or stand in front of another MCP server.

    Alone, it gives an agent the tools findings, why, predict, undo, log, plan and answer.

    With SERVER, it is a proxy that makes each tool call an action.

    Example: knockon mcp -- npx -y @modelcontextprotocol/server-filesystem .
    """
    raise typer.Exit(launch(server or [], shared.folder))
