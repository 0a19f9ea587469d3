"""A small observer, and the real runtime in this process to run it."""

import asyncio
import contextlib

from knockon.daemon.build import work
from knockon.observers.identity import answers_from
from knockon.runtime.recording.actions import Call, Outcome
from knockon.schemas.observations import Observation, Sighting, fingerprint
from knockon.schemas.settings.root import Config
from tests.support.building import built
from tests.support.trees import write


class Checker:
    """Objects to every line of `a.txt` that begins with "bad"."""

    name = "checker"
    layer = "immediate"
    access = "files"

    async def describe(self, mirror):
        return "Looks for bad lines."

    def text(self, mirror):
        if self.access == "tree":
            return mirror.read("a.txt").decode()
        return (mirror.root / "a.txt").read_text()

    async def observe(self, mirror, changed):
        lines = enumerate(self.text(mirror).splitlines(), start=1)
        sightings = (
            Sighting(
                rule="bad",
                path="a.txt",
                gist=fingerprint(text),
                source=fingerprint(text),
                subject=f"a.txt:{line}",
                line=line,
                message=text,
                severity="medium",
                score=len(text),
            )
            for line, text in lines
            if text.startswith("bad")
        )
        return Observation(status="complete", sightings=tuple(sightings))

    async def probe(self, mirror, wanted):
        return answers_from(await self.observe(mirror, None), wanted, mirror.tree)

    async def close(self):
        pass


class Driver:
    def __init__(self, parts, session):
        self.runtime, self.calls, self.session = parts.runtime, parts.calls, session

    async def edit(self, text, wait_s=60):
        admission = await self.calls.begin(self.session, Call(tool="edit"))
        self.runtime.feedback.remember(self.session.id, admission.text)
        write(self.runtime.state.workspace, {"a.txt": text})
        return (await self.calls.end(admission.action.id, Outcome(), wait_s=wait_s)).feedback


@contextlib.asynccontextmanager
async def running(tmp_path, text, *observers, host="python", **settings):
    write(tmp_path / "project", {"a.txt": text})
    config = Config.model_validate(settings)
    async with built(tmp_path / "project", tmp_path / "state", config, observers) as parts:
        working = asyncio.create_task(work(parts))
        try:
            yield Driver(parts, await parts.runtime.sessions.join(host, "key"))
        finally:
            working.cancel()
            await asyncio.wait([working])


async def eventually(holds):
    async with asyncio.timeout(60):
        while not holds():
            await asyncio.sleep(0.02)
