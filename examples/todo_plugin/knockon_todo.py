"""Objects to TODO comments. Knockon works out which are new, and which action wrote each."""

import asyncio
import re
from collections.abc import Iterator, Sequence

import knockon


class TodoObserver:
    name = "todo"
    layer = "immediate"
    access = "tree"
    traits = knockon.Traits(declines={"todos": 10})

    def __init__(self, context: knockon.Context) -> None:
        words = context.settings.options.get("words", ["TODO", "FIXME"])
        self._pattern = re.compile(rf"#\s*((?:{'|'.join(map(re.escape, words))})\b.*)")

    async def describe(self, mirror: knockon.Mirror) -> str:
        return "Looks for TODO comments in Python files."

    async def observe(
        self, mirror: knockon.Mirror, changed: frozenset[str] | None
    ) -> knockon.Observation:
        blobs = {path: mirror.tree[path].blob for path in mirror.files(".py")}
        sightings = await asyncio.to_thread(tuple, self._find(mirror, blobs))
        measures = (("todos", len(sightings)),)
        return knockon.Observation(status="complete", sightings=sightings, measures=measures)

    async def probe(
        self, mirror: knockon.Mirror, wanted: Sequence[knockon.Sighting]
    ) -> Sequence[knockon.Answer]:
        return knockon.answers_from(await self.observe(mirror, None), wanted, mirror.tree)

    async def close(self) -> None:
        """Nothing is kept running."""

    def _find(self, mirror: knockon.Mirror, blobs: dict[str, str]) -> Iterator[knockon.Sighting]:
        for path, blob in blobs.items():
            lines = mirror.read_blob(blob).decode("utf-8-sig", "replace").splitlines()
            for number, line in enumerate(lines, start=1):
                if found := self._pattern.search(line):
                    yield knockon.Sighting(
                        rule="todo",
                        path=path,
                        line=number,
                        subject=f"{path}:{number}",
                        gist=knockon.fingerprint(found[1]),
                        source=knockon.fingerprint(line.strip()),
                        message=found[1],
                        severity="low",
                    )
