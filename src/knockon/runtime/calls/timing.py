"""When an agent hears of a finding. Pure.

Work in progress is broken for a few calls, and the agent knows. So `kind_of` sorts findings by how
likely they are to be half-done work, and `WHEN` gives each kind its time.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal, TypeAlias

from knockon.schemas.outcomes import CheckKind
from knockon.schemas.records import Action, Finding, culprits, may_be_meant

Kind: TypeAlias = Literal[
    "syntax", "leftover", "regression", "knock-on", "error", "lint", "script", "unfinished", "other"
]
When: TypeAlias = Literal["at once", "next reply", "moved on", "stop"]

WHEN: Mapping[Kind, When] = {
    "syntax": "at once",
    "leftover": "at once",  # Another file still uses what was renamed or removed.
    "regression": "next reply",  # A test is proved to fail because of a call.
    "knock-on": "moved on",  # A test fails on a missing name, or on code that does not compile.
    "error": "moved on",  # Any other type or name error.
    "lint": "stop",
    "script": "stop",  # It lies in a new script that nothing imports.
    "unfinished": "stop",  # A test that was just written, changed or taken away.
    "other": "at once",  # A hidden failure, a leaked secret, what a plugin has to say.
}

_MISSING_NAME = frozenset(
    {
        *("missing-module", "missing-name", "missing-attribute"),
        *("F821", "F822"),  # ruff
        *("name-defined", "attr-defined", "import-not-found"),  # mypy
        *("TS2304", "TS2305", "TS2307", "TS2339", "TS2551", "TS2552", "TS2614", "TS2724"),
        *("E0412", "E0425", "E0432", "E0433", "E0599", "E0609"),  # rustc
    }
)
_NOT_FOUND = re.compile(
    r"(?:AttributeError: (?!'NoneType').* has no attribute|NameError: name"
    r"|ImportError: cannot import name) '(\w+)'|ReferenceError: (\w+) is not defined"
)
"""How Python and JavaScript report a missing name."""
_CHECKS: Mapping[str, CheckKind] = {
    "imports": "build",
    "mypy": "build",
    "tsc": "build",
    "dependencies": "build",  # The manifest often follows the import.
    "ruff": "lint",
}
_NOT_OF_THE_CODE = ("integrity", "plan", "reported")
"""What these have to say is no less urgent for a throwaway script."""
_LOOKS_BEFORE_MOVING_ON = 3
_EDITS_IN_VAIN = 3


@dataclass(frozen=True, slots=True, kw_only=True)
class Circumstances:
    """What is known about one finding that its agent has not heard of, as a reply is made."""

    kind: Kind
    is_judged: bool
    """Replay has had its say, or has been waited for long enough."""
    is_cleared: bool
    """A result on a later tree did not have it."""
    is_being_mended: bool
    """A test failed for want of a name, and later edits, not tested yet, deal with that name."""
    may_be_mended: bool
    """Its files have changed since it was last seen."""
    is_repetition: bool
    """The agent has heard of the same trouble through another finding, which is still open."""
    has_moved_on: bool
    is_stuck: bool
    """It keeps editing, mends none of what that call broke, and has heard nothing of it."""


def is_due(known: Circumstances) -> bool:
    """Whether this reply is to carry the finding. Whatever is never due comes up at the stop."""
    if known.is_cleared or known.is_being_mended or known.is_repetition or not known.is_judged:
        return False
    match WHEN[known.kind]:
        case "at once":
            return not known.may_be_mended
        case "next reply":
            return True
        case "moved on":
            # An agent that keeps editing a file would otherwise never hear that its tests fail.
            is_overdue = known.kind == "knock-on" and known.is_stuck
            return is_overdue or (known.has_moved_on and not known.may_be_mended)
        case "stop":
            return False


def kind_of(
    finding: Finding,
    faults: Iterable[Finding],
    *,
    check: CheckKind | None = None,
    is_in_script: bool = False,
) -> Kind:
    """The first that fits.

    `faults` are the `name_faults` that were open when it was last seen. `check` is the kind of the
    operator's command that saw it, if one did.
    """
    sighting = finding.sighting
    check = check or _CHECKS.get(finding.observer)
    if finding.in_progress or may_be_meant(finding):
        return "unfinished"
    if sighting.rule == "syntax-error":
        return "syntax"
    if sighting.is_test_failure:
        if finding.verdict != "confirmed":
            return "other"
        is_not_built = sighting.rule == "collection" and not sighting.path
        is_explained = any(_explains(fault, finding) for fault in faults)
        return "knock-on" if is_not_built or is_explained else "regression"
    if is_in_script and finding.observer not in _NOT_OF_THE_CODE:
        return "script"
    if check is None or check == "tests" or finding.verdict == "environment":
        return "other"
    if _is_leftover(finding):
        return "leftover"
    would_crash = finding.observer == "ruff" and sighting.severity != "low"
    is_error = check == "build" and sighting.severity != "low"
    return "error" if would_crash or is_error else "lint"


def _is_leftover(finding: Finding) -> bool:
    """A name has gone missing in one file through a change to another."""
    if finding.sighting.rule not in _MISSING_NAME or not finding.causes:
        return False
    chain = finding.causes[0].chain
    return bool(chain) and chain[0] != finding.sighting.path


def name_faults(findings: Iterable[Finding]) -> list[Finding]:
    """The missing names and the syntax errors, which tests then run into."""
    rules = {"syntax-error", *_MISSING_NAME}
    return [finding for finding in findings if finding.sighting.rule in rules]


def missing_name(finding: Finding) -> str:
    """The name that a failing test could not find, if that is why it fails."""
    found = finding.sighting.is_test_failure and _NOT_FOUND.search(finding.sighting.message)
    return found[1] or found[2] if found else ""


def _explains(fault: Finding, failure: Finding) -> bool:
    test = failure.sighting
    is_on_its_way = test.rule == "collection" or fault.sighting.path in (test.path, *test.related)
    return is_on_its_way and has_same_cause(fault, failure)


def has_same_cause(one: Finding, other: Finding) -> bool:
    return not set(culprits(one)).isdisjoint(culprits(other))


def is_same_trouble(new: Finding, kind: Kind, told: Finding, told_kind: Kind) -> bool:
    """Whether to hear of `new`, after `told`, would be to hear the same thing twice."""
    if not has_same_cause(new, told):
        return False
    if kind in ("regression", "knock-on", "error") and told_kind in ("regression", "knock-on"):
        # A test that fails by itself is news after those that only met a missing name.
        return (kind, told_kind) != ("regression", "knock-on")
    if kind == "knock-on":
        return told_kind == "syntax"
    is_same_line = new.sighting.line is not None and new.sighting.subject == told.sighting.subject
    return kind in ("leftover", "error") and is_same_line


def has_moved_on(calls: Sequence[Action], files: Collection[str], causes: Collection[str]) -> bool:
    """Whether the agent has turned to something else since it last worked on these files.

    `calls` are its latest, newest first. To read a little is still to be at work on them.
    """

    def is_elsewhere(call: Action) -> bool:
        return call.id not in causes and not any(path in files for path in call.changed)

    since = list(takewhile(is_elsewhere, calls))
    return len(since) >= _LOOKS_BEFORE_MOVING_ON or not all(map(_only_looks, since))


def is_stuck(calls: Sequence[Action], progress_at: int) -> bool:
    """Whether several edits have followed the snapshot in which it last mended some of it."""
    edits = [call for call in calls if call.changed and call.before >= progress_at]
    return len(edits) >= _EDITS_IN_VAIN


def _only_looks(call: Action) -> bool:
    expected = call.prediction
    is_known_to_read = call.paths == () or bool(expected and expected.exact)
    return is_known_to_read and not call.changed


def is_setback(finding: Finding, faults: Iterable[Finding]) -> bool:
    """Whether it counts towards a trend. Lint and half-done edits do not."""
    is_lint_command = finding.sighting.rule == "exit" and not finding.sighting.is_test_failure
    return not is_lint_command and kind_of(finding, faults) in ("syntax", "regression", "other")
