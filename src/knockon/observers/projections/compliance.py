"""The `compliance` observer: the operator's rules on licences, imports, patterns and paths."""

import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from fnmatch import fnmatchcase
from itertools import islice, takewhile
from typing import cast

import regex
from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression
from packaging.utils import canonicalize_name

from knockon.codemap.modules import folders_above
from knockon.codemap.outline import Import
from knockon.codemap.parsing import decode
from knockon.errors import KnockonError
from knockon.observers.base import MAX_FILE_BYTES, Analysis, Codebase
from knockon.observers.projections.growth import at_this_pace
from knockon.observers.protocol import BuiltInTraits, Context
from knockon.project.file_kinds import is_vendored
from knockon.project.installed import Distribution, Environments
from knockon.project.packages import Packages
from knockon.project.tree_view import Sources
from knockon.schemas.observations import Observation, Sighting, fingerprint
from knockon.schemas.settings.observers import Ban, ComplianceSettings, ImportBan, PatternBan
from knockon.schemas.tree import tree_before
from knockon.workspace.ignore import compile_patterns

_NO_RULES = "There are no rules under [observers.compliance]."
_HORIZON_WEEKS = 2
_MEASURES = {
    "licence": "licences",
    "forbidden-import": "imports",
    "forbidden-pattern": "patterns",
    "protected": "protected",
}

_SEARCH_LIMIT_S = 2.0
_MAX_MATCHES = 2000
_OUR_TABLE = regex.compile(r"^\[+tool\.knockon\b.*?(?=^\[|\Z)", regex.MULTILINE | regex.DOTALL)

# The first that fits a classifier or a licence's name. Several give only a family of licences.
_NAMES = (
    (r"affero.*3|\bagpl\W*v?3", "AGPL-3.0"),
    (r"affero|\bagpl", "AGPL"),
    (r"lesser general.*3|\blgpl\W*v?3", "LGPL-3.0"),
    (r"(lesser|library) general|\blgpl", "LGPL"),
    (r"general public.*2|\bgpl\W*v?2", "GPL-2.0"),
    (r"general public.*3|\bgpl\W*v?3", "GPL-3.0"),
    (r"general public|\bgpl", "GPL"),
    (r"mit no attribution", "MIT-0"),
    (r"\bmit\b", "MIT"),
    (r"apache.*2", "Apache-2.0"),
    (r"apache", "Apache"),
    (r"zero-clause bsd", "0BSD"),
    (r"bsd\W*3|3\W*clause bsd|(new|modified) bsd", "BSD-3-Clause"),
    (r"bsd\W*2|2\W*clause bsd|simplified bsd", "BSD-2-Clause"),
    (r"\bbsd", "BSD"),
    (r"(mozilla|\bmpl).*2", "MPL-2.0"),
    (r"mozilla|\bmpl\b", "MPL"),
    (r"eclipse public", "EPL"),
    (r"european union public", "EUPL"),
    (r"\biscl?\b", "ISC"),
    (r"python software foundation|\bpsfl?\b", "PSF-2.0"),
    (r"boost software", "BSL-1.0"),
    (r"server side public", "SSPL-1.0"),
    (r"\bunlicense\b", "Unlicense"),
    (r"\bcc0\b", "CC0-1.0"),
    (r"\bzlib\b", "Zlib"),
    (r"public domain", "LicenseRef-Public-Domain"),
    (r"proprietary", "LicenseRef-Proprietary"),
)


