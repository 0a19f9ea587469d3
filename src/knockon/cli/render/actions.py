"""An action, a prediction or a checkpoint in a few lines, for people."""

from __future__ import annotations

import shlex
from functools import partial
from typing import TYPE_CHECKING

from knockon.cli.terminal import Out, listed, say, say_rows
from knockon.client.phrases import affected
from knockon.text import one_line

if TYPE_CHECKING:
    from knockon.client.answers import Action, Checkpoint, Prediction, Prompt

_DECISION = {"allow": "bold green", "ask": "bold yellow", "deny": "bold red"}


def headline(action: Action) -> str:
    if action["tool"] == "external":
        return "changed outside any tool call"
    if action["tool"] == "undo":
        return action["intent"]
    return one_line(action["input"] or action["intent"], 80)


def remarks(action: Action) -> list[str]:
    code = action["exit_code"]
    known = {
        f"exit {code}" if code else "failed": action["result"] == "failed",
        "in the background" if action["background"] else "running": action["result"] == "running",
        "not run": action["result"] == "denied",
        "end not reported": action["result"] == "unknown",
        f"ambiguous with {listed(action['ambiguous_with'])}": action["ambiguous_with"],
        "by the operator": action["by_operator"],
        f"in {listed(action['worktrees'])}": action["worktrees"],
        "brought by git": action["arrival"] == "git",
        f"packages {listed(action['packages'])}": action["packages"],
        "unprotected": action["unprotected"],
        "incomplete": action["tool"] == "undo" and action["output"],
    }
    return [text for text, holds in known.items() if holds]


def action_line(action: Action) -> None:
    flags = remarks(action)
    say(
        (f"{action['id']:<5} ", "bold yellow"),
        (f"{action['tool']:<8} ", "cyan"),
        (f"[{action['step']}] " if action["step"] else "", "magenta"),
        (headline(action), "" if action["changed"] else "dim"),
        (f"  → {listed(action['changed'])}" if action["changed"] else "", "green"),
        (f"  ({'; '.join(flags)})" if flags else "", "red"),
    )


def log_lines(actions: list[Action], prompts: list[Prompt]) -> None:
    """The actions in order, with a heading wherever the prompt that they belong to changes."""
    by_id = {prompt["id"]: prompt for prompt in prompts}
    unseen = prompts[::-1]
    current = None
    for action in actions:
        while unseen and unseen[-1]["started"] <= action["started"]:
            current = unseen[-1]["id"]
            _prompt_line(unseen.pop())
        if action["prompt"] != current:
            current = action["prompt"]
            if current in by_id:
                _prompt_line(by_id[current], continued=True)
            else:
                say((f"prompt {current}" if current else "outside any prompt", "dim"))
        action_line(action)
    for prompt in reversed(unseen):
        _prompt_line(prompt)


def _prompt_line(prompt: Prompt, *, continued: bool = False) -> None:
    about = f"{prompt['session']}, continued" if continued else prompt["session"]
    say(
        (f"prompt {prompt['id']}", "bold magenta"),
        (f" ({about}) ", "dim"),
        (one_line(prompt["text"], 80), "bold"),
    )


def prediction_lines(prediction: Prediction) -> None:
    decision = prediction["decision"]
    undoable = "" if prediction["reversible"] else ", cannot be undone"
    say((decision, _DECISION[decision]), f"  risk {prediction['risk']:.0%}{undoable}")
    for reason in prediction["reasons"]:
        say("  ", reason)
    rows = affected(prediction, partial(listed, most=6))
    if prediction["duration_s"] is not None:
        rows["Takes"] = f"about {prediction['duration_s']:.1f} s"
    say_rows(rows, indent="  ", width=11)


def checkpoint_lines(checkpoint: Checkpoint, out: Out = say) -> None:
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
        out((f"      {_choices(checkpoint)}", "dim"))


def _choices(checkpoint: Checkpoint) -> str:
    name, trigger = checkpoint["id"], checkpoint["trigger"]
    if "worktree" in checkpoint:
        name += f" -C {shlex.quote(checkpoint['worktree'])}"
    if checkpoint["action"]:
        return "Asked in the agent's prompt."
    if trigger == "mission":
        return mission_choices(name)
    if trigger == "plan":
        return (
            f"`knockon approve {name}` lets Knockon go on as proposed; "
            f"`knockon reject {name}` stops the plan."
        )
    paused = "The session is paused. " if trigger in ("loop", "trend") else ""
    return f"{paused}`knockon approve {name}`, or `knockon reject {name} [--note TEXT]`"


def mission_choices(checkpoint: str) -> str:
    return (
        f"`knockon approve {checkpoint} [--note ANSWER]` goes on; "
        f"`knockon reject {checkpoint} --note TEXT` sends the mission back to planning; "
        f"`knockon reject {checkpoint}` stops it."
    )
