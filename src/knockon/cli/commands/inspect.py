"""Commands that read actions, findings and signals, check the tree, or trace a failure."""

import contextlib
import json
import math
import os
import re
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import typer

from knockon.cli import status
from knockon.cli.daemons import borrowed, catch_up
from knockon.cli.options import hide_password, shared
from knockon.cli.render import report as reports
from knockon.cli.render.findings import (
    SEVERITY_STYLES,
    action_details,
    finding_details,
    finding_groups,
)
from knockon.cli.render.status import all_checked, observer_lines, warn_unchecked
from knockon.cli.terminal import Json, listed, note, progress, say, say_json
from knockon.client.answers import Finding
from knockon.client.connection import Connection, segment
from knockon.client.phrases import uncovered
from knockon.client.state_folder import find_workspace
from knockon.schemas.observations import SEVERITIES, Severity
from knockon.text import as_text, counted, one_line

ActionId = Annotated[str, typer.Argument(metavar="ACTION", help="An id from `knockon log`: a12.")]
FindingId = Annotated[
    str, typer.Argument(metavar="FINDING", help="An id from `knockon findings`, or a test's id.")
]
SessionId = Annotated[str | None, typer.Option(metavar="ID", help="One session: s2.")]


def log(session: SessionId = None) -> None:
    """List the actions, oldest first, under their prompts."""
    status.log(shared.history(), as_json=shared.json, session=session)


def show(action: ActionId) -> None:
    """Show one action, with its diff and what it caused."""
    with borrowed(shared.history()) as connection:
        details = connection.get(f"/v1/actions/{segment(action)}")
        observers, reasons = [], []
        if details["changed"] or details["packages"]:
            observers = connection.get("/v1/observers")["items"]
            outcome = connection.get("/v1/outcome", session=details["session"])
            if any(file["path"] in details["changed"] for file in outcome["files"]):
                reasons = uncovered(outcome)
    shared.show(details, action_details)
    after = details["after"] or math.inf
    behind = (o for o in observers if o["status"] == "partial" or (o["complete_at"] or 0) < after)
    warn_unchecked(list(behind), reasons)


def findings(
    everything: Annotated[
        bool, typer.Option("--all", help="Include minor advice, and closed and old findings.")
    ] = False,
) -> None:
    """List the open findings that are new since the baseline."""
    with borrowed(shared.history()) as connection:
        observers = connection.get("/v1/status")["observers"]
        reasons = uncovered(connection.get("/v1/outcome"))
        found = connection.all_pages("/v1/findings", all=everything)
        if everything:
            found += connection.all_pages("/v1/baseline")
    is_checked = all_checked(observers) and not reasons
    shared.show(found, lambda found: _list_findings(found, is_checked=is_checked))
    warn_unchecked(observers, reasons)


def _list_findings(found: list[Finding], *, is_checked: bool) -> None:
    finding_groups(found)
    if found:
        hint = shared.addressed(f"`knockon why {found[0]['id']}` says more.")
        say((f"{counted(len(found), 'finding')}. {hint}", "dim"))
    elif is_checked:
        say(("No new findings.", "green"))
    else:
        say(("No new findings so far, but not everything has been checked.", "yellow"))


def why(finding: FindingId) -> None:
    """Show the evidence for a finding: the action, its lines, the chain, each experiment."""
    with borrowed(shared.history()) as connection:
        details = connection.get(f"/v1/findings/{segment(finding)}")
    undo = [shared.command_line(*shlex.split(command)[1:]) for command in details["undo"]]
    shared.show(details, lambda details: finding_details(details | {"undo": undo}))


def accept(
    finding: Annotated[
        str,
        typer.Argument(
            metavar="FINDING", help="An id from `knockon findings`, a test's id, or a session: s2."
        ),
    ],
    reason: Annotated[str, typer.Option("--note", metavar="TEXT", help="Why it is intended.")],
) -> None:
    """Say that a finding is intended, so that it no longer counts. For the operator only.

    Given a session, it lets later runs and checks pass over what that left unchecked or for review.
    """
    if re.fullmatch(r"s\d+", finding):
        with borrowed(shared.connection()) as connection:
            session = connection.post(f"/v1/sessions/{finding}/accept", note=reason)
        text = f"Accepted what {finding} left unchecked. Its open findings still count."
        if session["outcome"] == "review":
            text = f"Accepted the behaviour that {finding} changed."
        shared.show(session, lambda _: say(text))
        return
    with borrowed(shared.connection()) as connection:
        accepted = connection.post("/v1/acceptances", finding=finding, note=reason)
        found = connection.all_pages("/v1/findings", all=True) if accepted["hides"] else []
    if shared.json:
        say_json(accepted)
        return
    say(f"Accepted {accepted['id']}: {accepted['subject']}")
    if along := [f["id"] for f in found if f["id"] in accepted["hides"] and f["accepted"]]:
        say(f"What it hides is accepted too: {listed(along)}.")


def check(
    fail_on: Annotated[
        Literal["review"] | None,
        typer.Option(help="Exit with 1 also if tested behaviour was changed or dropped."),
    ] = None,
) -> None:
    """Run every observer in full on the tree as it is.

    Exits with 1 if it is unverified: a new finding is open, or a change was not checked.
    """
    with borrowed(shared.connection(), may_be_new=True) as connection:
        observers = catch_up(connection, afresh=True)["observers"]
        found = connection.all_pages("/v1/findings")
        result = connection.get("/v1/outcome")
    code = reports.exit_code(result, fail_on_review=fail_on == "review")
    if shared.json:
        say_json({**result, "clean": code == 0, "findings": found, "observers": observers})
    else:
        reports.outcome(result)
        observer_lines(observers)
        _list_findings(found, is_checked=all_checked(observers) and not uncovered(result))
    raise typer.Exit(code)


