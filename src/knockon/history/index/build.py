"""The rows that history queries read, derived from each event of each store.

They depend on the events so far and on nothing else: a workspace's catalog may be far ahead.

Keeps the totals by time. When a record changes, its old share is taken out and its new put in.

Every key names one store, so sidecars never conflict. Each value is kept twice: among the whole
fleet's, and among its store's alone, so that either can be read as one range.
"""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, Literal, TypeAlias

from knockon.history.blame.authorship import index_authorship
from knockon.history.index.rows import (
    SETBACK_KEY,
    Kind,
    Row,
    decode_row,
    get_row,
    list_prefix,
    microseconds,
    row_key,
    set_row,
    term,
)
from knockon.history.views import marks
from knockon.schemas.events import Event, to_json
from knockon.schemas.plans import Plan
from knockon.schemas.records import (
    EXTERNAL,
    Action,
    Checkpoint,
    Finding,
    Review,
    Session,
    culprits,
    number,
)
from knockon.schemas.sources import Source, home_of
from knockon.store.kv import Transaction, pack

MAX_PATH_TERMS = 2000
"""Keeps a row within the limit on values. Files come first, and the deepest folders last."""
_MAX_NAME_CHARS = 300
_MAX_PATH_CHARS = 1000

Bucket: TypeAlias = Literal["hour", "day", "week"]
Share: TypeAlias = Sequence[tuple[int, dict[str, int]]]
"""Hours, each with what is added to its totals."""

HOURS: dict[Bucket, int] = {"hour": 1, "day": 24, "week": 168}
FLEET = ""
ERROR_SCALE = 1_000_000
_HOUR_US = 3_600_000_000
_FIRST_MONDAY = -72
"""Hours are counted from the Monday before 1970, so that weeks begin on Mondays."""


def index_history(tx: Transaction, source: Source, event: Event) -> None:
    """Give it each of a store's events once, in order."""
    store = source.store
    match record := event.data:
        case Session():
            known = [record.host[:_MAX_NAME_CHARS], record.parent]
            tx.set(pack("history", "session", store, record.id), to_json(known))
        case Action():
            _index_action(tx, store, event, record)
        case Finding():
            _index_finding(tx, store, event, record)
        case Review():
            _index_review(tx, store, record)
        case Plan():
            old = get_row(tx, "plan", store, number(record.id))
            _put(tx, "plan", store, record.id, old, _row(event, record.started, [], {}))
        case Checkpoint():
            old = get_row(tx, "checkpoint", store, number(record.id))
            terms = [term("shown")] if record.state == "waiting" else []
            _put(tx, "checkpoint", store, record.id, old, _row(event, record.opened, terms, {}))
    index_authorship(tx, source, event)


def is_shown(finding: Finding) -> bool:
    """Whether it is listed without being asked for: open, and more than minor advice."""
    return finding.state == "open" and not (finding.advice and finding.sighting.severity == "low")


def _index_action(tx: Transaction, store: str, event: Event, action: Action) -> None:
    old = get_row(tx, "action", store, number(action.id))
    session = tx.get(pack("history", "session", store, action.session)) if action.session else None
    host, parent = json.loads(session) if session else ("", None)
    family = [each for each in (action.session, parent) if each]
    facts = (old.facts if old else {}) | {
        "family": family,
        "repository": action.repository[:_MAX_NAME_CHARS],
        "commit": action.commit[:_MAX_NAME_CHARS],
        "model": action.model[:_MAX_NAME_CHARS],
        "agent": EXTERNAL if action.tool == EXTERNAL else host,
        "tool": action.tool[:_MAX_NAME_CHARS],
        "files": [term(path[:_MAX_PATH_CHARS]) for path in action.changed],
    }
    terms = [*(term("session", store, each) for each in family), *_path_terms(action.changed)]
    new = _put(tx, "action", store, action.id, old, _row(event, action.started, terms, facts))
    count_action(tx, store, old, new)


def _index_review(tx: Transaction, store: str, review: Review) -> None:
    old = get_row(tx, "action", store, number(review.action))
    if old and review.features:
        error = round((review.chance - review.harmed) ** 2 * ERROR_SCALE)
        new = replace(old, facts=old.facts | {"error": error})
        set_row(tx, "action", store, number(review.action), new)
        count_action(tx, store, old, new)


