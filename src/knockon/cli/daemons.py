"""Getting hold of a daemon for one command."""

import contextlib
from collections.abc import Iterator
from typing import Any

from knockon.cli.terminal import note, progress
from knockon.client.connection import Connection
from knockon.client.state_folder import is_running, last_daemon
from knockon.errors import KnockonError, NotFoundError, UnavailableError

Json = dict[str, Any]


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
    had_log, has_log = ((connection.state / name).exists() for name in ("tree.json", "log.sqlite"))
    with contextlib.nullcontext() if running else progress("Taking a snapshot"):
        borrow = borrow or bool(connection.run)
        started = connection.ensure(borrow=borrow, mode=mode, flags=flags, **options)
    if started and had_log and not has_log:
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


@contextlib.contextmanager
def borrowed(
    connection: Connection, *, may_be_new: bool = False, **options: Any
) -> Iterator[Connection]:
    """The running daemon, or else one that lasts only as long as the block."""
    known = (connection.state / "log.sqlite").exists() or is_running(connection.state)
    if not (known or may_be_new):
        raise KnockonError(
            f"Knockon has no history for {connection.workspace}. "
            "Begin one with `knockon run -- AGENT` or `knockon start`."
        )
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
    with contextlib.suppress(NotFoundError, KeyboardInterrupt):
        answer = connection.post("/v1/exports/flush")
        for each in () if answer["flushed"] else answer["exports"]:
            if each["behind"]:
                text = f"{each['behind']} events have not reached {each['target']}. {each['fault']}"
                note(
                    (f"{text} They are sent at the next start; or use `knockon export`.", "yellow")
                )


def note_authors(connection: Connection) -> None:
    """Have the log say who wrote which lines. Without that, what it holds can still be read."""
    if (connection.state / "log.sqlite").exists():
        try:
            with borrowed(connection), progress("Hashing the latest edits"):
                connection.post("/v1/exports/flush", timeout_s=0)
        except KnockonError as error:
            note((f"{error} Blame may not know the latest edits.", "yellow"))


def all_pages(connection: Connection, path: str, **query: object) -> list[Json]:
    items: list[Json] = []
    after = 0
    while after is not None:
        page = connection.get(path, after=after, limit=1000, **query)
        items += page["items"]
        after = page["next"]
    return items


def catch_up(connection: Connection, *, timeout_s: float | None = None, **terms: bool) -> Json:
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
