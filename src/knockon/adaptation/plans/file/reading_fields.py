"""Takes typed values out of one table of a plan, and notes each that will not do."""

import difflib
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from knockon.adaptation.plans.file.faults import Remarks, Spot, printable, quoted
from knockon.adaptation.plans.file.reading_layout import Layout, Route

MAX_TEXT_BYTES = 10_000
MAX_COMMAND_BYTES = 100_000
"""Linux refuses a single argument of 128 KiB, and a command is one argument of the shell."""
MAX_PATH_BYTES = 1_000
MAX_ENTRIES = 1_000
MAX_NUMBER = 10**12

_UNUSABLE = re.compile("[\0\ud800-\udfff]")
_KINDS: dict[type, str] = {
    bool: "true or false",
    int: "a number",
    float: "a number",
    str: "text",
    list: "a list",
    dict: "a table",
    type(None): "null",
}


class Unfit(Exception):
    """Its text says why an entry will not do."""


def kind_of(value: object) -> str:
    return _KINDS.get(type(value), "a date or time")


class Fields:
    """A value that is refused reads as if it were absent, and so does JSON's `null`."""

    def __init__(
        self,
        values: Mapping[str, Any],
        route: Route,
        layout: Layout,
        remarks: Remarks,
        step: str = "",
    ) -> None:
        self._values, self._route, self._step = values, route, step
        self._layout, self._remarks = layout, remarks
        remarks.lines.setdefault(Spot(step), layout.line(route) if step else None)
        for key in values:
            remarks.lines[self._spot(key)] = layout.line((*route, key))

    def refuse(self, key: str, message: str, *index: int) -> None:
        self._remarks.unread.add(self._spot(key))
        line = self._layout.line((*self._route, key, *index))
        self._remarks.fault(self._spot(key), message, line)

    def only(self, known: Sequence[str], misplaced: Mapping[str, str]) -> None:
        for key in self._values:
            if key in known:
                continue
            near = difflib.get_close_matches(key[:40].lower(), known, n=1, cutoff=0)[0]
            advice = misplaced.get(key, f"The nearest known one is {quoted(near)}.")
            self.refuse(key, f"Unknown key {quoted(key)}. {advice}")

    def text(self, key: str, *, needed: str = "", limit: int = MAX_TEXT_BYTES) -> str:
        """`needed` makes it required, and says what to write."""
        value = self._values.get(key)
        if value is None or (isinstance(value, str) and not value.strip()):
            self._lacks(key, needed)
            return ""
        try:
            return _text(value, limit)
        except Unfit as unfit:
            self.refuse(key, str(unfit))
            return ""

    def texts(
        self,
        key: str,
        clean: Callable[[str], str] = str,
        *,
        needed: str = "",
        limit: int = MAX_TEXT_BYTES,
        most: int = MAX_ENTRIES,
    ) -> tuple[str, ...]:
        """Without repeats. `clean` may raise `Unfit`."""
        value = self._values.get(key)
        found: dict[str, None] = {}
        entries = [value] if isinstance(value, str) else value
        for index, entry in enumerate(self._listed(key, entries, needed, most, "a list of texts")):
            try:
                cleaned = clean(_text(entry, limit))
            except Unfit as unfit:
                self.refuse(key, str(unfit), index)
                continue
            found[cleaned] = None
            line = self._layout.line((*self._route, key, index))
            self._remarks.lines.setdefault(Spot(self._step, key, cleaned), line)
        return tuple(found)

    def rows(self, key: str, *, needed: str, most: int) -> list[Any]:
        wanted = f"a list of tables, each under [[{key}]] in TOML"
        return self._listed(key, self._values.get(key), needed, most, wanted)

    def table(self, key: str) -> "Fields":
        value = self._values.get(key)
        if not isinstance(value, dict | None):
            self.refuse(key, f"It must be a table, not {kind_of(value)}.")
        values = value if isinstance(value, dict) else {}
        return Fields(values, (*self._route, key), self._layout, self._remarks)

    def flag(self, key: str) -> bool:
        value = self._values.get(key)
        if not isinstance(value, bool | None):
            self.refuse(key, f"It must be true or false, without quotes, not {kind_of(value)}.")
        return value is True

    def number(self, key: str) -> float | None:
        value = self._values.get(key)
        if isinstance(value, bool) or not isinstance(value, int | float | None):
            self.refuse(key, f"It must be a number, not {kind_of(value)}.")
        elif value is None or 0 < value <= MAX_NUMBER:
            return value
        else:
            self.refuse(key, f"It must be above 0 and at most {MAX_NUMBER:,}, or be left out.")
        return None

    def count(self, key: str) -> int | None:
        value = self.number(key)
        if value is not None and value % 1:
            self.refuse(key, "It must be a whole number.")
            return None
        return None if value is None else int(value)

    def _listed(self, key: str, value: object, needed: str, most: int, wanted: str) -> list[Any]:
        if value is None or value == []:
            self._lacks(key, needed)
        elif not isinstance(value, list):
            self.refuse(key, f"It must be {wanted}, not {kind_of(value)}.")
        elif len(value) > most:
            self.refuse(key, f"It has {len(value):,} entries; the limit is {most:,}. Use fewer.")
        else:
            return value
        return []

    def _lacks(self, key: str, needed: str) -> None:
        if needed:
            state = "missing" if self._values.get(key) is None else "empty"
            self.refuse(key, f"It is {state}. {needed}")

    def _spot(self, key: str) -> Spot:
        above = () if self._step else map(str, self._route)
        return Spot(self._step, ".".join([*above, printable(key, 40)]))


def _text(value: object, limit: int) -> str:
    if not isinstance(value, str):
        raise Unfit(f"It must be text, in quotes, not {kind_of(value)}.")
    if found := _UNUSABLE.search(value):
        raise Unfit(f"It holds U+{ord(found[0]):04X}, which is not a usable character. Remove it.")
    if (size := len(value.encode())) > limit:
        raise Unfit(f"It is {size:,} bytes long; the limit is {limit:,}. Shorten it.")
    if not value.strip():
        raise Unfit("An entry is empty. Remove it.")
    return value
