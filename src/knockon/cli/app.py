"""The table of commands."""

from pathlib import Path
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
from knockon.cli.options import shared
from knockon.cli.terminal import fail
from knockon.errors import KnockonError

_PANELS = {
    "Run": (run.run, demo.demo, run.execute, daemon.mcp),
    "Missions": (mission.mission, mission.missions, compare.compare),
    "Look and undo": (
        *(inspect.log, inspect.show, inspect.findings, inspect.why, undo.undo, inspect.accept),
        *(inspect.check, inspect.wait, inspect.report, inspect.observe, blame.blame),
        *(inspect.signals, daemon.ui),
    ),
    "Decide": (gate.predict, gate.checkpoints, gate.approve, gate.reject),
    "Many machines": (fleet.export, fleet.import_history, fleet.serve),
    "Set up": (
        *(daemon.start, daemon.stop, daemon.status, doctor.doctor, daemon.gc),
        *(daemon.attach, daemon.detach, daemon.hook),
    ),
}
_NAMES = {run.execute: "exec", fleet.import_history: "import"}
_ENDING_IN_A_COMMAND = (run.run, run.execute, daemon.mcp, inspect.observe)
_WITHOUT = {"demo": "-C", "hook": "--json", "mcp": "--json"}
"""The commands that lack one of the shared options."""


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"knockon {version('knockon')}")
        raise typer.Exit


def _root(
    folder: Annotated[
        Path | None,
        typer.Option(
            "-C",
            metavar="DIR",
            help="Act as if started in DIR.",
            callback=shared.set_folder,
            expose_value=False,
        ),
    ] = None,
    as_json: Annotated[
        bool,
        typer.Option(
            "--json", help="Print one JSON document.", callback=shared.set_json, expose_value=False
        ),
    ] = False,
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
            settings = {"allow_interspersed_args": command not in _ENDING_IN_A_COMMAND}
            add = app.command(_NAMES.get(command), rich_help_panel=panel, context_settings=settings)
            add(command)
    plans = typer.Typer(no_args_is_help=True, callback=plan.plan)
    for subcommand in plan.COMMANDS:
        plans.command()(subcommand)
    app.add_typer(plans, name="plan", rich_help_panel="Run")
    root = typer.main.get_command(app)
    named = getattr(root, "commands", {})
    subcommands = [*named.values(), *named["plan"].commands.values()]
    # `-C` and `--json` only fill in `shared`, so no command has a parameter for them.
    options = [option for option in root.params if not option.expose_value]
    for each in subcommands:
        each.params.extend(o for o in options if _WITHOUT.get(each.name, "") not in o.opts)
    for each in (root, *subcommands):
        for parameter in each.params:
            # The help would show a type beside what takes no value.
            if getattr(parameter, "is_flag", False):
                parameter.metavar = ""  # Not ours.
    try:
        root(prog_name="knockon")
    except (KnockonError, OSError) as error:
        fail(error, as_json=shared.json)
