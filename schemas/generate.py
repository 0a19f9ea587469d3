"""Writes the JSON Schema and OpenAPI files beside it: `make schemas`."""

import asyncio
import json
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from knockon.api.app import create_app
from knockon.api.calls import ObservationBody
from knockon.daemon.build import build
from knockon.daemon.history_server import create_history_app
from knockon.daemon.listeners import Network
from knockon.exports.mqtt.cloudevents import TYPE_PREFIX
from knockon.history.fleet.fleet import Fleet
from knockon.processes.lifetime import Lifetime
from knockon.runtime.state import State
from knockon.schemas.events import RECORD_TYPES
from knockon.schemas.plans import Budget, Contract, Step
from knockon.schemas.settings.root import Config
from knockon.store.sqlite import SqliteDriver

Json = dict[str, Any]

FOLDER = Path(__file__).parent
_DIALECT = "https://json-schema.org/draft/2020-12/schema"
_TEXT = {"type": "string", "minLength": 1}
_WRITTEN = ("id", "intent", "touches", "creates", "symbols", "tools", "after", "run", "done_when")


def files() -> dict[str, str]:
    documents = {
        "event.schema.json": _event(),
        "cloudevent.schema.json": _cloud_event(),
        "observation.schema.json": ObservationBody.model_json_schema() | {"title": "Observation"},
        "plan.schema.json": _plan(),
        "config.schema.json": Config.model_json_schema(),
    }
    documents = {name: {"$schema": _DIALECT} | schema for name, schema in documents.items()}
    with tempfile.TemporaryDirectory() as scratch:
        documents |= asyncio.run(_openapi(Path(scratch)))
    return {name: json.dumps(document, indent=1) + "\n" for name, document in documents.items()}


def _records(prefix: str) -> Json:
    """Ties `data` to `type`."""
    adapters = [(kind, "serialization", TypeAdapter(shape)) for kind, shape in RECORD_TYPES.items()]
    schemas, definitions = TypeAdapter.json_schemas(adapters)
    rules = [
        {
            "if": {"properties": {"type": {"pattern": f"^{prefix}{kind}\\."}}},
            "then": {"properties": {"data": schema}},
        }
        for (kind, _), schema in schemas.items()
    ]
    # The definition is published as `Standing`, and users' own schemas may refer to that name.
    text = json.dumps({"allOf": rules, **definitions}).replace("ObserverState", "Standing")
    document: Json = json.loads(text)
    return document | {"$defs": dict(sorted(document["$defs"].items()))}


def _event() -> Json:
    return {
        "title": "Event",
        "description": "An item of /v1/events. Later releases may add types and fields.",
        "type": "object",
        "required": ["seq", "time", "type", "data"],
        "properties": {
            "seq": {"type": "integer", "minimum": 1},
            "time": {"type": "string", "format": "date-time"},
            "type": _TEXT,
            "data": {"type": "object"},
            "store": _TEXT,
            "workspace": _TEXT,
        },
        **_records(""),
    }


def _cloud_event() -> Json:
    return {
        "title": "CloudEvent",
        "description": "A message on MQTT. Later releases may add types and fields.",
        "type": "object",
        "required": ["specversion", "id", "source", "type", "time", "sequence", "workspace"],
        "properties": {
            "specversion": {"const": "1.0"},
            **dict.fromkeys(("id", "source", "type", "subject", "workspace", "dataref"), _TEXT),
            "time": {"type": "string", "format": "date-time"},
            "datacontenttype": {"const": "application/json"},
            "sequence": {"type": "string", "pattern": "^[0-9]+$"},
            "data": {"type": "object"},
        },
        **_records(TYPE_PREFIX.replace(".", "\\.")),
    }


def _plan() -> Json:
    """The keys of the records that a file may set. A lone text stands for a list of one."""

    def table(shape: type, keys: tuple[str, ...] | None = None, **more: Json) -> Json:
        own = TypeAdapter(shape).json_schema()
        fields = {k: field for k, field in own["properties"].items() if k in (keys or [k])}
        for key, field in fields.items():
            if field.get("type") == "array":
                fields[key] = {"anyOf": [field, field["items"]]}
        required = [*own.get("required", ()), *more.keys() & {"steps"}]
        closed = {"type": "object", "additionalProperties": False, "required": required}
        return closed | {"properties": fields | more}

    steps = {"type": "array", "minItems": 1, "items": table(Step, (*_WRITTEN, "in_place"))}
    return {"title": "Plan", **table(Contract, budget=table(Budget), steps=steps)}


async def _openapi(scratch: Path) -> dict[str, Json]:
    (scratch / "project").mkdir()
    config = Config.model_validate({"observers": {"only": []}})
    with (
        closing(State(scratch / "project", scratch / "state" / "project", config)) as state,
        closing(SqliteDriver(scratch / "fleet.sqlite")) as driver,
    ):
        async with build(state) as parts:
            network = Network(state, asyncio.TaskGroup())
            daemon = create_app(parts, Lifetime(None, lambda: None), network)
            history = create_history_app(Fleet(driver))
            return {"openapi.json": daemon.openapi(), "history.openapi.json": history.openapi()}


if __name__ == "__main__":
    for name, text in files().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
