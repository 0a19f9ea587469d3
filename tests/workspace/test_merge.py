import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knockon.workspace.diff.long_text import split_lines
from knockon.workspace.undo.merge import Clash, reverse_edit

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def reverse(*versions, step=1):
    later = [(f"a{n}", version) for n, version in enumerate(versions) if n > step]
    return reverse_edit(versions[step - 1], versions[step], later)


def text(words):
    """One line per word. `_` is a blank line and `>` an indent."""
    lines = (word.replace("_", "").replace(">", "    ") + "\n" for word in words.split())
    return "".join(lines).encode()


@pytest.mark.parametrize(
    ("versions", "expected"),
    [
        (["a b c", "a B c", "a B C"], "a b C"),
        (["a b c", "a B c", "a x B y c"], "a x b y c"),
        (["a b c", "a B c", "B"], "b"),
        (["a b c", "a c", "A c", "A C"], "A b C"),
        (["a b c d", "a c d", "c d", "d"], "b d"),
        (["a c", "a b c", "a b x c"], "a x c"),
        (["a b c", "a B c", "a X c", "a X C", "a B C"], "a b C"),
        (["a b c", "a B c", "a c", "a", "a B"], "a b"),
        (["a b c", "a B c", "a b c", "a b C"], "a b C"),
        (["a _ c", "a _ b _ c", "a _ b _ n _ c"], "a _ n _ c"),
        (["a _ c _ d", "a _ b _ c _ d", "a _ b _ d"], "a _ d"),
        (["f >pass _ h", "f >pass _ g >pass _ h", "f >x _ g >pass _ h"], "f >x _ h"),
        (["f >x", "F >x", "F >y >x"], "f >y >x"),
        (["a b c d e", "a B c d e", "e a B c d"], "e a b c d"),
    ],
)
def test_later_work_is_kept_even_on_the_next_line(versions, expected):
    assert reverse(*map(text, versions)) == text(expected)


@pytest.mark.parametrize(
    "versions",
    [
        ["a b c", "a B c", "a X c"],
        ["a b c", "a B c", "a c"],
        ["a b c", "a c", "a x c"],
        ["a d", "a b c d", "a b x c d"],
        ["a x c", "a x x c", "a y x c"],
        ["a x c", "a x x c", "a x y x c"],
        ["a w c", "a x c", "a x x c"],
        ["f >pass _ h", "f >pass _ g >pass _ h", "f >pass _ g >x _ h"],
        ["f >x _ h", "f >x _ g >y _ h", "f >x _ g >y >z _ h"],
        ["f >x _ h", "f >x _ g >y _ h", "f >x _ g >y _ >z _ h"],
        ["f >x } _ h", "f >x } _ g >y } _ h", "f >x } _ g >y >z } _ h"],
        ["a b c d", "a n b c d", "a b c d n"],
        ["a b c d e", "a B c d e", "a c d e B"],
        ["a b c d", "a b } c d", "a p q r } s t d"],
    ],
)
def test_later_work_that_cannot_be_separated_is_a_clash(versions):
    clash = reverse(*map(text, versions))
    assert isinstance(clash, Clash)
    assert clash.label == "a2"


def test_a_deleted_line_is_not_guessed_into_a_gap_that_later_work_refilled():
    versions = ["a b c d", "a c d", "a d", "a x d"]
    assert reverse(*map(text, versions)) == Clash("inside", "a3", range(2, 3))


def test_a_clash_names_the_step_at_fault_and_todays_line_numbers():
    versions = ["a b c", "a B c", "A B c", "A X Y c", "n A X Y c"]
    assert reverse(*map(text, versions)) == Clash("changed", "a3", range(3, 5))


