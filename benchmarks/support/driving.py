"""Drives a real daemon through the library and the HTTP API, as a user would."""

import contextvars
import json
import os
import shlex
import shutil
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from urllib.parse import quote

import knockon
from benchmarks.attribution.cases import UNINSTALL
from benchmarks.attribution.scripts import WORKTREE, Move
from benchmarks.attribution.sessions import Session
from benchmarks.support.checkouts import REMOVABLE, Checkout, run
from benchmarks.support.plain import run_pytest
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


@dataclass(frozen=True, slots=True)
class Written:
    """The session's files, as read from the disk on either side of an action that wrote."""

    before: dict[str, bytes]
    after: dict[str, bytes]
    is_formatting: bool = False

    def formats(self, path: str) -> bool:
        return self.is_formatting and self.before.get(path) != self.after.get(path)


@dataclass(frozen=True, slots=True, kw_only=True)
class Record:
    """What Knockon made of one session."""

    actions: dict[int, str]
    """The id of the action at each position."""
    written: dict[str, Written] = field(default_factory=dict)
    """By the action's id."""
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


def play(checkout: Checkout, session: Session, *, all_observers: bool = False) -> Record:
    """Make the session's edits under a daemon that runs the tests only when asked."""
    config = "" if all_observers else '[observers]\nonly = ["pytest"]\n\n'
    config += f"[observers.pytest]\non_demand = true\nargs = {json.dumps(session.args)}\n"
    if session.plot.flaky_rate:
        session.load_dice("baseline", "0")
        config += f"\n[confinement]\nwritable = {json.dumps([str(session.rolls)])}\n"
    checkout.write(session.tree(checkout.pristine, 0) | {"knockon.toml": config.encode()})
    if session.script.before:
        start = "git switch -qC main && git add -A && git commit -qm Start"
        run("sh", "-c", f"{start} && {session.script.setup or 'true'}", cwd=checkout.root)
    with running(checkout, config) as daemon:
        if not session.lazy:
            session.load_dice("baseline", "0")
            daemon.wait()
        player = _Player(daemon, checkout, session)
        player.play()
        session.load_dice("end", "1")
        daemon.wait()
        stories = {}
        for test in session.guilty:
            with suppress(NotFoundError):  # Scoring counts a test without a story as missed.
                stories[test] = daemon.connection.get(f"/v1/findings/{quote(test, safe='')}")
        record = Record(
            actions=player.actions,
            written=player.written,
            findings=daemon.items("/v1/findings", all=True),
            stories=stories,
            events=[e for e in daemon.items("/v1/events") if e["type"].startswith("finding.")],
            calibration=daemon.connection.get("/v1/status")["calibration"],
        )
    # The truth was established without the script, so it has to have changed no result.
    if session.script.before and set(run_pytest(checkout, session.args).failed) != {
        *session.guilty
    }:
        raise RuntimeError("The script left other tests failing than the edits alone do.")
    return record


