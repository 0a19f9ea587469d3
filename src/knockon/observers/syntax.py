"""Finds Python, JavaScript, JSON, TOML and YAML files that do not parse."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from posixpath import basename

import yaml

from knockon.codemap.scanner import MAX_SOURCE_BYTES
from knockon.errors import KnockonError
from knockon.observers.base import CheckFailedError, WholeTreeObserver
from knockon.observers.protocol import BuiltInTraits, Context
from knockon.project.file_kinds import is_named_broken, is_vendored
from knockon.project.fixtures import fixtures_among
from knockon.project.javascript import line_of, parse_any
from knockon.project.languages import manifest_language
from knockon.project.project import Interpreter
from knockon.project.roots import owner
from knockon.project.tree_view import Sources
from knockon.schemas.observations import Observation, Sighting, fingerprint, gist
from knockon.schemas.toml import TooDeepError, read_toml
from knockon.schemas.tree import Tree
from knockon.text import as_text, without_mark
from knockon.threads import giving_way, in_thread
from knockon.workspace.mirror.mirror import Mirror

MAX_DEPTH = 200
_SUFFIXES = (".py", ".pyi", ".json", ".jsonc", ".toml", ".yaml", ".yml")
# No build reads these, and a test runner only those that a test imports.
_SCRIPTS = (".js", ".jsx", ".mjs", ".cjs")
_BATCH = 250
_MAX_RESULTS = 200_000
_NAMES = {"py": "Python", "pyi": "Python", "jsonc": "JSON", "js": "JavaScript"}
_TEMPLATE_PATH = re.compile(r"\{\{|(^|[/_-])templates?/")
# It runs on the project's Python, however old, and prints a line for each source that it is sent.
_COMPILE = """
import sys
read = sys.stdin.buffer
for size in iter(read.readline, b""):
    try:
        compile(read.read(int(size)), "<source>", "exec", dont_inherit=True)
        print("null", flush=True)
        continue
    except (SyntaxError, ValueError) as error:
        fault = [getattr(error, "msg", str(error)), getattr(error, "lineno", None) or None]
    except (RecursionError, MemoryError):
        fault = []
    import json
    print(json.dumps(fault), flush=True)
