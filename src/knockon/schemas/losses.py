"""The limits on the state folder, and the record of protection that was lost."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from pydantic import Field

from knockon.schemas.settings.table import Table

DEFAULT_QUOTA_GB = 10
MAX_KEEP_DAYS = 36_500

LossCause: TypeAlias = Literal["quota", "retention", "gc", "outage"]


class DiskSettings(Table):
    """`[disk]`: limits on the state folder."""

    quota_gb: float | None = Field(default=None, gt=0, le=10**6)
    """By default 10, on top of whatever a release without a quota had stored."""
    keep_days: float | None = Field(default=None, gt=0, le=MAX_KEEP_DAYS)
    """Older content is pruned. By default age alone prunes nothing."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Loss:
    """Notice that content was pruned, or could not be recorded."""

    cause: LossCause
    snapshot: int
    """After pruning, the oldest tree that is still whole. After an outage, the first one since."""
    overwritten: int = 0
    """What the actions after this snapshot deleted or overwrote is still kept."""
    actions: int = 0
    """How many could be undone before the pruning, and cannot now."""
    time: float
    text: str
