"""Turns the tables of Poetry and Pipenv, which name a package in a key, into requirements."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

_RANGE = re.compile(r"(\^|~(?!=))\s*(\d+(?:\.\d+)*)")


def from_poetry(table: Mapping[str, Any]) -> Iterator[tuple[str, str, bool]]:
    """Each name, its requirement, and whether it is optional. An unreadable version is any."""
    for name, value in table.items():
        if name == "python":
            continue
        for choice in value if isinstance(value, list) else [value]:
            given = choice if isinstance(choice, dict) else {"version": choice}
            python = SpecifierSet(_specifier(given.get("python", "")))
            markers = [f"python_version {each.operator} '{each.version}'" for each in python]
            markers += [f"sys_platform == '{given['platform']}'"] if "platform" in given else []
            markers += [f"({given['markers']})"] if "markers" in given else []
            extras = ",".join(given.get("extras", ()))
            text = name + (f"[{extras}]" if extras else "") + _specifier(given.get("version", ""))
            text += f"; {' and '.join(markers)}" if markers else ""
            # A condition that could not be carried over leaves it open whether it is needed.
            is_doubtful = "sys_platform" in given or ("python" in given and not python)
            yield name, text, bool(given.get("optional")) or is_doubtful


def _specifier(constraint: str) -> str:
    try:
        return str(SpecifierSet(",".join(map(_clause, constraint.split(",")))))
    except InvalidSpecifier:
        return ""


def _clause(text: str) -> str:
    text = text.strip()
    if found := _RANGE.fullmatch(text):
        parts = [int(part) for part in found[2].split(".")]
        last = len(parts) - 1
        first_not_zero = next((n for n, part in enumerate(parts) if part), last)
        bumped = first_not_zero if found[1] == "^" else min(1, last)
        limit = ".".join(map(str, [*parts[:bumped], parts[bumped] + 1]))
        return f">={found[2]},<{limit}"
    return "" if text == "*" else f"=={text}" if text[:1].isdigit() else text
