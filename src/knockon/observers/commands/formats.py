"""Reads JUnit XML."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import IO
from xml.parsers import expat

from knockon.observers.commands.model import MAX_TEXT, Case
from knockon.observers.commands.model_places import PathFinder
from knockon.observers.commands.streams import (
    CHUNK_BYTES,
    MAX_DEPTH,
    TooLargeError,
    UnreadableError,
    check_progress,
)

JUNIT_OPENING = re.compile(rb"<\?xml\s|<!DOCTYPE\s|<testsuites?[\s>/]")
_MAX_NAME = 1000


class _EndError(Exception):
    """The document has closed, and the rest is chatter."""


def read_junit(file: IO[bytes], start: int, places: PathFinder) -> Iterator[Case]:
    """Raises `UnreadableError`."""
    reader = _Reader(places)
    parser = expat.ParserCreate()
    parser.StartDoctypeDeclHandler = _refuse_doctype
    parser.StartElementHandler = reader.open
    parser.EndElementHandler = reader.close
    parser.CharacterDataHandler = reader.hear
    file.seek(start)
    while True:
        chunk = file.read(CHUNK_BYTES)
        try:
            parser.Parse(chunk, not chunk)
        except _EndError:
            yield from reader.done
            return
        except (expat.ExpatError, ValueError, LookupError) as error:
            raise UnreadableError(f"is not valid XML ({error})") from None
        check_progress(file.tell() - start - parser.CurrentByteIndex)
        yield from reader.done
        reader.done.clear()


def _refuse_doctype(*declaration: object) -> None:
    raise UnreadableError("has a DOCTYPE, which is refused because it can define entities")


class _Reader:
    def __init__(self, places: PathFinder) -> None:
        self.done: list[Case] = []
        self._places = places
        self._open: list[tuple[str, dict[str, str]]] = []
        self._case: Case | None = None

    def open(self, tag: str, attributes: dict[str, str]) -> None:
        if not self._open and tag not in ("testsuites", "testsuite"):
            raise UnreadableError("is not JUnit XML")
        if len(self._open) >= MAX_DEPTH:
            raise TooLargeError(f"is nested more than {MAX_DEPTH} deep")
        named = {key: attributes.get(key, "")[:_MAX_NAME] for key in ("name", "classname", "file")}
        if tag == "testcase":
            self._case = self._begin(named)
            if attributes.get("status") in ("notrun", "disabled", "skipped"):
                self._case = replace(self._case, outcome="skipped")
        elif self._case and self._case.outcome in ("passed", "skipped"):
            if tag == "skipped":
                self._case = replace(self._case, outcome="skipped")
            elif tag in ("failure", "error"):
                self._case = self._fail(self._case, attributes.get("message", "")[:MAX_TEXT])
        self._open.append((tag, named))

    def hear(self, text: str) -> None:
        case = self._case
        if case and len(case.text) < MAX_TEXT and self._open[-1][0] in ("failure", "error"):
            self._case = replace(case, text=case.text + text[:MAX_TEXT])

    def close(self, tag: str) -> None:
        self._open.pop()
        if tag == "testcase" and self._case:
            self.done.append(self._case)
            self._case = None
        if not self._open:
            raise _EndError

    def _begin(self, own: dict[str, str]) -> Case:
        places, suite = self._places, self._open[-1][1]
        name, group = own["name"], own["classname"]
        files = (own["file"], group, suite["file"], suite["name"])
        path = next(filter(None, map(places.file, files)), None) or places.of_class(group or name)
        if not path:
            return Case(
                path="",
                name="::".join(filter(None, (group or suite["name"], name))),
                outcome="passed",
            )
        # What names the file is left out, so that a test is still known after the file has moved.
        stem = path.rpartition("/")[2].partition(".")[0]
        inner = "" if places.file(group) else f".{group}.".rpartition(f".{stem}.")[2].strip(".")
        return Case(path=path, name="::".join(filter(None, (inner, name))), outcome="passed")

    def _fail(self, case: Case, message: str) -> Case:
        """pytest and vitest report a file that does not load as a test of that name."""
        is_file = message == "collection failure" or self._places.file(case.name) == case.path
        if case.path and is_file:
            return replace(case, outcome="unloadable", message=message)
        return replace(case, outcome="failed", message=message)
