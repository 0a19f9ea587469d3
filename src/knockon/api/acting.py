"""Routes that record, check, undo or accept."""

import asyncio
import time
from typing import Annotated, Literal

from fastapi import FastAPI, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from knockon.api import views
from knockon.api.access import needs, require
from knockon.api.replies import reply
from knockon.hosts import claude
from knockon.runtime.actions import Call, Outcome
from knockon.runtime.intake import Report
from knockon.runtime.ownership import shown_paths
from knockon.runtime.runtime import Runtime
from knockon.schemas.events import plain
from knockon.schemas.records import Session
from knockon.schemas.sightings import Severity
from knockon.workspace.diffs import unified

Seconds = Annotated[float, Field(ge=0)]
_SURELY_WAITING_S = 2


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class SessionBody(_Body):
    host: Literal["run", "exec", "python"]
    key: str
    run: str = ""
    pid: int | None = None
    intent: str = ""
    unattended: bool = False
    fail_on: Severity = "low"


class BeginBody(_Body):
    session: SessionBody
    tool: str
    call: str = ""
    input: str = ""
    intent: str = ""
    paths: Annotated[tuple[str, ...], Field(max_length=1000)] | None = None
    pid: int | None = None
    within: str | None = None


class EndBody(_Body):
    result: Literal["ok", "failed"] = "ok"
    exit_code: int | None = None
    output: str = ""
    duration_s: Seconds | None = None
    cpu_s: Seconds | None = None
    max_rss_mb: float | None = None
    wait_s: Seconds | None = None


class UndoBody(_Body):
    dry_run: bool = False
    force: bool = False


class WaitBody(_Body):
    timeout_s: Seconds | None = None
    afresh: bool = False


class ObservationBody(_Body):
    traceback: str = ""
    paths: Annotated[tuple[str, ...], Field(max_length=1000)] = ()
    command: str = ""
    message: str = ""
    severity: Severity = "high"
    wait_s: Seconds = 0


class AcceptBody(_Body):
    finding: str
    note: str


def add_acting_routes(app: FastAPI, runtime: Runtime) -> None:
    state = runtime.state

    async def join(body: SessionBody) -> Session:
        return await runtime.sessions.join(
            **dict(body) | {"intent": state.redactor.summary(body.intent, 500)}
        )

    @app.post("/v1/actions", **needs("agent"))
    async def begin_action(body: BeginBody) -> Response:
        """Call it before the tool runs. Repeating a `call` returns the same action."""
        fields = dict(body)
        action = await runtime.actions.begin(await join(fields.pop("session")), Call(**fields))
        return reply({"id": action.id, "session": action.session})

    @app.post("/v1/actions/{action}/end", **needs("agent"))
    async def end_action(action: str, body: EndBody) -> Response:
        fields = dict(body)
        wait_s = fields.pop("wait_s")
        ended = await runtime.actions.end(action, Outcome(**fields))
        feedback = await runtime.messenger.after(ended, wait_s)
        return reply({"action": views.action_view(runtime, ended), "feedback": feedback})

    @app.post("/v1/hooks/claude", **needs("agent"))
    async def claude_hook(request: Request, run: str = "", sent: float | None = None) -> Response:
        """One of Claude Code's hook payloads. The body of the answer is the hook's output."""

        async def gave_up() -> bool:
            if sent is None or time.time() - sent < _SURELY_WAITING_S:
                return False
            await asyncio.sleep(0.05)  # The loop has to notice that the socket was closed.
            return await request.is_disconnected()

        payload = claude.decode(await request.body())
        session = await runtime.sessions.join(claude.HOST, payload.session_id, run=run)
        answer = await claude.Hook(runtime, payload, session, gave_up).answer()
        return reply(answer) if answer else Response()

    @app.post("/v1/sessions", **needs("agent"))
    async def begin_session(body: SessionBody) -> Response:
        return reply(views.session_view(await join(body)))

    @app.post("/v1/sessions/{session}/end", **needs("agent"))
    async def end_session(session: str) -> Response:
        return reply(views.session_view(await runtime.sessions.end(state.catalog.session(session))))

    @app.post("/v1/actions/{action}/undo", **needs("agent"))
    async def undo(action: str, body: UndoBody) -> Response:
        """With a `refusal`, nothing was written."""
        undone = await runtime.undoer.undo(action, dry_run=body.dry_run, force=body.force)
        return reply(
            {
                "undoes": undone.target.id,
                "id": undone.action.id if undone.action else None,
                "dry_run": body.dry_run,
                "refusal": undone.refusal,
                "conflicts": [plain(conflict) for conflict in undone.conflicts],
                "changed": shown_paths(undone.changes),
                "kept": [plain(each) for each in undone.kept],
                "packages": undone.target.packages,
                "diff": state.redactor.text(unified(undone.changes, state.blobs)),
            }
        )

    @app.post("/v1/wait", **needs("agent"))
    async def wait(body: WaitBody) -> Response:
        """Wait for the observers to catch up. With `afresh` they trust no earlier result."""
        await runtime.refresh(full=True)
        if body.afresh:
            runtime.scheduler.recheck()
        caught_up = await runtime.scheduler.wait(body.timeout_s)
        return reply({"caught_up": caught_up, "observers": views.observers_view(runtime)})

    @app.post("/v1/observations", **needs("agent"))
    async def observe(body: ObservationBody, request: Request) -> Response:
        """Attribute a failure that was seen elsewhere. Only an operator may name a `command`.

        The answer waits up to `wait_s` for replay's verdict.
        """
        if body.command:
            require(request, "operator")
        await runtime.refresh()
        fields = dict(body)
        wait_s = fields.pop("wait_s")
        finding = await runtime.intake.receive(Report(**fields))
        if not finding.replayed:
            await runtime.scheduler.wait_for_reports(wait_s)
        return reply(views.finding_view(state.catalog.finding(finding.id)))

    @app.post("/v1/acceptances", **needs("operator"))
    async def accept(body: AcceptBody) -> Response:
        finding = views.find_finding(runtime, body.finding)
        return reply(views.finding_view(runtime.findings.accept(finding, body.note)))
