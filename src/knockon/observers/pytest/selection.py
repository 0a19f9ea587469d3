"""Decides which tests are due, and the order that should meet a failure soonest.

`Impact` weighs each test by what has changed since it last ran, which `compare` finds. A mistake
here can change the order of the tests and nothing else.
"""

import keyword
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

from knockon.codemap.indentation import read_lines
from knockon.codemap.parsing import decode
from knockon.observers.pytest.child.call_tracer import ELSEWHERE
from knockon.observers.pytest.failures import symbol
from knockon.observers.pytest.launch import is_config
from knockon.observers.pytest.past_runs import ENVIRONMENT, PastResult, PastRuns
from knockon.observers.pytest.results import names_behind
from knockon.project.file_kinds import is_pytest_file
from knockon.schemas.observations import TestKey

_LEAST_BUDGET_S = 2
_SUITE_SHARE = 1 / 3
_LEAST_TRACING_S = 0.5
_TRACED_SHARE = 0.25
_SLOW_S = 0.25
_TEST_OVERHEAD_S = 0.001
_UNKNOWN_FILE_S = 0.05
_FIRST_BATCH = 8
_GROWTH = 3
_CERTAIN = 100
_MAX_SEARCHED_FILES = 500

# How likely a change is to have touched a test.
_RAN_IT = 1.0
_NAMES_IT = 0.4
_NEARBY = 0.1
_UNSEEN = 0.03
_ANYTHING = 0.01

_MAX_COMPARED = 200
_MAX_NAMES = 30
_PROSE = (".md", ".rst")
_NAME_WORD = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{3,}(?![a-z])")
_BLOCK = re.compile(r"\n\n(?=class |def |async def |@)")
_WORD = re.compile(r"[^\W\d]\w+")
_DOCSTRING = ('"', "'", 'r"', "r'")

Read = Callable[[str], bytes]
"""A blob's content; empty if it is not to be had."""


@dataclass(frozen=True, slots=True, kw_only=True)
class TestBatch:
    """Tests of one file that run together."""

    path: str
    gists: list[str]
    """In the suite's order."""
    others: bool = False
    """Run the file's tests that are not among `gists`: the ones never seen."""
    names: list[str] | None = None
    """The only classes and functions that need to be turned into tests."""
    cost_s: float
    worth: float
    """The chance of a failure for each second spent."""
    slow: bool = False


@dataclass(frozen=True, slots=True)
class _Due:
    """A test that is due, with its chance of failing."""

    position: int
    gist: str
    record: PastResult
    chance: float


def budget_s(runs: PastRuns) -> float:
    testing_s = sum(record.duration_s for record in runs.tests.values())
    return max(_LEAST_BUDGET_S, _SUITE_SHARE * (testing_s + sum(runs.collection_s.values())))


def select(
    runs: PastRuns, known: frozenset[TestKey], read: Read, limit_s: float
) -> list[TestBatch]:
    """Batches for `runs.tree`, best first, and not many more than fit in `limit_s`."""
    batches = list(_for_new_tests(runs, read))
    for path, due in _due(runs, known, read, limit_s).items():
        batches += _in_batches(path, due, runs.collection_s.get(path, _UNKNOWN_FILE_S))
    batches.sort(key=lambda batch: (batch.slow, -batch.worth))
    spent_s = 0.0
    for count, batch in enumerate(batches):
        if spent_s > 2 * limit_s:
            return batches[:count]
        spent_s += batch.cost_s
    return batches


def untraced(runs: PastRuns, read: Read) -> dict[str, list[str]]:
    """By file, the tests that a whole run need not trace, since tracing can double their time.

    Those that changes have touched since their last trace get another, as far as time allows.
    """
    impact_since = cache(partial(Impact, runs, read))
    chances: dict[TestKey, float] = {}
    for key, record in runs.tests.items():
        if record.reach is not None and key[0] in runs.tree:
            chances[key] = impact_since(record.traced).on(key[0], record)
    left_s = max(_LEAST_TRACING_S, _TRACED_SHARE * sum(r.duration_s for r in runs.tests.values()))
    spared: dict[str, list[str]] = {}
    for key in sorted(chances, key=lambda key: -chances[key]):
        if chances[key] and runs.tests[key].duration_s <= left_s:
            left_s -= runs.tests[key].duration_s
        else:
            spared.setdefault(key[0], []).append(key[1])
    return spared


