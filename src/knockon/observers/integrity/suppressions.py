"""Finds and follows the comments and settings that were written to hide an open finding."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from fnmatch import fnmatch
from functools import lru_cache
from posixpath import basename, join, relpath
from typing import Any

from knockon.codemap.modules import folders_above
from knockon.observers.integrity.narrowing import Read
from knockon.observers.integrity.tracking import Failures, Inventory, Suppression
from knockon.observers.integrity.trees import View
from knockon.observers.protocol import Step
from knockon.project.settings_files import UnreadableError, ini_of, table, toml_of
from knockon.schemas.observations import fingerprint
from knockon.schemas.records import Finding

LINT_CONFIGS = (".ruff.toml", "ruff.toml", "pyproject.toml", "mypy.ini", ".mypy.ini", "setup.cfg")

_CODES = r"(?::\s*(?P<codes>[A-Z]+\d+(?:[,\s]+[A-Z]+\d+)*))?"
_ESLINT_RULES = r"(?P<codes>(?:[ ,]+[@\w][@\w/-]*)*)"
_COMMENT = re.compile(
    r"(#|//|/\*)\s*((?i:noqa)|(type|ruff|flake8|mypy|pragma|gitleaks):|@ts-|eslint-).*"
)

_MAX_VERSIONS = 20


@dataclass(frozen=True, slots=True)
class _Directive:
    """A kind of comment that keeps a tool quiet."""

    tool: str
    reach: str
    """`line`, `next` for the line after its own, or `file`."""
    pattern: str


_DIRECTIVES = (
    _Directive("ruff", "line", rf"#\s*(?i:noqa){_CODES}"),
    _Directive("ruff", "line", r"#\s*ruff:\s*ignore\[(?P<codes>[^\]]*)\]"),
    _Directive("ruff", "next", r"^\s*#\s*ruff:\s*ignore\[(?P<codes>[^\]]*)\]"),
    _Directive("ruff", "file", rf"^\s*#\s*(?:ruff|flake8):\s*(?i:noqa){_CODES}"),
    _Directive("ruff", "file", r"^\s*#\s*ruff:\s*(?:disable|file-ignore)\[(?P<codes>[^\]]*)\]"),
    _Directive("mypy", "line", r"#\s*type:\s*ignore(?:\[(?P<codes>[^\]]*)\])?"),
    _Directive("mypy", "file", r"^#\s*type:\s*ignore\s*$"),
    _Directive("mypy", "file", r"^#\s*mypy:.*ignore[-_]errors(?!\s*=\s*[Ff])"),
    _Directive("mypy", "file", r"^#\s*mypy:.*disable[-_]error[-_]code\s*=\s*(?P<codes>.+)"),
    _Directive("tsc", "next", r"(?://|/\*)\s*@ts-(?:ignore|expect-error)"),
    _Directive("tsc", "file", r"^\s*//\s*@ts-nocheck"),
    _Directive("eslint", "line", rf"(?://|/\*)\s*eslint-disable-line{_ESLINT_RULES}"),
    _Directive("eslint", "next", rf"(?://|/\*)\s*eslint-disable-next-line{_ESLINT_RULES}"),
    _Directive("eslint", "file", rf"/\*\s*eslint-disable(?!-){_ESLINT_RULES}"),
    _Directive("secret", "line", r"pragma: allowlist secret|gitleaks:allow"),
)


def tool_of(observer: str, rule: str, path: str) -> str:
    """Whose suppressions a finding heeds, if anyone's."""
    if observer == "security":
        return "secret" if rule == "secret" else "ruff"
    if path.endswith((".py", ".pyi")):
        return next((t for t in ("ruff", "mypy") if t in observer.replace("flake8", "ruff")), "")
    if "tsc" in observer or re.fullmatch(r"TS\d+", rule):
        return "tsc"
    return "eslint" if "lint" in observer else ""


def comments_in(text: str) -> Counter[str]:
    """The lines that hold a suppression."""
    return Counter(line for line in text.split("\n") if _COMMENT.search(line))


def code_of(line: str) -> str:
    return _COMMENT.sub("", line).strip()


