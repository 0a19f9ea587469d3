"""The types of the daemon's JSON answers. Views return them, clients read them, OpenAPI shows them.

They have the fields that clients may rely on, and an answer may have more. Their names are
published in `schemas/`. What has to start quickly imports them only for type checking.
"""

from collections.abc import Sequence
from typing import Any, Literal, NotRequired, TypedDict

Role = Literal["read", "agent", "operator"]
Severity = Literal["low", "medium", "high", "critical"]


class Refusal(TypedDict):
    """Why a request failed, and what to do about it."""

    error: str


class Caller(TypedDict):
    """The role of whoever asked, and the kind of server that answered."""

    role: Role
    server: Literal["sidecar", "history"]


class Stored(TypedDict):
    """The log that a row comes from."""

    store: str
    workspace: str


class Identified(Stored):
    """A record's ids: within its store, and among all stores."""

    id: str
    global_id: str


class WorkspaceRow(Stored):
    """A store, and the length of its log."""

    events: int


class EventRow(Stored):
    """One event of the log. `data` is the whole new state of a record."""

    seq: int
    time: str
    type: str
    data: dict[str, Any]


class Session(TypedDict):
    """One agent's conversation, connection or run."""

    id: str
    host: str
    started: str
    ended: str | None


class Prompt(TypedDict):
    """A message from the user, and the actions that it led to."""

    id: str
    session: str
    text: str
    started: str
    actions: Sequence[str]


class Prediction(TypedDict):
    """What a call would do, and the gate's decision. Long lists are cut, and counted."""

    decision: Literal["allow", "ask", "deny"]
    risk: float
    reason: str
    reasons: Sequence[str]
    reversible: bool
    files: Sequence[str]
    dependents: Sequence[str]
    dependent_count: int
    tests: Sequence[str]
    test_count: int
    findings: Sequence[str]
    duration_s: float | None


class Action(TypedDict):
    """One tool call, undo or outside change."""

    id: str
    session: str | None
    agent: str
    model: str
    tool: str
    input: str
    intent: str
    background: bool
    repository: str
    commit: str
    changed: Sequence[str]
    ambiguous_with: Sequence[str]
    arrival: Literal["git", "offline"] | None
    packages: Sequence[str]
    unprotected: str
    result: Literal["running", "ok", "failed", "unknown", "denied"]
    exit_code: int | None
    output: str
    started: str
    duration_s: float | None
    cpu_s: float | None
    max_rss_mb: float | None
    parents: Sequence[str]
    undoes: str | None
    also_undoes: Sequence[str]
    by_operator: bool
    prediction: Prediction | None
    plan: str | None
    step: str | None
    prompt: str | None
    worktrees: Sequence[str]


class ActionRow(Action, Identified):
    """An action in a list, with the counts of the findings that it is named for."""

    host: str
    prompt_text: str
    consequences: dict[str, int | Severity | None]


class HunkRow(TypedDict):
    """Guilty lines, where they are now. A hunk that only deleted has a `line` and no `lines`."""

    path: str
    line: int
    lines: Sequence[int]


class CauseRow(TypedDict):
    """An action that may be behind a finding. Only `FindingDetails` have the optional fields."""

    action: str
    confidence: float
    mechanism: str
    chain: Sequence[str]
    hunks: Sequence[HunkRow]
    tool: NotRequired[str]
    input: NotRequired[str]
    intent: NotRequired[str]
    named: NotRequired[bool]
    ambiguous_with: NotRequired[Sequence[str]]
    diff: NotRequired[str]


class Judged(TypedDict):
    """What a finding and its attributions have in common."""

    id: str
    observer: str
    layer: Literal["immediate", "short-term", "projected"]
    severity: Severity
    subject: str
    path: str
    message: str
    advice: bool
    verdict: Literal["estimated", "confirmed", "flaky", "preexisting", "environment", "unresolved"]
    state: Literal["open", "fixed", "removed", "silenced", "accepted", "baseline"]
    opened: str | None
    closed: str | None


class Finding(Judged):
    """A problem that an observer saw, with its causes, likeliest first."""

    line: int | None
    lines: Sequence[int]
    rule: str
    code: str
    symbol: str
    causes: Sequence[CauseRow]
    replayed: bool
    in_progress: bool
    score: float | None
    hides: Sequence[str]
    deselects: str
    note: str
    accepted: str


class FindingRow(Finding, Identified):
    """A finding in a list."""


class AttributionRow(Judged, Stored):
    """One finding with one of its causes."""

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


class Experiment(TypedDict):
    """A tree that replay tried, and whether the finding was there."""

    after: Sequence[str]
    without: Sequence[str]
    only: Sequence[str]
    presence: Literal["present", "absent", "unknown"]
    runs: int
    note: str


