"""Finds `decline` settings that have no effect. Only a run shows what an observer measures."""

from collections.abc import Iterable, Iterator

from knockon.runtime.checking.lane import Lane
from knockon.schemas.records import MAIN
from knockon.store.catalog import Catalog

_MAX_NAMED = 10


def idle_limits(catalog: Catalog, lanes: Iterable[Lane]) -> Iterator[str]:
    for lane in lanes:
        name, stage, standing = lane.observer.name, lane.stage, lane.ledger.standing
        if standing.complete_at is None or standing.status != "complete":
            continue
        known = sorted({*stage.traits.declines, *dict(standing.measures)})
        remedy = f"Its measures: {', '.join(known[:_MAX_NAMED])}." if known else "It has none."
        for measure in stage.settings.decline:
            if measure not in known and not catalog.series(MAIN, name, measure, limit=1):
                yield (
                    f"The `decline` limit for `{measure}` does nothing, since {name} has never "
                    f"had such a measure. {remedy}"
                )
