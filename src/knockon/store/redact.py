"""Takes secrets out of text before it is logged or shown."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

MARK = "[redacted]"

_LONGEST_SECRET = 2000
_KEPT_CHARS = 1000
_SHORTEST_END = 6
_SHORTENED = re.compile(r"(?<![^\s'\"])(?P<head>[^\s'\"]{0,300}?)\.\.\.(?P<tail>[^\s'\"]{0,300})")
_SCALARS = (str, int, float)

SECRET_WORD = (
    r"(?:secret|token|passw(?:or)?d|passphrase|credentials?|(?:api|access|private)[_-]?key)"
)
_SECRET_NAME = re.compile(rf"{SECRET_WORD}|(?:^|_)(?:key|pass|pat|auth|dsn)$", re.IGNORECASE)
# Hiding one of these wherever it turns up would garble messages and test ids, and protect nothing.
PLACEHOLDERS = frozenset(
    {"password", "postgres", "postgresql", "changeme", "localhost", "development", "production"}
    | {"database", "disabled", "required", "optional", "insecure", "placeholder", "redacted"}
)
_NAME = rf"{SECRET_WORD}(?:[_-][\w-]{{0,30}})?"
SHAPES = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----.*?(?:-----END [A-Z ]{0,50}-----|\Z)"
    r"|(?<![A-Za-z0-9])(?:(?:AKIA|ASIA)[A-Z0-9]{16}|gh[pousr]_\w{20,}|github_pat_\w{20,}"
    r"|glpat-[\w-]{16,}|xox[abeprs]-[\w-]{10,}|sk-[\w-]{20,}|[sr]k_(?:live|test)_\w{10,}"
    r"|AIza[\w-]{30,}|pypi-[\w-]{40,}|(?:npm|hf)_[A-Za-z0-9]{30,}"
    r"|(?<![_-])eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]*)",
    re.DOTALL,
)
# In each of these, group 1 stays and the rest of the match is the secret.
_PLACES = tuple(
    re.compile(pattern)
    for pattern in (
        r"(://[^\s/:@]{0,100}:)[^\s/]{1,200}(?=@)",
        r"(https?://)[\w-]{16,200}(?=@)",
        r"(?i)(authorization\\?[\"']?\s?[:=]\s?\\?[\"']?(?:bearer|basic|token) )[^\s\"'\\]+",
        r"(\bBearer )[\w.~+/=-]{16,}",
        r"(\bcurl\b[^\n|;]{0,300}? (?:-u|--user) ?[\"']?[^\s:]{1,100}:)[^\s\"']+",
        r"(\bmysql\w{0,8} [^\n|;]{0,200}?(?<= )-p)[^\s\"']+",
        rf"(?i)({_NAME}\\?[\"']?\s?[:=]\s?\\?[\"'])[^\n\"'\\$]{{4,}}(?=\\?[\"'])",
        rf"(?i)((?<![\w-])--[\w-]{{0,30}}{SECRET_WORD}[= ][\"']?)[^\s\"'$-][^\s\"']*",
        rf"((?:{_NAME.upper().replace('W-', 'w-')}|_KEY|_PASS)=)[^\s\"'$;&|()]+",
        # In code, `token=token` and `password: str` are no secrets; one with a digit may be.
        rf"(?i)({_NAME}(?:=|: ))(?=[\w+/=@!#%^*-]{{0,200}}\d)[\w+/=@!#%^*-]{{6,}}(?![\w(.\[])",
    )
)
_ASSIGNMENT = re.compile(r"""\s*+(?:export\s++)?(\w++)\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|(.*))""")
_SETTING = re.compile(
    r"""(?<![\w-])([\w-]++)["']?(?:\s*+[:=]\s*+|(?<=password) ++)["']?([^\s"',]++)"""
)
_PGPASS = re.compile(r"^[^:\n]++:[\d*]++:[^:\n]++:[^:\n]++:(\S++)", re.MULTILINE)
_TEXT_FIELDS = frozenset(
    {"input", "intent", "output", "subject", "message", "detail", "mechanism", "note", "text"}
    | {"tool", "repository", "model", "diff", "accepted", "unprotected", "reason"}
    | {"goal", "run", "done_when", "hazard", "acceptance", "invariants", "risks"}
    | {"task", "faults", "answers", "warnings", "remarks", "agent"}
)


class Redactor:
    """Knows secrets by their shape, by their place, and by the values that it was taught."""

    def __init__(self) -> None:
        self._values: tuple[str, ...] = ()
        # Each of a call's events repeats its tool, its reasons and its repository.
        self._patterns_out = lru_cache(256)(_without_patterns)

    def learn(self, variables: Mapping[str, str] | Iterable[tuple[str, str]]) -> None:
        """Hide, wherever they turn up, the values of those variables that are named as secrets."""
        values = {
            value
            for name, value in (variables.items() if isinstance(variables, Mapping) else variables)
            if _SECRET_NAME.search(name)
            and len(value) >= 8
            and not value.startswith(("/", "$"))
            and value.lower() not in PLACEHOLDERS
        }
        self._values = tuple(sorted(values.union(self._values), key=len, reverse=True))

    def text(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, MARK)
        if self._values and "..." in text:
            text = _SHORTENED.sub(self._without_ends, text)
        return (self._patterns_out if len(text) <= _KEPT_CHARS else _without_patterns)(text)

    def _without_ends(self, found: re.Match[str]) -> str:
        """Test runners shorten a long value to its two ends."""
        head, tail = found["head"], found["tail"]
        starts = (head[n:] for n in range(len(head) - _SHORTEST_END + 1))
        ends = (tail[:n] for n in range(len(tail), _SHORTEST_END - 1, -1))
        start = next((s for s in starts if any(v.startswith(s) for v in self._values)), "")
        end = next((e for e in ends if any(v.endswith(e) for v in self._values)), "")
        if not (start or end):
            return found[0]
        return f"{head.removesuffix(start)}{MARK}{tail.removeprefix(end)}"

    def summary(self, text: str, limit: int) -> str:
        """At most `limit` characters. Cutting comes last, so that no half of a secret is left."""
        window = limit + 2 * _LONGEST_SECRET
        clean = self.text(text[:window])
        while len(text) > window and len(clean) < limit + _LONGEST_SECRET:
            window *= 4  # It shrank so much that the window's edge would show.
            clean = self.text(text[:window])
        return clean if len(clean) <= limit else clean[: limit - 1] + "…"

    def document(self, value: Any, is_text: bool = False) -> Any:
        """Redact a record's free text. Paths, hashes and ids have to stay exact."""
        if isinstance(value, dict):
            return {
                key: self.document(item, key in _TEXT_FIELDS)
                if item and (key in _TEXT_FIELDS or not isinstance(item, _SCALARS))
                else item
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.document(item, is_text) for item in value]
        return self.text(value) if is_text and value and isinstance(value, str) else value


