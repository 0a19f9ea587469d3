"""Gemini CLI's hook dialect. It gives no call an id, and does not tell a subagent's calls apart."""

import os
import re
from dataclasses import replace
from urllib.parse import unquote

from knockon.client.dialects import Reply
from knockon.hosts import hook
from knockon.hosts.payloads import read_edit, text_in
from knockon.hosts.tokens import last_reply, transcript_of
from knockon.processes.liveness import is_alive
from knockon.runtime.calls.stops import ONE_MOMENT, SENT_BACK
from knockon.runtime.recording.actions import Call, Outcome
from knockon.schemas.records import Action
from knockon.threads import in_thread

_SHELL = "run_shell_command"
_MAX_ERROR_CHARS = 5000
_WRAPPING = re.compile(r"\A<untrusted_context>\n|\n</untrusted_context>\Z")
_EXIT_CODE = re.compile(
    r"\nExit Code: (\d{1,3})(?:\n(?:Signal|Background PIDs|Process Group PGID): .*)*\Z"
)
_JOB = re.compile(r"Command (?:moved to background \(|is running in background\. )PID: (\d{1,9})")
_SENT_BACK = re.compile(f"^({re.escape(SENT_BACK)}|{re.escape(ONE_MOMENT)})", re.MULTILINE)
_NOTHING_SAID = "[no response text]"


class Hook(hook.Hook):
    """One event from Gemini CLI."""

    host = "gemini"

    async def _dispatch(self) -> Reply | None:
        await self._abandon(self._is_finished_job)
        match self._payload.hook_event_name:
            case "BeforeTool":
                return (await self._before())[1]
            case "AfterTool":
                action, reply = await self._after()
                job = _JOB.match(self._output())
                begun = self._begun.get(action.id)
                if job and begun:
                    self._hooks.note_begun(action.id, replace(begun, job=int(job[1])))
                return reply
            case "PreCompress" if not self._is_delegating():
                # It comes before every request to the model, so the last reply's calls are over.
                await self._abandon(self._is_own_foreground)
            case "BeforeAgent" if not self._is_refused_stop():
                return await self._prompt()
            case "AfterAgent":
                await self._abandon(self._is_own_foreground)
                stop = await self._stop()
                self._hooks.said.pop(self._session.id, None)
                if stop and "reason" in stop:
                    self._hooks.said[self._session.id] = text_in(self._payload.prompt_response)
                return stop
        return None

    async def _last_message(self) -> str:
        """Its payload strings together all that it has said since the user's prompt."""
        whole = text_in(self._payload.prompt_response)
        earlier = self._hooks.said.get(self._session.id, "")
        if whole in (_NOTHING_SAID, earlier):
            return ""
        path = transcript_of(self.host, self._payload.transcript_path, "")
        last = await in_thread(lambda: last_reply(path)) if path else ""
        # The payload has a space wherever the model's stream had a break.
        if last.strip() and "".join(whole.split()).endswith("".join(last.split())):
            return last
        if self._payload.stop_hook_active and not earlier:  # The daemon was restarted.
            return whole.rpartition("\n")[2]
        return whole.removeprefix(f"{earlier}\n")

    def _describe(self, call: Call) -> Call:
        payload = self._payload
        if call.tool == _SHELL:
            cwd = os.path.normpath(os.path.join(self._cwd, payload.given("dir_path")))
            return replace(call, command=payload.given("command"), cwd=cwd)
        if call.tool in ("replace", "write_file") and payload.given("file_path"):
            path = self._located(payload.given("file_path"))
            intent = payload.given("instruction") or call.intent
            drafts = read_edit(path, payload.tool_input)
            return replace(call, paths=(path,), drafts=drafts, intent=intent)
        return call

    def _located(self, given: str) -> str:
        """Gemini CLI takes a URL or `@path` too, and looks up a short path that it is to edit."""
        path = os.path.join(self._cwd, given)
        if os.path.lexists(path):
            return path
        given = unquote(given.removeprefix("file://"))
        if not os.path.lexists(os.path.join(self._cwd, given.partition("/")[0])):
            given = re.sub(r"^@/*", "", given)
        path = os.path.join(self._cwd, given)
        if self._payload.given("old_string") and not os.path.lexists(path):
            tree = list(self._runtime.recorder.tracker.tree)
            found = [each for each in tree if each.endswith(f"/{given}")]
            if len(found) == 1:
                return os.path.join(self._runtime.state.workspace, found[0])
        return path

    def _written(self) -> list[str]:
        return [text_in(self._payload.tool_response, "returnDisplay", "filePath")]

    async def _end_unreported(self, call: Call) -> None:
        # Edits are serial, so one that is still open was refused. Shell calls may overlap.
        if call.paths != () and not self._is_delegating():
            await self._abandon(self._is_own_edit)

    def _outcome(self) -> tuple[Outcome, bool]:
        response, output = self._payload.tool_response, self._output()
        if isinstance(response, dict) and response.get("error"):
            return Outcome(result="failed", output=output), False
        if self._payload.tool_name != _SHELL:
            return Outcome(), False
        code = 0 if output.startswith("Output: ") else None
        if found := _EXIT_CODE.search(output[-1000:]):
            code = int(found[1])
        outcome = Outcome(result="failed" if code else "ok", exit_code=code, output=output)
        return outcome, bool(_JOB.match(output))

    def _question(self, reason: str) -> Reply:
        return {"decision": "ask", "systemMessage": reason}

    def _note(self, text: str, action: Action) -> Reply | None:
        # Gemini CLI drops context that is given before a call.
        self._runtime.feedback.remember(self._session.id, text)
        return None

    def _context(self, text: str) -> Reply | None:
        # The model gets only the error of a call that failed. A denial takes that error's place.
        response = self._payload.tool_response
        if text and isinstance(response, dict) and response.get("error"):
            error = self._output()[:_MAX_ERROR_CHARS]
            return {"decision": "deny", "reason": f"{text}\nThe call's own error: {error}"}
        return super()._context(text)

    def _output(self) -> str:
        return _WRAPPING.sub("", text_in(self._payload.tool_response, "llmContent"))

    def _is_refused_stop(self) -> bool:
        """A refused stop comes back as a prompt, which must not start the count of them anew."""
        return bool(self._session.sent_back and _SENT_BACK.search(self._payload.prompt))

    def _is_delegating(self) -> bool:
        return any(action.tool == "invoke_agent" for action in self._running())

    def _is_finished_job(self, action: Action) -> bool:
        begun = self._begun.get(action.id)
        return begun is not None and begun.job is not None and not is_alive(begun.job)
