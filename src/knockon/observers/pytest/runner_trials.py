"""Runs a few chosen tests, and answers for each."""

import os
from collections.abc import Sequence
from dataclasses import replace

from knockon.errors import KnockonError
from knockon.observers.pytest.results import Suite
from knockon.observers.pytest.results_notes import names_behind
from knockon.observers.pytest.runner import Runner
from knockon.project.copy.withheld import ATTEMPT
from knockon.schemas.observations import Answer, Sighting, Trial
from knockon.workspace.mirror.mirror import Mirror


async def try_out(
    runner: Runner, mirror: Mirror, wanted: Sequence[Sighting], how: Trial
) -> list[Answer]:
    there = [sighting for sighting in wanted if sighting.path in mirror.tree]
    answers: dict[Sighting, Answer] = {}
    try:
        names = _names(there, how)
        while there:
            suite = runner.suite(mirror, limit_s=how.limit_s)
            await runner.run(mirror, suite, _wishes(mirror, there, how) | {"names": names})
            answers = {s: _with_detail(_answer(suite, s), suite, s, mirror, how) for s in there}
            # A plugin may call a test something other than the function that it comes from.
            if not any(answers[s].missing and s.path in names for s in there):
                break
            names = {}
    except KnockonError as error:
        answers = dict.fromkeys(there, Answer(presence="unknown", note=str(error)))
    return [answers.get(sighting) or _without_file(sighting) for sighting in wanted]


def _names(wanted: Sequence[Sighting], how: Trial) -> dict[str, list[str]]:
    """For each file in which only some tests need to be made, the names that make them."""
    if how.after or any(sighting.rule != "failed" for sighting in wanted):
        return {}
    symbols: dict[str, list[str]] = {}
    for sighting in wanted:
        symbols.setdefault(sighting.path, []).append(sighting.symbol)
    return {path: names for path, found in symbols.items() if (names := names_behind(found))}


def _wishes(mirror: Mirror, wanted: Sequence[Sighting], how: Trial) -> dict[str, object]:
    tests = {(sighting.path, sighting.gist) for sighting in wanted if sighting.rule == "failed"}
    after = {(test.path, test.gist) for test in how.after if test.path in mirror.tree} - tests
    return {
        "paths": sorted({*map(_reach, wanted), *(path for path, _ in after)}),
        "only": list(tests | after),
        "after": list(after),
        "repeats": how.repeats,
        "trace": how.trace,
    }


def _without_file(sighting: Sighting) -> Answer:
    if sighting.rule == "collection":
        return Answer(presence="absent")
    return Answer(presence="unknown", missing=True, note=f"{sighting.path} is not there")


def _with_detail(
    answer: Answer, suite: Suite, wanted: Sighting, mirror: Mirror, how: Trial
) -> Answer:
    key = (wanted.path, wanted.gist)
    first = {"present": "failed", "absent": "passed", "unknown": "skipped"}[answer.presence]
    later = suite.repeats.get(key, ())
    reached = suite.notes.reached_by(key) if how.trace else None
    return replace(
        answer,
        runs=1 + len(later),
        mixed=any(outcome != first for outcome in later),
        reached=reached and frozenset(place for place in reached if place[0] in mirror.tree),
    )


def _reach(sighting: Sighting) -> str:
    """What to collect: a `conftest.py` may fail only when its hooks meet the tests below it."""
    folder, name = os.path.split(sighting.path)
    return folder if name == "conftest.py" else sighting.path


def _answer(suite: Suite, wanted: Sighting) -> Answer:
    key = (wanted.path, wanted.gist)
    of_file = wanted.rule == "collection"
    if seen := suite.uncollected.get(wanted.path) if of_file else suite.failed.get(key):
        attempts = (line for line in seen.detail.splitlines() if line.startswith(ATTEMPT))
        return Answer(presence="present", note=seen.message, clues=tuple(attempts))
    if not of_file and key in suite.passed:
        return Answer(presence="absent")
    if not of_file and (key in suite.not_run or key in suite.deselected):
        return Answer(presence="unknown", note="It was skipped, deselected or expected to fail")
    if obstacle := suite.obstacle_to(wanted.path) or suite.shortfall:
        return Answer(presence="unknown", note=obstacle)
    if of_file:
        return Answer(presence="absent")
    return Answer(presence="unknown", missing=True, note=f"{wanted.path} has no such test")
