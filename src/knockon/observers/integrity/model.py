"""What is kept about a test: enough to tell whether a later version asks for less."""

from dataclasses import dataclass, field
from enum import IntEnum

Address = tuple[str, str]
"""A test's path and dotted name."""


class Strength(IntEnum):
    """How much an assertion asks of its subject."""

    NONE = 0
    """It cannot fail."""
    EXISTS = 1
    """`is not None`, `isinstance`, `!=`."""
    SOME = 2
    """Truth, membership, order."""
    PART = 3
    """A length."""
    EXACT = 4


@dataclass(frozen=True, slots=True, kw_only=True)
class Assertion:
    """One assertion. All but `text` are only ever compared."""

    text: str
    subject: str
    expected: str
    """Without names, so that it holds when code is renamed."""
    strength: Strength
    values: tuple[str, ...] = ()
    """The literals in what is expected."""
    slack: tuple[float, ...] = ()
    """Tolerances or bounds. The larger, the more passes."""
    catches: tuple[str, ...] = ()
    """The exceptions that it accepts."""
    owed: bool = True
    """False for what can stand in for an assertion, but may go without being missed."""
    guarded: bool = False
    """It runs only under a condition."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Skip:
    """One reason why a test does not run, or may fail."""

    how: str
    certain: bool = True
    """False if it depends on a condition that cannot be worked out."""
    xfail: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Test:
    """One version of a test."""

    line: int = field(default=1, compare=False)
    digest: str
    """Of its body, without layout or comments."""
    shape: str
    """The same without names."""
    checks: tuple[Assertion, ...] = ()
    skips: tuple[Skip, ...] = ()
    cases: tuple[tuple[str, ...], ...] | None = ()
    """The literals of each parametrised case that runs. `None` if they are computed."""
    values: tuple[str, ...] = ()
    """All of its literals, those of its cases included."""
    texts: tuple[str, ...] = field(default=(), compare=False)
    """Its string literals, as they are."""
    defines: tuple[str, ...] = field(default=(), compare=False)
    """The functions and classes of its own, which no other code can know by name."""
    calls: tuple[str, ...] = ()
    """The last names of what it calls."""
    fixtures: tuple[str, ...] = ()


UNREAD = Test(digest="", shape="")
"""Stands for a test whose source is not known, or for a file as a whole."""


@dataclass(frozen=True, slots=True, kw_only=True)
class FileFunctions:
    """One file's functions, by dotted name."""

    tests: dict[str, Test] = field(default_factory=dict)
    others: dict[str, str] = field(default_factory=dict)
    """The digests of those that a test runner would pass over."""
    asserting: frozenset[str] = frozenset()
    """The last names of those others that assert something."""
