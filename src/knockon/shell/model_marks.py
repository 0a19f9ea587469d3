"""Stand-ins for text that is known only when a command runs.

They are Unicode noncharacters, so they travel through variables, pipes and nested shells as
ordinary text does.
"""

import re

UNKNOWN = "\ufdd0"
SOME = "\ufdd1"
"""Part of one name, such as a number or a date: never empty, never with a slash."""
BELOW = "\ufdd2"
"""As a path's component: any depth of folders."""
DOWNLOADED = "\ufdd3"
DAEMON = "\ufdd4"
"""A list of processes that has Knockon's daemon in it."""
TEMPORARY = "\ufdd5"
"""The name that `mktemp` chose."""
ENCODED = "\ufdd6"
"""The output of a decoder such as `base64 -d`."""
BREAK = "\ufdd7"
"""Between the items of an array."""

_ANY = re.compile("[\ufdd0-\ufdd7]")
UNKNOWNS = re.compile(f"[{UNKNOWN}{DOWNLOADED}{DAEMON}{ENCODED}]+")


def exact(text: str) -> bool:
    return text.isascii() or not _ANY.search(text)


def unknown(text: str) -> bool:
    return UNKNOWN in text or DOWNLOADED in text or DAEMON in text or ENCODED in text


def derived(text: str) -> str:
    """Unknown text that was made from `text`, and so comes from where that did."""
    return next((mark for mark in (DOWNLOADED, DAEMON, ENCODED) if mark in text), UNKNOWN)


def legible(text: str) -> str:
    return _ANY.sub("…", text.replace(BELOW, "**"))
