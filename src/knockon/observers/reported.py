"""Failures that were reported from outside, and the commands that show them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from knockon.errors import KnockonError
from knockon.observers.protocol import Access, BuiltInTraits
from knockon.project.copy.copy import copies_for
from knockon.project.project import Project
from knockon.project.tracebacks import last_error
from knockon.schemas.events import decode_all, encode_all
from knockon.schemas.observations import Answer, Layer, Observation, Sighting
from knockon.schemas.tree import Entry
from knockon.workspace.blobs.blobs import Blobs
from knockon.workspace.mirror.mirror import Mirror

NAME = "reported"
_CANNOT_TELL = (125, 126, 127)
_TAIL_CHARS = 20_000


@dataclass(frozen=True, slots=True, kw_only=True)
class _Check:
    """A reported command, and the way in which it failed."""

    command: str
    code: int
    kind: str
    """The exception that it ended with, if any."""
    files: dict[str, Entry]
    """The tree's files that the command names."""


class ReportedObserver:
    """The observer of reported failures, which runs their commands again.

    A report with no command cannot be checked, so it stays until the operator accepts it.
    """

    name = NAME
    layer: Layer = "short-term"
    access: Access = "execute"
    traits = BuiltInTraits(like_tests=True, eager=True)

    def __init__(
        self, project: Project, blobs: Blobs, live_reports: Callable[[], list[Sighting]]
    ) -> None:
        self._copy_for = copies_for(project, project.config.observers.like_tests())
        self._blobs = blobs
        self._live_reports = live_reports
        self._timeout_s = project.config.replay.budget_s

    async def describe(self, mirror: Mirror) -> str:
        return "Runs the commands of reported failures on a copy of the workspace."

    async def observe(self, mirror: Mirror, changed: frozenset[str] | None) -> Observation:
        reports = self._live_reports()
        answers = await self.probe(mirror, reports)
        still = (s for s, a in zip(reports, answers, strict=True) if a.presence != "absent")
        return Observation(status="complete", sightings=tuple(still))

    async def probe(self, mirror: Mirror, wanted: Sequence[Sighting]) -> Sequence[Answer]:
        return [await self._answer(mirror, sighting) for sighting in wanted]

    async def close(self) -> None:
        """Nothing is kept warm."""

    async def first_run(self, mirror: Mirror, command: str) -> tuple[str, str]:
        """What the failing command prints, and the blob of a check for that very failure.

        Raises `KnockonError` if it does not fail.
        """
        code, output = await self._run(mirror, command)
        if code == 0:
            raise KnockonError(
                "The command passes on a copy of the workspace as it is now, so there is nothing "
                "to trace. If it fails elsewhere, report its traceback without the command."
            )
        if code is None or code in _CANNOT_TELL:
            how = f"ran for over {self._timeout_s:g} s" if code is None else f"exited with {code}"
            raise KnockonError(
                f"The command {how}, so it cannot be used for replay. {last_error(output)[1][:300]}"
            )
        named = {mirror.relative(word) for word in re.split(r"""[\s'"=:;<>|&()]+""", command)}
        files = {path: mirror.tree[path] for path in mirror.files() if path in named}
        check = _Check(command=command, code=code, kind=last_error(output)[0], files=files)
        return output, self._blobs.put(encode_all(_Check, check))

    async def _run(self, mirror: Mirror, command: str) -> tuple[int | None, str]:
        copy = self._copy_for(mirror)
        await copy.provide_repository()
        done = await copy.run(command, timeout_s=self._timeout_s)
        if done.withheld:
            raise KnockonError(f"The command's failure cannot be traced. {done.withheld}")
        output = f"{done.stdout[-_TAIL_CHARS:]}\n{done.stderr[-_TAIL_CHARS:]}".strip()
        return done.code, output.replace(f"{mirror.view}/", "")

    async def _answer(self, mirror: Mirror, sighting: Sighting) -> Answer:
        if not sighting.check:
            return Answer(presence="unknown", note="There is no command to run")
        check = decode_all(_Check, self._blobs.get(sighting.check))
        # A script written to show the failure is newer than the trees that it has to run on.
        for path, entry in check.files.items():
            target = mirror.root / path
            if path not in mirror.tree and target.resolve().is_relative_to(mirror.root.resolve()):
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(self._blobs.get(entry.blob))
                target.chmod(entry.mode)
        code, output = await self._run(mirror, check.command)
        if code == 0:
            return Answer(presence="absent")
        kind, line = last_error(output)
        # An old tree that fails in another way, say for want of the feature, tells nothing.
        same = (code, kind) == (check.code, check.kind)
        return Answer(presence="present" if same else "unknown", note=line[:300] or f"exit {code}")
