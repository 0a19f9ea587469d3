import contextlib
import random
import shutil

import pytest

from knockon.schemas.records import Feedback
from knockon.store.checksums import LogDriver
from knockon.store.integrity import refuse_truncated
from knockon.store.log import EventLog
from knockon.store.redact import Redactor
from knockon.store.salvage import Salvage
from knockon.store.sqlite import DamagedError
from tests.faults.damage import PAGE, overwrite

FRAME = PAGE + 24


def write_log(folder, sizes):
    """The events, a cleanly closed log of them, and the same as a kill would have left it."""
    file = folder / "clean" / "log.sqlite"
    file.parent.mkdir()
    with contextlib.closing(LogDriver(file)) as driver:
        log = EventLog(driver, Redactor())
        for size in sizes:
            text = "é " + random.Random(size).randbytes(size).hex()
            log.append([("feedback.given", Feedback(session="s1", findings=(), text=text))])
        shutil.copytree(file.parent, folder / "killed")
        return log.after(0, limit=len(sizes)), file, folder / "killed" / "log.sqlite"


def salvaged(file):
    with contextlib.closing(Salvage(file)) as salvage:
        return list(salvage.events()), salvage.has_end


def test_events_of_every_size_are_read_from_the_pages_and_the_wal_as_they_were_written(tmp_path):
    events, clean, killed = write_log(tmp_path, [*range(0, 1300, 7), 15_000, 40_000])
    overwrite(clean, 0, b"\xff" * PAGE)

    assert salvaged(clean) == (events, True)
    assert salvaged(killed) == (events, True)


def test_whatever_is_damaged_no_event_is_invented_and_a_lost_end_is_never_taken_for_whole(tmp_path):
    events, file, _ = write_log(tmp_path, [70 * (number % 9) for number in range(120)])
    whole = file.read_bytes()
    pages = len(whole) // PAGE
    for seed in range(60):
        chance = random.Random(seed)
        file.write_bytes(whole[: chance.randrange(len(whole))] if seed % 4 == 0 else whole)
        for page in chance.sample(range(pages), 3):
            overwrite(file, page * PAGE, chance.choice([bytes(PAGE), chance.randbytes(PAGE)]))

        with contextlib.closing(Salvage(file)) as salvage:
            found = list(salvage.events())

        assert set(found) <= set(events), seed
        assert not salvage.has_end or salvage.last_seq == len(events), seed
        assert seed % 4 == 0 or len(found) >= len(events) - 3 * 12, seed


@pytest.mark.parametrize("offset", [0, 32 + 12 * FRAME + 100], ids=["header", "frame"])
def test_a_wal_whose_commits_sqlite_would_drop_is_refused_and_they_are_saved(tmp_path, offset):
    events, _, killed = write_log(tmp_path, [10] * 40)
    refuse_truncated(killed)
    overwrite(killed.with_name("log.sqlite-wal"), offset, b"\xff" * 32)

    with pytest.raises(DamagedError, match="its write-ahead log has commits that cannot be read"):
        refuse_truncated(killed)
    assert salvaged(killed) == (events, False)


def test_a_commit_that_a_kill_cut_short_is_no_damage(tmp_path):
    events, _, killed = write_log(tmp_path, [10] * 5)
    wal = killed.with_name("log.sqlite-wal")
    overwrite(wal, wal.stat().st_size - 100, b"\xff" * 100)

    refuse_truncated(killed)

    with contextlib.closing(LogDriver(killed)) as driver:
        assert EventLog(driver, Redactor()).after(0) == events[:-1]


@pytest.mark.parametrize("is_deleted", [True, False])
def test_a_wal_is_not_thrown_away_because_its_log_is_empty_or_gone(tmp_path, is_deleted):
    events, _, killed = write_log(tmp_path, [10] * 5)
    killed.unlink() if is_deleted else killed.write_bytes(b"")

    with pytest.raises(DamagedError, match="it is gone" if is_deleted else "it is empty"):
        refuse_truncated(killed)
    assert salvaged(killed)[0] == events
