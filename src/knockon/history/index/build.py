"""Writes the index's rows, lists and totals, from each event of each store.

They depend on the events so far and on nothing else: a workspace's catalog may be far ahead.
When a record changes, its old share of the totals is taken out and its new one put in.

Every key names one store, so daemons never conflict. Each total is kept twice: among the whole
fleet's, and among its store's alone, so that either can be read as one range.
"""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, TypeAlias

from knockon.history.index.rows import Row, get_row, microseconds, put_row, set_row, term
from knockon.history.views import marks, timestamp
from knockon.schemas.authorship import Authorship, name_key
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
from knockon.schemas.sources import Source, store_of
from knockon.store.kv import Transaction, pack

MAX_PATH_TERMS = 2000
"""Keeps a row within the limit on values. Files come first, and the deepest folders last."""
_MAX_NAME_CHARS = 300
_MAX_PATH_CHARS = 1000

Bucket: TypeAlias = Literal["hour", "day", "week"]
Share: TypeAlias = Sequence[tuple[int, dict[str, int]]]
"""Hours, each with what is added to its totals."""

WEEK = 168
HOURS: dict[Bucket, int] = {"hour": 1, "day": 24, "week": WEEK}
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
            put_row(tx, "plan", store, number(record.id), old, _row(event, record.started, [], {}))
        case Checkpoint():
            old = get_row(tx, "checkpoint", store, number(record.id))
            terms = [term("shown")] if record.state == "waiting" else []
            new = _row(event, record.opened, terms, {})
            put_row(tx, "checkpoint", store, number(record.id), old, new)
        case Authorship():
            # Blame asks which stores know a file's name. The rest is in each store's own indexes.
            for name in {name_key(file.path) for file in record.files}:
                tx.set(pack("authored-in", name, store), to_json([store, source.workspace]))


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
    new = _row(event, action.started, terms, facts)
    count_action(tx, store, old, put_row(tx, "action", store, number(action.id), old, new))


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
    owners = {name: store_of(name, store) for name in sorted(involved)}
    rows = {name: get_row(tx, "action", at, number(short)) for name, (at, short) in owners.items()}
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
    plain, accused = marks(finding), [*marks(finding), "guilty"]
    facts: dict[str, Any] = {
        "verdict": verdict,
        "judged": event.time if is_news else before["judged"],
        "marks": {name: accused if name in guilty else plain for name in named},
        "guilty": guilty,
        "causes": {cause.action: _cause_facts(actions[cause.action]) for cause in causes},
        "tally": of_finding(finding, last_cause),
    }
    terms = [
        term("observer", finding.observer),
        term("severity", finding.sighting.severity),
        term("verdict", finding.verdict),
        term("state", finding.state),
        *_path_terms([finding.sighting.path]),
    ]
    if is_shown(finding):
        terms.append(term("shown"))
    if causes:
        terms.append(term("attributed"))
    for label, names in (("session", named), ("suspect", [cause.action for cause in causes])):
        terms += (term(label, owners[n][0], s) for n in names for s in actions[n].facts["family"])
    new = _row(event, finding.opened, terms, facts)
    put_row(tx, "finding", store, number(finding.id), old, new)
    count_finding(tx, store, before.get("tally", ()), facts["tally"])
    for name, row in actions.items():
        _update_marks(tx, store, name, row, before, facts)


def _cause_facts(action: Row) -> dict[str, Any]:
    """What never changes about an action, so that an attribution need not read it."""
    kept = ("family", "repository", "commit", "agent", "model", "tool")
    return {"time": action.time, **{name: action.facts[name] for name in kept}}


def _update_marks(
    tx: Transaction, store: str, action: str, old: Row, before: dict[str, Any], now: dict[str, Any]
) -> None:
    """Take back what one finding said about an action, and add what it says now."""
    was, marked = (each.get("marks", {}).get(action, []) for each in (before, now))
    if was != marked:
        owner, short = store_of(action, store)
        counts = Counter(old.facts.get("marks", {})) - Counter(was) + Counter(marked)
        new = replace(old, facts=old.facts | {"marks": counts})
        set_row(tx, "action", owner, number(short), new)
        count_action(tx, owner, old, new)
    cleared, accused = (each.get("guilty", {}).get(action, []) for each in (before, now))
    if cleared != accused:
        for path in cleared:
            count_guilty_file(tx, store, action, old.time, path, -1)
        for path in accused:
            count_guilty_file(tx, store, action, old.time, path, 1)


def _row(event: Event, time: float, terms: list[str], facts: dict[str, Any]) -> Row:
    when = microseconds(time)
    return Row(seq=event.seq, place=when, time=when, terms=terms, facts=facts)


def _path_terms(files: Sequence[str]) -> list[str]:
    folders = {path[:end] for path in files for end, char in enumerate(path) if char == "/"}
    names = [*files, *sorted(folders, key=lambda folder: (folder.count("/"), folder))]
    return [term("path", name) for name in names[:MAX_PATH_TERMS]]


def hour_of(time_us: int) -> int:
    return time_us // _HOUR_US - _FIRST_MONDAY


def start_of(hour: int) -> str | None:
    return timestamp((hour + _FIRST_MONDAY) * 3600)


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
    before, now = _uses(old), _uses(new)
    for table, name in before ^ now:
        keys = [uses_prefix(s, table, name) + pack(hour // WEEK, store) for s in (FLEET, store)]
        _add(tx, keys, {str(hour % WEEK): 1 if (table, name) in now else -1})
    before, now = _guilt(old), _guilt(new)
    for table, name in before ^ now:
        _add_guilt(tx, store, hour, table, name, 1 if (table, name) in now else -1)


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


def _uses(action: Row | None) -> set[tuple[str, str]]:
    if action is None:
        return set()
    files = (("files", name) for name in action.facts["files"])
    return {("tools", term(action.facts["tool"])), ("agents", term(action.facts["agent"])), *files}


def _guilt(action: Row | None) -> set[tuple[str, str]]:
    facts = action.facts if action else {}
    return {("tools", facts["tool"]), ("agents", facts["agent"])} if _is_guilty(facts) else set()


def _add_totals(tx: Transaction, store: str, hour: int, change: Counter[str]) -> None:
    if any(change.values()):
        for bucket, length in HOURS.items():
            suffix = pack(hour // length, store)
            _add(tx, [totals_prefix(scope, bucket) + suffix for scope in (FLEET, store)], change)


def _add_guilt(tx: Transaction, store: str, hour: int, table: str, name: str, by: int) -> None:
    suffix = pack(hour // WEEK, store, table, term(name))
    keys = [guilt_prefix(scope) + suffix for scope in (FLEET, store)]
    _add(tx, keys, {str(hour % WEEK): by}, table, name)


def _add(tx: Transaction, keys: list[bytes], change: dict[str, int], *labels: str) -> None:
    """The value is the counts and then `labels`. One that has come to nothing goes."""
    stored = tx.get(keys[-1])
    sums = Counter(json.loads(stored)[0] if stored else {})
    sums.update(change)
    counts = {name: count for name, count in sums.items() if count}
    value = to_json([counts, *labels])
    for key in keys:
        if counts:
            tx.set(key, value)
        else:
            tx.clear(key)
