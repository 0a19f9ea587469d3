"""Measures the history API's pages with 100,000 events stored and with a million, by turns.

    python -m benchmarks.history

The events are generated, and go through `Fleet.ingest` into SQLite as a sidecar's would.
"""

import argparse
import asyncio
import gc
import json
import random
import shutil
import sqlite3
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import count, islice
from pathlib import Path
from urllib.parse import urlencode

from fastapi import FastAPI

from knockon.api.history import add_history_routes
from knockon.history.fleet.fleet import Fleet, lane_lengths
from knockon.history.reader import Reader
from knockon.history.views import timestamp
from knockon.schemas.events import Event, Fact
from knockon.schemas.observations import SEVERITIES, Sighting
from knockon.schemas.records import (
    Action,
    Cause,
    Finding,
    ObserverState,
    Prediction,
    Review,
    Session,
    Snapshot,
)
from knockon.schemas.sources import Source
from knockon.schemas.tree import Change, Entry
from knockon.store.sqlite import SqliteDriver

SOURCES = [Source(store=str(uuid.UUID(int=n)), workspace=f"shop{n}") for n in (1, 2, 3, 4)]
BEGINNING = 1_767_225_600
GAP_S = 400
"""Between one workspace's actions."""
FILES = [f"src/part{n % 40}/module{n}.py" for n in range(2000)]
OBSERVERS = {
    "syntax": "immediate",
    "mypy": "immediate",
    "pytest": "short-term",
    "debt": "projected",
}
BATCH = 500
Asker = Callable[[random.Random], tuple[str, dict[str, object]]]


def facts(rng: random.Random) -> Iterator[tuple[float, Fact]]:
    """Half of the calls write a file, and one write in six has a finding."""
    findings, snapshot, unfixed = count(1), 0, []
    for n in count(1):
        now, session = BEGINNING + n * GAP_S + rng.random(), f"s{(n - 1) // 60 + 1}"
        if n % 60 == 1:
            host = rng.choice(["claude", "codex", "gemini"])
            fields = {"key": session, "baseline": snapshot, "first_action": n, "started": now}
            yield now, ("session.began", Session(id=session, host=host, model="m", **fields))
        path = FILES[int(len(FILES) * rng.random() ** 3)] if rng.random() < 0.5 else ""
        action = Action(
            id=f"a{n}",
            session=session,
            model="m",
            tool=rng.choice(["Edit", "Write", "Bash"] if path else ["Read", "Grep", "Bash"]),
            input=f"python -m pytest -q {path} " * 4,
            intent="Make the totals round the same way everywhere",
            repository="example.com/shop",
            commit=f"{n // 200:040x}",
            before=snapshot,
            started=now,
            prediction=Prediction(chance=0.1, reasons=("It edits a module.",), files=(path,)),
        )
        yield now, ("action.began", action)
        if path:
            snapshot += 1
            entry = Entry(kind="file", blob=f"{n:064x}", mode=0o644, size=4000)
            changes = (Change(path=path, before=replace(entry, size=1), after=entry),)
            taken = Snapshot(
                id=snapshot, parent=snapshot - 1, actions=(action.id,), changes=changes
            )
            yield now, ("snapshot.taken", taken)
            action = replace(action, changed=(path,), changed_count=1)
        ended = replace(action, after=snapshot, result="ok", output="12 passed in 0.4s\n" * 15)
        yield now + 1, ("action.ended", ended)
        for name in OBSERVERS if path else ():
            yield (
                now + 2,
                ("observer.ran", ObserverState(observer=name, origin=1, snapshot=snapshot)),
            )
        harmed = bool(path) and rng.random() < 1 / 6
        if harmed:
            guess = _finding(rng, f"f{next(findings)}", action, snapshot)
            verdict = rng.choices(["confirmed", "unresolved", "flaky"], [85, 10, 5])[0]
            causes = () if verdict == "flaky" else guess.causes[:1]
            judged = replace(guess, verdict=verdict, causes=causes, replayed=True)
            yield now + 3, ("finding.opened", guess)
            yield now + 9, ("finding.judged", judged)
            unfixed += [judged] * (rng.random() < 0.9)
        elif path and unfixed:
            fixed = replace(unfixed.pop(), state="fixed", closed=now + 3, closed_at=snapshot)
            yield now + 3, ("finding.closed", fixed)
        features = ("edit",) * bool(path)
        review = Review(id=f"r{n}", action=action.id, chance=0.1, harmed=harmed, features=features)
        yield now + 10, ("prediction.reviewed", review)


