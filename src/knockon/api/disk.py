"""The route that frees space."""

from dataclasses import asdict
from typing import Annotated

from fastapi import FastAPI, Response
from pydantic import Field

from knockon.api.access import needs
from knockon.api.calls import Body
from knockon.api.parts import Parts
from knockon.api.replies import reply
from knockon.schemas.losses import MAX_KEEP_DAYS


class GcBody(Body):
    dry_run: bool = False
    keep_days: Annotated[float, Field(ge=0, le=MAX_KEEP_DAYS)] | None = None


def add_disk_routes(app: FastAPI, parts: Parts) -> None:
    @app.post("/v1/gc", **needs("operator"))
    async def gc(body: GcBody) -> Response:
        """Remove leftovers, and content past the retention or the quota. No event is removed.

        `keep_days` stands in for the setting, this once.
        """
        done = await parts.collector.collect(
            parts.runtime.recorder, dry_run=body.dry_run, keep_days=body.keep_days
        )
        answer = asdict(done)
        del answer["loss"]
        return reply(answer | {"pruned": done.loss.text if done.loss and not done.dry_run else ""})
