"""Decides which tests are due, and the order that should meet a failure soonest."""

import math
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from knockon.observers.pytest.launch_arguments import is_test_file
from knockon.observers.pytest.past_runs import PastResult, PastRuns
from knockon.observers.pytest.results_notes import names_behind
from knockon.observers.pytest.selection_impact import Impact, Read
from knockon.schemas.observations import TestKey

_LEAST_BUDGET_S = 2
_SUITE_SHARE = 1 / 3
_LEAST_TRACING_S = 0.5
_TRACED_SHARE = 0.25
_SLOW_S = 0.25
_TEST_OVERHEAD_S = 0.001
_UNKNOWN_FILE_S = 0.05
_FIRST_STEP = 8
_GROWTH = 3
_CERTAIN = 100
_MAX_SEARCHED_FILES = 500


@dataclass(frozen=True, slots=True, kw_only=True)
class TestBatch:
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
    position: int
    gist: str
    record: PastResult
    chance: float


def budget_s(memory: PastRuns) -> float:
    testing_s = sum(record.duration_s for record in memory.tests.values())
    return max(_LEAST_BUDGET_S, _SUITE_SHARE * (testing_s + sum(memory.collection_s.values())))


def plan(
    memory: PastRuns, known: frozenset[TestKey], read: Read, limit_s: float
) -> list[TestBatch]:
    """Steps for `memory.tree`, best first, and not many more than fit in `limit_s`."""
    steps = list(_for_new_tests(memory, read))
    for path, due in _due(memory, known, read, limit_s).items():
        steps += _in_steps(path, due, memory.collection_s.get(path, _UNKNOWN_FILE_S))
    steps.sort(key=lambda step: (step.slow, -step.worth))
    spent_s = 0.0
    for count, step in enumerate(steps):
        if spent_s > 2 * limit_s:
            return steps[:count]
        spent_s += step.cost_s
    return steps


def untraced(memory: PastRuns, read: Read) -> dict[str, list[str]]:
    """By file, the tests that a whole run need not trace, since tracing can double their time.

    Those that changes have touched since their last trace get another, as far as time allows.
    """
    impacts: dict[int, Impact] = {}
    chances: dict[TestKey, float] = {}
    for key, record in memory.tests.items():
        if record.reach is not None and key[0] in memory.tree:
            if record.traced not in impacts:
                impacts[record.traced] = Impact(memory, memory.deltas.get(record.traced), read)
            chances[key] = impacts[record.traced].on(key[0], record)
    left_s = max(_LEAST_TRACING_S, _TRACED_SHARE * sum(r.duration_s for r in memory.tests.values()))
    spared: dict[str, list[str]] = {}
    for key in sorted(chances, key=lambda key: -chances[key]):
        if chances[key] and memory.tests[key].duration_s <= left_s:
            left_s -= memory.tests[key].duration_s
        else:
            spared.setdefault(key[0], []).append(key[1])
    return spared


def _due(
    memory: PastRuns, known: frozenset[TestKey], read: Read, limit_s: float
) -> dict[str, list[_Due]]:
    impacts: dict[int, Impact] = {}
    due: dict[str, list[_Due]] = {}
    # Tests that go the same way through the code mostly stand or fall together.
    alike: Counter[tuple[str, int | None]] = Counter()
    for position, (key, record) in enumerate(memory.tests.items()):
        path, edition = key[0], record.edition
        if memory.tree.get(path, record.fussy_in) == record.fussy_in or record.duration_s > limit_s:
            continue
        if record.failed and key not in known:
            chance = float(_CERTAIN)
        elif edition == memory.edition:
            continue
        else:
            if edition not in impacts:
                impacts[edition] = Impact(memory, memory.deltas.get(edition), read)
            chance = impacts[edition].on(path, record)
            # One that is known to fail cannot be the news that the agent is waiting for.
            chance *= 0.1 if key in known else 1 + min(record.failures, 4) / 2
        if chance:
            alike[path, record.reach] += 1
            chance /= math.sqrt(alike[path, record.reach])
            due.setdefault(path, []).append(_Due(position, key[1], record, chance))
    return due


def _in_steps(path: str, due: list[_Due], collection_s: float) -> Iterator[TestBatch]:
    """A file's best few tests, then ever larger batches, then each slow one."""
    due.sort(key=lambda test: -test.chance / (test.record.duration_s + 5 * _TEST_OVERHEAD_S))
    quick = [test for test in due if test.record.duration_s < _SLOW_S]
    batches, size = [], _FIRST_STEP
    while quick:
        batches.append(quick[:size])
        quick, size = quick[size:], size * _GROWTH
    batches += ([test] for test in due if test.record.duration_s >= _SLOW_S)
    # Most of a file's collection is the making of tests, of which only the wanted are made.
    opening_s, worth = min(collection_s, _UNKNOWN_FILE_S / 5 + collection_s / 10), math.inf
    for batch in batches:
        batch.sort(key=lambda test: test.position)
        cost_s = sum(test.record.duration_s + _TEST_OVERHEAD_S for test in batch)
        chance = math.hypot(*(test.chance for test in batch))
        worth, opening_s = min(worth, chance / (cost_s + opening_s)), 0
        yield TestBatch(
            path=path,
            gists=[test.gist for test in batch],
            names=names_behind(test.record.name for test in batch),
            cost_s=cost_s - len(batch) * _TEST_OVERHEAD_S,
            worth=worth,
            slow=batch[0].record.duration_s >= _SLOW_S,
        )


def _for_new_tests(memory: PastRuns, read: Read) -> Iterator[TestBatch]:
    """Files that may hold tests never seen: the changed first, then those that name a change."""
    unlisted: dict[str, list[str]] = {
        path: []
        for path, blob in memory.tree.items()
        if memory.listed.get(path, "" if is_test_file(path) else blob) != blob
    }
    for path, gist in memory.tests if unlisted else ():
        if path in unlisted:
            unlisted[path].append(gist)
    recent = set(memory.recent)
    stems = {os.path.basename(path.removesuffix("/__init__.py")).split(".")[0] for path in recent}
    stems.discard("")
    for number, (path, gists) in enumerate(sorted(unlisted.items())):
        chance = 0.01
        if path in recent:
            chance = 2
        elif any(stem in os.path.basename(path) for stem in stems):
            chance = 0.5
        elif stems and number < _MAX_SEARCHED_FILES:
            content = read(memory.tree[path])
            chance += 0.1 * any(os.fsencode(stem) in content for stem in stems)
        cost_s = memory.collection_s.get(path, _UNKNOWN_FILE_S) + _TEST_OVERHEAD_S
        yield TestBatch(path=path, gists=gists, others=True, cost_s=0, worth=chance / cost_s)
