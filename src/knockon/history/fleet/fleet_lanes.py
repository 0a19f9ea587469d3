"""The order in which a fleet's events arrived.

Time cannot give it, since a sidecar may send old events late, and one counter would have every
sidecar conflict with every other. So each store writes to one of a few lanes, each with a counter.
"""

import zlib

from knockon.schemas.events import Event, to_json
from knockon.store.kv import Transaction, pack

LANES = 16


def lane_of(store: str) -> int:
    return zlib.crc32(store.encode("utf-8", "surrogatepass")) % LANES


def arrival_key(lane: int, count: int) -> bytes:
    return pack("history", "arrival", lane, count)


def note_arrival(tx: Transaction, store: str, event: Event) -> None:
    lane = lane_of(store)
    head = pack("history", "lane", lane)
    count = int.from_bytes(tx.get(head) or b"") + 1
    tx.set(head, count.to_bytes(8))
    tx.set(arrival_key(lane, count), to_json([event.time, store, event.seq]))


def lane_lengths(tx: Transaction) -> list[int]:
    lengths = [0] * LANES
    keys = pack("history", "lane", 0), pack("history", "lane", LANES)
    for key, value in tx.range(*keys, limit=LANES):
        lengths[key[-1]] = int.from_bytes(value)
    return lengths