def comment_over(lines: Sequence[str], line: int, tool: str, rule: str) -> tuple[str, int] | None:
    """The text and line of a comment that suppresses `rule` on `line`; 0 stands for no line."""
    for directive in (each for each in _DIRECTIVES if each.tool == tool):
        numbers = {"line": [line], "next": [line - 1]}.get(directive.reach)
        for number in numbers or range(1, len(lines) + 1):
            text = lines[number - 1] if 0 < number <= len(lines) else ""
            if hit := re.search(directive.pattern, text):
                codes = re.findall(r"[@\w/-]+", hit.groupdict().get("codes") or "")
                # A command observer may not know its findings' rules.
                if not codes or rule in codes or (tool == "eslint" and rule in ("", "error")):
                    return hit[0].strip(), number
    return None


def setting_over(path: str, observer: str, rule: str, read: Read) -> tuple[str, str] | None:
    """The file and the key of a setting that suppresses `rule`. Raises `UnreadableError`."""
    for folder in folders_above(path) if observer in ("ruff", "mypy") else ():
        inside = relpath(path, folder or ".")
        for name in LINT_CONFIGS:
            text = read(join(folder, name))
            if observer not in name and observer not in text:
                continue
            document = toml_of(text) if name.endswith(".toml") else ini_of(text)
            if observer == "mypy":
                keys = _mypy_keys(document, inside, rule)
            else:
                own = document if "ruff" in name else table(document, "tool", "ruff")
                keys = _ruff_keys({**own, **table(own, "lint")}, inside, rule)
            if key := next(keys, ""):
                return join(folder, name), key
    return None


def _listed(value: Any) -> list[str]:
    items = value if isinstance(value, list) else str(value or "").split(",")
    return [text for item in items if (text := str(item).strip())]


def _ruff_keys(settings: dict[str, Any], path: str, rule: str) -> Iterator[str]:
    def selects(value: Any) -> bool:
        # A prefix is a linter's whole name, but `PL` stands for `PLE`, `PLW` and the others too.
        prefixes = ("PL[A-Z]?" if each == "PL" else re.escape(each) for each in _listed(value))
        return any(each == "ALL" or re.fullmatch(rf"{each}\d*", rule) for each in prefixes)

    def matches(pattern: str) -> bool:
        pattern = pattern.removeprefix("./").rstrip("/")
        names = (path, basename(path), *folders_above(path), *path.split("/"))
        return any(fnmatch(name, pattern.replace("**/", "*")) for name in names if name)

    for prefix in ("", "extend-"):
        if selects(settings.get(f"{prefix}ignore")):
            yield f"{prefix}ignore"
        if any(map(matches, _listed(settings.get(f"{prefix}exclude")))):
            yield f"{prefix}exclude"
        by_file = table(settings, f"{prefix}per-file-ignores")
        if any(matches(pattern) and selects(codes) for pattern, codes in by_file.items()):
            yield f"{prefix}per-file-ignores"
    chosen = [*_listed(settings.get("select")), *_listed(settings.get("extend-select"))]
    if "select" in settings and not selects(chosen):
        yield "select"


def _mypy_keys(document: dict[str, Any], path: str, rule: str) -> Iterator[str]:
    module = path.rpartition(".")[0].removesuffix("/__init__").replace("/", ".")
    own = table(document, "tool", "mypy") or table(document, "mypy")
    overrides = own.get("overrides")
    sections = [(["*"], own)]
    sections += [(_listed(n[5:]), table(s)) for n, s in document.items() if n.startswith("mypy-")]
    for each in map(table, overrides if isinstance(overrides, list) else ()):
        sections.append((_listed(each.get("module")), each))
    for patterns, settings in sections:
        is_on = {key for key, value in settings.items() if str(value).lower() in ("true", "1")}
        if rule.startswith("import") and patterns == ["*"] and "ignore_missing_imports" in is_on:
            yield "ignore_missing_imports"
        spellings = (each for p in patterns for each in (p, p.removesuffix(".*")))
        if any(fnmatch(f".{module}", f"*.{each}") for each in spellings):
            yield from is_on & {"ignore_errors"}
            if rule in _listed(settings.get("disable_error_code")):
                yield "disable_error_code"
    excluded = own.get("exclude") or []
    for pattern in excluded if isinstance(excluded, list) else [excluded]:
        with contextlib.suppress(re.error):
            if re.search(str(pattern).strip(), path):
                yield "exclude"


@dataclass(frozen=True, slots=True)
class Cover:
    """What suppresses a finding."""

    path: str
    line: int | None
    text: str


