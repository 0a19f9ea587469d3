"""Remembers what runs have shown, and uses it to go for the likeliest failure first."""

import asyncio
import contextlib
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from itertools import islice, takewhile
from typing import TypeVar

from knockon.observers.pytest.past_runs import ENVIRONMENT, PastRuns
from knockon.observers.pytest.results import Location, Suite, bits, specific
from knockon.observers.pytest.runner import Runner, try_out
from knockon.observers.pytest.selection import TestBatch, budget_s, select, untraced
from knockon.observers.pytest.untraced import UntracedRetry
from knockon.project.file_kinds import is_pytest_file
from knockon.project.project import Project
from knockon.schemas.observations import Observation, Sighting, TestKey, TestRef, Trial, fingerprint
from knockon.workspace.blobs.blobs import MissingBlobError
from knockon.workspace.mirror.mirror import Mirror

_Result = TypeVar("_Result")
_MAX_ROUNDS = 3
_SHARED_STATE = re.compile(
    rb"\n[ \t]+global |\n\w+(?::[^=\n]+)? = (?:\[\]|\{\}|(?:set|dict|list)\(\))|scope=[\"'][^f]"
    rb"|(?:\bcls|__class__|type\(self\)|\bTest\w+)\.\w+ \+?= |mark\.(?:dependency|order|increm)"
)


