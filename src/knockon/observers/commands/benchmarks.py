"""Runs the project's own benchmarks on a tree and on the baseline in turn, and compares them.

Each printed figure becomes a cost: the lower, the better. The pairs of costs go to a sign test,
which assumes nothing about the noise, and which one wild run cannot sway.
"""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import chain
from statistics import median
from typing import IO, Any

from knockon.errors import KnockonError
from knockon.observers.commands.observer import digest, watched_by
from knockon.observers.commands.running import CommandRunner, Output
from knockon.observers.commands.streams import (
    END,
    TooLargeError,
    UnreadableError,
    leaves,
    lines_of,
    starts,
)
from knockon.observers.protocol import Access, BuiltInTraits, Context
from knockon.schemas.observations import Answer, Layer, Observation, Presence, Sighting, fingerprint
from knockon.schemas.settings.observers import BenchmarksSettings
from knockon.schemas.tree import Change
from knockon.text import plain_text
from knockon.threads import in_thread
from knockon.workspace.mirror.mirror import Mirror

DEFAULT_THRESHOLD = 1.2
_WHOLE = "(the whole command)"
_IDLE = "No command is set. Give it one with run under [observers.benchmarks]."
_HARNESS = re.compile(r"(?:^|[/_.-])bench(?:es|marks?)?(?:$|[/_.-])", re.IGNORECASE)
_PROSE = (".md", ".rst")

MAX_FIGURES = 1000
_PYTEST_BENCHMARK = re.compile(rb'\{\s*"(?:machine_info|benchmarks)"')
_NUMBER = r"(?P<value>(?:\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})(?:[eE][+-]?\d{1,3})?)"
_FIGURE = re.compile(
    rf"(?P<name>[^\W\d][^\s=]{{0,200}}?)(?:\s*[:=]\s*|\s+){_NUMBER}"
    r" ?(?P<unit>[^\W\d][\w/]{0,20})?"
)
_GO = re.compile(rf"(?P<name>Benchmark\S{{0,200}})\s+\d+\s+{_NUMBER} (?P<unit>ns)/op.*")
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "min": 60}
_RATE = re.compile(r"(?:/s|/sec|[_.]per_s(?:ec(?:ond)?)?|(?<![a-z])(?:ops|[qrf]ps|hz|throughput))$")

_CHANCE = 0.01
_QUICK_PAIRS = 3


class _NoBaselineError(KnockonError):
    """The command runs on the tree, but not on the baseline."""


@dataclass(slots=True)
class _Comparison:
    """One figure's cost over that on the baseline, for each pair of runs so far."""

    ratios: list[float] = field(default_factory=list)
    verdict: Presence = "unknown"

    def add(self, ratio: float, threshold: float) -> None:
        self.ratios.append(ratio)
        self.verdict = decide_slowdown(self.ratios, threshold)


