"""Bounds on the work that one call can cause."""

from dataclasses import dataclass

MAX_SYNTAX_CHARS = 100_000
"""Heredocs and long quoted strings do not count."""
MAX_COMMANDS = 2_000
MAX_WORDS = 20_000
MAX_TEXT_CHARS = 64_000_000
MAX_PATHS = 2_000
MAX_PATH_PARTS = 40_000
"""In all the paths of a call: resolving each part takes a look at the disk."""
MAX_PIPES = 1_000
MAX_DEPTH = 40
MAX_PARSE_S = 0.5
MAX_STATES = 4
"""Followed apart after branches. Past that, what differs between them is unknown."""


class TooMuch(Exception):
    """A limit was passed. The message completes "it has …"."""


@dataclass(slots=True)
class WorkLimit:
    """The work done so far for one call. Spending past a limit raises `TooMuch`."""

    commands: int = 0
    words: int = 0
    syntax_chars: int = 0
    text_chars: int = 0

    def spend(self, *, commands: int = 0, words: int = 0, syntax: int = 0, text: int = 0) -> None:
        self.commands += commands
        self.words += words
        self.syntax_chars += syntax
        self.text_chars += text
        if self.commands > MAX_COMMANDS:
            raise TooMuch(f"more than {MAX_COMMANDS:,} commands")
        if self.words > MAX_WORDS:
            raise TooMuch(f"more than {MAX_WORDS:,} words")
        if self.syntax_chars > MAX_SYNTAX_CHARS:
            raise TooMuch(f"more than {MAX_SYNTAX_CHARS:,} characters outside heredocs")
        if self.text_chars > MAX_TEXT_CHARS:
            raise TooMuch(f"more than {MAX_TEXT_CHARS:,} characters of text")
