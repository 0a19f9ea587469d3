"""Routes for tool calls and sessions, and for waiting on, reporting and accepting findings."""

from typing import Annotated, Any, Literal

from fastapi import FastAPI, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from knockon.api import views
from knockon.api.access import needs, require
from knockon.api.openapi import gives
from knockon.api.parts import Parts
from knockon.api.replies import reply
from knockon.client import answers
from knockon.errors import KnockonError
from knockon.history.views import checkpoint_view, finding_view, session_view
from knockon.runtime.calls.admission import Hold
from knockon.runtime.recording.actions import Call, Outcome
from knockon.schemas.observations import Severity
from knockon.schemas.records import Session
from knockon.schemas.reports import Report, ReportBody

Seconds = Annotated[float, Field(ge=0)]


class Body(BaseModel):
    """A request's JSON body, in which an unknown field is refused."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class SessionBody(Body):
    """A session, which is known by its `host` and `key`."""

    host: Literal["run", "exec", "python", "mcp"]
    key: str
    run: str = ""
    pid: int | None = None
    intent: str = ""
    unattended: bool = False
    fail_on: Severity = "low"
    fail_on_review: bool = False


class BeginBody(Body):
    """A tool call that is about to run."""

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
    """How a tool call went, and how long to wait for feedback on it."""

    result: Literal["ok", "failed", "unknown"] = "ok"
    exit_code: int | None = None
    output: str = ""
    duration_s: Seconds | None = None
    cpu_s: Seconds | None = None
    max_rss_mb: float | None = None
    tokens: Annotated[int, Field(ge=0, le=10**12)] | None = None
    wait_s: Seconds | None = None


class StopBody(Body):
    """The message with which an agent is about to stop."""

    message: str = ""


class AnswerBody(Body):
    """Why the agent changed what tests expect, or leaves findings open."""

    text: str
    test: str = ""
    session: str = ""


class WaitBody(Body):
    """What to wait for, and how long."""

    timeout_s: Seconds | None = None
    afresh: bool = False
    advice: bool = True
    session: str | None = None


class ObservationBody(ReportBody):
    """A failure that was seen elsewhere, and how long to wait for replay's verdict."""

    wait_s: Seconds = 0


class NoteBody(Body):
    """Why something is accepted."""

    note: str


class AcceptBody(Body):
    """A finding that is intended, and why."""

    finding: str
    note: str


