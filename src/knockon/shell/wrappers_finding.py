"""Reads what `find`, `fd`, `xargs` and `parallel` would run, and on what."""

import re
import shlex
from dataclasses import dataclass

from knockon.shell.model import Argv
from knockon.shell.model_marks import BELOW, SOME, UNKNOWN
from knockon.shell.options import read_options

_RUNS = frozenset({"-exec", "-execdir", "-ok", "-okdir"})
_NARROWS = re.compile(r"-(i?regex|i?path|i?wholename|[amc](time|min)|newer\w*|size|user|perm)")
_XARGS = "-a --arg-file -d --delimiter -E -I -J -L -n --max-args -P --max-procs -s -j --jobs"


@dataclass(frozen=True, slots=True)
class Search:
    found: Argv
    """Patterns for all that it can find."""
    commands: tuple[Argv, ...]


def read_find(argv: Argv) -> Search:
    words = list(argv[1:])
    while words and words[0] in ("-H", "-L", "-P", "-E", "-x"):
        del words[0]
    start = next((n for n, word in enumerate(words) if word[:1] in "-(!"), len(words))
    roots, tests = words[:start] or ["."], words[start:]
    commands: list[list[str]] = []
    names: list[str] = []
    plain: list[str] = []
    spares_git = False
    rest = iter(tests)
    for word in rest:
        negated = plain[-1:] in (["!"], ["-not"])
        plain.append(word)
        if word in _RUNS:
            commands.append([])
            while (part := next(rest, ";")) not in (";", "+"):
                commands[-1].append(part)
        elif word == "-delete":
            commands.append(["rm", "-d", "--", "{}"])
        elif word in ("-name", "-iname", "-path", "-ipath", "-wholename"):
            pattern = next(rest, "*")
            spares_git |= ".git" in pattern and (negated or "-prune" in tests)
            if not negated:
                names.append(pattern.removesuffix("/*").rpartition("/")[2] or "*")
        elif word in ("-o", "-or") and plain[-2:-1] == ["-prune"]:
            names.clear()
    if not names or names == ["*"]:
        narrowed = spares_git or "-empty" in plain or any(map(_NARROWS.fullmatch, plain))
        names = [SOME if narrowed or _after(tests, "-type") == "l" else "*"]
    depth = "" if _after(tests, "-maxdepth") == "1" else f"{BELOW}/"
    found = tuple(f"{root.rstrip('/')}/{depth}{name}" for root in roots[:50] for name in names[:50])
    if _after(tests, "-maxdepth") == "0":
        found = tuple(roots)
    return Search(found, tuple(argv for c in commands[:20] for argv in _filled(c, "{}", found)))


def read_fd(argv: Argv) -> Search:
    runs = ("-x", "--exec", "-X", "--exec-batch")
    end = next((n for n, word in enumerate(argv) if word in runs), len(argv))
    options = read_options(argv[1:end], "-e --extension -t --type -d --max-depth -E --exclude")
    name = f"*.{options.value('-e --extension')}" if options.has("-e --extension") else SOME
    found = tuple(f"{root.rstrip('/')}/{BELOW}/{name}" for root in options.operands[1:] or ["."])
    command = list(argv[end + 1 :])
    if command and not any("{}" in word for word in command):
        command.append("{}")
    return Search(found, tuple(_filled(command, "{}", found)))


def read_xargs(argv: Argv, stdin: str) -> list[Argv]:
    options = read_options(argv[1:], _XARGS, stop=True)
    command = options.operands or ["echo"]
    if options.has("-a --arg-file") or not stdin or len(stdin) > 100_000:
        stdin = UNKNOWN
    items = tuple(stdin.replace("\0", " ").split())
    if argv[0] == "parallel":
        if ":::" in command:
            at = command.index(":::")
            command, items = command[:at], tuple(command[at + 1 :])
        text = " ".join(command)
        text = text if "{}" in text else text + " {}"
        return [("sh", "-c", text.replace("{}", shlex.quote(item))) for item in items[:100]]
    if options.has("-I -J -i --replace"):
        return _filled(command, options.value("-I -J --replace") or "{}", items)
    return [(*command, *items)]


def _after(words: list[str], option: str) -> str:
    return words[words.index(option) + 1] if option in words[:-1] else ""


def _filled(command: list[str], slot: str, items: Argv) -> list[Argv]:
    if not command:
        return []
    if len(items) > 100 or sum(map(len, command)) > 100_000:
        items = (UNKNOWN,)
    return [tuple(word.replace(slot, item[:4096], 8) for word in command) for item in items]
