"""The number of tests that passed, from what a runner prints that writes no report.

The tests have no names, so they are known by number. That is enough to notice that fewer run.
"""

import re
from collections.abc import Iterable

from knockon.observers.commands.model import MAX_TESTS
from knockon.schemas.observations import Observation, fingerprint

LIST_GO_TESTS = 'export GOFLAGS="$(go env GOFLAGS) -v"\n'
"""Goes before shell text that runs `go test`, which otherwise does not list what passed."""

_CARGO = re.compile(r"test result: ok\. (\d{1,9}) passed;")
_SUMMARIES = (
    r"Ran (\d{1,9}) tests? in [\d.]+s$",  # unittest, and so Django
    r"(?:=+ )?(\d{1,9}) passed(?:, \d+ \w+)* in [\d.]+s",  # pytest
    r"[#\N{INFORMATION SOURCE}] pass (\d{1,9})$",  # node --test
    r"Tests: +(?:\d+ \w+, )*(\d{1,9}) passed, \d+ total$",  # jest
    r" +Tests +(\d{1,9}) passed(?: \| \d+ [a-z ]+)* \(\d+\)$",  # vitest
    r" +(\d{1,9}) passing \(\d+\w+\)$",  # mocha
    r"(\d{1,9}) examples?, 0 failures(?:, (\d{1,9}) pending)?$",  # RSpec
    r"(?:\[\w+\] )?Tests run: (\d{1,9}), Failures: 0, Errors: 0, Skipped: (\d{1,9})$",  # Maven
)
"""Each gives a number of tests, and may then give how many of them were left out."""
_SUMMARY = re.compile("|".join(_SUMMARIES))
_UNITTEST_LEFT_OUT = re.compile(r"(?:skipped|expected failures)=(\d{1,9})")
_ONE_PASSED = re.compile(r" *--- PASS: | *\d+/\d+ Test +#\d+: .* Passed +[\d.]+ sec$")
"""Go and CTest."""
_TAP_PASSED = re.compile(r" *ok \d+\b(?!.*#\s*(?i:skip|todo))")
_TAP_PLAN = re.compile(r"1\.\.\d+$")


def counted_tests(lines: Iterable[str], name: str) -> Observation:
    """For a command that succeeded and printed these lines. Each of its tests is called `name`."""
    count, in_tap, is_tap, has_summary = 0, 0, False, False
    for line in lines:
        if found := _CARGO.match(line):  # With no tests, it has still built the crate.
            count += int(found[1])
        elif found := _SUMMARY.match(line):
            ran, *left_out = (int(figure) for figure in found.groups() if figure)
            count += ran - sum(left_out)
            has_summary = True
        elif line.startswith("OK ("):
            count -= sum(map(int, _UNITTEST_LEFT_OUT.findall(line)))
        elif _ONE_PASSED.match(line):
            count += 1
        elif _TAP_PASSED.match(line):
            in_tap += 1
        elif _TAP_PLAN.match(line):
            is_tap = True
    if is_tap and not has_summary:  # Node prints both.
        count += in_tap
    count = min(max(count, 0), MAX_TESTS)
    if not (count or has_summary):
        return Observation(status="complete")
    names = {("", fingerprint(f"test {number}")): name for number in range(count)}
    return Observation(
        status="complete",
        passed=frozenset(names),
        names=names,
        finished=True,
        measures=(("tests", count), ("passed", count)),
    )
