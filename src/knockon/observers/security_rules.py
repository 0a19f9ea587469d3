"""Which of ruff's security rules are run, and how much each report is trusted. Pure."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

CERTAIN, LIKELY, DOUBTFUL = 3, 2, 1

RULES: dict[str, tuple[int, str]] = {
    "S102": (CERTAIN, "`exec` runs whatever text reaches it. Call the code directly."),
    "S307": (CERTAIN, "`eval` runs whatever text reaches it. Use `ast.literal_eval` or `json`."),
    "S506": (CERTAIN, "This YAML loader can run code. Use `yaml.safe_load`."),
    "S501": (CERTAIN, "Certificates are not verified. Drop `verify=False`, or name a CA bundle."),
    "S323": (CERTAIN, "Certificates are not verified. Use `ssl.create_default_context`."),
    "S502": (CERTAIN, ""),
    "S602": (CERTAIN, "A shell runs a built string. Pass a list, without `shell=True`."),
    "S605": (CERTAIN, "A shell runs a built string. Use `subprocess.run` with a list."),
    "S608": (CERTAIN, "SQL is built from strings. Pass the values as parameters."),
    **dict.fromkeys(["S103", "S201", "S202", "S301", "S302", "S304", "S305", "S306"], (LIKELY, "")),
    **dict.fromkeys(["S503", "S505", "S507", "S604", "S609", "S610", "S611", "S612"], (LIKELY, "")),
    **dict.fromkeys(["S104", "S113", "S303", "S308", "S312", "S314", "S321"], (DOUBTFUL, "")),
    **dict.fromkeys(["S324", "S701", "S704"], (DOUBTFUL, "")),
}
# Parameters cannot stand for these, so safe SQL is built from them too.
_SQL_PARTS = re.compile(
    r"table|col(umn|s\b)|field|schema|holder|marks|clause|where|cond|order|sql|quot|escap|['\"]\?"
    r"|%s",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Diagnostic:
    code: str
    line: int
    message: str
    score: int = DOUBTFUL


def judged(diagnostic: Diagnostic, module: ast.Module | None) -> Diagnostic:
    """With its score, which is lower where no outside value seems to reach the call."""
    code, line = diagnostic.code, diagnostic.line
    score, remedy = RULES[code]
    here = [
        node
        for node in (ast.walk(module) if module and score == CERTAIN else ())
        if isinstance(node, ast.expr) and node.lineno <= line <= (node.end_lineno or 0)
    ]
    if code == "S608":
        built = (
            n for n in here if n.lineno == line and re.search(r"(?i)\b(from|set|into)\b", _text(n))
        )
        parts = [part for node in built for part in _inserted(node)]
        if all(_is_fixed(part) or _SQL_PARTS.search(_text(part)) for part in parts):
            score = DOUBTFUL
    elif code in ("S102", "S307", "S602", "S605"):
        calls = [n for n in here if isinstance(n, ast.Call) and n.args and _is_sink(n)]
        if calls and all(_is_fixed(call.args[0]) for call in calls):
            score = DOUBTFUL
    elif code == "S506" and any(re.search(r"Loader=(?!yaml\.)\w*Safe", _text(n)) for n in here):
        score = DOUBTFUL
    return Diagnostic(code, line, (score == CERTAIN and remedy) or diagnostic.message, score)


def _is_sink(call: ast.Call) -> bool:
    named = re.search(r"\b(eval|exec|system|popen|getoutput|getstatusoutput)$", _text(call.func))
    return bool(named) or any(keyword.arg == "shell" for keyword in call.keywords)


def _inserted(node: ast.expr) -> Iterator[ast.expr]:
    """The values that a string is built from; nothing if it is not built."""
    match node:
        case ast.JoinedStr(values):
            yield from (each.value for each in values if isinstance(each, ast.FormattedValue))
        case ast.BinOp(left, ast.Add() | ast.Mod(), right):
            for side in (left, *(right.elts if isinstance(right, ast.Tuple) else [right])):
                if not isinstance(side, ast.Constant):
                    yield from [*_inserted(side)] or [side]
        case ast.Call(ast.Attribute(ast.Constant(), "format"), args, keywords):
            yield from (*args, *(keyword.value for keyword in keywords))


def _is_fixed(node: ast.expr) -> bool:
    """Whether it is made only of literals, constants, numbers and quoted values."""
    match node:
        case ast.Constant():
            return True
        case ast.Name(name) | ast.Attribute(_, name):
            return name.isupper()
        case ast.Call(func) if re.search(r"(quote|shlex\.join|^int|^len)$", _text(func)):
            return True
    parts = list(_inserted(node))
    return all(map(_is_fixed, parts)) and (
        bool(parts) or isinstance(node, ast.JoinedStr | ast.BinOp)
    )


def _text(node: ast.expr) -> str:
    try:
        return ast.unparse(node)
    except (ValueError, RecursionError):
        return ""
