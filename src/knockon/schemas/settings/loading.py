"""Reads the settings: a file, then `KNOCKON_*` variables, then flags."""

import difflib
import os
import re
from collections.abc import Iterator, Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from knockon.errors import KnockonError
from knockon.schemas.settings.observers import PluginSettings
from knockon.schemas.settings.root import PLUGIN_GROUP, Config, Observers
from knockon.schemas.toml import read_toml
from knockon.text import as_text

_FIXED = ("syntax", "imports", "ruff", "mypy", "pytest", "reported")
"""Observers that a command cannot stand in for."""
_LOGIN = re.compile(r"(?<=//).*@|(?<=^')(?!.*//).*:.*@")
_IN_TABLES = {
    "http": ("http", "address"),
    "http_hosts": ("http", "hosts"),
    "mqtt": ("mqtt", "url"),
    "fdb": ("fdb", "cluster_file"),
    "otlp": ("otlp", "endpoint"),
}
"""Flags and variables that stand for a key of a table."""
_VARIABLES = {
    f"KNOCKON_{key.upper()}": key
    for key in ("mode", "python", "wait_s", "stop_wait_s", "name", *_IN_TABLES)
}


def load_config(workspace: Path, environ: Mapping[str, str], flags: Mapping[str, Any]) -> Config:
    """Raises `KnockonError` with every fault in the first source that has any."""
    source, values = _file_values(workspace)
    _validate(values, source)
    for name, value in environ.items():
        if not value:
            continue
        if name in _VARIABLES:
            values = _with(values, _VARIABLES[name], value)
            _validate(values, name)
        elif near := difflib.get_close_matches(name, _VARIABLES, n=1, cutoff=0.92):
            raise KnockonError(f"{name} is not a setting. Did you mean {near[0]}?")
    for key, value in flags.items():
        values = values if value is None else _with(values, key, value)
    return _validate(values, "the command line")


def _with(values: dict[str, Any], key: str, value: str) -> dict[str, Any]:
    if key not in _IN_TABLES:
        return values | {key: value}
    table, inner = _IN_TABLES[key]
    given = value.replace(",", " ").split() if inner == "hosts" else value
    return values | {table: values.get(table, {}) | {inner: given}}


def _file_values(workspace: Path) -> tuple[str, dict[str, Any]]:
    own, shared = workspace / "knockon.toml", workspace / "pyproject.toml"
    if os.path.lexists(own):
        return own.name, _read(own)
    try:
        tools = _read(shared).get("tool")
    except KnockonError:
        # A broken pyproject.toml is a finding, unless our settings are in it.
        if os.access(shared, os.R_OK) and shared.is_file() and b"tool.knockon" in _bytes(shared):
            raise
        tools = None
    if isinstance(tools, dict) and "knockon" in tools:
        return "[tool.knockon] in pyproject.toml", tools["knockon"]
    return "the defaults", {}


def _bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise KnockonError(f"Cannot read {path}: {error.strerror}. Make it readable.") from error


def _read(path: Path) -> dict[str, Any]:
    try:
        return read_toml(as_text(_bytes(path), errors="strict"))
    except UnicodeDecodeError as error:
        raise KnockonError(
            f"{path.name} is not UTF-8, as TOML must be. Save it as UTF-8."
        ) from error
    except ValueError as error:
        raise KnockonError(f"{path.name} is not valid TOML: {error}. Correct it.") from error


def _validate(values: dict[str, Any], source: str) -> Config:
    _check_observer_names(values.get("observers") if isinstance(values, dict) else None, source)
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            *tables, last = (str(part) for part in fault["loc"] or ("knockon",))
            key = ".".join([*tables, last])
            shown = _LOGIN.sub("…@", repr(fault["input"]))
            if fault["type"] == "extra_forbidden":
                faults.append(f"unknown key '{key}'; {_advice(tables, last)}")
            elif fault["type"] in ("model_type", "dict_type"):
                faults.append(f"{key} = {shown}: It should be a table")
            elif fault["type"] == "tuple_type":
                faults.append(f"{key} = {shown}: It should be a list, in [brackets]")
            else:
                faults.append(f"{key} = {shown}: {fault['msg']}")
        raise KnockonError(f"Bad setting in {source}: {'. '.join(faults)}.") from None


def _check_observer_names(table: object, source: str) -> None:
    """Plugins and commands bring names of their own, so the model cannot tell a misspelling."""
    if not isinstance(table, dict):
        return

    def listed(key: str) -> list[Any]:
        return table[key] if isinstance(table.get(key), list) else []

    commands = [str(each.get("name")) for each in listed("command") if isinstance(each, dict)]
    taken = [*_FIXED, *commands]
    if twice := next((name for name in commands if taken.count(name) > 1), None):
        raise KnockonError(f"Bad setting in {source}: the name '{twice}' is taken. Choose another.")
    known = [*Observers.built_in(), *commands]
    named = [(key, name) for key in ("only", "skip") for name in listed(key) if name not in known]
    tables = [name for name in table if name not in Observers.model_fields]
    plugins = entry_points(group=PLUGIN_GROUP).names if named or tables else set()
    for name in tables:
        if name not in plugins:
            advice = _advice(["observers"], name)
            advice = "its settings go in its [[observers.command]]" if name in known else advice
            raise KnockonError(
                f"Bad setting in {source}: unknown key 'observers.{name}'; {advice}."
            )
    for key, name in named:
        if str(name) not in plugins:
            nearest = difflib.get_close_matches(str(name), [*known, *plugins], n=1, cutoff=0)[0]
            raise KnockonError(
                f"Bad setting in {source}: observers.{key} names {name!r}, and there is no such "
                f"observer; the nearest known one is '{nearest}'."
            )


def _advice(tables: list[str], unknown: str) -> str:
    if (tables, unknown) == ([], "tool"):
        return "[tool.knockon] is for pyproject.toml, and here its keys go at the top"
    known = list(_keys(Config))
    tables = [table for table in tables if not table.isdigit()]
    if tables[:1] == ["observers"] and tables[1:] and tables[1] not in Observers.model_fields:
        known += [(*tables, key) for key in PluginSettings.model_fields]
    beside = [key[-1] for key in known if list(key[:-1]) == tables]
    elsewhere = [key for key in known if key[-1] == unknown]
    if elsewhere and not difflib.get_close_matches(unknown, beside, cutoff=0.8):
        table = ".".join(elsewhere[0][:-1])
        return f"it belongs under [{table}]" if table else "it belongs at the top, above any table"
    nearest = difflib.get_close_matches(unknown, beside, n=1, cutoff=0)[0]
    return f"the nearest known one is '{nearest}'"


def _keys(model: type[BaseModel]) -> Iterator[tuple[str, ...]]:
    for name, field in model.model_fields.items():
        yield (name,)
        inner = (get_args(field.annotation) or (field.annotation,))[0]
        if isinstance(inner, type) and issubclass(inner, BaseModel):
            yield from ((name, *rest) for rest in _keys(inner))
