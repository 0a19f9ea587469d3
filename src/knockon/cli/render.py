"""Actions, findings and observers, for people."""

from collections.abc import Callable, Sequence

from knockon.cli.daemons import Json
from knockon.cli.terminal import Part, count, note, one_line, say, say_diff

_SEVERITY = {"low": "cyan", "medium": "yellow", "high": "red", "critical": "bold red"}
_DECISION = {"allow": "bold green", "ask": "bold yellow", "deny": "bold red"}
_STATUS = {"complete": "green", "skipped": "dim", "pending": "yellow"}


def listed(names: Sequence[str], most: int = 4, total: int = 0) -> str:
    """`total` says how many there are, if `names` holds only the first."""
    total = total or len(names)
    more = f" and {total - most} more" if total > most else ""
    return ", ".join(names[:most]).replace("\n", "\\n") + more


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


def blame(finding: Json) -> str:
    """The verdict and its causes in one line."""
    causes, verdict = finding["causes"], finding["verdict"]
    if verdict == "estimated" and causes:
        top = causes[0]
        equals = [c["action"] for c in causes if c["confidence"] == top["confidence"]]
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
    tree = f"after {' or '.join(experiment['after'])}" if experiment["after"] else "at the start"
    if experiment["only"]:
        tree = f"the last good tree with only {listed(experiment['only'])}"
    elif experiment["without"]:
        tree += f", without {listed(experiment['without'])}"
    word, style = {"present": ("fails", "red"), "absent": ("passes", "green")}.get(
        experiment["presence"], ("no answer", "yellow")
    )
    runs = f" in {experiment['runs']} runs" if experiment["runs"] > 1 else ""
    remark = f"  {one_line(experiment['note'], 80)}" if experiment["note"] else ""
    say(f"  {tree:<36} ", (word, style), runs, (remark, "dim"))


def observer_state(observer: Json) -> str:
    status, measures = observer["status"], observer["measures"]
    if status == "pending":
        return "not checked yet"
    if status != "complete":
        lead = "nothing to check" if status == "skipped" else "NOT CHECKED"
        return f"{lead}: {observer['note']}" if observer["note"] else lead
    details = [count(measures["tests"], "test")] if "tests" in measures else []
    if observer["preexisting"]:
        details.append(f"{count(observer['preexisting'], 'problem')} from before")
    if observer["unchecked"]:
        details.append(f"could not look into {listed(observer['unchecked'], 3)}")
    return ", ".join(["partly checked" if observer["unchecked"] else "checked", *details])


def at_work(observers: Sequence[Json]) -> list[Json]:
    """Without those that this project has no use for."""
    return [each for each in observers if not (each["idle"] and each["status"] != "unknown")]


def all_checked(observers: Sequence[Json]) -> bool:
    return all(each["checked"] or each["advisory"] for each in observers)


def fold_advisers(observers: Sequence[Json]) -> tuple[list[Json], list[str]]:
    """Those at work that need a line each, and the names of the advisers that simply checked."""
    working = at_work(observers)
    plain = [o["name"] for o in working if o["advisory"] and o["checked"] and not o["unchecked"]]
    return [each for each in working if each["name"] not in plain], plain


def observer_lines(observers: Sequence[Json]) -> None:
    shown, advisers = fold_advisers(observers)
    for observer in shown:
        style = "yellow" if observer["unchecked"] else _STATUS.get(observer["status"], "red")
        say((f"  {observer['name']:<12} ", "cyan"), (observer_state(observer), style))
    if advisers:
        say((f"  {'advice':<12} ", "cyan"), (f"checked: {', '.join(advisers)}", "green"))


def warn_unchecked(observers: Sequence[Json]) -> None:
    binding = (each for each in at_work(observers) if not each["advisory"])
    pending = [each["name"] for each in binding if each["status"] == "pending"]
    if pending:
        note((f"Not checked yet: {', '.join(pending)}. `knockon wait` waits for them.", "yellow"))
    for observer in observers:
        if not observer["checked"] and observer["status"] != "pending":
            note((f"{observer['name']} {observer_state(observer)}", "red"))


def introduction(status: Json, out: Callable[..., None] = say) -> None:
    """What is watched and what will run."""
    title: Part = ("Knockon", "bold")
    out(
        title,
        f" is watching {status['workspace']}",
        f" ({count(status['files'], 'file')}, {status['mode']} mode)",
    )
    observers = at_work(status["observers"])
    # Whatever runs the project's code is named, since that can reach a port or a database.
    quiet = [each["name"] for each in observers if each["advisory"] and not each["runs_code"]]
    for observer in observers:
        if observer["name"] not in quiet:
            out((f"  {observer['name']:<12} ", "cyan"), observer["description"])
    if quiet:
        out((f"  {'advice':<12} ", "cyan"), f"For the report: {', '.join(quiet)}.")
    if status["unprotected"]:
        paths = [
            each["path"] for each in status["unprotected"] if "__pycache__" not in each["path"]
        ]
        out(
            (
                f"  Undo does not cover {listed(paths or ['__pycache__'])}; see `knockon status`.",
                "dim",
            )
        )
