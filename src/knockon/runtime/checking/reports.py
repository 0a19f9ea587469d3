"""Turns a failure that is reported from outside, however much later, into a finding."""

import time
from dataclasses import replace

from knockon.causation.evidence import Attributor
from knockon.errors import KnockonError
from knockon.history.blame.authorship import EditLog, EditLogs
from knockon.history.blame.incidents import trace
from knockon.history.blame.lines import MAX_FILE_BYTES
from knockon.observers.reported import NAME, ReportedObserver
from knockon.project.tracebacks import PathMatcher, frames_in, last_error
from knockon.runtime.checking.findings import Findings
from knockon.runtime.checking.scheduler import Scheduler
from knockon.runtime.recording.authorship import AuthorshipRecorder
from knockon.runtime.recording.recorder import Recorder
from knockon.runtime.state import State
from knockon.schemas.observations import Observation, Sighting, fingerprint, gist
from knockon.schemas.records import MAIN, MAX_CAUSES, Finding
from knockon.schemas.reports import Report
from knockon.text import as_text
from knockon.threads import in_thread
from knockon.workspace.git.commits import Revisions, folder_in_repository
from knockon.workspace.mirror.mirror import Mirror

MAX_SNAPSHOTS_BACK = 5000
_LEAST_SCOPE = 0.6
_DETAIL_CHARS = 4000


class Reports:
    """Takes in the failures that people and monitors report."""

    def __init__(
        self,
        state: State,
        recorder: Recorder,
        findings: Findings,
        scheduler: Scheduler,
        attributor: Attributor,
        authorship: AuthorshipRecorder,
    ) -> None:
        self._state = state
        self._recorder = recorder
        self._findings = findings
        self._scheduler = scheduler
        self._attributor = attributor
        self._authorship = authorship

    async def receive(self, report: Report) -> Finding:
        """The finding with its estimate. Replay follows in the background if there is a command.

        The same failure reported again gives the finding that it already has.
        """
        report.check()
        if report.path:
            report = replace(report, paths=(report.path, *report.paths))
        if report.revision:
            return await self._receive_deployed(report)
        async with self._scheduler.borrow_for_report() as runner:
            observer, head = runner.observer, self._recorder.head
            assert isinstance(observer, ReportedObserver)
            output = check = ""

            async def run_once() -> Observation:
                nonlocal output, check
                output, check = await observer.first_run(runner.mirror, report.command)
                return Observation(status="complete")

            await runner.show(head)
            if report.command:
                ran = await runner.look(head, run_once)
                if ran.status != "complete":
                    raise KnockonError(ran.note)
            sighting = self._read(report, report.traceback or output, check, runner.mirror)
            sighting = self._as_named(report, sighting, runner.mirror)
            if known := self._known(sighting):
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
                runner.mirror.tree, await self._attributor.roots(runner.mirror)
            )
            causes = await in_thread(lambda: rank(draft, None))
            if not check:
                causes = [c for c in causes if c.terms and c.terms.scope >= _LEAST_SCOPE]
                note = "With no command to run, this is an estimate."
                if not causes:
                    note = "No recorded action changed these files, or any that they import."
                draft = replace(draft, verdict="estimated" if causes else "unresolved", note=note)
            return self._findings.add([replace(draft, causes=tuple(causes[:MAX_CAUSES]))])[0]

    async def _receive_deployed(self, report: Report) -> Finding:
        """Today's files say nothing about that revision, so its lines are matched by content."""
        state = self._state
        await self._authorship.catch_up()
        logs = EditLogs(own=EditLog(state.source, state.log.driver, is_own=True))
        git, folder = Revisions.around(state.workspace), folder_in_repository(state.workspace)
        incident = await in_thread(lambda: trace(report, logs, git, state.redactor, folder=folder))
        if incident is None:
            raise KnockonError(
                f"None of the reported files is known in {state.workspace} at {report.revision}. "
                "Check that this is the right workspace, and fetch that revision."
            )
        async with self._scheduler.borrow_for_report():
            if known := self._known(incident.sighting):
                if finding := incident.revising(known, state.source):
                    self._findings.save("finding.judged", [finding])
                    self._findings.signal()
                return self._findings.live[known.id]
            head = self._recorder.head
            draft = incident.finding(state.source, time.time())
            draft = replace(draft, absent_at=max(1, head - MAX_SNAPSHOTS_BACK), seen_at=head)
            return self._findings.add([draft])[0]

    def _known(self, sighting: Sighting) -> Finding | None:
        reported = (each for each in self._findings.live.values() if each.observer == NAME)
        return next((each for each in reported if each.sighting.key == sighting.key), None)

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
        shown_by = "traceback" if frames else "paths"
        return Sighting(
            rule="command" if check else shown_by,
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

    def _as_named(self, report: Report, sighting: Sighting, mirror: Mirror) -> Sighting:
        """The name is a prefix of the rule, so that no reporter can pass for one of our own."""
        if report.observer or report.rule:
            rule = f"{report.observer or NAME}/{report.rule or sighting.rule}"
            sighting = replace(sighting, rule=self._state.redactor.text(rule))
        if report.path and report.line and sighting.line is None and not sighting.check:
            path = PathMatcher(mirror.files()).match(report.path) or self._former(report.path)
            if path == sighting.path:
                source = _source(mirror, path, report.line)
                sighting = replace(
                    sighting,
                    line=report.line,
                    subject=f"{path}:{report.line}",
                    source=source,
                    # The same message about another line is another finding.
                    gist=fingerprint(f"{sighting.gist} {source or report.line}"),
                )
        return sighting

    def _former(self, path: str) -> str | None:
        """A path that is gone, if a recorded action had to do with it."""
        return path if self._state.catalog.last_writer(MAIN, path[:4000]) else None


def _source(mirror: Mirror, path: str, line: int) -> str:
    """The line's fingerprint, which points to its writer. Empty if it is blank or not there."""
    if path not in mirror.files(path) or mirror.tree[path].size > MAX_FILE_BYTES:
        return ""
    found = mirror.read(path).split(b"\n")[line - 1 : line]
    text = as_text(b"".join(found)).strip()
    return fingerprint(text) if text else ""
