"""Narrowing a proved action to its guilty hunks."""

import asyncio
import random

import pytest

from knockon.causation.narrowing import fewest
from tests.support.hunks import CALC, TOUCHED, module, places


def search(count, passes, words=()):
    asked = set()

    async def ask(hunks):
        asked.add(hunks)
        return passes(hunks)

    return asyncio.run(fewest(words or [frozenset()] * count, ask)), len(asked)


@pytest.mark.parametrize(("guilty", "most_runs"), [({0}, 1), ({39}, 10), ({3, 17, 30}, 25)])
def test_the_guilty_among_forty_hunks_are_found_in_few_runs(guilty, most_runs):
    found, runs = search(40, guilty.issubset)

    assert found == guilty
    assert runs <= most_runs


def test_innocent_hunks_that_only_work_together_are_not_named():
    for seed in range(200):
        first, second, *rename = random.Random(seed).sample(range(12), 5)
        guilty = {first, second} if seed % 2 else {first}
        words = [frozenset(["name"] if hunk in rename else []) for hunk in range(12)]

        def passes(taken, guilty=guilty, rename=rename):
            return guilty <= taken and len(taken.intersection(rename)) in (0, 3)

        assert search(12, passes, words)[0] == guilty


def test_nothing_is_named_if_no_removal_passes():
    assert search(5, lambda taken: False)[0] is None


def test_each_failure_gets_its_own_hunks_which_follow_their_lines(watch):
    project = watch(CALC, only=["pytest"])
    project.wait()
    spoiled = module(TOUCHED, f2="    x = 0\n    return x + 2\n", f7="    return x + 7\n")
    project.edit({"calc.py": spoiled, "rate.txt": None, "new/notes.txt": "new\n"})
    wrote = spoiled.splitlines().index("    x = 0") + 1
    gap = spoiled.splitlines().index("    return x + 7") + 1

    assert places(project) == {
        "test_f2": [("calc.py", wrote, (wrote,))],
        "test_f7": [("calc.py", gap, ())],
        "test_rate": [("rate.txt", 1, ())],
    }
    mechanisms = [each["causes"][0]["mechanism"] for each in project.findings()]
    assert "changed `f7` in calc.py, which test_calc.py imports" in mechanisms

    project.edit({"calc.py": "# One.\n# Two.\n" + spoiled})

    assert places(project)["test_f2"] == [("calc.py", wrote + 2, (wrote + 2,))]


def test_a_line_that_was_reformatted_since_is_still_named(watch):
    project = watch(CALC, only=["pytest"])
    project.wait()
    spoiled = module(TOUCHED, f2="    x=0\n    return x + 2\n")
    project.edit({"calc.py": spoiled})
    project.replace("calc.py", "x=0", "x = 0")
    line = spoiled.splitlines().index("    x=0") + 1

    assert places(project) == {"test_f2": [("calc.py", line, (line,))]}
