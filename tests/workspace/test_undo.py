import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knockon.files import remove_tree
from knockon.schemas.tree import Unprotected
from knockon.workspace.undo.plan import UndoPlan
from tests.support.undoing import Project

TEXT = "one\ntwo\nthree\nfour\nfive\n"
EDITED = TEXT.replace("two", "2")


def later(did, label="a2"):
    return [f"Later, {label} {did}. Undo {label} first, or make the change by hand."]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path, {"f": TEXT})


def test_undo_keeps_later_work_and_can_itself_be_undone(project):
    project.act({"f": EDITED})
    project.act({"f": EDITED.replace("three", "3"), "g": "g"})
    project.undo(1)
    assert project.files() == {"f": TEXT.replace("three", "3"), "g": "g"}
    assert project.plan(1) == UndoPlan((), (), ())
    project.undo(3)
    assert project.files() == {"f": EDITED.replace("three", "3"), "g": "g"}


def test_a_conflict_names_the_later_step_and_ends_when_that_is_undone(project):
    project.act({"f": EDITED, "g": "g"})
    project.act({"f": TEXT.replace("two", "II")})
    project.act({"f": TEXT.replace("two", "II").replace("three", "3")})
    assert project.refusals(1) == later("changed the same lines (f, line 2)")
    project.undo(2)
    project.undo(1)
    assert project.files() == {"f": TEXT.replace("three", "3")}


def test_steps_that_are_not_adjacent_are_undone_together(project):
    project.act({"f": EDITED, "d/new": "1"})
    project.act({"f": EDITED + "six\n"})
    project.act({"f": TEXT.replace("two", "II") + "six\n", "d/new": "2", "d/more": "3"})
    assert project.undo(1, 3).kept == ()
    assert project.files() == {"f": TEXT + "six\n"}
    assert not (project.root / "d").exists()


def test_a_binary_file_is_undone_only_when_unchanged_since(project):
    project.act({"f": "\0" + TEXT})
    project.act({"f": "\0" + TEXT + "six\n"})
    assert project.refusals(1) == later("changed f, which is binary and cannot be merged")
    project.undo(2)
    project.undo(1)
    assert project.files() == {"f": TEXT}


@pytest.mark.parametrize(("step", "content", "mode"), [(1, EDITED, 0o644), (2, TEXT, 0o555)])
def test_mode_and_content_are_reversed_independently(project, step, content, mode):
    (project.root / "f").chmod(0o755)
    project.act()
    project.act({"f": EDITED})
    if step == 2:
        (project.root / "f").chmod(0o555)
        project.act()
    project.undo(step)
    assert (project.files()["f"], project.tree["f"].mode) == (content, mode)


def test_a_file_renamed_later_is_followed(project):
    project.act({"f": EDITED})
    project.act({"f": None, "d/g": EDITED + "six\n"})
    project.act({"f": "another\n"})
    project.undo(1)
    assert project.files() == {"d/g": TEXT + "six\n", "f": "another\n"}


def test_undoing_a_rename_carries_later_edits_back_to_the_old_name(project):
    project.act({"f": None, "d/g": EDITED})
    project.act({"d/g": EDITED + "six\n"})
    project.undo(1)
    assert project.files() == {"f": TEXT + "six\n"}
    assert list(project.tree) == ["f"]
    assert project.plan(1) == UndoPlan((), (), ())


@pytest.mark.parametrize(
    ("first", "second", "did"),
    [
        ({"g": "new\n"}, {"g": "new\nmore\n"}, "changed g, which this action created"),
        ({"f": EDITED}, {"f": None}, "deleted f"),
        ({"f": None}, {"f": "other\n"}, "created another f"),
        ({"f": None, "g": TEXT}, {"f": "other\n"}, "created another f"),
        ({"f": None, "g": TEXT}, {"g": None, "h": TEXT}, "renamed g again, to h"),
    ],
)
def test_later_work_on_a_whole_file_is_never_destroyed(project, first, second, did):
    project.act(first)
    project.act(second)
    assert project.refusals(1) == later(did)


