"""One signal for one cause, however many findings it has."""

from collections.abc import Iterable
from dataclasses import replace

from knockon.runtime.state import State
from knockon.runtime.wording import culprits
from knockon.schemas.records import Finding, Signal

_MAX_LISTED = 200
_MAX_MISSES = 20


def synthesize(findings: Iterable[Finding]) -> dict[tuple[object, ...], Signal]:
    """Unnumbered signals for open findings, given worst first. Pure.

    A finding joins one only after replay, so that no signal is raised on a guess and withdrawn.
    """
    groups: dict[tuple[object, ...], list[Finding]] = {}
    for finding in findings:
        if (finding.replayed or finding.experiments) and not finding.in_progress:
            groups.setdefault((finding.verdict, culprits(finding)), []).append(finding)
    return {key: _signal(group) for key, group in groups.items()}


def _signal(group: list[Finding]) -> Signal:
    first = group[0]
    causes = culprits(first)
    more = f" and {len(group) - 1} more" if len(group) > 1 else ""
    why = f"{causes[0]} {first.causes[0].mechanism}" if causes else first.note
    return Signal(
        id="",
        causes=causes,
        verdict=first.verdict,
        findings=tuple(finding.id for finding in group[:_MAX_LISTED]),
        count=len(group),
        urgency="low" if first.verdict == "flaky" else first.sighting.severity,
        response=(
            "restore-environment"
            if first.verdict == "environment"
            else "investigate"
            if first.verdict != "confirmed"
            else "undo"
            if len(causes) == 1
            else "fix"
        ),
        text=f"{first.sighting.subject}{more}: {why}",
    )


class Signals:
    def __init__(self, state: State) -> None:
        self._state = state
        stored = state.catalog.open_signals()
        self.open: dict[tuple[object, ...], Signal] = {
            (signal.verdict, signal.causes): signal for signal in stored if signal.kind != "miss"
        }
        self.misses = [signal for signal in stored if signal.kind == "miss"]
        """Only the latest stay open, since nothing that anyone does would clear them."""

    def miss(self, action: str, misses: tuple[str, ...]) -> None:
        """One cause has one signal, so a miss joins that of the action's findings."""
        for key, known in self.open.items():
            if known.verdict == "confirmed" and action in known.causes:
                self.open[key] = self._state.record("signal.changed", replace(known, misses=misses))
                return
        signal = Signal(
            id=self._next_id(),
            kind="miss",
            causes=(action,),
            verdict="confirmed",
            findings=(),
            count=0,
            urgency="low",
            response="investigate",
            text=f"{action} did not go as predicted. {' '.join(misses)}",
            misses=misses,
        )
        self.misses.append(self._state.record("signal.raised", signal))
        if len(self.misses) > _MAX_MISSES:
            self._state.record("signal.cleared", replace(self.misses[0], cleared=True))
            del self.misses[0]

    def _next_id(self) -> str:
        return f"g{self._state.catalog.count('signal') + 1}"

    def update(self, findings: Iterable[Finding]) -> None:
        """Log whatever differs from the signals that these open findings make."""
        wanted = synthesize(findings)
        for key in [key for key in self.open if key not in wanted]:
            self._state.record("signal.cleared", replace(self.open[key], cleared=True))
            del self.open[key]
        for key, signal in wanted.items():
            known = self.open.get(key)
            if known is None:
                numbered = replace(signal, id=self._next_id())
                self.open[key] = self._state.record("signal.raised", numbered)
            elif (known.findings, known.count) != (signal.findings, signal.count):
                changed = replace(signal, id=known.id, misses=known.misses)
                self.open[key] = self._state.record("signal.changed", changed)
