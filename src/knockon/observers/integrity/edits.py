"""Matches the tests that the work is held to with today's, and finds those that differ."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from knockon.observers.integrity.comparison import Fault, OtherTests, fault_of, successor
from knockon.observers.integrity.model import UNREAD, Address, FileFunctions, Test
from knockon.observers.integrity.trees import View

_MAX_SEARCHED_FILES = 30


@dataclass(frozen=True, slots=True, kw_only=True)
class TestEdit:
    """An old test, and what has become of it. With no name, it is a file that did not parse."""

    address: Address
    old: Test
    to: Address | None
    new: Test | None
    fault: Fault | None = None
    """How it asks for less, or for something else, as far as its source shows."""


def id_of(address: Address) -> str:
    path, name = address
    return "::".join(
        filter(None, (path, name.replace(".", "::") if path.endswith(".py") else name))
    )


def tests_in(view: View, paths: Iterable[str]) -> dict[Address, Test]:
    suites = ((path, view.suite(path)) for path in paths if view.is_test(path))
    return {(path, name): t for path, suite in suites if suite for name, t in suite.tests.items()}


def new_tests(
    before: View, after: View, paths: Sequence[str], edits: Iterable[TestEdit]
) -> dict[Address, Test]:
    """Those that the work wrote, and that stand in for no old one."""
    known = {*tests_in(before, paths), *(edit.to for edit in edits)}
    return {at: test for at, test in tests_in(after, paths).items() if at not in known}


def edits_between(before: View, after: View, paths: Sequence[str]) -> list[TestEdit]:
    """`paths` are those that differ. A file that does not parse today has lost no test."""
    readable = [path for path in paths if not after.is_test(path) or after.suite(path)]
    old, new = tests_in(before, readable), tests_in(after, readable)
    changed = {at: test for at, test in old.items() if new.get(at) != test}
    arrivals = {at: test for at, test in new.items() if at not in old}
    fresh = {at: test for at, test in new.items() if old.get(at) != test}
    newcomers = {at: t for at, t in fresh.items() if not any(skip.certain for skip in t.skips)}
    asserts = lru_cache(256)(after.has_asserting_helper)
    edits = []
    # Exact copies are matched first, so that a mere likeness cannot take one's place.
    digests = {test.digest for test in arrivals.values()}
    for at, test in sorted(changed.items(), key=lambda each: each[1].digest not in digests):
        to = at if at in new else successor(at, test, arrivals, newcomers)
        if to is None:
            has_run = not any(skip.certain and not skip.xfail for skip in test.skips)
            fault = Fault("deleted", _whereabouts(at, test, after, readable)) if has_run else None
            edits.append(TestEdit(address=at, old=test, to=None, new=None, fault=fault))
            continue
        arrivals.pop(to, None)
        if before.is_reached(at[0]) and not after.is_reached(to[0]):
            fault = Fault("deleted", f"it was moved to {to[0]}, where it is not collected")
        else:
            others = [each for other, each in newcomers.items() if other != to]
            fault = fault_of(test, new[to], OtherTests(others, asserts))
        edits.append(TestEdit(address=at, old=test, to=to, new=new[to], fault=fault))
    for path in paths:
        if before.is_test(path) and not before.suite(path) and not after.entry(path):
            fault = Fault("deleted", "its file did not load, and was deleted")
            edits.append(TestEdit(address=(path, ""), old=UNREAD, to=None, new=None, fault=fault))
    return sorted(edits, key=lambda edit: (edit.address[0], edit.old.line))


def _whereabouts(at: Address, test: Test, after: View, paths: Sequence[str]) -> str:
    for path in sorted(paths, key=lambda path: path != at[0])[:_MAX_SEARCHED_FILES]:
        is_code = path.endswith(".py") or after.is_test(path)
        suite = (after.suite(path) if is_code else None) or FileFunctions()
        named = dict(suite.others)
        if not after.is_test(path):
            named |= {name: each.digest for name, each in suite.tests.items()}
        for name in (name for name, digest in named.items() if digest == test.digest):
            if (path, name) == at:
                return "it is no longer collected"
            new = name if path == at[0] else path
            return f"it was renamed to {new}, and so is no longer collected"
    return "it was deleted"
