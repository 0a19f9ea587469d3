"""Routes for plans and adaptations."""

import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from fastapi import FastAPI, Query, Response
from pydantic import Field

from knockon.adaptation.audit import replay
from knockon.adaptation.plans.file.validation import Vetted
from knockon.api.access import needs
from knockon.api.calls import Body
from knockon.api.parts import Parts
from knockon.api.replies import reply
from knockon.api.status import Cursor, Limit, page
from knockon.api.views import Json, adaptation_view, plan_view
from knockon.runtime.runtime import Runtime
from knockon.schemas.plans import Plan
from knockon.threads import in_thread


class CheckBody(Body):
    text: str
    file: str = ""
    driver: Literal["run", "agent"] = "agent"


class PlanBody(CheckBody):
    pid: Annotated[int, Field(gt=0, lt=2**31)] | None = None
    env: dict[str, str] | None = None
    afresh: bool = False


class DoneBody(Body):
    step: str = ""


class PlanWaitBody(Body):
    timeout_s: Annotated[float, Field(ge=0, le=3000)] = 60


class StopBody(Body):
    interrupt: bool = False
    undo: bool = False


def add_plan_routes(app: FastAPI, parts: Parts) -> None:
    runtime, plans, state = parts.runtime, parts.plans, parts.runtime.state

    def view(plan: Plan) -> Json:
        return plan_view(runtime, plans.current, plan)

    @app.post("/v1/plans/check", **needs("agent"))
    async def check_plan(body: CheckBody) -> Response:
        """Validate a plan against the workspace. Nothing is run."""
        return reply(_check_view(runtime, await plans.check(body.text, body.driver)))

    @app.post("/v1/plans", **needs("operator"))
    async def open_plan(body: PlanBody) -> Response:
        """Begin a plan, or resume it. With faults, `plan` is null and nothing runs."""
        opened = await plans.open(
            body.text,
            body.driver,
            file=body.file,
            pid=body.pid,
            environ=body.env,
            afresh=body.afresh,
        )
        if opened.plan and body.driver == "agent":  # So that the briefing has the first step.
            await plans.plan_loop.rest(state.config.wait_s)
        found = {"plan": opened.plan and view(plans.current.plan), "resumed": opened.vetted is None}
        return reply(found | _check_view(runtime, opened.vetted))

    @app.get("/v1/plans/{plan}", **needs("read"))
    async def show_plan(
        plan: str, after: Cursor = 0, wait_s: Annotated[float, Query(ge=0, le=60)] = 0
    ) -> Response:
        """One plan, or `latest`. It waits up to `wait_s` for its `seq` to pass `after`."""
        plans.find(plan)
        await plans.current.pulse.until(lambda: plans.current.seq > after, wait_s)
        return reply(view(plans.find(plan)))

    @app.post("/v1/plans/latest/done", **needs("agent"))
    async def finish_step(body: DoneBody) -> Response:
        await runtime.refresher.refresh()
        done, text = await plans.policy.declare_done(body.step)
        return reply({"done": done, "text": text, "plan": view(plans.current.plan)})

    @app.post("/v1/plans/latest/wait", **needs("agent"))
    async def wait_for_plan(body: PlanWaitBody) -> Response:
        """Wait until the plan can go no further without an agent or a person."""
        await runtime.refresher.refresh()
        plans.plan_loop.wake()
        caught_up = await plans.plan_loop.rest(body.timeout_s, wholly=True)
        return reply(view(plans.find("latest")) | {"caught_up": caught_up})

    @app.post("/v1/plans/latest/stop", **needs("operator"))
    async def stop_plan(body: StopBody) -> Response:
        return reply(view(await plans.stop(interrupt=body.interrupt, undo=body.undo)))

    @app.get("/v1/adaptations", **needs("read"))
    async def adaptations(after: Cursor = 0, limit: Limit = 200) -> Response:
        return page(state.catalog.adaptations(after=after), limit, adaptation_view)

    @app.post("/v1/adaptations/replay", **needs("agent"))
    async def replay_decisions() -> Response:
        """Decide again from the stored log, and list what comes out differently."""
        with tempfile.TemporaryDirectory(dir=runtime.project.scratch) as folder:
            audit = await in_thread(lambda: replay(state.log, state.blobs, Path(folder, "log")))
        return reply(asdict(audit))


def _check_view(runtime: Runtime, vetted: Vetted | None) -> Json:
    if vetted is None:
        return {"valid": True, "faults": [], "warnings": [], "forgotten": [], "order": None}
    found: Json = runtime.state.redactor.document(
        {
            "valid": vetted.written is not None,
            "faults": list(map(asdict, vetted.faults)),
            "warnings": list(map(asdict, vetted.warnings)),
            "forgotten": list(map(asdict, vetted.forgotten)),
            "order": vetted.order and asdict(vetted.order),
        }
    )
    return found
