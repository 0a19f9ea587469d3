"""An action or a prediction in a few lines, for people.

A checkpoint and its choices, for people.
"""

from collections.abc import Callable

from knockon.cli.daemons import Json
from knockon.cli.render.status import listed
from knockon.cli.terminal import one_line, say

_DECISION = {"allow": "bold green", "ask": "bold yellow", "deny": "bold red"}


def headline(action: Json) -> str:
    if action["tool"] == "external":
        return "changed outside any tool call"
    if action["tool"] == "undo":
        return str(action["intent"])
    return one_line(action["input"] or action["intent"], 80)


def remarks(action: Json) -> list[str]:
    code = action["exit_code"]
    known = {
        f"exit {code}" if code else "failed": action["result"] == "failed",
        "in the background" if action["background"] else "running": action["result"] == "running",
        "not run": action["result"] == "denied",
        "end not reported": action["result"] == "unknown",
        f"ambiguous with {listed(action['ambiguous_with'])}": action["ambiguous_with"],
        "brought by git": action["arrival"] == "git",
        f"packages {listed(action['packages'])}": action["packages"],
        "unprotected": action["unprotected"],
        "incomplete": action["tool"] == "undo" and action["output"],
    }
    return [text for text, holds in known.items() if holds]


def action_line(action: Json) -> None:
    flags = remarks(action)
    say(
        (f"{action['id']:<5} ", "bold yellow"),
        (f"{action['tool']:<8} ", "cyan"),
        (f"[{action['step']}] " if action.get("step") else "", "magenta"),
        (headline(action), "" if action["changed"] else "dim"),
        (f"  → {listed(action['changed'])}" if action["changed"] else "", "green"),
        (f"  ({'; '.join(flags)})" if flags else "", "red"),
    )


def log_lines(actions: list[Json], prompts: list[Json]) -> None:
    """The actions in order, with a heading wherever the prompt that they belong to changes."""
    by_id = {prompt["id"]: prompt for prompt in prompts}
    unseen = prompts[::-1]
    current = None
    for action in actions:
        while unseen and unseen[-1]["started"] <= action["started"]:
            current = unseen[-1]["id"]
            _prompt_line(unseen.pop())
        if action.get("prompt") != current:
            current = action.get("prompt")
            if current in by_id:
                _prompt_line(by_id[current], continued=True)
            else:
                say((f"prompt {current}" if current else "outside any prompt", "dim"))
        action_line(action)
    for prompt in reversed(unseen):
        _prompt_line(prompt)


def _prompt_line(prompt: Json, *, continued: bool = False) -> None:
    about = f"{prompt['session']}, continued" if continued else prompt["session"]
    say(
        (f"prompt {prompt['id']}", "bold magenta"),
        (f" ({about}) ", "dim"),
        (one_line(prompt["text"], 80), "bold"),
    )


def prediction_lines(prediction: Json) -> None:
    decision = prediction["decision"]
    undoable = "" if prediction["reversible"] else ", cannot be undone"
    say((decision, _DECISION[decision]), f"  risk {prediction['risk']:.0%}{undoable}")
    for reason in prediction["reasons"]:
        say("  ", reason)
    duration_s = prediction["duration_s"]
    rows = {
        "Files": listed(prediction["files"], 6),
        "Dependents": listed(prediction["dependents"], 6, prediction["dependent_count"]),
        "Tests": listed(prediction["tests"], 6, prediction["test_count"]),
        "Takes": "" if duration_s is None else f"about {duration_s:.1f} s",
    }
    for name, value in rows.items():
        if value:
            say((f"  {name:<11}", "dim"), value)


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