def _finding(rng: random.Random, name: str, action: Action, snapshot: int) -> Finding:
    observer, path = rng.choice(list(OBSERVERS)), rng.choice(FILES)
    suspects = dict.fromkeys([action.id, f"a{max(1, int(action.id[1:]) - 2)}"])
    chain = (*action.changed, path)
    return Finding(
        id=name,
        observer=observer,
        layer=OBSERVERS[observer],
        sighting=Sighting(
            rule="rule",
            path=path,
            gist=name,
            subject=f"{path}::test_{name}",
            message="AssertionError: assert 3 == 4",
            detail="Traceback (most recent call last):\n" * 20,
            severity=rng.choices(SEVERITIES, [30, 40, 29, 1])[0],
        ),
        absent_at=snapshot - 1,
        seen_at=snapshot,
        opened=action.started + 3,
        causes=tuple(
            Cause(action=each, confidence=0.7 / rank, mechanism="changed total()", chain=chain)
            for rank, each in enumerate(suspects, start=1)
        ),
    )


def build(folder: Path, sizes: list[int]) -> None:
    """Each smaller database is a copy of the largest as it was on the way."""
    growing, stored = folder / "growing.sqlite", 0
    streams = [enumerate(facts(random.Random(each.store)), start=1) for each in SOURCES]
    for size in sizes:
        with closing(SqliteDriver(growing)) as driver:
            while stored < size:
                for source, stream in zip(SOURCES, streams, strict=True):
                    events = [
                        Event(seq=seq, time=when, type=kind, data=record)
                        for seq, (when, (kind, record)) in islice(stream, BATCH)
                    ]
                    Fleet(driver).ingest(source, events)
                    stored += len(events)
        (shutil.move if size == sizes[-1] else shutil.copy)(growing, folder / f"{size}.sqlite")
        print(f"{stored} events after {time.process_time():.0f} s of CPU", flush=True)


def questions(fleet: Fleet) -> dict[str, Asker]:
    """Each begins at a random place, so that it is not only the same few pages that are read."""
    store = SOURCES[0].store
    counts = {kind: fleet.catalog(store).count(kind) for kind in ("action", "finding", "session")}
    lanes = fleet.driver.read(lane_lengths)

    def some(rng: random.Random, kind: str) -> str:
        return f"{store}:{kind[0]}{rng.randint(1, counts[kind])}"

    def moment(rng: random.Random) -> str | None:
        return timestamp(BEGINNING + rng.random() * counts["action"] * GAP_S / 2)

    def listing(route: str, **filters: object) -> Asker:
        return lambda rng: (route, {"since": moment(rng), **filters})

    def arrived(rng: random.Random) -> str:
        share = rng.random()
        return "-".join(str(int(length * share)) for length in lanes)

    return {
        "Actions, newest first": lambda r: (
            "actions",
            {"order": "newest", "after": some(r, "action")},
        ),
        "Actions of a workspace": listing("actions", workspace="shop2"),
        "Actions of a session": lambda r: ("actions", {"session": some(r, "session")}),
        "Actions in a folder": listing("actions", path="src/part0"),
        "Actions on a busy file, in a workspace": listing(
            "actions", path=FILES[0], workspace="shop2"
        ),
        "Findings, all": listing("findings", all="true"),
        "Findings, open": listing("findings"),
        "Findings by observer and verdict": listing(
            "findings", all="true", observer="pytest", verdict="confirmed"
        ),
        "Findings by five filters that few pass": listing(
            "findings",
            workspace="shop2",
            observer="mypy",
            severity="medium",
            verdict="unresolved",
            state="open",
        ),
        "Attributions": listing("attributions"),
        "Attributions by severity": listing("attributions", severity="high"),
        "One action": lambda r: (f"actions/{some(r, 'action')}", {}),
        "One finding": lambda r: (f"findings/{some(r, 'finding')}", {}),
        "Graph, depth 2": lambda r: ("graph", {"around": some(r, "finding")}),
        "Graph, depth 3": lambda r: ("graph", {"around": some(r, "finding"), "depth": 3}),
        "Events": lambda r: ("events", {"after": arrived(r)}),
        "Stats, 168 hours": lambda r: ("stats", {"bucket": "hour"}),
        "Stats, 30 days": lambda r: ("stats", {"bucket": "day"}),
        "Stats, 12 weeks": lambda r: ("stats", {"bucket": "week"}),
    }


