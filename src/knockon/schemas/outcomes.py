"""Whether work is verified, why not, and which checks covered each of its files."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

OutcomeName: TypeAlias = Literal["verified", "unverified"]
CheckKind: TypeAlias = Literal["tests", "build", "lint"]
"""What a check shows about a file. Only `tests` and `build` count towards being verified."""
ReasonCode: TypeAlias = Literal[
    "broken", "left-broken", "unfinished", "pending", "check-incomplete", "withheld", "no-check",
    "tests-not-run", "tests-not-loaded", "nothing-passed", "command-failed", "unwatched",
    "left-branch", "conflict",
]  # fmt: skip


@dataclass(frozen=True, slots=True, kw_only=True)
class OutcomeReason:
    """One thing that is broken or unchecked. Each list holds only its first few."""

    code: ReasonCode
    text: str
    """The cause and the remedy."""
    paths: tuple[str, ...] = ()
    findings: tuple[str, ...] = ()
    observer: str = ""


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

    @property
    def outcome(self) -> OutcomeName:
        if self.reasons:
            return "unverified"
        return "verified"
