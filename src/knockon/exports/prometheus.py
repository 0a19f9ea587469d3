"""Prometheus metrics. The log is counted when it is scraped, so that recording pays nothing."""

import asyncio
from collections import Counter as Tally
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.metadata import version
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import generate_latest
from prometheus_client.registry import Collector

from knockon.history.fleet.fleet import Fleet
from knockon.runtime.runtime import Runtime
from knockon.schemas.events import Event
from knockon.schemas.losses import Loss
from knockon.schemas.observations import SEVERITIES
from knockon.schemas.plans import Adaptation
from knockon.schemas.records import Action, Finding
from knockon.threads import in_thread

MAX_TOOLS = 50
_EVENTS_PER_SCRAPE = 20_000
_SECONDS = (0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800, 7200, 86_400)


class _Ready(Collector):
    """A collector of metrics that have been measured already."""

    def __init__(self, metrics: Iterable[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Iterator[Metric]:
        return iter(self._metrics)


class Metrics:
    """One daemon's metrics. Counters begin at `since`, the log's position when it started."""

    def __init__(self, runtime: Runtime, since: int) -> None:
        self._runtime = runtime
        self._cursor = since
        self._lock = asyncio.Lock()
        self._tools: set[str] = set()
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"knockon_{name}", text, labels, registry=registry)

        def histogram(name: str, text: str) -> Histogram:
            return Histogram(f"knockon_{name}_seconds", text, buckets=_SECONDS, registry=registry)

        self._actions = counter("actions", "Tool calls that ended.", "tool", "result")
        self._undos = counter("undos", "Actions that were taken back.")
        self._findings = counter("findings", "Binding findings opened.", "observer", "severity")
        self._verdicts = counter("verdicts", "Verdicts on binding findings.", "verdict")
        self._adaptations = counter("adaptations", "Decisions to adapt.", "kind", "trigger")
        self._losses = counter("protection_losses", "Prunings and outages.", "cause")
        self._pruned = counter("pruned_actions", "Actions that can no longer be undone.")
        self._duration = histogram("action_duration", "How long tool calls took.")
        self._detection = histogram("detection", "From a confirmed cause to its finding.")
        self._repair = histogram("fix", "From a finding to its being fixed.")

    async def scrape(self, exports: Sequence[Mapping[str, Any]]) -> bytes:
        async with self._lock:
            await in_thread(self._count)
        return generate_latest(self._registry) + generate_latest(_Ready(self._gauges(exports)))

    def _count(self) -> None:
        log = self._runtime.state.log
        last = min(log.last_seq, self._cursor + _EVENTS_PER_SCRAPE)
        while self._cursor < last:
            for event in log.after(self._cursor):
                self._note(event)
                self._cursor = event.seq

    def _note(self, event: Event) -> None:
        match event.type, event.data:
            case "action.ended" | "action.denied", Action() as action:
                self._actions.labels(self._tool(action.tool), action.result).inc()
                self._undos.inc(bool(action.undoes))
                if action.duration_s is not None:
                    self._duration.observe(action.duration_s)
            case "adaptation.decided", Adaptation() as adaptation:
                self._adaptations.labels(adaptation.kind, adaptation.trigger).inc()
            case _, Loss() as loss:
                self._losses.labels(loss.cause).inc()
                self._pruned.inc(loss.actions)
            case kind, Finding(advice=False) as finding:
                self._note_finding(kind, finding)

    def _note_finding(self, kind: str, finding: Finding) -> None:
        if kind == "finding.opened":
            self._findings.labels(_label(finding.observer), finding.sighting.severity).inc()
        if kind in ("finding.opened", "finding.judged") and finding.replayed:
            self._verdicts.labels(finding.verdict).inc()
            if finding.verdict == "confirmed":
                cause = self._runtime.state.catalog.action(finding.causes[0].action)
                ended = cause.started + (cause.duration_s or 0)
                self._detection.observe(max(0, finding.opened - ended))
        if kind == "finding.closed" and finding.state == "fixed" and finding.closed:
            self._repair.observe(finding.closed - finding.opened)

    def _tool(self, name: str) -> str:
        """Agents name their own tools, so the number of series has to be bounded."""
        if len(self._tools) < MAX_TOOLS:
            self._tools.add(name)
        return _label(name) if name in self._tools else "other"

    def _gauges(self, exports: Sequence[Mapping[str, Any]]) -> Iterator[Metric]:
        runtime, state = self._runtime, self._runtime.state
        labels = ["version", "workspace", "mode"]
        info = GaugeMetricFamily("knockon_info", "This sidecar.", labels=labels)
        info.add_metric([version("knockon"), state.source.workspace, state.config.mode], 1)
        yield info
        yield CounterMetricFamily("knockon_events", "Events in the log.", state.log.last_seq)
        waiting = sum(each.state == "waiting" for each in runtime.checkpoints.live())
        for name, text, value in (
            ("recording", "1 while changes can be recorded.", not runtime.refresher.fault),
            ("disk_used_bytes", "What counts against the quota.", state.blobs.quota.used),
            ("disk_quota_bytes", "The limit on the state folder.", state.blobs.quota.limit),
            ("checkpoints_waiting", "Questions that wait for a person.", waiting),
        ):
            yield GaugeMetricFamily(f"knockon_{name}", text, value)
        severities = Tally(finding.sighting.severity for finding in runtime.findings.open())
        urgencies = Tally(s.urgency for s in runtime.findings.signals.open.values() if not s.advice)
        for name, label, counts in (
            ("open_findings", "severity", severities),
            ("open_signals", "urgency", urgencies),
        ):
            yield _gauge(name, "Binding ones.", label, {s: counts[s] for s in SEVERITIES})
        busy = (each for each in runtime.scheduler.progress() if not each.idle)
        working = {each.name: each.status != "unknown" for each in busy}
        yield _gauge("observer_up", "0 if its last run failed.", "observer", working)
        behind = {each["name"]: each["behind"] for each in exports}
        yield _gauge("export_lag_events", "Events not yet acknowledged.", "exporter", behind)


def of_fleet(fleet: Fleet) -> bytes:
    """A fleet's metrics. This reads the database, so call it in a thread."""
    events: Tally[str] = Tally()
    stores: Tally[str] = Tally()
    for source in fleet.sources():
        events[source.workspace] += fleet.cursor(source.store)
        stores[source.workspace] += 1
    held = CounterMetricFamily("knockon_fleet_events", "Events held.", labels=["workspace"])
    for workspace, count in events.items():
        held.add_metric([_label(workspace)], count)
    logs = _gauge("fleet_stores", "Logs held.", "workspace", stores)
    return generate_latest(_Ready([held, logs]))


def _gauge(name: str, text: str, label: str, values: Mapping[Any, float]) -> Metric:
    gauge = GaugeMetricFamily(f"knockon_{name}", text, labels=[label])
    for key, value in values.items():
        gauge.add_metric([_label(key)], value)
    return gauge


def _label(text: str) -> str:
    return "".join(char if char.isprintable() else "?" for char in text[:100])
