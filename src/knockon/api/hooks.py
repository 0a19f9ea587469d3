"""The routes that the agents' hooks post to."""

import asyncio
import time
from typing import Annotated

from fastapi import FastAPI, Query, Request, Response

from knockon.api.access import needs
from knockon.api.replies import reply
from knockon.client.hook import PROBE_EVENT
from knockon.hosts import claude, codex, gemini
from knockon.hosts.hook import Begun, Hook, note_heard
from knockon.hosts.payloads import decode
from knockon.hosts.tokens import Meter
from knockon.processes.liveness import is_alive
from knockon.runtime.runtime import Runtime
from knockon.schemas.observations import fingerprint

_SURELY_WAITING_S = 2


def add_hook_routes(app: FastAPI, runtime: Runtime) -> None:
    begun: dict[str, Begun] = {}
    for dialect in (claude.Hook, codex.Hook, gemini.Hook):
        _add_route(app, runtime, dialect, begun)


def _add_route(
    app: FastAPI, runtime: Runtime, dialect: type[Hook], begun: dict[str, Begun]
) -> None:
    host, meter = dialect.host, Meter()
    # A run in an attached project has every event twice, and only the run's own hooks count.
    hooked_by: dict[str, str] = {}

    def is_under_way(run: str | None) -> bool:
        session = runtime.state.catalog.session(run) if run else None
        return session is not None and session.ended is None and is_alive(session.pid)

    @app.post(f"/v1/hooks/{host}", name=f"{host}_hook", **needs("agent"))
    async def hook(
        request: Request,
        run: str = "",
        from_run: bool = False,
        sent: float | None = None,
        asks: bool = False,
        hold_s: Annotated[float | None, Query(ge=0, allow_inf_nan=False)] = None,
    ) -> Response:
        """One of the host's hook payloads. The body of the answer is the hook's output.

        With `asks`, a checkpoint may be put to the host's own prompt. Otherwise the call is held,
        for at most `hold_s`. If that is given and nobody answers, the denial has the status 202.
        """

        async def gave_up() -> bool:
            if sent is None or time.time() - sent < _SURELY_WAITING_S:
                return False
            # The loop has to notice that the socket was closed, before the call's end overtakes it.
            for pause_s in (0, 0, 0, 0.05):
                await asyncio.sleep(pause_s)
                if await request.is_disconnected():
                    return True
            return False

        payload = decode(await request.body())
        if payload.hook_event_name == PROBE_EVENT:
            return reply({"systemMessage": payload.session_id[:100]})
        if not run:
            note_heard(runtime.state.folder, host)
        conversation = fingerprint(payload.session_id)
        if not from_run and is_under_way(hooked_by.get(conversation)):
            return Response()
        session = await runtime.sessions.join(host, payload.session_id, run=run)
        if from_run and session.parent:
            hooked_by[conversation] = session.parent
        asks = asks and host != codex.HOST
        turn = dialect(
            runtime, payload, session, gave_up, asks=asks, hold_s=hold_s, begun=begun, meter=meter
        )
        answer = await turn.answer()
        status = 202 if turn.held and hold_s is not None else 200
        return reply(answer, status) if answer else Response()
