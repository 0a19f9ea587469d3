"""Routes for tool calls and sessions, and for waiting on, reporting and accepting findings."""

from typing import Annotated, Any, Literal

from fastapi import FastAPI, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from knockon.api import views
from knockon.api.access import needs, require
from knockon.api.parts import Parts
from knockon.api.replies import reply
from knockon.api.shortcut import add_shortcut
from knockon.runtime.calls.admission import Hold
from knockon.runtime.recording.actions import Call, Outcome
from knockon.schemas.observations import Severity
from knockon.schemas.records import Session
from knockon.schemas.reports import Report, ReportBody

Seconds = Annotated[float, Field(ge=0)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class SessionBody(Body):
    host: Literal["run", "exec", "python", "mcp"]
    key: str
    run: str = ""
    pid: int | None = None
    intent: str = ""
    unattended: bool = False
    fail_on: Severity = "low"


class BeginBody(Body):
    session: SessionBody
    tool: str
    call: str = ""
    input: str = ""
    intent: str = ""
    paths: Annotated[tuple[str, ...], Field(max_length=1000)] | None = None
    pid: int | None = None
    within: str | None = None
    command: str = ""
    cwd: str = ""
    arguments: dict[str, Any] = Field(default_factory=dict)
    twin: str | None = None
    hold_s: Seconds | None = None


class EndBody(Body):
    result: Literal["ok", "failed", "unknown"] = "ok"
    exit_code: int | None = None
    output: str = ""
    duration_s: Seconds | None = None
    cpu_s: Seconds | None = None
    max_rss_mb: float | None = None
    tokens: Annotated[int, Field(ge=0, le=10**12)] | None = None
    wait_s: Seconds | None = None


class WaitBody(Body):
    timeout_s: Seconds | None = None
    afresh: bool = False
    advice: bool = True


class ObservationBody(ReportBody):
    wait_s: Seconds = 0


class AcceptBody(Body):
    finding: str
    note: str


def add_call_routes(app: FastAPI, parts: Parts) -> None:
    runtime, calls, state = parts.runtime, parts.calls, parts.runtime.state

    async def join(body: SessionBody) -> Session:
        return await runtime.sessions.join(
            **dict(body) | {"intent": state.redactor.summary(body.intent, 500)}
        )

    @add_shortcut(app, "/v1/actions", "agent")
    async def begin_action(body: BeginBody, request: Request) -> Response:
        """Call it before the tool runs, and run that only on a 200.

        Repeating a `call` returns the same action. With `hold_s` 0, a call that needs a person
        gets a 409 at once, and may be sent again to wait for the answer.
        """
        fields = dict(body)
        twin, hold_s = fields.pop("twin"), fields.pop("hold_s")
        del fields["session"]
        call = Call(**fields)
        if twin is not None and (hooked := await calls.twin(twin, call)):
            return reply({"id": None, "session": hooked.session, "twin": hooked.id})
        session = await join(body.session)
        admission = await calls.begin(
            session, call, Hold(for_s=hold_s, gave_up=request.is_disconnected)
        )
        if admission.action:
            runtime.feedback.remember(session.id, admission.text)
            return reply({"id": admission.action.id, "session": session.id})
        refusal = {
            "error": admission.text,
            "checkpoint": admission.checkpoint and views.checkpoint_view(admission.checkpoint),
            "wait_s": admission.wait_s,
        }
        return reply(refusal, 409 if admission.wait_s else 403)

    @add_shortcut(app, "/v1/actions/{action}/end", "agent")
    async def end_action(action: str, body: EndBody) -> Response:
        fields = dict(body)
        wait_s = fields.pop("wait_s")
        ended = await calls.end(action, Outcome(**fields), wait_s=wait_s)
        return reply(
            {"action": views.action_view(runtime, ended.action), "feedback": ended.feedback}
        )

    @app.post("/v1/sessions", **needs("agent"))
    async def begin_session(body: SessionBody) -> Response:
        return reply(views.session_view(await join(body)))

    @app.post("/v1/sessions/{session}/end", **needs("agent"))
    async def end_session(session: str) -> Response:
        return reply(views.session_view(await runtime.sessions.end(state.catalog.session(session))))

    @app.post("/v1/sessions/{session}/finish", **needs("agent"))
    async def finish_session(session: str) -> Response:
        """Its agent has done its work. In enforce mode, regressions are undone as at a stop."""
        await runtime.refresher.refresh(full=True)
        return reply(
            {"feedback": await parts.session_policy.finish(state.catalog.session(session))}
        )

    @app.post("/v1/wait", **needs("agent"))
    async def wait(body: WaitBody) -> Response:
        """Wait for the observers to catch up. With `afresh` they trust no earlier result.

        Without `advice`, those that only advise are not waited for.
        """
        await runtime.refresher.refresh(full=True)
        if body.afresh:
            runtime.scheduler.recheck()
        caught_up = await runtime.scheduler.wait(body.timeout_s, advice=body.advice)
        await runtime.reviewer.catch_up()
        return reply({"caught_up": caught_up, "observers": views.observers_view(runtime)})

    @app.post("/v1/observations", **needs("agent"))
    async def observe(body: ObservationBody, request: Request) -> Response:
        """Attribute a failure that was seen elsewhere. Only an operator may name a `command`.

        The answer waits up to `wait_s` for replay's verdict.
        """
        if body.command:
            require(request, "operator")
        await runtime.refresher.refresh()
        fields = dict(body)
        wait_s = fields.pop("wait_s")
        finding = await runtime.reports.receive(Report(**fields))
        if not finding.replayed:
            await runtime.scheduler.wait_for_reports(wait_s)
        return reply(views.finding_view(state.catalog.finding(finding.id)))

    @app.post("/v1/acceptances", **needs("operator"))
    async def accept(body: AcceptBody) -> Response:
        finding = views.find_finding(runtime, body.finding)
        return reply(views.finding_view(runtime.findings.accept(finding, body.note)))
