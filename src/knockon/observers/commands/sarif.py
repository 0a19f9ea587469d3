"""Reads SARIF 2.1.0. The classes are the parts of its schema that matter here, under its names."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import IO
from urllib.parse import unquote

from pydantic import TypeAdapter, ValidationError
from pydantic.alias_generators import to_camel

from knockon.observers.commands.model import (
    MAX_FINDINGS,
    MAX_MESSAGE,
    CheckerReport,
    LineProblem,
    PathFinder,
)
from knockon.observers.commands.streams import (
    OtherDocumentError,
    TooLargeError,
    UnreadableError,
    pruned,
)
from knockon.text import one_line, plain_text

OPENING = re.compile(rb'\{\s*"(?:\$schema|version|runs|properties|inlineExternalProperties)"')
_FILE_SCHEME = re.compile(r"^file:(?://[^/]*)?")
_ABSOLUTE = re.compile(r"/|[A-Za-z][\w+.-]*:")
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{(\d{1,3})\}")
_LINK_TO_LOCATION = re.compile(r"\[([^\[\]]*)\]\(\d+\)")


class _Part:
    """An object of the schema, whose keys are in camel case."""

    __slots__ = ()
    __pydantic_config__ = {"alias_generator": to_camel, "coerce_numbers_to_str": True}  # noqa: RUF012


@dataclass(frozen=True, slots=True)
class _Message(_Part):
    """A text, or the id of a rule's text, with what goes into its placeholders."""

    text: str = ""
    markdown: str = ""
    id: str = ""
    arguments: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class _ArtifactLocation(_Part):
    """A file: by a URI, which may start at a named base, or by its place among the artifacts."""

    uri: str = ""
    uri_base_id: str = ""
    index: int = -1


@dataclass(frozen=True, slots=True)
class _Artifact(_Part):
    """A file that the run knows."""

    location: _ArtifactLocation = _ArtifactLocation()


@dataclass(frozen=True, slots=True)
class _Region(_Part):
    """Where in a file."""

    start_line: int = 0
    start_column: int = 0


@dataclass(frozen=True, slots=True)
class _PhysicalLocation(_Part):
    """A place in a file."""

    artifact_location: _ArtifactLocation = _ArtifactLocation()
    region: _Region = _Region()


@dataclass(frozen=True, slots=True)
class _Reference(_Part):
    """Points to a rule, a component of the tool, or a symbol."""

    id: str = ""
    index: int = -1
    guid: str = ""
    name: str = ""
    fully_qualified_name: str = ""
    tool_component: "_Reference | None" = None


@dataclass(frozen=True, slots=True)
class _Location(_Part):
    """A place in a file, or in the program's structure."""

    physical_location: _PhysicalLocation = _PhysicalLocation()
    logical_locations: tuple[_Reference, ...] = ()


@dataclass(frozen=True, slots=True)
class _Configuration(_Part):
    """How a rule is set."""

    level: str = ""


@dataclass(frozen=True, slots=True)
class _Rule(_Part):
    """What the results of one rule share."""

    id: str = ""
    guid: str = ""
    default_configuration: _Configuration = _Configuration()
    message_strings: dict[str, _Message] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class _Component(_Part):
    """The tool's driver, or one of its extensions."""

    name: str = ""
    guid: str = ""
    rules: tuple[_Rule, ...] = ()
    global_message_strings: dict[str, _Message] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class _Tool(_Part):
    """The program that made a run."""

    driver: _Component = field(default_factory=_Component)
    extensions: tuple[_Component, ...] = ()


@dataclass(frozen=True, slots=True)
class _Suppression(_Part):
    """A request to leave a result out."""

    status: str = "accepted"


@dataclass(frozen=True, slots=True)
class _Provenance(_Part):
    """Which invocation found a result."""

    invocation_index: int = 0


@dataclass(frozen=True, slots=True)
class _Result(_Part):
    """A result, or a notification about the tool's own work, which has the same shape."""

    rule_id: str = ""
    rule_index: int = -1
    rule: _Reference = _Reference()
    kind: str = "fail"
    level: str = ""
    message: _Message = _Message()
    locations: tuple[_Location, ...] = ()
    suppressions: tuple[_Suppression, ...] = ()
    baseline_state: str = ""
    provenance: _Provenance = _Provenance()

    @property
    def counts(self) -> bool:
        is_suppressed = any(each.status == "accepted" for each in self.suppressions)
        return self.kind == "fail" and self.baseline_state != "absent" and not is_suppressed


