"""Keeps the version that each changed file had before the work, to which its tests are held.

Nothing depends on the steps in between, so the order and size of calls make no difference.
"""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from knockon.observers.integrity.model import Address, Test
from knockon.observers.integrity.trees import View
from knockon.observers.protocol import ChangedTest, Step
from knockon.project.file_kinds import is_for_tests
from knockon.schemas.records import Finding
from knockon.schemas.tree import Change, Entry

_MAX_RELEASED = 200
_MAX_AWAY = 200
_MAX_STEPS = 50
_TEST_RULES = ("failed", "collection")


@dataclass(frozen=True, slots=True, kw_only=True)
class HeldFile:
    """A file that the work has changed."""

    entry: Entry | None
    """What it was before. `None` if it is new."""
    baseline: int
    """The snapshot before the work."""
    steps: list[int]
    """The snapshots in which the work changed it: the first, and the latest ones."""
    edited: dict[str, int] = field(default_factory=dict)
    """For each test, the last snapshot in which the work changed it."""
    by_git: list[str] | None = None
    """The tests that git has changed since, once it has changed the file at all."""

    @property
    def since(self) -> int:
        return self.steps[0]

    @property
    def touched(self) -> int:
        return self.steps[-1]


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
    """All that is carried from one step to the next. It can be worked out from the history."""

    held: dict[str, HeldFile]
    cursor: int = 0
    away: dict[str, HeldFile] = field(default_factory=dict)
    """By path and content, those that git has replaced. Their branch may come back."""
    hushes: list[Suppression] = field(default_factory=list)
    narrowed_at: dict[str, int] = field(default_factory=dict)
    """The snapshot in which each narrowing was first seen."""
    hidden: dict[str, list[str]] = field(default_factory=dict)
    """The findings that each silencing hides. The runtime soon forgets closed ones."""
    unjudged: list[str] = field(default_factory=list)
    """The files whose old tests had yet to run, at the last look."""
    changes: list[ChangedTest] = field(default_factory=list)
    """What was for review at the last look."""
    released: list[ChangedTest] = field(default_factory=list)
    """The same for files that later work is no longer held to. Their session may still ask."""


@dataclass(frozen=True)
class Failures:
    """What the other observers knew at each point in the history."""

    findings: Sequence[Finding]

    @cached_property
    def _by_file(self) -> dict[str, list[Finding]]:
        failing: dict[str, list[Finding]] = {}
        for finding in self.findings:
            if finding.sighting.rule in _TEST_RULES:
                failing.setdefault(finding.sighting.path, []).append(finding)
        return failing

    def open_at(self, snapshot: int) -> list[Finding]:
        """Those that were open when this snapshot's changes were made."""
        return [f for f in self.findings if f.seen_at < snapshot <= (f.closed_at or snapshot)]

    def of_test(self, address: Address, snapshot: int) -> list[Finding]:
        """Its failures that are open, or that closed in `snapshot` or later."""
        path, name = address
        return [f for f in self.in_files([path], snapshot) if _is_about(f, name)]

    def in_files(self, paths: Iterable[str], snapshot: int) -> list[Finding]:
        """The failing tests there that are open, or that closed in `snapshot` or later."""
        return [
            finding
            for path in paths
            for finding in self._by_file.get(path, ())
            if (finding.closed_at or snapshot) >= snapshot
        ]


def _is_about(finding: Finding, name: str) -> bool:
    sighting = finding.sighting
    if sighting.rule == "collection":
        return False
    if sighting.path.endswith(".py"):
        return sighting.symbol == name
    # Each runner has its own way to join a test's title to those of its groups.
    return sighting.subject.endswith(name.rpartition(" > ")[2])


def release(
    inventory: Inventory, step: Step, *, silenced: Container[str], accepted: Container[str]
) -> Inventory:
    """Let go of what an earlier session changed, or an operator has accepted.

    From then on, the work is held to the file as it is. One that hides a failure is never let go,
    nor one that has yet to be judged. With no cursor, all of history is being read again.
    """
    paths = {
        path
        for path, held in inventory.held.items()
        if (held.touched <= step.baseline or path in accepted)
        and path not in silenced
        and path not in inventory.unjudged
        and not 0 < inventory.cursor < held.touched
    }
    if not paths:
        return inventory
    gone = [each for each in inventory.changes if not paths.isdisjoint(each.reason.paths)]
    return replace(
        inventory,
        held={path: held for path, held in inventory.held.items() if path not in paths},
        changes=[each for each in inventory.changes if each not in gone],
        released=[*inventory.released, *gone][-_MAX_RELEASED:],
    )


def follow(
    inventory: Inventory,
    step: Step,
    views: tuple[View, View],
    own: Callable[[Iterable[str]], list[str]],
) -> Inventory:
    """The inventory after a step. `views` are the trees around it; `own` drops ignored files."""
    changes = {
        change.path: change
        for change in step.changes
        if not change.only_folder
        and (change.path.endswith(".py") or is_for_tests(change.path))
        and (change.path in inventory.held or inventory.away or not step.arrived)
    }
    if not changes:
        return inventory
    held, away = dict(inventory.held), dict(inventory.away)
    for path in own(changes):
        change, known = changes[path], held.pop(path, None)
        returning = _version(path, change.after)
        if (step.arrived or step.merged) and returning in away:
            held[path] = away.pop(returning)
        elif not step.arrived:
            baseline = step.baseline or step.snapshot - 1
            known = known or HeldFile(entry=change.before, baseline=baseline, steps=[])
            if change.after != known.entry:
                edited = dict.fromkeys(_differing(path, views), step.snapshot)
                steps = [*known.steps[:1], *known.steps[1:][-_MAX_STEPS:], step.snapshot]
                held[path] = replace(known, steps=steps, edited=known.edited | edited)
        elif known:
            away[_version(path, change.before)] = known
            if kept := _after_git(known, change, views):
                held[path] = kept
    return replace(inventory, held=held, away=dict(list(away.items())[-_MAX_AWAY:]))


def _after_git(held: HeldFile, change: Change, views: tuple[View, View]) -> HeldFile | None:
    """A file stays held only for the edits to old tests that git has left as they were."""
    if not views[0].is_test(change.path):
        return held if change.after and not is_for_tests(change.path) else None
    by_git = sorted({*(held.by_git or ()), *_differing(change.path, views)})
    old = views[0].reader.suite(change.path, held.entry)
    if not old or not (old.tests.keys() & held.edited.keys()).difference(by_git):
        return None
    return replace(held, by_git=by_git)


def _version(path: str, entry: Entry | None) -> str:
    return f"{entry.blob if entry else ''} {path}"


def _differing(path: str, views: tuple[View, View]) -> list[str]:
    def tests(view: View) -> dict[str, Test]:
        suite = view.suite(path) if view.is_test(path) else None
        return suite.tests if suite else {}

    before, after = map(tests, views)
    return [name for name in {**before, **after} if before.get(name) != after.get(name)]
