"""The causation graph around one action, finding or file, read from the stored edges."""

from collections import deque
from typing import TYPE_CHECKING

from knockon.store.catalog import Catalog

if TYPE_CHECKING:
    import networkx

_MAX_NODES = 500


def neighbourhood(catalog: Catalog, node: str, *, depth: int) -> "networkx.MultiDiGraph[str]":
    """All within `depth` edges of `node`, nearest first up to a bound. Keys are edge kinds."""
    import networkx  # Loading it would add a third to the daemon's start-up.

    graph: networkx.MultiDiGraph[str] = networkx.MultiDiGraph()
    graph.add_node(node)
    frontier = deque([(node, 0)])
    while frontier and len(graph) < _MAX_NODES:
        current, distance = frontier.popleft()
        for edge in catalog.edges(current, limit=_MAX_NODES - len(graph)):
            for end in (edge.source, edge.target):
                if end not in graph and distance + 1 < depth:
                    frontier.append((end, distance + 1))
            graph.add_edge(edge.source, edge.target, key=edge.kind)
    records = [name for name in graph if not name.startswith("file:")]
    labels = dict(zip(records, catalog.labels(records), strict=True))
    for name, attributes in graph.nodes(data=True):
        if name in labels:
            is_action = name.rpartition(":")[2].startswith("a")
            attributes.update(kind="action" if is_action else "finding", label=labels[name])
        else:
            attributes.update(kind="file", label=name.removeprefix("file:"))
    return graph
