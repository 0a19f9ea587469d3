"""Commands that look after the daemon and the hooks."""

import contextlib
import json
import os
import signal
from typing import Annotated

import typer

from knockon.cli import status as overview
from knockon.cli.daemons import ensure
from knockon.cli.hook import answer_hook, check_host
from knockon.cli.options import AsJson, Fdb, Folder, Http, ModeOption, Mqtt, network_flags, shared
from knockon.cli.render.status import introduction
from knockon.cli.terminal import say, say_json
from knockon.client.connection import UnreachableError
from knockon.client.format_version import refuse_newer
from knockon.client.state_folder import is_running, last_daemon
from knockon.errors import KnockonError
from knockon.hosts.install import one_run_gemini_extension, settings
from knockon.hosts.install.layouts import LAYOUTS

Host = Annotated[str, typer.Argument(metavar="HOST", help="The agent: claude, codex or gemini.")]


def start(
    mode: ModeOption = None,
    foreground: Annotated[
        bool, typer.Option("--foreground", help="Stay in this terminal.")
    ] = False,
    http: Http = None,
    mqtt: Mqtt = None,
    fdb: Fdb = None,
    folder: Folder = None,
    as_json: AsJson = False,
) -> None:
    """Start the daemon. Returns once the first snapshot is stored."""
    connection, flags = shared.connection(), network_flags(http, mqtt, fdb)
    if foreground:
        from knockon.daemon.serve import serve  # The other commands need none of the server.

        def ready() -> None:
            facts = {"running": True, "pid": os.getpid(), "workspace": str(connection.workspace)}
            _done(facts, f"Knockon is watching {connection.workspace}. Ctrl-C stops it.")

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
        overview.outlets(current)


def stop(folder: Folder = None, as_json: AsJson = False) -> None:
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
    _done({"stopped": was_running}, "Stopped." if was_running else "Knockon was not running.")


def _signal_daemon(signum: int) -> None:
    state = shared.connection().state
    last = last_daemon(state)
    # A daemon that is only starting has not yet replaced the id of one that is long gone.
    if is_running(state) and not last.get("stopped") and (pid := last.get("pid")):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signum)


def status(folder: Folder = None, as_json: AsJson = False) -> None:
    """Show the daemon, the observers, and what undo does not cover. Exits with 1 if stopped."""
    overview.status(shared.connection(), as_json=shared.json)


def attach(host: Host, folder: Folder = None, as_json: AsJson = False) -> None:
    """Add Knockon's hooks to the agent's settings for this project.

    Every later session of the agent is then recorded, however it is started.
    """
    check_host(host)
    connection = shared.connection()
    path = settings.attach(connection.workspace, connection.state, host)
    text = f"Added hooks to {path}. `knockon detach {host}` takes them out again."
    text += "\nThey hold this machine's paths, so keep them out of git."
    text += f"\nNext: {LAYOUTS[host].trust} `knockon doctor` says whether they have fired."
    _done({"host": host, "settings": str(path), "trust": LAYOUTS[host].trust}, text)


def detach(host: Host, folder: Folder = None, as_json: AsJson = False) -> None:
    """Take Knockon's hooks out of the agent's settings."""
    check_host(host)
    connection = shared.connection()
    removed = settings.detach(connection.workspace, connection.state, host)
    if host == "gemini":
        one_run_gemini_extension.remove_leftovers()
    text = "Took the hooks out." if removed else "There were no hooks to take out."
    _done({"host": host, "removed": removed}, text)


def hook(host: Host, folder: Folder = None) -> None:
    """Answer one hook payload from stdin. Always exits with 0."""
    answer_hook(host, str(folder) if folder else None)


def _done(document: object, text: str) -> None:
    if shared.json:
        say_json(document)
    else:
        say(text)
