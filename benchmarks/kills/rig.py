"""One workspace whose daemon is killed again and again, and all that the daemon has answered."""

import contextlib
import json
import os
import random
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil

from knockon.client.connection import Connection
from knockon.errors import KnockonError

Json = dict[str, Any]
PATIENCE_S = 120
_MARK = "KILLS_RIG"


class StuckError(Exception):
    """Something that has to happen did not."""


def until(
    holds: Callable[[], object], *, pause_s: float = 0.02, limit_s: float = PATIENCE_S
) -> bool:
    deadline = time.monotonic() + limit_s
    while not holds():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause_s)
    return True


def lives(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


class Rig:
    def __init__(self, folder: Path, rng: random.Random) -> None:
        self.folder = folder = folder.resolve()
        self.rng = rng
        self.root, self.mailbox, self.tmp = folder / "project", folder / "mailbox", folder / "tmp"
        for each in (self.root, self.mailbox, self.tmp):
            each.mkdir(parents=True)
        self.connection = Connection(self.root)
        self.state = self.connection.state
        self.env = os.environ | {
            _MARK: uuid.uuid4().hex,
            "TMPDIR": str(self.tmp),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }
        self.heard: list[Json] = []
        """Every event that a daemon has served."""
        self.answered: dict[str, str] = {}
        """The intent of each action whose end was acknowledged."""
        self.daemon: psutil.Process | None = None
        self._children: list[subprocess.Popen[bytes]] = []

    def spawn(self, *arguments: str) -> subprocess.Popen[bytes]:
        """Python with these arguments. All that descends from it bears this rig's mark."""
        self._children = [child for child in self._children if child.poll() is None]
        with open(self.folder / "said", "ab") as said:
            child = subprocess.Popen(
                [sys.executable, "-P", *arguments],
                cwd=self.root,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=said,
                stderr=said,
                start_new_session=True,
            )
        self._children.append(child)
        return child

    def launch(self) -> None:
        options = json.dumps({"workspace": str(self.root), "folder": str(self.state)})
        self.daemon = psutil.Process(self.spawn("-m", "knockon.daemon", options).pid)

    def await_ready(self) -> None:
        def answers() -> bool:
            with contextlib.suppress(KnockonError):
                return bool(self.connection.get("/healthz"))
            return False

        daemon = self.daemon
        assert daemon
        if not (until(lambda: answers() or not lives(daemon)) and lives(daemon)):
            raise StuckError(f"It did not start: {(self.folder / 'said').read_text()[-500:]}")

    def start(self) -> None:
        self.launch()
        self.await_ready()

    def processes(self) -> list[psutil.Process]:
        """The living ones that descend from this rig, however they have detached themselves."""
        found = []
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error, OSError):
                if (process := psutil.Process(pid)).environ().get(_MARK) == self.env[_MARK]:
                    found.append(process)
        return found

    def cleanup_process(self) -> psutil.Process | None:
        for child in self.daemon.children() if self.daemon else ():
            with contextlib.suppress(psutil.Error):
                if "cleanup" in child.cmdline():
                    return child
        return None

    def events(self, after: int = 0) -> list[Json]:
        found: list[Json] = []
        while items := self.connection.get("/v1/events", after=after, limit=1000)["items"]:
            found += items
            after = items[-1]["seq"]
        return found

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """Follow the log, up to the daemon's last moment."""
        over = threading.Event()

        def listen() -> None:
            while not over.is_set():
                try:
                    after = self.heard[-1]["seq"] if self.heard else 0
                    self.heard += self.connection.get("/v1/events", after=after, wait_s=1)["items"]
                except KnockonError:
                    over.wait(0.02)

        thread = threading.Thread(target=listen, name="listener")
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()

    def begin(self, intent: str, paths: list[str] | None = None) -> str:
        session = {"host": "python", "key": "kills"}
        fields = {"tool": "edit", "intent": intent, "paths": paths, "pid": os.getpid()}
        return str(self.connection.post("/v1/actions", session=session, **fields)["id"])

    def end(self, action: str) -> None:
        ended = self.connection.post(f"/v1/actions/{action}/end", wait_s=0)["action"]
        self.answered[action] = ended["intent"]

    def act(self, intent: str, script: str) -> str:
        action = self.begin(intent)
        self.shell(script)
        self.end(action)
        return action

    def shell(self, script: str, folder: Path | None = None) -> None:
        subprocess.run(["sh", "-ec", script], cwd=folder or self.root, check=True)

    def close(self) -> None:
        """End whatever of ours is left."""
        while left := self.processes():
            for process in left:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            until(lambda: not any(map(lives, left)))
        for child in self._children:
            child.wait()
