"""Finds the changed lines that no test runs."""

import contextlib
import os
import shutil
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from knockon.confinement.permits import Mount
from knockon.errors import KnockonError
from knockon.files import remove_tree
from knockon.observers.base import MAX_FILE_BYTES, Codebase
from knockon.observers.coverage.lines import Coverage, Run, Statement, blobs_of
from knockon.observers.identity import answers_from
from knockon.observers.protocol import Access, BuiltInTraits, Context
from knockon.observers.pytest.child import line_tracer
from knockon.observers.pytest.results import Suite
from knockon.observers.pytest.runner import Runner
from knockon.project.file_kinds import is_example, is_pytest_file
from knockon.project.fixtures import without_fixtures
from knockon.project.roots import owner
from knockon.project.tree_view import Sources
from knockon.schemas.observations import Answer, Layer, Observation, Sighting
from knockon.schemas.settings.confinement import combined
from knockon.schemas.settings.observers import PytestSettings
from knockon.schemas.tree import Tree
from knockon.text import counted, listed
from knockon.threads import in_thread
from knockon.workspace.blobs.blobs import MissingBlobError
from knockon.workspace.mirror.mirror import Mirror

_DEFAULT_THRESHOLD = 2
_REMEMBERED_RUNS = 4
_MAX_LISTED_LINES = 12
_RUN_BY_OTHER_TOOLS = ("setup.py", "noxfile.py", "conf.py", "hatch_build.py", "__main__.py")
_UNCHANGED = "No Python line has changed since the baseline."


@dataclass(frozen=True, slots=True, kw_only=True)
class _Work:
    """A tree, and how its Python differs from the baseline's."""

    sources: Sources
    blobs: Mapping[str, str]
    code: frozenset[str]
    edited: frozenset[str]
    """The files that may behave differently, tests included."""
    changed: Mapping[str, Sequence[int]]
    broken: frozenset[str]


