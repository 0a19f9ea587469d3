"""A checkpoint and its choices, for people."""

from collections.abc import Callable

from knockon.cli.daemons import Json
from knockon.cli.terminal import say


def checkpoint_lines(checkpoint: Json, out: Callable[..., None] = say) -> None:
    name, waiting = checkpoint["id"], checkpoint["state"] == "waiting"
    out(
        (f"{name:<5} ", "bold yellow"),
        (f"{checkpoint['tool']:<8} ", "cyan"),
        checkpoint["input"].replace("\n", "\n      "),
        ("" if waiting else f"  ({checkpoint['answer'] or 'lapsed'})", "green"),
    )
    for line in filter(None, (checkpoint["reason"], checkpoint["note"])):
        out("      ", line)
    if waiting:
        choices = f"`knockon approve {name}`, or `knockon reject {name} [--note TEXT]`"
        if checkpoint["trigger"] == "plan":
            choices = (
                f"`knockon approve {name}` lets Knockon go on as proposed; "
                f"`knockon reject {name}` stops the plan."
            )
        elif checkpoint["trigger"] == "mission":
            choices = mission_choices(name)
        elif checkpoint["trigger"] in ("loop", "trend"):
            choices = f"The session is paused. {choices}"
        out(
            (
                "      " + ("Asked in the agent's prompt." if checkpoint["action"] else choices),
                "dim",
            )
        )


def mission_choices(checkpoint: str) -> str:
    return (
        f"`knockon approve {checkpoint} [--note ANSWER]` goes on; "
        f"`knockon reject {checkpoint} --note TEXT` sends the mission back to planning; "
        f"`knockon reject {checkpoint}` stops it."
    )
