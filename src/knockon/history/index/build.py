"""The rows that history queries read, derived from each event of each store.

They depend on the events so far and on nothing else: a workspace's catalog may be far ahead.
"""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import Any

from knockon.history.blame.authorship import index_authorship
from knockon.history.index import build_tallies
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
from knockon.history.views_consequences import marks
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
    build_tallies.count_action(tx, store, old, new)


def _index_review(tx: Transaction, store: str, review: Review) -> None:
    old = get_row(tx, "action", store, number(review.action))
    if old and review.features:
        error = round((review.chance - review.harmed) ** 2 * build_tallies.ERROR_SCALE)
        new = replace(old, facts=old.facts | {"error": error})
        set_row(tx, "action", store, number(review.action), new)
        build_tallies.count_action(tx, store, old, new)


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
        "tally": build_tallies.of_finding(finding, last_cause),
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
    build_tallies.count_finding(tx, store, before.get("tally", ()), facts["tally"])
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
        build_tallies.count_action(tx, home, old, new)
    cleared, accused = (each.get("guilty", {}).get(action, []) for each in (before, now))
    if cleared != accused:
        for paths, by in ((cleared, -1), (accused, 1)):
            for path in paths:
                build_tallies.count_guilty_file(tx, store, action, old.time, path, by)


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
