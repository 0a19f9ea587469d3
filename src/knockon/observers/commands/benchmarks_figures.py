"""Reads the figures that a benchmark prints. Each becomes a cost: the lower, the better."""

import math
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import chain
from typing import IO, Any

from knockon.observers.commands.running import Output
from knockon.observers.commands.streams import (
    END,
    TooLargeError,
    leaves,
    lines_of,
    plain,
    starts,
)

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


def read_figures(output: Output, report: str) -> dict[str, float]:
    """Of a name that is printed several times, the best. Raises `UnreadableError`."""
    costs: dict[str, float] = {}
    files = output.reports(report) if report else [output.stdout]
    for name, cost in chain.from_iterable(map(_figures, files)):
        if 0 < cost < math.inf:
            costs[name] = min(cost, costs.get(name, math.inf))
        if len(costs) > MAX_FIGURES:
            raise TooLargeError(f"holds over {MAX_FIGURES:,} figures")
    return costs


def _figures(file: IO[bytes]) -> Iterator[tuple[str, float]]:
    if (start := next(starts(file, _PYTEST_BENCHMARK), None)) is not None:
        yield from _medians(file, start)
        return
    for line in map(str.strip, lines_of(file)):
        if found := _GO.fullmatch(line) or _FIGURE.fullmatch(line):
            name, value, unit = found["name"], float(found["value"]), (found["unit"] or "").lower()
            is_rate = _RATE.search(unit or name.lower())
            yield name, 1 / value if is_rate and value else value * _SECONDS.get(unit, 1)


def _medians(file: IO[bytes], start: int) -> Iterator[tuple[str, float]]:
    fields: dict[str, Any] = {}
    for place, value in leaves(file, start):
        field = place.removeprefix(".benchmarks[]")
        if field in (".fullname", ".name", ".stats.median"):
            fields[field] = value
        elif place == ".benchmarks[]" and value is END:
            name, median = (
                fields.get(".fullname") or fields.get(".name"),
                fields.get(".stats.median"),
            )
            if isinstance(name, str) and isinstance(median, int | Decimal):
                yield plain(name[:200]), float(Decimal(median))
            fields = {}
