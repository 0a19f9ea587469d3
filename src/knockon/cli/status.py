"""What `status` and `log` do. Prompts and scripts run them often, so this loads little."""

import contextlib

from knockon.cli.daemons import borrowed
from knockon.cli.render import plans
from knockon.cli.render.actions import log_lines
from knockon.cli.render.status import confinement, disk_use, network_lines, observer_lines
from knockon.cli.terminal import listed, say, say_json
from knockon.client.connection import Connection
from knockon.client.state_folder import is_running
from knockon.errors import NotFoundError
from knockon.text import counted

_TOTALS = (("files", "file"), ("actions", "action"), ("findings", "open finding"))


def log(connection: Connection, *, as_json: bool, session: str | None = None) -> None:
    with borrowed(connection):
        actions = connection.all_pages("/v1/actions", session=session)
        prompts = [] if as_json else connection.all_pages("/v1/prompts", session=session)
    if as_json:
        say_json(actions)
        return
    log_lines(actions, prompts)
    if not actions:
        say("No actions yet.")


def status(connection: Connection, *, as_json: bool) -> None:
    if not is_running(connection.state):
        if as_json:
            facts = {"running": False, "pid": None, "workspace": str(connection.workspace)}
            say_json(facts | {"mode": connection.mode(), "unprotected": []})
        else:
            say(f"Knockon is not running for {connection.workspace}. `knockon start` starts it.")
        raise SystemExit(1)
    current = connection.get("/v1/status")
    if as_json:
        say_json(current)
        return
    say(("Knockon", "bold"), f" is watching {current['workspace']} in {current['mode']} mode")
    totals = (counted(current[key], noun) for key, noun in _TOTALS)
    say(f"  {', '.join(totals)}")
    process = f"pid {current['pid']}, watcher {current['watcher']}, state in {current['state']}"
    say((f"  {process}", "dim"))
    network_lines(current)
    for worktree in current["worktrees"]:
        say(f"  and the worktree {worktree}")
    with contextlib.suppress(NotFoundError):
        plans.status_line(connection.get("/v1/plans/latest"))
    if waiting := current["checkpoints"]:
        say((f"  {counted(waiting, 'checkpoint')} waiting: `knockon checkpoints`", "yellow"))
    disk = current["disk"]
    say((f"  {disk_use(disk)}", "dim"))
    for warning in filter(None, (disk["pruned"], disk["outage"], *current["warnings"])):
        say((f"  {warning}", "yellow"))
    if current["fault"]:
        say((f"NOT RECORDING: {current['fault']}", "bold red"))
    say(("Observers", "bold"))
    say(*confinement(current))
    observer_lines(current["observers"])
    by_reason: dict[str, list[str]] = {}
    for each in current["unprotected"]:
        by_reason.setdefault(each["reason"], []).append(each["path"])
    if by_reason:
        say(("Not covered by undo", "bold"))
    for reason, paths in by_reason.items():
        say(f"  {listed(paths, 6)}", (f": {reason}", "dim"))
