"""Takes secrets out of text before it is logged or shown."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

MARK = "[redacted]"

_SECRET_WORD = (
    r"(?:secret|token|passw(?:or)?d|passphrase|credentials?|(?:api|access|private)[_-]?key)"
)
_SECRET_NAME = re.compile(rf"{_SECRET_WORD}|(?:^|_)(?:key|pass|auth|dsn)$", re.IGNORECASE)
_NAME = rf"{_SECRET_WORD}(?:[_-][\w-]{{0,30}})?"
_SHAPES = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----.*?(?:-----END [A-Z ]{0,50}-----|\Z)"
    r"|(?<![A-Za-z0-9])(?:(?:AKIA|ASIA)[A-Z0-9]{16}|gh[pousr]_\w{20,}|github_pat_\w{20,}"
    r"|glpat-[\w-]{16,}|xox[abeprs]-[\w-]{10,}|sk-[\w-]{20,}|[sr]k_(?:live|test)_\w{10,}"
    r"|AIza[\w-]{30,}|pypi-[\w-]{40,}|(?:npm|hf)_[A-Za-z0-9]{30,}"
    r"|eyJ[\w-]{8,2000}\.eyJ[\w-]{8,}\.[\w-]*)",
    re.DOTALL,
)
# In each of these, group 1 stays and the rest of the match is the secret.
_PLACES = tuple(
    re.compile(pattern)
    for pattern in (
        r"(://[^\s/:@]{0,100}:)[^\s/]{1,200}(?=@)",
        r"(?i)(authorization\\?[\"']?\s?[:=]\s?\\?[\"']?(?:bearer|basic|token) )[^\s\"'\\]+",
        r"(\bBearer )[\w.~+/=-]{16,}",
        r"(\bcurl\b[^\n|;]{0,300}? (?:-u|--user) ?[\"']?[^\s:]{1,100}:)[^\s\"']+",
        r"(\bmysql\w{0,8} [^\n|;]{0,200}?(?<= )-p)[^\s\"']+",
        rf"(?i)({_NAME}\\?[\"']?\s?[:=]\s?\\?[\"'])[^\n\"'\\$]{{4,}}(?=\\?[\"'])",
        rf"(?i)(--[\w-]{{0,30}}{_SECRET_WORD}[= ][\"']?)[^\s\"'$-][^\s\"']*",
        rf"((?:{_NAME.upper().replace('W-', 'w-')}|_KEY|_PASS)=)[^\s\"'$;&|()]+",
        # In code, `token=token` and `password: str` are no secrets; one with a digit may be.
        rf"(?i)({_NAME}(?:=|: ))(?=[\w+/=@!#%^*-]{{0,200}}\d)[\w+/=@!#%^*-]{{6,}}(?![\w(.\[])",
    )
)
_TEXT_FIELDS = frozenset(
    {"input", "intent", "output", "subject", "message", "detail", "mechanism", "note", "text"}
    | {"tool", "repository", "model", "diff", "accepted"}
)


class Redactor:
    """Knows secrets by their shape, by their place, and by the values that it was taught."""

    def __init__(self) -> None:
        self._values: tuple[str, ...] = ()

    def learn(self, variables: Mapping[str, str] | Iterable[tuple[str, str]]) -> None:
        """Hide, wherever they turn up, the values of those variables that are named as secrets."""
        values = {
            value
            for name, value in dict(variables).items()
            if _SECRET_NAME.search(name) and len(value) >= 8 and not value.startswith("/")
        }
        self._values = tuple(sorted(values.union(self._values), key=len, reverse=True))

    def text(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, MARK)
        text = _SHAPES.sub(MARK, text)
        for place in _PLACES:
            text = place.sub(rf"\1{MARK}", text)
        return text

    def summary(self, text: str, limit: int) -> str:
        """At most `limit` characters. Cutting comes last, so that no half of a secret is left."""
        clean = self.text(text[: limit + 4000])
        return clean if len(clean) <= limit else clean[: limit - 1] + "…"

    def document(self, value: Any) -> Any:
        """Redact a record's free text. Paths, hashes and ids have to stay exact."""
        if isinstance(value, dict):
            return {
                key: self.text(item)
                if key in _TEXT_FIELDS and item and isinstance(item, str)
                else self.document(item)
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.document(item) for item in value]
        return value


def dotenv_variables(content: bytes) -> list[tuple[str, str]]:
    assignment = r"^\s*(?:export\s+)?(\w+)\s*=\s*[\"']?(.*?)[\"']?(?:\s+#.*)?\s*$"
    return re.findall(assignment, content.decode("utf-8-sig", "replace"), re.MULTILINE)
