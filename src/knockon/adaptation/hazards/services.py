"""Looks a command up in the catalog, and judges requests to web services."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from knockon.adaptation.hazards.catalog import DROP, EXEMPT, HAZARDS, Hazard
from knockon.adaptation.hazards.effects import Concern, Effects
from knockon.adaptation.shell.options import read_options, subcommands
from knockon.adaptation.shell.outputs import LOOPBACK

_DRY_RUN = re.compile(r"--(dry-?run(=(?!none|false).*)?|what-if|preview(-only)?|pretend)")
_SHORT_DRY_RUN = frozenset({"make", "just", "rclone", "gsutil", "cargo", "wipefs", "restic", "zfs"})
_FRAMEWORKS = ("rails rake", "mix", "*")
_NODE = frozenset({"npm", "pnpm", "yarn", "bun"})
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


def look_up(effects: Effects, script: str) -> None:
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
    deletes = "DELETE" in map(str.upper, methods)
    if not local and (deletes or any("/_delete_by_query" in word for word in options.operands)):
        effects.ask("delete something on a server")
