"""Finds the agent in a command line."""

import os
import re
from collections.abc import Iterator, Sequence

from knockon.hosts.install.layouts import LAYOUTS

_LAUNCHERS = frozenset(
    {"env", "time", "timeout", "nice", "nohup", "setsid", "stdbuf", "unshare", "caffeinate"}
    | {"npx", "npm", "pnpm", "pnpx", "yarn", "bunx", "uv", "poetry", "exec", "dlx", "run"}
)
_LAUNCHER_ARGUMENT = re.compile(r"-.*|\w+=.*|[\d.]+[smhd]?", re.DOTALL)


def find_host(argv: Sequence[str]) -> tuple[str, int] | None:
    """The host that `argv` starts, and the position of its program."""
    for position in _program_positions(argv):
        word = argv[position]
        for host, layout in LAYOUTS.items():
            if os.path.basename(word) == host or word.startswith(layout.package):
                return host, position
    return None


def _program_positions(argv: Sequence[str]) -> Iterator[int]:
    """Where a program is named: first, after a known launcher, or after any wrapper's `--`.

    Elsewhere the word is somebody else's argument, as in `aider --model claude`.
    """
    expected = True
    for position, word in enumerate(argv):
        if expected:
            yield position
        launches = os.path.basename(word) in _LAUNCHERS or bool(_LAUNCHER_ARGUMENT.fullmatch(word))
        expected = word == "--" or (expected and launches)
