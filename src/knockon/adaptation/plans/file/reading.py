"""Reads a plan from TOML or JSON, with every fault at its line, and writes one as JSON.

`LineFinder` finds the lines, which neither parser tells. `Fields` checks the values. Unlike a
pydantic model it goes on past a bad one, so that the rest of the plan can be validated too.
"""

import difflib
import json
import re
import tomllib
import unicodedata
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from functools import partial
from typing import Any, TypeAlias

from knockon.adaptation.plans.file.faults import Fault, PlanKey, Remarks, printable, quoted
from knockon.adaptation.plans.scope import is_pattern
from knockon.errors import KnockonError
from knockon.schemas.plans import REVISIONS, Budget, Contract, Step
from knockon.text import as_text, without_mark

Route: TypeAlias = tuple[str | int, ...]
Clean: TypeAlias = Callable[[str], str]
"""It gives a text in its normal form, or raises `Unfit`."""

MAX_BYTES = 1_000_000
MAX_STEPS = 200
MAX_CHECKS = 50
MAX_PATHS = 5_000
MAX_PATTERNS = 200
MAX_ID_CHARS = 80
MAX_TEXT_BYTES = 10_000
MAX_COMMAND_BYTES = 100_000
"""Linux refuses a single argument of 128 KiB, and a command is one argument of the shell."""
MAX_PATH_BYTES = 1_000
MAX_ENTRIES = 1_000
MAX_NUMBER = 10**12
MAX_DEPTH = 16
MAX_VALUES = 20_000

_CONTRACT_KEYS = tuple(field.name for field in fields(Contract))
_STEP_KEYS = (
    *("id", "intent", "touches", "creates", "symbols", "tools", "after"),
    *("run", "done_when", "in_place"),
)
_IN_A_STEP = dict.fromkeys(_STEP_KEYS, "It belongs in a step.")
_AT_THE_TOP = dict.fromkeys(_CONTRACT_KEYS, "It belongs at the top of the plan, above any table.")
_TOO_LARGE = f"is larger than {MAX_BYTES:,} bytes. Move long commands into scripts, or split it."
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
_TOKEN = re.compile(
    r'"""(?:[^"\\]|\\.|"(?!""))*+"{0,5}|"(?:[^"\\\n]|\\.)*+"?'
    r"|'''(?:[^']|'(?!''))*+'{0,5}|'[^'\n]*+'?"
    r"""|#[^\n]*|[\[\]{},=:.\n]|[^\s\[\]{},=:."'#]+""",
    re.DOTALL,
)


class LineFinder:
    """The lines of a text's values. Unlike the parsers it takes linear time, so it goes first."""

    def __init__(self, text: str) -> None:
        self.repeated: list[tuple[Route, int]] = []
        """Keys that were given before, and the later line."""
        self.excess: tuple[str, int] | None = None
        """The limit at which the scan stopped, and the line."""
        self._lines: dict[Route, int] = {}
        self._line = 1
        self._key: list[str] = []
        self._opened: list[tuple[Route, int | None]] = []
        """The brackets that are open; for a list, with the index that it has reached."""
        self._slot: Route | None = None
        self._table: Route = ()
        self._header = 0
        self._rows: dict[Route, int] = {}
        for token in (found[0] for found in _TOKEN.finditer(text)):
            if token[0] != "#":
                self._take(token)
            if max(len(self._opened), len(self._key)) > MAX_DEPTH:
                self.excess = f"is nested more than {MAX_DEPTH} levels deep", self._line
            elif len(self._lines) + len(self.repeated) > MAX_VALUES:
                self.excess = f"has more than {MAX_VALUES:,} values", self._line
            if self.excess:
                break
            self._line += token.count("\n")

    def line(self, route: Route) -> int | None:
        """That of the value, or else of the nearest one that holds it."""
        above = (self._lines.get(route[:end]) for end in range(len(route), 0, -1))
        return next(filter(None, above), None)

    def _take(self, token: str) -> None:
        base, index = self._opened[-1] if self._opened else (self._table, None)
        if token == "," or (token == "\n" and not self._opened):
            self._slot, self._key, self._header = None, [], 0
            if index is not None:
                self._opened[-1] = base, index + 1
        elif token in ("]", "}"):
            self._close()
        elif token == "[" and not self._opened and self._slot is None:
            self._header += 1
        elif token not in (".", "\n"):
            if index is not None:
                self._slot = (*base, index)
                self._lines.setdefault(self._slot, self._line)
            self._value(token, base)

    def _value(self, token: str, base: Route) -> None:
        if token in ("[", "{"):
            self._opened.append((self._slot or (), 0 if token == "[" else None))
            self._slot = None
        elif self._slot is None and token in ("=", ":"):
            self._slot, self._key = (*base, *self._key), []
            if self._slot in self._lines:
                self.repeated.append((self._slot, self._line))
            self._lines[self._slot] = self._line
        elif self._slot is None:
            self._key.append(_unquoted(token))

    def _close(self) -> None:
        if self._opened:
            self._slot = self._opened.pop()[0]
        elif self._header:
            self._table = tuple(self._key)
            if self._header > 1:
                row = self._rows[self._table] = self._rows.get(self._table, -1) + 1
                self._lines.setdefault(self._table, self._line)
                self._table = (*self._table, row)
            self._lines.setdefault(self._table, self._line)
        self._key, self._header = [], 0


