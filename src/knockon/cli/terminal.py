"""Prints text that others wrote as text: no markup, and no control codes."""

import contextlib
import io
import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NoReturn, TextIO

from knockon.errors import Denied
from knockon.text import and_more

Json = dict[str, Any]
Out = Callable[..., None]
"""`say`, or `note` where standard output is kept for JSON."""
Part = str | tuple[str, str]
"""Text, or text and its style: a weight, a colour, or both in that order."""

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_WEIGHTS = {"bold": "1", "dim": "2"}
_COLOURS = {"red": "31", "green": "32", "yellow": "33", "magenta": "35", "cyan": "36"}
_TAB_CELLS = 8


@cache
def _codes(stream: TextIO) -> dict[str, str]:
    """The styles that the stream takes, by the rules of Rich, which draws the help and spinners.

    Rich does not print the lines, since it would take most of the time of `status` and `log`.
    """
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")  # Not every terminal has our arrows.
    forced = {"0": "", "1": "1"}.get(os.getenv("TTY_COMPATIBLE", ""), os.getenv("FORCE_COLOR"))
    is_terminal = stream.isatty() if forced is None else bool(forced)
    if not is_terminal or os.getenv("TERM", "").lower() in ("dumb", "unknown"):
        return {}
    return _WEIGHTS if os.getenv("NO_COLOR") else _WEIGHTS | _COLOURS


def _behind_spinner(stream: TextIO) -> TextIO:
    return getattr(stream, "rich_proxied_file", stream)


def harmless(text: str) -> str:
    """Control codes, and the bytes of a name that is not UTF-8, are spelled out."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1].replace("\\udc", "\\x"), text)


def listed(names: Sequence[str], most: int = 4, total: int = 0) -> str:
    """The names on one line. `total` counts them all, if `names` holds only the first."""
    return ", ".join(names[:most]).replace("\n", "\\n") + and_more((total or len(names)) - most)


def say(*parts: Part, stderr: bool = False) -> None:
    # A spinner takes over both streams, so as to print above itself, on standard error.
    stream = sys.stderr if stderr else _behind_spinner(sys.stdout)
    if stream is None:  # It was closed before we started.
        return
    codes = _codes(_behind_spinner(stream))
    pieces, line = [], ""
    for part in parts:
        text, style = (part, "") if isinstance(part, str) else part
        code = ";".join([codes[word] for word in style.split() if word in codes])
        for number, piece in enumerate(harmless(text).split("\n")):
            if number:
                pieces.append("\n")
                line = ""
            if "\t" in piece:
                piece = _without_tabs(line + piece)[len(line) :]
            line += piece
            pieces.append(f"\x1b[{code}m{piece}\x1b[0m" if code and piece else piece)
    try:
        stream.write("".join(pieces) + "\n")
        stream.flush()
    except BrokenPipeError:
        leave_broken_pipe()


def _without_tabs(line: str) -> str:
    from rich.cells import cell_len

    done, *rest = line.split("\t")
    for piece in rest:
        done += " " * (_TAB_CELLS - cell_len(done) % _TAB_CELLS) + piece
    return done


def leave_broken_pipe() -> NoReturn:
    """The reader has had enough, as `head` does. Python's last flush must not complain of it."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.exit(1)


def fail(error: Exception, *, as_json: bool) -> NoReturn:
    note(("knockon: ", "bold red"), str(error))
    if as_json:
        say_json({"error": str(error)})
    sys.exit(1 if isinstance(error, Denied) else 2)


def note(*parts: Part) -> None:
    say(*parts, stderr=True)


def say_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def say_rows(values: dict[str, str], out: Out = say, *, indent: str = "", width: int = 12) -> None:
    """Each value that is not empty, after its name."""
    for name, value in values.items():
        if value:
            label = indent + name.ljust(width)
            out((label, "dim"), value.replace("\n", "\n" + " " * len(label)))


def say_diff(diff: str, indent: str = "") -> None:
    styles = {"+++": "bold", "---": "bold", "diff": "bold", "@@": "cyan", "+": "green", "-": "red"}
    for line in diff.removesuffix("\n").split("\n") if diff else ():
        style = next((style for mark, style in styles.items() if line.startswith(mark)), "")
        say(indent, (line.removesuffix("\r"), style))


@contextlib.contextmanager
def progress(text: str) -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal, and nothing elsewhere. Yields a way to change its text."""
    if not sys.stderr.isatty():
        yield lambda text: None
        return
    from rich.console import Console
    from rich.text import Text

    _codes(_behind_spinner(sys.stderr))
    with Console(stderr=True, soft_wrap=True, highlight=False).status(Text(text)) as status:
        yield lambda text: status.update(Text(harmless(text)))
