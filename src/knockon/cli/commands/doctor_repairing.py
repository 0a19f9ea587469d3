"""What `knockon doctor` says of the stored history, and its `--repair`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal

from knockon.cli.daemons import ensure
from knockon.cli.render.status import listed
from knockon.cli.terminal import count, progress
from knockon.client.connection import Connection
from knockon.client.format_version import refuse_newer
from knockon.client.state_folder import is_running, last_daemon
from knockon.errors import KnockonError

if TYPE_CHECKING:
    from knockon.maintenance.repair.rebuild import Repaired

Verdict = tuple[Literal["ok", "warning", "failed"], str]


def examine_history(connection: Connection) -> Iterator[Verdict]:
    """Raises `KnockonError` if the log is damaged, or a later release's."""
    from knockon.maintenance.repair.check import check_up  # The other commands need no pydantic.

    refuse_newer(connection.state)
    if not _has_log(connection):
        return
    with progress("Reading the history"):
        checkup = check_up(connection.state)
    yield "ok", f"{count(checkup.events, 'event')}, all readable"
    if checkup.unsaved:
        lack = f"The saved content of {listed(sorted(checkup.unsaved))} is damaged or missing"
        yield "failed", f"{lack}, so undo cannot bring it back. Run `knockon doctor --repair`."


def repair_history(connection: Connection) -> "tuple[Repaired | None, list[Verdict]]":
    """A daemon that is running is stopped for it, if there is anything to do, and started again."""
    from knockon.daemon.repair import repair_state
    from knockon.store.sqlite import DamagedError

    if connection.role != "operator":
        raise KnockonError("Only the operator may repair the history. Ask them to run this.")
    try:
        if all(status == "ok" for status, _ in examine_history(connection)):
            return None, [("ok", "nothing needs it")]
    except DamagedError:
        pass
    was_running, last = is_running(connection.state), last_daemon(connection.state)
    if was_running:
        connection.post("/v1/stop")
        if not connection.await_end(60):
            raise KnockonError("The daemon did not stop. Run `knockon stop`, then repair again.")
    with progress("Repairing"):
        repairs = repair_state(connection.workspace, connection.state)
    said = list(_account(repairs.log)) if repairs.log else []
    if repairs.saved_again:
        said.append(("ok", f"Saved {listed(repairs.saved_again)} again from the workspace."))
    if was_running and not last.get("holder"):
        try:
            ensure(connection, borrow=False, mode=last.get("mode"), flags=last.get("flags"))
        except KnockonError as error:
            said.append(("failed", f"Knockon did not start again. {error}"))
    return repairs.log, said or [("ok", "The log is whole.")]


def _has_log(connection: Connection) -> bool:
    files = (connection.state / name for name in ("log.sqlite", "log.sqlite-wal"))
    return any(
        file.exists() and (file.suffix == ".sqlite" or file.stat().st_size) for file in files
    )


def _account(done: "Repaired") -> Iterator[Verdict]:
    saved = f"Saved {count(done.events, 'event')} and rebuilt the indexes."
    yield "ok", f"{saved} The damaged log is kept in {done.kept_in}."
    if not (done.lost_events or done.end_unknown):
        yield "ok", "Nothing was lost."
        return
    losses = {
        "events": _spans(done.lost_events),
        "actions": _spans(done.lost_actions, "a"),
        "snapshots": _spans(done.lost_snapshots),
    }
    for what, spans in losses.items():
        if spans:
            yield "warning", f"Lost {what}: {spans}."
    if done.end_unknown:
        yield "warning", "The log's end is lost, with whatever came after the saved events."
    if done.closed:
        yield "warning", f"Closed, as their state is in doubt: {', '.join(done.closed)}."
    after = "The workspace as it is now is the baseline, and nobody is blamed for the lost changes."
    yield "warning", f"{after} Exports send the history again, as store {done.store}."


def _spans(spans: Sequence[tuple[int, int]], letter: str = "") -> str:
    return ", ".join(
        f"{letter}{first}" if first == last else f"{letter}{first}-{letter}{last}"
        for first, last in spans
    )
