"""Missions, for people."""

from knockon.cli.options import shared
from knockon.cli.terminal import Json, Out, listed, say, say_rows
from knockon.text import counted, one_line

ISOLATION = {
    "bubblewrap": "bubblewrap. Agents work on a copy, and cannot write to the workspace.",
    "copy": "copy. Agents work on a throwaway copy, but nothing confines them to it; "
    "the workspace is checked afterwards.",
}
PASSED = ("applied", "verified")

_STATE = {
    **dict.fromkeys(PASSED, "green"),
    **dict.fromkeys(("waiting", "interrupted"), "yellow"),
    "running": "cyan",
}
_COLUMNS = ("Stage", "Turns", "Time", "Tokens", "Hand-off", "Read again", "Edited", "Failed")
_INDENT = " " * 14
_MAX_DETAIL_LINES = 12


def indented(text: str, indent: str = _INDENT) -> str:
    return indent + text.strip().replace("\n", f"\n{indent}")


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.1f} min"


def figure(number: float | None) -> str:
    """A dash stands for what is not known."""
    return "-" if number is None else f"{number:,.0f}"


def table(lines: list[tuple[str, ...]], out: Out = say, *, left: int = 1) -> None:
    """The first line is the heading. All but the first `left` columns hold figures."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for index, line in enumerate(lines):
        cells = (
            cell.ljust(width) if column < left else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(line, widths, strict=True))
        )
        out(("  ".join(cells).rstrip(), "" if index else "bold"))


def file_of(mission: Json, kind: str) -> str:
    """Empty if there is no such document."""
    return next((each["file"] for each in mission["documents"] if each["kind"] == kind), "")


def stage_of(mission: Json) -> str:
    """The record names the stage that comes next while a review is awaited."""
    is_in_review = any(question["kind"] == "review" for question in mission["questions"])
    return "review" if is_in_review else str(mission["stage"])


def list_line(mission: Json) -> None:
    state = mission["state"]
    flags = {
        f"in {stage_of(mission)}": state not in PASSED,
        "single session": mission["single"],
        "dry run": mission["dry_run"],
        mission["action"]: mission["action"],
    }
    remarks = "; ".join(text for text, holds in flags.items() if holds)
    say(
        (f"{mission['id']:<5} ", "bold yellow"),
        (f"{state:<12}", _STATE.get(state, "red")),
        one_line(mission["task"], 80),
        (f"  ({remarks})" if remarks else "", "dim"),
    )


def turn_lines(turn: Json, out: Out = say) -> None:
    facts = [one_line(turn["agent"], 60) or "Knockon's checks"]
    if turn["steps"]:
        facts.append(f"steps {listed(turn['steps'])}")
    facts.append(duration(turn["duration_s"]))
    if turn["tokens"] is not None:
        facts.append(counted(turn["tokens"], "token"))
    word, style = ("turned down", "yellow") if turn["note"] else ("done", "green")
    out((f"  {word:<12}", style), ", ".join(facts))
    if turn["note"]:
        out(indented(turn["note"]))


def route_line(route: Json, out: Out = say) -> None:
    text = f"{route['subject']} → {one_line(route['agent'], 60)}"
    out((f"  {'route':<12}", "dim"), text, (f"  ({one_line(route['reason'], 200)})", "dim"))


def warning_line(warning: str, out: Out = say) -> None:
    out((f"  {'warning':<12}", "yellow"), indented(warning).lstrip())


def question_lines(question: Json, out: Out = say) -> None:
    name = question["checkpoint"]
    out((f"  {'question':<12}", "yellow"), (f"{name}: ", "bold"), question["text"])


def outcome(mission: Json, out: Out = say) -> None:
    state = mission["state"]
    out(
        (f"Mission {mission['id']} ", "bold"),
        (state, f"bold {_STATE.get(state, 'red')}"),
        "" if state in PASSED else f" in {stage_of(mission)}",
        f": {one_line(mission['task'], 200)}",
    )
    if mission["note"]:
        out(indented(mission["note"], "  "))
    if verification := mission["verification"]:
        for check in verification["checks"]:
            _check_lines(check, out)
    say_rows(_facts(mission), out)
    if mission["stages"]:
        table([_COLUMNS, *map(_stage_cells, mission["stages"])], out)


def _check_lines(check: Json, out: Out) -> None:
    word, style = ("passed", "green") if check["passed"] else ("failed", "red")
    before = {True: "passed before", False: "failed before", None: ""}[check["before"]]
    out(
        (f"  {word:<12}", style),
        (check["name"], "cyan"),
        f"  {one_line(check['subject'], 200)}" if check["subject"] else "",
        (f"  ({before})" if before else "", "dim"),
    )
    if check["detail"] and not check["passed"]:
        lines = check["detail"].strip().split("\n")
        if len(lines) > _MAX_DETAIL_LINES:
            lines[_MAX_DETAIL_LINES // 2 : -_MAX_DETAIL_LINES // 2] = ["…"]
        out(indented("\n".join(lines)))


def _facts(mission: Json) -> dict[str, str]:
    verification, action = mission["verification"] or {}, mission["action"]
    unrun = verification.get("unrun", ())
    applied = ""
    if action:
        applied = f"as {action}. `{shared.command_line('undo', action)}` takes it back."
    elif mission["state"] in ("verified", "failed", "stopped"):
        applied = "Nothing: this was a dry run." if mission["dry_run"] else "Nothing."
    return {
        "Untested": "Coverage was not measured." if unrun is None else listed(unrun, 10),
        "For review": "\n".join(each["text"] for each in verification.get("for_review", ())),
        "Remarks": "\n".join(verification.get("remarks", ())),
        "Changed": listed(mission["changed"], 10),
        "Applied": applied,
        "Traces to": mission["traced_to"] or "",
        "Diff": file_of(mission, "diff"),
        "Decision": file_of(mission, "decision"),
        "Documents": mission["folder"],
    }


def _stage_cells(stage: Json) -> tuple[str, ...]:
    later = ("tokens", "handoff_chars", "reread", "edited")
    return (
        stage["stage"],
        figure(stage["turns"]),
        duration(stage["duration_s"]),
        *(figure(stage[key]) for key in later),
        "here" if stage["failed"] else "",
    )


def details(mission: Json) -> None:
    outcome(mission)
    review = "By a person." if mission["reviewed"] else "None."
    facts = {
        "Started": mission["started"],
        "Isolation": ISOLATION[mission["isolation"]],
        "Review": "" if mission["single"] else review,
        "Answers": "\n".join(mission["answers"]),
        "Lessons": "\n".join(one_line(each["text"], 400) for each in mission["lessons"]),
    }
    say_rows(facts)
    for document in mission["documents"]:
        flags = [counted(document["chars"], "character")]
        if document["stale"]:
            flags.append("was stale, and checked again")
        if document["edited"]:
            flags.append(f"{counted(document['edited'], 'line')} edited")
        file = file_of(mission, document["kind"])
        say((f"  {document['kind']:<14}", "cyan"), file, (f"  ({'; '.join(flags)})", "dim"))
    for route in mission["routes"]:
        route_line(route)
    for warning in mission["warnings"]:
        warning_line(warning)
    for question in mission["questions"]:
        question_lines(question)


def event_line(event: Json) -> None:
    say(
        (f"{event['time']}  ", "dim"),
        (f"{event['source']:<11} ", "cyan"),
        (f"{event['type']:<22} ", "bold"),
        one_line(event["text"], 300),
    )
