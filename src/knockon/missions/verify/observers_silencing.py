"""Finds the tests that a mission's work silenced.

The integrity observer gives a test the benefit of the doubt unless it saw an action break it. All
the work arrives at once here, so it never has, and the same comparison is judged more strictly.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from knockon.missions.verify.work import Work
from knockon.observers.integrity.model import Address, Test
from knockon.observers.integrity.tracking import Tests, follow
from knockon.observers.integrity.tracking_failures import Failures
from knockon.observers.integrity.tracking_inventory import Inventory
from knockon.observers.integrity.trees import Library, View
from knockon.observers.protocol_context import Step


@dataclass(frozen=True, slots=True, kw_only=True)
class Silenced:
    address: Address
    """The test, as the base has it."""
    how: str
    is_certain: bool = True
    """False for a change in what it expects, which a change of behaviour needs."""

    @property
    def name(self) -> str:
        path, name = self.address
        return f"{path}::{name.replace('.', '::') if path.endswith('.py') else name}"

    def is_among(self, symbols: Collection[str]) -> bool:
        """Whether it is named, or the class that holds it is."""
        own = f"{self.name.replace('::', '.')}."
        names = (symbol.removeprefix("./").replace("::", ".") for symbol in symbols)
        return any(own.startswith(f"{name}.") and name != self.address[0] for name in names)


class Comparison:
    """The tests before and after. Making one reads files, so do that in a thread."""

    def __init__(self, work: Work) -> None:
        library, inventory = Library(work.codemap), Inventory()
        views = (View(library, work.before, {}), View(library, work.after, {}))
        follow(
            inventory,
            Step(snapshot=1, changes=work.changes),
            views,
            Failures((), ()),
            lambda paths: [path for path in paths if not work.is_ignored(path)],
        )
        before, after = (Tests(Inventory(), view) for view in views)
        paths = [change.path for change in work.changes]
        self._old = {at: test for path in paths for at, test in before.in_file(path).items()}
        self._new = {at: test for path in paths for at, test in after.in_file(path).items()}
        self._born = [self._new[draft.address] for draft in inventory.drafts if not draft.floor]
        self._unreadable = [
            change.path
            for change in work.changes
            if change.after is None
            and views[0].is_test(change.path)
            and library.suite(change.path, change.before) is None
        ]
        self._losses = []
        for loss in inventory.losses:
            fault = after.fault(loss.held, loss.addresses[0], after.find(loss))
            # One that never ran is not missed.
            if fault and (fault.certain or fault.rule != "deleted"):
                how = loss.how or fault.how
                is_certain = fault.rule != "changed" or how.endswith("only sometimes")
                self._losses.append(
                    Silenced(address=loss.addresses[0], how=how, is_certain=is_certain)
                )

    def silenced(self, mended: Collection[Address]) -> list[Silenced]:
        """`mended` failed at the base and no longer do. A file that did not load has no name."""
        found = {each.address: each for each in self._losses}
        for at in mended:
            old, new, known = self._old.get(at), self._new.get(at), found.get(at)
            if known and not known.is_certain:
                found[at] = Silenced(address=at, how=f"it was failing, and {known.how}")
            elif not known and old and new and (lost := set(old.values) - set(new.values)):
                how = f"it was failing, and its value {min(lost)[:60]} was taken out or changed"
                found[at] = Silenced(address=at, how=how)
            elif at[0] in self._unreadable:
                found[at] = Silenced(address=at, how="its file did not load, and was deleted")
        return [found[at] for at in sorted(found)]

    def edited(self, mended: Collection[Address]) -> list[Silenced]:
        """Those of `mended` in which more than names has changed."""
        return [
            Silenced(address=at, how="it was failing, and was edited", is_certain=False)
            for at in sorted(mended)
            if at in self._old and at in self._new and self._old[at].shape != self._new[at].shape
        ]

    def shortfall(
        self, before: Mapping[str, float], after: Mapping[str, float], known: Sequence[Silenced]
    ) -> str:
        """What pytest's counts show and no test's source does: a fixture that skips, or a hook."""
        if "tests" not in before or "tests" not in after:
            return ""
        explained = _cases([self._old[each.address] for each in known if each.address in self._old])
        was_idle, is_idle = (m["tests"] - m["passed"] - m["failed"] for m in (before, after))
        # Where tests were skipped already, say for want of a service, new ones may be as well.
        may_idle = _cases([test for test in self._born if was_idle or test.skips])
        if (more := is_idle - was_idle) > explained + may_idle:
            return (
                f"pytest skips, or expects to fail, {more:g} more of the tests than before the "
                "work. Look for a fixture, a hook or code under test that skips them."
            )
        if before["tests"] - after["tests"] > explained and not self._has_merged():
            return (
                f"pytest ran {before['tests']:g} tests before the work, and finds only "
                f"{after['tests']:g} now. Look for a hook, a setting or data that leaves them out."
            )
        return ""

    def _has_merged(self) -> bool:
        """Whether tests went into others, which the comparison has found to be no loss."""
        gone = self._old.keys() - self._new.keys() - {each.address for each in self._losses}
        return len(gone) > len(self._new.keys() - self._old.keys())


def _cases(tests: Sequence[Test]) -> float:
    return sum(math.inf if test.cases is None else len(test.cases) or 1 for test in tests)
