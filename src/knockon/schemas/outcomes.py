"""Whether work is verified, why not, and which checks covered each of its files."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

OutcomeName: TypeAlias = Literal["verified", "review", "unverified"]
CheckKind: TypeAlias = Literal["tests", "build", "lint"]
"""What a check shows about a file. Only `tests` and `build` count towards being verified."""
ReasonCode: TypeAlias = Literal[
    "broken", "left-broken", "unfinished", "pending", "check-incomplete", "withheld", "no-check",
    "tests-not-run", "tests-not-loaded", "nothing-passed", "command-failed", "unwatched",
    "left-branch", "conflict", "behaviour-changed", "check-dropped",
]  # fmt: skip
FOR_REVIEW = ("behaviour-changed", "check-dropped")
"""The reasons that are for a person to judge. Any other makes the work unverified."""


@dataclass(frozen=True, slots=True, kw_only=True)
class OutcomeReason:
    """One thing that is broken, unchecked or for review. Each list holds only its first few."""

    code: ReasonCode
    text: str
    """The cause and the remedy."""
    paths: tuple[str, ...] = ()
    findings: tuple[str, ...] = ()
    observer: str = ""
    test: str = ""
    """For review, the id that the test had before the work; a file's path stands for many."""
    old: str = ""
    """What that test asked for."""
    new: str = ""
    """What is asked for instead, or what the code now gives. Empty if nothing is."""
    answer: str = ""
    """What the agent said about it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ChangedFile:
    """A file that the work changed, and the checks that covered it on the final tree."""

    path: str
    checks: tuple[str, ...] = ()
    unchecked: bool = False
    """It needs a build or tests, and none of `checks` is one."""
    untested_lines: tuple[int, ...] = ()
    """The first few changed lines that no test runs. They do not change the outcome."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Assessment:
    """The outcome of some work, with what it rests on."""

    reasons: tuple[OutcomeReason, ...] = ()
    files: tuple[ChangedFile, ...] = ()
    answer: str = ""
    """What the agent said when it stopped with the work unverified."""

    @property
    def outcome(self) -> OutcomeName:
        if any(reason.code not in FOR_REVIEW for reason in self.reasons):
            return "unverified"
        return "review" if self.reasons else "verified"
