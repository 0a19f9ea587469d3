import mmap
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import namedtuple
from pathlib import Path

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from knockon.errors import KnockonError
from knockon.files import remove_tree
from knockon.schemas.events import revive
from knockon.schemas.tree import Entry
from knockon.workspace.mirror.mirror import Mirror
from knockon.workspace.tracking import scan
from tests.support.tracking import Tracked, kinds, real_tree, shell, wait_until
from tests.support.trees import write

WATCHERS = ["inotify", "watchdog", "scan"]


def count_reads(project, monkeypatch):
    stored, put = [], project.blobs.put
    monkeypatch.setattr(
        project.blobs, "put", lambda data, **how: stored.append(data) or put(data, **how)
    )
    return stored


def let_timestamps_age(project):
    newest_ns = max(path.lstat().st_ctime_ns for path in project.root.rglob("*"))
    wait_until(lambda: time.time_ns() > newest_ns + 110_000_000)


def test_bytes_names_modes_links_and_empty_folders_are_kept_exactly(track):
    odd = os.fsdecode(b"caf\xe9 \n*.txt")
    project = track({odd: b"\xef\xbb\xbfa\r\nb\n\0", ".gitignore": ".env\n", ".env": "KEY=1"})

    project.after("mkdir -m 700 empty; ln -s .. up; ln -s nowhere broken; chmod 4751 .env")

    assert project.tracker.tree == real_tree(project.root)
    assert project.blobs.get(project.tracker.tree[odd].blob) == b"\xef\xbb\xbfa\r\nb\n\0"


@pytest.mark.parametrize(
    ("reason", "code"),
    [
        ("a socket, pipe or device, which has no content to protect", "special"),
        ("there is no room for it under disk.quota_gb; see `knockon gc --dry-run`", "no_room"),
        ("larger than 64 MB; raise snapshots.max_file_mb to protect it", ""),
    ],
)
def test_a_reason_that_was_stored_without_a_code_keeps_its_meaning(reason, code):
    assert revive(Entry, {"kind": "uncaptured", "reason": reason}).reason_code == code


def test_a_pipe_that_was_stored_without_a_code_is_no_change_after_an_upgrade(track):
    reason = "a socket, pipe or device, which has no content to protect"
    stored = revive(Entry, {"kind": "uncaptured", "reason": reason})

    assert [change.after for change in track().after("mkfifo pipe")] == [stored]


def test_changes_come_back_until_they_are_accepted(track):
    project = track({"a": "1", "b": "1"})
    write(project.root, {"a": "2", "b": None, "c": "3"})
    changes = project.tracker.capture()

    assert project.tracker.noticed()
    assert project.tracker.capture() == changes
    project.tracker.accept(changes[:1])
    assert project.snapshot() == changes[1:]
    assert not project.tracker.noticed()


def test_an_unaccepted_change_that_was_taken_back_is_no_change(track):
    project = track({"a": "1"})
    write(project.root, {"a": "2", "new/b": ""})
    project.tracker.capture()

    assert project.after("printf 1 > a; rm -r new") == ()


def test_one_edit_lists_no_folder_and_reads_one_file(track, monkeypatch):
    project = track({f"d{n}/f": str(n) for n in range(20)})
    stored = count_reads(project, monkeypatch)
    write(project.root, {"d3/f": "new"})
    with monkeypatch.context() as patch:
        patch.delattr(os, "listdir")
        changes = project.snapshot()

    assert (kinds(changes), stored) == ({"d3/f": ("file", "file")}, [b"new"])


def test_a_same_size_edit_that_leaves_the_timestamps_alone_is_seen(track, monkeypatch):
    monkeypatch.setattr(scan, "_stamp", lambda status: (status.st_mode, status.st_size))
    monkeypatch.setattr(scan.time, "time_ns", lambda: (project.root / "a").stat().st_ctime_ns)
    project = track({"a": "1"}, watcher="scan", snapshot=False)
    project.snapshot()

    assert list(kinds(project.after("printf 2 > a"))) == ["a"]


