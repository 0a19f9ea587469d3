"""The records that events carry. A new field needs a default, so that old logs still load."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from knockon.schemas.bounds import Bounds
from knockon.schemas.calls import Decision
from knockon.schemas.observations import (
    VANISHED,
    Layer,
    Presence,
    Projection,
    Reason,
    RunStatus,
    Severity,
    Sighting,
)
from knockon.schemas.outcomes import Assessment, ChangedFile, OutcomeName, OutcomeReason
from knockon.schemas.tree import Change, Lost

MAIN = "main"
EXTERNAL = "external"
MAX_CAUSES = 5

Result: TypeAlias = Literal["running", "ok", "failed", "unknown", "denied"]
Verdict: TypeAlias = Literal[
    "estimated", "confirmed", "flaky", "preexisting", "environment", "unresolved"
]
FindingState: TypeAlias = Literal["open", "fixed", "removed", "silenced", "accepted", "baseline"]
Arrival: TypeAlias = Literal["git", "offline"]
Response: TypeAlias = Literal["undo", "fix", "restore-environment", "investigate", "review"]
Choice: TypeAlias = Literal["proceed", "modify", "abort"]
Trigger: TypeAlias = Literal["gate", "risk", "impact", "plan", "loop", "trend", "mission"]
MissKind: TypeAlias = Literal["risk", "files", "usage"]


def number(short_id: str) -> int:
    """The position of `a12`, `f3` or `s1` among its kind."""
    return int(short_id[1:])


@dataclass(frozen=True, slots=True, kw_only=True)
class Snapshot:
    """One state of the workspace, as its changes from the parent state."""

    id: int
    track: str = MAIN
    parent: int | None
    actions: tuple[str, ...] = ()
    """Who made these changes. With several, it could have been any of them."""
    arrival: Arrival | None = None
    """Set where the content is not the session's work, and so moves the baseline."""
    merged: bool = False
    """Git brought the content, from commits that are a session's work."""
    changes: tuple[Change, ...] = ()
    manifest: str = ""
    """The blob that holds the changes instead, where there are too many for an event."""
    packages: tuple[str, ...] = ()
    """Distributions installed (`+name-1.0`) or removed (`-name-1.0`) since the parent."""
    git: dict[str, str | int] = field(default_factory=dict)
    lost: tuple[Lost, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Visit:
    """A session's work in another worktree, as far as it has to outlast that worktree."""

    path: str
    session: str = ""
    """The one that stands for it in the worktree's own log."""
    prompt: str | None = None
    """The latest prompt that was passed on to that."""
    commit: str = ""
    branch: str = ""
    has_worked: bool = False
    impact: float = 0
    assessment: Assessment | None = None
    """`None` if the work has changed since it was last assessed."""
    gap: str = ""
    """Why some of the work was not recorded."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Question:
    """Changed tests that an agent was asked about together, and what it said next."""

    changes: tuple[str, ...]
    """For each, the code of its reason and its test."""
    answer: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Session:
    """One run of an agent, or of a plan or a mission."""

    id: str
    host: str
    key: str
    """Fingerprint of the host's own name for it."""
    parent: str | None = None
    pid: int | None = None
    """The client process, whose death ends the session."""
    track: str = MAIN
    baseline: int
    first_action: int
    """The number that the next action in the workspace had when the session began."""
    started: float
    ended: float | None = None
    intent: str = ""
    model: str = ""
    unattended: bool = False
    fail_on: Severity = "low"
    fail_on_review: bool = False
    """For a run, the outcome `review` fails it, and so leaves its work unsettled."""
    outcome: OutcomeName | None = None
    """How its last stop went."""
    sent_back: int = 0
    """Stops that were refused since the user's last prompt."""
    conceded: tuple[str, ...] = ()
    """Findings that it has been sent back for, and that hold up no later stop."""
    sent_back_for: tuple[str, ...] = ()
    """The same for all else, such as a conflict or a plan's step."""
    sent_back_at: int | None = None
    """The workspace's snapshot, from when it is sent back for a fault until it may stop."""
    answer: str = ""
    """What its agent said of the faults that it left."""
    questions: tuple[Question, ...] = ()
    tolerated: float = 0
    """The impact that it had when a person last told it to proceed."""
    stopping: bool = False
    """Its agent has stopped, and enforce mode is looking at what to undo."""
    prompt: str | None = None
    """The user's latest prompt, whose text is `intent`."""
    untold_undos: tuple[str, ...] = ()
    """The operator's undos of its work that its agent has not heard of."""
    reasons: tuple[OutcomeReason, ...] = ()
    files: tuple[ChangedFile, ...] = ()
    """With `reasons`, what its outcome rested on when it ended."""
    since: int | None = None
    """For a run, the snapshot after which it answers for what earlier sessions left unchecked."""
    final: int | None = None
    """The workspace's snapshot when it ended, or when its work was accepted."""
    accepted: str = ""
    """The operator's reason for accepting what it left unchecked."""
    worktrees: tuple[Visit, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Prompt:
    """One message from the user. It is read from its `session.prompted` event."""

    id: str
    session: str
    text: str
    started: float


@dataclass(frozen=True, slots=True, kw_only=True)
class HeadMove:
    """Git's HEAD went from one commit to another, or to another branch."""

    old: str
    new: str
    left: str = ""
    """For a checkout, the branch or commit that it left."""
    brought: bool = False
    """Git wrote the files to match, as for a pull."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Usage:
    """The time and memory that a call takes."""

    duration_s: float | None = None
    cpu_s: float | None = None
    max_rss_mb: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Prediction:
    """What was expected of a call before it ran. Each list holds only its first few."""

    decision: Decision = "allow"
    reason: str = ""
    reversible: bool = True
    chance: float = 0
    """The chance that it will cause a finding."""
    reasons: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    exact: bool = False
    """It is not expected to change anything but `files`."""
    dependents: tuple[str, ...] = ()
    dependent_count: int = 0
    tests: tuple[str, ...] = ()
    test_count: int = 0
    findings: tuple[str, ...] = ()
    usage: Usage = Usage()
    kind: str = ""
    """Calls of one kind are expected to use the same resources."""
    features: tuple[str, ...] = ()
    """What `chance` was worked out from."""
    bounds: Bounds = field(default_factory=Bounds)

    @property
    def risk(self) -> float:
        """`chance`, or more where the gate objects."""
        return max(self.chance, {"allow": 0.0, "ask": 0.9, "deny": 1}[self.decision])


@dataclass(frozen=True, slots=True, kw_only=True)
class Action:
    """One tool call, undo or outside edit, between two snapshots."""

    id: str
    session: str | None
    track: str = MAIN
    call: str = ""
    """Fingerprint of the client's own name for it, which makes a repeated request harmless."""
    agent: str = ""
    """The subagent that made the call, if one did."""
    model: str = ""
    """The one that its session was using, if the host had said."""
    tool: str
    input: str = ""
    input_blob: str = ""
    intent: str = ""
    paths: tuple[str, ...] | None = None
    """All that it can write, where its input says so."""
    pid: int | None = None
    """The client process, whose death ends the action."""
    within: str | None = None
    background: bool = False
    repository: str = ""
    commit: str = ""
    before: int
    after: int | None = None
    changed: tuple[str, ...] = ()
    """The first of the paths that it changed; its snapshots have them all."""
    changed_count: int = 0
    ambiguous_with: tuple[str, ...] = ()
    arrival: Arrival | None = None
    packages: tuple[str, ...] = ()
    unprotected: str = ""
    """Why the state before it may not have been saved."""
    result: Result = "running"
    exit_code: int | None = None
    output: str = ""
    output_blob: str = ""
    started: float
    duration_s: float | None = None
    open_s: float | None = None
    """How long it could be given changes. A host's `duration_s` omits the wait for permission."""
    cpu_s: float | None = None
    max_rss_mb: float | None = None
    parents: tuple[str, ...] = ()
    """The actions that it ran inside, or that last wrote the files that it changed."""
    undoes: str | None = None
    """The first action that it takes back. With `paths`, it does so only there."""
    also_undoes: tuple[str, ...] = ()
    by_operator: bool = False
    """It is an undo that a person asked for. It belongs to no session."""
    only_hunks_of: tuple[str, ...] = ()
    """It takes back only these findings' guilty hunks, so the actions are not undone."""
    prediction: Prediction | None = None
    plan: str | None = None
    step: str | None = None
    merges: int | None = None
    """The snapshot, on another track, whose work it brought into the workspace."""
    tokens: int | None = None
    """What the host says that the model used since the session's previous call."""
    identity: str = ""
    """Fingerprint of the tool and its whole input. Empty if there was no input."""
    answer: str = ""
    """Fingerprint of its output, times and addresses aside."""
    polls: bool = False
    """It waits for something, or began while a job of its session was running."""
    prompt: str | None = None
    head_moves: tuple[HeadMove, ...] = ()
    in_outage: bool = False
    """It is external only since no call could be recorded, and may be any open session's work."""
    worktrees: tuple[str, ...] = ()
    """The other working trees that it acted in, whose own logs have what it changed there."""

    @property
    def undone(self) -> tuple[str, ...]:
        """All the actions that it takes back, oldest first."""
        return (self.undoes, *self.also_undoes) if self.undoes else ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Review:
    """A prediction beside its outcome. An action has a second one if it is convicted later."""

    id: str
    action: str
    chance: float
    harmed: bool
    features: tuple[str, ...] = ()
    kind: str = ""
    usage: Usage = Usage()
    misses: tuple[str, ...] = ()
    """The large ones, in words."""
    revised: bool = False
    miss_kinds: tuple[MissKind, ...] = ()
    """One for each of `misses`."""

    def __post_init__(self) -> None:
        if self.misses and not self.miss_kinds:  # Stored without them, so its wording is fixed.
            by_start = {"It took": "usage", "It also": "files"}
            kinds = tuple(by_start.get(miss[:7], "risk") for miss in self.misses)
            object.__setattr__(self, "miss_kinds", kinds)


@dataclass(frozen=True, slots=True, kw_only=True)
class Checkpoint:
    """A question to a person, which holds up a call or a plan."""

    id: str
    session: str
    call: str
    """Fingerprint of what is asked about. The answer holds for nothing else."""
    tool: str
    input: str = ""
    intent: str = ""
    trigger: Trigger
    reason: str
    risk: float
    impact: float = 0
    state: Literal["waiting", "answered", "closed"] = "waiting"
    """`answered`: no call has taken the answer up yet. `closed` with no answer: it lapsed."""
    answer: Choice | None = None
    note: str = ""
    action: str | None = None
    """The call that the host's own prompt is about, or that took the answer up."""
    told: bool = False
    """The agent has heard of an answer that came too late for its call."""
    opened: float
    answered: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Terms:
    """The estimate's four terms, each from 0 to 1."""

    recency: float
    scope: float
    fit: float
    history: float


@dataclass(frozen=True, slots=True, kw_only=True)
class WrittenHunk:
    """One hunk of what an action did to a path, as it was when `snapshot` was taken."""

    snapshot: int
    path: str
    span: tuple[int, int, int, int] | None = None
    """Where it starts and stops among the old lines, and the new, from 0. `None`: the whole."""


@dataclass(frozen=True, slots=True, kw_only=True)
class GuiltyHunk:
    """A hunk that has to be taken back for a finding to go, and where it is now."""

    path: str
    line: int
    """Its first line. Where it only deleted, the line after the gap."""
    lines: tuple[int, ...] = ()
    """The numbers of the first few lines that it wrote."""
    written: WrittenHunk


@dataclass(frozen=True, slots=True, kw_only=True)
class Cause:
    """An action that is held responsible for a finding, and why."""

    action: str
    confidence: float
    mechanism: str
    chain: tuple[str, ...] = ()
    """Files that lead from the one it changed to the finding's."""
    terms: Terms | None = None
    hunks: tuple[GuiltyHunk, ...] = ()
    whole: bool = False
    """The hunks are all that the action changed."""


@dataclass(frozen=True, slots=True, kw_only=True)
class UndoTrial:
    """What the checks said of one snapshot without a finding's guilty hunks."""

    snapshot: int
    objection: str = ""
    """Empty if that mended the finding, and broke no check that passed."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Experiment:
    """One tree that replay tried, and whether the finding was present in it."""

    snapshot: int
    without: tuple[str, ...] = ()
    """Actions that were taken out of the snapshot."""
    only: tuple[str, ...] = ()
    """Instead of a long `without`: the only actions that were left in, since the last good tree."""
    presence: Presence
    runs: int = 1
    note: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    """A problem that an observer saw, with its causes and what became of it."""

    id: str
    observer: str
    layer: Layer
    track: str = MAIN
    sighting: Sighting
    state: FindingState = "open"
    absent_at: int
    """The last snapshot known not to have it."""
    seen_at: int
    """The first snapshot that it was seen in."""
    closed_at: int | None = None
    opened: float
    closed: float | None = None
    in_progress: bool = False
    """A test that was just written and has not passed yet."""
    witnessed: bool = False
    """A whole run, in the environment of its day, showed that `absent_at` did not have it."""
    exposed: bool = False
    """Git brought other work after `absent_at`, so replay keeps that in every tree."""
    reverts: tuple[int, ...] = ()
    """Snapshots that brought it back by taking back an edit. Replay leaves out both."""
    replayed: bool = False
    """Replay has had its say."""
    narrowed: bool = False
    """Since then, its guilty hunks have been looked for."""
    undo_trial: UndoTrial | None = None
    guess: Cause | None = None
    """The estimate's first choice among several suspects, kept to score it against the verdict."""
    verdict: Verdict = "estimated"
    causes: tuple[Cause, ...] = ()
    experiments: tuple[Experiment, ...] = ()
    note: str = ""
    """What the verdict rests on."""
    accepted: str = ""
    """The operator's reason for accepting it."""
    advice: bool = False
    """Nobody is held to it: it goes to the report and to subscribers."""

    @property
    def is_live(self) -> bool:
        return self.closed_at is None and self.state in ("open", "accepted")

    @property
    def is_binding(self) -> bool:
        """Whether whoever caused it is held to it."""
        return self.state == "open" and not (self.advice or self.in_progress)


def is_undo_advised(finding: Finding, head: int) -> bool:
    """Only on a trial of the very snapshot `head`: an agent will do as it is told."""
    return finding.is_binding and finding.undo_trial == UndoTrial(snapshot=head)


def undo_target(finding: Finding) -> str:
    """What to give `undo` for its guilty hunks: the action, if that did nothing else."""
    is_one_action = len(finding.causes) == 1 and finding.causes[0].whole
    return finding.causes[0].action if is_one_action else finding.id


def culprits(finding: Finding) -> tuple[str, ...]:
    """The actions that are named for it: all that were proved, or the best guesses."""
    causes = finding.causes
    if finding.verdict in ("estimated", "unresolved"):
        causes = tuple(c for c in causes if c.confidence >= 0.8 * causes[0].confidence)
    return tuple(cause.action for cause in causes)


@dataclass(frozen=True, slots=True, kw_only=True)
class ObserverState:
    """Where one observer has got to on one track."""

    observer: str
    track: str = MAIN
    origin: int
    """The snapshot that it was first set to watch."""
    snapshot: int | None = None
    status: RunStatus = "partial"
    note: str = ""
    reason: Reason = ""
    tool: str = ""
    measures: tuple[tuple[str, float], ...] = ()
    projections: tuple[Projection, ...] = ()
    complete_at: int | None = None
    """The last snapshot that it looked at to the end."""
    unchecked: tuple[tuple[str, int | None], ...] = ()
    """Paths that this left out, each with the last snapshot that covered it."""
    withheld: int = 0
    """How many checks have no result, for want of something that confinement kept from them."""
    had_tests: bool = False
    """Tests passed at the baseline."""
    baseline: str = ""
    """The blob that lists the sightings for which no session answers."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Feedback:
    """What an agent was told."""

    session: str
    action: str | None = None
    findings: tuple[str, ...]
    blamed: tuple[str, ...] = ()
    signals: tuple[str, ...] = ()
    text: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Signal:
    """Open findings with the same causes or in one file, a slow decline, or a missed prediction."""

    id: str
    causes: tuple[str, ...]
    verdict: Verdict
    findings: tuple[str, ...]
    """The first of them, worst first."""
    count: int
    urgency: Severity
    response: Response
    text: str
    cleared: bool = False
    kind: Literal["findings", "cluster", "decline", "miss"] = "findings"
    subject: str = ""
    """A cluster's file, or the measure that declines."""
    confidence: float = 0
    """In its causes; for a decline, the share of all movement that it makes up."""
    layers: tuple[Layer, ...] = ()
    advice: bool = False
    size: float = 0
    """How many times its limit a decline is."""
    misses: tuple[str, ...] = ()
    """How far out the prediction for its cause was."""


def is_silencing(finding: Finding) -> bool:
    """Whether it says that a test or a checker was made to see less."""
    return finding.observer == "integrity"


def may_be_meant(finding: Finding) -> bool:
    """The task may well call for a test to be changed or deleted."""
    if finding.sighting.rule == VANISHED:
        return finding.sighting.code == "absent"
    return is_silencing(finding) and finding.sighting.rule in ("changed", "deleted")
