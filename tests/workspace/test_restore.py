import errno
import json
import os
import shutil
import signal
import traceback
from itertools import count

import pytest

from knockon.errors import KnockonError
from knockon.schemas.tree import Change, Entry
from knockon.workspace import safe_files
from knockon.workspace.undo.journal import Journal, Phase, forget, load, save
from knockon.workspace.undo.restore import Recovered, StaleRestoreError, recover
from tests.support.trees import write
from tests.support.undoing import Project

WRITES = ["rename", "replace", "link", "unlink", "mkdir", "rmdir", "symlink", "fchmod", "fsync"]
NOBODY = 65534
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")


@pytest.fixture(autouse=True)
def _no_waiting_for_the_disk(monkeypatch):
    """A kill, unlike a power cut, loses nothing that the kernel has taken."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture(params=["with atomic swaps", "without"])
def _any_filesystem(request, monkeypatch):
    if request.param == "without":
        monkeypatch.setattr(safe_files, "_renameat2", lambda *arguments: False)


def tangle(folder):
    """A project, the changes that undo its one action, and the tree that they lead to."""
    project = Project(folder, {"ro/edited": "old", "gone/f": "deleted", "swap": "file", "x": "x"})
    original = project.root / "ro"
    original.chmod(0o555)
    project.act()
    goal = project.tree
    original.chmod(0o755)
    write(project.root, {"ro/edited": "new", "swap": None, "swap/inner": "inner"})
    original.chmod(0o555)
    shutil.rmtree(project.root / "gone")
    (project.root / "gone").symlink_to("ro")
    (project.root / "x").chmod(0o755)
    project.act()
    return project, project.plan(2).changes, goal


def before_write(monkeypatch, number, happen):
    """Call `happen` just before that filesystem write. The list returned says whether it came."""
    calls, fired = count(), []

    def wrap(real):
        def call(*arguments, **options):
            if next(calls) == number:
                fired.append(number)
                happen()
            return real(*arguments, **options)

        return call

    for name in WRITES:
        monkeypatch.setattr(os, name, wrap(getattr(os, name)))
    monkeypatch.setattr(safe_files, "_renameat2", wrap(safe_files._renameat2))
    return fired


def in_child(work):
    """Run `work` in another process, and say whether that was killed."""
    if not (pid := os.fork()):
        try:
            work()
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return code != 0


def killed_at(number, work, *arguments):
    def doomed():
        before_write(pytest.MonkeyPatch(), number, lambda: os.kill(os.getpid(), signal.SIGKILL))
        work(*arguments)

    return in_child(doomed)


def restart(project):
    return recover(project.root, project.blobs, journal=project.journal)


def no_space():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.usefixtures("_any_filesystem")
def test_a_kill_at_any_step_and_again_while_recovering_ends_all_or_nothing(tmp_path):
    for number in count():
        project, changes, goal = tangle(tmp_path / str(number))
        killed = killed_at(number, project.restore, changes)
        if number % 2:
            killed_at(number % 7, restart, project)
        recovered = restart(project)
        assert recovered in (None, Recovered("a note", True, changes, ()))
        assert project.scan() == (goal if recovered else project.tree)
        if not killed:
            break
    assert number > 20
    forget(project.journal)
    assert restart(project) is None


@pytest.mark.usefixtures("_any_filesystem")
def test_a_full_disk_at_any_step_puts_everything_back(tmp_path):
    for number in count():
        project, changes, goal = tangle(tmp_path / str(number))
        with pytest.MonkeyPatch.context() as patch:
            fired = before_write(patch, number, no_space)
            try:
                project.restore(changes)
                message = ""
            except KnockonError as error:
                message = str(error)
        if not fired:
            break
        # Making a folder that is already there may fail harmlessly.
        assert "No space left on device" in message or not message
        assert project.scan() == (project.tree if message else goal)
        assert project.journal.exists() == (not message)
    assert project.scan() == goal


@pytest.mark.usefixtures("_any_filesystem")
@pytest.mark.parametrize("by_rename", [False, True])
@pytest.mark.parametrize("path", ["edited", "created", "deleted"])
def test_a_write_at_any_moment_of_an_undo_survives(tmp_path, path, by_rename):
    rename = os.rename
    for number in count():
        project = Project(tmp_path / str(number), {"edited": "old", "deleted": "deleted"})
        project.act({"edited": "new", "created": "created", "deleted": None})
        changes, expected = project.plan(1).changes, project.files()

        def intrude(root=project.root):
            (root / ("draft" if by_rename else path)).write_text("precious")
            if by_rename:
                rename(root / "draft", root / path)

        with pytest.MonkeyPatch.context() as patch:
            fired = before_write(patch, number, intrude)
            try:
                project.restore(changes)
                expected = {"edited": "old", "deleted": "deleted"}
            except StaleRestoreError:
                assert not project.journal.exists()
        if not fired:
            break
        assert project.files() == expected | {path: "precious"}


def test_recovery_leaves_what_someone_wrote_after_the_kill(tmp_path):
    for number in count():
        project = Project(tmp_path / str(number), {"a": "old a", "b": "old b"})
        project.act({"a": "new a", "b": "new b"})
        changes = project.plan(1).changes
        killed = killed_at(number, project.restore, changes)
        write(project.root, {"a": "precious"})
        recovered = restart(project)
        assert recovered in (None, Recovered("a note", True, changes[1:], ("a",)))
        assert project.files() == {"a": "precious", "b": "old b" if recovered else "new b"}
        if not killed:
            break
    write(project.root, {"b": "new b"})
    assert restart(project).left == ("a", "b")
    assert project.files()["b"] == "new b"


def test_recovery_reverses_what_it_cannot_finish(tmp_path):
    outcomes = set()
    for number in count():
        project, changes, goal = tangle(tmp_path / str(number))
        if not killed_at(number, project.restore, changes):
            break
        project.blobs.path(goal["swap"].blob).unlink()
        if recovered := restart(project):
            assert recovered.changes == (changes if recovered.completed else ())
            assert project.scan() == (goal if recovered.completed else project.tree)
            outcomes.add(recovered.completed)
    assert outcomes == {False, True}


def test_a_stale_plan_writes_nothing(tmp_path):
    project, changes, _ = tangle(tmp_path)
    (project.root / "x").chmod(0o700)
    tree = project.scan()
    with pytest.raises(StaleRestoreError) as caught:
        project.restore(changes)
    assert str(caught.value) == (
        "Did not undo: x has changed since the undo was planned. Nothing was changed. "
        "Run the undo again."
    )
    assert project.scan() == tree
    assert not project.journal.exists()


def test_nothing_is_written_through_a_parent_swapped_for_a_link(tmp_path):
    project = Project(tmp_path, {"d/f": "f"})
    project.act({"d/f": None})
    (project.root / "d").rename(tmp_path / "outside")
    (project.root / "d").symlink_to(tmp_path / "outside")
    with pytest.raises(StaleRestoreError, match="d is no longer a real folder"):
        project.restore(project.plan(1).changes)
    assert os.listdir(tmp_path / "outside") == []


@pytest.mark.parametrize(
    ("extra", "stays"),
    [("__pycache__/m.pyc", False), ("__pycache__/notes", True), (".git/HEAD", True)],
)
def test_a_new_folder_goes_only_if_nothing_but_bytecode_is_left(tmp_path, extra, stays):
    project = Project(tmp_path, {})
    project.act({"d/m.py": "", f"d/{extra}": "x"})
    project.restore(project.plan(1).changes)
    assert project.files() == {}
    assert (project.root / "d").exists() == (project.root / "d" / extra).exists() == stays


def test_a_file_does_not_replace_a_folder_that_holds_a_repository(tmp_path):
    project = Project(tmp_path, {"d": "file"})
    project.act({"d": None, "d/f": "f", "d/.git/HEAD": "x"})
    with pytest.raises(StaleRestoreError, match=r"d/\.git is in a folder that has to be replaced"):
        project.restore(project.plan(1).changes)
    assert project.scan() == project.tree


def test_a_hard_link_elsewhere_is_not_written_through(tmp_path):
    project = Project(tmp_path, {"f": "old"})
    project.act({"f": "new"})
    os.link(project.root / "f", tmp_path / "twin")
    project.undo(1)
    assert (project.files(), (tmp_path / "twin").read_text()) == ({"f": "old"}, "new")


def test_an_immediate_undo_of_equal_size_does_not_revive_stale_bytecode(tmp_path):
    project = Project(tmp_path, {"m.py": "x = 1"})
    project.act({"m.py": "x = 2"})
    compiled_at = int((project.root / "m.py").stat().st_mtime)
    project.undo(1)
    assert int((project.root / "m.py").stat().st_mtime) != compiled_at


def test_extended_attributes_are_kept(tmp_path):
    project = Project(tmp_path, {"f": "old"})
    project.act({"f": "new"})
    try:
        os.setxattr(project.root / "f", "user.colour", b"red")
    except OSError:
        pytest.skip("this filesystem has no extended attributes")
    project.undo(1)
    assert os.getxattr(project.root / "f", "user.colour") == b"red"


@as_root
def test_root_leaves_files_to_their_owner(tmp_path):
    project = Project(tmp_path, {"f": "old", "d/g": "g"})
    shutil.rmtree(project.root / "d")
    project.act({"f": "new"})
    os.chown(project.root, NOBODY, NOBODY)
    os.chown(project.root / "f", 1234, 1234)
    project.undo(1)
    owners = {path: (project.root / path).stat().st_uid for path in project.tree}
    assert owners == {"f": 1234, "d": NOBODY, "d/g": NOBODY}


def test_an_ordinary_user_can_undo_inside_read_only_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path.chmod(0o777)

    def work():
        if os.geteuid() == 0:
            os.setuid(NOBODY)
        project, changes, goal = tangle(tmp_path.relative_to(tmp_path))
        project.restore(changes)
        assert project.scan() == goal

    in_child(work)
    assert (tmp_path / "project/ro/edited").read_text() == "old"


def test_a_journal_has_only_the_fields_that_earlier_releases_can_read(tmp_path):
    change = Change(path="a", before=None, after=Entry(kind="file", blob="0" * 64, mode=0o644))
    journal = Journal(note="a1", token="t", changes=(change,), read_only={"reason_code": 0o555})
    file = tmp_path / "undo.journal"

    save(file, journal)

    (stored,) = json.loads(file.read_bytes()[1:])["changes"]
    assert list(stored["after"]) == ["kind", "blob", "mode", "size", "reason"]
    assert load(file) == (Phase.APPLYING, journal)
