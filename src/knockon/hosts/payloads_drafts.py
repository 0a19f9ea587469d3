"""Reads the input of the edit tools that Claude Code and Gemini CLI have in common."""

from collections.abc import Mapping
from typing import Any

from knockon.schemas.calls import Draft, Swap


def read_edit(path: str, given: Mapping[str, Any]) -> tuple[Draft, ...]:
    """A whole new `content`, one replacement, or a list of `edits`. Empty if it is none of them."""
    if isinstance(content := given.get("content"), str):
        return (Draft(path=path, content=content),)
    edits = given.get("edits", [given])
    if not (edits and isinstance(edits, list) and all(map(_is_replacement, edits))):
        return ()
    if edits[0]["old_string"]:
        return (Draft(path=path, swaps=tuple(map(_swap, edits))),)
    # Replacing nothing is how both hosts create a file.
    return (Draft(path=path, content=edits[0]["new_string"], swaps=tuple(map(_swap, edits[1:]))),)


def _is_replacement(edit: object) -> bool:
    keys = ("old_string", "new_string")
    return isinstance(edit, Mapping) and all(isinstance(edit.get(key), str) for key in keys)


def _swap(edit: Mapping[str, Any]) -> Swap:
    return Swap(
        old=edit["old_string"].replace("\r\n", "\n"),
        new=edit["new_string"].replace("\r\n", "\n"),
        everywhere=bool(edit.get("replace_all") or edit.get("allow_multiple")),
    )
