from unicodedata import normalize

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knockon.adaptation.plans.scope import breach, breaches, covers, overlap
from knockon.schemas.plans import Contract


@pytest.mark.parametrize(
    ("pattern", "inside", "outside"),
    [
        ("src", "src/a/b.py", "src2/b.py"),
        ("./src/", "src/b.py", "lib/src/b.py"),
        ("src/**", "src/a/b.py", "lib/src/b.py"),
        ("src/*.py", "src/b.py", "src/a/b.py"),
        ("*.py", "src/a/b.py", "src/b.pyi"),
        ("setup.py", "setup.py", "lib/setup.py"),
        ("pages/[id].tsx", "pages/[id].tsx", "pages/home.tsx"),
        ("#notes*", "#notes 1.md", "notes.md"),
        ("my café/**", normalize("NFD", "my café/a.py"), "my cafe/a.py"),
        (normalize("NFD", "café"), "café/a.py", "cafe/a.py"),
    ],
)
def test_a_pattern_covers_its_files_and_no_others(pattern, inside, outside):
    assert covers([pattern], inside)
    assert not covers([pattern], outside)


def test_off_limits_wins_over_the_scope():
    contract = Contract(goal="g", scope=("src",), off_limits=("src/gen",), acceptance=("x",))

    assert breach(contract, "src/a.py") == ""
    assert breach(contract, "src/gen/a.py") == "is off limits"
    assert breach(contract, "a.py") == "is outside the plan's scope"
    assert breaches(contract, ["src/a.py", "a.py"]) == ["a.py"]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("src/a.py", "src/b.py"), ("src/**", "tests/**"), ("src", "src2"), ("*.py", "README.md")],
)
def test_unrelated_paths_do_not_overlap(ours, theirs):
    assert not overlap([ours], [theirs])


FILES = ["a.py", "src/a.py", "src/test_a.py", "src/pkg/a.py", "src/pkg/b.md", "tests/test_a.py"]
ENTRIES = st.sampled_from(
    [*FILES, ".", "src", "src/pkg", "src/**", "src/*/a.py", "*.py", "test_*", "**/b.md", "t*/*"]
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(ENTRIES, ENTRIES)
def test_entries_that_share_a_file_overlap(ours, theirs):
    shared = any(covers([ours], path) and covers([theirs], path) for path in FILES)

    assert overlap([ours], [theirs]) == overlap([theirs], [ours])
    assert overlap([ours], [theirs]) or not shared
