"""Findings with their verdicts, and all that `show` and `why` tell, for people."""

from collections.abc import Sequence

from knockon.cli.render.actions import action_line, headline
from knockon.cli.terminal import listed, say, say_diff, say_rows
from knockon.client.answers import (
    ActionDetails,
    CauseRow,
    Experiment,
    Finding,
    FindingDetails,
    Prediction,
)
from knockon.client.phrases import PRESENCE, likeliest, tree_tried
from knockon.text import one_line

SEVERITY_STYLES = {"low": "cyan", "medium": "yellow", "high": "red", "critical": "bold red"}
_PRESENCE_STYLES = {"present": "red", "absent": "green", "unknown": "yellow"}


def verdict_text(finding: Finding) -> str:
    """The verdict and its causes in one line."""
    causes, verdict = finding["causes"], finding["verdict"]
    if verdict == "estimated" and causes:
        top, equals = causes[0], likeliest(causes)
        return f"probably {' or '.join(equals)} ({top['confidence']:.0%}): {top['mechanism']}"
    if verdict in ("confirmed", "environment") and causes:
        lead = "caused by" if verdict == "confirmed" else "the environment changed:"
        return f"{lead} " + "; ".join(f"{c['action']}: {c['mechanism']}" for c in causes)
    return f"{verdict}. {finding['note']}".strip()


def by_cause(findings: Sequence[Finding]) -> list[list[Finding]]:
    groups: dict[tuple[object, ...], list[Finding]] = {}
    for finding in findings:
        alike = (finding["state"], finding["accepted"], finding["verdict"], finding["note"])
        causes = (cause["action"] for cause in finding["causes"])
        groups.setdefault((*alike, *causes), []).append(finding)
    return list(groups.values())


def finding_groups(findings: Sequence[Finding]) -> None:
    """Those with the same causes stand together, above one line that names them."""
    for group in by_cause(findings):
        for finding in group:
            finding_lines(finding, with_verdict=False)
        _verdict_line(group[0])
        say()


def finding_lines(finding: Finding, *, with_verdict: bool = True) -> None:
    known = {
        finding["state"]: finding["state"] != "open",
        "work in progress": finding["in_progress"],
        "advice": finding["advice"],
    }
    flags = [text for text, holds in known.items() if holds]
    say(
        (f"{finding['id']:<5} ", "bold"),
        (f"{finding['severity']:<7}", SEVERITY_STYLES[finding["severity"]]),
        (f"{finding['observer']:<8} ", "cyan"),
        (one_line(finding["subject"], 1000), "bold"),
        (f"  ({', '.join(flags)})" if flags else "", "green"),
    )
    say("      ", one_line(finding["message"], 200))
    if with_verdict:
        _verdict_line(finding)


def _verdict_line(finding: Finding) -> None:
    say("    ", (f"↳ {verdict_text(finding)}", "yellow" if finding["causes"] else "dim"))


def action_details(action: ActionDetails) -> None:
    action_line(action)
    usage = {"s": action["duration_s"], "s CPU": action["cpu_s"], "MB": action["max_rss_mb"]}
    prompt = f"{action['prompt']} {one_line(action['prompt_text'], 100)}"
    undone = filter(None, (action["undoes"], *action["also_undoes"]))
    rows = {
        "Intent": action["intent"],
        "Input": action["input"] if action["input"] != headline(action) else "",
        "Step": f"{action['step']}, of plan {action['plan']}" if action["step"] else "",
        "Started": action["started"],
        "Took": ", ".join(f"{n:.2f} {unit}" for unit, n in usage.items() if n is not None),
        "Predicted": _predicted(action["prediction"]) if action["prediction"] else "",
        "Missed": "\n".join(action["misses"]),
        "Session": " ".join(filter(None, (action["session"], action["agent"]))),
        "Prompt": prompt if action["prompt"] else "",
        "Undoes": ", ".join(undone) if action["also_undoes"] else "",
        "Commit": action["commit"][:12],
        "Follows": ", ".join(action["parents"]),
        "Undone by": ", ".join(action["undone_by"]),
        "Warning": action["unprotected"],
        "Output": action["output"].strip(),
    }
    say_rows(rows, width=10)
    for finding in action["findings"]:
        finding_lines(finding)
    say()
    say_diff(action["diff"])


def _predicted(prediction: Prediction) -> str:
    return "\n".join([f"risk {prediction['risk']:.0%}", *prediction["reasons"]])


def finding_details(finding: FindingDetails) -> None:
    finding_lines(finding)
    if finding["accepted"]:
        say(("\nAccepted: ", "bold"), finding["accepted"])
    for cause in finding["causes"]:
        if cause["named"]:
            _cause(cause)
    others = [f"{c['action']} ({c['confidence']:.0%})" for c in finding["causes"] if not c["named"]]
    if others:
        say(("\nOther suspects: ", "bold"), ", ".join(others))
    if finding["detail"]:
        say(("\nThe failure", "bold"))
        say("  " + finding["detail"].strip("\n").replace("\n", "\n  "))
    if finding["experiments"]:
        say(("\nExperiments", "bold"))
    for experiment in finding["experiments"]:
        _experiment(experiment)
    if finding["note"] and finding["note"] not in verdict_text(finding):
        say("\n", finding["note"])
    if finding["undo"]:
        say(("\nTo undo and keep later work: ", "bold"), (", ".join(finding["undo"]), "cyan"))
    elif finding["undo_note"]:
        say("\n", finding["undo_note"])


def _cause(cause: CauseRow) -> None:
    call = one_line(cause["input"], 100)
    say("\n", (f"{cause['action']} ", "bold yellow"), (f"{cause['tool']} ", "cyan"), call)
    rows = {
        "Intent": cause["intent"],
        "Effect": cause["mechanism"],
        "Chain": " → ".join(cause["chain"]) if len(cause["chain"]) > 1 else "",
        "Guilty": listed([f"{hunk['path']}:{hunk['line']}" for hunk in cause["hunks"]]),
        "Overlap": listed(cause["ambiguous_with"]),
    }
    say_rows({name: one_line(value, 300) for name, value in rows.items()}, indent="  ", width=8)
    say_diff(cause["diff"], "  ")


def _experiment(experiment: Experiment) -> None:
    tree = tree_tried(experiment, listed)
    presence = experiment["presence"]
    runs = f" in {experiment['runs']} runs" if experiment["runs"] > 1 else ""
    remark = f"  {one_line(experiment['note'], 80)}" if experiment["note"] else ""
    say(f"  {tree:<36} ", (PRESENCE[presence], _PRESENCE_STYLES[presence]), runs, (remark, "dim"))
