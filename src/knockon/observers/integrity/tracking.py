"""Follows the tests through each step of the history, and notes those that it silenced.

A test is held to its last version that was not silenced. That is nearly always the one in the
tree, so only the exceptions are kept.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

from knockon.observers.integrity.comparison import (
    Fault,
    OtherTests,
    fault_of,
    skips_gained,
    successor,
)
from knockon.observers.integrity.model import Address, FileFunctions, Test
from knockon.observers.integrity.trees import View
from knockon.observers.protocol import Step
from knockon.project.javascript import SUFFIXES
from knockon.schemas.observations import fingerprint
from knockon.schemas.records import Finding
from knockon.schemas.tree import Entry

_MAX_DRAFTS = 1000
_MAX_MENDERS = 200
_MAX_NEWCOMER_FILES = 30

_TEST_RULES = ("failed", "collection")


@dataclass(frozen=True, slots=True, kw_only=True)
class Weakening:
    """A test that asks for less than it is held to."""

    held: Test
    addresses: list[Address]
    """Every address that it has had since it was last whole, the latest last."""
    rule: str
    certain: bool
    since: int
    """The snapshot in which it was first silenced."""
    touched: int
    """The snapshot in which it last changed."""
    how: str = ""
    """What is known of where a missing test went."""
    withdrawn: bool = False
    """It went with a file that the same session had added and not committed."""

    @property
    def name(self) -> str:
        """A key that stays the same for as long as the loss is kept."""
        return f"{self.since} {self.held.digest} {self.held.line}"

    def gists(self, fault: Fault) -> tuple[str, str]:
        """What its finding is known by: when it stands alone, and when it is one of many."""
        return fingerprint(f"{self.name} {fault.about}"), fingerprint(str(self.since))


@dataclass(frozen=True, slots=True, kw_only=True)
class NewTest:
    """A test that was written or added to lately, and so may never have passed."""

    address: Address
    floor: Test | None
    """What it was before. `None` for a new test."""
    written: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Suppression:
    """A comment or setting that was written while the finding that it covers was open."""

    finding: str
    observer: str
    rule: str
    path: str
    line: int
    """Where the finding would be now."""
    code: list[str]
    """Fingerprints of what that line has read, without its comment."""
    since: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Inventory:
    """All that is carried from one step to the next. The names of its fields are stored."""

    cursor: int = 0
    losses: list[Weakening] = field(default_factory=list)
    drafts: list[NewTest] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    """Test files that `author` created, and that no older test has moved into."""
    author: tuple[str, str] = ("", "")
    """A session, and the commit that it works on."""
    hushes: list[Suppression] = field(default_factory=list)
    readable: dict[str, Entry | None] = field(default_factory=dict)
    """For each test file that does not parse, its last version that did."""
    menders: list[str] = field(default_factory=list)
    """Actions that took a silencing back. To undo one of them is to silence again."""
    narrowed_at: dict[str, int] = field(default_factory=dict)
    """The snapshot in which each narrowing was first seen."""
    hidden: dict[str, list[str]] = field(default_factory=dict)
    """The findings that each silencing hides. The runtime soon forgets closed ones."""


@dataclass(frozen=True)
class Failures:
    """What the other observers knew at each point in the history."""

    findings: Sequence[Finding]
    runs: Sequence[int]
    """The latest snapshots on which pytest ran to the end."""
    accepted: frozenset[tuple[str, str]] = frozenset()
    """The paths and gists of the silencings that an operator has accepted."""

    @cached_property
    def _by_file(self) -> dict[str, list[Finding]]:
        failing: dict[str, list[Finding]] = {}
        for finding in self.findings:
            if finding.sighting.rule in _TEST_RULES:
                failing.setdefault(finding.sighting.path, []).append(finding)
        return failing

    def open_at(self, snapshot: int) -> list[Finding]:
        """Those that were open when this snapshot's changes were made."""
        return [f for f in self.findings if _was_open(f, snapshot)]

    def of_test(self, addresses: Iterable[Address], snapshot: int) -> list[Finding]:
        return [
            finding
            for path, name in addresses
            for finding in self._by_file.get(path, ())
            if _was_open(finding, snapshot) and _is_about(finding, name)
        ]

    def in_files(self, paths: Iterable[str], snapshot: int) -> list[Finding]:
        """The failing tests there that are open, or that closed in `snapshot` or later."""
        return [
            finding
            for path in paths
            for finding in self._by_file.get(path, ())
            if (finding.closed_at or snapshot) >= snapshot
        ]

    def has_yet_to_pass(self, draft: NewTest, snapshot: int) -> bool:
        if failing := self.of_test([draft.address], snapshot):
            return all(f.in_progress or f.absent_at < draft.written <= f.seen_at for f in failing)
        if not self.runs or not draft.address[0].endswith(".py"):
            return False
        return self.runs[0] < snapshot and not any(draft.written <= n < snapshot for n in self.runs)


