"""Removes content that nothing needs any more, while recording goes on.

Keeps the state folder within its quota and its retention, with nobody asking.
"""

import asyncio
import contextlib
import functools
import json
import math
import os
import threading
import time
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any

import structlog

from knockon.client.state_folder import RESERVE
from knockon.errors import KnockonError, UnavailableError
from knockon.maintenance.gc import files
from knockon.maintenance.gc import pins as holders
from knockon.maintenance.gc.census import Census
from knockon.maintenance.gc.files import File, abandoned, other_size, remove, size_of, transcripts
from knockon.maintenance.gc.pins import Pin, taken_at
from knockon.maintenance.gc.priority import Worth
from knockon.maintenance.gc.selection import (
    HIGH_WATER,
    Cost,
    Held,
    Selection,
    Terms,
    cost_of,
    select,
)
from knockon.runtime.checking.past import Archive
from knockon.runtime.recording.authorship import AuthorshipRecorder
from knockon.runtime.recording.outage import Outage
from knockon.runtime.recording.recorder import Recorder
from knockon.runtime.state import State
from knockon.schemas.losses import DEFAULT_QUOTA_GB, Loss
from knockon.text import in_words
from knockon.threads import in_thread
from knockon.workspace.blobs.quota import on_disk
from knockon.workspace.tracking.scan import write_json

GRACE_S = 60
"""How long it may take from storing a blob to logging the event that names it."""

_LOG = "the log, which is never pruned, its indexes, caches and missions' folders"

logger = structlog.get_logger()

FIRST_ROUND_S = 10
_ROUND_S = 600
_RETRY_S = 60
_DAY_S = 86_400
_RESERVE_BYTES = 2**20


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
        self, state: State, recorder: Recorder, authorship: AuthorshipRecorder, archive: Archive
    ) -> None:
        self._state = state
        self._recorder = recorder
        self._authorship = authorship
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
            await self._authorship.catch_up()
        except KnockonError:
            try:
                self._give_up_reserve()
                await self._authorship.catch_up()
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
            expired=state.snapshots.expired,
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
        state.snapshots.note_pruning(loss)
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


