"""Finds out whether a command acts outside its copy, by running it where it cannot."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace

from knockon.confinement.programs import child_program
from knockon.project.copy.copy import ProjectCopy
from knockon.project.copy.withheld import shows_refusal

_CACHES = ("XDG_CACHE_HOME", "npm_config_cache")


@dataclass(frozen=True, slots=True)
class Rehearsal:
    """How a command ended where it could reach nothing, and whether it tried to."""

    code: int | None
    reached_out: bool


async def rehearse(
    copy: ProjectCopy, command: str, base: Mapping[str, str], timeout_s: float
) -> Rehearsal:
    """With namespaces every attempt shows. At the other levels only those that are reported."""
    launch, _ = await copy.shell(command, base=base)
    async with copy.confine(replace(launch, keeps_builds=False)) as confined:
        enclosure = confined.enclosure
        note = confined.temporary / "reached-out"
        watch = []
        if copy.mirror.mounted:
            watch = child_program("watch", note, json.dumps(list(map(str, enclosure.layers))))
        # Filling a cache is nothing that a person needs to approve.
        caches = {name: str(confined.temporary / name) for name in _CACHES}
        options = {**confined.options, "env": confined.options["env"] | caches}
        argv = [*enclosure.prefix, *watch, *launch.argv]
        done = await replace(confined, argv=argv, options=options).run(timeout_s)
        left_traces = note.exists()
    was_refused = shows_refusal(done) or await copy.lacked(done, base) is not None
    return Rehearsal(done.code, reached_out=left_traces or was_refused or done.code is None)
