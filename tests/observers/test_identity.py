from dataclasses import replace

import pytest

from knockon.observers.identity import answers_from, pair
from knockon.schemas.observations import Observation, Sighting, gist

ONE = Sighting(
    rule="F821",
    path="a.py",
    symbol="f",
    gist="g",
    source="s",
    subject="",
    message="m",
    severity="low",
)
TREE = {"a.py", "b.py"}


def presences(seen, wanted, status="complete", **fields):
    observation = Observation(status=status, sightings=tuple(seen), **fields)
    return [answer.presence for answer in answers_from(observation, wanted, TREE)]


def test_a_gist_ignores_positions_but_not_other_numbers():
    assert gist('"x" already defined on line 3') == gist('"x" already defined on line 30')
    assert gist("Line too long (101 > 100)") == gist("Line too long (120 > 100)")
    assert gist("{'start': 16253.570170232}") == gist("{'start': 16318.041724344}")
    assert gist("assert '/tmp/tmpzd6943ib'") == gist("assert '/tmp/tmprny_cymw'")
    assert gist("assert 1487.5 == 1") != gist("assert 1488.5 == 1")
    assert gist("Argument 1 is wrong") != gist("Argument 2 is wrong")


@pytest.mark.parametrize(
    ("now", "tree"),
    [
        (replace(ONE, line=9, source="edited"), TREE),
        (replace(ONE, symbol="renamed"), TREE),
        (replace(ONE, path="b.py"), TREE),
        (replace(ONE, path="b.py", gist="names the new module"), {"b.py"}),
    ],
)
def test_a_sighting_is_recognised_after_it_moves(now, tree):
    assert pair([ONE], [now], tree) == {0: 0}


@pytest.mark.parametrize(
    "now",
    [
        replace(ONE, rule="F401"),
        replace(ONE, gist="other"),
        replace(ONE, symbol="other", source="other"),
        replace(ONE, path="b.py", symbol="other"),
    ],
)
def test_a_different_problem_is_not_taken_for_an_old_one(now):
    assert pair([ONE], [now], TREE) == {}


def test_a_top_level_line_moves_to_another_file_only_if_its_own_is_gone():
    old = replace(ONE, symbol="")

    assert pair([old], [replace(old, path="b.py")], TREE) == {}
    assert pair([old], [replace(old, path="b.py")], {"b.py"}) == {0: 0}


def test_of_two_twins_the_one_on_a_new_line_is_the_new_one():
    assert pair([ONE], [replace(ONE, source="new"), ONE], TREE) == {1: 0}


def test_a_second_twin_is_present_only_when_both_are():
    second = replace(ONE, rank=2)

    assert presences([ONE, ONE], [second]) == ["present"]
    assert presences([ONE], [ONE, second]) == ["present", "absent"]
    assert presences([ONE, replace(ONE, symbol="elsewhere")], [second]) == ["absent"]


def test_one_sighting_does_not_answer_for_its_look_alike_too():
    assert presences([ONE], [ONE, replace(ONE, symbol="copy")]) == ["present", "absent"]


def test_only_a_run_that_covered_the_file_says_absent():
    assert presences([], [ONE]) == presences([], [ONE], "skipped") == ["absent"]
    assert presences([], [ONE], "partial") == presences([], [ONE], "unknown") == ["unknown"]
    assert presences([], [ONE], unchecked=frozenset({"a.py"})) == ["unknown"]
    assert presences([ONE], [ONE], "partial") == ["present"]


def test_a_sighting_survives_its_file_being_renamed_and_reformatted_at_once():
    moved = replace(ONE, path="b.py", source="reformatted")

    assert pair([ONE], [moved], {"b.py"}) == {0: 0}
    assert pair([ONE], [moved], TREE) == {}
