"""Joins findings and measures into signals. Pure; the signals have no ids yet."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from knockon.schemas.observations import Layer, Point
from knockon.schemas.records import Finding, Response, Signal, culprits

_MAX_LISTED = 200
_MAX_CONTRIBUTORS = 10
_LARGEST_SHARE = 0.5


def synthesize(findings: Sequence[Finding], *, cluster: int) -> list[Signal]:
    """For open findings, given worst first: one signal to a cause, whatever their layers, and one
    for each file in which `cluster` or more actions went wrong.

    A finding joins one only after replay, so that no signal is raised on a guess and withdrawn.
    """
    judged = [f for f in findings if (f.replayed or f.experiments) and not f.in_progress]
    groups: dict[tuple[object, ...], list[Finding]] = {}
    for finding in judged:
        groups.setdefault((finding.verdict, culprits(finding)), []).append(finding)
    return [*map(_of_cause, groups.values()), *_clusters(judged, cluster)]


def decline(
    observer: str,
    layer: Layer,
    measure: str,
    points: Sequence[Point],
    *,
    limit: float,
    least_steps: int,
    actions: Callable[[int, int], Sequence[str]],
) -> Signal | None:
    """A measure that has moved by `limit` from its best, in steps of which none is over half.

    The sign of `limit` says which way is worse. `actions` names those between two snapshots.
    """
    if not (points and limit):
        return None
    start = min(reversed(range(len(points))), key=lambda n: points[n].value / limit)
    first, last = points[start], points[-1]
    total = (last.value - first.value) / limit
    steps = [((b.value - a.value) / limit, a, b) for a, b in pairwise(points[start:])]
    worse = sorted((step for step in steps if step[0] > 0), key=lambda step: -step[0])
    if total < 1 or len(worse) < least_steps or worse[0][0] > _LARGEST_SHARE * total:
        return None
    names = (
        name for _, a, b in worse[:_MAX_CONTRIBUTORS] for name in actions(a.snapshot, b.snapshot)
    )
    verb = "risen" if limit > 0 else "fallen"
    return Signal(
        id="",
        kind="decline",
        subject=f"{observer}.{measure}",
        causes=tuple(dict.fromkeys(names))[:_MAX_CONTRIBUTORS],
        verdict="estimated",
        confidence=round(total / sum(abs(size) for size, _, _ in steps), 2),
        findings=(),
        count=0,
        layers=(layer,),
        urgency="medium" if total >= 2 else "low",
        response="review",
        advice=True,
        size=round(total, 2),
        text=(
            f"{observer}'s {measure} has {verb} from {first.value:.4g} to {last.value:.4g} in "
            f"{len(worse)} steps, none of which accounts for over half of that."
        ),
    )


def _of_cause(group: list[Finding]) -> Signal:
    first = group[0]
    causes = culprits(first)
    more = f" and {len(group) - 1} more" if len(group) > 1 else ""
    why = f"{causes[0]} {first.causes[0].mechanism}" if causes else first.note
    return Signal(
        id="",
        causes=causes,
        verdict=first.verdict,
        confidence=first.causes[0].confidence if causes else 0,
        findings=tuple(finding.id for finding in group[:_MAX_LISTED]),
        count=len(group),
        layers=tuple(dict.fromkeys(finding.layer for finding in group)),
        urgency="low" if first.verdict == "flaky" or first.advice else first.sighting.severity,
        response=_response(first),
        advice=first.advice,
        text=f"{first.sighting.subject}{more}: {why}",
    )


def _response(worst: Finding) -> Response:
    if worst.advice:
        return "review"
    if worst.verdict == "environment":
        return "restore-environment"
    if worst.verdict != "confirmed":
        return "investigate"
    return "undo" if len(worst.causes) == 1 else "fix"


def _clusters(findings: Sequence[Finding], least: int) -> Iterator[Signal]:
    by_file: dict[str, list[Finding]] = {}
    for finding in findings:
        if finding.verdict == "confirmed" and not finding.advice and finding.causes[0].chain:
            by_file.setdefault(finding.causes[0].chain[0], []).append(finding)
    for path, group in by_file.items():
        causes = tuple(dict.fromkeys(finding.causes[0].action for finding in group))
        if len(causes) >= least:
            yield Signal(
                id="",
                kind="cluster",
                subject=path,
                causes=causes[:_MAX_LISTED],
                verdict="confirmed",
                confidence=min(finding.causes[0].confidence for finding in group),
                findings=tuple(finding.id for finding in group[:_MAX_LISTED]),
                count=len(group),
                layers=tuple(dict.fromkeys(finding.layer for finding in group)),
                urgency=group[0].sighting.severity,
                response="investigate",
                text=f"{len(causes)} separate changes to {path} have each left something broken.",
            )
