"""Keeps a secret in a test's title, which is its symbol, out of findings."""

from collections.abc import Sequence
from dataclasses import replace

from knockon.schemas.observations import VANISHED, Sighting
from knockon.store.redact import Redactor


class SafeTitles:
    """Redacts one observer's symbols, and gives them back when it is asked about them.

    A symbol is part of the key, so it is redacted before pairing, and not only in the log.
    """

    def __init__(self, redactor: Redactor, *, is_plugin: bool) -> None:
        self._redactor = redactor
        self._is_plugin = is_plugin
        self._originals: dict[tuple[str, ...], str] = {}

    def redacted(self, sightings: Sequence[Sighting]) -> tuple[Sighting, ...]:
        return tuple(map(self._redacted, sightings))

    def restored(self, sightings: Sequence[Sighting]) -> list[Sighting]:
        """As the observer gave them, since it may look for them by their keys."""
        originals = self._originals
        return [replace(s, symbol=originals[s.key]) if s.key in originals else s for s in sightings]

    def _redacted(self, sighting: Sighting) -> Sighting:
        is_title = sighting.rule == VANISHED or (
            sighting.rule == "failed" and " " in sighting.symbol
        )
        if not (is_title or self._is_plugin):
            return sighting
        symbol = self._redactor.text(sighting.symbol)
        if symbol == sighting.symbol:
            return sighting
        safe = replace(sighting, symbol=symbol)
        self._originals[safe.key] = sighting.symbol
        return safe
