"""The routes that the agents' hooks post to."""

import asyncio
import os
import time
from typing import Annotated

from fastapi import FastAPI, Query, Request, Response

from knockon.api.access import needs
from knockon.api.parts import Parts
from knockon.api.replies import reply
from knockon.client.hook import PROBE_EVENT
from knockon.hosts import claude, codex, gemini
from knockon.hosts.hook import Hook
from knockon.hosts.last_heard import note_heard
from knockon.hosts.payloads import decode
from knockon.runtime.calls.admission import Hold

_SURELY_WAITING_S = 2


def add_hook_routes(app: FastAPI, parts: Parts) -> None:
    for dialect in (claude.Hook, codex.Hook, gemini.Hook):
        _add_route(app, parts, dialect)


def _add_route(app: FastAPI, parts: Parts, dialect: type[Hook]) -> None:
    hooks, host = parts.hooks, dialect.host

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
            note_heard(hooks.runtime.state.folder, host)
        session = await hooks.join(host, payload, run, from_run=from_run)
        if session is None:
            return Response()
        if payload.hook_event_name == "SessionStart" and os.path.isdir(payload.cwd):
            await parts.calls.arrive(session, payload.cwd)
        hold = Hold(host_asks=asks and host != codex.Hook.host, for_s=hold_s, gave_up=gave_up)
        turn = dialect(hooks, payload, session, hold)
        answer = await turn.answer()
        status = 202 if turn.held and hold_s is not None else 200
        return reply(answer, status) if answer else Response()
