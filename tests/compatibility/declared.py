"""The part of the public interface that can be read off the code and its schemas."""

import dataclasses
import inspect
import json
import re
from collections.abc import Iterable, Iterator
from enum import Enum
from pathlib import Path
from typing import Any, get_args, get_type_hints

import knockon
from knockon.exports.mqtt.broker import TOPIC_ROOT
from knockon.exports.mqtt.cloudevents import TYPE_PREFIX
from knockon.mcp.server import TOOLS
from knockon.schemas.events import RECORD_TYPES, EventType
from knockon.schemas.settings import loading
from tests.compatibility.commands import choices_of, every_command
from tests.compatibility.promises import Listing

Entries = Iterator[tuple[str, str]]
Json = dict[str, Any]

_PACKAGE = Path(knockon.__file__).parent
_SCHEMAS = _PACKAGE.parents[1] / "schemas"
_PROTOCOLS = ("__enter__", "__exit__", "__aenter__", "__aexit__")
_PRIVATE_VARIABLES = {"KNOCKON_ACTION", "KNOCKON_RUN", "KNOCKON_RUN_STATE", "KNOCKON_SIDECAR"}
"""Only Knockon's own processes set and read them."""


def declared() -> Listing:
    parts = (_python(), _commands(), _routes(), _documents(), _tools(), _names())
    return {subject: value for part in parts for subject, value in part}


def words(names: Iterable[object]) -> str:
    return " ".join(sorted(set(map(str, names))))


def _python() -> Entries:
    yield "python knockon has", words(knockon.__all__)
    sidecar = get_type_hints(knockon.connect)["return"]
    past = get_type_hints(knockon.Context)["past"]
    (step,) = get_args(get_type_hints(past.steps)["return"])
    handed_out = (sidecar, get_type_hints(sidecar.action)["return"], past, step)
    for each in (*(getattr(knockon, name) for name in knockon.__all__), *handed_out):
        subject = f"python {each.__name__}"
        if inspect.isfunction(each) or dataclasses.is_dataclass(each):
            yield f"{subject} signature", _signature(each)
        if inspect.isclass(each) and issubclass(each, Exception):
            yield f"{subject} types", words(base.__name__ for base in each.__mro__[1:-2])
        elif inspect.isclass(each):
            members = {n: m for n, m in vars(each).items() if n[0] != "_" or n in _PROTOCOLS}
            assigned = re.findall(r"self\.([a-z]\w*)(?::.*)? = ", inspect.getsource(each))
            names = {*members, *assigned}
            if each is knockon.Mirror:
                names &= _shown_of_mirror()
            yield f"{subject} has", words(names)
            for name, member in members.items():
                if inspect.isfunction(member) and name in names and name not in _PROTOCOLS:
                    yield f"{subject}.{name} signature", _signature(member)
    wanted = (name for name in vars(knockon.Observer) if name[0] != "_")
    yield "python Observer requires", words(wanted)


def _shown_of_mirror() -> set[str]:
    """The members that the manual shows. The others are for the runtime, which moves mirrors."""
    manual = (_SCHEMAS.parent / "docs/plugins.md").read_text()
    return set(re.findall(r"`mirror\.(\w+)", manual))


def _signature(function: Any) -> str:
    def bare(parameter: inspect.Parameter) -> inspect.Parameter:
        is_literal = parameter.default is parameter.empty or "<" not in repr(parameter.default)
        default = parameter.default if is_literal else ...
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = inspect.signature(function).parameters.values()
    text = str(inspect.Signature([bare(each) for each in parameters if each.name != "self"]))
    return "async " * inspect.iscoroutinefunction(function) + text.replace("Ellipsis", "...")


def _commands() -> Entries:
    for name, command in every_command():
        subject, required, position = f"command {name}", [], 0
        for parameter in command.params:
            spellings = [*parameter.opts, *parameter.secondary_opts]
            if parameter.param_type_name == "argument":
                spellings = [f"argument-{(position := position + 1)}"]
            required += spellings * parameter.required
            if getattr(parameter, "is_flag", False):
                value = "flag"
            else:
                value = "values" if parameter.multiple or parameter.nargs < 0 else "value"
            default = parameter.default
            if isinstance(default, list):
                default = words(map(str, default))
            if default is not None and default is not False and default != "":
                value += f" = {default.value if isinstance(default, Enum) else default}"
            for spelling in spellings:
                yield f"{subject} {spelling}", value
                if choices := choices_of(parameter):
                    yield f"{subject} {spelling} choices", words(choices)
        yield f"{subject} requires", words(required)