def wait(
    timeout: Annotated[
        float | None, typer.Option(metavar="S", min=0, help="Give up after S seconds.")
    ] = None,
) -> None:
    """Return when observers and replays have caught up. Exits with 1 if the time runs out."""
    with borrowed(shared.connection()) as connection:
        result = catch_up(connection, timeout_s=timeout)
    if shared.json:
        say_json(result)
    elif not result["caught_up"]:
        note((f"Still at work after {timeout:g} s.", "yellow"))
    warn_unchecked(result["observers"])
    raise typer.Exit(0 if result["caught_up"] else 1)


def report(
    session: SessionId = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Cut no list, and add each change, file and check.")
    ] = False,
) -> None:
    """Show the latest session's outcome, and what needs attention, as Markdown."""
    with borrowed(shared.history()) as connection:
        result = connection.get("/v1/report", session=session)
    shared.show(result, lambda result: reports.show(result, everything=everything))


def observe(
    command: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[-- CMD...]",
            help="A command that fails now, run from the workspace's root in copies of it. "
            "A single argument is shell text.",
        ),
    ] = None,
    traceback: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            exists=True,
            dir_okay=False,
            allow_dash=True,
            help="A traceback from anywhere; - is stdin.",
        ),
    ] = None,
    path: Annotated[
        list[str] | None, typer.Option("--path", metavar="PATH", help="A file that is involved.")
    ] = None,
    message: Annotated[str, typer.Option(metavar="TEXT", help="What went wrong.")] = "",
    severity: Annotated[Severity, typer.Option(help="The finding's severity.")] = "high",
    revision: Annotated[
        str, typer.Option(metavar="REV", help="The commit that was running when it failed.")
    ] = "",
    last_good: Annotated[
        str, typer.Option(metavar="REV", help="The last commit that is known to have worked.")
    ] = "",
) -> None:
    """Find the action behind a failure that was seen elsewhere, or much later.

    A traceback or paths give an estimate. A failing command gives proof, by replay.

    Example: knockon observe -- python repro.py
    """
    content = b""
    if traceback:
        content = sys.stdin.buffer.read() if str(traceback) == "-" else traceback.read_bytes()
    words = command or []
    with borrowed(shared.connection()) as connection:
        with progress("Tracing the failure"):
            finding = connection.post(
                "/v1/observations",
                traceback=as_text(content),
                paths=path or [],
                command=words[0] if len(words) == 1 else shlex.join(words),
                message=message,
                severity=severity,
                revision=revision,
                last_good=last_good,
                wait_s=3000,
            )
        details = connection.get(f"/v1/findings/{finding['id']}")
    shared.show(details, finding_details)


def signals(
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on, and print each change.")
    ] = False,
    mqtt: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help="Follow every workspace on this broker.", callback=hide_password
        ),
    ] = None,
    urgency: Annotated[Severity, typer.Option(help="Leave out the less urgent.")] = "low",
) -> None:
    """List the signals that stand, or follow them. When following, --json prints JSON lines."""
    wanted = SEVERITIES[SEVERITIES.index(urgency) :]

    def tell(signal: Json) -> None:
        if signal["urgency"] not in wanted:
            return
        if shared.json:
            print(json.dumps(signal), flush=True)
        else:
            _signal_line(signal)

    if mqtt is not None or follow:
        with contextlib.suppress(KeyboardInterrupt):
            if mqtt is not None:
                _follow_broker(mqtt, tell)
            else:
                with borrowed(shared.connection()) as connection:
                    _follow_daemon(connection, tell)
        return
    with borrowed(shared.connection()) as connection:
        current = [s for s in connection.get("/v1/signals")["items"] if s["urgency"] in wanted]
        observers = connection.get("/v1/observers")["items"]
    if shared.json:
        say_json(current)
        return
    for signal in current:
        _signal_line(signal)
    if not current:
        say("No signals.")
    warn_unchecked(observers)


def _follow_daemon(connection: Connection, tell: Callable[[Json], None]) -> None:
    name = connection.get("/v1/status")["name"]
    current = connection.get("/v1/signals")
    for signal in current["items"]:
        tell(signal | {"event": "signal.standing", "workspace": name, "time": None})
    after = current["seq"]
    while True:
        page = connection.get("/v1/events", after=after, limit=1000, wait_s=30)
        for event in page["items"]:
            if event["type"].startswith("signal."):
                facts = {"event": event["type"], "workspace": name, "time": event["time"]}
                tell(event["data"] | facts)
            after = event["seq"]


def _follow_broker(url: str, tell: Callable[[Json], None]) -> None:
    import asyncio  # The other commands need none of these.

    from knockon.exports.mqtt.broker import Broker
    from knockon.exports.mqtt.subscriber import tail_signals
    from knockon.schemas.settings.loading import load_config

    workspace = find_workspace(shared.folder)
    broker = Broker(load_config(workspace, os.environ, {"mqtt": url}).mqtt, workspace, os.environ)
    asyncio.run(tail_signals(broker, tell, lambda text: note((text, "dim"))))


def _signal_line(signal: Json) -> None:
    state, style = signal["urgency"], SEVERITY_STYLES[signal["urgency"]]
    if signal["cleared"]:
        state, style = "cleared", "green"
    origin = (signal.get("time"), signal.get("workspace"))
    say(
        ("".join(f"{one_line(part, 100)} " for part in origin if part), "dim"),
        (f"{one_line(signal['id'], 100):<5} ", "bold"),
        (f"{state:<9}", style),
        one_line(signal["text"], 1000),
        ("" if signal["cleared"] else f" ({signal['response']})", "dim"),
    )