def test_a_restart_reads_only_what_changed(track, monkeypatch):
    project = track({"a": "1", "b": "2", "c": "3"}, snapshot=False)
    let_timestamps_age(project)
    project.snapshot()
    project.restart(meanwhile=lambda: write(project.root, {"b": "9", "c": None}))
    stored = count_reads(project, monkeypatch)

    assert kinds(project.snapshot()) == {"b": ("file", "file"), "c": ("file", None)}
    assert stored == [b"9"]


def test_a_restart_saves_again_the_content_that_the_store_lost(track):
    project = track({"a": "precious"}, snapshot=False)
    let_timestamps_age(project)
    (change,) = project.snapshot()
    project.restart(meanwhile=lambda: project.blobs.path(change.after.blob).write_bytes(b""))

    assert project.snapshot() == ()
    assert project.blobs.get(change.after.blob) == b"precious"


@pytest.mark.parametrize("damage", [None, b"", b"\xff[", b"7", b'[["a"], 3]', b'{"left_out": 1}'])
def test_a_missing_or_damaged_cache_is_harmless(track, damage):
    project = track({"a": "1", "b": "1", "data/x": "old"}, exclude=["data"])

    def harm():
        write(project.state, dict.fromkeys(os.listdir(project.state), damage))
        write(project.root, {"a": "2"})

    project.restart(meanwhile=harm)

    assert kinds(project.snapshot()) == {
        "a": ("file", "file"),
        "data": ("uncaptured", "folder"),
        "data/x": ("uncaptured", "file"),
    }
    assert kinds(project.after("touch new")) == {"new": (None, "file")}


def test_oversized_and_special_files_are_listed_and_do_not_keep_changing(track):
    project = track({"log": "small"}, max_file_mb=0.001)

    changes = project.after("head -c 2000 /dev/zero > log; mkfifo pipe")

    assert kinds(changes) == {"log": ("file", "uncaptured"), "pipe": (None, "uncaptured")}
    assert project.reasons() == {
        "log": "larger than 0.001 MB; raise snapshots.max_file_mb to protect it",
        "pipe": "a socket, pipe or device, which has no content to protect",
    }
    assert project.after("echo more >> log") == ()
    assert kinds(project.after("echo > log")) == {"log": ("uncaptured", "file")}


UNPRIVILEGED = """
import os, pathlib, sys, tempfile
from knockon.workspace.mirror.mirror import remove_tree
from tests.support.tracking import Tracked, kinds, real_tree

def check(folder, drop):
    project = Tracked(folder, {"f": "1", "d/a": "2", "d/gone": "3"}, watcher=sys.argv[1])
    project.snapshot()
    if drop:
        return project.tracker.close()
    for mode in ("000", "400"):
        assert kinds(project.after(f"chmod 000 f; chmod {mode} d")) == {
            "f": ("file", "uncaptured"),
            "d": ("folder", "uncaptured"),
            "d/a": ("file", "uncaptured"),
            "d/gone": ("file", "uncaptured"),
        }
        why = "cannot be read (Permission denied); make it readable to protect it"
        assert project.reasons() == {"f": why, "d": why}
        project.restart(watcher=sys.argv[1])
        assert project.snapshot() == ()
        project.after("chmod 644 f; chmod 755 d")
        assert project.tracker.tree == real_tree(project.root)
    project.after("chmod 000 d")
    changes = kinds(project.after("chmod 755 d; mv d/gone d/new"))
    assert (changes["d/gone"], changes["d/new"]) == (("uncaptured", None), ("uncaptured", "file"))

# The first round does the imports, since the interpreter may live where only root can read.
for drop in (True, False):
    folder = pathlib.Path(tempfile.mkdtemp())
    try:
        check(folder, drop)
    finally:
        remove_tree(folder)
    if drop and os.getuid() == 0:
        os.setgid(65534)
        os.setuid(65534)
"""


