"""A failure that is reported from outside, as HTTP and MQTT both take it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from knockon.errors import KnockonError
from knockon.schemas.observations import Severity

MAX_TEXT_CHARS = 1_000_000


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    """What somebody knows of a failure."""

    traceback: str = ""
    paths: Sequence[str] = ()
    command: str = ""
    message: str = ""
    severity: Severity = "high"
    revision: str = ""
    """The commit that was running when it failed."""
    last_good: str = ""
    observer: str = ""
    """The reporter's own name."""
    rule: str = ""
    path: str = ""
    """The file that it is in; `paths` are others that are involved."""
    line: int | None = None

    def check(self) -> None:
        if not (self.traceback.strip() or self.path or self.paths or self.command.strip()):
            raise KnockonError(
                "There is nothing to attribute. Give a traceback, paths or a command."
            )
        if max(map(len, (self.traceback, self.command, self.path, *self.paths))) > MAX_TEXT_CHARS:
            raise KnockonError(f"The report is over {MAX_TEXT_CHARS:,} characters. Send its end.")
        if self.last_good and not self.revision:
            raise KnockonError("A last good revision needs the one that failed. Give that too.")
        if self.command and self.revision:
            raise KnockonError(
                "A command is replayed on the workspace as it is now, so it takes no revision. "
                "Give the command, or the revision and a traceback."
            )


class ReportBody(BaseModel):
    """A `Report` as it arrives in JSON, with the limits on its fields."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    traceback: str = ""
    paths: Annotated[tuple[str, ...], Field(max_length=1000)] = ()
    command: str = ""
    message: str = ""
    severity: Severity = "high"
    revision: Annotated[str, Field(max_length=250)] = ""
    last_good: Annotated[str, Field(max_length=250)] = ""
    observer: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{0,64}$")] = ""
    rule: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:@/-]{0,128}$")] = ""
    path: str = ""
    line: Annotated[int, Field(ge=1, lt=2**31)] | None = None
