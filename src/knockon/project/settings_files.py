"""Reads the TOML and INI files of a project's tools, whatever shape their content has."""

import configparser
from functools import lru_cache
from typing import Any

from knockon.schemas.toml import read_toml


class UnreadableError(ValueError):
    """A file does not parse."""


@lru_cache(16)
def toml_of(text: str) -> dict[str, Any]:
    try:
        return read_toml(text)
    except ValueError as error:
        raise UnreadableError from error


@lru_cache(16)
def ini_of(text: str) -> dict[str, dict[str, Any]]:
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(text)
    except configparser.Error as error:
        raise UnreadableError from error
    return {name: dict(section) for name, section in parser.items() if section}


def table(document: Any, *keys: str) -> dict[str, Any]:
    """The table under these keys; an empty one if anything else is there."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}
