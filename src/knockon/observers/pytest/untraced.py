"""Finds the tests that fail only because they were traced, as one that counts stack frames may."""

from collections.abc import Iterable, Sequence

from knockon.observers.pytest.runner import Runner, try_out
from knockon.schemas.observations import Sighting, TestKey, Trial, gist
from knockon.workspace.mirror.mirror import Mirror

_TURNS = (True, True, False, False, True, False, True, True, False, True, False)
"""Whether each run is traced. A test leaves at the first result that does not fit.

With the first retry there are six of each, which a test that fails by chance fits once in 4,096
times at most. They have no period, which a test that fails every other time would follow.
"""


class UntracedRetry:
    """Runs failed tests again, with and without the tracer.

    Passing alone is not enough: a test that depends on order, or on luck, does that too.
    """

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._real: set[TestKey] = set()
        """Those whose failure the tracer had no part in, until they next pass."""
        self._sensitive: set[tuple[str, str, str]] = set()
        """The tests that the tracer makes fail, each with the way that it does."""

    def note(self, failures: Iterable[Sighting], passed: Iterable[TestKey]) -> None:
        """Learn from tests that ran untraced, or that passed."""
        self._real.difference_update(passed)
        self._real.update((each.path, each.gist) for each in failures)

    async def caused_by_tracing(
        self, mirror: Mirror, failures: Iterable[Sighting]
    ) -> list[Sighting]:
        doubtful = [each for each in failures if (each.path, each.gist) not in self._real]
        passing = await self._those_showing(mirror, doubtful, "absent", Trial())
        cleared = [each for each in passing if _manner(each) in self._sensitive]
        suspects = [each for each in passing if each not in cleared]
        for is_traced in _TURNS:
            expected = "present" if is_traced else "absent"
            suspects = await self._those_showing(mirror, suspects, expected, Trial(trace=is_traced))
        cleared += suspects
        self._sensitive.update(map(_manner, cleared))
        self._real.update((each.path, each.gist) for each in doubtful if each not in cleared)
        return cleared

    async def _those_showing(
        self, mirror: Mirror, tests: Sequence[Sighting], presence: str, how: Trial
    ) -> list[Sighting]:
        answers = await try_out(self._runner, mirror, tests, how)
        pairs = zip(tests, answers, strict=True)
        return [test for test, answer in pairs if answer.presence == presence]


def _manner(failure: Sighting) -> tuple[str, str, str]:
    return (failure.path, failure.gist, gist(failure.message))
