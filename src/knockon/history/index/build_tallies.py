"""Keeps the totals by time. When a record changes, its old share is taken out and its new put in.

Every key names one store, so sidecars never conflict. Each value is kept twice: among the whole
fleet's, and among its store's alone, so that either can be read as one range.
"""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from knockon.history.index.rows import Row, microseconds, term
from knockon.schemas.events import to_json
from knockon.schemas.records import Finding
from knockon.store.kv import Transaction, pack

Bucket: TypeAlias = Literal["hour", "day", "week"]
Share: TypeAlias = Sequence[tuple[int, dict[str, int]]]
"""Hours, each with what is added to its totals."""

HOURS: dict[Bucket, int] = {"hour": 1, "day": 24, "week": 168}
FLEET = ""
ERROR_SCALE = 1_000_000
_HOUR_US = 3_600_000_000
_FIRST_MONDAY = -72
"""Hours are counted from the Monday before 1970, so that weeks begin on Mondays."""


def hour_of(time_us: int) -> int:
    return time_us // _HOUR_US - _FIRST_MONDAY


def start_of(hour: int) -> float:
    return (hour + _FIRST_MONDAY) * 3600


def totals_prefix(scope: str, bucket: Bucket) -> bytes:
    return pack("history", "totals", scope, bucket)


def uses_prefix(scope: str, table: str, name: str) -> bytes:
    """`name` is a term. Under it, a week and a store give the number of actions in each hour."""
    return pack("history", "uses", scope, table, name)


def guilt_prefix(scope: str) -> bytes:
    """Under it, a week, a store and a name give the number of guilty actions in each hour."""
    return pack("history", "guilt", scope)


def of_finding(finding: Finding, last_cause_us: int | None) -> Share:
    if finding.advice:
        return []
    opened = microseconds(finding.opened)
    counts = {"findings": 1}
    if last_cause_us is not None:
        counts |= {"detected": 1, "detect_us": max(0, opened - last_cause_us)}
    share = [(hour_of(opened), counts)]
    if finding.state == "fixed" and finding.closed is not None:
        closed = microseconds(finding.closed)
        share.append((hour_of(closed), {"fixed": 1, "fix_us": max(0, closed - opened)}))
    return share


def count_finding(tx: Transaction, store: str, old: Share, new: Share) -> None:
    changes: dict[int, Counter[str]] = {}
    for hour, counts in new:
        changes.setdefault(hour, Counter()).update(counts)
    for hour, counts in old:
        changes.setdefault(hour, Counter()).subtract(counts)
    for hour, change in changes.items():
        _add_totals(tx, store, hour, change)


def count_action(tx: Transaction, store: str, old: Row | None, new: Row) -> None:
    """All of it falls in the hour when the action began, so that a rate has its own denominator."""
    hour = hour_of(new.time)
    change = Counter(_of_action(new.facts))
    change.subtract(_of_action(old.facts) if old else {})
    _add_totals(tx, store, hour, change)
    before, now = _uses(old.facts) if old else set(), _uses(new.facts)
    for names, by in ((before - now, -1), (now - before, 1)):
        for table, name in names:
            keys = [uses_prefix(s, table, name) + pack(hour // 168, store) for s in (FLEET, store)]
            _add(tx, keys, {str(hour % 168): by})
    before, now = _guilt(old.facts) if old else set(), _guilt(new.facts)
    for names, by in ((before - now, -1), (now - before, 1)):
        for table, name in names:
            _add_guilt(tx, store, hour, table, name, by)


def count_guilty_file(
    tx: Transaction, store: str, action: str, time_us: int, path: str, by: int
) -> None:
    """An action counts once against a file, however many findings came of that edit."""
    key = pack("history", "guilty", store, action, term(path))
    before = int.from_bytes(tx.get(key) or b"")
    if before + by:
        tx.set(key, (before + by).to_bytes(8))
    else:
        tx.clear(key)
    if not (before and before + by):
        _add_guilt(tx, store, hour_of(time_us), "files", path, by)


def _of_action(facts: dict[str, Any]) -> dict[str, int]:
    return {
        "actions": 1,
        "writes": int(bool(facts["files"])),
        "regressions": int(_is_guilty(facts)),
        "scored": int("error" in facts),
        "error": facts.get("error", 0),
    }


def _is_guilty(facts: dict[str, Any]) -> bool:
    return bool(facts.get("marks", {}).get("guilty"))


def _uses(facts: dict[str, Any]) -> set[tuple[str, str]]:
    files = (("files", name) for name in facts["files"])
    return {("tools", term(facts["tool"])), ("agents", term(facts["agent"])), *files}


def _guilt(facts: dict[str, Any]) -> set[tuple[str, str]]:
    return {("tools", facts["tool"]), ("agents", facts["agent"])} if _is_guilty(facts) else set()


def _add_totals(tx: Transaction, store: str, hour: int, change: Counter[str]) -> None:
    if any(change.values()):
        for bucket, length in HOURS.items():
            suffix = pack(hour // length, store)
            _add(tx, [totals_prefix(scope, bucket) + suffix for scope in (FLEET, store)], change)


def _add_guilt(tx: Transaction, store: str, hour: int, table: str, name: str, by: int) -> None:
    suffix = pack(hour // 168, store, table, term(name))
    keys = [guilt_prefix(scope) + suffix for scope in (FLEET, store)]
    _add(tx, keys, {str(hour % 168): by}, table, name)


def _add(tx: Transaction, keys: list[bytes], change: dict[str, int], *labels: str) -> None:
    """The value is the counts and then `labels`. One that has come to nothing goes."""
    stored = tx.get(keys[-1])
    counts = json.loads(stored)[0] if stored else {}
    for name, by in change.items():
        counts[name] = counts.get(name, 0) + by
    counts = {name: count for name, count in counts.items() if count}
    value = to_json([counts, *labels])
    for key in keys:
        if counts:
            tx.set(key, value)
        else:
            tx.clear(key)
