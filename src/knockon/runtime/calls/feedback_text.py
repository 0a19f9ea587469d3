"""The words in which an agent hears about findings. Pure."""

from collections import Counter
from collections.abc import Callable, Container, Sequence

from knockon.schemas.records import EXTERNAL, Action, Finding, culprits, may_be_meant
from knockon.text import counted, listed, one_line

MAX_CHARS = 1950
_MAX_LINES_PER_CAUSE = 6
_NOT_YOURS = "This affects files that you changed. You did not cause it; do not undo that call."
_PERSONS_UNDO = "A person made that undo, so leave it in place and fit your own work to it."
_MAY_BE_MEANT = (
    "If your task calls for this, keep it and say so in your answer; otherwise restore the test."
)


def involved(finding: Finding) -> set[str]:
    """The files from its causes to where it shows."""
    sighting = finding.sighting
    return {sighting.path, *sighting.related, *(p for c in finding.causes for p in c.chain)}


def is_undo_advisable(finding: Finding) -> bool:
    """Only on proof: an agent will do as it is told."""
    return finding.verdict == "confirmed" and len(finding.causes) == 1 and not finding.in_progress


def label(action: Action) -> str:
    if action.tool == EXTERNAL:
        return f"{action.id} (a change outside any tool call)"
    if action.by_operator:
        return f"{action.id} (a person's undo of {listed(action.undone)})"
    what = action.changed[0] if action.paths and action.changed else action.input or action.intent
    return f"{action.id} ({_clip(f'{action.tool}: {what}', 90) if what else action.tool})"


def undo_notice(undo: Action) -> str:
    """Tells an agent that the operator has taken back work of its session."""
    files = _clip(listed(undo.changed), 300)
    return (
        f"Knockon: a person undid {listed(undo.undone)}, which changed {files}. Read what you "
        "need again, and do not bring that work back unless you are asked to."
    )


def tell(
    findings: Sequence[Finding],
    action: Callable[[str], Action],
    *,
    stale: Container[str],
    command: str,
    foreign: Container[str] = (),
    opening: str = "",
    closing: str = "",
) -> str:
    """Describe `findings`, given worst first, grouped by cause and within `MAX_CHARS`.

    Those in `foreign` are another agent's doing.
    """
    groups: dict[tuple[object, ...], list[Finding]] = {}
    for finding in findings:
        key = (culprits(finding), finding.verdict, finding.in_progress)
        groups.setdefault(key, []).append(finding)
    lines = [opening] if opening else []
    room = MAX_CHARS - len(opening) - len(closing) - len(command) - 60
    untold = len(findings)
    for group in groups.values():
        head, foot = _heading(group, action), _advice(group[0], action, command)
        if group[0].id in foreign:
            head = head.replace("Knockon: ", "Knockon: another agent's call ", 1)
            foot = f"{_NOT_YOURS} Evidence: `{command} why {group[0].id}`."
        body: list[str] = []
        for finding in _spread(group)[:_MAX_LINES_PER_CAUSE]:
            line = _line(finding, is_stale=finding.id in stale)
            if sum(len(each) + 1 for each in (head, foot, line, *body)) <= room:
                body.append(line)
        if body:
            lines += [head, *body, foot]
            room -= sum(len(each) + 1 for each in (head, foot, *body))
            untold -= len(body)
    if untold:
        lines.append(f"{untold} more: `{command} findings`.")
    return "\n".join(filter(None, [*lines, closing]))


def _spread(group: Sequence[Finding]) -> list[Finding]:
    """One from each file before any file's second, since only the first few are shown."""
    earlier: Counter[tuple[str, str]] = Counter()
    turns = {}
    for finding in group:
        place = (finding.observer, finding.sighting.path)
        turns[finding.id] = earlier[place]
        earlier[place] += 1
    return sorted(group, key=lambda finding: turns[finding.id])


def _heading(group: Sequence[Finding], action: Callable[[str], Action]) -> str:
    first = group[0]
    count = counted(len(group), "new problem")
    names = culprits(first)[:3]
    if first.in_progress:
        return "Knockon: tests that you wrote do not pass yet."
    if not names:
        return f"Knockon: {count}. {_clip(first.note, 200)}".strip()
    labels = [label(action(name)) for name in names]
    mechanism = _clip(first.causes[0].mechanism, 200)
    if first.verdict == "environment":
        return f"Knockon: {count} after the environment changed: {labels[0]} {mechanism}."
    if len(names) == 1:
        verb = "caused" if first.verdict == "confirmed" else "probably caused"
        proof = _clip(first.note, 200) if first.verdict == "confirmed" else ""
        return f"Knockon: {labels[0]} {verb} {count}. It {mechanism}. {proof}".strip()
    if first.verdict == "confirmed":
        deeds = "; ".join(f"{c.action} {_clip(c.mechanism, 140)}" for c in first.causes[:3])
        return f"Knockon: {' and '.join(labels)} caused {count}. {deeds}. {_clip(first.note, 200)}"
    return f"Knockon: {count}, probably from {' or '.join(labels)}."


def _line(finding: Finding, *, is_stale: bool) -> str:
    sighting = finding.sighting
    suffix = " (seen before the latest change)" if is_stale else ""
    place = f"{finding.id} [{finding.observer}] {_clip(sighting.subject, 140)}"
    return f"- {place}: {_clip(sighting.message, 160)}{suffix}"


def _advice(finding: Finding, action: Callable[[str], Action], command: str) -> str:
    names = culprits(finding)
    evidence = f"Evidence: `{command} why {finding.id}`."
    if any(action(name).by_operator for name in names):
        return f"{_PERSONS_UNDO} {evidence}"
    if may_be_meant(finding):
        return f"{_MAY_BE_MEANT} {evidence}"
    if is_undo_advisable(finding) and not action(names[0]).ambiguous_with:
        return f"Fix this, or take back only that call: `{command} undo {names[0]}`. {evidence}"
    return evidence


def _clip(text: str, limit: int) -> str:
    # A lone surrogate from an odd file name would make the model's API refuse the request.
    return one_line(text.encode("utf-8", "backslashreplace").decode(), limit)