@dataclass(frozen=True, slots=True)
class _Override(_Part):
    """A rule's configuration for one invocation."""

    descriptor: _Reference = _Reference()
    configuration: _Configuration = _Configuration()


@dataclass(frozen=True, slots=True)
class _Invocation(_Part):
    """One start of the tool."""

    execution_successful: bool = True
    rule_configuration_overrides: tuple[_Override, ...] = ()
    tool_execution_notifications: tuple[_Result, ...] = ()
    tool_configuration_notifications: tuple[_Result, ...] = ()


@dataclass(frozen=True, slots=True)
class _Run(_Part):
    """One tool's results. They are `None` if it never began to analyse."""

    tool: _Tool = field(default_factory=_Tool)
    invocations: tuple[_Invocation, ...] = ()
    artifacts: tuple[_Artifact, ...] = ()
    original_uri_base_ids: dict[str, _ArtifactLocation] = field(default_factory=dict)
    results: tuple[_Result, ...] | None = None


_NO_RULE = _Rule()
_KEYS = {"runs", *(to_camel(f.name) for part in _Part.__subclasses__() for f in fields(part))}  # type: ignore[arg-type]
_TABLES = {"originalUriBaseIds", "messageStrings", "globalMessageStrings"}
_READ_RUNS = TypeAdapter(tuple[_Run, ...]).validate_python
_READ_RESULT = TypeAdapter(_Result).validate_python


def read_sarif(file: IO[bytes], start: int, finder: PathFinder) -> list[CheckerReport]:
    """The runs in the document that begins at `start`. Raises `UnreadableError`."""
    counted = 0

    def as_result(raw: object) -> _Result | None:
        nonlocal counted
        result = _READ_RESULT(raw)
        counted += result.counts
        if counted > MAX_FINDINGS:
            raise TooLargeError(f"holds over {MAX_FINDINGS:,} findings")
        return result if result.counts else None

    try:
        document = pruned(file, start, _KEYS, _TABLES, {("runs", "results"): as_result})
        if "runs" not in document:
            raise OtherDocumentError("is not SARIF")
        runs = _READ_RUNS(document["runs"])
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        raise UnreadableError(f"is not SARIF 2.1.0 ({place}: {fault['msg']})") from None
    if not runs:
        return [CheckerReport(fault="holds no run of a tool")]
    return [_RunReader(run, finder).report() for run in runs]


