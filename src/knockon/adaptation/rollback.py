"""Records adaptations, and makes the undos that they call for."""

from collections.abc import Sequence
from dataclasses import replace

from knockon.errors import KnockonError
from knockon.runtime.runtime import Runtime
from knockon.schemas.plans import Adaptation


class Adaptations:
    """The writer of decisions and their undos, which plans and sessions share."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._state = state = runtime.state
        self.policy = state.config.adaptation.policy(state.config.mode)

    def record(self, decision: Adaptation) -> Adaptation:
        """Log a decision before any other event, so that a replay sees just what it saw."""
        name = self._state.log.next_id(Adaptation)
        return self._state.record("adaptation.decided", replace(decision, id=name))

    async def take_back(self, adaptation: Adaptation) -> tuple[Adaptation, list[str]]:
        """Make its undos. Returns it with its new state, not yet logged, and the undos' ids.

        It is safe to repeat after a crash. Nothing is undone for findings that later work mended.
        """
        done = self._undone(adaptation.undo)
        if not done:
            timeout_s = self._state.config.adaptation.timeout_s
            caught_up = await self._runtime.scheduler.wait(timeout_s, advice=False)
            still_open = {finding.id for finding in self._runtime.findings.open()}
            if adaptation.findings and still_open.isdisjoint(adaptation.findings):
                return replace(adaptation, state="dropped", note="It was mended meanwhile."), []
            if not caught_up:
                note = "The observers did not finish, so it is not known to be broken still."
                return replace(adaptation, state="refused", note=note), []
        for name in adaptation.undo:
            if name not in done:
                try:
                    undone = await self._runtime.undoer.undo(name, for_plan=bool(adaptation.plan))
                except KnockonError as error:
                    return replace(adaptation, state="refused", note=str(error)), [*done.values()]
                if undone.action:
                    done[name] = undone.action.id
                    if undone.shortfall:
                        note = f"{adaptation.note} {undone.shortfall}".strip()
                        adaptation = replace(adaptation, note=note)
                elif not undone.is_needless:
                    note = undone.explanation
                    return replace(adaptation, state="refused", note=note), [*done.values()]
        return replace(adaptation, state="applied"), [*done.values()]

    def _undone(self, actions: Sequence[str]) -> dict[str, str]:
        """The undo of each action that has one. An undo of only some paths does not count."""
        catalog = self._state.catalog
        edges = (edge for name in actions for edge in catalog.edges(name, limit=1000))
        undos = (edge for edge in edges if edge.kind == "undoes" and edge.target in actions)
        return {e.target: e.source for e in undos if catalog.action(e.source).paths is None}
