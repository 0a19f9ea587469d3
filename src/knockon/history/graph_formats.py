"""The causation graph as JSON, DOT and Mermaid."""

from knockon.causation.graph import neighbourhood
from knockon.errors import KnockonError
from knockon.history.index.query import Query, select
from knockon.history.index.rows import Kind
from knockon.history.reader import Reader
from knockon.history.views import Json
from knockon.text import clip

_MAX_NODE_BYTES = 4200
_MAX_LABEL_CHARS = 200
_DOT_SHAPES = {"action": "box", "finding": "hexagon", "file": "note"}
_DOT_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
_MERMAID_SHAPES = {"action": '["%s"]', "finding": '{{"%s"}}', "file": '(["%s"])'}


def graph(reader: Reader, around: str, depth: int, workspace: str = "") -> Json:
    """Around an action, a finding or `file:PATH`; else the latest finding, or the latest action."""
    around = around or _latest(reader, workspace)
    if not around:
        return {"nodes": [], "edges": []}
    source, node = reader.locate(around, workspace)
    catalog = reader.catalog(source.store)
    if node.startswith("a"):
        catalog.action(node)  # These two raise if there is none.
    elif not node.startswith("file:"):
        catalog.finding(node)
    elif len(node.encode("utf-8", "surrogatepass")) > _MAX_NODE_BYTES:
        raise KnockonError("No path is that long. Give one that is relative to the workspace.")
    found = neighbourhood(catalog, node, depth=depth)
    nodes = [{"id": name, **fields} for name, fields in found.nodes(data=True)]
    edges = [{"source": s, "target": t, "kind": kind} for s, t, kind in found.edges(keys=True)]
    return {"nodes": nodes, "edges": edges, "store": source.store, "workspace": source.workspace}


def to_dot(graph: Json) -> str:
    names = _names(graph)
    lines = ["digraph causation {", "  rankdir=LR;"]
    for node in graph["nodes"]:
        label, shape = _label(node).translate(_DOT_ESCAPES), _DOT_SHAPES[node["kind"]]
        lines.append(f'  {names[node["id"]]} [label="{label}", shape={shape}];')
    for edge in graph["edges"]:
        style = ", style=dashed" if edge["kind"] == "suspected" else ""
        ends = f"{names[edge['source']]} -> {names[edge['target']]}"
        lines.append(f'  {ends} [label="{edge["kind"]}"{style}];')
    return "\n".join([*lines, "}", ""])


def to_mermaid(graph: Json) -> str:
    names = _names(graph)
    lines = ["flowchart LR"]
    for node in graph["nodes"]:
        # Labels are read as HTML and as Markdown, and may hold directives, icons and formulas.
        label = "".join(c if c.isalnum() or c in " ./-" else f"#{ord(c)};" for c in _label(node))
        lines.append(f"  {names[node['id']]}{_MERMAID_SHAPES[node['kind']] % (label or ' ')}")
    for edge in graph["edges"]:
        arrow = "-.->" if edge["kind"] == "suspected" else "-->"
        lines.append(f"  {names[edge['source']]} {arrow}|{edge['kind']}| {names[edge['target']]}")
    return "\n".join([*lines, ""])


def _latest(reader: Reader, workspace: str) -> str:
    kinds: tuple[Kind, ...] = ("finding", "action")
    query = Query(workspace=workspace, newest_first=True, limit=1)
    for kind in kinds:
        if reader.own:  # Its index may be behind.
            reader.stores(workspace)
            if count := reader.catalog(reader.own.store).count(kind):
                return f"{kind[0]}{count}"
        elif rows := select(reader, kind, query, []).rows:
            return f"{rows[0][0].store}:{kind[0]}{rows[0][0].number}"
    return ""


def _names(graph: Json) -> dict[str, str]:
    """A path or a global id is never a node's name, so it is only ever inside a label."""
    nodes = enumerate(graph["nodes"], start=1)
    return {n["id"]: f"{n['kind']}{index}" if ":" in n["id"] else n["id"] for index, n in nodes}


def _label(node: Json) -> str:
    text = node["label"] if node["kind"] == "file" else f"{node['id']} {node['label']}"
    text = clip(text, _MAX_LABEL_CHARS)
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
