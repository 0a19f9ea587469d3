"""Syntax checks for JSON, TOML and YAML."""

import json
import re
from dataclasses import dataclass
from posixpath import basename

import yaml

from knockon.schemas.toml import TooDeepError, read_toml

MAX_DEPTH = 200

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
class Fault:
    message: str
    line: int | None = None


UNCHECKED = Fault("unchecked")
"""The verdict on a file that is too large or too deep, or that is a template."""


def dialect(path: str) -> str:
    """All that the verdict on some content depends on, besides that content."""
    suffix = basename(path).rpartition(".")[2]
    if suffix == "json" and _COMMENTED_JSON.search(path):
        return "jsonc"
    return "yaml" if suffix == "yml" else suffix


def check(content: bytes, language: str) -> Fault | None:
    try:
        encoding = "utf-8-sig" if language == "toml" else json.detect_encoding(content)
        text = content.decode(encoding)
        fault = _check(text, language)
        if fault and _TEMPLATE_LOGIC.search(text):
            return UNCHECKED
        if fault and _PLACEHOLDER.search(text):
            return _check(_PLACEHOLDER.sub("1", text), language)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        return Fault(f"not valid {error.encoding}: {error.reason}", line)
    except (TooDeepError, RecursionError, MemoryError):
        return UNCHECKED
    return fault


def _check(text: str, language: str) -> Fault | None:
    if language == "jsonc":
        text = _TRAILING_COMMA.sub(_blank, _COMMENT.sub(_blank, text))
        return _json(text) if text.strip() else None
    return {"json": _json, "toml": _toml, "yaml": _yaml}[language](text)


def _blank(match: re.Match[str]) -> str:
    return match[0] if match.lastindex else " " + "\n" * match[0].count("\n")


def _json(text: str) -> Fault | None:
    try:
        # Python refuses to convert very long integers, which JSON allows.
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        lines = text.strip().split("\n")
        one_record_a_line = error.msg == "Extra data" and len(lines) > 1
        if one_record_a_line and not any(_json(line) for line in lines if line.strip()):
            return None
        return Fault(error.msg.removesuffix(" at"), error.lineno)
    return None


def _toml(text: str) -> Fault | None:
    try:
        read_toml(text)
    except TooDeepError:
        raise
    except ValueError as error:
        message, _, position = str(error).partition(" (at ")
        line = re.match(r"line (\d+)", position)
        return Fault(message, int(line[1]) if line else text.rstrip().count("\n") + 1)
    return None


def _yaml(text: str) -> Fault | None:
    """Only parses, so that no tag needs a meaning and no alias is expanded."""
    depth = 0
    anchors: set[str | None] = set()
    try:
        for event in yaml.parse(text, Loader=_YAML_LOADER):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                return UNCHECKED
            if isinstance(event, yaml.AliasEvent) and event.anchor not in anchors:
                line = event.start_mark.line + 1 if event.start_mark else None
                return Fault(f"found undefined alias {event.anchor!r}", line)
            if isinstance(event, yaml.NodeEvent):
                anchors.add(event.anchor)
    except yaml.MarkedYAMLError as error:
        if "flow level" in (error.context or ""):
            return UNCHECKED
        message = ", ".join(filter(None, [error.context, error.problem]))
        last_line = text.rstrip().count("\n")
        mark = error.problem_mark
        return Fault(message, min(mark.line, last_line) + 1 if mark else None)
    except yaml.YAMLError as error:
        return Fault(str(error).partition("\n")[0])
    return None