def _index_finding(tx: Transaction, store: str, event: Event, finding: Finding) -> None:
    old = get_row(tx, "finding", store, number(finding.id))
    before: dict[str, Any] = old.facts if old else {}
    involved = {*before.get("marks", ()), *(cause.action for cause in finding.causes)}
    homes = {name: home_of(name, store) for name in sorted(involved)}
    rows = {name: get_row(tx, "action", at, number(short)) for name, (at, short) in homes.items()}
    actions = {name: row for name, row in rows.items() if row}
    causes = [cause for cause in finding.causes if cause.action in actions]
    named = [name for name in culprits(finding) if name in actions]
    is_regression = (
        finding.verdict == "confirmed"
        and not (finding.advice or finding.in_progress)
        and finding.state != "accepted"
    )
    guilty = {
        cause.action: [path[:_MAX_PATH_CHARS] for path in cause.chain[:1]]
        for cause in causes
        if is_regression
    }
    verdict = [finding.verdict, *(cause.action for cause in causes)]
    is_news = event.type == "finding.judged" or verdict != before.get("verdict")
    last_cause = max((actions[name].time for name in guilty), default=None)
    facts: dict[str, Any] = {
        "verdict": verdict,
        "judged": event.time if is_news else before["judged"],
        "marks": {name: marks(finding) + ["guilty"] * (name in guilty) for name in named},
        "guilty": guilty,
        "causes": {cause.action: _about(actions[cause.action]) for cause in causes},
        "tally": of_finding(finding, last_cause),
    }
    terms = [
        term("observer", finding.observer),
        term("severity", finding.sighting.severity),
        term("verdict", finding.verdict),
        term("state", finding.state),
        *_path_terms([finding.sighting.path]),
        *[term("shown")] * is_shown(finding),
        *[term("attributed")] * bool(causes),
    ]
    for label, names in (("session", named), ("suspect", [cause.action for cause in causes])):
        terms += (term(label, homes[n][0], s) for n in names for s in actions[n].facts["family"])
    _put(tx, "finding", store, finding.id, old, _row(event, finding.opened, terms, facts))
    count_finding(tx, store, before.get("tally", ()), facts["tally"])
    for name, row in actions.items():
        _remark(tx, store, name, row, before, facts)


def _about(action: Row) -> dict[str, Any]:
    """What never changes about it, so that an attribution need not read the action."""
    kept = ("family", "repository", "commit", "agent", "model", "tool")
    return {"time": action.time, **{name: action.facts[name] for name in kept}}


def _remark(
    tx: Transaction, store: str, action: str, old: Row, before: dict[str, Any], now: dict[str, Any]
) -> None:
    """Take back what one finding said about an action, and add what it says now."""
    was, marked = (each.get("marks", {}).get(action, []) for each in (before, now))
    if was != marked:
        home, short = home_of(action, store)
        counts = Counter(old.facts.get("marks", {})) - Counter(was) + Counter(marked)
        new = replace(old, facts=old.facts | {"marks": counts})
        set_row(tx, "action", home, number(short), new)
        count_action(tx, home, old, new)
    cleared, accused = (each.get("guilty", {}).get(action, []) for each in (before, now))
    if cleared != accused:
        for paths, by in ((cleared, -1), (accused, 1)):
            for path in paths:
                count_guilty_file(tx, store, action, old.time, path, by)


def _row(event: Event, time: float, terms: list[str], facts: dict[str, Any]) -> Row:
    when = microseconds(time)
    return Row(seq=event.seq, place=when, time=when, terms=terms, facts=facts)


def _put(tx: Transaction, kind: Kind, store: str, name: str, old: Row | None, new: Row) -> Row:
    """A record keeps its first position for good, so that no page can miss or repeat it."""
    position = number(name)
    place, time = (old.place, old.time) if old else (_place(tx, kind, store, new.time), new.time)
    terms = list(dict.fromkeys([term("all"), term("store", store), *new.terms]))
    row = replace(new, place=place, time=time, terms=terms)
    suffix, listed = pack(place, store, position), set(old.terms if old else ())
    for each in listed.difference(terms):
        tx.clear(list_prefix(kind, each) + suffix)
    for each in terms:
        if each not in listed:
            tx.set(list_prefix(kind, each) + suffix, b"")
    set_row(tx, kind, store, position, row)
    return row


def _place(tx: Transaction, kind: Kind, store: str, time: int) -> int:
    """Within a store the order is that of the ids, whatever its clock did."""
    last = tx.range(row_key(kind, store, 0), row_key(kind, store, 2**63), limit=1, reverse=True)
    place = max(time, decode_row(last[0][1]).place) if last else time
    if place > time and place - time > int.from_bytes(tx.get(SETBACK_KEY) or b""):
        tx.set(SETBACK_KEY, (place - time).to_bytes(8))
    return place


def _path_terms(paths: Iterable[str]) -> list[str]:
    files = list(paths)
    folders = {path[:end] for path in files for end, char in enumerate(path) if char == "/"}
    names = [*files, *sorted(folders, key=lambda folder: (folder.count("/"), folder))]
    return [term("path", name) for name in islice(names, MAX_PATH_TERMS)]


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