def _unquoted(token: str) -> str:
    if token[0] == '"':
        with suppress(ValueError):
            return str(json.loads(token))
    return token.strip("\"'")


class Unfit(Exception):
    """The reason why an entry will not do."""


def kind_of(value: object) -> str:
    return _KINDS.get(type(value), "a date or time")


class Fields:
    """One table's values, by type. One that is refused, or is JSON's `null`, reads as absent."""

    def __init__(
        self,
        values: Mapping[str, Any],
        route: Route,
        layout: LineFinder,
        remarks: Remarks,
        step: str = "",
    ) -> None:
        self._values, self._route, self._step = values, route, step
        self._layout, self._remarks = layout, remarks
        remarks.lines.setdefault(PlanKey(step), layout.line(route) if step else None)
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

    def text(
        self, key: str, clean: Clean = str, *, needed: str = "", limit: int = MAX_TEXT_BYTES
    ) -> str:
        """`needed` makes it required, and says what to write."""
        value = self._values.get(key)
        if value is None or (isinstance(value, str) and not value.strip()):
            self._lacks(key, needed)
            return ""
        try:
            return clean(_text(value, limit))
        except Unfit as unfit:
            self.refuse(key, str(unfit))
            return ""

    def texts(
        self,
        key: str,
        clean: Clean = str,
        *,
        needed: str = "",
        limit: int = MAX_TEXT_BYTES,
        most: int = MAX_ENTRIES,
    ) -> tuple[str, ...]:
        """Without repeats."""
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
            self._remarks.lines.setdefault(PlanKey(self._step, key, cleaned), line)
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

    def _spot(self, key: str) -> PlanKey:
        above = () if self._step else map(str, self._route)
        return PlanKey(self._step, ".".join([*above, printable(key, 40)]))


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


@dataclass(frozen=True, slots=True)
class Written:
    """A plan as its author wrote it."""

    contract: Contract
    steps: tuple[Step, ...]


def decode_plan(content: bytes, name: str) -> str:
    """The text of a file, with `\\n` line ends and no byte order mark."""
    # The limit is on UTF-8, and a wider encoding takes twice the room.
    if len(content) > 2 * MAX_BYTES or len(as_text(content).encode()) > MAX_BYTES:
        raise KnockonError(f"{name} {_TOO_LARGE}")
    try:
        text = as_text(content, errors="strict")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise KnockonError(f"{name} is not UTF-8 (line {line}). Save it as UTF-8.") from error
    if "\0" in text:
        raise KnockonError(f"{name} is not text: it holds NUL bytes. Save the plan as UTF-8.")
    return _plain(text)


def read_plan(text: str) -> tuple[Written | None, list[Fault]]:
    """Every fault, in the order of the text, beside as much of the plan as could be read.

    The plan is `None` only if the text does not parse.
    """
    remarks = Remarks()
    return read_into(text, remarks), remarks.faults


