"""Totals by time, and the files, tools and agents behind the most regressions."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from knockon.errors import KnockonError
from knockon.history.index import build
from knockon.history.index.build import FLEET, HOURS, WEEK, Bucket, start_of
from knockon.history.index.rows import microseconds, term
from knockon.history.reader import MAX_MERGED_STORES, Reader
from knockon.history.views import Json
from knockon.schemas.events import from_json
from knockon.store.kv import pack

TOP = 10
MAX_ROWS = 10_000
DEFAULT_BUCKETS: dict[Bucket, int] = {"hour": 168, "day": 30, "week": 12}
_END = 2**40


def stats(
    reader: Reader,
    bucket: Bucket = "day",
    *,
    workspace: str = "",
    since: float | None = None,
    until: float | None = None,
) -> Json:
    """The period is widened to whole buckets, and loses its oldest if there is too much to read."""
    tallies = _Tallies(reader, reader.stores(workspace))
    length = HOURS[bucket]
    end = _END if until is None else build.hour_of(microseconds(until) - 1) // length + 1
    if since is None:
        first = max(0, tallies.latest(bucket, end) + 1 - DEFAULT_BUCKETS[bucket])
    else:
        first = build.hour_of(microseconds(since)) // length
    asked = first
    rows, first = tallies.read(tallies.totals(bucket), first, end)
    weeks = (first * length // WEEK, -(-end * length // WEEK))
    guilt, first_week = tallies.read([build.guilt_prefix(s) for s in tallies.scopes], *weeks)
    first = max(first, first_week * WEEK // length)
    sums: dict[int, Counter[str]] = defaultdict(Counter)
    totals: Counter[str] = Counter()
    for period, (counts,) in rows:
        if period >= first:
            into: dict[str, int] = sums[period]
            for name, count in counts.items():
                into[name] = into.get(name, 0) + count
    for counts in sums.values():
        totals.update(counts)
    hours = range(first * length, end * length)
    ranked: dict[str, dict[str, int]] = {table: {} for table in ("files", "tools", "agents")}
    for week, (counts, table, name) in guilt:
        into = ranked[table]
        into[name] = into.get(name, 0) + _within(hours, week, counts)
    return {
        "bucket": bucket,
        "since": start_of(first * length) if sums or first > asked else None,
        "complete": first == asked,
        "buckets": [{"start": start_of(p * length)} | _figures(sums[p]) for p in sorted(sums)],
        "totals": _figures(totals),
        **{table: _ranking(tallies, table, names, hours) for table, names in ranked.items()},
    }


class _Tallies:
    """A reader of the totals of some stores, or of all."""

    def __init__(self, reader: Reader, stores: Sequence[str] | None) -> None:
        self._driver = reader.driver
        few = stores is not None and len(stores) <= MAX_MERGED_STORES
        self.scopes = list(stores or ()) if few else [FLEET]
        self._only = None if few or stores is None else {pack(store) for store in stores}

    def totals(self, bucket: Bucket) -> list[bytes]:
        return [build.totals_prefix(scope, bucket) for scope in self.scopes]

    def latest(self, bucket: Bucket, end: int) -> int:
        """The last period before `end` in which anything happened."""
        limit = MAX_ROWS if self._only else 1
        found = (self._range(prefix, 0, end, limit)[0] for prefix in self.totals(bucket))
        return max((rows[0][0] for rows in found if rows), default=0)

    def read(
        self, prefixes: list[bytes], first: int, end: int
    ) -> tuple[list[tuple[int, Any]], int]:
        """The periods' values, and the period from which on they are all there."""
        rows: list[tuple[int, bytes]] = []
        for prefix in prefixes if first < end else ():
            found, cut = self._range(prefix, first, end, MAX_ROWS)
            rows += found
            if cut is not None:
                if found and found[0][0] == cut:
                    raise KnockonError(
                        f"One week or bucket holds over {MAX_ROWS} tallies, which is too many to "
                        "add up. Ask for one workspace, or for smaller buckets."
                    )
                first = cut + 1
        rows = [row for row in rows if row[0] >= first]
        values = from_json(b"[%b]" % b",".join(value for _, value in rows))
        return [(row[0], value) for row, value in zip(rows, values, strict=True)], first

    def _range(
        self, prefix: bytes, first: int, end: int, limit: int
    ) -> tuple[list[tuple[int, bytes]], int | None]:
        """Newest first, with the period that `limit` was reached in, if it was."""
        keys = (prefix + pack(first), prefix + pack(end))
        at = len(prefix) + len(pack(0))
        rows = self._driver.read(lambda tx: tx.range(*keys, limit=limit, reverse=True))
        found = [
            (int.from_bytes(key[at - 8 : at]), value)
            for key, value in rows
            if self._only is None or key[at : key.index(b"\0", at) + 1] in self._only
        ]
        return found, int.from_bytes(rows[-1][0][at - 8 : at]) if len(rows) == limit else None


def _ranking(tallies: _Tallies, table: str, guilt: dict[str, int], hours: range) -> list[Json]:
    ranking = []
    for _, name in heapq.nsmallest(TOP, [(-count, name) for name, count in guilt.items() if count]):
        regressions = guilt[name]
        prefixes = [build.uses_prefix(scope, table, term(name)) for scope in tallies.scopes]
        rows, _ = tallies.read(prefixes, hours.start // WEEK, -(-hours.stop // WEEK))
        used = sum(_within(hours, week, counts) for week, (counts,) in rows)
        # An action that still runs, or that lists only its first files, is not counted for a file.
        actions = max(used, regressions)
        rate = round(regressions / actions, 4)
        ranking.append({"name": name, "actions": actions, "regressions": regressions, "rate": rate})
    return ranking


def _within(hours: range, week: int, counts: dict[str, int]) -> int:
    start = week * WEEK
    if hours.start <= start and start + WEEK <= hours.stop:
        return sum(counts.values())
    return sum(count for hour, count in counts.items() if start + int(hour) in hours)


def _figures(counts: Counter[str]) -> Json:
    def mean(total: str, count: str, scale: int, digits: int) -> float | None:
        return round(counts[total] / counts[count] / scale, digits) if counts[count] else None

    shown = ("actions", "writes", "findings", "regressions", "fixed", "detected", "scored")
    return {name: counts[name] for name in shown} | {
        "detect_s": mean("detect_us", "detected", 1_000_000, 3),
        "fix_s": mean("fix_us", "fixed", 1_000_000, 3),
        "brier": mean("error", "scored", build.ERROR_SCALE, 4),
    }
