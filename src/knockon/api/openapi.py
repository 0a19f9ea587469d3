"""Declares routes' answers by name. The shapes are loaded only when the OpenAPI file is wanted."""

from functools import cache
from typing import Any

from fastapi import FastAPI

_REFERENCE = "#/components/schemas/{model}"


def answers(shape: str, *texts: str, paged: bool = False) -> dict[str, Any]:
    """A route's options: it gives the JSON that `shape` names, if any, or these kinds of text."""
    schema: dict[str, Any] = {"$ref": _REFERENCE.format(model=shape)}
    if paged:
        fields = {
            "items": {"type": "array", "items": schema},
            "next": {"type": ["integer", "string", "null"]},
        }
        schema = {"type": "object", "properties": fields, "required": list(fields)}
    content = {"application/json": {"schema": schema}} if shape else {}
    content |= {kind: {"schema": {"type": "string"}} for kind in texts}
    refusal = {"application/json": {"schema": {"$ref": _REFERENCE.format(model="Refusal")}}}
    return {
        "responses": {
            200: {"content": content},
            "default": {"description": "The cause and the remedy", "content": refusal},
        }
    }


def publish_shapes(app: FastAPI) -> None:
    describe = app.openapi

    @cache
    def openapi() -> dict[str, Any]:
        from pydantic.json_schema import models_json_schema

        from knockon.api.shapes import ANSWERS

        _, found = models_json_schema(
            [(each, "serialization") for each in ANSWERS], ref_template=_REFERENCE
        )
        document = describe()
        document.setdefault("components", {}).setdefault("schemas", {}).update(found["$defs"])
        return document

    app.openapi = openapi  # type: ignore[method-assign]
