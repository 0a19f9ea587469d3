"""Matches the operator's `[[gate.rules]]` against the parts of a call."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import islice

from pathspec import GitIgnoreSpec

from knockon.gate.effects import Concern, Touch
from knockon.gate.ruling import GateContext
from knockon.gate.targets import Lister, Target, within
from knockon.schemas.settings.root import GateRule
from knockon.shell.model import Argv, ShellCall, unknown
from knockon.shell.options import subcommands
from knockon.shell.wrappers import plain_name

_MAX_PICKED = 2_000


def for_tool(rules: Sequence[GateRule], tool: str) -> list[GateRule]:
    return [rule for rule in rules if fnmatchcase(tool[:300].lower(), (rule.tool or "*").lower())]


def lifts(rule: GateRule, call: ShellCall, concern: Concern, context: GateContext) -> bool:
    """Whether an allow rule answers a question that the gate would ask."""
    if rule.decision != "allow" or concern.decision == "deny" or concern.firm:
        return False
    spellings = () if call.redirect else (call.argv, *call.wrappers)
    if rule.command and not any(_same(_words(rule.command), argv) for argv in spellings):
        return False
    return not rule.path or (bool(concern.path) and _covers(rule.path, concern.path, context))


def objects(
    rule: GateRule, call: ShellCall, reached: Sequence[tuple[Touch, Target]], context: GateContext
) -> str | None:
    """The path that an ask or deny rule is about, or empty. `None` if it does not apply."""
    if rule.decision == "allow":
        return None
    spellings = (call.argv, *call.wrappers)
    if rule.command and not any(_starts(rule.command, argv) for argv in spellings):
        return None
    if not rule.path:
        return ""
    for touch, target in reached:
        if _covers(rule.path, target.path, context) or _holds(rule.path, touch, target, context):
            return target.shown(context.workspace)
    return None


def describe(rule: GateRule) -> str:
    given = {"tool": rule.tool, "command": rule.command, "path": rule.path}
    return ", ".join(f'{key} = "{value[:60]}"' for key, value in given.items() if value)


@lru_cache(maxsize=512)
def _words(pattern: str) -> Argv:
    try:
        words = tuple(shlex.split(pattern))
    except ValueError:
        words = tuple(pattern.split())
    return plain_name(words) if words else (pattern,)


def _same(wanted: Argv, argv: Argv) -> bool:
    """Whether they match word for word. Only a lone `*` at the end stands for several."""
    if wanted[-1] == "*":
        wanted, argv = wanted[:-1], argv[: len(wanted) - 1]
    return len(wanted) == len(argv) and all(
        word == want or (fnmatchcase(word, want) and not unknown(word) and "/.." not in word)
        for want, word in zip(wanted, argv, strict=True)
    )


def _starts(pattern: str, argv: Argv) -> bool:
    """Whether `argv` has the pattern's leading words, and its options anywhere."""
    if not argv:
        return False
    wanted = _words(pattern)
    whole, text = " ".join(wanted), " ".join(word[:500] for word in argv[:200])
    if fnmatchcase(text, whole) or fnmatchcase(text, whole + " *"):
        return True
    flags = [word for word in wanted[1:] if word.startswith("-")]
    operands = [word for word in wanted[1:] if word not in flags]
    if not fnmatchcase(argv[0], wanted[0]):
        return False
    given = list(_flags(argv[1:200]))
    if not all(any(fnmatchcase(g, flag) for g in given) for flag in _flags(flags)):
        return False
    return any(
        len(words) >= len(operands) and all(map(fnmatchcase, words, operands))
        for words in subcommands(argv[1:])
    )


def _flags(words: Sequence[str]) -> Iterator[str]:
    for word in words:
        if re.fullmatch(r"-[A-Za-z]{2,4}", word):
            yield from (f"-{letter}" for letter in word[1:])
        elif word.startswith("-"):
            yield word[:500]


@lru_cache(maxsize=512)
def _anchored(pattern: str, workspace: str, home: str) -> tuple[tuple[str, str], ...]:
    """Each folder that a pattern may start from, and the rest. `/x` is either kind of top."""
    if pattern == "~" or pattern.startswith("~/"):
        return ((home, pattern[1:] if pattern.strip("~/") else "*"),)
    if not pattern.startswith("/"):
        return ((workspace, pattern[1:] if pattern.startswith("./") else pattern),)
    fixed = re.split(r"/[^/]*[*?\[]", pattern)[0]
    real = os.path.realpath(fixed or "/").rstrip("/") + pattern[len(fixed) :]
    return (("/", pattern), ("/", real), (workspace, pattern))


@lru_cache(maxsize=512)
def _spec(pattern: str) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines([pattern])
    except (ValueError, re.error):
        return GitIgnoreSpec.from_lines([re.sub(r"([\\\[!#])", r"\\\1", pattern)])


def _covers(pattern: str, path: str, context: GateContext) -> bool:
    for root, rest in _anchored(pattern, context.workspace, context.home):
        relative = path[len(root) :].lstrip("/")
        if relative and within(path, root):
            folder = rest.endswith("/") and not os.path.isfile(path)
            if _spec(rest).match_file(relative + "/" if folder else relative):
                return True
    return False


def _holds(pattern: str, touch: Touch, target: Target, context: GateContext) -> bool:
    """Whether a change to a whole folder takes in something that the pattern names."""
    if not (touch.recursive or target.deep):
        return False
    if target.deep:
        picked = islice(Lister().search(target.base, target.pattern[-1]), _MAX_PICKED)
        if any(_covers(pattern, path, context) for path in picked):
            return True
    for root, rest in _anchored(pattern, context.workspace, context.home):
        if "/" in rest.rstrip("/"):
            fixed = re.split(r"(?:^|/)[^/]*[*?\[]", rest.strip("/"))[0]
            folder = os.path.join(root, fixed).rstrip("/") or "/"
            if fixed and target.reaches(folder, recursive=touch.recursive):
                return True
        start = root if within(root, target.base) else target.base
        if not within(start, root):
            continue
        name = next((part for part in reversed(rest.split("/")) if part.strip("*")), "*")
        for found in Lister().search(start, name):
            if target.reaches(found, recursive=touch.recursive) and (
                _covers(pattern, found, context) or _covers(pattern, f"{found}/_", context)
            ):
                return True
    return False
