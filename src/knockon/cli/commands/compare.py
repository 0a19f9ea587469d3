"""`knockon compare`: full missions against single sessions, on the tasks in a file."""

import json
import math
import time
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from knockon.cli.commands.mission import Agents, MissionFollower, begin
from knockon.cli.commands.plan import read_text
from knockon.cli.daemons import borrowed
from knockon.cli.following import ending_like_ctrl_c
from knockon.cli.options import shared
from knockon.cli.render.missions import duration, figure, table
from knockon.cli.terminal import Json, note, say
from knockon.client.connection import Connection
from knockon.errors import KnockonError
from knockon.text import counted, one_line

ARMS = ("mission", "single")
_LEVEL = 0.05
_FEWEST = math.ceil(math.log2(2 / _LEVEL))
"""With fewer discordant pairs, even a clean sweep is not significant."""
_COLUMNS = ("Task", "Run as", "Verified", "Judged right", "Time", "Tokens", "Corrections")
_NAMES = {"mission": "Missions", "single": "Single sessions"}
MAX_TASKS = 500
_KEYS = ("task", "judge", "accept")
_SHAPE = "Give each task under [[tasks]], with `task` and `judge`."


def compare(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="TASKS",
            help="TOML or JSON. Each of its `tasks` has a `task`, a `judge` command that no agent "
            "is told of, and any `accept` commands.",
        ),
    ],
    agents: Agents = None,
    repeats: Annotated[
        int, typer.Option(metavar="N", min=1, max=100, help="How often to run each pair.")
    ] = 1,
) -> None:
    """Run each of your tasks as a mission and as a single session, and compare the results.

    All are dry runs, so the workspace stays as it is. Exits with 1 if it is cut short.
    """
    path, connection = shared.folder / file, shared.connection()
    tasks = read_tasks(path)
    if path.resolve().is_relative_to(connection.workspace):
        text = f"{file} is in the workspace, so an agent may read its judges. Keep it elsewhere."
        note((text, "yellow"))
    pairs: list[Json] = []
    with borrowed(connection, may_be_new=True), suppress(KeyboardInterrupt), ending_like_ctrl_c():
        try:
            for pair in _pairs(connection, tasks, agents or [], repeats):
                pairs.append(pair)
        except KnockonError as error:
            if not pairs:
                raise
            note(("knockon: ", "bold red"), str(error))
    result = summarise([task.task for task in tasks], pairs)
    result["complete"] = len(pairs) == len(tasks) * repeats
    shared.show(result, _print)
    if not result["complete"]:
        note(
            (f"Cut short after {len(pairs)} of {counted(len(tasks) * repeats, 'pair')}.", "yellow")
        )
        raise typer.Exit(1)


def _pairs(
    connection: Connection, tasks: Sequence["Task"], agents: list[str], repeats: int
) -> Iterator[Json]:
    """Ends early if a run is interrupted, and gives no half of a pair."""
    for repeat in range(repeats):
        for index, task in enumerate(tasks):
            runs, bases = {}, set()
            for arm in reversed(ARMS) if (index + repeat) % 2 else ARMS:
                note((f"Task {index + 1}, {arm}: ", "bold"), one_line(task.task, 100))
                began = time.monotonic()
                last = _run(connection, task, agents, single=arm == "single")
                note(f"  {last['id']} {last['state']}. {one_line(last['note'], 300)}".rstrip())
                if last["state"] == "interrupted":
                    return
                runs[arm] = _measured(last, time.monotonic() - began)
                bases.add(last["base"])
            if len(bases) > 1:
                note(("  The workspace changed meanwhile, so this pair is left out.", "yellow"))
            yield {"task": index, "same_tree": len(bases) == 1, **runs}


def _run(connection: Connection, task: "Task", agents: list[str], *, single: bool) -> Json:
    begun = begin(
        connection,
        task=task.task,
        agents=agents,
        acceptance=task.accept,
        judge=task.judge,
        single=single,
        yes=True,
        dry_run=True,
        afresh=True,
    )
    last: Json = MissionFollower(connection, begun, lambda *_: None, wait_s=0, asks=False).follow()
    if last["state"] == "waiting":  # Nobody helps either of the two.
        last = connection.post(f"/v1/missions/{last['id']}/stop", interrupt=False)
    return last


def _measured(mission: Json, duration_s: float) -> Json:
    tokens = [turn["tokens"] for turn in mission["turns"] if turn["tokens"] is not None]
    return {
        "id": mission["id"],
        "verified": mission["state"] == "verified",
        "right": bool((mission["verification"] or {}).get("judged")),
        "duration_s": round(duration_s, 3),
        "tokens": sum(tokens) if tokens else None,
        "corrections": mission["corrections"],
    }


