"""Removes content that nothing needs any more, while recording goes on."""

import asyncio
import contextlib
import functools
import math
import threading
import time
from collections.abc import Callable, Container
from dataclasses import dataclass

import structlog

from knockon.client.state_folder import RESERVE
from knockon.errors import KnockonError, UnavailableError
from knockon.maintenance.gc import pins as holders
from knockon.maintenance.gc.census import Census
from knockon.maintenance.gc.files import File, abandoned, other_size, remove, size_of, transcripts
from knockon.maintenance.gc.pins import Pin
from knockon.maintenance.gc.priority import Worth
from knockon.maintenance.gc.selection import HIGH_WATER, Held, Selection, Terms, select
from knockon.maintenance.gc.selection_losses import Cost, cost_of
from knockon.runtime.checking.past import Archive
from knockon.runtime.recording.authorship import AuthorshipRecorder
from knockon.runtime.recording.recorder import Recorder
from knockon.runtime.state import State
from knockon.schemas.losses import Loss
from knockon.threads import in_thread
from knockon.workspace.blobs.quota import on_disk

GRACE_S = 60
"""How long it may take from storing a blob to logging the event that names it."""

_LOG = "the log, which is never pruned, its indexes, caches and missions' folders"

logger = structlog.get_logger()


@dataclass(frozen=True, slots=True, kw_only=True)
class Collection:
    """What was done, or with `dry_run` what would be."""

    dry_run: bool
    freed_bytes: int
    blobs: int
    leftovers: int
    """Other files."""
    used_bytes: int
    quota_bytes: int
    held: tuple[Held, ...]
    no_longer_undoable: tuple[str, ...]
    only_copies: tuple[str, ...]
    loss: Loss | None


