"""Plays any host's side of the hooks, and is as strict about replies as the strictest of them."""

import json
import uuid

from knockon.hosts.install.settings import hook_command
from tests.support import claude_hooks

_EVENTS = {
    "before": ("PreToolUse", "BeforeTool"),
    "after": ("PostToolUse", "AfterTool"),
    "stop": ("Stop", "AfterAgent"),
    "prompt": ("UserPromptSubmit", "BeforeAgent"),
}


class Host(claude_hooks.Host):
    """`send` gives what a reply means to the host: a kind and a text, or `None`."""

    def __init__(self, name, project, session="session-1", **command):
        super().__init__(project, session)
        self.name = name
        self.command = hook_command(project.root, project.connection.state, name, **command)

    def send(self, payload, **options):
        return meaning(self.name, json.loads(payload), super().send(payload, **options))

    def payload(self, event, **fields):
        named = _EVENTS[event][self.name == "gemini"] if event in _EVENTS else event
        return super().payload(named, **fields)

    def tool(self, name, **given):
        """The fields that a call's events share."""
        named = {} if self.name == "gemini" else {"tool_use_id": uuid.uuid4().hex}
        return {"tool_name": name, "tool_input": given, **named}

    def shell(self, command, **given):
        name = "run_shell_command" if self.name == "gemini" else "Bash"
        return self.tool(name, command=command, **given)


def meaning(host, payload, reply):
    """Fails on any reply that `host` would ignore or misread, such as one with a spare key."""
    event = payload["hook_event_name"]
    if reply is None:
        return None
    inner = reply.get("hookSpecificOutput", {})
    texts = (reply.get("reason"), reply.get("systemMessage"), inner.get("additionalContext"))
    text = next(filter(None, texts), inner.get("permissionDecisionReason"))
    assert isinstance(text, str)
    assert 0 < len(text) < 8000

    def specific(**fields):
        return {"hookSpecificOutput": {"hookEventName": event, **fields}}

    shapes = {"warning": {"systemMessage": text}}
    if event in _EVENTS["stop"]:
        shapes["block"] = {"decision": "block", "reason": text}
    if event in (*_EVENTS["after"], "PostToolUseFailure", "PostToolBatch", "PreToolUse"):
        shapes["context"] = specific(additionalContext=text)
    if event == "PreToolUse":
        for decision in ("deny", "ask") if host == "claude" else ("deny",):
            shapes[decision] = specific(permissionDecision=decision, permissionDecisionReason=text)
    response = payload.get("tool_response")
    if event == "AfterTool" and isinstance(response, dict) and response.get("error"):
        shapes["context"] = {"decision": "deny", "reason": text}
    if event == "BeforeTool":
        shapes["deny"] = {"decision": "deny", "reason": text}
        shapes["ask"] = {"decision": "ask", "systemMessage": text}
    assert reply in shapes.values(), (host, event, reply)
    return next(kind for kind, shape in shapes.items() if shape == reply), text