class ComplianceObserver(Analysis):
    """Reports each violation of the rules, and the trend in their number."""

    name = "compliance"
    layer = "projected"
    suffixes = ("",)
    description = "Checks the rules under [observers.compliance]."

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._rules = rules = cast(ComplianceSettings, context.settings)
        self._bans = Bans(rules)
        self._protected = compile_patterns(rules.protected, setting="protected")
        self._has_licences = bool(rules.allowed_licences or rules.denied_licences)
        has_rules = self._has_licences or self._bans or rules.protected
        self.traits = BuiltInTraits(
            advisory=not rules.binding,
            declines={"violations": 3},
            idle=lambda tree: "" if has_rules else _NO_RULES,
        )

    def _analyse(self, codebase: Codebase) -> Observation:
        results = self._bans.check(codebase.sources)
        sightings = [each for result in results.values() for each in result.sightings]
        unchecked = {path for path, result in results.items() if not result.is_whole}
        sightings += self._touched(codebase)
        if self._has_licences:
            packages = Packages(codebase.sources.tree, self._codemap)
            sightings += self._licensed(codebase, packages)
            unchecked |= packages.unchecked()
        for path, result in results.items():
            if result.stuck:
                note = (
                    f"The forbidden pattern `{result.stuck}` took over {_SEARCH_LIMIT_S:g} s on "
                    f"{path}. Simplify it, or exempt that file, and restart Knockon."
                )
                return Observation(status="partial", sightings=tuple(sightings), note=note)
        # A file that has just been broken hides its violations, which is no improvement.
        has_unchecked_work = any(change.path in unchecked for change in codebase.changes)
        measures = self._measures(sightings, hold=has_unchecked_work)
        projection = at_this_pace(
            "violations",
            "Violations of the rules",
            self._past.series("violations"),
            value=measures["violations"],
            now=time.time(),
            horizon=f"{_HORIZON_WEEKS} weeks",
            horizon_s=_HORIZON_WEEKS * 7 * 86400,
        )
        return Observation(
            status="complete",
            sightings=tuple(sightings),
            unchecked=frozenset(unchecked),
            measures=tuple(measures.items()),
            projections=(projection,),
        )

    def _measures(self, sightings: list[Sighting], *, hold: bool) -> dict[str, float]:
        by_rule = Counter(sighting.rule for sighting in sightings)
        measures: dict[str, float] = {}
        for rule, name in _MEASURES.items():
            last = self._past.series(name)[-1:] if hold else ()
            measures[name] = max([by_rule[rule], *(point.value for point in last)])
        return {"violations": sum(measures.values())} | measures

    def _touched(self, codebase: Codebase) -> Iterator[Sighting]:
        for change in codebase.changes:
            if self._protected.match_file(change.path):
                how = "changed" if change.before else "added"
                if not change.after:
                    how = "deleted"
                yield Sighting(
                    rule="protected",
                    path=change.path,
                    gist=fingerprint(change.path),
                    subject=change.path,
                    message=f"{change.path} is protected, and was {how}. Take that change back.",
                    severity="high",
                )

    def _licensed(self, codebase: Codebase, packages: Packages) -> Iterator[Sighting]:
        sources = codebase.sources
        environments = Environments(self._project, codebase.interpreter, sources)
        before = Packages(tree_before(sources.tree, codebase.changes), self._codemap)
        old = {each.name for package in before for each in package.declared}
        exempt = packages.names | set(map(canonicalize_name, self._rules.exempt_packages))
        for package in packages:
            installed = environments.of(package.folder).installed
            kept = set(sources.not_ignored(package.files))
            by_name = {each.name: each for each in package.declared if each.path in kept}
            for name, declared in by_name.items():
                if name not in exempt and (fault := self._fault(name, installed.get(name))):
                    is_barred, message = fault
                    yield sources.sighting(
                        declared.path,
                        declared.line,
                        rule="licence" if is_barred else "licence-unclear",
                        message=message,
                        identity=name,
                        severity="high" if is_barred else "medium",
                        # Installing an old requirement only brings its licence to light.
                        advice=not is_barred or name in old,
                    )

    def _fault(self, name: str, installed: Distribution | None) -> tuple[bool, str] | None:
        if installed is None:
            return False, f"{name} is not installed, so its licence could not be checked."
        licences = licences_of(installed)
        verdict = judge(licences, self._rules.allowed_licences, self._rules.denied_licences)
        shown = ", ".join(licences)
        if verdict is LicenceVerdict.BARRED:
            return True, f"{name} is licensed under {shown}, which the rules do not allow."
        if verdict is LicenceVerdict.UNCLEAR:
            said = f"says {shown}, which may be allowed or not"
            if not licences:
                said = "names no known licence"
            return False, f"The metadata of {name} {said}. Have a person check it."
        return None


@dataclass(frozen=True, slots=True)
class Result:
    """What the bans found in one file."""

    sightings: tuple[Sighting, ...] = ()
    is_whole: bool = True
    stuck: str = ""
    """A pattern that ran out of time."""


