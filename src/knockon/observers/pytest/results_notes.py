"""What a pass shows about the tests besides their results: order, cost and reach."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from knockon.schemas.observations import TestKey

Place: TypeAlias = tuple[str, str]
"""A path, with a function's dotted name, or `MODULE`, or `""` for a file that was opened."""

# These must agree with `inside/tracer.py`.
MODULE = "<module>"
ELSEWHERE: Place = ("", "")


def bits(mask: int) -> Iterator[int]:
    digits = f"{mask:b}"[::-1]
    position = -1
    while (position := digits.find("1", position + 1)) >= 0:
        yield position


def symbol(name: str) -> str:
    """The dotted function behind a test's name."""
    return name.partition("[")[0].replace("::", ".")


def names_behind(tests: Iterable[str]) -> list[str] | None:
    """The classes and functions that make these tests; `None` if that is not plain to see."""
    names = {part for name in tests for part in symbol(name).split(".")}
    return sorted(names) if all(map(str.isidentifier, names)) else None


class Notes:
    """A reach is a bit mask over `places`. A test's own function is left out of it."""

    def __init__(self) -> None:
        self.names: dict[TestKey, str] = {}
        """Each test's id without its path, in the order in which they ran or were listed."""
        self.durations_s: dict[TestKey, float] = {}
        self.collection_s: dict[str, float] = {}
        self.listed: list[str] = []
        """The files in which every test that was new has run."""
        self.places: list[Place] = []
        self.reach: dict[TestKey, int] = {}
        self.at_import: int | None = None
        self._entered: set[TestKey] = set()
        self._masks: dict[str, int] = {}
        self._test: TestKey = ("", "")

    def receive(self, event: Mapping[str, Any]) -> None:
        match event["event"]:
            case "started":
                self._test = (sys.intern(event["path"]), event["gist"])
                self.names[self._test] = event["name"]
            case "finished":
                self.durations_s[self._test] = event["duration_s"]
            case "listed":
                self.names.update(((path, gist), name) for path, gist, name in event["tests"])
            case "loaded" if "path" in event:
                path = event["path"]
                self.collection_s[path] = self.collection_s.get(path, 0) + event["duration_s"]
            case "exhausted":
                self.listed.append(event["path"])
            case "imported":
                self.at_import = (self.at_import or 0) | self._mask(event)
            case "reached":
                self.reach[self._test] = self._mask(event)
                if event["own"]:
                    self._entered.add(self._test)

    def reached_by(self, key: TestKey) -> frozenset[Place] | None:
        """The functions and data files that a test used, or the imports before it did."""
        if key not in self.reach:
            return None
        places = [self.places[n] for n in bits(self.reach[key] | (self.at_import or 0))]
        if key in self._entered:
            places.append((key[0], symbol(self.names[key])))
        return frozenset(place for place in places if place[1] != MODULE and place != ELSEWHERE)

    def _mask(self, event: Mapping[str, Any]) -> int:
        self.places += [(path, name) for path, name in event["new"]]
        return self._masks.setdefault(event["mask"], int(event["mask"], 16))
