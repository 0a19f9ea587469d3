"""Routes by which a worktree comes under the daemon of its repository's workspace."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import get_args

from fastapi import FastAPI, Response

from knockon.api.access import needs
from knockon.api.calls import Body
from knockon.api.parts import Parts
from knockon.api.replies import reply
from knockon.errors import KnockonError
from knockon.history.views import checkpoint_view
from knockon.processes.lifetime import Lifetime
from knockon.processes.liveness import is_alive
from knockon.schemas.missions import MISSION
from knockon.schemas.observations import fingerprint
from knockon.schemas.settings.root import Mode
from knockon.workspace.git.worktrees import in_main_worktree


class WorktreeBody(Body):
    """A folder in which a program that a run started is about to act."""

    folder: str
    run: str


class HandoverBody(Body):
    """The mode of the daemon that would take over."""

    mode: Mode


def add_worktree_routes(
    app: FastAPI, parts: Parts, lifetime: Lifetime, url: Callable[[], str | None]
) -> None:
    state = parts.runtime.state

    @app.post("/v1/worktrees", include_in_schema=False, **needs("agent"))
    async def enter(body: WorktreeBody) -> Response:
        """Watch the folder for the run, if it is another worktree of this repository."""
        run, path = state.catalog.session_by_key("run", fingerprint(body.run)), Path(body.folder)
        if run and run.ended is None and path in parts.worktrees.existing().values():
            with contextlib.suppress(KnockonError):  # The run's outcome will say so.
                await parts.visits.enter(run, path)
        return reply({})

    @app.get("/v1/worktrees/checkpoints", include_in_schema=False, **needs("read"))
    async def checkpoints() -> Response:
        """Those that a worktree has opened itself: for a pause, or a call that came to it alone."""
        items = [
            {**checkpoint_view(checkpoint), "worktree": str(tree.path)}
            for tree in parts.worktrees.trees()
            for checkpoint in tree.runtime.checkpoints.live()
            if checkpoint.state == "waiting"
        ]
        return reply({"items": items, "next": None})

    @app.post("/v1/handover", include_in_schema=False, **needs("operator"))
    async def hand_over(body: HandoverBody) -> Response:
        """Stop, so that another daemon can watch this worktree, unless something would be lost."""
        modes = get_args(Mode)
        is_stricter = modes.index(state.config.mode) > modes.index(body.mode)
        is_serving = url() or parts.exports.states() or parts.worktrees.watched()
        is_at_work = parts.runtime.recorder.running or any(
            session.host == MISSION or (session.host == "run" and is_alive(session.pid))
            for session in state.catalog.open_sessions()
        )
        plan = parts.plans.current.latest
        is_needed = is_stricter or is_serving or is_at_work or (plan and plan.is_live)
        if is_needed or not in_main_worktree(state.workspace):
            raise KnockonError("a Knockon of its own is at work there.")
        was_pinned = lifetime.holder is None
        lifetime.stop()
        return reply({"was_pinned": was_pinned})
