"""A session's report, as Markdown. It fits a screen, unless all of it is asked for."""

import math
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from knockon.cli.render import plans
from knockon.cli.render.actions import headline, remarks
from knockon.cli.render.findings import by_cause, verdict_text
from knockon.cli.render.status import at_work, observer_state
from knockon.cli.terminal import Json, Out, harmless, listed, say
from knockon.client.answers import Action, Adaptation, Checkpoint, Finding, Observer, Plan
from knockon.schemas.outcomes import FOR_REVIEW
from knockon.text import code_span, counted, one_line

_SCREEN_LINES = 30
_SCREEN_COLUMNS = 100
_MAX_ROWS = 10
_MAX_MINOR_ROWS = 3
_MAX_REASON_CHARS = 1600
_MAX_QUOTED_CHARS = 400
_COLOURS = {"verified": "green", "review": "yellow", "unverified": "red"}
_PAUSED_BY = {"plan": "plan", "loop": "session", "trend": "session", "mission": "mission"}
NO_HOOK = (
    "No hook fired, so the agent got no feedback. That takes `claude`, `codex` or `gemini` as the "
    "program, or `knockon attach`, and no flag that turns hooks off, such as --bare."
)


@dataclass(frozen=True, slots=True)
class _Section:
    """A titled list. One without rows is not shown."""

    title: str
    rows: Sequence[str]
    is_minor: bool = False


def markdown(report: Json, *, cut: bool = True, with_history: bool = False) -> str:
    """With `cut`, its lists are as long as a screen allows, and have at least one row each."""
    if not cut:
        return _layout(report, None, with_history=with_history)
    for most in range(_MAX_ROWS, 0, -1):
        text = _layout(report, most, with_history=with_history)
        if _height(text) <= _SCREEN_LINES:
            break
    return text


def show(report: Json, *, everything: bool = False) -> None:
    for line in markdown(report, cut=not everything, with_history=everything).splitlines():
        style = "bold" if line.startswith("#") else ""
        if line.startswith("# "):
            style += f" {_COLOURS[report['outcome']]}"
        say((line, style))


def outcome(result: Json, out: Out = say) -> None:
    """The outcome and its reasons alone, for the terminal."""
    out((result["outcome"].capitalize(), f"bold {_COLOURS[result['outcome']]}"))
    for reason in _faults(result):
        out(f"- {one_line(reason['text'], _MAX_REASON_CHARS)}")
    for row in _changed_behaviour(result, None):
        out(row)


def exit_code(result: Json, *, fail_on_review: bool = False) -> int:
    passing = ("verified",) if fail_on_review else ("verified", "review")
    return 0 if result["outcome"] in passing else 1


def _height(text: str) -> int:
    return sum(math.ceil(len(line) / _SCREEN_COLUMNS) or 1 for line in text.splitlines())


def _layout(report: Json, most: int | None, *, with_history: bool) -> str:
    """`most` is the number of rows that a list may have. With `None`, nothing is cut."""
    session = report["session"]
    rest = f"`knockon report --all --session {session['id']}`"

    def first(rows: Sequence[str], limit: int | None) -> list[str]:
        if limit is None or len(rows) <= limit:
            return list(rows)
        return [*rows[:limit], f"- {len(rows) - limit:,} more: {rest}"]

    faults = [f"- {_text(each['text'], _MAX_REASON_CHARS)}" for each in _faults(report)]
    blocks = [f"# Knockon report: {report['outcome']}"]
    blocks += ["\n".join(first(faults, most and max(most, _MAX_MINOR_ROWS)))]
    if report["answer"]:
        blocks.append(f"The agent said: {_quoted(report['answer'], most)}")
    if session["accepted"]:
        blocks.append(f"The operator accepted this: {_text(session['accepted'], 400)}")
    sections = _sections(report, most)
    if with_history:
        sections += _history(report)
    for section in sections:
        if section.rows:
            limit = min(most, _MAX_MINOR_ROWS) if most and section.is_minor else most
            blocks += [f"## {section.title}", "\n".join(first(section.rows, limit))]
    blocks.append(_summary(report))
    return harmless("\n\n".join(filter(None, blocks)) + "\n")


