"""The real Claude Code, as `make clients` installs it, and the protocol of its model."""

import json
import uuid
from pathlib import Path

NAME = "Claude Code"
HOST = "claude"
_PACKAGES = Path(__file__).parents[2] / ".cache/clients/claude/node_modules/@anthropic-ai"


def folder():
    """Never looked up on PATH: a developer's own client and its login stay out of the tests."""
    return next((program.parent for program in sorted(_PACKAGES.glob("*-linux-*/claude"))), None)


def command(task):
    permissions = ["--allowedTools", "Bash", "--permission-mode", "acceptEdits"]
    return ["claude", "-p", task, *permissions]


def environment(model_url):
    return {
        "ANTHROPIC_BASE_URL": model_url,
        "ANTHROPIC_API_KEY": "dummy",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_TELEMETRY": "1",
        "DISABLE_AUTOUPDATER": "1",
    }


def home_files(model_url):
    return {}


def trust(home, root):
    """Headless, it runs a project's hooks without asking."""


def bash(text):
    return "Bash", {"command": text}


def write_file(path, content):
    return "Write", {"file_path": str(path), "content": content}


def heard(request):
    """All text since the model last spoke, or `None` for a request beside the conversation."""
    if not request.get("tools"):
        return None
    messages = request["messages"]
    spoke = max((n for n, each in enumerate(messages) if each["role"] == "assistant"), default=-1)
    return "\n".join(_texts(messages[spoke + 1 :]))


def _texts(content):
    if isinstance(content, str):
        return [content]
    return [text for part in content for text in _texts(part.get("content", part.get("text", "")))]


def reply(request, step):
    """The content type and the body."""
    if isinstance(step, str):
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": step}
    else:
        block = {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": step[0]}
        block["input"] = {}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(step[1])}
    usage = {"input_tokens": 10, "output_tokens": 5}
    message = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant"}
    message |= {"model": request["model"], "content": [], "stop_reason": None, "usage": usage}
    reason = "end_turn" if isinstance(step, str) else "tool_use"
    events = [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
        {"type": "message_stop"},
    ]
    stream = "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events)
    return "text/event-stream", stream.encode()
