"""Chooses the findings for a reply, by gathering what `timing.py` decides on."""

import re
import time
from collections.abc import Sequence
from functools import cache, partial
from itertools import islice

from knockon.runtime.calls.feedback_text import involved, suspects
from knockon.runtime.calls.new_scripts import NewScripts
from knockon.runtime.calls.operator_undos import left_broken
from knockon.runtime.calls.sessions import Sessions
from knockon.runtime.calls.timing import (
    WHEN,
    Circumstances,
    Kind,
    has_moved_on,
    has_same_cause,
    is_due,
    is_same_trouble,
    is_stuck,
    kind_of,
    missing_name,
    name_faults,
)
from knockon.runtime.checking.findings import Findings
from knockon.runtime.checking.scheduler import Scheduler
from knockon.runtime.recording.recorder import Recorder
from knockon.runtime.state import State
from knockon.schemas.records import Action, Finding, Session, culprits
from knockon.schemas.settings.observers import CheckSettings
from knockon.schemas.tree import Entry
from knockon.text import as_text
from knockon.workspace.blobs.blobs import MissingBlobError

_PATIENCE_FOR_PROOF_S = 30
_RECENT_CALLS = 20
_MAX_READ_FILES = 20
_MAX_READ_BYTES = 500_000
_MAX_COMPARED = 200
"""Of the findings that were told, and of the missing names. Each is set against all new ones."""


