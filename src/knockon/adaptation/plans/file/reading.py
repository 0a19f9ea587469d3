"""Reads a plan from TOML or JSON, and writes one as JSON."""

import json
import re
import tomllib
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

from knockon.adaptation.plans.file.faults import Fault, Remarks, Spot, printable, quoted
from knockon.adaptation.plans.file.reading_fields import (
    MAX_COMMAND_BYTES,
    MAX_ENTRIES,
    MAX_PATH_BYTES,
    Fields,
    Unfit,
    kind_of,
)
from knockon.adaptation.plans.file.reading_layout import Layout, lay_out
from knockon.adaptation.plans.scope import is_pattern
from knockon.errors import KnockonError
from knockon.schemas.plans import REVISIONS, Budget, Contract, Step

__all__ = ["MAX_BYTES", "Fault", "Written", "decode_plan", "read_into", "read_plan", "write_plan"]

MAX_BYTES = 1_000_000
MAX_STEPS = 200
MAX_CHECKS = 50
MAX_PATHS = 5_000
MAX_PATTERNS = 200
MAX_ID_CHARS = 80

_CONTRACT_KEYS = tuple(field.name for field in fields(Contract))
_STEP_KEYS = (
    *("id", "intent", "touches", "creates", "symbols", "tools", "after"),
    *("run", "done_when", "in_place"),
)
_IN_A_STEP = dict.fromkeys(_STEP_KEYS, "It belongs in a step.")
_AT_THE_TOP = dict.fromkeys(_CONTRACT_KEYS, "It belongs at the top of the plan, above any table.")
_TOO_LARGE = f"is larger than {MAX_BYTES:,} bytes. Move long commands into scripts, or split it."


@dataclass(frozen=True, slots=True)
class Written:
    contract: Contract
    steps: tuple[Step, ...]


def decode_plan(content: bytes, name: str) -> str:
    """The text of a file in UTF-8 or UTF-16, with `\\n` line ends and no byte order mark."""
    utf16 = content.startswith((b"\xff\xfe", b"\xfe\xff"))
    if len(content) > MAX_BYTES * (2 if utf16 else 1):
        raise KnockonError(f"{name} {_TOO_LARGE}")
    try:
        text = content.decode("utf-16" if utf16 else "utf-8")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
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
            remarks.fault(
                Spot(name), f"It must be a table, not {kind_of(row)}.", layout.line(route)
            )
            continue
        name = _id(Fields(row, route, layout, remarks, name), steps.__contains__) or name
        steps[name] = _step(name, Fields(row, route, layout, remarks, name))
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
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _parse(text: str, remarks: Remarks) -> tuple[dict[str, Any], Layout] | None:
    if len(text) > MAX_BYTES or len(text.encode(errors="replace")) > MAX_BYTES:
        remarks.fault(Spot(), f"The plan {_TOO_LARGE}")
        return None
    text = _plain(text)
    layout = lay_out(text)
    if layout.excess:
        remarks.fault(Spot(), f"The plan {layout.excess[0]}. Simplify it.", layout.excess[1])
        return None
    is_json = re.match(r"\s*(\{|\[\s*\{)", text) is not None
    try:
        values = json.loads(text) if is_json else tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        found = re.search(r"line (\d+),? column", str(error))
        line = int(found[1]) if found else text.rstrip().count("\n") + 1
        why = f"It is not valid {'JSON' if is_json else 'TOML'}: {printable(str(error), 200)}."
        remarks.fault(Spot(), f"{why} Correct it.", line)
        return None
    if not isinstance(values, dict):
        remarks.fault(Spot(), "It is a list. A plan is an object, with its steps under `steps`.", 1)
        return None
    repeated = {route for route, _ in layout.repeated}
    for route, line in layout.repeated if is_json else ():
        if repeated.isdisjoint(route[:end] for end in range(len(route))):
            place = "".join(f".{p}" if isinstance(p, str) else f"[{p}]" for p in route)[1:]
            remarks.fault(Spot(key=printable(place)), "The key is given twice. Keep one.", line)
    return values, layout


def _contract(top: Fields, *, limits_adapting: bool) -> Contract:
    budget = top.table("budget")
    budget.only([field.name for field in fields(Budget)], _AT_THE_TOP)
    adapt = top.texts("adapt", _one_of(REVISIONS)) if limits_adapting else REVISIONS
    rollback = top.text("rollback") or "undo"
    try:
        _one_of(("undo", "escalate"))(rollback)
    except Unfit as unfit:
        top.refuse("rollback", str(unfit))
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


def _id(step: Fields, taken: Callable[[str], bool]) -> str:
    name = _name(step.text("id", needed="Give the step a short name."))
    if len(name) > MAX_ID_CHARS:
        step.refuse(
            "id", f"It has {len(name)} characters; the limit is {MAX_ID_CHARS}. Shorten it."
        )
    elif not all(char in "_.- " or unicodedata.category(char)[0] in "LMN" for char in name):
        step.refuse("id", f"{quoted(name)} may hold only letters, digits, spaces and `_.-`.")
    elif taken(name):
        step.refuse("id", f"An earlier step is called {quoted(name)} too. Rename one.")
    else:
        return name
    return ""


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


def _one_of(known: Sequence[str]) -> Callable[[str], str]:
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
