"""Routes for plans and adaptations."""

import tempfile
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import FastAPI, Response
from pydantic import Field

from knockon.adaptation.audit import replay
from knockon.adaptation.plans.file.validation import Vetted
from knockon.api.access import needs
from knockon.api.calls import Body
from knockon.api.openapi import gives
from knockon.api.parts import Parts
from knockon.api.replies import Cursor, Limit, Wait, page, reply
from knockon.api.views import plan_view
from knockon.client import answers
from knockon.history.views import adaptation_view
from knockon.runtime.runtime import Runtime
from knockon.threads import in_thread


class CheckBody(Body):
    """A plan's text, and who is to carry out its steps."""

    text: str
    file: str = ""
    driver: Literal["run", "agent"] = "agent"


class PlanBody(CheckBody):
    """A plan to begin, and the process and environment that it runs for."""

    pid: Annotated[int, Field(gt=0, lt=2**31)] | None = None
    env: dict[str, str] | None = None
    afresh: bool = False


class DoneBody(Body):
    """The step that is finished, if not the current one."""

    step: str = ""


class PlanWaitBody(Body):
    """How long to wait for the plan."""

    timeout_s: Annotated[float, Field(ge=0, le=3000)] = 60


class StopBody(Body):
    """Whether the plan may be resumed afterwards, and whether to take back its steps."""

    interrupt: bool = False
    undo: bool = False


def add_plan_routes(app: FastAPI, parts: Parts) -> None:
    runtime, plans, state = parts.runtime, parts.plans, parts.runtime.state
    view = partial(plan_view, runtime, plans.current)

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
        plan = view(plans.current.plan) if opened.plan else None
        resumed = opened.vetted is None
        return reply({"plan": plan, "resumed": resumed, **_check_view(runtime, opened.vetted)})

    @app.get("/v1/plans/{plan}", **needs("read"), **gives(answers.Plan))
    async def show_plan(plan: str, after: Cursor = 0, wait_s: Wait = 0) -> Response:
        """One plan, or `latest`. It waits up to `wait_s` for its `seq` to pass `after`."""
        plans.find(plan)
        await plans.current.changed.until(lambda: plans.current.seq > after, wait_s)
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
        return reply({**view(plans.find("latest")), "caught_up": caught_up})

    @app.post("/v1/plans/latest/stop", **needs("operator"))
    async def stop_plan(body: StopBody) -> Response:
        return reply(view(await plans.stop(interrupt=body.interrupt, undo=body.undo)))

    @app.get("/v1/adaptations", **needs("read"), **gives(answers.Adaptation, paged=True))
    async def adaptations(after: Cursor = 0, limit: Limit = 200) -> Response:
        return reply(page(state.catalog.adaptations(after=after), limit, adaptation_view))

    @app.post("/v1/adaptations/replay", **needs("agent"))
    async def replay_decisions() -> Response:
        """Decide again from the stored log, and list what comes out differently."""
        with tempfile.TemporaryDirectory(dir=runtime.project.scratch) as folder:
            audit = await in_thread(lambda: replay(state.log, state.blobs, Path(folder, "log")))
        return reply(asdict(audit))


def _check_view(runtime: Runtime, vetted: Vetted | None) -> Any:
    if vetted is None:
        return {"valid": True, "faults": [], "warnings": [], "forgotten": [], "order": None}
    view = {
        "valid": vetted.written is not None,
        "faults": list(map(asdict, vetted.faults)),
        "warnings": list(map(asdict, vetted.warnings)),
        "forgotten": list(map(asdict, vetted.forgotten)),
        "order": asdict(vetted.order) if vetted.order else None,
    }
    return runtime.state.redactor.document(view)
