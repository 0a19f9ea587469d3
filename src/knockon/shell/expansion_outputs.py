"""What a command prints, where a later command may depend on it."""

import posixpath
import re
from collections.abc import Callable

from knockon.shell.expansion import unescape
from knockon.shell.model import Argv, Call, locate
from knockon.shell.model_marks import (
    BELOW,
    DAEMON,
    DOWNLOADED,
    ENCODED,
    SOME,
    TEMPORARY,
    UNKNOWN,
    derived,
    exact,
    unknown,
)
from knockon.shell.options import read_options

_SILENT = frozenset({":", "true", "false", "mkdir", "touch", "rm", "test", "set", "exit", "sleep"})
_SELECTORS = frozenset({"grep", "egrep", "fgrep", "rg", "head", "tail", "sort", "uniq", "tac"})
_FETCHERS = frozenset({"curl", "wget", "fetch", "http", "https", "xh", "aria2c", "nc", "ncat"})
LOOPBACK = re.compile(r"(\w+://)?(localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\])(?![\w.-])")
_URL = re.compile(r"\w+://|[\w-]+(\.[\w-]+)+/")
_GREP = "-e --regexp -f -m -A -B -C -g --glob -t --type --include --exclude --exclude-dir"


def output_of(call: Call, workspace: str, content: Callable[[str], str]) -> str:
    """`content` gives the text of a file."""
    name, arguments = call.program, call.argv[1:]
    if name in _SILENT:
        return ""
    if name == "echo":
        return _echo(arguments)
    if name == "printf":
        return _printf(arguments)
    if name == "pwd":
        return call.cwd
    if name in _FETCHERS:
        return UNKNOWN if any(map(LOOPBACK.match, arguments)) else DOWNLOADED
    if name in ("date", "seq", "whoami", "id", "hostname", "uuidgen", "nproc", "uname"):
        return SOME
    if name == "git":
        return _git(call, workspace)
    if _lists_daemon(call):
        return DAEMON
    operands = [word for word in arguments if not word.startswith("-")]
    if name == "tee" or (name == "cat" and not operands):
        return call.stdin if name == "tee" or len(arguments) == 0 else derived(call.stdin)
    if name == "cat":
        return content(operands[0]) if len(arguments) == 1 else UNKNOWN
    if name in ("base64", "base32", "xxd") and DOWNLOADED not in call.stdin:
        return ENCODED if read_options(arguments).has("-d -D -r --decode") else UNKNOWN
    if name in ("which", "command") and len(operands) == 1:
        return f"/usr/bin/{operands[0]}"
    if name == "mktemp":
        options = read_options(arguments, "-p --suffix")
        folder = options.value("-p --tmpdir") or posixpath.dirname("".join(options.operands[:1]))
        return posixpath.join(folder or "/", TEMPORARY)
    if name == "ls":
        if read_options(arguments).has("-l -R"):
            return UNKNOWN
        return "\n".join(word if "*" in word else f"{word}/*" for word in operands) or "*"
    if name in ("realpath", "readlink", "dirname", "basename") and operands:
        return _path(name, operands[0], call.cwd)
    if name in _SELECTORS or (name == "tr" and arguments[:1] == ("\\n",)):
        return _selection(call)
    return derived(call.stdin)


def downloads(call: Call) -> list[str]:
    """The files that a command fetches."""
    if call.program not in ("curl", "wget"):
        return []
    urls = [w for w in call.argv if (_URL.match(w) or unknown(w[:1])) and not LOOPBACK.match(w)]
    names = [posixpath.basename(url.partition("?")[0]) for url in urls]
    if call.program == "curl":
        options = read_options(call.argv[1:], "-o --output -H -X -d -u")
        named = options.values("-o --output") + (names if options.has("-O --remote-name") else [])
    else:
        options = read_options(call.argv[1:], "-O --output-document -P")
        folder = options.value("-P --directory-prefix")
        named = options.values("-O --output-document") or [posixpath.join(folder, n) for n in names]
    return named if urls else []


