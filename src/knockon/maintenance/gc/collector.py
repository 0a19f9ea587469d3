"""Keeps the state folder within its quota and its retention, while recording goes on."""

import asyncio
import contextlib
import functools
import json
import math
import os
import threading
import time
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

import structlog

from knockon.client.state_folder import RESERVE
from knockon.errors import KnockonError, UnavailableError
from knockon.files import save_cache
from knockon.maintenance.gc import pins
from knockon.maintenance.gc.census import Census
from knockon.maintenance.gc.files import File, abandoned, other_size, remove, size_of, transcripts
from knockon.maintenance.gc.pins import Pin, Recorded, taken_at
from knockon.maintenance.gc.priority import Priority
from knockon.maintenance.gc.selection import (
    HIGH_WATER,
    Cost,
    PruneLimits,
    Retained,
    Selection,
    cost_of,
    select,
)
from knockon.runtime.checking.past import Archive
from knockon.runtime.recording.authorship import AuthorshipRecorder
from knockon.runtime.recording.outage import Outage
from knockon.runtime.recording.recorder import Recorder
from knockon.runtime.recording.recording import Recording
from knockon.runtime.state import State
from knockon.schemas.losses import DEFAULT_QUOTA_GB, Loss
from knockon.text import in_words
from knockon.threads import in_thread
from knockon.workspace.blobs.quota import on_disk

_LOG = "the log, which is never pruned, its indexes, caches and missions' folders"
_ROUND_S = 600
_RETRY_S = 60
_DAY_S = 86_400
_RESERVE_BYTES = 2**20

logger = structlog.get_logger()


@dataclass(frozen=True, slots=True, kw_only=True)
class Collection:
    """What one collection did, or with `dry_run` would do."""

    dry_run: bool
    freed_bytes: int
    blobs: int
    leftovers: int
    """Other files."""
    used_bytes: int
    quota_bytes: int
    held: tuple[Retained, ...]
    no_longer_undoable: tuple[str, ...]
    only_copies: tuple[str, ...]
    loss: Loss | None


