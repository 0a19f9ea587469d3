"""Finds the tests in JavaScript and TypeScript.

It goes by the parser's tokens and not its tree, so a gap in the grammar makes no test vanish.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from knockon.observers.integrity.assertions import digest, literals
from knockon.observers.integrity.model import Assertion, FileFunctions, Skip, Strength, Test
from knockon.project.javascript import closing_brackets, line_of, parse_script

_OPENER = re.compile(r"[xf]?(it|test|describe|suite)")
_SPARE_ZEROS = re.compile(r"(?:(\.\d*[1-9])|\.)0*$")
_STRENGTHS = {
    **dict.fromkeys(["toBeDefined", "toBeInstanceOf", "toBeTypeOf"], Strength.EXISTS),
    **dict.fromkeys(["toBeTruthy", "toBeFalsy", "toContain", "toHaveBeenCalled"], Strength.SOME),
    **dict.fromkeys(["toBeGreaterThan", "toBeGreaterThanOrEqual"], Strength.SOME),
    **dict.fromkeys(["toBeLessThan", "toBeLessThanOrEqual"], Strength.SOME),
    "toHaveLength": Strength.PART,
}


@dataclass(frozen=True, slots=True, kw_only=True)
class _Block:
    """A call of `it`, `test` or `describe`. Its positions are those of tokens."""

    title: str
    is_test: bool
    skip: Skip | None
    only: bool
    first: int
    body: int
    last: int


def read_script(text: str, suffix: str = ".js") -> FileFunctions | None:
    """`None` if it is broken."""
    if (script := parse_script(text, suffix)) is None:
        return None
    tokens = list(script.tokens())
    words = [*(word for word, _ in tokens), "", ""]
    if (closers := closing_brackets(words)) is None:
        return None
    blocks = list(_blocks(words, closers))
    focused = any(block.only for block in blocks)
    tests: dict[str, Test] = {}
    around: list[_Block] = []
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
        body = _labelled(words[block.body : block.last])
        inside = range(block.body, block.last)
        tests[name] = Test(
            line=line_of(tokens[block.first][1]),
            digest=digest(body),
            shape=digest(body, nameless=True),
            checks=tuple(_assertions(words, closers, inside)),
            skips=tuple(skips),
            values=literals(_labelled(words[block.first : block.body - 1]) + body),
            calls=tuple(dict.fromkeys(words[n] for n in inside if words[n + 1] == "(")),
        )
    return FileFunctions(tests=tests)


def _blocks(words: list[str], closers: dict[int, int]) -> Iterator[_Block]:
    for first, word in enumerate(words):
        if not _OPENER.fullmatch(word) or words[first - 1] == ".":
            continue
        modifiers = []
        at = first + 1
        while words[at] == ".":
            modifiers.append(words[at + 1])
            at += 2
            if modifiers[-1] in ("each", "for", "skipIf", "runIf") and words[at]:
                at = closers.get(at, at) + 1
        if words[at] != "(" or words[at + 1][0] not in "\"'`":
            continue
        skip = Skip(how=f"`{word}`") if word[0] == "x" else None
        for name in {"skip", "todo", "fails", "failing", "skipIf", "runIf"}.intersection(modifiers):
            certain = not name.endswith("If")
            skip = Skip(how=f"`{word}.{name}`", certain=certain, xfail=name.startswith("fail"))
        yield _Block(
            title=_unquoted(words[at + 1]),
            is_test=word.endswith(("it", "test")),
            skip=skip,
            only="only" in modifiers or word[0] == "f",
            first=first,
            body=at + 2,
            last=closers[at],
        )


def _assertions(words: list[str], closers: dict[int, int], span: range) -> Iterator[Assertion]:
    for first in span:
        if words[first] == "expect" and words[first + 1] == "(":
            at = end = closers[first + 1] + 1
            while words[at] == ".":
                at += 2
            wanted = _labelled(words[at + 1 : closers.get(at, at)])
            strength = _STRENGTHS.get(words[at - 1], Strength.EXACT)
            if "not" in words[end:at]:
                strength = Strength.EXISTS
            yield Assertion(
                text="".join(words[first : closers.get(at, at - 1) + 1])[:300],
                subject=digest(_labelled(words[first + 2 : end - 1])),
                expected=digest(wanted, nameless=True),
                strength=strength,
                values=literals(wanted),
            )
        elif re.match("assert|check|verify|expect.", words[first]) and words[first + 1] in "(.":
            name = words[first]
            yield Assertion(text=name, subject="", expected="", strength=Strength.EXACT, owed=False)


def _labelled(words: list[str]) -> list[str]:
    """As `assertions.tokens` labels those of Python, and the same before and after prettier."""

    def token(previous: str, word: str, following: str) -> str:
        if word[0] in "\"'`":
            is_key = (
                following == ":" and previous not in ("?", "case") and word[1:-1].isidentifier()
            )
            return f".{word[1:-1]}" if is_key else f"='{_unquoted(word)}'"
        if word[0].isdigit():
            return f"={_SPARE_ZEROS.sub(lambda found: found[1] or '', word.lower())}"
        if word in ("true", "false", "null"):
            return f"={word}"
        return f".{word}" if word[0].isalpha() or word[0] in "_$" else f"({word}"

    around = zip(["", *words], words, [*words[1:], ""], strict=False)
    return [token(before, word, after) for before, word, after in around if word not in ("(", ")")]


def _unquoted(literal: str) -> str:
    return literal[1:-1].replace("\\'", "'").replace('\\"', '"')
