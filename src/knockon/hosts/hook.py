"""What every host's hooks have in common: before a call, after it, at a prompt and at a stop."""

import json
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import ClassVar

from knockon.client.dialects import Reply, denial, only_reads
from knockon.hosts.payloads import Payload, text_in
from knockon.hosts.tokens import Meter, transcript_of
from knockon.processes.liveness import is_alive
from knockon.runtime.calls.admission import Hold
from knockon.runtime.calls.calls import Calls
from knockon.runtime.recording.actions import Call, Outcome
from knockon.runtime.runtime import Runtime
from knockon.schemas.observations import fingerprint
from knockon.schemas.records import Action, Session
from knockon.text import listed
from knockon.threads import in_thread

PARALLEL_LAUNCH_S = 2
_TIME_TO_EDIT_S = 10
_LOOK_BACK_CALLS = 1000
_QUICK_CHARS = 50_000
_SUMMARY_INPUTS = ("command", "file_path", "notebook_path", "pattern", "url", "query", "prompt")
_LATE = "Knockon answered too late, so the call may have begun before its files were saved."
_UNANNOUNCED = "Knockon did not hear of the call before it ran, so it may have changed more."


@dataclass(frozen=True, slots=True, kw_only=True)
class Begun:
    """Details of a running action that are kept only in memory, since a restart ends it."""

    input: str
    """Fingerprint of the whole input."""
    is_edit: bool
    job: int | None = None
    """The process that carries on in the background."""


class HookSessions:
    """What the daemon remembers from one hook to the next, beyond what the log says."""

    def __init__(self, runtime: Runtime, calls: Calls) -> None:
        self.runtime = runtime
        self.calls = calls
        self._begun: dict[str, Begun] = {}
        self.begun: Mapping[str, Begun] = self._begun
        self.meter = Meter()
        self.said: dict[str, str] = {}
        """By session, all that a Gemini agent had said when its stop was last refused."""
        self._runs: dict[tuple[str, str], str] = {}
        """The run whose own hooks report each conversation of each host."""

    async def join(
        self, host: str, payload: Payload, run: str, *, from_run: bool
    ) -> Session | None:
        """The payload's session, or `None` if it is to be ignored.

        A run in an attached project has every event twice, and only the run's own hooks count.
        """
        conversation = (host, fingerprint(payload.session_id))
        if not from_run and self._is_under_way(self._runs.get(conversation)):
            return None
        session = await self.runtime.sessions.join(host, payload.session_id, run=run)
        if from_run and session.parent:
            self._runs[conversation] = session.parent
        return session

    def note_begun(self, action: str, begun: Begun) -> None:
        for ended in self._begun.keys() - self.runtime.recorder.running.keys():
            del self._begun[ended]
        self._begun[action] = begun

    def _is_under_way(self, run: str | None) -> bool:
        if run is None:
            return False
        session = self.runtime.state.catalog.session(run)
        return session.ended is None and is_alive(session.pid)