def _due(
    runs: PastRuns, known: frozenset[TestKey], read: Read, limit_s: float
) -> dict[str, list[_Due]]:
    impact_since = cache(partial(Impact, runs, read))
    due: dict[str, list[_Due]] = {}
    # Tests that go the same way through the code mostly pass or fail together.
    alike: Counter[tuple[str, int | None]] = Counter()
    for position, (key, record) in enumerate(runs.tests.items()):
        path, edition = key[0], record.edition
        can_run_alone = path in runs.tree and runs.tree[path] != record.order_dependent_in
        if not can_run_alone or record.duration_s > limit_s:
            continue
        if record.failed and key not in known:
            chance = float(_CERTAIN)
        elif edition == runs.edition:
            continue
        else:
            chance = impact_since(edition).on(path, record)
            # One that is known to fail cannot be the news that the agent is waiting for.
            chance *= 0.1 if key in known else 1 + min(record.failures, 4) / 2
        if chance:
            alike[path, record.reach] += 1
            chance /= math.sqrt(alike[path, record.reach])
            due.setdefault(path, []).append(_Due(position, key[1], record, chance))
    return due


def _in_batches(path: str, due: list[_Due], collection_s: float) -> Iterator[TestBatch]:
    """A file's best few tests, then ever larger batches, then each slow one."""
    due.sort(key=lambda test: -test.chance / (test.record.duration_s + 5 * _TEST_OVERHEAD_S))
    quick = [test for test in due if test.record.duration_s < _SLOW_S]
    batches = []
    size = _FIRST_BATCH
    while quick:
        batches.append(quick[:size])
        del quick[:size]
        size *= _GROWTH
    batches += ([test] for test in due if test.record.duration_s >= _SLOW_S)
    # Most of a file's collection is the making of tests, of which only the wanted are made.
    opening_s = min(collection_s, _UNKNOWN_FILE_S / 5 + collection_s / 10)
    worth = math.inf
    for batch in batches:
        batch.sort(key=lambda test: test.position)
        cost_s = sum(test.record.duration_s + _TEST_OVERHEAD_S for test in batch)
        chance = math.hypot(*(test.chance for test in batch))
        worth = min(worth, chance / (cost_s + opening_s))
        opening_s = 0
        yield TestBatch(
            path=path,
            gists=[test.gist for test in batch],
            names=names_behind(test.record.name for test in batch),
            cost_s=cost_s - len(batch) * _TEST_OVERHEAD_S,
            worth=worth,
            slow=batch[0].record.duration_s >= _SLOW_S,
        )


def _for_new_tests(runs: PastRuns, read: Read) -> Iterator[TestBatch]:
    """Files that may hold tests never seen: the changed first, then those that name a change."""
    unlisted: dict[str, list[str]] = {
        path: []
        for path, blob in runs.tree.items()
        if runs.listed.get(path, "" if is_pytest_file(path) else blob) != blob
    }
    for path, gist in runs.tests if unlisted else ():
        if path in unlisted:
            unlisted[path].append(gist)
    recent = set(runs.recent)
    stems = {os.path.basename(path.removesuffix("/__init__.py")).split(".")[0] for path in recent}
    stems.discard("")
    for number, (path, gists) in enumerate(sorted(unlisted.items())):
        chance = 0.01
        if path in recent:
            chance = 2
        elif any(stem in os.path.basename(path) for stem in stems):
            chance = 0.5
        elif stems and number < _MAX_SEARCHED_FILES:
            content = read(runs.tree[path])
            if any(os.fsencode(stem) in content for stem in stems):
                chance += 0.1
        cost_s = runs.collection_s.get(path, _UNKNOWN_FILE_S) + _TEST_OVERHEAD_S
        yield TestBatch(path=path, gists=gists, others=True, cost_s=0, worth=chance / cost_s)