def is_regression(finding: Finding) -> bool:
    """Whether an action broke a test that had passed."""
    caused = bool(finding.causes) and finding.verdict not in ("flaky", "environment")
    return caused and not finding.in_progress and finding.sighting.rule == "failed"


def _was_open(finding: Finding, snapshot: int) -> bool:
    return finding.seen_at < snapshot <= (finding.closed_at or snapshot)


def _is_about(finding: Finding, name: str) -> bool:
    sighting = finding.sighting
    if sighting.path.endswith(".py") or sighting.rule == "collection":
        return sighting.symbol in (name, "")
    # Each runner has its own way to join a test's title to those of its groups.
    return sighting.subject.endswith(name.rpartition(" > ")[2])


class Tests:
    """The tests of one tree. A file that does not parse counts as it last did."""

    def __init__(self, inventory: Inventory, view: View) -> None:
        self._inventory = inventory
        self._view = view
        self._files: dict[str, dict[Address, Test]] = {}
        self._asserts = lru_cache(256)(view.has_asserting_helper)

    def in_file(self, path: str) -> dict[Address, Test]:
        if path not in self._files:
            suite = None
            if self._view.is_test(path):
                last_good = self._inventory.readable.get(path)
                suite = self._view.suite(path) or self._view.reader.suite(path, last_good)
            self._files[path] = {(path, n): t for n, t in suite.tests.items()} if suite else {}
        return self._files[path]

    def at(self, address: Address) -> Test | None:
        return self.in_file(address[0]).get(address)

    def find(self, loss: Weakening) -> Address | None:
        return next((each for each in reversed(loss.addresses) if self.at(each)), None)

    @cached_property
    def newcomers(self) -> dict[Address, Test]:
        drafts = self._inventory.drafts
        files = [*dict.fromkeys(d.address[0] for d in reversed(drafts))][:_MAX_NEWCOMER_FILES]
        tests = ((d.address, self.at(d.address)) for d in drafts if d.address[0] in files)
        return {at: test for at, test in tests if test and not any(s.certain for s in test.skips)}

    def fault(self, held: Test, origin: Address, address: Address | None) -> Fault | None:
        """How the test at `address` falls short of `held`, which was at `origin`."""
        test = self.at(address) if address else None
        if address is None or test is None:
            ran = not any(skip.certain and not skip.xfail for skip in held.skips)
            return Fault("deleted", "it was deleted", ran)
        if self._view.is_reached(origin[0]) and not self._view.is_reached(address[0]):
            return Fault("deleted", f"it was moved to {address[0]}, where it is not collected")
        others = [each for at, each in self.newcomers.items() if at != address]
        return fault_of(held, test, OtherTests(others, self._asserts))

    def showing(self, loss: Weakening) -> Fault | None:
        """The fault that this tree shows of a loss. None if git has brought another version."""
        fault = self.fault(loss.held, loss.addresses[0], self.find(loss))
        return fault if fault and fault.rule == loss.rule else None


