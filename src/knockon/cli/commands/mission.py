"""The `mission` and `missions` commands."""

import os
from typing import Annotated
from urllib.parse import quote

import typer

from knockon.cli.commands.mission_mission_following import WAIT_S, MissionFollower
from knockon.cli.daemons import Json, all_pages, borrowed
from knockon.cli.options import AsJson, Folder, shared
from knockon.cli.progress import command_line
from knockon.cli.render import actions_checkpoint_render
from knockon.cli.render.missions import ISOLATION, PASSED, event_line, list_line, outcome, story
from knockon.cli.terminal import note, one_line, say, say_json
from knockon.client.connection import Connection
from knockon.errors import KnockonError

Agents = Annotated[
    list[str] | None,
    typer.Option(
        "--agent",
        metavar="AGENT",
        help="claude, codex, gemini, a profile's name or a command line. May be repeated.",
        show_default="the configured profiles",
    ),
]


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
    folder: Folder = None,
    as_json: AsJson = False,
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
        out(("Isolation: ", "bold"), ISOLATION[begun["isolation"]])
        patience_s = 0 if yes else WAIT_S
        last = MissionFollower(
            connection, begun, out, wait_s=patience_s, asks=os.isatty(0)
        ).follow()
    out()
    outcome(last, out)
    for advice in _way_on(last):
        out((advice, "yellow"))
    if shared.json:
        say_json(last)
    raise typer.Exit(0 if last["state"] in PASSED else 1)


def begin(connection: Connection, **order: object) -> Json:
    """The mission lasts as long as this process, and its agents get this environment."""
    begun: Json = connection.post("/v1/missions", **order, pid=os.getpid(), env=dict(os.environ))
    return begun


def _way_on(last: Json) -> list[str]:
    resume = command_line("mission", "--resume", last["id"])
    again = f"the same command, or `{resume}`, resumes it"
    if last["state"] == "interrupted":
        return [f"No finished stage is lost: {again}."]
    if last["state"] != "waiting":
        return []
    choices = [
        actions_checkpoint_render.mission_choices(each["checkpoint"]) for each in last["questions"]
    ]
    return [*choices, f"Once that is answered, {again}."]


def _stop() -> None:
    with borrowed(shared.connection()) as connection:
        unfinished = [each for each in all_pages(connection, "/v1/missions") if not each["ended"]]
        if not unfinished:
            raise KnockonError("No mission is unfinished here. `knockon missions` lists them.")
        name = max(unfinished, key=lambda each: each["seq"])["id"]
        stopped = connection.post(f"/v1/missions/{name}/stop", interrupt=False)
    (say_json if shared.json else outcome)(stopped)


def missions(
    name: Annotated[
        str, typer.Argument(metavar="ID", help="A mission's id, such as m1, or `latest`.")
    ] = "",
    replay: Annotated[
        bool, _flag("--replay", "Show its events one by one, with those of its sandboxes.")
    ] = False,
    folder: Folder = None,
    as_json: AsJson = False,
) -> None:
    """List the missions, or report on one: its checks, its documents and what each stage cost."""
    path = f"/v1/missions/{quote(name or 'latest', safe='', errors='replace')}"
    with borrowed(shared.connection()) as connection:
        if replay:
            found = connection.get(f"{path}/events")["items"]
        else:
            found = connection.get(path) if name else all_pages(connection, "/v1/missions")
    if shared.json:
        say_json(found)
    elif name and not replay:
        story(found)
    elif not found:
        say("No mission has been run here. `knockon mission TASK --agent AGENT` begins one.")
    else:
        for each in found:
            (event_line if replay else list_line)(each)
