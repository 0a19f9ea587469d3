"""Keeps what a call writes to a secret file, or reads from one, out of the call's record.

The redactor cannot do that by itself: such a file may not exist yet, or lie outside the workspace.
"""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from knockon.schemas.calls import Proposal
from knockon.store.redact import MARK, Redactor
from knockon.workspace.secret_contents import is_public, looks_generated, teach
from knockon.workspace.secret_files import is_certainly_secret, is_secret_file

_MAX_COMMAND_CHARS = 100_000
_MAX_DEPTH = 5
_WORD = re.compile(r"""[^\s'"`=<>|;&(),\\]+""")
_QUOTED = r"""(?:'[^']*+'|"(?:[^"\\]|\\.)*+")"""
_ARGUMENTS = rf"""(?:{_QUOTED}|[^\n'"<>|;&])"""
# In each of these, `text` is written to a file that `files` names.
_WRITES = tuple(
    re.compile(pattern)
    for pattern in (
        rf"\b(?:echo|printf) (?P<text>{_ARGUMENTS}*+)"
        r"(?P<files>(?:>|\| ?(?:sudo )?tee )[^\n|;&]{1,300}|)",
        r"\b(?:cat|tee) (?=(?P<files>[^\n]{1,300}))[^\n<]{0,300}<<-? ?\W{0,6}(?P<end>\w+).*\n"
        r"(?P<text>(?:(?!\s*(?P=end)\b).*\n)*+)",
        rf"\bsed (?:-[Er] )?-[Er]?i[\w.]*+ (?:(?:-[Ere]|'') )*+(?P<text>(?:{_QUOTED}|[^\s'\"])++)"
        r"(?P<files> [^\n|;&]{1,300})",
        r"(?m)^(?:\*\*\* (?:Add|Update) File:|\+\+\+) (?P<files>.+)\n"
        r"(?P<text>(?:(?!--- |\*\*\* )[-+ @].*\n)++)",
    )
)
_PRINTS = re.compile(
    r"\b(?:cat|bat|tac|nl|head|tail|less|more|[ef]?grep|rg|sed|awk|cut|sort|tr|jq|yq|diff|show"
    r"|strings|base64|xxd|od|hexdump|open|read_text)[ (]([^\n;&]*)"
)
_FEEDS_A_SHELL = re.compile(r"\| ?(?:sudo )?(?:ba|z|da)?sh\b")
_INLINE_CODE = re.compile(r"\b(?:python[\d.]*|node|perl|ruby|sed) (?:-\w*[cei]\b|-? ?<<)")
_CONTENT_KEY = re.compile(r"content|text|str|edit|data|body|lines|value|old|new|input", re.I)
_COMMAND_KEYS = ("command", "cmd", "script", "patch", "input")


class _Write(NamedTuple):
    """The span of a command that is written to a secret file."""

    path: str
    start: int
    end: int


def learn_from(proposal: Proposal, redactor: Redactor) -> None:
    """Teach the redactor what the call would write to secret files."""
    written = [
        (draft.path, text)
        for draft in proposal.drafts
        for text in (draft.content or "", *(swap.new for swap in draft.swaps))
    ]
    for path, start, end in _writes(proposal.command):
        text = proposal.command[start:end].replace("\\n", "\n")
        written.append((path, text.strip("'\" ")))
    texts = {k: text for k, text in proposal.arguments.items() if isinstance(text, str)}
    if target := next(filter(_is_secret_path, (*(proposal.paths or ()), *texts.values())), None):
        written += [(target, text) for key, text in texts.items() if _CONTENT_KEY.search(key)]
    for path, text in written:
        if is_secret_file(path):
            teach(redactor, path, text.encode(errors="replace"))


def shown_input(text: str) -> str:
    """A call's input, which is a command or JSON, without what it writes to secret files."""
    try:
        arguments = json.loads(text) if text.startswith("{") else None
    except (ValueError, RecursionError):
        arguments = None
    if arguments is None:
        return _shown_command(text)
    shown = _shown_arguments(arguments, _MAX_DEPTH)
    return text if shown == arguments else json.dumps(shown)


def shown_output(call_input: str, output: str) -> str:
    """A call's output, or a note in its place if the call prints a secret file."""
    if call_input.startswith("{"):
        names = re.findall(r'(?<!\\)"([^"\s]+)"', call_input)
    else:
        arguments = " ".join(_PRINTS.findall(call_input))
        names = [call_input, *_WORD.findall(re.sub(r"(?<!\S)--\S+", "", arguments))]
    path = next(filter(_is_surely_a_file, names), None)
    if path is None or not output.strip() or is_public(output):
        return output
    return f"{MARK} (the output of a call that reads {path})"


def _is_secret_path(text: str) -> bool:
    is_path = len(text) < 1000 and "\n" not in text and (text[:1] == "/" or " " not in text)
    return is_path and is_secret_file(text)


def _is_surely_a_file(word: str) -> bool:
    """Whether the word names a secret file. A bare `process.env` or `self.key` is code."""
    return _is_secret_path(word) and ("/" in word or is_certainly_secret(word))


def _secret_file_in(text: str) -> str | None:
    return next(filter(is_secret_file, dict.fromkeys(_WORD.findall(text))), None)


def _writes(command: str) -> Iterator[_Write]:
    command = command[:_MAX_COMMAND_CHARS]
    if _secret_file_in(command):
        for pattern in _WRITES:
            for found in pattern.finditer(f"{command}\n"):
                if path := _secret_file_in(found["files"]):
                    start = found.start("text")
                    yield _Write(path, start, start + len(found["text"].rstrip()))


def _shown_command(command: str) -> str:
    parts, done = [], 0
    # Whoever approves the call has to see every command in it.
    writes = [] if _FEEDS_A_SHELL.search(command) else _writes(command)
    for _, start, end in sorted(writes, key=lambda write: write.start):
        if done <= start < end and not re.search(r"\$\(|`", command[start:end]):
            parts += [command[done:start], MARK]
            done = end
    shown = "".join(parts) + command[done:]
    head = shown[:_MAX_COMMAND_CHARS]
    words = set(_WORD.findall(head)) if _INLINE_CODE.search(head) else ()
    return _WORD.sub(_shown_word, shown) if any(map(_is_surely_a_file, words)) else shown


def _shown_word(found: re.Match[str]) -> str:
    """Inline code may write any secret that it holds. Paths and commits are no secrets."""
    word = found[0]
    is_name = "/" in word or re.fullmatch(r"[0-9a-f]{1,40}\W*", word) or is_secret_file(word)
    return MARK if looks_generated(word) and not is_name else word


def _shown_arguments(value: object, depth: int) -> object:
    if depth and isinstance(value, list):
        return [_shown_arguments(each, depth - 1) for each in value]
    if not (depth and isinstance(value, dict)):
        return value
    paths = [each for each in value.values() if isinstance(each, str) and _is_secret_path(each)]
    shown: dict[str, object] = {}
    for key, each in value.items():
        if key in _COMMAND_KEYS and isinstance(each, str):
            shown[key] = _shown_command(each)
        elif paths and each not in paths and _CONTENT_KEY.search(key):
            shown[key] = MARK
        else:
            shown[key] = _shown_arguments(each, depth - 1)
    return shown
