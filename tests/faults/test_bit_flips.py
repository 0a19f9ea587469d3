"""One flipped bit never makes an undo write something wrong."""

import asyncio
import contextlib
import random
import sqlite3

import pytest

from knockon.daemon.repair import repair_state
from knockon.errors import KnockonError
from knockon.maintenance.repair.check import check_up
from knockon.schemas.tree import Change, Entry
from knockon.store.checksums import HEADER, LogDriver
from knockon.store.log import read_documents
from knockon.store.sqlite import DamagedError
from knockon.workspace.undo import journal
from tests.faults.damage import overwrite, stored_events
from tests.support.building import built
from tests.support.pruning import MB, files_in, noise, undo


def flip(file, offset, bit=1):
    overwrite(file, offset, bytes([file.read_bytes()[offset] ^ bit]))


def rows_in(file):
    """Each row's key, with where the key and its value lie in the file."""
    with contextlib.closing(sqlite3.connect(file)) as db:
        rows = db.execute("SELECT key, value FROM kv WHERE key != ?", (HEADER,)).fetchall()
    whole = file.read_bytes()
    return {
        key: range(start := whole.rindex(key + value), start + len(key + value))
        for key, value in rows
        if whole.count(key + value) == 1
    }


def test_a_flipped_bit_in_any_event_or_index_row_is_found_and_no_event_is_misread(watch):
    project = watch({"notes1.txt": "v1"}, only=[])
    project.edit({"notes1.txt": None})
    folder, dice = project.runtime.state.folder, random.Random(0)

    def flip_each():
        file = folder / "log.sqlite"
        whole, events, rows = file.read_bytes(), stored_events(file), rows_in(file)
        assert len(rows) > 10
        for place in [*rows.values()] * 4:
            flip(file, dice.choice(place), 1 << dice.randrange(8))
            with pytest.raises(DamagedError):
                check_up(folder)
            with contextlib.closing(LogDriver(file)) as driver:
                for event in events:
                    with contextlib.suppress(DamagedError):
                        assert read_documents(driver, [event["seq"]]) == [event]
            file.write_bytes(whole)

    project.restart(flip_each)


@pytest.mark.parametrize("table", [b"action", b"action-snapshot", b"snapshot"])
@pytest.mark.parametrize("part", ["key up", "key down", "value"])
def test_a_damaged_index_never_undoes_the_wrong_thing_and_repair_rebuilds_it(watch, table, part):
    project = watch({"a": "1", "b": "1", "c": "1"}, only=[])

    def in_two_snapshots():
        (project.root / "a").unlink()
        project.run(project.runtime.refresher.refresh())
        (project.root / "b").unlink()

    action = project.act(in_two_snapshots)
    project.edit({"c": None})
    state = project.runtime.state
    file = state.folder / "log.sqlite"

    def damage():
        rows = {k: v for k, v in rows_in(file).items() if k.startswith(b"\x02" + table + b"\0")}
        key = sorted(rows)[0 if table == b"action" else 1]
        flip(file, rows[key][{"key up": len(table) + 3, "key down": 1, "value": -5}[part]])

    async def start_and_undo():
        async with built(state.workspace, state.folder, state.config) as parts:
            await parts.runtime.undoer.undo(action)

    def meanwhile():
        damage()
        with pytest.raises(KnockonError):
            asyncio.run(start_and_undo())
        assert files_in(project.root) == {}
        assert repair_state(state.workspace, state.folder).log.lost_events == ()

    project.restart(meanwhile)

    assert undo(project, action).refusal == ""
    assert sorted(files_in(project.root)) == ["a", "b"]


def test_a_flipped_bit_in_the_saved_tree_invents_no_change(watch):
    project = watch({"notes1.txt": "v1"}, only=[])
    file = project.runtime.state.folder / "tree.json"

    project.restart(lambda: flip(file, file.read_bytes().index(b"notes1") + 5))

    assert list(project.runtime.state.catalog.actions()) == []


def test_an_interrupted_undo_is_not_finished_from_a_damaged_journal(tmp_path):
    file = tmp_path / "undo.journal"
    change = Change(path="notes1.txt", before=None, after=Entry(kind="file"))
    journal.save(file, journal.Journal(note="", token="t", changes=(change,), read_only={}))
    assert journal.load(file)[1].changes == (change,)

    flip(file, file.read_bytes().index(b"notes1") + 5)

    with pytest.raises(KnockonError, match=r"cannot be read \(it does not match its checksum\)"):
        journal.load(file)


@pytest.mark.parametrize("size", [100, MB])
def test_damaged_content_that_the_workspace_still_has_is_mended_when_it_is_needed(watch, size):
    project = watch({"a": "old"}, only=[])
    action = project.edit({"a": noise(0, size)})
    blobs, entry = project.runtime.state.blobs, project.runtime.recorder.tracker.tree["a"]
    project.run(project.runtime.authorship.catch_up())
    project.restart()
    flip([file for file in blobs.files_of([entry.blob]) if file.is_file()][-1], 50)

    taken_back = undo(project, action).action.id

    assert undo(project, taken_back).refusal == ""
    assert (project.root / "a").read_bytes() == noise(0, size)
