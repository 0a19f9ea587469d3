"""Shell commands that edit or check a file by its text, so that they work in any order."""

import re
from shlex import quote


def _pattern(text: str) -> str:
    return re.sub(r"[][\\/.*^$]", r"\\\g<0>", text)


def _replacement(text: str) -> str:
    return re.sub(r"[\\/&]", r"\\\g<0>", text).replace("\n", r"\n")


def sed(script: str, *paths: str) -> str:
    return f"sed -i {quote(script)} {' '.join(map(quote, paths))}"


def swap_line(path: str, old: str, new: str) -> str:
    """Changes the first such line, and quietly does nothing if there is none."""
    return sed(f"0,/^{_pattern(old)}$/s//{_replacement(new)}/", path)


def swap_text(path: str, old: str, new: str) -> str:
    """Fails if the text is not there."""
    code = (
        f"from pathlib import Path\npath = Path({path!r})\n"
        f"before, after = path.read_text().split({old!r}, 1)\n"
        f"path.write_text(before + {new!r} + after)"
    )
    return f"python -c {quote(code)}"


def write(path: str, text: str) -> str:
    return f"printf %s {quote(text)} > {quote(path)}"


def append(path: str, text: str) -> str:
    return f"printf %s {quote(text)} >> {quote(path)}"


def has(path: str, text: str) -> str:
    return f"grep -qsF -e {quote(text)} {quote(path)}"


def both(*commands: str) -> str:
    return " && ".join(commands)
