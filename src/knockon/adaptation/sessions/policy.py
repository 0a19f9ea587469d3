"""Carries out what `decide.py` decides about each session, and says whether it helped."""

import time
from dataclasses import dataclass, field, replace

from knockon.adaptation.rollback import Adaptations
from knockon.adaptation.sessions.decide import (
    cited_actions,
    decide_for,
    edits_of,
    guilt,
    recent_adaptations,
    recent_calls,
    standing,
)
from knockon.adaptation.sessions.loops import RepeatTally
from knockon.adaptation.sessions.text import escalated, paused, resumed, rolled_back, warning
from knockon.client.hook import STOP_LIMIT_S
from knockon.gate.ruling import Ruling
from knockon.runtime.calls.feedback import MAX_SEND_BACKS, own_command
from knockon.runtime.calls.feedback_text import involved
from knockon.runtime.checking.findings import Findings
from knockon.runtime.recording.actions import Call, subscribe_to_call_ends
from knockon.runtime.recording.ownership import covers
from knockon.runtime.runtime import Runtime
from knockon.runtime.state import State
from knockon.schemas.missions import MISSION
from knockon.schemas.observations import fingerprint
from knockon.schemas.plans import Adaptation
from knockon.schemas.records import Action, Checkpoint, Prediction, Session, number

_WITHOUT_STOP = ("exec", "python", "mcp")
_STOP_MARGIN_S = 20
_MAX_SESSIONS = 200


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


@dataclass(slots=True)
class _Ward:
    """What is kept in memory of one session, so that an ordinary call reads nothing."""

    habits: RepeatTally
    hindsight: Hindsight
    pauses: list[Adaptation] = field(default_factory=list)
    due: bool = True
    seen: object = None
    news: list[str] = field(default_factory=list)


