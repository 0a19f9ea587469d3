from knockon.workspace.diff.unified import LineRange, changed_lines, unified
from tests.support.undoing import Project


def test_a_text_change_reads_as_it_does_in_git(tmp_path):
    project = Project(tmp_path, {"f": "a\nb\nc\nd\ne\nf\ng\nh\ni\nj"})
    changes = project.act({"f": "b\nc\nd\ne\nf\ng\nh\ni\nj\r\nk\n"})
    assert unified(changes, project.blobs) == (
        "diff --git a/f b/f\n--- a/f\n+++ b/f\n"
        "@@ -1,4 +1,3 @@\n-a\n b\n c\n d\n"
        "@@ -7,4 +6,5 @@\n g\n h\n i\n-j\n\\ No newline at end of file\n+j\\r\n+k\n"
    )
    assert changed_lines(changes[0], project.blobs) == (
        LineRange(range(1, 2), range(1, 1)),
        LineRange(range(10, 11), range(9, 11)),
    )


def test_changes_that_are_not_text_are_still_shown(tmp_path):
    project = Project(tmp_path, {"lost": "old", "run": "x"})
    lost = project.tree["lost"].blob
    (project.root / "run").chmod(0o755)
    (project.root / "link").symlink_to("run")
    changes = project.act({"d/bin": "\0", "lost": "new", "x.big": "1"})
    project.blobs.path(lost).unlink()
    assert unified(changes, project.blobs) == (
        "diff --git a/d/bin b/d/bin\nnew file mode 100644\n"
        "Binary files /dev/null and b/d/bin differ\n"
        "diff --git a/link b/link\nnew file mode 120000\n--- /dev/null\n+++ b/link\n"
        "@@ -0,0 +1 @@\n+run\n\\ No newline at end of file\n"
        "diff --git a/lost b/lost\n"
        f"The saved content {lost[:12]} is missing in Knockon's state folder.\n"
        "diff --git a/run b/run\nold mode 100644\nnew mode 100755\n"
        "diff --git a/x.big b/x.big\nx.big was created; its content was not saved (too large)\n"
    )
    assert {changed_lines(change, project.blobs) for change in changes} == {()}


def test_odd_bytes_are_escaped_and_a_cut_is_announced(tmp_path):
    project = Project(tmp_path, {})
    changes = project.act({"\udcff\n": b"\x1b[2J\xfe\n" * 100})
    assert unified(changes, project.blobs, limit_chars=110) == (
        "diff --git a/\\xff\\n b/\\xff\\n\nnew file mode 100644\n--- /dev/null\n+++ b/\\xff\\n\n"
        "@@ -0,0 +1,100 @@\n+\\x1b[2J\\xfe\n"
        "[The diff is cut here, at 110 characters: 1 of 1 paths are not shown in full.]\n"
    )
