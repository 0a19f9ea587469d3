"""Follows the tests through one step of the history, and notes those that it silenced.

What the other observers knew of the tests at each point in the history. Pure.

What the tests are held to.

A test is held to its last version that was not silenced. That is nearly always the one in the
tree, so only the exceptions are kept.
"""

import contextlib
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from knockon.observers.integrity.comparison import (
    Fault,
    Surroundings,
    fault_of,
    skips_gained,
    successor,
)
from knockon.observers.integrity.model import Address, Test
from knockon.observers.integrity.trees import View
from knockon.observers.protocol import Step
from knockon.project.javascript import SUFFIXES
from knockon.schemas.events import decode_all, encode_all
from knockon.schemas.observations import fingerprint
from knockon.schemas.records import Finding
from knockon.schemas.tree import Entry

MAX_DRAFTS = 1000
_MAX_MENDERS = 200
_MAX_NEWCOMER_FILES = 30

_TEST_RULES = ("failed", "collection")


@dataclass(slots=True, kw_only=True)
class Loss:
    """A test that asks for less than it is held to."""

    held: Test
    addresses: list[Address]
    """Every place that it has had since it was last whole, the latest last."""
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


@dataclass(slots=True, kw_only=True)
class Draft:
    """A test that was written or added to lately, and so may never have passed."""

    address: Address
    floor: Test | None
    """What it was before. `None` for a new test."""
    written: int


@dataclass(slots=True, kw_only=True)
class Hush:
    """A suppression that was written while the finding that it covers was open."""

    finding: str
    observer: str
    rule: str
    path: str
    line: int
    """Where the finding would be now."""
    code: list[str]
    """Fingerprints of what that line has read, without its comment."""
    since: int


@dataclass(slots=True, kw_only=True)
class Inventory:
    cursor: int = 0
    losses: list[Loss] = field(default_factory=list)
    drafts: list[Draft] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    """Test files that `author` created, and that no older test has moved into."""
    author: tuple[str, str] = ("", "")
    """A session, and the commit that it works on."""
    hushes: list[Hush] = field(default_factory=list)
    readable: dict[str, Entry | None] = field(default_factory=dict)
    """For each test file that does not parse, its last version that did."""
    menders: list[str] = field(default_factory=list)
    """Actions that took a silencing back. To undo one of them is to silence again."""
    narrowed_at: dict[str, int] = field(default_factory=dict)
    """The snapshot in which each narrowing was first seen."""
    hidden: dict[str, list[str]] = field(default_factory=dict)
    """The findings that each silencing hides. The runtime soon forgets closed ones."""


def load(file: Path) -> Inventory:
    """An empty one if it was lost: it is then worked out again from the history."""
    try:
        return decode_all(Inventory, file.read_bytes())
    except (OSError, ValueError):
        return Inventory()


def save(file: Path, inventory: Inventory) -> None:
    with contextlib.suppress(OSError):
        file.with_suffix(".new").write_bytes(encode_all(Inventory, inventory))
        os.replace(file.with_suffix(".new"), file)


@dataclass(frozen=True)
class Failures:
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

    def has_yet_to_pass(self, draft: Draft, snapshot: int) -> bool:
        if failing := self.of_test([draft.address], snapshot):
            return all(f.in_progress or f.absent_at < draft.written <= f.seen_at for f in failing)
        is_run = bool(self.runs) and draft.address[0].endswith(".py")
        return (
            is_run
            and not any(draft.written <= run < snapshot for run in self.runs)
            and (self.runs[0] < snapshot)
        )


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
        self._readable = dict(inventory.readable)
        self._files: dict[str, dict[Address, Test]] = {}
        self._asserts = view.helper_test()

    def in_file(self, path: str) -> dict[Address, Test]:
        if path not in self._files:
            library, suite = self._view.library, None
            if self._view.is_test(path):
                suite = library.suite(path, self._view.entry(path))
                suite = suite or library.suite(path, self._readable.get(path))
            self._files[path] = {(path, n): t for n, t in suite.tests.items()} if suite else {}
        return self._files[path]

    def at(self, address: Address) -> Test | None:
        return self.in_file(address[0]).get(address)

    def find(self, loss: Loss) -> Address | None:
        return next((each for each in reversed(loss.addresses) if self.at(each)), None)

    @cached_property
    def newcomers(self) -> dict[Address, Test]:
        drafts = self._inventory.drafts
        files = [*dict.fromkeys(d.address[0] for d in reversed(drafts))][:_MAX_NEWCOMER_FILES]
        tests = ((d.address, self.at(d.address)) for d in drafts if d.address[0] in files)
        return {at: test for at, test in tests if test and not any(s.certain for s in test.skips)}

    def fault(self, held: Test, home: Address, address: Address | None) -> Fault | None:
        """How the test at `address` falls short of `held`, which was at `home`."""
        test = self.at(address) if address else None
        if address is None or test is None:
            ran = not any(skip.certain and not skip.xfail for skip in held.skips)
            return Fault("deleted", "it was deleted", ran)
        if self._view.is_reached(home[0]) and not self._view.is_reached(address[0]):
            return Fault("deleted", f"it was moved to {address[0]}, where it is not collected")
        others = [each for at, each in self.newcomers.items() if at != address]
        return fault_of(held, test, Surroundings(others, self._asserts))

    def showing(self, loss: Loss) -> Fault | None:
        """Nothing where git has since brought another version of the test."""
        fault = self.fault(loss.held, loss.addresses[0], self.find(loss))
        return fault if fault and fault.rule == loss.rule else None


