"""Replicates the log into a FoundationDB cluster, by the cursor that the cluster holds."""

import asyncio
import random
import time
from pathlib import Path

import structlog

from knockon.errors import KnockonError, UnavailableError
from knockon.exports.exporter import ExportState
from knockon.history.fleet.copying import Copier
from knockon.history.fleet.fleet import Fleet
from knockon.history.fleet.sources import StoredLog
from knockon.runtime.runtime import Runtime
from knockon.store.checksums import LogDriver
from knockon.store.foundationdb import FoundationDriver
from knockon.threads import in_thread

_GATHER_S = 0.1
"""Lets the call that logged an event be answered first, and its neighbours share a transaction."""
_SILENCE_S = 1.5
_FIRST_PAUSE_S = 0.1

logger = structlog.get_logger()


class Replicator:
    """The exporter for FoundationDB."""

    def __init__(self, runtime: Runtime, *, longest_pause_s: float = 10) -> None:
        state, settings = runtime.state, runtime.state.config.fdb
        self._runtime = runtime
        self._longest_pause_s = longest_pause_s
        self._target = str(state.workspace / Path(settings.cluster_file or "").expanduser())
        self._fleet = Fleet(FoundationDriver(self._target, timeout_s=settings.timeout_s))
        # A connection of its own, since the daemon's appends would queue behind these reads.
        self._local = LogDriver(state.folder / "log.sqlite", read_only=True)
        self._copier = Copier(StoredLog(state.source, self._local), self._fleet)
        self._fault = ""
        self._asked_at: float | None = None

    def state(self) -> ExportState:
        # Said long before the timeout, so that a daemon which is stopping need not wait for that.
        asked_at = self._asked_at
        is_silent = asked_at is not None and time.monotonic() - asked_at > _SILENCE_S
        fault = self._fault or ("The cluster is not answering." if is_silent else "")
        return ExportState(name="fdb", target=self._target, cursor=self._copier.cursor, fault=fault)

    async def run(self) -> None:
        try:
            await self._replicate()
        except asyncio.CancelledError:
            await in_thread(self._local.close)
            raise
        except Exception as error:
            self._fault = f"It failed with {type(error).__name__}; daemon.log has the traceback."
            raise

    async def _replicate(self) -> None:
        pause_s = _FIRST_PAUSE_S
        while True:
            try:
                await self._copy_in_thread()
            except KnockonError as error:
                if self._fault != str(error):
                    logger.warning("replication_paused", error=str(error))
                self._fault = str(error)
                if not isinstance(error, UnavailableError):
                    pause_s = self._longest_pause_s
                await asyncio.sleep(pause_s * random.uniform(0.5, 1))
                pause_s = min(pause_s * 2, self._longest_pause_s)
                continue
            if self._fault:
                logger.info("replication_resumed", cursor=self._copier.cursor)
            self._fault = ""
            pause_s = _FIRST_PAUSE_S
            if self._copier.cursor >= self._runtime.state.log.last_seq:
                await self._runtime.state.bus.receive(self._copier.cursor, limit=0, wait_s=None)
                await asyncio.sleep(_GATHER_S)

    async def _copy_in_thread(self) -> None:
        work = asyncio.get_running_loop().run_in_executor(None, self._copy)
        try:
            await asyncio.shield(work)
        except asyncio.CancelledError:
            self._fleet.driver.close()  # Else the thread would wait out its timeout.
            await asyncio.gather(work, return_exceptions=True)
            raise

    def _copy(self) -> None:
        """Asking each time also notices a cluster that was wiped, or restored from a backup."""
        self._asked_at = time.monotonic()
        try:
            self._copier.locate()
        finally:
            self._asked_at = None
        self._copier.send()
