"""The query parameters of the history routes."""

import re
from datetime import UTC, datetime
from typing import Annotated, Literal

from fastapi import HTTPException
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from knockon.history.index.build_tallies import Bucket
from knockon.history.index.query_selecting import Query
from knockon.schemas.observations import Severity
from knockon.schemas.records import FindingState, Verdict

Workspace = Annotated[str, Field(description="A workspace's name, or a store's id")]
After = Annotated[str, Field(description="The last page's `next`")]
Limit = Annotated[int, Field(ge=1, le=1000)]
Time = Annotated[str, Field(description="ISO 8601; UTC unless it has an offset")]

_NUMBER: TypeAdapter[int] = TypeAdapter(Annotated[int, Field(ge=0, lt=2**62)])
_CURSOR = re.compile(r"now|.+:[acfp][0-9]{1,15}|[0-9]+(-[0-9]+)+")


def cursor_from(text: str) -> int | str:
    try:
        return _NUMBER.validate_python(text)
    except ValidationError:
        if len(text) < 1000 and _CURSOR.fullmatch(text):
            return text
    raise HTTPException(
        422,
        f"Bad request. query.after: {text[:200]!r} is not a cursor. "
        "Pass the last page's `next`, or leave it out to start.",
    )


def period_from(since: str, until: str) -> tuple[float | None, float | None]:
    first, end = _time_from("since", since), _time_from("until", until)
    if first is not None and end is not None and first > end:
        raise HTTPException(422, "Bad request. `since` is after `until`. Swap them.")
    return first, end


def _time_from(name: str, text: str) -> float | None:
    if not text:
        return None
    try:
        # An offset's plus sign arrives as a space unless it was escaped.
        time = datetime.fromisoformat(re.sub(r"(:[0-9.]+) (\d\d:?\d\d)$", r"\1+\2", text[:100]))
    except ValueError:
        raise HTTPException(
            422,
            f"Bad request. query.{name}: {text[:200]!r} is not a time. "
            "Write it in ISO 8601, such as 2026-03-01 or 2026-03-01T14:30:00Z.",
        ) from None
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


class Listing(BaseModel):
    workspace: Workspace = ""
    since: Time = ""
    until: Time = ""
    order: Literal["oldest", "newest"] = "oldest"
    after: After = "0"
    limit: Limit = 200

    def query(self) -> Query:
        fields = self.model_dump(exclude={"since", "until", "order", "after"}, exclude_none=True)
        since, until = period_from(self.since, self.until)
        after, newest = cursor_from(self.after), self.order == "newest"
        return Query(**fields, since=since, until=until, after=after, newest_first=newest)


class PlanFilters(Listing):
    limit: Limit = 50


class CheckpointFilters(Listing):
    all: bool = False


class ActionFilters(Listing):
    session: Annotated[str, Field(description="With the sessions under it")] = ""
    path: Annotated[str, Field(description="A file or a folder", max_length=4096)] = ""


class FindingFilters(ActionFilters):
    observer: Annotated[str, Field(max_length=4096)] = ""
    severity: Severity | None = None
    verdict: Verdict | None = None
    state: FindingState | None = None
    all: bool = False


class AttributionFilters(FindingFilters):
    """A filter that is not known is refused, since ignoring it would give a wrong answer."""

    model_config = ConfigDict(extra="forbid")

    all: bool = True


class StatsFilters(BaseModel):
    model_config = ConfigDict(extra="forbid")

    bucket: Bucket = "day"
    since: Time = ""
    until: Time = ""
    workspace: Workspace = ""
