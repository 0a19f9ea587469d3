"""`knockon signals`: what stands now, and each change as it comes."""

import contextlib
import json
import os
from collections.abc import Callable
from typing import Annotated

import typer

from knockon.cli.daemons import Json, borrowed
from knockon.cli.options import AsJson, Folder, Severity, hide_password, shared
from knockon.cli.terminal import note, one_line, say, say_json
from knockon.client.connection import Connection
from knockon.client.state_folder import find_workspace
from knockon.schemas.observations import SEVERITIES

_STYLES = {"low": "cyan", "medium": "yellow", "high": "red", "critical": "bold red"}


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
    urgency: Annotated[Severity, typer.Option(help="Leave out the less urgent.")] = Severity.low,
    folder: Folder = None,
    as_json: AsJson = False,
) -> None:
    """List the signals that stand, or follow them. When following, --json prints JSON lines."""
    wanted = SEVERITIES[SEVERITIES.index(urgency.value) :]

    def tell(signal: Json) -> None:
        if signal["urgency"] not in wanted:
            return
        if shared.json:
            print(json.dumps(signal), flush=True)
        else:
            _line(signal)

    if mqtt is not None or follow:
        with contextlib.suppress(KeyboardInterrupt):
            if mqtt is not None:
                _follow_broker(mqtt, tell)
            else:
                with borrowed(shared.connection()) as connection:
                    _follow_daemon(connection, tell)
        return
    with borrowed(shared.connection()) as connection:
        standing = [s for s in connection.get("/v1/signals")["items"] if s["urgency"] in wanted]
    if shared.json:
        say_json(standing)
        return
    for signal in standing:
        _line(signal)
    if not standing:
        say("No signals.")


def _follow_daemon(connection: Connection, tell: Callable[[Json], None]) -> None:
    name = connection.get("/v1/status")["name"]
    standing = connection.get("/v1/signals")
    for signal in standing["items"]:
        tell(signal | {"event": "signal.standing", "workspace": name, "time": None})
    after = standing["seq"]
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


def _line(signal: Json) -> None:
    state, style = signal["urgency"], _STYLES[signal["urgency"]]
    if signal["cleared"]:
        state, style = "cleared", "green"
    origin = (signal.get("time"), signal.get("workspace"))
    say(
        ("".join(f"{one_line(part)} " for part in origin if part), "dim"),
        (f"{one_line(signal['id']):<5} ", "bold"),
        (f"{state:<9}", style),
        one_line(signal["text"], 1000),
        ("" if signal["cleared"] else f" ({signal['response']})", "dim"),
    )
