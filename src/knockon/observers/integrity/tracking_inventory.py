"""What the tests are held to.

A test is held to its last version that was not silenced. That is nearly always the one in the
tree, so only the exceptions are kept.
"""

import contextlib
import os
from dataclasses import dataclass, field
from pathlib import Path

from knockon.observers.integrity.model import Address, Test
from knockon.schemas.events import decode_all, encode_all
from knockon.schemas.tree import Entry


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
