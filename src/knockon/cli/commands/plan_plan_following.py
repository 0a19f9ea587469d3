"""Follows a running plan from the terminal, until it ends or has to be left."""

import os
import time

from knockon.cli.daemons import Json
from knockon.cli.progress import POLL_S, Following
from knockon.cli.render import plans, status
from knockon.cli.render.plans import Out
from knockon.cli.terminal import note
from knockon.client.connection import Connection

_FINDINGS_WAIT_S = 60
_ANSWERS = {"y": "proceed", "yes": "proceed", "n": "abort", "no": "abort"}
_PROMPT = "Go on as proposed? `n` stops the plan. [y/n] "


class Follower(Following):
    """Prints each change of a step, and each adaptation, once."""

    noun = "plan"
    live = ("running", "paused")

    def __init__(self, connection: Connection, plan: Json, out: Out) -> None:
        super().__init__(connection, plan, out)
        self._steps: dict[str, tuple[str, int]] = {}
        self._told = {each["id"] for each in plan["adaptations"] if each["state"] != "decided"}

    def _stop_route(self) -> str:
        return "/v1/plans/latest/stop"

    def _take(self, view: Json) -> None:
        self._view = plan = view
        changed = [s for s in plan["steps"] if self._steps.get(s["id"]) != _standing(s)]
        self._steps = {step["id"]: _standing(step) for step in plan["steps"]}
        # Several changes may come at once. What ended led to the adaptations, and they to the rest.
        for step in changed:
            if step["state"] in ("done", "stumbled"):
                plans.step_line(plan, step, self._out)
        for adaptation in plan["adaptations"]:
            if adaptation["id"] not in self._told and adaptation["state"] != "decided":
                self._told.add(adaptation["id"])
                if adaptation["state"] != "dropped":
                    plans.adaptation_lines(adaptation, self._out)
        reasons = {adaptation["reason"] for adaptation in plan["adaptations"]}
        for step in changed:
            if step["state"] not in ("done", "stumbled", "pending"):
                unsaid = "" if step["note"] in reasons else step["note"]
                plans.step_line(plan, step | {"note": unsaid}, self._out)

    def _sit_out_pause(self) -> bool:
        until = self._view["until"]
        if checkpoint := next((name for name in until if name.startswith("c")), None):
            if not self._is_answered(checkpoint):
                return False
        else:
            text = f"Paused until these close: {status.listed(until, 10)}."
            self._out((f"{text} Waiting up to {_FINDINGS_WAIT_S} s.", "yellow"))
        deadline = time.monotonic() + _FINDINGS_WAIT_S
        while (self._view["state"], self._view["until"]) == ("paused", until):
            if (left_s := deadline - time.monotonic()) <= 0:
                return False
            self._await_change(min(left_s, POLL_S))
        return True

    def _is_answered(self, name: str) -> bool:
        """Asks whoever is at the terminal. An answer from elsewhere counts as well."""
        path = f"/v1/checkpoints/{name}"
        if (checkpoint := self._connection.get(path))["state"] != "waiting":
            return True
        if not os.isatty(0):
            return False
        note((f"Paused until {name} is answered: {checkpoint['reason']}", "yellow"))
        while (typed := self._typed(name, _PROMPT)) is not None:
            if answer := _ANSWERS.get(typed.lower()):
                self._connection.post(f"{path}/answer", answer=answer)
                return True
        return not self._is_waiting(name)


def _standing(step: Json) -> tuple[str, int]:
    return step["state"], step["attempts"]
