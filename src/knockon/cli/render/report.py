"""A session's report, as Markdown."""

import re
import shlex

from knockon.cli.render import plans
from knockon.cli.render.actions import headline, remarks
from knockon.cli.render.findings import by_cause, verdict_text
from knockon.cli.render.status import at_work, observer_state
from knockon.cli.terminal import Json, Out, harmless, listed, say
from knockon.client.answers import Action, Adaptation, Checkpoint, Finding, Observer, Plan
from knockon.text import code_span, counted, one_line

_MAX_ROWS = 50
_MAX_OF_ONE_CAUSE = 5
_MAX_REASON_CHARS = 1600
_PAUSED_BY = {"plan": "plan", "loop": "session", "trend": "session", "mission": "mission"}
NO_HOOK = (
    "No hook ever fired, so the agent got no feedback, and its changes were recorded in bursts "
    "rather than by tool call. An agent is hooked when `claude`, `codex` or `gemini` is the "
    "command's program, or after `knockon attach`, unless its flags or settings turn hooks off "
    "(as Claude Code's --bare does)."
)


def markdown(report: Json) -> str:
    actions, findings = report["actions"], report["findings"]
    writes = [action for action in actions if action["changed"] or action["packages"]]
    files = {path for action in writes for path in action["changed"]}
    worktrees = [each["workspace"] for each in report["worktrees"]]
    advice = [f for f in findings if f["advice"] and f["state"] == "open"]
    findings = [f for f in findings if not f["advice"]]
    by_state = {
        "Open findings": [f for f in findings if f["state"] == "open"],
        "Silenced, not fixed": [f for f in findings if f["state"] == "silenced"],
        "Accepted": [f for f in findings if f["state"] == "accepted"],
        "Found and closed": [f for f in findings if f["state"] in ("fixed", "removed")],
    }
    summary = (
        f"Session {report['session']['id']}: {counted(len(actions), 'action')}, "
        f"{counted(len(files), 'file')} changed, "
        f"{counted(len(by_state['Open findings']), 'open finding')}."
    )
    if worktrees:
        summary += f" Those counts leave out {counted(len(worktrees), 'other worktree')}."
    elif not (writes or report["files"]):
        summary += " There was no work to check."
    if others := report["other_findings"]:
        summary += f" Also open, but not this session's doing: {counted(others, 'finding')}."
    if report["sent_back"]:
        summary += f" The agent was sent back {counted(report['sent_back'], 'time')}."
    if code := report.get("agent_exit_code"):
        summary += f" The agent exited with {code}."
    lines = [f"# Knockon report: {report['outcome']}", *_reasons(report), "", summary]
    if report["session"]["host"] == "run" and not report["hosts"]:
        lines += ["", NO_HOOK]
    if plan := report["plan"]:
        lines += _section("Plan", _plan(plan), "knockon plan show")
    adaptations = list(map(_adaptation, report["adaptations"]))
    lines += _section("Adaptations", adaptations, "knockon report --json")
    for title, group in by_state.items():
        lines += _section(title, list(map(_group, by_cause(group))), "knockon findings --all")
    patterns = [s["text"] for s in report["signals"] if s["kind"] in ("cluster", "decline")]
    rows = [*(f"- {_text(text, 400)}" for text in patterns), *map(_advice, advice)]
    lines += _section("Advice", rows, "knockon findings --all")
    outlook = _outlook(report["observers"]) if writes else []
    lines += _section("Outlook", outlook, "knockon status --json")
    denied = [_denial(action) for action in actions if action["result"] == "denied"]
    lines += _section("Not run", denied, "knockon log")
    asked = [_checkpoint(each) for each in report["checkpoints"]]
    lines += _section("Checkpoints", asked, "knockon checkpoints --all")
    for worktree in report["worktrees"]:
        command = shlex.join(["knockon", "-C", worktree["workspace"], "report"])
        lines += _section(
            f"In {_code(worktree['workspace'])}", _worktree(worktree, command), command
        )
    lines += _section("Files", _files(report["files"]), "knockon report --json")
    lines += _section("Changes", [_action(action) for action in writes], "knockon log")
    mission = report["mission"]
    if mission:
        lines += _section("Mission", _mission(mission), f"knockon missions {mission['id']}")
    # A mission's work is checked in a sandbox, and starts none of the workspace's own observers.
    checks = _checks([o for o in report["observers"] if not (mission and o["status"] == "pending")])
    return harmless("\n".join([*lines, *_section("Checks", checks, "knockon status")]) + "\n")