@pytest.mark.parametrize("watcher", ["inotify", "scan"])
def test_what_cannot_be_read_is_never_taken_for_deleted(watcher):
    command = [sys.executable, "-c", UNPRIVILEGED, watcher]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("mode", "kind"), [("ab", "file"), ("wb", "uncaptured")])
def test_a_file_that_changes_while_read_is_saved_only_in_a_state_it_had(
    track, monkeypatch, mode, kind
):
    project = track({"log": "start"}, snapshot=False)
    pread, states = os.pread, [b"start"]

    def disturbed(*arguments):
        with (project.root / "log").open(mode) as file:
            file.write(str(len(states)).encode() * (10 + len(states)))
        states.append((project.root / "log").read_bytes())
        return pread(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(os, "pread", disturbed)
        (change,) = project.snapshot()

    assert change.after.kind == kind
    assert kind == "uncaptured" or project.blobs.get(change.after.blob) in states
    project.snapshot()
    assert project.tracker.tree == real_tree(project.root)


def test_a_write_through_one_hard_link_shows_under_every_name(track):
    project = track({"a/one": "1", "other": "1"})

    assert list(kinds(project.after("ln a/one two; echo 2 >> two"))) == ["a/one", "two"]
    assert list(kinds(project.after("ln two ../out; echo 3 >> ../out"))) == ["a/one", "two"]


def test_a_write_through_a_memory_map_is_seen_once_it_is_closed(track):
    project = track({"a": "1234"})
    with (project.root / "a").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:1] = b"x"
        project.snapshot(full=True)
        mapped[1:2] = b"y"

    project.snapshot()

    assert project.blobs.get(project.tracker.tree["a"].blob) == b"xy34"


@pytest.mark.parametrize(
    "script", ["rm -r project", "rm -r project; mkdir project", "mv project x"]
)
def test_a_vanished_workspace_is_an_error_and_not_a_deletion(track, tmp_path, script):
    project = track({"a": "1"})
    shell(tmp_path, script)

    assert project.tracker.noticed()
    with pytest.raises(KnockonError, match="was deleted, moved or replaced"):
        project.tracker.capture()


def test_too_many_files_are_refused_before_any_is_stored(track, monkeypatch):
    project = track({"a": "1", "b": "2"}, max_files=3)
    stored = count_reads(project, monkeypatch)

    with pytest.raises(KnockonError, match=r"more than 3 files.*snapshots\.exclude"):
        project.after("touch c d")
    assert stored == []
    assert kinds(project.after("rm d")) == {"c": (None, "file")}


def test_a_snapshot_that_would_fill_the_disk_is_refused_and_loses_nothing(track, monkeypatch):
    project = track({"a": "1"})
    write(project.root, {"big": bytes(2**21), "a": None})
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(2**20))
        with pytest.raises(KnockonError, match="needs 66 MB free"):
            project.snapshot()

    assert kinds(project.snapshot()) == {"a": ("file", None), "big": (None, "file")}


def test_our_own_state_is_left_out_even_when_reached_through_a_link(track, tmp_path):
    (tmp_path / "link").symlink_to("project/var/home")
    project = track({"var/home/log": "1"}, leave_out=[tmp_path / "link"], include=["*"])

    assert list(project.tracker.tree) == ["var"]
    assert project.after("echo 2 > var/home/log") == ()
    assert project.reasons() == {"var/home": "Knockon's own state"}


NAMES = st.sampled_from(["a", "b", os.fsdecode(b"\xff c")])
PATHS = st.lists(NAMES, min_size=1, max_size=3).map("/".join)
PICKS = st.integers(0, 20)