async def ask(app: FastAPI, route: str, query: dict[str, object]) -> tuple[float, float, int]:
    """Wall and CPU milliseconds, from the request to the encoded answer, and its rows."""
    scope = {"type": "http", "method": "GET", "path": f"/v1/{route}", "headers": [], "role": "read"}
    sent: asyncio.Queue[dict] = asyncio.Queue()
    wall, cpu = time.perf_counter(), time.process_time()
    await app(scope | {"query_string": urlencode(query).encode()}, asyncio.Queue().get, sent.put)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    status, answer = sent.get_nowait()["status"], json.loads(sent.get_nowait()["body"])
    assert status == 200, answer
    rows = next((answer[key] for key in ("items", "nodes", "buckets") if key in answer), [answer])
    return wall * 1000, cpu * 1000, len(rows)


async def measure(fleets: list[Fleet], repeats: int, limit: int) -> None:
    apps, rng = [FastAPI() for _ in fleets], random.Random(1)
    for app, fleet in zip(apps, fleets, strict=True):
        add_history_routes(app, Reader(fleet))
    askers = list(map(questions, fleets))
    gc.freeze()  # As a server does when it starts.
    print("| Query | Rows | Wall, ms | CPU, ms | CPU ratio |\n|---|--:|--:|--:|--:|")
    for name in askers[0]:
        samples: list[list[tuple[float, float, int]]] = [[] for _ in fleets]
        for _ in range(repeats):
            for app, asker, taken in zip(apps, askers, samples, strict=True):
                route, query = asker[name](rng)
                is_list = route in ("actions", "findings", "attributions", "events")
                taken.append(await ask(app, route, query | {"limit": limit} if is_list else query))
        wall, cpu, rows = (
            [sorted(each[column] for each in taken)[int(repeats * 0.95)] for taken in samples]
            for column in range(3)
        )
        cells = [" / ".join(map(str, rows))]
        cells += (" / ".join(f"{each:.1f}" for each in column) for column in (wall, cpu))
        print(f"| {name} | {' | '.join(cells)} | {cpu[-1] / cpu[0]:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs=2, default=[100_000, 1_000_000])
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--limit", type=int, default=200, help="rows to a page")
    parser.add_argument("--keep", type=Path, help="a folder to keep the databases in, and reuse")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        files = [folder / f"{size}.sqlite" for size in sorted(options.events)]
        if not all(file.exists() for file in files):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "growing.sqlite").unlink(missing_ok=True)
            build(folder, sorted(options.events))
        for file in files:  # Into the system's cache, whether it is new or was kept.
            with file.open("rb") as content:
                while content.read(2**24):
                    pass
        sizes = " and ".join(f"{file.stat().st_size / 1e6:.0f}" for file in files)
        print(f"SQLite {sqlite3.sqlite_version}; {sizes} MB; 95th percentiles")
        fleets = [Fleet(SqliteDriver(file)) for file in files]
        asyncio.run(measure(fleets, options.repeats, options.limit))


if __name__ == "__main__":
    main()