def write_plan(written: Written) -> str:
    """JSON that reads back as the same plan, without what vetting or running adds to a step."""
    contract = asdict(written.contract)
    contract["budget"] = {key: value for key, value in contract["budget"].items() if value}
    steps = [
        {key: value for key in _STEP_KEYS if (value := getattr(step, key))}
        for step in written.steps
    ]
    return json.dumps(contract | {"steps": steps}, ensure_ascii=False, indent=1) + "\n"


def read_into(text: str, remarks: Remarks) -> Written | None:
    """As `read_plan`, and leaves `remarks` able to place whatever is said about the plan later."""
    parsed = _parse(text, remarks)
    if parsed is None:
        return None
    values, layout = parsed
    top = Fields(values, (), layout, remarks)
    top.only((*_CONTRACT_KEYS, "steps"), _IN_A_STEP)
    contract = _contract(top, limits_adapting=values.get("adapt") is not None)
    steps: dict[str, Step] = {}
    rows = top.rows(
        "steps", needed="Give at least one step, with an id and an intent.", most=MAX_STEPS
    )
    for index, row in enumerate(rows):
        name, route = f"steps[{index}]", ("steps", index)
        if not isinstance(row, dict):
            why = f"It must be a table, not {kind_of(row)}."
            remarks.fault(PlanKey(name), why, layout.line(route))
            continue
        step = partial(Fields, row, route, layout, remarks)
        needed = "Give the step a short name."
        name = step(name).text("id", partial(_id, taken=steps), needed=needed) or name
        steps[name] = _step(name, step(name))
    paths = [path for step in steps.values() for path in (*step.touches, *step.symbols)]
    patterns = set(filter(is_pattern, (*paths, *contract.scope, *contract.off_limits)))
    for count, limit, what in (
        (len(paths), MAX_PATHS, "paths and symbols"),
        (len(patterns), MAX_PATTERNS, "different patterns"),
    ):
        if count > limit:
            top.refuse(
                "steps", f"The plan has {count:,} {what}; the limit is {limit:,}. Name folders."
            )
            steps.clear()
    return Written(contract, tuple(steps.values()))


def _plain(text: str) -> str:
    # Neither format lets a string hold a raw CR, so each one is part of a line end.
    return without_mark(text).replace("\r\n", "\n").replace("\r", "\n")


def _parse(text: str, remarks: Remarks) -> tuple[dict[str, Any], LineFinder] | None:
    if len(text.encode(errors="replace")) > MAX_BYTES:
        remarks.fault(PlanKey(), f"The plan {_TOO_LARGE}")
        return None
    text = _plain(text)
    layout = LineFinder(text)
    if layout.excess:
        remarks.fault(PlanKey(), f"The plan {layout.excess[0]}. Simplify it.", layout.excess[1])
        return None
    is_json = re.match(r"\s*(\{|\[\s*\{)", text) is not None
    try:
        values = json.loads(text) if is_json else tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        found = re.search(r"line (\d+),? column", str(error))
        line = int(found[1]) if found else text.rstrip().count("\n") + 1
        why = f"It is not valid {'JSON' if is_json else 'TOML'}: {printable(str(error), 200)}."
        remarks.fault(PlanKey(), f"{why} Correct it.", line)
        return None
    if not isinstance(values, dict):
        why = "It is a list. A plan is an object, with its steps under `steps`."
        remarks.fault(PlanKey(), why, 1)
        return None
    repeated = {route for route, _ in layout.repeated}
    for route, line in layout.repeated if is_json else ():
        if repeated.isdisjoint(route[:end] for end in range(len(route))):
            place = "".join(f".{p}" if isinstance(p, str) else f"[{p}]" for p in route)[1:]
            remarks.fault(PlanKey(key=printable(place)), "The key is given twice. Keep one.", line)
    return values, layout


