"""Sends the log to an OpenTelemetry collector as traces, over HTTP."""

import asyncio
import hashlib
import re
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.metadata import version
from typing import Any

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, Status, StatusCode, TraceFlags

from knockon.client.state_folder import split_password
from knockon.errors import KnockonError
from knockon.exports.exporter import Cursor, ExportState
from knockon.runtime.runtime import Runtime
from knockon.schemas.events import Event
from knockon.schemas.records import Action, Finding, Session
from knockon.schemas.sources import Source
from knockon.store.catalog import Catalog
from knockon.threads import in_thread

_BATCH = 500
_GATHER_S = 0.2
_TIMEOUT_S = 3
_LONGEST_PAUSE_S = 30
_NO_PASSWORD = (
    " The endpoint has a user and no password, which Knockon does not keep on disk. "
    "Run `knockon stop`, then start again with it."
)

_ENDLESS = ("exec", "python", "mcp")
"""Hosts whose sessions may never end, so that each of their calls is a trace of its own."""


class OtlpExporter:
    """The exporter for OTLP. Headers and certificates come from `OTEL_EXPORTER_OTLP_*`."""

    def __init__(self, runtime: Runtime) -> None:
        try:
            from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        except ImportError as error:
            raise KnockonError(
                "otlp.endpoint is set, and the OpenTelemetry SDK is missing. Install Knockon with "
                "its otlp extra: pip install '.[otlp]' in its checkout."
            ) from error
        state, self._bus = runtime.state, runtime.state.bus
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

    def state(self) -> ExportState:
        cursor = self._cursor.seq
        return ExportState(name="otlp", target=self._target, cursor=cursor, fault=self._fault)

    async def run(self) -> None:
        pause_s = _GATHER_S
        while True:
            events = await self._bus.receive(self._cursor.seq, limit=_BATCH, wait_s=None)
            if await in_thread(partial(self._send, events)):
                self._cursor.advance(events[-1].seq)
                self._fault = ""
                pause_s = _GATHER_S if len(events) < _BATCH else 0
            else:
                self._fault = "The collector does not take the spans; daemon.log has its answer."
                if self._lacks_password:
                    self._fault += _NO_PASSWORD
                pause_s = min(max(2 * pause_s, _GATHER_S), _LONGEST_PAUSE_S)
            await asyncio.sleep(pause_s)

    def _send(self, events: Sequence[Event]) -> bool:
        spans = [span for span in map(self._spans.of, events) if span]
        return not spans or self._sender.export(spans).name == "SUCCESS"


class Spans:
    """Makes spans of events, by OpenTelemetry's conventions for generative AI.

    Ids are drawn from the log's own, so a span is the same when sent again or linked to later.
    """

    def __init__(self, source: Source, catalog: Catalog) -> None:
        self._source = source
        self._catalog = catalog
        self._scope = InstrumentationScope("knockon", version("knockon"))
        self._resource = Resource.create(
            {
                "service.name": "knockon",
                "service.instance.id": source.store,
                "knockon.workspace": source.workspace,
            }
        )

    def of(self, event: Event) -> ReadableSpan | None:
        match event.type, event.data:
            case "action.ended" | "action.denied", Action() as action:
                return self._of_action(action)
            case "finding.opened" | "finding.judged", Finding() as finding if finding.replayed:
                return self._of_finding(finding, event)
            case "session.ended", Session() as session if session.host not in _ENDLESS:
                return self._of_session(session, event)
        return None

    def _of_action(self, action: Action) -> ReadableSpan:
        session = self._session(action)
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": action.tool,
            "gen_ai.tool.call.id": self._source.global_id(action.id),
            "gen_ai.conversation.id": action.session and self._source.global_id(action.session),
            "error.type": action.result if action.result in ("failed", "denied") else None,
            "process.exit.code": action.exit_code,
            "vcs.ref.head.revision": action.commit,
            "knockon.changed": action.changed[:50],
            "knockon.plan.step": action.step,
            "knockon.risk": action.prediction and action.prediction.risk,
        }
        return self._span(
            f"execute_tool {action.tool}",
            self._context_of(action),
            attributes,
            (action.started, action.started + (action.duration_s or 0)),
            parent=self._context(session.id, session.id) if session else None,
        )

    def _of_finding(self, finding: Finding, event: Event) -> ReadableSpan:
        """A span that links to each cause. It is in a cause's trace only if that is proved."""
        sighting = finding.sighting
        causes = [self._catalog.action(cause.action) for cause in finding.causes]
        links = [
            Link(
                self._context_of(action),
                {"knockon.verdict": finding.verdict, "knockon.confidence": cause.confidence},
            )
            for cause, action in zip(finding.causes, causes, strict=True)
        ]
        parent = links[0].context if links and finding.verdict == "confirmed" else None
        trace = self._trace_of(causes[0]) if parent else finding.id
        attributes = {
            "knockon.finding.id": self._source.global_id(finding.id),
            "knockon.observer": finding.observer,
            "knockon.layer": finding.layer,
            "knockon.severity": sighting.severity,
            "knockon.verdict": finding.verdict,
            "knockon.advice": finding.advice,
            "knockon.subject": sighting.subject,
            "knockon.message": sighting.message,
            "code.file.path": sighting.path,
            "code.line.number": sighting.line,
            "error.type": None if finding.advice else finding.observer,
        }
        return self._span(
            f"finding {finding.observer}",
            self._context(trace, f"{finding.id} {event.seq}"),
            attributes,
            (finding.opened, event.time),
            parent=parent,
            links=links,
        )

    def _of_session(self, session: Session, event: Event) -> ReadableSpan:
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": session.host,
            "gen_ai.conversation.id": self._source.global_id(session.id),
            "gen_ai.request.model": session.model,
            "knockon.outcome": session.outcome,
        }
        context, times = self._context(session.id, session.id), (session.started, event.time)
        return self._span(f"invoke_agent {session.host}", context, attributes, times)

    def _session(self, action: Action) -> Session | None:
        session = self._catalog.session(action.session) if action.session else None
        return session if session and session.host not in _ENDLESS else None

    def _trace_of(self, action: Action) -> str:
        return (self._session(action) or action).id

    def _context_of(self, action: Action) -> SpanContext:
        return self._context(self._trace_of(action), action.id)

    def _context(self, trace: str, span: str) -> SpanContext:
        def drawn(name: str, size: int) -> int:
            text = f"{size} {self._source.global_id(name)}"
            return int.from_bytes(hashlib.sha256(text.encode()).digest()[:size])

        sampled = TraceFlags(TraceFlags.SAMPLED)
        return SpanContext(drawn(trace, 16), drawn(span, 8), is_remote=False, trace_flags=sampled)

    def _span(
        self,
        name: str,
        context: SpanContext,
        attributes: Mapping[str, Any],
        times: tuple[float, float],
        *,
        parent: SpanContext | None = None,
        links: Sequence[Link] = (),
    ) -> ReadableSpan:
        given = {k: _valid(value) for k, value in attributes.items() if value not in (None, "", ())}
        return ReadableSpan(
            _valid(name),
            context,
            parent=parent,
            resource=self._resource,
            attributes=given,
            links=links,
            status=Status(StatusCode.ERROR if "error.type" in given else StatusCode.UNSET),
            start_time=round(times[0] * 1e9),
            end_time=round(max(times) * 1e9),
            instrumentation_scope=self._scope,
        )


def _valid(value: Any) -> Any:
    """Protobuf refuses the lone surrogates of odd file names."""
    if isinstance(value, tuple):
        return tuple(map(_valid, value))
    return value.encode("utf-8", "backslashreplace").decode() if isinstance(value, str) else value
