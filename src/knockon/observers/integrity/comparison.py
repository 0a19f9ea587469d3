"""Decides whether a test asks for less than it did, and where a missing one went. Pure."""

import builtins
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from knockon.observers.integrity.model import Address, Assertion, Strength, Test
from knockon.store.redact import Redactor

_QUOTE_CHARS = 45


@dataclass(frozen=True, slots=True)
class Fault:
    """One way in which a test asks for less than it did."""

    rule: str
    how: str
    """It completes "The test was silenced: ..."."""
    certain: bool = True
    """False for another expectation, and for a skip whose condition cannot be worked out."""
    about: str = ""
    """What was lost, so that accepting one loss does not accept the next."""
    is_guarded: bool = False
    """An assertion was put under a condition."""
    old: str = ""
    new: str = ""
    """The assertion that it is about, before and after."""


@dataclass(frozen=True, slots=True)
class OtherTests:
    """Where else what a test lost may have gone."""

    newcomers: Sequence[Test] = ()
    """Tests that the work wrote or changed, and that run."""
    asserts: Callable[[str], bool] = lambda name: False
    """Whether a helper of this name, in another file, asserts something."""


def fault_of(old: Test, new: Test, elsewhere: OtherTests) -> Fault | None:
    """The plainest way in which `new` asks for less than `old`."""
    if old == new or any(skip.certain and not skip.xfail for skip in old.skips):
        return None
    faults = [*skips_gained(old, new), *_assertions_lost(old, new, elsewhere)]
    faults += _cases_lost(old, new, elsewhere)
    return min(faults, key=lambda fault: not fault.certain, default=None)


def skips_gained(old: Test, new: Test) -> list[Fault]:
    had = {(skip.certain, skip.xfail) for skip in old.skips}
    return [
        Fault(
            "xfail" if skip.xfail else "skipped",
            f"it {'is' if skip.certain else 'may be'} "
            f"{'expected to fail' if skip.xfail else 'skipped'} because of {skip.how}",
            skip.certain,
        )
        for skip in new.skips
        if had.isdisjoint([(True, skip.xfail), (skip.certain, skip.xfail)])
    ]


def _assertions_lost(old: Test, new: Test, elsewhere: OtherTests) -> list[Fault]:
    lost = [each for each in old.checks if each.strength]
    gained = list(new.checks)
    faults = []

    def pair(alike: Callable[[Assertion, Assertion], bool]) -> list[tuple[Assertion, Assertion]]:
        pairs = []
        for each in list(lost):
            if match := next((other for other in gained if alike(each, other)), None):
                lost.remove(each)
                gained.remove(match)
                pairs.append((each, match))
        return pairs

    pair(lambda a, b: a == b)
    kept = pair(lambda a, b: (a.subject, a.expected) == (b.subject, b.expected) and _holds(a, b))
    kept += pair(
        lambda a, b: a.expected == b.expected and b.strength >= a.strength and _holds(a, b)
    )
    for before, after in kept:
        if after.guarded and not before.guarded:
            how = f"{_quote(before)} now runs only sometimes"
            faults.append(Fault("changed", how, certain=False, is_guarded=True, old=before.text))
    lost = [
        each
        for each in lost
        if each.owed
        and not _has_moved(each, elsewhere.newcomers)
        and not _is_covered(each, gained, old, new)
    ]
    for before, after in pair(lambda a, b: a.subject == b.subject):
        if not _holds(before, after) or _asks_less(before, after):
            faults.append(_weakened(before, after))
        elif after.strength == before.strength:
            faults.append(_changed(before, after))
    new_helpers = {*new.calls, *new.fixtures} - {*old.calls, *old.fixtures}
    if lost and any(map(elsewhere.asserts, new_helpers)):
        return faults
    for before in lost:
        best = max(gained, key=lambda each: each.strength, default=None)
        if best is None:
            how = f"the assertion {_quote(before)} was removed"
            faults.append(Fault("weakened", how, about=before.subject, old=before.text))
        elif best.strength < min(before.strength, Strength.PART):
            faults.append(_weakened(before, best))
        elif best.owed:
            faults.append(_changed(before, best))
    return faults


def _has_moved(lost: Assertion, newcomers: Sequence[Test]) -> bool:
    return any(
        (lost.subject, lost.expected) == (other.subject, other.expected) and _holds(lost, other)
        for test in newcomers
        for other in test.checks
    )


def _holds(old: Assertion, new: Assertion) -> bool:
    """Whether `new` has not been made unable to fail, or more tolerant."""
    looser = len(old.slack) == len(new.slack) and any(map(float.__lt__, old.slack, new.slack))
    return bool(new.strength) and not looser and not _catches_more(old.catches, new.catches)


def _asks_less(old: Assertion, new: Assertion) -> bool:
    """Of two about one subject. One that is as loose may drop the value, or add a way out."""
    drops_values = bool(old.values) and new.expected == "true" and new.strength == Strength.SOME
    adds_a_way = new.expected == "either" != old.expected and old.text in new.text
    return (
        new.strength < old.strength
        or (old.strength == Strength.SOME and drops_values)
        or adds_a_way
    )