class FindingDetails(Finding):
    """A finding with its evidence, and the undo command if a trial of that went well."""

    detail: str
    experiments: Sequence[Experiment]
    undo: Sequence[str]
    undo_note: str
    """Why no undo of its guilty hunks is advised."""


class ActionDetails(ActionRow):
    """An action with what came of it. Only a daemon has its `diff`."""

    diff: NotRequired[str]
    findings: Sequence[Finding]
    undone_by: Sequence[str]
    misses: Sequence[str]


class Observer(TypedDict):
    """How far one observer has got with the workspace as it is now."""

    name: str
    description: str
    status: Literal["complete", "partial", "unknown", "skipped", "pending"]
    checked: bool
    busy: bool
    idle: bool
    advisory: bool
    runs_code: bool
    note: str
    unchecked: Sequence[str]
    preexisting: int
    measures: dict[str, float]
    projections: Sequence[dict[str, Any]]


class Checkpoint(TypedDict):
    """A question for a person. With an `action`, the agent's own prompt is asking it."""

    id: str
    session: str
    tool: str
    input: str
    trigger: str
    reason: str
    risk: float
    state: Literal["waiting", "answered", "closed"]
    answer: Literal["proceed", "modify", "abort"] | None
    note: str
    action: str | None
    worktree: NotRequired[str]


class Obstacle(TypedDict):
    """A path that an undo cannot put back, and why. A conflict names the `later` actions."""

    path: str
    reason: str
    later: NotRequired[Sequence[str]]


class Offer(TypedDict):
    """An undo that would work in place of a refused one."""

    text: str
    command: str
    request: dict[str, Any]


class Undo(TypedDict):
    """What an undo did, or would do. With a `refusal`, nothing was written."""

    subject: str
    request: dict[str, Any]
    undoes: str | None
    actions: Sequence[str]
    id: str | None
    refusal: str
    forceable: bool
    conflicts: Sequence[Obstacle]
    in_use: Sequence[Obstacle]
    offers: Sequence[Offer]
    changed: Sequence[str]
    kept: Sequence[Obstacle]
    complete: bool
    missing: Sequence[Obstacle]
    packages: Sequence[str]
    git: dict[str, Any] | None
    dry_run: NotRequired[bool]
    diff: NotRequired[str]


class Step(TypedDict):
    """One step of a plan."""

    id: str
    intent: str
    state: str
    origin: str
    attempts: int
    actions: Sequence[str]
    changed: Sequence[str]
    duration_s: float
    note: str


class Adaptation(TypedDict):
    """A decision to change a plan's or a session's course."""

    id: str
    kind: str
    trigger: str
    reason: str
    evidence: Sequence[str]
    undo: Sequence[str]
    gain: str
    state: Literal["decided", "applied", "refused", "dropped"]
    helped: bool | None
    note: str


class Plan(TypedDict):
    """A plan's terms, and how far it has got. A paused one waits for the ids in `until`."""

    id: str
    version: int
    file: str
    state: Literal["running", "paused", "interrupted", "completed", "failed", "stopped"]
    note: str
    until: Sequence[str]
    accepted: bool | None
    goal: str
    scope: Sequence[str]
    off_limits: Sequence[str]
    acceptance: Sequence[str]
    invariants: Sequence[str]
    risks: Sequence[str]
    budget: dict[str, float | None]
    ended: str | None
    seq: int
    steps: Sequence[Step]
    next: str | None
    briefing: str
    revisions: Sequence[Adaptation]
    adaptations: Sequence[Adaptation]
    dependencies: Sequence[dict[str, Any]]
    progress: dict[str, Any]
    resources: dict[str, Any]
    order: dict[str, Any] | None


class Figures(TypedDict):
    """The totals of one period."""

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
    """The totals of the period that begins at `start`."""

    start: str


class RankRow(TypedDict):
    """A file, a tool or an agent, with the regressions that it is behind."""

    name: str
    actions: int
    regressions: int
    rate: float


class Stats(TypedDict):
    """Totals by time, and what is behind the most regressions."""

    bucket: str
    since: str | None
    complete: bool
    buckets: Sequence[BucketRow]
    totals: Figures
    files: Sequence[RankRow]
    tools: Sequence[RankRow]
    agents: Sequence[RankRow]


class GraphNode(TypedDict):
    """An action, a finding or a file in the causation graph."""

    id: str
    kind: Literal["action", "finding", "file"]
    label: str


class GraphEdge(TypedDict):
    """How one node bears on another."""

    source: str
    target: str
    kind: str


class Graph(TypedDict):
    """A part of the causation graph."""

    nodes: Sequence[GraphNode]
    edges: Sequence[GraphEdge]