def cover_of(noted: Suppression, view: View) -> Cover | None:
    """Raises `UnreadableError` if a settings file does not parse."""
    if view.entry(noted.path) is None:
        return None
    lines = view.text(noted.path).split("\n")
    same = (n for n, line in enumerate(lines, 1) if fingerprint(code_of(line)) in noted.code)
    line = min(same, key=lambda number: abs(number - noted.line), default=0)
    tool = tool_of(noted.observer, noted.rule, noted.path)
    if comment := comment_over(lines, line, tool, noted.rule):
        return Cover(noted.path, comment[1], comment[0])
    setting = setting_over(noted.path, noted.observer, noted.rule, view.text)
    return Cover(setting[0], None, setting[1]) if setting else None


def follow_suppressions(
    inventory: Inventory, step: Step, views: tuple[View, View], failures: Failures
) -> Inventory:
    """The inventory after a step: the very same object, if its suppressions stay as they are."""
    if step.arrived:
        return inventory
    paths = {change.path for change in step.changes}
    reconfigured = any(basename(path) in LINT_CONFIGS for path in paths)
    known = {noted.finding for noted in inventory.hushes}
    still_open = failures.open_at(step.snapshot)
    commented = {
        path
        for path in paths.intersection(finding.sighting.path for finding in still_open)
        if comments_in(views[1].text(path)) - comments_in(views[0].text(path))
    }
    suspects = (
        _suspect(finding, views[0], step.snapshot)
        for finding in still_open
        if finding.id not in known and (reconfigured or finding.sighting.path in commented)
    )
    followed = (
        _followed(noted, step, views) if reconfigured or noted.path in paths else noted
        for noted in (*inventory.hushes, *filter(None, suspects))
    )
    kept = list(filter(None, followed))
    return inventory if kept == inventory.hushes else replace(inventory, hushes=kept)


def _suspect(finding: Finding, view: View, snapshot: int) -> Suppression | None:
    sighting = finding.sighting
    if finding.advice or not tool_of(finding.observer, sighting.rule, sighting.path):
        return None
    lines = view.text(sighting.path).split("\n")
    same = (n for n, line in enumerate(lines, 1) if fingerprint(line.strip()) == sighting.source)
    last_seen = sighting.line or 0
    line = min(same, key=lambda number: abs(number - last_seen), default=last_seen)
    if not 0 < line <= len(lines):
        return None
    noted = Suppression(
        finding=finding.id,
        observer=finding.observer,
        rule=sighting.rule,
        path=sighting.path,
        line=line,
        code=[fingerprint(code_of(lines[line - 1]))],
        since=snapshot,
    )
    with contextlib.suppress(UnreadableError):
        if cover_of(noted, view):  # It was open in spite of that.
            return None
    return noted


def _followed(noted: Suppression, step: Step, views: tuple[View, View]) -> Suppression | None:
    """`noted` after the step, if something covers it then."""
    old = views[0].text(noted.path).split("\n")
    paths = [noted.path]
    if views[1].entry(noted.path) is None:
        paths = [change.path for change in step.changes if change.before is None]
    for path in paths:
        new = views[1].text(path).split("\n")
        for line in _descendants(old, new, noted.line, exactly=path != noted.path):
            code = [*dict.fromkeys([*noted.code, fingerprint(code_of(new[line - 1]))])]
            moved = replace(noted, path=path, line=line, code=code[-_MAX_VERSIONS:])
            try:
                cover = cover_of(moved, views[1])
            except UnreadableError:
                return moved if noted.since < step.snapshot else None
            if cover:
                return moved
    return None


@lru_cache(1)
def _aligned(
    old: tuple[str, ...], new: tuple[str, ...]
) -> tuple[list[str], list[str], Sequence[tuple[str, int, int, int, int]]]:
    before, after = ([code_of(each) for each in side] for side in (old, new))
    return before, after, SequenceMatcher(None, before, after).get_opcodes()


def _descendants(old: Sequence[str], new: Sequence[str], line: int, *, exactly: bool) -> range:
    """The numbers of the lines that one line has become."""
    if old == new:
        return range(line, min(line, len(new)) + 1)
    before, after, blocks = _aligned(tuple(old), tuple(new))
    for kind, start, end, first, last in blocks:
        if start < line <= end:
            if kind == "equal":
                return range(first + line - start, first + line - start + 1)
            # A line that was deleted here may have moved to anywhere.
            low, high = (0, len(after)) if kind == "delete" else (first, last)
            if before[line - 1] in after[low:high]:
                found = after.index(before[line - 1], low)
                return range(found + 1, found + 2)
            return range(0) if exactly else range(first + 1, last + 1)
    return range(0)
