"""Findings and their verdicts, for people.

All that is known of one action or finding, as `show` and `why` tell it.
"""

from collections.abc import Sequence

from knockon.cli.daemons import Json
from knockon.cli.render.actions import action_line, headline
from knockon.cli.render.status import listed
from knockon.cli.terminal import one_line, say, say_diff
from knockon.client.verdict_text import likeliest, tree_tried

_SEVERITY = {"low": "cyan", "medium": "yellow", "high": "red", "critical": "bold red"}


def blame(finding: Json) -> str:
    """The verdict and its causes in one line."""
    causes, verdict = finding["causes"], finding["verdict"]
    if verdict == "estimated" and causes:
        top, equals = causes[0], likeliest(causes)
        return f"probably {' or '.join(equals)} ({top['confidence']:.0%}): {top['mechanism']}"
    if verdict in ("confirmed", "environment") and causes:
        lead = "caused by" if verdict == "confirmed" else "the environment changed:"
        return f"{lead} " + "; ".join(f"{c['action']}: {c['mechanism']}" for c in causes)
    return f"{verdict}. {finding['note']}".strip()


def by_cause(findings: Sequence[Json]) -> list[list[Json]]:
    groups: dict[tuple[object, ...], list[Json]] = {}
    for finding in findings:
        standing = (finding[field] for field in ("state", "accepted", "verdict", "note"))
        causes = (cause["action"] for cause in finding["causes"])
        groups.setdefault((*standing, *causes), []).append(finding)
    return list(groups.values())


def finding_groups(findings: Sequence[Json]) -> None:
    """Those with the same causes stand together, above one line that names them."""
    for group in by_cause(findings):
        for finding in group:
            finding_lines(finding, with_blame=False)
        _blame_line(group[0])
        say()


def finding_lines(finding: Json, *, with_blame: bool = True) -> None:
    flags = [finding["state"]] * (finding["state"] != "open")
    flags += ["work in progress"] * finding["in_progress"] + ["advice"] * finding["advice"]
    say(
        (f"{finding['id']:<5} ", "bold"),
        (f"{finding['severity']:<7}", _SEVERITY[finding["severity"]]),
        (f"{finding['observer']:<8} ", "cyan"),
        (one_line(finding["subject"], 1000), "bold"),
        (f"  ({', '.join(flags)})" if flags else "", "green"),
    )
    say("      ", one_line(finding["message"], 200))
    if with_blame:
        _blame_line(finding)


def _blame_line(finding: Json) -> None:
    say("    ", (f"↳ {blame(finding)}", "yellow" if finding["causes"] else "dim"))


def action_story(action: Json) -> None:
    action_line(action)
    usage = [
        f"{action[key]:.2f} {unit}"
        for key, unit in (("duration_s", "s"), ("cpu_s", "s CPU"), ("max_rss_mb", "MB"))
        if action[key] is not None
    ]
    rows = {
        "Intent": action["intent"],
        "Input": action["input"] if action["input"] != headline(action) else "",
        "Step": f"{action['step']}, of plan {action['plan']}" if action.get("step") else "",
        "Started": action["started"],
        "Took": ", ".join(usage),
        "Predicted": _forecast(action["prediction"]) if action["prediction"] else "",
        "Missed": "\n".join(action["misses"]),
        "Session": " ".join(filter(None, (action["session"], action["agent"]))),
        "Prompt": f"{action['prompt']} {one_line(action['prompt_text'])}"
        if action.get("prompt")
        else "",
        "Undoes": ", ".join([action["undoes"], *action["also_undoes"]])
        if action.get("also_undoes")
        else "",
        "Commit": action["commit"][:12],
        "Follows": ", ".join(action["parents"]),
        "Undone by": ", ".join(action["undone_by"]),
        "Warning": action["unprotected"],
        "Output": action["output"].strip(),
    }
    for name, value in rows.items():
        if value:
            say((f"{name:<10}", "dim"), value.replace("\n", "\n" + " " * 10))
    for finding in action["findings"]:
        finding_lines(finding)
    say()
    say_diff(action["diff"])


def _forecast(prediction: Json) -> str:
    return "\n".join([f"risk {prediction['risk']:.0%}", *prediction["reasons"]])


def finding_story(story: Json) -> None:
    finding_lines(story)
    if story["accepted"]:
        say(("\nAccepted: ", "bold"), story["accepted"])
    for cause in story["causes"]:
        if cause["named"]:
            _cause(cause)
    others = [f"{c['action']} ({c['confidence']:.0%})" for c in story["causes"] if not c["named"]]
    if others:
        say(("\nOther suspects: ", "bold"), ", ".join(others))
    if story["detail"]:
        say(("\nThe failure", "bold"))
        say("  " + story["detail"].strip("\n").replace("\n", "\n  "))
    if story["experiments"]:
        say(("\nExperiments", "bold"))
    for experiment in story["experiments"]:
        _experiment(experiment)
    if story["note"] and story["note"] not in blame(story):
        say("\n", story["note"])
    if story["undo"]:
        say(("\nTo undo and keep later work: ", "bold"), (", ".join(story["undo"]), "cyan"))


def _cause(cause: Json) -> None:
    say(
        "\n",
        (f"{cause['action']} ", "bold yellow"),
        (f"{cause['tool']} ", "cyan"),
        one_line(cause["input"]),
    )
    rows = {
        "Intent": cause["intent"],
        "Effect": cause["mechanism"],
        "Chain": " → ".join(cause["chain"]) if len(cause["chain"]) > 1 else "",
        "Overlap": listed(cause["ambiguous_with"]),
    }
    for name, value in rows.items():
        if value:
            say((f"  {name:<8}", "dim"), one_line(value, 300))
    say_diff(cause["diff"], "  ")


def _experiment(experiment: Json) -> None:
    tree = tree_tried(experiment, listed)
    word, style = {"present": ("fails", "red"), "absent": ("passes", "green")}.get(
        experiment["presence"], ("no answer", "yellow")
    )
    runs = f" in {experiment['runs']} runs" if experiment["runs"] > 1 else ""
    remark = f"  {one_line(experiment['note'], 80)}" if experiment["note"] else ""
    say(f"  {tree:<36} ", (word, style), runs, (remark, "dim"))