class CoverageObserver:
    """Runs the tests with a line tracer, and reuses a recent run wherever it still holds."""

    name = "coverage"
    layer: Layer = "short-term"
    access: Access = "execute"

    def __init__(self, context: Context) -> None:
        self.traits = BuiltInTraits(
            advisory=True, slow=True, declines={"percent": -2}, idle=self._idle, like_tests=True
        )
        self._context = context
        self._project = context.project
        own = context.settings
        tests = context.project.config.observers.pytest or PytestSettings()
        update = {"env": tests.env | own.env, "timeout_s": own.timeout_s or tests.timeout_s}
        self._tests = tests.model_copy(update=update | dict(combined([tests, own])))
        self._threshold = _DEFAULT_THRESHOLD if own.threshold is None else own.threshold
        self._lines = context.project.scratch.resolve() / "lines-coverage"
        """Where a run finds the tracer and the files that matter, and writes the lines it ran."""
        mounts = [Mount("read", self._lines), Mount("write", self._lines / "seen")]
        self._runner = Runner(context.project, self._tests, context.past, mounts)
        self._coverage = Coverage(context.codemap.read)
        self._runs: deque[Run] = deque(maxlen=_REMEMBERED_RUNS)

    async def describe(self, mirror: Mirror) -> str:
        try:
            await self._runner.setting(mirror)
        except KnockonError as error:
            return str(error)
        return "Runs the tests once more when Python has changed, to find lines that none runs."

    async def observe(self, mirror: Mirror, changed: frozenset[str] | None) -> Observation:
        work = await self._survey(mirror)
        if not work.edited:
            return Observation(status="complete", note=_UNCHANGED, measures=_counts(0, 0))
        if changed is None:
            self._runs.clear()
        try:
            run = await self._known_run(work) or await self._run(mirror, work)
        except KnockonError as error:
            return Observation(status="unknown", note=str(error))
        return await in_thread(lambda: self._report(work, run, measured=True))

    async def probe(self, mirror: Mirror, wanted: Sequence[Sighting]) -> Sequence[Answer]:
        """Runs tests only where the tree may use the code in a way that the last run did not."""
        work = await self._survey(mirror)
        # With no line run, each function has the most that it could have.
        most = await in_thread(lambda: tuple(self._sightings(work, {})))
        worst = Observation(status="complete", sightings=most, unchecked=work.broken)
        at_most = answers_from(worst, wanted, work.blobs)
        asked = [s for s, a in zip(wanted, at_most, strict=True) if a.presence == "present"]
        if not asked:
            return at_most
        try:
            run = await self._known_run(work) or await self._near_run(work, asked)
            run = run or await self._run(mirror, work)
        except KnockonError as error:
            unknown = Answer(presence="unknown", note=str(error))
            return [unknown if answer.presence == "present" else answer for answer in at_most]
        seen = await in_thread(lambda: self._report(work, run, measured=False))
        return answers_from(seen, wanted, work.blobs)

    async def close(self) -> None:
        await self._runner.close()

    def _idle(self, tree: Tree) -> str:
        observers = self._project.config.observers
        if "pytest" in observers.skip:
            return "The pytest observer is skipped, so no tests run."
        if not (self._tests.args or any(map(is_pytest_file, tree))):
            return "There are no test files (test_*.py or *_test.py)."
        return ""

    async def _survey(self, mirror: Mirror) -> _Work:
        sources = Sources.of(mirror, self._context.codemap)
        coverage = self._coverage
        changes = [
            change
            for change in await self._context.past.changes(mirror)
            if change.path.endswith(".py")
            and all(e.size <= MAX_FILE_BYTES for e in (change.before, change.after) if e)
        ]
        roots = self._runner.roots(mirror)
        interpreter = await self._project.interpreter()
        codebase = Codebase(sources=sources, interpreter=interpreter, roots=(), changes=changes)

        def survey() -> _Work:
            edited = sources.not_ignored(c.path for c in changes if coverage.differs(*blobs_of(c)))
            edited = without_fixtures(sources, edited)
            blobs = {path: e.blob for path, e in sources.tree.items() if e.kind == "file"}
            code = frozenset(
                path
                for path in (codebase.code() if edited else ())
                if _should_be_tested(path) and owner(roots, path).tests
            )
            broken = (path for path in edited if coverage.statements(blobs.get(path, "")) is None)
            return _Work(
                sources=sources,
                blobs=blobs,
                code=code,
                edited=frozenset(edited),
                changed=coverage.changed(changes, code) if edited else {},
                broken=frozenset(broken),
            )

        return await in_thread(survey)

    async def _known_run(self, work: _Work) -> Run | None:
        packages = self._project.stamp()
        fit = [r for r in self._runs if r.packages == packages and r.exact.issuperset(work.changed)]
        holding = (run for run in reversed(fit) if self._coverage.still_holds(run, work.blobs))
        try:
            return await in_thread(lambda: next(holding, None))
        except MissingBlobError:  # The tree that it ran on has been pruned.
            self._runs.clear()
            return None

    async def _near_run(self, work: _Work, asked: Sequence[Sighting]) -> Run | None:
        """The last run that saw these files, if what it says of them should hold here too."""
        fit = (r for r in reversed(self._runs) if all(s.path in r.exact for s in asked))
        run = next(fit, None)
        if run is None:
            return None
        names = {n for s in asked for n in (s.symbol or PurePosixPath(s.path).stem).split(".")}
        doubt = await in_thread(
            lambda: self._coverage.may_have_lost_a_caller(run, work.blobs, names)
        )
        return None if doubt else run

    async def _run(self, mirror: Mirror, work: _Work) -> Run:
        """Raises `KnockonError` unless the tests show which lines they can reach."""
        if broken := sorted(work.broken):
            raise KnockonError(f"{broken[0]} does not parse. Mend that first.")
        await self._runner.setting(mirror)
        suite = self._runner.suite(mirror)
        self._lines.mkdir(parents=True, exist_ok=True)
        seen = self._lines / "seen"
        try:
            (self._lines / "exact").write_bytes(b"\0".join(map(os.fsencode, work.changed)))
            shutil.copy2(line_tracer.__file__, self._lines / "tracer.py")  # For its subprocesses.
            seen.write_bytes(b"")
            async with self._set_up(mirror):
                await self._runner.run(mirror, suite, {"lines": str(self._lines)})
            _require_whole_run(suite, work.edited)
            ran, opened = await in_thread(
                lambda: self._coverage.read_records(seen.read_bytes(), work.blobs)
            )
        finally:
            remove_tree(self._lines)
        run = Run(
            blobs=work.blobs,
            packages=self._project.stamp(),
            ran=ran,
            opened=opened,
            exact=frozenset(work.changed),
            unchecked=frozenset(filter(suite.obstacle_to, work.code)),
        )
        self._runs.append(run)
        return run

    @contextlib.asynccontextmanager
    async def _set_up(self, mirror: Mirror) -> AsyncIterator[None]:
        """As the pytest observer is, unless this one has commands of its own for that."""
        own = self._context.settings
        tests = PytestSettings() if own.setup or own.teardown else self._tests
        async with self._runner.copy_for(mirror).set_up(tests, "pytest"):
            try:
                yield
            finally:
                # Runs are too far apart to repay a warm worker's memory.
                await self._runner.close()

    def _report(self, work: _Work, run: Run, *, measured: bool) -> Observation:
        coverage = self._coverage
        changed = {p: found for p, found in work.changed.items() if p not in run.unchecked}
        ran = {path: run.ran.get(path, 0) for path in changed}
        for path in changed:
            # After a change of comments alone, the statements are the same ones, in order.
            if coverage.differs(run.blobs.get(path, ""), work.blobs[path]):
                ran[path] = coverage.carried_over(run, path, work.blobs[path])
        missed = sum(not ran[path] >> n & 1 for path, found in changed.items() for n in found)
        measures = _counts(sum(map(len, changed.values())), missed)
        percent = coverage.percent(run, work.code) if measured else None
        return Observation(
            status="complete",
            sightings=tuple(self._sightings(replace(work, changed=changed), ran)),
            unchecked=work.broken | run.unchecked,
            measures=measures if percent is None else (("percent", percent), *measures),
        )

    def _sightings(self, work: _Work, ran: Mapping[str, int]) -> Iterator[Sighting]:
        for path, positions in work.changed.items():
            statements = self._coverage.statements(work.blobs[path]) or ()
            missed: dict[str, list[Statement]] = defaultdict(list)
            for position in positions:
                if not ran.get(path, 0) >> position & 1:
                    missed[statements[position].symbol].append(statements[position])
            for symbol, found in missed.items():
                lines = sorted({statement.first for statement in found})
                if len(lines) >= self._threshold:
                    yield _sighting(work.sources, path, symbol, lines)


