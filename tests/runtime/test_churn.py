"""Files that keep changing while no call is writing."""

import asyncio
import time

import pytest

from knockon.workspace.blobs.encoding import digest
from knockon.workspace.tracking import churn
from tests.support.pruning import MB, noise, undo
from tests.support.trees import write


@pytest.fixture
def clock(monkeypatch):
    """Seconds to add to the time that `churn` sees. Files still get the real one."""

    class Clock:
        ahead_s = 0

        def time(self):
            return time.time() + self.ahead_s

    monkeypatch.setattr(churn, "time", Clock())
    monkeypatch.setattr(churn, "REST_S", 10**6)
    return churn.time


def keep_appending(project, clock, path, seconds):
    """Twice a second, with a look after each. Returns how many versions were saved."""
    first = project.runtime.recorder.head
    for _ in range(2 * seconds):
        with (project.root / path).open("a") as file:
            file.write("GET /health 200\n")
        clock.ahead_s += 0.5
        project.run(project.runtime.refresher.refresh(idle=True))
    return project.runtime.recorder.head - first


def is_saved(project, path):
    return project.runtime.recorder.tracker.tree[path].blob == digest(
        (project.root / path).read_bytes()
    )


@pytest.mark.parametrize("watcher", ["auto", "scan"])
def test_a_growing_log_is_saved_ever_more_rarely_and_other_files_at_once(watch, clock, watcher):
    config = f'[snapshots]\nwatcher = "{watcher}"\n'
    project = watch({"log": noise(0, MB), "a.py": ""}, only=[], config=config)

    assert 5 < keep_appending(project, clock, "log", 100) < 15
    write(project.root, {"a.py": "x = 1\n"})
    project.run(project.runtime.refresher.refresh(idle=True))

    assert (is_saved(project, "a.py"), is_saved(project, "log")) == (True, False)


def test_a_small_file_is_slowed_down_only_after_half_a_minute(watch, clock):
    project = watch({"notes": ""}, only=[])

    assert keep_appending(project, clock, "notes", 20) == 40
    assert keep_appending(project, clock, "notes", 100) < 30


def test_a_call_still_finds_every_byte_saved_and_is_not_blamed_for_them(watch, clock):
    project = watch({"log": noise(0, MB), "a.py": ""}, only=[])
    keep_appending(project, clock, "log", 50)
    assert not is_saved(project, "log")

    edit = project.edit({"a.py": "x = 1\n"})
    keep_appending(project, clock, "log", 1)
    whole = (project.root / "log").read_bytes()
    deletion = project.edit({"log": None})

    assert project.runtime.state.catalog.action(edit).changed == ("a.py",)
    assert undo(project, deletion).refusal == ""
    assert (project.root / "log").read_bytes() == whole


def test_the_last_version_is_saved_unasked_once_the_file_rests(watch, clock, monkeypatch):
    project = watch({"log": noise(0, MB)}, only=[])
    keep_appending(project, clock, "log", 50)
    project.run(asyncio.sleep(0.5))
    assert not is_saved(project, "log")

    monkeypatch.setattr(churn, "REST_S", 0)

    async def saved():
        async with asyncio.timeout(60):
            while not is_saved(project, "log"):
                await asyncio.sleep(0.05)

    project.run(saved())
