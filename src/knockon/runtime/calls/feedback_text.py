"""The words in which an agent hears about findings. Pure."""

from collections import Counter
from collections.abc import Callable, Container, Sequence

from knockon.causation.provenance import git_commands_of
from knockon.observers.symptoms import telling_lines
from knockon.schemas.records import (
    EXTERNAL,
    Action,
    Finding,
    GuiltyHunk,
    culprits,
    is_undo_advised,
    may_be_meant,
    undo_target,
)
from knockon.text import and_more, clip, counted, first_lines, listed, one_line

MAX_CHARS = 1950
_MAX_LINES_PER_CAUSE = 6
_MAX_HUNKS_PER_CAUSE = 3
_MAX_LINES_PER_HUNK = 6
_MAX_OUTPUT_LINES = 4
_NOT_YOURS = "This affects files that you changed. You did not cause it; do not undo that call."
_PERSONS_UNDO = "A person made that undo, so leave it in place and fit your own work to it."
_MAY_BE_MEANT = (
    "If your task calls for this, keep it and say so in your answer; otherwise restore the test."
)


def involved(finding: Finding) -> set[str]:
    """The files from its causes to where it shows."""
    sighting = finding.sighting
    chains = (path for cause in finding.causes for path in cause.chain)
    guilty = (hunk.path for cause in finding.causes for hunk in cause.hunks)
    return {sighting.path, *sighting.related, *chains, *guilty}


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
    part = "part of " if undo.only_hunks_of else ""
    return (
        f"Knockon: a person undid {part}{listed(undo.undone)}, which changed {files}. Read what "
        "you need again, and do not bring that work back unless you are asked to."
    )


def tell(
    findings: Sequence[Finding],
    action: Callable[[str], Action],
    *,
    head: int,
    stale: Container[str],
    quote: Callable[[GuiltyHunk], Sequence[str]],
    command: str,
    foreign: Container[str] = (),
    opening: str = "",
    closing: str = "",
) -> str:
    """Describe `findings`, given worst first, grouped by cause and within `MAX_CHARS`.

    Those in `foreign` are another agent's doing. `head` is the workspace's snapshot, and `quote`
    gives a hunk's lines.
    """
    groups: dict[tuple[object, ...], list[Finding]] = {}
    for finding in findings:
        key = (culprits(finding), finding.verdict, finding.in_progress)
        groups.setdefault(key, []).append(finding)
    room = MAX_CHARS - len(opening) - len(closing) - len(command) - 60
    untold = len(findings)
    sections: list[tuple[list[str], list[Finding], str]] = []
    for group in groups.values():
        heading, foot = _heading(group, action), _advice(group, action, head, command)
        if group[0].id in foreign:
            heading = heading.replace("Knockon: ", "Knockon: another agent's call ", 1)
            foot = f"{_NOT_YOURS} Evidence: `{command} why {group[0].id}`."
        body: list[str] = []
        for finding in _spread(group)[:_MAX_LINES_PER_CAUSE]:
            line = _line(finding, is_stale=finding.id in stale)
            if _size([heading, foot, line, *body]) <= room:
                body.append(line)
        if body:
            sections.append(([heading, *body], group, foot))
            room -= _size([heading, foot, *body])
            untold -= len(body)
    lines = [opening]
    for told, group, foot in sections:  # The findings come first, and their hunks get what is left.
        guilty = _guilty_lines(group, quote, room)
        room -= _size(guilty)
        lines += [*told, *guilty, foot]
    if untold:
        lines.append(f"{untold} more: `{command} findings`.")
    return "\n".join(filter(None, [*lines, closing]))


def _size(lines: Sequence[str]) -> int:
    return sum(len(line) + 1 for line in lines)


def _guilty_lines(
    group: Sequence[Finding], quote: Callable[[GuiltyHunk], Sequence[str]], room: int
) -> list[str]:
    """The first few hunks with their lines, or only their places, as far as there is room."""
    hunks = list(dict.fromkeys(h for f in group for cause in f.causes for h in cause.hunks))
    shown = hunks[:_MAX_HUNKS_PER_CAUSE]
    places = [_clip(f"{hunk.path}:{hunk.line}", 140) for hunk in shown]
    more = and_more(len(hunks) - len(shown))
    brief = [f"Guilty lines: {', '.join(places)}{more}."]
    if not hunks or _size(brief) > room:
        return []
    quoted = []
    for hunk, place in zip(shown, places, strict=True):
        lines = first_lines(quote(hunk), _MAX_LINES_PER_HUNK)
        if lines and len(shown) > 1:
            quoted.append(f"  {place}")
        quoted += [f"  {clip(line, 120)}" for line in lines]
    return brief + quoted if _size(brief + quoted) <= room else brief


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
    output = [f"    {_clip(line, 140)}" for line in telling_lines(sighting)[:_MAX_OUTPUT_LINES]]
    room = 260 if sighting.symptoms else 160  # The message quotes the command too.
    return "\n".join([f"- {place}: {_clip(sighting.message, room)}{suffix}", *output])


def _advice(
    group: Sequence[Finding], action: Callable[[str], Action], head: int, command: str
) -> str:
    finding = group[0]
    names = culprits(finding)
    evidence = f"Evidence: `{command} why {finding.id}`."
    if any(action(name).by_operator for name in names):
        return f"{_PERSONS_UNDO} {evidence}"
    if may_be_meant(finding):
        return f"{_MAY_BE_MEANT} {evidence}"
    advised = next((each for each in group if is_undo_advised(each, head)), None)
    if advised is None or _may_be_a_persons(action(names[0])):
        return evidence
    target = undo_target(advised)
    what = f"the lines behind {target}" if target == advised.id else "that call"
    return f"Fix this, or take back only {what}: `{command} undo {target}`. {evidence}"


def _may_be_a_persons(cause: Action) -> bool:
    """A pop is the cause only of what was stashed before its session began."""
    return cause.tool == EXTERNAL or any(each.pops for each in git_commands_of([cause]))


def _clip(text: str, limit: int) -> str:
    # A lone surrogate from an odd file name would make the model's API refuse the request.
    return one_line(text.encode("utf-8", "backslashreplace").decode(), limit)
