"""An action or a prediction in a few lines, for people."""

from knockon.cli.daemons import Json
from knockon.cli.render import listed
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
