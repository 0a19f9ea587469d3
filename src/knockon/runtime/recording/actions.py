"""The life of an action: begun, perhaps left in the background, and ended one way or another."""

import json
import os
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from knockon.files import status_of
from knockon.gate.targets import MAX_PATH_CHARS
from knockon.processes.liveness import exists, is_alive
from knockon.runtime.recording.call_identity import COMMENTARY, answer_in, identify, is_polling
from knockon.runtime.recording.ownership import bounds_of
from knockon.runtime.recording.recorder import Recorder
from knockon.runtime.recording.recording import Recording
from knockon.runtime.recording.secret_calls import shown_input, shown_output
from knockon.runtime.state import State
from knockon.schemas.bounds import Bounds
from knockon.schemas.calls import Draft, Proposal
from knockon.schemas.events import EventType
from knockon.schemas.observations import fingerprint
from knockon.schemas.records import EXTERNAL, Action, Prediction, Result, Session
from knockon.shell.limits import MAX_PATH_PARTS
from knockon.store.log import EventLog
from knockon.workspace.blobs.encoding import digest
from knockon.workspace.git import position

_SUMMARY_CHARS = 1000
_SAVED_CHARS = 10_000
_MAX_PATHS = 1000
_UNWATCHED_LIMIT_S = 3600
_FILE_CLOCK_LAG_S = 0.01
_RUNS_KNOCKON = re.compile(r"\bknockon\b.*\bexec\b", re.DOTALL)
_RUNS_TESTS = re.compile(
    r"(?:^|[;&|(\n]|\brun|-m|\btimeout \S+)\s*(?:\w+=\S*\s+)*(?:\S*/)?"
    r"(?:pytest|py\.test|unittest|tox|nox|make\s+(?:test|check)"
    r"|(?:(?:npx|pnpm|yarn)\s+)?(?:vitest|jest)|(?:npm|pnpm|yarn)\s+(?:run\s+)?test)(?![\w.-])"
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Call:
    """A tool call that is about to run."""

    tool: str
    call: str = ""
    """The host's own id for it."""
    input: str = ""
    whole_input: str = ""
    intent: str = ""
    agent: str = ""
    paths: tuple[str, ...] | None = None
    pid: int | None = None
    within: str | None = None
    command: str = ""
    """Shell text, if the tool runs any."""
    cwd: str = ""
    drafts: tuple[Draft, ...] = ()
    arguments: Mapping[str, Any] = field(default_factory=dict)
    may_be_elsewhere: bool = False
    """The host may run it in another folder than `cwd`, and does not say."""
    worktrees: tuple[str, ...] = ()
    """The other working trees that it acts in."""
    is_elsewhere: bool = False
    """It acts only in those, so here it owns no change and is part of no loop."""
    neighbours: tuple[str, ...] = ()
    """See `Proposal`."""

    def identity(self) -> str:
        ignored = COMMENTARY if self.drafts or self.paths else ()
        given = (
            {} if self.command else {k: v for k, v in self.arguments.items() if k not in ignored}
        )
        text = self.command or self.input
        return identify(self.tool, given, text, self.cwd, self.paths, self.agent)

    def proposal(self) -> Proposal:
        return Proposal(
            tool=self.tool,
            command=self.command,
            cwd=self.cwd,
            drafts=self.drafts,
            paths=self.paths,
            arguments=self.arguments or ({"input": self.input} if self.input else {}),
            neighbours=self.neighbours or self.worktrees,
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """How a tool call ended, as its caller reports it."""

    result: Result = "ok"
    exit_code: int | None = None
    output: str = ""
    duration_s: float | None = None
    cpu_s: float | None = None
    max_rss_mb: float | None = None
    tokens: int | None = None


class Actions:
    """Opens and closes the actions of tool calls, each between two snapshots."""

    def __init__(
        self, state: State, recorder: Recorder, *, label: Callable[[Action], Action]
    ) -> None:
        """`label` says which plan and step an action belongs to, as it begins and as it ends."""
        self._state = state
        self._recorder = recorder
        self._label = label
        self._unstored: dict[str, Outcome] = {}
        """Ends that were reported and are not in the log yet."""
        self._git_at_start: dict[str, position.GitState] = {}
        self._agent_prompts: dict[str, dict[str, str | None]] = {}
        self._lingering: set[str] = set()
        """Sessions in which a call has left a job, a function or an alias."""

    def find(self, session: Session, call: str) -> Action | None:
        return self._state.catalog.action_by_call(session.id, fingerprint(call)) if call else None

    def repeated(self, session: Session, call: Call) -> Action | None:
        """The action that stands for this very call. Some models give many calls the same id."""
        known = self.find(session, call.call)
        is_same = known and self._has_input(known, call.whole_input or call.input)
        return known if is_same else None

    async def begin(
        self,
        session: Session,
        call: Call,
        prediction: Prediction | None = None,
        *,
        anew: bool = False,
    ) -> Action:
        """Snapshot, then open the action. Unless `anew`, a known call is returned as it is."""
        async with self._recorder.locked() as recording, self._recorder.outage:
            known = None if anew else self.repeated(session, call)
            if known:
                return known
            await recording.capture()
            namesake = self.find(session, call.call)
            if namesake:  # Its end could not be told from ours.
                self.end_where(recording, lambda action: action.id == namesake.id)
            self.end_where(recording, self.is_over)
            action = self._store("action.began", self._draft(recording, session, call, prediction))
            if action.paths is None and (prediction is None or prediction.bounds.commits):
                self._git_at_start[action.id] = recording.git
            if bounds_of(action).lingers:
                self._lingering.add(session.id)
            recording.expect(action, call.command or call.input)
            recording.waiting_edits.expect(action, call.drafts, call.cwd, recording.running)
            return action

    async def deny(
        self, session: Session, call: Call, prediction: Prediction, reason: str
    ) -> Action:
        """Record a call that is not to run."""
        async with self._recorder.locked() as recording:
            draft = self._draft(recording, session, call, prediction)
            denied = replace(draft, result="denied", output=reason, after=draft.before)
            return self._state.record("action.denied", denied)

    async def end(self, action: str, outcome: Outcome, *, background: bool = False) -> Action:
        """Snapshot, then close the action; with `background`, its job may still write.

        An end that cannot be stored now is stored later, or the action would claim all later work.
        """
        async with self._recorder.locked() as recording, self._recorder.outage:
            if not background and action in recording.running:
                self._unstored[action] = outcome
            await recording.capture()
            if background and action in recording.running:
                running = self._summarised(recording, recording.running[action])
                detached = replace(running, background=True, tokens=outcome.tokens)
                return self._store("action.detached", detached)
            current = recording.running.get(action) or self._state.catalog.action(action)
            if current.result in ("ok", "failed"):
                return current
            return self._close(recording, current, outcome)

    async def abandon(self, which: Callable[[Action], object], *, credited: bool = True) -> None:
        """Close running actions whose end will never be reported.

        Unless they are `credited`, what has changed since the last snapshot is not theirs.
        """
        if any(map(which, self._recorder.running.values())):
            async with self._recorder.locked() as recording:
                if credited:
                    await recording.capture()
                self.end_where(recording, which)

    def end_where(self, recording: Recording, which: Callable[[Action], object]) -> None:
        for action in list(filter(which, recording.running.values())):
            outcome = self._unstored.get(action.id) or Outcome(result="unknown")
            self._close(recording, action, outcome)

    def is_over(self, action: Action) -> bool:
        """Whether a running action can write no more, and nobody is left to say so."""
        return action.id in self._unstored or is_abandoned(action)

    def mark_unprotected(self, action: str, reason: str) -> None:
        current = self._state.catalog.action(action)
        self._store("action.unprotected", replace(current, unprotected=reason))

    def check_paths(self, name: str, reported: tuple[str, ...]) -> None:
        """Call it before the end of an edit that succeeded, with the files that its reply names.

        Those replace the declared ones. If none was written, the edit must have gone elsewhere.
        """
        action = self._recorder.running.get(name)
        if action is None or action.paths is None:
            return
        paths = self._inside(reported) if reported else None
        checked = replace(action, paths=paths or action.paths)
        if checked.paths and action.prediction and not self._has_written(checked):
            bounds = Bounds(paths=checked.paths, elsewhere="unlikely")
            prediction = replace(action.prediction, bounds=bounds)
            checked = replace(checked, paths=None, prediction=prediction)
        if checked != action:
            self._store("action.amended", checked)

    def _has_written(self, action: Action) -> bool:
        for path in action.paths or ():
            status = status_of(self._state.workspace / path)
            if status is None and path in self._recorder.tracker.tree:
                return True
            if status and status.st_ctime >= action.started - _FILE_CLOCK_LAG_S:
                return True
        return bool(self._state.catalog.snapshots_of(action.id))

    def hooked_action(self, name: str, call: Call) -> Action | None:
        """The running action that an agent's hook began for an MCP call.

        It is known by `name`, the hook's id for it, or else by its tool and arguments.
        """
        hooked = [action for action in self._recorder.running.values() if action.pid is None]
        if name:
            return next((action for action in hooked if action.call == fingerprint(name)), None)
        alike = (
            a for a in hooked if a.tool.startswith("mcp_") and a.tool.endswith(f"_{call.tool}")
        )
        return next((a for a in alike if self._has_input(a, json.dumps(call.arguments))), None)

    def enclosing(self, call: Call) -> str | None:
        if call.within in self._recorder.running:
            return call.within
        return self.caller() if call.tool == "exec" else None

    def caller(self) -> str | None:
        """The running tool call that is plainly the one to have started a `knockon` command."""
        callers = [
            action.id
            for action in self._recorder.running.values()
            if action.pid is None and action.paths is None and (_RUNS_KNOCKON.search(action.input))
        ]
        return callers[0] if len(callers) == 1 else None

    def _prompt_for(self, session: Session, agent: str) -> str | None:
        """A subagent works for the prompt that it began under, though the user may have gone on."""
        if not agent:
            return session.prompt
        return self._agent_prompts.setdefault(session.id, {}).setdefault(agent, session.prompt)

    def forget_agents(self, session: str, agent: str | None = None) -> None:
        """One subagent has stopped, or all have. If it is resumed, that is for a later prompt."""
        if agent is None:
            self._agent_prompts.pop(session, None)
            self._lingering.discard(session)
        else:
            self._agent_prompts.get(session, {}).pop(agent, None)

    def tests_running(self) -> bool:
        return any(
            action.paths is None and not action.background and runs_tests(action.input)
            for action in self._recorder.running.values()
        )

    def _draft(
        self, recording: Recording, session: Session, call: Call, prediction: Prediction | None
    ) -> Action:
        summary = self._state.redactor.summary
        outer = self._recorder.running.get(self.enclosing(call) or "")
        paths = () if call.is_elsewhere else call.paths
        is_in_doubt = call.may_be_elsewhere and bool(call.worktrees or call.neighbours)
        return recording.new_action(
            tool=summary(call.tool, 200),
            session=session.id,
            call=fingerprint(call.call) if call.call else "",
            agent=call.agent[:200],
            model=session.model,
            input=summary(shown_input(call.input), _SUMMARY_CHARS),
            input_blob=self._keep(call.whole_input or call.input, call.input),
            intent=summary(call.intent, _SUMMARY_CHARS),
            paths=None if paths is None else self._inside(paths),
            pid=call.pid if exists(call.pid) else None,
            within=outer.id if outer else None,
            prompt=(outer and outer.prompt) or self._prompt_for(session, call.agent),
            prediction=self._doubted(session, call, prediction),
            identity="" if call.is_elsewhere or is_in_doubt else call.identity(),
            polls=self._polls(session, call),
            worktrees=call.worktrees,
        )

    def _doubted(
        self, session: Session, call: Call, prediction: Prediction | None
    ) -> Prediction | None:
        """The gate reads one call by itself, and takes the caller's word for its folder."""
        if prediction is None or prediction.bounds.elsewhere != "nothing":
            return prediction
        bounds = prediction.bounds
        is_folder_unsure = call.may_be_elsewhere or not (call.command and call.cwd)
        if session.id in self._lingering or (bounds.paths and is_folder_unsure):
            return replace(prediction, bounds=replace(bounds, elsewhere="unlikely"))
        return prediction

    def _polls(self, session: Session, call: Call) -> bool:
        outer = self.enclosing(call)
        has_job = any(
            a.session == session.id and (a.background or (a.pid and a.paths is None))
            for a in self._recorder.running.values()
            if a.id != outer
        )
        return has_job or is_polling(call.tool, "" if call.paths else call.command or call.input)

    def _close(self, recording: Recording, action: Action, outcome: Outcome) -> Action:
        """A late outcome fills in an action that was given up on, and leaves its changes be."""
        first = action.result == "running"
        elapsed_s = time.time() - action.started
        counts = [count for count in (action.tokens, outcome.tokens) if count is not None]
        output = shown_output(action.input, outcome.output)
        closed = replace(
            self._summarised(recording, action) if first else action,
            result=outcome.result,
            exit_code=outcome.exit_code,
            output=self._state.redactor.summary(output, _SUMMARY_CHARS),
            output_blob=self._keep(output, output),
            duration_s=round(elapsed_s if outcome.duration_s is None else outcome.duration_s, 4),
            open_s=round(elapsed_s, 4) if first else action.open_s,
            cpu_s=outcome.cpu_s,
            max_rss_mb=outcome.max_rss_mb,
            tokens=sum(counts) if counts else None,
            answer=answer_in(outcome.output),
        )
        return self._store("action.ended" if first else "action.amended", closed)

    def _summarised(self, recording: Recording, action: Action) -> Action:
        # A job in the background is not named for what git does after it was left there.
        before = self._git_at_start.pop(action.id, None)
        if before is not None:
            moves = position.head_moves(self._state.workspace, before, recording.git)
            action = replace(action, head_moves=moves)
        snapshots = self._state.catalog.snapshots_of(action.id)
        return recording.summarised(action, snapshots, after=recording.head)

    def _store(self, kind: EventType, action: Action) -> Action:
        action = self._state.record(kind, self._label(action))
        if action.result != "running":
            self._unstored.pop(action.id, None)
        return action

    def _has_input(self, action: Action, whole: str) -> bool:
        if action.input_blob:
            return action.input_blob == digest(self._saved_form(whole))
        return action.input == self._state.redactor.summary(shown_input(whole), _SUMMARY_CHARS)

    def _keep(self, whole: str, shown: str) -> str:
        """Save text as a local blob, where the event's summary does not hold all of it."""
        if whole == shown and len(whole) <= _SUMMARY_CHARS:
            return ""
        return self._state.blobs.put(self._saved_form(whole))

    def _saved_form(self, whole: str) -> bytes:
        """The text's beginning, redacted, and a digest that tells it from every other text."""
        shown = self._state.redactor.summary(shown_input(whole), _SAVED_CHARS)
        identity = digest(whole.encode("utf-8", "backslashreplace"))
        return f"{shown}\n{identity}\n".encode("utf-8", "backslashreplace")

    def _inside(self, paths: tuple[str, ...]) -> tuple[str, ...] | None:
        parts = sum(path.count("/") for path in paths)
        longest = max(map(len, paths), default=0)
        if len(paths) > _MAX_PATHS or parts > MAX_PATH_PARTS or longest > MAX_PATH_CHARS:
            return None  # Resolving them all would hold up every other call.
        workspace = self._state.workspace
        # A tool may write through a link or replace it, so both places count.
        joined = [workspace / path for path in paths if "\0" not in path]
        targets = [Path(os.path.realpath(path)) for path in joined]
        targets += [Path(os.path.realpath(path.parent), path.name) for path in joined]
        if workspace in targets:
            return None
        inside = (target for target in targets if target.is_relative_to(workspace))
        return tuple(dict.fromkeys(target.relative_to(workspace).as_posix() for target in inside))


def subscribe_to_call_ends(log: EventLog, listener: Callable[[Action], None]) -> None:
    """Hear of each tool call that has run and ended, and again if its record is amended.

    Denied calls, external changes, undos and merges are actions too, and are left out.
    """

    def hear(event_type: str, action: Action) -> None:
        is_call = action.tool != EXTERNAL and not action.undoes and not action.merges
        if is_call and action.result not in ("running", "denied"):
            listener(action)

    log.subscribe(Action, hear)


def runs_tests(command: str) -> bool:
    return bool(_RUNS_TESTS.search(command))


def is_abandoned(action: Action) -> bool:
    if action.pid:
        return not is_alive(action.pid, since=action.started)
    return not action.background and time.time() - action.started > _UNWATCHED_LIMIT_S
