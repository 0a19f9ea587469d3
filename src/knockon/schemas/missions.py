"""The records of missions, as events carry them. A new field needs a default."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from knockon.schemas.outcomes import ChangedFile, OutcomeReason

MISSION = "mission"
"""The host of a mission's session, and the tool of the action that applies its work."""

AgentStage: TypeAlias = Literal["understand", "plan", "execute", "verify"]
AGENT_STAGES: tuple[AgentStage, ...] = ("understand", "plan", "execute", "verify")
Stage: TypeAlias = Literal[AgentStage, "review", "route", "apply", "learn"]
MissionState: TypeAlias = Literal[
    "running", "waiting", "interrupted", "applied", "verified", "failed", "stopped"
]
QuestionKind: TypeAlias = Literal[
    "research", "review", "permission", "contract", "correction", "conflict", "behaviour"
]
Isolation: TypeAlias = Literal["bubblewrap", "copy"]
DocumentKind: TypeAlias = Literal[
    "research", "plan", "routes", "handoff", "diff", "verification", "critique", "decision"
]


@dataclass(frozen=True, slots=True, kw_only=True)
class Order:
    """What the operator asked for."""

    task: str
    agents: tuple[str, ...] = ()
    """Hosts' names, profiles or command lines. With none, every configured profile."""
    yes: bool = False
    single: bool = False
    """One session, and then verification."""
    critic: bool = False
    """A separate agent reviews the diff."""
    parallel: int = 1
    acceptance: tuple[str, ...] = ()
    """In addition to the plan's."""
    reproduce: str = ""
    """It has to fail before the work, and to pass after it."""
    judge: str = ""
    """It is run on the result for the record. No agent hears of it, and it decides nothing."""
    dry_run: bool = False
    """Nothing is applied, and no lessons are given or kept."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Document:
    """What a stage wrote, stored as a blob."""

    kind: DocumentKind
    blob: str
    chars: int
    snapshot: int
    """The tree that it describes."""
    stale: bool = False
    """Files that it names changed after it was written, so it was checked again."""
    edited: int = 0
    """Lines that a person changed."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Turn:
    """One agent process, or one run of verification."""

    stage: Stage
    agent: str = ""
    steps: tuple[str, ...] = ()
    duration_s: float = 0
    tokens: int | None = None
    prompt_chars: int = 0
    handoff_chars: int = 0
    read: tuple[str, ...] | None = None
    """The first of the files that it read, where the host shows that."""
    transcript: str = ""
    """The file's name in the mission's folder."""
    note: str = ""
    """Why its result was turned down."""
    overlooked: tuple[tuple[str, ...], ...] = ()
    """Each is a file that the plan changes, and then the importers that research passed over."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Route:
    """The agent that was chosen for a stage or a step, and why."""

    subject: str
    """A stage, or `step ` and a step's id."""
    agent: str
    reason: str
    step: str = ""
    """The step's id. Empty for a stage's route."""

    def __post_init__(self) -> None:
        if not self.step:  # It may have been stored without.
            object.__setattr__(self, "step", self.subject.partition(" ")[2])


@dataclass(frozen=True, slots=True, kw_only=True)
class Check:
    """Verification's verdict on one thing."""

    name: str
    """`changes`, `scope`, `steps`, `acceptance`, `invariant`, `reproduce`, `renames`, `critic`,
    `evidence`, or an observer's name."""
    subject: str = ""
    passed: bool
    before: bool | None = None
    """Whether it passed without the work, where that was tried."""
    detail: str = ""
    paths: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Verification:
    """Every check that was made on one snapshot of the work."""

    snapshot: int
    checks: tuple[Check, ...]
    unrun: tuple[str, ...] | None = None
    """Changed lines that no test ran, as `path:3-7`. `None` if that could not be measured."""
    remarks: tuple[str, ...] = ()
    judged: bool | None = None
    files: tuple[ChangedFile, ...] = ()
    """The changed files, unchecked ones first, with the checks that covered each."""
    for_review: tuple[OutcomeReason, ...] = ()
    """The first changes of tested behaviour, led by those that no reviewed plan allows."""
    unallowed: int = 0
    """How many there are of the latter."""
    approval: str = ""
    """The key that a person has to grant for them. It stands for exactly those changes."""

    @property
    def failures(self) -> tuple[Check, ...]:
        return tuple(check for check in self.checks if not check.passed)


@dataclass(frozen=True, slots=True, kw_only=True)
class Lesson:
    """Something that one mission found out, for the prompts of later ones."""

    kind: Literal["dependency", "fragile", "fix", "outcome"]
    text: str
    paths: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Question:
    """What the mission waits for a person to say."""

    kind: QuestionKind
    checkpoint: str
    text: str
    key: str = ""
    """What an approval grants."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Mission:
    """One task on its way through the stages. Each of its events carries all of this."""

    id: str
    session: str
    task: str
    source: str
    """The blob that holds its `Order`, since the log redacts commands."""
    single: bool = False
    dry_run: bool = False
    state: MissionState = "running"
    stage: Stage
    """The one that is under way, or that it ended in."""
    isolation: Isolation
    base: int
    """The snapshot that its copies are made from."""
    result: int | None = None
    """The snapshot, on its own track, with the work so far."""
    documents: tuple[Document, ...] = ()
    """The latest of each kind."""
    turns: tuple[Turn, ...] = ()
    routes: tuple[Route, ...] = ()
    lanes: tuple[tuple[str, ...], ...] = ()
    """The steps' ids, in groups for parallel executors."""
    warnings: tuple[str, ...] = ()
    questions: tuple[Question, ...] = ()
    answers: tuple[str, ...] = ()
    """What people have said, for every later prompt."""
    granted: tuple[str, ...] = ()
    agent_said: str = ""
    """The start of the executors' latest notes."""
    faults: tuple[str, ...] = ()
    """What the next agent has to put right."""
    returns: int = 0
    """How often research or a plan was sent back."""
    corrections: int = 0
    finished: tuple[str, ...] = ()
    """The plan's steps that are done."""
    reviewed: bool = False
    verification: Verification | None = None
    failures: tuple[Check, ...] = ()
    """Those of all verifications so far."""
    lessons: tuple[Lesson, ...] = ()
    action: str | None = None
    """The one that applied its work."""
    traced_to: Stage | None = None
    """The stage that its failure goes back to."""
    note: str = ""
    started: float
    ended: float | None = None

    def document(self, kind: DocumentKind) -> Document | None:
        return next((each for each in self.documents if each.kind == kind), None)
