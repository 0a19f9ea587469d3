"""On which line each value of a TOML or JSON text stands, since neither parser tells."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeAlias

Route: TypeAlias = tuple[str | int, ...]

MAX_DEPTH = 16
MAX_VALUES = 20_000

_TOKEN = re.compile(
    r'"""(?:[^"\\]|\\.|"(?!""))*+"{0,5}|"(?:[^"\\\n]|\\.)*+"?'
    r"|'''(?:[^']|'(?!''))*+'{0,5}|'[^'\n]*+'?"
    r"""|#[^\n]*|[\[\]{},=:.\n]|[^\s\[\]{},=:."'#]+""",
    re.DOTALL,
)


@dataclass(slots=True)
class Layout:
    lines: dict[Route, int] = field(default_factory=dict)
    repeated: list[tuple[Route, int]] = field(default_factory=list)
    """Keys that were given before, and the later line."""
    excess: tuple[str, int] | None = None
    """The limit at which the scan stopped, and the line."""

    def line(self, route: Route) -> int | None:
        """That of the value, or else of the nearest one that holds it."""
        above = (self.lines.get(route[:end]) for end in range(len(route), 0, -1))
        return next(filter(None, above), None)


def lay_out(text: str) -> Layout:
    """Takes linear time on any text, so it can go ahead of the parsers, which do not."""
    scan = _Scan()
    for found in _TOKEN.finditer(text):
        token = found[0]
        if token[0] != "#":
            scan.take(token)
        if max(len(scan.opened), len(scan.key)) > MAX_DEPTH:
            scan.layout.excess = f"is nested more than {MAX_DEPTH} levels deep", scan.line
        elif len(scan.layout.lines) + len(scan.layout.repeated) > MAX_VALUES:
            scan.layout.excess = f"has more than {MAX_VALUES:,} values", scan.line
        if scan.layout.excess:
            break
        scan.line += token.count("\n")
    return scan.layout


class _Scan:
    def __init__(self) -> None:
        self.layout = Layout()
        self.line = 1
        self.key: list[str] = []
        self.opened: list[tuple[Route, int | None]] = []
        """The brackets that are open; for a list, with the index that it has reached."""
        self._slot: Route | None = None
        self._table: Route = ()
        self._header = 0
        self._rows: dict[Route, int] = {}

    def take(self, token: str) -> None:
        base, index = self.opened[-1] if self.opened else (self._table, None)
        if token == "," or (token == "\n" and not self.opened):
            self._slot, self.key, self._header = None, [], 0
            if index is not None:
                self.opened[-1] = base, index + 1
        elif token in ("]", "}"):
            self._close()
        elif token == "[" and not self.opened and self._slot is None:
            self._header += 1
        elif token not in (".", "\n"):
            if index is not None:
                self._slot = (*base, index)
                self.layout.lines.setdefault(self._slot, self.line)
            self._value(token, base)

    def _value(self, token: str, base: Route) -> None:
        if token in ("[", "{"):
            self.opened.append((self._slot or (), 0 if token == "[" else None))
            self._slot = None
        elif self._slot is None and token in ("=", ":"):
            self._slot, self.key = (*base, *self.key), []
            if self._slot in self.layout.lines:
                self.layout.repeated.append((self._slot, self.line))
            self.layout.lines[self._slot] = self.line
        elif self._slot is None:
            self.key.append(_unquoted(token))

    def _close(self) -> None:
        if self.opened:
            self._slot = self.opened.pop()[0]
        elif self._header:
            self._table = tuple(self.key)
            if self._header > 1:
                row = self._rows[self._table] = self._rows.get(self._table, -1) + 1
                self.layout.lines.setdefault(self._table, self.line)
                self._table = (*self._table, row)
            self.layout.lines.setdefault(self._table, self.line)
        self.key, self._header = [], 0


def _unquoted(token: str) -> str:
    if token[0] == '"':
        with suppress(ValueError):
            return str(json.loads(token))
    return token.strip("\"'")
