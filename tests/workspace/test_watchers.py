import ctypes
import errno
import os
import threading
from pathlib import Path

import pytest

from knockon.workspace.tracking import inotify, tracker
from tests.support.tracking import kinds, real_tree, shell
from tests.support.trees import write

SCRIPTS = [
    "echo more >> src/deep/a.py",
    "sed -i s/1/2/ src/deep/a.py",
    "chmod 700 src/deep",
    "mkdir -p new/er; echo 1 > new/er/b",
    "mv src lib; echo more >> lib/deep/a.py",
    "mv lib ../outside",
    "mv ../outside src",
    "echo again >> src/deep/a.py",
    "mv src ../away; ln -s ../away src; echo more >> src/deep/a.py",
    "rm -r new",
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning:watchdog")
@pytest.mark.parametrize("watcher", ["inotify", "watchdog", "scan"])
def test_every_watcher_announces_a_change_and_the_next_capture_holds_it(
    track, monkeypatch, watcher
):
    monkeypatch.setattr(tracker, "_LONGEST_SCAN_INTERVAL_S", 0.01)
    announced = threading.Event()
    project = track({"src/deep/a.py": "1"}, watcher=watcher, on_change=announced.set)
    assert project.tracker.watcher_status() == watcher

    for script in SCRIPTS:
        announced.clear()
        project.snapshot()
        shell(project.root, script)
        assert announced.wait(20), script
        assert project.tracker.noticed()
        assert project.snapshot()
        assert project.tracker.tree == real_tree(project.root), script


@pytest.mark.parametrize("script", SCRIPTS[:4])
def test_watchdog_announces_a_change_without_waiting_for_its_timer(track, monkeypatch, script):
    monkeypatch.setattr(tracker, "_SHORTEST_SCAN_INTERVAL_S", 100)
    announced = threading.Event()
    project = track({"src/deep/a.py": "1"}, watcher="watchdog", on_change=announced.set)

    shell(project.root, script)

    assert announced.wait(20)


def test_reading_and_writing_caches_disturb_nobody(track):
    calls = []
    files = {"a.py": "", "node_modules/x/y.js": "", "__pycache__/a.pyc": "", ".git/HEAD": ""}
    project = track(files, on_change=lambda: calls.append(1))

    shell(project.root, "cat a.py; ls -R; touch node_modules/x/z __pycache__/b .git/index")
    project.snapshot(full=True)

    assert not project.tracker.noticed()
    assert calls == []


def test_a_burst_of_writes_is_announced_once(track):
    calls = []
    project = track(on_change=lambda: calls.append(1))

    for number in range(20):
        write(project.root, {f"f{number}": ""})
        assert project.tracker.noticed()
    project.tracker.close()

    assert calls == [1]


def test_a_folder_that_was_moved_away_is_watched_no_longer(track):
    project = track({"d/e/f": ""})
    project.after("mv d ../d")

    shell(project.root, "touch ../d/e/g")

    assert not project.tracker.noticed()


def test_nothing_is_lost_when_the_event_queue_overflows(track, monkeypatch):
    capacity = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    if capacity > 100_000:
        pytest.skip("this machine's queue is too long to fill quickly")
    monkeypatch.setattr(inotify.InotifyWatcher, "_listen", lambda self: None)
    project = track({"a": "", "b": ""})
    for number in range(capacity + 1):
        os.utime(project.root / "ab"[number % 2])

    assert kinds(project.after("touch late")) == {"late": (None, "file")}


def test_waking_from_sleep_brings_a_scan(track, monkeypatch):
    project = track({"a": "1"})
    assert project.after("ln a ../unwatched; echo 2 >> ../unwatched") == ()
    slept_s = inotify._slept_s()

    monkeypatch.setattr(inotify, "_slept_s", lambda: slept_s + 60)

    assert project.tracker.noticed()
    assert list(kinds(project.snapshot())) == ["a"]


def exhaust(monkeypatch, name, code):
    call = inotify._call

    def refuse(*_):
        ctypes.set_errno(code)
        return -1

    monkeypatch.setattr(
        inotify,
        "_call",
        lambda function, *rest: call(refuse if function.__name__ == name else function, *rest),
    )


def test_running_out_of_watches_falls_back_to_scanning_and_says_so(track, monkeypatch):
    project = track({"a": "1"})
    exhaust(monkeypatch, "inotify_add_watch", errno.ENOSPC)

    project.after("mkdir d; touch d/x; rm a")
    project.after("touch d/y")

    assert project.tracker.tree == real_tree(project.root)
    assert project.tracker.watcher_status() == (
        "scan (the limit on inotify watches was reached; raise fs.inotify.max_user_watches "
        "or add large folders to snapshots.exclude, then restart Knockon)"
    )


def test_running_out_of_inotify_instances_falls_back_to_scanning(track, monkeypatch):
    exhaust(monkeypatch, "inotify_init1", errno.EMFILE)
    project = track()

    assert list(kinds(project.after("touch a"))) == ["a"]
    assert "fs.inotify.max_user_instances" in project.tracker.watcher_status()
