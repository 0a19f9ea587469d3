"""Turns a command's output into an observation, in each of the formats."""

import re
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import IO

from knockon.observers.commands import junit, sarif
from knockon.observers.commands.counts import counted_tests
from knockon.observers.commands.formats import read_lines
from knockon.observers.commands.model import (
    NOT_BUILT,
    CheckerReport,
    PathFinder,
    Tally,
    gathered,
    sighted,
)
from knockon.observers.commands.running import Output
from knockon.observers.commands.streams import (
    MAX_FALSE_STARTS,
    OtherDocumentError,
    TooLargeError,
    UnreadableError,
    lines_of,
    starts,
)
from knockon.observers.symptoms import diagnose, with_output
from knockon.project.check_commands import kind_of
from knockon.project.tree_view import Sources
from knockon.schemas.observations import Observation, Sighting, fingerprint
from knockon.schemas.outcomes import CheckKind
from knockon.schemas.settings.observers import CheckSettings
from knockon.text import one_line, plain_text

_MAX_ERRORS = 5
_CRASH = re.compile(
    r"Traceback \(most recent|panic: |Exception in thread |thread '.*panicked at|Segmentation fault"
    r"|FATAL ERROR: |Oops! Something went wrong|.*: (?:INTERNAL ERROR|internal compiler error)"
)
_UNLOCATED_ERROR = re.compile(
    r"(?:\S+: )?(?:fatal )?error[:\[]|\[?ERROR\b|FAIL|.*: undefined reference"
    r"|g?make: \*\*\* No rule"
)


def kind_of_command(settings: CheckSettings) -> CheckKind:
    """As it is set, else as the command is known, else as its format suggests."""
    if settings.kind:
        return settings.kind
    if settings.format == "junit":
        return "tests"
    return kind_of(settings.run or "", unknown="tests" if settings.format == "exit" else "lint")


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
            if not_built := _not_built(output, name, settings, finder):
                return not_built
            remedy = (
                f"Run it yourself to see why. If the settings of {name} are at fault, correct "
                "them in knockon.toml and restart Knockon"
            )
            return unknown(f"The command exited with {output.code}, and its report {error}", remedy)
    return unknown("A program that the command needs is missing", "Install it, or correct run")


def _by_exit(output: Output, name: str, settings: CheckSettings, sources: Sources) -> Observation:
    if output.code == 0:
        return counted_tests(output.lines(), name)
    diagnosis = diagnose(map(sources.scrub, output.lines()), output.code)
    failure = Sighting(
        rule="exit",
        code=kind_of_command(settings),
        path="",
        gist=fingerprint("exit"),
        subject=name,
        message=f"`{one_line(settings.run or '', 60)}` exited with {output.code}",
        detail=sources.scrub(plain_text(output.last_lines())),
        severity=settings.severity or "high",
        symptoms=diagnosis.symptoms,
    )
    failure = with_output(failure, [line for _, line in diagnosis.quotes])
    return Observation(status="complete", sightings=(failure,), quotes=diagnosis.quotes)


def _by_problems(output: Output, settings: CheckSettings, finder: PathFinder) -> Observation:
    if output.was_killed:
        raise UnreadableError("may be cut short, since a signal ended it")
    reports = _checkers_reports(output, settings, finder)
    problems = gathered(problem for report in reports for problem in report.problems)
    fault = next((report.fault for report in reports if report.fault), "")
    unplaced = [problem.elsewhere for problem in problems if problem.elsewhere]
    if unplaced and len(unplaced) == len(problems):
        raise UnreadableError(f"names only files that the workspace lacks, such as {unplaced[0]}")
    if fault and not problems:
        raise UnreadableError(fault)
    if output.code != 0 and not problems:
        raise UnreadableError("names no problem in a file of the workspace")
    # Some checkers fail for a warning, but an old one does not explain why a linker did.
    has_only_warnings = output.code != 0 and all(problem.is_warning for problem in problems)
    if has_only_warnings and settings.format == "lines":
        error = next(filter(_UNLOCATED_ERROR.match, output.lines()), "")
        if error:
            said = one_line(finder.sources.scrub(error), 200)
            raise UnreadableError(f"names only warnings, and no file for an error ({said})")
    # One in a generated file, or under a name that fits several, is kept without its file.
    own = [problem for problem in problems if not finder.is_outside(problem.elsewhere)]
    sight = partial(sighted, sources=finder.sources, severity=settings.severity or "medium")
    note = f"Its report {fault}, so problems may be missing. Run it yourself to see why."
    return Observation(
        status="partial" if fault else "complete",
        sightings=tuple(map(sight, own)),
        unchecked=frozenset(path for report in reports for path in report.unchecked),
        note=finder.sources.scrub(note) if fault else "",
    )


