"""What the runtime asks of an observer, and what it gives one."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, fields
from typing import Literal, Protocol, TypeAlias, get_args

from knockon.codemap.codemap import CodeMap
from knockon.errors import KnockonError
from knockon.processes.runner import Finished
from knockon.project.check_commands import CheckCommand
from knockon.project.copy.copy import ProjectCopy
from knockon.project.project import Project
from knockon.schemas.observations import (
    Answer,
    Layer,
    Observation,
    Point,
    Reach,
    Sighting,
    TestKey,
    TestRef,
    Trial,
)
from knockon.schemas.outcomes import CheckKind, OutcomeReason
from knockon.schemas.records import Finding
from knockon.schemas.settings.observers import ObserverSettings
from knockon.schemas.tree import Change, Entry, Tree
from knockon.workspace.mirror.mirror import Mirror

Access: TypeAlias = Literal["tree", "files", "execute"]
"""`tree`: only `mirror.tree` and `mirror.read`. `files`: reads the folder too. `execute`: runs
code that may write there, so the folder is put right before each call."""


class HeldError(KnockonError):
    """The project's tests are not to run, since they might reach a real database."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Traits:
    """What an observer may say about itself, in an attribute called `traits`."""

    advisory: bool = False
    """All of its sightings are advice, so no stop waits for it, and its faults fail no run."""
    slow: bool = False
    """It runs only when the agent is quiet, or when somebody waits for it."""
    declines: Mapping[str, float] = field(default_factory=dict)
    """For some of its measures, the change, with its sign, that counts as a decline."""
    idle: Callable[[Tree], str] = lambda tree: ""
    """Why it has nothing to check in a tree, if so. That spares it a folder and a turn."""
    refuse: Callable[[Mirror], None] = lambda mirror: None
    """Raises `KnockonError` if it must not check the mirror's tree. That spares it a folder."""
    kind: CheckKind = "lint"
    """What it shows about a file. A source file is verified only by `build` or `tests`."""
    covers: Callable[[Tree, Sequence[str]], Iterable[str]] | None = None
    """Which of these paths it checks in a tree; one may have been deleted. It is called in a
    thread. Without it, a build or tests cover every file."""


@dataclass(frozen=True, slots=True, kw_only=True)
class BuiltInTraits(Traits):
    """All that Knockon's own observers may have beyond a plugin's. It is not public."""

    trusted: bool = True
    """Its results need no vetting, and it runs programs only through `ProjectCopy`. So its folder
    may hold the secrets that confinement keeps in."""
    like_tests: bool = False
    """It runs the project's tests, and gets their variables and allowances."""
    eager: bool = False
    """It starts as soon as it has a slot, whatever its layer's pace."""
    tests: "TestRunner | None" = None
    run_files: Callable[[Mirror, Sequence[str] | None], Awaitable[Observation]] | None = None
    """Runs the tests of these files, or of all, and remembers nothing of that."""
    judge: "TestJudge | None" = None
    glance: Callable[[Mirror], Awaitable[Observation]] | None = None
    """A quicker way to look, which may be wrong. `unknown` if it cannot tell, or no sooner."""
    commands: tuple[CheckCommand, ...] = ()
    """The known commands that it runs, by which it accounts for the agent's own runs of them."""


def traits_of(observer: "Observer") -> BuiltInTraits:
    """What it declares. A plugin's traits come back with nothing added, and untrusted."""
    traits = getattr(observer, "traits", None) or Traits()
    if isinstance(traits, BuiltInTraits):
        return traits
    if not isinstance(traits, Traits):
        raise KnockonError("its traits must be a Traits")
    if traits.kind not in get_args(CheckKind):
        raise KnockonError('the kind in its traits must be "tests", "build" or "lint"')
    declared = {each.name: getattr(traits, each.name) for each in fields(Traits)}
    return BuiltInTraits(**declared, trusted=False)


class Observer(Protocol):
    """A check that can look at any tree of the workspace.

    Calls come one at a time, on the same mirror, which may hold older trees too. A call may be
    cancelled, and must then leave no process behind. None may block the event loop. An exception
    counts as `unknown`.
    """

    @property
    def name(self) -> str: ...

    @property
    def layer(self) -> Layer: ...

    @property
    def access(self) -> Access: ...

    async def describe(self, mirror: Mirror) -> str:
        """One line on what a run would do, or on why it would not and what to do about that.

        It may use only `mirror.tree` and `mirror.read`.
        """

    async def observe(self, mirror: Mirror, changed: frozenset[str] | None) -> Observation:
        """Everything that is wrong with the mirror's tree, old and new.

        `changed` is a hint: the paths that differ from the last tree that was observed to the
        end. With `None`, trust no earlier result.
        """

    async def probe(self, mirror: Mirror, wanted: Sequence[Sighting]) -> Sequence[Answer]:
        """For each of `wanted`, in order, whether the mirror's tree has it."""

    async def close(self) -> None:
        """End any process that was kept warm."""


