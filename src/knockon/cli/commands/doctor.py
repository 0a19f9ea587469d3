"""`knockon doctor`: tries each part that Knockon depends on, and says how to mend it."""

import contextlib
import json
import os
import shutil
import subprocess
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias

import typer

from knockon.cli.daemons import borrowed, catch_up, ensure
from knockon.cli.options import shared
from knockon.cli.render.status import at_work, disk_use, fold_advisers, observer_state
from knockon.cli.terminal import Json, listed, progress, say, say_json
from knockon.client.connection import Connection
from knockon.client.dialects import HOSTS
from knockon.client.format_version import refuse_newer
from knockon.client.hook import PROBE_EVENT, TOOL_LIMIT_S, parse
from knockon.client.state_folder import has_history, is_running, last_daemon
from knockon.errors import KnockonError
from knockon.hosts.install.layouts import LAYOUTS
from knockon.hosts.install.settings import hook_command, installed_hooks
from knockon.hosts.last_heard import last_heard
from knockon.text import counted

if TYPE_CHECKING:
    from knockon.maintenance.repair.rebuild import Repaired

_LOW_DISK_BYTES = 2**30
_TRIAL_S = 20
_Status: TypeAlias = Literal["ok", "warning", "failed"]
_Result = tuple[_Status, str]
_CONFINEMENT: dict[str, _Status] = {"namespaces": "ok", "none": "failed"}
_MARKS = {"ok": ("✓", "green"), "warning": ("!", "yellow"), "failed": ("✗", "red")}
_HEALTHY_WATCHERS = ("inotify", "watchdog", "scan")


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """One line of the doctor's answer."""

    name: str
    status: _Status
    detail: str


def doctor(
    repair: Annotated[
        bool, typer.Option("--repair", help="First save what can be read of a damaged history.")
    ] = False,
) -> None:
    """Try the settings, history, daemon, observers and hooks. Exits with 1 on a fault."""
    connection = shared.connection()
    diagnoses = [Diagnosis("workspace", "ok", str(connection.workspace))]
    repaired, results = _repair_history(connection) if repair else (None, [])
    diagnoses += (Diagnosis("repair", *result) for result in results)
    with contextlib.ExitStack() as kept:
        parts = {
            "config": _config(connection),
            "history": (Diagnosis("history", *result) for result in _examine_history(connection)),
            "daemon": _daemon(connection, kept),
            "hooks": _hooks(connection),
        }
        is_unreadable = False
        for name, part in parts.items():
            if name == "daemon" and is_unreadable:
                continue  # It would write to the log.
            try:
                diagnoses.extend(part)
            except KnockonError as error:
                is_unreadable = is_unreadable or name == "history"
                repeated = any(each.detail == str(error) for each in diagnoses)
                detail = "Cannot start." if repeated else str(error)
                diagnoses.append(Diagnosis(name, "failed", detail))
    healthy = all(each.status != "failed" for each in diagnoses)
    if shared.json:
        account = {"repaired": asdict(repaired)} if repaired else {}
        say_json({"ok": healthy, "checks": [asdict(each) for each in diagnoses], **account})
    else:
        for each in diagnoses:
            say(_MARKS[each.status], (f" {each.name:<12} ", "cyan"), each.detail)
    raise typer.Exit(0 if healthy else 1)


def _config(connection: Connection) -> Iterator[Diagnosis]:
    from knockon.schemas.settings.loading import load_config  # The other commands need no pydantic.

    config = load_config(connection.workspace, os.environ, {})
    yield Diagnosis("config", "ok", f"valid, {config.mode} mode")


def _daemon(connection: Connection, kept: contextlib.ExitStack) -> Iterator[Diagnosis]:
    """It runs for as long as `kept` is open."""
    was_running = is_running(connection.state)
    kept.enter_context(borrowed(connection, may_be_new=True))
    observers = catch_up(connection, timeout_s=_TRIAL_S)["observers"]
    status = connection.get("/v1/status")
    if status["fault"]:
        yield Diagnosis("daemon", "failed", status["fault"])
    else:
        state = f"running as pid {status['pid']}" if was_running else "not running; it starts well"
        yield Diagnosis("daemon", "ok", f"{state}, and protects {counted(status['files'], 'file')}")
    watcher = status["watcher"]
    yield Diagnosis("watcher", "ok" if watcher in _HEALTHY_WATCHERS else "warning", watcher)
    level = status["confinement"]
    result = _CONFINEMENT.get(level, "warning")
    yield Diagnosis("confinement", result, f"{level}. {status['confinement_note']}")
    free = shutil.disk_usage(connection.state).free
    room = f"{free / 2**30:.1f} GB free in {connection.state}"
    if free < _LOW_DISK_BYTES:
        yield Diagnosis("disk", "warning", f"{room}. Free some space, or move KNOCKON_HOME.")
    else:
        yield Diagnosis("disk", "ok", room)
    yield _quota(status["disk"])
    paths = [each["path"] for each in status["unprotected"]]
    if files := [path for path in paths if not os.path.isdir(connection.workspace / path)]:
        detail = f"Does not cover {listed(files)}; `knockon status` says why."
        yield Diagnosis("undo", "warning", detail)
    shown, advisers = (at_work(observers), []) if shared.json else fold_advisers(observers)
    for observer in shown:
        name, detail = observer["name"], observer_state(observer)
        if observer["status"] == "pending":
            detail = f"Still running after {_TRIAL_S} s: {observer['description']}"
            yield Diagnosis(name, "warning", detail)
        elif not observer["checked"]:
            yield Diagnosis(name, "warning" if observer["advisory"] else "failed", detail)
        else:
            yield Diagnosis(name, "warning" if observer["unchecked"] else "ok", detail)
    if advisers:
        yield Diagnosis("advice", "ok", f"checked: {', '.join(advisers)}")


