"""Takes secrets out of text before it is logged or shown."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from knockon.store.known_secrets import CUT, KnownSecrets
from knockon.text import clip

Variables = Mapping[str, str] | Iterable[tuple[str, str]]
MARK = "[redacted]"

_LONGEST_SECRET = 2000
_KEPT_CHARS = 1000
_SCALARS = (str, int, float)

SECRET_WORD = (
    r"(?:secret|token|passw(?:or)?d|passphrase|credentials?|(?:api|access|private)[_-]?key)"
)
_SECRET_NAME = re.compile(
    rf"{SECRET_WORD}|(?:^|[_-])(?:key|pass|pat|auth|dsn|pw|psk|creds?|jwt|bearer|cookie|salt"
    r"|pepper|authorization|webhook(?:_url)?|conn(?:ection)?_?str(?:ing)?)(?:_?\d+)?$"
    r"|[_-]pwd$|(?:^|_)pat_|(?:ssh|db|smtp)pass$",
    re.IGNORECASE,
)
# As in `TOKEN_URL` and `SECRET_KEY_FILE`.
_ABOUT_A_SECRET = re.compile(
    rf"(?i){SECRET_WORD}(?:_key)?_(?:file|path|dir|name|type)$"
    r"|token_(?:ur[il]|endpoint)$|cache_key$"
)
# Hiding one of these wherever it turns up would garble messages and test ids, and protect nothing.
PLACEHOLDERS = frozenset(
    {"password", "postgres", "postgresql", "changeme", "localhost", "development", "production"}
    | {"database", "disabled", "required", "optional", "insecure", "placeholder", "redacted"}
)
# The look at the first letter only saves time.
_NAME = rf"(?=[stpca]){SECRET_WORD}(?:[_-][\w-]{{0,30}})?"
KEY_HEADER = r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----"
SHAPES = re.compile(
    rf"{KEY_HEADER}.*?(?:-----END [A-Z ]{{0,50}}-----|\Z)"
    r"|(?=[Agxsrpnhe])(?<![A-Za-z0-9])(?:(?:AKIA|ASIA)[A-Z0-9]{16}|gh[pousr]_\w{20,}|github_pat_\w{20,}"
    r"|glpat-[\w-]{16,}|xox[abeprs]-[\w-]{10,}|[sr]k_(?:live|test)_\w{10,}"
    r"|sk-(?=[\w-]{0,200}?(?:[A-Z\d]|[a-z]{16}))[\w-]{20,}"
    r"|AIza[\w-]{30,}|pypi-[\w-]{40,}|(?:npm|hf)_[A-Za-z0-9]{30,}"
    r"|(?<![_-])eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]*)",
    re.DOTALL,
)
_SHORTENED_TOKEN = re.compile(
    r"(?=[Agxsre])(?<![\w-])"
    r"(?:AKIA|ASIA|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|sk-|[sr]k_live_|AIza|eyJ)"
    rf"(?:[\w-]{{0,100}}+{CUT}[\w-]{{4,}}|[\w-]{{4,100}}+{CUT})(?:{CUT}?[\w-]++){{0,3}}"
)
_END_OF_KEY = re.compile(
    r"(?<![\w+/=])(?:[A-Za-z0-9+/=]{1,76}+(?:\r?\n|\\n)){1,100}+"
    r"(?=-----END [A-Z ]{0,30}PRIVATE KEY)"
)
_URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,100}:)([^\s/]{1,200})(?=@)")
_URL_TOKEN = re.compile(r"(https?://)([\w-]{16,200})(?=@)")
_WORD_STEMS = ("secret", "token", "pass", "credential", "key")
# Each pattern is tried only on text that holds one of its words, in whatever case.
# Group 1 stays, and the rest of the match is the secret.
_CONTEXTS = tuple(
    (words, re.compile(pattern))
    for words, pattern in (
        (("://",), _URL_PASSWORD),
        (("://",), _URL_TOKEN),
        (
            ("authorization",),
            r"(?i)(authorization\\?[\"']?\s?[:=]\s?\\?[\"']?(?:bearer|basic|token) )[^\s\"'\\]+",
        ),
        (("bearer ",), r"(\bBearer )[\w.~+/=-]{16,}"),
        (("curl",), r"(\bcurl\b[^\n|;]{0,300}? (?:-u|--user) ?[\"']?[^\s:]{1,100}:)[^\s\"']+"),
        (("mysql",), r"(\bmysql\w{0,8} [^\n|;]{0,200}?(?<= )-p)[^\s\"']+"),
        (  # An entry of a `.netrc`.
            ("machine",),
            r"(\bmachine \S{1,255}(?:\s|\\n)+login \S{1,100}(?:\s|\\n)+password )[^\s\"'\\]+",
        ),
        (  # An entry of a `.pgpass`, for PostgreSQL's usual ports.
            (":543", ":6432:", ":*:"),
            r"(?<=[\w*])(:(?:543\d|6432|\*):[\w*-]{1,63}:[\w*.@-]{1,63}:)(?![\d:]*\s)[^\s\"']+",
        ),
        (("_auth=",), r"(\b_auth=)[\w+/=]{8,}"),
        (_WORD_STEMS, rf"(?i)({_NAME}\\?[\"']?\s?[:=]\s?\\?[\"'])[^\n\"'\\$]{{4,}}(?=\\?[\"'])"),
        (
            _WORD_STEMS,
            rf"(--(?<![\w-]--)[\w-]{{0,30}}(?i:{SECRET_WORD})[= ][\"']?)"
            r"(?!\*+(?!\S))[^\s\"'$-][^\s\"']*",
        ),
        (
            (*_WORD_STEMS, "_pat=", "_pw"),
            rf"((?=[STPCA_])(?:{_NAME.upper().replace('W-', 'w-')}|_KEY|_PASS|_PAT|_PWD?)=)"
            r"[^\s\"'$;&|()]+",
        ),
        (  # In code, `token=token` and `password: str` are no secrets; one with a digit may be.
            _WORD_STEMS,
            rf"(?i)({_NAME}(?:=|: ))(?=[\w+/=@!#%^*-]{{0,200}}\d)[\w+/=@!#%^*-]{{6,}}(?![\w(.\[])",
        ),
    )
)
_RANDOM = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[A-Za-z0-9+]{20,}")
_TOKEN_LIKE = re.compile(r"[\w+=-][\w+/=.-]*")
_HEADER_VALUE = re.compile(r"=(?:\w+ )?([^,\s]+)")
_TEXT_FIELDS = frozenset(
    {"input", "intent", "output", "subject", "message", "detail", "mechanism", "note", "text"}
    | {"tool", "repository", "model", "diff", "accepted", "unprotected", "reason"}
    | {"goal", "run", "done_when", "hazard", "acceptance", "invariants", "risks"}
    | {"task", "faults", "answers", "warnings", "remarks", "agent"}
)


class Redactor:
    """A filter that hides secrets by their shape, by their context, and by their known values."""

    def __init__(self, variables: Variables = ()) -> None:
        self._known = KnownSecrets()
        # Each of a call's events repeats its tool, its reasons and its repository.
        self._patterns_out = lru_cache(256)(_without_patterns)
        self.learn(variables)

    def learn(self, variables: Variables) -> None:
        """Hide, wherever they turn up, the secrets among these variables' values."""
        for name, value in variables.items() if isinstance(variables, Mapping) else variables:
            self.hide(_secrets_of(name, value))

    def hide(self, secrets: Iterable[str], *, in_pieces: bool = True) -> None:
        """Hide these wherever they turn up, also as Python and JSON escape them."""
        for secret in secrets:
            if secret.lower() not in PLACEHOLDERS:
                for form in (secret, repr(secret)[1:-1], json.dumps(secret)[1:-1]):
                    # Most of an address is no secret, and neither is most of a key's header.
                    is_mixed = "://" in form or "-----BEGIN" in form
                    self._known.add(form, in_pieces=in_pieces and not is_mixed)

    def text(self, text: str) -> str:
        if spans := self._known.find(text):
            ends = [0, *(end for _, end in spans)]
            starts = [*(start for start, _ in spans), len(text)]
            text = MARK.join(text[end:start] for end, start in zip(ends, starts, strict=True))
        return (self._patterns_out if len(text) <= _KEPT_CHARS else _without_patterns)(text)

    def summary(self, text: str, limit: int) -> str:
        """At most `limit` characters. Cutting comes last, so that no half of a secret is left."""
        window = limit + 2 * _LONGEST_SECRET
        clean = self.text(text[:window])
        while len(text) > window and len(clean) < limit + _LONGEST_SECRET:
            window *= 4  # It shrank so much that the window's edge would show.
            clean = self.text(text[:window])
        return clip(clean, limit)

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
    if "..." in text or "…" in text or " chars]" in text:
        text = _SHORTENED_TOKEN.sub(MARK, text)
    if "PRIVATE KEY" in text:
        text = _END_OF_KEY.sub(f"{MARK}\n", text)
    lowered = text.lower()
    for words, pattern in _CONTEXTS:
        if any(word in lowered for word in words):
            text = pattern.sub(rf"\1{MARK}", text)
    return text


