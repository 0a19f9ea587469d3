"""`knockon hook`, for hooks that a user writes into the agent's settings by hand."""

import json
import os

from knockon.client import hook
from knockon.client.dialects import HOSTS
from knockon.client.state_folder import find_workspace, state_folder, watching
from knockon.errors import KnockonError


def check_host(host: str) -> None:
    if host not in HOSTS:
        raise KnockonError(
            f"Knockon has no hooks for {host!r}; it has them for claude, codex and gemini. "
            "`knockon run -- COMMAND` records any other program's changes."
        )


def answer_hook(host: str, folder: str | None) -> None:
    payload = hook.read_payload()
    # A payload's `cwd` follows the agent's `cd`, even out of the project, so it comes second.
    folders = (os.environ.get(f"{host.upper()}_PROJECT_DIR"), hook.parse(payload).get("cwd"))
    known = (folder for folder in folders if isinstance(folder, str) and os.path.isdir(folder))
    try:
        check_host(host)
        workspace = find_workspace(folder) if folder else watching(find_workspace(next(known, ".")))
    except (KnockonError, OSError) as error:
        print(json.dumps({"systemMessage": str(error)}))
        return
    hook.answer(host, str(workspace), str(state_folder(workspace)), payload)
