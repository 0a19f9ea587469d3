"""Routes that record prompts, list them, and undo."""

from functools import partial
from typing import Annotated

from fastapi import FastAPI, Request, Response
from pydantic import Field

from knockon.api.access import needs, role_of
from knockon.api.calls import Body
from knockon.api.openapi import gives
from knockon.api.parts import Parts
from knockon.api.replies import Cursor, Limit, page, reply
from knockon.client import answers
from knockon.client.undo_request import UndoRequest
from knockon.history.views import Json, prompt_view
from knockon.runtime.undo.planning import Undone
from knockon.runtime.undo.undoer import Asker
from knockon.schemas.events import plain
from knockon.schemas.tree import shown_paths
from knockon.threads import in_thread
from knockon.workspace.diff.unified import unified

Names = Annotated[tuple[str, ...], Field(max_length=10_000)]


class PromptBody(Body):
    """A message from the user."""

    text: str


class UndoBody(Body):
    """How to undo: as a trial, by force, with more actions, or only some paths."""

    dry_run: bool = False
    force: bool = False
    also: Names = ()
    paths: Names = ()
    within: str = ""
    """The running action that asks for the undo, if one does."""


class UndoManyBody(UndoBody):
    """What to undo, named in one of four ways."""

    action: str = ""
    prompt: str = ""
    session: str = ""
    since: str = ""


def add_undo_routes(app: FastAPI, parts: Parts) -> None:
    runtime = parts.runtime
    state, catalog = runtime.state, runtime.state.catalog

    async def answer(request: Request, body: UndoBody, **named: str) -> Response:
        fields: Json = dict(body) | named
        del fields["dry_run"], fields["within"]
        asker = _asker(request, body.within)
        undone = await runtime.undoer.undo(UndoRequest(**fields), asker=asker, dry_run=body.dry_run)
        secrets = dict(runtime.recorder.secrets.paths)
        diff = await in_thread(lambda: unified(undone.changes, state.blobs, secret_blobs=secrets))
        view = undo_view(undone) | {"dry_run": body.dry_run, "diff": state.redactor.text(diff)}
        return reply(view)

    @app.post("/v1/actions/{action}/undo", **needs("agent"), **gives(answers.Undo))
    async def undo(request: Request, action: str, body: UndoBody) -> Response:
        """With a `refusal`, nothing was written."""
        return await answer(request, body, action=action)

    @app.post("/v1/undo", **needs("agent"), **gives(answers.Undo))
    async def undo_many(request: Request, body: UndoManyBody) -> Response:
        """Take back an `action`, a `prompt`, a `session`, or the work `since` an action.

        A finding's id as the `action` takes back only its guilty hunks.
        With a `refusal`, nothing was written. Unless it is `complete`, something is `missing`.
        """
        return await answer(request, body)

    @app.post("/v1/sessions/{session}/prompts", **needs("agent"), **gives(answers.Prompt))
    async def begin_prompt(session: str, body: PromptBody) -> Response:
        """The session's actions from now on belong to this prompt."""
        prompt = parts.calls.prompt(catalog.session(session), body.text)
        return reply(prompt_view(catalog, catalog.prompt(prompt)))

    @app.get("/v1/prompts", **needs("read"), **gives(answers.Prompt, paged=True))
    async def prompts(session: str = "", after: Cursor = 0, limit: Limit = 200) -> Response:
        """Oldest first, each with its actions."""
        family = runtime.sessions.family(catalog.session(session)) if session else ()

        def read() -> Json:
            wanted = (p for p in catalog.prompts(after=after) if not family or p.session in family)
            return page(wanted, limit, partial(prompt_view, catalog))

        return reply(await in_thread(read))


def _asker(request: Request, within: str) -> Asker:
    if role_of(request) != "operator":
        return Asker("agent", within)
    # The page comes with a token. The operator's socket is open to an attached agent's shell too.
    has_token = "role" in request.scope
    return Asker("operator" if has_token and not within else "shell", within)


def undo_view(undone: Undone) -> answers.Undo:
    request = undone.request
    targets = [action.id for action in undone.targets]
    named = "" if request.action.startswith("f") else request.action
    return {
        "subject": request.subject,
        "request": request.arguments(),
        "undoes": named or next(iter(targets), None),
        "actions": targets,
        "id": undone.action.id if undone.action else None,
        "refusal": undone.refusal,
        "forceable": undone.is_doubtful,
        "conflicts": [
            {"path": each.path, "reason": each.reason, "later": each.later}
            for each in undone.conflicts
        ],
        "in_use": [plain(each) for each in undone.in_use],
        "offers": [
            {"text": o.text, "command": o.request.command(), "request": o.request.arguments()}
            for o in undone.offers
        ],
        "changed": shown_paths(undone.changes),
        "kept": [plain(each) for each in undone.kept],
        "complete": not (undone.refusal or undone.shortfall),
        "missing": [plain(each) for each in undone.missing],
        "packages": undone.packages,
        "git": plain(undone.git) if undone.git else None,
    }