"""

_Key = tuple[str, str]
"""A language and a blob."""
_Keys = dict[str, _Key | None]

_COMMENTED_JSON = re.compile(
    r"(^|/)(\.(vscode|devcontainer|zed|cursor|theia|gemini|config)/.*|\.[^/]*"
    r"|([tj]sconfig|appsettings|launchSettings|devcontainer|tsdoc|typedoc|tslint|deno|biome|turbo"
    r"|nx|rush|pyrightconfig|api-extractor|cspell|wrangler|opencode|renovate|babel\.config|asv"
    r"|language-configuration|keybindings)([.-][^/]*)?|[^/]*[.-](tsconfig|color-theme))\.json$"
)
# What is never closed is taken whole, or it would be searched again from each later opening.
_STRING = r'("(?:[^"\\\n]|\\.)*+"?)'
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*[\s\S]*?\*/|(/\*[\s\S]*)")
_TRAILING_COMMA = re.compile(_STRING + r"|,(?=\s*[\]}])")
# `${{ }}` is plain YAML, as in GitHub's workflows.
_PLACEHOLDER = re.compile(r"(?<!\$)\{\{[^\n]{0,500}?\}\}|<%=[^\n]{0,500}?%>|(?<![\w\"'])@[\w.]+@")
_TEMPLATE_LOGIC = re.compile(
    r"\{%[-+]?\s*[a-z]+\b|<%[^=]|^[ \t]*+(\{#|%\{|\{\{.*\}\}\s*$)"
    r"|(?<!\$)\{\{(-|\s*(/\*|if |range |with |define |include |toYaml ))",
    re.M,
)
_YAML_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(frozen=True, slots=True)
class ParseFault:
    """Why a file does not parse."""

    message: str
    line: int | None = None


UNCHECKED = ParseFault("unchecked")
"""The result for a file that is too large or too deep, or that is a template."""


def dialect_of(path: str) -> str:
    """All that the result for some content depends on, besides that content."""
    suffix = basename(path).rpartition(".")[2]
    if suffix == "json" and _COMMENTED_JSON.search(path):
        return "jsonc"
    if path.endswith(_SCRIPTS):
        return "js"
    return "yaml" if suffix == "yml" else suffix


def check(content: bytes, language: str) -> ParseFault | None:
    try:
        # TOML has no other encoding than UTF-8.
        is_toml = language == "toml"
        text = without_mark(content).decode() if is_toml else as_text(content, errors="strict")
        fault = _check(text, language)
        if fault and _TEMPLATE_LOGIC.search(text):
            return UNCHECKED
        if fault and _PLACEHOLDER.search(text):
            return _check(_PLACEHOLDER.sub("1", text), language)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        return ParseFault(f"not valid {error.encoding}: {error.reason}", line)
    except (TooDeepError, RecursionError, MemoryError):
        return UNCHECKED
    return fault


def _check(text: str, language: str) -> ParseFault | None:
    if language == "jsonc":
        text = _TRAILING_COMMA.sub(_blank, _COMMENT.sub(_blank, text))
        return _json(text) if text.strip() else None
    return {"json": _json, "toml": _toml, "yaml": _yaml, "js": _javascript}[language](text)


def _blank(match: re.Match[str]) -> str:
    return match[0] if match.lastindex else " " + "\n" * match[0].count("\n")


def _json(text: str) -> ParseFault | None:
    try:
        # Python refuses to convert very long integers, which JSON allows.
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        lines = text.strip().split("\n")
        one_record_a_line = error.msg == "Extra data" and len(lines) > 1
        if one_record_a_line and not any(_json(line) for line in lines if line.strip()):
            return None
        return ParseFault(error.msg.removesuffix(" at"), error.lineno)
    return None


def _toml(text: str) -> ParseFault | None:
    try:
        read_toml(text)
    except TooDeepError:
        raise
    except ValueError as error:
        message, _, position = str(error).partition(" (at ")
        line = re.match(r"line (\d+)", position)
        return ParseFault(message, int(line[1]) if line else text.rstrip().count("\n") + 1)
    return None


def _yaml(text: str) -> ParseFault | None:
    """Only parses, so that no tag needs a meaning and no alias is expanded."""
    depth = 0
    anchors: set[str | None] = set()
    try:
        for event in yaml.parse(text, Loader=_YAML_LOADER):
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            if depth > MAX_DEPTH:
                return UNCHECKED
            if isinstance(event, yaml.AliasEvent) and event.anchor not in anchors:
                line = event.start_mark.line + 1 if event.start_mark else None
                return ParseFault(f"found undefined alias {event.anchor!r}", line)
            if isinstance(event, yaml.NodeEvent):
                anchors.add(event.anchor)
    except yaml.MarkedYAMLError as error:
        if "flow level" in (error.context or ""):
            return UNCHECKED
        message = ", ".join(filter(None, [error.context, error.problem]))
        last_line = text.rstrip().count("\n")
        mark = error.problem_mark
        return ParseFault(message, min(mark.line, last_line) + 1 if mark else None)
    except yaml.YAMLError as error:
        return ParseFault(str(error).partition("\n")[0])
    return None


def _javascript(text: str) -> ParseFault | None:
    script = parse_any(text, ".js")
    if script is None:
        return UNCHECKED
    if not script.is_broken():
        return None
    if "@flow" in text:  # The grammar does not know its types.
        return UNCHECKED
    faulty = (node for node in giving_way(script.nodes()) if node.is_error or node.is_missing)
    return ParseFault("its brackets do not match", line_of(next(faulty, script.root)))


def _own_scripts(sources: Sources) -> list[str]:
    paths = (path for path in sources.paths(*_SCRIPTS) if not path.endswith(".min.js"))
    return list(sources.not_ignored(path for path in paths if not is_vendored(path)))


def _covers(tree: Tree, paths: Sequence[str]) -> list[str]:
    """That a `Cargo.toml` parses says nothing about the build that it directs."""
    return [path for path in paths if path.endswith(_SUFFIXES) and not manifest_language(path)]


class SyntaxObserver(WholeTreeObserver):
    """Parses each file once. Python goes to the project's interpreter, whose grammar may differ."""

    name = "syntax"
    suffixes = _SUFFIXES
    # Compiling is all the build that Python has.
    traits = BuiltInTraits(kind="build", covers=_covers)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._results: dict[_Key, ParseFault | None] = {}

    async def _describe(self, mirror: Mirror, sources: Sources) -> str:
        interpreter = await self._project.interpreter()
        return (
            f"Parses JSON, TOML, YAML and JavaScript, and compiles Python with {interpreter.label}."
        )

    async def _check(self, mirror: Mirror, sources: Sources, *, afresh: bool) -> Observation:
        top, roots = await self._project.interpreter(), self._project.roots(mirror)
        seen = await self._check_with(top, mirror, sources)
        for root in {root.python: root for root in roots if root.python}.values():
            # A root may have another Python than the workspace's, with another grammar.
            own = {path for path in sources.tree if owner(roots, path).python == root.python}
            try:
                interpreter = await self._project.at(root).interpreter()
            except KnockonError:  # The observers that need that environment will say so.
                continue
            if interpreter.version[:2] != top.version[:2]:
                part = replace(sources, tree={path: sources.tree[path] for path in own})
                theirs = await self._check_with(interpreter, mirror, part)
                kept = (sighting for sighting in seen.sightings if sighting.path not in own)
                unchecked = (seen.unchecked - own) | theirs.unchecked
                seen = replace(seen, sightings=(*kept, *theirs.sightings), unchecked=unchecked)
        return seen

    async def _check_with(
        self, interpreter: Interpreter, mirror: Mirror, sources: Sources
    ) -> Observation:
        python = interpreter.label
        if len(self._results) > _MAX_RESULTS:
            self._results = {}
        keys, blobs = await in_thread(partial(self._check_data, sources, python))
        env = await self._copy_for(mirror).environ(interpreter)
        await self._compile_all(interpreter, env, blobs)
        faulty = [path for path, key in keys.items() if key and self._results[key]]
        fixtures = await in_thread(partial(fixtures_among, sources, faulty))
        if fixtures:
            fixtures -= await self._once_valid(interpreter, env, mirror, sources, fixtures)
        keys |= dict.fromkeys(fixtures)
        return await in_thread(partial(_report, sources, interpreter, keys, self._results))

    async def _once_valid(
        self,
        interpreter: Interpreter,
        env: dict[str, str],
        mirror: Mirror,
        sources: Sources,
        fixtures: set[str],
    ) -> set[str]:
        """Those that parsed at the baseline, and so were more likely broken by accident."""
        before = {
            change.path: change.before
            for change in await self._past.changes(mirror)
            if change.before and change.path in fixtures and not is_named_broken(change.path)
        }
        old = replace(sources, tree=before)
        keys, blobs = await in_thread(partial(self._check_data, old, interpreter.label))
        await self._compile_all(interpreter, env, blobs)
        return {path for path, key in keys.items() if key and self._results[key] is None}

    async def _compile_all(
        self, interpreter: Interpreter, env: dict[str, str], blobs: list[str]
    ) -> None:
        python = interpreter.label
        while blobs:
            faults = await self._compile(interpreter, env, blobs[:_BATCH])
            self._results |= {(python, b): fault for b, fault in zip(blobs, faults, strict=False)}
            blobs = blobs[len(faults) :]

    def _check_data(self, sources: Sources, python: str) -> tuple[_Keys, list[str]]:
        """Check the data files. Returns each path's key, and the Python blobs that are due."""
        keys: _Keys = {}
        due: set[str] = set()
        for path in giving_way([*sources.paths(*self.suffixes), *_own_scripts(sources)]):
            entry = sources.tree[path]
            if entry.kind != "file" or entry.size > MAX_SOURCE_BYTES:
                keys[path] = None
                continue
            language = python if path.endswith((".py", ".pyi")) else dialect_of(path)
            keys[path] = key = (language, entry.blob)
            if key in self._results:
                continue
            if language == python:
                due.add(entry.blob)
            else:
                self._results[key] = check(self._codemap.read(entry.blob), language)
        return keys, sorted(due)

    async def _compile(
        self, interpreter: Interpreter, env: dict[str, str], blobs: Sequence[str]
    ) -> list[ParseFault | None]:
        """Results for the first of `blobs`, and for as many more as the interpreter survives."""

        def pack() -> bytes:
            contents = (b"", *map(self._codemap.read, blobs))
            return b"".join(b"%d\n%b" % (len(content), content) for content in contents)

        done = await self._project.processes.run(
            [interpreter.executable, "-I", "-S", "-B", "-W", "ignore", "-c", _COMPILE],
            cwd=self._project.scratch,
            env=env,
            timeout_s=self._timeout_s,
            stdin=await in_thread(pack),
        )
        if done.code is None:
            raise TimeoutError
        # The empty source goes first to tell an interpreter that fails from a file that kills it.
        control, *lines = done.stdout.splitlines() or [""]
        if control != "null" or done.code > 0 or (done.code == 0 and len(lines) != len(blobs)):
            raise CheckFailedError(
                f"{interpreter.executable} could not compile the project's files: "
                f"{done.excerpt()}. Repair that environment, or set python in knockon.toml."
            )
        plain = {"null": None, "[]": UNCHECKED}
        faults = [plain[line] if line in plain else ParseFault(*json.loads(line)) for line in lines]
        return faults if len(faults) == len(blobs) else [*faults, UNCHECKED]