class Keeper:
    """The count of bytes is carried from one daemon to the next. After a kill it is taken anew."""

    def __init__(self, state: State, collector: Collector, outage: Outage) -> None:
        self._state = state
        self._outage = outage
        self.collector = collector
        self._quota = state.blobs.quota
        self._file = state.folder / "disk.json"
        self._loop = asyncio.get_running_loop()
        self._pressed = asyncio.Event()
        self._is_exact = state.log.last_seq == 0 and next(state.blobs.listing(), None) is None
        self._inherited: int | None = 0 if self._is_exact else None
        """What a release without a quota had stored, once that is known."""
        self._measured_at = -1
        self._last_try: tuple[float, int | None] | None = None
        self._load()
        self._set_limit()
        self._save(is_final=False)
        self._quota.on_pressure = self._wake
        collector.on_measured = self._note_measured

    async def run(self) -> None:
        wait_s = FIRST_ROUND_S
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wait_s):
                    await self._pressed.wait()
            self._pressed.clear()
            wait_s = _ROUND_S
            try:
                await self.tend()
            except (KnockonError, OSError) as error:
                logger.warning("collection_failed", error=str(error))
                await asyncio.sleep(_RETRY_S)

    async def tend(self) -> None:
        """Collect if that is due. With nothing logged since the last time, it reads no folder."""
        state, quota = self._state, self._quota
        await self.collector.take_back_from_git()
        if self._measured_at != state.log.last_seq:
            self._measured_at = state.log.last_seq
            await in_thread(self._keep_reserve)
            await in_thread(self._measure)
            self._note_measured()
        if quota.wanted:
            await self.make_room(locked=False)
        elif quota.used > quota.high_water or self._is_overdue():
            await self.collect()

    async def collect(self, **terms: Any) -> Collection:
        done = await self.collector.collect(**terms)
        if not done.dry_run:
            quota = self._quota
            # Where little could be freed, the next try waits until half of the rest is used.
            halfway = (quota.used + quota.limit) / 2 if quota.used < quota.limit else math.inf
            quota.high_water = max(HIGH_WATER * quota.limit, halfway)
            most = max(done.held, key=lambda held: held.bytes)
            quota.advice = (
                f"The most, {in_words(most.bytes)}, is {most.why}. Raise disk.quota_gb or add "
                "large files to snapshots.exclude, and restart Knockon; "
                "`knockon gc --dry-run` says what is held."
            )
        return done

    async def make_room(self, *, locked: bool = True) -> None:
        """Collect for a write that was refused, unless that has just been tried in vain."""
        pin = next((pin.snapshot for pin in self.collector.pins()), None)
        if self._last_try and self._quota.wanted > self.collector.attainable:
            then, pinned = self._last_try
            if pinned == pin and time.monotonic() - then < _RETRY_S:
                return
        await self.collect(locked=locked)
        self._last_try = (time.monotonic(), pin)
        self._quota.wanted = 0

    def summary(self) -> dict[str, Any]:
        quota, pruned = self._quota, self._state.snapshots.pruned
        return {
            "used_bytes": quota.used,
            "quota_bytes": round(quota.limit) if quota.limit < math.inf else None,
            "keep_days": self._state.config.disk.keep_days,
            "pruned": pruned.text if pruned else "",
        }

    def close(self) -> None:
        self._save(is_final=True)
        if self._quota.stored > _RESERVE_BYTES:  # A brief daemon has had no round.
            self._keep_reserve()

    def _wake(self) -> None:
        if not self._pressed.is_set() and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._pressed.set)

    def _is_overdue(self) -> bool:
        """Content may outstay its time by a tenth, up to a day, to keep collections rare."""
        state, days = self._state, self._state.config.disk.keep_days
        if days is None:
            return False
        floor = state.snapshots.expired
        oldest = state.catalog.snapshot_after(max(1, floor))
        if oldest is None or any(max(floor, p.snapshot) < oldest.id for p in self.collector.pins()):
            return False
        return time.time() - taken_at(state, oldest.id) > (days + min(1, days / 10)) * _DAY_S

    def _measure(self) -> None:
        if self._is_exact:
            self._quota.other = files.other_size(self._state.folder, self._quota.limit)
        else:
            self.collector.count()

    def _note_measured(self) -> None:
        self._is_exact = True
        if self._inherited is None:
            self._inherited = self._quota.used
            self._set_limit()
        self._save(is_final=False)

    def _set_limit(self) -> None:
        quota, chosen = self._quota, self._state.config.disk.quota_gb
        if chosen is not None:
            quota.limit = chosen * 2**30
        elif self._inherited is not None:
            # Upgrading must prune nothing, however much was stored before there was a quota.
            quota.limit = DEFAULT_QUOTA_GB * 2**30 + self._inherited / HIGH_WATER
        quota.high_water = HIGH_WATER * quota.limit

    def _keep_reserve(self) -> None:
        file = self._state.folder / RESERVE
        with contextlib.suppress(OSError):
            room = os.statvfs(self._state.folder)
            if not file.exists() and room.f_bavail * room.f_frsize > 4 * _RESERVE_BYTES:
                file.write_bytes(os.urandom(_RESERVE_BYTES))  # Zeros might be compressed away.

    def _load(self) -> None:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, OverflowError):
            saved = json.loads(self._file.read_bytes())
            self._quota.stored, self._quota.other = int(saved["stored"]), int(saved["other"])
            self._inherited = None if saved["inherited"] is None else int(saved["inherited"])
            self._is_exact = saved["final_at"] == self._state.log.last_seq
            if saved["outage"]:
                self._outage.take_over(*saved["outage"])

    def _save(self, *, is_final: bool) -> None:
        quota, last = self._quota, self._state.log.last_seq
        counts = {"stored": quota.stored, "other": quota.other, "inherited": self._inherited}
        final = {
            "final_at": last if is_final and self._is_exact else None,
            "outage": self._outage.unfinished() if is_final else None,
        }
        with contextlib.suppress(OSError):
            write_json(self._file, counts | final)
