"""Brings a checkpoint before whoever is at the terminal."""

import contextlib
import os
import select
import sys
import threading
import time
from collections.abc import Iterator

from knockon.cli.render import actions_checkpoint_render
from knockon.cli.terminal import note
from knockon.client.calls import Held
from knockon.client.connection import Connection
from knockon.errors import KnockonError

_POLL_S = 0.5


def put_to_user(connection: Connection, held: Held) -> float:
    """Ask, if the operator is at this terminal; else say how to answer. Returns the time spent."""
    path = f"/v1/checkpoints/{held.checkpoint}"
    if not (connection.role == "operator" and os.isatty(0) and os.isatty(2)):
        actions_checkpoint_render.checkpoint_lines(connection.get(path), note)
        note((f"Waiting up to {held.wait_s:g} s for the answer.", "dim"))
        return 0
    note((f"Knockon: {held.question}", "yellow"))
    print("Run it? [y/N] ", end="", file=sys.stderr, flush=True)
    began = time.monotonic()
    while time.monotonic() - began < held.wait_s and connection.get(path)["state"] == "waiting":
        if select.select([0], [], [], _POLL_S)[0]:
            agreed = os.read(0, 1000).strip().lower() in (b"y", b"yes")
            connection.post(f"{path}/answer", answer="proceed" if agreed else "abort")
            return 0
    note()
    return time.monotonic() - began


@contextlib.contextmanager
def announcing(connection: Connection) -> Iterator[None]:
    """Print each checkpoint that opens meanwhile, unless the host is asking about it itself."""
    over = threading.Event()
    seen = {each["id"] for each in connection.get("/v1/checkpoints", limit=1000)["items"]}

    def watch() -> None:
        while not over.wait(2 * _POLL_S):
            with contextlib.suppress(KnockonError):
                for each in connection.get("/v1/checkpoints", limit=1000)["items"]:
                    if each["id"] not in seen and not each["action"]:
                        seen.add(each["id"])
                        actions_checkpoint_render.checkpoint_lines(each, note)

    threading.Thread(target=watch, name="checkpoints", daemon=True).start()
    try:
        yield
    finally:
        over.set()
