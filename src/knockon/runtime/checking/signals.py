"""Joins findings and measures into signals: one for each cause, cluster or slow decline."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from knockon.runtime.state import State
from knockon.schemas.observations import Layer, Point
from knockon.schemas.records import MAIN, Finding, Response, Signal, culprits, is_undo_advised
from knockon.text import and_more

_MAX_MISSES = 20
_MAX_POINTS = 100
_MAX_LISTED = 200
_MAX_CONTRIBUTORS = 10
_LARGEST_SHARE = 0.5

_Key = tuple[object, ...]


def _key(signal: Signal) -> _Key:
    return (signal.kind, signal.subject or (signal.verdict, signal.causes))


class Signals:
    """The open signals, kept in step with the log."""

    def __init__(self, state: State) -> None:
        self._state = state
        stored = state.catalog.open_signals()
        self.open = {_key(signal): signal for signal in stored if signal.kind != "miss"}
        self.misses = [signal for signal in stored if signal.kind == "miss"]
        """Only the latest stay open, since nothing that anyone does would clear them."""

    def update(self, findings: Sequence[Finding]) -> None:
        """Log whatever differs from the signals that these open findings make."""
        state = self._state
        head = state.catalog.head(MAIN) if any(f.undo_trial for f in findings) else None
        wanted = synthesize(
            findings, cluster=state.config.signals.cluster, head=head.id if head else 0
        )
        self._replace([key for key in self.open if key[0] != "decline"], wanted)

    def weigh(self, observer: str, layer: Layer, limits: Mapping[str, float]) -> None:
        """Look for a slow decline in each of an observer's measures."""
        state = self._state

        def actions(after: int, last: int) -> list[str]:
            return [name for each in state.snapshots.between(after, last) for name in each.actions]

        floor = state.catalog.last_arrival(MAIN)
        for measure, limit in limits.items():
            points = state.catalog.series(MAIN, observer, measure, limit=_MAX_POINTS)
            found = decline(
                observer,
                layer,
                measure,
                [point for point in points if point.snapshot >= floor],
                limit=limit,
                least_steps=state.config.signals.decline_steps,
                actions=actions,
            )
            self._replace([("decline", f"{observer}.{measure}")], [found] if found else [])

    def miss(self, action: str, misses: tuple[str, ...]) -> None:
        """One cause has one signal, so a miss joins that of the action's findings."""
        for key, known in self.open.items():
            if (known.kind, known.verdict) == ("findings", "confirmed") and action in known.causes:
                self.open[key] = self._state.record("signal.changed", replace(known, misses=misses))
                return
        signal = Signal(
            id="",
            kind="miss",
            causes=(action,),
            verdict="confirmed",
            confidence=1,
            findings=(),
            count=0,
            urgency="low",
            response="investigate",
            text=f"{action} did not go as predicted. {' '.join(misses)}",
            misses=misses,
        )
        self.misses.append(self._raise(signal))
        if len(self.misses) > _MAX_MISSES:
            self._state.record("signal.cleared", replace(self.misses[0], cleared=True))
            del self.misses[0]

    def _replace(self, keys: Sequence[_Key], signals: Sequence[Signal]) -> None:
        wanted = {_key(signal): signal for signal in signals}
        for key in keys:
            if key in self.open and key not in wanted:
                self._state.record("signal.cleared", replace(self.open[key], cleared=True))
                del self.open[key]
        for key, signal in wanted.items():
            known = self.open.get(key)
            if known is None:
                self.open[key] = self._raise(signal)
            elif _outward(known) != _outward(signal):
                changed = replace(signal, id=known.id, misses=known.misses)
                self.open[key] = self._state.record("signal.changed", changed)

    def _raise(self, signal: Signal) -> Signal:
        name = self._state.log.next_id(Signal)
        return self._state.record("signal.raised", replace(signal, id=name))


def _outward(signal: Signal) -> tuple[object, ...]:
    return (signal.findings, signal.count, signal.size, signal.advice, signal.response)


def synthesize(findings: Sequence[Finding], *, cluster: int, head: int = 0) -> list[Signal]:
    """For open findings, given worst first: one signal to a cause, whatever their layers, and one
    for each file in which `cluster` or more actions went wrong.

    A finding joins one only after replay, so that no signal is raised on a guess and withdrawn.
    """
    judged = [f for f in findings if (f.replayed or f.experiments) and not f.in_progress]
    groups: dict[tuple[object, ...], list[Finding]] = {}
    for finding in judged:
        groups.setdefault((finding.verdict, culprits(finding)), []).append(finding)
    return [*(_of_cause(group, head) for group in groups.values()), *_clusters(judged, cluster)]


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


def _of_cause(group: list[Finding], head: int) -> Signal:
    first = group[0]
    causes = culprits(first)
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
        response=_response(first, head),
        advice=first.advice,
        text=f"{first.sighting.subject}{and_more(len(group) - 1)}: {why}",
    )


def _response(worst: Finding, head: int) -> Response:
    if worst.advice:
        return "review"
    if worst.verdict == "environment":
        return "restore-environment"
    if worst.verdict != "confirmed":
        return "investigate"
    return "undo" if is_undo_advised(worst, head) else "fix"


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
