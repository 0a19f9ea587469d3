"""Reads TOML within a bound on its nesting, since whatever looks at it later recurses."""

import re
import tomllib
from typing import Any

MAX_TOML_DEPTH = 500

_KEY = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
# tomllib's time and memory grow with the square of the parts of a dotted key.
_LONG_KEY = re.compile(rf"(?:^|[\[{{,])(?:{_KEY}\.){{{MAX_TOML_DEPTH}}}", re.MULTILINE)


def _is_deeper(value: object, limit: int) -> bool:
    """Whether more than `limit` lists and tables lie one inside another."""
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(limit):
        if not level:
            return False
        inside = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for items in inside for item in items if isinstance(item, (dict, list))]
    return bool(level)


class TooDeepError(ValueError):
    """The document is nested past `MAX_TOML_DEPTH`."""

    def __init__(self) -> None:
        super().__init__("it is nested too deeply to be read")


def read_toml(text: str) -> dict[str, Any]:
    """Raises only `ValueError`."""
    if _LONG_KEY.search(text):
        raise TooDeepError
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise TooDeepError from None
    if _is_deeper(table, MAX_TOML_DEPTH):
        raise TooDeepError
    return table
