"""What is known about each test, and on which content it last ran."""

import contextlib
import json
import sys
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

from knockon.files import load_cache, save_cache
from knockon.observers.pytest.results import Location, Suite, bits
from knockon.schemas.observations import TestKey

ENVIRONMENT = ""
"""Among a tree's paths, this stands for the installed packages and the settings."""

_FORMAT = 1
_PLAIN = ("collection_s", "listed", "tree", "edition", "recent")
_plain_fields = attrgetter(
    "name", "edition", "failed", "failures", "duration_s", "order_dependent_in", "traced"
)
_MAX_EDITIONS = 40
_MAX_DELTA = 5000
_MAX_TESTS = 100_000
_MAX_LOCATIONS = 200_000


@dataclass(frozen=True, slots=True)
class PastResult:
    """What is known about one test. The cache holds its fields in this order."""

    name: str
    edition: int = -1
    """The tree that it last ran on."""
    failed: bool = False
    failures: int = 0
    """How often it has gone from passing to failing."""
    duration_s: float = 0
    order_dependent_in: str = ""
    """The version of its file in which it failed only for being run out of turn."""
    traced: int = -1
    """The edition on which `reach` was seen."""
    reach: int | None = None
    """A bit mask over `PastRuns.locations`."""


class PastRuns:
    """What earlier runs showed about each test.

    Trees are numbered as editions, and each is kept as its difference from the latest.
    Forgetting is always safe: a test whose edition is gone is due.
    """

    def __init__(self, saved: bytes = b"") -> None:
        self.tests: dict[TestKey, PastResult] = {}
        """In the suite's order, as far as that is known."""
        self.locations: list[Location] = []
        self.at_import: int | None = None
        self.collection_s: dict[str, float] = {}
        self.listed: dict[str, str] = {}
        """For each test file, the version whose tests are all in `tests`."""
        self.tree: dict[str, str] = {}
        self.edition = 0
        self.deltas: dict[int, dict[str, str]] = {}
        """For each edition, its blobs where they differ from `tree`; `""` for an absent file."""
        self.recent: list[str] = []
        """The paths that the latest edition changed."""
        self.ordered = (-1, 0)
        """An edition, and how many of `tests` its whole run went through."""
        self._numbers: dict[str, dict[str, list[int]]] = {}
        if saved:
            self._restore(json.loads(zlib.decompress(saved)))

    def move_to(self, tree: dict[str, str]) -> None:
        if tree == self.tree:
            return
        changed = {path for path, _ in tree.items() ^ self.tree.items()}
        used = {n for r in self.tests.values() for n in (r.edition, r.traced)} | {self.ordered[0]}
        following = max([self.edition, *used]) + 1
        kept = [edition for edition in self.deltas if edition in used]
        # The oldest is the one that most tests last ran on.
        del kept[1 : max(1, len(kept) - _MAX_EDITIONS)]
        deltas = {}
        for edition in kept:
            old = {path: self.tree.get(path, "") for path in changed} | self.deltas[edition]
            delta = {path: blob for path, blob in old.items() if blob != tree.get(path, "")}
            if len(delta) <= _MAX_DELTA:
                deltas[edition] = delta
        self.recent = sorted(changed)[:_MAX_DELTA] if self.tree else []
        self.edition = next((edition for edition, delta in deltas.items() if not delta), following)
        self.tree = tree
        self.deltas = deltas | {self.edition: {}}

    def learn(self, suite: Suite, *, whole: bool, listed: Iterable[str], finished: bool) -> None:
        """Take in a pass over `tree`. A `finished` one is whole, and shows which tests are gone."""
        notes = suite.notes
        if finished or len(self.tests) > _MAX_TESTS:
            self.tests = {key: self.tests[key] for key in notes.names if key in self.tests}
            self.at_import = None
            self.collection_s = {}
            self.listed = {}
        distinct = {*notes.reach.values(), notes.at_import or 0}
        if not self.locations or len(self.locations) > _MAX_LOCATIONS:
            self.tests = {key: replace(record, reach=None) for key, record in self.tests.items()}
            self.at_import = None
            self._index(notes.locations)
            masks = {mask: mask for mask in distinct}
        else:
            numbers = [self._number(location) for location in notes.locations]
            masks = {mask: sum({1 << numbers[n] for n in bits(mask)}) for mask in distinct}
        ran = {}
        for key, name in notes.names.items():
            failed = key in suite.failed
            if failed or key in suite.passed or key in suite.not_run:
                old = self.tests.get(key) or PastResult(name)
                ran[key] = replace(
                    old,
                    edition=self.edition,
                    failed=failed,
                    failures=old.failures + int(failed and not old.failed),
                    duration_s=round(notes.durations_s.get(key, suite.timeout_s), 5),
                    traced=self.edition if key in notes.reach else old.traced,
                    reach=masks[notes.reach[key]] if key in notes.reach else old.reach,
                )
        self.tests |= ran
        if whole:
            self.tests = ran | self.tests
            self.ordered = (self.edition, len(ran))
            self.collection_s |= notes.collection_s
        if notes.at_import is not None:
            self.at_import = (self.at_import or 0) | masks[notes.at_import]
        self.listed |= {p: self.tree[p] for p in listed if p in self.tree and p not in suite.closed}

    def note_order_dependence(self, key: TestKey, blob: str) -> None:
        """In this version of its file, the test failed only for being run out of turn."""
        if key in self.tests:
            self.tests[key] = replace(self.tests[key], order_dependent_in=blob)

    def mask(self, path: str, names: Iterable[str] | None = None) -> int:
        """These locations in a file, or all of them."""
        known = self._numbers.get(path, {})
        chosen = known if names is None else names
        return sum({1 << number for name in chosen for number in known.get(name, ())})

    def paths(self) -> Iterable[str]:
        """Every file that has been reached."""
        return self._numbers

    def save(self, file: Path) -> None:
        masks: dict[int | None, int] = {}
        tests = [
            (*key, *_plain_fields(record), masks.setdefault(record.reach, len(masks)))
            for key, record in self.tests.items()
        ]
        content = {
            "format": _FORMAT,
            "tests": tests,
            "masks": [None if mask is None else f"{mask:x}" for mask in (*masks, self.at_import)],
            "deltas": list(self.deltas.items()),
            **{name: getattr(self, name) for name in (*_PLAIN, "ordered")},
            "places": self.locations,
        }
        save_cache(file, zlib.compress(json.dumps(content).encode(), 1))

    @classmethod
    def load(cls, file: Path) -> "PastRuns":
        """An empty one if the file is missing or damaged, which its checksum shows."""
        with contextlib.suppress(IndexError, zlib.error):
            return load_cache(file, cls) or cls()
        return cls()

    def _restore(self, content: Mapping[str, Any]) -> None:
        if content["format"] != _FORMAT:
            return
        *masks, self.at_import = (m and int(m, 16) for m in content["masks"])
        for path, gist, *plain, mask in content["tests"]:
            self.tests[sys.intern(path), gist] = replace(PastResult(*plain), reach=masks[mask])
        for name in _PLAIN:
            setattr(self, name, content[name])
        self.deltas = dict(content["deltas"])
        self.ordered = (content["ordered"][0], content["ordered"][1])
        self._index((path, name) for path, name in content["places"])

    def _index(self, locations: Iterable[Location]) -> None:
        self.locations = list(locations)
        self._numbers = {}
        for number, (path, name) in enumerate(self.locations):
            self._numbers.setdefault(path, {}).setdefault(name, []).append(number)

    def _number(self, location: Location) -> int:
        numbers = self._numbers.setdefault(location[0], {}).setdefault(location[1], [])
        if not numbers:
            numbers.append(len(self.locations))
            self.locations.append(location)
        return numbers[0]
