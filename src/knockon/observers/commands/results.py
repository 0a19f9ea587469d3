"""Turns a command's output into an observation, in each of the formats."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import IO, TypeVar

from knockon.observers.commands import formats
from knockon.observers.commands.model import LineProblem, PathFinder, Tally, gathered, sighted
from knockon.observers.commands.running import Output
from knockon.observers.commands.streams import TooLargeError, UnreadableError, lines_of, starts
from knockon.project.tree_view import Sources
from knockon.schemas.observations import Observation, Sighting, fingerprint
from knockon.schemas.settings.observers import CheckSettings
from knockon.text import one_line, plain_text

T = TypeVar("T")
_KILLED = range(129, 160)


def judge(output: Output, name: str, settings: CheckSettings, sources: Sources) -> Observation:
    """What the command found. It reads files, so call it in a thread."""
    finder = PathFinder(sources, settings.cwd)

    def unknown(cause: str, remedy: str) -> Observation:
        shown = sources.scrub(output.first_lines(settings.report))
        return Observation(status="unknown", note=f"{cause}. {remedy}. It begins: {shown}")

    try:
        if settings.format == "exit":
            seen = _by_exit(output, name, settings, sources)
        elif settings.format == "junit":
            seen = _by_tests(output, settings, finder)
        else:
            seen = _by_problems(output, settings, finder)
        has_results = settings.format != "exit" and (seen.sightings or seen.passed)
        if has_results or not output.lacks_program():
            return seen
    except TooLargeError as error:
        return unknown(f"Its report {error}", "Narrow what the command checks")
    except UnreadableError as error:
        if not output.lacks_program():
            remedy = f"Correct the settings of {name} in knockon.toml and restart Knockon"
            return unknown(f"The command exited with {output.code}, and its report {error}", remedy)
    return unknown("A program that the command needs is missing", "Install it, or correct run")


def _by_exit(output: Output, name: str, settings: CheckSettings, sources: Sources) -> Observation:
    if output.code == 0:
        return Observation(status="complete")
    failure = Sighting(
        rule="exit",
        path="",
        gist=fingerprint("exit"),
        subject=name,
        message=f"`{one_line(settings.run or '', 200)}` exited with {output.code}",
        detail=sources.scrub(plain_text(output.last_lines())),
        severity=settings.severity or "high",
    )
    return Observation(status="complete", sightings=(failure,))


def _by_problems(output: Output, settings: CheckSettings, finder: PathFinder) -> Observation:
    if output.code < 0 or output.code in _KILLED:
        raise UnreadableError("may be cut short, since a signal ended it")

    def read_one(file: IO[bytes], start: int) -> list[LineProblem]:
        return gathered(formats.read_sarif(file, start, finder))

    parts: Iterator[Iterable[LineProblem]]
    if settings.format == "lines":
        parts = (formats.read_lines(lines_of(f), finder) for f in output.reports(settings.report))
    else:
        parts = _documents(output, settings.report, formats.SARIF_OPENING, read_one, "SARIF")
    problems = gathered(problem for part in parts for problem in part)
    if output.code != 0 and not problems:
        raise UnreadableError("names no problem in a file of the workspace")
    sight = partial(sighted, sources=finder.sources, severity=settings.severity or "medium")
    return Observation(status="complete", sightings=tuple(map(sight, problems)))


def _by_tests(output: Output, settings: CheckSettings, finder: PathFinder) -> Observation:
    tally = Tally()

    def read_one(file: IO[bytes], start: int) -> None:
        tally.add(formats.read_junit(file, start, finder), finder, settings.severity or "high")

    list(_documents(output, settings.report, formats.JUNIT_OPENING, read_one, "JUnit XML", tries=1))
    if not (tally.passed or tally.failed):
        raise UnreadableError("holds no test that ran")
    if output.code != 0 and not tally.failed:
        shown = finder.sources.scrub(output.first_lines())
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
