"""Claude Code's hook dialect."""

import json
import os
import re
import time
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from knockon.client.hook import READING_TOOLS
from knockon.errors import KnockonError
from knockon.runtime.actions import Call, Outcome
from knockon.runtime.runtime import Runtime
from knockon.schemas.records import Action, Session
from knockon.schemas.sightings import fingerprint

HOST = "claude"
_EDIT_TOOLS = ("Edit", "MultiEdit", "Write", "NotebookEdit")
_TELLING_INPUTS = ("command", "file_path", "notebook_path", "pattern", "url", "query", "prompt")
_PARALLEL_LAUNCH_S = 2
_TIME_TO_EDIT_S = 10
_LATE = "Knockon answered too late, so the call may have begun before its files were saved."
_UNANNOUNCED = "Knockon did not hear of the call before it ran, so it may have changed more."

Reply = dict[str, Any]


class _Task(BaseModel):
    type: str = ""
    status: str = ""


class _BatchCall(BaseModel):
    tool_use_id: str = ""


class Payload(BaseModel):
    hook_event_name: str
    session_id: str
    cwd: str = ""
    agent_id: str = ""
    model: Any = None
    prompt: str = ""
    tool_name: str = ""
    tool_use_id: str = ""
    tool_input: dict[str, Any] = Field(default_factory=dict)
    tool_response: Any = None
    error: str = ""
    duration_ms: float | None = Field(default=None, allow_inf_nan=False)
    tool_calls: list[_BatchCall] = Field(default_factory=list)
    background_tasks: list[_Task] | None = None


def decode(content: bytes) -> Payload:
    try:
        document = json.loads(content)
        if not isinstance(document, dict):
            raise KnockonError("the hook payload is malformed (it is not an object)")
        payload = Payload.model_validate({k: v for k, v in document.items() if v is not None})
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        raise KnockonError(f"the hook payload is malformed ({place}: {fault['msg']})") from None
    except (ValueError, RecursionError) as error:
        raise KnockonError(f"the hook payload is not valid JSON ({error})") from None
    if payload.hook_event_name.endswith(("ToolUse", "ToolUseFailure")) and not payload.tool_name:
        raise KnockonError("the hook payload is malformed (tool_name is missing)")
    return payload


