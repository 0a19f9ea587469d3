"""Turns what happens on disk into snapshots, each with the actions that could have made it."""

import asyncio
import dataclasses
import json
import os
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import structlog

from knockon.errors import KnockonError
from knockon.files import load_cache
from knockon.processes.liveness import is_alive
from knockon.project.project import Project
from knockon.runtime.recording.half_done import HalfDoneCheckout
from knockon.runtime.recording.outage import Outage
from knockon.runtime.recording.own_commits import OwnCommits
from knockon.runtime.recording.ownership import Owners, owners, running_git
from knockon.runtime.recording.secret_versions import SecretVersions
from knockon.runtime.recording.squashes import Squashes
from knockon.runtime.recording.waiting_edits import WaitingEdits
from knockon.runtime.state import State
from knockon.schemas.events import Fact, plain, revive
from knockon.schemas.records import EXTERNAL, MAIN, Action, Arrival, Snapshot
from knockon.schemas.tree import Change, Lost, apply_changes, compose, shown_paths
from knockon.threads import exempt_thread, in_thread
from knockon.workspace.blobs.quota import QuotaError
from knockon.workspace.git import checkouts, position
from knockon.workspace.git.checkouts import Checkout
from knockon.workspace.tracking.churn import Churn
from knockon.workspace.tracking.scan import CaptureLimits
from knockon.workspace.tracking.tracker import Tracker
from knockon.workspace.undo.journal import JOURNAL, forget
from knockon.workspace.undo.restore import made_in_full, recover, restore

T = TypeVar("T")

MAX_LISTED_PATHS = 200
_MAX_LOOKS = 3
_MAX_PARENTS = 20
_SNAPSHOTS_PER_SAVE = 1000
_UNSEEN_GIT_S = 15
"""The longest wait for a git whose process cannot be seen. It is within what a hook may take."""
_STALL_S = 1
_POLL_S = 0.05
_NOBODY = Owners()

Groups = dict[Owners, list[Change]]
MakeRoom = Callable[["Recording"], Awaitable[None]]
"""Frees what it can, when the quota has refused a snapshot."""

logger = structlog.get_logger()


