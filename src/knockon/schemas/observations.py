"""What observers report, before the runtime decides what is new."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Severity: TypeAlias = Literal["low", "medium", "high", "critical"]
SEVERITIES: tuple[Severity, ...] = ("low", "medium", "high", "critical")
Layer: TypeAlias = Literal["immediate", "short-term", "projected"]
Presence: TypeAlias = Literal["present", "absent", "unknown"]
TestKey: TypeAlias = tuple[str, str]
"""A test's path and gist."""
Reach: TypeAlias = frozenset[tuple[str, str]] | None
"""If a test was traced: the path and dotted name of each function that it ran, and the path and
`""` of each data file that it opened."""
Symptoms: TypeAlias = tuple[tuple[str, int], ...]
"""Fingerprints of the signs of trouble in a command's output, each with how often it is there."""
RunStatus: TypeAlias = Literal["complete", "partial", "unknown", "skipped"]
Reason: TypeAlias = Literal["", "tests-held"]
"""Why a run has no result, where something depends on that. The note says it in words."""

VANISHED = "vanished"
"""The rule for tests that ran at the baseline, and no longer do."""
UNHANDLED = "unhandled"
"""The rule for an error that a test runner met outside any test."""
SETUP = "setup"
"""The part of a test whose failure keeps the rest from running."""
MAX_RELATED = 20
"""How many of a sighting's `related` paths a finding keeps."""

_ONE_OFF = re.compile(
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d\d:\d\d:\d\d\.\d+"
    r"|\b\d{3,}\.\d{6,}"  # A clock's reading.
    r"|(?<=/)tmp\w{8}\b"  # A name from Python's `tempfile`.
)
_POSITION = re.compile(r"\b(line|column|char|position|at)s? \d+\b|\(\d+ > \d+\)|0x[0-9a-f]{6,}")


def fingerprint(text: str) -> str:
    """A short stand-in for text that is only ever compared, and that may hold a secret."""
    return hashlib.sha256(text.encode("utf-8", "backslashreplace")).hexdigest()[:16]


def gist(message: str) -> str:
    """Fingerprint a message, less the positions, lengths, times and ids that keep shifting."""
    return fingerprint(_POSITION.sub("", _ONE_OFF.sub("", message)))


@dataclass(frozen=True, slots=True, kw_only=True)
class Sighting:
    """One problem that an observer saw in one snapshot. A new one becomes a finding."""

    rule: str
    code: str = ""
    """Tells apart the kinds of one rule. It is no part of the sighting's identity."""
    path: str
    symbol: str = ""
    """The enclosing symbol, dotted; for a test, the same without its parameters."""
    gist: str
    """Fingerprint of the normalised message; for a test, of its id without the path."""
    source: str = ""
    """Fingerprint of the stripped source line, which tells twins apart. Empty for a test."""
    rank: int = 1
    """Where several sightings share a key, how many there must be for this one to count."""
    subject: str
    """What a person calls it: `path:line`, or a test's id."""
    line: int | None = None
    lines: tuple[int, ...] = ()
    """The first few, if it is about several."""
    message: str
    """One line."""
    detail: str = ""
    """A traceback or other evidence, at most a few thousand characters."""
    severity: Severity
    related: tuple[str, ...] = ()
    """Other workspace paths that the evidence names, nearest to the fault first."""
    hung: bool = False
    """The check ran into its time limit, so each look at it is dear."""
    check: str = ""
    """For a reported failure, the blob that holds the command which shows it."""
    score: float | None = None
    """How large it is, in the observer's own unit. Thresholds are set against this."""
    advice: bool = False
    """It is for the report, and does not trouble the agent unless it reaches `interrupt_at`."""
    hides: tuple[str, ...] = ()
    """The ids of findings that were silenced by this, rather than fixed."""
    deselects: str = ""
    """The test's id, if this is about a `--deselect` option."""
    part: str = ""
    """Where one test or file can fail in several places, which: `teardown`, a subtest, a class."""
    tests: tuple[str, ...] = ()
    """For tests that vanished, the gists of the first few."""
    symptoms: Symptoms = ()
    """For a command that fails as a whole, what tells this failure from another."""
    excused: Symptoms = ()
    """Those of an older failure, which replay does not look for."""

    @property
    def key(self) -> tuple[str, str, str, str]:
        """Identity within one observer. It leaves the line out, so it holds when code moves."""
        return (self.rule, self.path, self.symbol, self.gist + self.part)

    @property
    def is_test_failure(self) -> bool:
        """Whether running the code showed it: a test, a command of tests, or a reported command."""
        if self.rule == "exit":
            return self.code not in ("build", "lint")
        return self.rule in ("failed", "collection", UNHANDLED) or bool(self.check)


