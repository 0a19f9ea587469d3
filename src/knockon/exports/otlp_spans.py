"""Events as spans, by OpenTelemetry's conventions for generative AI.

Ids are drawn from the log's own, so a span is the same when it is sent again or linked to later.
"""

import hashlib
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, Status, StatusCode, TraceFlags

from knockon.schemas.events import Event
from knockon.schemas.records import Action, Finding, Session
from knockon.schemas.sources import Source
from knockon.store.catalog import Catalog

_ENDLESS = ("exec", "python", "mcp")
"""Hosts whose sessions may never end, so that each of their calls is a trace of its own."""


class Spans:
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
        """Linked to each cause. Only under a proved one does it stand in that cause's trace."""
        sighting = finding.sighting
        links = [
            Link(
                self._context_of(self._catalog.action(cause.action)),
                {"knockon.verdict": finding.verdict, "knockon.confidence": cause.confidence},
            )
            for cause in finding.causes
        ]
        parent = links[0].context if links and finding.verdict == "confirmed" else None
        own = self._context(finding.id, f"{finding.id} {event.seq}")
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
            SpanContext(parent.trace_id, own.span_id, False, own.trace_flags) if parent else own,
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

    def _context_of(self, action: Action) -> SpanContext:
        return self._context((self._session(action) or action).id, action.id)

    def _context(self, trace: str, span: str) -> SpanContext:
        def drawn(name: str, size: int) -> int:
            text = f"{size} {self._source.global_id(name)}"
            return int.from_bytes(hashlib.sha256(text.encode()).digest()[:size])

        return SpanContext(drawn(trace, 16), drawn(span, 8), False, TraceFlags(TraceFlags.SAMPLED))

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