def _without_patterns(text: str) -> str:
    text = SHAPES.sub(MARK, text)
    for place in _PLACES:
        text = place.sub(rf"\1{MARK}", text)
    return text


def is_credential(name: str, value: str) -> bool:
    """Whether a variable is named or shaped like one. A switch or a count is none."""
    is_setting = value.lower() in ("", "true", "false", "yes", "no") or value.isdigit()
    if _SECRET_NAME.search(name) and not (is_setting and len(value) < 6):
        return True
    return bool(SHAPES.search(value) or any(place.search(value) for place in _PLACES[:2]))


def is_dotenv(path: str) -> bool:
    """Whether the file holds real settings, as `.env.local` does and `.env.example` does not."""
    name = path.rpartition("/")[2]
    named = name in (".env", ".envrc") or name.startswith(".env.") or name.endswith(".env")
    return named and not name.endswith((".example", ".sample", ".template", ".dist"))


def without_value(line: str) -> str:
    """A line of a dotenv file with no more than its variable's name left."""
    if found := _ASSIGNMENT.match(line):
        return f"{found[1]}={MARK}" if any(found.groups()[1:]) else line
    return MARK if line.strip() else line


def secret_file_values(content: bytes) -> list[tuple[str, str]]:
    """The names and values in a file of credentials: TOML, JSON, INI, `.npmrc` or `.netrc`."""
    text = content.decode("utf-8-sig", "replace")
    passwords = [("password", found) for found in _PGPASS.findall(text)]
    return [*_SETTING.findall(text), *passwords]


def dotenv_variables(content: bytes) -> list[tuple[str, str]]:
    variables = []
    for line in content.decode("utf-8-sig", "replace").splitlines():
        if found := _ASSIGNMENT.match(line):
            name, double, single, bare = found.groups("")
            variables.append((name, double or single or bare.partition(" #")[0].strip()))
    return variables