@dataclass(frozen=True, slots=True, kw_only=True)
class Point:
    """One value of a measure."""

    snapshot: int
    time: float
    value: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Projection:
    """A figure about the future, with its working."""

    name: str
    horizon: str
    value: float | None
    """`None` where there is not enough data."""
    low: float | None = None
    high: float | None = None
    inputs: tuple[tuple[str, float], ...] = ()
    text: str
    """One or two sentences that say all of this."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Observation:
    """One run of one observer.

    `complete`: everything outside `unchecked` was looked at, so what is not sighted is not there.
    `partial`: the run was cut short; `sightings` and `passed` are true, and the rest is unknown.
    `unknown`: the check should have run and could not. `skipped`: there is nothing to check.
    """

    status: RunStatus
    sightings: tuple[Sighting, ...] = ()
    unchecked: frozenset[str] = frozenset()
    """Paths that the run could not look into."""
    passed: frozenset[TestKey] = frozenset()
    """The path and gist of each test that ran and passed."""
    not_run: frozenset[TestKey] = frozenset()
    """The path and gist of each test that exists but was skipped or expected to fail.

    The gist of the empty name stands for a whole file that skipped itself."""
    names: Mapping[TestKey, str] = field(default_factory=dict, hash=False)
    """The id, without its path, of each test that ran."""
    finished: bool = False
    """Whatever the status, the runner came to its end: a test that is not reported did not run."""
    note: str = ""
    """Unless complete: the cause and the remedy."""
    reason: Reason = ""
    tool: str = ""
    """The checker and its version."""
    measures: tuple[tuple[str, float], ...] = ()
    quotes: tuple[tuple[str, str], ...] = ()
    """The lines of output that a sighting's `symptoms` stand for. They are not stored."""
    projections: tuple[Projection, ...] = ()
    absent_at: Mapping[str, int] = field(default_factory=dict, hash=False)
    """For a path whose problems may be older than the last run, a snapshot that had none."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Answer:
    """Whether one sighting is there in one tree."""

    presence: Presence
    missing: bool = False
    """With `unknown`: the tree loads, but has no such test."""
    skipped: bool = False
    """With `unknown`: the test, or its file, was skipped, expected to fail or left out."""
    note: str = ""
    """The failure's message if present; the obstacle if unknown."""
    runs: int = 1
    """How many times the check ran. `presence` is the first run's."""
    mixed: bool = False
    """The runs disagreed."""
    reached: Reach = None
    clues: tuple[str, ...] = ()
    """If present: lines on what the check may have been refused."""


@dataclass(frozen=True, slots=True, kw_only=True)
class TestRef:
    """A test, by its key and its id."""

    path: str
    gist: str
    subject: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Trial:
    """How to run the tests of one probe."""

    after: tuple[TestRef, ...] = ()
    """Tests to run first in the same process, in the suite's order. Missing ones are left out."""
    repeats: int = 1
    """Run them up to this many times, each from a fresh state, as far as that is cheap."""
    trace: bool = False
    limit_s: float | None = None
    """A shorter time limit for each test than the configured one."""