class Recording:
    """Takes snapshots and writes into the workspace, for the holder of the `Recorder`'s lock."""

    def __init__(
        self,
        state: State,
        project: Project,
        outage: Outage,
        running: Mapping[str, Action],
        *,
        make_room: MakeRoom,
        on_change: Callable[[], None],
    ) -> None:
        self._state = state
        self._project = project
        self._outage = outage
        self.running = running
        self._make_room = make_room
        # Its own, since the observers can keep all the shared ones busy for minutes.
        self._thread = ThreadPoolExecutor(1, "knockon-recorder", exempt_thread)
        self._churn = Churn()
        self._own_commits = OwnCommits(state)
        self._squashes = Squashes(state.workspace, state.blobs)
        self.waiting_edits = WaitingEdits(state.workspace, state.blobs)
        self.half_done = HalfDoneCheckout(state.workspace, state.blobs)
        self._journal = state.folder / JOURNAL
        self._has_unlogged_write = True
        """Whether the journal may hold a write that the log lacks, as it may after a kill."""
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
        """Run work that needs the lock, and that a tool call may therefore be waiting for."""
        return await in_thread(work, self._thread)

    def expect(self, action: Action, command: str) -> None:
        """Call it as an action begins, to note what its use of git would leave no trace of."""
        self._own_commits.expect(action, command)
        self._squashes.expect(action, command)

    def packages_moved(self) -> bool:
        return self._stamp != self._project.stamp()

    async def capture(
        self, *, full: bool = False, offline: bool = False, idle: bool = False
    ) -> None:
        """Record all that has changed. With `offline`, it moves the baseline.

        With `idle`, nothing rests on it, so files that churn may be left for later.
        """
        limits = CaptureLimits(
            keeps_unfit=any(not each.background for each in self.running.values())
        )
        if idle:
            limits = replace(limits, can_wait=self._churn.can_wait)
        async with self._outage:
            try:
                changes = await self._capture(limits, full=full, offline=offline)
            except QuotaError:
                await self._make_room(self)
                limits = replace(limits, drops_bulk=True)
                changes = await self._capture(limits, full=full, offline=offline)
            self._outage.end(self.head)
            self._outage.announce_unsaved(changes, self.head)
        if idle:
            self._churn.note(changes)

    async def _capture(
        self, limits: CaptureLimits, *, full: bool, offline: bool
    ) -> Sequence[Change]:
        self.finish_last_write()
        found, now, checkout = await self._look(limits, full=full)
        changes = found
        installed, packages = await self._package_changes(changes)
        running = list(self.running.values())
        self._own_commits.note(running)
        if not self.head:
            self.git = now
            self._commit(changes, ())
            changes = packages = ()
        arrived, merged, changes = await self._divide(changes, running, now, checkout)
        waited = {} if checkout else self.half_done.release(self.running.keys())
        changes, doubtful = self._outage.divide(changes) if running else (changes, ())
        groups = _grouped(changes, lambda c: waited.get(c) or self._owners(c, running))
        if not offline:
            groups = await self._filed(groups)
        before = self.git
        self.git = now
        try:
            bringers = running_git(running) if arrived else []
            for who, group in _grouped(arrived, lambda c: owners(c.path, bringers)).items():
                self._commit_for(who, group, arrival="git")
            for who, group in merged.items():
                self._commit_for(who, group, merged=True)
            installer = owners("site-packages", running)
            if packages:
                groups.setdefault(installer, [])
            lost = self._losses(running, groups)
            for who, group in groups.items():
                arrival: Arrival | None = "offline" if offline and not who.actions else None
                installs = packages if who == installer else ()
                its_losses = lost.get(who, ())
                self._commit_for(who, group, arrival=arrival, packages=installs, lost=its_losses)
            self.tracker.unsaved.recorded()
            for who, group in _grouped(doubtful, lambda c: owners(c.path, running)).items():
                self._commit_for(replace(who, shared=True), group)
        except Exception:
            self.git, self._stamp = before, None
            raise
        if installed is not None:
            self._packages_file.write_text(json.dumps(sorted(installed)))
        return found

    def _owners(self, change: Change, running: Sequence[Action]) -> Owners:
        return self.waiting_edits.doubted(owners(change.path, running), change, running)

    async def _divide(
        self,
        changes: Sequence[Change],
        running: Sequence[Action],
        now: position.GitState,
        checkout: Checkout | None,
    ) -> tuple[Sequence[Change], Groups, Sequence[Change]]:
        """In turn: what arrived, what git brought of the sessions' own commits, and the rest."""
        arrived: Sequence[Change] = ()
        merged: Groups = {}
        workspace, blobs, before = self._state.workspace, self._state.blobs, self.git
        if changes and now != before:
            split = partial(position.split_arrivals, workspace, blobs, before, now)
            arrived, changes = await self.in_thread(partial(split, changes))
        heads = [now.commit, now.merging]
        if self._squashes.under_way(self.running) and changes:
            split_off = partial(self._squashes.split, changes, before.commit)
            squashed, changes, tip = await self.in_thread(split_off)
            arrived = compose([*arrived, *squashed])
            heads.append(tip)
            if squashed:  # Its commit holds the work of all who were on that branch.
                await self.in_thread(lambda: self._own_commits.forget(before.commit, now.commit))
        if checkout:
            hold_back = partial(self.half_done.hold_back, checkout, changes, running, now.commit)
            written, changes = await self.in_thread(hold_back)
            arrived = compose([*arrived, *written])
        makers = self._own_commits.open_makers() if arrived else {}
        if makers:
            reclaim = partial(self._own_commits.reclaim, arrived, [*makers], heads, before)
            parts = await self.in_thread(reclaim)
            sessions = [name for commit in parts.commits.values() for name in makers[commit]]
            arrived = parts.others
            merged = _grouped(parts.own, lambda c: self._merger(c.path, running, sessions))
        return arrived, merged, changes

    def _merger(self, path: str, running: Sequence[Action], sessions: Sequence[str]) -> Owners:
        """These sessions answer for their commits, whoever has merged them."""
        makers = set(sessions)
        families = makers | {c.id for name in makers for c in self._state.catalog.children(name)}
        who = owners(path, [each for each in running_git(running) if each.session in families])
        return replace(who, session=sessions[0])

    async def _filed(self, groups: Groups) -> Groups:
        """External changes that hold a session's commits, as after a squash, go to that session."""
        external = groups.get(_NOBODY)
        makers = self._own_commits.open_makers() if external else {}
        if not (external and makers):
            return groups
        reclaim = partial(self._own_commits.reclaim, external, [*makers], (), self.git)
        parts = await self.in_thread(reclaim)
        if not parts.own:
            return groups
        session = makers[next(iter(parts.commits.values()))][0]
        filed = groups | {_NOBODY: list(parts.others), Owners(session=session): list(parts.own)}
        return {who: group for who, group in filed.items() if group}

    def _losses(self, running: Sequence[Action], groups: Groups) -> dict[Owners, tuple[Lost, ...]]:
        """What was destroyed without being saved, by owners. Adds the owners to `groups`."""
        self.tracker.unsaved.look(lambda path: owners(path, running).actions)
        lost: dict[Owners, tuple[Lost, ...]] = {}
        for each in list(self.tracker.unsaved.lost.values())[:MAX_LISTED_PATHS]:
            who = owners(each.path, running)
            lost[who] = (*lost.get(who, ()), each)
            if who.actions:  # Outside any call, a loss alone is not worth an action.
                groups.setdefault(who, [])
        return lost

    def _commit(
        self,
        changes: Sequence[Change],
        actions: tuple[str, ...],
        *,
        whole: Action | None = None,
        **fields: Any,
    ) -> Snapshot:
        """Store one snapshot, along with `whole`: a new action that consists of it alone."""
        draft = Snapshot(
            id=self._state.log.next_snapshot(),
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
        self.head = snapshot.id
        self.tracker.accept(changes)
        self.secrets.learn_saved((change.path, change.after) for change in changes)
        return snapshot

    def fork(self, track: str, parent: int, changes: Sequence[Change]) -> int:
        """Store a snapshot on another track. The workspace's own stays where it is."""
        draft = Snapshot(id=self._state.log.next_snapshot(), track=track, parent=parent)
        self._state.record("snapshot.taken", self._state.snapshots.filled(draft, changes))
        return draft.id

    def new_action(self, *, tool: str, session: str | None, **fields: Any) -> Action:
        return Action(
            id=self._state.log.next_id(Action),
            session=session,
            tool=tool,
            repository=self.git.repository,
            commit=self.git.commit,
            before=self.head,
            started=time.time(),
            **fields,
        )

    def summarised(self, action: Action, snapshots: Sequence[Snapshot], *, after: int) -> Action:
        """`action` with what these snapshots of its own say about it."""
        paths = shown_paths(self._state.snapshots.changes_in(snapshots))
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

    async def write(
        self, changes: tuple[Change, ...], draft: Action
    ) -> tuple[tuple[Change, ...], Action]:
        """Write changes into the workspace as one action, so that a kill leaves all or none.

        Returns the changes that took effect, and their action.
        """
        root, blobs = self._state.workspace, self._state.blobs
        note = json.dumps({"action": plain(draft), "head": self.head})
        try:
            await in_thread(lambda: restore(root, changes, blobs, journal=self._journal, note=note))
        except asyncio.CancelledError:
            # The files are written by now, and the last snapshot would call that external.
            self._has_unlogged_write = True
            raise
        # Something may have been put in a folder since the changes were worked out.
        changes = tuple(
            c for c in changes if c.after or not c.only_folder or not os.path.isdir(root / c.path)
        )
        try:
            done = self._log_write(draft, changes, completed=True)
        except KnockonError as error:
            self._has_unlogged_write = True
            deed = f"Undid {draft.input}" if draft.undoes else "Made the changes"
            raise KnockonError(
                f"{deed} in the files; the log will show it once it can be written. {error}"
            ) from error
        forget(self._journal)
        return changes, done

    def finish_last_write(self) -> None:
        """Finish or reverse a write that was cut short, and log it, lest it pass for external."""
        if not self._has_unlogged_write:
            return
        state = self._state
        recovered = recover(state.workspace, state.blobs, journal=self._journal)
        if recovered:
            note = json.loads(recovered.note)
            # Whoever has edited a restored file since is not to be blamed for restoring it.
            changes = made_in_full(state.workspace, journal=self._journal) or recovered.changes
            if changes and note["head"] == self.head:
                if "action" in note:
                    draft = revive(Action, note["action"])
                else:  # An earlier release wrote this journal.
                    draft = self.undo_draft([state.catalog.action(note["undoes"])], None)
                self._log_write(draft, changes, completed=recovered.completed)
            logger.warning("undo_recovered", completed=recovered.completed, left=recovered.left)
            forget(self._journal)
        self._has_unlogged_write = False

    def undo_draft(self, targets: Sequence[Action], caller: Action | None) -> Action:
        """Without a caller, it is filed under the session whose work it takes back, if only one."""
        first, sessions = targets[0], {target.session for target in targets}
        owner = first.session if len(sessions) == 1 else None
        return self.new_action(
            tool="undo",
            session=caller.session if caller else owner,
            agent=caller.agent if caller else "",
            within=caller.id if caller else None,
            prompt=caller.prompt if caller else None,
            input=first.id,
            intent=f"Take back {first.id}",
            undoes=first.id,
            also_undoes=tuple(target.id for target in targets[1:]),
        )

    async def has_unsaved_changes(self) -> bool:
        """Look at the disk, and log nothing."""
        # A file that churns never lets a burst end, and each look would store another version.
        limits = CaptureLimits(can_wait=self._churn.is_churning, keeps_unfit=True)
        return bool(await self.in_thread(lambda: self.tracker.capture(limits=limits)))

    def _log_write(self, draft: Action, changes: Sequence[Change], *, completed: bool) -> Action:
        name = self._state.log.next_id(Action)
        action = replace(draft, id=name, result="ok" if completed else "failed")
        self._commit(changes, (name,), whole=action)
        return self._state.catalog.action(name)

    async def _look(
        self, limits: CaptureLimits, *, full: bool
    ) -> tuple[Sequence[Change], position.GitState, Checkout | None]:
        """The changes, where git stood once they were all made, and any checkout under way.

        A checkout that ends during a look is seen in part. Its rest would be found later, with git
        standing still, and be blamed on whoever was running.
        """
        changes: Sequence[Change] = ()
        now, checkout = self.git, None
        for _ in range(_MAX_LOOKS):
            if full or self.tracker.noticed():
                changes, checkout = await self._look_beside_git(limits, full=full)
            full = False
            earlier, now = now, position.read_state(self._state.workspace)
            if now == earlier:
                break
        return changes, now, checkout

    async def _look_beside_git(
        self, limits: CaptureLimits, *, full: bool
    ) -> tuple[Sequence[Change], Checkout | None]:
        """The changes, and the checkout that is in the middle of making some, if any.

        A git whose process cannot be seen, as in an editor or from a container, shows only by its
        lock. That is waited for while the tree goes on changing.
        """
        workspace = self._state.workspace
        deadline = time.monotonic() + _UNSEEN_GIT_S
        earlier: Sequence[Change] = ()
        while True:
            changes = await self._read_changes(limits, full=full)
            checkout = self.half_done.suspect() if changes else None
            if checkout and await self._is_alive(checkout):
                if not checkout.is_writing:  # It may have been when the look began.
                    changes = await self._read_changes(limits, full=False)
                return changes, checkout
            has_settled = not changes or changes == earlier
            if has_settled or not position.busy(workspace) or time.monotonic() > deadline:
                return changes, None
            earlier = changes
            stalled = time.monotonic() + _STALL_S
            while position.busy(workspace) and time.monotonic() < stalled:
                await asyncio.sleep(_POLL_S)

    async def _is_alive(self, checkout: Checkout) -> bool:
        return await self.in_thread(lambda: checkouts.is_alive(checkout.repository))

    async def _read_changes(self, limits: CaptureLimits, *, full: bool) -> Sequence[Change]:
        if not full and self.tracker.is_light():  # It takes less than waking a thread would.
            return self.tracker.capture(limits=limits)
        return await self.in_thread(lambda: self.tracker.capture(full=full, limits=limits))

    def _commit_for(self, who: Owners, changes: Sequence[Change], **fields: Any) -> None:
        actions, whole = who.actions, None
        if who.shared or not actions:
            sessions = self._state.catalog.open_sessions()
            runs = [s.id for s in sessions if s.host == "run" and is_alive(s.pid, since=s.started)]
            session = who.session or (runs[0] if len(runs) == 1 else None)
            whole = self.new_action(tool=EXTERNAL, session=session, result="ok")
            whole = replace(whole, in_outage=bool(self._outage.reason))
            actions = (*actions, whole.id)
        self._commit(changes, actions, whole=whole, **fields)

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
        known = load_cache(self._packages_file, lambda content: frozenset(json.loads(content)))
        if known is None:
            return installed, ()
        removed, added = sorted(known - installed), sorted(installed - known)
        listed = (*(f"-{name}" for name in removed), *(f"+{name}" for name in added))
        return installed, listed[:MAX_LISTED_PATHS]


def _grouped(changes: Iterable[Change], owners_of: Callable[[Change], Owners]) -> Groups:
    groups: Groups = {}
    for change in changes:
        groups.setdefault(owners_of(change), []).append(change)
    return groups
