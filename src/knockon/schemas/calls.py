"""A tool call that has not run yet, in terms that no host owns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

Decision: TypeAlias = Literal["allow", "ask", "deny"]
DECISIONS: tuple[Decision, ...] = ("allow", "ask", "deny")


@dataclass(frozen=True, slots=True, kw_only=True)
class Swap:
    """Plain text to replace, with `\\n` line ends. With no `old`, `new` goes at the file's end."""

    old: str
    new: str
    everywhere: bool = False
    whole_word: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Draft:
    """What a call says that it will do to one file."""

    path: str
    """Absolute, or from the proposal's `cwd`."""
    content: str | None = None
    """The whole new text, to which `swaps` then apply."""
    swaps: tuple[Swap, ...] = ()
    delete: bool = False
    """A folder goes with all that is in it."""
    moved_to: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Proposal:
    """A tool call, as the gate and the predictor see it."""

    tool: str
    command: str = ""
    """Shell text, if the tool runs any."""
    cwd: str = ""
    """Absolute. Empty for the workspace."""
    drafts: tuple[Draft, ...] = ()
    paths: tuple[str, ...] | None = None
    """All that it can write, absolute or from `cwd`, where its input says so."""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """The tool's raw input."""
    neighbours: tuple[str, ...] = ()
    """Folders whose paths are left to the gate of another working tree, which rules on it too."""
