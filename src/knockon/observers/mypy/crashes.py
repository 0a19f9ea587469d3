"""Tells the type errors that would fail at run time from those that only mypy objects to. Pure."""

import re

from knockon.observers.mypy.run import Error
from knockon.project.file_kinds import is_test_code

_ALWAYS = ("name-defined", "used-before-def", "call-arg", "abstract", "syntax")
_LACKING = re.compile(r'(?:Module )?(?:"(?P<type>[^"]+)" )?has no attribute "(?P<name>\w+)"')
_OPEN_TYPES = re.compile(r"(object|None|Never|function|Callable\[.*|def .*|(type\[)?\w*Mixin\w*]?)")
"""mypy falls back on these where it knows too little, or the attribute comes from elsewhere."""


def would_crash(error: Error, line: str) -> bool:
    """`line` is the text at the error. A test shows a crash by failing, and may well expect one."""
    if is_test_code(error.path):
        return False
    if error.code == "attr-defined":
        found = _LACKING.match(error.message)
        if not found or _OPEN_TYPES.fullmatch(found["type"] or ""):
            return False
        return not re.search(rf"\.{found['name']}\s*(:[^=]+)?=(?!=)", line)  # It sets one.
    if error.code == "operator":
        # A note says that only one member of a union is at fault, which may never get there.
        return not error.notes and not re.search(r'"(object|None)"', error.message)
    return error.code in _ALWAYS