def _secrets_of(name: str, value: str) -> Iterator[str]:
    """Yield the whole value of a variable if that is a secret, and the secrets inside it."""
    is_about_one = _ABOUT_A_SECRET.search(name) and not _random_parts(value)
    if _SECRET_NAME.search(name) and not (is_about_one or value.startswith(("/", "$"))):
        yield value
        yield from _random_parts(value)  # Such as the last part of a webhook's address.
    elif _TOKEN_LIKE.fullmatch(value) and _random_parts(value):
        yield value
    yield from SHAPES.findall(value)
    for pattern in (_URL_PASSWORD, _URL_TOKEN):
        for _, password in pattern.findall(value):
            yield from (password, unquote(password))
    if name.startswith("OTEL_") and name.endswith("_HEADERS"):
        yield from _HEADER_VALUE.findall(unquote(value))


def _random_parts(value: str) -> list[str]:
    return [part for part in re.split(r"[^A-Za-z0-9+]+", value) if _RANDOM.fullmatch(part)]


def is_credential(name: str, value: str) -> bool:
    """Whether a variable is named or shaped like one. A switch or a count is none."""
    is_setting = value.lower() in ("", "true", "false", "yes", "no") or value.isdigit()
    if _SECRET_NAME.search(name) and not (is_setting and len(value) < 6):
        return True
    return any(sign.search(value) for sign in (SHAPES, _URL_PASSWORD, _URL_TOKEN))
