"""Scans the project's code with our own ruff's security rules, and all its text for secrets."""

import ast
import math
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

from knockon.codemap.parsing import decode, parse
from knockon.observers.base import CheckFailedError, Codebase, WholeTreeObserver, is_readable
from knockon.observers.protocol import Context
from knockon.observers.ruff import Diagnostic, parse_output, ruff_command
from knockon.project.file_kinds import is_for_tests
from knockon.project.tree_view import Sources
from knockon.schemas.observations import Observation, Severity, Sighting, fingerprint
from knockon.store.redact import PLACEHOLDERS, SECRET_WORD, SHAPES
from knockon.threads import giving_way, in_thread
from knockon.workspace.mirror.mirror import Mirror

T = TypeVar("T")
_BATCH = 500
_SPARE_RESULTS = 2000

CERTAIN, LIKELY, DOUBTFUL = 3, 2, 1
_SEVERITIES: dict[int, Severity] = {CERTAIN: "high", LIKELY: "medium", DOUBTFUL: "low"}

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
_SQL = re.compile(r"\b(from|set|into)\b", re.IGNORECASE)
# Parameters cannot stand for these, so safe SQL is built from them too.
_SQL_PARTS = re.compile(
    r"table|col(umn|s\b)|field|schema|holder|marks|clause|where|cond|order|sql|quot|escap|['\"]\?"
    r"|%s",
    re.IGNORECASE,
)

_MAX_PER_FILE = 100
_ACCESS_TOKEN = "An access token"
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
class Weakness(Diagnostic):
    """Unsafe code that ruff reported, and how far that is trusted."""

    score: int


def _weaknesses(content: bytes, reported: Sequence[Diagnostic]) -> tuple[Weakness, ...] | None:
    if (module := parse(decode(content))) is None:
        return None
    return tuple(_scored(each, module) for each in reported if each.code in RULES)


def _scored(diagnostic: Diagnostic, module: ast.Module) -> Weakness:
    """The score is lower where no outside value seems to reach the call."""
    code, line = diagnostic.code, diagnostic.line
    score, remedy = RULES[code]
    here = [
        node
        for node in (ast.walk(module) if score == CERTAIN else ())
        if isinstance(node, ast.expr) and node.lineno <= line <= (node.end_lineno or 0)
    ]
    if code == "S608":
        built = (node for node in here if node.lineno == line and _SQL.search(_text(node)))
        parts = [part for node in built for part in _inserted(node)]
        if all(_is_fixed(part) or _SQL_PARTS.search(_text(part)) for part in parts):
            score = DOUBTFUL
    elif code in ("S102", "S307", "S602", "S605"):
        calls = [n for n in here if isinstance(n, ast.Call) and n.args and _is_sink(n)]
        if calls and all(_is_fixed(call.args[0]) for call in calls):
            score = DOUBTFUL
    elif code == "S506" and any(re.search(r"Loader=(?!yaml\.)\w*Safe", _text(n)) for n in here):
        score = DOUBTFUL
    message = remedy if remedy and score == CERTAIN else diagnostic.message
    return Weakness(code, line, message, score)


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
    is_built = bool(parts) or isinstance(node, ast.JoinedStr | ast.BinOp)
    return is_built and all(map(_is_fixed, parts))


def _text(node: ast.expr) -> str:
    try:
        return ast.unparse(node)
    except (ValueError, RecursionError):
        return ""


@dataclass(frozen=True, slots=True)
class Secret:
    """Where a secret is, and of what kind. It holds no part of the secret itself."""

    line: int
    kind: str
    identity: str
    certain: bool


def secrets_in(text: str) -> tuple[Secret, ...]:
    """At most one for each line."""
    found: dict[int, Secret] = {}
    for start, value, kind, certain in _candidates(text):
        line = text.count("\n", 0, start) + 1
        if line not in found and not _ALLOWED.search(text[start : start + 2000].partition("\n")[0]):
            found[line] = Secret(line, kind, fingerprint(value), certain)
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
            yield match.start(), value, _ACCESS_TOKEN, True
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


