"""Small logs, and ways to see what became of them in a fleet."""

import asyncio
import json
from contextlib import closing

from knockon.history.fleet.copying import Copier
from knockon.history.fleet.sources import workspace_log
from knockon.runtime.state import State
from knockon.schemas.records import Action
from knockon.schemas.settings.root import Config


def record(folder, actions, **fields):
    """Add actions to the log in the state folder `folder`, an event for each."""
    with closing(State(folder, folder, Config())) as state:
        first = state.log.last_seq + 1
        fields = {
            "session": None,
            "tool": "edit",
            "changed": ("cart.py",),
            "result": "ok",
            **fields,
        }
        state.log.append(
            [
                ("action.ended", Action(id=f"a{number}", before=1, started=number, **fields))
                for number in range(first, first + actions)
            ]
        )
        return state.source


def copy_all(folder, fleet):
    with workspace_log(folder) as log:
        copier = Copier(log, fleet)
        copier.locate()
        while copier.send():
            pass


def rows(driver):
    return driver.read(lambda tx: tx.range(b"", b"\xff", limit=10**6))


async def ask(app, target):
    """The status and the JSON of a reader's GET, straight from an application."""
    path, _, query = target.partition("?")
    scope = {"type": "http", "method": "GET", "path": path, "query_string": query.encode()}
    received, sent = asyncio.Queue(), asyncio.Queue()
    received.put_nowait({"type": "http.request"})
    await app({**scope, "headers": [], "role": "read"}, received.get, sent.put)
    return sent.get_nowait()["status"], json.loads(sent.get_nowait()["body"])
