"""What execution hands to verification: what Knockon measured, beside what the agent says."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from knockon.adaptation.plans.file.faults import printable
from knockon.missions.documents import markdown
from knockon.missions.documents.markdown import bullets, named, printable_line

Json: TypeAlias = Mapping[str, Any]

FIELDS = (
    "Files changed",
    "Checks and results",
    "What failed",
    "What is uncertain",
    "What to verify first",
)
NEEDS = markdown.marker("NEEDS")
MAX_ITEMS = 50
MAX_NOTE_CHARS = 4_000

_FILES, _CHECKS, _FAILED, _UNCERTAIN, _FIRST = FIELDS
_TITLES = {
    _FILES: r"files? (changed|modified)|changed files|changes",
    _CHECKS: r"(checks|tests)( (and|&) results| run)?|results",
    _FAILED: r"(what )?failed|failures",
    _UNCERTAIN: r"(what is |what's )?uncertain(ty|ties)?",
    _FIRST: r"(what )?(to )?verify first",
}
_INLINE = markdown.marker(f"(?i:{'|'.join(FIELDS)})")
_UNFINISHED = ("failed", "rolled_back", "blocked", "stumbled")


def needs(notes: str) -> list[str]:
    """What the executor says that the contract does not cover."""
    return [printable_line(need, 1_000) for need in markdown.marked(notes, NEEDS)[:10]]


def handoff_text(
    notes: Sequence[str],
    changed: Sequence[str],
    plans: Sequence[Json],
    findings: Sequence[Json],
    faults: Sequence[str],
) -> str:
    """Markdown with all of `FIELDS`, in order. Whatever an agent wrote is quoted as its word."""
    still_open = [each for each in findings if each.get("state") == "open"]
    serious = [each for each in still_open if not each.get("advice")]
    steps = [step for plan in plans for step in plan.get("steps", ())]
    measured = {
        _FILES: [named([path]) for path in changed],
        _CHECKS: list(_checks(plans, findings)),
        _FAILED: [
            *faults,
            *(_step(step) for step in steps if step["state"] in _UNFINISHED),
            *map(_finding, serious),
        ],
        _UNCERTAIN: [
            *(f"The agent asks for more than the contract: {n}" for t in notes for n in needs(t)),
            *(_step(step) for step in steps if step["state"] in ("pending", "running")),
            *(
                f"Step {named([step['id']])} has no check of its own."
                for step in steps
                if step["state"] == "done" and not step.get("done_when")
            ),
            *(_finding(each) for each in still_open if each.get("advice")),
        ],
        _FIRST: list(_priorities(plans, findings)),
    }
    said = [_by_field(note) for note in notes]
    parts = ["# Hand-off"]
    for field, lines in measured.items():
        facts = bullets(list(dict.fromkeys(lines)), most=MAX_ITEMS, chars=500)
        parts += [f"## {field}", facts or "Knockon measured nothing here."]
        for number, fields in enumerate(said, start=1):
            if text := fields[field]:
                who = f"Agent {number}'s" if said[1:] else "The agent's"
                parts.append(f"{who} word, not checked:\n\n{_quoted(text)}")
    return "\n\n".join(parts) + "\n"


def _checks(plans: Sequence[Json], findings: Sequence[Json]) -> Iterator[str]:
    results = {True: "passed", False: "failed", None: "was not run"}
    for plan in plans:
        readings = plan.get("progress", {}).get("readings", ())
        passing = readings[-1]["passing"] if readings else ()
        when = "at the end" if readings and readings[-1].get("final") else "when last tried"
        for command, passed in zip(plan.get("acceptance", ()), passing, strict=False):
            yield f"Acceptance {named([command])} {results[passed]} {when}."
        for step in plan.get("steps", ()):
            if step["state"] in ("done", "removed"):
                check = f" Its check is {named([step['done_when']])}." if step["done_when"] else ""
                yield _step(step) + check
    if caused := [each for each in findings if each.get("state") != "baseline"]:
        still = sum(each.get("state") == "open" for each in caused)
        yield f"Findings that the observers opened: {len(caused)}. Still open: {still}."


def _priorities(plans: Sequence[Json], findings: Sequence[Json]) -> Iterator[str]:
    reasons = {"open": "is still open", "silenced": "was silenced", "fixed": "broke on the way"}
    for state, reason in reasons.items():
        for each in findings:
            if each.get("state") == state and not each.get("advice"):
                yield f"{named([each['subject']])}, which {reason}."
    for plan in plans:
        for edge in plan.get("dependencies", ()):
            if edge["kind"] == "touched":
                path = named([edge["target"].removeprefix("file:")])
                yield f"{path}, which step {named([edge['source']])} changed without declaring it."
        yield from (f"A risk that the plan names: {risk}" for risk in plan.get("risks", ()))


def _step(step: Json) -> str:
    state = step["state"].replace("_", " ")
    return f"Step {named([step['id']])}: {state}. {step.get('note', '')}".rstrip()


def _finding(finding: Json) -> str:
    return f"{finding['observer']}: {named([finding['subject']])}: {finding['message']}"


def _by_field(note: str) -> dict[str, str]:
    """An agent's notes by field. What comes under none of the headings counts as uncertain."""
    found: dict[str, list[str]] = {field: [] for field in FIELDS}
    field, level = _UNCERTAIN, 0
    for section in markdown.sections(note):
        if known := _field(section.title):
            field, level = known, section.level
        else:
            if section.level <= level:
                field, level = _UNCERTAIN, 0
            found[field].append(section.heading)
        for line in section.lines:
            if inline := _INLINE.match(line):
                field = _field(line.partition(":")[0]) or field
                line = inline[1].strip()
            found[field].append(line)
    return {name: "\n".join(lines).strip() for name, lines in found.items()}


def _field(title: str) -> str:
    bare = title.strip(" -+•#*_`.)0123456789")
    return next((name for name, sign in _TITLES.items() if re.fullmatch(sign, bare, re.I)), "")


def _quoted(text: str) -> str:
    if len(text) > MAX_NOTE_CHARS:
        text = f"{text[:MAX_NOTE_CHARS]}\n(The rest is in the transcript.)"
    lines = (printable(line.expandtabs(), MAX_NOTE_CHARS) for line in text.split("\n"))
    return "\n".join(f"> {line}".rstrip() for line in lines)