class Collector:
    """Prunes the store: in the background, for `knockon gc`, and when a snapshot is refused.

    Several collections may be under way, and they take turns to decide. The loss is logged before
    any blob goes, so a kill leaves only blobs that nothing needs. The count of bytes is carried
    from one daemon to the next; after a kill it is taken anew.
    """

    def __init__(
        self,
        state: State,
        outage: Outage,
        authorship: AuthorshipRecorder,
        archive: Archive,
        observers: Container[str],
        *,
        grace_s: float = 60,
        first_round_s: float = 10,
    ) -> None:
        """`observers` names those that run. What they have yet to check is kept."""
        self._state = state
        self._quota = state.blobs.quota
        self._outage = outage
        self._authorship = authorship
        self._archive = archive
        self._observers = observers
        self._grace_s = grace_s
        """How long it may take from storing a blob to logging the event that names it."""
        self._first_round_s = first_round_s
        self._counting = threading.Lock()
        """A blob that went during a count would be taken off twice."""
        self._sweeping = asyncio.Lock()
        """Held from a decision until its blobs are gone. Take it after the recorder's lock."""
        self._sweeps = 0
        """A census from before the last of them lists blobs that are gone."""
        self._attainable: float = math.inf
        """The most room that the last collection could have made."""
        self._file = state.folder / "disk.json"
        self._is_exact = state.log.last_seq == 0 and next(state.blobs.listing(), None) is None
        self._inherited: int | None = 0 if self._is_exact else None
        """What a release without a quota had stored, once that is known."""
        self._measured_at = -1
        self._last_try: tuple[float, int | None] | None = None
        self._load()
        self._set_limit()
        self._save(is_final=False)

    async def run(self, recorder: Recorder) -> None:
        """Tend the store now and then, and whenever the quota is pressed, until cancelled."""
        wait_s = self._first_round_s
        while True:
            await self._quota.pressure.wait(wait_s)
            self._quota.pressure.clear()
            wait_s = _ROUND_S
            try:
                await self.tend(recorder)
            except (KnockonError, OSError) as error:
                logger.warning("collection_failed", error=str(error))
                await asyncio.sleep(_RETRY_S)

    async def tend(self, recorder: Recorder) -> None:
        """Collect if that is due. With nothing logged since the last time, it reads no folder."""
        state, quota = self._state, self._quota
        async with self._sweeping:
            await in_thread(state.blobs.take_back_from_git)
        if self._measured_at != state.log.last_seq:
            self._measured_at = state.log.last_seq
            await in_thread(self._keep_reserve)
            await in_thread(self._measure)
            self._note_measured()
        if quota.wanted:
            await self.make_room(recorder)
        elif quota.used > quota.high_water or self._is_overdue(recorder):
            await self.collect(recorder)

    async def make_room(self, recorded: Recorded) -> None:
        """Collect for a write that was refused, unless that has just been tried in vain."""
        oldest = next((pin.snapshot for pin in self.pins(recorded)), None)
        if self._last_try and self._quota.wanted > self._attainable:
            then, pinned = self._last_try
            if pinned == oldest and time.monotonic() - then < _RETRY_S:
                return
        await self.collect(recorded)
        self._last_try = (time.monotonic(), oldest)
        self._quota.forget_refusal()

    async def collect(
        self, recorded: Recorded, *, dry_run: bool = False, keep_days: float | None = None
    ) -> Collection:
        """Prune once. A caller with the lock gives its `Recording`. `keep_days` is for this run."""
        state, quota = self._state, self._quota
        began = time.time()
        files = await in_thread(
            lambda: abandoned(state.folder, before=began - self._grace_s, live=state.blobs.drafts)
        )
        freed = size_of(files) if dry_run else await in_thread(lambda: remove(files))
        async with contextlib.AsyncExitStack() as turn:
            claimed = turn.enter_context(state.blobs.watching())
            sweeps = self._sweeps
            unread = await self._unread()
            # The slow parts come first, and only what is new since is read under the lock.
            census = await self._take_census()
            # An undo puts old content back without storing it, so none may be under way.
            async with _locked(recorded) as recording:
                await turn.enter_async_context(self._sweeping)
                if sweeps != self._sweeps:
                    census = await self._take_census()
                chosen, cost = await self._decide(recording, census, unread, keep_days, began)
                if cost.loss and not dry_run:
                    self._announce(cost.loss)
            old = await in_thread(lambda: self._transcripts(census, chosen))
            if dry_run:
                blobs = census.count_versions(chosen.doomed)
                freed += chosen.freed + size_of(old)
            else:
                blobs, size = await in_thread(lambda: self._sweep(census, chosen, claimed))
                if size:
                    self._sweeps += 1
                freed += size + await in_thread(lambda: remove(old))
                logger.info("collected", blobs=blobs, freed_bytes=freed)
                quota.note_other(quota.other - size_of(old))
        self._attainable = quota.bulk_limit - quota.other - chosen.unfreeable
        held = (*chosen.held, Retained(_LOG, quota.other))
        if not dry_run:
            self._note_collection(held)
        return Collection(
            dry_run=dry_run,
            freed_bytes=freed,
            blobs=blobs,
            leftovers=len(files) + len(old),
            used_bytes=quota.used,
            quota_bytes=round(quota.limit),
            held=held,
            no_longer_undoable=cost.actions,
            only_copies=cost.only_copies,
            loss=cost.loss,
        )

    def pins(self, recorded: Recorded) -> list[Pin]:
        """What is in use, oldest first."""
        return sorted(pins.pins_of(self._state, recorded, self._observers))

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

    def count(self) -> Census:
        """List the blobs, and correct the quota's figures. It blocks."""
        state, quota = self._state, self._quota
        with self._counting:
            counted, was_writing = quota.stored, bool(state.blobs.drafts)
            census = Census(state)
            listed, now = sum(map(on_disk, census.sizes)), quota.stored
            # A listing can miss what is written meanwhile, and then gives only a lower bound.
            quota.correct(max(0, listed - now) if was_writing or now != counted else listed - now)
        quota.note_other(other_size(state.folder, quota.limit))
        return census

    async def _take_census(self) -> Census:
        quota = self._quota
        census = await in_thread(self.count)
        self._note_measured()
        await in_thread(census.read_log)
        await pins.baselines(self._state, self._archive)
        if quota.used + quota.wanted > HIGH_WATER * quota.bulk_limit:
            await in_thread(census.ask_git)
        return census

    async def _unread(self) -> list[Pin]:
        """Have blame read what it needs before that goes. Returns a pin if it could not."""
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
        self,
        recording: Recording,
        census: Census,
        unread: list[Pin],
        keep_days: float | None,
        began: float,
    ) -> tuple[Selection, Cost]:
        """Choose again if a finding opened or a mission was resumed, since those need no lock."""
        while True:
            census.hold(await pins.baselines(self._state, self._archive))
            known = self.pins(recording)
            choose = functools.partial(
                self._choose, recording, census, [*known, *unread], keep_days, began
            )
            chosen, cost = await in_thread(choose)
            new_pins = set(self.pins(recording)) - set(known)
            if not cost.loss or all(cost.loss.snapshot <= pin.snapshot for pin in new_pins):
                return chosen, cost

    def _choose(
        self,
        recording: Recording,
        census: Census,
        pinned: list[Pin],
        keep_days: float | None,
        began: float,
    ) -> tuple[Selection, Cost]:
        state = self._state
        census.read_log()
        census.hold([*pins.workspace_content(state, recording), *census.forked])
        census.hold(pins.pinned_trees(state, pinned, recording.head))
        census.value(pins.unapplied_work(state), Priority.LAST_COPY)
        terms = self._terms(census, pinned, keep_days, began)
        chosen = select(census, terms)
        return chosen, cost_of(state, census, terms, chosen, keep_days)

    def _terms(
        self, census: Census, pinned: list[Pin], days: float | None, began: float
    ) -> PruneLimits:
        state, quota = self._state, self._quota
        days = state.config.disk.keep_days if days is None else days
        repairs = (folder.stat().st_mtime for folder in state.folder.glob("damaged-*"))
        return PruneLimits(
            expired=state.snapshots.expired,
            pin=min(pinned, key=lambda pin: pin.snapshot, default=None),
            unchecked_from=min((pin.snapshot for pin in pinned if pin.is_checking), default=None),
            older_than=None if days is None else began - days * _DAY_S,
            limit=quota.bulk_limit,
            other=quota.other,
            wanted=quota.wanted,
            recent_from=pins.unlogged_since(pinned, began) - self._grace_s,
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

    def _note_collection(self, held: Sequence[Retained]) -> None:
        quota = self._quota
        # Where little could be freed, the next try waits until half of the rest is used.
        halfway = (quota.used + quota.limit) / 2 if quota.used < quota.limit else math.inf
        most = max(held, key=lambda each: each.bytes)
        advice = (
            f"The most, {in_words(most.bytes)}, is {most.why}. Raise disk.quota_gb or add "
            "large files to snapshots.exclude, and restart Knockon; "
            "`knockon gc --dry-run` says what is held."
        )
        quota.note_collection(high_water=max(HIGH_WATER * quota.limit, halfway), advice=advice)

    def _is_overdue(self, recorder: Recorder) -> bool:
        """Content may outstay its time by a tenth, up to a day, to keep collections rare."""
        state, days = self._state, self._state.config.disk.keep_days
        if days is None:
            return False
        floor = state.snapshots.expired
        oldest = state.catalog.snapshot_after(max(1, floor))
        if oldest is None or any(max(floor, p.snapshot) < oldest.id for p in self.pins(recorder)):
            return False
        return time.time() - taken_at(state, oldest.id) > (days + min(1, days / 10)) * _DAY_S

    def _measure(self) -> None:
        if self._is_exact:
            self._quota.note_other(other_size(self._state.folder, self._quota.limit))
        else:
            self.count()

    def _note_measured(self) -> None:
        self._is_exact = True
        if self._inherited is None:
            self._inherited = self._quota.used
            self._set_limit()
        self._save(is_final=False)

    def _set_limit(self) -> None:
        chosen = self._state.config.disk.quota_gb
        if chosen is not None:
            limit = chosen * 2**30
        elif self._inherited is not None:
            # Upgrading must prune nothing, however much was stored before there was a quota.
            limit = DEFAULT_QUOTA_GB * 2**30 + self._inherited / HIGH_WATER
        else:
            return
        self._quota.set_limit(limit, high_water=HIGH_WATER * limit)

    def _keep_reserve(self) -> None:
        file = self._state.folder / RESERVE
        with contextlib.suppress(OSError):
            room = os.statvfs(self._state.folder)
            if not file.exists() and room.f_bavail * room.f_frsize > 4 * _RESERVE_BYTES:
                file.write_bytes(os.urandom(_RESERVE_BYTES))  # Zeros might be compressed away.

    def _load(self) -> None:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, OverflowError):
            saved = json.loads(self._file.read_bytes())
            stored, other = int(saved["stored"]), int(saved["other"])
            self._quota.correct(stored - self._quota.stored)
            self._quota.note_other(other)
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
        save_cache(self._file, json.dumps(counts | final).encode())


def _locked(recorded: Recorded) -> contextlib.AbstractAsyncContextManager[Recording]:
    if isinstance(recorded, Recording):
        return contextlib.nullcontext(recorded)
    return recorded.locked()
