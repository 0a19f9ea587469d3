"""Reads the results of a SARIF 2.1 log."""

import re
from collections.abc import Iterator
from typing import IO, Any
from urllib.parse import unquote

from knockon.observers.commands.model_places import PathFinder
from knockon.observers.commands.model_problems import MAX_MESSAGE, Problem
from knockon.observers.commands.streams import END, UnreadableError, leaves, plain

SARIF_OPENING = re.compile(rb'\{\s*"(?:\$schema|version|runs|properties)"')
_RESULT = ".runs[].results[]"
_PHYSICAL = f"{_RESULT}.locations[].physicalLocation"
_FIELDS = {
    f"{_RESULT}.ruleId": "rule",
    f"{_RESULT}.rule.id": "rule",
    f"{_RESULT}.level": "level",
    f"{_RESULT}.kind": "kind",
    f"{_RESULT}.baselineState": "state",
    f"{_RESULT}.message.text": "text",
    f"{_RESULT}.message.id": "text_id",
    f"{_RESULT}.suppressions[].kind": "suppression",
    f"{_RESULT}.suppressions[].status": "review",
    f"{_PHYSICAL}.artifactLocation.uri": "uri",
    f"{_PHYSICAL}.region.startLine": "line",
    f"{_PHYSICAL}.region.startColumn": "column",
}
_FILE_SCHEME = re.compile(r"^file:(?://[^/]*)?")


def read_sarif(file: IO[bytes], start: int, places: PathFinder) -> Iterator[Problem]:
    """The results in files of the tree, and those with no place. Raises `UnreadableError`."""
    fields: dict[str, Any] = {}
    has_runs = False
    for place, value in leaves(file, start):
        if value is not END:
            if value is not None and (name := _FIELDS.get(place)):
                fields.setdefault(name, value)
            elif place == ".runs[].invocations[].executionSuccessful" and value is False:
                raise UnreadableError("says that the tool did not finish")
        elif place == _RESULT:
            if problem := _sarif_problem(fields, places):
                yield problem
            fields = {}
        elif place == ".runs":
            has_runs = True
    if not has_runs:
        raise UnreadableError("is not SARIF")


def _sarif_problem(fields: dict[str, Any], places: PathFinder) -> Problem | None:
    is_suppressed = "suppression" in fields and fields.get("review", "accepted") == "accepted"
    if is_suppressed or fields.get("kind", "fail") != "fail" or fields.get("state") == "absent":
        return None
    path: str | None = ""
    if "uri" in fields:
        uri = _FILE_SCHEME.sub("", str(fields["uri"])[:2000])
        path = places.file(unquote(uri)) or places.file(uri)
    if path is None:
        return None
    is_warning = fields.get("level") in ("warning", "note", "none")
    rule = plain(str(fields.get("rule", ""))[:200]) or ("warning" if is_warning else "error")
    text = str(fields.get("text") or fields.get("text_id") or rule)[: 10 * MAX_MESSAGE]
    return Problem(
        path=path,
        line=_position(fields.get("line")),
        column=_position(fields.get("column")),
        rule=rule,
        message=places.sources.scrub(plain(text))[:MAX_MESSAGE],
        is_warning=is_warning,
    )


def _position(value: object) -> int | None:
    return value if type(value) is int and 0 < value < 10**9 else None
