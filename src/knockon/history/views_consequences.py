"""The summary of the findings that an action is named for."""

from collections import Counter
from collections.abc import Iterable, Mapping

from knockon.history.views import Json
from knockon.schemas.observations import SEVERITIES
from knockon.schemas.records import Finding

_COUNTED = ("immediate", "short-term", "projected", "open")


def marks(finding: Finding) -> list[str]:
    """What one finding adds to the counts of each action that is named for it."""
    return [finding.layer, finding.sighting.severity, *["open"] * (finding.state == "open")]


def count_marks(findings: Iterable[Finding]) -> Mapping[str, int]:
    return Counter(mark for finding in findings for mark in marks(finding))


def consequences_view(counts: Mapping[str, int]) -> Json:
    worst = next((severity for severity in reversed(SEVERITIES) if counts.get(severity)), None)
    return {**{name: counts.get(name, 0) for name in _COUNTED}, "worst": worst}
