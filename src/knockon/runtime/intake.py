"""Turns a failure that is reported from outside, however much later, into a finding."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from knockon.causation.attribution import Attributor
from knockon.errors import KnockonError
from knockon.observers.identity import gist
from knockon.observers.reported import NAME, ReportedObserver
from knockon.observers.tracebacks import PathMatcher, frames_in, last_error
from knockon.runtime.findings import Findings
from knockon.runtime.recorder import Recorder
from knockon.runtime.scheduler import Scheduler
from knockon.runtime.state import State
from knockon.schemas.records import MAIN, MAX_CAUSES, Finding
from knockon.schemas.sightings import Observation, Severity, Sighting, fingerprint
from knockon.threads import in_thread
from knockon.workspace.mirror import Mirror

MAX_SNAPSHOTS_BACK = 5000
MAX_TEXT_CHARS = 1_000_000
_LEAST_SCOPE = 0.6
_DETAIL_CHARS = 4000


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    traceback: str = ""
    paths: Sequence[str] = ()
    command: str = ""
    message: str = ""
    severity: Severity = "high"
    revision: str = ""
    """The commit that was running when it failed."""
    last_good: str = ""


class Intake:
    def __init__(
        self,
        state: State,
        recorder: Recorder,
        findings: Findings,
        scheduler: Scheduler,
        attributor: Attributor,
    ) -> None:
        self._state = state
        self._recorder = recorder
        self._findings = findings
        self._scheduler = scheduler
        self._attributor = attributor

    async def receive(self, report: Report) -> Finding:
        """The finding with its estimate. Replay follows in the background if there is a command.

        The same failure reported again gives the finding that it already has.
        """
        if not (report.traceback.strip() or report.paths or report.command.strip()):
            raise KnockonError(
                "There is nothing to attribute. Give a traceback, paths or a command."
            )
        if max(map(len, (report.traceback, report.command, *report.paths))) > MAX_TEXT_CHARS:
            raise KnockonError(f"The report is over {MAX_TEXT_CHARS:,} characters. Send its end.")
        async with self._scheduler.borrow_for_report() as stage:
            observer, head = stage.observer, self._recorder.head
            assert isinstance(observer, ReportedObserver)
            output = check = ""

            async def run_once() -> Observation:
                nonlocal output, check
                output, check = await observer.first_run(stage.mirror, report.command)
                return Observation(status="complete")

            await stage.show(head)
            if report.command and (ran := await stage.look(head, run_once)).status != "complete":
                raise KnockonError(ran.note)
            sighting = self._read(report, report.traceback or output, check, stage.mirror)
            for known in self._findings.live.values():
                if known.observer == NAME and known.sighting.key == sighting.key:
                    return known
            draft = Finding(
                id="",
                observer=NAME,
                layer=observer.layer,
                sighting=sighting,
                absent_at=max(1, head - MAX_SNAPSHOTS_BACK),
                seen_at=head,
                opened=time.time(),
                replayed=not check,
            )
            rank = self._attributor.ranker(
                stage.mirror.tree, await self._attributor.roots(stage.mirror)
            )
            causes = await in_thread(lambda: rank(draft, None))
            if not check:
                causes = [c for c in causes if c.terms and c.terms.scope >= _LEAST_SCOPE]
                note = "With no command to run, this is an estimate."
                if not causes:
                    note = "No recorded action changed these files, or any that they import."
                draft = replace(draft, verdict="estimated" if causes else "unresolved", note=note)
            self._findings.add([replace(draft, causes=tuple(causes[:MAX_CAUSES]))])
            return self._findings.live[f"f{self._findings.count}"]

    def _read(self, report: Report, text: str, check: str, mirror: Mirror) -> Sighting:
        matcher = PathMatcher(mirror.files())
        frames = frames_in(text, matcher)
        given = [matcher.match(path) or self._former(path) for path in report.paths]
        paths = list(dict.fromkeys([*(f.path for f in reversed(frames)), *filter(None, given)]))
        if not paths and not check:
            raise KnockonError(
                f"None of the reported files is in {self._state.workspace}. Paths are matched by "
                "their endings; check that this is the right workspace."
            )
        summary = self._state.redactor.summary
        message = report.message or last_error(text)[1] or "A failure was reported"
        inner = frames[-1] if frames else None
        place = f"{inner.path}:{inner.line}" if inner else ", ".join(paths[:3])
        return Sighting(
            rule="command" if check else "traceback" if frames else "paths",
            path=paths[0] if paths else "",
            symbol=inner.function[:200] if inner else "",
            gist=fingerprint(report.command) if check else gist(f"{message} {sorted(paths)}"),
            subject=summary(report.command or place, 300),
            line=inner.line if inner else None,
            message=summary(message, 500),
            detail=self._state.redactor.text(text[-3 * _DETAIL_CHARS :])[-_DETAIL_CHARS:],
            severity=report.severity,
            related=tuple(paths[1:50]),
            check=check,
        )

    def _former(self, path: str) -> str | None:
        """A path that is gone, if a recorded action had to do with it."""
        return path if self._state.catalog.last_writer(MAIN, path[:4000]) else None