def _report(
    sources: Sources, interpreter: Interpreter, keys: _Keys, results: dict[_Key, ParseFault | None]
) -> Observation:
    sightings: list[Sighting] = []
    unchecked: set[str] = set()
    for path, key in keys.items():
        fault = results[key] if key else UNCHECKED
        if fault is None:
            continue
        if fault is UNCHECKED or _is_excused(sources, interpreter, path):
            unchecked.add(path)
            continue
        dialect = dialect_of(path)
        language = _NAMES.get(dialect, dialect.upper())
        sightings.append(
            Sighting(
                rule="syntax-error",
                path=path,
                # The parser's words and place change with each attempt at a repair.
                gist=gist(language),
                source=fingerprint(sources.line(path, fault.line)),
                subject=f"{path}:{fault.line}" if fault.line else path,
                line=fault.line,
                message=f"Invalid {language}: {' '.join(fault.message.split())[:300]}",
                severity="high",
            )
        )
    return Observation(
        status="complete",
        sightings=tuple(sightings),
        unchecked=frozenset(unchecked),
        tool=interpreter.label,
    )


def _is_excused(sources: Sources, interpreter: Interpreter, path: str) -> bool:
    """Whether a file that does not parse here may still be what its author meant."""
    if _TEMPLATE_PATH.search(path) and re.search(r"\{[{%]|\$\{", sources.text(path)):
        return True
    if not path.endswith((".py", ".pyi")):
        return False
    floor = re.search(r"requires-python\s*=\s*.[>~=]=\s*3\.(\d+)", sources.text("pyproject.toml"))
    for_newer_python = path.endswith(".pyi") or (floor and int(floor[1]) > interpreter.version[1])
    return bool(for_newer_python) and sources.codemap.outline(sources.tree[path].blob).parsed
