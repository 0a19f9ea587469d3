"""Expands words as bash does, and works out what commands print, without running anything."""

import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from tree_sitter import Node

from knockon.shell.limits import MAX_DEPTH, TooMuch, WorkLimit
from knockon.shell.model import (
    BELOW,
    BREAK,
    DAEMON,
    DOWNLOADED,
    ENCODED,
    SOME,
    TEMPORARY,
    UNKNOWN,
    Argv,
    Scope,
    ShellCall,
    derived,
    exact,
    locate,
    unknown,
)
from knockon.shell.options import read_options
from knockon.shell.parsing import STRING, Script

# Unquoted braces and commas, and the trace of quotes that keeps an empty word alive.
_OPEN, _COMMA, _CLOSE, _QUOTED = "\ufde3", "\ufde4", "\ufde5", "\ufde6"
_ACTIVE = str.maketrans({"{": _OPEN, ",": _COMMA, "}": _CLOSE})
_INERT = str.maketrans({_OPEN: "{", _COMMA: ",", _CLOSE: "}", _QUOTED: ""})
_BRACES = re.compile(f"{_OPEN}([^{_OPEN}{_CLOSE}]*){_CLOSE}")
_SPECIAL = re.compile(r"[\\{~]")
_TILDE = re.compile(r"^(\w+=)?~([\w.+-]*)(?=/|$)")
_PARAMETER = re.compile(r"(\w+|[@*#?$!-])(?:\[([^\]]*)\])?(:?[-=?+]|%%?|##?|//?|.?)(.*)", re.DOTALL)
_IN_TEXT = re.compile(
    r"\\([\\$`\n])|\$(\w+|[@*#?$!])|\$\{([^{}]*+)\}|`([^`]*+)`"
    r"|\$\(((?:[^()]++|\((?:[^()]++|\([^()]*+\))*+\))*+)\)"
)
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{4}|[0-7]{1,3}|.)", re.DOTALL)
_LETTERS = {"n": "\n", "t": "\t", "r": "\r", "e": "\x1b", "\\": "\\", "'": "'", '"': '"'}
_NUMBERS = frozenset({"$", "!", "?", "#", "RANDOM", "BASHPID", "PPID", "SECONDS", "UID"})
_MAX_VALUE_CHARS = 100_000
_MAX_EXPANDED_CHARS = 1_000_000
_SILENT = frozenset({":", "true", "false", "mkdir", "touch", "rm", "test", "set", "exit", "sleep"})
_SELECTORS = frozenset({"grep", "egrep", "fgrep", "rg", "head", "tail", "sort", "uniq", "tac"})
_FETCHERS = frozenset({"curl", "wget", "fetch", "http", "https", "xh", "aria2c", "nc", "ncat"})
LOOPBACK = re.compile(r"(\w+://)?(localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\])(?![\w.-])")
_URL = re.compile(r"\w+://|[\w-]+(\.[\w-]+)+/")
_DAEMON_ENDINGS = ("pythonknockon", "knockondaemon", "knockon.daemon", "knockon start")
_GREP = "-e --regexp -f -m -A -B -C -g --glob -t --type --include --exclude --exclude-dir"


def unescape(text: str) -> str:
    """The backslash escapes of `$'…'`, `printf` and `echo -e`."""

    def one(found: re.Match[str]) -> str:
        code = found[1]
        if code[0] in "xu" and len(code) > 1:
            return chr(int(code[1:], 16))
        return chr(int(code, 8)) if code[0] in "01234567" else _LETTERS.get(code, found[0])

    return _ESCAPE.sub(one, text) if len(text) <= _MAX_VALUE_CHARS else derived(text)


