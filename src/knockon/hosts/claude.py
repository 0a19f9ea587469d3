"""Claude Code's hook dialect."""

import os
import re
import time
from dataclasses import replace

from knockon.client.dialects import Reply
from knockon.hosts import hook
from knockon.hosts.payloads import read_edit, text_in
from knockon.runtime.recording.actions import Call, Outcome
from knockon.schemas.observations import fingerprint
from knockon.schemas.records import Action

_EDIT_TOOLS = ("Edit", "MultiEdit", "Write", "NotebookEdit")
_SHELL_TOOLS = ("Bash", "Monitor")
_MAX_BATCH = 100


class Hook(hook.Hook):
    """One event from Claude Code."""

    host = "claude"

    async def _dispatch(self) -> Reply | None:
        payload = self._payload
        match payload.hook_event_name:
            case "PreToolUse":
                return (await self._before())[1]
            case "PostToolUse" | "PostToolUseFailure":
                return (await self._after())[1]
            case "PostToolBatch":
                calls = {fingerprint(call.tool_use_id) for call in payload.tool_calls}
                await self._abandon(lambda action: action.call in calls and not action.background)
                return await self._record_failed_edits()
            case "UserPromptSubmit" if payload.prompt.startswith("<task-notification>"):
                calls = set(map(fingerprint, re.findall(r"<tool-use-id>([^<]+)<", payload.prompt)))
                await self._abandon(lambda action: action.call in calls)
            case "UserPromptSubmit":
                return await self._prompt()
            case "SubagentStop":
                await self._abandon(self._is_own_foreground)
            case "Stop":
                tasks = payload.background_tasks
                busy = [task for task in tasks or () if task.status in ("running", "pending", "")]
                all_done = tasks is not None and not busy
                await self._abandon(lambda action: all_done or self._is_own_foreground(action))
                # A subagent's work is half done, and another stop follows when it has finished.
                if not any(task.type == "subagent" for task in busy):
                    return await self._stop()
        return None

    async def _record_failed_edits(self) -> Reply | None:
        """An edit that does not match its file has no other event than the batch's."""
        batch = self._payload
        feedback = []
        for each in batch.tool_calls[:_MAX_BATCH]:
            error = each.tool_response
            has_failed = isinstance(error, str) and error.startswith("<tool_use_error>")
            is_edit = each.tool_name in _EDIT_TOOLS and isinstance(each.tool_input, dict)
            is_new = each.tool_use_id and not self._actions.find(self._session, each.tool_use_id)
            if has_failed and is_edit and is_new:
                self._payload = batch.model_copy(update=dict(each))
                # It wrote nothing, so it must lay claim to nothing.
                call = replace(await self._call(), paths=())
                action = await self._calls.begin_late(self._session, call)
                outcome = Outcome(result="failed", output=error, tokens=await self._tokens(action))
                feedback.append((await self._calls.end(action.id, outcome)).feedback)
        return self._context("\n".join(dict.fromkeys(filter(None, feedback))))

    def _describe(self, call: Call) -> Call:
        payload = self._payload
        target = payload.given("file_path") or payload.given("notebook_path")
        if call.tool in _EDIT_TOOLS and target:
            path = os.path.join(self._cwd, _expanded(target))
            return replace(call, paths=(path,), drafts=read_edit(path, payload.tool_input))
        if call.tool in _SHELL_TOOLS:
            return replace(call, command=payload.given("command"))
        return call

    async def _end_unreported(self, call: Call) -> None:
        # One agent's writes are serial here, so an earlier call that has written is over even if
        # its end was never reported. Only calls that began together may really overlap.
        def is_over(action: Action) -> bool:
            if not self._is_own_foreground(action) or action.paths == ():
                return False
            is_earlier = time.time() - action.started > hook.PARALLEL_LAUNCH_S
            return is_earlier or bool(self._runtime.state.catalog.snapshots_of(action.id))

        if call.paths != () and any(map(self._is_own_foreground, self._running())):
            await self._runtime.refresher.refresh()
            await self._abandon(is_over)

    def _outcome(self) -> tuple[Outcome, bool]:
        payload = self._payload
        response = payload.tool_response
        is_shell = isinstance(response, dict) and "stdout" in response
        printed = f"{response['stdout']}{response.get('stderr', '')}" if is_shell else ""
        code = 0 if is_shell else None
        if found := re.match(r"Exit code (\d{1,3})\b", payload.error):
            code = int(found[1])
        outcome = Outcome(
            result="failed" if payload.hook_event_name == "PostToolUseFailure" else "ok",
            exit_code=code,
            output=payload.error or printed,
            duration_s=None if payload.duration_ms is None else payload.duration_ms / 1000,
        )
        return outcome, is_shell and bool(response.get("backgroundTaskId"))

    def _written(self) -> list[str]:
        response = self._payload.tool_response
        return [_expanded(text_in(response, "filePath") or text_in(response, "notebook_path"))]

    def _question(self, reason: str) -> Reply:
        decision = {"permissionDecision": "ask", "permissionDecisionReason": reason}
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}


def _expanded(path: str) -> str:
    """Claude Code trims a path, and takes `~` for the home folder."""
    path = path.strip()
    return os.path.expanduser(path) if path.startswith("~/") else path