class _RunReader:
    """Resolves what one run's results refer to."""

    def __init__(self, run: _Run, finder: PathFinder) -> None:
        self._run = run
        self._finder = finder
        self._components = (run.tool.driver, *run.tool.extensions)
        self._rules = {
            (number, name): rule
            for number, component in enumerate(self._components)
            for rule in component.rules
            for name in (rule.id, rule.guid)
            if name
        }
        self._overridden = {
            (number, id(self._rule(override.descriptor)[0]), override.descriptor.id): level
            for number, invocation in enumerate(run.invocations)
            for override in invocation.rule_configuration_overrides
            if (level := override.configuration.level)
        }

    def report(self) -> CheckerReport:
        problems = list(map(self._problem, self._run.results or ()))
        unchecked: set[str] = set()
        fault = ""
        if self._run.results is None:
            fault = "has no list of results, so the tool did not finish"
        for invocation in self._run.invocations:
            notes = invocation.tool_execution_notifications
            notes += invocation.tool_configuration_notifications
            errors = [self._problem(note) for note in notes if note.level == "error"]
            # ESLint tells of a file that does not parse in this way, and checks all the others.
            in_files = [error for error in errors if error.path]
            problems += in_files
            unchecked.update(error.path for error in in_files)
            general = [error.message for error in errors if not (error.path or error.elsewhere)]
            if general:
                fault = f"says that the tool did not finish ({one_line(general[0], 200)})"
            elif not (invocation.execution_successful or in_files):
                fault = "says that the tool did not finish"
        return CheckerReport(problems, unchecked, fault)

    def _problem(self, result: _Result) -> LineProblem:
        reference = _Reference(
            id=result.rule_id or result.rule.id,
            index=max(result.rule_index, result.rule.index),
            guid=result.rule.guid,
            tool_component=result.rule.tool_component,
        )
        rule, component = self._rule(reference)
        is_warning = self._level(result, rule, reference.id) != "error"
        name = plain_text((reference.id or rule.id)[:200]) or ("warning" if is_warning else "error")
        text = _worded(result.message, rule, component) or name
        path, elsewhere, region = self._place(result.locations)
        return LineProblem(
            path=path,
            elsewhere=plain_text(elsewhere)[:MAX_MESSAGE],
            line=_position(region.start_line),
            column=_position(region.start_column),
            rule=name,
            message=self._finder.sources.scrub(plain_text(text))[:MAX_MESSAGE],
            is_warning=is_warning,
        )

    def _level(self, result: _Result, rule: _Rule, rule_id: str) -> str:
        number = max(result.provenance.invocation_index, 0)
        return (
            result.level
            or self._overridden.get((number, id(rule), rule.id or rule_id))
            or self._overridden.get((number, id(rule), ""))
            or rule.default_configuration.level
            or "warning"
        )

    def _rule(self, reference: _Reference) -> tuple[_Rule, _Component]:
        """Producers often leave out the component, or give an index that does not fit the id."""
        owner = self._component(reference.tool_component)
        rules = self._components[owner].rules
        if 0 <= reference.index < len(rules):
            rule = rules[reference.index]
            if not reference.id or f"{reference.id}/".startswith(f"{rule.id}/"):
                return rule, self._components[owner]
        # A result's id may add one part to its rule's, as in `CA5350/md5`.
        for name in (reference.guid, reference.id, reference.id.rpartition("/")[0]):
            for number in (owner, *range(len(self._components))):
                if (number, name) in self._rules:
                    return self._rules[number, name], self._components[number]
        return _NO_RULE, self._components[owner]

    def _component(self, reference: _Reference | None) -> int:
        if reference is None:
            return 0
        if 0 <= reference.index < len(self._run.tool.extensions):
            return reference.index + 1
        names = {reference.guid, reference.name} - {""}
        return next((n for n, c in enumerate(self._components) if names & {c.guid, c.name}), 0)

    def _place(self, locations: Sequence[_Location]) -> tuple[str, str, _Region]:
        """The first location's file in the tree, or else what the first one is called."""
        elsewhere = ""
        for location in locations:
            physical = location.physical_location
            for name in self._spellings(physical.artifact_location):
                if path := self._finder.place(name):
                    return path, "", physical.region
                elsewhere = elsewhere or name
        return "", elsewhere, _Region()

    def _spellings(self, location: _ArtifactLocation) -> Iterator[str]:
        """The paths that a location may stand for, likeliest first."""
        artifacts = self._run.artifacts
        if not location.uri and 0 <= location.index < len(artifacts):
            location = artifacts[location.index].location
        if not location.uri:
            return
        whole = _FILE_SCHEME.sub("", self._resolved(location))
        yield unquote(whole)
        yield whole  # Some producers do not encode.
        if not os.path.lexists(unquote(whole).replace("\0", "")):  # A container's base, perhaps.
            yield unquote(_FILE_SCHEME.sub("", location.uri)).lstrip("/")

    def _resolved(self, location: _ArtifactLocation) -> str:
        """Its URI after those of its bases. One that is not defined stands for the project."""
        uri, bases = location.uri, self._run.original_uri_base_ids
        followed: set[str] = set()
        while not _ABSOLUTE.match(uri) and location.uri_base_id in bases.keys() - followed:
            followed.add(location.uri_base_id)
            location = bases[location.uri_base_id]
            if location.uri:
                uri = f"{location.uri.removesuffix('/')}/{uri}"
        return uri


def _worded(message: _Message, rule: _Rule, component: _Component) -> str:
    stored = rule.message_strings.get(message.id) or component.global_message_strings.get(
        message.id
    )
    text = message.text or (stored and stored.text) or message.markdown
    arguments = message.arguments
    if not text:
        return " ".join([message.id, *arguments]).strip()

    def filled(found: re.Match[str]) -> str:
        if found[1] is None:
            return found[0][0]
        return (
            arguments[int(found[1])][:MAX_MESSAGE] if int(found[1]) < len(arguments) else found[0]
        )

    # Without arguments, producers write braces as they are.
    if arguments or not message.text:
        text = _PLACEHOLDER.sub(filled, text)
    return _LINK_TO_LOCATION.sub(r"\1", text)


def _position(value: int) -> int | None:
    return value if 0 < value < 10**9 else None