class BenchmarksObserver:
    """Reports each figure that costs clearly more than it did on the baseline."""

    name = "benchmarks"
    layer: Layer = "short-term"
    access: Access = "execute"

    def __init__(self, context: Context) -> None:
        settings = context.settings
        assert isinstance(settings, BenchmarksSettings)
        self.traits = BuiltInTraits(slow=True, idle=lambda tree: "" if settings.run else _IDLE)
        self._settings = settings
        self._threshold = settings.threshold or DEFAULT_THRESHOLD
        self._past = context.past
        self._runner = CommandRunner(context, default_timeout_s=600)
        self._watches = watched_by(self.name, settings)
        self._last: tuple[object, Observation] | None = None

    async def describe(self, mirror: Mirror) -> str:
        return (
            f"Runs `{self._settings.run}` on a copy of the workspace and on the baseline, up to "
            f"{self._settings.repeats} times each, and reports what costs {self._threshold:g} "
            "times as much."
        )

    async def observe(self, mirror: Mirror, changed: frozenset[str] | None) -> Observation:
        changes = await self._changes(mirror)
        tree = await in_thread(lambda: digest(mirror.tree, filter(self._matters, mirror.tree)))
        inputs = (tree, [change for change in changes if self._matters(change.path)])
        if changed is None or self._last is None or self._last[0] != inputs:
            self._last = None
            self._last = (inputs, await self._observe(mirror, changes))
        return self._last[1]

    async def probe(self, mirror: Mirror, wanted: Sequence[Sighting]) -> Sequence[Answer]:
        changes = await self._changes(mirror)
        if not changes:
            return [Answer(presence="absent")] * len(wanted)
        try:
            compared = await self._compare(mirror, changes, {each.symbol for each in wanted})
        except KnockonError as error:
            return [Answer(presence="unknown", note=str(error))] * len(wanted)
        return [_answer(each.symbol, compared.get(each.symbol)) for each in wanted]

    async def close(self) -> None:
        """Nothing is kept warm."""

    def _matters(self, path: str) -> bool:
        return self._watches(path) and (bool(self._settings.paths) or not path.endswith(_PROSE))

    async def _changes(self, mirror: Mirror) -> list[Change]:
        """Both sides get today's benchmarks, so that a heavier workload is no slowdown."""
        changes = [c for c in await self._past.changes(mirror) if not _HARNESS.search(c.path)]
        return changes if any(self._matters(change.path) for change in changes) else []

    async def _observe(self, mirror: Mirror, changes: Sequence[Change]) -> Observation:
        try:
            compared = await self._compare(mirror, changes, None)
        except KnockonError as error:
            # `skipped` would close a slowdown that is still open.
            findings = (f for f in self._past.findings() if f.observer == self.name)
            is_new = isinstance(error, _NoBaselineError) and all(f.closed_at for f in findings)
            return Observation(status="skipped" if is_new else "unknown", note=str(error))
        slower = [name for name, each in compared.items() if each.verdict == "present"]
        unsure = [name for name, each in compared.items() if each.verdict == "unknown"]
        ratios = {name: median(each.ratios) for name, each in compared.items() if each.ratios}
        noisy = f"Too noisy, or too near the threshold, to judge: {', '.join(unsure[:10])}."
        return Observation(
            status="complete",
            sightings=tuple(_sighting(name, compared[name]) for name in slower),
            not_run=frozenset(("", fingerprint(name)) for name in unsure),
            note=noisy if unsure else "",
            measures=tuple((f"ratio:{name}", round(ratio, 3)) for name, ratio in ratios.items()),
        )

    async def _compare(
        self, mirror: Mirror, changes: Sequence[Change], names: Collection[str] | None
    ) -> dict[str, _Comparison]:
        """The figures that both sides have. Raises `KnockonError`."""
        # This run warms the caches, and on the baseline itself it shows that the command works.
        first = await self._measure(mirror)
        if not changes:
            return {}
        compared = {name: _Comparison() for name in first if names is None or name in names}
        for turn in range(self._settings.repeats):
            # The order alternates, so that a drift in the machine's load favours neither side.
            if turn % 2:
                now = await self._measure(mirror)
                before = await self._measure_baseline(mirror, changes)
            else:
                before = await self._measure_baseline(mirror, changes)
                now = await self._measure(mirror)
            if not turn:
                compared = {name: each for name, each in compared.items() if name in before}
            for name, each in compared.items():
                if each.verdict == "unknown" and name in now and name in before:
                    each.add(now[name] / before[name], self._threshold)
            if all(each.verdict != "unknown" for each in compared.values()):
                break
        return compared

    async def _measure_baseline(
        self, mirror: Mirror, changes: Sequence[Change]
    ) -> dict[str, float]:
        """In the same folder, so that paths, caches and what `setup` made are the same."""
        try:
            mirror.apply(change.inverted() for change in changes)
            await in_thread(mirror.refresh)
            return await self._measure(mirror, may_fail=True)
        except KnockonError as error:
            raise _NoBaselineError(
                f"There is nothing to compare with. On the baseline: {error}"
            ) from None
        finally:
            mirror.apply(changes)
            await in_thread(mirror.refresh)

    async def _measure(self, mirror: Mirror, *, may_fail: bool = False) -> dict[str, float]:
        """With `may_fail`, the figures of a failed run count: a new benchmark needs new code."""
        settings = self._settings
        async with self._runner.run(
            mirror, settings.run or "", cwd=settings.cwd, report=settings.report
        ) as output:
            costs, fault = {}, ""
            try:
                if settings.format == "auto":
                    costs = await in_thread(lambda: read_figures(output, settings.report))
                    if settings.report and not costs:
                        fault = ", and its report holds no figure"
            except UnreadableError as error:
                fault = f", and its report {error}"
            failed = output.code != 0 or output.lacks_program()
            if fault or (failed and not (may_fail and costs)):
                shown = output.first_lines(settings.report).replace(f"{mirror.view}/", "")
                raise KnockonError(
                    f"The benchmarks exited with {output.code}{fault}. Mend them, or correct "
                    f"[observers.benchmarks] in knockon.toml. It begins: {shown}"
                )
            return costs or {_WHOLE: output.duration_s}


