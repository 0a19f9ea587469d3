import errno
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import pytest

from knockon.errors import KnockonError
from knockon.exports.prometheus import Metrics
from knockon.maintenance.gc import collector
from knockon.runtime.recording.actions import Call, Outcome
from knockon.schemas.settings.root import Config
from knockon.workspace.blobs.blobs import Blobs
from knockon.workspace.blobs.quota import QuotaError, on_disk
from tests.support.building import built
from tests.support.pruning import (
    IGNORED_DATA,
    MB,
    TEN_MB,
    churn,
    collecting_with,
    gc,
    losses,
    new_session,
    noise,
    outside,
    stored,
    taken,
    undo,
    without_grace,
)
from tests.support.trees import write

KILLED_WRITERS = """
import os, pathlib, signal, sys
from knockon.workspace.blobs.blobs import Blobs
blobs = Blobs(pathlib.Path(sys.argv[1]))
os.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
for _ in range(20):
    if not os.fork():
        blobs.put(os.urandom(100_000))
    print(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def hear(project, action):
    return project.feedback(action, 0)


def no_space(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_a_store_inside_the_workspace_does_not_capture_itself(tmp_path, watch):
    project = watch({"a": "1"}, only=[])
    (tmp_path / "link").symlink_to(project.root)

    async def idle(home):
        async with built(project.root, home / "store", Config(), []) as parts:
            runtime = parts.runtime
            first = list(runtime.state.blobs.listing()), runtime.recorder.head
            for _ in range(10):
                async with runtime.recorder.captured(full=True) as recording:
                    await recording.save(force=True)
            last = list(runtime.state.blobs.listing()), runtime.recorder.head
        shutil.rmtree(home)
        return [([each.blob for each in blobs], head) for blobs, head in (first, last)]

    for home in (project.root / "state", tmp_path / "link" / "state"):
        first, last = project.run(idle(home))
        assert first == last
        assert len(last[0]) == 1


def test_a_large_file_under_a_git_filter_is_neither_filtered_nor_copied(tmp_path, watch):
    project = watch({".gitattributes": "*.bin filter=lfs\n", "big.bin": "small"}, only=[])
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    spy = f"echo called >> '{tmp_path}/calls'; cat"
    for command in (
        *(["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "First"]),
        *(["config", f"filter.lfs.{way}", spy] for way in ("clean", "smudge")),
    ):
        subprocess.run(["git", *command], cwd=project.root, check=True)
    git_size = taken(project.root / ".git")

    for n in range(20):
        project.act(lambda n=n: os.truncate(project.root / "big.bin", (100 + n) * MB))
        project.run(project.runtime.refresher.refresh(full=True))

    assert not (tmp_path / "calls").exists()
    assert taken(project.root / ".git") == git_size
    assert taken(project.runtime.state.blobs.folder) < MB
    (unprotected,) = project.runtime.recorder.tracker.unprotected()
    assert (unprotected.path, unprotected.reason[:17]) == ("big.bin", "larger than 64 MB")


def test_use_stays_within_the_quota_through_interrupted_writes_and_a_full_disk(watch, monkeypatch):
    without_grace(monkeypatch)
    project = watch(IGNORED_DATA | {"data": noise(0)}, only=[], config=TEN_MB)
    runtime, folder = project.runtime, project.runtime.state.folder
    argv = [sys.executable, "-c", KILLED_WRITERS, folder / "blobs"]
    assert subprocess.check_output(argv, text=True).split() == [str(-signal.SIGKILL)] * 20
    with monkeypatch.context() as patch:
        write(project.root, {"other": "1"})
        patch.setattr(os, "write", no_space)
        with pytest.raises(KnockonError, match="No space left on device"):
            project.run(runtime.refresher.refresh())
    assert gc(project).leftovers == 20
    assert list((folder / "blobs/incoming").iterdir()) == []

    made, heard = [], []
    for n in range(1, 25):
        made.append(project.edit({"data": noise(n, MB // 2)}))
        project.run(project.collector.tend(runtime.recorder))
        heard.append(hear(project, made[-1]))
        new_session(project)
        assert taken(folder) <= 10 * MB

    outage, *prunings = losses(project)
    assert "No space left on device" in outage.text
    assert prunings
    assert all("to stay within disk.quota_gb (10.0 MB)" in each.text for each in prunings)
    for loss in (outage, *prunings):
        assert sum(loss.text in text for text in heard) == 1
    metrics = project.run(Metrics(runtime, 0).scrape([])).decode()
    assert f'knockon_protection_losses_total{{cause="quota"}} {len(prunings)}.0' in metrics
    retained = [a for a in made if "no longer" not in undo(project, a, dry_run=True).refusal]
    assert retained == made[-len(retained) :]
    assert 3 <= len(retained) < len(made)
    for action in reversed(retained[-3:]):
        assert undo(project, action).refusal == ""
        assert (project.root / "data").read_bytes() == noise(made.index(action), MB // 2)


def test_a_snapshot_that_needs_room_gets_it_from_the_oldest_content(watch):
    project = watch(IGNORED_DATA | {"data": "0"}, only=[], config=TEN_MB)
    for n in range(7):
        project.edit({"data": noise(n, MB)})

    action = project.edit({"large": noise(9, 4 * MB)})

    assert [loss.cause for loss in losses(project)] == ["quota"]
    assert "can no longer be undone" in undo(project, "a3").refusal
    assert [undo(project, each).refusal for each in (action, "a7")] == ["", ""]
    assert (project.root / "data").read_bytes() == noise(5, MB)


@pytest.mark.parametrize(("line", "expected"), [("9", "work 2 3 4 5 6 7 8 last"), ("1", None)])
def test_an_old_undo_is_taken_back_around_pruned_edits_or_not_at_all(watch, line, expected):
    text = "\n".join("123456789")
    project = watch(IGNORED_DATA | {"data": "0", "a": text}, only=[], config=TEN_MB)
    taken_back = undo(project, project.replace("a", "1", "work")).action.id
    outside(project, {"a": text.replace(line, "between")})
    later = outside(project, {"a": text.replace(line, "last")})
    project.runtime.state.blobs.quota.limit = 1
    gc(project)
    project.runtime.state.blobs.quota.limit = 10 * MB
    assert "can no longer be undone" in undo(project, later).refusal

    undone = undo(project, taken_back)

    assert bool(undone.conflicts) == (expected is None)
    now = (project.root / "a").read_text()
    assert now == (expected.replace(" ", "\n") if expected else text.replace("1", "last"))


@pytest.mark.parametrize("seed", range(3))
def test_under_the_quota_no_content_goes_unannounced(watch, monkeypatch, seed):
    without_grace(monkeypatch)
    dice, project = (
        random.Random(seed),
        watch(IGNORED_DATA | {"0": "", "1": ""}, only=[], config=TEN_MB),
    )
    state = project.runtime.state
    for _ in range(30):
        action = project.edit({str(dice.randrange(2)): noise(dice.random(), MB // 2)})
        if dice.random() < 0.1:
            undo(project, action)
        new_session(project)
        project.run(project.collector.tend(project.runtime.recorder))

        gone, present = 0, stored(project)
        for each in state.catalog.actions():
            for snapshot in state.catalog.snapshots_of(each.id):
                if state.snapshots.loss_of([snapshot]):
                    gone += 1
                else:
                    sides = (side for c in snapshot.changes for side in (c.before, c.after))
                    assert {side.blob for side in sides} <= present
        assert gone == sum(loss.actions for loss in losses(project))
    assert gone


def test_a_write_that_overlaps_a_count_is_counted_once(watch, monkeypatch):
    project = watch({"a": "1"}, only=[])
    blobs, rename = project.runtime.state.blobs, os.replace

    def count_first(draft, target):
        project.collector.count()
        rename(draft, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", count_first)
        blobs.put(noise(0, MB))

    assert blobs.quota.stored == sum(on_disk(each.size) for each in blobs.listing()) > MB


def test_the_caches_of_checks_cost_no_protection(watch):
    project = watch({"a": "1"}, only=[], config=TEN_MB)
    first = project.edit({"a": "2"})
    new_session(project)
    write(project.runtime.state.folder, {"scratch/mypy/cache.db": bytes(12 * MB)})
    project.run(project.collector.tend(project.runtime.recorder))

    second = project.edit({"a": "3"})

    assert [undo(project, action).refusal for action in (second, first)] == ["", ""]


def test_what_can_never_fit_is_named_costs_no_history_and_stops_nothing_else(watch):
    project = watch({"a": "1"}, only=[], config=TEN_MB)
    first = outside(project, {"a": "2"})
    runtime = project.runtime

    action = project.edit({"huge": noise(0, 11 * MB), "b": "new"})

    (loss,) = losses(project)
    assert loss.text.startswith(
        "Undo cannot bring back huge. Other changes are still recorded. "
        "There is no room for new content under the quota of 10.0 MB"
    )
    assert loss.text in hear(project, action)
    assert [each.path for each in runtime.recorder.tracker.unprotected()] == ["huge"]
    assert undo(project, project.edit({"b": None})).refusal == ""
    assert undo(project, first).refusal == ""
    assert (runtime.refresher.fault, losses(project)) == ("", [loss])
    project.edit({"huge": noise(0, MB)})
    assert runtime.recorder.tracker.unprotected() == ()


@pytest.mark.parametrize(("count", "fits"), [(300, True), (1500, False)])
def test_small_files_are_weighed_by_the_room_that_they_take(watch, count, fits):
    project = watch({"data": "0"}, only=[], config=TEN_MB)
    runtime, quota = project.runtime, project.runtime.state.blobs.quota
    churn(project, 5, size=MB // 2)
    new_session(project)
    project.run(project.collector.tend(runtime.recorder))
    gc(project)
    quota.limit = quota.used + 16 * 4096
    write(project.root, {f"many/{n}": str(n) for n in range(count)})

    if fits:
        project.run(runtime.refresher.refresh())
    else:
        with pytest.raises(QuotaError, match=r"no room for new content.*Raise disk\.quota_gb"):
            project.run(runtime.refresher.refresh())


def test_age_prunes_only_once_the_operator_has_set_a_retention(watch, monkeypatch):
    projects = [watch({"a": "0"}, only=[], config=c) for c in ("", "[disk]\nkeep_days = 30\n")]
    now = time.time
    for days in (0, 20):
        monkeypatch.setattr(time, "time", lambda days=days: now() + days * 86_400)
        for project in projects:
            project.edit({"a": f"on day {days}"})
            new_session(project)
    monkeypatch.setattr(time, "time", lambda: now() + 40 * 86_400)
    collecting_with(monkeypatch, first_round_s=0)
    unset, limited = projects
    unset.run(unset.collector.tend(unset.runtime.recorder))
    limited.restart()
    while not losses(limited):
        limited.run(limited.runtime.state.bus.receive(10**9, limit=0, wait_s=0.02))
        assert now() - limited.session.started < 60

    assert losses(unset) == []
    assert undo(limited, "a1").refusal.endswith("by disk.keep_days = 30.")
    assert undo(limited, "a2").refusal == ""


def test_upgrading_prunes_nothing_of_a_store_that_is_over_the_default_quota(watch, monkeypatch):
    project = watch({"data": "0"}, only=[])
    for n in range(6):
        project.edit({"data": noise(n, MB)})
    new_session(project)
    before = stored(project)
    project.run(project._end())
    (project.runtime.state.folder / "disk.json").unlink()  # Earlier releases wrote none.
    monkeypatch.setattr(collector, "DEFAULT_QUOTA_GB", 4 / 1024)
    project.run(project._start())

    project.run(project.collector.tend(project.runtime.recorder))
    project.edit({"data": noise(7, MB)})
    project.restart()
    gc(project)

    assert before < stored(project)
    assert losses(project) == []
    assert project.collector.summary()["quota_bytes"] < 14 * MB


def test_a_start_and_an_idle_daemon_walk_no_folder(watch, monkeypatch):
    project = watch({"data": noise(0, MB)}, only=[])
    walks, size = [], sum(on_disk(each.size) for each in project.runtime.state.blobs.listing())
    monkeypatch.setattr(Blobs, "listing", lambda blobs: walks.append("blobs") or iter(()))
    monkeypatch.setattr(collector, "other_size", lambda *_: walks.append("rest") or 0)

    project.restart()
    assert (walks, project.runtime.state.blobs.quota.stored) == ([], size)
    for _ in range(3):
        project.run(project.collector.tend(project.runtime.recorder))
    assert walks == ["rest"]


def test_a_call_whose_end_met_a_full_disk_is_not_blamed_for_what_came_later(watch, monkeypatch):
    project = watch({"own.py": "", "both.py": "", "later.py": ""}, only=["syntax"])
    runtime = project.runtime
    project.wait()
    action = project.run(runtime.actions.begin(project.session, Call(tool="sh"))).id
    write(project.root, {"own.py": "x = 1\n", "both.py": "x = 2\n"})
    time.sleep(0.05)  # Files' times cannot order writes that are closer than a tick.
    with monkeypatch.context() as patch:
        patch.setattr(Blobs, "_write_whole", no_space)
        with pytest.raises(KnockonError, match="No space left on device"):
            project.run(runtime.actions.end(action, Outcome()))
        write(project.root, {"both.py": "x = 3\n", "later.py": "def broken(:\n"})

    (finding,) = project.findings()

    owners = {
        change.path: snapshot.actions
        for snapshot in runtime.state.catalog.snapshots_of(action)
        for change in snapshot.changes
    }
    assert owners == {"own.py": ("a1",), "both.py": ("a1", "a2"), "later.py": ("a1", "a2")}
    assert finding["verdict"] == "estimated"
    assert "ambiguous whose changes these are" in undo(project, action).refusal