def _sections(report: Json, most: int | None) -> list[_Section]:
    """What a person has to know, or to act on."""
    sections = [
        _Section("Behaviour that changed", _changed_behaviour(report, most)),
        _Section("Open findings", _groups(report, "open", most)),
        _Section("Silenced, not fixed", _groups(report, "silenced", most)),
    ]
    for worktree in report["worktrees"]:
        title = f"Open findings, by the ids of {_code(_report_command(worktree))}"
        sections.append(_Section(title, _groups(worktree, "open", most)))
    denied = [_denial(action) for action in report["actions"] if action["result"] == "denied"]
    return [
        *sections,
        _Section("Not checked", _not_checked(report)),
        _Section("Accepted", _groups(report, "accepted", most), is_minor=True),
        _Section("Plan", _plan(report["plan"]) if report["plan"] else []),
        _Section("Mission", _mission(report["mission"]) if report["mission"] else []),
        _Section("Adaptations", list(map(_adaptation, report["adaptations"])), is_minor=True),
        _Section("Not run", denied, is_minor=True),
        _Section("Checkpoints", _checkpoints(report["checkpoints"]), is_minor=True),
        _Section("Advice", _advice(report), is_minor=True),
    ]


def _history(report: Json) -> list[_Section]:
    """What was done, and what came to nothing."""
    writes, mission = _writes(report), report["mission"]
    closed = [*_groups(report, "fixed", None), *_groups(report, "removed", None)]
    # A mission's work is checked in a sandbox, and starts none of the workspace's own observers.
    observers = [o for o in report["observers"] if not (mission and o["status"] == "pending")]
    sections = [
        _Section("Steps", _steps(report["plan"]) if report["plan"] else []),
        _Section("Found and closed", closed),
        _Section("Outlook", _outlook(report["observers"]) if writes else []),
        _Section("Files", _files(report["files"])),
        _Section("Changes", list(map(_action, writes))),
    ]
    for worktree in report["worktrees"]:
        title = f"Changes, by the ids of {_code(_report_command(worktree))}"
        sections.append(_Section(title, list(map(_action, _writes(worktree)))))
    return [*sections, _Section("Checks", [*_verification(mission), *_checks(observers)])]


def _summary(report: Json) -> str:
    files = {path for action in _writes(report) for path in action["changed"]}
    if not report["mission"]:  # Its one action is exact, and its list of files is cut.
        files &= {file["path"] for file in report["files"]}  # Less those that are as they were.
    fixed = [f for f in report["findings"] if f["state"] == "fixed" and not f["advice"]]
    counts = [
        (len(report["actions"]), "action", ""),
        (len(files), "file", " changed"),
        (len(fixed), "finding", " fixed"),
        (len(report["worktrees"]), "other worktree", " worked in"),
    ]
    facts = ", ".join(counted(number, noun) + verb for number, noun, verb in counts if number)
    name = f"Session {report['session']['id']}"
    sentences = [f"{name}: {facts}." if facts else f"{name}."]
    checks = dict.fromkeys(check for file in report["files"] for check in file["checks"])
    if checks:
        sentences.append(f"Checked by {_text(listed(list(checks), 10), 400)}.")
    if not (_writes(report) or report["files"] or report["worktrees"]):
        sentences.append("There was no work to check.")
    if others := report["other_findings"]:
        sentences.append(f"Also open, but not this session's doing: {counted(others, 'finding')}.")
    if report["sent_back"]:
        sentences.append(f"The agent was sent back {counted(report['sent_back'], 'time')}.")
    if code := report.get("agent_exit_code"):
        sentences.append(f"The agent exited with {code}.")
    if report["session"]["host"] == "run" and not report["hosts"]:
        sentences.append(NO_HOOK)
    return " ".join(sentences)


def _writes(report: Json) -> list[Action]:
    return [action for action in report["actions"] if action["changed"] or action["packages"]]


def _report_command(worktree: Json) -> str:
    return shlex.join(["knockon", "-C", worktree["workspace"], "report"])


def _faults(result: Json) -> list[Json]:
    """The reasons for which work is unverified."""
    return [each for each in result["reasons"] if each["code"] not in FOR_REVIEW]


