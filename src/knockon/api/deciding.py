"""Routes for predictions and checkpoints."""

import asyncio
from dataclasses import replace
from typing import Annotated, Any

from fastapi import FastAPI, Response
from pydantic import Field

from knockon.api import views
from knockon.api.access import needs
from knockon.api.acting import Body
from knockon.api.reading import Cursor, Limit, page
from knockon.api.replies import reply
from knockon.runtime.runtime import Runtime
from knockon.schemas.proposals import Proposal
from knockon.schemas.records import Choice, number

MAX_CALLS = 20_000
_BUDGET_S = 30


class CallBody(Body):
    tool: str = "shell"
    command: str = ""
    cwd: str = ""
    arguments: dict[str, Any] = Field(default_factory=dict)


class PredictionsBody(Body):
    calls: Annotated[list[CallBody], Field(max_length=MAX_CALLS)]


class AnswerBody(Body):
    answer: Choice
    note: str = ""


def add_deciding_routes(app: FastAPI, runtime: Runtime) -> None:
    catalog = runtime.state.catalog

    @app.post("/v1/predictions", **needs("agent"))
    async def predict(body: PredictionsBody) -> Response:
        """What each call would do, taken by itself. Nothing is run or recorded."""
        items = []
        for call in body.calls:
            cwd = str(runtime.state.workspace / call.cwd)
            proposal = replace(Proposal(**dict(call)), cwd=cwd)
            prediction = await runtime.forecaster.predict(proposal, budget_s=_BUDGET_S)
            items.append(views.prediction_view(prediction))
            await asyncio.sleep(0)
        return reply({"items": items, "next": None})

    @app.get("/v1/checkpoints", **needs("read"))
    async def checkpoints(all: bool = False, after: Cursor = 0, limit: Limit = 200) -> Response:
        """Those that wait for an answer, or with `all` every one, oldest first."""
        live = runtime.checkpoints.live()
        waiting = (c for c in live if c.state == "waiting" and number(c.id) > after)
        records = catalog.checkpoints(after=after) if all else waiting
        return page(records, limit, views.checkpoint_view)

    @app.get("/v1/checkpoints/{checkpoint}", **needs("read"))
    async def checkpoint(checkpoint: str) -> Response:
        return reply(views.checkpoint_view(catalog.checkpoint(checkpoint)))

    @app.post("/v1/checkpoints/{checkpoint}/answer", **needs("operator"))
    async def answer(checkpoint: str, body: AnswerBody) -> Response:
        """`modify` turns the call away with the note; `proceed` and `abort` may carry one too."""
        answered = runtime.checkpoints.answer(checkpoint, body.answer, body.note)
        return reply(views.checkpoint_view(answered))
