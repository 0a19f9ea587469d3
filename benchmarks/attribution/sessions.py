"""Draws a session, and establishes with plain pytest what is true of it."""

import hashlib
import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from benchmarks.attribution.cases import (
    CASES,
    MOST_HUNKS,
    UNINSTALL,
    Materials,
    Plot,
    UnsuitableError,
)
from benchmarks.attribution.hunks import FaultyHunk, changed_lines, locate, locate_formatted
from benchmarks.attribution.scripts import SCRIPTS, Script, Stage
from benchmarks.support.checkouts import REMOVABLE, Checkout
from benchmarks.support.faults import find_fault
from benchmarks.support.harmless import Edit, Editor
from benchmarks.support.plain import Outcomes, file_of, run_pytest
from benchmarks.support.redrawing import first_sound
from benchmarks.support.splices import Read, render

SHORTEST, LONGEST = 20, 60
_LAZY_SHARE = 1 / 3
_ATTEMPTS = 12
_ROLLS = 2000


@dataclass(slots=True, kw_only=True)
class Session:
    key: str
    plot: Plot
    edits: list[Edit]
    imported: list[str]
    lazy: bool
    """No test runs before the edits, so Knockon has to work out the baseline afterwards."""
    rolls: Path
    script: Script = field(default_factory=Script)
    batch: range = range(0)
    """The positions of the edits that one action makes together."""
    guilty: dict[str, frozenset[int]] = field(default_factory=dict)
    """Every test that fails at the end, with the positions of the edits that make it fail."""
    redrawn: list[str] = field(default_factory=list)
    """Why earlier draws were not used. Knockon never saw them."""

    @property
    def args(self) -> list[str]:
        return list(dict.fromkeys((*self.plot.earlier_files, *map(file_of, self.plot.targets))))

    @property
    def harmless(self) -> list[Edit]:
        return [edit for n, edit in enumerate(self.edits) if n not in self.plot.planted]

    def steps(self) -> list[tuple[int, ...]]:
        """The positions in order, with those that are written at one time together."""
        steps: list[tuple[int, ...]] = [(n,) for n in range(len(self.edits))]
        if self.plot.partner is not None:
            first = min(self.plot.partner, *self.plot.culprits)
            steps[first : first + 2] = [(first, first + 1)]
        if self.batch:
            steps[self.batch.start : self.batch.stop] = [tuple(self.batch)]
        return steps

    def tree(self, read: Read, count: int, without: Collection[int] = ()) -> dict[str, bytes]:
        """The files that the session touches, after its first `count` edits."""
        kept = (edit for n, edit in enumerate(self.edits[:count]) if n not in without)
        splices = (*self.plot.setup, *(splice for edit in kept for splice in edit.splices))
        untouched = {path: read(path) for edit in self.edits for path in edit.paths if read(path)}
        return untouched | render(splices, read)

    def faulty_hunk(self, read: Read, culprit: int) -> FaultyHunk:
        """Of the culprit's first splice. Any others only prepare for that."""
        edit, length = self.edits[culprit], len(self.edits)
        path = edit.splices[0].path
        edits = list(self.edits)
        edits[culprit] = replace(edit, splices=edit.splices[1:])
        mended = replace(self, edits=edits).tree(read, length).get(path, read(path))
        final = self.tree(read, length)[path]
        for move in self.script.before.get(length, ()):
            if move.kind == "format":
                return locate_formatted(path, final, mended, move.command)
        together = self.batch or self.script.in_worktree or [culprit]
        return locate(path, final, mended, self.tree(read, length, together).get(path, b""))

    @property
    def digest(self) -> str:
        """Names what is drawn, so that what plain tools made of it can be kept."""
        drawn = repr((self.key, self.plot, self.edits, self.batch)).replace(str(self.rolls), "")
        return hashlib.sha256(drawn.encode()).hexdigest()[:16]

    def load_dice(self, stage: str, first: str = "") -> None:
        """Fix the flaky test's next outcomes; those after `first` are random."""
        if self.plot.flaky_rate:
            rng = random.Random(f"{self.key} {stage}")
            rest = ("01"[rng.random() < self.plot.flaky_rate] for _ in range(_ROLLS))
            self.rolls.write_text(first + "".join(rest))


def generate(checkout: Checkout, case: str, key: str, variant: int) -> Session:
    """A verified session. The checkout must be pristine, and is left so."""

    def draw(attempt: int) -> Session:
        session = _draw(checkout, case, f"{key}-{case}-{attempt}", variant)
        guilty = checkout.release.cached(
            f"truth-{session.digest}",
            lambda: {test: sorted(ns) for test, ns in _establish(checkout, session).items()},
        )
        session.guilty = {test: frozenset(positions) for test, positions in guilty.items()}
        return session

    session, redrawn = first_sound(checkout, draw, attempts=_ATTEMPTS, what=f"{case} session")
    session.redrawn = redrawn
    return session


