"""Whose history a log is."""

import re
import uuid
from dataclasses import dataclass

_GLOBAL_ID = re.compile(r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}):([af][0-9]{1,15})")


@dataclass(frozen=True, slots=True, kw_only=True)
class Source:
    """One workspace's log, as a fleet knows it."""

    store: str
    """The log's UUID, which makes its short ids global."""
    workspace: str
    """Its name in topics, filters and labels. Several stores may share one, as CI runners do."""

    def global_id(self, short_id: str) -> str:
        return f"{self.store}:{short_id}"


def reports_of(workspace: str) -> Source:
    """The store in which history servers keep the failures reported for a workspace."""
    name = f"knockon:reports:{workspace!a}"
    return Source(store=str(uuid.uuid5(uuid.NAMESPACE_URL, name)), workspace=workspace)


def store_of(name: str, store: str) -> tuple[str, str]:
    """The store and the short id of an action or a finding that `store` calls `name`."""
    found = _GLOBAL_ID.fullmatch(name)
    return (found[1], found[2]) if found else (store, name)


def id_order(name: str) -> tuple[str, int]:
    """Sorts short ids by their numbers, and then global ones by their stores."""
    store, _, short = name.rpartition(":")
    return store, int(short[1:])
