"""`knockon hook`, for hooks that a user writes into the agent's settings by hand."""

import json
import os

from knockon.client import hook
from knockon.client.places import find_workspace, state_folder
from knockon.errors import KnockonError


def check_host(host: str) -> None:
    if host != "claude":
        raise KnockonError(
            f"Knockon has no hooks for {host!r}; the one host that it has them for is 'claude'. "
            "`knockon run -- COMMAND` records any other program's changes."
        )


def answer_hook(host: str, folder: str | None) -> None:
    payload = hook.read_payload()
    cwd = hook.parse(payload).get("cwd")
    try:
        check_host(host)
        start = folder or (cwd if isinstance(cwd, str) and os.path.isdir(cwd) else ".")
        workspace = find_workspace(start)
    except KnockonError as error:
        print(json.dumps({"systemMessage": str(error)}))
        return
    hook.answer(host, str(workspace), str(state_folder(workspace)), payload)
