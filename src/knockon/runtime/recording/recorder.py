"""Turns what happens on disk into snapshots, each with the actions that could have made it.

Waits for git to finish writing the tree.

Git moves HEAD last, so until then its files look like the work of whoever is running.
"""

import asyncio
import dataclasses
import functools
import json
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from knockon.errors import KnockonError
from knockon.processes.liveness import is_alive
from knockon.project.project import Project
from knockon.runtime.recording.outage import Outage
from knockon.runtime.recording.ownership import by_owners, owners
from knockon.runtime.recording.secret_versions import SecretVersions
from knockon.runtime.state import State
from knockon.schemas.events import Fact, revive
from knockon.schemas.records import EXTERNAL, MAIN, Action, Arrival, Snapshot
from knockon.schemas.tree import Change, Lost, apply_changes, compose, shown_paths
from knockon.threads import exempt_thread, in_thread
from knockon.workspace.blobs.quota import QuotaError
from knockon.workspace.exclusions import Role
from knockon.workspace.git import position
from knockon.workspace.tracking.churn import Churn
from knockon.workspace.tracking.scan import Leeway
from knockon.workspace.tracking.tracker import Tracker

T = TypeVar("T")

MAX_LISTED_PATHS = 200
_MAX_LOOKS = 3
_MAX_PARENTS = 20
_SNAPSHOTS_PER_SAVE = 1000

_LONGEST_S = 15
"""Well within what a hook may take."""
_STALL_S = 1
_POLL_S = 0.05


