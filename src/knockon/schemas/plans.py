"""Plans and adaptations, as events carry them. A new field needs a default."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias, cast

from knockon.schemas.observations import Severity

PLAN = "plan"
"""The host and the tool of the steps that Knockon executes, and the observer of a contract."""

Revision: TypeAlias = Literal["reorder", "insert", "remove"]
REVISIONS: tuple[Revision, ...] = ("reorder", "insert", "remove")
Kind: TypeAlias = Literal[
    Revision, "pause", "rollback", "accelerate", "escalate", "resume", "warn", "stop"
]
Trigger: TypeAlias = Literal["signal", "trend", "miss", "opportunity", "loop", "limit", "person"]
StepState: TypeAlias = Literal[
    "pending", "running", "stumbled", "done", "removed", "failed", "rolled_back", "blocked"
]
PlanState: TypeAlias = Literal["running", "paused", "interrupted", "completed", "failed", "stopped"]
Topic: TypeAlias = Literal[
    "abandon", "acceptance", "again", "budget", "call", "cycle", "decline", "fixer", "hold", "miss",
    "pace", "refused", "remove", "repair", "retry", "run", "trend", "undo", "wait",
]  # fmt: skip


class Subject(NamedTuple):
    """What an adaptation is about. The log keeps it as text, such as `cycle src/cart.py`."""

    topic: Topic
    detail: str

    @staticmethod
    def key(topic: Topic, *details: str | int) -> str:
        return " ".join([topic, *map(str, details)])

    @staticmethod
    def parse(key: str) -> "Subject":
        topic, _, detail = key.partition(" ")
        return Subject(cast(Topic, topic), detail)


@dataclass(frozen=True, slots=True, kw_only=True)
class Budget:
    """What a plan may spend before a person is asked."""

    minutes: float | None = None
    actions: int | None = None
    tokens: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Spent:
    """What a plan has used of its budget."""

    minutes: float = 0
    actions: int = 0
    tokens: int | None = None
    """`None` where no host has reported any."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Contract:
    """What a person approved. No adaptation changes it."""

    goal: str
    scope: tuple[str, ...]
    off_limits: tuple[str, ...] = ()
    acceptance: tuple[str, ...]
    invariants: tuple[str, ...] = ()
    adapt: tuple[Revision, ...] = REVISIONS
    risks: tuple[str, ...] = ()
    rollback: Literal["undo", "escalate"] = "undo"
    budget: Budget = Budget()


@dataclass(frozen=True, slots=True, kw_only=True)
class Footing:
    """What a step writes and risks, as worked out when the plan was validated."""

    writes: tuple[str, ...] = ()
    """Files, folders or patterns: those declared, else those that its command plainly changes."""
    opaque: bool = False
    """What it writes is not known."""
    uses: tuple[str, ...] = ()
    """Files that those import."""
    reach: int = 0
    """How many files depend on them."""
    risk: float = 0
    """The chance that it will cause a finding."""
    hazard: str = ""
    """Why the gate wants a person to approve its command."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Stumble:
    """Why an attempt at a step failed."""

    kind: Literal["command", "done_when", "invariant", "scope", "conflict", "undone", "unsafe"]
    text: str
    detail: str = ""
    """The end of the output."""
    action: str = ""
    """The record of the attempt."""
    paths: tuple[str, ...] = ()
    """Files that the evidence names, or that the attempt's files import."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    """One step of a plan: what was declared, and then how far it has got."""

    id: str
    intent: str
    touches: tuple[str, ...] = ()
    creates: tuple[str, ...] = ()
    symbols: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    run: str = ""
    done_when: str = ""
    in_place: bool = False
    """It runs in the workspace itself, and alone, instead of in a copy."""
    footing: Footing = Footing()

    origin: Literal["plan", "undo", "fixer", "repair"] = "plan"
    mends: tuple[str, ...] = ()
    """The findings that an inserted step is for."""
    state: StepState = "pending"
    attempts: int = 0
    met: bool = False
    """Its completion check passed before it began."""
    stumble: Stumble | None = None
    progress: int = 0
    """The plan's `progress` when its latest attempt began."""
    tried_after: int | None = None
    """The same for its last failed attempt. It waits for the plan's to rise, and runs alone."""
    began_at: int | None = None
    last_began_at: int | None = None
    """The snapshot on which the attempt before this one began."""
    result: int | None = None
    """The snapshot, on the step's own track, that its command left."""
    ended_at: int | None = None
    checked: bool = False
    """The observers have had their say since it ended."""
    actions: tuple[str, ...] = ()
    """The actions that changed the workspace for it, and have not been undone."""
    changed: tuple[str, ...] = ()
    misses: tuple[str, ...] = ()
    """Where it went very differently from what was declared or predicted."""
    duration_s: float = 0
    note: str = ""

    @property
    def is_open(self) -> bool:
        return self.state in ("pending", "running", "stumbled")


