"""Plans and adaptations, for people."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from knockon.cli.terminal import Json, Out, listed, say, say_rows
from knockon.text import counted, one_line

if TYPE_CHECKING:
    from knockon.client.answers import Adaptation, Plan, Step

_STATE = {
    **dict.fromkeys(("done", "completed"), "green"),
    **dict.fromkeys(("running", "removed"), "cyan"),
    **dict.fromkeys(("stumbled", "paused", "interrupted"), "yellow"),
    "pending": "dim",
}
_NEARER = {1: ("nearer", "green"), 0: ("no nearer", "dim"), -1: ("further", "red")}
_HELPED = {True: "helped", False: "did not help", None: ""}
_MAX_ID_COLUMN = 24
_MAX_READINGS = 10
_INDENT = " " * 14


def fault_lines(checked: Json, file: str, out: Out = say) -> None:
    """In the `file:line:` form that editors follow."""
    for word, style, key in (("error", "red", "faults"), ("warning", "yellow", "warnings")):
        for each in checked[key]:
            out(
                (f"{file}:{each['line']}: " if each["line"] else f"{file}: ", "bold"),
                (f"{word}: ", style),
                (f"{one_line(each['place'], 200)}: " if each["place"] else "", "cyan"),
                one_line(each["message"], 1000),
            )


def advice_lines(checked: Json) -> None:
    if checked["forgotten"]:
        say(("Dependents that the plan leaves out", "bold"))
    for each in checked["forgotten"]:
        text = f"{each['path']} imports {each['imports']}"
        say("  ", one_line(text, 400), (f"  (step {each['step']})", "dim"))
    _order_lines(checked["order"])


def _order_lines(order: Json | None) -> None:
    if order:
        say(("A better order", "bold"))
        say("  ", (" → ".join(order["steps"]), "cyan"))
        say_rows({"Reason": order["reason"], "Gain": order["gain"]}, indent="  ")


def _each(texts: Sequence[str]) -> str:
    return "\n".join(one_line(text, 400) for text in texts)


def words(state: str) -> str:
    return state.replace("_", " ")


def tally(plan: Plan) -> str:
    progress = plan["progress"]
    return f"{progress['steps_done']} of {counted(progress['steps'], 'step')} done"


def status_line(plan: Plan) -> None:
    say(
        f"  plan {plan['id']} ",
        (plan["state"], _STATE.get(plan["state"], "red")),
        f", {tally(plan)}: `knockon plan show`",
    )


def headline(plan: Plan, out: Out = say) -> None:
    out(
        (f"Plan {plan['id']} ", "bold"),
        (plan["state"], f"bold {_STATE.get(plan['state'], 'red')}"),
        f": {tally(plan)}",
        f", {counted(len(plan['revisions']), 'revision')}" if plan["revisions"] else "",
    )
    if plan["note"]:
        out("  ", plan["note"].strip().replace("\n", "\n  "))


def step_line(plan: Plan, step: Step, out: Out = say) -> None:
    width = min(max(len(each["id"]) for each in plan["steps"]), _MAX_ID_COLUMN)
    flags = {
        "next": step["id"] == plan["next"],
        "inserted": step["origin"] != "plan",
        f"attempt {step['attempts']}": step["attempts"] > 1,
        listed(step["actions"]): step["actions"],
        f"{step['duration_s']:.1f} s": step["duration_s"] >= 0.05 and step["state"] != "running",
    }
    remarks = "; ".join(text for text, holds in flags.items() if holds)
    out(
        (f"  {words(step['state']):<12}", _STATE.get(step["state"], "red")),
        (f"{step['id']:<{width}}  ", "bold"),
        one_line(step["intent"], 80),
        (f"  → {listed(step['changed'])}" if step["changed"] else "", "green"),
        (f"  ({remarks})" if remarks else "", "dim"),
    )
    if step["note"] and step["state"] != "running":
        out(_INDENT, step["note"].strip().replace("\n", f"\n{_INDENT}"))


def result_of(adaptation: Adaptation) -> str:
    """Whether it was carried out, and whether it helped."""
    state = adaptation["state"]
    return _HELPED[adaptation["helped"]] if state == "applied" else state


def adaptation_lines(adaptation: Adaptation, out: Out = say) -> None:
    outcome = result_of(adaptation)
    out(
        (f"  {adaptation['kind']:<12}", "magenta"),
        one_line(adaptation["reason"], 600),
        (f"  ({outcome})" if outcome else "", "green" if adaptation["helped"] else "yellow"),
    )
    facts = {
        f"{adaptation['id']}, trigger: {adaptation['trigger']}": True,
        f"evidence: {listed(adaptation['evidence'], 8)}": adaptation["evidence"],
        f"undoes {listed(adaptation['undo'])}": adaptation["undo"],
        f"gain: {one_line(adaptation['gain'], 200)}": adaptation["gain"],
        one_line(adaptation["note"], 400): adaptation["note"],
    }
    out(_INDENT, ("; ".join(text for text, holds in facts.items() if holds), "dim"))


def goal_state(plan: Plan) -> str:
    if plan["accepted"] is not None:
        if not plan["accepted"]:
            return "fails"
        return "passes" if plan["state"] == "completed" else "passes for what was kept"
    readings = plan["progress"]["readings"]
    return f"not final; at the last check, {_passing(readings[-1])}" if readings else "not run yet"


def _passing(reading: Json) -> str:
    results = reading["passing"]
    measured = [result for result in results if result is not None]
    parts = [f"{sum(measured)} of {len(measured)} passing"] if measured else []
    if slow := len(results) - len(measured):
        parts.append(f"{slow} left for the end")
    return ", ".join(parts) or "not measured"


def _amounts(spent: Json | None, budget: Json | None = None) -> str:
    def amount(unit: str, value: float) -> str:
        if (limit := (budget or {}).get(unit)) is not None:
            return f"{round(value, 1):,g} of {limit:,g} {unit}"
        if unit == "minutes":
            return f"{value * 60:.1f} s" if value < 1 else f"{value:,.1f} minutes"
        return counted(value, unit[:-1])

    return ", ".join(amount(unit, n) for unit, n in (spent or {}).items() if n is not None)


def summary(plan: Plan, out: Out = say) -> None:
    """Where the goal and the budget stand."""
    progress, resources = plan["progress"], plan["resources"]
    is_over = plan["ended"] is not None
    values = {
        "Goal": one_line(plan["goal"], 400),
        "Acceptance": goal_state(plan),
        "Outlook": "" if progress["reachable"] else "The plan cannot be completed as it stands.",
        "Refinement": progress["refinement"],
        "Spent": _amounts(resources["spent"], plan["budget"]),
        "Per step": "" if is_over else _amounts(resources["per_step"]),
        "Projected": "" if is_over else _amounts(resources["projected"], plan["budget"]),
        "At risk": listed(resources["at_risk"], 10),
    }
    say_rows(values, out)


def details(plan: Plan) -> None:
    headline(plan)
    summary(plan)
    terms = {
        "File": f"{one_line(plan['file'], 400)} (version {plan['version']})",
        "Until": listed(plan["until"], 10),
        "Scope": listed(plan["scope"], 10),
        "Off limits": listed(plan["off_limits"], 10),
        "Must pass": _each(plan["acceptance"]),
        "Invariants": _each(plan["invariants"]),
        "Risks": _each(plan["risks"]),
    }
    say_rows(terms)
    say(("Steps", "bold"))
    for step in plan["steps"]:
        step_line(plan, step)
    revised = {each["id"] for each in plan["revisions"]}
    others = [each for each in plan["adaptations"] if each["id"] not in revised]
    for title, group in (("Revisions", plan["revisions"]), ("Other adaptations", others)):
        if group:
            say((title, "bold"))
        for adaptation in group:
            adaptation_lines(adaptation)
    if readings := plan["progress"]["readings"]:
        say(("Progress towards acceptance", "bold"))
    for reading in readings[-_MAX_READINGS:]:
        _reading_line(reading, "at the start" if reading is readings[0] else "checked again")
    if plan["dependencies"]:
        say(("Dependencies that execution showed", "bold"))
    for edge in plan["dependencies"]:
        target = one_line(edge["target"].removeprefix("file:"), 400)
        strength = f"  (strength {edge['strength']:.2g})"
        say(f"  {edge['source']} ", (edge["kind"], "cyan"), f" {target}", (strength, "dim"))
    _order_lines(plan["order"])


def _reading_line(reading: Json, without_steps: str) -> None:
    when = f"after {listed(reading['steps'])}" if reading["steps"] else without_steps
    word, style = _NEARER[reading["nearer"]]
    say(
        f"  {'at the end' if reading['final'] else when:<28} {_passing(reading)}",
        (f", {word}" if reading["steps"] or reading["nearer"] else "", style),
        (f", {counted(reading['findings'], 'open finding')}" if reading["findings"] else "", "red"),
        (f"  (opened {listed(reading['side_effects'])})" if reading["side_effects"] else "", "dim"),
    )
