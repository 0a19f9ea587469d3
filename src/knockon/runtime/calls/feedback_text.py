"""The words in which an agent hears about findings. Pure."""

from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence

from knockon.causation.provenance import git_commands_of
from knockon.client.phrases import is_likely
from knockon.observers.symptoms import telling_lines
from knockon.runtime.calls.timing import Kind, name_faults
from knockon.schemas.observations import VANISHED
from knockon.schemas.records import (
    EXTERNAL,
    Action,
    Finding,
    GuiltyHunk,
    culprits,
    is_silencing,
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
_STALE = "seen before the latest change"
_MINOR: Mapping[Kind, str] = {
    "lint": "Tidy this up.",
    "script": "Delete the file if it was only a trial, or else fix it.",
}
"""The kinds that are told briefly, each with its advice."""
_FINISH_RENAME = "Update these uses, or keep the old name working."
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


def suspects(finding: Finding) -> tuple[str, ...]:
    """The actions that an agent hears named: those that are proved, or a strong guess."""
    if finding.verdict == "confirmed":
        return culprits(finding)
    return tuple(each.action for each in finding.causes if is_likely(each.confidence))


def tell(
    findings: Sequence[Finding],
    action: Callable[[str], Action],
    *,
    kinds: Mapping[str, Kind],
    head: int,
    stale: Container[str],
    quote: Callable[[GuiltyHunk], Sequence[str]],
    command: str,
    foreign: Container[str] = (),
    opening: str = "",
    closing: str = "",
) -> str:
    """Describe `findings`, given worst first, grouped by cause and within `MAX_CHARS`.

    Each group says what broke and where, then why, then what to do. Those in `foreign` are another
    agent's doing. `head` is the workspace's snapshot, and `quote` gives a hunk's lines.
    """
    findings = _distinct(findings)
    groups: dict[object, list[Finding]] = {}
    for finding in findings:
        kind = kinds[finding.id]
        key = kind if kind in _MINOR else (suspects(finding), finding.verdict, finding.in_progress)
        groups.setdefault(key, []).append(finding)
    room = MAX_CHARS - len(opening) - len(closing) - len(command) - 60
    untold = len(findings)
    sections: list[tuple[list[str], list[Finding], str]] = []
    for group in groups.values():
        first = group[0]
        heading = _heading(group, kinds, stale)
        cause, advice = _cause(group, action), _advice(group, kinds, stale, action, head, command)
        if first.id in foreign:
            cause = f"Another agent's call {cause}"
            advice = f"{_NOT_YOURS} Evidence: `{command} why {first.id}`."
        elif kinds[first.id] in _MINOR:
            cause, advice = "", _MINOR[kinds[first.id]]
        is_partly_current = any(each.id not in stale for each in group)
        body: list[str] = []
        for finding in _spread(group)[:_MAX_LINES_PER_CAUSE]:
            line = _line(finding, is_stale=finding.id in stale and is_partly_current)
            if _size([heading, cause, advice, line, *body]) <= room:
                body.append(line)
        if body:
            # Other findings are at the very lines that have to change.
            quoted = [each for each in group if kinds[each.id] in ("regression", "other")]
            sections.append(([heading, *body, cause], quoted, advice))
            room -= _size([heading, cause, advice, *body])
            untold -= len(body)
    lines = [opening]
    for told, quoted, advice in sections:  # The findings come first, and hunks get what is left.
        guilty = _guilty_lines(quoted, quote, room)
        room -= _size(guilty)
        lines += [*told, *guilty, advice]
    if untold:
        lines.append(f"{untold} more: `{command} findings`.")
    return "\n".join(filter(None, [*lines, closing]))


def _distinct(findings: Sequence[Finding]) -> list[Finding]:
    """With each test once, and each line that lacks a name from only one of the checkers."""
    first_to_see: dict[str, str] = {}
    repeated = set()
    for finding in name_faults(findings):
        if first_to_see.setdefault(finding.sighting.subject, finding.observer) != finding.observer:
            repeated.add(finding.id)
    first_of_test: dict[object, str] = {}
    for finding in findings:
        test = (finding.observer, finding.sighting.subject, suspects(finding))
        is_test = finding.sighting.rule == "failed"
        if is_test and first_of_test.setdefault(test, finding.id) != finding.id:
            repeated.add(finding.id)
    return [finding for finding in findings if finding.id not in repeated]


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


def _heading(group: Sequence[Finding], kinds: Mapping[str, Kind], stale: Container[str]) -> str:
    """What broke, and where."""
    if group[0].in_progress:
        return "Knockon: tests that you wrote do not pass yet."
    sorts: dict[str, list[Finding]] = {}
    for finding in group:
        sort = "tests" if finding.sighting.is_test_failure else kinds[finding.id]
        is_plain = sort in ("error", "unfinished", "other")
        sorts.setdefault("other" if is_plain else sort, []).append(finding)
    broken = "; ".join(_what_broke(sort, findings) for sort, findings in sorts.items())
    if all(finding.id in stale for finding in group):
        return f"Knockon: {broken}, {_STALE}."
    return f"Knockon: {broken}."


def _what_broke(sort: str, findings: Sequence[Finding]) -> str:
    sightings = [finding.sighting for finding in findings]
    places = list(dict.fromkeys(each.path or each.subject for each in sightings))
    where, count = _clip(listed(places, 2), 160), len(findings)
    match sort:
        case "syntax":
            return f"{counted(count, 'syntax error')} in {where}"
        case "leftover":
            return f"{counted(count, 'place')} left to change, in {where}"
        case "lint":
            return f"lint in {where}"
        case "script":
            return f"{counted(count, 'problem')} in {where}, which nothing imports"
        case "tests" if all(each.rule == "failed" for each in sightings):
            return f"{counted(count, 'failing test')} in {where}"
        case "tests" if all(each.rule == "collection" for each in sightings):
            return f"the tests in {where} cannot be run"
        case "tests":
            return f"{counted(count, 'failure')} in {where}"
    return f"{counted(count, 'new problem')} in {where}"


def _cause(group: Sequence[Finding], action: Callable[[str], Action]) -> str:
    first = group[0]
    names, note = suspects(first)[:3], _clip(first.note, 200)
    if first.in_progress:
        return ""
    if not names:
        # With only weak guesses, replay's note is about suspects that are not shown.
        is_telling = note and not (first.verdict == "unresolved" and first.causes)
        return note if is_telling else "The cause is not known."
    labels = [label(action(name)) for name in names]
    mechanism = _clip(first.causes[0].mechanism, 200)
    if first.verdict == "environment":
        return f"The environment changed: {labels[0]} {mechanism}."
    if first.verdict != "confirmed":
        return f"{labels[0]} probably caused this. It {mechanism}."
    if len(names) == 1:
        return f"{labels[0]} caused this. It {mechanism}. {note}".strip()
    deeds = "; ".join(f"{c.action} {_clip(c.mechanism, 140)}" for c in first.causes[:3])
    return f"{' and '.join(labels)} caused this. {deeds}. {note}".strip()


def _line(finding: Finding, *, is_stale: bool) -> str:
    sighting = finding.sighting
    suffix = f" ({_STALE})" if is_stale else ""
    place = f"{finding.id} [{finding.observer}] {_clip(sighting.subject, 140)}"
    output = [f"    {_clip(line, 140)}" for line in telling_lines(sighting)[:_MAX_OUTPUT_LINES]]
    # These messages also quote the command, or how the old test fails.
    room = 260 if sighting.symptoms or is_silencing(finding) else 160
    return "\n".join([f"- {place}: {_clip(sighting.message, room)}{suffix}", *output])


def _advice(
    group: Sequence[Finding],
    kinds: Mapping[str, Kind],
    stale: Container[str],
    action: Callable[[str], Action],
    head: int,
    command: str,
) -> str:
    finding = group[0]
    names = suspects(finding)
    evidence = f"Evidence: `{command} why {finding.id}`."
    if any(action(name).by_operator for name in names):
        return f"{_PERSONS_UNDO} {evidence}"
    if may_be_meant(finding):
        return f"{_MAY_BE_MEANT} {evidence}"
    if finding.verdict == "environment":
        return f"Put the environment right, or tell the user. {evidence}"
    if is_silencing(finding) or finding.sighting.rule == VANISHED:
        return f"Restore the check, and fix what it shows. {evidence}"
    advised = next((each for each in group if is_undo_advised(each, head)), None)
    if advised is None or not names or _may_be_a_persons(action(names[0])):
        if any(kinds[each.id] == "leftover" for each in group):
            return _FINISH_RENAME
        if all(each.id in stale for each in group):
            return f"Fix this, unless you have done so since. {evidence}"
        return f"Fix this. {evidence}"
    target = undo_target(advised)
    what = f"the lines behind {target}" if target == advised.id else "that call"
    return f"Fix this, or take back only {what}: `{command} undo {target}`. {evidence}"


def _may_be_a_persons(cause: Action) -> bool:
    """A pop is the cause only of what was stashed before its session began."""
    return cause.tool == EXTERNAL or any(each.pops for each in git_commands_of([cause]))


def _clip(text: str, limit: int) -> str:
    # A lone surrogate from an odd file name would make the model's API refuse the request.
    return one_line(text.encode("utf-8", "backslashreplace").decode(), limit)
