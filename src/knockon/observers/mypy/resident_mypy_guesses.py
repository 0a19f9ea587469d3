"""Asks the resident mypy of a scope for a guess, and holds it to what plain mypy then says."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeAlias

from knockon.observers.identity import agree
from knockon.observers.mypy import run_mypy_command
from knockon.observers.mypy.resident import ENTRY, Resident, Terms
from knockon.observers.mypy.run import Job
from knockon.observers.mypy.run_mypy_output import Error, is_whole
from knockon.observers.mypy.targets import MypyConfig, Targets
from knockon.project.project import Project
from knockon.schemas.observations import Observation

MAX_RESIDENTS = 2

Report: TypeAlias = Callable[
    [Job, MypyConfig | None, Targets | None, list[Error]], Awaitable[Observation]
]


class Guesses:
    """Only the scopes that were asked about last keep their residents."""

    def __init__(self, project: Project, report: Report, timeout_s: float) -> None:
        self._project = project
        self._report = report
        self._timeout_s = timeout_s
        self._residents: OrderedDict[Path, Resident] = OrderedDict()
        self._unjudged: dict[Path, tuple[object, Observation]] = {}
        """Each resident's last answer, with the key of its job."""

    async def guess(self, job: Job) -> Observation | None:
        key, guess = self._unjudged.get(job.folder, (None, None))
        if key == job.key:
            return guess
        config, targets = await asyncio.to_thread(job.plan)
        if targets and not targets.files:
            return None
        sources, files = job.scope.sources, targets.files if targets else None
        folder = job.folder / "resident"
        argv = run_mypy_command.command(
            job.interpreter, job.whole, sources, config, files, folder, ENTRY
        )
        terms = Terms(
            copy=job.copy,
            launch=await job.launch(argv, folder, config, targets),
            settings=(config, self._project.stamp(), job.copy.layout()),
        )
        done = await (await self._resident(job.folder)).check(terms)
        if done is None or done.code == 2:
            return None
        errors = await asyncio.to_thread(job.parse, done)
        if not is_whole(done.stdout, errors):
            return None
        guess = await self._report(job, config, targets, errors)
        self._unjudged[job.folder] = (job.key, guess)
        return guess

    async def judge(self, job: Job, truth: Observation) -> None:
        """Replace a resident that got this job wrong, and start one that was missed."""
        if resident := self._residents.get(job.folder):
            key, guess = self._unjudged.get(job.folder, (None, None))
            if guess and key == job.key:
                del self._unjudged[job.folder]
                if agree(guess, truth):
                    resident.trust()
                else:
                    await resident.distrust("plain mypy disagreed")
            resident.warm_up()

    async def close(self) -> None:
        for resident in self._residents.values():
            await resident.close()

    async def _resident(self, folder: Path) -> Resident:
        if folder not in self._residents:
            if len(self._residents) == MAX_RESIDENTS:
                oldest, resident = self._residents.popitem(last=False)
                self._unjudged.pop(oldest, None)
                await resident.close()
            processes = self._project.processes
            limit_mb = min(self._project.config.observers.mypy.resident_mb, processes.max_memory_mb)
            self._residents[folder] = Resident(processes, self._timeout_s, limit_mb)
        self._residents.move_to_end(folder)
        return self._residents[folder]