def summarise(tasks: Sequence[str], pairs: Sequence[Json]) -> Json:
    """The repeats of a task are not independent, so in the test they make one pair."""
    fair = [pair for pair in pairs if pair["same_tree"]]
    rows: list[Json] = [
        {"task": task, **_totals([pair for pair in fair if pair["task"] == index])}
        for index, task in enumerate(tasks)
    ]
    leads = [row["mission"]["right"] - row["single"]["right"] for row in rows]
    wins, losses = sum(lead > 0 for lead in leads), sum(lead < 0 for lead in leads)
    p_value = sign_test(wins, losses)
    return {
        "tasks": rows,
        "total": _totals(fair),
        "pairs": list(pairs),
        "discordant": {"mission": wins, "single": losses},
        "p_value": p_value,
        "conclusion": _conclusion(wins, losses, p_value),
    }


def _totals(pairs: Sequence[Json]) -> dict[str, Json]:
    totals = {}
    for arm in ARMS:
        runs = [pair[arm] for pair in pairs]
        tokens = [run["tokens"] for run in runs]
        added = ("verified", "right", "duration_s", "corrections")
        totals[arm] = {
            "runs": len(runs),
            **{key: sum(run[key] for run in runs) for key in added},
            "tokens": sum(tokens) if runs and None not in tokens else None,
        }
    return totals


def sign_test(wins: int, losses: int) -> float:
    """The exact two-sided chance of so uneven a split, if either side is as likely to win."""
    trials = wins + losses
    tail = sum(math.comb(trials, fewer) for fewer in range(min(wins, losses) + 1))
    return min(1.0, 2 * tail / (1 << trials))


def _conclusion(wins: int, losses: int, p_value: float) -> str:
    if wins + losses < _FEWEST:
        return (
            "That is too few to conclude anything: it takes at least "
            f"{_FEWEST} tasks on which the two differ."
        )
    if p_value >= _LEVEL:
        return "Chance could well explain that, so it shows no difference."
    return f"{_NAMES['mission' if wins > losses else 'single']} did better on these tasks."


def _print(result: Json) -> None:
    lines: list[tuple[str, ...]] = [_COLUMNS]
    named = [(f"{n} {one_line(row['task'], 40)}", row) for n, row in enumerate(result["tasks"], 1)]
    for name, row in (*named, ("Total", result["total"])):
        lines += [(name if arm == ARMS[0] else "", arm, *_cells(row[arm])) for arm in ARMS]
    table(lines, left=2)
    wins, losses = (result["discordant"][arm] for arm in ARMS)
    say(
        f"\nDiscordant pairs: the mission was right more often on {counted(wins, 'task')}, and the "
        f"single session on {losses}. Exact sign test, two-sided: p = {result['p_value']:.3g}."
    )
    say((result["conclusion"], "bold"))


def _cells(total: Json) -> tuple[str, ...]:
    return (
        f"{total['verified']} of {total['runs']}",
        f"{total['right']} of {total['runs']}",
        duration(total["duration_s"]),
        figure(total["tokens"]),
        figure(total["corrections"]),
    )


@dataclass(frozen=True, slots=True)
class Task:
    """What an agent is to do, and the `judge` command, which it is not told of."""

    task: str
    judge: str
    accept: tuple[str, ...]


def read_tasks(file: Path) -> list[Task]:
    """Raises one error that holds every fault, each with its line."""
    # These are slow to load, and every command loads this module.
    from knockon.adaptation.plans.file.faults import PlanKey, Remarks
    from knockon.adaptation.plans.file.reading import MAX_COMMAND_BYTES, Fields, LineFinder, kind_of

    text = read_text(file, str(file), remedy="Name a TOML or JSON file of tasks.")
    layout, remarks = LineFinder(text), Remarks()
    if layout.excess:
        raise KnockonError(f"{file} {layout.excess[0]}. {_SHAPE}")
    top = Fields(_parse(text, file), (), layout, remarks)
    top.only(["tasks"], dict.fromkeys(_KEYS, _SHAPE))
    tasks = []
    for index, row in enumerate(top.rows("tasks", needed=_SHAPE, most=MAX_TASKS)):
        name, route = f"tasks[{index}]", ("tasks", index)
        if not isinstance(row, dict):
            why = f"It must be a table, not {kind_of(row)}."
            remarks.fault(PlanKey(name), why, layout.line(route))
            continue
        fields = Fields(row, route, layout, remarks, name)
        fields.only(_KEYS, {})
        task = fields.text("task", needed="Say what the agent is to do.")
        needed = "Give a command that passes only if the task was done right."
        judge = fields.text("judge", needed=needed, limit=MAX_COMMAND_BYTES)
        tasks.append(Task(task, judge, fields.texts("accept", limit=MAX_COMMAND_BYTES)))
    if remarks.faults:
        lines = (f"{file}:{f.line or 1}: {f.place}: {f.message}" for f in remarks.faults)
        raise KnockonError("\n".join([f"{file} has faults, so nothing was run.", *lines]))
    return tasks


def _parse(text: str, file: Path) -> dict[str, object]:
    from knockon.adaptation.plans.file.faults import printable
    from knockon.adaptation.plans.file.reading import kind_of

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
