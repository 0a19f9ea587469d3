"""Tells which tests a reviewed plan gives up, by naming them in a step's `symbols`."""

from collections.abc import Collection, Sequence

from knockon.codemap.modules import is_test
from knockon.missions.verify.work import Work
from knockon.observers.integrity.edits import id_of, tests_in
from knockon.observers.integrity.trees import SuiteReader, View


class GivenUp:
    """The tests that the work may change or drop without anybody being asked."""

    def __init__(self, work: Work, symbols: Collection[str]) -> None:
        self._after = View(SuiteReader(work.codemap), work.after, {})
        # A file's name alone would give up tests that the reviewer never saw named.
        self._symbols = [each.removeprefix("./") for each in symbols if "::" in each]

    def has_any(self) -> bool:
        return any(is_test(symbol.partition("::")[0]) for symbol in self._symbols)

    def has_all(self, tests: Sequence[str]) -> bool:
        """Whether there are some, and each is named, or the class that holds it is."""
        names = tuple(map(_dotted, self._symbols))
        return bool(tests) and all(_dotted(test).startswith(names) for test in tests)

    def deselected_by(self, prefix: str) -> list[str]:
        """The tests that `--deselect PREFIX` leaves out, wholly or in some cases. Reads a file."""
        prefix, has_case, _ = prefix.removeprefix("./").partition("[")
        tests = map(id_of, tests_in(self._after, [prefix.partition("::")[0]]))
        if has_case:
            return [test for test in tests if test == prefix]
        return [test for test in tests if test.startswith(prefix)]


def _dotted(test: str) -> str:
    return f"{test.replace('::', '.')}."
