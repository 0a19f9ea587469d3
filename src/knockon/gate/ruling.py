"""What the gate is given, and what it answers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from knockon.schemas.bounds import Bounds
from knockon.schemas.calls import Decision, Draft
from knockon.schemas.settings.root import GateRule
from knockon.schemas.tree import Unprotected
from knockon.workspace.git.worktrees import innermost


@dataclass(frozen=True, slots=True, kw_only=True)
class GateContext:
    """Where calls run. Its folders are absolute, with links resolved."""

    workspace: str
    home: str
    state_home: str
    """Knockon's state, for every workspace."""
    scratch: tuple[str, ...] = ()
    """Temporary folders, such as `/tmp`."""
    unprotected: Sequence[Unprotected] = ()
    regenerable: Collection[str] = ()
    """The paths among `unprotected` whose loss costs nothing."""
    hand_edits: Mapping[str, int] = field(default_factory=dict)
    """Files that edit tools wrote, from the top, each with the `st_mtime_ns` that it then had."""
    daemon_pid: int = 0
    environ: Mapping[str, str] = field(default_factory=dict)
    """The daemon's variables, which the agent's shell probably shares."""
    rules: Sequence[GateRule] = ()
    neighbours: tuple[str, ...] = ()
    """Those of the proposal that is being judged."""

    def is_neighbours(self, path: str) -> bool:
        if not self.neighbours:
            return False
        return innermost(path, (self.workspace, *self.neighbours)) in self.neighbours


@dataclass(frozen=True, slots=True, kw_only=True)
class Ruling:
    """The gate's answer for one call."""

    decision: Decision
    reason: str
    """For a person and an agent: what it would do, and why that is or is not a concern."""
    reversible: bool = True
    """Whether nothing was seen that a snapshot cannot take back, whatever the operator's rules."""
    writes: tuple[str, ...] = ()
    """Files and folders in the workspace, from its top, that it plainly changes."""
    opaque: bool = False
    """It runs something that may write to more than `writes`."""
    drafts: tuple[Draft, ...] = ()
    """Its known edits inside the workspace, in order and with paths from the top."""
    programs: tuple[str, ...] = ()
    """What it runs, without arguments that vary: `pytest`, `git commit`, `python manage.py`."""
    bounds: Bounds = field(default_factory=Bounds)
