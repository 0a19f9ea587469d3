"""A log in format 1 is brought up to the present one, whole or not at all."""

import contextlib
import hashlib
import json
import signal
import sqlite3
import subprocess
import sys

import pytest

from knockon.daemon.repair import repair_state
from knockon.errors import KnockonError
from knockon.history.fleet.sources import workspace_log
from knockon.maintenance.repair.check import check_up
from knockon.store.checksums import HEADER, LogDriver
from knockon.store.compression import DICTIONARY
from knockon.store.kv import pack
from knockon.store.log import read_content
from knockon.store.migration import DRAFT, open_log
from tests.compatibility import stores
from tests.faults.damage import overwrite

KILLED_MIGRATION = """
import os, pathlib, signal, sys
from knockon.store import migration

def die_at_a_line(frame, event, _):
    if frame.f_code.co_filename != migration.__file__:
        return None
    if event == "line" and (frame.f_code.co_name, frame.f_lineno) not in seen:
        seen.add((frame.f_code.co_name, frame.f_lineno))
        if len(seen) > lines:
            os.kill(os.getpid(), signal.SIGKILL)
    return die_at_a_line

for lines in range(1000):
    if not os.fork():
        seen = set()
        sys.settrace(die_at_a_line)
        migration.open_log(pathlib.Path(sys.argv[1]))
        os._exit(0)
    code = os.waitstatus_to_exitcode(os.wait()[1])
    print(code, flush=True)
    sys.stdin.readline()
    if code == 0:
        break
"""


@pytest.fixture
def old(tmp_path):
    """A released store's log, and its rows. Its last commit is still in the write-ahead file."""
    saved = stores.load(stores.FOLDER / "12ba4b3.json", tmp_path / "shop", tmp_path / "state")
    rows = {stores.raw(key): stores.raw(value) for key, value in saved["rows"]}
    file, script = tmp_path / "state/log.sqlite", "PRAGMA journal_mode = WAL; INSERT INTO kv "
    script += "VALUES (x'ff', x'01')"
    die = f"import os, sqlite3; db = sqlite3.connect({str(file)!r}); db.executescript({script!r})"
    subprocess.run([sys.executable, "-c", f"{die}; os._exit(0)"], check=True)
    assert file.with_name("log.sqlite-wal").stat().st_size
    return file, rows | {b"\xff": b"\x01"}


def assert_holds(driver, rows):
    """Every event and every row of an index, byte for byte, and the store's id."""

    def read(tx):
        found = dict(tx.range(b"", b"\xff\xff", limit=10**6))
        events = {int.from_bytes(key[8:16]) for key in found if key.startswith(pack("event"))}
        others = {key: value for key, value in found.items() if not key.startswith(pack("event"))}
        return others | {pack("event", seq, 0): read_content(tx, seq) for seq in events}

    with contextlib.closing(driver):
        found = driver.read(read)
    assert json.loads(found[HEADER])["uuid"] == json.loads(rows[HEADER])["uuid"]
    assert found | {HEADER: b""} == rows | {HEADER: b""}


def test_a_migrated_log_has_all_of_its_rows_with_checksums_in_less_room(old):
    file, rows = old
    size = file.stat().st_size

    driver = open_log(file)

    assert driver.has_checksums
    assert_holds(driver, rows)
    assert file.stat().st_size < size / 2
    assert check_up(file.parent).events == sum(key.startswith(pack("event")) for key in rows)


def test_a_kill_at_any_line_of_the_migration_loses_nothing(old):
    file, rows = old
    original = {each: each.read_bytes() for each in file.parent.glob("log.sqlite*")}
    argv, codes, formats = [sys.executable, "-c", KILLED_MIGRATION, file], [], set()
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        for line in child.stdout:
            codes.append(int(line))
            left = LogDriver(file)
            formats.add(left.has_checksums)
            assert_holds(left, rows)
            assert_holds(open_log(file), rows)
            assert not file.with_name(DRAFT).exists()
            for each, content in original.items():
                each.write_bytes(content)
            print(file=child.stdin, flush=True)

    assert codes.count(-signal.SIGKILL) > 30
    assert (codes[-1], formats) == (0, {True, False})


def test_a_reader_gets_an_old_log_as_it_is(old):
    file, _ = old

    with workspace_log(file.parent) as log:
        assert log.event(log.last_seq()).seq == check_up(file.parent).events

    with contextlib.closing(LogDriver(file)) as driver:
        assert not driver.has_checksums


def test_the_migration_waits_for_another_program_that_is_reading(old, monkeypatch):
    file, rows = old
    connect = sqlite3.connect
    with contextlib.closing(connect(file, isolation_level=None)) as other:
        other.executescript("BEGIN; SELECT count(*) FROM kv")
        monkeypatch.setattr(sqlite3, "connect", lambda *a, **k: connect(*a, **k | {"timeout": 0}))
        with pytest.raises(KnockonError, match="Close that program and try again"):
            open_log(file)

    assert_holds(open_log(file), rows)


def test_an_old_log_that_is_damaged_is_repaired_into_the_present_format(old, tmp_path):
    file, _ = old
    events = check_up(file.parent).events
    LogDriver(file).close()
    overwrite(file, 0, b"\xff" * 100)

    repaired = repair_state(tmp_path / "shop", file.parent).log

    assert (repaired.events, repaired.lost_events) == (events, ())
    with contextlib.closing(LogDriver(file)) as driver:
        assert driver.has_checksums


def test_the_dictionary_that_stored_events_need_never_changes():
    assert hashlib.sha256(DICTIONARY).hexdigest()[:16] == "b15504cf1a503e1d"