def names_daemon(pattern: str) -> bool:
    """Whether a pattern for `pgrep -f` or `grep` is aimed at Knockon's daemon."""
    return any(
        (
            (core := re.sub(r"[\[\]\\^$]|\.?\*", "", choice).lower()).startswith("knock")
            and core in "knockon.daemon"
        )
        or "-m knockon" in core
        or core.endswith(("pythonknockon", "knockondaemon", "knockon.daemon", "knockon start"))
        for choice in pattern[:200].split("|")
    )


def _lists_daemon(call: Call) -> bool:
    name, arguments = call.program, call.argv[1:]
    if name in ("pgrep", "pidof", "grep", "egrep", "awk", "rg"):
        return "-v" not in arguments and any(names_daemon(word.strip("/")) for word in arguments)
    if name == "knockon":
        return "status" in arguments
    files = ("daemon.json", "daemon.lock", "operator.sock", "agent.sock")
    return any(word.endswith(files) for word in arguments)


def _echo(arguments: Argv) -> str:
    flags = ""
    while arguments and re.fullmatch(r"-[neE]+", arguments[0]):
        flags, arguments = flags + arguments[0], arguments[1:]
    text = " ".join(arguments)
    return (unescape(text) if "e" in flags else text) + ("" if "n" in flags else "\n")


def _printf(arguments: Argv) -> str:
    if not arguments or arguments[0].startswith("-"):
        return UNKNOWN
    pieces = unescape(arguments[0]).split("%s")
    values, slots = list(arguments[1:]), len(pieces) - 1
    if any("%" in piece for piece in pieces) or len(arguments[0]) * len(values) > 1_000_000:
        return derived("".join(arguments))
    printed = []
    for start in range(0, max(len(values), 1), slots) if slots else [0]:
        row = values[start : start + slots]
        row += [""] * (len(pieces) - len(row))
        printed += [piece + value for piece, value in zip(pieces, row, strict=True)]
    return "".join(printed)


def _path(name: str, path: str, cwd: str) -> str:
    if name == "basename":
        return posixpath.basename(path.rstrip("/")) if exact(path) else SOME
    if unknown(path):
        return UNKNOWN
    return posixpath.dirname(path.rstrip("/")) or "." if name == "dirname" else locate(cwd, path)


def _selection(call: Call) -> str:
    """Some of the input's lines can do no more harm than all of them."""
    if call.program in ("grep", "egrep", "fgrep", "rg"):
        options = read_options(call.argv[1:], _GREP)
        paths = options.operands[0 if options.has("-e --regexp -f --files") else 1 :]
        if options.has("-l -L --files-with-matches --files") and (paths or not call.stdin):
            if call.program != "rg" and not options.has("-r -R --recursive"):
                return "\n".join(paths)
            return "\n".join(f"{path.rstrip('/')}/{BELOW}/{SOME}" for path in paths or ["."])
        if paths or options.has("-o -c -n"):
            return derived(call.stdin)
    if not call.stdin or (exact(call.stdin) and "*" not in call.stdin):
        return call.stdin + UNKNOWN
    return re.sub(r"(?m)(?<![^/\n])\*$", SOME, call.stdin)


def _git(call: Call, workspace: str) -> str:
    options = read_options(call.argv[1:], "-C -c", stop=True)
    words = options.operands
    if "--show-toplevel" in words:
        here = locate(call.cwd, options.value("-C"))
        return workspace if f"{here}/".startswith(f"{workspace}/") else here
    if words[:1] == ["ls-files"] and (patterns := [word for word in words if word[:2] == "*."]):
        return "\n".join(f"./{BELOW}/{pattern}" for pattern in patterns)
    if words[:1] == ["ls-files"] or "--name-only" in words:
        return f"./{BELOW}/{SOME}"
    if words[:1] == ["rev-parse"] and any(word.endswith("-dir") for word in words):
        return f"{workspace}/.git"
    return UNKNOWN
