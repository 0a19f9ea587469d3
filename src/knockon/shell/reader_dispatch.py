"""Follows one simple command into whatever it runs in turn."""

import re
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Protocol

from tree_sitter import Node

from knockon.shell.expansion_outputs import downloads, output_of
from knockon.shell.limits import Budget
from knockon.shell.model import Argv, Call, Redirect, Scope, locate
from knockon.shell.model_marks import BREAK, DOWNLOADED, UNKNOWN, derived, unknown
from knockon.shell.options import read_options
from knockon.shell.parsing import Script
from knockon.shell.wrappers import SHELLS, Inner, plain_name, unwrap
from knockon.shell.wrappers_finding import read_fd, read_find, read_xargs

REMOTE_HOME = "/home/~"
INTERPRETERS = frozenset({"python", "node", "ruby", "perl", "php", "deno", "bun", "pwsh", "lua"})


class Walker(Protocol):
    budget: Budget

    def run_text(self, text: str, scope: Scope, stdin: str) -> str: ...

    def run_node(self, script: Script, node: Node, scope: Scope, stdin: str) -> str: ...

    def deeper(self) -> AbstractContextManager[None]: ...


class Dispatcher:
    def __init__(self, walker: Walker, calls: list[Call], workspace: str) -> None:
        self._walker = walker
        self._calls = calls
        self._workspace = workspace
        self._written: dict[str, str] = {}
        self._running: set[str] = set()

    def content(self, path: str) -> str:
        """What earlier commands of this walk left in a file."""
        if DOWNLOADED in path:
            return DOWNLOADED
        return "" if path == "/dev/null" else self._written.get(path, UNKNOWN)

    def redirect(self, argv: Argv, written: Redirect, cwd: str, scope: Scope, source: str) -> None:
        path = locate(cwd, written.path)
        self._written[path] = (self.content(path) if written.append else "") + written.text
        self._walker.budget.spend(text=len(self._written[path]) if written.append else 0)
        named = plain_name(argv) if argv else ()
        self._calls.append(
            Call(argv=named, cwd=cwd, source=source, elsewhere=scope.elsewhere, redirect=written)
        )

    def guess(self, words: list[str], scope: Scope) -> None:
        """Take words from text that does not parse for a command."""
        start, source = len(self._calls), " ".join(words[:40])
        home = scope.variables.get("HOME", UNKNOWN)
        words = [re.sub(r"^(~|\$HOME)(?=/|$)", lambda _: home, word) for word in words]
        argv = tuple(re.sub(r"\$\w*", UNKNOWN, word) for word in words)
        self._walker.budget.spend(commands=1, words=len(argv))
        end = next((n for n, word in enumerate(argv[:-1]) if word in (">", ">>")), len(argv))
        self.run(argv[:end], scope, UNKNOWN, source, {})
        if end < len(argv):
            written = Redirect(argv[end + 1], UNKNOWN, argv[end] == ">>")
            self.redirect(argv[:end], written, scope.cwd, scope, source)
        self._calls[start:] = [replace(call, guessed=True) for call in self._calls[start:]]

    def run(self, argv: Argv, scope: Scope, stdin: str, source: str, env: Mapping[str, str]) -> str:
        if not argv:
            return ""
        if argv[0] in scope.functions:
            return self._function(argv, scope, stdin)
        typed, argv = argv[0], plain_name(argv)
        if _builtin(argv, scope, stdin):
            return ""
        call = Call(
            argv=argv,
            cwd=scope.cwd,
            source=source,
            typed=typed,
            stdin=stdin,
            env={**scope.variables, **env},
            wrappers=scope.wrappers,
            elsewhere=scope.elsewhere,
        )
        name = call.program
        if "://" in typed:
            call = replace(call, code=DOWNLOADED)
        elif "/" in typed and (code := self.content(locate(scope.cwd, typed))) != UNKNOWN:
            if not re.match(r"#!.*\b(python|node|ruby|perl)", code):
                return self._script(call, code, _child(call, scope, argv))
            call = replace(call, code=code)
        elif inner := unwrap(argv):
            return self._inner(call, inner, scope, env)
        elif name in SHELLS or name in ("source", "."):
            return self._shell(call, scope)
        elif name in ("eval", "trap"):
            code = " ".join(argv[1:] if name == "eval" else argv[1:2])
            return self._script(call, code, scope if name == "eval" else scope.fork())
        elif name == "alias":
            return self._script(call, "".join(argv[1:2]).partition("=")[2], scope.fork())
        elif name in ("xargs", "parallel"):
            return self._several(call, read_xargs(argv, stdin), scope)
        elif name in ("find", "fd", "fdfind"):
            search = read_find(argv) if name == "find" else read_fd(argv)
            self._calls.append(call)
            self._several(call, list(search.commands), scope)
            return "".join(f"{path}\n" for path in search.found)
        elif name in INTERPRETERS and self._written:
            files = [word for word in argv[1:] if word[:1] != "-" and word != "run"]
            call = replace(call, code=self.content(locate(scope.cwd, files[0])) if files else "")
        elif name == "psql" and (file := read_options(argv[1:], "-f --file").value("-f --file")):
            call = (
                call if file == "-" else replace(call, stdin=self.content(locate(call.cwd, file)))
            )
        self._calls.append(call)
        self._note_files(call)
        return output_of(call, self._workspace, lambda path: self.content(locate(call.cwd, path)))

    def _note_files(self, call: Call) -> None:
        for path in downloads(call):
            self._written[locate(call.cwd, path)] = DOWNLOADED
        if call.program == "tee":
            self._written |= {locate(call.cwd, path): call.stdin for path in call.argv[1:]}
        elif call.program in ("mv", "cp") and len(call.argv) == 3:
            old, new = (locate(call.cwd, path) for path in call.argv[1:])
            self._written[new] = self.content(old)

    def _function(self, argv: Argv, scope: Scope, stdin: str) -> str:
        if argv[0] in self._running:
            return UNKNOWN
        self._running.add(argv[0])
        outer, scope.arguments = scope.arguments, argv
        output = self._walker.run_node(*scope.functions[argv[0]], scope, stdin)
        scope.arguments = outer
        self._running.discard(argv[0])
        return output

    def _inner(self, call: Call, inner: Inner, scope: Scope, env: Mapping[str, str]) -> str:
        if call.program in ("command", "builtin") and _builtin(inner.argv, scope, call.stdin):
            return ""
        child = _child(call, scope, None)
        child.variables |= inner.env
        if inner.elsewhere:
            child.elsewhere, child.variables = inner.elsewhere, {"HOME": REMOTE_HOME}
            child.cwd = f"{REMOTE_HOME}/." if call.program == "ssh" else "/~"
        child.cwd = locate(child.cwd, inner.folder)
        if inner.script is not None:
            return self._script(call, inner.script, child)
        with self._walker.deeper():
            return self.run(inner.argv, child, call.stdin, call.source, {**env, **inner.env})

    def _several(self, call: Call, commands: list[Argv], scope: Scope) -> str:
        child, outputs = _child(call, scope, None), []
        with self._walker.deeper():
            for argv in commands:
                self._walker.budget.spend(commands=1, words=len(argv))
                outputs.append(self.run(argv, child.fork(), "", call.source, {})[:100_000])
        return "".join(outputs)

    def _shell(self, call: Call, scope: Scope) -> str:
        options = read_options(call.argv[1:], "-o -O --rcfile --init-file", stop=True)
        operands = tuple(options.operands)
        if options.has("-n --version --help"):
            self._calls.append(call)
            return UNKNOWN
        if options.has("-c"):
            code, operands = "".join(operands[:1]), operands[1:]
        elif options.has("-s") or operands[:1] in ((), ("-",), ("/dev/stdin",)):
            code, operands, call = call.stdin, ("sh", *operands), replace(call, stdin="")
        else:
            code = self.content(locate(call.cwd, operands[0]))
        inner = _child(call, scope, operands) if call.program in SHELLS else scope
        return self._script(call, code, inner)

    def _script(self, call: Call, code: str, scope: Scope) -> str:
        if unknown(code.lstrip()[:1]):
            self._calls.append(replace(call, code=code))
            if len(code.strip()) == 1:
                return UNKNOWN
        with self._walker.deeper():
            return self._walker.run_text(code, scope, call.stdin)


