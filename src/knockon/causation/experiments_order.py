"""Tests whose result depends on the tests that run before them."""

from collections.abc import Sequence

from knockon.causation.experiments import Experiments, FlakyError
from knockon.schemas.observations import TestRef


async def fails_after_others(
    lab: Experiments, earlier: Sequence[TestRef], hint: Sequence[TestRef]
) -> bool:
    """For a test that passes by itself. If so, `lab` runs the fewest of them first from now on."""
    last = lab.window.last
    if hint:
        lab.after = tuple(hint)
        if await lab.ask(last) == "fails":
            return True
        lab.after = ()
    neighbours = [test for test in earlier if test.path == lab.sighting.path]
    for tests in dict.fromkeys(filter(None, (tuple(neighbours), tuple(earlier)))):
        if await lab.glance(last, tests):
            lab.after = await _fewest(lab, tests)
            if await lab.ask(last) != "fails":
                raise FlakyError
            return True
    return False


async def passed_after_others(lab: Experiments, earlier: Sequence[TestRef]) -> bool:
    """For a test that fails by itself on the last good tree. If so, `lab` runs them all first."""
    if not earlier or await lab.glance(0, earlier):
        return False
    lab.after = tuple(earlier)
    return True


async def _fewest(lab: Experiments, tests: tuple[TestRef, ...]) -> tuple[TestRef, ...]:
    while len(tests) > 1:
        middle = len(tests) // 2
        for half in (tests[middle:], tests[:middle]):
            if await lab.glance(lab.window.last, half):
                tests = half
                break
        else:
            break
    return tests