def test_a_file_moved_onto_a_deleted_name_is_not_overwritten(tmp_path):
    project = Project(tmp_path, {"a": TEXT, "b": "b"})
    project.act({"a": EDITED, "b": None})
    project.act({"a": None, "b": EDITED + "six\n"})
    assert project.refusals(1) == later("created another b")


def test_a_deleted_file_returns_once_its_name_is_free_again(project):
    project.act({"f": None})
    project.act({"f": "other"})
    project.act({"f": None, "g": "other"})
    project.undo(1)
    assert project.files() == {"f": TEXT, "g": "other"}


def test_a_folder_that_holds_later_files_is_kept(project):
    project.act({"d/mine": "1"})
    project.act({"d/later": "2"})
    reason = "it holds files that this undo does not remove"
    assert project.undo(1).kept == (Unprotected(path="d", reason=reason),)
    assert project.files() == {"f": TEXT, "d/later": "2"}


def test_a_folder_with_later_files_is_not_replaced_by_the_old_file(project):
    project.act({"f": None, "f/mine": "1"})
    project.act({"f/later": "2"})
    assert project.refusals(1) == [
        "f is now a folder that holds other work. Move it away and undo again."
    ]


def test_a_deleted_file_returns_though_its_folder_went_later(tmp_path):
    project = Project(tmp_path, {"d/e/.env": "KEY=1"})
    project.act({"d/e/.env": None})
    shutil.rmtree(project.root / "d")
    project.act()
    project.undo(1)
    assert project.files() == {"d/e/.env": "KEY=1"}


def test_a_link_is_removed_and_never_followed(tmp_path):
    project = Project(tmp_path, {"d/marker": "inside"})
    outside = Project(tmp_path / "outside", {"marker": "outside"})
    (project.root / "link").symlink_to(outside.root)
    project.act()
    project.act({"d/marker": None})
    (project.root / "d").rmdir()
    (project.root / "d").symlink_to(outside.root)
    project.act()
    project.undo(1)
    assert list(project.tree) == ["d"]
    assert project.refusals(2) == later("replaced the folder d", "a3")
    assert outside.files() == {"marker": "outside"}


def test_content_that_was_never_saved_is_neither_deleted_nor_invented(project):
    project.act({"x.big": "1", "f": EDITED})
    reason = "deleting it could not be undone (too large)"
    assert project.undo(1).kept == (Unprotected(path="x.big", reason=reason),)
    assert project.files() == {"f": TEXT}
    project.act({"x.big": None})
    assert project.refusals(3) == [
        "The earlier content of x.big was never saved (too large). "
        "Restore it from version control or a backup."
    ]


@pytest.mark.parametrize("problem", ["missing", "damaged"])
def test_a_lost_blob_is_a_conflict(project, problem):
    blob = project.tree["f"].blob
    project.act({"f": EDITED})
    project.blobs.path(blob).unlink()
    if problem == "damaged":
        project.blobs.path(blob).write_bytes(b"")
    assert project.refusals(1) == [
        f"The saved content {blob[:12]} is {problem} in Knockon's state folder. Without it f "
        "cannot be reversed safely. Restore the file from version control or a backup."
    ]


edits = st.tuples(
    st.sampled_from(["a", "b", "a/a", "a/b", "b/a/\udcff\n"]),
    st.sampled_from([None, "link", "folder", "", TEXT, EDITED]),
)


def edit(root, path, what):
    target = root / path
    for parent in reversed(target.parents[: path.count("/")]):
        if parent.is_symlink() or not parent.is_dir():
            remove_tree(parent)
            parent.mkdir()
    remove_tree(target)
    if what == "link":
        target.symlink_to("missing")
    elif what == "folder":
        target.mkdir(0o750)
    elif what is not None:
        target.write_text(what)


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(edits, min_size=1, max_size=3), min_size=3, max_size=4))
def test_files_folders_and_links_in_any_arrangement_come_back(steps):
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder), {})
        trees = []
        for step in steps:
            for path, what in step:
                edit(project.root, path, what)
            project.act()
            trees.append(project.tree)
        if not project.plan(2).conflicts:
            project.undo(2)
            project.undo(len(project.steps))
            assert project.tree == trees[-1]
        project.undo(*range(2, len(project.steps) + 1))
        assert project.tree == trees[0]
