"""The real command line's parser, without running any command."""

import sys
from collections.abc import Iterator
from enum import EnumType
from functools import cache
from typing import Any, Literal, get_args, get_origin
from unittest.mock import patch

from typer.core import TyperGroup

from knockon.cli.main import main


@cache
def root() -> Any:
    """Caught as `knockon --help` is about to use it, however the commands are loaded."""
    with (
        patch.object(sys, "argv", ["knockon", "--help"]),
        patch.object(TyperGroup, "main", autospec=True) as run,
    ):
        main()
    return run.call_args.args[0]


def subcommands(command: Any) -> dict[str, Any]:
    if not isinstance(command, TyperGroup):
        return {}
    context = command.context_class(command)
    return {name: command.get_command(context, name) for name in command.list_commands(context)}


def every_command(name: str = "knockon", command: Any = None) -> Iterator[tuple[str, Any]]:
    yield name, (command := command or root())
    for word, each in subcommands(command).items():
        yield from every_command(f"{name} {word}", each)


def choices_of(parameter: Any) -> list[str]:
    kind = parameter.type_descriptor.annotation
    if get_origin(kind) is list:
        (kind,) = get_args(kind)
    if isinstance(kind, EnumType):
        return [each.value for each in kind]
    return list(get_args(kind)) if get_origin(kind) is Literal else []