def _draw(checkout: Checkout, case: str, key: str, variant: int) -> Session:
    rng = random.Random(f"{checkout.release.pin} session {key}")
    fault = find_fault(checkout, key)
    materials = Materials(
        rng=rng,
        length=rng.randint(SHORTEST, LONGEST),
        variant=variant,
        fault=fault,
        another=lambda test: find_fault(checkout, f"{key}-second", failing=test),
        read=checkout.pristine,
        rolls=checkout.folder / "rolls",
    )
    plot = CASES[case](materials)
    editor = Editor(
        checkout.pristine,
        rng,
        files=[path for path in checkout.files() if path not in plot.spared],
        imported=[path for path in fault.imported if path not in plot.spared],
        reached=[place for place in fault.reached if place.partition(":")[0] not in plot.spared],
        taken=(*plot.setup, *(each for edit in plot.planted.values() for each in edit.splices)),
    )
    harmless = editor.draw(materials.length - len(plot.planted))
    edits = [plot.planted.get(n) or harmless.pop() for n in range(materials.length)]
    if plot.partner is not None and fault.splice.path in edits[plot.partner].paths:
        # Writers of one file cannot be told apart by their paths.
        other = next(n for n, edit in enumerate(edits) if fault.splice.path not in edit.paths)
        edits[plot.partner], edits[other] = edits[other], edits[plot.partner]
    session = Session(
        key=key,
        plot=plot,
        edits=edits,
        imported=fault.imported,
        lazy=rng.random() < _LAZY_SHARE and not plot.needs_baseline,
        rolls=materials.rolls,
    )
    if plot.hunks:
        session.batch = _batch(session, checkout.pristine, rng)
    if case in SCRIPTS:
        (culprit,) = plot.culprits
        line = session.faulty_hunk(checkout.pristine, culprit).faulty.start
        final = session.tree(checkout.pristine, len(edits))[fault.splice.path]
        stage = Stage(
            rng=rng,
            edits=edits,
            culprit=culprit,
            test_file=file_of(fault.test),
            faulty_width=len(final.splitlines()[line - 1]),
        )
        session.script = SCRIPTS[case](stage)
    return session


def _batch(session: Session, read: Read, rng: random.Random) -> range:
    """The edits around the culprit that make the plot's number of hunks, or a few more."""
    (first,) = session.plot.culprits
    last, length, count = first + 1, len(session.edits), 0
    while count < session.plot.hunks:
        _require(last - first < length, "the edits made too few hunks")
        if last == length or (first and rng.randrange(2)):
            first -= 1
        else:
            last += 1
        before, after = session.tree(read, first), session.tree(read, last)
        changed = (path for path in after if before.get(path) != after[path])
        count = sum(len(changed_lines(before.get(path, b""), after[path])) for path in changed)
    _require(count <= MOST_HUNKS, "the edits made too many hunks")
    return range(first, last)


def _establish(checkout: Checkout, session: Session) -> dict[str, frozenset[int]]:
    plot, length = session.plot, len(session.edits)

    def outcomes(count: int, without: Collection[int] = (), args: Sequence[str] = ()) -> Outcomes:
        checkout.write(session.tree(checkout.pristine, count, without))
        return run_pytest(checkout, args or session.args)

    def failing(count: int, without: Collection[int] = (), args: Sequence[str] = ()) -> set[str]:
        result = outcomes(count, without, args)
        _require(result.finished, "the tests did not run to their end")
        return set(result.failed)

    session.load_dice("truth", "001")
    at_start = failing(0)
    _require(bool(at_start) == (plot.expected == "preexisting"), "wrong result at the start")
    _require(failing(length, plot.culprits) == at_start, "the other edits were not harmless")
    if plot.broken_at is not None:
        _require(not outcomes(plot.broken_at + 1).finished, "the tree still imported")
    if plot.failing_at is not None:
        _require(plot.targets.keys() <= failing(plot.failing_at + 1), "it did not fail earlier")
    if plot.needs_order:
        _require(not failing(length, args=list(plot.targets)), "it failed by itself too")
    if UNINSTALL in session.edits:
        checkout.pip("uninstall", "-y", REMOVABLE)
    guilty = dict.fromkeys(failing(length), frozenset(plot.culprits))
    if len(plot.culprits) > 1:
        alone = {n: failing(length, set(plot.culprits) - {n}) for n in plot.culprits}
        for test in guilty:
            guilty[test] = frozenset(n for n in alone if test in alone[n]) or guilty[test]
        if plot.setup:
            _require(not any(alone.values()), "one of the pair failed by itself")
        else:
            is_separate = all(test in alone[n] for test, ns in plot.targets.items() for n in ns)
            _require(is_separate, "a culprit did not fail its test by itself")
    _require(plot.targets.items() <= guilty.items(), "the target did not fail as planned")
    return guilty


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise UnsuitableError(otherwise)