def show(report: Json) -> None:
    for line in markdown(report).splitlines():
        style = "bold" if line.startswith("#") else ""
        if line.startswith("# "):
            style += " green" if report["outcome"] == "verified" else " red"
        say((line, style))


def outcome(result: Json, out: Out = say) -> None:
    """The outcome and its reasons alone, for the terminal."""
    out((result["outcome"].capitalize(), "bold red" if result["reasons"] else "bold green"))
    for reason in result["reasons"]:
        out(f"- {one_line(reason['text'], _MAX_REASON_CHARS)}")


def _reasons(report: Json) -> list[str]:
    rows = [f"- {_text(each['text'], _MAX_REASON_CHARS)}" for each in report["reasons"]]
    session = report["session"]
    if session["accepted"]:
        rows += ["", f"What is unchecked was accepted: {_text(session['accepted'], 400)}"]
    return ["", *rows] if rows else []


def _worktree(report: Json, command: str) -> list[str]:
    """Its open findings and its changes, under the ids that they have there."""
    findings = [f for f in report["findings"] if f["state"] == "open" and not f["advice"]]
    rows = list(map(_group, by_cause(findings)))
    rows += [_action(action) for action in report["actions"] if action["changed"]]
    return [f"- These ids are the worktree's own: {_code(command)}", *rows] if rows else []


def _files(files: list[Json]) -> list[str]:
    """The unchecked ones first."""
    rows = []
    for file in sorted(files, key=lambda file: not file["unchecked"]):
        checks = ", ".join(file["checks"])
        if file["unchecked"]:
            checks = f"NOT CHECKED, only read by {checks}" if checks else "NOT CHECKED"
        row = f"- {_code(file['path'])}: {checks or 'no check of its own'}"
        if file["untested_lines"]:
            row += f"; no test runs line {listed(list(map(str, file['untested_lines'])), 10)}"
        rows.append(row)
    return rows


def _section(title: str, rows: list[str], command: str) -> list[str]:
    more = [f"- {len(rows) - _MAX_ROWS} more: `{command}`"] if len(rows) > _MAX_ROWS else []
    return ["", f"## {title}", "", *rows[:_MAX_ROWS], *more] if rows else []


def _checks(observers: list[Observer]) -> list[str]:
    observers = at_work(observers)
    shown = [each for each in observers if not (each["advisory"] and each["checked"])]
    checks = [f"- {each['name']}: {_text(observer_state(each), 1500)}" for each in shown]
    if advisers := [each["name"] for each in observers if each not in shown]:
        checks.append(f"- for advice: {', '.join(advisers)}")
    return checks


def _mission(mission: Json) -> list[str]:
    name, verification = mission["id"], mission["verification"]
    rows = [f"- {name} {mission['state']}. `knockon missions {name}` has the whole of it."]
    rows += [f"- {_text(warning, 400)}" for warning in mission["warnings"]]
    for check in verification["checks"] if verification else ():
        subject = f" {_code(check['subject'])}" if check["subject"] else ""
        result = "passed" if check["passed"] else "failed"
        rows.append(f"- {_text(check['name'], 60)}{subject}: {result}")
    return rows


def _outlook(observers: list[Observer]) -> list[str]:
    """Projections with nothing to tell are only named."""
    figures = [(observer["name"], p) for observer in observers for p in observer["projections"]]
    rows = [
        f"- {name}, {_text(each['horizon'], 40)}: {_text(each['text'], 400)}"
        for name, each in figures
        if each["value"]
    ]
    for lead, value in (("At zero", 0), ("Not enough data", None)):
        if names := dict.fromkeys(name for name, each in figures if each["value"] == value):
            rows.append(f"- {lead}: {', '.join(names)}.")
    return rows


