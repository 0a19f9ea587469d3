"""The history server's route for failures in deployed code."""

import asyncio
import os
from pathlib import Path
from typing import Annotated

from fastapi import FastAPI, Response
from pydantic import Field

from knockon.api.access import needs
from knockon.api.replies import reply
from knockon.errors import KnockonError
from knockon.history.blame.authorship import EditLog, EditLogs
from knockon.history.blame.blame import action_row
from knockon.history.blame.incidents import trace
from knockon.history.fleet.fleet import Fleet
from knockon.history.fleet.reports import keep
from knockon.history.index.query import identity
from knockon.history.reader import Reader
from knockon.history.views import Json, finding_view
from knockon.schemas.reports import Report, ReportBody
from knockon.schemas.sources import Source, store_of
from knockon.store.redact import Redactor
from knockon.threads import in_thread
from knockon.workspace.git.commits import Revisions, repository_name

_AT_ONCE = 2
"""A storm of reports must leave threads for the readers."""
_NO_WORKSPACE = "reports"


class IncidentBody(ReportBody):
    """A failure in deployed code, and where to look for its cause."""

    workspace: Annotated[str, Field(max_length=250)] = ""
    repository: Annotated[str, Field(max_length=2000)] = ""
    wait_s: Annotated[float, Field(ge=0, description="Accepted as a daemon does; unused.")] = 0


def add_incident_routes(
    app: FastAPI, fleet: Fleet, reader: Reader, repository: Path | None
) -> None:
    if repository and Revisions.around(repository) is None:
        raise KnockonError(f"{repository} is not a git repository. Give --repo a git clone.")
    redactor = Redactor(os.environ)
    turns = asyncio.Semaphore(_AT_ONCE)

    def attribute(report: Report, workspace: str, only: str) -> Json:
        stores = reader.stores(workspace)
        git = Revisions.around(repository) if repository else None
        logs = EditLogs(fleet=fleet, workspace=workspace)
        incident = trace(report, logs, git, redactor, repository=only)
        if incident is None:
            raise KnockonError(
                "No recorded action changed any of the reported files. Import that workspace's "
                "history; or start the server with --repo, and name a revision."
            )
        candidates = [each.source for each in incident.suspects]
        candidates += filter(None, map(fleet.source, (stores or ())[:1]))
        candidates += incident.sources
        name = candidates[0].workspace if candidates else _NO_WORKSPACE
        source, finding = keep(fleet, incident, name, repr((workspace, repository_name(only))))
        view: Json = {**finding_view(finding), **identity(source, finding.id)}
        for cause in view["causes"]:
            store, action = store_of(cause["action"], source.store)
            origin = fleet.source(store) or Source(store=store, workspace="")
            cause |= action_row(EditLog(origin, fleet.store_driver(store)), action)
        return view

    @app.post("/v1/observations", **needs("agent"))
    async def observe(body: IncidentBody) -> Response:
        """Estimate which action wrote the lines of a failure. Causes have global ids.

        The same failure reported again gives the finding that it already has.
        """
        if body.command:
            raise KnockonError("The history server runs no command. Send a traceback or paths.")
        report = Report(**{name: getattr(body, name) for name in ReportBody.model_fields})
        report.check()
        async with turns:
            view = await in_thread(lambda: attribute(report, body.workspace, body.repository))
        return reply(view)