def _checkers_reports(
    output: Output, settings: CheckSettings, finder: PathFinder
) -> list[CheckerReport]:
    reports: list[CheckerReport] = []
    if settings.format == "sarif":
        _read_all(output, settings.report, partial(_read_sarif, finder, reports), "SARIF")
        return reports
    files = output.reports(settings.report)
    problems = gathered(each for file in files for each in read_lines(lines_of(file), finder))
    crash = next(filter(_CRASH.match, output.lines()), "") if output.code else ""
    fault = f"ends in a crash ({one_line(crash, 200)})" if crash else ""
    return [CheckerReport(problems, fault=fault)]


def _by_tests(output: Output, settings: CheckSettings, finder: PathFinder) -> Observation:
    reader, tally = junit.JUnitReader(finder), Tally()
    _read_all(output, settings.report, partial(_read_junit, reader), "JUnit XML")
    tally.add(reader.cases(has_succeeded=output.code == 0), finder, settings.severity or "high")
    if not (tally.passed or tally.failed):
        if not tally.skipped:
            raise UnreadableError("holds no test that ran")
        shown = finder.sources.scrub(output.first_lines(settings.report))
        note = f"Its report holds no test that ran, since all were skipped. It begins: {shown}"
        return tally.observation("unknown", note)
    if output.was_killed:
        cause = "A signal ended the command, so some tests"
    elif output.code != 0 and not tally.failed:
        cause = f"No test failed, but the command exited with {output.code}, so some"
    else:
        return tally.observation()
    shown = finder.sources.scrub(output.first_lines())
    note = f"{cause} may not have run. Run it yourself to see why. It begins: {shown}"
    return tally.observation("partial", note)


def _not_built(
    output: Output, name: str, settings: CheckSettings, finder: PathFinder
) -> Observation | None:
    """A test command that left no results, if it says where in the workspace it went wrong."""
    if settings.format != "junit" or output.code == 0 or output.was_killed:
        return None
    problems = read_lines(output.lines(), finder)
    errors = list(islice((p for p in problems if p.path and not p.is_warning), _MAX_ERRORS))
    if not errors:
        return None
    lines = [f"{each.path}:{each.line}: {each.message}" for each in errors]
    failure = Sighting(
        rule="collection",
        path="",
        gist=NOT_BUILT,
        subject=name,
        message=f"No test could run: {lines[0]}",
        detail="\n".join(lines),
        severity=settings.severity or "high",
        related=tuple(dict.fromkeys(each.path for each in errors)),
    )
    note = f"No test could run, and none will until this is mended: {lines[0]}"
    return Observation(status="partial", sightings=(failure,), note=note)


def _read_all(output: Output, report: str, read: Callable[[IO[bytes]], bool], kind: str) -> None:
    """Read each report file, or else the first of stdout and stderr that holds a document.

    `read` says whether it found any. A file of another kind may lie among the reports, as
    Maven's summaries do.
    """
    has_read = False
    for file in output.reports(report):
        try:
            is_found = read(file)
        except OtherDocumentError:
            continue
        if is_found and not report:
            return
        if report and not is_found:
            raise UnreadableError(f"is not {kind}")
        has_read = has_read or is_found
    if not has_read:
        raise UnreadableError(f"is not {kind}")


def _read_junit(reader: junit.JUnitReader, file: IO[bytes]) -> bool:
    """Every document in the file, as from `cat reports/*.xml`."""
    end, other = -1, None
    for start in starts(file, junit.OPENING):
        try:
            if start >= end:
                end = reader.read(file, start)
        except OtherDocumentError as error:
            other = error
    if other and end < 0:
        raise other
    return end >= 0


def _read_sarif(finder: PathFinder, reports: list[CheckerReport], file: IO[bytes]) -> bool:
    """Every document in the file. Chatter, and objects inside a document, may begin like one."""
    has_read = False
    faults: list[UnreadableError] = []
    for start in starts(file, sarif.OPENING):
        try:
            reports.extend(sarif.read_sarif(file, start, finder))
            has_read = True
        except UnreadableError as error:
            is_broken = has_read and not isinstance(error, OtherDocumentError)
            if is_broken or isinstance(error, TooLargeError):
                raise
            faults.append(error)
            if len(faults) > MAX_FALSE_STARTS:
                break
    if faults and not has_read:
        raise faults[0]
    return has_read
