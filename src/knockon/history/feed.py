"""Events by cursor. A cursor holds all of a reader's state, so any server can take it up."""

import heapq
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from knockon.errors import KnockonError
from knockon.history.fleet.fleet import SHARDS, arrival_key, shard_lengths, shard_of
from knockon.history.reader import Reader
from knockon.history.views import Json, timestamp
from knockon.schemas.events import Event, from_json, plain_event
from knockon.schemas.sources import Source
from knockon.store.kv import read_values
from knockon.store.log import read_events

NOW = "now"
_MAX_PASSED = 5000


@dataclass(frozen=True, slots=True)
class Batch:
    """Events, each with the cursor just past it, and the cursor to go on from."""

    events: list[tuple[int | str, Json]]
    cursor: int | str


def read_feed(reader: Reader, workspace: str, after: int | str, limit: int) -> Batch:
    """One store's cursor is its sequence number. A fleet's is a count for each shard."""
    stores = reader.stores(workspace)
    source = reader.source(workspace) if workspace and not reader.own else reader.own
    if source:
        return _of_store(reader, source, after, limit)
    lengths = reader.driver.read(shard_lengths)
    counts = list(lengths) if after == NOW else _counts(after, lengths)
    shards = range(SHARDS) if stores is None else sorted(set(map(shard_of, stores)))
    arrivals = heapq.merge(*(_arrivals(reader, n, counts[n], lengths[n]) for n in shards))
    only = set(stores or ())
    chosen: list[tuple[str, str, int]] = []
    wanted: dict[str, list[int]] = {}
    for _, store, seq, shard in islice(arrivals, _MAX_PASSED):
        counts[shard] += 1
        if not only or store in only:
            chosen.append((_cursor(counts), store, seq))
            wanted.setdefault(store, []).append(seq)
            if len(chosen) == limit:
                break
    views: dict[tuple[str, int], Json] = {}
    for each in filter(None, map(reader.source, wanted)):
        for event in read_events(reader.store_driver(each.store), wanted[each.store]):
            views[each.store, event.seq] = _view(each, event)
    return Batch([(cursor, views[store, seq]) for cursor, store, seq in chosen], _cursor(counts))


def _of_store(reader: Reader, source: Source, after: int | str, limit: int) -> Batch:
    last = reader.last_seq(source.store)
    seq = last if after == NOW else after
    if isinstance(seq, str):
        raise _refusal(after)
    numbers = range(seq + 1, min(seq + limit, last) + 1)
    events = read_events(reader.store_driver(source.store), numbers)
    return Batch([(event.seq, _view(source, event)) for event in events], seq + len(events))


def _arrivals(
    reader: Reader, shard: int, count: int, length: int
) -> Iterator[tuple[float, str, int, int]]:
    keys = arrival_key(shard, count + 1), arrival_key(shard, length + 1)
    for value in read_values(reader.driver, *keys):
        time, store, seq = from_json(value)
        yield time, store, seq, shard


def _counts(after: int | str, lengths: list[int]) -> list[int]:
    if after == 0:
        return [0] * SHARDS
    if re.fullmatch(rf"[0-9]{{1,18}}(-[0-9]{{1,18}}){{{SHARDS - 1}}}", str(after)):
        counts = list(map(int, str(after).split("-")))
        if all(count <= length for count, length in zip(counts, lengths, strict=True)):
            return counts
    raise _refusal(after)


def _cursor(counts: list[int]) -> str:
    return "-".join(map(str, counts))


def _refusal(after: int | str) -> KnockonError:
    return KnockonError(
        f"{str(after)[:200]!r} is not a cursor of these events. Pass an `id` or a `next` that "
        "came with the same `workspace`, 0 for the beginning, or `now`."
    )


def _view(source: Source, event: Event) -> Json:
    origin = {"store": source.store, "workspace": source.workspace}
    return plain_event(event) | {"time": timestamp(event.time)} | origin