def _plan(plan: Plan) -> list[str]:
    progress = f"{plan['id']} {plan['state']}, {plans.tally(plan)}"
    rows = [
        f"- Goal: {_text(plan['goal'], 400)}",
        f"- {progress}. {_text(plan['note'], 400)}".strip(),
        f"- Acceptance: {plans.goal_state(plan)}.",
    ]
    if refinement := plan["progress"]["refinement"]:
        rows.append(f"- Refinement: {_text(refinement, 400)}")
    for step in plan["steps"]:
        state = ", ".join([plans.words(step["state"]), *step["actions"][:4]])
        rows.append(f"- Step {_code(step['id'])} ({state}): {_text(step['intent'], 200)}")
    return rows


def _adaptation(adaptation: Adaptation) -> str:
    facts = "; ".join(filter(None, (listed(adaptation["evidence"]), plans.result_of(adaptation))))
    lead = f"{adaptation['id']} {adaptation['kind']}" + (f" ({facts})" if facts else "")
    return f"- {_text(lead, 200)}: {_text(adaptation['reason'], 400)}"


def _group(findings: list[Finding]) -> str:
    first = findings[0]
    lines = [f"- {counted(len(findings), 'finding')}, {_text(verdict_text(first), 400)}"]
    if first["state"] == "removed":
        lines.append("  - The tests were removed, not fixed.")
    if first["accepted"]:
        lines.append(f"  - Accepted: {_text(first['accepted'], 400)}")
    lines += [
        f"  - {each['id']} {each['observer']} {_code(each['subject'])}: {_code(each['message'])}"
        for each in findings[:_MAX_OF_ONE_CAUSE]
    ]
    if len(findings) > _MAX_OF_ONE_CAUSE:
        lines.append(f"  - {len(findings) - _MAX_OF_ONE_CAUSE} more: `knockon findings --all`")
    return "\n".join(lines)


def _action(action: Action) -> str:
    flags = f" ({_text('; '.join(remarks(action)), 200)})" if remarks(action) else ""
    what = _code(headline(action)) if headline(action) else ""
    changed = f" → {_text(listed(action['changed']), 400)}" if action["changed"] else ""
    return f"- {action['id']} {_text(action['tool'], 60)} {what}{changed}{flags}"


def _advice(finding: Finding) -> str:
    cause = f" ({finding['causes'][0]['action']})" if finding["verdict"] == "confirmed" else ""
    place = f"{finding['id']} {finding['observer']} {_code(finding['subject'])}"
    return f"- {place}{cause}: {_text(finding['message'], 400)}"


def _denial(action: Action) -> str:
    reason = _text(action["prediction"]["reason"], 400) if action["prediction"] else ""
    return f"- {action['id']} {_text(action['tool'], 60)} {_code(headline(action))}: {reason}"


def _checkpoint(checkpoint: Checkpoint) -> str:
    name = checkpoint["id"]
    answer: str = checkpoint["answer"] or "lapsed"
    if checkpoint["state"] == "waiting":
        paused = _PAUSED_BY.get(checkpoint["trigger"])
        allowed = f"the {paused} go on" if paused else "it through once"
        answer = f"unanswered; `knockon approve {name}` lets {allowed}"
    note = _text(checkpoint["note"], 400)
    return f"- {name} {_code(checkpoint['input'])}: {answer}. {note}".strip()


def _code(text: str) -> str:
    return code_span(one_line(text, 200))


def _text(text: str, limit: int) -> str:
    """Others' words, kept from becoming HTML, a link, an image, or `__init__.py` in bold."""
    line = re.sub(
        r"`[^`]*`|([\w./-]*__[\w./-]*\w)",
        lambda found: f"`{found[1]}`" if found[1] else found[0],
        one_line(text, limit),
    )
    return line.replace("<", "\\<").replace("](", "]\\(")