class Collector:
    """Prunes the store. Several collections may be under way, and they take turns to decide.

    The loss is logged before any blob goes, so a kill leaves only blobs that nothing needs.
    """

    def __init__(
        self, state: State, recorder: Recorder, scribe: AuthorshipRecorder, archive: Archive
    ) -> None:
        self._state = state
        self._recorder = recorder
        self._scribe = scribe
        self._archive = archive
        self._counting = threading.Lock()
        """A blob that went during a count would be taken off twice."""
        self._sweeping = asyncio.Lock()
        """Held from a decision until its blobs are gone. Take it after the recorder's lock."""
        self._sweeps = 0
        """A census from before the last of them lists blobs that are gone."""
        self.observers: Container[str] | None = None
        self.on_measured: Callable[[], None] = lambda: None
        self.on_loss: Callable[[Loss], None] = lambda loss: None
        self.attainable: float = math.inf
        """The most room that the last collection could have made."""

    def pins(self) -> list[Pin]:
        return holders.pins(self._state, self._recorder, self.observers)

    async def collect(
        self, *, dry_run: bool = False, keep_days: float | None = None, locked: bool = False
    ) -> Collection:
        """`keep_days` stands in for the setting. `locked`: the caller has the recorder's lock."""
        state, quota, began = self._state, self._state.blobs.quota, time.time()
        files = await in_thread(
            lambda: abandoned(state.folder, before=began - GRACE_S, live=state.blobs.drafts)
        )
        freed = size_of(files) if dry_run else await in_thread(lambda: remove(files))
        with state.blobs.watching() as claimed:
            sweeps, unread = self._sweeps, await self._unread()
            # The slow parts come first, and only what is new since is read under the lock.
            census = await self._take_census()
            async with contextlib.AsyncExitStack() as turn:
                async with contextlib.nullcontext() if locked else self._recorder.lock:
                    await turn.enter_async_context(self._sweeping)
                    if sweeps != self._sweeps:
                        census = await self._take_census()
                    # An undo puts old content back without storing it, so none may be under way.
                    chosen, cost = await self._decide(census, unread, keep_days, began)
                    if cost.loss and not dry_run:
                        self._announce(cost.loss)
                old = await in_thread(lambda: self._transcripts(census, chosen))
                blobs = census.count_versions(chosen.doomed)
                if dry_run:
                    freed += chosen.freed + size_of(old)
                else:
                    blobs, size = await in_thread(lambda: self._sweep(census, chosen, claimed))
                    self._sweeps += bool(size)
                    freed += size + await in_thread(lambda: remove(old))
                    logger.info("collected", blobs=blobs, freed_bytes=freed)
                    quota.other = max(0, quota.other - size_of(old))
        self.attainable = quota.bulk_limit - quota.other - chosen.unfreeable
        return Collection(
            dry_run=dry_run,
            freed_bytes=freed,
            blobs=blobs,
            leftovers=len(files) + len(old),
            used_bytes=quota.used,
            quota_bytes=round(quota.limit),
            held=(*chosen.held, Held(_LOG, quota.other)),
            no_longer_undoable=cost.actions,
            only_copies=cost.only_copies,
            loss=cost.loss,
        )

    async def take_back_from_git(self) -> None:
        async with self._sweeping:
            await in_thread(self._state.blobs.take_back_from_git)

    def count(self) -> Census:
        """List the blobs, and correct the quota's figures. It blocks."""
        state, quota = self._state, self._state.blobs.quota
        with self._counting:
            counted, was_writing = quota.stored, bool(state.blobs.drafts)
            census = Census(state)
            listed, now = sum(map(on_disk, census.sizes)), quota.stored
            # A listing can miss what is written meanwhile, and then gives only a lower bound.
            quota.correct(max(0, listed - now) if was_writing or now != counted else listed - now)
        quota.other = other_size(state.folder, quota.limit)
        return census

    async def _take_census(self) -> Census:
        quota = self._state.blobs.quota
        census = await in_thread(self.count)
        self.on_measured()
        await in_thread(census.read_log)
        await holders.baselines(self._state, self._archive)
        if quota.used + quota.wanted > HIGH_WATER * quota.bulk_limit:
            await in_thread(census.ask_git)
        return census

    async def _unread(self) -> list[Pin]:
        """Blame lasts for ever, provided that the scribe has seen the content first."""
        try:
            await self._scribe.catch_up()
        except KnockonError:
            try:
                self._give_up_reserve()
                await self._scribe.catch_up()
            except KnockonError:
                noted = self._state.catalog.count("authorship")
                return [Pin(noted, "blame, which has yet to read it", "make room for the log")]
        return []

    async def _decide(
        self, census: Census, unread: list[Pin], keep_days: float | None, began: float
    ) -> tuple[Selection, Cost]:
        """A finding can open, and a mission be resumed, without the lock. That is a new round."""
        while True:
            census.hold(await holders.baselines(self._state, self._archive))
            pins = self.pins()
            choose = functools.partial(self._choose, census, [*pins, *unread], keep_days, began)
            chosen, cost = await in_thread(choose)
            new_pins = set(self.pins()) - set(pins)
            if not cost.loss or all(cost.loss.snapshot <= pin.snapshot for pin in new_pins):
                return chosen, cost

    def _choose(
        self, census: Census, pins: list[Pin], keep_days: float | None, began: float
    ) -> tuple[Selection, Cost]:
        state, recorder = self._state, self._recorder
        census.read_log()
        census.hold([*holders.workspace_content(state, recorder), *census.forked])
        census.hold(holders.pinned_trees(state, pins, recorder.head))
        census.value(holders.unapplied_work(state), Worth.LAST_COPY)
        terms = self._terms(census, pins, keep_days, began)
        chosen = select(census, terms)
        return chosen, cost_of(state, census, terms, chosen, keep_days)

    def _terms(self, census: Census, pins: list[Pin], days: float | None, began: float) -> Terms:
        state, quota = self._state, self._state.blobs.quota
        days = state.config.disk.keep_days if days is None else days
        repairs = (folder.stat().st_mtime for folder in state.folder.glob("damaged-*"))
        return Terms(
            expired=state.history.expired,
            pin=min(pins, key=lambda pin: pin.snapshot, default=None),
            unchecked_from=min((pin.snapshot for pin in pins if pin.is_checking), default=None),
            older_than=None if days is None else began - days * 86_400,
            limit=quota.bulk_limit,
            other=quota.other,
            wanted=quota.wanted,
            recent_from=holders.unlogged_since(pins, began) - GRACE_S,
            log_from=max([*census.times[:1], *repairs], default=0),
        )

    def _announce(self, loss: Loss) -> None:
        state = self._state
        try:
            state.record("protection.pruned", loss)
        except UnavailableError:
            self._give_up_reserve()
            state.record("protection.pruned", loss)
        state.history.note_pruning(loss)
        logger.warning("pruned", text=loss.text, actions=loss.actions)
        self.on_loss(loss)

    def _give_up_reserve(self) -> None:
        (self._state.folder / RESERVE).unlink(missing_ok=True)

    def _transcripts(self, census: Census, chosen: Selection) -> list[File]:
        catalog = self._state.catalog
        cut = max([chosen.expired, *(census.needed_until[each] for each in chosen.by_quota)])
        ended = (mission.id for mission in catalog.missions() if mission.ended is not None)
        old = [name for name in ended if catalog.seq_of("mission", name) <= cut]
        return transcripts(self._state.folder, old)

    def _sweep(self, census: Census, chosen: Selection, claimed: set[str]) -> tuple[int, int]:
        blobs = self._state.blobs
        blobs.in_git.note({census.name(each): census.in_git[each] for each in chosen.left_to_git})
        with self._counting:
            gone = [e for e in chosen.doomed if blobs.discard(census.name(e), unless=claimed)]
        return census.count_versions(gone), sum(on_disk(census.sizes[each]) for each in gone)
