"""The `[adaptation]` table: limits on what plans and sessions may do, and fixers."""

from typing import Literal

from pydantic import Field

from knockon.schemas.observations import Severity
from knockon.schemas.plans import Fixer, Policy
from knockon.schemas.settings.table import Table

_DEFAULT = Policy()


class FixerSettings(Table):
    observer: str = Field(min_length=1)
    rule: str | None = None
    run: str = Field(min_length=1)
    """A shell command. The files with findings are its arguments, `"$@"`."""


class AdaptationSettings(Table):
    undo_at: Severity = _DEFAULT.undo_at
    retries: int = Field(default=_DEFAULT.retries, ge=0)
    revisions: int = Field(default=_DEFAULT.revisions, ge=0)
    rollbacks: int = Field(default=_DEFAULT.rollbacks, ge=0)
    parallel: int = Field(default=_DEFAULT.parallel, ge=1, le=16)
    clean_steps: int = Field(default=_DEFAULT.clean_steps, ge=1)
    trend: int = Field(default=_DEFAULT.trend, ge=2, le=20)
    loop_warn: int = Field(default=_DEFAULT.loop_warn, ge=2, le=50)
    loop_pause: int = Field(default=_DEFAULT.loop_pause, ge=3, le=50)
    poll_s: float = Field(default=_DEFAULT.poll_s, gt=0)
    timeout_s: float = Field(default=1800, gt=0)
    """For one step's command, or one check."""
    quick_s: float = Field(default=2, ge=0)
    """An acceptance command that takes longer than this is run only at the end."""
    fixers: tuple[FixerSettings, ...] = ()

    def policy(self, mode: Literal["observe", "advise", "enforce"]) -> Policy:
        limits = self.model_dump(exclude={"timeout_s", "quick_s", "fixers"})
        fixers = tuple(Fixer(**each.model_dump()) for each in self.fixers)
        return Policy(mode=mode, fixers=fixers, **limits)
