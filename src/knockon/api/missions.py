"""Routes for missions."""

from dataclasses import asdict
from typing import Annotated

from fastapi import FastAPI, Response
from pydantic import Field

from knockon.api.access import needs
from knockon.api.calls import Body
from knockon.api.parts import Parts
from knockon.api.replies import Cursor, Limit, Wait, page, reply
from knockon.history.views import Json, timestamp
from knockon.missions.record import FILES, folder_of
from knockon.missions.reports import by_stage, timeline
from knockon.missions.verify.observers import assess_copy
from knockon.runtime.runtime import Runtime
from knockon.schemas.events import plain
from knockon.schemas.missions import Mission, Order
from knockon.schemas.tree import shown_paths
from knockon.threads import in_thread

Texts = Annotated[tuple[Annotated[str, Field(max_length=100_000)], ...], Field(max_length=50)]


class MissionBody(Body):
    """An order for a mission, or the id of one to `resume`."""

    task: str = ""
    agents: Texts = ()
    yes: bool = False
    single: bool = False
    critic: bool = False
    parallel: Annotated[int, Field(ge=1, le=16)] = 1
    acceptance: Texts = ()
    reproduce: str = ""
    judge: str = ""
    dry_run: bool = False
    resume: str = ""
    afresh: bool = False
    pid: Annotated[int, Field(gt=0, lt=2**31)] | None = None
    env: dict[str, str] | None = None


class StopMissionBody(Body):
    """Whether the mission may be resumed afterwards."""

    interrupt: bool = False


class AcceptanceBody(Body):
    """The commands that a mission has run on the tree itself."""

    acceptance: tuple[str, ...] = ()


def add_mission_routes(app: FastAPI, parts: Parts) -> None:
    runtime, missions = parts.runtime, parts.missions
    catalog = runtime.state.catalog

    def view(mission: Mission) -> Json:
        return mission_view(runtime, mission)

    @app.post("/v1/missions", **needs("operator"))
    async def open_mission(body: MissionBody) -> Response:
        """Begin a mission. The same order, while its mission is unfinished, resumes that."""
        order = Order(**body.model_dump(exclude={"resume", "afresh", "pid", "env"}))
        mission = await missions.open(
            order, resume=body.resume, afresh=body.afresh, pid=body.pid, environ=body.env
        )
        return reply(view(mission))

    @app.post("/v1/missions/assessment", **needs("operator"), include_in_schema=False)
    async def assess_work(body: AcceptanceBody) -> Response:
        """Only a mission asks this, of the daemon in its sandbox."""
        return reply(plain(await assess_copy(runtime, body.acceptance)))

    @app.get("/v1/missions", **needs("read"))
    async def list_missions(after: Cursor = 0, limit: Limit = 50) -> Response:
        return reply(page(catalog.missions(after=after), limit, view))

    @app.get("/v1/missions/{mission}", **needs("read"))
    async def show_mission(mission: str, after: Cursor = 0, wait_s: Wait = 0) -> Response:
        """One mission, or `latest`. It waits up to `wait_s` for its `seq` to pass `after`."""
        name = missions.find(mission).id
        await missions.changed.until(lambda: catalog.seq_of("mission", name) > after, wait_s)
        return reply(view(missions.find(name)))

    @app.get("/v1/missions/{mission}/events", **needs("read"))
    async def mission_events(mission: str) -> Response:
        """Its own events and those of its sandboxes, in time order."""
        found = missions.find(mission)
        moments = await in_thread(lambda: timeline(catalog, found, folder_of(runtime, found)))
        items = [asdict(moment) | {"time": timestamp(moment.time)} for moment in moments]
        return reply({"items": items, "next": None})

    @app.post("/v1/missions/{mission}/stop", **needs("operator"))
    async def stop_mission(mission: str, body: StopMissionBody) -> Response:
        """With `interrupt`, it can be resumed."""
        return reply(view(await missions.stop(mission, interrupt=body.interrupt)))


def mission_view(runtime: Runtime, mission: Mission) -> Json:
    state = runtime.state
    folder = folder_of(runtime, mission)
    view: Json = plain(mission)
    del view["source"]
    documents = [
        {"kind": d.kind, "file": str(folder / FILES[d.kind])}
        | {"chars": d.chars, "stale": d.stale, "edited": d.edited}
        for d in mission.documents
    ]
    return view | {
        "started": timestamp(mission.started),
        "ended": timestamp(mission.ended),
        "seq": state.catalog.seq_of("mission", mission.id),
        "folder": str(folder),
        "documents": documents,
        "stages": by_stage(mission),
        "changed": shown_paths(state.snapshots.delta(mission.base, mission.result or mission.base)),
    }