class TestRunner(Protocol):
    """The further calls for checks that are tests: slow in all, and not always the same twice."""

    async def look_ahead(
        self, mirror: Mirror, known: frozenset[TestKey], *, whole: bool
    ) -> Observation:
        """Run tests until one fails that is not `known` to, and return at once: `partial`.

        Without `whole`, only tests that recent changes may affect run, the likeliest to fail
        first, for a part of the suite's time. With it the whole suite runs in its own order, and
        the result is `complete` if nothing cut it short.
        """

    async def trial(
        self, mirror: Mirror, wanted: Sequence[Sighting], how: Trial
    ) -> Sequence[Answer]:
        """Like `probe`, with a say in how the tests are run."""

    async def recall(self, mirror: Mirror, spared: Set[TestKey]) -> Observation:
        """The tests that run at all in an earlier tree, as `passed` and `names`.

        Those of `spared` that the tree has are taken to run, which saves running them.
        """

    async def predecessors(self, mirror: Mirror, sighting: Sighting) -> Sequence[TestRef]:
        """The tests that run before this one in the suite's own order."""

    async def reach(self, sighting: Sighting) -> Reach:
        """What the test is known to use, without running anything."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    """What one snapshot changed, and who did it."""

    snapshot: int
    changes: Sequence[Change]
    actions: tuple[str, ...] = ()
    arrived: bool = False
    """It is nobody's work: git brought it, or the daemon was stopped."""
    undoes: str | None = None
    session: str | None = None
    commit: str = ""
    """What git had checked out when its first action began."""
    also_undoes: tuple[str, ...] = ()
    """The later actions that an undo of several takes back, besides `undoes`."""
    merged: bool = False
    """Git brought it, from commits that are a session's work."""
    baseline: int = 0
    """The snapshot after which its session, or the run above that, answers for the work."""


TestName: TypeAlias = tuple[str, str]
"""A test's path, and its name without parameters. With no name, it is the file as a whole."""


@dataclass(frozen=True, slots=True, kw_only=True)
class WithoutBranch:
    """A source file with one new branch switched off, and the test files that it may serve."""

    path: str
    identity: str
    content: bytes
    files: Sequence[str]


@dataclass(frozen=True, slots=True, kw_only=True)
class OldTestsRequest:
    """Which old tests are to run on today's code."""

    old: Mapping[str, Entry | None]
    """What the changed tests, and their helpers and data, were before the work."""
    files: Sequence[str] | None
    """`None` for all."""
    branches: Sequence[WithoutBranch] = ()
    baseline: int | None = None
    """If given, the snapshot on which to try the old tests that fail."""


@dataclass(frozen=True, slots=True, kw_only=True)
class OldTestResults:
    """What one runner made of the old tests, beside today's."""

    snapshot: int
    covered: frozenset[str] = frozenset()
    """The files whose old versions it ran."""
    hidden: Mapping[TestName, str] = field(default_factory=dict)
    """The old tests that fail while today's do not, each with its message."""
    failed_before: frozenset[TestName] = frozenset()
    """Those of `hidden` that fail on the request's baseline too."""
    left_out: frozenset[TestName] = frozenset()
    """The old tests that pass, and that do not run today under that name."""
    running: frozenset[TestName] = frozenset()
    failing: frozenset[TestName] = frozenset()
    """Today's tests that ran, and those of them that fail."""
    without_branches: Mapping[tuple[str, str], Mapping[TestName, str]] = field(default_factory=dict)
    """By a branch's path and identity, the old tests that fail only without it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ChangedTest:
    """Something for review, and the snapshots of which any may have brought it."""

    snapshots: tuple[int, ...]
    reason: OutcomeReason
    tests: tuple[TestName, ...] = ()


class TestJudge(Protocol):
    """An observer that judges the edits to tests by what their old versions say."""

    def expect(self, runners: Sequence[str]) -> None:
        """These observers will give it results, each after every whole run of its own."""

    def request(self, runner: str, tree: Tree) -> OldTestsRequest:
        """Call it in a thread, once it has observed that tree."""

    def note(self, runner: str, results: OldTestResults) -> bool:
        """Returns whether it should observe again."""

    def changes(self) -> Sequence[ChangedTest]:
        """As of its last look. Their text is not redacted."""


class Past(Protocol):
    """One observer's view of the history. Call it on the event loop unless it says otherwise."""

    async def changes(self, mirror: Mirror) -> Sequence[Change]:
        """How the mirror's files differ from the baseline, by path.

        That is all recorded work since the observer was first set to watch, less what git brought.
        """

    def steps(self, mirror: Mirror, after: int = 0) -> Sequence[Step]:
        """Its snapshots after this one, up to the mirror's, oldest first. Any thread may ask."""

    def series(self, measure: str, observer: str = "") -> Sequence[Point]:
        """A measure's latest values, oldest first; its own by default. Any thread may ask."""

    def churn(self, path: str) -> int:
        """How many actions have changed the file. Any thread may ask."""

    def findings(self) -> Sequence[Finding]:
        """Every observer's open findings, and those that closed most recently."""

    def accepted(self) -> Sequence[Finding]:
        """Its own findings that an operator has accepted, and that are still there."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Context:
    """All that an observer is made with. A plugin gets the same as one that is built in."""

    name: str
    settings: ObserverSettings
    project: Project
    codemap: CodeMap
    past: Past

    async def run(self, mirror: Mirror, command: str, *, timeout_s: float = 600) -> Finished:
        """Run a shell command at the mirror's top, confined. Raises `KnockonError` if it cannot."""
        copy = ProjectCopy(self.project, mirror, self.settings)
        await copy.provide_repository()
        return await copy.run(command, timeout_s=timeout_s)
