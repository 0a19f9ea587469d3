"""Prints a mission's progress, and brings its questions before a person."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from knockon.cli.daemons import Json
from knockon.cli.progress import POLL_S, Following
from knockon.cli.render import actions_checkpoint_render, missions
from knockon.cli.render.plans import Out
from knockon.cli.terminal import note
from knockon.client.connection import Connection

WAIT_S = 600

_REVIEW = "[a]pprove, [e]dit, [s]end back with a note, or [r]eject? "
_OTHER = "[a]pprove, [s]end back to planning with a note, or [r]eject and stop? "
_CHOICES = {
    **dict.fromkeys(("a", "approve", "y", "yes"), "proceed"),
    **dict.fromkeys(("e", "edit"), "edit"),
    **dict.fromkeys(("s", "send", "send back"), "modify"),
    **dict.fromkeys(("r", "reject", "n", "no"), "abort"),
}
_REVIEWED = ("research", "plan")


class MissionFollower(Following):
    """Prints each stage, turn, route, warning and question once.

    `wait_s` is how long to wait for an answer from another terminal. With `asks`, whoever is at
    this one is asked instead.
    """

    noun = "mission"
    live = ("running", "waiting")

    def __init__(
        self, connection: Connection, mission: Json, out: Out, *, wait_s: float, asks: bool
    ) -> None:
        super().__init__(connection, mission, out)
        self._wait_s, self._asks = wait_s, asks
        self._stage = ""
        self._told: set[object] = {(n, turn["note"]) for n, turn in enumerate(mission["turns"])}

    def _take(self, view: Json) -> None:
        known, self._view = len(self._view["turns"]), view
        fresh: list[Json] = []
        returned: list[Json] = []
        # Research that was accepted is told of again if a plan shows it to be shallow.
        for number, turn in enumerate(view["turns"]):
            if self._is_new((number, turn["note"])):
                (fresh if number >= known else returned).append(turn)
        for turn in (*fresh, *returned):
            self._enter(turn["stage"])
            missions.turn_lines(turn, self._out)
        for route in view["routes"]:
            is_for_step = route["subject"].startswith("step ")  # A stage's agent is in its turn.
            if is_for_step and self._is_new((route["subject"], route["agent"])):
                self._enter("route")
                missions.route_line(route, self._out)
        for warning in view["warnings"]:
            if self._is_new(warning):
                missions.warning_line(warning, self._out)
        for question in view["questions"]:
            if self._is_new(question["checkpoint"]):
                if question["kind"] == "review":
                    self._enter("review")
                missions.question_lines(question, self._out)
        if view["state"] == "running":
            self._enter(missions.stage_of(view))

    def _is_new(self, key: object) -> bool:
        is_new = key not in self._told
        self._told.add(key)
        return is_new

    def _enter(self, stage: str) -> None:
        if stage != self._stage:
            self._stage = stage
            self._out((stage.capitalize(), "bold"))

    def _sit_out_pause(self) -> bool:
        questions = self._view["questions"]
        unanswered = [each for each in questions if self._is_waiting(each["checkpoint"])]
        wait_s = float(WAIT_S)
        if self._asks:
            if not all(map(self._ask, unanswered)):
                return False
        elif unanswered:
            if not (wait_s := self._wait_s):
                return False
            for question in unanswered:
                if question["kind"] == "review":
                    self._name_the_files()
                self._out("  ", actions_checkpoint_render.mission_choices(question["checkpoint"]))
            text = f"  Waiting up to {wait_s / 60:g} minutes for an answer from another terminal."
            self._out((text, "yellow"))
        deadline = time.monotonic() + wait_s
        while (self._view["state"], self._view["questions"]) == ("waiting", questions):
            if (left_s := deadline - time.monotonic()) <= 0:
                return False
            self._await_change(min(left_s, POLL_S))
        return True

    def _ask(self, question: Json) -> bool:
        """Whether it is answered now, here or elsewhere."""
        name = question["checkpoint"]
        if question["kind"] == "review":
            self._show_plan()
        while self._is_waiting(name):
            if (reply := self._reply(question)) is None:
                return not self._is_waiting(name)
            answer, text = reply
            if answer == "edit":
                _edit(self._files())
                self._show_plan()
            elif answer:
                self._connection.post(f"/v1/checkpoints/{name}/answer", answer=answer, note=text)
        return True

    def _reply(self, question: Json) -> tuple[str, str] | None:
        """The answer, which is empty if it was not understood, and its note."""
        name, is_review = question["checkpoint"], question["kind"] == "review"
        if question["kind"] == "research":
            text = self._typed(name, f"Your answer to {name} (Enter leaves it to the agent): ")
            return None if text is None else ("proceed", text)
        if (typed := self._typed(name, f"{name}: {_REVIEW if is_review else _OTHER}")) is None:
            return None
        answer = _CHOICES.get(typed.lower(), "")
        if answer == "modify":
            text = self._typed(name, "What should change? ")
            return None if text is None else (answer if text else "", text)
        return answer if is_review or answer != "edit" else "", ""

    def _files(self) -> list[str]:
        return [file for kind in _REVIEWED if (file := missions.file_of(self._view, kind))]

    def _name_the_files(self) -> None:
        self._out("  You may edit these before you approve:")
        for file in self._files():
            self._out("    ", (file, "cyan"))

    def _show_plan(self) -> None:
        plan = Path(missions.file_of(self._view, "plan"))
        try:
            self._out(missions.indented(plan.read_text("utf-8-sig", "replace"), "    "))
        except OSError as error:
            note((f"Cannot read {plan}: {error.strerror}.", "red"))
        self._name_the_files()


def _edit(files: list[str]) -> None:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    # Ctrl-C is the editor's. A handler, unlike SIG_IGN, is not inherited.
    earlier = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        argv = ["sh", "-c", f'{editor} "$@"', "editor", *files]
        # Under --json, standard output is for the one document.
        code = subprocess.run(argv, stdout=sys.stderr, check=False).returncode
    finally:
        signal.signal(signal.SIGINT, earlier)
    if code:
        note((f"`{editor}` exited with {code}. Set EDITOR, or edit the files elsewhere.", "yellow"))
