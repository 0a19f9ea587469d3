"""Runs plain, incremental mypy to its end. Every finding and every verdict rests on that."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import replace

from knockon.files import remove_tree
from knockon.observers.base import CheckFailedError
from knockon.observers.mypy import run_mypy_command
from knockon.observers.mypy.run import Job
from knockon.observers.mypy.run_mypy_output import Error, is_whole
from knockon.observers.mypy.targets import MypyConfig, Targets, broken_config
from knockon.processes.runner import Finished
from knockon.threads import in_thread

_MAX_ATTEMPTS = 4
# Settings written for another release of mypy: it says so, and checks all the same.
_VERSION_SKEW = re.compile(r"Unrecognized option|is not supported|deprecated|: note: |: warning: ")


async def find_errors(
    job: Job, config: MypyConfig | None, targets: Targets | None, timeout_s: float
) -> tuple[list[Error], Targets | None]:
    """The errors, and the targets without any files of our own choosing that stop mypy."""
    crashed = False
    for _ in range(_MAX_ATTEMPTS):
        if targets and not targets.files:
            return [], targets
        done = await _run(job, config, targets, timeout_s)
        errors = await asyncio.to_thread(job.parse, done)
        if done.code in (0, 1) and is_whole(done.stdout, errors):
            return errors, targets
        if "Traceback" in done.stdout + done.stderr or "INTERNAL ERROR" in done.stderr:
            if crashed:
                break
            # A run that was killed may have left its cache damaged.
            crashed = True
            await asyncio.to_thread(remove_tree, job.folder / run_mypy_command.OUTPUT / "cache")
            continue
        # Ordinary errors in files that were finished come before the one that stopped it.
        blockers = {e.path for e in errors if e.code == "syntax" or e is errors[-1]}
        if not targets or done.code != 2 or blockers.isdisjoint(targets.files):
            break
        files = tuple(file for file in targets.files if file not in blockers)
        targets = replace(targets, files=files, left_out=targets.left_out | blockers)
    raise _failure(done, errors)


async def _run(
    job: Job, config: MypyConfig | None, targets: Targets | None, timeout_s: float
) -> Finished:
    sources, files = job.scope.sources, targets.files if targets else None
    argv = run_mypy_command.command(job.interpreter, job.whole, sources, config, files, job.folder)
    launch = await job.launch(argv, job.folder, config, targets)
    try:
        done = await job.copy.execute(launch, timeout_s)
    finally:
        if launch.runs_project_code:  # A plugin may have written anything.
            await in_thread(lambda: job.copy.mirror.refresh(verify=True))
    if done.code is None:
        raise TimeoutError
    for line in done.stderr.splitlines():
        if config and line.startswith(f"{config.path}:") and not _VERSION_SKEW.search(line):
            raise broken_config(config.path, line.partition(" ")[2])
    return done


def _failure(done: Finished, errors: Sequence[Error]) -> CheckFailedError:
    if errors and done.code == 2:
        stop = next(e for e in errors if (e.path, e.code) == (errors[-1].path, errors[-1].code))
        place = f"{stop.path}:{stop.line}" if stop.line else stop.path
        if stop.code == "syntax":
            return CheckFailedError(
                f"mypy is blocked by a syntax error at {place}: {stop.message}. Mend that first."
            )
        cause = f"{place}: {stop.message}"
    else:
        cause = done.excerpt() or f"exit code {done.code}"
    return CheckFailedError(
        f"mypy could not finish: {cause}. Run mypy in the project and mend what stops it, or add "
        '"mypy" to skip under [observers] in knockon.toml.'
    )
