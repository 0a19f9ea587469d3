"""Large texts are merged and shown in little memory, with the results of small ones."""

import random
import tracemalloc

import pytest
from hypothesis import given

from knockon.workspace.diff import hunks, long_text
from knockon.workspace.diff.unified import unified
from tests.support.undoing import Project
from tests.workspace.test_merge import quick, repetitive_histories, reverse


@quick
@given(repetitive_histories())
def test_a_text_that_is_kept_in_blocks_merges_as_any_other(versions):
    versions[1] = versions[1].removesuffix(b"\n")
    expected = reverse(*versions)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(long_text, "_LONG_BYTES", 0)
        patch.setattr(long_text, "_BLOCK_BYTES", 4)
        patch.setattr(long_text, "_HUGE_LINE_BYTES", 6)
        patch.setattr(hunks, "_LINES_PER_ROUND", 5)
        assert reverse(*versions) == expected


def test_lines_whose_hashes_collide_are_not_taken_for_the_same(monkeypatch):
    monkeypatch.setattr(long_text, "_LONG_BYTES", 0)
    monkeypatch.setattr(long_text, "_BLOCK_BYTES", 1)
    monkeypatch.setattr(hunks, "hash", lambda line: hash(line.lower()), raising=False)
    old, new = map(long_text.split_lines, (b"1\na\nb\nc\n2\n", b"3\na\nB\nc\n4\n"))
    assert list(hunks.find_hunks(old, new)) == [(0, 1, 0, 1), (2, 3, 2, 3), (4, 5, 4, 5)]


@pytest.mark.parametrize(
    ("ours", "later"),
    [
        (range(5, 6), range(19_999, 20_000)),
        (range(5, 20_000, 400), range(200, 20_000, 400)),
        (range(19_000), range(19_999, 20_000)),
    ],
    ids=["far apart", "scattered", "nearly every line"],
)
def test_an_undo_and_its_diff_take_under_three_times_a_large_files_size(tmp_path, ours, later):
    def text(*edits):
        marks = (b"xyz" if any(n in edit for edit in edits) else b"abc" for n in range(20_000))
        return b"".join(b"%0144d,%s\n" % each for each in enumerate(marks))

    project = Project(tmp_path, {"data.csv": text()})
    project.act({"data.csv": text(ours)})
    project.act({"data.csv": text(ours, later)})
    tracemalloc.start()
    try:
        (change,) = project.plan(1).changes
        diff = unified([change], project.blobs)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert project.blobs.get(change.after.blob) == text(later)
    assert f"\n-{5:0144},xyz\n" in diff
    assert peak < 3 * change.before.size


def test_an_undo_in_one_huge_line_takes_under_five_times_its_size(tmp_path):
    line = random.Random(0).randbytes(2**20).hex().encode()
    project = Project(tmp_path, {"data.json": b"0\n%sa\n1\n2" % line})
    project.act({"data.json": b"0\n%sb\n1\n2" % line})
    project.act({"data.json": b"0\n%sb\n1\n3" % line})
    tracemalloc.start()
    try:
        (change,) = project.plan(1).changes
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert project.blobs.get(change.after.blob) == b"0\n%sa\n1\n3" % line
    assert peak < 5 * len(line)
