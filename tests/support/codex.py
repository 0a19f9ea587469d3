"""The real Codex, as `make clients` installs it, and the protocol of its model."""

import json
import uuid
from pathlib import Path

from knockon.hosts.install.codex_flags import trust_entry
from tests.support.trees import write

NAME = "Codex"
HOST = "codex"
_PACKAGES = Path(__file__).parents[2] / ".cache/clients/codex/node_modules/@openai"
_CONFIG = """\
model_provider = "mock"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = {{ plugins = false, apps = false, daemon_auto_start = false, daemon_updates = false }}

[model_providers.mock]
name = "mock"
base_url = "{}/v1"
wire_api = "responses"
env_key = "MOCK_KEY"
"""


def folder():
    """Never looked up on PATH: a developer's own client and its login stay out of the tests."""
    programs = sorted(_PACKAGES.glob("*-linux-*/vendor/*/bin/codex"))
    return next((program.parent for program in programs), None)


def command(task):
    # Its own sandbox would not nest in every machine's enclosure.
    return ["codex", "exec", "--skip-git-repo-check", "-s", "danger-full-access", task]


def environment(model_url):
    return {"MOCK_KEY": "dummy"}


def home_files(model_url):
    return {".codex/config.toml": _CONFIG.format(model_url)}


def trust(home, root):
    """What Codex saves when its user trusts the folder and reviews the hooks in it."""
    path = root / ".codex/hooks.json"
    config = (home / ".codex/config.toml").read_text()
    config += f'[projects."{root}"]\ntrust_level = "trusted"\n'
    for event, groups in json.loads(path.read_text())["hooks"].items():
        for place, group in enumerate(groups):
            key, digest = trust_entry(str(path), event, place, group["hooks"][0])
            config += f'[hooks.state."{key}"]\ntrusted_hash = "{digest}"\n'
    write(home, {".codex/config.toml": config})


def bash(text):
    return _script("exec_command", {"cmd": text, "login": False})


def patch(text):
    return _script("apply_patch", text)


def write_file(path, content):
    lines = "".join(f"+{line}\n" for line in content.splitlines())
    return patch(f"*** Begin Patch\n*** Add File: {path}\n{lines}*** End Patch\n")


def _script(tool, given):
    """The bundled models call tools from JavaScript."""
    return "exec", f"text(await tools.{tool}({json.dumps(given)}));"


def heard(request):
    """All text since the model last spoke, or `None` for a request beside the conversation."""
    items = request["input"]
    if not (request.get("tools") or any(each.get("tools") for each in items)):
        return None
    own = (
        n
        for n, each in enumerate(items)
        if each.get("role") == "assistant" or each.get("type", "").endswith("_call")
    )
    return "\n".join(_texts(items[max(own, default=-1) + 1 :]))


def _texts(content):
    if isinstance(content, str):
        return [content]
    inner = (part.get("content") or part.get("output") or part.get("text", "") for part in content)
    return [text for each in inner for text in _texts(each)]


def reply(request, step):
    """The content type and the body."""
    name = uuid.uuid4().hex
    if isinstance(step, str):
        item = {"type": "message", "role": "assistant", "id": f"msg_{name}"}
        item["content"] = [{"type": "output_text", "text": step}]
    else:
        item = {"type": "custom_tool_call", "call_id": name, "name": step[0], "input": step[1]}
    usage = {"input_tokens": 110, "input_tokens_details": {"cached_tokens": 100}}
    ended = {"id": name, "usage": usage | {"output_tokens": 5, "total_tokens": 115}}
    events = [
        {"type": "response.created", "response": {"id": name}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": ended},
    ]
    stream = "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events)
    return "text/event-stream", stream.encode()