class SecurityObserver(WholeTreeObserver):
    """Scans each file's content once, whichever trees and paths it turns up in."""

    name = "security"
    layer = "short-term"
    description = (
        "Looks for unsafe Python with ruff's security rules, and for secrets in text files."
    )
    suffixes = ("",)
    default_timeout_s = 600

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._weaknesses: dict[str, tuple[Weakness, ...] | None] = {}
        """By blob. `None` for code that does not parse."""
        self._secrets: dict[str, tuple[Secret, ...]] = {}
        self._sightings: dict[tuple[str, str, Weakness | Secret], Sighting] = {}

    async def _check(self, mirror: Mirror, sources: Sources, *, afresh: bool) -> Observation:
        interpreter = await self._project.interpreter()
        codebase = Codebase(sources=sources, interpreter=interpreter, roots=(), changes=())
        code = {path: sources.tree[path].blob for path in await in_thread(codebase.code)}
        due = sorted(set(code.values()) - self._weaknesses.keys())
        for start in range(0, len(due), _BATCH):
            await self._lint(due[start : start + _BATCH], sources)
        texts = await in_thread(lambda: self._texts(sources))
        due = sorted(set(texts.values()) - self._secrets.keys())
        for start in range(0, len(due), _BATCH):
            await in_thread(partial(self._scan, due[start : start + _BATCH]))
        return await in_thread(lambda: self._report(sources, code, texts))

    async def _lint(self, blobs: Sequence[str], sources: Sources) -> None:
        # Copies under neutral names: no settings, ignore file or odd path of the project has a say.
        with tempfile.TemporaryDirectory(dir=self._project.scratch, prefix="security-") as folder:
            await in_thread(lambda: self._write(blobs, Path(folder)))
            options = ["--isolated", "--no-fix", "--no-cache", "--no-respect-gitignore"]
            options += ["--exit-zero", "--output-format=json", f"--select={','.join(RULES)}"]
            done = await self._project.processes.run(
                [*ruff_command(), "check", *options, "."],
                cwd=Path(folder),
                env={k: v for k, v in os.environ.items() if not k.startswith("RUFF_")},
                timeout_s=self._timeout_s,
            )
        if done.code is None:
            raise TimeoutError
        if done.code:
            raise CheckFailedError(
                f"Knockon's own ruff could not run: {done.excerpt()}. Install Knockon again."
            )
        await in_thread(lambda: self._take(blobs, done.stdout, sources))

    def _write(self, blobs: Iterable[str], folder: Path) -> None:
        for blob in blobs:
            text = decode(self._codemap.read(blob))
            (folder / f"{blob}.py").write_bytes(text.encode("utf-8", "replace"))

    def _take(self, blobs: Iterable[str], output: str, sources: Sources) -> None:
        found = {Path(path).stem: each for path, each in parse_output(output, sources).items()}
        for blob in blobs:
            if blob in found:
                content = self._codemap.read(blob)
                self._weaknesses[blob] = self._codemap.offload(_weaknesses, content, found[blob])
            else:
                self._weaknesses[blob] = ()

    def _texts(self, sources: Sources) -> dict[str, str]:
        """The files that may have a secret. One that is known to have none is not asked about."""
        paths = (
            path
            for path, entry in giving_way(sources.tree.items())
            if is_readable(entry) and self._secrets.get(entry.blob) != ()
        )
        return {path: sources.tree[path].blob for path in sources.not_ignored(sorted(paths))}

    def _scan(self, blobs: Iterable[str]) -> None:
        for blob in blobs:
            content = self._codemap.read(blob)
            is_text = b"\0" not in content
            found = self._codemap.offload(secrets_in, decode(content)) if is_text else ()
            self._secrets[blob] = found

    def _report(
        self, sources: Sources, code: Mapping[str, str], texts: Mapping[str, str]
    ) -> Observation:
        found: list[tuple[str, str, Weakness | Secret]] = []
        found += ((p, b, each) for p, b in code.items() for each in self._weaknesses[b] or ())
        found += ((p, b, each) for p, b in texts.items() for each in self._secrets[b])
        known = self._sightings
        self._sightings = {k: known.get(k) or _sighting(sources, k[0], k[2]) for k in found}
        kept = (s for s in self._sightings.values() if (s.score or 0) >= self._threshold)
        observation = Observation(
            status="complete",
            sightings=tuple(kept),
            unchecked=frozenset(p for p, blob in code.items() if self._weaknesses[blob] is None),
        )
        self._weaknesses = _trimmed(self._weaknesses, sources)
        self._secrets = _trimmed(self._secrets, sources)
        return observation


def _sighting(sources: Sources, path: str, found: Weakness | Secret) -> Sighting:
    if isinstance(found, Weakness):
        rule, identity, message, score = found.code, found.code, found.message, found.score
        # A doubtful call that is made a certain one is a new problem, even if the old was there.
        identity += str(score)
    else:
        score = CERTAIN if found.certain else LIKELY
        if is_for_tests(path) and found.kind != _ACCESS_TOKEN:
            score = DOUBTFUL  # Tests often have a throwaway key or password.
        rule, identity = "secret", found.identity
        message = (
            f"{found.kind} {'is' if score == CERTAIN else 'may be'} in a file that git does not "
            "ignore. Read it from the environment instead."
        )
    return sources.sighting(
        path,
        found.line,
        rule=rule,
        message=message,
        identity=identity,
        severity=_SEVERITIES[score],
        score=score,
        advice=score < CERTAIN,
    )


def _trimmed(results: dict[str, T], sources: Sources) -> dict[str, T]:
    """Results for other trees are kept for replay, until there are many."""
    if len(results) <= len(sources.tree) + _SPARE_RESULTS:
        return results
    return {e.blob: results[e.blob] for e in sources.tree.values() if e.blob in results}
