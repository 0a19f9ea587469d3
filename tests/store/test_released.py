"""Stores that earlier releases wrote open whole.

Each file in `released/` is named after the commit that wrote it, and is never changed. It holds the
workspace, the blobs and the database's rows as Latin-1 text, and what that release answered.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from knockon.store.sqlite import SqliteDriver

RELEASED = sorted(Path(__file__).with_name("released").glob("*.json"))


def raw(text):
    return text.encode("latin-1")


def assert_holds(now, then, place):
    """A later release may add fields, and nothing else."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value, f"{place}.{key}")
    elif isinstance(then, list):
        for position, (one, other) in enumerate(zip(now, then, strict=True)):
            assert_holds(one, other, f"{place}[{position}]")
    else:
        assert now == then, place


@pytest.mark.parametrize("file", RELEASED, ids=lambda file: file.stem)
def test_a_released_store_gives_the_same_answers_and_its_actions_can_be_undone(make_project, file):
    saved = json.loads(file.read_text())
    project = make_project({path: raw(text) for path, text in saved["workspace"].items()})
    state = project.connection.state
    for blob, text in saved["blobs"].items():
        (state / "blobs" / blob[:2]).mkdir(parents=True, exist_ok=True)
        (state / "blobs" / blob[:2] / blob[2:]).write_bytes(raw(text))
    SqliteDriver(state / "log.sqlite").close()
    with closing(sqlite3.connect(state / "log.sqlite")) as database, database:
        database.executemany(
            "INSERT INTO kv VALUES (?, ?)", [[*map(raw, r)] for r in saved["rows"]]
        )

    project.start()

    for command, answer in saved["answers"].items():
        assert_holds(project.json(*command.split()), answer, command)
    project.undo("a3")
    assert "sum(prices)" in (project.root / "cart.py").read_text()
    assert (project.root / "café menu.txt").read_bytes() == b"one\r\ntwo\r\n"
    assert project.findings() == []
