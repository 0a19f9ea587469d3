"""Getting hold of a daemon for one command."""

import contextlib
from collections.abc import Iterator
from typing import Any

from knockon.cli.terminal import Json, note, progress
from knockon.client.connection import Connection
from knockon.client.state_folder import has_history, is_running, last_daemon
from knockon.errors import KnockonError, UnavailableError


def ensure(
    connection: Connection,
    *,
    borrow: bool,
    mode: str | None = None,
    flags: dict[str, str] | None = None,
    **options: object,
) -> bool:
    """Whether it had to be started."""
    running = is_running(connection.state)
    if not connection.workspace.is_dir():  # Its history can be read, but its settings are gone.
        options["last_config"] = True
    lost_log = (connection.state / "tree.json").exists() and not has_history(connection.state)
    with contextlib.nullcontext() if running else progress("Taking a snapshot"):
        borrow = borrow or bool(connection.run)
        started = connection.ensure(borrow=borrow, mode=mode, flags=flags, **options)
    if started and lost_log:
        note((f"The log in {connection.state} was gone, so a new history has begun.", "yellow"))
    current = last_daemon(connection.state).get("flags") or {}
    if other := [name for name, value in (flags or {}).items() if current.get(name) != value]:
        raise KnockonError(
            f"Knockon is already running here without that --{other[0]}. Run `knockon stop` first."
        )
    if mode and mode != connection.mode():
        raise KnockonError(
            f"Knockon is already running here in {connection.mode()} mode. "
            f"Run `knockon stop` first to change to {mode}."
        )
    return started


def require_history(connection: Connection) -> None:
    if not has_history(connection.state):
        raise KnockonError(
            f"Knockon has no history for {connection.workspace}. "
            "Begin one with `knockon run -- AGENT` or `knockon start`."
        )


@contextlib.contextmanager
def borrowed(
    connection: Connection, *, may_be_new: bool = False, **options: Any
) -> Iterator[Connection]:
    """The running daemon, or else one that lasts only as long as the block."""
    if not (may_be_new or is_running(connection.state)):
        require_history(connection)
    try:
        try:
            ensure(connection, borrow=True, **options)
        except KnockonError as error:
            if may_be_new or isinstance(error, UnavailableError):
                raise
            # The action that is to be undone may be the very one that broke the settings.
            ensure(connection, borrow=True, last_config=True)
            note((f"{error} Going on with the last good settings.", "yellow"))
        yield connection
    finally:
        connection.release()


def flush_exports(connection: Connection) -> None:
    """A short-lived machine may be gone before the daemon could send the rest."""
    with contextlib.suppress(KeyboardInterrupt):
        answer = connection.post("/v1/exports/flush")
        for each in answer["exports"]:
            if each["behind"] and not answer["flushed"]:
                text = f"{each['behind']} events have not reached {each['target']}. {each['fault']}"
                remedy = "They are sent at the next start; or use `knockon export`."
                note((f"{text} {remedy}", "yellow"))


def note_authors(connection: Connection) -> None:
    """Have the log say who wrote which lines. Without that, what it holds can still be read."""
    if has_history(connection.state):
        try:
            with borrowed(connection), progress("Hashing the latest edits"):
                connection.post("/v1/exports/flush", timeout_s=0)
        except KnockonError as error:
            note((f"{error} Blame may not know the latest edits.", "yellow"))


def catch_up(connection: Connection, *, timeout_s: float | None = None, **terms: object) -> Json:
    """Wait for the observers, showing which are still at work."""
    from concurrent.futures import Future, wait  # Not on the way of `status` and `log`.
    from threading import Thread

    answer: Future[Json] = Future()

    def ask() -> None:
        try:
            answer.set_result(connection.post("/v1/wait", timeout_s=timeout_s, **terms))
        except Exception as error:  # noqa: BLE001 - the waiting thread raises it
            answer.set_exception(error)

    Thread(target=ask, name="wait", daemon=True).start()
    with progress("Checking") as update:
        while not wait([answer], timeout=1).done:
            with contextlib.suppress(KnockonError):
                observers = connection.get("/v1/observers")["items"]
                busy = [each["name"] for each in observers if each["busy"]]
                update(f"Checking: {', '.join(busy)}")
    return answer.result()
