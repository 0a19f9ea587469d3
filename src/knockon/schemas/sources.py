"""Whose history a log is."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Source:
    store: str
    """The log's UUID, which makes its short ids global."""
    workspace: str
    """Its name in topics, filters and labels. Several stores may share one, as CI runners do."""

    def global_id(self, short_id: str) -> str:
        return f"{self.store}:{short_id}"
