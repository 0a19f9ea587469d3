"""Reads the settings: a file, then `KNOCKON_*` variables, then flags."""

import difflib
import tomllib
from collections.abc import Mapping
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
        if name in _VARIABLES:
            values = values | {_VARIABLES[name]: value}
            _validate(values, name)
        elif near := difflib.get_close_matches(name, _VARIABLES, n=1, cutoff=0.92):
            raise KnockonError(f"{name} is not a setting. Did you mean {near[0]}?")
    given = {key: value for key, value in flags.items() if value is not None}
    return _validate(values | given, "the command line")


def _file_values(workspace: Path) -> tuple[str, dict[str, Any]]:
    own, shared = workspace / "knockon.toml", workspace / "pyproject.toml"
    if own.exists():
        return own.name, _read(own)
    # A broken pyproject.toml is a finding, unless our settings are in it.
    if shared.is_file() and b"tool.knockon" in _bytes(shared):
        return "[tool.knockon] in pyproject.toml", _read(shared).get("tool", {}).get("knockon", {})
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
                nearest = difflib.get_close_matches(last, _keys(tables), n=1, cutoff=0)[0]
                faults.append(f"unknown key '{key}'; the nearest known one is '{nearest}'")
            else:
                faults.append(f"{key} = {fault['input']!r}: {fault['msg']}")
        raise KnockonError(f"Bad setting in {source}: {'. '.join(faults)}.") from None


def _keys(tables: list[str]) -> list[str]:
    model: type[BaseModel] = Config
    for table in tables:
        annotation: Any = model.model_fields[table].annotation
        model = (get_args(annotation) or (annotation,))[0]
    return list(model.model_fields)