def _name_words(text: str) -> set[str]:
    return {word.lower().removesuffix("s") for word in _NAME_WORD.findall(text)} - {"test"}


class Impact:
    """How likely the changes since one edition are to have touched each test."""

    def __init__(self, runs: PastRuns, read: Read, edition: int) -> None:
        self._runs = runs
        self._read = read
        self._masks: dict[float, int] = {}
        self._functions: set[tuple[str, str]] = set()
        self._revised: set[str] = set()
        self._floors: dict[str, float] = {}
        """What holds for every test whose path starts so."""
        self._names: set[str] = set()
        self._topic: set[str] = set()
        self._unseen = self._added = False
        self._of_reach = cache(self._on_reach)
        self._of_file = cache(self._on_file)
        delta = runs.deltas.get(edition)
        if delta is None or len(delta) > _MAX_COMPARED:
            self._floor("", _ANYTHING)
            return
        for path, old in delta.items():
            self._take(path, old, runs.tree.get(path, ""))
        if self._unseen:
            self._hit(runs.mask(ELSEWHERE[0]), _UNSEEN)

    def on(self, path: str, record: PastResult) -> float:
        """Zero if the test is not due."""
        floor, affinity = self._of_file(path)
        if record.reach is None:
            chance = _UNSEEN if self._unseen else 0
        else:
            chance = self._of_reach(record.reach)
        if path in self._revised and (path, symbol(record.name)) in self._functions:
            chance = 2 * _RAN_IT
        chance += floor
        if record.failed and self._added:  # It never reached the file that it lacked.
            chance += _ANYTHING
        if not chance:
            return 0
        return chance * affinity * (1 + len(self._topic & _name_words(symbol(record.name))))

    def _on_reach(self, reach: int) -> float:
        weight = sum(weight for weight, mask in self._masks.items() if reach & mask)
        # A test that runs little else is probably about this code, and checks it closely.
        return float(weight / (1 + reach.bit_count()) ** 0.25)

    def _on_file(self, path: str) -> tuple[float, float]:
        floor = max((w for start, w in self._floors.items() if path.startswith(start)), default=0)
        if floor and 0 < len(self._names) <= _MAX_NAMES:
            content = self._read(self._runs.tree[path])
            if any(name.encode() in content for name in self._names):
                floor += _NEARBY
        is_on_topic = self._topic & _name_words(os.path.basename(path))
        return floor, 2 if is_on_topic else 1

    def _take(self, path: str, old: str, new: str) -> None:
        self._added |= not old
        self._topic |= _name_words(os.path.basename(path).partition(".")[0])
        if path == ENVIRONMENT or is_config(path) or path.endswith((".so", ".pyd", ".pth")):
            self._floor("", _ANYTHING)
        elif path.endswith(".py"):
            self._take_code(path, self._read(old), self._read(new))
        else:
            self._take_data(path, came_or_went=not (old and new))

    def _take_data(self, path: str, *, came_or_went: bool) -> None:
        runs = self._runs
        opened = self._hit(runs.mask(path), _RAN_IT)
        self._floor(path, _RAN_IT)
        self._unseen |= not path.endswith(_PROSE)
        folder = os.path.dirname(path)
        if came_or_went and folder:
            # Whatever reads its neighbours may list the folder.
            for other in runs.paths():
                if os.path.dirname(other) == folder:
                    opened |= self._hit(runs.mask(other, [""]), _NEARBY)
        if opened & (runs.at_import or 0):
            self._floor("", _ANYTHING)
            self._names.add(os.path.basename(path))

    def _take_code(self, path: str, before: bytes, after: bytes) -> None:
        runs = self._runs
        revision = compare(before, after)
        if not (revision.functions or revision.structural):
            return
        self._unseen = True
        self._revised.add(path)
        self._functions.update((path, name) for name in revision.functions)
        self._topic |= _name_words(" ".join([*revision.functions, *revision.names]))
        ran = self._hit(runs.mask(path, revision.functions), _RAN_IT)
        if 0 < len(revision.names) <= _MAX_NAMES:
            self._hit(runs.mask(path, functions_naming(after, revision.names)), _NAMES_IT)
        folder, name = os.path.split(path)
        if name == "conftest.py":
            # A new fixture may override another, and a hook runs outside any test.
            if revision.structural or revision.names or "pytest_" in " ".join(revision.functions):
                self._floor(os.path.join(folder, ""), _ANYTHING)
                self._names |= revision.names
        elif revision.structural or ran & (runs.at_import or 0):
            anywhere = self._hit(runs.mask(path), _NEARBY)
            self._floor(path, _NEARBY)
            self._names |= revision.names
            if path not in runs.listed and (anywhere or runs.at_import is None):
                self._floor("", _ANYTHING)

    def _hit(self, mask: int, weight: float) -> int:
        """Give this weight to every test that reaches any of `mask`, which is returned."""
        self._masks[weight] = self._masks.get(weight, 0) | mask
        return mask

    def _floor(self, start: str, weight: float) -> None:
        self._floors[start] = max(weight, self._floors.get(start, 0))


