"""Finds the imports and the text that the operator has forbidden."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile

import regex

from knockon.codemap.modules import folders_above
from knockon.codemap.outline import Import
from knockon.codemap.parsing import decode
from knockon.errors import KnockonError
from knockon.observers.base_analysis import MAX_FILE_BYTES
from knockon.project.file_kinds import is_vendored
from knockon.project.tree_view import Sources
from knockon.schemas.observations import Sighting
from knockon.schemas.settings.observers_rule_settings import (
    Ban,
    ComplianceSettings,
    ImportBan,
    PatternBan,
)
from knockon.workspace.ignore import compile_patterns

SEARCH_LIMIT_S = 2.0
_MAX_MATCHES = 2000
_OUR_TABLE = regex.compile(r"^\[+tool\.knockon\b.*?(?=^\[|\Z)", regex.MULTILINE | regex.DOTALL)


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    sightings: tuple[Sighting, ...] = ()
    is_whole: bool = True
    stuck: str = ""
    """A pattern that ran out of time."""

    def complaint(self, path: str) -> str:
        return (
            f"The forbidden pattern `{self.stuck}` took over {SEARCH_LIMIT_S:g} s on {path}. "
            "Simplify it, or exempt that file, and restart Knockon."
        )


_CLEAN = Result()


class Bans:
    """It keeps the results for the last tree that it saw, so a run costs what differs from that."""

    def __init__(self, settings: ComplianceSettings) -> None:
        self._imports = [(ban, _Scope(ban)) for ban in settings.forbidden_imports]
        self._patterns = [(ban, _Scope(ban), _compile(ban)) for ban in settings.forbidden_patterns]
        self._results: dict[tuple[str, str, tuple[str, ...]], Result] = {}

    def check(self, sources: Sources) -> dict[str, Result]:
        """The files that are not clean. After a pattern has got stuck, the rest go without it."""
        paths = sources.paths("" if self._patterns else ".py") if self else []
        known, kept = self._results, {}
        results: dict[str, Result] = {}
        stuck: set[str] = set()
        for path in sources.not_ignored(path for path in paths if not is_vendored(path)):
            key = (path, sources.tree[path].blob, _package(sources, path))
            result = known.get(key) or self._check(sources, path, key[2], stuck)
            if key in known or not stuck:
                kept[key] = result
            if result != _CLEAN:
                results[path] = result
                stuck |= {result.stuck} - {""}
        self._results = kept
        return results

    def __bool__(self) -> bool:
        return bool(self._imports or self._patterns)

    def _check(
        self, sources: Sources, path: str, package: Sequence[str], stuck: set[str]
    ) -> Result:
        imports = [ban for ban, scope in self._imports if path.endswith(".py") and path in scope]
        patterns = [(ban, compiled) for ban, scope, compiled in self._patterns if path in scope]
        entry = sources.tree[path]
        if not (imports or patterns) or path == "knockon.toml":
            return _CLEAN
        if entry.kind != "file":
            return Result(is_whole=False)
        content = sources.codemap.read(entry.blob)
        if b"\0" in content[:8000]:
            return _CLEAN
        if entry.size > MAX_FILE_BYTES:
            return Result(is_whole=False)
        found = list(_of_imports(sources, path, package, imports)) if imports else []
        is_whole = not imports or sources.codemap.outline(entry.blob).parsed
        text = decode(content).replace("\r\n", "\n")
        if path == "pyproject.toml":
            text = _OUR_TABLE.sub(lambda table: "\n" * table[0].count("\n"), text)
        for ban, compiled in patterns:
            if ban.pattern in stuck:
                continue
            try:
                lines = _lines(compiled, text)
            except TimeoutError:
                return Result(sightings=tuple(found), is_whole=False, stuck=ban.pattern)
            is_whole &= len(lines) < _MAX_MATCHES
            # What matched may be a secret, so the message does not quote it.
            message = f"This line matches the forbidden pattern `{ban.pattern}`."
            found += (_sighting(sources, path, line, ban, message) for line in dict.fromkeys(lines))
        return (
            Result(sightings=tuple(found), is_whole=is_whole) if found or not is_whole else _CLEAN
        )


class _Scope:
    def __init__(self, ban: Ban) -> None:
        self._paths = compile_patterns(ban.paths or ["*"], setting="paths")
        self._exempt = compile_patterns(ban.exempt, setting="exempt")

    def __contains__(self, path: str) -> bool:
        return self._paths.match_file(path) and not self._exempt.match_file(path)


def _compile(ban: PatternBan) -> regex.Pattern[str]:
    try:
        return regex.compile(ban.pattern, regex.MULTILINE)
    except regex.error as error:
        raise KnockonError(f"`{ban.pattern}` is not a regular expression ({error})") from error


def _lines(compiled: regex.Pattern[str], text: str) -> list[int]:
    # Unlike `re`, this can be timed out, and lets other threads run meanwhile.
    matches = compiled.finditer(text, concurrent=True, timeout=SEARCH_LIMIT_S)
    lines, line, position = [], 1, 0
    for match in islice(matches, _MAX_MATCHES):
        # `^\s*x` may begin on the blank lines above.
        start = match.end() - len(match[0].lstrip() or match[0])
        line += text.count("\n", position, start)
        position = start
        lines.append(line)
    return lines


def _package(sources: Sources, path: str) -> tuple[str, ...]:
    """The dotted name that a Python file's relative imports start from."""
    if not path.endswith(".py"):
        return ()
    above = takewhile(lambda folder: f"{folder}/__init__.py" in sources.tree, folders_above(path))
    return tuple(folder.rpartition("/")[2] for folder in above)[::-1]


def _of_imports(
    sources: Sources, path: str, package: Sequence[str], bans: Sequence[ImportBan]
) -> Iterator[Sighting]:
    outline = sources.codemap.outline(sources.tree[path].blob)
    for ban in bans:
        banned = tuple(ban.module.split("."))
        lines = {
            each.statement_line
            for each in outline.imports
            if _absolute(each, package)[: len(banned)] == banned
        }
        # `import os`, and then `os.system(...)`.
        lines |= {
            use.line
            for use in outline.uses
            if (origin := _absolute(use.origin, package))[: len(banned)] != banned
            and (*origin, *use.attributes)[: len(banned)] == banned
        }
        for line in sorted(lines):
            yield _sighting(sources, path, line, ban, f"{ban.module} is a forbidden import.")


def _absolute(wanted: Import, package: Sequence[str]) -> tuple[str, ...]:
    if wanted.level > len(package):
        return ()
    start = package[: len(package) - wanted.level + 1] if wanted.level else ()
    return (*start, *wanted.module, *filter(None, [wanted.name]))


def _sighting(sources: Sources, path: str, line: int, ban: Ban, message: str) -> Sighting:
    return sources.sighting(
        path,
        line,
        rule="forbidden-import" if isinstance(ban, ImportBan) else "forbidden-pattern",
        message=f"{message} {ban.reason}",
        identity=message,
        severity="high",
    )
