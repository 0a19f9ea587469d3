"""Finds out whether a command acts outside its copy, by running it where it cannot."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace

from knockon.confinement.programs import child_program
from knockon.processes.runner import Processes
from knockon.project.copy.copy import ProjectCopy
from knockon.project.copy.withheld import shows_refusal
from knockon.threads import in_thread

_CACHES = ("XDG_CACHE_HOME", "npm_config_cache")


@dataclass(frozen=True, slots=True)
class Rehearsal:
    code: int | None
    reached_out: bool


async def rehearse(
    copy: ProjectCopy, processes: Processes, command: str, base: Mapping[str, str], timeout_s: float
) -> Rehearsal:
    """With namespaces every attempt shows. At the other levels only those that are reported."""
    launch, _ = await copy.shell(command, base=base)
    async with copy.confine(replace(launch, keeps_builds=False)) as confined:
        enclosure, note = confined.enclosure, confined.temporary / "reached-out"
        watch = []
        if copy.mirror.mounted:
            watch = child_program("watch", note, json.dumps(list(map(str, enclosure.layers))))
        # Filling a cache is nothing that a person needs to approve.
        caches = {name: str(confined.temporary / name) for name in _CACHES}
        options = {**confined.options, "env": confined.options["env"] | caches}
        argv = [*enclosure.prefix, *watch, *launch.argv]
        done = await processes.run(argv, timeout_s=timeout_s, **options)
        enclosure.require_start(done.code, done.excerpt(1))
        left_traces = note.exists()
    withheld = await copy.withheld(base)
    want = await in_thread(lambda: withheld.in_output(done))
    was_refused = shows_refusal(done) or bool(want and want.is_certain)
    return Rehearsal(done.code, left_traces or was_refused or done.code is None)