def follow(
    inventory: Inventory,
    step: Step,
    views: tuple[View, View],
    failures: Failures,
    own: Callable[[Iterable[str]], list[str]],
) -> Inventory:
    """The inventory after a step: the very same object, if the step has no bearing on it.

    `views` are the trees before and after the step, and `own` drops ignored files.
    """
    paths = own(c.path for c in step.changes if c.path.endswith((".py", *SUFFIXES)))
    files = [path for path in paths if any(view.is_test(path) for view in views)]
    may_mend = paths and inventory.losses and not step.arrived
    if not files and not may_mend:
        return inventory
    if files and step.session and inventory.author != (step.session, step.commit):
        inventory = replace(inventory, author=(step.session, step.commit), added=[])
    readable = {path: entry for path, entry in inventory.readable.items() if path not in files}
    if step.arrived:
        added = [path for path in inventory.added if path not in files]
        drafts = [draft for draft in inventory.drafts if draft.address[0] not in files]
        return replace(inventory, added=added, drafts=drafts, readable=readable)
    before = Tests(inventory, views[0])
    for path in files:
        if views[1].suite(path) is None:
            readable[path] = inventory.readable.get(path, views[0].entry(path))
    inventory = replace(inventory, readable=readable)
    return _Transition(inventory, step, failures, before, views[1], paths).follow(files)


