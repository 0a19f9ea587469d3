"""The comments and settings that keep a linter or a type checker quiet. Pure."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from posixpath import basename, join, relpath
from typing import Any

from knockon.codemap.modules import folders_above
from knockon.observers.integrity.narrowing_configs import Read, ini_of, table, toml_of

LINT_CONFIGS = (".ruff.toml", "ruff.toml", "pyproject.toml", "mypy.ini", ".mypy.ini", "setup.cfg")

_CODES = r"(?::\s*(?P<codes>[A-Z]+\d+(?:[,\s]+[A-Z]+\d+)*))?"
_ESLINT_RULES = r"(?P<codes>(?:[ ,]+[@\w][@\w/-]*)*)"
_COMMENT = re.compile(
    r"(#|//|/\*)\s*((?i:noqa)|(type|ruff|flake8|mypy|pragma|gitleaks):|@ts-|eslint-).*"
)


@dataclass(frozen=True, slots=True)
class _Directive:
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
            if 0 < number <= len(lines) and (
                hit := re.search(directive.pattern, lines[number - 1])
            ):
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
        return any(
            each == "ALL" or re.fullmatch(rf"{re.escape(each)}{'[A-Z]?' * (each == 'PL')}\d*", rule)
            for each in _listed(value)
        )

    def matches(pattern: str) -> bool:
        pattern = pattern.removeprefix("./").rstrip("/")
        names = (path, basename(path), *folders_above(path), *path.split("/"))
        return any(fnmatch(name, pattern.replace("**/", "*")) for name in names if name)

    for prefix in ("", "extend-"):
        if selects(settings.get(key := f"{prefix}ignore")):
            yield key
        if any(map(matches, _listed(settings.get(key := f"{prefix}exclude")))):
            yield key
        by_file = table(settings, key := f"{prefix}per-file-ignores")
        if any(matches(pattern) and selects(codes) for pattern, codes in by_file.items()):
            yield key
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
    excluded = own.get("exclude")
    for pattern in excluded if isinstance(excluded, list) else [excluded] if excluded else ():
        try:
            if re.search(str(pattern).strip(), path):
                yield "exclude"
        except re.error:
            continue
