"""The graph that a plan's `after` lists make."""

from collections.abc import Sequence

from knockon.adaptation.plans.file.faults import Remarks, Spot, quoted
from knockon.schemas.plans import Step


class Precedence:
    """Notes the graph's faults as it is built."""

    def __init__(self, steps: Sequence[Step], remarks: Remarks) -> None:
        import networkx as nx  # Loading it would add a third to the daemon's start-up.

        self._steps = {step.id: step for step in steps}
        self._position = {name: at for at, name in enumerate(self._steps)}
        self._waits: nx.DiGraph[str] = nx.DiGraph()
        self._waits.add_nodes_from(self._steps)
        self._earlier: dict[str, set[str]] = {}
        for step in steps:
            for name in step.after:
                spot = Spot(step.id, "after", name)
                if name == step.id:
                    remarks.fault(spot, "A step cannot come after itself. Remove the entry.")
                elif name in self._steps:
                    self._waits.add_edge(step.id, name)
                else:
                    near = remarks.suggest(name, self._steps.keys() - {step.id})
                    remarks.fault(spot, f"There is no step {quoted(name)}.{near}")
        for knot in nx.strongly_connected_components(self._waits):
            if len(knot) > 1:
                cycle = self._cycle(knot)
                remarks.fault(
                    Spot(cycle[0], "after", cycle[1]),
                    f"These steps form a cycle: {' after '.join(map(quoted, cycle))}. "
                    "Remove one of the links.",
                )

    def follows(self, step: str, other: str) -> bool:
        """Whether `after` puts `step` behind `other`, directly or not."""
        import networkx as nx

        if step not in self._earlier:
            self._earlier[step] = nx.descendants(self._waits, step)
        return other in self._earlier[step]

    def in_order(self) -> list[Step]:
        """As written, but for steps that have to wait. There must be no cycle."""
        import networkx as nx

        names = nx.lexicographical_topological_sort(self._waits.reverse(), self._position.get)
        return [self._steps[name] for name in names]

    def _cycle(self, knot: set[str]) -> list[str]:
        import networkx as nx

        first = min(knot, key=self._position.__getitem__)
        second = next(name for name in self._waits[first] if name in knot)
        return [first, *nx.shortest_path(self._waits, second, first)]