def _child(call: Call, scope: Scope, arguments: Argv | None) -> Scope:
    return Scope(
        cwd=scope.cwd,
        variables=dict(call.env),
        functions=dict(scope.functions) if call.program in SHELLS else {},
        arguments=arguments,
        elsewhere=scope.elsewhere,
        wrappers=(*scope.wrappers, call.argv),
    )


def _builtin(argv: Argv, scope: Scope, stdin: str) -> bool:
    """Apply a command that changes only the shell. False for any other."""
    name = argv[0] if argv else ""
    if name in ("cd", "pushd", "popd"):
        target = next(iter(read_options(argv[1:]).operands), None)
        if name == "popd":
            target, scope.folders = (UNKNOWN, *scope.folders)[-1], scope.folders[:-1]
        elif name == "pushd":
            scope.folders = (*scope.folders, scope.cwd)
        if target is None or target == "-":
            target = scope.variables.get("OLDPWD" if target else "HOME", UNKNOWN)
        scope.variables["OLDPWD"], scope.cwd = scope.cwd, locate(scope.cwd, target)
    elif name in ("read", "mapfile", "readarray"):
        names = read_options(argv[1:], "-d -p -n -u").operands or ["REPLY"]
        whole = len(names) == 1 and 0 < len(stdin) < 100_000
        for variable in names:
            scope.variables[variable] = BREAK.join(stdin.splitlines()) if whole else derived(stdin)
    elif name == "shift":
        scope.arguments = scope.arguments and scope.arguments[:1] + scope.arguments[2:]
    elif name == "set" and "--" in argv:
        scope.arguments = argv[argv.index("--") :]
    else:
        return False
    return True
