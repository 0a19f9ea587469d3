"""The exporters that the settings ask for, run side by side and off every agent's path."""

import asyncio
import time
from dataclasses import asdict
from typing import Any

import structlog

from knockon.errors import KnockonError
from knockon.exports.exporter import Exporter
from knockon.runtime.runtime import Runtime

_POLL_S = 0.05
_RESTART_S = 5

logger = structlog.get_logger()


class Exports:
    """If `strict`, raises `KnockonError` for a setting that can never work, unlike an outage."""

    def __init__(self, runtime: Runtime, *, strict: bool = True) -> None:
        self._log = runtime.state.log
        self._exporters: list[Exporter] = []
        try:
            self._exporters = _configured(runtime)
        except KnockonError as error:
            if strict:
                raise
            logger.warning("exports_off", error=str(error))

    def standings(self) -> list[dict[str, Any]]:
        standings = (exporter.standing() for exporter in self._exporters)
        return [asdict(each) | {"behind": self._log.last_seq - each.cursor} for each in standings]

    async def flush(self, timeout_s: float, *, patient: bool = True) -> bool:
        """Whether all that is logged by now went out in time.

        Unless `patient`, an exporter with a fault is not waited for.
        """
        wanted, deadline = self._log.last_seq, time.monotonic() + timeout_s
        while behind := [s for e in self._exporters if (s := e.standing()).cursor < wanted]:
            if time.monotonic() > deadline or not (patient or any(not s.fault for s in behind)):
                return False
            await asyncio.sleep(_POLL_S)
        return True

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for exporter in self._exporters:
                tasks.create_task(_keep(exporter), name=f"export:{exporter.standing().name}")


async def _keep(exporter: Exporter) -> None:
    while True:
        try:
            await exporter.run()
        except Exception as error:
            logger.error("export_failed", exporter=exporter.standing().name, exc_info=error)
        await asyncio.sleep(_RESTART_S)


def _configured(runtime: Runtime) -> list[Exporter]:
    """Each is imported only if it is wanted, to keep the daemon's start short."""
    config = runtime.state.config
    exporters: list[Exporter] = []
    if config.mqtt.url:
        from knockon.exports.mqtt.exporter import MqttExporter

        exporters.append(MqttExporter(runtime))
    if config.fdb.cluster_file:
        from knockon.exports.foundationdb import Replicator

        exporters.append(Replicator(runtime))
    if config.otlp.endpoint:
        from knockon.exports.otlp import OtlpExporter

        exporters.append(OtlpExporter(runtime))
    return exporters
