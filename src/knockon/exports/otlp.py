"""Sends the log to an OpenTelemetry collector as traces, over HTTP."""

import asyncio
import re
from collections.abc import Sequence
from functools import partial

from knockon.client.state_folder import split_password
from knockon.errors import KnockonError
from knockon.exports.exporter import Cursor, ExportState
from knockon.runtime.runtime import Runtime
from knockon.schemas.events import Event
from knockon.threads import in_thread

_BATCH = 500
_GATHER_S = 0.2
_TIMEOUT_S = 3
_LONGEST_PAUSE_S = 30
_NO_PASSWORD = (
    " The endpoint has a user and no password, which Knockon does not keep on disk. "
    "Run `knockon stop`, then start again with it."
)


class OtlpExporter:
    """Headers and certificates come from the standard `OTEL_EXPORTER_OTLP_*` variables."""

    def __init__(self, runtime: Runtime) -> None:
        try:
            from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

            from knockon.exports.otlp_spans import Spans
        except ImportError as error:
            raise KnockonError(
                "otlp.endpoint is set, and the OpenTelemetry SDK is missing. Install Knockon with "
                "its otlp extra: pip install '.[otlp]' in its checkout."
            ) from error
        state, self._bus = runtime.state, runtime.bus
        base = (state.config.otlp.endpoint or "").rstrip("/").removesuffix("/v1/traces")
        if not re.match(r"https?://[^/]", base):
            raise KnockonError("otlp.endpoint is no HTTP URL. Give one such as http://HOST:4318.")
        self._target = re.sub(r"(?<=//).*@", "", base)
        self._lacks_password = self._target != base and not split_password(base)[1]
        self._spans = Spans(state.source, state.catalog)
        self._sender = OTLPSpanExporter(endpoint=f"{base}/v1/traces", timeout=_TIMEOUT_S)
        owner = f"{state.source.store} {self._target}"
        self._cursor = Cursor(state.folder / "otlp.cursor", owner, state.log.last_seq)
        self._fault = ""

    def standing(self) -> ExportState:
        return ExportState(
            name="otlp", target=self._target, cursor=self._cursor.seq, fault=self._fault
        )

    async def run(self) -> None:
        pause_s = _GATHER_S
        while True:
            events = await self._bus.receive(self._cursor.seq, limit=_BATCH, wait_s=None)
            if await in_thread(partial(self._send, events)):
                self._cursor.advance(events[-1].seq)
                self._fault, pause_s = "", _GATHER_S * (len(events) < _BATCH)
            else:
                self._fault = "The collector does not take the spans; daemon.log has its answer."
                if self._lacks_password:
                    self._fault += _NO_PASSWORD
                pause_s = min(max(2 * pause_s, _GATHER_S), _LONGEST_PAUSE_S)
            await asyncio.sleep(pause_s)

    def _send(self, events: Sequence[Event]) -> bool:
        spans = [span for span in map(self._spans.of, events) if span]
        return not spans or self._sender.export(spans).name == "SUCCESS"