class Recorder:
    """Hold `lock` from a capture until whatever depends on it has been recorded."""

    def __init__(self, state: State, project: Project, on_change: Callable[[], None]) -> None:
        self._state = state
        self._project = project
        self.lock = asyncio.Lock()
        # Its own, since the observers can keep all the shared ones busy for minutes.
        self._thread = ThreadPoolExecutor(1, "knockon-recorder", exempt_thread)
        self.on_snapshot: Callable[[Snapshot], None] = lambda snapshot: None
        self.before_capture: Callable[[], None] = lambda: None
        """Records what is on disk with a known author, lest a capture guess at one."""
        self.make_room: Callable[[], Awaitable[None]] | None = None
        self.outage = Outage(state)
        self.churn = Churn()
        self.running = {action.id: action for action in state.catalog.open_actions()}
        self.action_count = state.catalog.count("action")
        self._snapshot_count = state.catalog.count("snapshot")
        head = state.catalog.head(MAIN)
        self.head = self._saved_at = head.id if head else 0
        self.git = (
            revive(position.GitState, head.git) if head else position.read_state(state.workspace)
        )
        self._tree_file = state.folder / "tree.json"
        self._packages_file = state.folder / "packages.json"
        self._stamp: object = None
        tree = state.snapshots.load_tree(self._tree_file, state.log.uuid, self.head)
        self.tracker = Tracker(
            state.workspace,
            state.blobs,
            state=state.folder,
            settings=state.config.snapshots,
            tree=tree,
            leave_out=[state.folder.parent],
            on_change=on_change,
        )
        self.secrets = SecretVersions(state)
        self.secrets.learn_saved(tree.items())

    async def in_thread(self, work: Callable[[], T]) -> T:
        """For work under `lock`, which a tool call may be waiting for."""
        return await in_thread(work, self._thread)

    def next_action_id(self) -> str:
        return f"a{self.action_count + 1}"

    def packages_moved(self) -> bool:
        return self._stamp != self._project.stamp()

    async def capture(
        self, *, full: bool = False, offline: bool = False, idle: bool = False
    ) -> None:
        """Record all that has changed. With `offline`, it moves the baseline.

        With `idle`, nothing rests on it, so files that churn may be left for later.
        """
        leeway = Leeway(keeps_unfit=any(not each.background for each in self.running.values()))
        if idle:
            leeway = replace(leeway, can_wait=self.churn.can_wait)
        async with self.outage:
            try:
                changes = await self._capture(leeway, full=full, offline=offline)
            except QuotaError:
                if self.make_room is None:
                    raise
                await self.make_room()
                leeway = replace(leeway, drops_bulk=True)
                changes = await self._capture(leeway, full=full, offline=offline)
            self.outage.end(self.head)
            self.outage.announce_unsaved(changes, self.head)
        if idle:
            self.churn.note(changes)

    async def _capture(self, leeway: Leeway, *, full: bool, offline: bool) -> Sequence[Change]:
        self.before_capture()
        found, now = await self._look(leeway, full=full)
        changes = found
        installed, packages = await self._package_changes(changes)
        arrived: Sequence[Change] = ()
        if not self.head:
            self.git = now
            self.commit(changes, ())
            changes = packages = ()
        elif changes and now != self.git:
            made, workspace, blobs = changes, self._state.workspace, self._state.blobs
            arrived, changes = await self.in_thread(
                lambda: position.split_arrivals(workspace, blobs, self.git, now, made)
            )
        running = list(self.running.values())
        before = self.git
        self.git = now
        try:
            for actions, group in by_owners(arrived, running).items():
                self._commit_for(actions, group, "git")
            changes, doubtful = self.outage.divide(changes) if running else (changes, ())
            groups = by_owners(changes, running)
            installer = owners("site-packages", running)
            if packages:
                groups.setdefault(installer, [])
            lost = self._losses(running, groups)
            for actions, group in groups.items():
                arrival: Arrival | None = "offline" if offline and not actions else None
                installs = packages if actions == installer else ()
                self._commit_for(actions, group, arrival, installs, lost=lost.get(actions, ()))
            self.tracker.unsaved.lost.clear()
            for actions, group in by_owners(doubtful, running).items():
                self._commit_for(actions, group, None, shared=True)
        except Exception:
            self.git, self._stamp = before, None
            raise
        if installed is not None:
            self._packages_file.write_text(json.dumps(sorted(installed)))
        return found

    def _losses(
        self, running: Sequence[Action], groups: dict[tuple[str, ...], list[Change]]
    ) -> dict[tuple[str, ...], tuple[Lost, ...]]:
        """What was destroyed without being saved, by owners. Adds the owners to `groups`."""
        self.tracker.unsaved.look(lambda path: owners(path, running))
        lost: dict[tuple[str, ...], tuple[Lost, ...]] = {}
        for each in list(self.tracker.unsaved.lost.values())[:MAX_LISTED_PATHS]:
            actions = owners(each.path, running)
            lost[actions] = (*lost.get(actions, ()), each)
            if actions:  # Outside any call, a loss alone is not worth an action.
                groups.setdefault(actions, [])
        return lost

    def commit(
        self,
        changes: Sequence[Change],
        actions: tuple[str, ...],
        *,
        whole: Action | None = None,
        **fields: Any,
    ) -> Snapshot:
        """Store one snapshot, along with `whole`: a new action that consists of it alone."""
        draft = Snapshot(
            id=self._snapshot_count + 1,
            parent=self.head or None,
            actions=actions,
            git=dataclasses.asdict(self.git),
            **fields,
        )
        snapshot = self._state.snapshots.filled(draft, changes)
        facts: list[Fact] = [("snapshot.taken", snapshot)]
        if whole:
            facts.append(("action.ended", self.summarised(whole, [snapshot], after=snapshot.id)))
        self._state.log.append(facts)
        self.action_count += bool(whole)
        self._snapshot_count = self.head = snapshot.id
        self.tracker.accept(changes)
        self.secrets.learn_saved((change.path, change.after) for change in changes)
        self.on_snapshot(snapshot)
        return snapshot

    def fork(self, track: str, parent: int, changes: Sequence[Change]) -> int:
        """Store a snapshot on another track. The workspace's own stays where it is."""
        draft = Snapshot(id=self._snapshot_count + 1, track=track, parent=parent)
        self._state.record("snapshot.taken", self._state.snapshots.filled(draft, changes))
        self._snapshot_count = draft.id
        return draft.id

    def new_action(self, *, tool: str, session: str | None, **fields: Any) -> Action:
        return Action(
            id=self.next_action_id(),
            session=session,
            tool=tool,
            repository=self.git.repository,
            commit=self.git.commit,
            before=self.head,
            started=time.time(),
            **fields,
        )

    def changes_in(self, snapshots: Sequence[Snapshot]) -> tuple[Change, ...]:
        return compose(c for snapshot in snapshots for c in self._state.snapshots.changes(snapshot))

    def summarised(self, action: Action, snapshots: Sequence[Snapshot], *, after: int) -> Action:
        """`action` with what these snapshots of its own say about it."""
        paths = shown_paths(self.changes_in(snapshots))
        writers = (self._state.catalog.last_writer(MAIN, path) for path in paths[:_MAX_PARENTS])
        parents = [action.within, *(writer.id for writer in writers if writer)]
        others = (other for snapshot in snapshots for other in snapshot.actions)
        return replace(
            action,
            after=after,
            changed=tuple(paths[:MAX_LISTED_PATHS]),
            changed_count=len(paths),
            ambiguous_with=tuple(other for other in dict.fromkeys(others) if other != action.id),
            arrival=next((s.arrival for s in snapshots if s.arrival), None),
            packages=tuple(package for s in snapshots for package in s.packages),
            parents=tuple(p for p in dict.fromkeys(parents) if p and p != action.id),
        )

    async def save(self, *, force: bool = False) -> None:
        """Save the tree now and then, so that a start need not read the whole log."""
        if self.head - self._saved_at >= (1 if force else _SNAPSHOTS_PER_SAVE):
            snapshots, store = self._state.snapshots, self._state.log.uuid
            await self.in_thread(
                lambda: snapshots.save_tree(self._tree_file, store, self.head, self.tracker.tree)
            )
            await self.in_thread(self.tracker.save)
            self._saved_at = self.head

    async def _look(
        self, leeway: Leeway, *, full: bool
    ) -> tuple[Sequence[Change], position.GitState]:
        """The changes, and where git stood once they were all made.

        A checkout that ends during a look is seen in part. Its rest would be found later, with git
        standing still, and be blamed on whoever was running.
        """
        changes: Sequence[Change] = ()
        now = self.git
        for _ in range(_MAX_LOOKS):
            if full or self.tracker.noticed():
                look = functools.partial(self._read_changes, leeway, full=full)
                changes = await after_checkout(self._state.workspace, look)
            full, earlier, now = False, now, position.read_state(self._state.workspace)
            if now == earlier:
                break
        return changes, now

    async def _read_changes(self, leeway: Leeway, *, full: bool) -> Sequence[Change]:
        if not full and self.tracker.is_light():  # It takes less than waking a thread would.
            return self.tracker.capture(leeway=leeway)
        return await self.in_thread(lambda: self.tracker.capture(full=full, leeway=leeway))

    def _commit_for(
        self,
        actions: tuple[str, ...],
        changes: Sequence[Change],
        arrival: Arrival | None,
        packages: tuple[str, ...] = (),
        *,
        shared: bool = False,
        lost: tuple[Lost, ...] = (),
    ) -> None:
        """With `shared`, somebody unrecorded may have made the changes instead."""
        whole = None
        if shared or not actions:
            sessions = self._state.catalog.open_sessions()
            runs = [s.id for s in sessions if s.host == "run" and is_alive(s.pid, since=s.started)]
            session = runs[0] if len(runs) == 1 else None
            whole = self.new_action(tool=EXTERNAL, session=session, result="ok")
            actions = (*actions, whole.id)
        self.commit(changes, actions, whole=whole, arrival=arrival, packages=packages, lost=lost)

    async def _package_changes(
        self, changes: Sequence[Change]
    ) -> tuple[frozenset[str] | None, tuple[str, ...]]:
        """What is installed, if that may have changed, and how it differs from before."""
        if not self.packages_moved():
            return None, ()
        apply_changes(tree := dict(self.tracker.tree), changes)
        try:
            await self._project.inquire_all(tree, self._state.blobs.get)
        except KnockonError:  # That is the observers' news to tell, and says nothing of packages.
            return None, ()
        finally:
            self._stamp = self._project.stamp()
        installed = self._project.packages()
        try:
            known = frozenset(json.loads(self._packages_file.read_bytes()))
        except (OSError, ValueError, TypeError):
            return installed, ()
        removed, added = sorted(known - installed), sorted(installed - known)
        listed = (*(f"-{name}" for name in removed), *(f"+{name}" for name in added))
        return installed, listed[:MAX_LISTED_PATHS]

    def left_out(self) -> dict[str, Role]:
        """What a copy needs besides the snapshot. Secrets in it are redacted from now on."""
        left_out = self.tracker.left_out()
        self.secrets.learn_unsaved(left_out)
        return left_out


async def after_checkout(
    workspace: Path, look: Callable[[], Awaitable[Sequence[Change]]]
) -> Sequence[Change]:
    """What `look` finds once git has let go of the tree.

    Its lock alone is not waited out: it is also held for a commit's editor, or left by a crash.
    """
    deadline = time.monotonic() + _LONGEST_S
    earlier: Sequence[Change] = ()
    while (changes := await look()) and changes != earlier:
        if not position.busy(workspace) or time.monotonic() > deadline:
            break
        earlier, stalled = changes, time.monotonic() + _STALL_S
        while position.busy(workspace) and time.monotonic() < stalled:
            await asyncio.sleep(_POLL_S)
    return changes