def _changed_behaviour(result: Json, most: int | None) -> list[str]:
    """A row for each change. An answer that covers several is given with the first of them."""
    by_answer: dict[str, list[Json]] = {}
    for reason in result["reasons"]:
        if reason["code"] in FOR_REVIEW:
            by_answer.setdefault(reason["answer"], []).append(reason)
    rows = []
    for answer, changes in by_answer.items():
        group = [_change(change, most) for change in changes]
        if answer:
            about = f", of this and the next {len(group) - 1}" if len(group) > 1 else ""
            group[0] += f"\n  - The agent said{about}: {_quoted(answer, most)}"
        rows += group
    return rows


def _change(reason: Json, most: int | None) -> str:
    """Its text names the test too, and is left out where it would only repeat the two values."""
    text, old, new = reason["text"], reason["old"], reason["new"]
    is_repeated = "::" in reason["test"] and old and new and old in text and new in text
    lines = [f"- {_code(reason['test']) if is_repeated else _text(text, 400)}"]
    if reason["old"]:
        lines.append(f"  - Before: {_quoted(reason['old'], most)}")
    if reason["new"]:
        lines.append(f"  - Now:    {_quoted(reason['new'], most)}")
    return "\n".join(lines)


def _not_checked(report: Json) -> list[str]:
    """What the outcome's reasons do not name."""
    if not report["files"]:
        return []
    reasons, changed = report["reasons"], {file["path"] for file in report["files"]}
    named = {path for each in reasons if each["code"] == "no-check" for path in each["paths"]}
    paths = [f["path"] for f in report["files"] if f["unchecked"] and f["path"] not in named]
    rows = [f"- No build or test covered {_text(listed(paths), 400)}."] if paths else []
    for observer in at_work(report["observers"]):
        name = observer["name"]
        if any(each["observer"] == name for each in reasons):
            continue
        if observer["status"] in ("partial", "unknown"):
            rows.append(f"- {name}: {_text(observer['note'], 400)}")
        elif unread := [path for path in observer["unchecked"] if path in changed]:
            rows.append(f"- {name} could not look into {_text(listed(unread), 400)}.")
    for file in report["files"]:
        if file["untested_lines"]:
            rows.append(f"- {_code(file['path'])}: {_untested(file)}")
    return rows


def _untested(file: Json) -> str:
    return f"no test runs line {listed(list(map(str, file['untested_lines'])), 10)}"


def _files(files: list[Json]) -> list[str]:
    """The unchecked ones first."""
    rows = []
    for file in sorted(files, key=lambda file: not file["unchecked"]):
        checks = ", ".join(file["checks"])
        if file["unchecked"]:
            checks = f"NOT CHECKED, only read by {checks}" if checks else "NOT CHECKED"
        row = f"- {_code(file['path'])}: {checks or 'no check of its own'}"
        if file["untested_lines"]:
            row += f"; {_untested(file)}"
        rows.append(row)
    return rows


def _checks(observers: list[Observer]) -> list[str]:
    observers = at_work(observers)
    shown = [each for each in observers if not (each["advisory"] and each["checked"])]
    checks = [f"- {each['name']}: {_text(observer_state(each), 1500)}" for each in shown]
    if advisers := [each["name"] for each in observers if each not in shown]:
        checks.append(f"- for advice: {', '.join(advisers)}")
    return checks


def _mission(mission: Json) -> list[str]:
    name = mission["id"]
    rows = [f"- {name} {mission['state']}. `knockon missions {name}` has the whole of it."]
    return rows + [f"- {_text(warning, 400)}" for warning in mission["warnings"]]


def _verification(mission: Json | None) -> list[str]:
    rows = []
    for check in mission["verification"]["checks"] if mission and mission["verification"] else ():
        subject = f" {_code(check['subject'])}" if check["subject"] else ""
        result = "passed" if check["passed"] else "failed"
        rows.append(f"- {_text(check['name'], 60)}{subject}: {result}")
    return rows


def _outlook(observers: list[Observer]) -> list[str]:
    return [
        f"- {observer['name']}, {_text(each['horizon'], 40)}: {_text(each['text'], 400)}"
        for observer in observers
        for each in observer["projections"]
        if each["value"]
    ]


def _plan(plan: Plan) -> list[str]:
    progress = f"{plan['id']} {plan['state']}, {plans.tally(plan)}"
    rows = [
        f"- Goal: {_text(plan['goal'], 400)}",
        f"- {progress}. {_text(plan['note'], 400)}".strip(),
        f"- Acceptance: {plans.goal_state(plan)}.",
    ]
    if refinement := plan["progress"]["refinement"]:
        rows.append(f"- Refinement: {_text(refinement, 400)}")
    return rows