def _message(name: str, comparison: _Comparison) -> str:
    # A number after "at" is no part of a message's gist, so noise does not start a new replay.
    return f"{name} is slower, at {median(comparison.ratios):.0%} of its cost on the baseline"


def _sighting(name: str, comparison: _Comparison) -> Sighting:
    ratios = ", ".join(f"{ratio:.2f}" for ratio in comparison.ratios)
    return Sighting(
        rule="slower",
        path="",
        symbol=name,
        gist=fingerprint(name),
        subject=name,
        message=_message(name, comparison),
        detail=f"Each run, against the run on the baseline next to it: {ratios}",
        severity="medium",
        score=round(median(comparison.ratios), 2),
    )


def _answer(name: str, comparison: _Comparison | None) -> Answer:
    if comparison is None or not comparison.ratios:
        return Answer(presence="unknown", note=f"{name} was not measured on both sides")
    notes = {
        "present": _message(name, comparison),
        "absent": "",
        "unknown": "The runs were too noisy, or too near the threshold, to tell",
    }
    verdict = comparison.verdict
    return Answer(presence=verdict, note=notes[verdict], runs=len(comparison.ratios))


def read_figures(output: Output, report: str) -> dict[str, float]:
    """The cost of each figure; its best, if it has several. Raises `UnreadableError`."""
    costs: dict[str, float] = {}
    files = output.reports(report) if report else [output.stdout]
    for name, cost in chain.from_iterable(map(_figures, files)):
        if 0 < cost < math.inf:
            costs[name] = min(cost, costs.get(name, math.inf))
        if len(costs) > MAX_FIGURES:
            raise TooLargeError(f"holds over {MAX_FIGURES:,} figures")
    return costs


def _figures(file: IO[bytes]) -> Iterator[tuple[str, float]]:
    start = next(starts(file, _PYTEST_BENCHMARK), None)
    if start is not None:
        yield from _medians(file, start)
        return
    for line in map(str.strip, lines_of(file)):
        if found := _GO.fullmatch(line) or _FIGURE.fullmatch(line):
            name, value, unit = found["name"], float(found["value"]), (found["unit"] or "").lower()
            is_rate = _RATE.search(unit or name.lower())
            yield name, 1 / value if is_rate and value else value * _SECONDS.get(unit, 1)


def _medians(file: IO[bytes], start: int) -> Iterator[tuple[str, float]]:
    fields: dict[str, Any] = {}
    for location, value in leaves(file, start):
        key = location.removeprefix(".benchmarks[]")
        if key in (".fullname", ".name", ".stats.median"):
            fields[key] = value
        elif location == ".benchmarks[]" and value is END:
            name = fields.get(".fullname") or fields.get(".name")
            cost = fields.get(".stats.median")
            if isinstance(name, str) and isinstance(cost, int | Decimal):
                yield plain_text(name[:200]), float(Decimal(cost))
            fields = {}


def decide_slowdown(ratios: Sequence[float], threshold: float) -> Presence:
    """Each ratio sets one run against its neighbour on the baseline. `unknown` asks for more."""
    pairs = len(ratios)
    over = sum(ratio >= threshold for ratio in ratios)
    # Most edits change nothing, and need not pay for the whole test.
    if pairs >= _QUICK_PAIRS and max(ratios) < math.sqrt(threshold):
        return "absent"
    if _chance_of_at_most(pairs - over, pairs) < _CHANCE:
        return "present"
    return "absent" if _chance_of_at_most(over, pairs) < _CHANCE else "unknown"


def _chance_of_at_most(heads: int, tosses: int) -> float:
    return sum(math.comb(tosses, count) for count in range(heads + 1)) / (1 << tosses)