class Edits(RuleBasedStateMachine):
    def __init__(self, watcher):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp()).resolve()
        self.watcher = watcher
        self.project = Tracked(self.folder, {"a/a/a": "1", "a/b": "2", "b": "3"}, watcher=watcher)
        self.root = self.project.root
        self.mirror = Mirror(self.folder / "mirror", workspace=self.root, blobs=self.project.blobs)
        self.quiet = False

    def teardown(self):
        self.project.tracker.close()
        remove_tree(self.folder)

    def clear(self, path):
        for parent in reversed(Path(path).parents):
            if (target := self.root / parent).is_symlink() or not target.is_dir():
                remove_tree(target)
                target.mkdir()
        remove_tree(self.root / path)
        return self.root / path

    def pick(self, number, *wanted):
        paths = sorted(path for path, e in real_tree(self.root).items() if e.kind in wanted)
        return [self.root / paths[number % len(paths)]] if paths else []

    @rule(path=PATHS, content=st.binary(max_size=2))
    def create(self, path, content):
        self.clear(path).write_bytes(content)

    @rule(number=PICKS, content=st.binary(min_size=1, max_size=1))
    def edit(self, number, content):
        for file in self.pick(number, "file"):
            file.write_bytes(content)

    @rule(path=PATHS)
    def make_folder(self, path):
        self.clear(path).mkdir()

    @rule(path=PATHS, target_name=NAMES)
    def link(self, path, target_name):
        self.clear(path).symlink_to(target_name)

    @rule(number=PICKS, path=PATHS)
    def hard_link(self, number, path):
        target = self.clear(path)
        for file in self.pick(number, "file"):
            target.hardlink_to(file)
            self.snapshot(accept=True)

    @rule(number=PICKS)
    def delete(self, number):
        for path in self.pick(number, "file", "folder", "link"):
            remove_tree(path)

    @rule(number=PICKS, path=PATHS, by_way_of_outside=st.booleans())
    def rename(self, number, path, by_way_of_outside):
        for source in self.pick(number, "file", "folder", "link"):
            parked = source.rename((self.folder if by_way_of_outside else self.root) / "parked")
            parked.rename(self.clear(path))

    @rule(number=PICKS, mode=st.sampled_from([0o700, 0o755]))
    def chmod(self, number, mode):
        for path in self.pick(number, "file", "folder"):
            path.chmod(mode)

    @rule(save=st.booleans())
    def restart(self, save):
        self.project.restart(save=save, watcher=self.watcher)

    @rule(quiet=st.booleans())
    def let_changes_pile_up(self, quiet):
        self.quiet = quiet

    @rule(accept=st.booleans())
    def snapshot(self, accept):
        tracker = self.project.tracker
        noticed, changes = tracker.noticed(), tracker.capture()
        assert noticed or not changes
        assert all(change.before == tracker.tree.get(change.path) for change in changes)
        if accept:
            tracker.accept(changes)
            self.mirror.apply(changes)
            self.mirror.materialise()
            real = real_tree(self.root)
            assert tracker.tree == real
            assert without_folder_modes(real_tree(self.mirror.root)) == without_folder_modes(real)

    @invariant()
    def the_snapshot_is_the_tree(self):
        if not self.quiet:
            self.snapshot(accept=True)


def without_folder_modes(tree):
    return {path: "folder" if entry.kind == "folder" else entry for path, entry in tree.items()}


@pytest.mark.filterwarnings("ignore::RuntimeWarning:watchdog")
@pytest.mark.parametrize("watcher", WATCHERS)
def test_snapshots_and_mirrors_equal_the_real_tree_whatever_is_done_to_it(watcher):
    quick = settings(
        max_examples=15 if watcher == "inotify" else 5,
        stateful_step_count=25,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(1)(lambda: Edits(watcher)), settings=quick)


@pytest.mark.parametrize(
    ("script", "is_light"),
    [
        ("echo 2 > d/a; rm b; touch new", True),
        ("touch 1 2 3 4 5", False),
        ("head -c 300000 /dev/zero > b", False),
        ("mkdir e", False),
        ("mv d e", False),
        ("rm -r d", False),
        ("ln b twin", False),
        ("touch d/pyvenv.cfg", False),
    ],
)
def test_only_a_few_small_files_are_light_enough_to_read_on_the_loop(track, script, is_light):
    project = track({"d/a": "1", "b": "1"})

    shell(project.root, script)

    assert project.tracker.noticed()
    assert project.tracker.is_light() == is_light