class Hook:
    """Answers one payload. `gave_up` says whether the shim has stopped waiting for it."""

    def __init__(
        self,
        runtime: Runtime,
        payload: Payload,
        session: Session,
        gave_up: Callable[[], Awaitable[bool]],
    ) -> None:
        self._runtime = runtime
        self._actions = runtime.actions
        self._payload = payload
        self._session = session
        self._gave_up = gave_up

    async def answer(self) -> Reply | None:
        payload, sessions = self._payload, self._runtime.sessions
        if isinstance(payload.model, str) and payload.model[:100] != self._session.model:
            self._session = sessions.amend(self._session, model=payload.model[:100])
        match payload.hook_event_name:
            case "PreToolUse":
                await self._before()
            case "PostToolUse" | "PostToolUseFailure":
                return await self._after()
            case "PostToolBatch":
                calls = {fingerprint(call.tool_use_id) for call in payload.tool_calls}
                await self._abandon(lambda action: action.call in calls and not action.background)
            case "UserPromptSubmit":
                await self._prompt()
            case "SubagentStop":
                await self._abandon(self._is_own_foreground)
            case "Stop":
                return await self._stop()
            case "SessionEnd":
                await sessions.end(self._session)
        return None

    async def _before(self) -> None:
        call = self._call()
        if self._payload.tool_use_id and self._actions.find(self._session, call.call):
            return
        # One agent's writes are serial here, so an earlier call that has written is over even if
        # its end was never reported. Only calls that began together may really overlap.
        catalog = self._runtime.state.catalog
        if call.paths != () and any(map(self._is_own_foreground, self._running())):
            await self._runtime.refresh()
            await self._abandon(
                lambda action: (
                    self._is_own_foreground(action)
                    and action.paths != ()
                    and (
                        time.time() - action.started > _PARALLEL_LAUNCH_S
                        or catalog.snapshots_of(action.id)
                    )
                )
            )
        action = await self._actions.begin(self._session, call)
        if await self._gave_up():
            self._actions.mark_unprotected(action.id, _LATE)

    async def _after(self) -> Reply | None:
        payload = self._payload
        action = self._find()
        if action is None:
            action = await self._actions.begin(self._session, self._call())
            if action.paths != ():
                self._actions.mark_unprotected(action.id, _UNANNOUNCED)
        response = payload.tool_response
        code = re.match(r"Exit code (\d{1,3})\b", payload.error)
        failed = payload.hook_event_name == "PostToolUseFailure"
        is_shell = isinstance(response, dict) and "stdout" in response
        outcome = Outcome(
            result="failed" if failed else "ok",
            exit_code=int(code[1]) if code else 0 if is_shell else None,
            output=payload.error
            or (f"{response['stdout']}{response.get('stderr', '')}" if is_shell else ""),
            duration_s=None if payload.duration_ms is None else payload.duration_ms / 1000,
        )
        detached = is_shell and bool(response.get("backgroundTaskId"))
        action = await self._actions.end(action.id, outcome, background=detached)
        text = await self._runtime.messenger.after(action)
        context = {"hookEventName": payload.hook_event_name, "additionalContext": text}
        return {"hookSpecificOutput": context} if text else None

    async def _prompt(self) -> None:
        prompt = self._payload.prompt
        if prompt.startswith("<task-notification>"):
            calls = {fingerprint(c) for c in re.findall(r"<tool-use-id>([^<]+)<", prompt)}
            await self._abandon(lambda action: action.call in calls)
            return
        # A call that a person broke off reports no end, and they may have been editing since.
        async with self._runtime.recorder.lock:
            self._actions.end_where(
                lambda action: (
                    action.session == self._session.id
                    and self._is_own_foreground(action)
                    and time.time() - action.started > _TIME_TO_EDIT_S
                )
            )
        await self._abandon(self._is_own_foreground)
        intent = self._runtime.state.redactor.summary(prompt, 500)
        self._runtime.sessions.amend(self._session, intent=intent, sent_back=0)

    async def _stop(self) -> Reply | None:
        tasks = self._payload.background_tasks
        busy = [task for task in tasks or () if task.status in ("running", "pending", "")]
        all_done = tasks is not None and not busy
        await self._abandon(lambda action: all_done or self._is_own_foreground(action))
        if any(task.type == "subagent" for task in busy):
            return None  # Its work is half done, and another stop follows when it has finished.
        reason = await self._runtime.messenger.at_stop(self._session)
        return {"decision": "block", "reason": reason} if reason else None

    def _call(self) -> Call:
        payload = self._payload
        given = payload.tool_input
        whole = json.dumps(given)
        telling = (given[key] for key in _TELLING_INPUTS if isinstance(given.get(key), str))
        target = given.get("file_path") or given.get("notebook_path")
        paths: tuple[str, ...] | None = None
        if payload.tool_name in READING_TOOLS:
            paths = ()
        elif payload.tool_name in _EDIT_TOOLS and isinstance(target, str):
            paths = (os.path.join(payload.cwd, target),)
        description = given.get("description")
        return Call(
            tool=payload.tool_name,
            call=payload.tool_use_id,
            input=next(telling, whole),
            whole_input=whole,
            intent=description if isinstance(description, str) else self._session.intent,
            agent=payload.agent_id,
            paths=paths,
        )

    def _find(self) -> Action | None:
        if self._payload.tool_use_id:
            return self._actions.find(self._session, self._payload.tool_use_id)
        unnamed = (a for a in self._running() if not a.call and a.tool == self._payload.tool_name)
        return next(unnamed, None)

    def _running(self) -> list[Action]:
        running = self._runtime.recorder.running.values()
        return [action for action in running if action.session == self._session.id]

    def _is_own_foreground(self, action: Action) -> bool:
        return action.agent == self._payload.agent_id and not action.background

    async def _abandon(self, which: Callable[[Action], object]) -> None:
        await self._actions.abandon(lambda a: a.session == self._session.id and which(a))
