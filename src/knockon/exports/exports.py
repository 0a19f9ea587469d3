"""Runs the exporters side by side, and off every agent's path."""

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
    """The exporters that the settings ask for."""

    def __init__(self, runtime: Runtime, *, strict: bool = True) -> None:
        """If `strict`, a setting that can never work raises `KnockonError`. An outage does not."""
        self._log = runtime.state.log
        self._exporters: list[Exporter] = []
        try:
            self._exporters = _configured(runtime)
        except KnockonError as error:
            if strict:
                raise
            logger.warning("exports_off", error=str(error))

    def states(self) -> list[dict[str, Any]]:
        now = (exporter.state() for exporter in self._exporters)
        return [asdict(each) | {"behind": self._log.last_seq - each.cursor} for each in now]

    async def flush(self, timeout_s: float, *, patient: bool = True) -> bool:
        """Whether all that is logged by now went out in time. Only `patient` waits out a fault."""
        wanted = self._log.last_seq
        deadline = time.monotonic() + timeout_s
        while behind := [each for each in self._exporters if each.state().cursor < wanted]:
            is_stuck = not patient and all(each.state().fault for each in behind)
            if is_stuck or time.monotonic() > deadline:
                return False
            await asyncio.sleep(_POLL_S)
        return True

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for exporter in self._exporters:
                tasks.create_task(_supervise(exporter), name=f"export:{exporter.state().name}")


async def _supervise(exporter: Exporter) -> None:
    while True:
        try:
            await exporter.run()
        except Exception as error:
            logger.error("export_failed", exporter=exporter.state().name, exc_info=error)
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
