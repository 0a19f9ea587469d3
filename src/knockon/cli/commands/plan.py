"""The `plan` commands, and following a running plan from the terminal."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from knockon.cli.daemons import borrowed, ensure
from knockon.cli.following import ProgressPrinter
from knockon.cli.options import shared
from knockon.cli.render import plans, report, status
from knockon.cli.terminal import Json, Out, listed, note, say, say_json
from knockon.client.answers import Plan, Step
from knockon.client.connection import Connection, segment
from knockon.errors import Denied, KnockonError
from knockon.schemas.outcomes import Assessment, OutcomeReason
from knockon.text import counted, one_line

PlanFile = Annotated[Path, typer.Argument(metavar="FILE", help="A plan, in TOML or JSON.")]
Afresh = Annotated[
    bool, typer.Option("--afresh", help="Start over, instead of keeping finished steps.")
]

_FINDINGS_WAIT_S = 60
_ANSWERS = {"y": "proceed", "yes": "proceed", "n": "abort", "no": "abort"}
_PROMPT = "Go on as proposed? `n` stops the plan. [y/n] "
_INTERRUPTED = Assessment(
    reasons=(
        OutcomeReason(
            code="unfinished", text="The plan was interrupted. Run it again to resume it."
        ),
    )
)


def plan() -> None:
    """Check a plan, run it or hold an agent to it, and see how it adapted."""


def check(file: PlanFile) -> None:
    """Check a plan against the workspace. Nothing is run. Exits with 1 if it has faults."""
    from knockon.adaptation.plans.file.reading import read_plan

    connection = shared.connection()
    source = _read(file, connection)
    with borrowed(connection, may_be_new=True):
        checked = connection.post("/v1/plans/check", **source)
    if shared.json:
        say_json(checked)
    else:
        plans.fault_lines(checked, str(file))
        plans.advice_lines(checked)
        if checked["valid"]:
            say((f"{file} is a valid plan.", "green"))
        else:
            say((f"{file} has {counted(len(checked['faults']), 'fault')}.", "red"))
    if not checked["valid"]:
        raise typer.Exit(1 if read_plan(source["text"])[0] else 2)


def run(file: PlanFile, afresh: Afresh = False) -> None:
    """Execute a plan's commands, and adapt it as their consequences arrive.

    Running it again resumes it. Exits with 1 if it is not completed, or is unverified.
    """
    out = note if shared.json else say
    connection = shared.connection()
    source = _read(file, connection)
    with borrowed(connection, may_be_new=True, new_baseline=True):
        begun = _begin(connection, file, source, driver="run", pid=os.getpid(), afresh=afresh)
        status.short_introduction(connection.get("/v1/status"))
        verb = "Resuming" if begun["resumed"] else "Running"
        out((f"{verb} plan {begun['plan']['id']}: ", "bold"), one_line(begun["plan"]["goal"], 200))
        last: Plan = PlanFollower(connection, begun["plan"], out).follow()
        result: Json = {"outcome": _INTERRUPTED.outcome, **asdict(_INTERRUPTED)}
        if last["state"] != "interrupted":  # Or else the daemon may be gone.
            result = connection.get("/v1/outcome", session=begun["plan"]["session"])
    out()
    plans.headline(last, out)
    plans.summary(last, out)
    if last["state"] == "completed" and result["reasons"]:
        report.outcome(result, out)
    if advice := _next_step(last, file):
        out((advice, "yellow"))
    if shared.json:
        say_json({**last, **result})
    raise typer.Exit(report.exit_code(result))


def _next_step(last: Plan, file: Path) -> str:
    again = f"`{shared.command_line('plan', 'run', str(file))}` resumes the plan"
    if last["state"] == "interrupted":
        return f"{again}, and repeats no finished step."
    if last["state"] != "paused":
        return "" if last["state"] == "completed" else "`knockon plan show` has the evidence."
    if asked := next((name for name in last["until"] if name.startswith("c")), None):
        return (
            f"Paused until {asked} is answered. After `knockon approve {asked}`, {again}. "
            f"`knockon reject {asked}` stops it."
        )
    return f"Paused until these close: {listed(last['until'], 10)}. Then {again}."


def load(file: PlanFile, afresh: Afresh = False) -> None:
    """Hold an attached agent to a plan: it is told each step, and kept inside the scope.

    The daemon keeps running afterwards.
    """
    connection = shared.connection()
    source = _read(file, connection)
    with borrowed(connection, may_be_new=True):
        begun = _begin(connection, file, source, driver="agent", afresh=afresh)
        ensure(connection, borrow=False)
    loaded = begun["plan"]
    if shared.json:
        say_json(loaded)
    else:
        verb = "Resumed" if begun["resumed"] else "Loaded"
        say((f"{verb} plan {loaded['id']}", "bold green"), f": {plans.tally(loaded)}.")
        say(loaded["briefing"])
    if connection.mode() == "observe":
        note(("In observe mode the agent is told nothing, and no write is stopped.", "yellow"))


def show(
    name: Annotated[
        str, typer.Argument(metavar="ID", help="A plan's id: p1.", show_default="the latest")
    ] = "latest",
) -> None:
    """Show a plan: its steps, revisions and their evidence, progress and resources."""
    with borrowed(shared.connection()) as connection:
        found = connection.get(f"/v1/plans/{segment(name)}")
    shared.show(found, plans.details)


def done(
    step: Annotated[
        str, typer.Argument(metavar="STEP", help="A step's id.", show_default="the current one")
    ] = "",
) -> None:
    """Say that the agent's step is finished. Exits with 1 if its check disagrees."""
    with borrowed(shared.connection()) as connection:
        answer = connection.post("/v1/plans/latest/done", step=step)
    shared.show(answer, answer["text"])
    raise typer.Exit(0 if answer["done"] else 1)


