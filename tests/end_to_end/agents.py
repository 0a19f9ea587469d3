"""A real agent with a scripted model.

A client is a module like `tests.support.claude`: `folder()` says where its program is, `command()`,
`environment()` and `home_files()` how to start it, `trust()` takes the user's trust step, and
`heard()` and `reply()` speak its model's protocol.
"""

import json
import os
import re
import shutil
import sys
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from tests.end_to_end import enclosure
from tests.support.trees import write

MODEL_URL = "http://{}:{}".format(*enclosure.MODEL_ADDRESS)


@dataclass(frozen=True)
class Conversation:
    code: int
    stdout: str
    stderr: str
    heard: list[str]
    """For each step of the script, what the model had been told since the step before."""


def require(present, lack):
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(lack)


class Agent:
    def __init__(self, client, folder):
        require(client.folder(), f"{client.NAME} is not installed; `make clients` installs it")
        require(enclosure.is_possible(), "`unshare` cannot make a network namespace here")
        self._client = client
        self.home = folder / "home"
        self.scratch = folder / "tmp"
        self._tools = folder / "tools"
        self.home.mkdir(parents=True)
        self._tools.mkdir()
        if node := shutil.which("node"):
            (self._tools / "node").symlink_to(node)
        self.scratch.mkdir()
        write(self.home, client.home_files(MODEL_URL))

    def converse(self, project, script, *, under=(), flags=(), instead=()):
        """Give the agent a task, started by the command `under`, and play `script` as its model.

        A step is text to answer with, a `(tool, input)` pair to call, or a function that makes one
        of these from what the model has just heard. `instead` is a command that starts it.
        """
        client, steps, heard = self._client, list(script), []

        class Model(BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                step, news = "Nothing more to say.", client.heard(request)
                if news is not None:
                    heard.append(news)
                    step = steps.pop(0) if steps else step
                kind, body = client.reply(request, step(news) if callable(step) else step)
                self.send_response(200)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *arguments):
                pass

        # Only node is linked, since the folder that holds it may hold a developer's own agents.
        path = [client.folder(), Path(sys.executable).parent, self._tools, "/usr/bin", "/bin"]
        env = {
            "PATH": os.pathsep.join(map(str, path)),
            "HOME": str(self.home),
            "TMPDIR": str(self.scratch),
            "KNOCKON_HOME": os.environ["KNOCKON_HOME"],
            **client.environment(MODEL_URL),
        }
        argv = instead or [*under, *client.command("Do the task."), *flags]
        done = enclosure.run_enclosed(argv, cwd=project.root, env=env, handler=Model)
        assert len(heard) == len(script), (heard, done.stdout, done.stderr)
        return Conversation(done.returncode, done.stdout, done.stderr, heard)


def undoing_the_cause(client):
    """A turn in which the model takes back the call that it has heard blamed."""

    def turn(heard):
        cause = re.search(r"\b(a\d+) \(.*\) caused this", heard)
        return client.bash(f"knockon undo {cause[1]}") if cause else "I heard of no cause."

    return turn
