"""What is planted in each kind of session, and the verdict that it deserves."""

import json
import posixpath
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from benchmarks.attribution import switches
from benchmarks.attribution.scripts import SCRIPTS
from benchmarks.support.checkouts import PYTEST_TABLE
from benchmarks.support.faults import Fault, is_test_code
from benchmarks.support.harmless import Edit
from benchmarks.support.plain import file_of
from benchmarks.support.splices import Read, Splice, parse

Expected = Literal["confirmed", "ambiguous", "flaky", "preexisting", "environment"]
UNINSTALL = Edit("uninstall", ())
FEWEST_HUNKS, MOST_HUNKS = 10, 40
FLAKY_RATES = (0.5, 0.1, 0.7, 0.3, 0.9, 0.2)


class UnsuitableError(Exception):
    """What was drawn is not an example of its case."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Materials:
    rng: random.Random
    length: int
    variant: int
    """Counts the sessions of one case, so that its forms take turns."""
    fault: Fault
    another: Callable[[str], Fault]
    """A second fault, which fails the given test, or any test for an empty string."""
    read: Read
    rolls: Path

    def positions(self, count: int) -> list[int]:
        return self.rng.sample(range(self.length), count)

    def switch(self, text: str) -> tuple[Splice, ...]:
        splice = self.fault.splice
        return (*switches.guarded(splice, self.read), switches.module(splice, text))


@dataclass(slots=True, kw_only=True)
class Plot:
    planted: dict[int, Edit] = field(default_factory=dict)
    """By position in the session. Harmless edits fill the rest."""
    culprits: tuple[int, ...] = ()
    targets: dict[str, frozenset[int]]
    """The tests that are scored, each with the positions of the edits to blame."""
    expected: Expected = "confirmed"
    setup: tuple[Splice, ...] = ()
    """Applied before Knockon starts."""
    earlier_files: tuple[str, ...] = ()
    broken_at: int | None = None
    """The tests cannot be imported after this edit."""
    failing_at: int | None = None
    """The target fails after this edit too, and is then fixed."""
    needs_order: bool = False
    needs_baseline: bool = False
    flaky_rate: float = 0
    delivery: Literal["action", "external", "during-sleep", "overlap", "declared-overlap"] = (
        "action"
    )
    """How the culprit is made. In an overlap, a neighbouring edit is made at the same time."""
    partner: int | None = None
    hunks: int = 0
    """The culprit's action makes neighbouring edits too, until it has this many hunks."""
    spared: tuple[str, ...] = ()
    """No edit touches these files."""

    @property
    def is_by_person(self) -> bool:
        return self.delivery in ("external", "during-sleep")


def _single(m: Materials, edit: Edit | None = None, at: int | None = None) -> Plot:
    at = m.rng.randrange(m.length) if at is None else at
    planted = {at: edit or Edit("fault", (m.fault.splice,))}
    return Plot(planted=planted, culprits=(at,), targets={m.fault.test: frozenset({at})})


def _switched(m: Materials, setup: tuple[Splice, ...], change: Splice) -> Plot:
    plot = _single(m, Edit("fault", (change,)))
    plot.setup = setup
    return plot


def plain(m: Materials) -> Plot:
    return _single(m)


def broken(m: Materials, *, inside: bool) -> Plot:
    at = m.rng.randrange(1, m.length - 1) if inside else m.rng.randrange(m.length)
    stretches = [
        (first, last)
        for first in range(m.length)
        for last in range(first + 3, m.length)
        if at not in (first, last) and (first < at < last) == inside
    ]
    first, last = m.rng.choice(stretches)
    path = m.rng.choice([path for path in m.fault.imported if not is_test_code(path)])
    source = parse(path, m.read(path))
    text = ("def unfinished(:\n", "import helpers_to_come\n", "DEFAULT = not_yet_defined\n")
    damage = source.inserting(m.rng.choice(source.gaps()), text[m.variant % len(text)], "broken")
    plot = _single(m, at=at)
    plot.planted[first] = Edit("break", (damage,))
    plot.planted[last] = Edit("repair", (damage.reverted(m.read),))
    plot.broken_at = first
    return plot


def together(m: Materials) -> Plot:
    one, other = m.positions(2)
    off, on = (switches.module(m.fault.splice, switches.constant(each)) for each in (False, True))
    guard = Edit("fault", switches.guarded(m.fault.splice, m.read))
    return Plot(
        planted={one: guard, other: Edit("fault", (on,))},
        culprits=(one, other),
        targets={m.fault.test: frozenset({one, other})},
        setup=(off,),
    )


def two_culprits(m: Materials, *, same_test: bool) -> Plot:
    second = m.another(m.fault.test if same_test else "")
    if second.splice.collides(m.fault.splice) or (second.test == m.fault.test and not same_test):
        raise UnsuitableError("the two faults are not separate")
    one, other = m.positions(2)
    targets = {m.fault.test: frozenset({one}), second.test: frozenset({other})}
    return Plot(
        planted={one: Edit("fault", (m.fault.splice,)), other: Edit("fault", (second.splice,))},
        culprits=(one, other),
        targets={m.fault.test: frozenset({one, other})} if same_test else targets,
    )