def _routes() -> Entries:
    for server, file in (("daemon", "openapi.json"), ("serve", "history.openapi.json")):
        document = json.loads((_SCHEMAS / file).read_text())
        shapes = document["components"]["schemas"]
        for path, methods in document["paths"].items():
            for method, route in methods.items():
                subject = f"route {server} {re.sub(r'{.*?}', 'ID', path)} {method.upper()}"
                yield f"{subject} role", route.get("x-role", "none")
                query = [each for each in route.get("parameters", ()) if each["in"] != "path"]
                given = {
                    "properties": {each["name"]: each["schema"] for each in query},
                    "required": [each["name"] for each in query if each["required"]],
                }
                yield from _fields(f"{subject} query", given, shapes)
                if body := route.get("requestBody", {}).get("content", {}).get("application/json"):
                    yield from _fields(f"{subject} body", body["schema"], shapes)


def _documents() -> Entries:
    def schema(name: str) -> Json:
        document: Json = json.loads((_SCHEMAS / f"{name}.schema.json").read_text())
        return document

    for subject, name in (("setting", "config"), ("plan", "plan"), ("cloudevent", "cloudevent")):
        yield from _fields(subject, schema(name), schema(name).get("$defs", {}))
    events = schema("event")
    yield from _fields("event", events, {})
    for rule in events["allOf"]:
        kind = rule["if"]["properties"]["type"]["pattern"].strip("^\\.")
        yield from _fields(f"record {kind}", rule["then"]["properties"]["data"], events["$defs"])


def _tools() -> Entries:
    for tool in TOOLS:
        yield from _fields(f"tool {tool.name}", tool.describe()["inputSchema"], {})


def _fields(subject: str, schema: Json, shapes: Json, path: str = "") -> Entries:
    """By their paths, since the names of classes are private."""

    def forms(each: Json) -> list[Json]:
        if "$ref" in each:
            return forms(shapes[each["$ref"].rpartition("/")[2]])
        return [form for one in each["anyOf"] for form in forms(one)] if "anyOf" in each else [each]

    def inner(form: Json) -> list[Json]:
        items = form.get("items") or form.get("additionalProperties")
        if not isinstance(items, dict):
            return [form]
        return [form, *forms(items)] if "properties" in form else forms(items)

    for table in (each for form in forms(schema) for each in inner(form) if "properties" in each):
        yield (
            f"{subject} {path.rstrip('.')} requires".replace("  ", " "),
            words(table.get("required", ())),
        )
        for name, field in table["properties"].items():
            own, kinds = f"{subject} {path}{name}", forms(field)
            has_fields = any("properties" in each for form in kinds for each in inner(form))
            types = words(form.get("type", "any") for form in kinds)
            has_default = "default" in field and not (has_fields and field["default"])
            yield own, types + (f" = {json.dumps(field['default'])}" if has_default else "")
            if choices := [c for form in kinds for e in inner(form) for c in e.get("enum", ())]:
                yield f"{own} choices", words(choices)
            yield from _fields(subject, field, shapes, f"{path}{name}.")


def _names() -> Entries:
    """Variables and topics have no table, and are found where they are spelt."""
    code = "\n".join(file.read_text() for file in _PACKAGE.rglob("*.py"))
    variables = {*re.findall(r'"(KNOCKON_[A-Z_]+)"', code), *loading._VARIABLES}
    for name in variables - _PRIVATE_VARIABLES:
        yield f"variable {name}", ""
    for topic in re.findall(r"_topic}/([a-z]+(?:/(?={))?)", code):
        yield f"topic {TOPIC_ROOT}/WORKSPACE/{topic.replace('/', '/+')}", ""
    yield "cloudevent type prefix", TYPE_PREFIX

    types = get_args(EventType)
    for kind in RECORD_TYPES:
        yield f"event {kind} types", words(each for each in types if each.startswith(f"{kind}."))