def stop(
    undo: Annotated[
        bool, typer.Option("--undo", help="Also take back all of its steps, newest first.")
    ] = False,
) -> None:
    """Stop the plan. For the operator only. Exits with 1 if --undo meets a conflict."""
    with borrowed(shared.connection()) as connection:
        try:
            stopped = connection.post("/v1/plans/latest/stop", undo=undo)
        except KnockonError as error:
            # A missing plan, role or daemon has an error class of its own; a conflict has none.
            if undo and type(error) is KnockonError:
                raise Denied(str(error)) from None
            raise
    if shared.json:
        say_json(stopped)
    else:
        plans.headline(stopped)
        for step in stopped["steps"]:
            plans.step_line(stopped, step)


def replay() -> None:
    """Decide every adaptation again from the stored log. Exits with 1 if any differs."""
    with borrowed(shared.connection()) as connection:
        result = connection.post("/v1/adaptations/replay")
    differences = result["differences"]
    if shared.json:
        say_json(result)
    else:
        for difference in differences:
            say("  ", one_line(difference, 1000))
        verdict = counted(len(differences), "difference") if differences else "no difference"
        text = f"Replayed {counted(result['decisions'], 'decision')}: {verdict}."
        say((text, "red" if differences else "green"))
    raise typer.Exit(1 if differences else 0)


COMMANDS = (check, run, load, show, done, stop, replay)


def read_text(path: Path, name: str, *, remedy: str) -> str:
    """The text of a plan, or of a file with a plan's limits. Faults in it are told by `name`."""
    from knockon.adaptation.plans.file.reading import MAX_BYTES, decode_plan

    try:
        with path.open("rb") as stream:
            content = stream.read(2 * MAX_BYTES + 1)  # Some encodings take twice the bytes.
    except OSError as error:
        raise KnockonError(f"Cannot read {path}: {error.strerror}. {remedy}") from None
    return decode_plan(content, name)


def _read(file: Path, connection: Connection) -> Json:
    """The text, and a name that is the same from whichever folder the file is given."""
    path = shared.folder / file
    text = read_text(path, str(file), remedy="Name a plan's TOML or JSON file.")
    place = path.parent.resolve() / path.name
    if place.is_relative_to(connection.workspace):
        place = place.relative_to(connection.workspace)
    return {"text": text, "file": str(place)}


def _begin(connection: Connection, file: Path, source: Json, **terms: object) -> Json:
    begun: Json = connection.post("/v1/plans", **source, env=dict(os.environ), **terms)
    plans.fault_lines(begun, str(file), note)
    if begun["plan"] is None:
        error = f"{file} has {counted(len(begun['faults']), 'fault')}, so nothing was run."
        note(("knockon: ", "bold red"), error)
        if shared.json:
            say_json({"error": error, **begun})
        raise typer.Exit(2)
    return begun


class PlanFollower(ProgressPrinter):
    """Prints each change of a step, and each adaptation, once."""

    noun = "plan"
    live = ("running", "paused")
    stop_route = "/v1/plans/latest/stop"

    def __init__(self, connection: Connection, plan: Plan, out: Out) -> None:
        super().__init__(connection, plan, out)
        self._steps: dict[str, tuple[str, int]] = {}
        self._told = {each["id"] for each in plan["adaptations"] if each["state"] != "decided"}

    def _take(self, view: Plan) -> None:
        self._view = plan = view
        changed = [s for s in plan["steps"] if self._steps.get(s["id"]) != _progress_of(s)]
        self._steps = {step["id"]: _progress_of(step) for step in plan["steps"]}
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

    def _wait_out_pause(self) -> bool:
        until = self._view["until"]
        if checkpoint := next((name for name in until if name.startswith("c")), None):
            if not self._is_answered(checkpoint):
                return False
        else:
            text = f"Paused until these close: {listed(until, 10)}."
            self._out((f"{text} Waiting up to {_FINDINGS_WAIT_S} s.", "yellow"))
        return self._await_answer("until", _FINDINGS_WAIT_S)

    def _is_answered(self, name: str) -> bool:
        """Asks whoever is at the terminal. An answer from elsewhere counts as well."""
        path = f"/v1/checkpoints/{name}"
        checkpoint = self._connection.get(path)
        if checkpoint["state"] != "waiting":
            return True
        if not os.isatty(0):
            return False
        note((f"Paused until {name} is answered: {checkpoint['reason']}", "yellow"))
        while (typed := self._typed(name, _PROMPT)) is not None:
            if answer := _ANSWERS.get(typed.lower()):
                self._connection.post(f"{path}/answer", answer=answer)
                return True
        return not self._is_waiting(name)


def _progress_of(step: Step) -> tuple[str, int]:
    return step["state"], step["attempts"]
