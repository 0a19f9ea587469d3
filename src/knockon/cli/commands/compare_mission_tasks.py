"""Reads the tasks of a paired run."""

import json
import tomllib
from dataclasses import dataclass
from pathlib import Path

from knockon.adaptation.plans.file.faults import Remarks, Spot, printable
from knockon.adaptation.plans.file.reading import MAX_BYTES, decode_plan
from knockon.adaptation.plans.file.reading_fields import MAX_COMMAND_BYTES, Fields, kind_of
from knockon.adaptation.plans.file.reading_layout import lay_out
from knockon.errors import KnockonError

MAX_TASKS = 500

_KEYS = ("task", "judge", "accept")
_SHAPE = "Give each task under [[tasks]], with `task` and `judge`."


@dataclass(frozen=True, slots=True)
class Task:
    task: str
    judge: str
    accept: tuple[str, ...]


def read_tasks(file: Path) -> list[Task]:
    """Raises one error that holds every fault, each with its line."""
    try:
        with file.open("rb") as stream:
            text = decode_plan(stream.read(2 * MAX_BYTES + 1), str(file))
    except OSError as error:
        raise KnockonError(
            f"Cannot read {file}: {error.strerror}. Name a TOML or JSON file of tasks."
        ) from None
    layout, remarks = lay_out(text), Remarks()
    if layout.excess:
        raise KnockonError(f"{file} {layout.excess[0]}. {_SHAPE}")
    top = Fields(_parse(text, file), (), layout, remarks)
    top.only(["tasks"], dict.fromkeys(_KEYS, _SHAPE))
    tasks = []
    for index, row in enumerate(top.rows("tasks", needed=_SHAPE, most=MAX_TASKS)):
        name, route = f"tasks[{index}]", ("tasks", index)
        if isinstance(row, dict):
            tasks.append(_task(Fields(row, route, layout, remarks, name)))
        else:
            why = f"It must be a table, not {kind_of(row)}."
            remarks.fault(Spot(name), why, layout.line(route))
    if remarks.faults:
        lines = (f"{file}:{f.line or 1}: {f.place}: {f.message}" for f in remarks.faults)
        raise KnockonError("\n".join([f"{file} has faults, so nothing was run.", *lines]))
    return tasks


def _parse(text: str, file: Path) -> dict[str, object]:
    is_json = text.lstrip().startswith("{") or file.suffix == ".json"
    try:
        values = json.loads(text) if is_json else tomllib.loads(text)
    except ValueError as error:
        why = f"{file} is not valid {'JSON' if is_json else 'TOML'}: {printable(str(error), 200)}"
        raise KnockonError(f"{why}. Correct it.") from None
    if not isinstance(values, dict):
        raise KnockonError(
            f"{file} holds {kind_of(values)}. Put the tasks in a list under `tasks`."
        )
    return values


def _task(row: Fields) -> Task:
    row.only(_KEYS, {})
    needed = "Give a command that passes only if the task was done right."
    return Task(
        task=row.text("task", needed="Say what the agent is to do."),
        judge=row.text("judge", needed=needed, limit=MAX_COMMAND_BYTES),
        accept=row.texts("accept", limit=MAX_COMMAND_BYTES),
    )
