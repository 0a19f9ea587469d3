"""Turns a command's output into an observation, in each of the formats."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, TypeVar

from knockon.observers.commands import formats
from knockon.observers.commands.formats import SARIF_OPENING, read_lines, read_sarif
from knockon.observers.commands.model import PathFinder, Problem, Tally, gathered, sighted
from knockon.observers.commands.running import Output
from knockon.observers.commands.streams import (
    TooLargeError,
    UnreadableError,
    lines_of,
    plain,
    starts,
)
from knockon.project.tree_view import Sources
from knockon.schemas.observations import Observation, Sighting, fingerprint
from knockon.schemas.settings.observers import CheckSettings

T = TypeVar("T")
_KILLED = range(129, 160)


def judge(output: Output, name: str, settings: CheckSettings, sources: Sources) -> Observation:
    """It reads files, so call it in a thread."""
    places = PathFinder(sources, settings.cwd)

    def unknown(cause: str, remedy: str) -> Observation:
        shown = sources.scrub(output.first_lines(settings.report))
        return Observation(status="unknown", note=f"{cause}. {remedy}. It begins: {shown}")

    correct = f"Correct the settings of {name} in knockon.toml and restart Knockon"
    try:
        if settings.format == "exit":
            seen = _by_exit(output, name, settings, sources)
        elif settings.format == "junit":
            seen = _by_tests(output, settings, places)
        else:
            seen = _by_problems(output, settings, places)
        has_results = settings.format != "exit" and (seen.sightings or seen.passed)
        if has_results or not output.lacks_program():
            return seen
    except TooLargeError as error:
        return unknown(f"Its report {error}", "Narrow what the command checks")
    except UnreadableError as error:
        if not output.lacks_program():
            return unknown(
                f"The command exited with {output.code}, and its report {error}", correct
            )
    return unknown("A program that the command needs is missing", "Install it, or correct run")


def _by_exit(output: Output, name: str, settings: CheckSettings, sources: Sources) -> Observation:
    if output.code == 0:
        return Observation(status="complete")
    failure = Sighting(
        rule="exit",
        path="",
        gist=fingerprint("exit"),
        subject=name,
        message=f"`{' '.join((settings.run or '').split())[:200]}` exited with {output.code}",
        detail=sources.scrub(plain(output.last_lines())),
        severity=settings.severity or "high",
    )
    return Observation(status="complete", sightings=(failure,))


def _by_problems(output: Output, settings: CheckSettings, places: PathFinder) -> Observation:
    if output.code < 0 or output.code in _KILLED:
        raise UnreadableError("may be cut short, since a signal ended it")

    def read_one(file: IO[bytes], start: int) -> list[Problem]:
        return gathered(read_sarif(file, start, places))

    if settings.format == "lines":
        parts = (read_lines(lines_of(file), places) for file in output.reports(settings.report))
        problems = gathered(problem for part in parts for problem in part)
    else:
        logs = _documents(output, settings.report, SARIF_OPENING, read_one, "SARIF")
        problems = gathered(problem for log in logs for problem in log)
    if output.code != 0 and not problems:
        raise UnreadableError("names no problem in a file of the workspace")
    sight = partial(sighted, sources=places.sources, severity=settings.severity or "medium")
    return Observation(status="complete", sightings=tuple(map(sight, problems)))


def _by_tests(output: Output, settings: CheckSettings, places: PathFinder) -> Observation:
    tally = Tally()

    def read_one(file: IO[bytes], start: int) -> None:
        tally.add(formats.read_junit(file, start, places), places, settings.severity or "high")

    for _ in _documents(
        output, settings.report, formats.JUNIT_OPENING, read_one, "JUnit XML", tries=1
    ):
        pass
    if not (tally.passed or tally.failed):
        raise UnreadableError("holds no test that ran")
    if output.code != 0 and not tally.failed:
        shown = places.sources.scrub(output.first_lines())
        note = (
            f"No test failed, but the command exited with {output.code}, so some may not have "
            f"run. Run it yourself to see why. It begins: {shown}"
        )
        return tally.observation("partial", note)
    return tally.observation()


def _documents(
    output: Output,
    report: str,
    opening: re.Pattern[bytes],
    read: Callable[[IO[bytes], int], T],
    kind: str,
    *,
    tries: int | None = None,
) -> Iterator[T]:
    """Every report file has to hold one. Of stdout and stderr, the first that does counts.

    XML gets one try, since a later start would be a part of a document that was refused.
    """
    fault = None
    for file in output.reports(report):
        for start in list(starts(file, opening))[:tries]:
            try:
                document = read(file, start)
            except TooLargeError:
                raise
            except UnreadableError as error:
                fault = fault or error
            else:
                yield document
                break
        else:
            if report or fault:
                raise fault or UnreadableError(f"is not {kind}")
            continue
        if not report:
            return
    if not report:
        raise UnreadableError(f"is not {kind}")