def _steps(plan: Plan) -> list[str]:
    rows = []
    for step in plan["steps"]:
        state = ", ".join([plans.words(step["state"]), *step["actions"][:4]])
        rows.append(f"- {_code(step['id'])} ({state}): {_text(step['intent'], 200)}")
    return rows


def _adaptation(adaptation: Adaptation) -> str:
    facts = "; ".join(filter(None, (listed(adaptation["evidence"]), plans.result_of(adaptation))))
    lead = f"{adaptation['id']} {adaptation['kind']}" + (f" ({facts})" if facts else "")
    return f"- {_text(lead, 200)}: {_text(adaptation['reason'], 400)}"


def _groups(report: Json, state: str, most: int | None) -> list[str]:
    findings = [f for f in report["findings"] if f["state"] == state and not f["advice"]]
    return [_group(group, most) for group in by_cause(findings)]


def _group(findings: list[Finding], most: int | None) -> str:
    """The findings with one cause."""
    first, shown = findings[0], findings[:most]
    lines = [f"- {counted(len(findings), 'finding')}, {_text(verdict_text(first), 400)}"]
    if first["state"] == "removed":
        lines.append("  - The tests were removed, not fixed.")
    if first["accepted"]:
        lines.append(f"  - Accepted: {_text(first['accepted'], 400)}")
    lines += [
        f"  - {each['id']} {each['observer']} {_code(each['subject'])}: {_code(each['message'])}"
        for each in shown
    ]
    if len(findings) > len(shown):
        command = "knockon findings" if first["state"] == "open" else "knockon findings --all"
        lines.append(f"  - {len(findings) - len(shown):,} more: `{command}`")
    return "\n".join(lines)


def _action(action: Action) -> str:
    flags = f" ({_text('; '.join(remarks(action)), 200)})" if remarks(action) else ""
    what = _code(headline(action)) if headline(action) else ""
    changed = f" → {_text(listed(action['changed']), 400)}" if action["changed"] else ""
    return f"- {action['id']} {_text(action['tool'], 60)} {what}{changed}{flags}"


def _advice(report: Json) -> list[str]:
    """Patterns, then findings. Lines that no test runs are listed as not checked."""
    patterns = [s["text"] for s in report["signals"] if s["kind"] in ("cluster", "decline")]
    untested = {file["path"] for file in report["files"] if file["untested_lines"]}
    rows = [f"- {_text(text, 400)}" for text in patterns]
    for finding in report["findings"]:
        is_listed = finding["observer"] == "coverage" and finding["path"] in untested
        if finding["advice"] and finding["state"] == "open" and not is_listed:
            rows.append(_advised(finding))
    return rows


def _advised(finding: Finding) -> str:
    cause = f" ({finding['causes'][0]['action']})" if finding["verdict"] == "confirmed" else ""
    place = f"{finding['id']} {finding['observer']} {_code(finding['subject'])}"
    return f"- {place}{cause}: {_text(finding['message'], 400)}"


def _denial(action: Action) -> str:
    reason = _text(action["prediction"]["reason"], 400) if action["prediction"] else ""
    return f"- {action['id']} {_text(action['tool'], 60)} {_code(headline(action))}: {reason}"


def _checkpoints(checkpoints: list[Checkpoint]) -> list[str]:
    """Those that wait come first."""
    return list(map(_checkpoint, sorted(checkpoints, key=lambda each: each["state"] != "waiting")))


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


def _quoted(text: str, most: int | None) -> str:
    """An agent's or a test's own words. As code, nothing in them is markup, a link or a mention."""
    return code_span(one_line(text, _MAX_QUOTED_CHARS if most else len(text)))


def _text(text: str, limit: int) -> str:
    """Others' words, kept from becoming HTML, a link, an image, or `__init__.py` in bold."""
    line = re.sub(
        r"`[^`]*`|([\w./-]*__[\w./-]*\w)",
        lambda found: f"`{found[1]}`" if found[1] else found[0],
        one_line(text, limit),
    )
    # A backslash before the bracket would cancel ours.
    return re.sub(r"(\\*)<", r"\1\1\\<", line).replace("](", "]\\(")