class Prioritiser:
    """Runs tests in the order that `PastRuns` suggests, and adds their results to it.

    One thread owns that object, so work that outlasts a cancelled call still comes in turn.
    """

    def __init__(self, project: Project, runner: Runner) -> None:
        self._project = project
        self._runner = runner
        self._file = project.scratch / "pytest-memory"
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="pytest-past-runs")
        self._unsaved = False
        self._retry = UntracedRetry(runner)

    async def run_all(self, mirror: Mirror, suite: Suite) -> None:
        """Run the whole suite, and learn from as much of it as ran. Raises `KnockonError`."""
        await self._move_to(mirror)
        read = partial(_read_blob, mirror)
        spared = await self._in_turn(lambda: untraced(self._runs, read))
        finished = False
        try:
            await self._run_traced(mirror, suite, spared)
            finished = not (suite.shortfall or suite.new_failures())
        finally:
            self._thread.submit(self._learn_from_whole, suite, finished=finished)

    async def _run_traced(self, mirror: Mirror, suite: Suite, spared: object) -> None:
        """A failure that stopped the run may turn out to be the tracer's, and the run goes on."""
        while True:
            await self._runner.run(mirror, suite, {"trace": True, "untraced": spared})
            was_stopped = bool(suite.new_failures())
            self._retry.note((), suite.passed)
            for failure in await self._retry.caused_by_tracing(mirror, suite.failures()):
                suite.count_as_passed(failure)
            if not was_stopped or suite.new_failures():
                return

    async def look_ahead(self, mirror: Mirror, known: frozenset[TestKey]) -> Observation:
        """Run what is due until a new failure, or the budget's end. Raises `KnockonError`."""
        await self._move_to(mirror)
        read = partial(_read_blob, mirror)
        runs = self._runs  # Loaded by now, in its own thread.
        limit_s = await self._in_turn(partial(budget_s, runs))
        deadline = time.monotonic() + limit_s
        seen = Observation(status="partial")
        for _ in range(_MAX_ROUNDS):
            batches = await self._in_turn(partial(select, runs, known, read, limit_s))
            left_s = deadline - time.monotonic()
            if not batches or left_s <= 0:
                break
            suite = await self._run_batches(mirror, known, batches, left_s)
            self._retry.note(suite.failures(), suite.passed)
            spurious = [
                s for s in suite.new_failures() if not await self._is_genuine(mirror, suite, s)
            ]
            seen = Observation(
                status="partial",
                sightings=(*seen.sightings, *(s for s in suite.sightings() if s not in spurious)),
                passed=seen.passed | suite.passed,
                not_run=seen.not_run | suite.not_run,
                # Any other trouble may come of the selection, and is the whole run's to report.
                note=suite.shortfall if "" in suite.closed else "",
                tool=f"pytest {suite.version}".strip(),
            )
            if not spurious:
                break
            known |= {(sighting.path, sighting.gist) for sighting in seen.sightings}
        return seen

    async def order(self, mirror: Mirror) -> dict[TestKey, str]:
        """The names of the suite's first tests, as far as a whole run on this tree has got."""
        await self._move_to(mirror)

        def recall() -> dict[TestKey, str]:
            edition, count = self._runs.ordered
            if edition != self._runs.edition:
                return {}
            return {key: record.name for key, record in islice(self._runs.tests.items(), count)}

        return await self._in_turn(recall)

    async def reach(self, sighting: Sighting) -> frozenset[Location] | None:
        """The functions and data files that a test used when it was last traced."""

        def recall() -> frozenset[Location] | None:
            runs = self._runs
            record = runs.tests.get((sighting.path, sighting.gist))
            if record is None or record.reach is None:
                return None
            used = {runs.locations[n] for n in bits(record.reach)}
            read_at_import = (runs.locations[n] for n in bits(runs.at_import or 0))
            used |= {(path, name) for path, name in read_at_import if not name}
            used.add((sighting.path, sighting.symbol))
            return specific(used)

        return await self._in_turn(recall)

    async def close(self) -> None:
        await self._in_turn(self._save)

    @cached_property
    def _runs(self) -> PastRuns:
        return PastRuns.load(self._file)

    async def _in_turn(self, work: Callable[[], _Result]) -> _Result:
        return await asyncio.wrap_future(self._thread.submit(work))

    async def _move_to(self, mirror: Mirror) -> None:
        setting = await self._runner.setting(mirror)
        entries = dict(mirror.tree)

        def move() -> None:
            tree = {path: entry.blob for path, entry in entries.items() if entry.blob}
            tree[ENVIRONMENT] = fingerprint(repr((setting, sorted(self._project.packages()))))
            self._runs.move_to(tree)

        await self._in_turn(move)

    async def _run_batches(
        self, mirror: Mirror, known: frozenset[TestKey], batches: list[TestBatch], limit_s: float
    ) -> Suite:
        suite = self._runner.suite(mirror, known)
        options = {
            "paths": sorted({batch.path for batch in batches}),
            "batches": [(batch.path, batch.gists, batch.others, batch.names) for batch in batches],
            "budget_s": limit_s,
        }
        try:
            await self._runner.run(mirror, suite, options)
        finally:
            self._thread.submit(self._learn_from_part, suite)
        return suite

    async def _is_genuine(self, mirror: Mirror, suite: Suite, failure: Sighting) -> bool:
        """Whether a failure is the test's own, and not for being run out of turn."""
        key = (failure.path, failure.gist)
        if failure.rule != "failed" or failure.path not in mirror.tree:
            return True
        content = mirror.read(failure.path)
        after = await self._in_turn(lambda: self._predecessors(suite, failure, content))
        if after is None:
            return True
        (answer,) = await try_out(self._runner, mirror, [failure], Trial(after=after))
        if answer.presence == "absent":
            blob = mirror.tree[failure.path].blob
            self._thread.submit(lambda: self._runs.note_order_dependence(key, blob))
        return answer.presence != "absent"

    def _predecessors(
        self, suite: Suite, failure: Sighting, content: bytes
    ) -> tuple[TestRef, ...] | None:
        """The tests to run it after, in a second run; `None` if there is no need of one."""
        runs = self._runs
        key = (failure.path, failure.gist)
        if key not in suite.notes.durations_s or not set(failure.related).isdisjoint(runs.recent):
            return None  # It hung or crashed, or the error came through what has just changed.
        earlier = set(takewhile(lambda other: other != key, runs.tests))
        neighbours = {other for other in earlier if other[0] == failure.path}
        ran = suite.notes.names.keys() - {key}
        if not _SHARED_STATE.search(content):
            neighbours.clear()
        if ran <= earlier and neighbours <= ran:
            return None
        return tuple(TestRef(path=path, gist=gist, subject="") for path, gist in neighbours)

    def _learn_from_whole(self, suite: Suite, *, finished: bool) -> None:
        runs = self._runs
        # Tests run file by file, so every file but the last has been gone through.
        files = list(dict.fromkeys(path for path, _ in suite.notes.names))
        listed = [*files, *filter(is_pytest_file, runs.tree)] if finished else files[:-1]
        if not suite.void:
            runs.learn(suite, whole=True, listed=listed, finished=finished)
            self._unsaved = True
            self._save()

    def _learn_from_part(self, suite: Suite) -> None:
        if not suite.void:
            self._runs.learn(suite, whole=False, listed=suite.notes.listed, finished=False)
            self._unsaved = True

    def _save(self) -> None:
        if self._unsaved:
            self._runs.save(self._file)
            self._unsaved = False


def _read_blob(mirror: Mirror, blob: str) -> bytes:
    with contextlib.suppress(MissingBlobError):
        return mirror.read_blob(blob) if blob else b""
    return b""
