"""Reads the settings: a file, then `KNOCKON_*` variables, then flags."""

import difflib
import os
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from knockon.errors import KnockonError
from knockon.schemas.config import Config

_VARIABLES = {f"KNOCKON_{key.upper()}": key for key in ("mode", "python", "wait_s", "stop_wait_s")}


def load_config(workspace: Path, environ: Mapping[str, str], flags: Mapping[str, Any]) -> Config:
    """Raises `KnockonError` with every fault in the first source that has any."""
    source, values = _file_values(workspace)
    _validate(values, source)
    for name, value in environ.items():
        if not value:
            continue
        if name in _VARIABLES:
            values = values | {_VARIABLES[name]: value}
            _validate(values, name)
        elif near := difflib.get_close_matches(name, _VARIABLES, n=1, cutoff=0.92):
            raise KnockonError(f"{name} is not a setting. Did you mean {near[0]}?")
    given = {key: value for key, value in flags.items() if value is not None}
    return _validate(values | given, "the command line")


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
        return tomllib.loads(_bytes(path).decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise KnockonError(
            f"{path.name} is not UTF-8, as TOML must be. Save it as UTF-8."
        ) from error
    except tomllib.TOMLDecodeError as error:
        raise KnockonError(f"{path.name} is not valid TOML: {error}. Correct it.") from error


def _validate(values: dict[str, Any], source: str) -> Config:
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            *tables, last = (str(part) for part in fault["loc"] or ("knockon",))
            key = ".".join([*tables, last])
            if fault["type"] == "extra_forbidden":
                faults.append(f"unknown key '{key}'; {_advice(tables, last)}")
            elif fault["type"] in ("model_type", "dict_type"):
                faults.append(f"{key} = {fault['input']!r}: It should be a table")
            elif fault["type"] == "tuple_type":
                faults.append(f"{key} = {fault['input']!r}: It should be a list, in [brackets]")
            else:
                faults.append(f"{key} = {fault['input']!r}: {fault['msg']}")
        raise KnockonError(f"Bad setting in {source}: {'. '.join(faults)}.") from None


def _advice(tables: list[str], unknown: str) -> str:
    if (tables, unknown) == ([], "tool"):
        return "[tool.knockon] is for pyproject.toml, and here its keys go at the top"
    known = list(_keys(Config))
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
