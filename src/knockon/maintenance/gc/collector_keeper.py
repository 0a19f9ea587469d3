"""Keeps the state folder within its quota and its retention, with nobody asking."""

import asyncio
import contextlib
import json
import math
import os
import time
from typing import Any

import structlog

from knockon.client.state_folder import RESERVE
from knockon.errors import KnockonError
from knockon.maintenance.gc import files
from knockon.maintenance.gc.collector import Collection, Collector
from knockon.maintenance.gc.pins import taken_at
from knockon.maintenance.gc.selection import HIGH_WATER
from knockon.runtime.recording.outage import Outage
from knockon.runtime.state import State
from knockon.schemas.losses import DEFAULT_QUOTA_GB
from knockon.text import in_words
from knockon.threads import in_thread
from knockon.workspace.tracking.scan_contents import write_json

FIRST_ROUND_S = 10
_ROUND_S = 600
_RETRY_S = 60
_DAY_S = 86_400
_RESERVE_BYTES = 2**20

logger = structlog.get_logger()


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
        quota, pruned = self._quota, self._state.history.pruned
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
        floor = state.history.expired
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
