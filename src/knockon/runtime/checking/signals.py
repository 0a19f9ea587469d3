"""The signals that stand, kept in step with the log."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from knockon.runtime.checking.signals_synthesis import decline, synthesize
from knockon.runtime.state import State
from knockon.schemas.observations import Layer
from knockon.schemas.records import MAIN, Finding, Signal

_MAX_MISSES = 20
_MAX_POINTS = 100

_Key = tuple[object, ...]


def _key(signal: Signal) -> _Key:
    return (signal.kind, signal.subject or (signal.verdict, signal.causes))


class Signals:
    def __init__(self, state: State) -> None:
        self._state = state
        stored = state.catalog.open_signals()
        self.open = {_key(signal): signal for signal in stored if signal.kind != "miss"}
        self.misses = [signal for signal in stored if signal.kind == "miss"]
        """Only the latest stay open, since nothing that anyone does would clear them."""

    def update(self, findings: Sequence[Finding]) -> None:
        """Log whatever differs from the signals that these open findings make."""
        wanted = synthesize(findings, cluster=self._state.config.signals.cluster)
        self._replace([key for key in self.open if key[0] != "decline"], wanted)

    def weigh(self, observer: str, layer: Layer, limits: Mapping[str, float]) -> None:
        """Look for a slow decline in each of an observer's measures."""
        state = self._state

        def actions(after: int, last: int) -> list[str]:
            return [name for step in state.history.between(after, last) for name in step.actions]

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
        name = f"g{self._state.catalog.count('signal') + 1}"
        return self._state.record("signal.raised", replace(signal, id=name))


def _outward(signal: Signal) -> tuple[object, ...]:
    return (signal.findings, signal.count, signal.size, signal.advice)
