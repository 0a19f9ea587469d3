"""Says of each adaptation of a session, once that shows, whether it helped."""

from dataclasses import replace

from knockon.adaptation.sessions.decide_pauses import cited_actions
from knockon.runtime.checking.findings import Findings
from knockon.runtime.state import State
from knockon.schemas.plans import Adaptation
from knockon.schemas.records import Action, number


class Hindsight:
    def __init__(self, state: State, findings: Findings) -> None:
        self._state = state
        self._findings = findings
        self._unjudged: dict[str, Adaptation] = {}
        self._last: Action | None = None

    def follow(self, adaptation: Adaptation) -> None:
        """A pause shows that what came before it did not help; a resume, whether the pause did."""
        for each in [e for e in self._unjudged.values() if e.subject == adaptation.subject]:
            if adaptation.kind == "pause":
                self._judge(each, helped=False)
            elif adaptation.kind == "resume" and each.kind == "pause":
                self._judge(each, helped=adaptation.trigger == each.trigger)
        self._unjudged[adaptation.id] = adaptation
        if adaptation.state != "applied":
            self._judge(adaptation, helped=False)

    def note(self, action: Action) -> None:
        """A loop is over once some other call has changed the workspace."""
        self._last = self._last if action.result == "denied" else action
        for each in list(self._unjudged.values()) if action.changed else ():
            is_loop = each.subject.startswith(("call", "wait", "cycle"))
            if is_loop and each.kind != "pause" and not self._is_part(action, each):
                self._judge(each, helped=True)

    def weigh(self, *, stopped: bool = False, ended: bool = False) -> None:
        """To stop is to leave a loop, unless it went on to the last. Findings get until the end."""
        for each in list(self._unjudged.values()):
            if each.subject.startswith(("call", "wait", "cycle")):
                if stopped and self._last:
                    is_later = self._last.id not in each.evidence
                    self._judge(each, helped=not (is_later and self._is_part(self._last, each)))
                continue
            cited = [name for name in self._origin(each).evidence if name.startswith("f")]
            live = (self._findings.live.get(name) for name in cited)
            left = sum(finding is not None and finding.state == "open" for finding in live)
            if ended or not left:
                self._judge(each, helped=not left)

    def _origin(self, adaptation: Adaptation) -> Adaptation:
        """For a resume, the pause that it lifted."""
        if adaptation.kind != "resume":
            return adaptation
        return next(self._state.catalog.adaptations(after=number(adaptation.evidence[0]) - 1))

    def _is_part(self, action: Action, loop: Adaptation) -> bool:
        family, _, path = loop.subject.partition(" ")
        if family != "cycle":
            return action.identity == path.split()[0]
        cited = map(self._state.catalog.action, cited_actions(self._origin(loop)))
        if action.identity:
            return any(each.identity == action.identity for each in cited)
        return path in action.changed

    def _judge(self, adaptation: Adaptation, *, helped: bool) -> None:
        self._state.record("adaptation.judged", replace(adaptation, helped=helped))
        del self._unjudged[adaptation.id]
