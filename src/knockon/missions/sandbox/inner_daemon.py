"""The daemon inside a sandbox, as the outer daemon talks to it."""

import asyncio
import contextlib
import json
import os
import shutil
import sys
import uuid
from collections.abc import AsyncIterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from knockon.client import wire
from knockon.client.connection import read_answer, with_query
from knockon.confinement.outside import Outside
from knockon.errors import KnockonError, UnavailableError
from knockon.text import as_text
from knockon.threads import in_thread

_ANSWER_LIMIT_S = 3600
_POLL_S = 0.02
# With our own import path: the environment's may lead to the agent's code.
_BOOT = (
    "import runpy, sys; sys.path[:] = sys.argv[2:]; "
    "runpy.run_module('knockon.daemon', run_name='__main__')"
)


def daemon_command(workspace: Path, state: Path, outside: Outside) -> list[str]:
    """The command that starts it. It takes its settings from `config.json` in `state`."""
    options = {
        "workspace": str(workspace),
        "folder": str(state),
        "last_config": True,
        "outside": asdict(outside),
    }
    path = filter(os.path.isabs, sys.path)
    return [sys.executable, "-E", "-P", "-c", _BOOT, json.dumps(options), *path]


class InnerDaemon:
    """An asynchronous client of a sandbox's own daemon, with the operator's role."""

    def __init__(self, folder: Path, state: Path, pid: int) -> None:
        self._folder = folder
        self._pid = pid
        """A process that the daemon can see, and that lives as long as it does."""
        self.own = folder / "own"
        """Its real state folder."""
        self.door = folder / "door" / state.name
        """The part of its state that an agent gets."""
        self.state = state
        """Where that part lies in the sandbox."""

    async def connect(self, process: asyncio.subprocess.Process, complaints: Path) -> None:
        """Wait until it answers, and take its operator socket out of its own checks' reach."""
        while not (self.own / "operator.sock").exists():
            if process.returncode is not None:
                said = as_text(complaints.read_bytes()).strip()[-1000:]
                cause = said or f"it ended with code {process.returncode}"
                raise KnockonError(f"The sandbox's own Knockon did not start: {cause}")
            await asyncio.sleep(_POLL_S)
        await self._exchange(self.own, "agent", "GET", "/healthz", b"")
        (self.own / "operator.sock").rename(self._folder / "operator.sock")
        self.door.mkdir(parents=True)
        for name in ("agent.sock", "daemon.lock"):
            os.link(self.own / name, self.door / name)
        shutil.copyfile(self.own / "daemon.json", self.door / "daemon.json")

    async def get(self, path: str, **query: object) -> Any:
        return await self._exchange(self._folder, "operator", "GET", with_query(path, query), b"")

    async def post(self, path: str, **body: object) -> Any:
        content = json.dumps(body).encode()
        return await self._exchange(self._folder, "operator", "POST", path, content)

    async def items(self, path: str, **query: object) -> list[Any]:
        found: list[Any] = []
        after = query.pop("after", 0)
        while after is not None:
            page = await self.get(path, **{"limit": 1000, **query, "after": after})
            found += page["items"]
            after = page.get("next") if page["items"] else None
        return found

    @contextlib.asynccontextmanager
    async def running(self, intent: str) -> AsyncIterator[str]:
        """An unattended run, as `knockon run` makes one. Yields its key."""
        key = uuid.uuid4().hex
        session = await self.post(
            "/v1/sessions", host="run", key=key, pid=self._pid, intent=intent, unattended=True
        )
        yield key
        await self.post(f"/v1/sessions/{session['id']}/end")

    @contextlib.asynccontextmanager
    async def acting(self, tool: str, intent: str, *, run: str = "") -> AsyncIterator[str]:
        """What changes meanwhile is one action, whose id this yields."""
        session = {"host": "python", "key": "mission", "run": run, "unattended": True}
        action = await self.post(
            "/v1/actions", session=session, tool=tool, intent=intent, pid=self._pid, hold_s=0
        )
        end = f"/v1/actions/{action['id']}/end"
        try:
            yield action["id"]
        except Exception:
            with contextlib.suppress(KnockonError):
                await self.post(end, result="failed", wait_s=0)
            raise
        await self.post(end, wait_s=0)

    async def save_events(self, file: Path) -> None:
        events = await self.items("/v1/events")
        await in_thread(lambda: save(file, "".join(f"{json.dumps(each)}\n" for each in events)))

    async def _exchange(
        self, folder: Path, role: str, method: str, target: str, body: bytes
    ) -> Any:
        """Not through `Connection`, whose thread a cancellation could not free."""
        try:
            with contextlib.ExitStack() as stack:
                path, descriptor = wire.address(str(folder), role)
                if descriptor is not None:
                    stack.callback(os.close, descriptor)
                reader, writer = await asyncio.open_unix_connection(path)
                stack.callback(writer.close)
                writer.write(wire.build_request(method, target, body))
                response = await asyncio.wait_for(reader.read(), _ANSWER_LIMIT_S)
            return read_answer(*wire.parse_response(response, target))
        except (OSError, wire.NoAnswerError) as error:
            raise UnavailableError(
                "The sandbox's own Knockon stopped answering. Run the mission again to resume it."
            ) from error


def save(file: Path, text: str) -> None:
    """Write a file that only its owner can read."""
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    file.touch(mode=0o600)
    file.chmod(0o600)
    file.write_text(text, encoding="utf-8", errors="replace")
