"""What the routes of a daemon are served from."""

from dataclasses import dataclass

from knockon.adaptation.plans.run.service import Plans
from knockon.adaptation.sessions.policy import SessionPolicy
from knockon.api.local_history import LocalHistory
from knockon.exports.exports import Exports
from knockon.hosts.hook import HookSessions
from knockon.maintenance.gc.collector import Collector
from knockon.missions.service import Missions
from knockon.runtime.runtime import Runtime
from knockon.worktrees.routing import RoutedCalls
from knockon.worktrees.trees import WorkingTree, Worktrees
from knockon.worktrees.visits import Visits


@dataclass(frozen=True, slots=True, kw_only=True)
class Parts:
    """All of one daemon, as `daemon/build.py` has made it. Immutable."""

    runtime: Runtime
    calls: RoutedCalls
    hooks: HookSessions
    session_policy: SessionPolicy
    plans: Plans
    missions: Missions
    collector: Collector
    exports: Exports
    history: LocalHistory
    tree: WorkingTree
    worktrees: Worktrees
    visits: Visits
