"""The rows that history queries read, derived from each event of each store."""

from knockon.schemas.events import Event
from knockon.schemas.sources import Source
from knockon.store.kv import Transaction, pack


def index_history(tx: Transaction, own: Transaction, source: Source, event: Event) -> None:
    """`tx` holds these rows. `own` is the event's store, which may be ahead of the event."""
    tx.set(pack("history", "indexed", source.store), event.seq.to_bytes(8))