@pytest.mark.parametrize(
    ("before", "after", "now", "expected"),
    [
        (b"a\r\nb\nc\r\n", b"a\r\nB\r\nc\r\n", b"a\r\nB\r\nC\n", b"a\r\nb\nC\n"),
        (b"a\r\nb\r\n", b"a\nb\n", b"a\nb\nc\n", b"a\r\nb\r\nc\n"),
        (b"\xef\xbb\xbfa\n\xff\n", b"a\n\xff\n", b"a\n\xfe\n", b"\xef\xbb\xbfa\n\xfe\n"),
        (b"a\nb", b"a\nB\n", b"a\nB\nc\n", b"a\nb\nc\n"),
        (b"a\nb", b"a\nB", b"a\nB\nc", b"a\nb\nc"),
        (b"a\r\nb", b"a\r\nB", b"A\r\nB", b"A\r\nb"),
        (b"a\nb", b"a\nb\n", b"A\nb\n", b"A\nb"),
        (b"a\nb\n", b"a\nb", b"A\nb", b"A\nb\n"),
        (b"a\nb", b"A\nb", b"A\nb\n", b"a\nb\n"),
    ],
)
def test_endings_and_encodings_come_back_byte_for_byte(before, after, now, expected):
    assert reverse(before, after, now) == expected


@quick
@given(st.data())
def test_edits_to_disjoint_lines_can_be_undone_in_any_order(data):
    count = data.draw(st.integers(2, 7))
    ending = st.sampled_from([b"\n", b"\r\n"])
    old = [b"old %d" % slot + data.draw(ending) for slot in range(count)]
    new = [
        b"".join(b"new %d %d\xff" % (slot, n) + data.draw(ending) for n in range(size))
        for slot, size in enumerate(data.draw(st.tuples(*[st.integers(1, 3)] * count)))
    ]
    order = data.draw(st.permutations(range(count)))
    slots = list(old)
    versions = [b"".join(slots)]
    for slot in order:
        slots[slot] = new[slot]
        versions.append(b"".join(slots))
    for slot in data.draw(st.permutations(order)):
        slots[slot] = old[slot]
        versions.append(reverse(*versions, step=order.index(slot) + 1))
        assert versions[-1] == b"".join(slots)


@st.composite
def repetitive_histories(draw):
    common = st.sampled_from([b"\n", b"    pass\n", b"}\n", b"x\r\n", None, None])
    versions, lines = [], []
    for step in range(draw(st.integers(3, 6))):
        start = draw(st.integers(0, len(lines)))
        written = draw(st.lists(common, max_size=4 if step else 14))
        lines[start : start + draw(st.integers(0, 2))] = [
            line or b"step %d line %d\n" % (step, n) for n, line in enumerate(written)
        ]
        versions.append(b"".join(lines))
    return versions


@quick
@given(repetitive_histories())
def test_a_merge_keeps_every_later_line_and_none_of_the_undone_ones(versions):
    def marked(content, *steps):
        marks = tuple(b"step %d " % step for step in steps)
        return [line for line in split_lines(content) if line.startswith(marks)]

    merged = reverse(*versions)
    if not isinstance(merged, Clash):
        assert marked(merged, 2, 3, 4, 5) == marked(versions[-1], 2, 3, 4, 5)
        assert marked(merged, 1) == []
        removed = set(marked(versions[0], 0)) - set(marked(versions[1], 0))
        assert set(marked(merged, 0)) == removed | set(marked(versions[-1], 0))


@quick
@given(repetitive_histories())
def test_an_edit_and_its_undo_leave_no_trace_on_an_earlier_undo(versions):
    assert reverse(*versions, b"detour\n", versions[-1]) == reverse(*versions)


@pytest.mark.parametrize("distinct", [2, 50_000])
def test_a_huge_file_merges_or_clashes_however_repetitive_it_is(distinct):
    chance = random.Random(0)
    lines = [b"%d\n" % chance.randrange(distinct) for _ in range(50_000)]
    body, shuffled = b"".join(lines), b"".join(chance.sample(lines, len(lines)))
    assert reverse(b"a\n" + body, b"A\n" + body, b"A\n" + shuffled) == b"a\n" + shuffled
    rewritten = body.replace(b"\n", b"!\n")
    assert isinstance(reverse(shuffled + b"0\n", body, rewritten), Clash)
