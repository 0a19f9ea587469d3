"""Changes a JSON text in place, so that its comments, layout and line ends stay as they are."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

# Group 1 is kept: a string, or whatever is never closed, which is then searched only once.
_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*+"?|/\*(?!.*?\*/).*)|//[^\r\n]*|/\*.*?\*/', re.DOTALL)
_SPACE = re.compile(r"\s*")
_INDENT = re.compile(r"^[ \t]+(?=\")", re.MULTILINE)
_DECODER = json.JSONDecoder()


@dataclass(frozen=True, slots=True)
class _Member:
    """A member of an object or an array, and where it lies in the text."""

    key: str | None
    """`None` in an array."""
    value: Any
    start: int
    value_start: int
    end: int


def without_comments(text: str) -> str:
    """Each comment becomes spaces, so that every position stays the same."""
    return _COMMENT.sub(lambda found: found[1] or re.sub(r"[^\r\n]", " ", found[0]), text)


def comments(text: str) -> list[str]:
    return [found[0] for found in _COMMENT.finditer(text) if not found[1]]


def rewrite(text: str, wanted: dict[str, Any]) -> str:
    """`text`, a valid object or nothing, changed to hold `wanted`.

    `wanted` may drop members and add some at the end. No value changes its type.
    """
    if not without_comments(text).strip():
        text += "\n{}\n" if text.strip() else "{}\n"
    return _rewrite(text, without_comments(text).index("{"), wanted)


def _rewrite(text: str, start: int, wanted: Any) -> str:
    members = list(_members(text, start))
    kept = _match(members, wanted)
    for index in reversed(range(len(members))):  # Backwards, so that positions stay true.
        member = members[index]
        if index not in kept:
            text = _remove(text, start, index)
        elif json.dumps(wanted[kept[index]]) != json.dumps(member.value):
            text = _rewrite(text, member.value_start, wanted[kept[index]])
    for key in wanted if isinstance(wanted, dict) else range(len(wanted)):
        if key not in kept.values():
            text = _append(text, start, key if isinstance(key, str) else None, wanted[key])
    return text


def _match(members: list[_Member], wanted: Any) -> dict[int, Any]:
    """For each member that stays, its key or index in `wanted`."""
    if isinstance(wanted, dict):
        latest = {member.key: index for index, member in enumerate(members)}
        return {index: key for key, index in latest.items() if key in wanted}
    kept: dict[int, int] = {}
    for index, member in enumerate(members):
        if len(kept) < len(wanted) and _is_part(wanted[len(kept)], member.value):
            kept[index] = len(kept)
    return kept


def _is_part(part: Any, whole: Any) -> bool:
    """Whether `part` is `whole`, but for elements dropped from its arrays."""
    if isinstance(part, dict) and isinstance(whole, dict):
        return part.keys() == whole.keys() and all(_is_part(part[k], whole[k]) for k in part)
    if isinstance(part, list) and isinstance(whole, list):
        rest = iter(whole)
        return all(any(_is_part(each, other) for other in rest) for each in part)
    return json.dumps(part) == json.dumps(whole)


def _members(text: str, start: int) -> Iterator[_Member]:
    bare = without_comments(text)
    at = _skip(bare, start + 1)
    while bare[at] not in "]}":
        key, value_start = None, at
        if bare[start] == "{":
            key, key_end = _DECODER.raw_decode(bare, at)
            value_start = _skip(bare, _skip(bare, key_end) + 1)
        value, end = _DECODER.raw_decode(bare, value_start)
        yield _Member(key, value, at, value_start, end)
        at = _skip(bare, end)
        if bare[at] == ",":
            at = _skip(bare, at + 1)


def _remove(text: str, start: int, index: int) -> str:
    members, bare = list(_members(text, start)), without_comments(text)
    member = members[index]
    head, tail = text[: member.start], text[member.end :]
    if index + 1 < len(members):
        comma = _skip(bare, member.end)
        tail = text[member.end : comma] + text[comma + 1 :]
    elif index:
        comma = _skip(bare, members[index - 1].end)
        head = text[:comma] + text[comma + 1 : member.start]
    newline = "\r\n" if "\r\n" in text else "\n"
    if inside := comments(text[member.start : member.end]):
        return head + newline.join([*inside, ""]) + tail
    # The line break before it goes too, unless a `//` comment would then swallow what follows.
    return (head.rstrip() if tail[:1] in "\r\n" else head) + tail


def _append(text: str, start: int, key: str | None, value: Any) -> str:
    members, bare = list(_members(text, start)), without_comments(text)
    newline = "\r\n" if "\r\n" in text else "\n"
    found = _INDENT.search(bare)
    indent = found[0] if found else "  "
    line = text[text.rfind("\n", 0, start) + 1 : start]
    outer = line[: len(line) - len(line.lstrip())]
    shown = json.dumps(value, indent=indent, ensure_ascii=False)
    entry = "\n" + (shown if key is None else f"{json.dumps(key)}: {shown}")
    last = members[-1].end if members else start + 1
    closing = _skip(bare, last)
    between = text[last:closing].rstrip()
    ending = text[last + len(between) : closing]
    if "\n" not in ending:
        ending = newline + outer
    head = text[:last] + ("," if members else "") + between
    return head + entry.replace("\n", newline + outer + indent) + ending + text[closing:]


def _skip(bare: str, at: int) -> int:
    found = _SPACE.match(bare, at)
    return found.end() if found else at