@dataclass(frozen=True, slots=True)
class Expander:
    """The expansion of words in one script and one scope."""

    script: Script
    scope: Scope
    environ: Mapping[str, str]
    budget: WorkLimit
    output_of: Callable[[Node | str], str]
    """Reads a substitution, and returns what it prints."""

    def words(self, nodes: Sequence[Node]) -> list[str]:
        """The arguments that the pieces of one word become."""
        if len(nodes) == 1 and nodes[0].type in ("word", "number"):
            text = self.script.text(nodes[0])
            if not _SPECIAL.search(text):
                self.budget.spend(words=1)
                return [text]
        joined = "".join(self._piece(node, split=True) for node in nodes)
        return [
            word.translate(_INERT) if len(word) < 1000 else _inert(word)
            for each in self._braces(joined)
            for word in self._tilde(each).split(BREAK)
            if word
        ]

    def value(self, node: Node) -> str:
        """The right side of an assignment."""
        if node.type == "array":
            text = BREAK.join(word for item in node.named_children for word in self.words([item]))
        else:
            text = _inert(self._tilde(self._piece(node, split=False)))
        return text if len(text) <= _MAX_VALUE_CHARS else derived(text)

    def text(self, text: str, depth: int = 0) -> str:
        """An unquoted heredoc, or the word in `${name:-word}`."""

        def one(found: re.Match[str]) -> str:
            self.budget.spend(words=1)
            escaped, name, braced, ticked, command = found.groups()
            if escaped:
                return escaped.strip("\n")
            if name or braced is not None:
                return self._parameter(name or braced, depth + 1).replace(BREAK, " ")
            if command and command.startswith("("):
                return SOME
            return self.output_of(command or ticked or "").rstrip("\n")

        if not any(sign in text for sign in "$`\\"):
            return text
        if len(text) <= _MAX_EXPANDED_CHARS:
            return _IN_TEXT.sub(one, text)
        if "$(" in text or "`" in text:
            raise TooMuch(f"commands in a heredoc of more than {_MAX_EXPANDED_CHARS:,} characters")
        return UNKNOWN

    def _piece(self, node: Node, *, split: bool) -> str:
        kind = node.type
        if kind in ("concatenation", "command_name", "translated_string"):
            parts = node.named_children if kind == "translated_string" else node.children
            return "".join(self._piece(part, split=split) for part in parts)
        if kind == "string":
            return self._string(node)
        if kind == "process_substitution":
            return DOWNLOADED if DOWNLOADED in self.output_of(node) else "/dev/fd/63"
        if kind.endswith(("_substitution", "expansion")):
            value = self._expansion(node)
            return re.sub(r"[ \t\n]+", BREAK, value) if split else value
        text = self.script.text(node)
        if kind == "raw_string":
            lifted = self.script.restored(text[1:-1], STRING)
            return _QUOTED + (lifted.text if lifted else text[1:-1])
        if kind == "ansi_c_string":
            return _QUOTED + unescape(text[2:-1])
        pieces = re.split(r"\\(.)", text, flags=re.DOTALL)
        return "".join(
            _QUOTED + part if at % 2 else part.translate(_ACTIVE) for at, part in enumerate(pieces)
        )

    def _string(self, node: Node) -> str:
        parts = [_QUOTED]
        at = node.start_byte + 1
        for child in node.named_children:
            if child.type != "string_content":
                # The grammar counts white space before an expansion as part of it.
                text = self.script.text(child)
                start = child.start_byte + len(text) - len(text.lstrip(" \t\n"))
                parts += (self._literal(at, start), self._expansion(child))
                at = child.end_byte
        return "".join((*parts, self._literal(at, node.end_byte - 1)))

    def _literal(self, start: int, end: int) -> str:
        return re.sub(r'\\([\\$`"])', r"\1", self.script.between(start, end))

    def _expansion(self, node: Node) -> str:
        if node.type == "command_substitution":
            return self.output_of(node).rstrip("\n")
        text = self.script.text(node).lstrip()
        if node.type == "arithmetic_expansion":
            self.text(text[3:-2])
            return SOME
        return self._parameter(text[2:-1] if node.type == "expansion" else text[1:], 0)

    def _parameter(self, text: str, depth: int) -> str:
        found = _PARAMETER.fullmatch(text)
        if not found or depth > MAX_DEPTH:
            return UNKNOWN
        name, index, operator, word = found.groups()
        value = self._lookup(name)
        word = self.text(word.replace('"', "").replace("'", ""), depth)
        self.budget.spend(text=len(value or ""))
        if operator.lstrip(":") in ("-", "="):
            return value or self._tilde(word)
        if value is None:
            return UNKNOWN
        if index not in (None, "@", "*"):
            items = dict(enumerate(value.split(BREAK)))
            value = items.get(int(index[:9]), UNKNOWN) if index.isdecimal() else UNKNOWN
        if operator in ("", "?", ":?"):
            return value
        return _edited(value, operator, word)

    def _lookup(self, name: str) -> str | None:
        scope = self.scope
        if name in scope.variables:
            return scope.variables[name]
        if name == "PWD":
            return scope.cwd
        if name in _NUMBERS:
            return SOME
        if scope.arguments is not None and name in ("@", "*"):
            return BREAK.join(scope.arguments[1:])
        if scope.arguments is not None and name.isdecimal():
            return dict(enumerate(scope.arguments)).get(int(name[:9]), "")
        return None if scope.elsewhere or name == "OLDPWD" else self.environ.get(name)

    def _tilde(self, word: str) -> str:
        if not (found := _TILDE.match(word)):
            return word
        home = self._lookup("HOME") or UNKNOWN
        user = found[2]
        if user in ("+", "-"):
            home = self._lookup("PWD" if user == "+" else "OLDPWD") or UNKNOWN
        elif user and user != posixpath.basename(home):
            home = "/root" if user == "root" else f"/home/{user}"
        return (found[1] or "") + home + word[found.end() :]

    def _braces(self, word: str) -> list[str]:
        done, pending = [], [word]
        while pending:
            word = pending.pop()
            self.budget.spend(words=1, text=len(word))
            found = _BRACES.search(word) if _OPEN in word else None
            if not found:
                done.append(word)
                continue
            if word.count(_OPEN) > MAX_DEPTH:
                raise TooMuch(f"a word with more than {MAX_DEPTH} braces")
            choices = found[1].split(_COMMA)
            if len(choices) == 1:
                choices = [SOME if re.fullmatch(r"\w+\.\.[\w.]+", found[1]) else f"{{{found[1]}}}"]
            self.budget.spend(text=len(word) * len(choices))
            pending += (word[: found.start()] + c + word[found.end() :] for c in reversed(choices))
        return list(dict.fromkeys(done))