class News:
    """The findings that an agent has yet to hear of. It records nothing."""

    def __init__(
        self,
        state: State,
        recorder: Recorder,
        findings: Findings,
        scheduler: Scheduler,
        sessions: Sessions,
    ) -> None:
        self._state = state
        self._recorder = recorder
        self._findings = findings
        self._sessions = sessions
        self._scripts = NewScripts(state, recorder)
        self._commands = {
            lane.observer.name: lane.runner.traits.kind
            for lane in scheduler.lanes
            if isinstance(lane.runner.settings, CheckSettings)
        }

    def due(self, session: Session, agent: str) -> dict[Finding, Kind]:
        """Those for a reply to this agent of the session now, worst first."""
        own = self._sessions.answerable(session, agent=agent)
        files, action = self._sessions.files(session), self._state.catalog.action
        left = left_broken(session, files, self._findings.open(), action)
        foreign = self._sessions.caused_by_others(session)
        concerning = list({each.id: each for each in (*own, *left, *foreign)}.values())
        untold = {each.id for each in concerning if self._is_untold(session, each)}
        if not untold:
            return {}
        kinds = self.kinds(session, concerning)
        told = [each for each in concerning if each.id not in untold][:_MAX_COMPARED]
        own_ids = {each.id for each in own}
        progress = cache(partial(self._progress, session, agent))
        being_mended = self._being_mended([each for each in concerning if each.id in untold])
        news = {}
        for finding in concerning:
            kind = kinds[finding.id]
            if finding.id not in untold or WHEN[kind] == "stop":
                continue
            heard = [each for each in told if has_same_cause(finding, each)]
            if kind == "leftover" and any(kinds[each.id] == kind for each in heard):
                kind = "error"  # The list is given once, whatever a slower checker adds to it.
            has_left, is_in_vain = True, False
            if WHEN[kind] == "moved on" and finding.id in own_ids:
                has_left, is_in_vain = progress(culprits(finding))
            is_overdue = time.time() - finding.opened > _PATIENCE_FOR_PROOF_S
            known = Circumstances(
                kind=kind,
                is_judged=finding.replayed or finding.verdict == "confirmed" or is_overdue,
                is_cleared=self._findings.last_seen(finding.id) is None,
                is_being_mended=finding.sighting.is_test_failure
                and culprits(finding) in being_mended,
                may_be_mended=not self.still_stands(finding),
                is_repetition=any(is_same_trouble(finding, kind, h, kinds[h.id]) for h in heard),
                has_moved_on=has_left,
                is_stuck=is_in_vain and not heard,
            )
            if is_due(known):
                news[finding] = kind
        return news

    def kinds(self, session: Session, findings: Sequence[Finding]) -> dict[str, Kind]:
        """The kind of each finding, by its id."""
        paths = {finding.sighting.path for finding in findings}
        scripts = self._scripts.among(paths, session.baseline, self._sessions.files(session))
        # A test's result is older than a checker's, so it may rest on a name that is back by now.
        closed = reversed(self._findings.recently_closed)
        faults = name_faults([*self._findings.live.values(), *closed])[:_MAX_COMPARED]
        kinds = {}
        for finding in findings:
            seen = self._findings.last_seen(finding.id) or finding.seen_at
            # The agent has to hear at once of what somebody else did to its script.
            is_in_script = finding.sighting.path in scripts and self._sessions.caused(
                session, finding
            )
            kinds[finding.id] = kind_of(
                finding,
                (each for each in faults if each.closed_at is None or each.closed_at > seen),
                check=self._commands.get(finding.observer),
                is_in_script=is_in_script,
            )
        return kinds

    def still_stands(self, finding: Finding) -> bool:
        """False where a change that has not been checked yet may well have mended it."""
        seen = self._findings.last_seen(finding.id)
        if seen is None:
            return False
        if any(each.packages for each in self._state.snapshots.between(seen, self._recorder.head)):
            return False
        since = self._state.snapshots.delta(seen, self._recorder.head)
        return involved(finding).isdisjoint(change.path for change in since)

    def _is_untold(self, session: Session, finding: Finding) -> bool:
        """One that was told before its proof is told again, if that names an action anew."""
        told = self._state.catalog.told(session.id, finding.id)
        if told is None:
            return True
        return finding.verdict == "confirmed" and not set(suspects(finding)) <= set(told.blamed)

    def _being_mended(self, findings: Sequence[Finding]) -> set[tuple[str, ...]]:
        """The causes of failures for want of a name that has been written or removed since."""
        wanted = {
            (culprits(finding), missing_name(finding), self._findings.last_seen(finding.id))
            for finding in findings
        }
        return {
            causes
            for causes, name, seen in wanted
            if name and seen is not None and self._has_dealt_with(name, seen)
        }

    def _has_dealt_with(self, name: str, since: int) -> bool:
        changes = self._state.snapshots.delta(since, self._recorder.head)[:_MAX_READ_FILES]
        return any(
            self._mentions(name, change.before) != self._mentions(name, change.after)
            for change in changes
        )

    def _mentions(self, name: str, entry: Entry | None) -> int:
        if entry is None or not entry.blob or entry.size > _MAX_READ_BYTES:
            return 0
        try:
            return len(re.findall(rf"\b{name}\b", as_text(self._state.blobs.get(entry.blob))))
        except MissingBlobError:
            return 0

    def _progress(self, session: Session, agent: str, causes: tuple[str, ...]) -> tuple[bool, bool]:
        """Whether the agent has moved on from what these calls broke, and whether it is stuck."""
        known = (*self._findings.live.values(), *self._findings.recently_closed)
        alike = [finding for finding in known if culprits(finding) == causes]
        # To use the missing name in one more file is to go on with the same work.
        names = {fault.sighting.gist for fault in name_faults(alike)}
        further = [fault for fault in name_faults(known) if fault.sighting.gist in names]
        files = set().union(*map(involved, (*alike, *further)))
        calls = self._recent_calls(session, agent)
        began_at = max([min(each.seen_at for each in alike), *(each.seen_at for each in further)])
        progress_at = max(began_at, *(finding.closed_at or 0 for finding in alike))
        faults = name_faults(alike)
        is_mended = bool(faults) and not any(fault.is_live for fault in faults)
        return has_moved_on(calls, files, causes), is_stuck(calls, progress_at) and not is_mended

    def _recent_calls(self, session: Session, agent: str) -> list[Action]:
        """Those that have ended, newest first."""
        latest = self._state.catalog.actions(session=session.id, newest_first=True)
        calls = islice(latest, _RECENT_CALLS)
        return [call for call in calls if call.agent == agent and call.result != "running"]
