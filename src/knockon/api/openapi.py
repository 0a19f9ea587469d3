"""Describes the routes' answers in the OpenAPI file, from the types in `client/answers.py`."""

import json
import operator
from functools import cache, reduce
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints, is_typeddict

from fastapi import FastAPI
from pydantic import Field, create_model
from pydantic.json_schema import models_json_schema

from knockon.client import answers

_REFERENCE = "#/components/schemas/{model}"


def gives(*shapes: type, texts: tuple[str, ...] = (), paged: bool = False) -> dict[str, Any]:
    """A route's options: it answers with JSON that fits all of `shapes`, or with these `texts`."""
    schema = _reference(shapes[0]) if len(shapes) == 1 else {"allOf": [*map(_reference, shapes)]}
    if paged:
        fields = {
            "items": {"type": "array", "items": schema},
            "next": {"type": ["integer", "string", "null"]},
        }
        schema = {"type": "object", "properties": fields, "required": list(fields)}
    content = {"application/json": {"schema": schema}} if shapes else {}
    content |= {kind: {"schema": {"type": "string"}} for kind in texts}
    refusal = {"application/json": {"schema": _reference(answers.Refusal)}}
    failure = {"description": "The cause and the remedy", "content": refusal}
    return {"responses": {200: {"content": content}, "default": failure}}


def publish_answers(app: FastAPI) -> None:
    """The schemas are made only when the OpenAPI file is asked for, since that is slow."""
    describe = app.openapi

    @cache
    def openapi() -> dict[str, Any]:
        document = describe()
        routes = json.dumps(document["paths"])
        shapes = filter(is_typeddict, vars(answers).values())
        used = [shape for shape in shapes if json.dumps(_reference(shape)) in routes]
        models: list[Any] = [(_as_model(shape), "validation") for shape in used]
        _, found = models_json_schema(models, ref_template=_REFERENCE)
        document.setdefault("components", {}).setdefault("schemas", {}).update(found["$defs"])
        return document

    app.openapi = openapi  # type: ignore[method-assign]  # Not ours.


def _reference(shape: type) -> dict[str, Any]:
    return {"$ref": _REFERENCE.format(model=shape.__name__)}


@cache
def _as_model(hint: Any) -> Any:
    """`hint` with a model for each `TypedDict` in it, as Pydantic refuses those before 3.12."""
    if is_typeddict(hint):
        fields: dict[str, Any] = {}
        for name, field in get_type_hints(hint).items():
            is_required = name in hint.__required_keys__  # A default's factory is not published.
            fields[name] = (_as_model(field), ... if is_required else Field(default_factory=list))
        return create_model(hint.__name__, __doc__=hint.__doc__, **fields)
    origin, parts = get_origin(hint), tuple(map(_as_model, get_args(hint)))
    if origin in (Union, UnionType):
        return reduce(operator.or_, parts)
    return origin[parts] if origin else hint