@dataclass(frozen=True, slots=True, kw_only=True)
class Dependency:
    """Something that execution showed, and that the plan had not declared."""

    source: str
    """A step's id."""
    target: str
    """Another step's id, or a path after `file:`."""
    kind: Literal["needs", "touched", "broke", "overlaps"]
    strength: float
    """1 where it was observed or proved; less where it was inferred."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Reading:
    """A measurement of how near the goal was, once some steps had been checked."""

    snapshot: int
    progress: int
    """The plan's `progress` when the reading began."""
    steps: tuple[str, ...] = ()
    passing: tuple[bool | None, ...] = ()
    """For each acceptance command; `None` for one that is too slow to run before the end."""
    findings: int = 0
    """Open ones that the plan caused."""
    side_effects: tuple[str, ...] = ()
    """The first of the findings that these steps opened."""
    final: bool = False
    detail: str = ""
    """What the first failing command printed, in a final reading."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Fixer:
    """A command that mends an observer's findings, such as `ruff check --fix`."""

    observer: str
    rule: str | None = None
    run: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    """The settings that decisions depend on, kept in the log so that it can be replayed."""

    mode: Literal["observe", "advise", "enforce"] = "advise"
    undo_at: Severity = "high"
    retries: int = 3
    revisions: int = 30
    rollbacks: int = 10
    parallel: int = 2
    clean_steps: int = 3
    trend: int = 3
    loop_warn: int = 3
    loop_pause: int = 5
    poll_s: float = 600
    fixers: tuple[Fixer, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    """A contract and its steps, with all that has become of them."""

    id: str
    version: int = 1
    """It rises with each revision."""
    driver: Literal["run", "agent"]
    source: str
    """The blob with the contract and steps as they were written, since the log redacts commands."""
    file: str = ""
    session: str
    """The session of the steps that Knockon executes."""
    contract: Contract
    steps: tuple[Step, ...]
    """In the order in which they are taken, which always respects `after`."""
    policy: Policy = Policy()
    state: PlanState = "running"
    until: tuple[str, ...] = ()
    """While paused: a checkpoint that is to be answered, or else findings that are to close."""
    allowed: tuple[str, ...] = ()
    """The subjects of escalations that a person approved."""
    pace: int = 1
    """How many steps are checked together. Parallelism rises with it."""
    clean: int = 0
    """Steps in a row that were checked without trouble."""
    progress: int = 0
    """How often a step has ended or been undone."""
    baseline: int
    first_action: int
    spent: Spent = Spent()
    dependencies: tuple[Dependency, ...] = ()
    readings: tuple[Reading, ...] = ()
    """The first, and the latest few."""
    accepted: bool | None = None
    """Whether acceptance passed at the end, whatever became of the steps."""
    note: str = ""
    started: float
    ended: float | None = None

    @property
    def is_live(self) -> bool:
        return self.state in ("running", "paused")

    def step(self, name: str) -> Step:
        return next(step for step in self.steps if step.id == name)


@dataclass(frozen=True, slots=True, kw_only=True)
class Adaptation:
    """A decision, with all that is needed to carry it out."""

    id: str = ""
    plan: str | None = None
    session: str | None = None
    """Set instead of `plan` where the decision is about a session, whatever plan is loaded."""
    kind: Kind
    trigger: Trigger
    subject: str
    """A `Subject.key`, which tells whether the same was decided before."""
    reason: str
    evidence: tuple[str, ...] = ()
    """The ids of findings, signals, actions and checkpoints, or `snapshot:` and a number."""
    step: str = ""
    order: tuple[str, ...] = ()
    inserted: Step | None = None
    undo: tuple[str, ...] = ()
    """Actions to take back, newest first."""
    requeue: bool = False
    """`step` is to be tried again."""
    dependencies: tuple[Dependency, ...] = ()
    until: tuple[str, ...] = ()
    asks: bool = False
    """A person has to answer before anything goes on."""
    gain: str = ""
    policy: Policy = Policy()

    state: Literal["decided", "applied", "refused", "dropped"] = "decided"
    """`refused`: the undo could not be made. `dropped`: its reason had gone by then."""
    version: int = 0
    """The plan's `version` once this was applied."""
    checkpoint: str = ""
    helped: bool | None = None
    note: str = ""
    partly_undone: tuple[str, ...] = ()
    """Those in `undo` of which only the guilty hunks were taken back."""

    @property
    def taken_back(self) -> str:
        """What was undone, in a sentence."""
        names = (f"part of {name}" if name in self.partly_undone else name for name in self.undo)
        return ", ".join(names)

    @property
    def topic(self) -> Topic:
        return Subject.parse(self.subject).topic

    @property
    def findings(self) -> tuple[str, ...]:
        """The ids of those among its evidence."""
        return tuple(name for name in self.evidence if name.startswith("f"))
