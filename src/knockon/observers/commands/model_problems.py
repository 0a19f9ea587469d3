"""What a checker says about a line, and how that becomes a sighting."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice

from knockon.observers.commands.streams import TooLargeError
from knockon.project.tree_view import Sources
from knockon.schemas.observations import Severity, Sighting, gist

MAX_FINDINGS = 50_000
MAX_MESSAGE = 300
_MAX_SOURCE_BYTES = 4 * 2**20


@dataclass(frozen=True, slots=True, kw_only=True)
class Problem:
    path: str
    """Empty for one about the whole project."""
    line: int | None = None
    column: int | None = None
    rule: str
    message: str
    is_warning: bool = False


def gathered(problems: Iterable[Problem]) -> list[Problem]:
    """Each once, by file and line. Raises `TooLargeError` as soon as there are too many."""
    kept = list(islice(problems, MAX_FINDINGS + 1))
    if len(kept) > MAX_FINDINGS:
        raise TooLargeError(f"holds over {MAX_FINDINGS:,} findings")
    return sorted(dict.fromkeys(kept), key=lambda problem: (problem.path, problem.line or 0))


def sighted(problem: Problem, sources: Sources, severity: Severity) -> Sighting:
    path, rule, line = problem.path, problem.rule, problem.line
    severity = "low" if problem.is_warning else severity
    text = problem.message
    message = text if rule in ("error", "warning") or rule in text else f"{rule}: {text}"
    # These two names mean a test to the runtime.
    rule = f"rule:{rule}" if rule in ("failed", "collection") else rule
    if path and sources.tree[path].size <= _MAX_SOURCE_BYTES:
        seen = sources.sighting(path, line, rule=rule, message=message, severity=severity)
        return seen if line else replace(seen, source="")
    message = " ".join(sources.scrub(message).split())
    return Sighting(
        rule=rule,
        path=path,
        gist=gist(message),
        subject=f"{path}:{line}" if path and line else path or rule,
        line=line if path else None,
        message=message,
        severity=severity,
    )
