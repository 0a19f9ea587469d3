"""The table of commands."""

from typing import Annotated

import typer

from knockon.cli.commands import (
    blame,
    compare,
    daemon,
    demo,
    doctor,
    fleet,
    gate,
    inspect,
    mission,
    plan,
    run,
    undo,
)
from knockon.cli.options import AsJson, Folder, shared
from knockon.cli.terminal import fail
from knockon.errors import KnockonError

_PANELS = {
    "Run": (run.run, demo.demo, run.execute, daemon.mcp),
    "Missions": (mission.mission, mission.missions, compare.compare),
    "Look and undo": (
        *(inspect.log, inspect.show, inspect.findings, inspect.why, undo.undo),
        *(inspect.accept, inspect.check, inspect.wait, inspect.report),
        inspect.observe,
        blame.blame,
        inspect.signals,
        daemon.ui,
    ),
    "Decide": (gate.predict, gate.checkpoints, gate.approve, gate.reject),
    "Many machines": (fleet.export, fleet.import_history, fleet.serve),
    "Set up": (
        *(daemon.start, daemon.stop, daemon.status, doctor.doctor),
        daemon.gc,
        *(daemon.attach, daemon.detach, daemon.hook),
    ),
}


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"knockon {version('knockon')}")
        raise typer.Exit


def _root(
    folder: Folder = None,
    as_json: AsJson = False,
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """See what each of a coding agent's tool calls broke, tell the agent, and undo just that call.

    Try `knockon demo`, then `knockon run -- claude -p "your task"` in a project.

    Exit codes: 0 done, 1 a negative answer, 2 bad usage or input.
    """


def run_app() -> None:
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_root)
    for panel, commands in _PANELS.items():
        for command in commands:
            takes_command = command in (
                run.run,
                run.execute,
                daemon.mcp,
                inspect.observe,
            )
            app.command(
                {run.execute: "exec", fleet.import_history: "import"}.get(command),
                rich_help_panel=panel,
                context_settings={"allow_interspersed_args": not takes_command},
            )(command)
    plans = typer.Typer(no_args_is_help=True, callback=plan.plan)
    for subcommand in plan.COMMANDS:
        plans.command()(subcommand)
    app.add_typer(plans, name="plan", rich_help_panel="Run")
    root = typer.main.get_command(app)
    named = getattr(root, "commands", {})
    for each in (root, *named.values(), *named["plan"].commands.values()):
        for parameter in each.params:
            if getattr(parameter, "is_flag", False):
                parameter.metavar = ""  # Else the help shows a type beside what takes no value.
    try:
        root(prog_name="knockon")
    except (KnockonError, OSError) as error:
        fail(error, as_json=shared.json)
