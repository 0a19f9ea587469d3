"""What research has to hold, and how a plan is taken out of a planner's answer."""

import json
import re
import tomllib
from collections.abc import Sequence

from knockon.codemap.imports_dependents import Dependents
from knockon.missions.documents import markdown
from knockon.missions.documents.research_orientation import code_map, users_of
from knockon.missions.documents.research_references import inventory_of, mentioned, reference_faults
from knockon.schemas.plans import Step
from knockon.schemas.tree import Tree

__all__ = [
    "code_map",
    "mentioned",
    "missing_sections",
    "overlooked",
    "plan_in",
    "questions",
    "reference_faults",
    "unmet_dependents",
]

ENOUGH_DEPENDENTS = 5
MAX_UNMET = 20
MAX_QUESTIONS = 10
MAX_QUESTION_CHARS = 1_000

_SECTIONS = {
    "Current behaviour": r"behaviou?r|current|today",
    "Constraints": r"constraint",
    "Risks": r"risk",
    "Requirements that the request left out": r"requirement|left out",
    "Questions": r"question",
}
_QUESTIONS = re.compile(r"(?:\d+[.)] *)?(?:\w+ ){0,2}questions(?: (?:for|to) .*| \(.*)?", re.I)
_QUESTION = markdown.marker("(?i:question)")
_UNMET = re.compile(r"The plan changes `([^`]+)`, but the research never met ((?:`[^`]+`(?:, )?)+)")
_GOAL = re.compile(r"""^[ \t]*["']?goal["']?[ \t]*=|"goal"\s*:""", re.MULTILINE)
_TOML_LINE = re.compile(r"""\s*(?:[\w."'-]+\s*=|\[\[?[\w. ]*\]?\]?\s*(?:#.*)?$)""")
_MAX_TRIES = 30


def questions(text: str) -> list[str]:
    """The items under a Questions heading, and lines that start with `Question:`."""
    found: list[str] = []
    level = 0
    for section in markdown.sections(text):
        if _QUESTIONS.fullmatch(section.title):
            level = section.level
        elif section.level <= level or not level:
            level = 0
            continue
        elif section.title.endswith("?"):
            found.append(" ".join([section.title, *markdown.items(section.lines)]))
            continue
        found += markdown.items([line for line in section.lines if not _QUESTION.match(line)])
    found += markdown.marked(text, _QUESTION)
    asked = (
        markdown.one_line(q, MAX_QUESTION_CHARS) for q in found if not markdown.says_nothing(q)
    )
    return list(dict.fromkeys(asked))[:MAX_QUESTIONS]


def missing_sections(text: str) -> list[str]:
    """The titles of the headings that were asked for and are not there."""
    titles = "\n".join(section.title for section in markdown.sections(text))
    return [name for name, sign in _SECTIONS.items() if not re.search(sign, titles, re.I)]


def unmet_dependents(
    text: str, steps: Sequence[Step], tree: Tree, dependents: Dependents
) -> list[str]:
    """A sentence for each file that the steps change, whose importers the research passed over."""
    met, inventory = mentioned(text, tree), inventory_of(tree)
    entries = (e for step in steps for e in (*step.touches, *step.footing.writes, *step.symbols))
    changed = (p for e in entries for p in inventory.matching(e.partition("::")[0]))
    faults: list[str] = []
    for path in dict.fromkeys(changed):
        users = users_of(path, dependents)
        unmet = [user for user in users if user not in met]
        short = min(len(users), ENOUGH_DEPENDENTS) - (len(users) - len(unmet))
        if short > 0:
            verb, them = ("import", "them") if unmet[1:] else ("imports", "it")
            which = them if short == len(unmet) else f"at least {short} of them"
            faults.append(
                f"The plan changes {markdown.named([path])}, but the research never met "
                f"{markdown.named(unmet, ENOUGH_DEPENDENTS + 1)}, which {verb} it. "
                f"Read {which}, and say with `path:line` references "
                f"what the change means for {them}."
            )
    return faults[:MAX_UNMET]


def overlooked(faults: str) -> dict[str, list[str]]:
    """Each file and its importers, back out of the sentences of `unmet_dependents`."""
    return {path: re.findall(r"`([^`]+)`", users) for path, users in _UNMET.findall(faults)}


def plan_in(text: str) -> str:
    """Of several, the last. Where there is none, the likeliest text, for its faults to be told."""
    lines = markdown.lines_of(text)
    whole = "\n".join(lines)
    if _parses(whole):
        return whole
    blocks = [(block.language in ("toml", "json"), block.text) for block in markdown.fenced(whole)]
    plans = [
        ("steps" in body, is_labelled, at, body)
        for at, (is_labelled, body) in enumerate(blocks)
        if _GOAL.search(body)
    ]
    if plans:
        return f"{max(plans)[-1]}\n"
    if _GOAL.search(whole):
        return _bare_json(whole) or _bare_toml(lines) or whole
    return next((f"{body}\n" for is_labelled, body in reversed(blocks) if is_labelled), whole)


def _parses(text: str) -> bool:
    try:
        (json.loads if text.lstrip().startswith("{") else tomllib.loads)(text)
    except (ValueError, RecursionError):
        return False
    return True


def _bare_json(text: str) -> str:
    for start in list(re.finditer(r'\{\s*"', text))[:_MAX_TRIES]:
        try:
            value, end = json.JSONDecoder().raw_decode(text, start.start())
        except (ValueError, RecursionError):
            continue
        if "goal" in value:
            return text[start.start() : end]
    return ""


def _bare_toml(lines: list[str]) -> str:
    """Only prose is cut: a broken last step must show as a fault, and not be dropped."""
    keyed = [at for at, line in enumerate(lines) if _TOML_LINE.match(line)]
    if not keyed:
        return ""
    ends = range(keyed[-1] + 1, len(lines) + 1)[:_MAX_TRIES]
    texts = ("\n".join(lines[keyed[0] : end]) + "\n" for end in ends)
    return next(filter(_parses, texts), "\n".join(lines[keyed[0] :]))
