"""Routes for predictions and checkpoints."""

import asyncio
from dataclasses import replace
from typing import Annotated, Any

from fastapi import FastAPI, Response
from pydantic import Field

from knockon.api.access import needs
from knockon.api.calls import Body
from knockon.api.openapi import gives
from knockon.api.parts import Parts
from knockon.api.replies import reply
from knockon.client import answers
from knockon.history.views import checkpoint_view, prediction_view
from knockon.schemas.calls import Proposal
from knockon.schemas.records import Choice

MAX_CALLS = 20_000
_BUDGET_S = 30


class CallBody(Body):
    """A shell command, or another tool with its arguments."""

    tool: str = "shell"
    command: str = ""
    cwd: str = ""
    arguments: dict[str, Any] = Field(default_factory=dict)


class PredictionsBody(Body):
    """The calls to predict."""

    calls: Annotated[list[CallBody], Field(max_length=MAX_CALLS)]


class AnswerBody(Body):
    """A person's answer to a checkpoint."""

    answer: Choice
    note: str = ""


def add_checkpoint_routes(app: FastAPI, parts: Parts) -> None:
    runtime = parts.runtime

    @app.post("/v1/predictions", **needs("agent"), **gives(answers.Prediction, paged=True))
    async def predict(body: PredictionsBody) -> Response:
        """What each call would do, taken by itself. Nothing is run or recorded."""
        items = []
        for call in body.calls:
            cwd = str(runtime.state.workspace / call.cwd)
            proposal = replace(Proposal(**dict(call)), cwd=cwd)
            prediction = await parts.calls.predict(proposal, budget_s=_BUDGET_S)
            items.append(prediction_view(prediction))
            await asyncio.sleep(0)
        return reply({"items": items, "next": None})

    @app.post("/v1/checkpoints/{checkpoint}/answer", **needs("operator"))
    async def answer(checkpoint: str, body: AnswerBody) -> Response:
        """`modify` turns the call away with the note; `proceed` and `abort` may carry one too."""
        answered = runtime.checkpoints.answer(checkpoint, body.answer, body.note)
        return reply(checkpoint_view(answered))