def _sighting(sources: Sources, path: str, symbol: str, lines: Sequence[int]) -> Sighting:
    count = counted(len(lines), "changed line")
    sighting = sources.sighting(
        path,
        lines[0],
        rule="not-run",
        message=f"No test runs {count} of {symbol or 'the module body'}",
        identity="not run",
        detail=f"Not run: {listed([str(line) for line in lines], _MAX_LISTED_LINES)}",
        severity="low",
        score=len(lines),
        advice=True,
    )
    return replace(sighting, symbol=symbol, lines=tuple(lines[:_MAX_LISTED_LINES]))


def _counts(changed: int, missed: int) -> tuple[tuple[str, float], ...]:
    return (("changed_lines", changed), ("changed_lines_not_run", missed))


def _should_be_tested(path: str) -> bool:
    return path.rpartition("/")[2] not in _RUN_BY_OTHER_TOOLS and not is_example(path)


def _require_whole_run(suite: Suite, edited: frozenset[str]) -> None:
    """Lines that tests were kept from reaching are not lines that have no tests."""
    if suite.shortfall:
        raise KnockonError(suite.shortfall)
    for path, sighting in suite.uncollected.items():
        if not edited.isdisjoint([path, *sighting.related]):
            raise KnockonError(f"{path} does not load: {sighting.message}. Mend that first.")
    if not (suite.passed or suite.failed):
        raise KnockonError("No test ran. See what the pytest observer says in `knockon status`.")
