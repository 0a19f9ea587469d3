"""Stores that earlier releases wrote open whole.

Each file in `released/` is named after the commit that wrote it, and is never changed. It holds the
workspace, the state folder, an export, and what that release answered. `make store` records one.
"""

import json
from datetime import UTC, datetime

import pytest

from knockon.runtime.calls.checkpoints import LIFETIME_S
from knockon.schemas.events import RECORD_TYPES, plain_event
from knockon.store.log import EventLog
from knockon.store.migration import open_log
from knockon.store.redact import Redactor
from tests.compatibility import stores

# The first file was saved without an export, and with a shorter story.
FIRST = "8bd4e0f"
FIRST_UNDONE = {
    "a3": {"cart.py": "def total(prices):\n    return sum(prices)\n"},
    "a4": {"café menu.txt": "one\r\n"},
}
LATER = [file for file in stores.released() if file.stem != FIRST]


def each_of(files):
    return pytest.mark.parametrize("file", files, ids=lambda file: file.stem)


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


def stored_events(saved):
    return [json.loads(value) for key, value in saved["rows"] if key.startswith("\x02event\0")]


def lapse(checkpoints):
    """A day on, the release that wrote them would have closed them too."""
    for each in checkpoints:
        since = datetime.fromisoformat(each["answered"] or each["opened"])
        if (datetime.now(UTC) - since).total_seconds() > LIFETIME_S:
            each["state"] = "closed"


def content(path):
    return path.read_bytes().decode() if path.is_file() else path.exists() or None


@each_of(stores.released())
def test_every_event_of_a_released_store_is_read_with_all_of_its_fields(file, tmp_path):
    saved = stores.load(file, tmp_path / "shop", tmp_path / "state")
    driver = open_log(tmp_path / "state/log.sqlite")

    events = EventLog(driver, Redactor()).after(0, limit=10_000)

    driver.close()
    assert events
    assert_holds([plain_event(event) for event in events], stored_events(saved), "events")


def test_the_released_stores_hold_every_type_of_record_and_a_large_change_list():
    events = [e for file in LATER for e in stored_events(json.loads(file.read_text()))]

    assert {event["type"].partition(".")[0] for event in events} == RECORD_TYPES.keys()
    assert any(event["data"].get("manifest") for event in events)


@each_of(stores.released())
def test_a_released_store_gives_the_same_answers_and_its_actions_can_be_undone(make_project, file):
    project = make_project({})
    saved = stores.load(file, project.root, project.connection.state)

    project.start()
    project.wait()  # An undo is advised again once it has been tried.

    lapse(saved["answers"]["checkpoints --all"])
    for command, answer in saved["answers"].items():
        now = project.json(*command.split())
        if "seq" in answer:  # The log's length, which a start adds to.
            assert now["seq"] >= answer.pop("seq")
        assert_holds(now, answer, command)
    assert [finding["observer"] for finding in project.findings()] == ["pytest"]
    for action, files in saved.get("undone", FIRST_UNDONE).items():
        assert {path: content(project.root / path) for path in files} != files
        project.undo(action)
        assert {path: content(project.root / path) for path in files} == files
    assert project.findings() == []


@each_of(LATER)
def test_a_released_export_is_imported_whole(make_project, file, tmp_path):
    project = make_project({})
    saved = stores.load(file, project.root, tmp_path / "another machine")
    (tmp_path / "log.jsonl").write_text("".join(f"{line}\n" for line in saved["export"]))

    (store,) = project.json("import", tmp_path / "log.jsonl")["stores"]

    assert store["added"] == len(stored_events(saved))
    assert_holds(project.json("blame", "HEAD"), saved["answers"]["blame HEAD"], "blame")
