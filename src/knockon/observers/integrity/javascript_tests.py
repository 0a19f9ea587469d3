"""Finds the tests in JavaScript and TypeScript by their usual spelling, without a parser."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from knockon.observers.integrity.assertions import digest, literals
from knockon.observers.integrity.model import Assertion, Skip, Strength, Suite, Test

_TOKEN = re.compile(
    r"""(?P<comment>//[^\n]*|/\*.*?(?:\*/|\Z))"""
    r"""|"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|`(?:[^`\\]|\\.)*+`"""
    r"""|(?:(?<=[(,=:])|(?<=[(,=:] ))/(?:[^/\\\n\[]|\\.|\[[^\]\n]*+\])++/"""
    r"""|\d[\w.]*|[\w$]+|[^\s;,]""",
    re.DOTALL,
)
_OPENER = re.compile(r"[xf]?(it|test|describe|suite)")
_PAIRS = {"(": ")", "[": "]", "{": "}"}
_STRENGTHS = {
    **dict.fromkeys(["toBeDefined", "toBeInstanceOf", "toBeTypeOf"], Strength.EXISTS),
    **dict.fromkeys(["toBeTruthy", "toBeFalsy", "toContain", "toHaveBeenCalled"], Strength.SOME),
    **dict.fromkeys(["toBeGreaterThan", "toBeGreaterThanOrEqual"], Strength.SOME),
    **dict.fromkeys(["toBeLessThan", "toBeLessThanOrEqual"], Strength.SOME),
    "toHaveLength": Strength.PART,
}


@dataclass(frozen=True, slots=True, kw_only=True)
class _Block:
    title: str
    is_test: bool
    skip: Skip | None
    only: bool
    first: int
    body: int
    last: int


def read_script(text: str) -> Suite | None:
    """`None` if its brackets do not match."""
    found = [match for match in _TOKEN.finditer(text) if not match["comment"]]
    words = [*(match[0] for match in found), "", ""]
    if (closers := _closers(words)) is None:
        return None
    blocks = list(_blocks(words, closers))
    focused = any(block.only for block in blocks)
    tests: dict[str, Test] = {}
    around: list[_Block] = []
    line, counted = 1, 0
    for block in blocks:
        around = [*(outer for outer in around if outer.last > block.first), block]
        if not block.is_test:
            continue
        skips = [each.skip for each in around if each.skip]
        if focused and not any(each.only for each in around):
            skips.append(Skip(how="`.only` on another test"))
        name = " > ".join(each.title for each in around)
        while name in tests:
            name += "'"
        body = _tokens(words[block.body : block.last])
        line += text.count("\n", counted, counted := found[block.first].start())
        tests[name] = Test(
            line=line,
            digest=digest(body),
            shape=digest(body, nameless=True),
            checks=tuple(_checks(words, closers, range(block.body, block.last))),
            skips=tuple(skips),
            values=literals(_tokens([*words[block.first : block.body - 1]]) + body),
            calls=tuple(
                {words[n]: 0 for n in range(block.body, block.last) if words[n + 1] == "("}
            ),
        )
    return Suite(tests=tests)


def _closers(words: list[str]) -> dict[int, int] | None:
    closers, waiting = {}, []
    for position, word in enumerate(words):
        if word in _PAIRS:
            waiting.append(position)
        elif word in _PAIRS.values():
            if not waiting or _PAIRS[words[waiting[-1]]] != word:
                return None
            closers[waiting.pop()] = position
    return None if waiting else closers


def _blocks(words: list[str], closers: dict[int, int]) -> Iterator[_Block]:
    for first, word in enumerate(words):
        if not _OPENER.fullmatch(word) or words[first - 1] == ".":
            continue
        modifiers, at = [], first + 1
        while words[at] == ".":
            modifiers.append(words[at + 1])
            at += 2
            if modifiers[-1] in ("each", "for", "skipIf", "runIf") and words[at]:
                at = closers.get(at, at) + 1
        if words[at] != "(" or words[at + 1][0] not in "\"'`":
            continue
        skip = Skip(how=f"`{word}`") if word[0] == "x" else None
        for name in {"skip", "todo", "fails", "failing", "skipIf", "runIf"}.intersection(modifiers):
            certain, xfail = not name.endswith("If"), name.startswith("fail")
            skip = Skip(how=f"`{word}.{name}`", certain=certain, xfail=xfail)
        yield _Block(
            title=words[at + 1][1:-1],
            is_test=word.endswith(("it", "test")),
            skip=skip,
            only="only" in modifiers or word[0] == "f",
            first=first,
            body=at + 2,
            last=closers[at],
        )


def _checks(words: list[str], closers: dict[int, int], span: range) -> Iterator[Assertion]:
    for first in span:
        if words[first] == "expect" and words[first + 1] == "(":
            at = end = closers[first + 1] + 1
            while words[at] == ".":
                at += 2
            wanted = _tokens(words[at + 1 : closers.get(at, at)])
            strength = _STRENGTHS.get(words[at - 1], Strength.EXACT)
            if "not" in words[end:at]:
                strength = Strength.EXISTS
            yield Assertion(
                text="".join(words[first : closers.get(at, at - 1) + 1])[:300],
                subject=digest(_tokens(words[first + 2 : end - 1])),
                expected=digest(wanted, nameless=True),
                strength=strength,
                values=literals(wanted),
            )
        elif re.match("assert|check|verify|expect.", words[first]) and words[first + 1] in "(.":
            name = words[first]
            yield Assertion(text=name, subject="", expected="", strength=Strength.EXACT, owed=False)


def _tokens(words: list[str]) -> list[str]:
    """Spelt as those of Python are, and the same for either kind of quote."""

    def token(word: str) -> str:
        if word[0] in "\"'`":
            return f"='{word[1:-1]}'"
        if word[0].isdigit() or word in ("true", "false", "null"):
            return f"={word}"
        return f".{word}" if word[0].isalpha() or word[0] in "_$" else f"({word}"

    return [token(word) for word in words if word not in ("(", ")")]
