"""The history routes' answers, as the OpenAPI file describes them. They may have more fields."""

from typing import Any, Literal

from pydantic import BaseModel

from knockon.api.access import Role
from knockon.schemas.observations import Layer, Severity
from knockon.schemas.records import FindingState, Result, Verdict


class Refusal(BaseModel):
    error: str


class Stored(BaseModel):
    store: str
    workspace: str


class WorkspaceRow(Stored):
    events: int


class Identified(Stored):
    id: str
    global_id: str


class ActionRow(Identified):
    session: str | None
    host: str
    model: str
    tool: str
    input: str
    intent: str
    prompt: str | None = None
    prompt_text: str = ""
    changed: list[str]
    result: Result
    started: str
    repository: str
    commit: str
    consequences: dict[str, int | Severity | None]


class CauseRow(BaseModel):
    action: str
    confidence: float
    mechanism: str


class Judged(Stored):
    id: str
    observer: str
    layer: Layer
    severity: Severity
    subject: str
    path: str
    message: str
    advice: bool
    verdict: Verdict
    state: FindingState
    opened: str | None
    closed: str | None


class FindingRow(Judged):
    global_id: str
    line: int | None
    causes: list[CauseRow]


class AttributionRow(Judged):
    finding: str
    action: str
    session: str | None
    repository: str
    commit: str
    agent: str
    model: str
    tool: str
    acted: str
    judged: str | None
    named: bool
    confidence: float
    mechanism: str


class EventRow(Stored):
    seq: int
    time: str
    type: str
    data: dict[str, Any]


class Figures(BaseModel):
    actions: int
    writes: int
    findings: int
    regressions: int
    fixed: int
    detected: int
    scored: int
    detect_s: float | None
    fix_s: float | None
    brier: float | None


class BucketRow(Figures):
    start: str


class RankRow(BaseModel):
    name: str
    actions: int
    regressions: int
    rate: float


class Stats(BaseModel):
    bucket: str
    since: str | None
    complete: bool
    buckets: list[BucketRow]
    totals: Figures
    files: list[RankRow]
    tools: list[RankRow]
    agents: list[RankRow]


class GraphNode(BaseModel):
    id: str
    kind: Literal["action", "finding", "file"]
    label: str


class GraphEdge(BaseModel):
    source: str
    target: str
    kind: str


class Graph(BaseModel):
    nodes: list[GraphNode]
    edges: list[GraphEdge]


class Caller(BaseModel):
    role: Role
    server: Literal["sidecar", "history"]


ANSWERS = (
    *(ActionRow, AttributionRow, Caller, EventRow, FindingRow),
    *(Graph, Identified, Refusal, Stats, WorkspaceRow),
)
