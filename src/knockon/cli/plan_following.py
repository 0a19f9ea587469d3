"""Follows a running plan from the terminal, until it ends or has to be left."""

import contextlib
import os
import select
import signal
import sys
import time
from collections.abc import Iterator

from knockon.cli import plan_render, render
from knockon.cli.daemons import Json
from knockon.cli.plan_render import Out
from knockon.cli.terminal import note
from knockon.client.connection import Connection
from knockon.errors import UnavailableError

_LIVE = ("running", "paused")
_POLL_S = 5
_KEYBOARD_POLL_S = 0.5
_FINDINGS_WAIT_S = 60
_ANSWERS = {b"y": "proceed", b"yes": "proceed", b"n": "abort", b"no": "abort"}


class Follower:
    """Prints each change of a step, and each adaptation, once."""

    def __init__(self, connection: Connection, plan: Json, out: Out) -> None:
        self._connection = connection
        self._plan = plan
        self._out = out
        self._steps: dict[str, tuple[str, int]] = {}
        self._told = {each["id"] for each in plan["adaptations"] if each["state"] != "decided"}

    def follow(self) -> Json:
        """The plan as it was last seen, with an `error` if the daemon went away."""
        try:
            try:
                with _ending_like_ctrl_c():
                    self._watch()
            except KeyboardInterrupt:
                if self._plan["state"] in _LIVE:
                    self._take(self._connection.post("/v1/plans/latest/stop", interrupt=True))
        except UnavailableError:
            log = self._connection.state / "daemon.log"
            error = f"Knockon's daemon stopped while the plan was running. Its log is {log}."
            return self._plan | {"state": "interrupted", "note": error, "error": error}
        return self._plan

    def _watch(self) -> None:
        self._take(self._plan)
        while self._plan["state"] in _LIVE:
            if self._plan["state"] == "running":
                self._await_change(_POLL_S)
            elif not self._sit_out_pause():
                return

    def _await_change(self, wait_s: float) -> None:
        path = f"/v1/plans/{self._plan['id']}"
        self._take(self._connection.get(path, after=self._plan["seq"], wait_s=wait_s))

    def _take(self, plan: Json) -> None:
        self._plan = plan
        changed = [s for s in plan["steps"] if self._steps.get(s["id"]) != _standing(s)]
        self._steps = {step["id"]: _standing(step) for step in plan["steps"]}
        # Several changes may come at once. What ended led to the adaptations, and they to the rest.
        for step in changed:
            if step["state"] in ("done", "stumbled"):
                plan_render.step_line(plan, step, self._out)
        for adaptation in plan["adaptations"]:
            if adaptation["id"] not in self._told and adaptation["state"] != "decided":
                self._told.add(adaptation["id"])
                if adaptation["state"] != "dropped":
                    plan_render.adaptation_lines(adaptation, self._out)
        reasons = {adaptation["reason"] for adaptation in plan["adaptations"]}
        for step in changed:
            if step["state"] not in ("done", "stumbled", "pending"):
                unsaid = "" if step["note"] in reasons else step["note"]
                plan_render.step_line(plan, step | {"note": unsaid}, self._out)

    def _sit_out_pause(self) -> bool:
        """Whether the pause came to an end."""
        until = self._plan["until"]
        if checkpoint := next((name for name in until if name.startswith("c")), None):
            if not self._is_answered(checkpoint):
                return False
        else:
            text = f"Paused until these close: {render.listed(until, 10)}."
            self._out((f"{text} Waiting up to {_FINDINGS_WAIT_S} s.", "yellow"))
        deadline = time.monotonic() + _FINDINGS_WAIT_S
        while (self._plan["state"], self._plan["until"]) == ("paused", until):
            if (left_s := deadline - time.monotonic()) <= 0:
                return False
            self._await_change(min(left_s, _POLL_S))
        return True

    def _is_answered(self, name: str) -> bool:
        """Asks whoever is at the terminal. An answer from elsewhere counts as well."""
        path = f"/v1/checkpoints/{name}"
        if (checkpoint := self._connection.get(path))["state"] != "waiting":
            return True
        if not os.isatty(0):
            return False
        note((f"Paused until {name} is answered: {checkpoint['reason']}", "yellow"))
        _prompt()
        while self._connection.get(path)["state"] == "waiting":
            if select.select([0], [], [], _KEYBOARD_POLL_S)[0]:
                if not (typed := os.read(0, 1000)):
                    note()
                    return False
                if answer := _ANSWERS.get(typed.strip().lower()):
                    self._connection.post(f"{path}/answer", answer=answer)
                    return True
                _prompt()
        note()
        return True


def _standing(step: Json) -> tuple[str, int]:
    return step["state"], step["attempts"]


def _prompt() -> None:
    print("Go on as proposed? `n` stops the plan. [y/n] ", end="", file=sys.stderr, flush=True)


@contextlib.contextmanager
def _ending_like_ctrl_c() -> Iterator[None]:
    """A signal that is ignored, as under `nohup`, stays so."""
    heeded = [s for s in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) != signal.SIG_IGN]
    previous = {signum: signal.signal(signum, signal.default_int_handler) for signum in heeded}
    try:
        yield
    finally:
        for signum, earlier in previous.items():
            signal.signal(signum, earlier)
