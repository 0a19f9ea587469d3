"""Looks a command up in the catalog, and judges requests to web services."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from knockon.gate.effects import Concern, Effects
from knockon.gate.programs.services_catalog import DROP, EXEMPT, FULLY_LISTED, HAZARDS, Hazard
from knockon.gate.programs.verbs import NOT_CLIENTS, deletes, is_projects_own
from knockon.shell.expansion_outputs import LOOPBACK
from knockon.shell.model import Call
from knockon.shell.model_marks import exact
from knockon.shell.options import read_options, subcommands

_DRY_RUN = re.compile(r"--(dry-?run(=(?!none|false).*)?|what-if|preview(-only)?|pretend)")
_SHORT_DRY_RUN = frozenset({"make", "just", "rclone", "gsutil", "cargo", "wipefs", "restic", "zfs"})
_FRAMEWORKS = ("rails rake", "mix", "*")
_NODE = frozenset({"npm", "pnpm", "yarn", "bun"})
_NODE_COMMAND = re.compile(
    r"-.*|.*[.:/].*|run|test|add|i|install|remove|rm|un|uninstall|up|update|upgrade|why|info|view"
    r"|cache|store|config|global|workspaces?|pm|pkg|env|plugin|patch|link|unlink|create|list|ls"
)
"""What follows `yarn`, `pnpm` or `bun` when that is not a package's program."""
_DELETING_PATH = re.compile(r"(?i)[^?]*/(do|_)?(delete|destroy|purge)(_[a-z_]+)?/?(\?|$)")
_FOR_TESTS = re.compile(r"((RAILS|RACK|MIX|APP|NODE)_ENV|--env)=test(ing)?")
_SEARCH_PORTS = re.compile(r":(9200|5984|6333|8983|8123)\b")
_DESTRUCTIVE_SCRIPT = re.compile(
    r"(destroy|teardown|nuke|wipe|(drop|reset)[-_](db|database|prod[^\W_]*+))([-_][\w-]++)?\.(sh|py|js|ts)"
)


@cache
def _by_program() -> dict[str, list[Hazard]]:
    table = defaultdict(list)
    for hazard in HAZARDS:
        for program in hazard.programs.split():
            table[program].append(hazard)
    return dict(table)


def look_up(effects: Effects, workspace: str, script: str) -> None:
    """`script` is the whole name of the file that is run, which `effects.program` may cut short."""
    name, arguments = effects.call.program, [word[:300] for word in effects.call.argv[1:100]]
    name = "mkfs" if name.startswith(("mkfs.", "newfs_")) else name
    if any(map(_DRY_RUN.fullmatch, arguments)) or (name in _SHORT_DRY_RUN and "-n" in arguments):
        return
    hazard = _find(name, arguments)
    if hazard is None and name in _NODE and arguments:
        # `yarn prisma …` runs a package's program.
        hazard = _find(arguments[0], arguments[1:], general=False)
    if hazard and hazard.would == DROP:
        settings = (f"{variable}={value[:20]}" for variable, value in effects.call.env.items())
        if (
            any(map(_FOR_TESTS.fullmatch, (*arguments, *settings)))
            and hazard.programs in _FRAMEWORKS
        ):
            return  # A framework rebuilds its test database on every run.
    if hazard:
        effects.concerns.append(Concern(hazard.decision, hazard.would))
    elif _DESTRUCTIVE_SCRIPT.fullmatch(script):
        effects.ask("run a script whose name says that it destroys something")
    elif _client_deletes(effects.call, arguments, workspace):
        effects.ask("delete something that a service keeps, to judge by its verb")


def _client_deletes(call: Call, arguments: Sequence[str], workspace: str) -> bool:
    name = call.program
    if name in _NODE - {"npm"} and arguments and not _NODE_COMMAND.fullmatch(arguments[0]):
        name, *arguments = arguments
    elif name == "java" and "-jar" in arguments[:-1]:
        name, *arguments = arguments[arguments.index("-jar") + 1 :]
        call = replace(call, typed=name)
    if name in NOT_CLIENTS or name in FULLY_LISTED or name in EXEMPT or not exact(name):
        return False
    return deletes(name, arguments) and not is_projects_own(name, call, workspace)


def _find(name: str, arguments: Sequence[str], *, general: bool = True) -> Hazard | None:
    table = _by_program()
    readings = [" ".join(words[:8]) + " " for words in subcommands(arguments)]
    for hazard in table.get(name, ()):
        if _applies(hazard, readings, arguments):
            return hazard
    if not general or name in EXEMPT:
        return None
    return next((h for h in table["*"] if _applies(h, readings, arguments)), None)


def _applies(hazard: Hazard, readings: Sequence[str], arguments: Sequence[str]) -> bool:
    def given(pattern: str) -> bool:
        return any(map(_compiled(pattern).fullmatch, arguments))

    if hazard.verbs and not any(map(_compiled(f"(?:{hazard.verbs}) ").match, readings)):
        return False
    return (not hazard.given or given(hazard.given)) and not (
        hazard.unless and given(hazard.unless)
    )


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern)


def request(effects: Effects) -> None:
    """A `DELETE` to the agent's own development server is a test; to any other it is not."""
    arguments = effects.call.argv[1:]
    options = read_options(arguments, "-X --request --method -H --header -d --data -u -o")
    methods = [options.value("-X --request --method"), *options.operands[:1]]
    local = any(LOOPBACK.match(word) and not _SEARCH_PORTS.search(word) for word in arguments)
    posts = "POST" in map(str.upper, methods) or options.has("-d --data --json")
    names_deletion = any(_DELETING_PATH.match(word[:500]) for word in options.operands)
    if not local and ("DELETE" in map(str.upper, methods) or (posts and names_deletion)):
        effects.ask("delete something on a server")
