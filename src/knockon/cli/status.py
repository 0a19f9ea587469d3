"""What `status` and `log` do. Prompts and scripts run them often, so this loads little."""

import contextlib

from knockon.cli.daemons import Json, all_pages, borrowed
from knockon.cli.render import plans
from knockon.cli.render.actions import log_lines
from knockon.cli.render.status import confinement, listed, observer_lines
from knockon.cli.terminal import count, say, say_json
from knockon.client.connection import Connection
from knockon.client.state_folder import is_running
from knockon.errors import NotFoundError
from knockon.text import in_words

_TOTALS = (("files", "file"), ("actions", "action"), ("findings", "open finding"))


def log(connection: Connection, *, as_json: bool, session: str | None = None) -> None:
    with borrowed(connection):
        actions = all_pages(connection, "/v1/actions", session=session)
        prompts: list[Json] = []
        if not as_json:
            with contextlib.suppress(NotFoundError):  # A daemon of an earlier release has none.
                prompts = all_pages(connection, "/v1/prompts", session=session)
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
    totals = (count(current[key], noun) for key, noun in _TOTALS)
    say(f"  {', '.join(totals)}")
    say(
        (
            f"  pid {current['pid']}, watcher {current['watcher']}, state in {current['state']}",
            "dim",
        )
    )
    outlets(current)
    with contextlib.suppress(NotFoundError):
        plans.status_line(connection.get("/v1/plans/latest"))
    if waiting := current["checkpoints"]:
        say((f"  {count(waiting, 'checkpoint')} waiting: `knockon checkpoints`", "yellow"))
    if disk := current.get("disk"):
        quota = f" of {in_words(disk['quota_bytes'])}" if disk["quota_bytes"] else ""
        say((f"  {in_words(disk['used_bytes'])}{quota} stored", "dim"))
        for lost in filter(None, (disk["pruned"], disk["outage"])):
            say((f"  {lost}", "yellow"))
    for warning in current.get("warnings", ()):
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


def outlets(current: Json) -> None:
    if current.get("http"):
        where = f"Tokens that no variable sets are in {current['state']}/*.token."
        say(f"  Listening on {current['http']}. ", (where, "dim"))
    for each in current.get("exports", ()):
        lag = f", {count(each['behind'], 'event')} behind" if each["behind"] else ""
        say(f"  {each['name']}: {each['target']}{lag} ", (each["fault"], "yellow"))
