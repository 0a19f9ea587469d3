"""Carries out what `decide.py` decides about each session, and says whether it helped."""

import time
from dataclasses import replace

from knockon.adaptation.rollback import Adaptations
from knockon.adaptation.sessions.decide import (
    active_pauses,
    cited_actions,
    decide_for,
    edits_of,
    recent_adaptations,
    recent_calls,
    setbacks,
)
from knockon.adaptation.sessions.loops import RepeatTally
from knockon.adaptation.sessions.text import escalated, paused, resumed, rolled_back, warning
from knockon.client.hook import STOP_LIMIT_S
from knockon.gate.ruling import Ruling
from knockon.prediction.model import keep_recent
from knockon.runtime.calls.feedback import own_command
from knockon.runtime.calls.feedback_text import involved
from knockon.runtime.checking.findings import Findings
from knockon.runtime.recording.actions import Call, subscribe_to_call_ends
from knockon.runtime.recording.ownership import covers
from knockon.runtime.runtime import Runtime
from knockon.runtime.state import State
from knockon.schemas.missions import MISSION
from knockon.schemas.observations import fingerprint
from knockon.schemas.plans import Adaptation, Policy, Subject
from knockon.schemas.records import Action, Checkpoint, Prediction, Session, number

_WITHOUT_STOP = ("exec", "python", "mcp")
_LOOPS = ("call", "wait", "cycle")
_STOP_MARGIN_S = 20
_MAX_SESSIONS = 200