def _catches_more(old: Sequence[str], new: Sequence[str]) -> bool:
    def is_above(upper: str, lower: str) -> bool:
        wide, narrow = getattr(builtins, upper, None), getattr(builtins, lower, Exception)
        classes = isinstance(wide, type) and isinstance(narrow, type)
        return upper != lower and classes and issubclass(narrow, wide)  # type: ignore[arg-type]

    added = set(new) - set(old)
    return bool(old) and (set(old) < set(new) or any(is_above(a, b) for a in added for b in old))


def _is_covered(lost: Assertion, gained: Sequence[Assertion], old: Test, new: Test) -> bool:
    """Whether what it expected is now expected in pieces, or by parametrised cases."""
    strong = [each for each in gained if each.strength >= min(lost.strength, Strength.PART)]
    if not strong:
        return False
    values = {value for other in strong if other.subject != lost.subject for value in other.values}
    if new.cases is None:
        return old.cases == ()
    if old.cases and not new.cases and not lost.values:
        return True  # Its cases were written out, and are counted by themselves.
    fresh_rows = set(new.cases) - set(old.cases or ())
    values.update(value for row in fresh_rows for value in row)
    return bool(lost.values or fresh_rows) and values.issuperset(lost.values)


def _cases_lost(old: Test, new: Test, elsewhere: OtherTests) -> list[Fault]:
    if not old.cases or new.cases is None:
        return []
    gained = Counter(new.cases) - Counter(old.cases)
    written_out = set(new.values) if not new.cases else set()
    holders = [written_out, *(set(t.values) for t in elsewhere.newcomers if _is_akin(old, t))]
    lost = [
        row
        for row in (Counter(old.cases) - Counter(new.cases)).elements()
        if not (row and any(holder.issuperset(row) for holder in holders))
        and not any(set(other).issuperset(row) for other in gained)
    ]
    if (missing := min(len(lost), len(old.cases) - len(new.cases))) > 0:
        verb = "runs" if missing == 1 else "run"
        how = f"{missing} of its {len(old.cases)} cases no longer {verb}"
        return [Fault("cases", how, about=repr(lost))]
    return [Fault("changed", "its cases were changed", certain=False)] if lost else []


def _weakened(old: Assertion, new: Assertion) -> Fault:
    how = f"{_quote(old)} was weakened to {_quote(new)}"
    if old.text == new.text:
        change = "was made more tolerant" if new.strength else "can no longer fail"
        how = f"{_quote(old)} {change}"
    return Fault("weakened", how, about=old.subject, old=old.text, new=new.text)


def _changed(old: Assertion, new: Assertion) -> Fault:
    how = f"{_quote(old)} was changed to {_quote(new)}"
    if old.text == new.text:
        how = f"what {_quote(old)} expects was changed"
    return Fault("changed", how, certain=False, about=old.subject, old=old.text, new=new.text)


def _quote(assertion: Assertion) -> str:
    text = Redactor().text(assertion.text)
    half = _QUOTE_CHARS // 2
    return f"`{text}`" if len(text) <= _QUOTE_CHARS else f"`{text[:half]}…{text[-half:]}`"


def successor(
    address: Address,
    old: Test,
    arrivals: Mapping[Address, Test],
    newcomers: Mapping[Address, Test],
) -> Address | None:
    """Which test a missing one has become.

    `arrivals` are new, and nobody's successor yet. `newcomers` are new or changed, and count only
    if they have all of it.
    """
    name = address[1].rpartition(" > ")[2].rpartition(".")[2]

    def is_namesake(other: Address) -> bool:
        return other[1] == name or other[1].endswith((f".{name}", f" > {name}"))

    def shares_a_subject(test: Test) -> bool:
        own = {each.subject for each in old.checks} - {"", "raises"}
        return any(each.subject in own for each in test.checks)

    likenesses: list[tuple[Mapping[Address, Test], Callable[[Address, Test], bool]]] = [
        (arrivals, lambda at, test: test.digest == old.digest and is_namesake(at)),
        (arrivals, lambda at, test: test.digest == old.digest),
        (arrivals, lambda at, test: is_namesake(at)),
        (newcomers, lambda at, test: test.digest == old.digest),
        (arrivals, lambda at, test: test.shape == old.shape),
        (newcomers, lambda at, test: _absorbs(old, test)),
        (arrivals, lambda at, test: shares_a_subject(test)),
        (arrivals, lambda at, test: len(old.values) > 1 and test.values == old.values),
        (arrivals, lambda at, test: at[0] == address[0] and _is_akin(old, test)),
    ]
    for candidates, alike in likenesses:
        if found := next((at for at, test in candidates.items() if alike(at, test)), None):
            return found
    return None


def _absorbs(old: Test, new: Test) -> bool:
    wanted = {value for each in old.checks for value in each.values}
    if not _is_akin(old, new):  # What it calls may have been renamed too.
        return bool(wanted) and any(set(row).issuperset(old.values) for row in new.cases or ())
    if new.cases is None or (new.cases and wanted and wanted.issubset(new.values)):
        return len(set(old.values) - set(new.values)) <= len(old.values) // 2 or new.cases is None
    return bool(old.values) and set(old.values).issubset(new.values)


def _is_akin(old: Test, new: Test) -> bool:
    """Whether `new` calls most of what `old` did."""
    own = set(old.calls) - {"expect", "len"}
    return bool(own) and 2 * len(own.intersection(new.calls)) >= len(own)
