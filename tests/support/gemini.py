"""The real Gemini CLI, as `make clients` installs it, and the protocol of its model."""

import json
from pathlib import Path

from tests.support.trees import write

NAME = "Gemini CLI"
HOST = "gemini"
_PROGRAM = Path(__file__).parents[2] / ".cache/clients/gemini/node_modules/.bin/gemini"
_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "general": {"enableAutoUpdate": False},
}


def folder():
    """Never looked up on PATH: a developer's own client and its login stay out of the tests."""
    return _PROGRAM.parent if _PROGRAM.exists() else None


def command(task):
    return ["gemini", "-m", "gemini-2.5-pro", "-p", task, "--approval-mode", "yolo", "--skip-trust"]


def environment(model_url):
    return {
        "GEMINI_API_KEY": "dummy",
        "GOOGLE_GEMINI_BASE_URL": model_url,
        "GEMINI_CLI_NO_RELAUNCH": "true",
    }


def home_files(model_url):
    return {".gemini/settings.json": json.dumps(_SETTINGS)}


def trust(home, root):
    """What Gemini CLI saves when its user trusts the folder."""
    write(home, {".gemini/trustedFolders.json": json.dumps({str(root): "TRUST_FOLDER"})})


def bash(text):
    return "run_shell_command", {"command": text}


def write_file(path, content):
    return "write_file", {"file_path": str(path), "content": content}


def heard(request):
    """All text since the model last spoke, or `None` for a request beside the conversation."""
    if not request.get("tools"):
        return None
    turns = request["contents"]
    spoke = max((n for n, each in enumerate(turns) if each["role"] == "model"), default=-1)
    parts = (part for turn in turns[spoke + 1 :] for part in turn["parts"])
    return "\n".join(map(_text, parts))


def _text(part):
    if "functionResponse" in part:
        return "\n".join(map(str, part["functionResponse"]["response"].values()))
    return part.get("text", "")


def reply(request, step):
    """The content type and the body."""
    is_text = isinstance(step, str)
    part = {"text": step} if is_text else {"functionCall": {"name": step[0], "args": step[1]}}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    usage = {"promptTokenCount": 110, "cachedContentTokenCount": 100, "candidatesTokenCount": 5}
    answer = {"candidates": [candidate], "usageMetadata": usage}
    return "text/event-stream", f"data: {json.dumps(answer)}\n\n".encode()
