"""`knockon doctor`: tries each part that Knockon depends on, and says how to mend it."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Annotated, Literal, TypeAlias

import typer

from knockon.cli.commands.doctor_hook_checks import examine_hooks
from knockon.cli.commands.doctor_repairing import examine_history, repair_history
from knockon.cli.daemons import Json, borrowed, catch_up
from knockon.cli.options import AsJson, Folder, shared
from knockon.cli.render.status import at_work, fold_advisers, listed, observer_state
from knockon.cli.terminal import count, say, say_json
from knockon.client.connection import Connection
from knockon.client.dialects import HOSTS
from knockon.client.state_folder import is_running
from knockon.errors import KnockonError
from knockon.text import in_words

_LOW_DISK_BYTES = 2**30
_TRIAL_S = 20
_Status: TypeAlias = Literal["ok", "warning", "failed"]
_CONFINEMENT: dict[str, _Status] = {"namespaces": "ok", "none": "failed"}
_MARKS = {"ok": ("✓", "green"), "warning": ("!", "yellow"), "failed": ("✗", "red")}


@dataclass(frozen=True, slots=True)
class Diagnosis:
    name: str
    status: _Status
    detail: str


def doctor(
    repair: Annotated[
        bool, typer.Option("--repair", help="First save what can be read of a damaged history.")
    ] = False,
    folder: Folder = None,
    as_json: AsJson = False,
) -> None:
    """Try the settings, history, daemon, observers and hooks. Exits with 1 on a fault."""
    connection = shared.connection()
    checks = [Diagnosis("workspace", "ok", str(connection.workspace))]
    repaired, verdicts = repair_history(connection) if repair else (None, [])
    checks += (Diagnosis("repair", *verdict) for verdict in verdicts)
    with contextlib.ExitStack() as kept:
        parts = {
            "config": _config(connection),
            "history": (Diagnosis("history", *verdict) for verdict in examine_history(connection)),
            "daemon": _daemon(connection, kept),
            "hooks": _hooks(connection),
        }
        is_unreadable = False
        for name, part in parts.items():
            if name == "daemon" and is_unreadable:
                continue  # It would write to the log.
            try:
                checks.extend(part)
            except KnockonError as error:
                is_unreadable = is_unreadable or name == "history"
                repeated = any(check.detail == str(error) for check in checks)
                checks.append(
                    Diagnosis(name, "failed", "Cannot start." if repeated else str(error))
                )
    healthy = all(check.status != "failed" for check in checks)
    if shared.json:
        account = {"repaired": asdict(repaired)} if repaired else {}
        say_json({"ok": healthy, "checks": [asdict(check) for check in checks], **account})
    else:
        for check in checks:
            say(_MARKS[check.status], (f" {check.name:<12} ", "cyan"), check.detail)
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
        yield Diagnosis("daemon", "ok", f"{state}, and protects {count(status['files'], 'file')}")
    yield Diagnosis("watcher", "warning" if "(" in status["watcher"] else "ok", status["watcher"])
    level = status["confinement"]
    verdict = _CONFINEMENT.get(level, "warning")
    yield Diagnosis("confinement", verdict, f"{level}. {status['confinement_note']}")
    free = shutil.disk_usage(connection.state).free
    room = f"{free / 2**30:.1f} GB free in {connection.state}"
    if free < _LOW_DISK_BYTES:
        yield Diagnosis("disk", "warning", f"{room}. Free some space, or move KNOCKON_HOME.")
    else:
        yield Diagnosis("disk", "ok", room)
    if disk := status.get("disk"):
        yield _quota(disk)
    paths = [each["path"] for each in status["unprotected"]]
    if files := [path for path in paths if not os.path.isdir(connection.workspace / path)]:
        yield Diagnosis(
            "undo", "warning", f"Does not cover {listed(files)}; `knockon status` says why."
        )
    shown, advisers = (at_work(observers), []) if shared.json else fold_advisers(observers)
    for observer in shown:
        name, detail = observer["name"], observer_state(observer)
        if observer["status"] == "pending":
            yield Diagnosis(
                name, "warning", f"Still running after {_TRIAL_S} s: {observer['description']}"
            )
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
    use = f"{in_words(used)}{f' of {in_words(quota)}' if quota else ''} stored."
    return Diagnosis(
        "quota", "warning" if any(notes) else "ok", " ".join([use, *filter(None, notes)])
    )


def _hooks(connection: Connection) -> Iterator[Diagnosis]:
    attached = False
    for host in HOSTS:
        try:
            verdict = examine_hooks(connection, host)
        except KnockonError as error:
            verdict = "failed", str(error)
        if verdict:
            attached = True
            yield Diagnosis("hooks", *verdict)
    if not attached:
        yield Diagnosis("hooks", "ok", "not attached; `knockon run -- AGENT` brings its own")
