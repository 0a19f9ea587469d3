"""The number of tests that passed, from the summary of a runner that writes no report.

The tests have no names, so they are known by number. That is enough to notice that fewer run.
"""

import re
from collections.abc import Iterable

from knockon.observers.commands.model import MAX_TESTS
from knockon.schemas.observations import Observation, fingerprint

_CARGO = re.compile(r"test result: ok\. (\d{1,9}) passed;")
_OTHERS = (
    re.compile(r"Ran (\d{1,9}) tests? in [\d.]+s$"),  # unittest, and so Django
    re.compile(r"(?:=+ )?(\d{1,9}) passed(?:, \d+ \w+)* in [\d.]+s"),  # pytest
    re.compile(r"[#\N{INFORMATION SOURCE}] pass (\d{1,9})$"),  # node --test
)
_UNITTEST_LEFT_OUT = re.compile(r"(?:skipped|expected failures)=(\d{1,9})")


def counted_tests(lines: Iterable[str], name: str) -> Observation:
    """For a command that succeeded and printed these lines. Each of its tests is called `name`."""
    count, needs_tests = 0, False
    for line in lines:
        if found := _CARGO.match(line):  # With no tests, it has still built the crate.
            count += int(found[1])
        elif found := next(filter(None, (each.match(line) for each in _OTHERS)), None):
            count += int(found[1])
            needs_tests = True
        elif line.startswith("OK ("):
            count -= sum(map(int, _UNITTEST_LEFT_OUT.findall(line)))
    count = min(max(count, 0), MAX_TESTS)
    if not (count or needs_tests):
        return Observation(status="complete")
    names = {("", fingerprint(f"test {number}")): name for number in range(count)}
    return Observation(
        status="complete",
        passed=frozenset(names),
        names=names,
        finished=True,
        measures=(("tests", count), ("passed", count)),
    )