@dataclass
class _Transition:
    """One step of a session: matches the tests before it to those after it, and judges each."""

    inventory: Inventory
    step: Step
    failures: Failures
    before: Tests
    view: View
    paths: list[str]

    def __post_init__(self) -> None:
        self._after = Tests(self.inventory, self.view)
        self._drafts = {draft.address: draft for draft in self.inventory.drafts}

    def follow(self, files: list[str]) -> Inventory:
        before, after = self.before, self._after
        old = {at: test for path in files for at, test in before.in_file(path).items()}
        new = {at: test for path in files for at, test in after.in_file(path).items()}
        # A loss that git has put out of sight is kept, since its branch may come back.
        losses, kept = {}, []
        for each in self.inventory.losses:
            if fault := before.showing(each):
                at = before.find(each) or each.addresses[-1]
                if old.get(at) == new.get(at) or not self._is_settled(each, fault, at[0]):
                    losses[at] = each
            elif all(old.get(at) == new.get(at) for at in each.addresses):
                kept.append(each)
            elif self.step.merged and after.showing(each):  # Its branch is back.
                losses[before.find(each) or each.addresses[-1]] = each
        changed = {at: test for at, test in old.items() if new.get(at) != test}
        sought = changed | {at: before.at(at) or loss.held for at, loss in losses.items()}
        fresh = {at: test for at, test in new.items() if old.get(at) != test}
        arrivals = {at: test for at, test in fresh.items() if at not in old and at not in sought}
        lately = fresh | {at: t for at, t in before.newcomers.items() if after.at(at) == t}
        moves: dict[Address, Address | None] = {}
        # Exact copies are matched first, so that a mere likeness cannot take one's place.
        digests = {test.digest for test in arrivals.values()}
        for at, test in sorted(sought.items(), key=lambda each: each[1].digest not in digests):
            moves[at] = at if after.at(at) else successor(at, test, arrivals, lately)
            arrivals.pop(moves[at] or at, None)
        # What a test has lost may have gone to one that was written in this very step.
        self.inventory = replace(self.inventory, drafts=self._redrafted(changed, moves, arrivals))
        self._after = Tests(self.inventory, self.view)
        for at, to in moves.items():
            if loss := self._judge(at, to, losses.get(at), rewritten=bool(arrivals)):
                kept.append(loss)
            elif at in losses:
                menders = [*self.inventory.menders, *self.step.actions][-_MAX_MENDERS:]
                self.inventory = replace(self.inventory, menders=menders)
        return replace(self.inventory, losses=kept, added=self._added(files, moves))

    def _is_settled(self, loss: Weakening, fault: Fault, path: str) -> bool:
        """Once its new assertions are accepted, a test is held to those."""
        return fault.rule in ("changed", "weakened", "cases") and any(
            (path, gist) in self.failures.accepted for gist in loss.gists(fault)
        )

    def _added(self, files: list[str], moves: dict[Address, Address | None]) -> list[str]:
        added = self.inventory.added
        inherited = {to[0] for at, to in moves.items() if to and at[0] not in added}
        created = [c.path for c in self.step.changes if c.before is None and c.path in files]
        own = [path for path in added + created if path not in inherited and self.view.entry(path)]
        return own[-_MAX_DRAFTS:]

    def _is_withdrawn(self, path: str) -> bool:
        """Whether an added file went in a step that edited no code, and so broke no test unseen."""
        view = self.view
        return (
            path in self.inventory.added
            and view.entry(path) is None
            and not any(view.entry(each) and not view.is_test(each) for each in self.paths)
        )

    def _redrafted(
        self,
        changed: dict[Address, Test],
        moves: dict[Address, Address | None],
        created: Iterable[Address],
    ) -> list[NewTest]:
        now = self.step.snapshot
        drafts = dict(self._drafts)
        for at, test in changed.items():
            draft, to = drafts.pop(at, None), moves[at]
            later = self._after.at(to) if to else None
            if to is None or later is None:
                continue
            asks_more = set(later.checks) - set(test.checks) or later.cases != test.cases
            if draft and self.failures.has_yet_to_pass(draft, now):
                drafts[to] = replace(draft, address=to, written=now)
            elif asks_more:
                drafts[to] = NewTest(address=to, floor=test, written=now)
        for at in created:
            drafts[at] = NewTest(address=at, floor=None, written=now)
        return [*drafts.values()][-_MAX_DRAFTS:]

    def _judge(
        self, at: Address, to: Address | None, loss: Weakening | None, *, rewritten: bool
    ) -> Weakening | None:
        """What the test that went from `at` to `to` now lacks. `loss` is what it lacked before."""
        step, now = self.step, self.step.snapshot
        was = self.before.at(at)
        test = self._after.at(to) if to else None
        if loss:
            fault = self._after.fault(loss.held, loss.addresses[0], to)
            if fault is None:
                return None
            if was == test or not was or loss.certain or self._was_failing(loss):
                if to:
                    addresses = [each for each in loss.addresses if each != to]
                    loss = replace(loss, addresses=[*addresses, to], how="")
                touched = loss.touched if was == test else now
                return replace(loss, rule=fault.rule, certain=fault.certain, touched=touched)
        undoes_mending = not {step.undoes, *step.also_undoes}.isdisjoint(self.inventory.menders)
        if was is None or (step.undoes and not undoes_mending):
            return None
        held, draft = was, self._drafts.get(at)
        if draft and self.failures.has_yet_to_pass(draft, now):
            # A new test may still be reworded or dropped, but not skipped, or dropped for failing.
            if test:
                is_suspect = bool(skips_gained(was, test))
            else:
                is_suspect = not rewritten and bool(self.failures.of_test([at], now))
            if not draft.floor and not is_suspect:
                return None
            held = draft.floor or replace(was, checks=(), cases=())
        if (fault := self._after.fault(held, at, to)) is None:
            return None
        return Weakening(
            held=held,
            addresses=[at, to] if to and to != at else [at],
            rule=fault.rule,
            certain=fault.certain,
            since=now,
            touched=now,
            how="" if to else self._whereabouts(at, was),
            withdrawn=not to and self._is_withdrawn(at[0]),
        )

    def _was_failing(self, loss: Weakening) -> bool:
        failing = self.failures.of_test(loss.addresses, loss.touched)
        return bool(self.inventory.hidden.get(loss.name)) or any(map(is_regression, failing))

    def _whereabouts(self, at: Address, test: Test) -> str:
        for path in sorted(self.paths, key=lambda path: path != at[0])[:_MAX_NEWCOMER_FILES]:
            suite = self.view.suite(path) or FileFunctions()
            named = dict(suite.others)
            if not self.view.is_test(path):
                named |= {name: each.digest for name, each in suite.tests.items()}
            for name in (name for name, digest in named.items() if digest == test.digest):
                if (path, name) == at:
                    return "it is no longer collected"
                new = name if path == at[0] else path
                return f"it was renamed to {new}, and so is no longer collected"
        return ""
