"""Tells real secrets in text from placeholders and examples. Pure."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from knockon.schemas.observations import fingerprint
from knockon.store.redact import PLACEHOLDERS, SECRET_WORD, SHAPES

_MAX_PER_FILE = 100
_WORD = re.compile(SECRET_WORD)
_ASSIGNED = re.compile(
    r"""(?i:[_-]?(?:access[_-]?)?key)?["']?\]?(?:: ?str)?[ \t]*[:=][ \t]*(["']?)"""
    r"""([\w+/=@!#%^*~-]{10,200})\1(?![\w(.\[])"""
)
_IN_URL = re.compile(r"://[^\s/:@]{0,100}:([^\s/@]{8,200})@([\w.-]+)")
_NO_REAL_HOST = re.compile(r"^[^.]*$|^127\.|^0\.|example|\.(test|invalid|local|localhost)$")
_MADE_UP = re.compile(
    r"example|sample|dummy|fake|placeholder|change.?me|redacted|insecure|your[_-]|[_-]here"
    r"|not.?a?.?real|[_-]test[_-]|^test|xxxx|[<>{}$]|%[s(]",
    re.IGNORECASE,
)
_ALLOWED = re.compile(r"pragma: allowlist secret|gitleaks:allow")
_KEY_BODY = re.compile(r"[A-Za-z0-9+/]{60,}")


@dataclass(frozen=True, slots=True)
class Secret:
    """It holds no part of the secret itself."""

    line: int
    kind: str
    identity: str
    certain: bool
    usual_in_tests: bool = True
    """Tests often have a throwaway one of this kind."""


def secrets_in(text: str) -> tuple[Secret, ...]:
    """At most one for each line."""
    found: dict[int, Secret] = {}
    for start, value, kind, certain in _candidates(text):
        line = text.count("\n", 0, start) + 1
        if line not in found and not _ALLOWED.search(text[start : start + 2000].partition("\n")[0]):
            found[line] = Secret(line, kind, fingerprint(value), certain, kind != "An access token")
        if len(found) == _MAX_PER_FILE:
            break
    return tuple(found[line] for line in sorted(found))


def _candidates(text: str) -> Iterator[tuple[int, str, str, bool]]:
    position = 0
    while match := SHAPES.search(text, position):
        value, position = match[0], match.end()
        if value.startswith("-----"):
            # Code that only names the header has no end to it, and the match takes all the rest.
            position = match.start() + 1
            if (body := _KEY_BODY.search(value[:300])) and _is_random(body[0], 3):
                yield match.start(), "".join(_KEY_BODY.findall(value)[:3]), "A private key", True
        elif value.startswith("eyJ"):
            if len(value.rpartition(".")[2]) >= 20:
                yield match.start(), value, "A signed web token", False
        elif not _MADE_UP.search(value) and _is_random(value[4:], 3) and _is_token(text, match):
            yield match.start(), value, "An access token", True
    for match in _IN_URL.finditer(text):
        if not _NO_REAL_HOST.search(match[2]) and _may_be_password(match[1]):
            yield match.start(), match[1], "A password in a URL", _is_long_and_random(match[1])
    lowered = text.lower() if text.isascii() else text.encode("ascii", "replace").lower().decode()
    for word in _WORD.finditer(lowered):
        if (match := _ASSIGNED.match(text, word.end())) and _may_be_password(match[2]):
            is_random = _is_long_and_random(match[2])
            if match[1] or is_random:  # Without quotes, it may be a name in code.
                yield word.start(), match[2], "A password or key", is_random


def _is_token(text: str, match: re.Match[str]) -> bool:
    """False for words with hyphens, and for a chance likeness inside encoded data."""
    value = match[0]
    if value.startswith(("AKIA", "ASIA")):
        return not re.match(r"[A-Za-z0-9+]", text[match.end() : match.end() + 1])
    return any(len(part) >= 12 and not _is_words(part) for part in re.split("[_-]", value))


def _may_be_password(value: str) -> bool:
    lowered = value.lower()
    return (
        not (_MADE_UP.search(value) or _WORD.search(lowered))
        and not any(word in lowered for word in PLACEHOLDERS)
        and not value.startswith(("/", "~", "#"))
        and bool(re.search(r"\d", value) and re.search("[a-z]", lowered))
        and not re.fullmatch(r"(?:[a-z]+\d{0,3}[_/-])+[a-z]*\d{0,3}", lowered)
        and _is_random(value, 2.8)
    )


def _is_long_and_random(value: str) -> bool:
    return len(value) >= 20 and _is_random(value, 3.3) and not _is_words(value)


def _is_words(value: str) -> bool:
    in_words = sum(map(len, re.findall(r"[A-Z]?[a-z]{3,}", value)))
    return in_words > 0.8 * len(value)


def _is_random(value: str, least_bits: float) -> bool:
    """Whether its characters vary enough, and do not mostly count upwards."""
    shares = (count / len(value) for count in Counter(value).values())
    counting = sum(ord(b) - ord(a) == 1 for a, b in pairwise(value))
    return -sum(p * math.log2(p) for p in shares) >= least_bits and counting < len(value) / 2