def _contract(top: Fields, *, limits_adapting: bool) -> Contract:
    budget = top.table("budget")
    budget.only([field.name for field in fields(Budget)], _AT_THE_TOP)
    adapt = top.texts("adapt", _one_of(REVISIONS)) if limits_adapting else REVISIONS
    rollback = top.text("rollback", _one_of(("undo", "escalate")))
    return Contract(
        goal=top.text("goal", needed="Say what the plan is to achieve."),
        scope=top.texts(
            "scope", _path, needed='List what may change, such as ["src/**"].', limit=MAX_PATH_BYTES
        ),
        off_limits=top.texts("off_limits", _path, limit=MAX_PATH_BYTES),
        acceptance=top.texts(
            "acceptance",
            needed='List commands that must pass at the end, such as ["python -m pytest -q"].',
            limit=MAX_COMMAND_BYTES,
            most=MAX_CHECKS,
        ),
        invariants=top.texts("invariants", limit=MAX_COMMAND_BYTES, most=MAX_CHECKS),
        adapt=tuple(known for given in adapt for known in REVISIONS if known == given),
        risks=top.texts("risks"),
        rollback="escalate" if rollback == "escalate" else "undo",
        budget=Budget(
            minutes=budget.number("minutes"),
            actions=budget.count("actions"),
            tokens=budget.count("tokens"),
        ),
    )


def _id(text: str, taken: Container[str]) -> str:
    name = _name(text)
    if len(name) > MAX_ID_CHARS:
        raise Unfit(f"It has {len(name)} characters; the limit is {MAX_ID_CHARS}. Shorten it.")
    if not all(char in "_.- " or unicodedata.category(char)[0] in "LMN" for char in name):
        raise Unfit(f"{quoted(name)} may hold only letters, digits, spaces and `_.-`.")
    if name in taken:
        raise Unfit(f"An earlier step is called {quoted(name)} too. Rename one.")
    return name


def _step(name: str, step: Fields) -> Step:
    step.only(_STEP_KEYS, _AT_THE_TOP)
    creates = step.texts("creates", _path_or_symbol, limit=MAX_PATH_BYTES)
    named = step.texts("touches", _path, limit=MAX_PATH_BYTES)
    touches = tuple(dict.fromkeys([*named, *(each.partition("::")[0] for each in creates)]))
    if len(touches) > MAX_ENTRIES:
        step.refuse("touches", f"With `creates` it has over {MAX_ENTRIES:,} entries. Use patterns.")
    return Step(
        id=name,
        intent=step.text("intent", needed="Say what the step is for."),
        touches=touches,
        creates=creates,
        symbols=step.texts("symbols", _symbol, limit=MAX_PATH_BYTES),
        tools=step.texts("tools"),
        after=step.texts("after", _name),
        run=step.text("run", limit=MAX_COMMAND_BYTES),
        done_when=step.text("done_when", limit=MAX_COMMAND_BYTES),
        in_place=step.flag("in_place"),
    )


def _name(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def _one_of(known: Sequence[str]) -> Clean:
    def check(text: str) -> str:
        if text not in known:
            raise Unfit(f"{quoted(text)} is not one of {', '.join(map(quoted, known))}.")
        return text

    return check


def _path(text: str) -> str:
    parts = [part for part in text.split("/") if part not in ("", ".")]
    path = "/".join(parts) or "."
    if text.startswith("/") or re.match(r"~(/|$)|[A-Za-z]:[\\/]", path):
        raise Unfit(f"{quoted(text)} is absolute. Write it from the top of the workspace.")
    if ".." in parts:
        raise Unfit(f"{quoted(text)} has `..` in it. Write it from the top of the workspace.")
    if "::" in text:
        raise Unfit(f"{quoted(text)} is a symbol, not a path. List it under a step's `symbols`.")
    if not path.strip():
        raise Unfit("An entry is empty. Remove it.")
    return path


def _symbol(text: str) -> str:
    path, _, name = text.partition("::")
    if not (path.strip() and name.strip()):
        raise Unfit(f"{quoted(text)} is not a symbol. Write `path::name`, as in `src/a.py::total`.")
    return f"{_path(path)}::{_name(name)}"


def _path_or_symbol(text: str) -> str:
    return _symbol(text) if "::" in text else _path(text)
