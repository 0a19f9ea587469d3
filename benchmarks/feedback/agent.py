"""Plays a script as Claude Code would, through the hooks that `knockon attach claude` writes."""

import json
import sys
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

from benchmarks.feedback.calls import Call
from benchmarks.feedback.projects import Copy
from benchmarks.feedback.scripts import Script
from benchmarks.support.checkouts import run
from benchmarks.support.driving import WAIT_S, Json, running

ANSWER = "That is intended, so I am leaving it as it is."
_MOST_STOPS = 6


@dataclass(frozen=True, slots=True, kw_only=True)
class Turn:
    """One call or one attempt to stop, with all that the agent read during it."""

    is_stop: bool
    began: float
    ended: float
    said: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Transcript:
    turns: list[Turn]
    events: list[Json]
    """Those about actions and findings."""
    assessment: Json


def play(copy: Copy, script: Script, *, think_s: float) -> Transcript:
    """Under a new daemon, which has checked the base before the agent begins."""
    copy.go_to(script.base)
    run(Path(sys.executable).with_name("knockon"), "attach", "claude", cwd=copy.root)
    config = f"[observers.pytest]\nargs = {json.dumps(script.tests)}\n" if script.tests else ""
    with running(copy, config) as daemon:
        daemon.connection.post("/v1/wait", timeout_s=WAIT_S, advice=False)
        turns = _Agent(copy, think_s).work(script)
        events = daemon.items("/v1/events")
        session = next(e["data"]["id"] for e in reversed(events) if e["type"] == "session.ended")
        return Transcript(
            turns=turns,
            events=[e for e in events if e["type"].startswith(("action.", "finding."))],
            assessment=daemon.connection.get("/v1/outcome", session=session),
        )


class _Agent:
    def __init__(self, copy: Copy, think_s: float) -> None:
        self._copy = copy
        self._think_s = think_s
        self._session = str(uuid.uuid4())
        settings = copy.root / ".claude" / "settings.local.json"
        self._hooks = json.loads(settings.read_text())["hooks"]

    def work(self, script: Script) -> list[Turn]:
        self._fire("SessionStart", source="startup")
        self._fire("UserPromptSubmit", prompt=script.prompt)
        turns = [self._call(call) for call in script.calls]
        turns.append(self._stop("Done.", is_first=True))
        if turns[-1].said and script.once_sent_back:
            turns += [self._call(call) for call in script.once_sent_back]
            turns.append(self._stop("The tests pass now."))
        while turns[-1].said and sum(turn.is_stop for turn in turns) < _MOST_STOPS:
            turns.append(self._stop(ANSWER))
        self._fire("SessionEnd", reason="other")
        return turns

    def _call(self, call: Call) -> Turn:
        time.sleep(self._think_s)
        given = dict(call.input)
        if "file_path" in given:
            given["file_path"] = str(self._copy.root / given["file_path"])
        use = {"tool_name": call.tool, "tool_input": given, "tool_use_id": f"toolu_{uuid.uuid4()}"}
        began = time.time()
        said = [self._fire("PreToolUse", **use)]
        self._copy.apply(call.writes)
        if call.exit_code:
            error = f"Exit code {call.exit_code}\n{call.output}"
            said.append(self._fire("PostToolUseFailure", **use, error=error))
        else:
            response = {"stdout": call.output, "stderr": ""}
            if call.tool != "Bash":
                response = {"filePath": given["file_path"]}
            said.append(self._fire("PostToolUse", **use, tool_response=response))
        said.append(self._fire("PostToolBatch", tool_calls=[use | {"tool_response": call.output}]))
        text = "\n".join(filter(None, said))
        return Turn(is_stop=False, began=began, ended=time.time(), said=text)

    def _stop(self, message: str, *, is_first: bool = False) -> Turn:
        time.sleep(self._think_s)
        began = time.time()
        said = self._fire(
            "Stop",
            stop_hook_active=not is_first,
            last_assistant_message=message,
            background_tasks=[],
        )
        return Turn(is_stop=True, began=began, ended=time.time(), said=said)

    def _fire(self, event: str, **fields: object) -> str:
        """Run the event's hook, and return what the model would read of its reply."""
        payload = {
            "session_id": self._session,
            "cwd": str(self._copy.root),
            "permission_mode": "acceptEdits",
            "hook_event_name": event,
            **fields,
        }
        command = self._hooks[event][0]["hooks"][0]["command"]
        printed = run("sh", "-c", command, cwd=self._copy.root, stdin=json.dumps(payload).encode())
        reply = json.loads(printed or "{}")
        specific = reply.get("hookSpecificOutput", {})
        parts = (
            reply.get("reason"),
            specific.get("permissionDecisionReason"),
            specific.get("additionalContext"),
        )
        return "\n".join(filter(None, parts))