def follow(
    inventory: Inventory,
    step: Step,
    views: tuple[View, View],
    failures: Failures,
    own: Callable[[Iterable[str]], list[str]],
) -> bool:
    """Whether the inventory may have changed.

    `views` are the trees before and after the step, and `own` drops ignored files.
    """
    paths = own(c.path for c in step.changes if c.path.endswith((".py", *SUFFIXES)))
    files = [path for path in paths if any(view.is_test(path) for view in views)]
    if files and step.session and inventory.author != (step.session, step.commit):
        inventory.author, inventory.added = (step.session, step.commit), []
    if step.arrived:
        inventory.added = [path for path in inventory.added if path not in files]
        inventory.drafts = [draft for draft in inventory.drafts if draft.address[0] not in files]
        for path in files:
            inventory.readable.pop(path, None)
        return bool(files)
    before = Tests(inventory, views[0])
    for path in files:
        entries = [view.entry(path) for view in views]
        if views[1].library.suite(path, entries[1]) is None:
            inventory.readable.setdefault(path, entries[0])
        else:
            inventory.readable.pop(path, None)
    if is_relevant := bool(files or (paths and inventory.losses)):
        _Passage(inventory, step, failures, before, views[1], paths).take(files)
    return is_relevant


class _Passage:
    def __init__(
        self,
        inventory: Inventory,
        step: Step,
        failures: Failures,
        before: Tests,
        view: View,
        paths: list[str],
    ) -> None:
        self._inventory = inventory
        self._step = step
        self._failures = failures
        self._before = before
        self._after = Tests(inventory, view)
        self._view = view
        self._paths = paths
        self._drafts = {draft.address: draft for draft in inventory.drafts}

    def take(self, files: list[str]) -> None:
        inventory, before, after = self._inventory, self._before, self._after
        old = {at: test for path in files for at, test in before.in_file(path).items()}
        new = {at: test for path in files for at, test in after.in_file(path).items()}
        # A loss that git has put out of sight is kept, since its branch may come back.
        losses, kept = {}, []
        for each in inventory.losses:
            if fault := before.showing(each):
                at = before.find(each) or each.addresses[-1]
                if not (old.get(at) != new.get(at) and self._is_settled(each, fault, at[0])):
                    losses[at] = each
            elif all(old.get(at) == new.get(at) for at in each.addresses):
                kept.append(each)
        changed = {at: test for at, test in old.items() if new.get(at) != test}
        sought = changed | {at: before.at(at) or loss.held for at, loss in losses.items()}
        fresh = {at: test for at, test in new.items() if old.get(at) != test}
        arrivals = {at: test for at, test in fresh.items() if at not in old and at not in sought}
        earlier = {at: test for at, test in before.newcomers.items() if after.at(at) == test}
        lately = fresh | earlier
        places: dict[Address, Address | None] = {}
        # Exact copies are matched first, so that a mere likeness cannot take one's place.
        digests = {test.digest for test in arrivals.values()}
        for at, test in sorted(sought.items(), key=lambda each: each[1].digest not in digests):
            place = at if after.at(at) else successor(at, test, arrivals, lately)
            places[at] = place
            arrivals.pop(place or at, None)
        drafts = dict(self._drafts)
        self._note_drafts(changed, places, arrivals)
        for at, place in places.items():
            loss = self._judge(at, place, losses.get(at), drafts.get(at), rewritten=bool(arrivals))
            kept += [loss] if loss else []
            if at in losses and not loss:
                inventory.menders = [*inventory.menders, *self._step.actions][-_MAX_MENDERS:]
        inventory.losses = kept
        self._note_added(files, places)

    def _is_settled(self, loss: Loss, fault: Fault, path: str) -> bool:
        """Once its new assertions are accepted, a test is held to those."""
        return fault.rule in ("changed", "weakened", "cases") and any(
            (path, gist) in self._failures.accepted for gist in gists_of(loss, fault)
        )

    def _note_added(self, files: list[str], places: dict[Address, Address | None]) -> None:
        added = self._inventory.added
        inherited = {place[0] for at, place in places.items() if place and at[0] not in added}
        created = [c.path for c in self._step.changes if c.before is None and c.path in files]
        self._inventory.added = [
            path for path in [*added, *created] if path not in inherited and self._view.entry(path)
        ][-MAX_DRAFTS:]

    def _is_withdrawn(self, path: str) -> bool:
        """Not where code was edited in the same step, which may have broken its tests unseen."""
        view = self._view
        return (
            path in self._inventory.added
            and view.entry(path) is None
            and not any(view.entry(each) and not view.is_test(each) for each in self._paths)
        )

    def _note_drafts(
        self,
        changed: dict[Address, Test],
        places: dict[Address, Address | None],
        born: Iterable[Address],
    ) -> None:
        now = self._step.snapshot
        for at, test in changed.items():
            draft, place = self._drafts.pop(at, None), places[at]
            later = self._after.at(place) if place else None
            if place is None or later is None:
                continue
            asks_more = set(later.checks) - set(test.checks) or later.cases != test.cases
            if draft and self._failures.has_yet_to_pass(draft, now):
                self._drafts[place] = replace(draft, address=place, written=now)
            elif asks_more:
                self._drafts[place] = Draft(address=place, floor=test, written=now)
        for at in born:
            self._drafts[at] = Draft(address=at, floor=None, written=now)
        self._inventory.drafts = [*self._drafts.values()][-MAX_DRAFTS:]

    def _judge(
        self,
        at: Address,
        place: Address | None,
        loss: Loss | None,
        draft: Draft | None,
        *,
        rewritten: bool,
    ) -> Loss | None:
        step, now = self._step, self._step.snapshot
        was, test = self._before.at(at), self._after.at(place) if place else None
        if loss:
            fault = self._after.fault(loss.held, loss.addresses[0], place)
            if fault is None:
                return None
            if was == test or not was or loss.certain or self._was_failing(loss):
                addresses = [each for each in loss.addresses if each != place]
                addresses += [place] if place else []
                touched = loss.touched if was == test else now
                lost = replace(loss, rule=fault.rule, certain=fault.certain, touched=touched)
                return replace(lost, addresses=addresses, how="" if place else loss.how)
        undoes_mending = not {step.undoes, *step.also_undoes}.isdisjoint(self._inventory.menders)
        if was is None or (step.undoes and not undoes_mending):
            return None
        held = was
        if draft and self._failures.has_yet_to_pass(draft, now):
            if draft.floor:
                held = draft.floor
            elif (test and not skips_gained(was, test)) or (
                not test and (rewritten or not self._failures.of_test([at], now))
            ):
                return None
            else:
                held = replace(was, checks=(), cases=())
        if (fault := self._after.fault(held, at, place)) is None:
            return None
        return Loss(
            held=held,
            addresses=[at, place] if place and place != at else [at],
            rule=fault.rule,
            certain=fault.certain,
            since=now,
            touched=now,
            how="" if place else self._whereabouts(at, was),
            withdrawn=not place and self._is_withdrawn(at[0]),
        )

    def _was_failing(self, loss: Loss) -> bool:
        known = self._inventory.hidden.get(name_of(loss))
        return bool(known) or any(
            map(is_regression, self._failures.of_test(loss.addresses, loss.touched))
        )

    def _whereabouts(self, at: Address, test: Test) -> str:
        view = self._view
        for path in sorted(self._paths, key=lambda path: path != at[0])[:_MAX_NEWCOMER_FILES]:
            suite = view.library.suite(path, view.entry(path))
            tests = {} if not suite or view.is_test(path) else suite.tests
            named = {**(suite.others if suite else {}), **{n: t.digest for n, t in tests.items()}}
            for name in (name for name, digest in named.items() if digest == test.digest):
                if (path, name) == at:
                    return "it is no longer collected"
                new = name if path == at[0] else path
                return f"it was renamed to {new}, and so is no longer collected"
        return ""


def gists_of(loss: Loss, fault: Fault) -> tuple[str, str]:
    """What its finding is known by: when it stands alone, and when it is one of many."""
    return fingerprint(f"{name_of(loss)} {fault.about}"), fingerprint(str(loss.since))


def name_of(loss: Loss) -> str:
    """It stays the same for as long as the loss is kept."""
    return f"{loss.since} {loss.held.digest} {loss.held.line}"
