"""The findings that are still there, kept in step with the log."""

import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace

from knockon.conditions import Condition
from knockon.errors import KnockonError
from knockon.runtime.checking.signals import Signals
from knockon.runtime.state import State
from knockon.schemas.events import EventType
from knockon.schemas.observations import SEVERITIES, VANISHED
from knockon.schemas.records import Finding, is_silencing, number

_BATCH = 50
_RECENT = 1000
_LEAVING_OUT = ("skipped", "xfail", "narrowed", VANISHED)


def worst_first(finding: Finding) -> tuple[object, ...]:
    severity = SEVERITIES.index(finding.sighting.severity)
    return (finding.in_progress, finding.advice, -severity, number(finding.id))


class Findings:
    """The live findings. Every change to one is logged through here."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._live = {finding.id: finding for finding in state.catalog.live_findings()}
        self.live: Mapping[str, Finding] = self._live
        self.signals = Signals(state)
        self.recently_closed: deque[Finding] = deque(maxlen=_RECENT)
        self._last_seen: dict[str, int] = {}
        self.changed = Condition()
        """For waiting until a finding has changed, or has been seen again."""

    def judge_again(self, findings: Sequence[str], snapshot: int) -> None:
        """Put findings before replay once more. Their verdicts stand until it has spoken."""
        opened = (self.live[each] for each in findings if self.live[each].state == "open")
        self.save("finding.doubted", [replace(f, seen_at=snapshot, replayed=False) for f in opened])

    def bring_back(self, findings: Sequence[Finding], snapshot: int) -> None:
        back = [
            replace(f, state="accepted" if f.accepted else "open", closed_at=None, closed=None)
            for f in findings
        ]
        self.save("finding.reopened", back)
        self._last_seen.update((finding.id, snapshot) for finding in back)

    def open(self, *, advice: bool = False) -> list[Finding]:
        """Worst first. Advice is left out unless it is asked for."""
        wanted = (f for f in self.live.values() if f.state == "open" and (advice or not f.advice))
        return sorted(wanted, key=worst_first)

    def add(self, drafts: Sequence[Finding]) -> list[Finding]:
        """Open findings. Every finding begins here. Returns them as they were stored."""
        names = self._state.log.next_ids(Finding, len(drafts))
        numbered = [replace(draft, id=name) for name, draft in zip(names, drafts, strict=True)]
        self.save("finding.opened", numbered)
        return [self.live[name] for name in names]

    def last_seen(self, finding: str) -> int | None:
        """The snapshot that a live finding was last seen in, since the daemon began."""
        return self._last_seen.get(finding)

    def note_seen(self, finding: str, snapshot: int | None) -> None:
        """With `None`, it is no longer known to be there, though it cannot be closed yet."""
        if snapshot is None:
            self._last_seen.pop(finding, None)
        else:
            self._last_seen[finding] = snapshot
        self.changed.notify()

    def save(self, kind: EventType, findings: Sequence[Finding]) -> None:
        for start in range(0, len(findings), _BATCH):
            batch = findings[start : start + _BATCH]
            for event in self._state.log.append([(kind, finding) for finding in batch]):
                stored = event.data
                assert isinstance(stored, Finding)
                if kind == "finding.opened":
                    self._last_seen[stored.id] = stored.seen_at
                if stored.is_live:
                    self._live[stored.id] = stored
                else:
                    self._live.pop(stored.id, None)
                    self._last_seen.pop(stored.id, None)
                    if kind == "finding.closed":
                        self.recently_closed.append(stored)
        self.changed.notify()
        if kind in ("finding.opened", "finding.moved"):
            self._unmask(findings)
        if findings and kind != "finding.judged":
            self.signal()

    def signal(self) -> None:
        """Bring the signals up to date. Verdicts come in runs, so their caller says when."""
        self.signals.update(self.open(advice=True))

    def close(self, fixed: Sequence[Finding], removed: Sequence[Finding], snapshot: int) -> None:
        closed = [replace(f, state="fixed" if f.state == "open" else f.state) for f in fixed]
        closed += [replace(f, state="removed" if f.state == "open" else f.state) for f in removed]
        hidden = {name for finding in self.live.values() for name in finding.sighting.hides}
        closed = [
            replace(f, state="silenced") if f.id in hidden and not f.accepted else f for f in closed
        ]
        now = time.time()
        self.save("finding.closed", [replace(f, closed_at=snapshot, closed=now) for f in closed])

    def _unmask(self, findings: Sequence[Finding]) -> None:
        """Correct those that were closed before it was seen how they had been made to go away."""
        names = {name for finding in findings for name in finding.sighting.hides}
        # One way of silencing a test may have given way to another.
        anew = {(f.sighting.subject, f.seen_at) for f in findings if is_silencing(f)}
        hidden = [
            self._state.catalog.finding(f.id)
            for f in self.recently_closed
            if f.id in names or (is_silencing(f) and (f.sighting.subject, f.closed_at) in anew)
        ]
        mistaken = [finding for finding in hidden if finding.state in ("fixed", "removed")]
        if mistaken:
            self.save("finding.silenced", [replace(f, state="silenced") for f in mistaken])

    def accept(self, finding: Finding, note: str) -> Finding:
        """To accept that tests are left out is to accept their failures, which no run can close."""
        if finding.state != "open":
            state = "part of the baseline" if finding.state == "baseline" else finding.state
            raise KnockonError(f"{finding.id} is already {state}, so there is nothing to accept.")
        summary = self._state.redactor.summary(note, 1000)
        hidden = finding.sighting.hides if finding.sighting.rule in _LEAVING_OUT else ()
        along = [each for each in self.open() if each.id in hidden]
        accepted = [replace(f, state="accepted", accepted=summary) for f in (finding, *along)]
        self.save("finding.accepted", accepted)
        return self.live[finding.id]