class Hook(ABC):
    """One event from a host: turns its payload into use of `Calls`, and the result into a reply."""

    host: ClassVar[str]

    def __init__(self, hooks: HookSessions, payload: Payload, session: Session, hold: Hold) -> None:
        self._hooks = hooks
        self._runtime = runtime = hooks.runtime
        self._calls = hooks.calls
        self._actions = runtime.actions
        self._payload = payload
        self._session = session
        self._hold = hold
        self._begun = hooks.begun
        self._cwd = os.path.join(runtime.state.workspace, payload.cwd)
        self.held = False
        """Whether the reply denies a call only because its checkpoint has no answer yet."""

    async def answer(self) -> Reply | None:
        model = self._payload.model
        sessions = self._runtime.sessions
        if isinstance(model, str) and model[:100] != self._session.model:
            self._session = sessions.amend(self._session, model=model[:100])
        if self._payload.hook_event_name == "SessionEnd":
            await sessions.end(self._session)
            return None
        if self._payload.hook_event_name == "SubagentStop":
            self._actions.forget_agents(self._session.id, self._payload.agent_id)
        return await self._dispatch()

    @abstractmethod
    async def _dispatch(self) -> Reply | None:
        """Do what this host's event stands for."""

    @abstractmethod
    def _describe(self, call: Call) -> Call:
        """Add what only this host's tools say: the command, the drafts and the paths."""

    @abstractmethod
    async def _end_unreported(self, call: Call) -> None:
        """End the calls that this one shows to be over, though their end was not reported."""

    @abstractmethod
    def _outcome(self) -> tuple[Outcome, bool]:
        """How the call ended, and whether it goes on in the background."""

    def _written(self) -> list[str]:
        """The files that the reply to an edit says were written."""
        return []

    def _question(self, reason: str) -> Reply:
        """The reply that has the host ask its user."""
        return denial(self.host, reason)

    def _note(self, text: str, action: Action) -> Reply | None:
        """The reply that tells the model `text`, and any news, before the call runs."""
        return self._context(self._with_news(text, action))

    async def _before(self) -> tuple[Action | None, Reply | None]:
        """The action, unless the call is not to run, and the reply."""
        call = await self._call()
        is_new = self._actions.repeated(self._session, call) is None
        if is_new:
            await self._end_unreported(call)
        admission = await self._calls.begin(self._session, call, self._hold)
        action = admission.action
        if action is None or admission.status in ("held", "refused"):
            self.held = admission.status == "held"
            text = admission.text if self.held else self._with_news(admission.text, None)
            return None, denial(self.host, text)
        if is_new:
            begun = Begun(input=self._input_key(), is_edit=bool(call.paths))
            self._hooks.note_begun(action.id, begun)
            if await self._hold.gave_up():
                self._calls.mark_unprotected(action.id, _LATE)
        if admission.status == "ask_user":
            return action, self._question(admission.text)
        return action, self._note(admission.text, action)

    def _with_news(self, text: str, action: Action | None) -> str:
        news = self._calls.news_before(self._session, self._payload.agent_id, action)
        return "\n".join(filter(None, (text, news)))

    async def _after(self) -> tuple[Action, Reply | None]:
        action = self._find()
        if action is None:
            action = await self._calls.begin_late(self._session, await self._call())
            if action.paths != () or action.worktrees:
                self._calls.mark_unprotected(action.id, _UNANNOUNCED)
        outcome, detached = self._outcome()
        if outcome.result == "ok" and self._is_own_edit(action):
            written = tuple(os.path.join(self._cwd, path) for path in self._written() if path)
            self._calls.check_paths(action.id, written)
        outcome = replace(outcome, tokens=await self._tokens(action))
        ended = await self._calls.end(action.id, outcome, background=detached)
        return ended.action, self._context(ended.feedback)

    async def _tokens(self, action: Action) -> int | None:
        path = transcript_of(self.host, self._payload.transcript_path, self._payload.agent_id)
        if not path or action.result in ("ok", "failed"):
            return None
        since = self._session.started
        if not self._hooks.meter.knows(path):  # A resumed conversation, or a restart, has a past.
            past = self._runtime.state.catalog.actions(session=self._session.id, newest_first=True)
            counted = (a for a in islice(past, _LOOK_BACK_CALLS) if a.tokens is not None)
            since = next((a.started for a in counted if a.agent == action.agent), since)
        return await in_thread(lambda: self._hooks.meter.read(path, since))

    async def _prompt(self) -> Reply | None:
        # A call that a person broke off reports no end, and they may have been editing since.
        def was_broken_off(action: Action) -> bool:
            is_own = action.session == self._session.id and self._is_own_foreground(action)
            return is_own and time.time() - action.started > _TIME_TO_EDIT_S

        await self._calls.abandon(was_broken_off, credited=False)
        await self._abandon(self._is_own_foreground)
        if not self._payload.agent_id:  # What a subagent is told comes from its parent.
            self._calls.prompt(self._session, self._payload.prompt)
        return self._context(self._calls.briefing(self._session))

    async def _last_message(self) -> str:
        """What the agent said as it stopped."""
        return text_in(self._payload.last_assistant_message)

    async def _stop(self) -> Reply | None:
        reason = await self._calls.stop(self._session, await self._last_message())
        if reason:
            return {"decision": "block", "reason": reason}
        if behind := await self._calls.still_checking(self._session):
            note = f"Knockon is still checking with {listed(behind)}. `knockon check` waits for it."
            return {"systemMessage": note}
        return None

    def _context(self, text: str) -> Reply | None:
        context = {"hookEventName": self._payload.hook_event_name, "additionalContext": text}
        return {"hookSpecificOutput": context} if text else None

    async def _call(self) -> Call:
        payload = self._payload
        whole = json.dumps(payload.tool_input)
        call = Call(
            tool=payload.tool_name,
            call=payload.tool_use_id,
            input=next(filter(None, map(payload.given, _SUMMARY_INPUTS)), whole),
            whole_input=whole,
            intent=payload.given("description") or self._session.intent,
            agent=payload.agent_id,
            cwd=os.path.normpath(self._cwd),
            arguments=payload.tool_input,
        )
        if only_reads(self.host, call.tool):
            return replace(call, paths=())
        if len(whole) > _QUICK_CHARS:  # Reading a large patch would hold up every other call.
            return await in_thread(lambda: self._describe(call))
        return self._describe(call)

    def _find(self) -> Action | None:
        """By its id; else the oldest call with this input, or any of this tool's.

        The input may differ, since the user or another hook can rewrite it after our hook.
        """
        if self._payload.tool_use_id:
            return self._actions.find(self._session, self._payload.tool_use_id)
        tool = self._runtime.state.redactor.summary(self._payload.tool_name, 200)
        unnamed = [a for a in self._running() if not (a.call or a.background) and a.tool == tool]
        if len(unnamed) <= 1:
            return next(iter(unnamed), None)
        key = self._input_key()
        alike = (a for a in unnamed if a.id in self._begun and self._begun[a.id].input == key)
        return next(alike, unnamed[0])

    def _input_key(self) -> str:
        if self._payload.tool_use_id:
            return ""
        return fingerprint(json.dumps(self._payload.tool_input, sort_keys=True))

    def _running(self) -> list[Action]:
        running = self._runtime.recorder.running.values()
        return [action for action in running if action.session == self._session.id]

    def _is_own_foreground(self, action: Action) -> bool:
        return action.agent == self._payload.agent_id and not action.background

    def _is_own_edit(self, action: Action) -> bool:
        begun = self._begun.get(action.id)
        return self._is_own_foreground(action) and begun is not None and begun.is_edit

    async def _abandon(self, which: Callable[[Action], object]) -> None:
        await self._calls.abandon(lambda a: a.session == self._session.id and which(a))
