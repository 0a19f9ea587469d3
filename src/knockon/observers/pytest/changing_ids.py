"""Finds the failing tests whose ids differ from run to run, as with a random parameter."""

import re
from collections.abc import Iterable

from knockon.observers.pytest.failures import symbol
from knockon.observers.pytest.runner import Runner
from knockon.schemas.observations import Sighting, TestKey
from knockon.workspace.mirror.mirror import Mirror

_WORD = re.compile(rb"\w+")


class ChangingIds:
    """Collects a failed case's file again, to see whether it comes back under the same id.

    If not, the runner knows that function's cases by their order from then on. No pattern could
    tell a random number from one that is read from a file, whose cases may be put in any order.
    """

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._steady: set[TestKey] = set()

    async def learn(self, mirror: Mirror, failures: Iterable[Sighting]) -> bool:
        """True if any has just been given another key, which outdates the run that it came from.

        Raises `KnockonError`.
        """
        numbered = self._runner.numbered
        cases = [
            each
            for each in failures
            if each.rule == "failed"
            and each.subject.endswith("]")
            and each.path in mirror.tree
            and (each.path, each.gist) not in self._steady
            and (each.path, each.symbol) not in numbered
        ]
        words = {path: set(_WORD.findall(mirror.read(path))) for path in {c.path for c in cases}}
        computed = [each for each in cases if not _words_of_id(each) <= words[each.path]]
        if not computed:
            return False
        suite = self._runner.suite(mirror)
        paths = sorted({each.path for each in computed})
        await self._runner.run(mirror, suite, {"list": True, "paths": paths})
        listed = suite.notes.names
        functions = {(path, symbol(name)) for (path, _), name in listed.items()}
        changed = functions & {
            (c.path, c.symbol) for c in computed if (c.path, c.gist) not in listed
        }
        self._steady.update((each.path, each.gist) for each in computed)
        numbered |= changed
        return bool(changed)


def _words_of_id(case: Sighting) -> set[bytes]:
    parameters = case.subject.removeprefix(case.path).partition("[")[2]
    return set(_WORD.findall(parameters.encode("utf-8", "replace")))