class _SessionState:
    """One session's pauses and unjudged adaptations, so that an ordinary call reads nothing."""

    def __init__(self, state: State, findings: Findings, policy: Policy) -> None:
        self.pauses: list[Adaptation] = []
        self.news: list[str] = []
        """What the agent has not been told yet."""
        self._state = state
        self._findings = findings
        self._tally = RepeatTally(policy)
        self._may_loop = True
        self._reviewed: object = None
        self._unjudged: dict[str, Adaptation] = {}
        self._last: Action | None = None

    def note_call(self, action: Action) -> None:
        """A loop is over once some other call has changed the workspace."""
        self._may_loop |= self._tally.note(action, edits_of(self._state.snapshots, action))
        if action.result != "denied":
            self._last = action
        for each in list(self._unjudged.values()) if action.changed else ():
            if each.topic in _LOOPS and each.kind != "pause" and not self._is_part(action, each):
                self._judge(each, helped=True)

    def note_adaptation(self, adaptation: Adaptation) -> None:
        """A pause shows that what came before it did not help; a resume, whether the pause did."""
        for each in [e for e in self._unjudged.values() if e.subject == adaptation.subject]:
            if adaptation.kind == "pause":
                self._judge(each, helped=False)
            elif adaptation.kind == "resume" and each.kind == "pause":
                self._judge(each, helped=adaptation.trigger == each.trigger)
        self._unjudged[adaptation.id] = adaptation
        if adaptation.state != "applied":
            self._judge(adaptation, helped=False)

    def pause_or_resume(self, adaptations: list[Adaptation]) -> None:
        self.pauses = active_pauses([*self.pauses, *adaptations])

    def needs_review(self, circumstances: object) -> bool:
        return self._may_loop or circumstances != self._reviewed

    def note_review(self, circumstances: object) -> None:
        self._may_loop = False
        self._reviewed = circumstances

    def tell_only(self, text: str) -> None:
        """This makes all that it has not been told yet stale."""
        self.news = [text]

    def take_news(self) -> str:
        news, self.news = self.news, []
        return "\n".join(dict.fromkeys(news))

    def weigh(self, *, stopped: bool = False, ended: bool = False) -> None:
        """To stop is to leave a loop, unless it went on to the last. Findings get until the end."""
        for each in list(self._unjudged.values()):
            if each.topic in _LOOPS:
                if stopped and self._last:
                    is_later = self._last.id not in each.evidence
                    self._judge(each, helped=not (is_later and self._is_part(self._last, each)))
                continue
            live = map(self._findings.live.get, self._origin(each).findings)
            left = sum(finding is not None and finding.state == "open" for finding in live)
            if ended or not left:
                self._judge(each, helped=not left)

    def _origin(self, adaptation: Adaptation) -> Adaptation:
        """For a resume, the pause that it lifted."""
        if adaptation.kind != "resume":
            return adaptation
        return next(self._state.catalog.adaptations(after=number(adaptation.evidence[0]) - 1))

    def _is_part(self, action: Action, loop: Adaptation) -> bool:
        subject = Subject.parse(loop.subject)
        if subject.topic != "cycle":
            return action.identity == subject.detail.split()[0]
        cited = map(self._state.catalog.action, cited_actions(self._origin(loop)))
        if action.identity:
            return any(each.identity == action.identity for each in cited)
        return subject.detail in action.changed

    def _judge(self, adaptation: Adaptation, *, helped: bool) -> None:
        self._state.record("adaptation.judged", replace(adaptation, helped=helped))
        del self._unjudged[adaptation.id]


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
        self._tracked: dict[str, _SessionState | None] = {}
        self._stopping: set[str] = set()
        subscribe_to_call_ends(runtime.state.log, self._note_call)
        runtime.state.log.subscribe(Session, self._note_session)

    def at_prompt(self, session: Session) -> str:
        return ""

    def restrict(self, ruling: Ruling) -> Ruling:
        return ruling

    async def veto(self, session: Session, call: Call, prediction: Prediction) -> str:
        """Bring the session's pauses up to date, and refuse a call that one of them covers."""
        tracked = self._track(session.id)
        if tracked is None:
            return ""
        if tracked.pauses:
            await self._recorder.capture()
        self._review(session.id, tracked)
        for pause in tracked.pauses:
            if pause.trigger == "loop":
                is_refused = call.identity() in self._looping(pause)
            else:
                is_refused = self._is_elsewhere(pause, prediction)
            if is_refused:
                tracked.news.clear()
                return self._paused(pause)
        return ""

    def before(self, session: Session) -> str:
        """The news that is left over from a call whose end went unreported."""
        tracked = self._tracked.get(session.id)
        return tracked.take_news() if tracked else ""

    async def after(self, action: Action, wait_s: float) -> str:
        tracked = self._track(action.session) if action.session else None
        if not (action.session and tracked):
            return ""
        self._review(action.session, tracked)
        # Claude Code does not ask before an edit that it knows will fail, so none is refused.
        loops = (pause for pause in tracked.pauses if pause.trigger == "loop")
        tracked.news.extend(self._paused(p) for p in loops if action.identity in self._looping(p))
        return tracked.take_news()

    async def at_stop(self, session: Session) -> str:
        if not (tracked := self._track(session.id)):
            return ""
        self._review(session.id, tracked)
        text = await self._roll_back(session, tracked)
        tracked.weigh(stopped=True)
        # A warning is no reason to go back to work, and would be stale by the next prompt.
        tracked.news.clear()
        return text

    async def finish(self, run: Session) -> str:
        """A run's agent has exited, which is the only stop that some of its sessions have."""
        members = map(self._catalog.session, reversed(self._sessions.family(run)))
        told = [await self.at_stop(each) for each in members if each.host in _WITHOUT_STOP]
        return "\n".join(filter(None, told))

    def _note_call(self, action: Action) -> None:
        # A session that is not in memory is read from the log, with this call, when it is needed.
        if tracked := self._tracked.get(action.session or ""):
            tracked.note_call(action)

    def _note_session(self, event_type: str, session: Session) -> None:
        if event_type != "session.ended" or session.host == MISSION:
            return
        if tracked := self._track(session.id):
            self._review(session.id, tracked)
            tracked.weigh(stopped=True, ended=True)
        self._tracked.pop(session.id, None)

    def _track(self, session: str) -> _SessionState | None:
        if session not in self._tracked:
            tracked = self._recall(self._catalog.session(session))
            keep_recent(self._tracked, session, tracked, _MAX_SESSIONS)
        return self._tracked[session]

    def _recall(self, session: Session) -> _SessionState | None:
        if session.host == "plan" or self._policy.mode == "observe":
            return None
        if session.stopping and session.id not in self._stopping:
            self._sessions.amend(session, stopping=False)
        earlier = recent_adaptations(self._catalog, session.id)
        tracked = _SessionState(self._state, self._findings, self._policy)
        for call in recent_calls(self._catalog, session.id, self._recorder.head):
            tracked.note_call(call)
        tracked.pause_or_resume([each for each in earlier if each.state != "decided"])
        for each in earlier:
            if each.state == "decided" and each.kind != "rollback":
                self._apply(each, tracked)
            elif each.state != "decided" and each.helped is None:
                tracked.note_adaptation(each)
        return tracked

    def _review(self, session: str, tracked: _SessionState) -> None:
        causes = setbacks(self._findings.live.values()).keys()
        circumstances = (
            frozenset(causes) if len(causes) >= self._policy.trend else None,
            (self._recorder.head, self._checkpoints.live()) if tracked.pauses else None,
        )
        if tracked.needs_review(circumstances) and session not in self._stopping:
            while decision := self._decide(session):
                if decision.topic == "undo":
                    break
                self._apply(self._adaptations.record(decision), tracked)
            tracked.note_review(circumstances)
        tracked.weigh()

    def _decide(self, session: str) -> Adaptation | None:
        return decide_for(self._catalog, self._state.snapshots, session, self._policy)

    def _apply(self, decision: Adaptation, tracked: _SessionState) -> None:
        if decision.kind == "pause":
            decision = replace(decision, checkpoint=self._ask(decision).id)
        applied = self._state.record("adaptation.applied", replace(decision, state="applied"))
        if applied.kind == "pause":
            tracked.tell_only(self._paused(applied))
        elif applied.kind == "resume":
            pause = next((p for p in tracked.pauses if p.subject == applied.subject), None)
            asked = self._catalog.checkpoint(pause.checkpoint) if pause else None
            if asked and asked.state != "closed":
                self._checkpoints.close(replace(asked, told=True))
            tracked.tell_only(resumed(applied, asked))
        elif applied.kind == "warn":
            tracked.news.append(warning(applied))
        tracked.pause_or_resume([applied])
        tracked.note_adaptation(applied)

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
        for name, findings in setbacks(self._findings.live.values()).items():
            if number(name) >= first:
                files.update(self._catalog.action(name).changed, *map(involved, findings))
        return not any(covers(prediction.files, path) for path in files)

    async def _roll_back(self, session: Session, tracked: _SessionState) -> str:
        if self._policy.mode != "enforce" or session.id in self._stopping:
            return ""
        if not self._sessions.answerable(session):
            return ""
        self._stopping.add(session.id)
        try:
            current = self._catalog.session(session.id)
            self._state.record("session.stopping", replace(current, stopping=True))
            return await self._undo_each(session.id, tracked)
        finally:
            self._stopping.discard(session.id)
            self._sessions.amend(session, stopping=False)

    async def _undo_each(self, session: str, tracked: _SessionState) -> str:
        undone: list[tuple[Adaptation, str]] = []
        escalations = []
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
                break
            if decision.kind == "escalate":
                escalations.append(escalated(decision))
            if decision.kind != "rollback":
                self._apply(decision, tracked)
                continue
            left_s = deadline - time.monotonic()
            result, undos = await self._adaptations.take_back(decision, timeout_s=left_s)
            tracked.note_adaptation(self._state.record("adaptation.applied", result))
            undone += [(result, undo) for undo in undos]
        return "\n".join([*rolled_back(undone, self._command), *escalations])
