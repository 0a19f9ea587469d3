"""Drives a real daemon through the library and the HTTP API, as a user would."""

import contextvars
import json
import os
import shutil
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import quote

import knockon
from benchmarks.attribution.cases import UNINSTALL
from benchmarks.attribution.sessions import Session
from benchmarks.support.checkouts import REMOVABLE, Checkout
from knockon.client.connection import Connection
from knockon.client.state_folder import is_running, last_daemon
from knockon.errors import KnockonError, NotFoundError

Json = dict[str, Any]
WAIT_S = 600
_PAGE = 1000


class Daemon:
    def __init__(self, checkout: Checkout) -> None:
        self.connection = Connection(checkout.root)
        self.sidecar = knockon.connect(checkout.root)

    def wait(self) -> None:
        if not self.connection.post("/v1/wait", timeout_s=WAIT_S)["caught_up"]:
            raise TimeoutError(f"Knockon had not caught up after {WAIT_S} s.")

    def items(self, route: str, after: int | None = 0, **query: object) -> list[Json]:
        items: list[Json] = []
        while after is not None:
            page = self.connection.get(route, after=after, limit=_PAGE, **query)
            items += page["items"]
            after = page["next"] if page["items"] else None
        return items

    def stop(self) -> None:
        connection = self.connection
        with suppress(KnockonError):
            connection.post("/v1/stop")
        if not connection.await_end(30) and is_running(connection.state):
            os.kill(last_daemon(connection.state)["pid"], signal.SIGKILL)
            raise TimeoutError("The daemon did not stop when asked.")
        shutil.rmtree(connection.state, ignore_errors=True)


@contextmanager
def running(checkout: Checkout, config: str) -> Iterator[Daemon]:
    """A daemon that knows nothing of earlier ones."""
    if config:
        checkout.write({"knockon.toml": config.encode()})
    daemon = Daemon(checkout)
    try:
        with daemon.sidecar:
            yield daemon
    finally:
        daemon.stop()


def seconds(event: Json) -> float:
    return datetime.fromisoformat(event["time"]).timestamp()


@dataclass(frozen=True, slots=True, kw_only=True)
class Record:
    """What Knockon made of one session."""

    actions: dict[int, str]
    """The id of the action at each position."""
    findings: list[Json]
    """All of them, closed ones too."""
    stories: dict[str, Json]
    """What `why` has on each test that really fails, if anything."""
    events: list[Json]
    calibration: Json

    def first_event(self, kind: str, test: str = "") -> Json | None:
        events = (event for event in self.events if event["type"] == kind)
        return next((e for e in events if test in ("", e["data"]["sighting"]["subject"])), None)

    def first_failure(self) -> str:
        opened = self.first_event("finding.opened")
        return opened["data"]["sighting"]["subject"] if opened else ""


def play(checkout: Checkout, session: Session) -> Record:
    """Make the session's edits under a daemon that runs the tests only when asked."""
    config = (
        '[observers]\nonly = ["pytest"]\n\n'
        f"[observers.pytest]\non_demand = true\nargs = {json.dumps(session.args)}\n"
    )
    checkout.write(session.tree(checkout.pristine, 0))
    with running(checkout, config) as daemon:
        if not session.lazy:
            session.load_dice("baseline", "0")
            daemon.wait()
        actions: dict[int, str] = {}
        for step in session.steps():
            actions |= _perform(daemon, checkout, session, step)
        session.load_dice("end", "1")
        daemon.wait()
        if session.plot.delivery == "external":
            (at,) = session.plot.culprits
            for action in daemon.items("/v1/actions"):
                if action["tool"] == "external" and action["changed"] == session.edits[at].paths:
                    actions[at] = action["id"]
        stories = {}
        for test in session.guilty:
            with suppress(NotFoundError):  # Scoring counts a test without a story as missed.
                stories[test] = daemon.connection.get(f"/v1/findings/{quote(test, safe='')}")
        return Record(
            actions=actions,
            findings=daemon.items("/v1/findings", all=True),
            stories=stories,
            events=[e for e in daemon.items("/v1/events") if e["type"].startswith("finding.")],
            calibration=daemon.connection.get("/v1/status")["calibration"],
        )


def _perform(
    daemon: Daemon, checkout: Checkout, session: Session, step: tuple[int, ...]
) -> dict[int, str]:
    plot = session.plot
    tree = session.tree(checkout.pristine, step[-1] + 1)
    files = {path: tree[path] for n in step for path in session.edits[n].paths}
    if plot.delivery == "external" and step == plot.culprits:
        checkout.write(files)
        return {}
    ids = {}
    with ExitStack() as open_actions:
        for n in step:
            edit = session.edits[n]
            # Every edit is described in the same way, so that the words give no culprit away.
            action = daemon.sidecar.action(
                "shell" if edit is UNINSTALL else "edit",
                input=f"pip uninstall -y {REMOVABLE}" if edit is UNINSTALL else edit.paths[0],
                paths=edit.paths if plot.delivery == "declared-overlap" else None,
                wait_s=0,
            )
            # In one context, the second action would be nested in the first and not beside it.
            context = contextvars.Context()
            ids[n] = str(context.run(action.__enter__).id)
            open_actions.callback(context.run, action.__exit__, None, None, None)
            if edit is UNINSTALL:
                checkout.pip("uninstall", "-y", REMOVABLE)
        checkout.write(files)
    return ids
