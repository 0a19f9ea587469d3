"""JSON requests to one workspace's daemon, and starting it when need be."""

import contextlib
import json
import os
import sys
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from knockon.client import wire
from knockon.client.state_folder import broker_login, is_running, last_daemon, state_folder
from knockon.errors import KnockonError, NotFoundError, UnavailableError
from knockon.text import as_text

RUN_STATE_VARIABLE = "KNOCKON_RUN_STATE"
"""The state folder of the run that `KNOCKON_RUN` names."""
_START_LIMIT_S = 1800
_ERRORS = {404: NotFoundError, 503: UnavailableError}


class UnreachableError(UnavailableError):
    """The daemon gave no answer. If it is `listening`, starting another would not help."""

    def __init__(self, workspace: Path, cause: wire.NoAnswerError) -> None:
        remedy = "`knockon stop`, then `knockon start`" if cause.listening else "`knockon start`"
        if isinstance(cause, wire.BarredError):
            remedy = "the command outside the sandbox"
        super().__init__(f"Cannot reach Knockon for {workspace}: {cause}. Run {remedy}.")
        self.listening = cause.listening


class RefusedError(KnockonError):
    """The daemon's answer was no."""

    def __init__(self, text: str, document: dict[str, Any]) -> None:
        super().__init__(text)
        self.document = document


class Connection:
    """The way to one workspace's daemon. Each request opens a socket, so threads may share it."""

    def __init__(
        self, workspace: Path, state: Path | None = None, *, as_agent: bool = False
    ) -> None:
        self.workspace = workspace
        self.state = state or state_folder(workspace)
        # On GitHub Actions, Gemini CLI passes on only the variables that bear its own name.
        self.run = os.environ.get("KNOCKON_RUN") or os.environ.get("GEMINI_CLI_KNOCKON_RUN", "")
        """Set for a program that `knockon run` started, which acts as an agent."""
        self.role = "agent" if self.run or as_agent else "operator"

    def get(self, path: str, /, **query: object) -> Any:
        return self._call("GET", with_query(path, query), b"")

    def all_pages(self, path: str, **query: object) -> list[Any]:
        items: list[Any] = []
        after = 0
        while after is not None:
            page = self.get(path, after=after, limit=1000, **query)
            items += page["items"]
            after = page["next"]
        return items

    def post(self, path: str, **body: object) -> Any:
        return self._call("POST", path, json.dumps(body).encode())

    def mode(self) -> str:
        """The mode that the daemon has or last had."""
        return str(last_daemon(self.state).get("mode", "advise"))

    def ensure(self, *, borrow: bool = False, **options: object) -> bool:
        """Have a daemon ready, and say whether this call started it.

        With `borrow`, one that is started now ends when this process and its like are done.
        """
        self._bring_run_here()
        holder = os.getpid() if borrow else None
        deadline = time.monotonic() + _START_LIMIT_S
        child: _Launch | None = None
        while True:
            try:
                pid = self.post("/v1/holds", pid=holder)["pid"]
                return child is not None and child.process.pid == pid
            except UnavailableError as error:
                if getattr(error, "listening", False) or time.monotonic() > deadline:
                    raise
            if child and child.process.poll() is not None:
                child.raise_failure()
                child = None
            if child is None and not is_running(self.state):
                child = self.launch(holder=holder, **options)
            time.sleep(0.02)

    def _bring_run_here(self) -> None:
        """In another worktree, an agent's work is its run's, and that run's daemon watches it."""
        home = os.environ.get(RUN_STATE_VARIABLE)
        if self.run and home and home != str(self.state):
            with contextlib.suppress(UnavailableError):
                daemon = Connection(self.workspace, Path(home))
                daemon.post("/v1/worktrees", folder=str(self.workspace), run=self.run)

    def release(self) -> None:
        """Give back a borrowed daemon, and wait for it to end if nobody else needs it."""
        with contextlib.suppress(UnavailableError):
            if self.post("/v1/holds/release", pid=os.getpid())["stopping"]:
                self.await_end(30)

    def await_end(self, timeout_s: float) -> bool:
        deadline = time.monotonic() + timeout_s
        while is_running(self.state) and time.monotonic() < deadline:
            time.sleep(0.02)
        return not is_running(self.state)

    def launch(self, **options: object) -> "_Launch":
        """Start a daemon without waiting for it. After a crash it keeps the flags that it had."""
        last = last_daemon(self.state)
        if last and not last.get("stopped"):
            for name in ("mode", "flags"):
                options[name] = options.get(name) or last.get(name)
        return _Launch(self.workspace, self.state, options)

    def _call(self, method: str, target: str, body: bytes) -> Any:
        try:
            status, content = wire.request(
                str(self.state), self.role, method, target, body, timeout_s=3600
            )
            return read_answer(status, content)
        except wire.NoAnswerError as cause:
            raise UnreachableError(self.workspace, cause) from None


def segment(name: str) -> str:
    """A name from the user as one part of a route. An empty one would lead to another route."""
    return quote(name or " ", safe="", errors="replace")


def with_query(path: str, query: dict[str, object]) -> str:
    given = {name: value for name, value in query.items() if value is not None}
    return f"{path}?{urlencode(given, errors='replace')}"


def read_answer(status: int, content: bytes) -> Any:
    """The JSON document, unless it tells of an error, which is raised."""
    try:
        document = json.loads(content)
    except ValueError:
        raise wire.NoAnswerError("its answer was garbled", listening=True) from None
    if status < 400:
        return document
    said = document.get("error") if isinstance(document, dict) else None
    if said and status in (403, 409):
        raise RefusedError(said, document)
    text = said or f"Knockon answered with status {status}. Run `knockon doctor`."
    raise _ERRORS.get(status, KnockonError)(text)


class _Launch:
    """A daemon that was started from here. It shares no terminal or pipe with us."""

    def __init__(self, workspace: Path, state: Path, options: dict[str, object]) -> None:
        import subprocess  # These are slow to load, and most commands find a daemon running.
        import tempfile
        import threading

        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as this does
        login: dict[str, str] = {}
        flags = options.get("flags")
        if isinstance(flags, dict) and "mqtt" in flags:
            url, login = broker_login(flags["mqtt"])
            options = options | {"flags": flags | {"mqtt": url}}
        arguments = json.dumps({"workspace": str(workspace), "folder": str(state), **options})
        self.process = subprocess.Popen(
            # -P: the project's own modules must not shadow ours.
            [sys.executable, "-P", "-m", "knockon.daemon", arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=self._stderr,
            cwd="/",
            env=os.environ | login,
            start_new_session=True,
        )
        # Unreaped, a daemon that has ended would look alive for as long as we run.
        threading.Thread(target=self.process.wait, name="knockon-reaper", daemon=True).start()

    def __del__(self) -> None:
        self._stderr.close()

    def raise_failure(self) -> None:
        """A daemon that found another in its place exits with 0, and that is no failure."""
        if self.process.returncode != 0:
            self._stderr.seek(0)
            said = as_text(self._stderr.read()).strip()[-3000:]
            raise KnockonError(said or f"The daemon ended with code {self.process.returncode}.")