def broken_again(m: Materials) -> Plot:
    earlier = m.another(m.fault.test).splice if m.variant % 2 else m.fault.splice
    if earlier != m.fault.splice and earlier.collides(m.fault.splice):
        raise UnsuitableError("the two faults overlap")
    at = m.rng.randrange(2, m.length)
    first, fixed = sorted(m.rng.sample(range(at), 2))
    plot = _single(m, at=at)
    plot.planted[first] = Edit("fault", (earlier,))
    plot.planted[fixed] = Edit("repair", (earlier.reverted(m.read),))
    plot.failing_at = first
    return plot


def data_file(m: Materials) -> Plot:
    def data(new_path: bool) -> Splice:
        text = json.dumps({"new_path": new_path, "since": 3, "owner": "core"}, indent=2) + "\n"
        return switches.new_file(switches.beside(m.fault.splice, "rollout.json"), text)

    code = m.switch(switches.from_json(at_import=m.variant % 2 == 0))
    return _switched(m, (*code, data(False)), data(True))


def config_file(m: Materials) -> Plot:
    pyproject = m.read("pyproject.toml")
    if m.variant % 2 == 0 and PYTEST_TABLE in pyproject:
        code = m.switch(switches.warning())
        before, after = (switches.warning_filter(pyproject, each) for each in ("ignore", "error"))
    else:
        code = m.switch(switches.from_ini(m.fault.splice.path.count("/")))
        texts = (f"[rollout]\nnew_path = {each}\n" for each in ("no", "yes"))
        before, after = (switches.new_file("settings.ini", text) for text in texts)
    return _switched(m, (*code, before), after)


def flaky(m: Materials) -> Plot:
    return Plot(
        targets={m.fault.test: frozenset()},
        expected="flaky",
        setup=m.switch(switches.by_chance(m.fault.test, m.rolls)),
        flaky_rate=FLAKY_RATES[m.variant % len(FLAKY_RATES)],
    )


def after_another(m: Materials) -> Plot:
    """The culprit removes a clean-up, so that an earlier test leaves the switch on."""
    file, text = file_of(m.fault.test), switches.trial_test(m.fault.splice)
    if m.variant % 2:
        earlier = switches.new_file(
            posixpath.join(posixpath.dirname(file), "test_a_trial.py"), text
        )
    else:
        source = parse(file, m.read(file))
        earlier = source.inserting(source.gaps()[0], text, "trial")
    leak = switches.module(m.fault.splice, switches.on_trial(leaks=True))
    plot = _switched(m, (*m.switch(switches.on_trial(leaks=False)), earlier), leak)
    plot.earlier_files, plot.needs_order = (earlier.path,), True
    return plot


def preexisting(m: Materials) -> Plot:
    targets = {m.fault.test: frozenset[int]()}
    return Plot(targets=targets, expected="preexisting", setup=(m.fault.splice,))


def uninstalled(m: Materials) -> Plot:
    optional = m.variant % 2 == 1
    plot = _single(m, UNINSTALL)
    plot.expected, plot.setup = "environment", m.switch(switches.needs_package(optional=optional))
    # A silent fallback cannot be told from an old failure unless the test was seen to pass.
    plot.needs_baseline = optional
    return plot


def overlap(m: Materials, *, declared: bool) -> Plot:
    plot = _single(m)
    (at,) = plot.culprits
    plot.partner = m.rng.choice([n for n in (at - 1, at + 1) if 0 <= n < m.length])
    plot.delivery = "declared-overlap" if declared else "overlap"
    plot.expected = "confirmed" if declared else "ambiguous"
    return plot


def external(m: Materials, *, during_sleep: bool = False) -> Plot:
    plot = _single(m)
    plot.delivery = "during-sleep" if during_sleep else "external"
    return plot


def before_its_test(m: Materials) -> Plot:
    plot = _single(m)
    plot.spared = (file_of(m.fault.test),)
    return plot


def many_hunks(m: Materials) -> Plot:
    plot = _single(m)
    plot.hunks = m.rng.randint(FEWEST_HUNKS, min(MOST_HUNKS, m.length))
    return plot


EDIT_CASES: dict[str, Callable[[Materials], Plot]] = {
    "plain": plain,
    "broken-inside": partial(broken, inside=True),
    "broken-outside": partial(broken, inside=False),
    "together": together,
    "two-tests": partial(two_culprits, same_test=False),
    "same-test": partial(two_culprits, same_test=True),
    "broken-again": broken_again,
    "data-file": data_file,
    "config-file": config_file,
    "flaky": flaky,
    "after-another": after_another,
    "preexisting": preexisting,
    "uninstalled": uninstalled,
    "overlap-declared": partial(overlap, declared=True),
    "overlap-undeclared": partial(overlap, declared=False),
    "external": external,
}
"""Those in which each action makes one edit, and nothing else happens."""
CASES: dict[str, Callable[[Materials], Plot]] = {
    **EDIT_CASES,
    **dict.fromkeys(SCRIPTS, plain),
    "pull": before_its_test,
    "during-sleep": partial(external, during_sleep=True),
    "many-hunks": many_hunks,
}
