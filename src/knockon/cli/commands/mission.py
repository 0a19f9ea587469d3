"""The `mission` and `missions` commands, and following a mission from the terminal."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from knockon.cli.daemons import borrowed
from knockon.cli.following import ProgressPrinter, handling
from knockon.cli.options import shared
from knockon.cli.render import missions as render
from knockon.cli.render.actions import mission_choices
from knockon.cli.terminal import Json, Out, note, say, say_json
from knockon.client.connection import Connection, segment
from knockon.errors import KnockonError
from knockon.text import as_text, one_line

Agents = Annotated[
    list[str] | None,
    typer.Option(
        "--agent",
        metavar="AGENT",
        help="claude, codex, gemini, a profile's name or a command line. May be repeated.",
        show_default="the configured profiles",
    ),
]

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


def _flag(name: str, text: str) -> object:
    return typer.Option(name, help=text)


def mission(
    task: Annotated[
        str, typer.Argument(metavar="TASK", help="What to do, in quotes.", show_default=False)
    ] = "",
    agents: Agents = None,
    yes: Annotated[bool, _flag("--yes", "Go on without a person's review.")] = False,
    single: Annotated[
        bool, _flag("--single", "For small tasks: one session, and then verification.")
    ] = False,
    critic: Annotated[bool, _flag("--critic", "Have a separate agent review the diff.")] = False,
    parallel: Annotated[
        int,
        typer.Option(metavar="N", min=1, max=16, help="Executors at once, for independent steps."),
    ] = 1,
    accept: Annotated[
        list[str] | None,
        typer.Option(metavar="CMD", help="A command that has to pass. May be repeated."),
    ] = None,
    reproduce: Annotated[
        str, typer.Option(metavar="CMD", help="A command that fails now, and has to pass after.")
    ] = "",
    dry_run: Annotated[bool, _flag("--dry-run", "Verify the work, but do not apply it.")] = False,
    afresh: Annotated[
        bool, _flag("--afresh", "Start over, instead of resuming the same task.")
    ] = False,
    resume: Annotated[
        str, typer.Option(metavar="ID", help="Go on with this mission, as it was ordered.")
    ] = "",
    stop: Annotated[bool, _flag("--stop", "End the unfinished mission for good.")] = False,
) -> None:
    """Take an agent through research, a plan, sandboxed work and independent verification.

    Only verified work reaches the workspace, as one action that can be undone.

    Running it again resumes it. Exits with 1 unless it is applied, or verified in a dry run.

    Example: knockon mission "Round totals to cents" --agent claude
    """
    terms = (agents, single, critic, parallel != 1, accept, reproduce, dry_run, afresh)
    if (bool(task.strip()), bool(resume), stop).count(True) != 1:
        raise KnockonError("Give one of these: a task in quotes, --resume ID, or --stop.")
    if (resume or stop) and any(terms):
        flag = "--stop" if stop else "--resume"
        raise KnockonError(f"A mission keeps the options that it began with. Give {flag} alone.")
    if stop:
        _stop()
        return
    out = note if shared.json else say
    with borrowed(shared.connection(), may_be_new=not resume) as connection:
        begun = begin(
            connection,
            task=task,
            agents=agents or [],
            yes=yes,
            single=single,
            critic=critic,
            parallel=parallel,
            acceptance=accept or [],
            reproduce=reproduce,
            dry_run=dry_run,
            resume=resume,
            afresh=afresh,
        )
        verb = "Resuming" if resume or begun["turns"] else "Running"
        out((f"{verb} mission {begun['id']}: ", "bold"), one_line(begun["task"], 200))
        out(("Isolation: ", "bold"), render.ISOLATION[begun["isolation"]])
        wait_s = 0 if yes else WAIT_S
        last = MissionFollower(connection, begun, out, wait_s=wait_s, asks=os.isatty(0)).follow()
    out()
    render.outcome(last, out)
    for advice in _next_steps(last):
        out((advice, "yellow"))
    if shared.json:
        say_json(last)
    raise typer.Exit(0 if last["state"] in render.PASSED else 1)


def begin(connection: Connection, **order: object) -> Json:
    """The mission lasts as long as this process, and its agents get this environment."""
    begun: Json = connection.post("/v1/missions", **order, pid=os.getpid(), env=dict(os.environ))
    return begun


def _next_steps(last: Json) -> list[str]:
    resume = shared.command_line("mission", "--resume", last["id"])
    again = f"the same command, or `{resume}`, resumes it"
    if last["state"] == "interrupted":
        return [f"No finished stage is lost: {again}."]
    if last["state"] != "waiting":
        return []
    choices = [mission_choices(each["checkpoint"]) for each in last["questions"]]
    return [*choices, f"Once that is answered, {again}."]


def _stop() -> None:
    with borrowed(shared.connection()) as connection:
        unfinished = [each for each in connection.all_pages("/v1/missions") if not each["ended"]]
        if not unfinished:
            raise KnockonError("No mission is unfinished here. `knockon missions` lists them.")
        name = max(unfinished, key=lambda each: each["seq"])["id"]
        stopped = connection.post(f"/v1/missions/{name}/stop", interrupt=False)
    shared.show(stopped, render.outcome)


def missions(
    name: Annotated[
        str, typer.Argument(metavar="ID", help="A mission's id, such as m1, or `latest`.")
    ] = "",
    replay: Annotated[
        bool, _flag("--replay", "Show its events one by one, with those of its sandboxes.")
    ] = False,
) -> None:
    """List the missions, or report on one: its checks, its documents and what each stage cost."""
    path = f"/v1/missions/{segment(name or 'latest')}"
    with borrowed(shared.connection()) as connection:
        if replay:
            found = connection.get(f"{path}/events")["items"]
        else:
            found = connection.get(path) if name else connection.all_pages("/v1/missions")
    if shared.json:
        say_json(found)
    elif name and not replay:
        render.details(found)
    elif not found:
        say("No mission has been run here. `knockon mission TASK --agent AGENT` begins one.")
    else:
        print_line = render.event_line if replay else render.list_line
        for each in found:
            print_line(each)


class MissionFollower(ProgressPrinter):
    """Prints each stage, turn, route, warning and question once.

    `wait_s` is how long to wait for an answer from another terminal. With `asks`, whoever is at
    this one is asked instead.
    """

    noun = "mission"
    live = ("running", "waiting")
    stop_route = "/v1/missions/{id}/stop"

    def __init__(
        self, connection: Connection, mission: Json, out: Out, *, wait_s: float, asks: bool
    ) -> None:
        super().__init__(connection, mission, out)
        self._wait_s = wait_s
        self._asks = asks
        self._stage = ""
        self._told: set[object] = {(n, turn["note"]) for n, turn in enumerate(mission["turns"])}

    def _take(self, view: Json) -> None:
        known = len(self._view["turns"])
        self._view = view
        fresh: list[Json] = []
        returned: list[Json] = []
        # Research that was accepted is told of again if a plan shows it to be shallow.
        for number, turn in enumerate(view["turns"]):
            if self._is_new((number, turn["note"])):
                (fresh if number >= known else returned).append(turn)
        for turn in (*fresh, *returned):
            self._enter(turn["stage"])
            render.turn_lines(turn, self._out)
        for route in view["routes"]:
            # A stage's agent is in its turn.
            if route["step"] and self._is_new((route["subject"], route["agent"])):
                self._enter("route")
                render.route_line(route, self._out)
        for warning in view["warnings"]:
            if self._is_new(warning):
                render.warning_line(warning, self._out)
        for question in view["questions"]:
            if self._is_new(question["checkpoint"]):
                if question["kind"] == "review":
                    self._enter("review")
                render.question_lines(question, self._out)
        if view["state"] == "running":
            self._enter(render.stage_of(view))

    def _is_new(self, key: object) -> bool:
        is_new = key not in self._told
        self._told.add(key)
        return is_new

    def _enter(self, stage: str) -> None:
        if stage != self._stage:
            self._stage = stage
            self._out((stage.capitalize(), "bold"))

    def _wait_out_pause(self) -> bool:
        questions = self._view["questions"]
        unanswered = [each for each in questions if self._is_waiting(each["checkpoint"])]
        wait_s = float(WAIT_S)
        if self._asks:
            if not all(map(self._ask, unanswered)):
                return False
        elif unanswered:
            wait_s = self._wait_s
            if not wait_s:
                return False
            for question in unanswered:
                if question["kind"] == "review":
                    self._name_the_files()
                self._out("  ", mission_choices(question["checkpoint"]))
            text = f"  Waiting up to {wait_s / 60:g} minutes for an answer from another terminal."
            self._out((text, "yellow"))
        return self._await_answer("questions", wait_s)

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
        if answer == "edit" and not is_review:
            return "", ""
        if answer != "modify":
            return answer, ""
        text = self._typed(name, "What should change? ")
        if text is None:
            return None
        return (answer, text) if text else ("", "")

    def _files(self) -> list[str]:
        return [file for kind in _REVIEWED if (file := render.file_of(self._view, kind))]

    def _name_the_files(self) -> None:
        self._out("  You may edit these before you approve:")
        for file in self._files():
            self._out("    ", (file, "cyan"))

    def _show_plan(self) -> None:
        plan = Path(render.file_of(self._view, "plan"))
        try:
            text = as_text(plan.read_bytes()).replace("\r\n", "\n")
            self._out(render.indented(text, "    "))
        except OSError as error:
            note((f"Cannot read {plan}: {error.strerror}.", "red"))
        self._name_the_files()


def _edit(files: list[str]) -> None:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    argv = ["sh", "-c", f'{editor} "$@"', "editor", *files]
    # Ctrl-C is the editor's. A handler, unlike SIG_IGN, is not inherited.
    with handling([signal.SIGINT], lambda *_: None):
        # Under --json, standard output is for the one document.
        code = subprocess.run(argv, stdout=sys.stderr, check=False).returncode
    if code:
        note((f"`{editor}` exited with {code}. Set EDITOR, or edit the files elsewhere.", "yellow"))
