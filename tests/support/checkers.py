"""A small observer, and the real runtime in this process to run it."""

import asyncio
import contextlib

from knockon.observers.identity import answers_from
from knockon.runtime.recording.actions import Call, Outcome
from knockon.runtime.runtime import Runtime
from knockon.schemas.observations import Observation, Sighting, fingerprint
from knockon.schemas.settings.root import Config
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
    def __init__(self, runtime, session):
        self.runtime, self.session = runtime, session

    async def edit(self, text, wait_s=60):
        action = await self.runtime.actions.begin(self.session, Call(tool="edit"))
        write(self.runtime.state.workspace, {"a.txt": text})
        action = await self.runtime.actions.end(action.id, Outcome())
        return await self.runtime.feedback_sender.after(action, wait_s)


@contextlib.asynccontextmanager
async def running(tmp_path, text, *observers, host="python", **settings):
    write(tmp_path / "project", {"a.txt": text})
    (tmp_path / "state").mkdir(exist_ok=True)
    runtime = Runtime(tmp_path / "project", tmp_path / "state", Config.model_validate(settings))
    await runtime.start(observers=lambda project, codemap: observers)
    work = asyncio.create_task(runtime.run())
    try:
        yield Driver(runtime, await runtime.sessions.join(host, "key"))
    finally:
        work.cancel()
        await asyncio.wait([work])
        await runtime.close()


async def eventually(holds):
    async with asyncio.timeout(60):
        while not holds():
            await asyncio.sleep(0.02)