class SessionPolicy:
    """The `Policy` against loops and negative trends. In enforce mode it also undoes at a stop."""

    def __init__(self, runtime: Runtime, adaptations: Adaptations) -> None:
        self._state = runtime.state
        self._catalog = runtime.state.catalog
        self._recorder = runtime.recorder
        self._findings = runtime.findings
        self._scheduler = runtime.scheduler
        self._sessions = runtime.sessions
        self._checkpoints = runtime.checkpoints
        self._adaptations = adaptations
        self._policy = adaptations.policy
        self._command = own_command()
        self._wards: dict[str, _Ward | None] = {}
        self._stopping: set[str] = set()
        subscribe_to_call_ends(runtime.state.log, self._note_call)
        runtime.state.log.subscribe(Session, self._note_session)

    def at_prompt(self, session: Session) -> str:
        return ""

    def restrict(self, ruling: Ruling) -> Ruling:
        return ruling

    async def veto(self, session: Session, call: Call, prediction: Prediction) -> str:
        """Bring the session's pauses up to date, and refuse a call that one of them covers."""
        ward = self._ward(session.id)
        if ward is None:
            return ""
        if ward.pauses:
            await self._recorder.capture()
        self._review(session.id, ward)
        for pause in ward.pauses:
            if pause.trigger == "loop":
                is_refused = call.identity() in self._looping(pause)
            else:
                is_refused = self._is_elsewhere(pause, prediction)
            if is_refused:
                ward.news.clear()
                return self._paused(pause)
        return ""

    def before(self, session: Session) -> str:
        """Of a call whose end went unreported, there was no chance to speak earlier."""
        return self._news(session.id)

    async def after(self, action: Action, wait_s: float) -> str:
        if not action.session or not (ward := self._ward(action.session)):
            return ""
        self._review(action.session, ward)
        # Claude Code does not ask before an edit that it knows will fail, so none is refused.
        loops = (pause for pause in ward.pauses if pause.trigger == "loop")
        ward.news += [self._paused(p) for p in loops if action.identity in self._looping(p)]
        return self._news(action.session)

    async def at_stop(self, session: Session) -> str:
        if not (ward := self._ward(session.id)):
            return ""
        self._review(session.id, ward)
        text = await self._roll_back(session, ward)
        ward.hindsight.weigh(stopped=True)
        # A warning is no reason to go back to work, and would be stale by the next prompt.
        ward.news = [text] if text and session.sent_back >= MAX_SEND_BACKS else []
        return text

    async def finish(self, run: Session) -> str:
        """A run's agent has exited, which is the only stop that some of its sessions have."""
        members = map(self._catalog.session, reversed(self._sessions.family(run)))
        told = [await self.at_stop(each) for each in members if each.host in _WITHOUT_STOP]
        return "\n".join(filter(None, told))

    def _note_call(self, action: Action) -> None:
        # A session that is not in memory is read from the log, with this call, when it is needed.
        if ward := self._wards.get(action.session or ""):
            ward.due |= ward.habits.note(action, edits_of(self._state.snapshots, action))
            ward.hindsight.note(action)

    def _note_session(self, event_type: str, session: Session) -> None:
        if event_type != "session.ended" or session.host == MISSION:
            return
        if ward := self._ward(session.id):
            self._review(session.id, ward)
            ward.hindsight.weigh(stopped=True, ended=True)
        self._wards.pop(session.id, None)

    def _news(self, session: str) -> str:
        """What it has not been told yet."""
        ward = self._wards.get(session)
        if ward is None:
            return ""
        news, ward.news = ward.news, []
        return "\n".join(dict.fromkeys(news))

    def _ward(self, session: str) -> _Ward | None:
        if session not in self._wards:
            if len(self._wards) >= _MAX_SESSIONS:
                del self._wards[next(iter(self._wards))]
            self._wards[session] = self._recall(self._catalog.session(session))
        return self._wards[session]

    def _recall(self, session: Session) -> _Ward | None:
        if session.host == "plan" or self._policy.mode == "observe":
            return None
        if session.stopping and session.id not in self._stopping:
            self._sessions.amend(session, stopping=False)
        earlier = recent_adaptations(self._catalog, session.id)
        ward = _Ward(RepeatTally(self._policy), Hindsight(self._state, self._findings))
        for call in recent_calls(self._catalog, session.id, self._recorder.head):
            ward.habits.note(call, edits_of(self._state.snapshots, call))
            ward.hindsight.note(call)
        ward.pauses = standing([each for each in earlier if each.state != "decided"])
        for each in earlier:
            if each.state == "decided" and each.kind != "rollback":
                self._apply(each, ward)
            elif each.state != "decided" and each.helped is None:
                ward.hindsight.follow(each)
        return ward

    def _review(self, session: str, ward: _Ward) -> None:
        causes = guilt(self._findings.live.values()).keys()
        seen = (
            frozenset(causes) if len(causes) >= self._policy.trend else None,
            (self._recorder.head, self._checkpoints.live()) if ward.pauses else None,
        )
        if (ward.due or seen != ward.seen) and session not in self._stopping:
            while (decision := self._decide(session)) and not decision.subject.startswith("undo"):
                self._apply(self._adaptations.record(decision), ward)
            ward.due, ward.seen = False, seen
        ward.hindsight.weigh()

    def _decide(self, session: str) -> Adaptation | None:
        return decide_for(self._catalog, self._state.snapshots, session, self._policy)

    def _apply(self, decision: Adaptation, ward: _Ward) -> None:
        if decision.kind == "pause":
            decision = replace(decision, checkpoint=self._ask(decision).id)
        applied = self._state.record("adaptation.applied", replace(decision, state="applied"))
        if applied.kind == "pause":
            ward.news = [self._paused(applied)]
        elif applied.kind == "resume":
            pause = next((p for p in ward.pauses if p.subject == applied.subject), None)
            asked = self._catalog.checkpoint(pause.checkpoint) if pause else None
            if asked and asked.state != "closed":
                self._checkpoints.close(replace(asked, told=True))
            ward.news = [resumed(applied, asked)]
        elif applied.kind == "warn":
            ward.news.append(warning(applied))
        ward.pauses = standing([*ward.pauses, applied])
        ward.hindsight.follow(applied)

    def _ask(self, pause: Adaptation) -> Checkpoint:
        last = self._catalog.action(cited_actions(pause)[-1])
        question = Checkpoint(
            id="",
            session=pause.session or "",
            call=fingerprint(f"pause {pause.id}"),
            tool=last.tool,
            input=last.input,
            intent=last.intent,
            trigger="loop" if pause.trigger == "loop" else "trend",
            reason=pause.reason,
            risk=last.prediction.risk if last.prediction else 0,
            opened=time.time(),
        )
        return self._checkpoints.find(question.call) or self._checkpoints.open(question)

    def _paused(self, pause: Adaptation) -> str:
        return paused(pause, self._catalog.checkpoint(pause.checkpoint), self._command)

    def _looping(self, pause: Adaptation) -> set[str]:
        return {self._catalog.action(name).identity for name in cited_actions(pause)} - {""}

    def _is_elsewhere(self, pause: Adaptation, prediction: Prediction) -> bool:
        """Whether it is a plain write that cannot be meant to mend anything."""
        if not (prediction.exact and prediction.files) or "." in prediction.files:
            return False
        first = number(pause.evidence[0])
        files: set[str] = set()
        for name, findings in guilt(self._findings.live.values()).items():
            if number(name) >= first:
                files.update(self._catalog.action(name).changed, *map(involved, findings))
        return not any(covers(prediction.files, path) for path in files)

    async def _roll_back(self, session: Session, ward: _Ward) -> str:
        if self._policy.mode != "enforce" or session.id in self._stopping:
            return ""
        if not self._sessions.answerable(session):
            return ""
        undone: list[tuple[Adaptation, str]] = []
        escalations: list[str] = []
        self._stopping.add(session.id)
        try:
            current = self._catalog.session(session.id)
            self._state.record("session.stopping", replace(current, stopping=True))
            await self._undo_each(session.id, ward, undone, escalations)
        finally:
            self._stopping.discard(session.id)
            self._sessions.amend(session, stopping=False)
        return "\n".join([*rolled_back(undone, self._command), *escalations])

    async def _undo_each(
        self, session: str, ward: _Ward, undone: list[tuple[Adaptation, str]], others: list[str]
    ) -> None:
        # Once the hook has given up, the agent may be at work again.
        wait_s = self._state.config.stop_wait_s
        deadline = time.monotonic() + min(wait_s, STOP_LIMIT_S - _STOP_MARGIN_S - wait_s)
        cut_short = [e for e in recent_adaptations(self._catalog, session) if e.state == "decided"]
        while await self._scheduler.wait(max(0, deadline - time.monotonic()), advice=False):
            if cut_short:
                decision = cut_short.pop(0)
            elif fresh := self._decide(session):
                decision = self._adaptations.record(fresh)
            else:
                return
            if decision.kind != "rollback":
                self._apply(decision, ward)
                others += [escalated(decision)] * (decision.kind == "escalate")
                continue
            result, undos = await self._adaptations.take_back(decision)
            ward.hindsight.follow(self._state.record("adaptation.applied", result))
            undone += [(result, undo) for undo in undos]