def _quota(disk: Json) -> Diagnosis:
    used, quota = disk["used_bytes"], disk["quota_bytes"]
    notes = [disk["pruned"], disk["outage"]]
    if quota and used > 0.9 * quota:
        notes.append("It is nearly full; `knockon gc --dry-run` says what is held.")
    detail = " ".join([f"{disk_use(disk)}.", *filter(None, notes)])
    return Diagnosis("quota", "warning" if any(notes) else "ok", detail)


def _hooks(connection: Connection) -> Iterator[Diagnosis]:
    attached = False
    for host in HOSTS:
        try:
            result = _examine_hooks(connection, host)
        except KnockonError as error:
            result = "failed", str(error)
        if result:
            attached = True
            yield Diagnosis("hooks", *result)
    if not attached:
        yield Diagnosis("hooks", "ok", "not attached; `knockon run -- AGENT` brings its own")


def _examine_hooks(connection: Connection, host: str) -> _Result | None:
    """`None` if the host is not attached."""
    workspace, state, layout = connection.workspace, connection.state, LAYOUTS[host]
    installed = installed_hooks(workspace, host)
    if not installed:
        return None
    again = f"Run `knockon attach {host}` again."
    commands = {str(handler.get("command")) for _, handler in installed}
    # A settings file can come with a clone, so no command is run but one that we would write.
    if not commands <= {hook_command(workspace, state, host, long_holds=b) for b in (True, False)}:
        return "failed", f"Those in {layout.file} are for another install or folder. {again}"
    if missing := sorted(set(layout.events) - {event for event, _ in installed}):
        return "failed", f"{layout.file} lacks the hooks for {', '.join(missing)}. {again}"
    if not is_running(state):
        return "warning", f"attached in {layout.file}, but they cannot be tried without the daemon"
    if fault := _probe(connection, min(commands)):
        return "failed", f"The command in {layout.file} {fault}"
    works = f"attached in {layout.file}, and the command reaches the daemon"
    if (heard := last_heard(state, host)) is None:
        return "warning", f"{works}, but {layout.name} has not run it yet. {layout.trust}"
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(heard))
    return "ok", f"{works}; {layout.name} last ran it at {when}"


def _probe(connection: Connection, command: str) -> str:
    """What went wrong, if anything."""
    token = uuid.uuid4().hex
    payload = json.dumps({"hook_event_name": PROBE_EVENT, "session_id": token}).encode()
    try:
        done = subprocess.run(
            ["sh", "-c", command],
            input=payload,
            cwd=connection.workspace,
            capture_output=True,
            timeout=TOOL_LIMIT_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"could not be run ({error}). Check that `sh` is on your PATH."
    said = parse(done.stdout).get("systemMessage")
    if said == token:
        return ""
    return f"answered: {said}" if said else "gave no answer. Run `knockon stop`, and try again."


def _examine_history(connection: Connection) -> Iterator[_Result]:
    """Raises `KnockonError` if the log is damaged, or a later release's."""
    from knockon.maintenance.repair.check import check_up  # The other commands need no pydantic.

    refuse_newer(connection.state)
    if not _has_log(connection):
        return
    with progress("Reading the history"):
        checkup = check_up(connection.state)
    yield "ok", f"{counted(checkup.events, 'event')}, all readable"
    if checkup.unsaved:
        lack = f"The saved content of {listed(sorted(checkup.unsaved))} is damaged or missing"
        yield "failed", f"{lack}, so undo cannot bring it back. Run `knockon doctor --repair`."


def _repair_history(connection: Connection) -> "tuple[Repaired | None, list[_Result]]":
    """A daemon that is running is stopped for it, if there is anything to do, and started again."""
    from knockon.daemon.repair import repair_state
    from knockon.store.sqlite import DamagedError

    if connection.role != "operator":
        raise KnockonError("Only the operator may repair the history. Ask them to run this.")
    try:
        if all(status == "ok" for status, _ in _examine_history(connection)):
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
    wal = connection.state / "log.sqlite-wal"
    return has_history(connection.state) or (wal.exists() and wal.stat().st_size > 0)


def _account(done: "Repaired") -> Iterator[_Result]:
    saved = f"Saved {counted(done.events, 'event')} and rebuilt the indexes."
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
