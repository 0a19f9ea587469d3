"""Codex's hook dialect. Much goes unreported: a failed patch, a refusal, a slow command's end."""

import os
import re
import time
from dataclasses import replace

from knockon.client.dialects import Reply
from knockon.gate.patches import read_patch
from knockon.hosts import hook
from knockon.runtime.recording.actions import Call, Outcome
from knockon.schemas.records import Action


class Hook(hook.Hook):
    """One event from Codex."""

    host = "codex"

    async def _dispatch(self) -> Reply | None:
        match self._payload.hook_event_name:
            case "PreToolUse":
                action, reply = await self._before()
                if action is None and not (self.held and self._hold.for_s == 0):
                    await self._end_wrapper(Outcome(result="failed"))
                elif action and action.paths != ():
                    await self._detach_slow_commands(action)
                return reply
            case "PostToolUse":
                _, reply = await self._after()
                await self._end_wrapper(self._outcome()[0])
                return reply
            case "UserPromptSubmit":
                return await self._prompt()
            case "SubagentStop":
                await self._abandon(self._is_own)
            case "Stop":
                await self._abandon(self._is_own)
                return await self._stop()
        return None

    def _describe(self, call: Call) -> Call:
        text = self._payload.given("command")
        if call.tool == "Bash":
            return replace(call, command=text, may_be_elsewhere=True)
        if call.tool != "apply_patch":
            return call
        drafts = read_patch(text)
        wrapper = self._wrapper()
        named = [path for draft in drafts for path in (draft.path, draft.moved_to) if path]
        return replace(
            call,
            input=", ".join(named) or call.input,
            drafts=drafts,
            paths=tuple(os.path.join(self._cwd, path) for path in named) or None,
            within=wrapper.id if wrapper else None,
        )

    async def _end_unreported(self, call: Call) -> None:
        # A patch runs alone, so one that is still open has failed, and so has a shell around it.
        failed = [action for action in self._running() if self._is_own_edit(action)]
        wrappers = {action.within for action in failed} - {call.within}
        over = {action.id for action in failed} | wrappers
        await self._abandon(lambda action: action.id in over and self._is_own_foreground(action))

    def _outcome(self) -> tuple[Outcome, bool]:
        response = self._payload.tool_response
        if not isinstance(response, str):
            failed = isinstance(response, dict) and response.get("isError")
            return Outcome(result="failed" if failed else "ok"), False
        # A shell's response is its bare output, with no exit code, and may begin with anything.
        found = self._payload.tool_name != "Bash" and re.match(r"Exit code: (\d{1,3})\n", response)
        code = int(found[1]) if found else None
        return Outcome(result="failed" if code else "ok", exit_code=code, output=response), False

    def _wrapper(self) -> Action | None:
        """The shell call that Codex has turned into this patch."""
        return self._actions.find(self._session, self._payload.parent_tool_use_id)

    async def _end_wrapper(self, outcome: Outcome) -> None:
        wrapper = self._wrapper()
        if wrapper and wrapper.result == "running":
            await self._calls.end_silently(wrapper.id, outcome)

    async def _detach_slow_commands(self, newest: Action) -> None:
        """The model has moved on from them, but nothing says that they have ended."""
        for action in self._running():
            is_slow = time.time() - action.started > hook.PARALLEL_LAUNCH_S
            is_other = action.id not in (newest.id, newest.within)
            if is_slow and is_other and action.paths is None and self._is_own_foreground(action):
                # Any other tool is awaited, and is left open only by an error.
                outcome = Outcome(result="unknown")
                await self._calls.end_silently(action.id, outcome, background=action.tool == "Bash")

    def _is_own(self, action: Action) -> bool:
        return action.agent == self._payload.agent_id