def add_call_routes(app: FastAPI, parts: Parts) -> None:
    runtime, calls, state = parts.runtime, parts.calls, parts.runtime.state

    async def join(body: SessionBody) -> Session:
        fields = vars(body) | {"intent": state.redactor.summary(body.intent, 500)}
        return await runtime.sessions.join(**fields)

    @app.post("/v1/actions", **needs("agent"))
    async def begin_action(body: BeginBody, request: Request) -> Response:
        """Call it before the tool runs, and run that only on a 200.

        Repeating a `call` returns the same action. With `hold_s` 0, a call that needs a person
        gets a 409 at once, and may be sent again to wait for the answer.
        """
        fields = vars(body).copy()
        twin, hold_s = fields.pop("twin"), fields.pop("hold_s")
        del fields["session"]
        call = Call(**fields)
        hooked = None if twin is None else await calls.hooked_action(twin, call)
        if hooked:
            return reply({"id": None, "session": hooked.session, "twin": hooked.id})
        session = await join(body.session)
        hold = Hold(for_s=hold_s, gave_up=request.is_disconnected)
        admission = await calls.begin(session, call, hold)
        if admission.action:
            runtime.feedback.remember(session.id, admission.text)
            return reply({"id": admission.action.id, "session": session.id})
        checkpoint = checkpoint_view(admission.checkpoint) if admission.checkpoint else None
        refusal = {"error": admission.text, "checkpoint": checkpoint, "wait_s": admission.wait_s}
        return reply(refusal, 409 if admission.wait_s else 403)

    @app.post("/v1/actions/{action}/end", **needs("agent"))
    async def end_action(action: str, body: EndBody) -> Response:
        fields = vars(body).copy()
        wait_s = fields.pop("wait_s")
        ended = await calls.end(action, Outcome(**fields), wait_s=wait_s)
        view = views.action_view(runtime, ended.action)
        return reply({"action": view, "feedback": ended.feedback})

    @app.post("/v1/sessions", **needs("agent"), **gives(answers.Session))
    async def begin_session(body: SessionBody) -> Response:
        return reply(session_view(await join(body)))

    @app.post("/v1/sessions/{session}/end", **needs("agent"), **gives(answers.Session))
    async def end_session(session: str) -> Response:
        return reply(session_view(await runtime.sessions.end(state.catalog.session(session))))

    @app.post("/v1/sessions/{session}/stop", **needs("agent"))
    async def stop_session(session: str, body: StopBody) -> Response:
        """Its agent is about to stop, as a stop hook would say. It goes on if there is `feedback`.

        `message` is kept if it answers a question or a send-back.
        """
        named = state.catalog.session(session)
        if named.ended is not None:
            raise KnockonError(f"{named.id} has ended. Report its stop before its end.")
        return reply({"feedback": await calls.stop(named, body.message)})

    @app.post("/v1/answers", **needs("agent"), **gives(answers.Session))
    async def answer(body: AnswerBody) -> Response:
        """Keep the agent's answer for the reviewer: about `test`, or else all that is unanswered.

        `session` is needed only where several have something to answer.
        """
        named = state.catalog.session(body.session) if body.session else None
        return reply(session_view(calls.questions.answer(body.text, test=body.test, session=named)))

    @app.post("/v1/sessions/{session}/finish", **needs("agent"))
    async def finish_session(session: str) -> Response:
        """Its agent has done its work. In enforce mode, regressions are undone as at a stop."""
        await runtime.refresher.refresh(full=True)
        feedback = await calls.finish(state.catalog.session(session))
        return reply({"feedback": feedback})

    @app.post("/v1/sessions/{session}/accept", **needs("operator"), **gives(answers.Session))
    async def accept_session(session: str, body: NoteBody) -> Response:
        """Later runs and checks no longer answer for what it left unchecked. Findings stay."""
        accepted = runtime.sessions.accept(state.catalog.session(session), body.note)
        return reply(session_view(accepted))

    @app.post("/v1/wait", **needs("agent"))
    async def wait(body: WaitBody) -> Response:
        """Wait for the observers to catch up. With `afresh` they trust no earlier result.

        Without `advice`, those that only advise are not waited for. With `session`, so are those
        of the other worktrees that it has been in.
        """
        await runtime.refresher.refresh(full=True)
        if body.afresh:
            runtime.scheduler.recheck()
        caught_up = await runtime.scheduler.wait(body.timeout_s, advice=body.advice)
        if body.session:
            session = state.catalog.session(body.session)
            caught_up &= await parts.visits.wait(session, body.timeout_s, advice=body.advice)
        await runtime.reviewer.catch_up()
        return reply({"caught_up": caught_up, "observers": views.observers_view(runtime)})

    @app.post("/v1/observations", **needs("agent"), **gives(answers.Finding))
    async def observe(body: ObservationBody, request: Request) -> Response:
        """Attribute a failure that was seen elsewhere. Only an operator may name a `command`.

        The answer waits up to `wait_s` for replay's verdict.
        """
        if body.command:
            require(request, "operator")
        await runtime.refresher.refresh()
        fields = vars(body).copy()
        wait_s = fields.pop("wait_s")
        finding = await runtime.reports.receive(Report(**fields))
        if not finding.replayed:
            await runtime.scheduler.wait_for_reports(wait_s)
        return reply(finding_view(state.catalog.finding(finding.id)))

    @app.post("/v1/acceptances", **needs("operator"), **gives(answers.Finding))
    async def accept(body: AcceptBody) -> Response:
        finding = views.find_finding(runtime, body.finding)
        return reply(finding_view(runtime.findings.accept(finding, body.note)))