def _inert(word: str) -> str:
    for code, plain in _INERT.items():
        word = word.replace(chr(code), plain)
    return word


def _edited(value: str, operator: str, word: str) -> str:
    """`${name%word}`, `${name/old/new}` and the like."""
    if unknown(value + word) or len(value) + len(word) > 500:
        return derived(value)
    if operator.endswith("+"):
        return word if value else ""
    if operator[0] == "/":
        old, _, new = word.partition("/")
        count = -1 if operator == "//" else 1
        return value.replace(old, new, count) if old else value
    if operator[0] not in "%#":
        return UNKNOWN
    cuts = range(len(value) + 1)
    for cut in reversed(cuts) if operator in ("%", "##") else cuts:
        gone, kept = (value[cut:], value[:cut]) if "%" in operator else (value[:cut], value[cut:])
        if fnmatchcase(gone, word):
            return kept
    return value


def output_of(call: ShellCall, workspace: str, content: Callable[[str], str]) -> str:
    """What a command prints, as far as a later one may depend on it. `content` reads a file."""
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
        folder = options.value("-p --tmpdir") or posixpath.dirname(options.operand(0))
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


def downloads(call: ShellCall) -> list[str]:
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
    for choice in pattern[:200].split("|"):
        core = re.sub(r"[\[\]\\^$]|\.?\*", "", choice).lower()
        is_part = core.startswith("knock") and core in "knockon.daemon"
        if is_part or "-m knockon" in core or core.endswith(_DAEMON_ENDINGS):
            return True
    return False


def _lists_daemon(call: ShellCall) -> bool:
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
    values = list(arguments[1:])
    slots = len(pieces) - 1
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
    if name == "dirname":
        return posixpath.dirname(path.rstrip("/")) or "."
    return locate(cwd, path)


def _selection(call: ShellCall) -> str:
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


def _git(call: ShellCall, workspace: str) -> str:
    options = read_options(call.argv[1:], "-C -c", stop=True)
    words = options.operands
    if "--show-toplevel" in words:
        here = locate(call.cwd, options.value("-C"))
        return workspace if f"{here}/".startswith(f"{workspace}/") else here
    if words[:1] == ["ls-files"]:
        patterns = [word for word in words if word.startswith("*.")] or [SOME]
        return "\n".join(f"./{BELOW}/{pattern}" for pattern in patterns)
    if "--name-only" in words:
        return f"./{BELOW}/{SOME}"
    if words[:1] == ["rev-parse"] and any(word.endswith("-dir") for word in words):
        return f"{workspace}/.git"
    return UNKNOWN