class _Player:
    """Does what the agent and the person do in one session, and notes who wrote what."""

    def __init__(self, daemon: Daemon, checkout: Checkout, session: Session) -> None:
        self._daemon = daemon
        self._checkout = checkout
        self._session = session
        self._paths = list(session.tree(checkout.pristine, len(session.edits)))
        self._undo = ""
        self.actions: dict[int, str] = {}
        self.written: dict[str, Written] = {}

    def play(self) -> None:
        for step in self._session.steps():
            self._moves_before(step[0])
            tree = self._session.tree(self._checkout.pristine, step[-1] + 1)
            files = {path: tree[path] for n in step for path in self._session.edits[n].paths}
            if step[0] in self._session.script.in_worktree:
                self._edit_in_worktree(files)
                continue
            before = self._read()
            if self._session.plot.is_by_person and step == self._session.plot.culprits:
                ids = [self._by_person(files)]
            elif step[0] in self._session.batch:
                ids = [self._edit(files)] * len(step)
            else:
                ids = self._by_calls(step, files)
            self.actions.update(zip(step, ids, strict=True))
            self.written.update(dict.fromkeys(ids, Written(before, self._read())))
        self._moves_before(len(self._session.edits))

    def _moves_before(self, position: int) -> None:
        script = self._session.script
        for move in script.before.get(position, ()):
            before = self._read()
            action = self._move(move, position)
            if move.kind in ("mend", "format"):
                self.written[action] = Written(before, self._read(), move.kind == "format")
            elif position == script.in_worktree.stop and move is script.before[position][-1]:
                self.actions.update(dict.fromkeys(script.in_worktree, action))
                self.written[action] = Written(before, self._read())

    def _move(self, move: Move, position: int) -> str:
        """Returns the id of the agent's call, if it is one."""
        session, sidecar = self._session, self._daemon.sidecar
        (culprit,) = session.plot.culprits
        match move.kind:
            case "call" | "format":
                with sidecar.action("shell", input=move.command, wait_s=0) as action:
                    run("sh", "-c", move.command, cwd=self._checkout.root)
                return str(action.id)
            case "mend":
                tree = session.tree(self._checkout.pristine, position, without=[culprit])
                return self._edit({path: tree[path] for path in session.edits[culprit].paths})
            case "person":
                run("sh", "-c", move.command, cwd=self._checkout.root)
            case "undo" | "redo":
                done = sidecar.undo(self.actions[culprit] if move.kind == "undo" else self._undo)
                if done["refusal"]:
                    raise RuntimeError(f"The {move.kind} was refused: {done['refusal']}")
                self._undo = done["id"]
            case "test":
                self._daemon.wait()
        return ""

    def _edit(self, files: dict[str, bytes]) -> str:
        with self._daemon.sidecar.action("edit", input=min(files), wait_s=0) as action:
            self._checkout.write(files)
        return str(action.id)

    def _edit_in_worktree(self, files: dict[str, bytes]) -> None:
        draft = self._checkout.folder / "draft"
        for path, content in files.items():
            draft.write_bytes(content)
            self._move(Move("call", shlex.join(("cp", str(draft), f"{WORKTREE}/{path}"))), 0)

    def _by_person(self, files: dict[str, bytes]) -> str:
        sidecar = self._daemon.sidecar
        if self._session.plot.delivery == "during-sleep":
            with sidecar.action("shell", input="sleep 1", wait_s=0):
                time.sleep(0.5)
                self._checkout.write(files)
                time.sleep(0.5)
        else:
            self._checkout.write(files)
        with sidecar.action("shell", input="ls", wait_s=0):  # Any call has it recorded.
            pass
        actions = self._daemon.items("/v1/actions")
        own = (a["id"] for a in actions if a["tool"] == "external" and a["changed"] == [*files])
        return next(own, "unrecorded")

    def _by_calls(self, step: tuple[int, ...], files: dict[str, bytes]) -> list[str]:
        """One for each edit, all open at once."""
        is_declared = self._session.plot.delivery == "declared-overlap"
        ids = []
        with ExitStack() as open_actions:
            for edit in (self._session.edits[n] for n in step):
                # Every edit is described in the same way, so that the words give no culprit away.
                action = self._daemon.sidecar.action(
                    "shell" if edit is UNINSTALL else "edit",
                    input=f"pip uninstall -y {REMOVABLE}" if edit is UNINSTALL else edit.paths[0],
                    paths=edit.paths if is_declared else None,
                    wait_s=0,
                )
                # In one context, the second action would be nested in the first and not beside it.
                context = contextvars.Context()
                ids.append(str(context.run(action.__enter__).id))
                open_actions.callback(context.run, action.__exit__, None, None, None)
                if edit is UNINSTALL:
                    self._checkout.pip("uninstall", "-y", REMOVABLE)
            self._checkout.write(files)
        return ids

    def _read(self) -> dict[str, bytes]:
        files = {path: self._checkout.root / path for path in self._paths}
        return {path: file.read_bytes() for path, file in files.items() if file.exists()}