@dataclass(frozen=True, slots=True, kw_only=True)
class Revision:
    """What differs between two versions of a Python file."""

    functions: frozenset[str]
    """The dotted names of those that were changed, added or removed."""
    structural: bool
    """Code that runs on import changed, or a function is gone."""
    names: frozenset[str]
    """What such code, and any function that came or went, is about."""


def compare(before: bytes, after: bytes) -> Revision:
    """It reads only the top-level blocks that differ, so a large file costs little."""
    old, new = (Counter(_BLOCK.split(decode(content))) for content in (before, after))
    was, was_loose = _divide("\n".join(old - new))
    now, now_loose = _divide("\n".join(new - old))
    names = {part for name in was.keys() ^ now.keys() for part in name.split(".")[-2:]}
    gone, come = was_loose - now_loose, now_loose - was_loose
    for scope, statement in gone | come:
        subject = [word for word in _WORD.findall(statement[:200]) if not keyword.iskeyword(word)]
        names.update(scope.split("."), subject[:1])
    names |= _words(gone) ^ _words(come)
    return Revision(
        functions=frozenset(n for n in was.keys() | now.keys() if was.get(n) != now.get(n)),
        structural=bool(gone or come or was.keys() - now.keys()),
        names=frozenset(name for name in names if name and not keyword.iskeyword(name)),
    )


def functions_naming(content: bytes, names: frozenset[str]) -> list[str]:
    """The functions that mention any of `names`, or that belong to a class among them."""
    blocks = (block for block in _BLOCK.split(decode(content)) if any(n in block for n in names))
    return [
        function
        for function, lines in _divide("\n".join(blocks))[0].items()
        if not names.isdisjoint(_WORD.findall(" ".join([function, *lines])))
    ]


def _words(statements: set[tuple[str, str]]) -> set[str]:
    return {word for _, statement in statements for word in _WORD.findall(statement)}


def _divide(text: str) -> tuple[dict[str, list[str]], set[tuple[str, str]]]:
    """Each function's own lines, and the statements outside functions, each with its class."""
    functions: dict[str, list[str]] = {}
    loose: list[tuple[str, list[str]]] = []
    decorators: list[str] = []
    current: list[str] = []
    depth = 0
    for line in read_lines(text.split("\n")):
        if line.role == "continuation":
            (decorators or current).append(line.text)
            continue
        if line.role == "statement" and (decorators or line.text[line.indent] == "@"):
            decorators.append(line.text)
            continue
        if line.function:
            current = functions.setdefault(line.function, [])
        elif line.role == "header" or line.indent <= depth:
            current = []
            loose.append((line.scope, current))
            depth = line.indent
        if line.role == "header":
            depth = len(line.text)  # Whatever follows it begins a statement of its own.
        current += [*decorators, line.text]
        decorators = []
    statements = ((scope, "\n".join(lines)) for scope, lines in loose)
    return functions, {
        (scope, statement)
        for scope, statement in statements
        if ">>>" in statement or not statement.lstrip().startswith(_DOCSTRING)
    }