_CLEAN = Result()


class Bans:
    """The forbidden imports and patterns. A run costs only what differs from the last one."""

    def __init__(self, settings: ComplianceSettings) -> None:
        self._imports = [(ban, _BanPaths(ban)) for ban in settings.forbidden_imports]
        self._patterns = [
            (ban, _BanPaths(ban), _compile(ban)) for ban in settings.forbidden_patterns
        ]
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
            if result.stuck:
                stuck.add(result.stuck)
        self._results = kept
        return results

    def __bool__(self) -> bool:
        return bool(self._imports or self._patterns)

    def _check(
        self, sources: Sources, path: str, package: Sequence[str], stuck: set[str]
    ) -> Result:
        imports = [ban for ban, paths in self._imports if path.endswith(".py") and path in paths]
        patterns = [(ban, compiled) for ban, paths, compiled in self._patterns if path in paths]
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
        return _CLEAN if is_whole and not found else Result(tuple(found), is_whole)


class _BanPaths:
    """The paths to which a ban applies."""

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
    matches = compiled.finditer(text, concurrent=True, timeout=_SEARCH_LIMIT_S)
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
        for use in outline.uses:
            origin = _absolute(use.origin, package)
            if len(origin) < len(banned) and (*origin, *use.attributes)[: len(banned)] == banned:
                lines.add(use.line)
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


class LicenceVerdict(IntEnum):
    """Of a choice of licences the best counts, and of several that all apply, the worst."""

    BARRED = 0
    UNCLEAR = 1
    FINE = 2


def licences_of(distribution: Distribution) -> list[str]:
    """SPDX expressions or families. Classifiers do not say whether several are a choice."""
    title = distribution.licence_text.partition("\n")[0]
    for text in filter(None, (distribution.licence_expression, title)):
        try:
            return [canonicalize_license_expression(text)]
        except InvalidLicenseExpression:
            continue
    if distribution.licence_expression:  # It may be from a newer list than ours.
        return [distribution.licence_expression]
    named = {_name(each.rpartition("::")[2]) for each in distribution.licence_classifiers} - {""}
    parts = re.split(r"\b(?:or|and)\b(?! later)|[/;]|,(?! *v)", title.lower())
    written = set(map(_name, parts)) - {""}
    # The text may say which of a family it is.
    exact = {next((w for w in sorted(written) if _is_in(w, name)), name) for name in named}
    return sorted(exact or written)


def judge(licences: Sequence[str], allowed: Sequence[str], denied: Sequence[str]) -> LicenceVerdict:
    def of_one(name: str) -> LicenceVerdict:
        base = name.partition(" WITH ")[0].removesuffix("+")
        if any(_is_in(base, rule) for rule in denied):
            return LicenceVerdict.BARRED
        if allowed and not any(_is_in(base, rule) for rule in allowed):
            is_vague = any(_is_in(rule, base) for rule in allowed)
            return LicenceVerdict.UNCLEAR if is_vague else LicenceVerdict.BARRED
        is_vague = any(_is_in(rule, base) for rule in denied)
        return LicenceVerdict.UNCLEAR if is_vague else LicenceVerdict.FINE

    def of_choice(tokens: list[str]) -> LicenceVerdict:
        best, worst = LicenceVerdict.BARRED, LicenceVerdict.FINE
        while tokens and (token := tokens.pop()) != ")":
            if token == "OR":
                best, worst = max(best, worst), LicenceVerdict.FINE
            elif token != "AND":
                worst = min(worst, of_choice(tokens) if token == "(" else of_one(token))
        return max(best, worst)

    tokenised = (re.findall(r"[()]|[^\s()]+(?: WITH [^\s()]+)?", each) for each in licences)
    verdicts = {of_choice(tokens[::-1]) for tokens in tokenised}
    return verdicts.pop() if len(verdicts) == 1 else LicenceVerdict.UNCLEAR


def _name(text: str) -> str:
    return next((name for pattern, name in _NAMES if re.search(pattern, text.lower())), "")


def _is_in(licence: str, family: str) -> bool:
    licence, family = licence.lower(), family.lower()
    return fnmatchcase(licence, family) or licence.startswith(f"{family}-")
